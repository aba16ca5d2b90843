"""Moving the hypotheses' Gaussians, and weighing them by a reading. Each stays one Gaussian.

They are many, long and only a guide, so they are held as covariances, which need no factoring after a merge.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_floats, allocate_matrix, load, store
from gmtrack._jit.simd import LANE_COUNT, SimdVector, broadcast, count_lanes, maximum, where
from gmtrack._kernels.fusion.events import CONDITIONS, ERRATIC, FROZEN, PARENT, cauchy_variance, has_bias
from gmtrack._kernels.fusion.hypotheses import offset_start
from gmtrack._kernels.fusion.lines import (
    DOUBT,
    NOISE_MEAN,
    NOISE_ORDER,
    NOISE_VARIANCE,
    ROW,
    SIZE,
    SOURCE,
    H,
    Y,
    noise_column,
    omega_column,
)
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row
from gmtrack._kernels.linalg.cholesky import compute_log_normalizer, factorize, invert
from gmtrack._kernels.linalg.elementary import exp, log
from gmtrack._utils.arrays import Floats, Ints

_SEES, _BIAS, _ADDED = range(3)
_ROUNDING = 1e-14  # of a variance that is subtracted: this much is left, so that no result is negative


@inner
def predict(mixture: Floats, move: Floats, gap: float) -> Floats:
    """x′ = f + F x + N(0, Q) for a `move` [f F Q] shaped (d, 1 + 2d). Each bias goes on at its rate."""
    whole = get_dimension(mixture)
    out = np.empty(mixture.shape)
    half = np.empty(mixture.shape)
    for start in range(0, mixture.shape[1], LANE_COUNT):
        store(out, (LOG_WEIGHT, start), load(mixture, (LOG_WEIGHT, start)))
        _multiply(move, gap, whole, mixture, MEAN, 1, start, out)
        for j in range(whole):
            _multiply(move, gap, whole, mixture, get_entry_row(whole, 0, j), whole, start, half)
        for i in range(whole):
            _multiply(move, gap, whole, half, get_entry_row(whole, i, 0), 1, start, out)
        for i in range(len(move)):
            store(out, (MEAN + i, start), load(out, (MEAN + i, start)) + move[i, 0])
            for j in range(len(move)):
                row = get_entry_row(whole, i, j)
                store(out, (row, start), load(out, (row, start)) + move[i, 1 + len(move) + j])
    return out


@leaf
def _multiply(
    move: Floats, gap: float, whole: int, source: Floats, first: int, stride: int, start: int, out: Floats
) -> None:
    """Apply the motion's matrix to the vector that lies in every `stride`-th row from `first` on."""
    d = len(move)
    for i in range(d):
        total = broadcast(0.0)
        for j in range(d):
            total += move[i, 1 + j] * load(source, (first + j * stride, start))
        store(out, (first + i * stride, start), total)
    for bias in range(d, whole, 2):
        row = first + bias * stride
        rate = load(source, (row + stride, start))
        store(out, (row, start), load(source, (row, start)) + gap * rate)
        store(out, (row + stride, start), rate)


@inner
def weigh(
    mixture: Floats,
    plan: Ints,
    residuals: Floats,
    lines: Floats,
    first: int,
    sizes: Ints,
    d: int,
    scale: float,
) -> None:
    """Update the mixture, in place, by the reading whose lines begin at `first`. It is not normalised.

    Noise component k gives the residual rₖ, its covariance Sₖ and the probability πₖ. With aₖ = Sₖ⁻¹ rₖ, the
    posterior has the mean μ + P Hᵀ E a and the covariance P − P Hᵀ (E S⁻¹ − cov a) H P (Masreliez, 1975).
    """
    m = int(lines[first, SIZE])
    whole = get_dimension(mixture)
    views = allocate_floats((_ADDED + m, len(plan)))
    _explain(plan, residuals, lines, first, sizes, d, scale, views)
    cross = allocate_matrix(whole, m)
    prior = allocate_matrix(m, 1 + m)
    score = allocate_matrix(m, 1 + m)
    work = (allocate_matrix(m, m), allocate_matrix(m, 1), allocate_matrix(m, 2))
    for start in range(0, len(plan), LANE_COUNT):
        _project(mixture, start, views, lines, first, d, cross, prior)
        log_likelihood = _score(lines, first, d, prior, work, score)
        store(mixture, (LOG_WEIGHT, start), load(mixture, (LOG_WEIGHT, start)) + log_likelihood)
        _correct(mixture, start, cross, score, work[1])


@leaf
def _explain(
    plan: Ints, residuals: Floats, lines: Floats, first: int, sizes: Ints, d: int, scale: float, views: Floats
) -> None:
    """For each hypothesis: whether the reading sees the state, where its bias is, and its added variance."""
    s = int(lines[first, SOURCE])
    for c in range(len(plan)):
        condition = plan[c, CONDITIONS + s]
        views[_SEES, c] = condition != FROZEN
        views[_BIAS, c] = offset_start(plan, c, s, sizes, d) if has_bias(condition) else -math.inf
        for a in range(len(views) - _ADDED):
            residual = residuals[plan[c, PARENT], first + a, 0]
            variance = residuals[plan[c, PARENT], first + a, 1]
            added = variance if condition == FROZEN else 0.0
            if condition == ERRATIC:
                added = cauchy_variance(residual**2, variance + lines[first + a, NOISE_VARIANCE], scale)
            views[_ADDED + a, c] = added + lines[first + a, DOUBT]


@leaf
def _project(
    mixture: Floats,
    start: int,
    views: Floats,
    lines: Floats,
    first: int,
    d: int,
    cross: SimdMatrix,
    prior: SimdMatrix,
) -> None:
    """`cross` gets P Hᵀ, and `prior` y − H μ beside the lower triangle of H P Hᵀ + Ω + the added variance."""
    whole = cross.rows
    m = cross.columns
    sees = load(views, (_SEES, start))
    for a in range(m):
        line = lines[first + a]
        bias = load(views, (_BIAS, start)) + 2.0 * line[ROW]
        prior[a, 0] = where(sees > 0.0, line[Y], line[NOISE_MEAN])
        for b in range(a + 1):
            prior[a, 1 + b] = line[omega_column(d) + b]
        for i in range(whole):
            cross[i, a] = 0.0
        for stage in range(2):
            for j in range(whole):
                h = sees * line[H + j] if j < d else where(bias == j, 1.0, 0.0)
                if count_lanes(h == 0.0) == LANE_COUNT:
                    continue
                if stage:
                    for b in range(a + 1):
                        prior[a, 1 + b] += h * cross[j, b]
                else:
                    prior[a, 0] -= h * load(mixture, (MEAN + j, start))
                    for i in range(whole):
                        cross[i, a] += h * load(mixture, (get_entry_row(whole, j, i), start))
        floor = _ROUNDING * (abs(prior[a, 1 + a]) + _ROUNDING * line[Y] ** 2) + 1e-100
        prior[a, 1 + a] = maximum(prior[a, 1 + a], 0.0) + load(views, (_ADDED + a, start)) + floor


@leaf
def _score(
    lines: Floats,
    first: int,
    d: int,
    prior: SimdMatrix,
    work: tuple[SimdMatrix, SimdMatrix, SimdMatrix],
    score: SimdMatrix,
) -> SimdVector:
    """`score` gets E a beside the lower triangle of E S⁻¹ − cov a. Return the log-likelihood."""
    inverse, precisions, vectors = work
    m = prior.rows
    for k in range(m * (1 + m)):
        score[k] = 0.0
    log_total = broadcast(-1e300)
    for k in range(int(lines[first, NOISE_ORDER])):
        column = noise_column(d, m, k)
        for a in range(m):
            vectors[a, 0] = prior[a, 0] - lines[first + a, column + 1]
            for b in range(a + 1):
                inverse[a, b] = prior[a, 1 + b] + lines[first + a, column + 2 + b]
        factorize(inverse, precisions)
        log_weight = max(lines[first, column], -1e300) - 0.5 * compute_log_normalizer(precisions)
        invert(inverse, precisions)
        for a in range(m):
            pull = broadcast(0.0)
            for b in range(m):
                pull += inverse[max(a, b), min(a, b)] * vectors[b, 0]
            log_weight -= 0.5 * pull * vectors[a, 0]
            vectors[a, 1] = pull - score[a, 0]
        # Running moments, so that a far outlier cancels nothing.
        ratio = exp(-abs(log_weight - log_total))
        share = where(log_weight > log_total, 1.0, ratio) / (1.0 + ratio)
        log_total = maximum(log_total, log_weight) + log(1.0 + ratio)
        for a in range(m):
            score[a, 0] += share * vectors[a, 1]
            for b in range(a + 1):
                spreading = (share * vectors[a, 1]) * ((1.0 - share) * vectors[b, 1])
                score[a, 1 + b] = (1.0 - share) * score[a, 1 + b] + share * inverse[a, b] - spreading
    return log_total


@leaf
def _correct(mixture: Floats, start: int, cross: SimdMatrix, score: SimdMatrix, gain: SimdMatrix) -> None:
    """The posterior mean and covariance of `weigh`, in place, for the batch at `start`."""
    whole = cross.rows
    m = cross.columns
    for i in range(whole):
        mean = load(mixture, (MEAN + i, start))
        for a in range(m):
            mean += cross[i, a] * score[a, 0]
            gain[a] = 0.0
            for b in range(m):
                gain[a] += cross[i, b] * score[max(a, b), 1 + min(a, b)]
        store(mixture, (MEAN + i, start), mean)
        for j in range(i + 1):
            less = broadcast(0.0)
            for a in range(m):
                less += gain[a] * cross[j, a]
            covariance = load(mixture, (get_entry_row(whole, i, j), start)) - less
            if i == j:
                covariance = maximum(covariance, 0.0) + _ROUNDING * abs(less)
            store(mixture, (get_entry_row(whole, i, j), start), covariance)
            store(mixture, (get_entry_row(whole, j, i), start), covariance)
