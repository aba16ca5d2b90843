"""The true trajectories of many targets: scripted, or sampled from the filter's birth and survival model."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from gmtrack._settings import Settings
from gmtrack._settings.errors import add_error_context
from gmtrack._settings.noise import OneOrMore, broadcast_to_axes
from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.data.dataset import Truth
from gmtrack.mixture import Intensity
from gmtrack.motion import Motion
from gmtrack.multitarget.pmb_state import integrate_birth_rate

MAX_ROWS = 20_000_000
"""The maximum number of true states, and of detections, in one simulated run."""


class ScriptedTarget(Settings):
    """A target that exists from `start` to `end` seconds, inclusive, and by default throughout.

    At the time `at`, by default its start, it is sampled around `state` with the standard deviations `sd`.
    The motion model propagates it forward and backward from there, without noise if it is `noiseless`.
    """

    state: OneOrMore[float]
    sd: OneOrMore[NonNegativeFloat] = Field(default=[0.0])
    start: float | None = None
    end: float | None = None
    at: float | None = None
    noiseless: bool = False

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if self.start is not None and self.end is not None and self.end < self.start:
            raise ValueError(f"end={self.end:g} is before start={self.start:g}")
        return self


class Trajectories(NamedTuple):
    """N true states of any targets at any steps, in no order."""

    steps: Ints
    """(N,) each state's index into the simulation's times."""
    targets: Ints
    """(N,) each state's target index, from 0."""
    states: Floats
    """(N, d)."""

    def split_by_target(self, times: Floats, names: tuple[str, ...]) -> dict[str, Truth]:
        """Return each target's truth at `times`, with the state `names`, keyed by "1", "2" and so on."""
        return {
            str(self.targets[rows[0]] + 1): Truth(times[self.steps[rows]], self.states[rows], names)
            for rows in group_indices(self.targets, self.steps)
        }


def group_indices(keys: Ints, *sort_keys: Ints) -> list[Ints]:
    """Return the indices of each distinct value in `keys`, ordered by any `sort_keys` and then by index."""
    order = np.lexsort((*sort_keys, keys))
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []


class ScriptedTrajectories:
    """Scripted `targets` under `motion`, at the `times` 0, dt, 2 dt, ... No target exists before step 1.

    A target's *anchor* is the step of its `at`, where its state is specified.
    """

    def __init__(self, targets: list[ScriptedTarget], motion: Motion, times: Floats) -> None:
        self._motion = motion
        self._times = times
        steps = []
        moments = []
        for index, target in enumerate(targets):
            with add_error_context(f"targets.{index}"):
                if len(target.state) != motion.dim:
                    raise ValueError(f"state has {len(target.state)} values, but needs {motion.dim}")
                first = max(self._convert_to_step("start", target.start, 1), 1)
                last = min(self._convert_to_step("end", target.end, len(times)), len(times) - 1)
                anchor = self._convert_to_step("at", target.at, first)
                steps.append((first, last, anchor))
                moments.append((target.state, broadcast_to_axes("sd", target.sd, motion.dim)))
                if (target.noiseless or anchor > first) and len(motion.mode_probabilities) > 1:
                    raise ValueError("switching motion supports neither noiseless nor an `at` after start")
        self._first_steps, self._last_steps, self._anchor_steps = np.array(steps).T
        self._means, self._sds = np.array(moments).swapaxes(0, 1)
        self._is_noiseless = np.array([target.noiseless for target in targets])
        check_row_count((self._last_steps - self._first_steps + 1).clip(0).sum(), "true states")

    def _convert_to_step(self, key: str, time: float | None, default: int) -> int:
        """Return the step index of `time`, the value of the setting `key`, or `default` if it is None."""
        if time is None:
            return default
        dt = float(self._times[1])
        step = time / dt
        if not 0 <= step <= MAX_ROWS or abs(step - round(step)) > 1e-6:
            raise ValueError(f"{key} must be a whole number of steps of dt={dt:g} from time 0, got {time:g}")
        return round(step)

    def draw_trajectories(self, rng: np.random.Generator) -> Trajectories:
        """Return one run's trajectories, sampled with `rng`."""
        anchor_states = self._means + self._sds * rng.standard_normal(self._means.shape)
        states = anchor_states.copy()
        modes = self._motion.initial_modes(len(states), rng)
        parts = [self._select_existing(self._anchor_steps, np.ones(len(states), np.bool_), states)]
        for step in range(int(self._anchor_steps.min()) + 1, len(self._times)):
            is_moving = (self._anchor_steps < step) & (step <= self._last_steps)
            interval = (self._times[step - 1], self._times[step])
            if (noisy := is_moving & ~self._is_noiseless).any():
                states[noisy], modes[noisy] = self._motion.sample(states[noisy], modes[noisy], *interval, rng)
            noiseless = is_moving & self._is_noiseless
            for motion_step in self._motion.steps(*interval, None) if noiseless.any() else ():
                states[noiseless] = motion_step.transitions[0].evaluate(states[noiseless])
            parts.append(self._select_existing(step, is_moving, states))
        states = anchor_states
        for step in range(int(self._anchor_steps.max()) - 1, 0, -1):
            if (mask := (self._first_steps <= step) & (step < self._anchor_steps)).any():
                states[mask] = self._step_backward(states[mask], self._is_noiseless[mask], step, rng)
                parts.append(self._select_existing(step, mask, states))
        return _concatenate_trajectories(parts)

    def _select_existing(self, step: int | Ints, mask: Bools, states: Floats) -> Trajectories:
        """Return a copy of the `states` of the targets in `mask` that exist at `step`."""
        mask = mask & (self._first_steps <= step) & (step <= self._last_steps)
        return Trajectories(np.broadcast_to(step, mask.shape)[mask], np.flatnonzero(mask), states[mask])

    def _step_backward(self, states: Floats, noiseless: Bools, step: int, rng: np.random.Generator) -> Floats:
        """Return the states x at `step` that solve x′ = F x + noise, for the `states` x′ at the next step."""
        dt = self._times[1]
        for motion_step in reversed(list(self._motion.steps(step * dt, (step + 1) * dt, None))):
            (transition,) = motion_step.transitions
            matrix = transition.matrix(self._motion.dim)
            if matrix is None or np.linalg.matrix_rank(matrix) < len(matrix):
                raise ValueError("`at` may be after start only if the motion is linear and reversible")
            noise = np.where(noiseless[:, None], 0.0, transition.noise.sample(len(states), rng))
            states = np.asarray(np.linalg.solve(matrix, (states - noise).T).T, np.float64)
        return states


class RandomTrajectories(NamedTuple):
    """Targets with random birth, motion and death.

    Attributes:
        motion: The true motion.
        initial: The Poisson intensity of the targets that exist at `time`.
        birth: The Poisson intensity of new targets per second.
        survival: The probability of surviving one second.
        time: The filter's start time.
        times: The time of each step. No state is recorded at step 0.
    """

    motion: Motion
    initial: Intensity | None
    birth: Intensity | None
    survival: float
    time: float
    times: Floats

    def draw_trajectories(self, rng: np.random.Generator) -> Trajectories:
        """Return one run's trajectories, sampled with `rng`."""
        states = self._sample_poisson(self.initial, 1.0, rng)
        modes = self.motion.initial_modes(len(states), rng)
        targets = np.arange(len(states))
        target_count = len(states)
        row_count = 0
        parts = []
        for step, (start, end) in enumerate(pairwise([self.time, *self.times[1:].tolist()]), 1):
            survives = rng.random(len(states)) < self.survival ** (end - start)
            states, modes, targets = states[survives], modes[survives], targets[survives]
            if len(states):
                states, modes = self.motion.sample(states, modes, start, end, rng)
            births = self._sample_poisson(self.birth, integrate_birth_rate(end - start, self.survival), rng)
            states = np.vstack([states, births])
            modes = np.concatenate([modes, self.motion.initial_modes(len(births), rng)])
            targets = np.concatenate([targets, target_count + np.arange(len(births))])
            target_count += len(births)
            row_count += len(states)
            check_row_count(row_count, "true states")
            parts.append(Trajectories(np.full(len(states), step), targets, states))
        return _concatenate_trajectories(parts)

    def _sample_poisson(self, intensity: Intensity | None, scale: float, rng: np.random.Generator) -> Floats:
        """Return the states (n, d) of a Poisson point process with `scale` times `intensity`."""
        expected_count = scale * intensity.mass if intensity else 0.0
        check_row_count(expected_count, "true states")
        count = int(rng.poisson(expected_count))
        if intensity and count:
            return intensity.normalized().sample(count, rng)
        return np.empty((0, self.motion.dim))


def _concatenate_trajectories(parts: list[Trajectories]) -> Trajectories:
    return Trajectories(*map(np.concatenate, zip(*parts, strict=True)))


def check_row_count(count: float, row_kind: str) -> None:
    """Raise a ValueError that names `row_kind` if the actual or expected `count` exceeds `MAX_ROWS`."""
    if count > MAX_ROWS:
        raise ValueError(
            f"a simulated run holds at most {MAX_ROWS:,} {row_kind}, got {count:,.0f}; "
            f"use fewer steps, or fewer {row_kind} per step"
        )
