"""The epochs of one log, or of several logs with the same times, held as arrays.

A schedule takes only logs that pass its vectorized checks. Any other is read row by row, which names errors.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gmtrack._utils.angle_math import MAX_RADIANS
from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.data.measurement import Measurement, generate_accuracies
from gmtrack.data.series import ArrayRows, Stream
from gmtrack.filtering.epochs import MAX_TIME, Epoch, SensorSet
from gmtrack.inference import SensorMeasurement
from gmtrack.models.controls import Controls
from gmtrack.sensors import Sensor


class SensorArrays(NamedTuple):
    """One sensor's n measurements, in each of B logs."""

    name: str
    sensor: Sensor
    times: Floats
    """(n,)."""
    z: Floats
    """(detections, m, B), with NaN where a log has no measurement, or a shorter scan."""
    bounds: Ints
    """(n + 1,) of each measurement's detections."""
    extras: dict[str, Floats]
    """Each measurement's noise, position or data, by name."""
    is_present: Bools | None = None
    """(n, B), unless every log has every measurement."""


class Schedule(Sequence[Epoch]):
    """T epochs of `run_count` logs.

    With the measurements of all `sensor_arrays` numbered in turn, epoch t has those whose numbers are in
    `order[starts[t] : starts[t + 1]]`.
    """

    def __init__(
        self,
        sensors: SensorSet,
        times: Floats,
        sensor_arrays: list[SensorArrays],
        run_count: int,
        control: Controls | None,
    ) -> None:
        self.control = control
        self.times = times
        self.sensor_arrays = sensor_arrays
        self.run_count = run_count
        self._sensors = sensors
        self._offsets = [0, *itertools.accumulate(len(arrays.times) for arrays in sensor_arrays)]
        if len(sensor_arrays) == 1 and sensor_arrays[0].times is times:
            self.starts = np.arange(len(times) + 1)
            self.order = self.starts[:-1]
        else:
            timestamps = np.concatenate([np.empty(0), *(arrays.times for arrays in sensor_arrays)])
            self.order = np.argsort(timestamps, kind="stable")
            self.starts = np.append(np.searchsorted(timestamps[self.order], times), len(timestamps))

    @classmethod
    def from_logs(
        cls, sensors: SensorSet, logs: Sequence[ArrayRows], control: Controls | None = None
    ) -> Schedule | None:
        """Return the schedule of `logs`, which have one `shape`; None if any must be read row by row."""
        streams = logs[0].streams
        times = _merge_times([stream.series.times for stream in streams])
        indices = [index for index, stream in enumerate(streams) if stream.name is not None]
        if len(times) == 0 or max(-times[0], times[-1]) >= MAX_TIME:
            return None
        if len({streams[index].name for index in indices} & sensors.by_name.keys()) < len(indices):
            return None
        indices.sort(key=lambda index: sensors.indices[str(streams[index].name)])
        stacked = [_stack_streams(sensors, [log.streams[index] for log in logs]) for index in indices]
        if any(arrays is None for arrays in stacked):
            return None
        nonempty = [arrays for arrays in stacked if arrays and len(arrays.times)]
        return cls(sensors, times, nonempty, len(logs), control or logs[0].control)

    @classmethod
    def from_epochs(cls, sensors: SensorSet, epochs: list[Epoch]) -> Schedule | None:
        """Return `epochs` as a schedule; None if a sensor or the control changes from one to the next."""
        lists: dict[str, tuple[list[float], list[Floats]]] = {name: ([], []) for name in sensors.by_name}
        common_control = epochs[0].control if isinstance(epochs[0].control, Controls) else None
        for time, measurements, control in epochs:
            if control is not common_control:
                return None
            for name, sensor, z, _ in measurements:
                if sensor is not sensors.by_name[name]:
                    return None
                lists[name][0].append(time)
                lists[name][1].append(z)
        sensor_arrays = []
        for name, (times, values) in lists.items():
            sensor = sensors.by_name[name]
            if values:
                sizes = [1] * len(values) if sensor.association is None else list(map(len, values))
                bounds = np.cumsum([0, *sizes])
                z = np.concatenate(values).reshape(-1, sensor.dim, 1)
                sensor_arrays.append(SensorArrays(name, sensor, np.array(times), z, bounds, {}))
        return cls(sensors, np.array([epoch.time for epoch in epochs]), sensor_arrays, 1, common_control)

    def __len__(self) -> int:
        return len(self.times)

    def __iter__(self) -> Iterator[Epoch]:  # the inherited one would stop at a user's IndexError
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Epoch:  # type: ignore[override]
        index = range(len(self))[index]
        time = float(self.times[index])
        numbers = self.order[self.starts[index] : self.starts[index + 1]].tolist()
        return Epoch(time, [self._create_measurement(time, number) for number in numbers], self.control)

    def _create_measurement(self, time: float, number: int) -> SensorMeasurement:
        """Return the measurement at `time` that has this `number` in `order`."""
        sensor_index = bisect.bisect_right(self._offsets, number) - 1
        arrays = self.sensor_arrays[sensor_index]
        row = number - self._offsets[sensor_index]
        sensor = arrays.sensor
        if arrays.extras:
            extras: dict[str, Any] = {key: values[row] for key, values in arrays.extras.items()}
            if "noise" in extras:
                extras["noise"] = next(generate_accuracies(extras["noise"][None]))
            sensor = self._sensors.resolve_sensor(time, arrays.name, Measurement.from_context((), extras))
        elif sensor.moves:
            sensor = self._sensors.resolve_sensor(time, arrays.name)
        z = arrays.z[arrays.bounds[row] : arrays.bounds[row + 1]]
        if sensor.association is None:
            z = z[0]
        if self.run_count == 1:
            return SensorMeasurement(arrays.name, sensor, z[..., 0])
        if arrays.is_present is None or arrays.is_present[row].all():
            return SensorMeasurement(arrays.name, sensor, z)
        batch_indices = np.flatnonzero(arrays.is_present[row])
        return SensorMeasurement(arrays.name, sensor, z.take(batch_indices, axis=-1), batch_indices)


def _merge_times(times: list[Floats]) -> Floats:
    """Return the distinct values of all the arrays in `times`, sorted."""
    first = times[0]
    if (first[1:] > first[:-1]).all() and all(np.array_equal(first, other) for other in times[1:]):
        return first
    return np.unique(np.concatenate(times))


def _stack_streams(sensors: SensorSet, streams: list[Stream]) -> SensorArrays | None:
    """Return one sensor's `streams`, one from each log, as arrays; None if any must be read row by row."""
    name = str(streams[0].name)
    sensor = sensors.by_name[name]
    if name in sensors.deferred_names or sensor.overrides_read:
        return None
    if any(_has_degrees(stream, sensor) for stream in streams):
        return None
    return (_stack_vectors if sensor.association is None else _stack_scans)(name, sensor, streams)


def _has_degrees(stream: Stream, sensor: Sensor) -> bool:
    """Return whether an angle that `sensor` measures in `stream` is too large to be in radians."""
    z = stream.series.z
    if not sensor.angles or z.shape[-1] != sensor.dim:
        return False
    return bool((np.abs(z[..., list(sensor.angles)]) > MAX_RADIANS).any())


def _stack_vectors(name: str, sensor: Sensor, streams: list[Stream]) -> SensorArrays | None:
    """Return the result of `_stack_streams` for a `sensor` of single measurements."""
    series = streams[0].series
    if streams[0].bounds is not None or series.z.shape[1:] != (sensor.dim,):
        return None
    z = np.ascontiguousarray(np.array([stream.series.z for stream in streams]).transpose(1, 2, 0))
    rows: Any = slice(None)
    is_present: Any = None
    if not np.isfinite(z).all():
        is_present = np.isfinite(z).all(axis=1)
        if not (is_present | np.isnan(z).all(axis=1)).all():
            return None
        rows = np.flatnonzero(is_present.any(axis=1))
        is_present = None if is_present[rows].all() else is_present[rows]
    times = series.times if isinstance(rows, slice) else series.times[rows]
    if (times[1:] == times[:-1]).any():
        if len(streams) > 1:
            return None
        # The order that `SensorSet.order_measurements` gives the measurements of one time.
        z_bytes = np.ascontiguousarray(z[rows, :, 0]).view(f"S{8 * sensor.dim}")[:, 0]
        rows = np.arange(len(z))[rows][np.lexsort([z_bytes, times])]
    extras = {key: values[rows] for key, values in series.extras.items()}
    return SensorArrays(name, sensor, times, z[rows], np.arange(len(times) + 1), extras, is_present)


def _stack_scans(name: str, sensor: Sensor, streams: list[Stream]) -> SensorArrays | None:
    """Return the result of `_stack_streams` for a `sensor` in clutter."""
    series = streams[0].series
    if (series.times[1:] == series.times[:-1]).any():
        return None
    scans = [scan for stream in streams if (scan := _flatten_scans(stream, sensor.dim))]
    if len(scans) < len(streams):
        return None
    bounds = np.concatenate([[0], np.max([counts for _, counts in scans], axis=0).cumsum()])
    z = np.full((bounds[-1], sensor.dim, len(streams)), np.nan)
    for run, (detections, counts) in enumerate(scans):
        padding = bounds[:-1] - (counts.cumsum() - counts)  # before each of this log's scans
        z[np.arange(len(detections)) + padding.repeat(counts), :, run] = detections
    return SensorArrays(name, sensor, series.times, z, bounds, series.extras)


def _flatten_scans(stream: Stream, m: int) -> tuple[Floats, Ints] | None:
    """Return all detections (D, m) of `stream`, and the count in each scan; None if any is invalid."""
    z = stream.series.z
    if z.shape[-1] != m or z.ndim != (3 if stream.bounds is None else 2):
        return None
    if stream.bounds is not None:
        return (z, np.diff(stream.bounds)) if np.isfinite(z).all() else None
    is_detection = ~np.isnan(z).all(axis=2)
    return (z[is_detection], is_detection.sum(axis=1)) if np.isfinite(z[is_detection]).all() else None
