"""Greedy pairwise merging with cached pair costs.

A *criterion* is a NamedTuple type that specializes the hooks `set_pair_costs`, `choose_pair` and
`merge_pair`. They act on `work`, a working copy of the mixture whose first `count` components are active. Row
i of `costs` holds the costs of the pairs (i, j < i), and `bounds[i]` is a lower bound on that row.
"""

import math
from typing import Any

import numpy as np

from gmtrack._jit.decorators import inlined, leaf
from gmtrack._jit.memory import allocate_floats, load, store
from gmtrack._jit.simd import LANE_COUNT, arange_lanes, broadcast, min_lanes, minimum, where
from gmtrack._jit.specialization import shared_leaf
from gmtrack._kernels.divergences.kl_cost import set_log_normalizers
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    MODE,
    ORIGIN,
    copy_columns,
    copy_component,
    get_dimension,
    get_entry_row,
)
from gmtrack._kernels.reduction.clusters import set_relative_weights
from gmtrack._kernels.reduction.ordering import TIE_TOLERANCE
from gmtrack._utils.arrays import Floats, Ints

# The first rows of a working copy: linear weights, log|2πΣ|, and one that is free for a criterion's use.
WEIGHT = LOG_WEIGHT
LOG_NORM = MODE
RANK = ORIGIN
DELETED = -1


def set_pair_costs(criterion: Any, work: Floats, index: int, count: int, out: Floats) -> None:
    """Set `out[n]` to the cost of merging components `index` and n < `count`. Later entries are undefined."""
    raise NotImplementedError


def choose_pair(criterion: Any, work: Floats, costs: Floats, bounds: Floats, count: int) -> tuple[int, int]:
    """Return the indices (target < removed) to merge next, or (`DELETED`, removed) for a deletion."""
    raise NotImplementedError


def merge_pair(criterion: Any, work: Floats, target: int, removed: int) -> None:
    """Merge component `removed` of `work` into component `target`."""
    raise NotImplementedError


def choose_min_cost(
    criterion: Any, work: Floats, costs: Floats, bounds: Floats, count: int
) -> tuple[int, int]:
    """Implement `choose_pair` by `find_cheapest_pair`."""
    return find_cheapest_pair(costs, bounds, count)


@leaf
def find_cheapest_pair(costs: Floats, bounds: Floats, count: int) -> tuple[int, int]:
    """Return the indices (target < removed) of the cheapest pair among `count` components.

    Only the lowest of `bounds` is made exact, as in Müllner's generic linkage.
    """
    while True:
        removed = find_min_index(bounds[1:], count - 1) + 1
        target = find_min_index(costs[removed], removed)
        if not costs[removed, target] > bounds[removed]:
            return target, removed
        bounds[removed] = costs[removed, target]


@leaf
def _find_min(costs: Floats, count: int) -> float:
    """Return the minimum of the first `count` entries of `costs`, or ∞ if `count` is 0."""
    min_cost = broadcast(math.inf)
    for start in range(0, count, LANE_COUNT):
        min_cost = minimum(min_cost, where(arange_lanes(start) < count, load(costs, start), math.inf))
    return float(min_lanes(min_cost))


@leaf
def find_min_index(costs: Floats, count: int) -> int:
    """Return the first index among `count` entries of `costs` that ties with their minimum."""
    min_cost = _find_min(costs, count)
    threshold = min_cost + TIE_TOLERANCE * abs(min_cost)
    index = broadcast(count - 1)
    for start in range(0, count, LANE_COUNT):
        index = minimum(index, where(load(costs, start) <= threshold, arange_lanes(start), math.inf))
    return int(min_lanes(index))


@inlined
def merge_greedily(criterion: Any, work: Floats, order: int, labels: Ints) -> None:
    """Merge pairs in `work` by `criterion` until its first `order` components remain.

    `labels` (N,) is set to the final index of each input component, or to `DELETED`.
    """
    component_count = work.shape[1]
    costs = allocate_floats((component_count, component_count))
    bounds = allocate_floats(component_count)
    _run_merge_loop(criterion, work, order, costs, bounds, allocate_floats(component_count), labels)


@shared_leaf
def _run_merge_loop(
    criterion: Any, work: Floats, order: int, costs: Floats, bounds: Floats, new_costs: Floats, labels: Ints
) -> None:
    """Implement `merge_greedily`, with `costs` (N, N), `bounds` (N,) and `new_costs` (N,) as scratch."""
    component_count = work.shape[1]
    for i in range(component_count):
        set_pair_costs(criterion, work, i, i, costs[i])
        labels[i] = i
    for i in range(component_count):
        bounds[i] = _find_min(costs[i], i)
    for count in range(component_count - 1, order - 1, -1):
        target, removed = choose_pair(criterion, work, costs, bounds, count + 1)
        merge_pair(criterion, work, target, removed)
        copy_component(work, count, work, removed)
        for start in range(0, component_count, LANE_COUNT):
            label = load(labels, start)
            store(labels, start, where(label == removed, target, where(label == count, removed, label)))
        if count > order and removed < count:
            store_costs(costs, bounds, removed, costs[count], count)
        if count > order and target != DELETED:
            set_pair_costs(criterion, work, target, count, new_costs)
            store_costs(costs, bounds, target, new_costs, count)


@leaf
def store_costs(costs: Floats, bounds: Floats, index: int, values: Floats, count: int) -> None:
    """Store `values`, the costs of pairing `index` with each of `count` components, and update `bounds`."""
    row_min = _find_min(values, index)
    for start in range(0, count, LANE_COUNT):
        value = load(values, start)
        bound = load(bounds, start)
        indices = arange_lanes(start)
        store(costs, (index, start), value)
        bound = where(indices > index, minimum(bound, value), where(indices < index, bound, row_min))
        store(bounds, start, bound)
    for n in range(index + 1, count):
        costs[np.uint64(n), np.uint64(index)] = values[np.uint64(n)]


@leaf
def match_pair_moments(work: Floats, target: int, removed: int) -> None:
    """Merge component `removed` of `work` into `target`, preserving their total weight, mean and covariance.

    With weight fractions a + b = 1 and δ the difference of the means, Σ = a Σ₁ + b Σ₂ + a b δδᵀ.
    """
    d = get_dimension(work)
    first = np.uint64(target)
    second = np.uint64(removed)
    total = work[WEIGHT, first] + work[WEIGHT, second]
    a = work[WEIGHT, first] / total
    b = work[WEIGHT, second] / total
    for i in range(d):
        delta = work[MEAN + i, second] - work[MEAN + i, first]
        for j in range(i + 1):
            scatter = delta * (work[MEAN + j, second] - work[MEAN + j, first])
            row = np.uint64(get_entry_row(d, i, j))
            value = a * (work[row, first] + b * scatter) + b * work[row, second]
            work[row, first] = work[np.uint64(get_entry_row(d, j, i)), first] = value
    for i in range(d):
        work[MEAN + i, first] += b * (work[MEAN + i, second] - work[MEAN + i, first])
    work[WEIGHT, first] = total


@inlined
def create_working_copy(mixture: Floats) -> Floats:
    """Return a copy of `mixture` with relative weights and log|2πΣ|. It is scratch memory of the caller."""
    work = allocate_floats(mixture.shape)
    copy_columns(mixture, 0, mixture.shape[1], work, 0)
    set_relative_weights(mixture, work[WEIGHT])
    set_log_normalizers(get_dimension(mixture), mixture, work[LOG_NORM])
    return work  # type: ignore[no-any-return]
