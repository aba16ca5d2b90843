"""A study's directory: study.json describes it, and runs/ holds a NumPy file for each finished run."""

import functools
import hashlib
import importlib.metadata
import io
import json
import platform
from pathlib import Path
from typing import Any

import numpy as np

from gmtrack._settings.errors import add_error_context
from gmtrack._utils.files import write_atomically
from gmtrack.scenario.output import sanitize_filename, write_text
from gmtrack.scenario.results_directory import FIGURE_FORMATS, ResultsDirectory
from gmtrack.studies.config import StudyConfig
from gmtrack.studies.records import Record

FORMAT = 1
TABLES = ("summary", "steps", "runs", "differences", "reference", "convergence", "nodes")
_FIGURES = ("sweep", "pareto", "order", "steps")
_LIBRARIES = ("numpy", "scipy", "numba", "filterpy", "pandas")


def get_default_directory(config: StudyConfig) -> Path:
    """Return a directory whose name identifies the study `config`, whatever its number of runs."""
    digest = hashlib.sha256(json.dumps(config.get_identity(), sort_keys=True).encode()).hexdigest()
    return Path("results", f"{sanitize_filename(config.scenario.name)}-{digest[:8]}")


@functools.cache
def _get_versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"python": platform.python_version()} | libraries


class Store:
    """The files of one study in `directory`. Writes are atomic, so a kill loses only unfinished batches."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._manifest_path = directory / "study.json"

    def get_results_directory(self) -> ResultsDirectory:
        """Return the directory of the tables, figures and report, which are derived from the runs."""
        figures = [f"{name}{case}" for name in _FIGURES for case in ("", "-[0-9]", "-[0-9][0-9]")]
        patterns = [f"{name}.{suffix}" for name in figures for suffix in FIGURE_FORMATS]
        patterns += ["report.html", *(f"{name}.csv" for name in TABLES)]
        return ResultsDirectory(self._directory, "study", patterns)

    def read_manifest(self) -> dict[str, Any]:
        """Return the content of study.json."""
        with add_error_context(str(self._manifest_path)):
            manifest: dict[str, Any] = json.loads(self._manifest_path.read_text(encoding="utf-8"))
            if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
                raise ValueError(f"it is not a study of format {FORMAT}; a later gmtrack may have written it")
        return manifest

    def check_identity(self, config: StudyConfig) -> None:
        """Raise a ValueError unless the directory is empty or holds the study `config`."""
        directory = self._directory
        if self._manifest_path.exists():
            stored = self.read_manifest()["study"]
            expected = json.loads(json.dumps(config.get_identity()))
            if changed := [key for key in expected | stored if stored.get(key) != expected.get(key)]:
                raise ValueError(
                    f"{directory} holds another study, which differs in: {', '.join(changed)}; "
                    "choose another directory"
                )
        elif directory.exists() and any(not path.name.startswith(".") for path in directory.iterdir()):
            raise ValueError(f"{directory} holds files but no study; choose a new or empty directory")
        self.get_results_directory().check_replaceable()

    def write_manifest(self, config: StudyConfig, finished_runs: list[set[int]]) -> None:
        """Write study.json, with all that is needed to read the runs of `config` without building a model.

        Each case's `finished_runs` of another batch size are listed, since their timings cannot be pooled.
        """
        is_resumed = self._manifest_path.exists()
        old_cases = self.read_manifest()["cases"] if is_resumed else [{}] * len(finished_runs)
        cases = []
        for evaluator, old, numbers in zip(config.evaluators, old_cases, finished_runs, strict=True):
            untimed = old["untimed"] if old.get("bank_size") == evaluator.batch_size else sorted(numbers)
            cases.append(evaluator.describe_case() | {"bank_size": evaluator.batch_size, "untimed": untimed})
            if evaluator.case.recordings:
                cases[-1]["recordings"] = [dataset.name for dataset in evaluator.case.recordings]
        manifest = {
            "format": FORMAT,
            "name": config.scenario.name,
            "runs": config.run_count,
            "study": config.get_identity(),
            "cases": cases,
            "toml": config.scenario.text,
            "versions": _get_versions(),
            "platform": platform.platform(),
        }
        self._directory.mkdir(parents=True, exist_ok=True)
        write_text(self._manifest_path, json.dumps(manifest, indent=2) + "\n")
        (self._directory / "runs").mkdir(exist_ok=True)

    def _get_record_path(self, case_index: int, run_number: int) -> Path:
        return self._directory / f"runs/{case_index}-{run_number}.npy"

    def list_finished_runs(self, case_index: int) -> set[int]:
        """Return the numbers of the finished runs of the case `case_index`."""
        names = (path.stem.partition("-")[2] for path in self._directory.glob(f"runs/{case_index}-*.npy"))
        return {int(name) for name in names if name.isdecimal()}

    def write_record(self, case_index: int, run_number: int, record: Record) -> None:
        """Store the `record` of a finished run."""
        content = io.BytesIO()  # twice as fast as saving directly to a file
        np.save(content, record, allow_pickle=False)
        with write_atomically(self._get_record_path(case_index, run_number)) as temporary:
            temporary.write_bytes(content.getvalue())

    def read_record(self, case_index: int, run_number: int) -> Record:
        """Return the record of a finished run."""
        path = self._get_record_path(case_index, run_number)
        try:
            record: Record = np.load(path, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is corrupt; delete it, and the run is done again ({error})") from None
        return record
