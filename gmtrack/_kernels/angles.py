"""State coordinates that are angles. In the bit mask `angles`, bit i is set if coordinate i is an angle.

A mixture keeps the means of each angle within π of their circular mean. On that branch, merging, moments and
divergences can treat the angle as an ordinary coordinate.
"""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, find_max_log_weight, get_dimension
from gmtrack._utils.arrays import Floats, Ints


@leaf
def unwrap_angle(angle: float, center: float) -> float:
    """Return `angle` plus the multiple of 2π that brings it within π of `center`."""
    return float(angle - math.tau * np.rint((angle - center) / math.tau))


@leaf
def wrap_difference(difference: float, is_angle: int) -> float:
    """Return `difference`, wrapped to [−π, π] if `is_angle` is nonzero."""
    return unwrap_angle(difference, 0.0) if is_angle else difference


@kernel
def compute_circular_mean(packed: Floats, start: int, stop: int, index: int) -> float:
    """Return arg Σ wₙ exp(i μₙ) for the coordinate `index`, over the components `start:stop` of `packed`."""
    max_log_weight = find_max_log_weight(packed, start, stop)
    cosine_sum = sine_sum = 0.0
    for n in range(start, stop):
        weight = math.exp(packed[LOG_WEIGHT, n] - max_log_weight) if max_log_weight > -math.inf else 1.0
        cosine_sum += weight * math.cos(packed[MEAN + index, n])
        sine_sum += weight * math.sin(packed[MEAN + index, n])
    return math.atan2(sine_sum, cosine_sum)


@leaf
def _unwrap_means(packed: Floats, start: int, stop: int, index: int, center: float) -> None:
    for n in range(start, stop):
        packed[MEAN + index, n] = unwrap_angle(packed[MEAN + index, n], center)


@kernel
def align_batch_angles(packed: Floats, bounds: Ints, angles: int) -> None:
    """Move the means of the `angles`, in place, to within π of the circular mean of their mixture."""
    for index in range(get_dimension(packed)):
        for b in range(len(bounds) - 1 if angles >> index & 1 else 0):
            center = compute_circular_mean(packed, bounds[b], bounds[b + 1], index)
            _unwrap_means(packed, bounds[b], bounds[b + 1], index, center)


@kernel
def align_angles_with(packed: Floats, reference: Floats, angles: int) -> None:
    """Move the means of the `angles`, in place, to within π of the circular mean of `reference`.

    `reference` may be `packed` itself.
    """
    for index in range(get_dimension(packed)):
        if angles >> index & 1:
            center = compute_circular_mean(reference, 0, reference.shape[1], index)
            _unwrap_means(packed, 0, packed.shape[1], index, center)
