"""Discovery of a log's run directories and files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gmtrack.logs.spec import LogSpec


def find_files(directory: Path, pattern: str) -> list[Path]:
    """Return the files in `directory` that match `pattern`, which is a file name or a glob with "*"."""
    path = directory / Path(pattern).expanduser()
    if path.is_file() or "*" not in pattern:
        return [path] if path.is_file() else []
    root = Path(path.anchor) if Path(pattern).expanduser().is_absolute() else directory
    return sorted(match for match in root.glob(str(path.relative_to(root))) if match.is_file())


def _get_file_patterns(spec: LogSpec) -> list[str | None]:
    return list(dict.fromkeys(source.file or spec.file for source in spec.get_sources()))


def find_run_directories(spec: LogSpec, root: Path) -> dict[str, Path]:
    """Return each run's directory by name. `root` is `spec.folder`, its parent, or one run's directory."""
    for directory in (root / spec.folder, root):
        if runs := {name: directory / name for name in spec.runs if (directory / name).is_dir()}:
            return runs
        if any(find_files(directory, pattern) for pattern in _get_file_patterns(spec) if pattern):
            return {directory.resolve().name if spec.runs else "": directory}
    return {}


def find_runs(spec: LogSpec, data: Path | None, base: Path) -> Mapping[str, Any]:
    """Return, by run name, the `log` argument with which `assemble_dataset` reads each run of `spec`.

    `data` is a directory to search, or the log's only file. If it is None, `base` and then $GMTRACK_DATA
    are searched.
    """
    patterns = _get_file_patterns(spec)
    if data is not None and data.is_file():
        if len(patterns) > 1:
            raise ValueError(f"--data {data}: this scenario reads {len(patterns)} files; pass a directory")
        return {"": dict.fromkeys((patterns[0], *spec.sensors, "truth", "control"), data)}
    if None in patterns:
        raise ValueError("log.file is missing; set it in [log], or in each sensor, truth and control table")
    roots = [data or base]
    if not data and os.environ.get("GMTRACK_DATA"):
        roots.append(Path(os.environ["GMTRACK_DATA"]))
    for root in roots:
        if runs := find_run_directories(spec, root):
            return runs
    expected_path = Path(spec.folder, next(iter(spec.runs), ""), str(patterns[0]))
    raise ValueError(
        f"cannot find {expected_path} under {' or '.join(map(str, roots))}; "
        "pass its directory with --data or $GMTRACK_DATA"
    )
