"""Minimizing the integrated squared error (ISE) over all parameters of a reduced mixture.

∫(p − q)² = ∫q² − 2∫pq + a constant. With q = Σ wₘφₘ, its gradient with respect to the parameters of φₘ is
that of 2wₘ ∫(q − p)φₘ with q held fixed (Williams and Maybeck, 2006).
"""

import math
from typing import Any, NamedTuple

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import allocate_floats, load, load_or, store, view
from gmtrack._jit.simd import LANE_COUNT, broadcast, sum_lanes
from gmtrack._jit.specialization import specialize
from gmtrack._kernels.divergences.overlap import compute_log_inner_product, compute_log_self_overlaps
from gmtrack._kernels.layout import LOG_WEIGHT, get_dimension, normalize_span
from gmtrack._kernels.linalg.elementary import exp
from gmtrack._kernels.optimize import gradients
from gmtrack._kernels.optimize.lbfgs import evaluate_objective, minimize_lbfgs
from gmtrack._utils.arrays import Floats

_MAX_SCALE = 30.0  # more would allow a low-weight center too long a step


class SquaredError(NamedTuple):
    """The objective (∫q² − 2∫pq) / exp(`log_unit`), for p = `source` and q = `chart.centers`.

    `scales` (M,) give each center's coordinates a curvature near 1.
    """

    source: Floats
    chart: gradients.Chart
    scales: Floats
    log_unit: float


@leaf
def _set_scaled_centers(chart: gradients.Chart, scales: Floats, x: Floats, point: Floats) -> None:
    """Set `point` (P, M) to `x` times `scales`, and move the centers of `chart` and their weights to it."""
    scaled = view(x, 0, point.shape)
    for start in range(0, len(scales), LANE_COUNT):
        for k in range(len(point)):
            store(point, (k, start), load(scaled, (k, start)) * load(scales, start))
        log_weight = load(chart.origins, (LOG_WEIGHT, start)) + load(point, (0, start))
        store(chart.centers, (LOG_WEIGHT, start), log_weight)
    normalize_span(chart.centers, 0, len(scales))
    gradients.set_centers(chart, point)


@specialize(evaluate_objective, SquaredError)
def _evaluate_squared_error(problem: Any, x: Floats, flat_gradient: Floats) -> float:
    """Return the objective of the `SquaredError` `problem` at `x` (P·M,), and set `flat_gradient`."""
    source, chart, scales, log_unit = problem
    center_count = len(scales)
    shape = (len(x) // center_count, center_count)
    point = allocate_floats(shape)
    cross = allocate_floats(shape)  # the derivatives of ∫pφₘ
    residual = allocate_floats(shape)  # the derivatives of ∫(q − p)φₘ
    gradient = view(flat_gradient, 0, shape)
    _set_scaled_centers(chart, scales, x, point)
    gradients.set_mixture_derivatives(source, chart.centers, log_unit, cross)
    gradients.set_mixture_derivatives(chart.centers, chart.centers, log_unit, residual)
    total = mean_residual = broadcast(0.0)
    for start in range(0, center_count, LANE_COUNT):
        for k in range(len(point)):
            store(residual, (k, start), load(residual, (k, start)) - load(cross, (k, start)))
        weight = exp(load_or(chart.centers, (LOG_WEIGHT, start), -math.inf))
        total += weight * (load(residual, (0, start)) - load(cross, (0, start)))
        mean_residual += weight * load(residual, (0, start))
    gradients.pull_back_derivatives(chart, point, residual, gradient)
    for start in range(0, center_count, LANE_COUNT):
        # The weights are a softmax of their coordinates.
        store(gradient, (0, start), load(residual, (0, start)) - sum_lanes(mean_residual))
        factor = 2.0 * exp(load(chart.centers, (LOG_WEIGHT, start))) * load(scales, start)
        for k in range(len(point)):
            store(gradient, (k, start), factor * load(gradient, (k, start)))
    return float(sum_lanes(total))


@kernel
def minimize_ise(source: Floats, initial: Floats, tolerance: float, max_iterations: int) -> Floats:
    """Return the mixture at which L-BFGS, from the mixture `initial`, stops on the ISE from `source`.

    No component of either may be singular. `tolerance` and `max_iterations` are those of `minimize_lbfgs`.
    """
    center_count = initial.shape[1]
    chart = gradients.create_chart(initial)
    log_unit = compute_log_inner_product(initial, initial)
    scales = compute_log_self_overlaps(initial)
    for m in range(center_count):
        scales[m] = min(math.exp(0.5 * (log_unit - scales[m]) - initial[LOG_WEIGHT, m]), _MAX_SCALE)
    point = allocate_floats((gradients.count_coordinates(get_dimension(source)), center_count))
    x = minimize_lbfgs(SquaredError(source, chart, scales, log_unit), point.size, tolerance, max_iterations)
    _set_scaled_centers(chart, scales, x, point)
    return chart.centers
