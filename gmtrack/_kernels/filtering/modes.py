"""Motion modes: moving components between them, and dividing a reducer's order among them."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._kernels.layout import LOG_WEIGHT, MODE, copy_component, find_max_log_weight
from gmtrack._kernels.reduction.batch_reduction import reduce_batch
from gmtrack._utils.arrays import Floats, Ints


@kernel
def switch_to_mode(packed: Floats, bounds: Ints, probabilities: Floats, mode: int) -> Floats:
    """Return the components of `packed` that can switch to `mode`, and update `bounds`.

    A component in mode i has its weight multiplied by `probabilities[i, mode]`.
    """
    count = 0
    for n in range(packed.shape[1]):
        count += probabilities[int(packed[MODE, n]), mode] > 0.0
    out = np.empty((packed.shape[0], count))
    start = out_index = 0
    for b in range(1, len(bounds)):
        for n in range(start, bounds[b]):
            probability = probabilities[int(packed[MODE, n]), mode]
            if probability > 0.0:
                copy_component(packed, n, out, out_index)
                out[LOG_WEIGHT, out_index] += math.log(probability)
                out[MODE, out_index] = mode
                out_index += 1
        start = bounds[b]
        bounds[b] = out_index
    return out


@kernel
def group_by_mode(
    packed: Floats, bounds: Ints, orders: Ints, group_bounds: Ints, group_orders: Ints
) -> Floats:
    """Return a batch of *groups*, one for each of the K modes of each of the B mixtures in `packed`.

    `group_bounds` (B·K + 1,) and `group_orders` (B·K,) are filled in. Each of `orders` (B,) is divided as
    equally as the modes can use it: the smallest and least probable mode is the first group, and the later
    groups get what it does not need.
    """
    mode_count = len(group_orders) // len(orders)
    out = np.empty(packed.shape)
    sizes = np.empty(mode_count, np.int64)
    masses = np.empty(mode_count)
    group_bounds[0] = out_index = 0
    for b in range(len(orders)):
        _sum_by_mode(packed, bounds[b], bounds[b + 1], sizes, masses)
        remaining = orders[b]
        for rank in range(mode_count):
            mode = _find_smallest_mode(sizes, masses)
            for n in range(bounds[b], bounds[b + 1]):
                if packed[MODE, n] == mode:
                    copy_component(packed, n, out, out_index)
                    out_index += 1
            group = b * mode_count + rank
            group_bounds[group + 1] = out_index
            group_orders[group] = max(remaining // (mode_count - rank), 1) if orders[b] and sizes[mode] else 0
            remaining -= min(group_orders[group], sizes[mode])
            sizes[mode] = packed.shape[1] + 1  # so that it is not selected again
    return out


@leaf
def _sum_by_mode(packed: Floats, start: int, stop: int, sizes: Ints, masses: Floats) -> None:
    """Set `sizes` and `masses` (K,) to each mode's count and weight, among the components `start:stop`."""
    sizes[:] = 0
    masses[:] = 0.0
    for n in range(start, stop):
        sizes[int(packed[MODE, n])] += 1
        masses[int(packed[MODE, n])] += math.exp(packed[LOG_WEIGHT, n])


@leaf
def _find_smallest_mode(sizes: Ints, masses: Floats) -> int:
    """Return the index of the minimum of `sizes`, with ties broken by the minimum of `masses`."""
    best = 0
    for mode in range(1, len(sizes)):
        if sizes[mode] < sizes[best] or (sizes[mode] == sizes[best] and masses[mode] < masses[best]):
            best = mode
    return best


@kernel
def add_mean_over_modes(packed: Floats, group_bounds: Ints, values: Floats, totals: Floats) -> None:
    """Add to each mixture's entry in `totals` (B,) the weighted mean of its groups' `values` (B·K,)."""
    mode_count = len(values) // len(totals)
    for b in range(len(totals)):
        shift = find_max_log_weight(packed, group_bounds[b * mode_count], group_bounds[(b + 1) * mode_count])
        total = mass = 0.0
        for group in range(b * mode_count, (b + 1) * mode_count):
            for n in range(group_bounds[group], group_bounds[group + 1]):
                weight = math.exp(packed[LOG_WEIGHT, n] - shift)
                mass += weight
                total += weight * values[group]
        totals[b] += total / mass if mass > 0.0 else 0.0


@kernel
def reduce_batch_by_mode(
    packed: Floats,
    bounds: Ints,
    orders: Ints,
    reducer_pointer: int,
    settings: Floats,
    loss_pointer: int,
    losses: Floats,
) -> Floats:
    """Return the result of `reduce_batch`, with each mode reduced separately to its part of `orders`.

    The compiled loops call it. `reduce_mixtures` takes the same three steps with a reducer of any kind.
    """
    mode_count = 1
    for n in range(packed.shape[1]):
        mode_count = max(mode_count, int(packed[MODE, n]) + 1)
    group_bounds = np.empty(len(orders) * mode_count + 1, np.int64)
    group_orders = np.empty(len(orders) * mode_count, np.int64)
    group_losses = np.zeros(len(group_orders))
    out = group_by_mode(packed, bounds, orders, group_bounds, group_orders)
    out = reduce_batch(out, group_bounds, group_orders, reducer_pointer, settings, loss_pointer, group_losses)
    add_mean_over_modes(out, group_bounds, group_losses, losses)
    for b in range(len(bounds)):
        bounds[b] = group_bounds[b * mode_count]
    return out
