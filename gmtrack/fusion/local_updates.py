"""The local updates of one time: each measurement's update of the prediction, taken alone."""

import itertools
from typing import NamedTuple

import numpy as np

from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._kernels.fusion import averaging, lines
from gmtrack._kernels.fusion.local_updates import update_alone, update_each
from gmtrack._utils.arrays import Floats
from gmtrack._utils.exceptions import FallbackError, ImpossibleMeasurementError, PrecisionLossError
from gmtrack.inference import SensorMeasurement, Stepper, add_sensor_context
from gmtrack.inference.encoding import encode_header
from gmtrack.inference.update import check_scan_size, explain_update_error
from gmtrack.mixture import MixtureBatch
from gmtrack.sensors import Sensor


class LocalUpdates(NamedTuple):
    """One time's measurements, each with its likelihood and its linear model."""

    measurements: list[SensorMeasurement]
    sensor_indices: list[int]
    """One for each measurement."""
    linearized: Floats
    """A row for each measured coordinate, as `_kernels.fusion.lines` describes."""

    def split_rows(self) -> list[Floats]:
        """Return a view of each measurement's rows of `linearized`."""
        bounds = [0, *itertools.accumulate([measurement.sensor.dim for measurement in self.measurements])]
        return [self.linearized[start:stop] for start, stop in itertools.pairwise(bounds)]

    def drop_empty_scans(self) -> LocalUpdates:
        """Drop the scans with no detection in their gate, which would take weight and add no evidence."""
        row_mask = self.linearized[:, lines.INFORMS] > 0.0
        mask = row_mask[self.linearized[:, lines.PLACE] == 0].tolist()
        measurements = list(itertools.compress(self.measurements, mask))
        sensor_indices = list(itertools.compress(self.sensor_indices, mask))
        return LocalUpdates(measurements, sensor_indices, self.linearized[row_mask])


def compute_local_updates(
    stepper: Stepper,
    prediction: MixtureBatch,
    measurements: list[SensorMeasurement],
    sensor_indices: list[int],
    point: Floats,
    statistics: Floats,
    time: float,
) -> LocalUpdates:
    """Linearize `measurements` about `point` (d,), and add their log-likelihoods and NIS to `statistics`.

    Each is scored against `prediction` alone. `time` is for error messages.
    """
    config = stepper.get_loop_config(prediction)
    buffer = [config]
    row_count = noise_column_count = averager = 0  # `averager` is a pointer that only nonlinear sensors need
    for (_, sensor, z, _), index in zip(measurements, sensor_indices, strict=True):
        stepper.encodings.append_measurement(buffer, sensor, z)
        metadata, column_count, is_linear = stepper.encodings.get_or_create(_encode_sensor, sensor, index)
        buffer.append(metadata)
        row_count += len(z) if sensor.association is None else sensor.dim
        noise_column_count = max(noise_column_count, column_count)
        averager = averager if is_linear else get_function_pointer(averaging.average_model, averaging.AVERAGE)
    linearized = np.zeros((row_count, lines.H + len(point) + noise_column_count))
    updates = LocalUpdates(measurements, sensor_indices, linearized)
    if measurements:
        saved_statistics = statistics.copy()
        try:
            update_each(np.concatenate(buffer), prediction._packed, averager, point, statistics, linearized)
            return updates
        except FallbackError:
            statistics[:] = saved_statistics
            linearized[:] = 0.0
    # The fallback linearizes each measurement from Python.
    for measurement, index, rows in zip(measurements, sensor_indices, updates.split_rows(), strict=True):
        name, sensor, z, _ = measurement
        try:
            prior, affine = stepper.linearize(prediction, sensor, z)
            z = z.reshape(-1, sensor.dim, 1)
            check_scan_size(prior, sensor, z)
            header, metadata = encode_header(sensor), _encode_sensor(sensor, prior.dim, index)[0]
            operands = prior._packed, prior._bounds.copy(), affine, sensor.noise._factors, z
            update_alone(config, header, metadata, *operands, averager, point, statistics, rows)
        except (ImpossibleMeasurementError, PrecisionLossError) as error:
            raise add_sensor_context(explain_update_error(error, z), name, time) from error
        except ValueError as error:
            raise add_sensor_context(error, name, time) from error
    return updates


def _encode_sensor(sensor: Sensor, state_dim: int, sensor_index: int) -> tuple[Floats, int, bool]:
    """Return the kernels' metadata of `sensor`, its column count after H, and whether it is linear."""
    m = sensor.dim
    metadata = np.concatenate([[sensor_index], sensor.rows or range(m), sensor.noise._packed], axis=None)
    return metadata, m + len(sensor.noise) * (2 + m), sensor.matrix(state_dim) is not None
