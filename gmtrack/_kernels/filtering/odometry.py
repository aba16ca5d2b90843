"""The kernels of the unicycle model. `settings` hold a `UNICYCLE_SETTINGS`, and `parameters` an `ARC`."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import view_record
from gmtrack._jit.records import Record, define_record
from gmtrack._kernels.layout import MEAN, get_entry_row
from gmtrack._utils.arrays import Floats, Ints

UNICYCLE_SETTINGS = define_record(q=float, q_heading=float, q_distance=float, q_turn=float, known_bias=float)
ARC = define_record(distance=float, turn=float, dt=float, bias_decay=float)  # one step, by the odometry

# Noise is added at the end of a step, so within one the heading's noise does not reach the position. An
# interval is divided until that omits at most this fraction of the cross-track variance. Less costs steps.
_MAX_OMITTED_FRACTION = 0.1
_EPSILON = float(np.finfo(np.float64).tiny)


@leaf
def _compute_intensities(settings: Floats, speed: float, turn_rate: float) -> tuple[float, float]:
    """Return the noise intensities of each position and of the heading, at this `speed` and `turn_rate`."""
    noise = view_record(settings, 0, UNICYCLE_SETTINGS)
    return noise.q + noise.q_distance * abs(speed), noise.q_heading + noise.q_turn * abs(turn_rate)


@kernel
def count_substeps(settings: Floats, dts: Floats, controls: Floats) -> Ints:
    """Return the number of equal substeps for each of the intervals `dts` (G,), under `controls` (G, 2).

    The cross-track variance is q t + v² qₕ t³ / 3, of which n steps omit v² qₕ t³ / 2n.
    """
    counts = np.empty(len(dts), np.int64)
    for g in range(len(dts)):
        q, q_heading = _compute_intensities(settings, controls[g, 0], controls[g, 1])
        heading_term = controls[g, 0] ** 2 * q_heading * dts[g] ** 2
        count = heading_term / 2 / max(q + heading_term / 3, _EPSILON) / _MAX_OMITTED_FRACTION
        counts[g] = math.ceil(count) if count > 1.0 else 1
    return counts


@kernel
def discretize_arcs(
    settings: Floats, dts: Floats, controls: Floats, bias_decays: Floats, bias_variances: Floats, arcs: Floats
) -> Floats:
    """Write an `ARC` to each row of `arcs` (G, 4), and return each step's noise as one packed component.

    `dts` is (G,) and `controls` (G, 2). `bias_decays` and `bias_variances` are (G, 1), or (G, 0) for none.
    """
    d = 3 + bias_variances.shape[1]
    noise = np.zeros((MEAN + d + d * d, len(dts)))
    for g in range(len(dts)):
        arc = view_record(arcs, g * arcs.shape[1], ARC)
        arc.distance = dts[g] * controls[g, 0]
        arc.turn = dts[g] * (controls[g, 1] - view_record(settings, 0, UNICYCLE_SETTINGS).known_bias)
        arc.dt = dts[g]
        arc.bias_decay = bias_decays[g, 0] if d > 3 else 1.0
        q, q_heading = _compute_intensities(settings, controls[g, 0], controls[g, 1])
        noise[get_entry_row(d, 0, 0), g] = noise[get_entry_row(d, 1, 1), g] = q * dts[g]
        noise[get_entry_row(d, 2, 2), g] = q_heading * dts[g]
        if d > 3:
            noise[get_entry_row(d, 3, 3), g] = bias_variances[g, 0]
    return noise


@leaf
def _compute_unbiased_turn(arc: Record, states: Floats, n: int) -> float:
    """Return the turn of `arc`, corrected by any turn-rate bias in column `n` of `states`."""
    return float(arc.turn - (arc.dt * states[3, n] if len(states) > 3 else 0.0))


@leaf
def _sinc(angle: float) -> float:
    return math.sin(angle) / angle if angle else 1.0


@kernel
def propagate_unicycle(parameters: Floats, states: Floats) -> Floats:
    """Return `states` (3 or 4, P) of x, y, heading and any turn-rate bias, after the arc in `parameters`.

    The position moves along the chord, which has the heading at half time and is sinc(turn / 2) times as long
    as the arc, so a straight line is no special case.
    """
    arc = view_record(parameters, 0, ARC)
    out = np.empty(states.shape)
    for n in range(states.shape[1]):
        turn = _compute_unbiased_turn(arc, states, n)
        if len(states) > 3:
            out[3, n] = arc.bias_decay * states[3, n]
        half_turn = 0.5 * turn
        chord = arc.distance * _sinc(half_turn)
        out[0, n] = states[0, n] + chord * math.cos(states[2, n] + half_turn)
        out[1, n] = states[1, n] + chord * math.sin(states[2, n] + half_turn)
        out[2, n] = states[2, n] + turn
    return out


@kernel
def compute_unicycle_jacobians(parameters: Floats, states: Floats) -> Floats:
    """Return the Jacobians (d, d, P) of `propagate_unicycle` at `states`."""
    arc = view_record(parameters, 0, ARC)
    out = np.zeros((len(states), len(states), states.shape[1]))
    for n in range(states.shape[1]):
        half_turn = 0.5 * _compute_unbiased_turn(arc, states, n)
        cosine, sine = math.cos(states[2, n] + half_turn), math.sin(states[2, n] + half_turn)
        sinc = _sinc(half_turn)
        chord = arc.distance * sinc
        out[0, 0, n] = out[1, 1, n] = out[2, 2, n] = 1.0
        out[0, 2, n] = -chord * sine
        out[1, 2, n] = chord * cosine
        if len(states) > 3:
            # sinc′ cancels near zero, but is then as small as its rounding error, which is under 1e-8.
            chord_derivative = arc.distance * (math.cos(half_turn) - sinc) / half_turn if half_turn else 0.0
            half_dt = 0.5 * arc.dt
            out[0, 3, n] = -half_dt * (chord_derivative * cosine - chord * sine)
            out[1, 3, n] = -half_dt * (chord_derivative * sine + chord * cosine)
            out[2, 3, n] = -arc.dt
            out[3, 3, n] = arc.bias_decay
    return out
