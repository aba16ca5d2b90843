"""The base of motion models: the steps that propagate a state from one time to another, and its bounds."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.frozen import Frozen
from gmtrack._utils.naming import resolve_choice
from gmtrack.limits import MAX_STEPS_IN_A_GAP
from gmtrack.mixture import GaussianMixture
from gmtrack.mixture.truncation import Bound
from gmtrack.models.base import JacobianCheck, Model, ModelKernels
from gmtrack.models.controls import Controls
from gmtrack.models.representation import ParameterRepr, format_value
from gmtrack.models.state import StateSpace

type StateFunction = Callable[[Floats], Floats]
type ControlInput = Floats | Controls | None
type Limits = ArrayLike | Mapping[str, float] | None
type Discretization = tuple[Floats, GaussianMixture]
"""For G steps: their matrices (G, d, d) or kernel parameters (G, k), and their noises, concatenated."""


class Transition(Model):
    """One step of one mode: x′ = g(x) + noise.

    Args:
        g: A matrix (d, d), or a function from states (n, d) to states (n, d).
        noise: A mixture of dimension d.
        jacobian: For a function `g`, from states (n, d) to (n, d, d). By default finite differences are used.
        angles: The coordinates that are angles.
        check: Validates `jacobian`. By default all transitions whose `jacobian` has the same code share one.
    """

    _repr_values = frozendict(check=None)

    def __init__(
        self,
        g: Floats | StateFunction,
        noise: GaussianMixture,
        jacobian: StateFunction | None = None,
        angles: tuple[int, ...] = (),
        check: JacobianCheck | None = None,
    ) -> None:
        self._g = g
        self._jacobian = jacobian
        self.noise = noise
        self.angles = angles
        self._lacks_jacobian = jacobian is None and type(self) is Transition
        if jacobian is not None:
            self._jacobian_check = check or _get_jacobian_check(getattr(jacobian, "__code__", None))

    def evaluate(self, states: Floats) -> Floats:
        return self._g(states) if callable(self._g) else states @ self._g.T

    def jacobian(self, states: Floats) -> Floats | None:
        return None if self._jacobian is None else self._jacobian(states)

    def matrix(self, dim: int) -> Floats | None:
        return None if callable(self._g) else self._g


@lru_cache(maxsize=256)
def _get_jacobian_check(code: Any) -> JacobianCheck:
    """Return one check for each `code` object, since a user's motion may make a closure for every step."""
    return JacobianCheck()


class KernelTransition(Transition):
    """x′ = g(x) + `noise`, where `kernels` compute g."""

    def __init__(self, kernels: ModelKernels, noise: GaussianMixture, angles: tuple[int, ...] = ()) -> None:
        super().__init__(self._call_kernel, noise, angles=angles)
        self._kernels = kernels

    def _call_kernel(self, states: Floats) -> Floats:
        return self._kernels.values(self._kernels.parameters, np.array(states.T, np.float64, order="C")).T

    def _get_kernels(self) -> ModelKernels:
        return self._kernels


class Step(NamedTuple):
    """A change of mode, followed by the new mode's transition.

    Attributes:
        transitions: One for each mode.
        switch: (K, K), the probability of each change (from, to); None for a motion with one mode.
    """

    transitions: Sequence[Transition]
    switch: Floats | None = None


class Motion(StateSpace, Frozen, ParameterRepr):
    """The base of motion models. A subclass sets `dim` and any `blocks`, and overrides `steps`."""

    mode_probabilities: Floats = np.ones(1)
    """The probability of each mode at the prior's time."""
    stationary = False
    """Whether `steps` depends on `end - start` alone, so that equal intervals may share their steps."""
    _bounds: tuple[Bound, ...] = ()
    _mutation_hint = "make a new model, and a new filter from the old one's belief and time"

    def __init_subclass__(cls) -> None:
        if "steps" in vars(cls) and "stationary" not in vars(cls):
            cls.stationary = False

    def __repr__(self) -> str:
        if not self._bounds:
            return super().__repr__()
        A, lower, upper = (format_value(np.array(column)) for column in zip(*self._bounds, strict=True))
        return f"{super().__repr__()}.with_bounds(lower={lower}, upper={upper}, A={A})"

    def steps(self, start: float, end: float, control: Floats | None) -> Iterable[Step]:
        """Return the steps from the time `start` to a later `end`, under any constant `control` (k,)."""
        raise NotImplementedError

    def steps_with_control(self, start: float, end: float, control: ControlInput) -> Iterable[Step]:
        """Return the steps from `start` to `end` through each change of `control`; () if `end <= start`."""
        if end <= start:
            return ()
        if not isinstance(control, Controls):
            return self.steps(start, end, control)
        return (step for segment in control.pieces(start, end) for step in self.steps(*segment))

    def step_noises(self) -> list[tuple[float, Floats]]:
        dt = getattr(self, "dt", None) or 1.0
        try:
            covariances = [step.transitions[0].noise.cov() for step in self.steps(0.0, dt, None)]
        except LookupError, TypeError, ValueError:  # the motion needs a control, or a time from the log
            return []
        return [(dt, np.sum(covariances, axis=0))]

    def _discretize_many(self, dts: Floats, controls: Floats | None = None) -> Discretization | None:
        """Return one step for each of `dts` (G,) under `controls` (G, k), or None if that needs `steps`."""
        return None

    def _count_substeps(self, dts: Floats, controls: Floats) -> Ints:
        """Return into how many equal steps `steps` divides each of `dts`, for use with `_discretize_many`."""
        return np.ones(len(dts), np.int64)

    def with_bounds(self, lower: Limits = None, upper: Limits = None, A: ArrayLike | None = None) -> Self:
        """Return a copy of the motion whose state is known to satisfy lower ≤ A x ≤ upper.

        A filter truncates its belief to the bounds at the end of each step.

        Args:
            lower: One value for each row of `A`, with −inf for no bound; or a dict by state name.
            upper: Likewise, with inf for no bound.
            A: (k, d). By default the bounds are on the coordinates themselves.
        """
        clone = copy.copy(self)
        clone._bounds = (*self._bounds, *_parse_bounds(self.without_unknowns(), lower, upper, A))
        return clone

    def initial_modes(self, n: int, rng: np.random.Generator | int) -> Ints:
        """Return `n` draws of the mode at the prior's time, from the generator or seed `rng`."""
        return np.random.default_rng(rng).choice(len(self.mode_probabilities), n, p=self.mode_probabilities)

    def sample(
        self,
        states: Floats,
        modes: Ints,
        start: float,
        end: float,
        rng: np.random.Generator | int,
        control: ControlInput = None,
    ) -> tuple[Floats, Ints]:
        """Propagate states with random noise and mode changes. Bounds are not enforced.

        Args:
            states: (n, d), at `start`.
            modes: (n,), the mode of each.
            start: The time of `states`.
            end: The time of the result.
            rng: A generator, or a seed.
            control: A constant (k,), or `Controls`.

        Returns:
            The states and their modes at `end`.
        """
        rng = np.random.default_rng(rng)
        for transitions, switch in self.steps_with_control(start, end, control):
            if switch is None:
                states = _sample_transition(transitions[0], states, rng)
            else:
                modes = (rng.random((len(modes), 1)) >= switch.cumsum(axis=1)[modes, :-1]).sum(axis=1)
                states = states.copy()
                for mode in np.unique(modes):
                    states[modes == mode] = _sample_transition(transitions[mode], states[modes == mode], rng)
            angle_math.wrap_angles(states, self.angles)
        return states, modes


def _sample_transition(transition: Transition, states: Floats, rng: np.random.Generator) -> Floats:
    """Return `states` (n, d) after `transition`, with noise drawn from `rng`."""
    return transition.evaluate(states) + transition.noise.sample(len(states), rng)


def count_steps(start: float, end: float, dt: float, max_count: float = MAX_STEPS_IN_A_GAP) -> int:
    """Return the number of steps of `dt` from `start` to `end`, which must be an integer ≤ `max_count`."""
    duration = end - start
    count = round(duration / dt)
    if abs(duration - count * dt) > 1e-6 * dt + 4 * math.ulp(max(abs(start), abs(end))):
        raise ValueError(
            f"the interval of {duration:g} before time {end:g} is no whole number of the motion's steps of "
            f"dt={dt:g}; set dt, or pass the model and its noise as functions of dt"
        )
    if count > max_count:
        raise ValueError(f"time {end:g} takes {count:,} steps of dt={dt:g}, past the limit of {max_count:,}")
    return count


def _parse_bounds(state: StateSpace, lower: Limits, upper: Limits, A: ArrayLike | None) -> list[Bound]:
    """Return the rows of `lower` ≤ `A` x ≤ `upper` that have a finite limit, as for `Motion.with_bounds`."""
    rows = np.eye(state.dim) if A is None else validation.validate_matrix(A, "A")
    if rows.shape[1] != state.dim:
        raise ValueError(f"A has {rows.shape[1]} columns, but the state has {state.dim} coordinates")
    names = (state.state_names or ()) if A is None else ()
    lows = _parse_limits(lower, "lower", -np.inf, len(rows), names)
    highs = _parse_limits(upper, "upper", np.inf, len(rows), names)
    if not (lows < highs).all():
        raise ValueError(f"lower {lows} must be below upper {highs}; for an equality, use a sensor")
    is_bounded = np.isfinite(lows) | np.isfinite(highs)
    if not is_bounded.any() or not rows[is_bounded].any(axis=1).all():
        raise ValueError(f"a bound needs a finite limit and a nonzero row; got {lower=}, {upper=}, {A=}")
    if rows[is_bounded][:, list(state.angles)].any():
        raise ValueError(f"the coordinates {list(state.angles)} cannot be bounded, since an angle wraps")
    return [Bound(rows[index], lows[index], highs[index]) for index in np.flatnonzero(is_bounded)]


def _parse_limits(limits: Limits, label: str, default: float, count: int, names: Sequence[str]) -> Floats:
    """Return `limits` as `count` values, with `default` for no limit. A dict needs the state's `names`."""
    values = np.full(count, default)
    if isinstance(limits, Mapping):
        if not names:
            raise ValueError(f"{label} can be a dict only for a state that has names, and without A")
        for name, value in limits.items():
            index = names.index(resolve_choice("state", name, names))
            values[index] = validation.validate_number(value, f"{label}[{name!r}]")
    elif limits is not None:
        values = validation.validate_real_array(limits, label).ravel()
        if len(values) != count or np.isnan(values).any():
            raise ValueError(f"{label} must have {count} values, with {default} for no bound, not {values}")
    return values
