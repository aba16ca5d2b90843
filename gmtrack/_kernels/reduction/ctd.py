"""The majorization-minimization loop of CTD reduction (Zhang, Zhang and Chen, 2023).

It minimizes Σ πₙₘ c(n, m) − λ H(π) alternately over the transport plan π and over the centers. λ is `reg`,
and π is `clusters` and `fractions`, as the module `clusters` describes them.

The `cost` of `minimize_ctd` holds the source mixture. The loop runs compiled for a cost type that specializes
the hooks `compute_transport_plan` and `compute_barycenters`, and as plain Python (`minimize_ctd.py_func`) for
an object that has methods of those names.
"""

import math
from typing import Any

import numpy as np

from gmtrack._jit.decorators import inlined, kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints, load, load_or, store
from gmtrack._jit.simd import (
    LANE_COUNT,
    SimdMask,
    SimdVector,
    arange_lanes,
    broadcast,
    minimum,
    sum_lanes,
    where,
)
from gmtrack._kernels.linalg.elementary import exp, log
from gmtrack._kernels.reduction.ordering import TIE_TOLERANCE, find_highest_score
from gmtrack._utils.arrays import Floats, Ints

_MIN_OCCUPANCY = 1e-12  # a cluster whose fractions sum to less than this is empty


def compute_transport_plan(cost: Any, centers: Floats, clusters: Ints, fractions: Floats) -> Any:
    """Set the optimal plan to `centers` under `cost`, and return what `set_optimal_plan` returns."""
    return cost.compute_transport_plan(clusters, fractions)


def compute_barycenters(cost: Any, centers: Floats, clusters: Ints, fractions: Floats) -> Any:
    """Return new centers for the plan, each with its cluster's weight and no higher cost than `centers`."""
    return cost.compute_barycenters(clusters, fractions)


@inlined
def minimize_ctd(
    cost: Any,
    centers: Floats,
    clusters: Ints,
    fractions: Floats,
    previous: float,
    tolerance: float,
    max_iterations: int,
) -> tuple[Floats, bool]:
    """Return the improved `centers` and whether they converged, and set the plan that they come from.

    `previous` is the objective at `centers`, or ∞ if unknown. The loop has converged when the objective falls
    by at most `tolerance` times Σπc.
    """
    for _ in range(max_iterations):
        objective, transport_cost = compute_transport_plan(cost, centers, clusters, fractions)
        centers = compute_barycenters(cost, centers, clusters, fractions)
        if previous - objective <= tolerance * abs(transport_cost):
            return centers, True
        previous = objective
    return centers, False


@leaf
def is_lower_cost(cost: SimdVector, min_cost: SimdVector) -> SimdMask:
    """Return where `cost` is below `min_cost` by over `TIE_TOLERANCE`, so a tie keeps the earlier center."""
    return cost + TIE_TOLERANCE * abs(cost) < min_cost


@kernel
def set_optimal_plan(
    costs: Floats, source: Floats, weights: Floats, reg: float, clusters: Ints, fractions: Floats
) -> tuple[float, float]:
    """Set the optimal plan for `costs` (M, N): πₙₘ = wₙ softmaxₘ(−cₙₘ / λ), or the cheapest m at λ = 0.

    Returns:
        The objective Σπc − λH(π), and Σπc of the hard plan.
    """
    center_count, component_count = costs.shape
    min_costs = allocate_floats(component_count)
    labels = allocate_ints(component_count)
    for start in range(0, component_count, LANE_COUNT):
        min_cost = broadcast(math.inf)
        label = broadcast(0.0)
        for m in range(center_count):
            cost = load(costs, (m, start))
            label = where(is_lower_cost(cost, min_cost), m, label)
            min_cost = where(is_lower_cost(cost, min_cost), cost, min_cost)
        store(min_costs, start, min_cost)
        store(labels, start, label)
    transport_cost = set_hard_plan(min_costs, labels, weights, clusters, fractions)
    correction = _set_soft_plan(costs, min_costs, weights, reg, clusters, fractions) if reg > 0.0 else 0.0
    work = allocate_floats((2, center_count))
    fill_empty_clusters(source, weights, min_costs, labels, clusters, fractions, work)
    return transport_cost + correction, transport_cost


@leaf
def set_hard_plan(costs: Floats, labels: Ints, weights: Floats, clusters: Ints, fractions: Floats) -> float:
    """Set the plan that assigns each component to its entry in `labels`, at `costs` (N,), and return Σπc."""
    transport_cost = broadcast(0.0)
    for start in range(0, len(weights), LANE_COUNT):
        transport_cost += load(weights, start) * load(costs, start)
        store(clusters, (0, start), load(labels, start))
        store(fractions, (0, start), 1.0)
    return float(sum_lanes(transport_cost))


@leaf
def _set_soft_plan(
    costs: Floats, min_costs: Floats, weights: Floats, reg: float, clusters: Ints, fractions: Floats
) -> float:
    """Set `fractions` to softmax(−`costs` / `reg`), and return the objective minus that of the hard plan."""
    center_count, component_count = costs.shape
    correction = broadcast(0.0)
    for start in range(0, component_count, LANE_COUNT):
        total = broadcast(0.0)
        for m in range(center_count):
            fraction = exp(minimum((load(min_costs, start) - load(costs, (m, start))) / reg, 0.0))
            total += fraction
            store(clusters, (m, start), m)
            store(fractions, (m, start), fraction)
        for m in range(center_count):
            store(fractions, (m, start), load(fractions, (m, start)) / total)
        weight = load_or(weights, start, 1.0)
        term = reg * weight * (log(weight / total) - 1.0)
        correction += where(arange_lanes(start) < component_count, term, 0.0)
    return float(sum_lanes(correction))


@leaf
def fill_empty_clusters(
    source: Floats,
    weights: Floats,
    min_costs: Floats,
    labels: Ints,
    clusters: Ints,
    fractions: Floats,
    work: Floats,
) -> None:
    """Move to each empty cluster the component of highest weighted cost that is not alone in its cluster.

    The plan and `labels` are updated. `work` (2, M) and `min_costs` are overwritten.
    """
    occupancy = work[0]
    sizes = work[1]
    for start in range(0, len(occupancy), LANE_COUNT):
        store(occupancy, start, 0.0)
        store(sizes, start, 0.0)
    for r in range(clusters.shape[0]):
        for n in range(clusters.shape[1]):
            occupancy[np.uint64(clusters[r, n])] += fractions[r, n]
    has_scores = False
    for m in range(len(occupancy)):
        if occupancy[m] >= _MIN_OCCUPANCY:
            continue
        for n in range(0 if has_scores else len(weights)):
            sizes[labels[n]] += 1.0
            min_costs[n] = weights[n] * max(min_costs[n], 0.0)
        has_scores = True
        for n in range(len(weights)):
            min_costs[n] = min_costs[n] if sizes[labels[n]] > 1.0 else -1.0
        moved = find_highest_score(source, min_costs)
        donor = labels[moved]
        labels[moved] = m
        sizes[donor] -= 1.0
        sizes[m] += 1.0
        for r in range(clusters.shape[0]):  # swapping two fractions preserves the entropy
            cluster = clusters[r, moved]
            clusters[r, moved] = m if cluster == donor else donor if cluster == m else cluster
