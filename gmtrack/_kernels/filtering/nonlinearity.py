"""Measuring how far a model is from linear across each component, and in which direction.

The model is evaluated at S *probes* in a component's whitened coordinates u. That gives each output as

    y(u) ≈ y₀ + gᵀu + ½ uᵀGu + Σᵢ cᵢ (uᵢ³ − 3uᵢ) / √6,

by divided differences (Nørgaard, Poulsen and Ravn, 2000). Under u ~ N(0, I), y has the mean y₀ + ½ tr G, a
linear model explains the variance |g|², and the *residual variance* is ½ |G|² + |c|². An `expansion` (m, S·N)
holds y₀, g, G and c, and `terms` is its view (m, S, N). u has `input_dim` coordinates.
"""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import SimdMatrix, load, store, view
from gmtrack._jit.simd import LANE_COUNT, SimdVector, broadcast, count_lanes, maximum, where
from gmtrack._kernels.batches import compute_square_roots
from gmtrack._kernels.layout import MEAN
from gmtrack._kernels.linalg.cholesky import TINY_VARIANCE
from gmtrack._kernels.linalg.elementary import wrap_angle
from gmtrack._kernels.sampling import create_sigma_points
from gmtrack._utils.arrays import Floats

RESIDUAL, EXPLAINED, NOISE = range(3)
"""The rows of `variances` (3, m, N): the residual and explained variances, and the one to compare with."""

_RADIUS = math.sqrt(3.0)
_CUBIC_SCALE = math.sqrt(6.0) / (0.75 * _RADIUS**3)
_ROUNDING = 1e-26  # times y₀²: the spurious variance that rounding in the differences can cause
# The fraction of the explained variance that counts as noise. An update shrinks the belief to the noise's
# scale, so errors count against that alone. A prediction keeps its variance, which masks smaller errors.
_UPDATE_FRACTION = 1e-12
_PREDICTION_FRACTION = 0.1
_DIRECTION_COUNT = 12  # split directions that are tried in each plane
_MEASURED_DISCOUNT = 0.2  # on a direction that the model measures, since an update narrows that one anyway


@leaf
def get_gradient_row(i: int) -> int:
    """Return the row of gᵢ in `terms`. y₀ is in row 0."""
    return 1 + 4 * i


@leaf
def get_cubic_row(i: int) -> int:
    """Return the row of cᵢ in `terms`."""
    return 3 + 4 * i


@leaf
def get_hessian_row(input_dim: int, i: int, j: int) -> int:
    """Return the row of Gᵢⱼ in `terms`."""
    high = max(i, j)
    return 2 + 4 * i if i == j else 1 + 4 * input_dim + high * (high - 1) // 2 + min(i, j)


@kernel
def create_probes(packed: Floats, input_dim: int) -> Floats:
    """Return the probes (d, S·N) of `packed`.

    With r = √3, they are the center; on each axis +r, −r, +r/2 and −r/2; then r on both axes of each pair.
    """
    offsets = np.zeros((1 + 4 * input_dim + input_dim * (input_dim - 1) // 2, input_dim))
    for i in range(input_dim):
        offsets[1 + 4 * i, i] = _RADIUS
        offsets[2 + 4 * i, i] = -_RADIUS
        offsets[3 + 4 * i, i] = 0.5 * _RADIUS
        offsets[4 + 4 * i, i] = -0.5 * _RADIUS
        for j in range(i):
            row = get_hessian_row(input_dim, i, j)
            offsets[row, i] = offsets[row, j] = _RADIUS
    return create_sigma_points(packed, compute_square_roots(packed), offsets)


@leaf
def center_values(values: Floats, angle_mask: int) -> None:
    """Subtract the first of the S `values` (m, S, N) from the others, and wrap the differences of angles."""
    for start in range(0, values.shape[2], LANE_COUNT):
        for a in range(values.shape[0]):
            center = load(values, (a, 0, start))
            for s in range(1, values.shape[1]):
                change = load(values, (a, s, start)) - center
                store(values, (a, s, start), wrap_angle(change) if angle_mask >> a & 1 else change)


@kernel
def expand_model(
    values: Floats, count: int, input_dim: int, angle_mask: int, noise: Floats, is_prediction: bool
) -> Floats:
    """Overwrite the `values` at the probes of `count` components with an expansion, and return `variances`.

    NOISE is the smallest variance in the mixture `noise`, plus a fraction of the explained variance.
    """
    m = len(values)
    terms = view(values, 0, (m, values.shape[1] // count, count))
    center_values(terms, angle_mask)
    variances = np.empty((3, m, count))
    fraction = _PREDICTION_FRACTION if is_prediction else _UPDATE_FRACTION
    for a in range(m):
        min_noise = math.inf
        for k in range(noise.shape[1]):
            min_noise = min(min_noise, noise[MEAN + m + a * m + a, k])
        for start in range(0, count, LANE_COUNT):
            explained = _take_differences(terms, input_dim, a, start)
            rounding = _ROUNDING * load(terms, (a, 0, start)) * load(terms, (a, 0, start)) + TINY_VARIANCE
            store(variances, (RESIDUAL, a, start), _compute_residual(terms, input_dim, a, a, start))
            store(variances, (EXPLAINED, a, start), explained)
            store(variances, (NOISE, a, start), min_noise + fraction * explained + rounding)
    return variances


@leaf
def _take_differences(terms: Floats, input_dim: int, a: int, start: int) -> SimdVector:
    """Replace the centered values of output a in `terms` with g, G and c, and return |g|²."""
    explained = broadcast(0.0)
    for i in range(input_dim - 1, -1, -1):  # in reverse, since a pair needs the values along both its axes
        forward = load(terms, (a, 1 + 4 * i, start))
        backward = load(terms, (a, 2 + 4 * i, start))
        half_difference = load(terms, (a, 3 + 4 * i, start)) - load(terms, (a, 4 + 4 * i, start))
        for j in range(i):
            index = (a, get_hessian_row(input_dim, i, j), start)
            store(terms, index, (load(terms, index) - forward - load(terms, (a, 1 + 4 * j, start))) / 3.0)
        gradient = (forward - backward) / (2.0 * _RADIUS)
        store(terms, (a, get_gradient_row(i), start), gradient)
        store(terms, (a, get_hessian_row(input_dim, i, i), start), (forward + backward) / 3.0)
        store(terms, (a, get_cubic_row(i), start), _CUBIC_SCALE * (_RADIUS * gradient - half_difference))
        explained += gradient * gradient
    return explained


@leaf
def _compute_residual(terms: Floats, input_dim: int, a: int, b: int, start: int) -> SimdVector:
    """Return the residual covariance between outputs a and b: ½ tr GₐG_b + cₐᵀc_b."""
    total = broadcast(0.0)
    for i in range(input_dim):
        total += load(terms, (a, get_cubic_row(i), start)) * load(terms, (b, get_cubic_row(i), start))
        for j in range(i + 1):
            row = get_hessian_row(input_dim, i, j)
            total += (0.5 if i == j else 1.0) * load(terms, (a, row, start)) * load(terms, (b, row, start))
    return total


@leaf
def solve_derivative(
    affine: Floats, roots: Floats, a: int, j: int, start: int, input_dim: int, slope: SimdVector
) -> None:
    """Solve (H · `roots`)ₐⱼ = `slope` for Hₐⱼ in `affine`, whose later entries in row a must be known."""
    for i in range(j + 1, input_dim):
        slope -= load(affine, (a, 1 + i, start)) * load(roots, (i, j, start))
    sd = load(roots, (j, j, start))
    store(affine, (a, 1 + j, start), where(sd > 0.0, slope / sd, 0.0))


@kernel
def compute_secants(packed: Floats, expansion: Floats, input_dim: int) -> Floats:
    """Return the affine stack with ŷ = y₀, the gradient g and Ω = 0, for a model without a Jacobian."""
    m = len(expansion)
    count = packed.shape[1]
    terms = view(expansion, 0, (m, expansion.shape[1] // count, count))
    roots = compute_square_roots(packed)
    affine = np.zeros((m, 1 + len(roots) + m, count))
    for start in range(0, count, LANE_COUNT):
        for a in range(m):
            store(affine, (a, 0, start), load(terms, (a, 0, start)))
            for j in range(input_dim - 1, -1, -1):
                gradient = load(terms, (a, get_gradient_row(j), start))
                solve_derivative(affine, roots, a, j, start, input_dim, gradient)
    return affine


@kernel
def add_curvature(
    affine: Floats, expansion: Floats, input_dim: int, variances: Floats, is_tangent: bool, threshold: float
) -> None:
    """Add to the stack `affine` the nonlinearity that remains after splitting, where it exceeds `threshold`.

    If `is_tangent`, ŷ gets ½ tr G and Ω the residual covariance, as in the second-order filter (Athans,
    Wishner and Bertolini, 1968). Sigma points estimate their own mean and Ω, but not the curvature between
    axes, so the diagonal of their Ω is raised to the residual variance.
    """
    m, _, count = affine.shape
    omega = affine.shape[1] - m
    terms = view(expansion, 0, (m, expansion.shape[1] // count, count))
    for start in range(0, count, LANE_COUNT):
        nonlinearity = broadcast(0.0)
        for a in range(m):
            nonlinearity += load(variances, (RESIDUAL, a, start)) / load(variances, (NOISE, a, start))
        scale = where(nonlinearity > threshold, 1.0, 0.0)
        for a in range(m if count_lanes(nonlinearity > threshold) else 0):
            for i in range(input_dim if is_tangent else 0):
                shift = 0.5 * scale * load(terms, (a, get_hessian_row(input_dim, i, i), start))
                store(affine, (a, 0, start), load(affine, (a, 0, start)) + shift)
            for b in range(a if is_tangent else 0):
                store(affine, (a, omega + b, start), scale * _compute_residual(terms, input_dim, a, b, start))
            index = (a, omega + a, start)
            store(affine, index, maximum(load(affine, index), scale * load(variances, (RESIDUAL, a, start))))


@leaf
def find_split_direction(
    terms: Floats, variances: Floats, start: int, direction: SimdMatrix, products: SimdMatrix
) -> None:
    """Write to `direction` (input_dim, 1) the unit vector u along which the model is least linear.

    The search starts at the first axis, and rotates toward each further one by the angle of highest score.
    The scratch matrix `products` (m, input_dim) holds G u, so that a trial takes no matrix product.
    """
    input_dim = direction.rows
    for i in range(input_dim):
        direction[i] = 0.0
        for a in range(len(terms)):
            products[a, i] = 0.0
    max_score = broadcast(-1.0)
    for axis in range(input_dim):
        best_cosine = broadcast(1.0)
        best_sine = broadcast(0.0)
        for step in range(1, _DIRECTION_COUNT if axis else 2):
            angle = math.pi * (step / _DIRECTION_COUNT if axis else 0.5)
            cosine, sine = math.cos(angle), math.sin(angle)
            score = _score_direction(terms, variances, start, direction, products, axis, cosine, sine)
            is_better = score > max_score * (1.0 + 1e-9)
            max_score = where(is_better, score, max_score)
            best_cosine = where(is_better, cosine, best_cosine)
            best_sine = where(is_better, sine, best_sine)
        for i in range(input_dim):
            direction[i] = best_sine if i == axis else best_cosine * direction[i]
            for a in range(len(terms)):
                curvature = load(terms, (a, get_hessian_row(input_dim, i, axis), start))
                products[a, i] = best_cosine * products[a, i] + best_sine * curvature


@leaf
def _score_direction(
    terms: Floats,
    variances: Floats,
    start: int,
    base: SimdMatrix,
    products: SimdMatrix,
    axis: int,
    cosine: float,
    sine: float,
) -> SimdVector:
    """Return the nonlinearity that narrowing along u = `cosine` · `base` + `sine` · `axis` would remove.

    For each output it is |Gu|² − ½ (uᵀGu)² + Σ (cᵢuᵢ)², over the noise variance.
    """
    input_dim = base.rows
    total = broadcast(0.0)
    for a in range(len(terms)):
        squares = quadratic = slope = broadcast(0.0)
        for i in range(input_dim):
            u = broadcast(sine) if i == axis else cosine * base[i]
            row = get_hessian_row(input_dim, i, axis)
            product = cosine * products[a, i] + sine * load(terms, (a, row, start))
            cubic = u * load(terms, (a, get_cubic_row(i), start))
            squares += product * product + cubic * cubic
            quadratic += product * u
            slope += u * load(terms, (a, get_gradient_row(i), start))
        explained = load(variances, (EXPLAINED, a, start)) + TINY_VARIANCE
        discount = 1.0 - _MEASURED_DISCOUNT * slope * slope / explained
        total += (squares - 0.5 * quadratic * quadratic) * discount / load(variances, (NOISE, a, start))
    return total
