"""Range, bearing, elevation and range rate of targets relative to a platform, with their Jacobians.

Both kernels take `parameters`, which hold one `GEOMETRY`, and `states` (d, P).
"""

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import load, store, view_record
from gmtrack._jit.records import Record, define_record
from gmtrack._jit.simd import LANE_COUNT, SimdVector, broadcast, sqrt
from gmtrack._kernels.linalg.elementary import atan2, wrap_angle
from gmtrack._utils.arrays import Floats

RANGE, BEARING, ELEVATION, RANGE_RATE, BODY_BEARING = CHANNELS = range(5)
"""The channels: the quantities that a row of z can measure."""

GEOMETRY = define_record(
    position=(float, 3),  # of the platform
    velocity=(float, 3),
    position_indices=(int, 3),  # of the target's x, y and z in the state
    velocity_indices=(int, 3),
    heading_index=int,
    axis_count=int,  # of x, y and z in the state. Along the other axes the target is at (0, 0, height)
    height=float,
    channel_count=int,
    channels=(int, len(CHANNELS)),  # one for each row of z
)

_EPSILON = 1e-150  # keeps Jacobians at zero, not NaN, at zero distance


@leaf
def _load_offset(geometry: Record, states: Floats, start: int, axis: int) -> SimdVector:
    """Return the position relative to the platform along `axis`, for the `states` from column `start`."""
    if axis < geometry.axis_count:
        return load(states, (geometry.position_indices[axis], start)) - float(geometry.position[axis])
    return broadcast(geometry.height - geometry.position[2] if axis == 2 else 0.0)


@leaf
def _load_velocity(geometry: Record, states: Floats, start: int, axis: int) -> SimdVector:
    """Return the velocity relative to the platform along `axis`, for the `states` from column `start`."""
    return load(states, (geometry.velocity_indices[axis], start)) - float(geometry.velocity[axis])


@leaf
def _compute_range_rate(geometry: Record, states: Floats, start: int, distance: SimdVector) -> SimdVector:
    """Return offset · velocity / `distance`, which is positive for a receding target."""
    product = broadcast(0.0)
    for axis in range(geometry.axis_count):
        product += _load_offset(geometry, states, start, axis) * _load_velocity(geometry, states, start, axis)
    return product / (distance + _EPSILON)


@kernel
def measure_channels(parameters: Floats, states: Floats) -> Floats:
    """Return the channels' values (m, P) at `states`, for an offset (x, y, z) of length r and a velocity v.

    They are r, atan2(y, x), atan2(z, √(x² + y²)), v · (x, y, z) / r, and atan2(−y, −x) − heading.
    """
    geometry = view_record(parameters, 0, GEOMETRY)
    out = np.empty((geometry.channel_count, states.shape[1]))
    for start in range(0, states.shape[1], LANE_COUNT):
        x = _load_offset(geometry, states, start, 0)
        y = _load_offset(geometry, states, start, 1)
        z = _load_offset(geometry, states, start, 2)
        distance = sqrt(x * x + y * y + z * z)
        for row in range(len(out)):
            channel = geometry.channels[row]
            if channel == RANGE:
                value = distance
            elif channel == RANGE_RATE:
                value = _compute_range_rate(geometry, states, start, distance)
            elif channel == ELEVATION:
                value = atan2(z, sqrt(x * x + y * y))
            elif channel == BEARING:
                value = atan2(y, x)
            else:
                value = wrap_angle(atan2(-y, -x) - load(states, (geometry.heading_index, start)))
            store(out, (row, start), value)
    return out


@kernel
def compute_channel_jacobians(parameters: Floats, states: Floats) -> Floats:
    """Return the Jacobians (m, d, P) of `measure_channels` at `states`."""
    geometry = view_record(parameters, 0, GEOMETRY)
    out = np.zeros((geometry.channel_count, states.shape[0], states.shape[1]))
    for start in range(0, states.shape[1], LANE_COUNT):
        x = _load_offset(geometry, states, start, 0)
        y = _load_offset(geometry, states, start, 1)
        z = _load_offset(geometry, states, start, 2)
        ground = sqrt(x * x + y * y) + _EPSILON  # the ground range
        distance = sqrt(x * x + y * y + z * z) + _EPSILON
        for row in range(len(out)):
            channel = geometry.channels[row]
            if channel == BODY_BEARING:
                store(out, (row, geometry.heading_index, start), broadcast(-1.0))
            for axis in range(geometry.axis_count):
                offset = _load_offset(geometry, states, start, axis)
                if channel == RANGE:
                    derivative = offset / distance
                elif channel == BEARING or channel == BODY_BEARING:  # noqa: SIM109
                    derivative = (-y if axis == 0 else x if axis == 1 else broadcast(0.0)) / (ground * ground)
                elif channel == ELEVATION:
                    derivative = (ground if axis == 2 else -z * offset / ground) / (distance * distance)
                else:
                    rate = _compute_range_rate(geometry, states, start, distance)
                    velocity = _load_velocity(geometry, states, start, axis)
                    derivative = (velocity - rate * offset / distance) / distance
                    store(out, (row, geometry.velocity_indices[axis], start), offset / distance)
                store(out, (row, geometry.position_indices[axis], start), derivative)
    return out
