"""Runnalls' criterion (Runnalls, 2007), for greedy merging and for merging by insertion."""

from typing import Any, NamedTuple

import numpy as np

from gmtrack._jit.decorators import inlined, inner, kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints, allocate_matrix, load, store
from gmtrack._jit.simd import LANE_COUNT, maximum
from gmtrack._jit.specialization import specialize, unrolled
from gmtrack._kernels.jitter import regularize_if_singular
from gmtrack._kernels.layout import MEAN, copy_component, get_dimension, get_entry_row
from gmtrack._kernels.linalg.cholesky import compute_log_normalizer, factorize
from gmtrack._kernels.reduction import greedy
from gmtrack._kernels.reduction.clusters import merge_labels
from gmtrack._kernels.reduction.greedy import LOG_NORM, WEIGHT
from gmtrack._kernels.reduction.ordering import TIE_TOLERANCE, sort_by_weight
from gmtrack._utils.arrays import Floats, Ints

# An increase below this fraction of a pair's weight is rounding error. Clamping it makes the lightest
# components merge first, as exact arithmetic would.
_MIN_RELATIVE_INCREASE = 1e-12
_STALE = greedy.RANK
"""The row that flags a cluster which has changed since its pair costs were computed."""


class RunnallsCriterion(NamedTuple):
    """Runnalls' bound on the KL divergence that a merge causes."""

    dim: int


@specialize(greedy.set_pair_costs, RunnallsCriterion, allocates=False)
def _set_runnalls_costs(criterion: Any, work: Floats, index: int, count: int, out: Floats) -> None:
    _set_merge_costs(criterion.dim, work, index, count, out)


@unrolled
def _set_merge_costs(d: int, work: Floats, index: int, count: int, out: Floats) -> None:
    """Set `out[j]` to the cost of merging components i = `index` and j < `count` of the working copy `work`.

    It is ½[(wᵢ + wⱼ) log|Σᵢⱼ| − wᵢ log|Σᵢ| − wⱼ log|Σⱼ|], where Σᵢⱼ is the merged pair's covariance. If
    `index` < `count`, its `LOG_NORM` is updated too.
    """
    merged = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    column = np.uint64(index)
    wi = work[WEIGHT, column]
    for start in range(0, count, LANE_COUNT):
        wj = load(work, (WEIGHT, start))
        inverse_total = 1.0 / (wi + wj)
        a = wi * inverse_total
        b = wj * inverse_total
        for i in range(d):
            precisions[i] = delta = load(work, (MEAN + i, start)) - work[MEAN + i, column]
            delta *= b
            for j in range(i + 1):
                row = np.uint64(get_entry_row(d, i, j))
                inflated = work[row, column] + delta * precisions[j]
                merged[i, j] = a * inflated + b * load(work, (row, start))
        factorize(merged, precisions)
        store(out, start, compute_log_normalizer(precisions))
    if index < count:  # merging a component with itself yields its own, up-to-date determinant
        work[LOG_NORM, column] = out[column]
    for start in range(0, count, LANE_COUNT):
        wj = load(work, (WEIGHT, start))
        log_norm = load(out, start)
        increase = wi * (log_norm - work[LOG_NORM, column]) + wj * (log_norm - load(work, (LOG_NORM, start)))
        store(out, start, 0.5 * maximum(_MIN_RELATIVE_INCREASE * (wi + wj), increase))


specialize(greedy.choose_pair, RunnallsCriterion, allocates=False)(greedy.choose_min_cost)


@specialize(greedy.merge_pair, RunnallsCriterion, allocates=False)
def _merge_by_moments(criterion: Any, work: Floats, target: int, removed: int) -> None:
    greedy.match_pair_moments(work, target, removed)


@inlined
def merge_by_runnalls(work: Floats, order: int, labels: Ints) -> None:
    """Call `merge_greedily` on `work` with Runnalls' criterion. No component may be singular."""
    greedy.merge_greedily(RunnallsCriterion(get_dimension(work)), work, order, labels)


@kernel
def reduce_by_runnalls(mixture: Floats, order: int, settings: Floats) -> Floats:
    """Return `mixture`, of more than `order` components, merged to that many. `settings` is unused."""
    ranked = sort_by_weight(mixture)
    labels = allocate_ints(ranked.shape[1])
    merge_by_runnalls(greedy.create_working_copy(regularize_if_singular(ranked)), order, labels)
    return merge_labels(ranked, labels, order)


@inner
def merge_by_insertion(
    source: Floats, weights: Floats, log_norms: Floats, indices: Ints, work: Floats
) -> None:
    """Merge `source` into M clusters, the first columns of a working copy `work` that has M + 1 columns.

    This takes O(NM) costs instead of O(N²). The first M of `indices` are the initial clusters, and the others
    are inserted one at a time. Of the M + 1, the pair of lowest Runnalls cost is merged. That is nearly
    always the incoming component and a cluster, so the costs between clusters are recomputed only when one of
    them appears to be the lowest.
    """
    d = get_dimension(work)
    order = incoming = work.shape[1] - 1
    costs = allocate_floats((order, order))
    bounds = allocate_floats(order)
    incoming_costs = allocate_floats(order)
    new_costs = allocate_floats(order)
    for m in range(order):
        _copy_source_component(source, weights, log_norms, indices[m], work, m)
        _set_merge_costs(d, work, m, m, new_costs)
        greedy.store_costs(costs, bounds, m, new_costs, m + 1)
    target, removed = greedy.find_cheapest_pair(costs, bounds, order)
    for n in range(order, len(indices)):
        _copy_source_component(source, weights, log_norms, indices[n], work, incoming)
        _set_merge_costs(d, work, incoming, order, incoming_costs)
        nearest = greedy.find_min_index(incoming_costs, order)
        threshold = incoming_costs[nearest] * (1.0 - TIE_TOLERANCE)
        while costs[removed, target] < threshold and (work[_STALE, target] or work[_STALE, removed]):
            _refresh_costs(work, target if work[_STALE, target] else removed, costs, bounds, new_costs)
            target, removed = greedy.find_cheapest_pair(costs, bounds, order)
        if costs[removed, target] < threshold:  # two clusters merge, and `incoming` takes the freed column
            greedy.match_pair_moments(work, target, removed)
            copy_component(work, incoming, work, removed)
            greedy.store_costs(costs, bounds, removed, incoming_costs, order)
            _refresh_costs(work, target, costs, bounds, new_costs)
            target, removed = greedy.find_cheapest_pair(costs, bounds, order)
        else:
            _merge_incoming(work, nearest, incoming, incoming_costs[nearest])


@leaf
def _copy_source_component(
    source: Floats, weights: Floats, log_norms: Floats, n: int, work: Floats, column: int
) -> None:
    """Copy component `n` of `source` to `column` of `work`.

    Every read may be a cache miss, so only the lower triangle is read.
    """
    d = get_dimension(source)
    for i in range(d):
        work[MEAN + i, column] = source[MEAN + i, n]
        for j in range(i + 1):
            row = get_entry_row(d, i, j)
            work[row, column] = work[get_entry_row(d, j, i), column] = source[row, n]
    work[WEIGHT, column] = weights[n]
    work[LOG_NORM, column] = log_norms[n]
    work[_STALE, column] = 0.0


@leaf
def _refresh_costs(work: Floats, cluster: int, costs: Floats, bounds: Floats, new_costs: Floats) -> None:
    """Recompute the pair costs of `cluster`, and clear its stale flag. `new_costs` is overwritten."""
    _set_merge_costs(get_dimension(work), work, cluster, len(bounds), new_costs)
    greedy.store_costs(costs, bounds, cluster, new_costs, len(bounds))
    work[_STALE, cluster] = 0.0


@leaf
def _merge_incoming(work: Floats, cluster: int, incoming: int, cost: float) -> None:
    """Merge `incoming` into `cluster`. Their `cost` gives the new log|2πΣ| without a factorization."""
    difference = work[LOG_NORM, incoming] - work[LOG_NORM, cluster]
    increase = 2.0 * cost + work[WEIGHT, incoming] * difference
    greedy.match_pair_moments(work, cluster, incoming)
    work[LOG_NORM, cluster] += increase / work[WEIGHT, cluster]
    work[_STALE, cluster] = 1.0
