"""The errors and log-densities of components at known true states."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel
from gmtrack._jit.memory import allocate_matrix, gather, load, store
from gmtrack._jit.simd import LANE_COUNT, broadcast, where
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row
from gmtrack._kernels.linalg.cholesky import compute_log_normalizer, compute_mahalanobis, factorize
from gmtrack._kernels.linalg.elementary import wrap_angle
from gmtrack._utils.arrays import Floats, Ints


@kernel
def score_components(mixture: Floats, labels: Ints, truth: Floats, states: Ints, angle_mask: int) -> Floats:
    """Return (k + 2, N): each component's log w N(x; μ, Σ), its eᵀΣ⁻¹e, and its error e = μ − x.

    Column `labels[n]` of `truth` (k, B) holds x, the true values of the coordinates `states`. `mixture` holds
    covariances. A direction of zero variance adds 0 to eᵀΣ⁻¹e if its error is zero, and infinity otherwise.
    """
    d = get_dimension(mixture)
    k = len(states)
    factors = allocate_matrix(k, k)
    precisions = allocate_matrix(k, 1)
    error = allocate_matrix(k, 1)
    out = np.empty((k + 2, mixture.shape[1]))
    for start in range(0, mixture.shape[1], LANE_COUNT):
        for i in range(k):
            difference = load(mixture, (MEAN + states[i], start)) - gather(truth, i, load(labels, start))
            error[i] = wrap_angle(difference) if angle_mask >> states[i] & 1 else difference
            store(out, (2 + i, start), error[i])
            for j in range(i + 1):
                factors[i, j] = load(mixture, (get_entry_row(d, states[i], states[j]), start))
        factorize(factors, precisions)
        distance = compute_mahalanobis(factors, precisions, error)
        for i in range(k):
            is_singular = factors[i, i] == 0.0
            distance = where(is_singular & (abs(error[i]) > 0.0), math.inf, distance)
            precisions[i] = where(is_singular, broadcast(math.tau), precisions[i])
        log_weight = load(mixture, (LOG_WEIGHT, start))
        store(out, (0, start), log_weight - 0.5 * (distance + compute_log_normalizer(precisions)))
        store(out, (1, start), distance)
    return out
