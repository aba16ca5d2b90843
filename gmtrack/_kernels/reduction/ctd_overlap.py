"""The ISE and Cauchy–Schwarz costs of CTD, which consist of overlap integrals, and their barycenters."""

import math
from typing import Any, NamedTuple

import numpy as np

from gmtrack._jit.decorators import inner, kernel
from gmtrack._jit.memory import allocate_floats, allocate_ints, load, store, view
from gmtrack._jit.simd import LANE_COUNT, arange_lanes, broadcast, maximum, minimum, sum_lanes, where
from gmtrack._jit.specialization import specialize
from gmtrack._kernels.divergences.overlap import MAX_LOG, compute_log_self_overlaps, set_log_overlaps
from gmtrack._kernels.layout import MEAN, get_dimension
from gmtrack._kernels.linalg.elementary import exp, log
from gmtrack._kernels.optimize import gradients
from gmtrack._kernels.optimize.lbfgs import evaluate_objective, minimize_lbfgs
from gmtrack._kernels.reduction.ordering import TIE_TOLERANCE
from gmtrack._kernels.transport_plans import normalize_plan_by_cluster
from gmtrack._utils.arrays import Floats, Ints

_MAX_ITERATIONS = 200
_MAX_INFLATION = 10.0  # of the covariance of a cluster's dominant component


@kernel
def compute_overlap_costs(
    source: Floats, log_self_overlaps: Floats, centers: Floats, log_unit: float, is_cs: bool
) -> Floats:
    """Return the costs (M, N) from each component φ of `source` to each φ̃ of `centers`.

    With `is_cs` the cost is −log(∫φφ̃ / √(∫φ² ∫φ̃²)), and otherwise (∫φ² + ∫φ̃² − 2∫φφ̃) / exp(`log_unit`).
    `log_self_overlaps` (N,) is log ∫φ².
    """
    costs = np.empty((centers.shape[1], source.shape[1]))
    center_log_overlaps = compute_log_self_overlaps(centers)
    self_overlaps = allocate_floats(len(log_self_overlaps))
    for start in range(0, len(self_overlaps), LANE_COUNT):
        store(self_overlaps, start, exp(load(log_self_overlaps, start) - log_unit))
    for m in range(len(costs)):
        set_log_overlaps(source, centers, m, costs[m])
        center_overlap = math.exp(min(center_log_overlaps[m] - log_unit, MAX_LOG))
        for start in range(0, len(log_self_overlaps), LANE_COUNT):
            log_cross_overlap = load(costs, (m, start))
            if is_cs:
                cost = 0.5 * (load(log_self_overlaps, start) + center_log_overlaps[m]) - log_cross_overlap
            else:
                cost = load(self_overlaps, start) + center_overlap - 2.0 * exp(log_cross_overlap - log_unit)
            store(costs, (m, start), maximum(cost, 0.0))
    return costs


class ClusterCosts(NamedTuple):
    """The sum of all clusters' mean costs, up to constants: log ∫φ̃² − 2 E log ∫φφ̃, or ∫φ̃² − 2 E ∫φφ̃.

    Each cluster's entry of `log_units` is log ∫φ̃² at its origin, which gives its cost a curvature near 1.
    """

    source: Floats
    clusters: Ints
    masses: Floats
    chart: gradients.Chart
    log_units: Floats
    is_cs: bool


@specialize(evaluate_objective, ClusterCosts)
def _evaluate_cluster_costs(problem: Any, x: Floats, flat_gradient: Floats) -> float:
    """Return the objective of the `ClusterCosts` `problem` at `x` (P·M,), and set `flat_gradient`."""
    source, clusters, masses, chart, log_units, is_cs = problem
    d = get_dimension(source)
    center_count = len(log_units)
    shape = (gradients.count_coordinates(d), center_count)
    point = view(x, 0, shape)
    gradient = view(flat_gradient, 0, shape)
    derivatives = allocate_floats(shape)
    gradients.set_centers(chart, point)
    gradients.set_cluster_derivatives(source, clusters, masses, chart.centers, log_units, is_cs, derivatives)
    gradients.pull_back_derivatives(chart, point, derivatives, gradient)
    total = broadcast(0.0)
    for start in range(0, center_count, LANE_COUNT):
        log_self_overlap = broadcast(0.0)
        for i in range(d):
            log_self_overlap -= load(point, (gradients.get_tril_row(d, i, i), start))
        self_term = log_self_overlap if is_cs else exp(minimum(log_self_overlap, MAX_LOG))
        cost = self_term - 2.0 * load(derivatives, (0, start))
        total += where(arange_lanes(start) < center_count, cost, 0.0)
        for k in range(1, len(gradient)):
            store(gradient, (k, start), -2.0 * load(gradient, (k, start)))
        for i in range(d):
            row = gradients.get_tril_row(d, i, i)
            self_derivative = broadcast(1.0) if is_cs else self_term
            store(gradient, (row, start), load(gradient, (row, start)) - self_derivative)
    return float(sum_lanes(total))


@inner
def _inflate_dominant_components(
    source: Floats, log_self_overlaps: Floats, clusters: Ints, masses: Floats, merged: Floats
) -> Floats:
    """Return each cluster's dominant component, the one of highest mass · ∫φ², with an inflated covariance.

    That is the cluster's ISE barycenter if its other components are distant: for Σ̃ = sΣ the cost is
    stationary where (1 + s) / 2s = mass^(2 / (d + 2)). The weights are those of `merged`.
    """
    d = get_dimension(source)
    center_count = merged.shape[1]
    max_scores = allocate_floats(center_count)
    dominant_masses = allocate_floats(center_count)
    dominant_indices = allocate_ints(center_count)
    max_scores[:] = -math.inf
    dominant_masses[:] = 1.0
    dominant_indices[:] = 0
    for r in range(len(clusters)):
        for start in range(0, len(log_self_overlaps), LANE_COUNT):
            score = log(load(masses, (r, start)) + 1e-300) + load(log_self_overlaps, start)
            for n in range(start, min(start + LANE_COUNT, len(log_self_overlaps))):
                m = clusters[r, n]
                if score[n - start] > max_scores[m] + TIE_TOLERANCE:
                    max_scores[m] = score[n - start]
                    dominant_masses[m] = masses[r, n]
                    dominant_indices[m] = n
    inflated = merged.copy()
    for m in range(center_count):
        inflation = 1.0 / max(2.0 * dominant_masses[m] ** (2.0 / (d + 2)) - 1.0, 1.0 / _MAX_INFLATION)
        for row in range(MEAN, len(source)):
            inflated[row, m] = source[row, dominant_indices[m]] * (1.0 if row < MEAN + d else inflation)
    return inflated


@kernel
def compute_overlap_barycenters(
    source: Floats,
    log_self_overlaps: Floats,
    clusters: Ints,
    fractions: Floats,
    merged: Floats,
    centers: Floats,
    is_cs: bool,
    tolerance: float,
) -> Floats:
    """Return centers at a local minimum of each cluster's cost, to about the relative `tolerance`.

    L-BFGS starts from the best of three candidates: the cluster's moments (`merged`), its previous center
    (`centers`) and its inflated dominant component. Other arguments are as for `compute_overlap_costs`.
    """
    center_count = merged.shape[1]
    shape = (gradients.count_coordinates(get_dimension(source)), center_count)
    masses = normalize_plan_by_cluster(source, clusters, fractions, merged)
    derivatives = allocate_floats(shape)
    log_units = compute_log_self_overlaps(merged)
    min_costs = allocate_floats(center_count)
    min_costs[:] = math.inf
    origins = merged.copy()
    dominant = _inflate_dominant_components(source, log_self_overlaps, clusters, masses, merged)
    for candidates in (merged, centers, dominant):
        candidate_log_overlaps = compute_log_self_overlaps(candidates)
        gradients.set_cluster_derivatives(source, clusters, masses, candidates, log_units, is_cs, derivatives)
        for m in range(center_count):
            log_ratio = candidate_log_overlaps[m] - log_units[m]
            cost = (log_ratio if is_cs else math.exp(min(log_ratio, MAX_LOG))) - 2.0 * derivatives[0, m]
            if cost + TIE_TOLERANCE * abs(cost) < min_costs[m]:
                min_costs[m] = cost
                for row in range(MEAN, len(origins)):
                    origins[row, m] = candidates[row, m]
    chart = gradients.create_chart(origins)
    problem = ClusterCosts(source, clusters, masses, chart, compute_log_self_overlaps(origins), is_cs)
    x = minimize_lbfgs(problem, derivatives.size, math.sqrt(tolerance), _MAX_ITERATIONS)
    gradients.set_centers(chart, x.reshape(shape))
    return chart.centers
