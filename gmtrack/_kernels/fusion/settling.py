"""Ending a step of the fault hypotheses: dropping the improbable, merging the alike, and summing them up."""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.function_pointers import ARRAY_2D, INT, INT_VECTOR, create_caller
from gmtrack._kernels.fusion.events import (
    CONDITIONS,
    HEALTHY,
    NEGLIGIBLE,
    OFFSET,
    SLIGHT,
    floor_of,
    has_bias,
    is_sound,
    rank_of,
    same_conditions,
)
from gmtrack._kernels.fusion.hypotheses import (
    copy_hypothesis,
    offset_start,
)
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row, normalize_span
from gmtrack._utils.arrays import Floats, Ints

MERGE = ARRAY_2D(ARRAY_2D, INT_VECTOR, INT)
_call_merge = create_caller(MERGE)

_MOST_KEPT = 24  # children. With more, the time would grow as the square of the number of sensors.
# Hypotheses with the same conditions stay apart while merging would add more than this share to a variance.
# That keeps one improbable manoeuvre from blurring the rest. Less keeps more hypotheses, which takes time.
_MOST_BLUR = 0.1


@inner
def settle(
    children: Floats, plan: Ints, latest: Floats, sizes: Ints, settings: Floats, merger: int
) -> tuple[Floats, Ints]:
    """The mixture with one Gaussian for each set of conditions, and their heaviest children's plan.

    They come in the order of those children's weights.
    """
    d = latest.shape[2] - 1
    order = np.empty(len(plan), np.int64)
    count = 0
    for c in range(len(plan)):
        order[rank_of(children, c)] = c
        count += children[LOG_WEIGHT, c] >= floor_of(settings)
    count = min(count, _MOST_KEPT)
    kept = np.empty((count, plan.shape[1]), np.int64)
    whole = d
    for k in range(count):
        _name_conditions(children, plan, order[k], latest, sizes, settings[NEGLIGIBLE], kept[k])
        whole = max(whole, offset_start(kept, k, len(sizes), sizes, d))
    mixture = np.zeros((MEAN + whole + whole * whole, count))
    places = np.empty(whole, np.int64)
    groups = np.empty(count, np.int64)
    for k in range(count):
        copy_hypothesis(children, plan, order[k], mixture, kept, k, sizes, places, d)
    distinct = _group(mixture, kept, d, groups, order)
    merged = _call_merge(merger, (mixture, groups, distinct))
    normalize_span(merged, 0, distinct)
    return merged, kept[:distinct]


@leaf
def _name_conditions(
    children: Floats, plan: Ints, c: int, latest: Floats, sizes: Ints, limit: float, out: Ints
) -> None:
    """Row c of the plan, in which a bias b is slight if E b² is at most `limit` times the core's variance.

    Only the largest slight bias is kept. Real sensors all have one, and to follow them all would be slow.
    """
    whole = get_dimension(children)
    for column in range(len(out)):
        out[column] = plan[c, column]
    largest = 0.0
    slight = -1
    for s in range(len(sizes)):
        if has_bias(out[CONDITIONS + s]):
            start = offset_start(plan, c, s, sizes, latest.shape[2] - 1)
            size = 0.0
            for a in range(sizes[s]):
                bias = start + 2 * a
                square = children[MEAN + bias, c] ** 2 + children[get_entry_row(whole, bias, bias), c]
                size = max(size, square / (latest[s, a, 0] + 1e-150))
            out[CONDITIONS + s] = OFFSET if size > limit else HEALTHY
            if largest < size <= limit:
                largest = size
                slight = s
    if slight >= 0:
        out[CONDITIONS + slight] = SLIGHT


@leaf
def _group(mixture: Floats, plan: Ints, d: int, groups: Ints, heads: Ints) -> int:
    """Number the `groups` to be merged, move the first row of each to the top of the plan, and count them."""
    distinct = 0
    for k in range(len(plan)):
        groups[k] = distinct
        for group in range(distinct):
            if same_conditions(plan, group, k) and _blur(mixture, heads[group], k, d) <= _MOST_BLUR:
                groups[k] = group
                break
        if groups[k] == distinct:
            heads[distinct] = k
            for column in range(plan.shape[1]):
                plan[distinct, column] = plan[k, column]
            distinct += 1
    return distinct


@leaf
def _blur(mixture: Floats, head: int, k: int, d: int) -> float:
    """About the largest share that merging the lighter Gaussian k adds to a variance of the head's x."""
    whole = get_dimension(mixture)
    blur = 0.0
    for i in range(d):
        added = (mixture[MEAN + i, k] - mixture[MEAN + i, head]) ** 2 + mixture[get_entry_row(whole, i, i), k]
        blur = max(blur, added / _resolved_variance(mixture, head, i) - 1.0)
    return blur / (1.0 + math.exp(min(mixture[LOG_WEIGHT, head] - mixture[LOG_WEIGHT, k], 700.0)))


@leaf
def _resolved_variance(mixture: Floats, n: int, i: int) -> float:
    """The variance of coordinate i, or that of its rounding."""
    return float(
        mixture[get_entry_row(get_dimension(mixture), i, i), n] + 1e-28 * mixture[MEAN + i, n] ** 2 + 1e-150
    )


@leaf
def _blame_alike(plan: Ints, first: int, second: int) -> bool:
    for column in range(CONDITIONS, plan.shape[1]):
        if is_sound(plan[first, column]) != is_sound(plan[second, column]):
            return False
    return True


@leaf
def _leader_of(plan: Ints, chances: Floats) -> int:
    """The first of the hypotheses that blame the same sensors, and together are the most probable."""
    leader = 0
    highest = 0.0
    for n in range(len(plan)):
        total = 0.0
        for other in range(n, len(plan) if highest < 0.5 else n):
            total += chances[other] * _blame_alike(plan, n, other)
        if total > highest:
            highest = total
            leader = n
    return leader


@kernel
def summarize(mixture: Floats, plan: Ints, leader: int, state: Floats, faults: Floats, rivals: Floats) -> int:
    """Fill in what the hypotheses say, and return the `leader`: the most probable, if given as −1.

    Args:
        state: (d, 1 + d) gets the leader's mean and covariance.
        faults: (S,) zeros, which get the probability that each sensor is faulty.
        rivals: (2, N) zeros, which get each hypothesis's probability and, if it blames other sensors than the
            leader does, the largest (μᵢ − μᵢ*)² / Pᵢᵢ* between its state and the leader's.
    """
    whole = get_dimension(mixture)
    for n in range(len(plan)):
        rivals[0, n] = math.exp(mixture[LOG_WEIGHT, n])
    if leader < 0:
        leader = _leader_of(plan, rivals[0])
    for i in range(len(state)):
        state[i, 0] = mixture[MEAN + i, leader]
        for j in range(len(state)):
            state[i, 1 + j] = mixture[get_entry_row(whole, i, j), leader]
    for n in range(len(plan)):
        for s in range(len(faults)):
            faults[s] = min(faults[s] + rivals[0, n] * (not is_sound(plan[n, CONDITIONS + s])), 1.0)
        for i in range(0 if _blame_alike(plan, n, leader) else len(state)):
            offset = mixture[MEAN + i, n] - state[i, 0]
            rivals[1, n] = max(rivals[1, n], offset * offset / _resolved_variance(mixture, leader, i))
    return leader
