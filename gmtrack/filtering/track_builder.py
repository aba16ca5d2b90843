"""Building tracks from chunks of steps."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gmtrack._kernels.filtering.reweighting import STATISTIC_COUNT
from gmtrack._kernels.filtering.track_arrays import write_chunk
from gmtrack.filtering.estimate import STEPS_PER_CHUNK, Chunk, Estimate
from gmtrack.filtering.innovations import DeferredInnovations
from gmtrack.filtering.track import Track
from gmtrack.mixture import MixtureBatch
from gmtrack.models.state import get_position_indices, get_state_names
from gmtrack.motion import Motion


class TrackBuilder:
    """Collects the chunks that follow the state `start` of B runs, and builds a track for each run.

    Args:
        start: Sets B, and the type of track.
        motion: Names the states and the modes.
        keep_beliefs: Whether the tracks hold every mixture, or only their moments.
        capacity: The number of steps for which to allocate at first.

    Attributes:
        step_count: The number of steps added.
        latest: The state after them.
    """

    def __init__(self, start: Estimate, motion: Motion, keep_beliefs: bool, capacity: int = 0) -> None:
        self.step_count = 0
        self.latest = start
        self._motion = motion
        self._beliefs: list[MixtureBatch] | None = [] if keep_beliefs else None
        self._run_count = len(start.beliefs)
        shape = (self._run_count, capacity)
        d = motion.dim
        self._step_shape = (self._run_count, d, STATISTIC_COUNT, self._run_count)
        self._arrays: dict[str, Any] = {
            "means": np.empty((*shape, d)),
            "covariances": np.empty((*shape, d, d)),
        }
        for name in ("times", "log_likelihoods", "nis", "reduction_loss"):
            self._arrays[name] = np.empty(shape)
        for name in ("components_before", "components_after"):
            self._arrays[name] = np.empty(shape, np.int64)
        self._kernel_fields = list(self._arrays)
        if len(motion.mode_probabilities) > 1:
            self._arrays["mode_probabilities"] = np.empty((*shape, len(motion.mode_probabilities)))
        for name, value in start.get_track_entries().items():
            self._arrays[name] = np.empty((*shape, *np.shape(value)), np.asarray(value).dtype)

    def add_chunk(self, chunk: Chunk) -> None:
        """Append the steps of `chunk`."""
        span = slice(self.step_count, self.step_count + len(chunk.times))
        if span.stop > self._arrays["times"].shape[1]:
            self._resize_arrays(2 * span.stop)
        beliefs = chunk.beliefs
        actual = (len(beliefs) / len(chunk.times), beliefs.dim, *chunk.statistics.shape[1:])
        if actual != self._step_shape:  # the kernel checks no bounds
            raise ValueError(
                "each estimate must have the (mixture count, dimension, *statistics.shape) of the initial "
                f"one, {self._step_shape}, got {actual}"
            )
        arrays = [self._arrays[name] for name in self._kernel_fields]
        write_chunk(
            chunk.times, beliefs.collapse_mixtures(), beliefs._bounds, chunk.statistics, span.start, *arrays
        )
        if "mode_probabilities" in self._arrays:
            masses = beliefs.compute_mode_masses(len(self._motion.mode_probabilities))
            by_step = masses.reshape(len(chunk.times), self._run_count, -1)
            self._arrays["mode_probabilities"][:, span] = by_step.swapaxes(0, 1)
        for name in chunk.track_entries[0] if chunk.track_entries else ():
            values = np.array([entries[name] for entries in chunk.track_entries])
            dtype = np.result_type(self._arrays[name], values)  # an initial 0 must not truncate later floats
            self._arrays[name] = self._arrays[name].astype(dtype, copy=False)
            self._arrays[name][0, span] = values
        if self._beliefs is not None:
            self._beliefs.append(beliefs)
        self.step_count = span.stop
        self.latest = chunk.after

    def _resize_arrays(self, capacity: int) -> None:
        for name, old in self._arrays.items():
            self._arrays[name] = np.empty((self._run_count, capacity, *old.shape[2:]), old.dtype)
            self._arrays[name][:, : self.step_count] = old[:, : self.step_count]

    def build_tracks(self, innovations: Sequence[DeferredInnovations | None] = ()) -> list[Track]:
        """Return a track for each run, with that run's entry in `innovations`."""
        run_count = self._run_count
        beliefs: Iterable[Any] = ([] for _ in range(run_count))
        if self._beliefs:
            batch = MixtureBatch.concatenate(self._beliefs)
            beliefs = [batch] if run_count == 1 else (batch[run::run_count] for run in range(run_count))
        names = ["beliefs", "_innovations", *self._arrays]
        arrays = (array[:, : self.step_count] for array in self._arrays.values())
        values_by_run = zip(beliefs, innovations or [None] * run_count, *arrays, strict=True)
        first = self.latest.create_track(
            state_names=get_state_names(self._motion),
            position_block=get_position_indices(self._motion),
            **dict(zip(names, next(values_by_run), strict=True)),
        )
        tracks = [first]
        for values in values_by_run:  # as `dataclasses.replace` would, in a third of its time
            tracks.append(object.__new__(type(first)))
            vars(tracks[-1]).update(vars(first))
            vars(tracks[-1]).update(zip(names, values))  # noqa: B905
        return tracks


def collect_tracks(
    starts: Iterable[Estimate], steps: Iterable[Iterable[Estimate]], motion: Motion, keep_beliefs: bool
) -> list[Track]:
    """Return a track from each of `starts`. Each of `steps` holds the next estimate of every track.

    The other arguments are those of `TrackBuilder`.
    """
    builders = [TrackBuilder(start, motion, keep_beliefs) for start in starts]
    for chunk_steps in itertools.batched(steps, STEPS_PER_CHUNK, strict=False):
        for builder, estimates in zip(builders, zip(*chunk_steps, strict=True), strict=True):
            builder.add_chunk(Chunk.from_estimates(builder.latest, estimates))
    return [builder.build_tracks()[0] for builder in builders]
