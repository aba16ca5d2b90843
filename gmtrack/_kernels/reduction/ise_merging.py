"""Merging by the integrated squared error (ISE): Williams' greedy method, and GMRC's reassignment.

Throughout, p is the original mixture, q the reduced one, and φₙ a component of q. Overlap integrals are
divided by exp(`log_unit`), so that they do not overflow.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints, load, store
from gmtrack._jit.simd import LANE_COUNT, count_lanes
from gmtrack._jit.specialization import specialize
from gmtrack._kernels.divergences.overlap import (
    compute_log_inner_product,
    compute_log_self_overlaps,
    sum_overlaps,
)
from gmtrack._kernels.jitter import regularize_if_singular
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    MODE,
    ORIGIN,
    copy_component,
    extract_columns,
    get_dimension,
    get_entry_row,
    normalize_span,
)
from gmtrack._kernels.reduction import greedy
from gmtrack._kernels.reduction.clusters import MIN_WEIGHT, merge_labels
from gmtrack._kernels.reduction.greedy import DELETED, WEIGHT
from gmtrack._kernels.reduction.ordering import sort_by_weight
from gmtrack._utils.arrays import Floats, Ints

_ISE_TOLERANCE = 1e-13
"""Changes of the ISE that differ by less than this fraction of ∫q² are tied."""
# The rows of `pairs` that hold ∫pg and ∫qg.
_P_OVERLAP = MODE
_Q_OVERLAP = ORIGIN
_MIN_REMAINING_FRACTION = 1e-4  # of the weight after a deletion; below it, the ISE is mostly rounding error


@inner
def _copy_with_linear_weights(mixture: Floats) -> Floats:
    """Return a copy of `mixture` with linear weights of at least `MIN_WEIGHT` instead of log-weights."""
    out = mixture.copy()
    for n in range(out.shape[1]):
        out[WEIGHT, n] = max(math.exp(mixture[LOG_WEIGHT, n]), MIN_WEIGHT)
    return out


@leaf
def _set_trial_merges(work: Floats, index: int, out: Floats) -> None:
    """Set component n of `out` to the moment-matched merge of components n and `index` of `work`.

    Both have linear weights.
    """
    d = get_dimension(work)
    column = np.uint64(index)
    for start in range(0, out.shape[1], LANE_COUNT):
        total = load(work, (WEIGHT, start)) + work[WEIGHT, column]
        a = load(work, (WEIGHT, start)) / total
        b = work[WEIGHT, column] / total
        store(out, (WEIGHT, start), total)
        for i in range(d):
            delta = work[MEAN + i, column] - load(work, (MEAN + i, start))
            store(out, (MEAN + i, start), load(work, (MEAN + i, start)) + b * delta)
            for j in range(i + 1):
                scatter = delta * (work[MEAN + j, column] - load(work, (MEAN + j, start)))
                row = np.uint64(get_entry_row(d, i, j))
                covariance = a * (load(work, (row, start)) + b * scatter) + b * work[row, column]
                store(out, (row, start), covariance)
                store(out, (get_entry_row(d, j, i), start), covariance)


class WilliamsCriterion(NamedTuple):
    """Chooses the merge or deletion that leaves the lowest ISE from p (Williams and Maybeck, 2006).

    Let the weights of q sum to 1/s, so that the ISE is ∫(p − sq)². Merging i and j into g subtracts
    Δ = wᵢφᵢ + wⱼφⱼ − (wᵢ + wⱼ)g from q, and so adds 2s∫pΔ + s²(∫Δ² − 2∫qΔ). The greedy loop caches ∫Δ² as
    each pair's cost. With the cache in `pairs`, that makes the reduction O(N³) instead of O(N⁴).

    Attributes:
        original: p, with linear weights.
        pairs: A column for each pair, with g, ∫pg and ∫qg.
        active_count: (1,) the number of components of q.
        log_unit: The logarithm of the overlaps' unit.
    """

    original: Floats
    pairs: Floats
    active_count: Ints
    log_unit: float


@leaf
def _get_pair_column(i: int, j: int) -> int:
    """Return the column of `pairs` for two different components `i` and `j`."""
    return max(i, j) * (max(i, j) - 1) // 2 + min(i, j)


@specialize(greedy.set_pair_costs, WilliamsCriterion)
def _set_williams_costs(criterion: Any, work: Floats, index: int, count: int, out: Floats) -> None:
    """Set `out[n]` to ∫Δ² for the pair (`index`, n), and cache that pair in `criterion.pairs`."""
    original, pairs, active_count, log_unit = criterion
    original_count = original.shape[1]
    merged = allocate_floats((len(work), count))
    cross_overlaps = allocate_floats(count)
    overlaps = allocate_floats(original_count)
    _set_trial_merges(work, index, merged)
    merged_log_overlaps = compute_log_self_overlaps(merged)
    log_self_overlaps = compute_log_self_overlaps(work)
    sum_overlaps(work, count, work, index, log_unit, cross_overlaps)
    wi = work[WEIGHT, index]
    for n in range(count):
        merged[_P_OVERLAP, n] = sum_overlaps(original, original_count, merged, n, log_unit, overlaps)
        merged[_Q_OVERLAP, n] = sum_overlaps(work, active_count[0], merged, n, log_unit, overlaps)
        wj = work[WEIGHT, n]
        total = merged[WEIGHT, n]
        out[n] = (
            wi * (wi * math.exp(log_self_overlaps[index] - log_unit) + 2.0 * wj * cross_overlaps[n])
            + wj * wj * math.exp(log_self_overlaps[n] - log_unit)
            + total * total * math.exp(merged_log_overlaps[n] - log_unit)
            - 2.0 * total * (wi * overlaps[index] + wj * overlaps[n])
        )
        if n != index:
            copy_component(merged, n, pairs, _get_pair_column(index, n))


@specialize(greedy.choose_pair, WilliamsCriterion)
def _choose_pair(criterion: Any, work: Floats, costs: Floats, bounds: Floats, count: int) -> tuple[int, int]:
    """Return the merge or deletion among the `count` components of `work` that increases the ISE least."""
    original, pairs, _, log_unit = criterion
    original_count = original.shape[1]
    overlaps = allocate_floats(original_count)
    p_terms = allocate_floats(count)  # wₙ ∫pφₙ
    q_terms = allocate_floats(count)  # wₙ ∫qφₙ
    self_terms = allocate_floats(count)  # wₙ² ∫φₙ²
    total = pq = qq = 0.0
    for n in range(count):
        weight = work[WEIGHT, n]
        p_terms[n] = weight * sum_overlaps(original, original_count, work, n, log_unit, overlaps)
        q_terms[n] = weight * sum_overlaps(work, count, work, n, log_unit, overlaps)
        self_terms[n] = weight * weight * overlaps[n]
        total += weight
        pq += p_terms[n]
        qq += q_terms[n]
    s = 1.0 / total
    tolerance = _ISE_TOLERANCE * s * s * qq
    target, removed, threshold = _find_best_merge(pairs, costs, p_terms, q_terms, s, tolerance)
    for n in range(count):  # after a deletion, the normalizer t replaces s
        remaining = total - work[WEIGHT, n]
        t = 1.0 / remaining
        new_qq = qq - 2.0 * q_terms[n] + self_terms[n]
        increase = t * (t * new_qq - 2.0 * (pq - p_terms[n])) - s * (s * qq - 2.0 * pq)
        if increase < threshold and remaining > _MIN_REMAINING_FRACTION * total:
            target = DELETED
            removed = n
            threshold = increase - tolerance
    return target, removed


@leaf
def _find_best_merge(
    pairs: Floats, costs: Floats, p_terms: Floats, q_terms: Floats, s: float, tolerance: float
) -> tuple[int, int, float]:
    """Return the first pair of lowest increase in the ISE, and that increase minus `tolerance`."""
    target = 0
    removed = 1
    threshold = math.inf
    for i in range(len(p_terms)):
        for start in range(0, i, LANE_COUNT):
            column = _get_pair_column(i, start)
            weight = load(pairs, (WEIGHT, column))
            p_change = p_terms[i] + load(p_terms, start) - weight * load(pairs, (_P_OVERLAP, column))
            q_change = q_terms[i] + load(q_terms, start) - weight * load(pairs, (_Q_OVERLAP, column))
            increase = s * (2.0 * p_change + s * (load(costs, (i, start)) - 2.0 * q_change))
            for n in range(min(LANE_COUNT, i - start) if count_lanes(increase < threshold) else 0):
                if increase[n] < threshold:
                    target = start + n
                    removed = i
                    threshold = increase[n] - tolerance
    return target, removed, threshold


@specialize(greedy.merge_pair, WilliamsCriterion)
def _merge_or_delete(criterion: Any, work: Floats, target: int, removed: int) -> None:
    """Merge component `removed` into `target`, or delete it, and update each pair's ∫qg."""
    _, pairs, active_count, log_unit = criterion
    active_count[0] -= 1
    last = active_count[0]
    for n in range(last if removed < last else 0):  # the loop moves the last component to `removed`
        if n != removed:
            copy_component(pairs, _get_pair_column(last, n), pairs, _get_pair_column(removed, n))
    pair_count = last * (last - 1) // 2
    _update_q_overlaps(pairs, pair_count, work, removed, -1.0, log_unit)
    if target != DELETED:
        _update_q_overlaps(pairs, pair_count, work, target, -1.0, log_unit)
        greedy.match_pair_moments(work, target, removed)
        _update_q_overlaps(pairs, pair_count, work, target, 1.0, log_unit)


@inner
def _update_q_overlaps(pairs: Floats, count: int, work: Floats, n: int, sign: float, log_unit: float) -> None:
    """Add `sign` · wₙ ∫φₙg to ∫qg in the first `count` columns of `pairs`, for component `n` of `work`."""
    overlaps = allocate_floats(count)
    sum_overlaps(pairs, count, work, n, log_unit, overlaps)
    for start in range(0, count, LANE_COUNT):
        change = sign * work[WEIGHT, n] * load(overlaps, start)
        store(pairs, (_Q_OVERLAP, start), load(pairs, (_Q_OVERLAP, start)) + change)


@kernel
def reduce_by_williams(mixture: Floats, order: int) -> Floats:
    """Return `mixture` reduced to `order` components by the merges and deletions of `WilliamsCriterion`."""
    ranked = sort_by_weight(mixture)
    source = regularize_if_singular(ranked)
    original_count = source.shape[1]
    log_self_overlaps = compute_log_self_overlaps(source)
    log_unit = -math.inf
    for n in range(original_count):
        log_unit = max(log_unit, log_self_overlaps[n])
    pairs = np.empty((len(source), original_count * (original_count - 1) // 2))
    active_count = allocate_ints(1)
    active_count[0] = original_count
    labels = allocate_ints(original_count)
    criterion = WilliamsCriterion(_copy_with_linear_weights(source), pairs, active_count, log_unit)
    greedy.merge_greedily(criterion, greedy.create_working_copy(source), order, labels)
    has_deleted = False
    for n in range(original_count):  # the deleted components form one extra cluster
        has_deleted |= labels[n] == DELETED
        labels[n] = order if labels[n] == DELETED else labels[n]
    reduced = extract_columns(merge_labels(ranked, labels, order + has_deleted), 0, order)
    normalize_span(reduced, 0, order)
    return reduced


@kernel
def reassign_by_ise(mixture: Floats, labels: Ints, cluster_count: int) -> None:
    """Move each component of `mixture` in turn to the cluster that gives the lowest normalized ISE.

    This is GMRC's clustering stage (Schieferdecker and Huber, 2009). `labels` (N,) is updated in place, and
    none of the `cluster_count` clusters becomes empty.
    """
    original = _copy_with_linear_weights(mixture)
    log_unit = compute_log_inner_product(mixture, mixture)
    similarities = allocate_floats(cluster_count)
    sizes = np.zeros(cluster_count, np.int64)
    for n in range(len(labels)):
        sizes[labels[n]] += 1
    for n in range(len(labels)):
        current = best = labels[n]
        if sizes[current] == 1:
            continue
        labels[n] = cluster_count
        clusters = _copy_with_linear_weights(merge_labels(mixture, labels, cluster_count + 1))
        _set_similarities(original, clusters, log_unit, similarities)
        for m in range(cluster_count):
            best = m if similarities[m] > similarities[best] + _ISE_TOLERANCE else best
        labels[n] = best
        sizes[current] -= 1
        sizes[best] += 1


@inner
def _set_similarities(original: Floats, clusters: Floats, log_unit: float, out: Floats) -> None:
    """Set `out[m]` to ∫pq / (∫p² + ∫q²), for q = `clusters` with its last component merged into the m-th.

    p is `original`, and ∫p² = exp(`log_unit`). The normalized ISE is 1 − 2 out[m].
    """
    component_count = original.shape[1]
    cluster_count = len(out)
    merged = allocate_floats((len(clusters), cluster_count))
    _set_trial_merges(clusters, cluster_count, merged)
    log_self_overlaps = compute_log_self_overlaps(merged)
    overlaps = allocate_floats(component_count)
    pq_changes = allocate_floats(cluster_count)
    qq_changes = allocate_floats(cluster_count)
    pq = qq = 0.0
    for m in range(cluster_count):
        old_weight = clusters[WEIGHT, m]
        new_weight = merged[WEIGHT, m]
        old_p = sum_overlaps(original, component_count, clusters, m, log_unit, overlaps)
        new_p = sum_overlaps(original, component_count, merged, m, log_unit, overlaps)
        pq += old_weight * old_p
        pq_changes[m] = new_weight * new_p - old_weight * old_p
        old_q = sum_overlaps(clusters, cluster_count, clusters, m, log_unit, overlaps)
        qq += old_weight * old_q
        qq_changes[m] = -old_weight * (2.0 * old_q - old_weight * overlaps[m])
        new_q = sum_overlaps(clusters, cluster_count, merged, m, log_unit, overlaps)
        self_overlap = math.exp(log_self_overlaps[m] - log_unit)
        qq_changes[m] += new_weight * (2.0 * (new_q - old_weight * overlaps[m]) + new_weight * self_overlap)
    for m in range(cluster_count):
        out[m] = (pq + pq_changes[m]) / (1.0 + qq + qq_changes[m])
