"""A canonical order of a mixture's components and a tie-breaking rule, independent of the input order."""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints, load_or
from gmtrack._jit.simd import (
    LANE_COUNT,
    arange_lanes,
    broadcast,
    count_lanes,
    max_lanes,
    maximum,
    min_lanes,
    minimum,
    where,
)
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN
from gmtrack._kernels.weights import select_components
from gmtrack._utils.arrays import Floats, Ints

TIE_TOLERANCE = 1e-9
"""Scores within this relative tolerance are tied, so that rounding cannot decide between them."""
_RUN_LENGTH = 64
"""Up to this many components are ranked by counting, whose N² comparisons are vectorized and branchless."""


@leaf
def compare_components(mixture: Floats, a: int, b: int) -> int:
    """Compare components `a` and `b` of `mixture` lexicographically by mean and covariance: −1, 0 or 1."""
    for row in range(MEAN, mixture.shape[0]):
        if mixture[row, a] != mixture[row, b]:
            return -1 if mixture[row, a] < mixture[row, b] else 1
    return 0


@leaf
def find_highest_score(mixture: Floats, scores: Floats) -> int:
    """Return the index in `mixture` of the highest of `scores` (N,), or −1 if all are negative."""
    max_score = broadcast(-1.0)
    for start in range(0, len(scores), LANE_COUNT):
        max_score = maximum(max_score, load_or(scores, start, -1.0))
    return find_score_index(mixture, scores, max_lanes(max_score))


@leaf
def find_score_index(mixture: Floats, scores: Floats, max_score: float) -> int:
    """Return the index at which `scores` reaches `max_score`, or −1. `compare_components` breaks ties."""
    threshold = max(max_score * (1.0 - TIE_TOLERANCE), 0.0)
    first_index = broadcast(math.inf)
    tie_count = 0
    for start in range(0, len(scores), LANE_COUNT):
        is_tied = load_or(scores, start, -1.0) >= threshold
        first_index = minimum(first_index, where(is_tied, arange_lanes(start), math.inf))
        tie_count += count_lanes(is_tied)
    index = int(min_lanes(first_index)) if tie_count else -1
    for n in range(len(scores) if tie_count > 1 else 0):
        if scores[n] >= threshold and compare_components(mixture, n, index) < 0:
            index = n
    return index


@leaf
def _is_ordered(mixture: Floats, a: int, b: int) -> bool:
    """Return whether component `a` may precede `b` in the order of `sort_indices_by_weight`."""
    if mixture[LOG_WEIGHT, a] != mixture[LOG_WEIGHT, b]:
        return bool(mixture[LOG_WEIGHT, a] > mixture[LOG_WEIGHT, b])
    return compare_components(mixture, a, b) <= 0


@kernel
def rank_components(mixture: Floats) -> Ints:
    """Return the indices of the positive weights of `mixture`, in the order of `sort_indices_by_weight`."""
    ranked = np.empty(mixture.shape[1], np.int64)
    count = 0
    for n in range(mixture.shape[1]):
        ranked[count] = n
        count += mixture[LOG_WEIGHT, n] > -math.inf
    sort_indices_by_weight(mixture, ranked[:count])
    return ranked[:count]


@inner
def sort_indices_by_weight(mixture: Floats, indices: Ints) -> None:
    """Sort `indices` in place by descending weight in `mixture`, and equal weights by `compare_components`.

    It is a merge sort, from runs of `_RUN_LENGTH`.
    """
    count = len(indices)
    scratch = allocate_ints(count)
    log_weights = allocate_floats(count)
    for n in range(count):
        scratch[n] = indices[n]
        log_weights[n] = mixture[LOG_WEIGHT, np.uint64(indices[n])]
    for low in range(0, count, _RUN_LENGTH):
        high = low + _RUN_LENGTH
        _rank_run(mixture, log_weights[low:high], scratch[low:high], indices[low:high])
    run_length = _RUN_LENGTH
    while run_length < count:
        for n in range(count):
            scratch[n] = indices[n]
        _merge_runs(mixture, scratch, indices, count, run_length)
        run_length *= 2


@leaf
def _rank_run(mixture: Floats, log_weights: Floats, indices: Ints, out: Ints) -> None:
    """Sort `indices`, whose weights are `log_weights`, into `out` by counting the predecessors of each."""
    for n in range(len(indices)):
        log_weight = log_weights[n]
        rank = equal_count = 0
        for start in range(0, len(indices), LANE_COUNT):
            others = load_or(log_weights, start, -math.inf)
            rank += count_lanes(others > log_weight)
            equal_count += count_lanes(others == log_weight)
        for k in range(len(indices) if equal_count > 1 else 0):
            if log_weights[k] == log_weight and k != n:
                rank += compare_components(mixture, indices[k], indices[n]) < (k < n)  # stable for duplicates
        out[np.uint64(rank)] = indices[n]


@leaf
def _merge_runs(mixture: Floats, ranked: Ints, out: Ints, count: int, run_length: int) -> None:
    """Merge adjacent sorted runs of `run_length` among the `count` indices of `ranked` into `out`."""
    for low in range(0, count, 2 * run_length):
        middle = min(low + run_length, count)
        high = min(low + 2 * run_length, count)
        left = low
        right = middle
        for position in range(low, high):
            from_left = right == high or (left < middle and _is_ordered(mixture, ranked[left], ranked[right]))
            out[position] = ranked[left if from_left else right]
            left += from_left
            right += not from_left


@kernel
def sort_by_weight(mixture: Floats) -> Floats:
    """Return the components of `mixture` in the order of `rank_components`, without those of zero weight."""
    return select_components(mixture, rank_components(mixture))
