"""The kernels of the kinematic motion models."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import allocate_floats, load, store, view
from gmtrack._jit.simd import LANE_COUNT, broadcast
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, copy_columns, get_entry_row
from gmtrack._utils.arrays import Floats


@kernel
def discretize(
    series: Floats, max_rate: float, dts: Floats, log_weights: Floats, intensities: Floats, matrices: Floats
) -> Floats:
    """For each t in `dts` (G,), write F = exp(A t) to `matrices` (G, d, d), and return the packed noise.

    Each t has K components wₖ N(0, qₖ Q), with Q = ∫ F G Fᵀ dt, for the `log_weights` and `intensities` (K,).
    `series` (terms, 2, d, d) holds the Taylor coefficients of F and Q, and `max_rate` bounds A's eigenvalues.
    The series are summed for t / 2ᵏ, where they converge quickly, and then doubled k times:

        Q ← F Q Fᵀ + Q,    F ← F F.
    """
    d = matrices.shape[1]
    noise_order = len(intensities)
    Q, product = allocate_floats((d, d)), allocate_floats((d, d))
    noise = np.zeros((MEAN + d + d * d, len(dts) * noise_order))
    for g in range(len(dts)):
        F = view(matrices, g * d * d, (d, d))
        dt = dts[g]
        halving_count = 0
        while 2.0 * max_rate * dt >= 1.0:
            dt *= 0.5
            halving_count += 1
        _sum_series(series, 0, dt, F)
        _sum_series(series, 1, dt, Q)
        for _ in range(halving_count):
            _multiply_matrices(F, Q, False, False, product)
            _multiply_matrices(product, F, True, True, Q)
            _multiply_matrices(F, F, False, False, product)
            copy_columns(product, 0, d, F, 0)
        for k in range(noise_order):
            column = g * noise_order + k
            noise[LOG_WEIGHT, column] = log_weights[k]
            for i in range(d):
                for j in range(d):
                    noise[get_entry_row(d, i, j), column] = intensities[k] * Q[max(i, j), min(i, j)]
    return noise


@leaf
def _sum_series(series: Floats, matrix_index: int, dt: float, out: Floats) -> None:
    """Write the power series `series[:, matrix_index]` at `dt` to `out`."""
    for i in range(len(out)):
        for start in range(0, len(out), LANE_COUNT):
            total = broadcast(0.0)
            for term in range(len(series) - 1, -1, -1):
                total = total * dt + load(series, (term, matrix_index, i, start))
            store(out, (i, start), total)


@leaf
def _multiply_matrices(a: Floats, b: Floats, transpose_b: bool, accumulate: bool, out: Floats) -> None:
    """Write a b, or a bᵀ if `transpose_b`, to `out`. With `accumulate`, add it to `out` instead."""
    for i in range(len(a)):
        for j in range(len(a)):
            total = out[i, j] if accumulate else 0.0
            for k in range(len(a)):
                total += a[i, k] * (b[j, k] if transpose_b else b[k, j])
            out[i, j] = total


@kernel
def propagate_turn(parameters: Floats, states: Floats) -> Floats:
    """Return `states` (d, P) of positions, velocities and a turn rate ω, after a turn in the x-y plane.

    `parameters` holds only the duration t. The velocity rotates through ωt. The position moves along the
    chord, which is parallel to the velocity at half time and sinc(ωt / 2) times as long as the arc, so a rate
    of zero is no special case.
    """
    dt = parameters[0]
    ndim = len(states) // 2
    out = states.copy()
    for n in range(states.shape[1]):
        half_turn = 0.5 * dt * states[2 * ndim, n]
        cosine, sine = math.cos(half_turn), math.sin(half_turn)
        chord = dt * sine / half_turn if half_turn else dt
        vx = cosine * states[ndim, n] - sine * states[ndim + 1, n]
        vy = sine * states[ndim, n] + cosine * states[ndim + 1, n]
        out[0, n] += chord * vx
        out[1, n] += chord * vy
        out[ndim, n] = cosine * vx - sine * vy
        out[ndim + 1, n] = sine * vx + cosine * vy
        for axis in range(2, ndim):
            out[axis, n] += dt * states[ndim + axis, n]
    return out
