"""A Gaussian-sum smoother that reverses the filter's operations.

The forward pass records the *origin* of every component: the index of the component that it descends from.
The backward pass holds the smoothed density as Gaussians, each with its origin in the forward belief.
Without reduction this is exact.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels.filtering import reduction_backward, smoothing
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack._utils.progress import ProgressCallback, ignore_progress
from gmtrack.filtering.epochs import Epoch
from gmtrack.filtering.estimate import Estimate
from gmtrack.inference import Observer, Stepper
from gmtrack.inference.observer import LinearizedMotion
from gmtrack.mixture import MixtureBatch
from gmtrack.mixture.truncation import truncate_outside_means

type BackwardOperation = Callable[[Floats], Floats]
"""Takes smoothed components with origins in an operation's output to ones with origins in its input."""


def select_smoothing_start[State: Estimate](initial: State, latest: State, epochs: Sequence[Epoch]) -> State:
    """Return a filter's `latest` state if all `epochs` are after it, and otherwise its `initial` one."""
    return initial if epochs and epochs[0].time <= latest.time else latest


def check_same_rows(latest: Estimate, times: ArrayLike, log_likelihoods: ArrayLike) -> None:
    """Raise a ValueError if a run over `times` covers `latest`, and has another log-likelihood there."""
    times = np.asarray(times)
    covered = np.asarray(log_likelihoods)[times <= latest.time]
    if len(covered) and latest.log_likelihood and not math.isclose(covered[-1], latest.log_likelihood):
        raise ValueError(
            f"rows reach back to time {times[0]:.15g}, but are not those that the filter has "
            f"processed up to {latest.time:.15g}, or it reduced at other points than run does; "
            "smooth them all, or with a new filter"
        )


class Smoother[State: Estimate](Observer):
    """Records one run of `stepper`, from a belief with `number_components`, and reverses it.

    With a reducer, the smoothed components of one origin are merged, which keeps the filter's order.
    """

    def __init__(self, stepper: Stepper) -> None:
        self._is_merging = stepper.reducer is not None
        self._bounds = stepper.motion._bounds
        self._operations: list[BackwardOperation] = []
        self._steps: list[tuple[State, list[BackwardOperation]]] = []
        self._latest: MixtureBatch | None = None
        """The output of the last operation, or None before the first."""

    def _record_operation(self, operation: BackwardOperation, after: MixtureBatch) -> MixtureBatch:
        """Append the backward `operation`, and return its forward output `after`, with new origins."""
        self._operations.append(operation)
        self._latest = after.number_components()
        return self._latest

    def _check_latest(self, batch: MixtureBatch) -> None:
        """Raise a ValueError if `batch` is not the last operation's output, whose origins are recorded."""
        if self._steps and batch is not self._latest:  # the first step is never reversed
            raise ValueError(
                f"cannot smooth step {len(self._steps) + 1}: compute_next_state changes the belief outside "
                "the stepper, or returns one that is not the stepper's last result"
            )

    def on_prediction(
        self, before: MixtureBatch, motion: LinearizedMotion, after: MixtureBatch
    ) -> MixtureBatch:
        if self._steps and before is self._steps[-1][0].beliefs:
            self._operations.clear()  # a subclass may discard a step, and repeat it
        else:
            self._check_latest(before)
        return self._record_operation(partial(_smooth_through_motion, before, motion), after)

    def on_update(self, after: MixtureBatch) -> MixtureBatch:
        return self._record_operation(partial(smoothing.smooth_through_update, after._packed), after)

    def on_replacement(self, before: MixtureBatch, after: MixtureBatch) -> MixtureBatch:
        merged = self.on_reduction(before, before.collapse_by_mode())
        return self.on_update(after.number_components(merged.modes.searchsorted(after.modes)))

    def on_reduction(self, before: MixtureBatch, after: MixtureBatch) -> MixtureBatch:
        if after._packed is before._packed:
            return before
        arguments = before._packed, after._packed, angle_math.encode_mask(before.angles)
        return self._record_operation(partial(reduction_backward.smooth_through_reduction, *arguments), after)

    def end_step(self, estimate: State) -> None:
        """Mark the end of the operations that led to `estimate`."""
        self._check_latest(estimate.beliefs)
        self._steps.append((estimate, self._operations))
        self._operations, self._latest = [], estimate.beliefs

    def run_backward_pass(self, report: ProgressCallback = ignore_progress) -> list[State]:
        """Return the smoothed estimate of each step, and clear the record. `report` gets steps T to 2T."""
        step_count = len(self._steps)
        estimates: list[State] = []
        while self._steps:
            filtered, operations = self._steps.pop()
            if not estimates:
                smoothed = filtered.beliefs._packed
            bounds = np.zeros(2, np.int64)
            angle_mask = angle_math.encode_mask(filtered.beliefs.angles)
            smoothed = smoothing.merge_by_origin(smoothed, bounds, angle_mask, self._is_merging)
            beliefs = filtered.beliefs.with_arrays(smoothed, bounds)
            if self._bounds:  # later measurements can move a component into its origin's tail, beyond a bound
                beliefs = truncate_outside_means(beliefs, self._bounds)
                smoothed = beliefs._packed
            estimates.append(filtered.with_beliefs(beliefs))
            for operation in reversed(operations if self._steps else []):
                smoothed = operation(smoothed)
            report(step_count + len(estimates), 2 * step_count)
        return estimates[::-1]


def _smooth_through_motion(before: MixtureBatch, motion: LinearizedMotion, smoothed: Floats) -> Floats:
    """Apply the Rauch-Tung-Striebel step to the `smoothed` components, for each mode of `motion`."""
    earlier = np.empty_like(smoothed)
    angle_mask = angle_math.encode_mask(before.angles)
    first_child = 0
    for (parents, affine), transition in motion:
        noise = transition.noise
        forward_inputs = before._packed, parents._packed, affine, noise._factors, angle_mask
        smoothing.smooth_through_prediction(smoothed, first_child, *forward_inputs, earlier)
        first_child += parents.component_count * len(noise)
    return earlier
