"""West's rule for greedy merging: the lightest component joins its nearest neighbor (after West, 1993)."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_floats, allocate_ints, allocate_matrix, load, store
from gmtrack._jit.simd import LANE_COUNT, arange_lanes, where
from gmtrack._kernels.jitter import regularize_if_singular
from gmtrack._kernels.layout import MEAN, copy_component, get_dimension, get_entry_row, load_lower
from gmtrack._kernels.linalg.cholesky import compute_log_normalizer, factorize, invert
from gmtrack._kernels.reduction.clusters import merge_labels
from gmtrack._kernels.reduction.greedy import LOG_NORM, RANK, WEIGHT, create_working_copy, match_pair_moments
from gmtrack._kernels.reduction.ordering import TIE_TOLERANCE, sort_by_weight
from gmtrack._utils.arrays import Floats, Ints


@kernel
def reduce_by_west(mixture: Floats, order: int, settings: Floats) -> Floats:
    """Return `mixture` merged to `order` components. `settings` is unused.

    Each step merges the lightest component i into the j of lowest KL(i ‖ j).
    """
    ranked = sort_by_weight(mixture)
    d = get_dimension(ranked)
    component_count = ranked.shape[1]
    work = create_working_copy(regularize_if_singular(ranked))
    labels = allocate_ints(component_count)
    inverses = allocate_floats((d * d, component_count))
    costs = allocate_floats(component_count)
    _merge_lightest(work, order, inverses, allocate_matrix(d, d), allocate_matrix(d, 1), costs, labels)
    return merge_labels(ranked, labels, order)


@leaf
def _merge_lightest(
    work: Floats,
    order: int,
    inverses: Floats,
    factors: SimdMatrix,
    precisions: SimdMatrix,
    costs: Floats,
    labels: Ints,
) -> None:
    """Merge in `work` until its first `order` components remain, and set `labels` (N,) to each input's index.

    The other arrays are scratch memory.
    """
    component_count = len(labels)
    for start in range(0, component_count, LANE_COUNT):
        store(labels, start, arange_lanes(start))
        store(work, (RANK, start), arange_lanes(start))
        _invert_covariances(work, start, factors, precisions, inverses)
    for last in range(component_count - 1, order - 1, -1):
        lightest = _find_lightest(work, last + 1)
        _set_kl_costs(work, inverses, lightest, last + 1, precisions, costs)
        nearest = _find_nearest(costs, lightest, last + 1)
        target = min(lightest, nearest)
        removed = max(lightest, nearest)
        match_pair_moments(work, target, removed)
        copy_component(work, last, work, removed)
        copy_component(inverses, last, inverses, removed)
        _invert_covariances(work, target - target % LANE_COUNT, factors, precisions, inverses)
        for start in range(0, component_count, LANE_COUNT):
            label = load(labels, start)
            store(labels, start, where(label == removed, target, where(label == last, removed, label)))


@leaf
def _invert_covariances(
    work: Floats, start: int, factors: SimdMatrix, precisions: SimdMatrix, inverses: Floats
) -> None:
    """Update `LOG_NORM` and the lower triangles of Σ⁻¹ in `inverses` (d², N), for the lanes at `start`."""
    d = factors.rows
    load_lower(work, start, factors)
    factorize(factors, precisions)
    store(work, (LOG_NORM, start), compute_log_normalizer(precisions))
    invert(factors, precisions)
    for i in range(d):
        for j in range(i + 1):
            store(inverses, (i * d + j, start), factors[i, j])


@leaf
def _find_lightest(work: Floats, count: int) -> int:
    """Return the index of the lightest of `count` components in `work`; of equal weights, the last ranked."""
    best = 0
    for n in range(1, count):
        wins_tie = (work[WEIGHT, n] == work[WEIGHT, best]) & (work[RANK, n] > work[RANK, best])
        best = n if (work[WEIGHT, n] < work[WEIGHT, best]) | wins_tie else best
    return best


@leaf
def _set_kl_costs(
    work: Floats, inverses: Floats, index: int, count: int, delta: SimdMatrix, out: Floats
) -> None:
    """Set `out[n]` to tr Σₙ⁻¹(Σ + δδᵀ) + log|2πΣₙ|, which is 2 KL(`index` ‖ n) plus a constant."""
    d = delta.rows
    column = np.uint64(index)
    for start in range(0, count, LANE_COUNT):
        cost = load(work, (LOG_NORM, start))
        for i in range(d):
            delta[i] = load(work, (MEAN + i, start)) - work[MEAN + i, column]
            for j in range(i + 1):
                moment = work[np.uint64(get_entry_row(d, i, j)), column] + delta[i] * delta[j]
                cost += (1.0 if i == j else 2.0) * load(inverses, (i * d + j, start)) * moment
        store(out, start, cost)


@leaf
def _find_nearest(costs: Floats, lightest: int, count: int) -> int:
    """Return the index of the lowest of `count` entries of `costs`, except `lightest`; of ties, the first."""
    best = int(lightest == 0)
    threshold = math.inf
    for n in range(count):
        if costs[n] < threshold and n != lightest:
            best = n
            threshold = costs[n] - TIE_TOLERANCE * (1.0 + abs(costs[n]))
    return best
