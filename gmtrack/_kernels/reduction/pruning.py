"""Reducers that drop low-weight components."""

import math
import sys

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints, allocate_matrix, load
from gmtrack._jit.simd import LANE_COUNT, arange_lanes, count_lanes, max_lanes, maximum, where
from gmtrack._kernels.batches import factorize_covariances
from gmtrack._kernels.jitter import regularize_if_singular
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, load_lower, normalize_span
from gmtrack._kernels.linalg.cholesky import TINY_VARIANCE, compute_mahalanobis
from gmtrack._kernels.reduction.clusters import merge_labels
from gmtrack._kernels.reduction.greedy import WEIGHT, create_working_copy, match_pair_moments
from gmtrack._kernels.reduction.ordering import rank_components, sort_indices_by_weight
from gmtrack._kernels.weights import remove_zero_weights, select_components
from gmtrack._utils.arrays import Floats, Ints

_MAX_FULL_SORT_COUNT = 32  # with more components, it is faster to select by a heap and sort only those
_MIN_FLOAT = -sys.float_info.max


@kernel
def reduce_by_pruning(mixture: Floats, order: int, settings: Floats) -> Floats:
    """Return the `order` heaviest components of `mixture`, sorted and normalized. `settings` is unused."""
    component_count = mixture.shape[1]
    if component_count <= order:
        return remove_zero_weights(mixture)
    cutoff = _MIN_FLOAT  # excludes zero weights
    if component_count > _MAX_FULL_SORT_COUNT:
        cutoff = max(_find_kth_largest(mixture[LOG_WEIGHT], allocate_floats(order)), cutoff)
    indices = allocate_ints(component_count)
    count = 0
    for n in range(component_count):
        indices[count] = n
        count += mixture[LOG_WEIGHT, n] >= cutoff
    sort_indices_by_weight(mixture, indices[:count])
    retained = select_components(mixture, indices[: min(count, order)])
    normalize_span(retained, 0, retained.shape[1])
    return retained


@leaf
def _find_kth_largest(values: Floats, heap: Floats) -> float:
    """Return the k-th largest of `values`, for k = `len(heap)`. `heap` is overwritten with a min-heap."""
    heap[:] = -math.inf
    for value in values:
        if value <= heap[0]:
            continue
        node = 0
        child = 1
        while child < len(heap):
            child += child + 1 < len(heap) and heap[child + 1] < heap[child]
            if heap[child] >= value:
                break
            heap[node] = heap[child]
            node = child
            child = 2 * child + 1
        heap[node] = value
    return float(heap[0])


@kernel
def reduce_by_prune_merge(mixture: Floats, order: int, min_log_weight: float, threshold: float) -> Floats:
    """Prune `mixture`, merge neighbors, and return the `order` heaviest (after Vo and Ma, 2006).

    Components below `min_log_weight` are pruned. Component n merges into a heavier one of mean μ if
    (μₙ − μ)ᵀ Σₙ⁻¹ (μₙ − μ) is below `threshold`.
    """
    pruned = _keep_heaviest(mixture, mixture.shape[1], min_log_weight)
    source = regularize_if_singular(pruned)
    labels = allocate_ints(pruned.shape[1])
    work = create_working_copy(source)
    cluster_count = _merge_neighbors(work, factorize_covariances(source), threshold, labels)
    return _keep_heaviest(merge_labels(pruned, labels, cluster_count), order, -math.inf)


@inner
def _keep_heaviest(mixture: Floats, max_count: int, min_log_weight: float) -> Floats:
    """Return the `max_count` heaviest components of `mixture` that reach `min_log_weight`, and at least one.

    The weight of the others is divided equally among them.
    """
    ranked = rank_components(mixture)
    count = 1
    dropped_weight = 0.0
    for rank in range(1, len(ranked)):
        if rank < max_count and mixture[LOG_WEIGHT, ranked[rank]] >= min_log_weight:
            count += 1
        else:
            dropped_weight += math.exp(mixture[LOG_WEIGHT, ranked[rank]])
    retained = select_components(mixture, ranked[:count])
    for n in range(count if dropped_weight > 0.0 else 0):
        retained[LOG_WEIGHT, n] = math.log(math.exp(retained[LOG_WEIGHT, n]) + dropped_weight / count)
    return retained


@inner
def _merge_neighbors(work: Floats, packed: Floats, threshold: float, labels: Ints) -> int:
    """Merge into each component of `work`, heaviest first, its neighbors within `threshold`, lightest first.

    It sets `labels` (N,) and returns the number of clusters. A component that has been merged into another
    gets a weight of zero. `packed` holds the components' covariance factors, as a batch does.
    """
    d = get_dimension(work)
    last_start = (len(labels) - 1) // LANE_COUNT * LANE_COUNT
    factors = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    delta = allocate_matrix(d, 1)
    cluster_count = 0
    for target in range(len(labels)):
        if work[WEIGHT, target] == 0.0:
            continue
        labels[target] = cluster_count
        for start in range(last_start, target - LANE_COUNT + 1, -LANE_COUNT):
            candidates = (arange_lanes(start) > target) & (load(work, (WEIGHT, start)) > 0.0)
            if count_lanes(candidates) == 0:
                continue
            load_lower(packed, start, factors)
            for i in range(d):
                precisions[i] = 1.0 / maximum(factors[i, i], TINY_VARIANCE)
            while True:  # every merge changes the target's mean
                for i in range(d):
                    delta[i] = load(packed, (MEAN + i, start)) - work[MEAN + i, target]
                is_near = candidates & (compute_mahalanobis(factors, precisions, delta) < threshold)
                if count_lanes(is_near) == 0:
                    break
                n = int(max_lanes(where(is_near, arange_lanes(start), -1.0)))
                match_pair_moments(work, target, n)
                labels[n] = cluster_count
                work[WEIGHT, n] = 0.0
                candidates &= arange_lanes(start) < n
        cluster_count += 1
    return cluster_count
