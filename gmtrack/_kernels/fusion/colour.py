"""Allowing for errors that last from one reading to the next, as those of most real sensors do.

Taken for white, such an error would soon look like a bias, and two that happen to lie close like a
correlation. With u a residual over its deviation, a *slow share* s of the variance shows in two ways:

    E uₜuₜ₋₁ = s,    ½ E (uₜ − uₜ₋₁)² = 1 − s.

The lesser estimate counts, since a bias raises only the first, and an overstated noise only the second.
`colour` (S, 4 + M) holds the named columns, and then the sensor's last u.
"""

import math

from gmtrack._jit.decorators import leaf
from gmtrack._kernels.fusion.events import CONDITIONS, is_sound
from gmtrack._kernels.fusion.lines import (
    CORE_VARIANCE,
    DOUBT,
    NOISE_VARIANCE,
    PLACE,
    ROW,
    SOURCE,
    H,
    omega_column,
)
from gmtrack._utils.arrays import Floats, Ints

WHITENESS, COUNT, PRODUCTS, STEPS, LAST = range(5)
"""What one reading is worth beside a white one; and the sums of 1, uₜuₜ₋₁ and ½ (uₜ − uₜ₋₁)², which fade."""

_KEPT = 0.999  # of the sums, at each reading
_CLIP = 3.0  # the largest |u|, so that an outlier counts for little
_LEAST_POWER = 0.1  # so that a sensor that has no weight is still seen to fail
_ERRORS = 4.0  # standard errors that are taken off the slow share, so that white noise stays white


@leaf
def allow_for_colour(
    colour: Floats,
    lines: Floats,
    residuals: Floats,
    conditions: Ints,
    powers: Floats,
    lasts: float,
    latest: Floats,
) -> None:
    """Learn from the leader's `residuals` and `conditions`, widen each line's noise, and note it in `latest`.

    A slow error that `lasts` for L readings leaves each worth 1 / (1 + L s) of a white one. The core's
    variance is divided by that, and by the sensor's entry in `powers` (S,). All is done in place.
    """
    d = latest.shape[2] - 1
    for line in range(len(lines)):
        s = int(lines[line, SOURCE])
        row = int(lines[line, ROW])
        own = colour[s]
        deviation = math.sqrt(residuals[line, 1] + lines[line, CORE_VARIANCE]) + 1e-150
        u = min(max(residuals[line, 0] / deviation, -_CLIP), _CLIP)
        if is_sound(conditions[CONDITIONS + s]):
            own[COUNT] = _KEPT * own[COUNT] + 1.0
            own[PRODUCTS] = _KEPT * own[PRODUCTS] + u * own[LAST + row]
            own[STEPS] = _KEPT * own[STEPS] + 0.5 * (u - own[LAST + row]) ** 2
            own[LAST + row] = u
            error = _ERRORS * (own[STEPS] + 1.0) / own[COUNT] ** 1.5
            slow = min(own[PRODUCTS], own[COUNT] - own[STEPS]) / own[COUNT] - error
            own[WHITENESS] = 1.0 / (1.0 + lasts * max(slow, 0.0))
        extra = lines[line, CORE_VARIANCE] * (1.0 / (own[WHITENESS] * max(powers[s], _LEAST_POWER)) - 1.0)
        lines[line, DOUBT] = extra
        lines[line, NOISE_VARIANCE] += extra
        omega = lines[line, omega_column(d) + int(lines[line, PLACE])]
        latest[s, row, 0] = lines[line, CORE_VARIANCE] + extra - omega  # rare outliers excuse no bias
        for i in range(d):
            latest[s, row, 1 + i] = lines[line, H + i]
