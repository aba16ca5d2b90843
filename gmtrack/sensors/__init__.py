"""Sensor models. Angles are in radians, counterclockwise from the x axis."""

from gmtrack.data.measurement import Measurement
from gmtrack.sensors.base import Sensor
from gmtrack.sensors.clutter import Cluttered
from gmtrack.sensors.general import Linear, Nonlinear, Position
from gmtrack.sensors.geometric import (
    Bearing,
    Landmark,
    Radar,
    Range,
    RangeAzimuthElevation,
    RangeBearing,
    TimeDifference,
)

__all__ = [
    "Bearing",
    "Cluttered",
    "Landmark",
    "Linear",
    "Measurement",
    "Nonlinear",
    "Position",
    "Radar",
    "Range",
    "RangeAzimuthElevation",
    "RangeBearing",
    "Sensor",
    "TimeDifference",
]
