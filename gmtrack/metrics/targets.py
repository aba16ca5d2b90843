"""Scores of a run with many targets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import resolve_choice
from gmtrack.data.dataset import Truth
from gmtrack.metrics.sets import IdentityScores, gospa, identity_scores, ospa

_TOLERANCE = 1e-9  # in seconds, so that rounding never puts a scan outside its target's lifetime


@dataclass(frozen=True)
class TargetScores:
    """Scores at each of the T times that are scored, with the exponent p = 2.

    Attributes:
        times: (T,).
        gospa: (T,) the GOSPA distance.
        localisation: (T,) the part of the squared GOSPA that is due to matched pairs.
        missed: (T,) the part that is due to missed targets.
        false: (T,) the part that is due to false estimates.
        ospa: (T,) the OSPA distance.
        true_counts: (T,) the number of true targets.
        counts: (T,) the number of estimates.
        identities: MOTA, IDF1 and identity switches over all T times.
    """

    times: Floats
    gospa: Floats
    localisation: Floats
    missed: Floats
    false: Floats
    ospa: Floats
    true_counts: Floats
    counts: Floats
    identities: IdentityScores

    def __repr__(self) -> str:
        mota, idf1, switches, *_ = self.identities
        return (
            f"<TargetScores of {len(self.times)} times: RMS GOSPA {np.sqrt(np.mean(self.gospa**2)):.4g}, "
            f"MOTA {mota:.3f}, IDF1 {idf1:.3f}, switches {switches}>"
        )


def interpolate_true_frames(
    targets: Mapping[str, Truth], times: Floats, states: Sequence[str]
) -> list[tuple[list[str], Floats]]:
    """Return the names (n,) and the `states` (n, k) of the `targets` that exist at each of `times`.

    `times` is sorted. A target exists from its first row to its last, except next to a NaN row, and is
    interpolated linearly.
    """
    names: list[list[str]] = [[] for _ in times]
    points: list[list[Floats]] = [[] for _ in times]
    for name, truth in targets.items():
        columns = truth.values.T[_find_indices("state of the truth", states, truth.names)]
        first, stop = times.searchsorted([truth.times[0] - _TOLERANCE, truth.times[-1] + _TOLERANCE])
        query_times = times[first:stop]
        nearest = truth.times.take(truth.times.searchsorted(query_times - _TOLERANCE), mode="clip")
        query_times = np.where(abs(nearest - query_times) <= _TOLERANCE, nearest, query_times)
        values = np.column_stack([np.interp(query_times, truth.times, column) for column in columns])
        for index in np.flatnonzero(~np.isnan(values).any(axis=1)).tolist():
            names[first + index].append(name)
            points[first + index].append(values[index])
    return [(ids, np.reshape(rows, (-1, len(states)))) for ids, rows in zip(names, points, strict=True)]


def score_targets(
    targets: Mapping[str, Truth],
    tracks: Iterable[Any],
    state_names: Sequence[str],
    states: Sequence[str],
    cutoff: float,
    overlap: float | None = None,
    window: tuple[float, float] | None = None,
) -> TargetScores:
    """Score a run against the truth of each target.

    Args:
        targets: By name, as in `Dataset.targets`.
        tracks: A `TargetTracks`; or for each time, anything with a `time`, `labels` (n,) and `means` (n, d).
        state_names: The names of the d coordinates of the means.
        states: The names of those in which distances are measured.
        cutoff: The cutoff of GOSPA and OSPA, and the maximum distance at which an estimate matches a target.
        overlap: If the `states` are a box (left, top, width, height), the minimum intersection over union
            of a match.
        window: The (start, end) times that are scored. A target is absent outside the span of its truth.

    Returns:
        GOSPA, OSPA and the target counts at each time, and the identity scores of the run.
    """
    start, end = window or (-np.inf, np.inf)
    steps = [step for step in tracks if start <= step.time <= end]
    if not steps:
        raise ValueError(f"no estimate lies in the scoring window, {start:g} to {end:g}")
    times = np.array([step.time for step in steps], np.float64)
    if (np.diff(times) <= 0.0).any():
        raise ValueError(f"the times of tracks must increase, got a step of {np.diff(times).min():g}")
    columns = _find_indices("state", states, state_names)
    frames = [(step.labels, _validate_means(step.means, len(state_names))[:, columns]) for step in steps]
    truth = interpolate_true_frames(targets, times, states)
    pairs = [(true_points, points) for (_, true_points), (_, points) in zip(truth, frames, strict=True)]
    rows = [(*gospa(*pair, cutoff), ospa(*pair, cutoff), *map(len, pair)) for pair in pairs]
    total, localization, missed, false, ospas, true_counts, counts = np.array(rows).T
    identities = identity_scores(truth, frames, cutoff if overlap is None else None, overlap)
    return TargetScores(times, total, localization, missed, false, ospas, true_counts, counts, identities)


def _find_indices(label: str, names: Sequence[str], choices: Sequence[str]) -> list[int]:
    """Return the index in `choices` of each of `names`. An error message calls an unknown one a `label`."""
    return [list(choices).index(resolve_choice(label, name, choices)) for name in names]


def _validate_means(value: Any, dim: int) -> Floats:
    means = validation.validate_finite_array(value, "means")
    if means.size and means.shape[1:] != (dim,):
        raise ValueError(f"means must have shape (targets, {dim}), not {means.shape}")
    return means.reshape(-1, dim)
