"""What may happen to the sensors at one time, and how probable it is beforehand.

A *plan* lists hypotheses, each a row of integers: the columns below, and then a condition for each sensor.
`residuals` (parents, lines, 3) holds each line's residual, its H P Hᵀ, and its residual less any bias.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, leaf
from gmtrack._kernels.fusion.lines import LOG_REPEAT, NOISE_VARIANCE, SOURCE
from gmtrack._kernels.fusion.redundancy import checked_rows
from gmtrack._kernels.layout import LOG_WEIGHT
from gmtrack._utils.arrays import Bools, Floats, Ints

PARENT, MANOEUVRE, UNEXPLORED, CONDITIONS = range(4)
"""The hypothesis that it follows; whether the target manoeuvred; whether it is yet to be branched."""

HEALTHY, SLIGHT, OFFSET, NEW_OFFSET, ERRATIC, FROZEN = range(6)
"""A sensor's condition. A slight offset is followed like any other, but is no fault."""

ONSET, RECOVERY, CALMING, MANOEUVRING, SCALE, DRIFT, SURPRISE, NEGLIGIBLE, LASTS, OWN_DIM = range(10)
"""The settings, which `fusion.health.monitor` describes."""

# Events are tried on so many hypotheses, if they have this share of the highest probability. Each costs time.
_MOST_SEEDS = 4
_LEAST_PARENT = 0.01
_LEAST_CHILD = 0.1
# A new fault is tried on the sensors of so many lines. With all, the time would grow as their square.
_MOST_SUSPECTS = 16


@leaf
def is_sound(condition: int) -> bool:
    """Whether a sensor in this condition is used."""
    return condition <= SLIGHT


@leaf
def has_bias(condition: int) -> bool:
    """Whether the hypothesis holds a bias for it."""
    return SLIGHT <= condition <= NEW_OFFSET


@leaf
def cauchy_variance(squared_residual: float, variance: float, scale: float) -> float:
    """The variance of a Gaussian that stands for a Cauchy error of squared scale `scale` · `variance`."""
    return scale * variance + squared_residual


@leaf
def log_cauchy_weight(squared_residual: float, variance: float, scale: float) -> float:
    """The log of that Gaussian's weight, which makes its density fall as 1 / residual²."""
    return -0.5 * math.log1p(squared_residual / (scale * variance + 1e-150))


@leaf
def floor_of(settings: Floats) -> float:
    """The log of the probability below which a hypothesis is dropped."""
    return math.log(1e-3 * settings[ONSET] + 1e-300)


@leaf
def rank_of(mixture: Floats, c: int) -> int:
    """How many components are heavier than c, or as heavy and before it."""
    rank = 0
    for other in range(mixture.shape[1]):
        excess = mixture[LOG_WEIGHT, other] - mixture[LOG_WEIGHT, c]
        rank += excess > 0.0 or (excess == 0.0 and other < c)
    return rank


@inner
def extend(
    plan: Ints,
    weighed: Floats,
    is_first: bool,
    parents: Ints,
    residuals: Floats,
    lines: Floats,
    latest: Floats,
    standing: Bools,
    checked: Bools,
    early: Bools,
    move: Floats,
    settings: Floats,
) -> Ints:
    """The plan with one more event on each seed, without its improbable rows; or no rows, if nothing is new.

    `weighed` has a component for each row, and the *seeds* are the most probable of the unexplored rows. The
    first round always gives a plan, and tries a manoeuvre on every parent, so that it favours none of them.
    """
    sensors = len(standing)
    count = len(plan)
    out = np.empty((2 * count + _MOST_SEEDS * 4 * sensors + 1, plan.shape[1]), np.int64)
    top = -math.inf
    for c in range(count):
        top = max(top, weighed[LOG_WEIGHT, c])
    used = 0
    for c in range(count):
        if weighed[LOG_WEIGHT, c] >= top + floor_of(settings):
            _copy(plan, c, out, used)
            out[used, UNEXPLORED] = 0
            used += 1
    kept = used
    usable = np.empty(sensors, np.bool_)
    for c in range(count if settings[ONSET] > 0.0 else 0):
        is_probable = weighed[LOG_WEIGHT, c] >= top + math.log(_LEAST_PARENT if is_first else _LEAST_CHILD)
        is_seed = plan[c, UNEXPLORED] != 0 and is_probable and rank_of(weighed, c) < _MOST_SEEDS
        if not plan[c, MANOEUVRE] and (is_seed or is_first):
            used = _add_manoeuvre(plan, c, residuals, lines, settings, out, used)
        if is_seed:
            for s in range(sensors):
                usable[s] = standing[s] and is_sound(plan[c, CONDITIONS + s])
            still_checked = checked_rows(latest, usable, move)
            used = _add_faults(
                plan, c, parents, residuals, lines, checked, still_checked, early, settings, out, used
            )
    return out[: used if used > kept or is_first else 0]


@leaf
def _copy(plan: Ints, c: int, out: Ints, place: int) -> None:
    for column in range(plan.shape[1]):
        out[place, column] = plan[c, column]


@leaf
def _nis(residuals: Floats, parent: int, lines: Floats, line: int) -> float:
    """A squared residual over its variance."""
    return float(
        residuals[parent, line, 2] ** 2 / (residuals[parent, line, 1] + lines[line, NOISE_VARIANCE] + 1e-150)
    )


@leaf
def _is_suspect(residuals: Floats, parent: int, lines: Floats, s: int) -> bool:
    """Whether one of the sensor's lines repeats itself, or is among those with the largest residuals."""
    if len(lines) <= _MOST_SUSPECTS:
        return True
    largest = 0.0
    for line in range(len(lines)):
        if lines[line, SOURCE] == s:
            largest = max(largest, _nis(residuals, parent, lines, line))
            largest = largest if math.isnan(lines[line, LOG_REPEAT]) else math.inf
    larger = 0
    for line in range(len(lines)):
        larger += _nis(residuals, parent, lines, line) > largest
    return larger < _MOST_SUSPECTS


@leaf
def _add_manoeuvre(
    plan: Ints, c: int, residuals: Floats, lines: Floats, settings: Floats, out: Ints, used: int
) -> int:
    """Append row c with a manoeuvre, if a sound sensor's NIS is high. Return the new number of rows."""
    for line in range(len(lines)):
        sound = is_sound(plan[c, CONDITIONS + int(lines[line, SOURCE])])
        if sound and _nis(residuals, plan[c, PARENT], lines, line) > settings[SURPRISE]:
            return _add(plan, c, MANOEUVRE, 1, out, used)
    return used


@leaf
def _add_faults(
    plan: Ints,
    c: int,
    parents: Ints,
    residuals: Floats,
    lines: Floats,
    checked: Bools,
    still_checked: Bools,
    early: Bools,
    settings: Floats,
    out: Ints,
    used: int,
) -> int:
    """Append row c with each change of one sensor that reports. Return the new number of rows.

    A sensor may fail only if others check it, and for long only if the sound ones among them do. One that is
    `early` is judged once the others are heard.
    """
    parent = plan[c, PARENT]
    surprising = False
    for line in range(len(lines)):
        s = int(lines[line, SOURCE])
        surprising |= _nis(residuals, parent, lines, line) > settings[SURPRISE]
        if line + 1 < len(lines) and lines[line + 1, SOURCE] == s:
            continue
        column = CONDITIONS + s
        now = plan[c, column]
        if now == parents[parent, column] and (now != HEALTHY or _is_suspect(residuals, parent, lines, s)):
            some = False
            lost = False
            for a in range(checked.shape[1]):
                some |= checked[s, a]
                lost |= checked[s, a] and not still_checked[s, a]
            if now != HEALTHY:
                used = _add(plan, c, column, HEALTHY, out, used)
            if some and surprising and now != ERRATIC:
                used = _add(plan, c, column, ERRATIC, out, used)
            if some and (early[s] or not lost):
                if surprising or now != OFFSET:
                    used = _add(plan, c, column, NEW_OFFSET, out, used)
                if not math.isnan(lines[line, LOG_REPEAT]) and now != FROZEN:
                    used = _add(plan, c, column, FROZEN, out, used)
        surprising = False
    return used


@leaf
def _add(plan: Ints, c: int, column: int, value: int, out: Ints, used: int) -> int:
    """Append row c with one change, unless it is there already. Return the new number of rows."""
    _copy(plan, c, out, used)
    out[used, column] = value
    out[used, UNEXPLORED] = 1
    for other in range(used):
        if out[other, column] != value or out[other, PARENT] != out[used, PARENT]:
            continue
        if out[other, MANOEUVRE] == out[used, MANOEUVRE] and same_conditions(out, other, used):
            return used
    return used + 1


@leaf
def same_conditions(plan: Ints, first: int, second: int) -> bool:
    """Whether two rows say the same of every sensor."""
    for column in range(CONDITIONS, plan.shape[1]):  # noqa: SIM110  (numba has no generator expressions)
        if plan[first, column] != plan[second, column]:
            return False
    return True
