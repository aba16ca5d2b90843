"""The Kullback-Leibler divergence between Gaussians, from each source component to each center."""

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_matrix, load, store
from gmtrack._jit.simd import LANE_COUNT, SimdVector, broadcast, count_lanes
from gmtrack._jit.specialization import unrolled
from gmtrack._kernels.covariances import factorize_lanes
from gmtrack._kernels.layout import MEAN, get_dimension, get_entry_row, load_lower
from gmtrack._kernels.linalg.cholesky import compute_log_normalizer, factorize, invert
from gmtrack._utils.arrays import Floats

BLOCK_SIZE = 512
"""Components per block. A block stays in the CPU cache during the loop over the centers."""


@unrolled
def set_log_normalizers(d: int, mixture: Floats, out: Floats) -> None:
    """Set `out` (N,) to log|2πΣ| for each component of `mixture`."""
    factors = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    for start in range(0, len(out), LANE_COUNT):
        load_lower(mixture, start, factors)
        factorize(factors, precisions)
        store(out, start, compute_log_normalizer(precisions))


@kernel
def compute_log_normalizers(mixture: Floats) -> Floats:
    """Return log|2πΣ| (N,) for each component of `mixture`."""
    out = np.empty(mixture.shape[1])
    set_log_normalizers(get_dimension(mixture), mixture, out)
    return out


@unrolled
def set_inverses(d: int, mixture: Floats, inverses: Floats, log_norms: Floats) -> bool:
    """Write each component's Σ⁻¹ and log|2πΣ|, and return whether any Σ of `mixture` is singular.

    `inverses` (d, d, N) receives the lower triangles, unless its last axis is empty. `log_norms` (N,)
    receives the log-determinants.
    """
    factors = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    singular_count = 0
    for start in range(0, len(log_norms), LANE_COUNT):
        singular_count += count_lanes(factorize_lanes(mixture, start, factors, precisions))
        store(log_norms, start, compute_log_normalizer(precisions))
        if not inverses.shape[2]:
            continue
        invert(factors, precisions)
        for i in range(d):
            for j in range(i + 1):
                store(inverses, (i, j, start), factors[i, j])
    return singular_count > 0


@leaf
def compute_kl_vector(
    d: int,
    source: Floats,
    log_norms: Floats,
    start: int,
    centers: Floats,
    inverses: Floats,
    log_norm: float,
    m: int,
) -> SimdVector:
    """Return KL(n ‖ m) from the components n of `source` at `start` to component `m` of `centers`.

    KL = ½[tr Σₘ⁻¹(Σₙ + δδᵀ) − d + log|Σₘ| − log|Σₙ|], with δ = μₙ − μₘ. `log_norms` (N,) holds log|2πΣₙ|,
    `inverses` (d, d, M) holds Σₘ⁻¹, and `log_norm` is log|2πΣₘ|.
    """
    center = np.uint64(m)  # unsigned, so that numba omits the check for a negative index
    diagonal = log_norm - load(log_norms, start) - d
    off_diagonal = broadcast(0.0)
    for i in range(d):
        offset_i = load(source, (MEAN + i, start)) - centers[MEAN + i, center]
        variance = load(source, (get_entry_row(d, i, i), start))
        diagonal += inverses[i, i, center] * (variance + offset_i * offset_i)
        for j in range(i):
            offset_j = load(source, (MEAN + j, start)) - centers[MEAN + j, center]
            covariance = load(source, (get_entry_row(d, i, j), start))
            off_diagonal += inverses[i, j, center] * (covariance + offset_i * offset_j)
    return 0.5 * diagonal + off_diagonal


@kernel
def compute_kl_matrix(source: Floats, log_norms: Floats, centers: Floats) -> Floats:
    """Return KL(n ‖ m) (M, N) from the components of `source` to those of `centers`.

    `log_norms` (N,) is `compute_log_normalizers(source)`.
    """
    d = get_dimension(centers)
    inverses = allocate_floats((d, d, centers.shape[1]))
    center_norms = allocate_floats(centers.shape[1])
    set_inverses(d, centers, inverses, center_norms)
    costs = np.empty((centers.shape[1], source.shape[1]))
    for block in range(0, source.shape[1], BLOCK_SIZE):
        for m in range(len(costs)):
            for start in range(block, min(block + BLOCK_SIZE, source.shape[1]), LANE_COUNT):
                cost = compute_kl_vector(d, source, log_norms, start, centers, inverses, center_norms[m], m)
                store(costs, (m, start), cost)
    return costs
