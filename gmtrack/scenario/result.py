"""The result of one run of a scenario with one target."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gmtrack.data.dataset import Dataset
from gmtrack.fusion import FusionTrack, NodeTrack
from gmtrack.metrics import Scores
from gmtrack.metrics.innovations import Diagnosis, diagnose
from gmtrack.metrics.scoring import compute_mean_scores, compute_nan_mean
from gmtrack.scenario.base_result import BaseResult
from gmtrack.scenario.output import write_csv
from gmtrack.scenario.runner import Outcome

ROWS_PER_CHUNK = 50_000  # a long track is written in chunks, so that it is never in memory twice
MAX_DIAGNOSED_STEPS = 2000  # more would detect smaller faults, and take longer than the run itself
_NODE_METRICS = ("rmse", "nees", "log_score", "nis", "disagreement", "numbers_sent")


class Result(BaseResult):
    """What `Scenario.run` returns for one target.

    Attributes:
        scenario: The `Scenario` that was run.
        dataset: What it was run on.
        smoothed: Whether the track uses later measurements too.
        track: The estimates, under the scenario's names for the states.
        scores: Against the truth, or None if the dataset has none.
        snapshots: At most 128 beliefs for figures, by the index of their step.
        node: In a network, the node whose track this is.
        nodes: In a network, the result of each node.
    """

    def __init__(
        self,
        scenario: Any,
        dataset: Dataset,
        outcome: Outcome,
        smoothed: bool = False,
        node: str | None = None,
    ) -> None:
        super().__init__(scenario, dataset, outcome.track.means, outcome.seconds)
        self.node = node
        self.nodes: dict[str, Result] = {}
        self.smoothed = smoothed
        self.track = replace(outcome.track, state_names=scenario.states)
        self.scores = outcome.scores
        self.snapshots = outcome.snapshots
        complete_row = int(np.isnan(self.track.nis).argmin())  # a row without a NIS lacks that column
        self._header = self._create_frame([complete_row])[:0]

    def __repr__(self) -> str:
        values = self.summary | {"smoothed": self.smoothed or None}
        return self._format_repr(values, "node", "smoothed", "steps", "rmse", "nees", "nis")

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The run's metrics by name; means are over steps."""
        if self.node is None:
            return self._track_summary
        nodes = {
            name: {key: result._track_summary[key] for key in _NODE_METRICS if key in result._track_summary}
            for name, result in self.nodes.items()
        }
        return {"node": self.node} | self._track_summary | {"nodes": nodes}

    @cached_property
    def _track_summary(self) -> dict[str, Any]:
        track = self.track
        summary: dict[str, Any] = {"steps": len(track)}
        if self.scores is not None:
            summary |= _summarize_scores(self.scores, self.scenario.settings.score.lost)
        if self.dataset.published:
            summary["published"] = dict(self.dataset.published)
        if not np.isnan(track.nis).all():
            summary["nis"] = compute_nan_mean(track.nis)
        summary |= {
            "log_likelihood": float(track.log_likelihoods[-1]),
            "components_before": float(np.mean(track.components_before)),
            "components_after": float(np.mean(track.components_after)),
            "microseconds_per_step": 1e6 * self._seconds / len(track),
        }
        if unknowns := self.scenario.motion.unknowns:
            means = track.means[-1, -len(unknowns) :].tolist()
            sds = np.sqrt(track.covariances[-1].diagonal()[-len(unknowns) :]).tolist()
            final_estimates = zip(unknowns, means, sds, strict=True)
            summary["unknowns"] = {name: {"mean": mean, "sd": sd} for name, mean, sd in final_estimates}
        if isinstance(track, FusionTrack):
            summary |= _summarize_fusion(track)
        if isinstance(track, NodeTrack):
            summary["disagreement"] = compute_nan_mean(track.disagreement**2) ** 0.5
            summary["numbers_sent"] = float(track.numbers_sent.mean())
        else:  # A node's loss would omit the reductions within its pools.
            summary["reduction_loss"] = float(track.reduction_loss.mean())
        return summary

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        """What each sensor's innovations show over the first 2,000 steps. A network has none."""
        if self.node is not None:
            return None
        start = self.scenario.start(self.dataset)
        return diagnose(self.scenario.build_filter(start), start.rows, steps=MAX_DIAGNOSED_STEPS)

    def to_frame(self) -> pd.DataFrame:
        """Return the table of estimates.csv: a row for each distinct time."""
        return self._create_frame(slice(None))

    def _create_frame(self, rows: slice | list[int]) -> pd.DataFrame:
        # The names are delimited at first, so that a state cannot overwrite a column of the same name.
        delimited_names = tuple(f"\0{name}\0" for name in self.scenario.states)
        frame = replace(self.track, beliefs=(), state_names=delimited_names)[rows].to_frame()
        if (scores := self.scores) is not None:
            errors = zip(scores.states, scores.errors[rows].T, strict=True)
            frame = frame.assign(**{f"error_\0{name}\0": column for name, column in errors})
            frame = frame.assign(nees=scores.nees[rows], log_score=scores.log_score[rows])
        frame.columns = [name.replace("\0", "") for name in frame.columns]
        return self._add_log_columns(frame, "estimates")

    def save(self, folder: str | Path) -> None:
        """Write estimates.csv and summary.json into `folder`, and remove any other run's results from it.

        It raises a ValueError if that would destroy an input, or a file that the user wrote or edited.
        """
        spans = (slice(start, start + ROWS_PER_CHUNK) for start in range(0, len(self.track), ROWS_PER_CHUNK))
        chunks = (self._create_frame(span).reindex(columns=self._header.columns) for span in spans)
        summary = dict(self.summary)
        if diagnosis := self.diagnosis:
            summary["innovations"] = {
                name: {key: values.tolist() for key, values in vars(statistics).items()}
                for name, statistics in diagnosis.sensors.items()
            }
            summary["findings"] = diagnosis.findings
        with self._stage_tables(folder, summary, smoothed=self.smoothed) as staging:
            write_csv(staging / "estimates.csv", self._header, chunks)


def _summarize_scores(scores: Scores, lost_distance: float | None) -> dict[str, Any]:
    summary: dict[str, Any] = {"scored_steps": int(np.count_nonzero(~np.isnan(scores.squared_error)))}
    summary |= compute_mean_scores(scores)
    for name, errors in zip(scores.states, scores.errors.T, strict=True):
        summary[f"rmse_{name}"] = compute_nan_mean(errors**2) ** 0.5
    if lost_distance is not None:
        summary["lost"] = bool((scores.squared_error > lost_distance**2).any())
    return summary


def _summarize_fusion(track: FusionTrack) -> dict[str, Any]:
    def label_by_sensor(values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(track.sensors, values, strict=True))

    return {
        "conflicts": int(track.conflict.sum()),
        "effective_sensors": compute_nan_mean(track.effective_sensors[track.effective_sensors > 0]),
        "exclusions": label_by_sensor(track.excluded.sum(axis=0).tolist()),
        "fault_probabilities": label_by_sensor(track.fault_probabilities.mean(axis=0).tolist()),
        "correlations": label_by_sensor(map(label_by_sensor, track.final_correlations.tolist())),
    }
