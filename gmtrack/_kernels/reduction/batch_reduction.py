"""Applying a reducer's kernel to each mixture of a batch."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.function_pointers import ARRAY_2D, FLOAT, INT, VECTOR, create_caller
from gmtrack._jit.memory import allocate_floats, load, load_or, store
from gmtrack._jit.simd import (
    LANE_COUNT,
    arange_lanes,
    broadcast,
    count_lanes,
    get_exponent,
    get_mantissa,
    maximum,
    sum_lanes,
    where,
)
from gmtrack._kernels.batches import drop_zero_weights, expand_into, factorize_into, take_leading
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MODE,
    copy_columns,
    get_dimension,
    get_entry_row,
    normalize_span,
)
from gmtrack._kernels.linalg.cholesky import TINY_VARIANCE
from gmtrack._kernels.linalg.elementary import LOG_TWO, exp, log
from gmtrack._utils.arrays import Floats, Ints

REDUCER = ARRAY_2D(ARRAY_2D, INT, VECTOR)
"""A kernel that maps (mixture, order, settings) to a normalized mixture of at most `order` components."""
LOSS_FUNCTION = FLOAT(ARRAY_2D, ARRAY_2D)
"""A kernel that maps (mixture, reduced) to a bound on KL(mixture ‖ reduced)."""
_call_reducer = create_caller(REDUCER)
_call_loss_function = create_caller(LOSS_FUNCTION)

_MIN_RELATIVE_PIVOT = 1e-9
"""A pivot below this fraction of its axis's variance keeps fewer than seven digits in a covariance."""


@kernel
def reduce_batch(
    packed: Floats,
    bounds: Ints,
    orders: Ints,
    reducer: int,
    settings: Floats,
    loss_function: int,
    losses: Floats,
) -> Floats:
    """Return the batch `packed` with each mixture reduced. A mixture keeps its mass and its mode.

    A mixture that is within its order keeps its covariance factors, and so loses no precision.

    Args:
        packed: The components of B mixtures, with covariance factors.
        bounds: (B + 1,) the mixtures' column offsets, which are updated in place.
        orders: (B,) the maximum component counts, where 0 leaves a mixture unchanged.
        reducer: The function pointer of a `REDUCER`.
        settings: For that reducer.
        loss_function: The function pointer of a `LOSS_FUNCTION`; or 0 for a reducer that merges by moments,
            whose loss is ½[Σ w̃ log|Σ̃| − Σ w log|Σ|].
        losses: (B,) gets each mixture's loss added to it, or NaN if its result is ill-conditioned.
    """
    packed = drop_zero_weights(packed, bounds, orders)
    capacity = 0
    for b in range(len(orders)):
        component_count = bounds[b + 1] - bounds[b]
        capacity += min(component_count, orders[b]) if orders[b] else component_count
    if capacity == packed.shape[1]:
        return packed
    out = np.empty((packed.shape[0], capacity))
    start = 0
    for b in range(len(orders)):
        component_count = bounds[b + 1] - start
        if 0 < orders[b] < component_count:
            mixture = allocate_floats((packed.shape[0], component_count))
            expand_into(get_dimension(packed), packed, start, mixture)
            log_mass = normalize_span(mixture, 0, component_count)
            reduced = _call_reducer(reducer, (mixture, orders[b], settings))
            if loss_function:
                loss = _call_loss_function(loss_function, (mixture, reduced))
            else:
                loss = -_compute_half_log_det(packed, start, mixture)
            component_count = reduced.shape[1]
            factorize_into(reduced, out, bounds[b])
            loss += 0.0 if loss_function else _compute_half_log_det(out, bounds[b], reduced)
            losses[b] += math.nan if has_ill_conditioned(out, bounds[b], reduced) else max(loss, 0.0)
            for n in range(0, component_count, LANE_COUNT):
                store(out, (LOG_WEIGHT, bounds[b] + n), load(reduced, (LOG_WEIGHT, n)) + log_mass)
                store(out, (MODE, bounds[b] + n), packed[MODE, start])
        else:
            copy_columns(packed, start, start + component_count, out, bounds[b])
        start = bounds[b + 1]
        bounds[b + 1] = bounds[b] + component_count
    return take_leading(out, bounds[len(orders)])


@leaf
def _compute_half_log_det(packed: Floats, offset: int, mixture: Floats) -> float:
    """Return ½ Σ w log|Σ| of `mixture`, whose factors are in `packed` from column `offset` on."""
    d = get_dimension(mixture)
    total = broadcast(0.0)
    for n in range(0, mixture.shape[1], LANE_COUNT):
        product = broadcast(1.0)
        exponent = broadcast(0.0)
        for i in range(d):
            pivot = maximum(load(packed, (get_entry_row(d, i, i), offset + n)), TINY_VARIANCE)
            product *= get_mantissa(pivot)
            exponent += get_exponent(pivot)
        term = exp(load_or(mixture, (LOG_WEIGHT, n), -math.inf)) * (log(product) + exponent * LOG_TWO)
        total += where(arange_lanes(n) < mixture.shape[1], term, 0.0)
    return float(0.5 * sum_lanes(total))


@kernel
def has_ill_conditioned(packed: Floats, offset: int, mixture: Floats) -> bool:
    """Return whether a covariance of `mixture` has a pivot below `_MIN_RELATIVE_PIVOT` of its variance.

    The factors of `mixture` are in `packed` from column `offset` on.
    """
    d = get_dimension(mixture)
    small_pivot_count = 0
    for n in range(0, mixture.shape[1], LANE_COUNT):
        for i in range(1, d):
            variance = load(mixture, (get_entry_row(d, i, i), n))
            pivot = load(packed, (get_entry_row(d, i, i), offset + n))
            small_pivot_count += count_lanes((variance > 0.0) & (pivot < _MIN_RELATIVE_PIVOT * variance))
    return small_pivot_count > 0
