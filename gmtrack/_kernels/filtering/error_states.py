"""Models of an augmented state: d₀ base coordinates, then error states. Each calls its base model by pointer.

A sensor's `parameters` are a `SENSOR_HEADER`, an error table with a row for each row of z, A (d₀, d₀) if it
has a latency, and the base model's parameters. A motion's are a `MOTION_HEADER`, a decay factor for each
error state, and the base model's parameters. The index of an error state is −1 if there is none.
"""

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.function_pointers import ARRAY_2D, ARRAY_3D, VECTOR, create_caller
from gmtrack._jit.memory import view, view_record
from gmtrack._jit.records import count_words, define_record
from gmtrack._utils.arrays import Floats

VALUES, JACOBIANS = ARRAY_2D(VECTOR, ARRAY_2D), ARRAY_3D(VECTOR, ARRAY_2D)
_call_values, _call_jacobians = create_caller(VALUES), create_caller(JACOBIANS)

SENSOR_HEADER = define_record(
    values_pointer=int,
    base_dim=int,
    known_latency=float,
    latency_index=int,
    term_count=int,  # of the series for exp(−A τ); 0 without a latency
    bias_count=int,
    matrix_offset=int,  # of A
)
TABLE_OFFSET = count_words(SENSOR_HEADER)
KNOWN_SCALE, SCALE_INDEX, BIAS_INDICES = range(3)  # the error table's columns, with `bias_count` bias indices
MOTION_HEADER = define_record(values_pointer=int, jacobians_pointer=int, base_dim=int)
_DECAYS_OFFSET = count_words(MOTION_HEADER)


@leaf
def _get_error(states: Floats, index: int, n: int) -> float:
    """Return the error state `index` in column `n` of `states`, or zero if `index` is −1."""
    return float(states[index, n]) if index >= 0 else 0.0


@kernel
def compute_delayed_states(parameters: Floats, states: Floats) -> Floats:
    """Return x(t − τ) = Σₖ (−A τ)ᵏ x / k! for `states` (d, P), shaped (d₀, P), by Horner's rule."""
    header = view_record(parameters, 0, SENSOR_HEADER)
    d, count = header.base_dim, states.shape[1]
    A = view(parameters, header.matrix_offset, (d, d))
    out: Floats = view(states, 0, (d, count)).copy()
    rates = np.empty((d, count))
    for term in range(header.term_count, 0, -1):
        rates[:] = 0.0
        for i in range(d):
            for j in range(d):
                entry = A[i, j]
                for n in range(count if entry else 0):
                    rates[i, n] += entry * out[j, n]
        for n in range(count):
            latency = header.known_latency + _get_error(states, header.latency_index, n)
            for i in range(d):
                out[i, n] = states[i, n] - latency / term * rates[i, n]
    return out


@kernel
def apply_scale_and_bias(parameters: Floats, states: Floats, values: Floats) -> Floats:
    """Return (1 + scale) h + bias in place of `values` h (m, P). A known bias is in the noise's mean."""
    bias_count = view_record(parameters, 0, SENSOR_HEADER).bias_count
    table = view(parameters, TABLE_OFFSET, (len(values), BIAS_INDICES + bias_count))
    for row in range(len(values)):
        for n in range(states.shape[1]):
            scale = table[row, KNOWN_SCALE] + _get_error(states, int(table[row, SCALE_INDEX]), n)
            values[row, n] *= 1.0 + scale
            for term in range(bias_count):
                values[row, n] += _get_error(states, int(table[row, BIAS_INDICES + term]), n)
    return values


@kernel
def measure_with_errors(parameters: Floats, states: Floats) -> Floats:
    """Return z = (1 + scale) h(x(t − latency)) + bias for `states` (d, P), shaped (m, P)."""
    header = view_record(parameters, 0, SENSOR_HEADER)
    offset = header.matrix_offset + (header.base_dim * header.base_dim if header.term_count else 0)
    arguments = view(parameters, offset, len(parameters) - offset), compute_delayed_states(parameters, states)
    return apply_scale_and_bias(parameters, states, _call_values(header.values_pointer, arguments))


@kernel
def propagate_with_errors(parameters: Floats, states: Floats) -> Floats:
    """Return `states` (d, P) after a step: the base motion of the first d₀ rows, and a decay of the rest."""
    header = view_record(parameters, 0, MOTION_HEADER)
    d, count = header.base_dim, states.shape[1]
    offset = _DECAYS_OFFSET + len(states) - d
    arguments = view(parameters, offset, len(parameters) - offset), view(states, 0, (d, count))
    base_values: Floats = _call_values(header.values_pointer, arguments)
    out = np.empty(states.shape)
    for i in range(len(states)):
        for n in range(count):
            out[i, n] = base_values[i, n] if i < d else parameters[_DECAYS_OFFSET + i - d] * states[i, n]
    return out


@kernel
def compute_augmented_jacobians(parameters: Floats, states: Floats) -> Floats:
    """Return the Jacobians (d, d, P) of `propagate_with_errors` at `states`, from the base motion's."""
    header = view_record(parameters, 0, MOTION_HEADER)
    d, count = header.base_dim, states.shape[1]
    offset = _DECAYS_OFFSET + len(states) - d
    arguments = view(parameters, offset, len(parameters) - offset), view(states, 0, (d, count))
    base_jacobians: Floats = _call_jacobians(header.jacobians_pointer, arguments)
    out = np.zeros((len(states), len(states), count))
    for n in range(count):
        for i in range(d):
            for j in range(d):
                out[i, j, n] = base_jacobians[i, j, n]
        for i in range(d, len(states)):
            out[i, i, n] = parameters[_DECAYS_OFFSET + i - d]
    return out
