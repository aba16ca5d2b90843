"""Kinematic motion in continuous time, discretized exactly for any time step."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels.filtering.motion import discretize, propagate_turn
from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import from_packed
from gmtrack.models.base import ModelKernels
from gmtrack.models.state import ACCELERATION, POSITION, VELOCITY
from gmtrack.motion.augmented import extend_noises
from gmtrack.motion.base import Discretization, KernelTransition, Motion, Step, Transition

_MAX_TERM_COUNT = 20  # of the series in dt; they reach rounding error while max_rate · dt ≤ ½
_NAME_PREFIXES = {POSITION: "", VELOCITY: "v", ACCELERATION: "a"}


class Kinematic(Motion):
    """dx = A x dt + white noise of intensity q on the highest derivative of each of `ndim` axes.

    Over an interval t that is x′ = F x + N(0, q Q), with F = exp(A t) and Q = ∫ F G Fᵀ dt, where G selects
    the driven coordinates (Bar-Shalom, Li and Kirubarajan, 2001, section 6.2). With several intensities `q`,
    one is drawn by `weights` for each interval. `max_rate` bounds the magnitude of the eigenvalues of `A`.
    """

    stationary = True

    def __init__(
        self, ndim: int, A: Floats, q: ArrayLike, weights: ArrayLike | None, max_rate: float = 0.0
    ) -> None:
        self.ndim = ndim
        self.dim = len(A)
        names = list(_NAME_PREFIXES)[: self.dim // ndim]
        self.blocks = {name: tuple(range(k * ndim, (k + 1) * ndim)) for k, name in enumerate(names)}
        self.state_names = tuple(_NAME_PREFIXES[name] + axis for name in names for axis in "xyz"[:ndim])
        self._max_rate = max_rate
        self._q = validation.validate_nonnegative_vector(q, "q")
        self._weights = None if weights is None else validation.validate_probabilities(weights, "weights")
        probabilities = np.ones(1) if self._weights is None else self._weights
        if len(probabilities) != len(self._q):
            raise ValueError(f"weights must give a probability for each value in q={q!r}, not {weights!r}")
        with np.errstate(divide="ignore"):
            self._log_weights = np.log(probabilities)
        self._series = _compute_series(A, np.diag(np.arange(self.dim) >= self.dim - ndim).astype(float))
        self._step_cache: tuple[float, list[Step]] = (math.nan, [])

    def steps(self, start: float, end: float, control: Floats | None) -> Iterable[Step]:
        if control is not None:
            raise ValueError(f"control was given, but {type(self).__name__} takes none")
        cached_dt, steps = self._step_cache
        if cached_dt != end - start:
            steps = [Step([self._create_transition(float(end - start))])]
            self._step_cache = (end - start, steps)
        return steps

    def _create_transition(self, dt: float) -> Transition:
        matrices, noise = self._discretize_linear(np.array([dt]))
        return Transition(matrices[0], noise)

    def _discretize_linear(self, dts: Floats) -> Discretization:
        """Return F and the noise for each of `dts`, over the coordinates that A covers."""
        matrices = np.empty((len(dts), *self._series.shape[2:]))
        noise = discretize(self._series, self._max_rate, dts, self._log_weights, self._q, matrices)
        return matrices, from_packed(noise, matrices.shape[1])

    def _discretize_many(self, dts: Floats, controls: Floats | None = None) -> Discretization | None:
        is_linear = self.stationary and self.dim == self._series.shape[2]
        return self._discretize_linear(dts) if is_linear and controls is None else None

    def rates(self) -> Floats:
        if VELOCITY not in self.blocks:
            return super().rates()  # which raises a ValueError
        return np.pad(self._series[1, 0], (0, self.dim - self._series.shape[2]))


def _compute_series(A: Floats, G: Floats) -> Floats:
    """Return the Taylor series (terms, 2, d, d) of F and Q for `A` and `G`. Entry k multiplies tᵏ."""
    F, Q = np.eye(len(A)), np.zeros_like(A)
    terms: list[tuple[Floats, Floats]] = []
    while len(terms) < _MAX_TERM_COUNT and (F.any() or Q.any()):
        terms.append((F, Q))
        F = A @ F / len(terms)
        Q = (A @ Q + Q @ A.T + G * (len(terms) == 1)) / len(terms)
    return np.array(terms)


def _create_integrator_chain(ndim: int, block_count: int) -> Floats:
    """Return the A in which each of `block_count` blocks of `ndim` axes is the integral of the next."""
    if validation.validate_integer(ndim, "ndim") > 3:
        raise ValueError(f"ndim must be 1, 2 or 3, not {ndim}; use Linear for more")
    return np.eye(ndim * block_count, k=ndim)


class RandomWalk(Kinematic):
    """Positions, driven by white velocity.

    Args:
        ndim: The number of axes: 1, 2 or 3.
        q: The intensity of the noise, in m²/s; or a list of them, for mixture noise.
        weights: The probability of each `q`.
    """

    def __init__(self, ndim: int, q: ArrayLike, weights: ArrayLike | None = None) -> None:
        super().__init__(ndim, _create_integrator_chain(ndim, 1), q, weights)


class ConstantVelocity(Kinematic):
    """Positions, then velocities, driven by white acceleration.

    Args:
        ndim: The number of axes: 1, 2 or 3.
        q: The intensity of the noise, in m²/s³; or a list of them, for mixture noise.
        weights: The probability of each `q`. `q=[0.01, 9.0], weights=[0.9, 0.1]` models a maneuver in one
            interval out of ten.

    Examples:
        >>> ConstantVelocity(2, 0.1)
        ConstantVelocity(ndim=2, q=0.1)
    """

    def __init__(self, ndim: int, q: ArrayLike, weights: ArrayLike | None = None) -> None:
        super().__init__(ndim, _create_integrator_chain(ndim, 2), q, weights)


class ConstantAcceleration(Kinematic):
    """Positions, velocities, then accelerations, driven by white jerk.

    Args:
        ndim: The number of axes: 1, 2 or 3.
        q: The intensity of the noise, in m²/s⁵; or a list of them, for mixture noise.
        weights: The probability of each `q`.
    """

    def __init__(self, ndim: int, q: ArrayLike, weights: ArrayLike | None = None) -> None:
        super().__init__(ndim, _create_integrator_chain(ndim, 3), q, weights)


class Singer(Kinematic):
    """Positions, velocities, then accelerations that decay exponentially.

    Args:
        ndim: The number of axes: 1, 2 or 3.
        q: The intensity of white jerk, or a list of them. An acceleration sd of σ needs q = 2σ²/tau.
        tau: The time constant of the decay.
        weights: The probability of each `q`.
    """

    def __init__(self, ndim: int, q: ArrayLike, tau: float, weights: ArrayLike | None = None) -> None:
        self._tau = validation.validate_positive(tau, "tau")
        A = _create_integrator_chain(ndim, 3)
        A[-ndim:, -ndim:] = -np.eye(ndim) / self._tau
        super().__init__(ndim, A, q, weights, 1.0 / self._tau)


class CoordinatedTurn(Kinematic):
    """A turn at constant speed in the x-y plane: counterclockwise for a positive rate, and straight at zero.

    Args:
        q: The intensity of white acceleration, or a list of them, for mixture noise.
        rate: The known turn rate, in radians per second. The state is then positions and velocities.
        q_rate: Instead of `rate`, the intensity of a random walk in an estimated rate, which becomes the
            state's last coordinate.
        weights: The probability of each `q`.
        ndim: 2, or 3 for constant velocity in z.
    """

    def __init__(
        self,
        q: ArrayLike,
        rate: float | None = None,
        q_rate: float | None = None,
        weights: ArrayLike | None = None,
        ndim: int = 2,
    ) -> None:
        if (rate is None) == (q_rate is None):
            raise ValueError(f"pass either rate, if it is known, or q_rate; got {rate=} and {q_rate=}")
        self._rate = None if rate is None else validation.validate_number(rate, "rate")
        self._q_rate = None if q_rate is None else validation.validate_number(q_rate, "q_rate", 0.0)
        A = _create_integrator_chain(validation.validate_integer(ndim, "ndim", 2), 2)
        known_rate = self._rate or 0.0
        A[ndim, ndim + 1], A[ndim + 1, ndim] = -known_rate, known_rate
        super().__init__(ndim, A, q, weights, abs(known_rate))
        if q_rate is not None:
            self.blocks = {**self.blocks, "turn_rate": (self.dim,)}
            self.state_names = (*(self.state_names or ()), "omega")
            self.dim += 1

    def _create_transition(self, dt: float) -> Transition:
        linear = super()._create_transition(dt)
        if self._q_rate is None:
            return linear
        noise = extend_noises(linear.noise, np.array([[self._q_rate * dt]]))
        return KernelTransition(ModelKernels(propagate_turn, None, np.array([dt])), noise)
