"""Sensors of the target's range and direction from a fixed or moving platform."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._jit.records import pack_record
from gmtrack._kernels.filtering import geometry
from gmtrack._kernels.filtering.geometry import BEARING, BODY_BEARING, ELEVATION, GEOMETRY, RANGE, RANGE_RATE
from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.data.measurement import Measurement
from gmtrack.models.base import ModelKernels
from gmtrack.models.functions import TIME, UserFunction
from gmtrack.models.state import HEADING, POSITION, VELOCITY, StateSpace
from gmtrack.sensors.base import Sensor
from gmtrack.sensors.measurement_model import NoiseOrFunction

type Trajectory = ArrayLike | Callable[[float], ArrayLike] | None
"""A position or a velocity: constant, a function of time, or None if each `Measurement` supplies it."""

_EMPTY_MEASUREMENT = Measurement(())
# Of each field, in float64 words. A moving sensor writes some per measurement, and a record view is slower.
_OFFSETS = {name: field[1] // 8 for name, field in (GEOMETRY.fields or {}).items()}


class PositionedSensor(Sensor):
    """A sensor with a position, whose length is the number of the state's positions that it measures.

    Until `bound_to` is called, the state is assumed to list positions first.
    """

    position: Floats | None = None
    """The platform's current position."""
    inputs: int
    _selects_by_index = True
    _state: StateSpace | None = None

    def _set_trajectory(self, position: Trajectory, velocity: Trajectory = None) -> None:
        """Store the constructor's `position` and `velocity`, and apply them if they are constant."""
        self._path = _wrap_time_function(position, "position") if callable(position) else None
        self._velocity: Any = velocity
        if callable(velocity):
            self._velocity = _wrap_time_function(velocity, "velocity")
        elif velocity is not None:
            self._velocity = validation.validate_vector(velocity, "velocity")
        self._is_moving = position is None or callable(position) or callable(velocity)
        if position is not None and not callable(position):
            self._set_position(position, None if callable(velocity) else self._velocity)

    def _set_position(self, position: Any, velocity: Any) -> None:
        """Validate and store the current `position` and `velocity`, and find the state's matching indices."""
        raise NotImplementedError

    @property
    def _repr_values(self) -> dict[str, Any]:
        return super()._repr_values | ({"position": self._path} if self.position is None else {})

    @property
    def moves(self) -> bool:
        return self._is_moving or super().moves

    def bound_to(self, state: StateSpace) -> Self:
        clone = super().bound_to(state)._copy_with(_state=state)
        if self.position is not None:
            clone._set_position(self.position, None if callable(self._velocity) else self._velocity)
        return clone

    def at(self, time: float, measurement: Measurement | None = None) -> Self:
        if measurement is None and not self._is_moving:
            return super().at(time)
        measurement = measurement or _EMPTY_MEASUREMENT
        position = measurement.position
        if position is None:
            position = self._path.bind_arguments({TIME: time})() if self._path else self.position
        if position is None:
            raise ValueError("the sensor has no position, so each z must be a Measurement with a position")
        velocity = self._velocity if measurement.velocity is None else measurement.velocity
        if isinstance(velocity, UserFunction):
            velocity = velocity.bind_arguments({TIME: time})()
        # All data must be used by a function, but the position and velocity are passed only where named.
        context = {} if measurement.data is None else Measurement((), data=measurement.data).copy_context()
        if self._functions:
            names = frozenset().union(*(function.names for function in self._functions))
            context |= {name: value for name, value in measurement.copy_context().items() if name in names}
        resolved = self._resolve_functions(time, context, measurement.noise)
        clone = resolved._copy_with(_velocity=velocity, _is_moving=False)
        clone._set_position(position, velocity)
        return clone

    def _check_measurable(self, states: Floats) -> None:
        """Raise a ValueError if the position is unresolved, or `states` have too few coordinates."""
        if self._is_moving:
            raise ValueError("the sensor moves: call at(time) or at(time, measurement) first")
        if states.ndim != 2 or states.shape[1] < self.inputs:
            raise ValueError(f"states must have shape (n, {self.inputs} or more), not {states.shape}")

    def _find_position_indices(self, count: int, needs_all: bool = True, advice: str = "") -> tuple[int, ...]:
        """Return the state's indices of `count` positions. With `needs_all`, the state may have no more.

        A distance needs all of them. `advice` is appended to the error message.
        """
        if self._state is None:
            return tuple(range(count))
        available = self._state.ndim or self._state.dim
        if count > available or (needs_all and count < (self._state.ndim or 0)):
            raise ValueError(f"it measures {count} axes, but the state has {available} positions{advice}")
        return self._state.block(POSITION, count)


def _wrap_time_function(function: Callable[..., ArrayLike], label: str) -> UserFunction:
    return UserFunction(function, label, is_path=True).check_needs(frozenset({TIME}))


class _ChannelSensor(PositionedSensor):
    """A sensor whose rows of z are channels of the `geometry` kernels."""

    channels: ClassVar[tuple[int, ...]]
    """The channel of each row of z."""
    lengths: ClassVar[tuple[int, ...]] = (2, 3)
    """The numbers of coordinates that `position` may have."""
    height: float | None = None
    _parameters: Floats

    def __init__(self, position: Trajectory, noise: NoiseOrFunction) -> None:
        self._initialize(position, noise, None)

    def _initialize(self, position: Trajectory, noise: NoiseOrFunction, velocity: Trajectory) -> None:
        """Construct the sensor. Only `Radar` has a `velocity` among its public parameters."""
        angles = tuple(row for row, channel in enumerate(self.channels) if channel not in (RANGE, RANGE_RATE))
        super().__init__(noise, len(self.channels), angles)
        self._set_trajectory(position, velocity)

    def _set_position(self, position: Any, velocity: Any) -> None:
        vector = validation.validate_vector(position, "position")
        vector.setflags(write=False)  # an edit would not reach the kernel's parameters
        channels, state, length = self.channels, self._state, len(vector)
        lengths = self.lengths if self.height is None else (3,)
        if length not in lengths:
            raise ValueError(f"position must have {' or '.join(map(str, lengths))} coordinates, not {vector}")
        count = 2 if self.height is not None or channels == (BEARING,) else length
        advice = "; give the target's height" if channels == (RANGE,) and length == 3 else ""
        positions = self._find_position_indices(count, RANGE in channels, advice)
        velocities: tuple[int, ...] = ()
        headings: tuple[int, ...] = ()
        if RANGE_RATE in channels:
            velocities = tuple(range(count, 2 * count)) if state is None else state.block(VELOCITY, count)
        if BODY_BEARING in channels:
            headings = (2,) if state is None else state.block(HEADING, 1)
        parameters = _pack_geometry(channels, self.height, positions, velocities, headings).copy()
        parameters[_OFFSETS["position"] :][:length] = vector
        if velocities and velocity is not None:
            if len(velocity := validation.validate_vector(velocity, "velocity")) != count:
                raise ValueError(f"velocity must have {count} coordinates, like the position, not {velocity}")
            parameters[_OFFSETS["velocity"] :][:count] = velocity
        input_count = max(positions + velocities + headings) + 1
        vars(self).update(position=vector, inputs=input_count, _parameters=parameters)

    def _encode_positions(self, positions: Floats) -> tuple[Self, Floats] | None:
        if self.needs or callable(self._velocity):
            return None
        first = self.at(0.0, Measurement((), position=positions[0]))
        table = np.tile(first._parameters, (len(positions), 1))
        table.view(GEOMETRY)["position"][:, 0, : positions.shape[1]] = positions
        return first, table

    def _get_kernels(self) -> ModelKernels | None:
        if self._is_moving:
            return None
        return ModelKernels(geometry.measure_channels, geometry.compute_channel_jacobians, self._parameters)

    def measure(self, states: Floats) -> Floats:
        self._check_measurable(states)
        return geometry.measure_channels(self._parameters, np.array(states.T, np.float64, order="C")).T

    def jacobian(self, states: Floats) -> Floats:
        self._check_measurable(states)
        columns = np.array(states.T, np.float64, order="C")
        return geometry.compute_channel_jacobians(self._parameters, columns).transpose(2, 0, 1)


@lru_cache(maxsize=256)
def _pack_geometry(channels: tuple[int, ...], height: float | None, *indices: tuple[int, ...]) -> Floats:
    """Return a `GEOMETRY` at rest at the origin. `indices` are of the position, velocity and heading.

    It is cached because a moving sensor needs one for each measurement. The result must not be modified.
    """
    fields = {"height": height or 0.0, "axis_count": len(indices[0]), "channel_count": len(channels)}
    parameters = pack_record(GEOMETRY, **fields)
    names = "channels", "position_indices", "velocity_indices", "heading_index"
    for name, values in zip(names, (channels, *indices), strict=True):
        parameters.view(GEOMETRY)[name].flat[: len(values)] = values
    return parameters


class Range(_ChannelSensor):
    """z = |x − position| + noise.

    Args:
        position: 1 to 3 coordinates, a function of time, or None if each `Measurement` has a position.
        noise: A variance or a mixture, or a function that returns one.
        height: The z coordinate of a planar target, for a 3-D `position`.
    """

    channels = (RANGE,)
    lengths = (1, 2, 3)

    def __init__(self, position: Trajectory, noise: NoiseOrFunction, height: float | None = None) -> None:
        self.height = None if height is None else validation.validate_number(height, "height")
        super().__init__(position, noise)


class Bearing(_ChannelSensor):
    """z = atan2(dy, dx) + noise, where (dx, dy) is the target's offset from `position`.

    Args:
        position: 2 or 3 coordinates, a function of time, or None if each `Measurement` has a position.
        noise: A variance or a mixture, or a function that returns one.
    """

    channels = (BEARING,)


class RangeBearing(_ChannelSensor):
    """z = (range, bearing) + noise, from `position`.

    Args:
        position: 2 or 3 coordinates, a function of time, or None if each `Measurement` has a position.
        noise: A covariance (2, 2) or a mixture, or a function that returns one.
    """

    channels = (RANGE, BEARING)


class Landmark(_ChannelSensor):
    """z = (range, bearing) + noise of a landmark, as measured from the tracked body.

    The bearing is counterclockwise from the body's heading, which the state must have as a block.

    Args:
        position: The landmark's (x, y), a function of time, or None if each `Measurement` has a position.
        noise: A covariance (2, 2) or a mixture, or a function that returns one.
    """

    channels = (RANGE, BODY_BEARING)
    lengths = (2,)


class RangeAzimuthElevation(_ChannelSensor):
    """z = (range, bearing, elevation above the x-y plane) + noise, from `position`.

    Args:
        position: 3 coordinates, a function of time, or None if each `Measurement` has a position.
        noise: A covariance (3, 3) or a mixture, or a function that returns one.
    """

    channels = (RANGE, BEARING, ELEVATION)
    lengths = (3,)


class Radar(_ChannelSensor):
    """z = (range, bearing, range rate) + noise, from `position`.

    Args:
        position: 2 or 3 coordinates, a function of time, or None if each `Measurement` has a position.
        noise: A covariance (3, 3) or a mixture, or a function that returns one.
        velocity: The platform's, as a constant or a function of time. If the position changes, the velocity
            is required, here or in each `Measurement`.
    """

    channels = (RANGE, BEARING, RANGE_RATE)

    def __init__(self, position: Trajectory, noise: NoiseOrFunction, velocity: Trajectory = None) -> None:
        self._initialize(position, noise, velocity)

    def at(self, time: float, measurement: Measurement | None = None) -> Self:
        is_moving = self._is_moving or (measurement is not None and measurement.position is not None)
        if is_moving and self._velocity is None and (measurement is None or measurement.velocity is None):
            raise ValueError("a Radar whose position changes needs a velocity too; zeros if it is at rest")
        return super().at(time, measurement)


class TimeDifference(PositionedSensor):
    """Time differences of arrival, relative to receiver 0: zᵢ = (|x − pᵢ| − |x − p₀|) / speed + noise.

    Args:
        position: The k receivers (k, ndim), a function of time, or None if each `Measurement` has them.
        noise: A covariance (k − 1, k − 1) or a mixture, or a function that returns one. The shared reference
            correlates the rows: independent errors of variance v give v·(I + 11ᵀ).
        speed: Of the signal. With the default, z holds range differences.
    """

    def __init__(self, position: Trajectory, noise: NoiseOrFunction, speed: float = 1.0) -> None:
        is_constant = position is not None and not callable(position)
        dim = len(validation.validate_matrix(position, "position")) - 1 if is_constant else None
        super().__init__(noise, dim)
        self.speed = validation.validate_positive(speed, "speed")
        self._set_trajectory(position)

    def _set_position(self, position: Any, velocity: Any) -> None:
        self.position = self._receivers = validation.validate_matrix(position, "position")
        if len(self.position) != self.dim + 1:
            raise ValueError(f"position must list {self.dim + 1} receivers, not {len(self.position)}")
        self._indices = list(self._find_position_indices(self.position.shape[1]))
        self.inputs = max(self._indices) + 1

    def _compute_offsets(self, states: Floats) -> tuple[Floats, Floats]:
        """Return the offsets (n, k, ndim) of `states` from each receiver, and their lengths (n, k)."""
        self._check_measurable(states)
        offsets = states[:, None, self._indices] - self._receivers
        return offsets, np.sqrt(np.einsum("nki,nki->nk", offsets, offsets))

    def measure(self, states: Floats) -> Floats:
        distances = self._compute_offsets(states)[1]
        return (distances[:, 1:] - distances[:, :1]) / self.speed

    def jacobian(self, states: Floats) -> Floats:
        offsets, distances = self._compute_offsets(states)
        directions = offsets / np.maximum(distances, 1e-150)[..., None]
        jacobians = np.zeros((len(states), self.dim, states.shape[1]))
        jacobians[..., self._indices] = (directions[:, 1:] - directions[:, :1]) / self.speed
        return jacobians
