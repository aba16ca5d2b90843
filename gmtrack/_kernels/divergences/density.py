"""Log-densities of mixtures at many points, and the KL divergences that sigma points estimate from them.

Where `mixtures` are concatenated in one packed array, mixture b has the columns `bounds[b]:bounds[b + 1]`.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel
from gmtrack._jit.memory import allocate_floats, allocate_matrix, load, store, view
from gmtrack._jit.simd import LANE_COUNT, broadcast, maximum
from gmtrack._jit.specialization import unrolled
from gmtrack._kernels.batches import compute_square_roots, factorize_covariances
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, copy_columns, get_dimension, load_lower
from gmtrack._kernels.linalg.cholesky import compute_log_normalizer, factorize
from gmtrack._kernels.linalg.elementary import LOG_TWO, exp, exp2, log
from gmtrack._kernels.sampling import create_sigma_points
from gmtrack._utils.arrays import Floats, Ints

_BLOCK_SIZE = 512  # points per block: enough to fill the pipeline, and few enough for the L1 cache


@kernel
def compute_log_density(mixture: Floats, points: Floats) -> Floats:
    """Return log Σₙ wₙ N(x; μₙ, Σₙ) at each column x of `points` (d, P). `mixture` may be unnormalized."""
    out = np.empty(points.shape[1])
    _set_log_density(get_dimension(mixture), _create_whitening_table(mixture), points, out)
    return out


@kernel
def compute_log_densities(mixtures: Floats, bounds: Ints, points: Floats) -> Floats:
    """Return the log-density (B, P) of each of the concatenated `mixtures` at `points` (d, P)."""
    table = _create_whitening_table(mixtures)
    out = np.empty((len(bounds) - 1, points.shape[1]))
    for b in range(len(out)):
        _set_log_density(get_dimension(mixtures), table[bounds[b] : bounds[b + 1]], points, out[b])
    return out


@inner
def _create_whitening_table(mixture: Floats) -> Floats:
    """Return a table (N, d + 2, d) of the constants in each component's log-density.

    The first d rows hold L, with 1 / (2 D log 2) on the diagonal. The next row is the mean, and the last
    begins with log₂ of the weighted component's peak density.
    """
    d = get_dimension(mixture)
    count = mixture.shape[1]
    factors = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    table = np.empty((count, d + 2, d))
    for start in range(0, count, LANE_COUNT):
        load_lower(mixture, start, factors)
        factorize(factors, precisions)
        log_peaks = load(mixture, (LOG_WEIGHT, start)) - 0.5 * compute_log_normalizer(precisions)
        for lane in range(min(LANE_COUNT, count - start)):
            n = start + lane
            table[n, d + 1, 0] = log_peaks[lane] / LOG_TWO
            for i in range(d):
                table[n, d, i] = mixture[MEAN + i, n]
                table[n, i, i] = precisions[i][lane] / (2.0 * LOG_TWO)
                for j in range(i):
                    table[n, i, j] = factors[i, j][lane]
    return table


@unrolled
def _set_log_density(d: int, table: Floats, points: Floats, out: Floats) -> None:
    """Set `out` (P,) to the log-density at `points`, by a base-2 log-sum-exp over the entries of `table`."""
    terms = allocate_matrix(len(table), 1)
    point = allocate_matrix(d, 1)
    residuals = allocate_matrix(d, 1)
    totals = allocate_floats(_BLOCK_SIZE)
    for block_start in range(0, len(out), _BLOCK_SIZE):
        block_stop = min(block_start + _BLOCK_SIZE, len(out))
        for start in range(block_start, block_stop, LANE_COUNT):
            for i in range(d):
                point[i] = load(points, (i, start))
            max_term = broadcast(-math.inf)
            for n in range(len(table)):
                constants = view(table, n * (d + 2) * d, (d + 2, d))
                term = broadcast(constants[d + 1, 0])
                for i in range(d):
                    residual = point[i] - constants[d, i]
                    for j in range(i):
                        residual -= constants[i, j] * residuals[j]
                    residuals[i] = residual
                    term -= constants[i, i] * residual * residual
                terms[n] = term
                max_term = maximum(max_term, term)
            total = broadcast(0.0)
            for n in range(len(table)):
                total += exp2(terms[n] - max_term)
            store(out, start, max_term)
            store(totals, start - block_start, total)
        for start in range(block_start, block_stop, LANE_COUNT):  # a separate loop pipelines the logarithms
            store(out, start, load(out, start) * LOG_TWO + log(load(totals, start - block_start)))


@kernel
def recenter_means(mixtures: Floats) -> Floats:
    """Subtract the heaviest component's mean from every mean of `mixtures`, in place, and return it (d,)."""
    heaviest = 0
    for n in range(mixtures.shape[1]):
        if mixtures[LOG_WEIGHT, n] > mixtures[LOG_WEIGHT, heaviest]:
            heaviest = n
    origin = np.empty(get_dimension(mixtures))
    for i in range(len(origin)):
        origin[i] = mixtures[MEAN + i, heaviest]
        for start in range(0, mixtures.shape[1], LANE_COUNT):
            store(mixtures, (MEAN + i, start), load(mixtures, (MEAN + i, start)) - origin[i])
    return origin


@kernel
def estimate_kl(p: Floats, q: Floats, nodes: Floats, weights: Floats) -> float:
    """Return KL(p ‖ q) = Eₚ[log p − log q], by the quadrature rule of `nodes` (S, d) and `weights` (S,).

    The rule is applied to each component of `p`, at the points μ + A · node for its Cholesky factor A.
    """
    points = create_sigma_points(p, compute_square_roots(factorize_covariances(p)), nodes)
    log_p = compute_log_density(p, points)
    log_q = compute_log_density(q, points)
    count = p.shape[1]
    total = 0.0
    for n in range(count):
        expectation = 0.0
        for s in range(len(weights)):
            expectation += weights[s] * (log_p[s * count + n] - log_q[s * count + n])
        total += math.exp(p[LOG_WEIGHT, n]) * expectation
    return total


@kernel
def compute_kl_table(mixtures: Floats, bounds: Ints, points: Floats, weights: Floats) -> Floats:
    """Return KL(pᵢ ‖ pⱼ) = Eᵢ log pᵢ − Eᵢ log pⱼ (B, B) between the concatenated `mixtures`, clipped at zero.

    The expectations are sums over the components' sigma `points` (d, S·N), with the `weights` (S,).
    """
    count = len(bounds) - 1
    size = mixtures.shape[1]
    table = np.zeros((count, count))
    terms = allocate_floats(size)
    for j in range(count):
        mixture = allocate_floats((len(mixtures), bounds[j + 1] - bounds[j]))
        copy_columns(mixtures, bounds[j], bounds[j + 1], mixture, 0)
        log_density = compute_log_density(mixture, points)
        for start in range(0, size, LANE_COUNT):
            expectation = broadcast(0.0)
            for s in range(len(weights)):
                expectation += weights[s] * load(log_density, s * size + start)
            store(terms, start, exp(load(mixtures, (LOG_WEIGHT, start))) * expectation)
        for i in range(count):
            for n in range(bounds[i], bounds[i + 1]):
                table[i, j] += terms[n]
    for i in range(count):
        negative_entropy = table[i, i]
        for j in range(count):
            table[i, j] = max(negative_entropy - table[i, j], 0.0)
    return table
