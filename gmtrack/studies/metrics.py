"""What a study reports, and how each metric is computed from a stored run."""

from collections.abc import Container, Iterable
from typing import Literal, NamedTuple

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack.studies.records import BLOCK_FIELD_SUFFIX, Record
from gmtrack.studies.statistics import Interval, Sums

DIVERGED_NEES = 10.0
"""A run has diverged if NEES per dimension is above this for most of its last tenth."""


def _average_steps(steps: Floats) -> Floats:
    """Return the mean (methods,) of each row of `steps` (methods, T), ignoring NaN."""
    is_valid = ~np.isnan(steps)
    mean: Floats = steps.sum(axis=1, where=is_valid) / is_valid.sum(axis=1)
    return mean


class Metric(NamedTuple):
    """How a metric is labeled, and aggregated over steps and runs."""

    title: str
    unit: str = ""
    interval: Literal["student", "log", "rms", "wilson"] = "student"
    """Over runs. An "rms" is carried as a mean square, and gets the root of that one's log interval."""
    is_cumulative: bool = False
    """Whether a run's value is that of its last step, instead of the mean."""
    is_signed: bool = False
    """Whether the quantity can be negative, and not only an unbiased estimate of it."""

    def compute_run_interval(self, sums: Sums) -> Interval:
        """Return the mean and its interval from the `sums` of entire runs' values."""
        if self.interval == "student":
            return sums.compute_student_interval()
        if self.interval == "wilson":
            return sums.compute_wilson_interval()
        interval = sums.compute_log_interval()
        return Interval(*np.sqrt(interval)) if self.interval == "rms" else interval

    def compute_step_interval(self, sums: Sums) -> Interval:
        """Return the means and intervals from the `sums` at single steps, where Student's may cross zero."""
        if self.interval == "student" and not self.is_signed:
            return sums.compute_sign_preserving_interval()
        return self.compute_run_interval(sums)


METRICS = {
    "rmse": Metric("RMSE", interval="rms"),
    "final_rmse": Metric("Final RMSE", interval="rms"),
    "log_score": Metric("Log score", "nats", is_signed=True),
    "nees": Metric("NEES per dimension", interval="log"),
    "lost": Metric("Tracks lost", interval="wilson", is_cumulative=True),
    "track_life": Metric("Mean track life", "s"),
    "surviving_rmse": Metric("RMSE of surviving tracks", interval="rms"),
    "divergence": Metric("Accumulated KL from the reference", "nats", is_cumulative=True),
    "disagreement": Metric("Disagreement between nodes", interval="rms"),
    "numbers_sent": Metric("Numbers sent by a node in a step"),
    "gospa": Metric("RMS GOSPA", interval="rms"),
    "localisation": Metric("GOSPA: localisation", interval="rms"),
    "missed": Metric("GOSPA: missed", interval="rms"),
    "false": Metric("GOSPA: false", interval="rms"),
    "ospa": Metric("Mean OSPA", interval="log"),
    "count_error": Metric("Reported less true targets", is_signed=True),
    "switches": Metric("Identity switches in a run", interval="log"),
    "mota": Metric("MOTA", is_signed=True),
    "idf1": Metric("IDF1"),
    "reduction_loss": Metric("Reduction loss, at most", "nats"),
    "reduction_kl": Metric("KL lost in reduction", "nats"),
    "reduction_ise": Metric("ISE lost in reduction"),
    "components_before": Metric("Components before reduction"),
    "components_after": Metric("Components after reduction"),
    "microseconds": Metric("Time a step", "µs", interval="log"),
    "reduction_microseconds": Metric("Time in reduction", "µs", interval="log"),
}


def get_metric(name: str) -> Metric:
    """Return the metric `name`: one of `METRICS`, or a block's RMSE, such as "velocity_rmse"."""
    if name in METRICS:
        return METRICS[name]
    block = name.removesuffix("_rmse").replace("_", " ")
    return Metric(f"{block[:1].upper()}{block[1:]} RMSE", interval="rms")


def get_ranking_metric(names: Container[str]) -> str:
    """Return the metric among `names` by which methods are ranked."""
    return "gospa" if "gospa" in names else "rmse"


def filter_metrics(names: Iterable[str]) -> list[str]:
    """Return those of `names` that are metrics, in the order of the tables' columns."""
    candidates = list(names)
    blocks = [name for name in candidates if name.endswith("_rmse") and name not in METRICS]
    return [name for name in METRICS if name in candidates] + blocks


def compute_step_metrics(record: Record, lost_distance: float | None) -> dict[str, Floats]:
    """Return each metric at every step of one run.

    Args:
        record: The stored run.
        lost_distance: The error beyond which a track is lost from then on, or None.

    Returns:
        By name, the metrics (methods, T) that the run has; an RMSE is still the squared error. A method that
        failed has NaN, and is lost.
    """
    fields = record.dtype.names or ()
    suffix = BLOCK_FIELD_SUFFIX
    blocks = {field: f"{field.removesuffix(suffix)}_rmse" for field in fields if field.endswith(suffix)}
    steps: dict[str, Floats] = {name: record[name] for name in METRICS if name in fields}
    steps |= {metric: record[field] for field, metric in blocks.items() if metric not in METRICS}
    if "divergence" in steps:
        accumulated = np.nancumsum(steps["divergence"], axis=1)
        steps["divergence"] = np.where(np.isnan(steps["divergence"]), np.nan, accumulated)
    if "squared_error" in fields:
        steps["rmse"] = record["squared_error"]
    if lost_distance is not None:
        failed = (record["error"] != "")[:, None]
        exceeded = np.logical_or.accumulate(steps["rmse"] > lost_distance**2, axis=1)
        is_bound = ~failed & np.isnan(steps["nees"]).all(axis=1, keepdims=True)  # It has no track to lose.
        steps["lost"] = np.where(is_bound, np.nan, exceeded | failed)
        steps["surviving_rmse"] = np.where(steps["lost"] == 0, steps["rmse"], np.nan)
    return steps


def compute_run_metrics(steps: dict[str, Floats], times: Floats) -> dict[str, Floats]:
    """Return each metric (methods,) of a run from its `steps` at `times` (T,), and whether it `diverged`."""
    metrics = {
        name: values[:, -1] if get_metric(name).is_cumulative else _average_steps(values)
        for name, values in steps.items()
    }
    if "nees" not in steps:  # as with many targets
        return metrics
    scored = np.flatnonzero(~np.isnan(steps["nees"]).all(axis=0)).tolist() or [0]
    tail_count = max(len(scored) // 10, 1)
    tail_nees = steps["nees"][:, scored[-tail_count:]]
    metrics["final_rmse"] = steps["rmse"][:, scored[-1]]
    metrics["diverged"] = ((tail_nees > DIVERGED_NEES).mean(axis=1) > 0.5).astype(float)
    if "lost" in steps:
        metrics["surviving_rmse"] = np.where(metrics["lost"] == 0, metrics["rmse"], np.nan)
        metrics["track_life"] = (1 - steps["lost"][:, :-1]) @ np.diff(times)
    return metrics
