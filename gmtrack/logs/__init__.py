"""Reading measurement logs as they were recorded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gmtrack._settings.errors import validate_table
from gmtrack.data.dataset import Dataset
from gmtrack.logs.discovery import find_runs
from gmtrack.logs.spec import LogSpec
lazy from gmtrack.logs.assembly import assemble_dataset

__all__ = ["LogSpec", "read_log", "read_logs"]


def read_log(log: Any = ".", *, models: Mapping[str, Any] | None = None, **settings: Any) -> Dataset:
    """Read one log into rows that a filter's `run` and `stream` take.

    Args:
        log: A file, a DataFrame, a directory, or a dict of files and DataFrames. A dict's keys are sensor
            names, "truth", "control" or the values of `file` settings. Otherwise a `file` setting is a path
            relative to the directory of `log`. The default is the current directory.
        models: The filter's sensors. If passed, dimensions and angles are validated, and the detections of
            a `Cluttered` sensor are grouped into scans.
        settings: The keys of a scenario's [log] table, such as `time="stamp", sensors={"gps": ["x", "y"]}`.

    Returns:
        The rows in meters, seconds and radians, sorted by time, with the truth if the log has it.

    Raises:
        ValueError: If the log is invalid or ambiguous. The message names the file, row and column.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"time": [0.0, 1.0], "range": [1.5, 2.0]})
        >>> log = read_log(frame, sensors={"radar": "range"}, units={"range": "km"})
        >>> [(time, name, z.tolist()) for time, name, z in log]
        [(0.0, 'radar', [1500.0]), (1.0, 'radar', [2000.0])]
    """
    return assemble_dataset(validate_table(LogSpec, settings), log, models, "")


def read_logs(
    spec: LogSpec, sensors: Mapping[str, Any], *, data: Path | None = None, base: Path = Path()
) -> list[Dataset]:
    """Read every run that a scenario's [log] table describes.

    Args:
        spec: The [log] table.
        sensors: The filter's sensors, as `models` in `read_log`.
        data: The directory that contains the runs, or the log's only file.
        base: The directory to search if `data` is None, before $GMTRACK_DATA.

    Returns:
        A dataset for each run that is found.
    """
    return [assemble_dataset(spec, log, sensors, name) for name, log in find_runs(spec, data, base).items()]
