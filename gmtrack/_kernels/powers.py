"""Gaussian mixtures that approximate a power of a mixture."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_floats, allocate_matrix, load, load_or, store
from gmtrack._jit.simd import LANE_COUNT, SimdVector, broadcast, maximum, sum_lanes
from gmtrack._kernels.batches import compute_square_roots, factorize_covariances
from gmtrack._kernels.divergences.kl_cost import set_log_normalizers
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row, normalize_span
from gmtrack._kernels.linalg.elementary import exp, log
from gmtrack._kernels.sampling import create_sigma_points
from gmtrack._utils.arrays import Floats


@kernel
def raise_components(mixture: Floats, unjittered: Floats, power: float) -> Floats:
    """Return Σ (w N)^β, normalized, which is the standard approximation of (Σ w N)^β for β = `power`.

    (w N(μ, Σ))^β = w^β |2πΣ|^((1 − β)/2) β^(−d/2) N(μ, Σ/β). That is exact for one component, and too high
    where components overlap. The determinants come from `mixture`, and all else from `unjittered`, which is
    the same mixture without jitter.
    """
    d = get_dimension(mixture)
    log_norms = allocate_floats(mixture.shape[1])
    set_log_normalizers(d, mixture, log_norms)
    out = unjittered.copy()
    for start in range(0, len(log_norms), LANE_COUNT):
        log_weight = power * load(out, (LOG_WEIGHT, start)) + 0.5 * (1.0 - power) * load(log_norms, start)
        store(out, (LOG_WEIGHT, start), log_weight)
        for row in range(MEAN + d, len(out)):
            store(out, (row, start), load(out, (row, start)) / power)
    normalize_span(out, 0, len(log_norms))
    return out


@kernel
def interpolate_noise(low: Floats, high: Floats, fraction: float, power: float) -> tuple[Floats, float]:
    """Return the mixture `low + fraction · (high − low)`, normalized, and the log of its previous mass.

    Log-weights, means and covariances are each interpolated. The covariances are then divided by `power`.
    """
    out = np.empty(low.shape)
    for row in range(len(out)):
        divisor = power if row >= MEAN + get_dimension(out) else 1.0
        for start in range(0, low.shape[1], LANE_COUNT):
            base = load(low, (row, start))
            store(out, (row, start), (base + fraction * (load(high, (row, start)) - base)) / divisor)
    return out, normalize_span(out, 0, low.shape[1])


@kernel
def create_fit_points(fit: Floats, nodes: Floats) -> tuple[Floats, Floats, Floats]:
    """Return `fit` normalized, its Cholesky factors A (d, d, N), and the points μ + A · node (d, S·N).

    `nodes` (S, d) are those of a quadrature rule for the standard normal.
    """
    fit = fit.copy()
    normalize_span(fit, 0, fit.shape[1])
    roots = compute_square_roots(factorize_covariances(fit))
    return fit, roots, create_sigma_points(fit, roots, nodes)


@kernel
def refit_components(
    fit: Floats, roots: Floats, nodes: Floats, weights: Floats, log_ratios: Floats
) -> tuple[Floats, float]:
    """Run one EM iteration: give each component the moments of its points, reweighted by target / fit.

    Args:
        fit: The normalized mixture from `create_fit_points`.
        roots: (d, d, N) its Cholesky factors.
        nodes: (S, d) of the quadrature rule.
        weights: (S,) of the quadrature rule.
        log_ratios: (S, N) log(target / fit) at the points. It is overwritten.

    Returns:
        The new mixture, not normalized, and the total variation between `fit` and the target on the points.
    """
    d = get_dimension(fit)
    count = fit.shape[1]
    out = fit.copy()
    mean = allocate_matrix(d, 1)
    covariance = allocate_matrix(d, d)
    for start in range(0, count, LANE_COUNT):
        log_mass, step_size = _normalize_ratios(log_ratios, weights, start)
        store(out, (LOG_WEIGHT, start), load(fit, (LOG_WEIGHT, start)) + log_mass)
        _set_node_moments(log_ratios, nodes, weights, step_size, start, mean, covariance)
        _unwhiten(roots, mean, covariance, start, out)
    normalized = out[:MEAN].copy()
    normalize_span(normalized, 0, count)
    distance = broadcast(0.0)
    for start in range(0, count, LANE_COUNT):
        old_weight = exp(load_or(fit, (LOG_WEIGHT, start), -math.inf))
        new_weight = exp(load_or(normalized, (LOG_WEIGHT, start), -math.inf))
        for s in range(len(weights)):
            distance += abs(new_weight * load(log_ratios, (s, start)) - old_weight * weights[s])
    return out, 0.5 * sum_lanes(distance)


@leaf
def _normalize_ratios(ratios: Floats, weights: Floats, start: int) -> tuple[SimdVector, SimdVector]:
    """Replace the log-ratios in `ratios` (S, N) at `start` with the points' normalized importance weights.

    Returns:
        The log of the mean ratio, and a step size, which is the relative effective sample size. It falls from
        one as a few points take all the weight, since their moments are then unreliable.
    """
    max_log_ratio = broadcast(-math.inf)
    for s in range(len(weights)):
        max_log_ratio = maximum(max_log_ratio, load(ratios, (s, start)))
    total = square_sum = broadcast(0.0)
    for s in range(len(weights)):
        ratio = exp(load(ratios, (s, start)) - max_log_ratio)
        store(ratios, (s, start), weights[s] * ratio)
        total += weights[s] * ratio
        square_sum += weights[s] * ratio * ratio
    scale = 1.0 / total
    for s in range(len(weights)):
        store(ratios, (s, start), scale * load(ratios, (s, start)))
    return max_log_ratio + log(total), 1.0 / (1e-6 + square_sum * scale * scale)


@leaf
def _set_node_moments(
    importance_weights: Floats,
    nodes: Floats,
    weights: Floats,
    step_size: SimdVector,
    start: int,
    mean: SimdMatrix,
    covariance: SimdMatrix,
) -> None:
    """Write the `mean` (d, 1) and the `covariance` (d, d) of `nodes`.

    The nodes' weights are interpolated from `weights` towards `importance_weights` by `step_size`.
    """
    d = mean.rows
    for i in range(d):
        mean[i] = 0.0
        for j in range(i + 1):
            covariance[i, j] = 0.0
    for s in range(len(weights)):
        weight = step_size * load(importance_weights, (s, start)) + (1.0 - step_size) * weights[s]
        for i in range(d):
            term = weight * nodes[s, i]
            mean[i] += term
            for j in range(i + 1):
                covariance[i, j] += term * nodes[s, j]
    for i in range(d):
        for j in range(i + 1):
            covariance[i, j] = covariance[j, i] = covariance[i, j] - mean[i] * mean[j]


@leaf
def _unwhiten(roots: Floats, mean: SimdMatrix, covariance: SimdMatrix, start: int, out: Floats) -> None:
    """Set μ ← μ + A · `mean` and Σ ← A · `covariance` · Aᵀ in `out` at `start`, with A from `roots`."""
    d = mean.rows
    for i in range(d):
        entry = load(out, (MEAN + i, start))
        for k in range(i + 1):
            entry += load(roots, (i, k, start)) * mean[k]
        store(out, (MEAN + i, start), entry)
    for i in range(d):
        for q in range(d):  # `mean` is reused for row i of A · covariance
            mean[q] = 0.0
            for k in range(i + 1):
                mean[q] += load(roots, (i, k, start)) * covariance[k, q]
        for j in range(i + 1):
            entry = broadcast(0.0)
            for q in range(j + 1):
                entry += mean[q] * load(roots, (j, q, start))
            store(out, (get_entry_row(d, i, j), start), entry)
            store(out, (get_entry_row(d, j, i), start), entry)
