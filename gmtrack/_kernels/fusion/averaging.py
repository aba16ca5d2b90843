"""Averaging the affine models of a mixture's components into one model."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.function_pointers import ARRAY_2D, ARRAY_3D, INT, VECTOR, create_caller
from gmtrack._kernels.angles import wrap_difference
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row
from gmtrack._utils.arrays import Floats

AVERAGE = ARRAY_3D(ARRAY_2D, ARRAY_3D, INT, INT, VECTOR)
call_average = create_caller(AVERAGE)


@kernel
def average_model(packed: Floats, affine: Floats, y_angles: int, x_angles: int, point: Floats) -> Floats:
    """Return one affine model [y H̄ Ω̄], shaped (m, 1 + d + m, 1), for all the components of `packed`.

    H̄ = Σ wₙ Hₙ, and the model passes through (μ̄, ȳ). Each component's deviation from it counts as noise:
    Ω̄ = Σ wₙ [Ωₙ + (Hₙ − H̄) Pₙ (Hₙ − H̄)ᵀ + δₙ δₙᵀ], with δₙ = ŷₙ − ȳ − H̄ (μₙ − μ̄).

    Args:
        packed: N components, with each covariance as its factors L D Lᵀ.
        affine: (m, 1 + d + m, N) each component's [ŷₙ Hₙ Ωₙ].
        y_angles: The bit mask of the angles in the output y.
        x_angles: The bit mask of the angles in the state.
        point: (d,) the state at which the result's y is evaluated.
    """
    d = get_dimension(packed)
    m = len(affine)
    out = np.zeros((m, 1 + d + m, 1))
    _write_average(packed, affine, y_angles, x_angles, point, out[:, :, 0], np.zeros(d), np.zeros((m, 1 + d)))
    return out


@leaf
def _write_average(
    packed: Floats,
    affine: Floats,
    y_angles: int,
    x_angles: int,
    point: Floats,
    out: Floats,
    center: Floats,
    deviation: Floats,
) -> None:
    """Write `average_model` into `out` (m, 1 + d + m), which holds zeros.

    `center` (d,), which also holds zeros, and `deviation` (m, 1 + d) are scratch arrays.
    """
    d = len(center)
    m = len(affine)
    mass = 0.0
    for n in range(packed.shape[1]):
        mass += math.exp(packed[LOG_WEIGHT, n])
    for n in range(packed.shape[1]):  # relative to component 0, so large coordinates cause no cancellation
        weight = math.exp(packed[LOG_WEIGHT, n]) / mass
        for i in range(d):
            center[i] += weight * (packed[MEAN + i, n] - packed[MEAN + i, 0])
        for a in range(m):
            out[a, 0] += weight * wrap_difference(affine[a, 0, n] - affine[a, 0, 0], y_angles >> a & 1)
            for column in range(1, 1 + d + m):
                out[a, column] += weight * affine[a, column, n]
    for n in range(packed.shape[1]):
        weight = math.exp(packed[LOG_WEIGHT, n]) / mass
        for a in range(m):  # `deviation` gets δₙ and (Hₙ − H̄) Lₙ
            deviation[a, 0] = (
                wrap_difference(affine[a, 0, n] - affine[a, 0, 0], y_angles >> a & 1) - out[a, 0]
            )
            for i in range(d):
                deviation[a, 0] -= out[a, 1 + i] * (packed[MEAN + i, n] - packed[MEAN + i, 0] - center[i])
                deviation[a, 1 + i] = affine[a, 1 + i, n] - out[a, 1 + i]
                for j in range(i):
                    deviation[a, 1 + j] += deviation[a, 1 + i] * packed[get_entry_row(d, i, j), n]
        for a in range(m):
            for b in range(m):
                entry = deviation[a, 0] * deviation[b, 0]
                for i in range(d):
                    entry += deviation[a, 1 + i] * packed[get_entry_row(d, i, i), n] * deviation[b, 1 + i]
                out[a, 1 + d + b] += weight * entry
    for a in range(m):
        out[a, 0] += affine[a, 0, 0]
        for i in range(d):
            offset = point[i] - packed[MEAN + i, 0] - center[i]
            out[a, 0] += out[a, 1 + i] * wrap_difference(offset, x_angles >> i & 1)
