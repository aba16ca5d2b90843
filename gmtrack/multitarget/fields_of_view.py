"""Fields of view: boxes in a sensor's measurement space, which therefore move and rotate with it."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import validation
from gmtrack._utils.arrays import Bools, Floats
from gmtrack.sensors import Sensor


def validate_field_of_view(view: ArrayLike, sensor: Sensor, name: str) -> Floats:
    """Return `view` as the limits (m, 2) of each coordinate of z for `sensor`, which may be infinite.

    `name` identifies `view` in error messages.
    """
    box = np.atleast_2d(validation.validate_real_array(view, name))
    if box.shape != (sensor.dim, 2) or not (box[:, 0] < box[:, 1]).all():
        raise ValueError(
            f"{name} must be a pair (low, high) for each of the sensor's {sensor.dim} coordinates, "
            f"with low below high, got {box.tolist()}; a sector across ±π is written as in (3.0, 3.5)"
        )
    for axis in sensor.angles:
        if (width := box[axis, 1] - box[axis, 0]) >= math.tau:
            if width > 1.01 * math.tau and np.isfinite(box[axis]).all():
                raise ValueError(f"{name} spans an angle of {width:g}, more than 2π; give angles in radians")
            box[axis] = (-math.pi, math.pi)
    return box


def validate_views(views: Mapping[str, ArrayLike] | None, sensors: Mapping[str, Sensor]) -> dict[str, Floats]:
    """Return a filter's validated fields of view `views`, by the names in `sensors`."""
    if not isinstance(views, Mapping | None):
        raise ValueError(f"fields_of_view must map sensor names to boxes, got {type(views).__name__}")
    boxes = {}
    for name, view in (views or {}).items():
        if name not in sensors:
            raise ValueError(f"fields_of_view names {name!r}, but the sensors are {list(sensors)}")
        boxes[name] = validate_field_of_view(view, sensors[name], f"fields_of_view[{name!r}]")
    return boxes


def is_inside_view(z: Floats, view: Floats, angles: tuple[int, ...]) -> Bools:
    """Return whether each row of `z` (J, m) is inside `view` (m, 2). The axes in `angles` are modulo 2π."""
    is_inside = (z >= view[:, 0]) & (z <= view[:, 1])
    for axis in angles:
        is_inside[:, axis] |= (z[:, axis] - view[axis, 0]) % math.tau <= view[axis, 1] - view[axis, 0]
    return np.asarray(is_inside.all(axis=1))


def check_inside_view(z: Floats, view: Floats, angles: tuple[int, ...]) -> None:
    """Raise a ValueError if a detection in `z` is outside `view`, since one of the two is then wrong."""
    is_inside = is_inside_view(z, view, angles)
    if not is_inside.all():
        raise ValueError(
            f"the detection {z[is_inside.argmin()].tolist()} lies outside the field of view {view.tolist()}; "
            "widen the field of view, or omit such detections"
        )
