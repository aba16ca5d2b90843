"""Validating times, controls and measurements, and grouping them into the epochs that a step takes."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.exceptions import issue_warning
from gmtrack.data.measurement import Measurement
from gmtrack.data.series import Row
from gmtrack.inference import SensorMeasurement, add_sensor_context
from gmtrack.models.controls import Controls
from gmtrack.models.functions import CONTROL, DT
from gmtrack.models.state import StateSpace
from gmtrack.sensors import Sensor
from gmtrack.sensors.base import unwrap_sensor

MAX_TIME = 2.0**53
_MIN_UNIX_TIME = 1.2e9  # the year 2008
_MAX_TIME_REPEATS = 40  # fewer would also reject a burst of valid measurements with one timestamp

type Control = Controls | Callable[[float], ArrayLike] | ArrayLike | None
"""The control input over a log: `Controls`, a function of the time at which a step ends, or a constant."""


class Epoch(NamedTuple):
    """The input of one step."""

    time: float
    measurements: list[SensorMeasurement]
    """Each has the `name` of its `sensor`, and its `z`."""
    control: Floats | Controls | None = None


class _DeferredSensor(Sensor):
    """A placeholder for a sensor that needs its step's dt or control, which a late measurement may change."""

    def __init__(self, sensor: Sensor, measurement: Measurement) -> None:
        super().__init__(sensor.noise)
        self.association = sensor.association
        self._data = measurement.copy_context()
        self._measurement = copy.deepcopy(replace(measurement, z=()))
        self.needs = sensor.needs & {DT, CONTROL}

    def complete_measurement(self, step_values: dict[str, Any]) -> Measurement:
        """Return the original `Measurement`, with those of `step_values` that it needs and lacks."""
        needed = {name: step_values[name] for name in self.needs}
        return replace(self._measurement, data=needed | dict(self._measurement.data or {}))

    def measure(self, states: Floats) -> Floats:
        raise ValueError(f"the sensor needs {min(self.needs)}, which this filter cannot give it")


class SensorSet:
    """A filter's named `sensors`, bound to its `state`, which has these `angles`.

    Attributes:
        by_name: The bound sensors.
        indices: Each name's position in `sensors`.
        deferred_names: The sensors whose measurements must pass through `resolve_deferred`.
    """

    def __init__(self, sensors: Mapping[str, Sensor], state: StateSpace, angles: tuple[int, ...]) -> None:
        self.by_name: dict[str, Sensor] = {}
        self.indices = {name: index for index, name in enumerate(sensors)}
        self._base_state = state.without_unknowns()
        self._angles = tuple(index for index in angles if index < self._base_state.dim)
        for name, sensor in sensors.items():
            try:
                self.by_name[name] = self._mark_angles(sensor._bind_to_state(state))
            except ValueError as error:
                raise ValueError(f"sensor {name!r}: {error}") from None
        self.deferred_names = {name for name, sensor in self.by_name.items() if sensor.needs & {DT, CONTROL}}
        self._static_sensors = {name: sensor for name, sensor in self.by_name.items() if not sensor.moves}

    def _mark_angles(self, sensor: Sensor) -> Sensor:
        """Return `sensor` with each row of z marked as an angle that linearly measures one of the state's."""
        matrix = unwrap_sensor(sensor).matrix(self._base_state.dim) if self._angles else None
        if matrix is None:
            return sensor
        factors = matrix[:, list(self._angles)]
        if len(fractional := factors[factors % 1.0 > 0.0]):
            raise ValueError(
                f"H may hold only integer multiples of an angle in the state, got {fractional[0]:g}; "
                "measure it in radians"
            )
        return sensor.with_angles({*sensor.angles, *np.flatnonzero(factors.any(axis=1)).tolist()})

    def resolve_sensor(self, time: float, name: str, measurement: Measurement | None = None) -> Sensor:
        """Return the sensor `name` as at `time`, with the noise, position and data of `measurement`."""
        sensor = self.by_name[name]
        try:
            resolved = sensor.at(time, measurement)
            if resolved is not sensor:
                resolved.check_state(self._base_state.dim, self._base_state.ndim)
                if sensor.needs:
                    resolved = self._mark_angles(resolved)
        except ValueError as error:
            raise add_sensor_context(error, name, time) from error
        return resolved

    def read_measurement(self, time: float, name: Any, z: Any) -> SensorMeasurement | None:
        """Return a validated copy of the value `z` of the sensor `name` at `time`; None if `z` is empty."""
        if name is None and z is None:
            return None
        if name not in self.by_name:
            raise ValueError(f"unknown sensor {name!r}; the filter has {', '.join(map(repr, self.by_name))}")
        if z is None:
            return None
        context = z if isinstance(z, Measurement) else None
        if name not in self.deferred_names:
            return self._read_resolved(time, name, z if context is None else context.z, context)
        sensor = self.by_name[name]
        try:
            values = sensor.read(z if context is None else context.z)
        except ValueError as error:
            raise add_sensor_context(error, name, time) from error
        return SensorMeasurement(name, _DeferredSensor(sensor, context or Measurement(())), values)

    def _read_resolved(
        self, time: float, name: str, z: Any, context: Measurement | None
    ) -> SensorMeasurement | None:
        """Return the result of `read_measurement` for the plain value `z` and its `context`."""
        is_static = context is None and name in self._static_sensors
        sensor = self._static_sensors[name] if is_static else self.resolve_sensor(time, name, context)
        try:
            present = sensor.present(sensor.read(z))
            if present and sensor.angles:
                angle_math.check_radians(present[1], present[0].angles, "z")
        except ValueError as error:
            raise add_sensor_context(error, name, time) from error
        return present and SensorMeasurement(name, *present)

    def resolve_deferred(self, start_time: float, epoch: Epoch) -> Epoch:
        """Return `epoch` with its control and the dt from `start_time` given to the deferred sensors."""
        time, measurements, control = epoch
        step_values = {
            DT: time - start_time,
            CONTROL: control(time) if isinstance(control, Controls) else control,
        }
        resolved: list[SensorMeasurement | None] = list(measurements)
        for index, (name, sensor, z, _) in enumerate(measurements):
            if isinstance(sensor, _DeferredSensor):
                resolved[index] = self._read_resolved(time, name, z, sensor.complete_measurement(step_values))
        return epoch._replace(measurements=list(filter(None, resolved)))

    def generate_epochs(
        self, rows: Iterable[Row], control: Control = None, sort: bool = False
    ) -> Iterator[Epoch]:
        """Yield an epoch for each time of `rows`, which are read only as needed unless `sort` is set.

        If `control` is None, that of the log is used.
        """
        if control is None:
            control = getattr(rows, "control", None)
        timed: Iterable[tuple[float, SensorMeasurement | None]] = self._read_rows(rows)
        if sort:
            timed = sorted(timed, key=itemgetter(0))
        for time, group in itertools.groupby(timed, key=itemgetter(0)):
            measurements = self.order_measurements([measurement for _, measurement in group if measurement])
            yield Epoch(time, measurements, validate_control(control, time))

    def _read_rows(self, rows: Iterable[Row]) -> Iterator[tuple[float, SensorMeasurement | None]]:
        """Copy each of `rows` before requesting the next, since a generator may reuse its array."""
        for row in rows:
            try:
                time, name, z = row
            except TypeError, ValueError:
                raise ValueError(f"rows must be (time, sensor name, z), not {row!r}") from None
            time = validate_time(time)
            yield time, self.read_measurement(time, name, z)

    def order_measurements(self, measurements: list[SensorMeasurement]) -> list[SensorMeasurement]:
        """Return one time's `measurements` in a canonical order, with detections joined into scans."""
        if len(measurements) < 2:
            return measurements

        def get_sort_key(measurement: SensorMeasurement) -> tuple[int, bytes, bytes]:
            source = b"" if measurement.sensor.association is None else _encode_source(measurement.sensor)
            return self.indices[measurement.name], source, measurement.z.tobytes()

        ordered: list[SensorMeasurement] = []
        for measurement in sorted(measurements, key=get_sort_key):
            is_scan = measurement.sensor.association is not None
            if is_scan and ordered and get_sort_key(ordered[-1])[:2] == get_sort_key(measurement)[:2]:
                measurement = _join_scans(ordered.pop(), measurement)
            ordered.append(measurement)
        return ordered


def _encode_source(sensor: Sensor) -> bytes:
    """Return the position and data of a resolved `sensor`, which are equal for the detections of one scan."""
    position = getattr(sensor, "position", None)
    data = [(name, np.asarray(value).tolist()) for name, value in sorted(sensor._data.items())]
    return (b"" if position is None else position.tobytes()) + repr(data).encode()


def _join_scans(first: SensorMeasurement, second: SensorMeasurement) -> SensorMeasurement:
    """Return one scan with the detections of `first` and `second`, sorted."""
    if not np.array_equal(first.sensor.noise._packed, second.sensor.noise._packed):
        raise ValueError(f"sensor {first.name!r}: the detections of one scan must share their noise")
    detections = sorted(np.vstack([first.z, second.z]).tolist())
    return first._replace(z=np.array(detections).reshape(-1, first.sensor.dim))


def validate_control(control: Control, time: float) -> Floats | Controls | None:
    """Return the `control` over the step that ends at `time`: a vector, or `Controls` unchanged."""
    if control is None or isinstance(control, Controls):
        return control
    value = control(time) if callable(control) else control
    if value is None:
        return None
    try:
        return validation.validate_vector(value, "control")
    except ValueError as error:
        raise ValueError(f"{error}; for a value at each time, use Controls(times, values)") from None


def validate_time(time: Any) -> float:
    """Return `time` as a float that holds it exactly."""
    if type(time) in (float, int) and -MAX_TIME < time < MAX_TIME:
        return float(time)
    value = validation.validate_number(time, "time")
    if abs(value) >= MAX_TIME:
        raise ValueError(f"time {time} is too large to hold exactly; subtract the first timestamp from all")
    return value


def check_next_time(filter_time: float, time: float) -> None:
    """Raise a ValueError if `time` is before `filter_time`, or a Unix time after a prior at time 0."""
    if time < filter_time:
        raise ValueError(f"rows go back to time {time:.15g}, but the filter is already at {filter_time:.15g}")
    if filter_time == 0.0 and time >= _MIN_UNIX_TIME:
        raise ValueError(
            f"time {time:.15g} looks like a Unix timestamp, but the prior is at time 0; "
            "give the prior's `time`"
        )


def check_repeated_time(time: float, repeat_count: int, measurements: list[SensorMeasurement]) -> None:
    """Raise a ValueError if a filter's first `time` was repeated so often that it is probably a time step.

    It only warns if the `measurements` come from about as many sources, as one epoch's satellites do.
    """
    if repeat_count < _MAX_TIME_REPEATS:
        return
    message = f"time={time:g} was repeated {repeat_count} times; time must be an absolute timestamp, not dt"
    sources = {(measurement.name, _encode_source(measurement.sensor)) for measurement in measurements}
    if repeat_count >= 2 * len(sources):
        raise ValueError(message)
    if repeat_count == _MAX_TIME_REPEATS:
        issue_warning(message)
