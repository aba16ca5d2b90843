"""Hard CTD under the KL cost: its hooks for `minimize_ctd`, and its O(NM) initialization.

Throughout, `log_norms` (N,) is log|2πΣ| and `inverses` (d, d, N) is Σ⁻¹, as `kl_cost.set_inverses` sets them.
"""

import math
from typing import Any, NamedTuple

from gmtrack._jit.decorators import inlined, kernel
from gmtrack._jit.memory import allocate_floats, allocate_ints, load, load_or, store, view_record
from gmtrack._jit.records import define_record
from gmtrack._jit.simd import LANE_COUNT, broadcast, sum_lanes, where
from gmtrack._jit.specialization import specialize, unrolled
from gmtrack._kernels.divergences.kl_cost import compute_kl_vector, set_inverses, set_log_normalizers
from gmtrack._kernels.jitter import add_jitter, compute_default_jitter
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, extract_columns, find_max_log_weight, get_dimension
from gmtrack._kernels.linalg.elementary import exp, log
from gmtrack._kernels.reduction import ctd
from gmtrack._kernels.reduction.clusters import (
    collapse_mixture,
    merge_clusters,
    merge_labels,
    set_relative_weights,
)
from gmtrack._kernels.reduction.farthest_first import cluster_farthest_first
from gmtrack._kernels.reduction.greedy import WEIGHT, create_working_copy
from gmtrack._kernels.reduction.ordering import rank_components
from gmtrack._kernels.reduction.runnalls import merge_by_insertion, merge_by_runnalls
from gmtrack._kernels.weights import remove_zero_weights
from gmtrack._utils.arrays import Floats, Ints

CTD_SETTINGS = define_record(tolerance=float, max_iterations=int)
"""The `settings` of `reduce_by_ctd`."""

_MAX_SEEDING_DIMENSION = 4  # above it, the seeds needed to match Runnalls' objective take as long as Runnalls


class KLCost(NamedTuple):
    """The cost KL(component of `source` ‖ center). `weights` (N,) are the source's relative weights."""

    source: Floats
    weights: Floats
    log_norms: Floats


@unrolled
def assign_nearest_centers(
    d: int,
    source: Floats,
    log_norms: Floats,
    centers: Floats,
    inverses: Floats,
    center_log_norms: Floats,
    min_costs: Floats,
    labels: Ints,
) -> None:
    """Set `labels` and `min_costs` (N,) to the nearest of `centers` by KL, for each component of `source`.

    `inverses` are those of `centers`. No (M, N) cost matrix is stored.
    """
    for start in range(0, len(labels), LANE_COUNT):
        min_cost = broadcast(math.inf)
        label = broadcast(0.0)
        for m in range(centers.shape[1]):
            cost = compute_kl_vector(d, source, log_norms, start, centers, inverses, center_log_norms[m], m)
            is_lower = ctd.is_lower_cost(cost, min_cost)
            min_cost = where(is_lower, cost, min_cost)
            label = where(is_lower, m, label)
        store(min_costs, start, min_cost)
        store(labels, start, label)


@specialize(ctd.compute_transport_plan, KLCost)
def _compute_kl_plan(cost: Any, centers: Floats, clusters: Ints, fractions: Floats) -> tuple[float, float]:
    """Set the hard plan that assigns each component to the nearest of `centers`, and return Σπc twice."""
    source, weights, log_norms = cost
    d = get_dimension(source)
    center_count = centers.shape[1]
    inverses = allocate_floats((d, d, center_count))
    center_log_norms = allocate_floats(center_count)
    min_costs = allocate_floats(len(weights))
    labels = allocate_ints(len(weights))
    set_inverses(d, centers, inverses, center_log_norms)
    assign_nearest_centers(d, source, log_norms, centers, inverses, center_log_norms, min_costs, labels)
    transport_cost = ctd.set_hard_plan(min_costs, labels, weights, clusters, fractions)
    work = allocate_floats((2, center_count))
    ctd.fill_empty_clusters(source, weights, min_costs, labels, clusters, fractions, work)
    return transport_cost, transport_cost


@specialize(ctd.compute_barycenters, KLCost)
def _compute_kl_barycenters(cost: Any, centers: Floats, clusters: Ints, fractions: Floats) -> Floats:
    """Return the moment-matched clusters of the plan, which minimize the KL cost."""
    return merge_clusters(cost.source, clusters, fractions, centers.shape[1])


@inlined
def _create_initial_centers(
    source: Floats, weights: Floats, inverses: Floats, log_norms: Floats, order: int
) -> Floats:
    """Return at most `order` initial centers for `source`, whose relative weights are `weights`.

    In low dimensions they are farthest-first clusters, merged by Runnalls' method. In high dimensions the
    nearest seed predicts the merge cost poorly, so each component is assigned by Runnalls' cost itself.
    """
    d = get_dimension(source)
    if d > _MAX_SEEDING_DIMENSION:
        work = allocate_floats((len(source), order + 1))
        merge_by_insertion(source, weights, log_norms, rank_components(source), work)
        return _extract_centers(work, order, find_max_log_weight(source, 0, len(weights)))
    # More seeds give better initial centers, and take longer.
    max_seed_count = max(order * 7 // 4, order + 4) + (len(weights) >= 8 * order)
    labels = allocate_ints(len(weights))
    seed_count = cluster_farthest_first(d, source, weights, inverses, log_norms, max_seed_count, labels)
    merged = merge_labels(source, labels, seed_count)
    work = create_working_copy(merged)
    merge_by_runnalls(work, order, labels[:seed_count])
    return _extract_centers(work, min(seed_count, order), find_max_log_weight(merged, 0, seed_count))


@kernel
def _extract_centers(work: Floats, count: int, max_log_weight: float) -> Floats:
    """Return the first `count` components of the working copy `work` as a mixture.

    Its weights are relative to exp(`max_log_weight`).
    """
    centers = extract_columns(work, 0, count)
    for m in range(0, count, LANE_COUNT):
        for row in range(MEAN):
            store(centers, (row, m), 0.0)
        store(centers, (LOG_WEIGHT, m), log(load_or(work, (WEIGHT, m), 1.0)) + max_log_weight)
    return centers


@kernel
def compute_matched_objective(source: Floats, weights: Floats, log_norms: Floats, centers: Floats) -> float:
    """Return Σπc = ½[Σ w̃ log|Σ̃| − Σ w log|Σ|] for any plan from `source` whose barycenters are `centers`.

    It is in the scale of the relative `weights`.
    """
    center_log_norms = allocate_floats(centers.shape[1])
    set_log_normalizers(get_dimension(centers), centers, center_log_norms)
    max_log_weight = find_max_log_weight(source, 0, source.shape[1])
    total = broadcast(0.0)
    for m in range(0, len(center_log_norms), LANE_COUNT):
        weight = exp(load_or(centers, (LOG_WEIGHT, m), -math.inf) - max_log_weight)
        total += weight * load(center_log_norms, m)
    for n in range(0, len(weights), LANE_COUNT):
        total -= load(weights, n) * load(log_norms, n)
    return float(0.5 * sum_lanes(total))


@kernel
def reduce_by_ctd(mixture: Floats, order: int, settings: Floats) -> Floats:
    """Return `mixture` reduced to at most `order` components by hard CTD under the KL cost.

    `settings` is a `CTD_SETTINGS` record. With `max_iterations` of 0, the result is the initial centers.
    """
    source = original = remove_zero_weights(mixture)
    component_count = source.shape[1]
    if component_count <= order:
        return source
    if order == 1:
        return collapse_mixture(source)
    d = get_dimension(source)
    # Only farthest-first seeding needs the inverses.
    inverses = allocate_floats((d, d, 0 if d > _MAX_SEEDING_DIMENSION else component_count))
    log_norms = allocate_floats(component_count)
    is_singular = set_inverses(d, source, inverses, log_norms)
    if is_singular:
        source = add_jitter(source, compute_default_jitter(source))
        set_inverses(d, source, inverses, log_norms)
    weights = allocate_floats(component_count)
    set_relative_weights(source, weights)
    centers = _create_initial_centers(source, weights, inverses, log_norms, order)
    objective = compute_matched_objective(source, weights, log_norms, centers)
    clusters = allocate_ints((1, component_count))
    fractions = allocate_floats((1, component_count))
    options = view_record(settings, 0, CTD_SETTINGS)
    tolerance, max_iterations = options.tolerance, options.max_iterations
    cost = KLCost(source, weights, log_norms)
    centers, _ = ctd.minimize_ctd(cost, centers, clusters, fractions, objective, tolerance, max_iterations)
    if is_singular and max_iterations:
        return merge_clusters(original, clusters, fractions, centers.shape[1])
    return centers
