"""Angles in arrays of states and measurements."""

import math
from collections.abc import Iterable

import numpy as np

from gmtrack._utils.arrays import Floats

MAX_RADIANS = math.tau + 1
"""A larger angle is assumed to be in degrees. The margin allows for noise on an angle near 2π."""


def check_radians(values: Floats, angles: Iterable[int], name: str) -> None:
    """Raise a ValueError naming `name` if the `angles` of `values` (m,) or (n, m) exceed `MAX_RADIANS`."""
    for index in angles:
        size = abs(values.item(index)) if values.ndim == 1 else np.abs(values[:, index]).max(initial=0.0)
        if size > MAX_RADIANS:
            raise ValueError(
                f"{name} has an angle of magnitude {size:g}, which looks like degrees; use radians within ±2π"
            )


def unwrap_near(angles: Floats, center: float | Floats) -> Floats:
    """Return `angles` plus the multiples of 2π that bring them within π of `center`."""
    return angles - math.tau * np.rint((angles - center) / math.tau)


def wrap_angles(values: Floats, angles: Iterable[int]) -> Floats:
    """Wrap `values` to [−π, π] in place, at the indices `angles` of the last axis, and return `values`."""
    for index in angles:
        values[..., index] = unwrap_near(values[..., index], 0.0)
    return values


def encode_mask(angles: Iterable[int]) -> int:
    """Return the indices `angles` as the bit mask that kernels take."""
    return sum(1 << index for index in angles) if angles else 0
