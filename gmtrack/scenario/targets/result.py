"""The result of one run of a scenario with many targets."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gmtrack.data.dataset import Dataset
from gmtrack.metrics.targets import TargetScores
from gmtrack.multitarget import TargetTracks
from gmtrack.scenario.base_result import BaseResult
from gmtrack.scenario.output import write_csv

GOSPA_PARTS = ("localisation", "missed", "false")


class TargetResult(BaseResult):
    """What `Scenario.run` returns for many targets.

    Attributes:
        scenario: The `Scenario` that was run.
        dataset: What it was run on.
        tracks: The labeled estimates.
        scores: Against the truth, or None if the dataset has none.
    """

    def __init__(self, scenario: Any, dataset: Dataset, tracks: TargetTracks, seconds: float) -> None:
        super().__init__(scenario, dataset, tracks.means, seconds)
        self.tracks = replace(tracks, state_names=scenario.states)
        self.scores: TargetScores | None = scenario.score(dataset, tracks)

    def __repr__(self) -> str:
        values = self.summary | {"method": self.scenario.settings.filter.method}
        return self._format_repr(values, "method", "steps", "labels", "gospa", "idf1")

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The run's metrics by name. GOSPA and its parts are RMS over steps, so their squares add up."""
        tracks = self.tracks
        summary: dict[str, Any] = {"steps": len(tracks), "labels": len(np.unique(tracks.labels))}
        if scores := self.scores:
            summary["true_targets"] = len(self.dataset.targets or ())
            summary["scored_steps"] = len(scores.times)
            summary["gospa"] = float(np.sqrt(np.mean(scores.gospa**2)))
            for name in GOSPA_PARTS:
                summary[f"gospa_{name}"] = float(np.sqrt(getattr(scores, name).mean()))
            summary["ospa"] = float(scores.ospa.mean())
            summary |= {name: getattr(scores.identities, name) for name in ("switches", "mota", "idf1")}
        summary["log_likelihood"] = float(tracks.log_likelihoods[-1])
        summary["microseconds_per_step"] = 1e6 * self._seconds / len(tracks)
        return summary

    def to_frame(self) -> pd.DataFrame:
        """Return the table of tracks.csv: a row for each target at each time."""
        return self._add_log_columns(self.tracks.to_frame(), "tracks")

    def scans_frame(self) -> pd.DataFrame:
        """Return the table of scans.csv: a row for each time. GOSPA's parts add up to its square."""
        tracks = self.tracks
        frame = pd.DataFrame({"time": tracks.times, "targets": tracks.counts})
        frame["log_likelihood"] = tracks.log_likelihoods
        if scores := self.scores:
            columns = {"time": scores.times, "true_targets": scores.true_counts, "gospa": scores.gospa}
            columns |= {f"{name}_squared": getattr(scores, name) for name in GOSPA_PARTS}
            frame = frame.merge(pd.DataFrame(columns | {"ospa": scores.ospa}), how="left", on="time")
        return self._add_log_columns(frame, "tracks")

    def save(self, folder: str | Path) -> None:
        """Write tracks.csv, scans.csv and summary.json into `folder`, as `Result.save` does its files."""
        with self._stage_tables(folder, self.summary) as staging:
            write_csv(staging / "tracks.csv", self.to_frame())
            write_csv(staging / "scans.csv", self.scans_frame())
