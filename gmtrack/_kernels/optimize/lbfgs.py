"""Limited-memory BFGS. SciPy's overhead per iteration exceeds the time to evaluate these objectives."""

import math
from typing import Any

import numpy as np

from gmtrack._jit.decorators import inlined, leaf
from gmtrack._jit.memory import load, store
from gmtrack._jit.simd import LANE_COUNT, broadcast, max_lanes, maximum, sum_lanes
from gmtrack._utils.arrays import Floats

_HISTORY_SIZE = 12
_MAX_LINE_SEARCH_STEPS = 20
_MAX_STEP = 2.0  # in any one coordinate; problems scale theirs to about 1
# The Wolfe conditions.
_ARMIJO_FACTOR = 1e-4
_CURVATURE_FACTOR = 0.9
_ROUNDING_TOLERANCE = 1e-14


def evaluate_objective(problem: Any, x: Floats, gradient: Floats) -> float:
    """Return the objective of `problem` at `x`, and set `gradient`. Problem types specialize this."""
    raise NotImplementedError


@inlined
def minimize_lbfgs(problem: Any, size: int, tolerance: float, max_iterations: int) -> Floats:
    """Return the x (`size`,) at which L-BFGS, started from zero, stops on the objective of `problem`.

    It stops when no derivative exceeds `tolerance`, when a line search fails, or after `max_iterations`.
    """
    x = np.zeros(size)
    gradient = np.zeros(size)
    trial_x = np.zeros(size)
    trial_gradient = np.zeros(size)
    direction = np.zeros(size)
    s = np.empty((_HISTORY_SIZE, size))
    y = np.empty((_HISTORY_SIZE, size))
    terms = np.empty((2, _HISTORY_SIZE))
    pair_count = 0
    value = evaluate_objective(problem, x, gradient)
    for _ in range(max_iterations):
        if not _compute_max_norm(gradient) > tolerance:
            break
        _set_direction(gradient, s, y, terms, pair_count, direction)
        slope = _dot(gradient, direction)
        max_step = _MAX_STEP / _compute_max_norm(direction)
        step = min(1.0, max_step)
        low = 0.0
        high = math.inf
        for _ in range(_MAX_LINE_SEARCH_STEPS if slope < 0.0 else 0):
            _add_scaled(x, step, direction, trial_x)
            trial_value = evaluate_objective(problem, trial_x, trial_gradient)
            trial_slope = _dot(trial_gradient, direction)
            # Near the minimum only the gradients still show a decrease (after Hager and Zhang).
            is_flat = trial_value <= value + _ROUNDING_TOLERANCE * abs(value) and trial_slope <= -0.5 * slope
            if not (is_flat or trial_value <= value + _ARMIJO_FACTOR * step * slope):
                high = step
            elif step < max_step and trial_slope < _CURVATURE_FACTOR * slope:
                low = step
            else:
                break
            step = 0.5 * (low + high) if high < math.inf else min(2.0 * step, max_step)
        else:  # the line search failed
            break
        if trial_slope > slope:
            slot = pair_count % _HISTORY_SIZE
            _add_scaled(trial_x, -1.0, x, s[slot])
            _add_scaled(trial_gradient, -1.0, gradient, y[slot])
            terms[0, slot] = _dot(s[slot], y[slot])
            pair_count += 1
        _copy_vector(trial_x, x)
        _copy_vector(trial_gradient, gradient)
        value = trial_value
    return x


@leaf
def _set_direction(
    gradient: Floats, s: Floats, y: Floats, terms: Floats, pair_count: int, out: Floats
) -> None:
    """Set `out` to −H · `gradient` by the two-loop recursion, which starts from H = sᵀy / yᵀy.

    `s` and `y` are ring buffers of the changes of x and of the gradient, to which `pair_count` pairs have
    been written. `terms[0]` holds each sᵀy, and `terms[1]` is overwritten.
    """
    oldest = max(pair_count - _HISTORY_SIZE, 0)
    _copy_vector(gradient, out)
    for index in range(pair_count - 1, oldest - 1, -1):
        slot = index % _HISTORY_SIZE
        terms[1, slot] = _dot(s[slot], out) / terms[0, slot]
        _add_scaled(out, -terms[1, slot], y[slot], out)
    newest = (pair_count - 1) % _HISTORY_SIZE
    scale = terms[0, newest] / _dot(y[newest], y[newest]) if pair_count else 1.0
    for start in range(0, len(out), LANE_COUNT):
        store(out, start, -scale * load(out, start))
    for index in range(oldest, pair_count):
        slot = index % _HISTORY_SIZE
        _add_scaled(out, -terms[1, slot] - _dot(y[slot], out) / terms[0, slot], s[slot], out)


@leaf
def _copy_vector(source: Floats, out: Floats) -> None:
    for start in range(0, len(out), LANE_COUNT):
        store(out, start, load(source, start))


@leaf
def _add_scaled(a: Floats, scale: float, b: Floats, out: Floats) -> None:
    """Set `out` to `a` + `scale` · `b`."""
    for start in range(0, len(out), LANE_COUNT):
        store(out, start, load(a, start) + scale * load(b, start))


@leaf
def _dot(a: Floats, b: Floats) -> float:
    total = broadcast(0.0)
    for start in range(0, len(a), LANE_COUNT):
        total += load(a, start) * load(b, start)
    return float(sum_lanes(total))


@leaf
def _compute_max_norm(values: Floats) -> float:
    max_norm = broadcast(0.0)
    for start in range(0, len(values), LANE_COUNT):
        max_norm = maximum(max_norm, abs(load(values, start)))
    return float(max_lanes(max_norm))
