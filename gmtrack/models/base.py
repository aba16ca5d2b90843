"""What a sensor and a step of motion have in common: y = g(x) + noise, and the check of a user's Jacobian."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture
from gmtrack.models.representation import ParameterRepr

_STEP_PER_SD = 1e-3  # a finite difference's step, relative to the coordinate's standard deviation
_MIN_RELATIVE_STEP = 1e-9  # relative to the coordinate's value
_STEP_MULTIPLES = np.array([1.0, -1.0, 2.0, -2.0])
_RELATIVE_ROUNDING_ERROR = 1e-12  # of a function's value, which may be the difference of far larger numbers
# A Jacobian's entry is wrong if its error exceeds both fractions: of the entry, and of its row's standard
# deviation. Tighter tolerances would reject Jacobians that only drop terms of higher order.
_ENTRY_TOLERANCE = 0.05
_ROW_TOLERANCE = 0.002


class ModelKernels(NamedTuple):
    """A nonlinear model as kernels, which take `parameters` and states (d, P)."""

    values: Callable[[Floats, Floats], Floats]
    jacobians: Callable[[Floats, Floats], Floats] | None
    parameters: Floats


class Model(ParameterRepr):
    """A function g of the state, plus independent mixture noise."""

    noise: GaussianMixture
    """Its dimension is that of y."""
    angles: tuple[int, ...] = ()
    """The coordinates of y that are angles in radians."""
    inputs: int | None = None
    """If set, g reads only this many leading coordinates, which saves sigma points."""
    _is_fixed = True
    """Whether the model is built in, and so immutable. A user's subclass may change from call to call."""
    _state_noise: Floats | None = None
    """If set, a nonlinear g reads the leading k coordinates plus noise of this covariance (k, k)."""
    _jacobian_check: JacobianCheck | None = None
    """Shared by the models that share a user's Jacobian."""
    _lacks_jacobian = False
    """Whether `jacobian` always returns None, so that a filter need not call it."""

    def __init_subclass__(cls) -> None:
        cls._is_fixed = cls.__module__.startswith("gmtrack.")
        if vars(cls).keys() & {"evaluate", "measure", "jacobian"} and "_get_kernels" not in vars(cls):
            # Inherited kernels would bypass the overriding methods.
            cls._get_kernels = Model._get_kernels  # type: ignore[method-assign]

    def evaluate(self, states: Floats) -> Floats:
        """Return g at `states` (n, d), shaped (n, m)."""
        raise NotImplementedError

    def jacobian(self, states: Floats) -> Floats | None:
        """Return ∂g/∂x at `states` (n, d), shaped (n, m, d); or None to have finite differences used."""
        return None

    def matrix(self, dim: int) -> Floats | None:
        """Return the (m, d) matrix of a linear g, for states of dimension `dim`; None if g is nonlinear."""
        return None

    def _get_kernels(self) -> ModelKernels | None:
        """Return g and its Jacobian as kernels, with which a filter need not call back into Python."""
        return None


class JacobianCheck:
    """Compares a user's Jacobian with finite differences at its first, second, fourth, eighth use and so on.

    A wrong Jacobian corrupts the track without raising the NIS. The first use alone is not enough: at rest,
    or at a heading of zero, a wrong entry may happen to be right.
    """

    _use_count = 0

    def try_skip(self) -> bool:
        """Count one use and return True if no check is due. Otherwise return False, and count nothing."""
        is_due = self._use_count & (self._use_count + 1) == 0
        self._use_count += not is_due
        return not is_due

    def check_jacobian(self, model: Model, state: Floats, factors: Floats, jacobian: Floats) -> None:
        """Count one use, or raise a ValueError if `jacobian` (m, d) is not that of `model` at `state` (d,).

        `factors` (d, d) are the L D Lᵀ factors of the state's covariance, which sets the step sizes.
        """
        sds = np.sqrt(factors.diagonal() + np.tril(factors, -1) ** 2 @ factors.diagonal())
        estimate, error_bound = _estimate_jacobian(model, state, _STEP_PER_SD * sds)
        is_wrong = _find_wrong_entries(jacobian, estimate, error_bound, sds)
        if is_wrong.any():
            # g may vary strongly within that step. A smaller step then gives a different, better estimate.
            refined, refined_bound = _estimate_jacobian(model, state, _STEP_PER_SD**2 * sds)
            is_coarse = np.abs(refined - estimate) > error_bound + refined_bound
            estimate, error_bound = np.where(is_coarse, [refined, refined_bound], [estimate, error_bound])
            is_wrong = _find_wrong_entries(jacobian, estimate, error_bound, sds)
        if is_wrong.any():
            row, column = np.argwhere(is_wrong)[0]
            raise ValueError(
                f"the Jacobian is not that of its function: at the state {state}, entry [{row}, {column}] is "
                f"{jacobian[row, column]:.4g}, but finite differences give {estimate[row, column]:.4g}. "
                "Correct it, or omit jacobian to use finite differences"
            )
        self._use_count += 1


def _estimate_jacobian(model: Model, state: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """Return central differences (m, d), and a bound on their error from rounding, a kink or a jump."""
    steps = (state + np.maximum(steps, _MIN_RELATIVE_STEP * np.abs(state))) - state
    offsets = np.multiply.outer(_STEP_MULTIPLES, np.diag(steps)).reshape(-1, len(state))
    values = np.asarray(model.evaluate(np.vstack([state, state + offsets])), np.float64)
    values = values.reshape(1 + len(offsets), -1)
    changes = angle_math.wrap_angles(values[1:] - values[0], model.angles)
    steps = np.where(steps > 0.0, steps, np.inf)  # an exactly known coordinate's column has no effect
    slopes = changes.reshape(len(_STEP_MULTIPLES), len(state), -1).mT / steps / _STEP_MULTIPLES[:, None, None]
    estimate = slopes[:2].mean(axis=0)
    magnitudes = np.abs(values[0]) + np.abs(estimate) @ np.abs(state)
    return estimate, np.ptp(slopes, axis=0) + _RELATIVE_ROUNDING_ERROR * magnitudes[:, None] / steps


def _find_wrong_entries(jacobian: Floats, estimate: Floats, error_bound: Floats, sds: Floats) -> Any:
    """Return a mask of where `jacobian` differs from `estimate` beyond `error_bound` and the tolerances."""
    excess = np.abs(jacobian - estimate) - error_bound
    row_sds = np.linalg.norm(estimate * sds, axis=1, keepdims=True)
    return (excess > _ENTRY_TOLERANCE * np.abs(estimate)) & (excess * sds > _ROW_TOLERANCE * row_sds)
