"""Linearizing a model that reads the state plus noise: y = g(x + w) + noise, with w ~ N(0, Q)."""

from gmtrack._jit.decorators import kernel
from gmtrack._jit.memory import view, view_record
from gmtrack._jit.records import count_words, define_record
from gmtrack._kernels.filtering.linearization import call_linearize
from gmtrack._utils.arrays import Floats, Ints

STATE_NOISE_HEADER = define_record(linearizer_pointer=int, dim=int)
"""The parameters begin with the pointer to `linearize_compiled`, and the number k of leading coordinates that
w affects. Then come Q (k, k) and the model's own parameters."""
_HEADER_SIZE = count_words(STATE_NOISE_HEADER)


@kernel
def linearize_with_state_noise(
    values_pointer: int,
    jacobians_pointer: int,
    parameters: Floats,
    packed: Floats,
    bounds: Ints,
    noise: Floats,
    z: Floats,
    angle_mask: int,
    input_dim: int,
    settings: Floats,
) -> tuple[Floats, Floats]:
    """Return the result of `linearize_compiled`, with H Q Hᵀ added to each component's Ω.

    It takes the same arguments, except that `parameters` begin with a `STATE_NOISE_HEADER` and Q.
    """
    header = view_record(parameters, 0, STATE_NOISE_HEADER)
    k = header.dim
    model_parameters = view(parameters, _HEADER_SIZE + k * k, len(parameters) - _HEADER_SIZE - k * k)
    model = (values_pointer, jacobians_pointer, model_parameters)
    arguments = (packed, bounds, noise, z, angle_mask, input_dim, settings)
    packed, affine = call_linearize(header.linearizer_pointer, model + arguments)
    m = len(affine)
    omega = affine.shape[1] - m
    for i in range(k):
        for j in range(k):
            entry = parameters[_HEADER_SIZE + i * k + j]
            for a in range(m if entry else 0):
                for b in range(m):
                    for n in range(affine.shape[2]):
                        affine[a, omega + b, n] += affine[a, 1 + i, n] * entry * affine[b, 1 + j, n]
    return packed, affine
