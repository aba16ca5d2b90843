"""Overlap integrals of Gaussians: ∫ N(x; μ, Σ) N(x; μ′, Σ′) dx = N(μ; μ′, Σ + Σ′)."""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_floats, allocate_matrix, load, load_or, store
from gmtrack._jit.simd import (
    LANE_COUNT,
    arange_lanes,
    broadcast,
    max_lanes,
    maximum,
    minimum,
    sum_lanes,
    where,
)
from gmtrack._kernels.divergences.kl_cost import set_log_normalizers
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row
from gmtrack._kernels.linalg.cholesky import compute_log_normalizer, compute_mahalanobis, factorize
from gmtrack._kernels.linalg.elementary import LOG_TWO, exp
from gmtrack._utils.arrays import Floats

MAX_LOG = 700.0
"""Logarithms are capped at this before they are exponentiated."""
_BLOCK_VECTORS = 8


@leaf
def load_differences(a: Floats, start: int, b: Floats, m: int, sums: SimdMatrix, offset: SimdMatrix) -> None:
    """Load the moments of x − x′, for the components x of `a` at `start` and the component x′ of `b` at `m`.

    `offset` (d, 1) receives μ − μ′, and `sums` (d, d) the lower triangle of Σ + Σ′.
    """
    d = offset.rows
    column = np.uint64(m)
    for i in range(d):
        offset[i] = load(a, (MEAN + i, start)) - b[MEAN + i, column]
        for j in range(i + 1):
            row = np.uint64(get_entry_row(d, i, j))
            sums[i, j] = load(a, (row, start)) + b[row, column]


@inner
def set_log_overlaps(a: Floats, b: Floats, m: int, out: Floats) -> None:
    """Set `out[n]` to the log overlap of component n of `a` with component `m` of `b`."""
    d = get_dimension(a)
    covariance = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    offset = allocate_matrix(d, 1)
    block_precisions = allocate_matrix(_BLOCK_VECTORS, d)
    # The logarithms have a separate loop, since one long dependency chain would stall the processor.
    for first in range(0, len(out), _BLOCK_VECTORS * LANE_COUNT):
        vector_count = min(_BLOCK_VECTORS, (len(out) - first + LANE_COUNT - 1) // LANE_COUNT)
        for p in range(vector_count):
            load_differences(a, first + p * LANE_COUNT, b, m, covariance, offset)
            factorize(covariance, precisions)
            store(out, first + p * LANE_COUNT, compute_mahalanobis(covariance, precisions, offset))
            for i in range(d):
                block_precisions[p, i] = precisions[i]
        for p in range(vector_count):
            for i in range(d):
                precisions[i] = block_precisions[p, i]
            start = first + p * LANE_COUNT
            store(out, start, -0.5 * (compute_log_normalizer(precisions) + load(out, start)))


@inner
def sum_overlaps(a: Floats, size: int, b: Floats, m: int, log_unit: float, out: Floats) -> float:
    """Return Σ wₙ `out[n]` over the first `size` components of `a`, whose first row holds wₙ and not log wₙ.

    `out[n]` is set to the overlap of component n with component `m` of `b`, divided by exp(`log_unit`).
    """
    set_log_overlaps(a, b, m, out[:size])
    total = broadcast(0.0)
    for start in range(0, size, LANE_COUNT):
        overlap = exp(minimum(load(out, start) - log_unit, MAX_LOG))
        store(out, start, overlap)
        total += where(arange_lanes(start) < size, load(a, (LOG_WEIGHT, start)) * overlap, 0.0)
    return float(sum_lanes(total))


@kernel
def compute_log_self_overlaps(mixture: Floats) -> Floats:
    """Return log ∫φₙ² = −½ log|4πΣₙ| (N,) for each component φₙ of `mixture`."""
    out = np.empty(mixture.shape[1])
    set_log_normalizers(get_dimension(mixture), mixture, out)
    for start in range(0, len(out), LANE_COUNT):
        store(out, start, -0.5 * (load(out, start) + get_dimension(mixture) * LOG_TWO))
    return out


@kernel
def compute_log_inner_product(a: Floats, b: Floats) -> float:
    """Return log ∫ a b = log Σₙₘ wₙ vₘ N(μₙ; νₘ, Σₙ + Rₘ). It is fastest if `a` is larger than `b`."""
    terms = allocate_floats(a.shape[1])
    max_term = -math.inf
    total = broadcast(0.0)
    for m in range(b.shape[1]):  # a running log-sum-exp
        set_log_overlaps(a, b, m, terms)
        maxima = broadcast(max_term)
        for start in range(0, len(terms), LANE_COUNT):
            term = load(terms, start) + load_or(a, (LOG_WEIGHT, start), -math.inf) + b[LOG_WEIGHT, m]
            maxima = maximum(maxima, term)
            store(terms, start, term)
        total *= exp(broadcast(max_term - max_lanes(maxima)))
        max_term = max_lanes(maxima)
        for start in range(0, len(terms), LANE_COUNT):
            total += exp(load_or(terms, start, -math.inf) - max_term)
    return max_term + math.log(sum_lanes(total))


@kernel
def compute_ise(a: Floats, b: Floats, normalized: bool) -> float:
    """Return ∫(a − b)² = ∫a² + ∫b² − 2∫ab, divided by ∫a² + ∫b² if `normalized`.

    It is fastest if `a` is the larger mixture.
    """
    log_aa = compute_log_inner_product(a, a)
    log_bb = compute_log_inner_product(b, b)
    log_scale = max(log_aa, log_bb)
    squares = math.exp(log_aa - log_scale) + math.exp(log_bb - log_scale)
    error = max(squares - 2.0 * math.exp(compute_log_inner_product(a, b) - log_scale), 0.0)
    return error / squares if normalized or error == 0.0 else error * math.exp(log_scale)
