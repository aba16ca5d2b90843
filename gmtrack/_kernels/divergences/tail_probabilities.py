"""Tail probabilities under mixtures: Σ w · P(χ² > the squared Mahalanobis distance from the component)."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_matrix, store
from gmtrack._jit.simd import LANE_COUNT
from gmtrack._kernels.divergences.overlap import load_differences
from gmtrack._kernels.layout import LOG_WEIGHT, get_dimension
from gmtrack._kernels.linalg.cholesky import compute_mahalanobis, factorize
from gmtrack._utils.arrays import Floats, Ints

_MAX_DISTANCE = 1e6  # the tail is zero at this squared distance, and infinity would give NaN


@leaf
def _sum_tails(mixture: Floats, distances: Floats, start: int, stop: int, threshold: float) -> float:
    """Return Σ wₙ P(χ² > `distances[n]`) over the components `start:stop`, stopping early at `threshold`.

    For a squared distance x, P(χ²ₖ₊₂ > x) = P(χ²ₖ > x) + (x/2)^(k/2) e^(−x/2) / Γ(k/2 + 1).
    """
    d = get_dimension(mixture)
    is_odd = d & 1
    total = 0.0
    for n in range(start, stop):
        half_x = 0.5 * min(distances[n], _MAX_DISTANCE)
        tail = math.erfc(math.sqrt(half_x)) if is_odd else 0.0
        term = math.exp(-half_x) * (2.0 * math.sqrt(half_x / math.pi) if is_odd else 1.0)
        for k in range(2 + is_odd, d + 1, 2):
            tail += term
            term *= 2.0 * half_x / k
        total += math.exp(mixture[LOG_WEIGHT, n]) * tail
        if total >= threshold:
            break
    return total


@kernel
def compute_pairwise_tail_probabilities(mixtures: Floats, bounds: Ints, threshold: float) -> Floats:
    """Return the tail probability (B, B) of zero under xᵢ − xⱼ, for each pair of the concatenated `mixtures`.

    Mixture b has the columns `bounds[b]:bounds[b + 1]`. A pair of components has the weight w w′ and the
    squared distance (μ − μ′)ᵀ (Σ + Σ′)⁻¹ (μ − μ′). A sum may stop early at `threshold`, so a result of at
    least `threshold` is only a lower bound.
    """
    d = get_dimension(mixtures)
    count = len(bounds) - 1
    covariance = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    offset = allocate_matrix(d, 1)
    distances = allocate_floats(mixtures.shape[1])
    tails = np.zeros((count, count))
    for i in range(count):
        tails[i, i] = 1.0
        for n in range(bounds[i], bounds[i + 1]):
            for start in range(0, bounds[i], LANE_COUNT):
                load_differences(mixtures, start, mixtures, n, covariance, offset)
                factorize(covariance, precisions)
                store(distances, start, compute_mahalanobis(covariance, precisions, offset))
            weight = math.exp(mixtures[LOG_WEIGHT, n])
            is_decided = True
            for j in range(i):
                tail = _sum_tails(mixtures, distances, bounds[j], bounds[j + 1], threshold / weight)
                tails[i, j] += weight * tail
                tails[j, i] = tails[i, j]
                is_decided &= tails[i, j] >= threshold
            if is_decided:
                break
    return tails
