"""A Gaussian for each fault hypothesis: its residuals, and its children.

The Gaussian is over the state x (d) and, for each sensor that the hypothesis calls offset, a bias and its
rate of change for each of that sensor's `sizes` rows. Zeros pad it to the longest, whose
dimension is called `whole`. `events` describes plans.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, leaf
from gmtrack._kernels.fusion.events import (
    CALMING,
    CONDITIONS,
    DRIFT,
    ERRATIC,
    FROZEN,
    HEALTHY,
    MANOEUVRE,
    MANOEUVRING,
    NEW_OFFSET,
    ONSET,
    OWN_DIM,
    PARENT,
    RECOVERY,
    SCALE,
    UNEXPLORED,
    cauchy_variance,
    has_bias,
    is_sound,
    log_cauchy_weight,
)
from gmtrack._kernels.fusion.lines import (
    CORE_VARIANCE,
    LOG_REPEAT,
    NOISE_MEAN,
    NOISE_VARIANCE,
    PLACE,
    ROW,
    SOURCE,
    H,
    Y,
)
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row
from gmtrack._utils.arrays import Bools, Floats, Ints


@leaf
def offset_start(plan: Ints, c: int, sensor: int, sizes: Ints, d: int) -> int:
    """Where a sensor's bias would begin in hypothesis c. For `sensor` = S it is the whole dimension."""
    start = d
    for s in range(sensor):
        if has_bias(plan[c, CONDITIONS + s]):
            start += 2 * sizes[s]
    return start


@inner
def find_residuals(mixture: Floats, parents: Ints, lines: Floats, sizes: Ints, d: int) -> Floats:
    """The `residuals` of the lines under the predicted hypotheses.

    In place, `parents` becomes the plan with no event, except that a frozen sensor whose value has changed
    is healthy.
    """
    whole = get_dimension(mixture)
    residuals = np.empty((len(parents), len(lines), 3))
    for n in range(len(parents)):
        parents[n, PARENT] = n
        parents[n, MANOEUVRE] = 0
        parents[n, UNEXPLORED] = 1
    for line in range(len(lines)):
        s = int(lines[line, SOURCE])
        for n in range(len(parents)):
            if parents[n, CONDITIONS + s] == FROZEN and math.isnan(lines[line, LOG_REPEAT]):
                parents[n, CONDITIONS + s] = HEALTHY
            residual = lines[line, Y] - lines[line, NOISE_MEAN]
            variance = 0.0
            for i in range(d):
                residual -= lines[line, H + i] * mixture[MEAN + i, n]
                for j in range(d if lines[line, H + i] != 0.0 else 0):
                    variance += (
                        lines[line, H + i] * mixture[get_entry_row(whole, i, j), n] * lines[line, H + j]
                    )
            residuals[n, line, 0] = residual
            residuals[n, line, 1] = max(variance, 0.0)
            if has_bias(parents[n, CONDITIONS + s]):
                bias = offset_start(parents, n, s, sizes, d) + 2 * int(lines[line, ROW])
                residual -= mixture[MEAN + bias, n]
            residuals[n, line, 2] = residual
    return residuals


@leaf
def copy_hypothesis(
    source: Floats,
    before: Ints,
    n: int,
    target: Floats,
    after: Ints,
    c: int,
    sizes: Ints,
    places: Ints,
    d: int,
) -> None:
    """Copy Gaussian n of the plan `before` into Gaussian c, which holds zeros, of the plan `after`.

    It keeps the offsets that go on. `places` is room for each coordinate's place in the source.
    """
    old = get_dimension(source)
    new = get_dimension(target)
    for i in range(new):
        places[i] = i if i < d else -1
    here = d
    there = d
    for s in range(len(sizes)):
        condition = after[c, CONDITIONS + s]
        for k in range(2 * sizes[s] if has_bias(condition) and condition != NEW_OFFSET else 0):
            places[here + k] = there + k
        here += 2 * sizes[s] * has_bias(condition)
        there += 2 * sizes[s] * has_bias(before[n, CONDITIONS + s])
    target[LOG_WEIGHT, c] = source[LOG_WEIGHT, n]
    for i in range(new):
        if places[i] >= 0:
            target[MEAN + i, c] = source[MEAN + places[i], n]
            for j in range(new):
                if places[j] >= 0:
                    target[get_entry_row(new, i, j), c] = source[get_entry_row(old, places[i], places[j]), n]


@inner
def make_children(
    mixture: Floats,
    parents: Ints,
    plan: Ints,
    residuals: Floats,
    lines: Floats,
    checked: Bools,
    sizes: Ints,
    gaps: Floats,
    d: int,
    settings: Floats,
) -> Floats:
    """The plan's Gaussians, with their prior weights. `gaps` (S,) are the sensors' usual ones."""
    whole = d
    for c in range(len(plan)):
        whole = max(whole, offset_start(plan, c, len(sizes), sizes, d))
    children = np.zeros((MEAN + whole + whole * whole, len(plan)))
    places = np.empty(whole, np.int64)
    for c in range(len(plan)):
        copy_hypothesis(mixture, parents, plan[c, PARENT], children, plan, c, sizes, places, d)
        own = residuals[plan[c, PARENT]]
        _apply_events(children, parents, plan, c, own, lines, checked, sizes, gaps, d, settings)
    return children


@leaf
def _apply_events(
    children: Floats,
    parents: Ints,
    plan: Ints,
    c: int,
    residuals: Floats,
    lines: Floats,
    checked: Bools,
    sizes: Ints,
    gaps: Floats,
    d: int,
    settings: Floats,
) -> None:
    """Give child c the odds of its events, the prior of its new offsets, and a manoeuvre's variance."""
    whole = get_dimension(children)
    scale = settings[SCALE]
    log_prior = 0.0
    for s in range(len(sizes)):
        before = parents[plan[c, PARENT], CONDITIONS + s]
        if plan[c, CONDITIONS + s] != before:
            ending = CALMING if before == ERRATIC else RECOVERY
            log_prior += math.log(settings[ending if plan[c, CONDITIONS + s] == HEALTHY else ONSET])
    jump = 0.0
    for line in range(len(lines)):
        s = int(lines[line, SOURCE])
        row = int(lines[line, ROW])
        condition = plan[c, CONDITIONS + s]
        squared = residuals[line, 0] ** 2
        variance = residuals[line, 1] + lines[line, NOISE_VARIANCE]
        if is_sound(condition) and residuals[line, 1] > 0.0:
            jump = max(jump, squared / residuals[line, 1])
        elif condition == ERRATIC:
            log_prior += log_cauchy_weight(squared, variance, scale)
        elif condition == FROZEN and lines[line, PLACE] == 0:  # it is certain to repeat itself
            log_prior -= lines[line, LOG_REPEAT]
        elif condition == NEW_OFFSET and checked[s, row]:
            bias = offset_start(plan, c, s, sizes, d) + 2 * row
            if cauchy_variance(squared, variance, scale) > children[get_entry_row(whole, bias, bias), c]:
                log_prior += log_cauchy_weight(squared, variance, scale)
                children[get_entry_row(whole, bias, bias), c] = cauchy_variance(squared, variance, scale)
                usual = residuals[line, 1] + lines[line, CORE_VARIANCE]
                rate = settings[DRIFT] * usual / (gaps[s] * gaps[s]) if gaps[s] > 0.0 else 0.0
                children[get_entry_row(whole, bias + 1, bias + 1), c] = rate
    if plan[c, MANOEUVRE]:
        log_prior += math.log(settings[MANOEUVRING]) + 2.0 * log_cauchy_weight(jump, 1.0, scale)
        own = int(settings[OWN_DIM])  # a manoeuvre moves no sensor's error
        for i in range(own):
            for j in range(own):
                children[get_entry_row(whole, i, j), c] *= 1.0 + cauchy_variance(jump, 1.0, scale)
    children[LOG_WEIGHT, c] += log_prior
