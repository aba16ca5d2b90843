"""When each sensor last reported, as `_kernels.fusion.reports` describes it."""

import math

import numpy as np

from gmtrack._kernels.fusion.reports import report
from gmtrack._utils.arrays import Bools, Floats

_NOBODY = np.empty((0, 1))


def new_clock(count: int) -> Floats:
    """Before any of `count` sensors has reported."""
    return np.array([[-math.inf] * count, [0.0] * count])


def reported(clock: Floats, time: float, sources: Floats = _NOBODY) -> tuple[Floats, Bools]:
    """The clock once the sensors in column 0 of `sources` have reported, and (S,) those not overdue."""
    after = clock.copy()
    standing = np.empty(clock.shape[1], np.bool_)
    report(after, time, sources, standing)
    return after, standing
