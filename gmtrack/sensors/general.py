"""Sensors from a user's matrix or function."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.models.base import JacobianCheck
from gmtrack.models.functions import UserFunction, call_on_states, compute_example
from gmtrack.models.state import POSITION, StateSpace
from gmtrack.sensors.base import Sensor
from gmtrack.sensors.measurement_model import NoiseOrFunction


class Linear(Sensor):
    """z = H x + noise.

    Args:
        H: (m, d), or a function that returns it for each measurement.
        noise: A covariance (m, m) or a mixture, or a function that returns one.
        angles: The rows of z that are angles.
        dim: m, if it cannot be inferred by calling the functions with placeholder arguments.
    """

    def __init__(
        self,
        H: ArrayLike | Callable[..., ArrayLike],
        noise: NoiseOrFunction,
        angles: Iterable[int] = (),
        *,
        dim: int | None = None,
    ) -> None:
        self._H = None if callable(H) else validation.validate_matrix(H, "H")
        example = compute_example(self._add_function(H, "H")) if callable(H) else self._H
        if dim is None and example is not None:
            dim = len(np.atleast_2d(example))
        super().__init__(noise, dim, tuple(angles))

    def _apply_function(self, function: UserFunction) -> None:
        if function.label == "H":
            self._H = validation.validate_matrix(function(), "H")
        else:
            super()._apply_function(function)

    def measure(self, states: Floats) -> Floats:
        self._check_resolved()
        assert self._H is not None
        return states @ self._H.T

    def matrix(self, dim: int) -> Floats | None:
        return self._H

    def check_state(self, dim: int, ndim: int | None) -> None:
        if self._H is None:
            return
        if self._H.shape[1] != dim:
            raise ValueError(f"H has {self._H.shape[1]} columns, but the state has {dim} coordinates")
        if len(self._H) != self.dim:
            raise ValueError(f"H has {len(self._H)} rows, but z has {self.dim}")


class Position(Sensor):
    """z = the state's positions + noise. In a state without `blocks`, those are the leading coordinates.

    Args:
        noise: A covariance (m, m) or a mixture, or a function that returns one.
        dim: m, the number of axes that are measured; by default the dimension of `noise`.
    """

    _selects_by_index = True

    def __init__(self, noise: NoiseOrFunction, *, dim: int | None = None) -> None:
        super().__init__(noise, dim)
        self._indices = tuple(range(self.dim))

    def measure(self, states: Floats) -> Floats:
        return states[:, self._indices]

    def matrix(self, dim: int) -> Floats:
        return _get_selection_matrix(self._indices, dim)

    def check_state(self, dim: int, ndim: int | None) -> None:
        if self.dim > (ndim or dim):
            raise ValueError(f"noise has {self.dim} dimensions, but the state has {ndim or dim} positions")

    def bound_to(self, state: StateSpace) -> Self:
        self.check_state(state.dim, state.ndim)
        needs_block = state.blocks or state._is_interleaved(self.dim)
        indices = state.block(POSITION, self.dim) if needs_block else tuple(range(self.dim))
        return self._copy_with(_indices=indices)


@cache
def _get_selection_matrix(indices: tuple[int, ...], dim: int) -> Floats:
    """Return the cached H that selects the coordinates at `indices` from `dim`."""
    return np.eye(dim)[list(indices)]


class Nonlinear(Sensor):
    """z = h(x) + noise.

    After the state, `h` and `jacobian` are passed what they name: `time`, `dt`, `control`, and the data of
    the `Measurement`.

    Args:
        h: Takes a state (d,) and returns (m,); or, if `vectorized`, takes (n, d) and returns (n, m).
        noise: A covariance (m, m) or a mixture, or a function that returns one.
        jacobian: Called like `h`, and returns (m, d) or (n, m, d). By default finite differences are used.
        angles: The rows of z that are angles.
        vectorized: Whether `h` and `jacobian` take all states at once, which is much faster.
        dim: m, if it cannot be inferred from `noise`.
    """

    def __init__(
        self,
        h: Callable[..., ArrayLike],
        noise: NoiseOrFunction,
        jacobian: Callable[..., ArrayLike] | None = None,
        angles: Iterable[int] = (),
        vectorized: bool = False,
        *,
        dim: int | None = None,
    ) -> None:
        super().__init__(noise, dim, tuple(angles))
        self._h = self._add_function(h, "h", takes_state=True)
        self._jacobian = None
        if jacobian is not None:
            self._jacobian = self._add_function(jacobian, "jacobian", takes_state=True)
        self._vectorized = vectorized
        self._lacks_jacobian = jacobian is None and self._is_fixed
        self._jacobian_check = None if self._lacks_jacobian else JacobianCheck()

    def _apply_function(self, function: UserFunction) -> None:
        if function.label == "h":
            self._h = function
        elif function.label == "jacobian":
            self._jacobian = function
        else:
            super()._apply_function(function)

    def measure(self, states: Floats) -> Floats:
        return call_on_states(self._h, states, (self.dim,), self._vectorized, "h")

    def jacobian(self, states: Floats) -> Floats | None:
        if self._jacobian is None:
            return None
        shape = (self.dim, states.shape[1])
        return call_on_states(self._jacobian, states, shape, self._vectorized, "jacobian")
