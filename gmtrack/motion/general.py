"""Motion from a user's matrices or function."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.data.measurement import Noise
from gmtrack.mixture import algebra, as_noise, create_unchecked_mixture
from gmtrack.models import functions
from gmtrack.models.base import JacobianCheck
from gmtrack.models.functions import CONTROL, DT, TIME, UserFunction, call_on_states, compute_example
from gmtrack.models.state import POSITION, BlocksLike
from gmtrack.motion.base import Motion, StateFunction, Step, Transition, count_steps

type StepValues = dict[str, Any]
"""One step's time, dt and control."""


class _DiscreteMotion(Motion):
    """A motion that is defined for one step of `dt`, or for a step of any duration if `_takes_any_dt`."""

    dt: float
    _takes_any_dt: bool

    def _set_layout(self, dim: int | None, angles: Iterable[int], blocks: BlocksLike, *parts: Any) -> None:
        """Set `dim`, `angles` and `blocks`. A missing `dim` is inferred from the matrix or noise `parts`."""
        if dim is None:
            dim = functions.infer_dimension("the state", *parts, dt=self.dt)
        self.dim = validation.validate_integer(dim, "dim")
        self.angles = validation.validate_indices(angles, "angles", self.dim)
        self._set_blocks(blocks)

    def _generate_values(self, start: float, end: float, control: Floats | None) -> Iterator[StepValues]:
        """Yield the values of each step from `start` to `end`."""
        dt, count = (end - start, 1) if self._takes_any_dt else (self.dt, count_steps(start, end, self.dt))
        return ({TIME: end - k * dt, DT: dt, CONTROL: control} for k in reversed(range(count)))


class Linear(_DiscreteMotion):
    """x′ = F x + B u + noise.

    Each of `F`, `noise` and `B` may be a function, which is passed those of `time` (the end of the step),
    `dt` and `control` that it names as parameters.

    Args:
        F: (d, d), for one step of `dt`. An interval of k steps applies it k times; any other is an error.
        noise: A covariance or a mixture, for one step.
        dt: The duration of a step. If `F` and `noise` both name `dt`, any interval is one step.
        B: (d, k), for a control input u. A step without a control has u = 0.
        angles: The state's coordinates that are angles.
        blocks: The indices of each named part of the state, as in `{"position": [0, 2]}`. Without it,
            sensors assume that positions come first and velocities next, unless `F` shows otherwise.
        dim: d, if it cannot be inferred by calling the functions with placeholder arguments.
    """

    stationary = True

    def __init__(
        self,
        F: ArrayLike | Callable[..., ArrayLike],
        noise: Noise | Callable[..., Noise],
        dt: float = 1.0,
        *,
        B: ArrayLike | Callable[..., ArrayLike] | None = None,
        angles: Iterable[int] = (),
        blocks: BlocksLike = None,
        dim: int | None = None,
    ) -> None:
        self.dt = validation.validate_positive(dt, "dt")
        self._F = _wrap_function(F, "F") if callable(F) else validation.validate_matrix(F, "F")
        self._noise = _wrap_function(noise, "noise") if callable(noise) else noise
        self._B: Any = None
        if B is not None:
            self._B = _wrap_function(B, "B") if callable(B) else validation.validate_finite_array(B, "B")
        self._set_layout(dim, angles, blocks, self._F, self._noise)
        if not callable(noise):
            self._noise = as_noise(noise, self.dim)
        self._needs = _get_needs(self._F) | _get_needs(self._noise)
        self._takes_any_dt = DT in _get_needs(self._F) & _get_needs(self._noise)
        if TIME in self._needs:
            self.stationary = False
        # The step of `dt` without a control, if that is the same at all times.
        self._constant_step = self._create_free_step({DT: self.dt}) if self._needs <= {DT} else None

    def _has_default_order(self, name: str, size: int) -> bool:
        """Infer the order from F, in which a velocity drives its position, and not the reverse."""
        if (example := compute_example(self._F, self.dt)) is None:
            return False
        F = np.atleast_2d(example)
        is_driven = (F != 0.0) & (F.T == 0.0)
        if name == POSITION:
            return not np.triu(is_driven[:size, :size]).any()
        return bool(F[:size, size : 2 * size].diagonal().all())

    def _is_interleaved(self, size: int) -> bool:
        """Infer it from F, which is then block diagonal, with the same pattern for each of `size` axes."""
        if (example := compute_example(self._F, self.dt)) is None or size < 2 or self.dim % size:
            return False
        is_coupled = np.atleast_2d(example) != 0.0
        pattern = np.kron(np.eye(size), is_coupled[: self.dim // size, : self.dim // size])
        return np.array_equal(is_coupled, pattern) and not self._has_default_order(POSITION, size)

    def steps(self, start: float, end: float, control: Floats | None) -> Iterable[Step]:
        if control is not None and self._B is None and CONTROL not in self._needs:
            raise ValueError("control was given, but the motion has no B")
        if self._takes_any_dt:
            return list(map(self._create_step, self._generate_values(start, end, control)))
        step = self._constant_step
        if step is None or TIME in _get_needs(self._B):
            return map(self._create_step, self._generate_values(start, end, control))
        if control is not None:
            step = self._create_step({DT: self.dt, CONTROL: control})
        (transition,) = step.transitions
        if len(transition.noise) > 1:
            return itertools.repeat(step, count_steps(start, end, self.dt))
        count = count_steps(start, end, self.dt, math.inf)
        return [step] * count if count < 2 else [Step([_compute_power(transition, count)])]

    def _create_free_step(self, values: StepValues) -> Step:
        """Return the step for `values`, without the term B u."""
        F = validation.validate_matrix(_evaluate_parameter(self._F, values), "F")
        if F.shape != (self.dim, self.dim):
            raise ValueError(f"F must have shape ({self.dim}, {self.dim}), not {F.shape}")
        return Step([Transition(F, as_noise(_evaluate_parameter(self._noise, values), self.dim))])

    def _create_step(self, values: StepValues) -> Step:
        """Return the step for `values`, with B u in the mean of its noise."""
        step = self._constant_step
        if step is None or self._takes_any_dt:
            step = self._create_free_step(values)
        if (u := values[CONTROL]) is None or self._B is None:
            return step
        B = validation.validate_finite_array(_evaluate_parameter(self._B, values), "B")
        if B.size != self.dim * len(u) or len(np.atleast_1d(B)) != self.dim:
            raise ValueError(f"B must have shape ({self.dim}, {len(u)}) for this control, not {B.shape}")
        F, noise = step.transitions[0]._g, step.transitions[0].noise
        means = noise.means + B.reshape(self.dim, -1) @ u
        return Step([Transition(F, create_unchecked_mixture(noise.log_weights, means, noise.covariances))])


@np.errstate(over="ignore", invalid="ignore")
def _compute_power(transition: Transition, count: int) -> Transition:
    """Return `count` applications of a linear Gaussian `transition` as one, by repeated squaring."""
    F = power = np.asarray(transition._g)
    noise = transition.noise
    for bit in bin(count)[3:]:
        noise = algebra.convolve(algebra.affine(noise, power), noise)
        power = power @ power
        if bit == "1":
            noise = algebra.convolve(algebra.affine(noise, F), transition.noise)
            power = F @ power
        if not np.abs(power).max() < 1e150:
            raise ValueError(f"the motion's F overflows in an interval of {count:,} steps")
    return Transition(power, noise)


class Nonlinear(_DiscreteMotion):
    """x′ = f(x) + noise.

    `f`, `jacobian` and a function for `noise` are passed those of `time` (the end of the step), `dt` and
    `control` that they name as parameters.

    Args:
        f: Takes a state (d,), or states (n, d) if `vectorized`.
        noise: A covariance (d, d) or a mixture, for one step.
        jacobian: Called like `f`, and returns (d, d) or (n, d, d). By default finite differences are used.
        angles: The state's coordinates that are angles.
        vectorized: Whether `f` and `jacobian` take all states at once.
        dt: The duration of a step. If `f` and `noise` both name `dt`, any interval is one step.
        blocks: The indices of each named part of the state, as in `{"position": [0, 1], "heading": 2}`.
            Without it, sensors can use only the first two coordinates, as x and y.
        dim: d, if it cannot be inferred from `noise`.
    """

    def __init__(
        self,
        f: Callable[..., ArrayLike],
        noise: Noise | Callable[..., Noise],
        jacobian: Callable[..., ArrayLike] | None = None,
        angles: Iterable[int] = (),
        vectorized: bool = False,
        dt: float = 1.0,
        *,
        blocks: BlocksLike = None,
        dim: int | None = None,
    ) -> None:
        self.dt = validation.validate_positive(dt, "dt")
        self._f = _wrap_function(f, "f", takes_state=True)
        self._jacobian = None if jacobian is None else _wrap_function(jacobian, "jacobian", takes_state=True)
        self._vectorized = vectorized
        self._jacobian_check = JacobianCheck()
        self._noise = _wrap_function(noise, "noise") if callable(noise) else as_noise(noise, dim)
        self._set_layout(dim, angles, blocks, self._noise)
        noise_needs = _get_needs(self._noise)
        if noise_needs <= {DT}:
            as_noise(compute_example(self._noise, self.dt), self.dim)  # to report invalid noise early
        self._takes_any_dt = DT in self._f.needs & noise_needs
        self._takes_control = CONTROL in self._f.needs | noise_needs
        needs = self._f.needs | noise_needs | _get_needs(self._jacobian)
        self.stationary = TIME not in needs and type(self).steps is Nonlinear.steps
        is_constant = needs <= {DT} and not self._takes_any_dt
        self._constant_step = self._create_step({DT: self.dt}) if is_constant else None

    def steps(self, start: float, end: float, control: Floats | None) -> Iterable[Step]:
        if control is not None and not self._takes_control:
            raise ValueError("control was given, but f has no parameter named control")
        count = 1 if self._takes_any_dt else count_steps(start, end, self.dt)
        if self._constant_step:
            return [self._constant_step] * count
        steps = map(self._create_step, self._generate_values(start, end, control))
        return list(steps) if count == 1 else steps  # a list of one step can be taken in one compiled call

    def _create_step(self, values: StepValues) -> Step:
        f = self._bind_function(self._f, values, (self.dim,))
        jacobian = self._jacobian and self._bind_function(self._jacobian, values, (self.dim, self.dim))
        noise = as_noise(_evaluate_parameter(self._noise, values), self.dim)
        return Step([Transition(f, noise, jacobian, self.angles, self._jacobian_check)])

    def _bind_function(self, f: UserFunction, values: StepValues, shape: tuple[int, ...]) -> StateFunction:
        """Return `f` for `values`, as a function of states (n, d) that must give `shape` for each."""
        bound = f.bind_arguments(values)
        return partial(call_on_states, bound, shape=shape, vectorized=self._vectorized, name=f.label)


def _wrap_function(function: Callable[..., Any], name: str, takes_state: bool = False) -> UserFunction:
    """Return the user's `function` for the parameter `name`, or raise a ValueError for its signature."""
    if not takes_state and (parameter := functions.find_ambiguous_parameter(function)):
        raise ValueError(
            f"the motion's {name} has the parameter {parameter!r}; name it dt for the duration of the step, "
            "or time for the time at its end"
        )
    return UserFunction(function, f"the motion's {name}", takes_state).check_needs(functions.STEP_NAMES)


def _get_needs(parameter: Any) -> frozenset[str]:
    """Return the names that `parameter`, a constant or a `UserFunction`, depends on."""
    return parameter.needs if isinstance(parameter, UserFunction) else frozenset()


def _evaluate_parameter(parameter: Any, values: StepValues) -> Any:
    """Return a constant `parameter`, or a `UserFunction`'s result for `values`."""
    return parameter.bind_arguments(values)() if isinstance(parameter, UserFunction) else parameter
