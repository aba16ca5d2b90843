"""Normalizing the weights of packed components, and selecting components."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import allocate_ints
from gmtrack._kernels.layout import LOG_WEIGHT, copy_component, normalize_span
from gmtrack._utils.arrays import Floats, Ints


@kernel
def select_components(packed: Floats, indices: Ints) -> Floats:
    """Return the columns `indices` of `packed`, without normalizing their weights."""
    out = np.empty((packed.shape[0], len(indices)))
    for n in range(len(indices)):
        copy_component(packed, indices[n], out, n)
    return out


@kernel
def normalize_weights(mixture: Floats) -> float:
    """Normalize the weights of `mixture` in place, and return the log of their previous sum."""
    return normalize_span(mixture, 0, mixture.shape[1])


@kernel
def remove_zero_weights(packed: Floats) -> Floats:
    """Return the components of positive weight, or `packed` itself if no weight is zero."""
    indices = allocate_ints(packed.shape[1])
    count = 0
    for n in range(packed.shape[1]):
        indices[count] = n
        count += packed[LOG_WEIGHT, n] > -math.inf
    return packed if count == packed.shape[1] else select_components(packed, indices[:count])


@leaf
def convert_to_weights(log_weights: Floats) -> None:
    """Replace `log_weights` (N,), in place, with weights that sum to one."""
    max_log_weight = -math.inf
    for n in range(len(log_weights)):
        max_log_weight = max(max_log_weight, log_weights[n])
    total = 0.0
    for n in range(len(log_weights)):
        log_weights[n] = math.exp(log_weights[n] - max_log_weight)
        total += log_weights[n]
    for n in range(len(log_weights)):
        log_weights[n] /= total
