"""Running a single-target filter over a log, and scoring its track."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gmtrack._jit.timing import Timer
from gmtrack._utils.arrays import Floats
from gmtrack._utils.progress import ProgressCallback
from gmtrack.data.dataset import Rows
from gmtrack.data.series import ArrayRows
from gmtrack.filtering import SingleTargetFilter, Track
from gmtrack.filtering.track_builder import TrackBuilder
from gmtrack.metrics import Scorer, Scores
from gmtrack.mixture import GaussianMixture, MixtureBatch

MAX_SNAPSHOTS = 128
_STEPS_PER_SCORING_CHUNK = 1024


class RunOptions(NamedTuple):
    """The arguments of `Scenario.run` that have these names."""

    smooth: bool
    keep_beliefs: bool
    node: str | None


class Outcome(NamedTuple):
    """A scored track. `snapshots` are beliefs at evenly spaced steps, and `seconds` excludes the scoring."""

    track: Track
    scores: Scores | None
    snapshots: dict[int, GaussianMixture]
    seconds: float


def run_filter(
    estimator: SingleTargetFilter[Any],
    rows: Rows,
    scorer: Scorer | None,
    keep_beliefs: bool,
    report: ProgressCallback,
) -> Outcome:
    """Filter `rows`, and score each chunk as it is computed, so that the beliefs need not be kept.

    Args:
        estimator: The filter, which is left unchanged.
        rows: Sorted by time.
        scorer: None if there is no truth.
        keep_beliefs: Whether the track holds every mixture, or only their moments.
        report: Called with the number of steps done and their total.

    Returns:
        The track, with its scores and the time that filtering took.
    """
    timer = Timer()
    step_count = int(np.count_nonzero(np.diff(get_row_times(rows)))) + 1
    builder = TrackBuilder(estimator.estimate, estimator.motion, keep_beliefs, step_count)
    stride = _get_snapshot_stride(step_count)
    snapshots: dict[int, GaussianMixture] = {}
    chunks: Iterator[Any] = timer.time(estimator.iterate_chunks, rows)
    while chunk := timer.time(next, chunks, None):
        for index in range(-builder.step_count % stride, len(chunk.times), stride):
            snapshots[builder.step_count + index] = chunk.beliefs[index]
        builder.add_chunk(chunk)
        if scorer:
            scorer.add(chunk.times, chunk.beliefs)
        report(builder.step_count, step_count)
    innovations = estimator._defer_innovations(estimator.estimate, partial(estimator._read_epochs, rows))
    (track,) = builder.build_tracks([innovations])
    return Outcome(track, scorer.finish()[0] if scorer else None, snapshots, timer.seconds)


def score_beliefs(times: Floats, beliefs: MixtureBatch, scorer: Scorer) -> Scores:
    """Return the scores that `scorer` gives one run's `beliefs` at `times` (T,)."""
    for start in range(0, len(times), _STEPS_PER_SCORING_CHUNK):
        span = slice(start, start + _STEPS_PER_SCORING_CHUNK)
        scorer.add(times[span], beliefs[span])
    (scores,) = scorer.finish()
    return scores


def get_row_times(rows: Rows) -> Floats:
    """Return the time of each of `rows`."""
    return rows.times if isinstance(rows, ArrayRows) else np.array([row[0] for row in rows], np.float64)


def score_track(track: Track, scorer: Scorer | None, seconds: float) -> Outcome:
    """Return the outcome of a `track` that has every belief, and took this many `seconds` to compute."""
    beliefs = track.beliefs
    assert isinstance(beliefs, MixtureBatch)
    scores = score_beliefs(track.times, beliefs, scorer) if scorer else None
    snapshots = {step: beliefs[step] for step in range(0, len(track), _get_snapshot_stride(len(track)))}
    return Outcome(track, scores, snapshots, seconds)


def _get_snapshot_stride(step_count: int) -> int:
    """Return the smallest power of two that gives at most `MAX_SNAPSHOTS` of `step_count` steps."""
    return 1 << ((step_count - 1) // MAX_SNAPSHOTS).bit_length()
