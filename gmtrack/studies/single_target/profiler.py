"""Timing a filter's steps and reductions, and measuring what the reductions lose."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from time import perf_counter
from typing import Any

import numpy as np

from gmtrack import divergences
from gmtrack._kernels.divergences.reduction_metrics import compute_ise_and_kl
from gmtrack._kernels.filtering.reweighting import REDUCTION_LOSS, UNREDUCED_COUNT
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.divergences.quadrature import get_fast_rule
from gmtrack.filtering import Estimate, SingleTargetFilter
from gmtrack.filtering.epochs import Epoch
from gmtrack.filtering.estimate import Chunk
from gmtrack.inference import Observer
from gmtrack.limits import check_table
from gmtrack.mixture import MixtureBatch
from gmtrack.studies.records import TIMING_FIELDS

_BELIEFS_PER_CHUNK = 512


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Disable garbage collection, as timeit does: one collection takes as long as thousands of steps."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_disable_garbage_collection()
def time_call(function: Callable[[Any], Any], argument: Any) -> tuple[Any, float]:
    """Return `function(argument)`, and the seconds that it took."""
    start = perf_counter()
    result = function(argument)
    return result, perf_counter() - start


class Profiler(Observer):
    """Measures B runs that are stepped together. A step's time is divided equally among them.

    Steps are timed in chunks and measured in between, so that costly metrics do not affect the timings.
    Every filter is stepped from Python here, although `run` could take some in one compiled loop.

    Args:
        measures_losses: Whether to measure the ISE and the KL divergence of each reduction.
    """

    def __init__(self, measures_losses: bool = False) -> None:
        self._measures_losses = measures_losses
        self._values: dict[str, list[Floats]] = defaultdict(list)
        self._reductions: list[tuple[int, MixtureBatch, MixtureBatch]] = []
        self._seconds: list[list[float]] = []
        """For each step of the chunk: its total time, and the time of its reductions."""
        self._reduction_start = 0.0

    def on_reduction_start(self) -> None:
        """Start timing a reduction."""
        self._reduction_start = perf_counter()

    def on_reduction(self, before: MixtureBatch, after: MixtureBatch) -> MixtureBatch:
        """Add the reduction's time to the step's, and keep `before` and `after` if losses are measured."""
        self._seconds[-1][1] += perf_counter() - self._reduction_start
        if self._measures_losses:
            self._reductions.append((len(self._seconds) - 1, before, after))
        return after

    def profile_steps(
        self, estimator: SingleTargetFilter[Any], state: Estimate, epochs: Iterable[Epoch]
    ) -> Iterator[Chunk]:
        """Step `estimator` from `state` through `epochs`, record its metrics, and yield its chunks."""
        observed = estimator.with_observer(self)
        run_count = len(state.beliefs)
        for chunk_epochs in batched(epochs, max(_BELIEFS_PER_CHUNK // run_count, 1), strict=False):
            if self._measures_losses and run_count > 1:  # Warm the CPU caches, which measuring has evicted.
                next(estimator._compute_states(state, chunk_epochs))
            estimates = self._time_steps(observed._compute_states(state, chunk_epochs), len(chunk_epochs))
            chunk = Chunk.from_estimates(state, estimates)
            state = chunk.after
            for name, seconds in zip(TIMING_FIELDS, np.transpose(self._seconds), strict=True):
                self.add_values(name, seconds[:, None].repeat(run_count, axis=1) * (1e6 / run_count))
            self.add_values("components_before", chunk.statistics[:, UNREDUCED_COUNT])
            self.add_values("components_after", chunk.beliefs.sizes.reshape(-1, run_count).astype(np.float64))
            if estimator.reducer is not None:
                self.add_values("reduction_loss", chunk.statistics[:, REDUCTION_LOSS])
            if self._measures_losses:
                self._add_losses(len(chunk_epochs), run_count)
            yield chunk

    def add_values(self, name: str, values: Floats) -> None:
        """Append the `values` (S, B) of the metric `name` for the latest chunk."""
        self._values[name].append(values)

    def get_series(self) -> dict[str, Floats]:
        """Return each metric at every step, (B, T)."""
        return {name: np.concatenate(chunks).T for name, chunks in self._values.items()}

    @_disable_garbage_collection()
    def _time_steps(self, states: Iterator[Estimate], step_count: int) -> list[Estimate]:
        estimates = []
        self._seconds = []
        for _ in range(step_count):
            self._seconds.append([0.0, 0.0])
            start = perf_counter()
            estimates.append(next(states))
            self._seconds[-1][0] = perf_counter() - start
        return estimates

    def _add_losses(self, step_count: int, run_count: int) -> None:
        losses = np.zeros((2, step_count, run_count))
        for step, before, after in self._reductions:
            losses[:, step] += compute_reduction_losses(before, after)
        self.add_values("reduction_ise", losses[0])
        self.add_values("reduction_kl", losses[1])
        self._reductions.clear()


def compute_reduction_losses(before: MixtureBatch, after: MixtureBatch) -> Floats:
    """Return the ISE and the KL divergence (2, B) from `before` to `after`, summed over the motion modes."""
    run_count = len(before)
    mode_count = int(before.modes.max()) + 1
    if mode_count > 1:
        before, after = (batch.split_by_mode(mode_count).normalize_mixtures()[0] for batch in (before, after))
    check_table(int(before.sizes.max()), int(before.sizes.max()), "a reduction's loss")
    arrays = before._packed, before._bounds, after._packed, after._bounds
    losses = compute_ise_and_kl(*arrays, angle_math.encode_mask(before.angles), *get_fast_rule(before.dim))
    for index in np.flatnonzero(np.isnan(losses[0])).tolist():  # The kernel skips singular mixtures.
        pair = before[index], after[index]
        losses[:, index] = divergences.ise(*pair), divergences.kl(*pair)
    totals: Floats = losses.reshape(2, run_count, mode_count).sum(axis=2)
    return totals
