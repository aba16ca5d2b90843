"""What single-target and multi-target results share: their repr, their output directory and their tables."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gmtrack import __version__
from gmtrack._utils.arrays import Floats
from gmtrack.data.dataset import Dataset
from gmtrack.scenario.output import check_not_inputs, write_json
from gmtrack.scenario.results_directory import ResultsDirectory


class BaseResult:
    """One run of a `Scenario` on `dataset`, which estimated these `means` in this many `seconds`."""

    def __init__(self, scenario: Any, dataset: Dataset, means: Floats, seconds: float) -> None:
        self.scenario = scenario
        self.dataset = dataset
        self._means = means
        self._seconds = seconds
        self._inputs = [scenario.source, *dataset.sources]

    def check_outputs(self, paths: Iterable[str | Path]) -> None:
        """Raise a ValueError if any of `paths` is an input of this run."""
        check_not_inputs(map(Path, paths), self._inputs)

    def create_results_directory(self, directory: str | Path) -> ResultsDirectory:
        """Return the output `directory`, in which this result's files replace those of any other result."""
        digest = hashlib.sha256(self.scenario.text.encode())
        digest.update(np.ascontiguousarray(self._means).ravel().data)
        return ResultsDirectory(Path(directory), "run", inputs=self._inputs, edition=digest.hexdigest())

    def _format_repr(self, values: Mapping[str, Any], *keys: str) -> str:
        """Return a repr with the run's name, its seed, and those `keys` that are in `values` and not None."""
        entries = {"run": self.dataset.name or None, "seed": self.dataset.seed}
        entries |= {key: values.get(key) for key in keys}
        parts = [
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value!r}"
            for key, value in entries.items()
            if value is not None
        ]
        return f"<{type(self).__name__} of {self.scenario.name!r}: {', '.join(parts)}>"

    @contextmanager
    def _stage_tables(self, directory: str | Path, summary: dict[str, Any], **options: Any) -> Iterator[Path]:
        """Yield a staging directory for the tables, which are then moved to `directory` with summary.json.

        That file holds the run's identity and `options`, then `summary`, and then the scenario.
        """
        metadata = {"scenario": self.scenario.name, "run": self.dataset.name, "seed": self.dataset.seed}
        metadata |= options | {"gmtrack": __version__, "notes": self.dataset.notes}
        with self.create_results_directory(directory).stage_files() as staging:
            yield staging
            write_json(staging / "summary.json", metadata | summary | {"toml": self.scenario.text})

    def _add_log_columns(self, frame: pd.DataFrame, title: str) -> pd.DataFrame:
        """Return `frame` with the log's timestamps and coordinates. `title` names it in an error."""
        if self.dataset.annotate and not frame.columns.has_duplicates:
            frame = self.dataset.annotate(frame)
        if frame.columns.has_duplicates:
            name = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"states: the {title} would have two columns called {name!r}; rename that state")
        return frame
