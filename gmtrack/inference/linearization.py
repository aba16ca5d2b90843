"""Linearizing a model over each component of a batch, after splitting those that are too wide for that."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._jit.records import pack_record
from gmtrack._kernels.filtering import linearization
from gmtrack._kernels.filtering.callbacks import (
    call_python_jacobian,
    call_python_model,
    encode_callback_parameters,
)
from gmtrack._kernels.filtering.linearization import JACOBIANS, VALUES
from gmtrack._kernels.filtering.splitting import SPLIT_SETTINGS
from gmtrack._kernels.filtering.state_noise import STATE_NOISE_HEADER, linearize_with_state_noise
from gmtrack._kernels.fusion.averaging import average_model
from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.exceptions import ModelError
from gmtrack._utils.naming import normalize_name
from gmtrack.limits import check_size
from gmtrack.mixture import MixtureBatch
from gmtrack.models.base import Model, ModelKernels

METHOD_NAMES = ("extended", "unscented", "cubature")
NO_MEASUREMENT = np.empty((0, 0, 0))
_SAFE_COMPONENT_COUNT = 20_000  # within the limits in any dimension

# Splitting at the default order and below. Finer splitting is nearer the posterior, and slower.
DEFAULT_ORDER = 8
_TOLERANCE = 0.03  # the mean nonlinearity below which a belief is not split
_TOLERANCE_EXPONENT = 1.6  # the tolerance falls as this power of the order, as for widths ∝ order^−0.4
_SPLITS_PER_ORDER = 3  # the tolerance is divided over this many components per unit of order
_MAX_SPLITS_PER_ORDER = 64  # of components with a plausible weight
_SPACING = 2.0  # between split components, in their standard deviations. Their sum then ripples by about 1%
_SPACING_EXPONENT = 0.1  # the spacing falls as this power of the order, and the ripple far faster


@dataclass(frozen=True)
class Unscented:
    """The unscented transform with van der Merwe's scaled points, to pass as a filter's `linearization`.

    The name "unscented" stands for `Unscented()`. With β below α² and a negative κ the transform can subtract
    variance, and a noise that it would take below zero is zero.

    Args:
        alpha: α. The points lie α √(d + κ) standard deviations from the mean.
        beta: β, which adds to the center's weight in the covariance.
        kappa: κ; by default 3 − d.
    """

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float | None = None

    def __post_init__(self) -> None:
        validation.validate_positive(self.alpha, "alpha")
        validation.validate_number(self.beta, "beta")
        if self.kappa is not None:
            validation.validate_number(self.kappa, "kappa")

    def _compute_radius_and_beta(self, dim: int) -> tuple[float, float]:
        """Return α √(dim + κ), and the equivalent β for α = 1, which includes the center's 1 − α²."""
        kappa = 3 - dim if self.kappa is None else self.kappa
        if not dim + kappa > 0:
            raise ValueError(f"kappa must be above −{dim} for a state of {dim} coordinates, not {kappa}")
        return self.alpha * math.sqrt(dim + kappa), self.beta + 1.0 - self.alpha**2


class Linearization:
    """How a nonlinear model is linearized.

    Args:
        method: "extended" takes the tangent at each mean, by central differences if the model has no
            Jacobian. "unscented", or an `Unscented`, regresses on van der Merwe's scaled points. "cubature"
            regresses on Arasaratnam and Haykin's 2d points, √d standard deviations out.
        dim: The state's dimension d.
        order: The reducer's, which sets how finely components are split; 0 for no splitting.
    """

    def __init__(self, method: str | Unscented, dim: int, order: int = 0) -> None:
        if isinstance(method, Unscented):
            radius, beta = method._compute_radius_and_beta(dim)
        elif not isinstance(method, str) or normalize_name(method) not in METHOD_NAMES:
            raise ValueError(
                f"linearization must be one of {', '.join(METHOD_NAMES)}, or an Unscented, not {method!r}"
            )
        elif normalize_name(method) == "unscented":
            radius, beta = Unscented()._compute_radius_and_beta(dim)
        else:
            radius, beta = math.sqrt(dim) if normalize_name(method) == "cubature" else 0.0, 0.0
        resolution = max(order / DEFAULT_ORDER, 1.0)  # every source of error shrinks as the order rises
        tolerance = _TOLERANCE / resolution**_TOLERANCE_EXPONENT
        self.settings = pack_record(
            SPLIT_SETTINGS,
            radius=radius,
            beta=beta,
            order=order,
            max_component_count=_MAX_SPLITS_PER_ORDER * DEFAULT_ORDER * resolution,
            tolerance=tolerance,
            min_priority=tolerance / (_SPLITS_PER_ORDER * DEFAULT_ORDER * resolution),
            spacing=_SPACING / resolution**_SPACING_EXPONENT,
            min_half_count=1 + round(math.log(resolution, 3)),  # a split into few components cuts the tails
        )


class Linearized(NamedTuple):
    """A batch, and a model that is affine over each of its components."""

    batch: MixtureBatch
    affine: Floats
    """A matrix (m, d, 1) for all components, or a stack (m, 1 + d + m, N) of ŷ, H and Ω."""

    @property
    def is_linear(self) -> bool:
        """Whether `affine` is one matrix for all components."""
        return bool(self.affine.shape[1] == self.batch.dim)

    def to_stack(self) -> Floats:
        """Return a new array (m, 1 + d + m, N) with ŷ, H and Ω for each component."""
        if not self.is_linear:
            return self.affine.copy()
        m, d, _ = self.affine.shape
        stack = np.zeros((m, 1 + d + m, self.batch.component_count))
        stack[:, 0] = self.affine[:, :, 0] @ self.batch.means.T
        stack[:, 1 : 1 + d] = self.affine
        return stack

    def average_over_components(self, angles: tuple[int, ...], point: Floats) -> Floats:
        """Return one affine model (m, 1 + d + m, 1) about `point` (d,), for a y with these `angles`."""
        masks = angle_math.encode_mask(angles), angle_math.encode_mask(self.batch.angles)
        return average_model(self.batch._packed, self.affine, *masks, point)


def linearize(
    batch: MixtureBatch, model: Model, method: Linearization, z: Floats = NO_MEASUREMENT
) -> Linearized:
    """Fit y ≈ ŷ + H (x − μ) + e with e ~ N(0, Ω) over each component N(μ, P), after any splitting.

    Args:
        batch: The mixtures of x.
        model: A sensor or a transition.
        method: How to fit and split.
        z: (J, m, B) the measurements, near which splitting is finest; empty for a prediction.
    """
    child_count = batch.component_count * len(model.noise)
    if child_count > _SAFE_COMPONENT_COUNT:
        check_growth(child_count, batch.dim)
    matrix = get_model_matrix(model, batch.dim)
    if matrix is not None:
        return Linearized(batch, matrix)
    bounds = batch._bounds.copy()
    kernels = get_model_kernels(model)
    try:
        packed, affine = get_linearizer(model)(
            *get_model_pointers(kernels),
            prepend_state_noise(model, kernels.parameters),
            batch._packed,
            bounds,
            model.noise._factors,
            z,
            angle_math.encode_mask(model.angles),
            model.inputs or batch.dim,
            method.settings,
        )
    except ModelError as error:
        raise error.__cause__ or ValueError(str(error)) from None
    return Linearized(batch.with_arrays(packed, bounds), affine)


def get_model_matrix(model: Model, dim: int) -> Floats | None:
    """Return the validated matrix (m, dim, 1) of a linear `model`, or None for a nonlinear one."""
    matrix = model.matrix(dim)
    if matrix is None:
        return None
    if matrix.shape != (model.noise._dim, dim):
        raise ValueError(f"the model's matrix must have shape {(model.noise._dim, dim)}, not {matrix.shape}")
    return np.ascontiguousarray(matrix, np.float64)[:, :, None]


def get_model_kernels(model: Model) -> ModelKernels:
    """Return the kernels of `model`, or kernels that call it in Python while the caller keeps a reference."""
    jacobians = None if model._lacks_jacobian else call_python_jacobian
    return model._get_kernels() or ModelKernels(
        call_python_model, jacobians, encode_callback_parameters(model)
    )


def get_linearizer(model: Model) -> Callable[..., Any]:
    """Return the kernel that linearizes the nonlinear `model`."""
    return linearization.linearize_compiled if model._state_noise is None else linearize_with_state_noise


def prepend_state_noise(model: Model, parameters: Floats) -> Floats:
    """Return `parameters`, a vector or a row for each use, in the form that `get_linearizer(model)` takes."""
    Q = model._state_noise
    if Q is None:
        return parameters
    pointer = get_function_pointer(linearization.linearize_compiled, linearization.LINEARIZE)
    prefix = np.concatenate([pack_record(STATE_NOISE_HEADER, linearizer_pointer=pointer, dim=len(Q)), Q.flat])
    return np.hstack([np.tile(prefix, (*parameters.shape[:-1], 1)), parameters])


def get_model_pointers(kernels: ModelKernels) -> tuple[int, int]:
    """Return the pointers to the values and the Jacobians of `kernels`, for `linearize_compiled`."""
    jacobians_pointer = get_function_pointer(kernels.jacobians, JACOBIANS) if kernels.jacobians else 0
    sign = -1 if kernels.jacobians is call_python_jacobian else 1
    return get_function_pointer(kernels.values, VALUES), sign * jacobians_pointer


def check_growth(component_count: int, dim: int) -> None:
    """Raise a ValueError if a step would make more than the limit of components in `dim` dimensions."""
    advice = "; the exact filter grows at every step, so give it a reducer, or a lower order"
    check_size(component_count, dim, advice)
