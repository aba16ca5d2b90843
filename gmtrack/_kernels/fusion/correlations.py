"""Learning the correlations between sensors' errors from their differences, and the powers that they earn.

`held` (S, M, 3 + d + M) has each sensor's latest reading, turned so that the rows of its H are orthonormal.
After the named columns come the row of H and the row of the core's covariance. `chances` (S, S, 8) is the
posterior over `LEVELS` for sensor i's readings beside the latest of sensor j.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.function_pointers import ARRAY_2D, ARRAY_3D, BOOL_VECTOR, FLOAT, UINT8_2D, VECTOR
from gmtrack._jit.memory import load, store
from gmtrack._jit.simd import broadcast, sqrt, sum_lanes
from gmtrack._kernels.fusion import lines as table
from gmtrack._kernels.fusion.lines import along, noise_column, omega_column
from gmtrack._kernels.fusion.reports import GAPS, TIMES
from gmtrack._kernels.linalg.elementary import exp, log
from gmtrack._utils.arrays import Bools, Floats, Ints

LEVELS = np.array([0.0, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.999])
type Levels = NDArray[np.uint8]
"""Places in `LEVELS`."""

VALUE, SLACK, CORE_WEIGHT, H = range(4)
"""y, carried along with the estimated state; the deviation that carrying has added; and the core's weight."""

SIGNATURE = (
    ARRAY_3D,
    ARRAY_3D,
    UINT8_2D,
    *[ARRAY_2D] * 4,
    BOOL_VECTOR,
    ARRAY_2D,
    ARRAY_2D,
    VECTOR,
    ARRAY_2D,
    FLOAT,
)
"""Of `advance`, for compiling it `ahead`."""

# The least squared cosine between a row and another sensor's rows, for them to be compared.
_SHARED = 1.0 - 1e-4
_MOST_SLACK = 0.1  # of a difference's variance: more compares readings further apart, and trusts the motion
_OUTLIERS = 0.01  # the share of differences that say nothing, besides those outside a core
_OUTLIER_VARIANCE = 25.0
_ITERATIONS = 60


@kernel
def advance(
    held: Floats,
    chances: Floats,
    medians: Levels,
    move: Floats,
    before: Floats,
    state: Floats,
    lines: Floats,
    usable: Bools,
    earlier: Floats,
    clock: Floats,
    whiteness: Floats,
    prior: Floats,
    forgetting: float,
) -> Floats:
    """Take in one time's readings, in place, and return the sensors' powers (S,).

    Args:
        medians: (S, S) the median level of each posterior.
        move: [f F Q] since the last step, shaped (d, 1 + 2d); or no rows.
        before: the state's mean and covariance at the last step, side by side (d, 1 + d).
        state: the same now.
        usable: (S,) the sensors that are sound, and not overdue.
        earlier: the `reports` up to the last step.
        clock: the same now.
        whiteness: (S,) what each sensor's reading is worth as evidence.
        prior: (2, 8) the levels and their probabilities.
        forgetting: the chance that a correlation has changed since the last reading.
    """
    if len(move):
        _carry(held, move, before)
    _learn(held, chances, medians, lines, usable, earlier[TIMES], clock[TIMES], whiteness, prior, forgetting)
    return _best_powers(held, medians, usable, clock[GAPS], state)


@inner
def _carry(held: Floats, move: Floats, state: Floats) -> None:
    """Move the held readings, in place, as the `state` [μ P] is expected to under the `move` [f F Q].

    Each y gains h (f + (F − I) μ), and its slack gains the deviation of h ((F − I) x + w).
    """
    d = len(state)
    change = np.empty(d)
    for s in range(len(held)):
        for a in range(held.shape[1]):
            row = held[s, a]
            noise = 0.0
            for j in range(d):
                change[j] = 0.0
                for i in range(d):
                    change[j] += row[H + i] * (move[i, 1 + j] - (i == j))
                    noise += row[H + i] * move[i, 1 + d + j] * row[H + j]
                row[VALUE] += row[H + j] * move[j, 0]
            mean, variance = along(change, 0, state)
            row[VALUE] += mean
            row[SLACK] += math.sqrt(variance + max(noise, 0.0))


@inner
def _learn(
    held: Floats,
    chances: Floats,
    medians: Levels,
    lines: Floats,
    usable: Bools,
    earlier: Floats,
    times: Floats,
    whiteness: Floats,
    prior: Floats,
    forgetting: float,
) -> None:
    """Hold the readings of the `lines`, and compare each with the others' latest, in place.

    Sensor i is compared with sensor j if both are `usable`, and j's latest reading is after i's last but one.
    """
    size = held.shape[1]
    d = held.shape[2] - H - size
    turn = np.empty((size, size))
    for line in range(len(lines)):
        if lines[line, table.PLACE] == 0:
            _hold(lines, line, d, turn, held[int(lines[line, table.SOURCE])])
    for i in range(len(held)):
        for j in range(len(held) if usable[i] and times[i] > earlier[i] else 0):
            if j != i and usable[j] and times[j] > earlier[i]:
                worth = min(whiteness[i], whiteness[j])
                _compare(held, i, j, d, turn[0], worth, prior, forgetting, chances, medians)


@leaf
def _hold(lines: Floats, first: int, d: int, turn: Floats, rows: Floats) -> None:
    """Gram-Schmidt: find the `turn` that makes the rows of H orthonormal, and apply it to the reading."""
    m = int(lines[first, table.SIZE])
    core = noise_column(d, m, 0)
    for a in range(len(rows)):
        for column in range(rows.shape[1]):
            rows[a, column] = 0.0
    for a in range(m):
        whole = 0.0
        for i in range(d):
            rows[a, H + i] = lines[first + a, table.H + i]
            whole += rows[a, H + i] ** 2
        for b in range(m):
            turn[a, b] = a == b
        for b in range(a):
            part = _dot(rows[a], rows[b], d)
            for i in range(d):
                rows[a, H + i] -= part * rows[b, H + i]
            for k in range(m):
                turn[a, k] -= part * turn[b, k]
        rest = _dot(rows[a], rows[a], d)
        scale = 1.0 / math.sqrt(rest) if rest > 1e-12 * whole else 0.0
        for i in range(d):
            rows[a, H + i] *= scale
        for k in range(m):
            turn[a, k] *= scale
            rows[a, VALUE] += turn[a, k] * (lines[first + k, table.Y] - lines[first + k, core + 1])
        rows[a, CORE_WEIGHT] = math.exp(lines[first, core])
    for a in range(m):
        for b in range(m):
            for k in range(a + 1):
                for n in range(b + 1):
                    covariance = lines[first + k, core + 2 + n] + lines[first + k, omega_column(d) + n]
                    rows[a, H + d + b] += turn[a, k] * covariance * turn[b, n]


@leaf
def _dot(first: Floats, second: Floats, d: int) -> float:
    total = 0.0
    for i in range(d):
        total += first[H + i] * second[H + i]
    return total


@leaf
def _counterpart(row: Floats, others: Floats, d: int, parts: Floats) -> float:
    """Fill `parts` with the sum of `others` that measures what `row` does. Return its variance, or 0."""
    shared = 0.0
    for b in range(len(others)):
        parts[b] = _dot(row, others[b], d)
        shared += parts[b] * parts[b]
    variance = 0.0
    for b in range(len(others) if shared >= _SHARED else 0):
        for k in range(len(others)):
            variance += parts[b] * others[b, H + d + k] * parts[k]
    return variance


@leaf
def _compare(
    held: Floats,
    i: int,
    j: int,
    d: int,
    parts: Floats,
    worth: float,
    prior: Floats,
    forgetting: float,
    chances: Floats,
    medians: Levels,
) -> None:
    """Bayes' rule for one pair. Under ρ, the cores' difference has variance σᵢ² + σⱼ² − 2ρσᵢσⱼ + slack²."""
    levels = load(prior, (0, 0))
    exponent = broadcast(0.0)
    density = broadcast(1.0)
    outlier = 0.0
    compared = False
    for a in range(held.shape[1]):
        own = held[i, a, H + d + a]
        other = _counterpart(held[i, a], held[j], d, parts)
        difference = held[i, a, VALUE]
        slack = 0.0
        for b in range(held.shape[1]):
            difference -= parts[b] * held[j, b, VALUE]
            slack += abs(parts[b]) * held[j, b, SLACK]
        if own > 0.0 and other > 0.0 and slack * slack <= _MOST_SLACK * (own + other):
            compared = True
            share = 1.0 + (slack * slack - 2.0 * levels * math.sqrt(own * other)) / (own + other)
            square = difference * difference / (own + other)
            exponent -= 0.5 * square * (1.0 / share - 1.0 / _OUTLIER_VARIANCE)
            density /= sqrt(share)
            outlier -= 0.5 * math.log(_OUTLIER_VARIANCE)
    if compared:
        cores = (1.0 - _OUTLIERS) * held[i, 0, CORE_WEIGHT] * held[j, 0, CORE_WEIGHT]
        likelihood = cores * density * exp(exponent) + (1.0 - cores) * math.exp(outlier)
        before = (1.0 - forgetting) * load(chances, (i, j, 0)) + forgetting * load(prior, (1, 0))
        posterior = before * exp(worth * log(likelihood))
        store(chances, (i, j, 0), posterior / sum_lanes(posterior))
        below = 0.0
        for level in range(len(LEVELS)):
            below += chances[i, j, level]
            if below >= 0.5:
                medians[i, j] = level
                break


@inner
def _best_powers(held: Floats, medians: Levels, usable: Bools, gaps: Floats, state: Floats) -> Floats:
    """The powers w (S,) that minimise ½ wᵀKw − bᵀw over w ≥ 0. A sensor that is not `usable` gets 1.

    bᵢ = Kᵢᵢ is sensor i's information per unit time. Summed over the rows h that both sensors measure,

        Kᵢⱼ = ρᵢⱼ Σ h P hᵀ / (σᵢ σⱼ max(gapᵢ, gapⱼ)).

    This is the best weighting of a composite likelihood (Lindsay, Yi and Sun, 2011), found by multiplicative
    updates, which treat equals alike.
    """
    count = len(held)
    powers = np.ones(count)
    correlated = np.empty(count, np.int64)
    size = 0
    for i in range(count):
        for j in range(count if usable[i] else 0):
            if usable[j] and max(medians[i, j], medians[j, i]) > 0:
                correlated[size] = i
                size += 1
                break
    if size:
        matrix = np.zeros((size, size))
        _fill_matrix(held, medians, correlated, gaps, state, np.empty(held.shape[1]), matrix)
        _descend(matrix, correlated, np.empty(size), powers)
    return powers


@leaf
def _fill_matrix(
    held: Floats, medians: Levels, sensors: Ints, gaps: Floats, state: Floats, parts: Floats, matrix: Floats
) -> None:
    """K between the `sensors`, in place of zeros, with time in units of the longest gap."""
    d = len(state)
    longest = 1e-150
    for k in range(len(matrix)):
        longest = max(longest, gaps[sensors[k]])
    for k in range(len(matrix)):
        i = sensors[k]
        for n in range(len(matrix)):
            j = sensors[n]
            correlation = 1.0 if i == j else LEVELS[max(medians[i, j], medians[j, i])]
            shared = 0.0
            for a in range(held.shape[1] if correlation else 0):
                product = held[i, a, H + d + a] * _counterpart(held[i, a], held[j], d, parts)
                shared += along(held[i, a], H, state)[1] / math.sqrt(product) if product > 0.0 else 0.0
            gap = max(gaps[i], gaps[j]) if min(gaps[i], gaps[j]) > 0.0 else longest
            matrix[k, n] = max(matrix[k, n], correlation * shared * longest / gap)
            matrix[n, k] = matrix[k, n]


@leaf
def _descend(matrix: Floats, sensors: Ints, sums: Floats, powers: Floats) -> None:
    """wᵢ ← wᵢ bᵢ / (K w)ᵢ, which never raises the objective (Sha, Lin, Saul and Lee, 2007)."""
    for _ in range(_ITERATIONS):
        for k in range(len(matrix)):
            sums[k] = 0.0
            for n in range(len(matrix)):
                sums[k] += matrix[k, n] * powers[sensors[n]]
        for k in range(len(matrix)):
            if sums[k] > 0.0:
                powers[sensors[k]] *= matrix[k, k] / sums[k]
