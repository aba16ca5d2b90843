"""A floor under a measurement's predicted variance, where it leaves the belief on a curved ridge.

A range does that. Each Gaussian along the ridge needs a width across it that covers the curvature of its arc.
A more precise measurement would favor the short, narrow components at every update, until the belief had
collapsed on them. With the floor, too low an order gives a ridge that is too wide instead. The floor vanishes
as the order rises. `nonlinearity` describes `expansion` and `variances`.
"""

import math

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import view
from gmtrack._kernels.filtering.nonlinearity import EXPLAINED, NOISE, get_gradient_row, get_hessian_row
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row
from gmtrack._kernels.linalg.cholesky import TINY_VARIANCE
from gmtrack._kernels.weights import convert_to_weights
from gmtrack._utils.arrays import Floats, Ints

_FLOOR_FACTOR = 16.0  # the floor over the residual variance: more preserves a ridge for longer, and widens it
_COMPONENTS_PER_SD = 4.0  # the means of M Gaussians along a ridge span at least M / this of their sds
_MIN_RELATIVE_WEIGHT = 0.01  # times 1 / order: a component of lower weight does not set the floor


@leaf
def compute_ridge_floor(
    packed: Floats,
    first: int,
    expansion: Floats,
    input_dim: int,
    variances: Floats,
    a: int,
    weights: Floats,
    order: float,
) -> float:
    """Return the floor for output a of the mixture that starts at `first`, and fill in its `weights`.

    With v a component's residual variance along the ridge, the floor is proportional to the largest
    v² / (v + explained + noise). It falls to zero where the ridge is too short to need `order` components.
    """
    terms = view(expansion, 0, (len(expansion), expansion.shape[1] // packed.shape[1], packed.shape[1]))
    for n in range(len(weights)):
        weights[n] = packed[LOG_WEIGHT, first + n]
    convert_to_weights(weights)
    max_error = 0.0
    for n in range(first, first + len(weights)):
        if weights[n - first] * order > _MIN_RELATIVE_WEIGHT:
            explained = variances[EXPLAINED, a, n]
            v = _compute_ridge_residual(terms, input_dim, a, n, explained)
            max_error = max(max_error, v * v / (v + explained + variances[NOISE, a, n]))
    saturation = 1.0
    if order > 1:
        squared_length = _compute_squared_length(packed, first, input_dim, weights)
        saturation = min(squared_length * (_COMPONENTS_PER_SD / order) ** 2, 1.0)
    return _FLOOR_FACTOR * max_error * saturation**2


@leaf
def _compute_ridge_residual(terms: Floats, input_dim: int, a: int, n: int, explained: float) -> float:
    """Return the residual variance given the state along the unit gradient u: ½|G|² − |Gu|² + ½(uᵀGu)²."""
    total = quadratic = 0.0
    scale = 1.0 / math.sqrt(explained + TINY_VARIANCE)
    for i in range(input_dim):
        product = 0.0
        for j in range(input_dim):
            curvature = terms[a, get_hessian_row(input_dim, i, j), n]
            total += 0.5 * curvature * curvature
            product += curvature * terms[a, get_gradient_row(j), n] * scale
        total -= product * product
        quadratic += product * terms[a, get_gradient_row(i), n] * scale
    return max(total + 0.5 * quadratic * quadratic, 0.0)


@leaf
def _compute_squared_length(packed: Floats, first: int, input_dim: int, weights: Floats) -> float:
    """Return the minimum over axes of the means' variance, over the geometric mean of the components'."""
    d = get_dimension(packed)
    min_ratio = math.inf
    for i in range(input_dim):
        mean = between = log_within = 0.0
        for n in range(len(weights)):
            mean += weights[n] * packed[MEAN + i, first + n]
        for n in range(len(weights)):
            between += weights[n] * (packed[MEAN + i, first + n] - mean) ** 2
            variance = TINY_VARIANCE
            for j in range(i + 1):
                factor = 1.0 if i == j else packed[get_entry_row(d, i, j), first + n]
                variance += factor * factor * packed[get_entry_row(d, j, j), first + n]
            log_within += weights[n] * math.log(variance)
        within = math.exp(log_within)
        if within > 2.0 * TINY_VARIANCE:  # otherwise the coordinate is known exactly
            min_ratio = min(min_ratio, between / within)
    return min_ratio


@kernel
def raise_to_floors(affine: Floats, bounds: Ints, variances: Floats, floors: Floats) -> None:
    """Raise the diagonal of Ω in `affine` until each predicted variance reaches its `floors` (m, B)."""
    omega = affine.shape[1] - len(affine)
    for a in range(len(floors)):
        for b in range(floors.shape[1]):
            for n in range(bounds[b], bounds[b + 1] if floors[a, b] > 0.0 else 0):
                deficit = floors[a, b] - variances[EXPLAINED, a, n]
                affine[a, omega + a, n] = max(affine[a, omega + a, n], deficit)
