"""Encoding a schedule and a stepper as a program for the compiled loops, and running it."""

from collections.abc import Iterator

import numpy as np

from gmtrack._kernels.filtering.backward_pass import run_backward_pass
from gmtrack._kernels.filtering.loop import Program, run_steps
from gmtrack._kernels.filtering.operations import HEADER_SIZE, MODEL_HEADER, OPERATION, OPERATION_SIZE
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.exceptions import FallbackError
from gmtrack._utils.progress import ProgressCallback
from gmtrack.filtering.estimate import Chunk, Estimate
from gmtrack.filtering.schedule import Schedule, SensorArrays
from gmtrack.inference import Stepper
from gmtrack.inference.encoding import encode_model, encode_motion_step
from gmtrack.inference.linearization import prepend_state_noise
from gmtrack.mixture.gaussian import encode_noises
from gmtrack.models.base import Model
from gmtrack.models.controls import Controls
from gmtrack.motion import Motion, Step
from gmtrack.sensors import Sensor

# The covariance entries in one chunk. More saves Python overhead, and fewer stay in the processor's cache.
_CHUNK_ENTRY_COUNT = 40_000
_MAX_MOTION_WORDS = 20_000_000  # in a program; a log with more distinct time steps takes the Python route
_NO_OPERATIONS = np.empty((0, OPERATION_SIZE), np.int64)


class CompiledRun:
    """A run of `stepper` from `start` through `schedule`, in the compiled loops.

    The constructor and the methods raise a `FallbackError` for any part that those cannot take.
    """

    def __init__(self, stepper: Stepper, start: Estimate, schedule: Schedule) -> None:
        if not stepper.is_compilable or not start.is_reduced:
            raise FallbackError("the stepper has a part in Python, or the belief is in the middle of a step")
        self._stepper = stepper
        self._start = start
        self._schedule = schedule
        self._encoder = _ProgramEncoder(stepper.get_loop_config(start.beliefs), stepper.motion)
        self._program = self._encoder.encode_program(start.time, schedule)

    def generate_chunks(self) -> Iterator[Chunk]:
        """Yield the filtered steps, a chunk at a time."""
        before = self._start
        done_count = 0
        while done_count < len(self._schedule):
            chunk = self._run_chunk(before, done_count)
            yield chunk
            done_count += len(chunk.times)
            before = chunk.after

    def _run_chunk(self, before: Estimate, first_step: int) -> Chunk:
        """Return as many steps from `before`, starting at `first_step`, as fit in one chunk."""
        batch = before.beliefs
        run_count = len(batch)
        capacity = _CHUNK_ENTRY_COUNT // batch.dim**2
        max_steps = min(len(self._schedule) - first_step, capacity // run_count + 1)
        statistics = np.zeros((1 + max_steps, *before.statistics.shape))
        statistics[0] = before.statistics
        bounds = np.full(max_steps * run_count + 1, -1)
        packed = run_steps(
            self._program, first_step, batch._packed, batch._bounds.copy(), statistics, bounds, capacity
        )
        step_count = int(np.count_nonzero(bounds[run_count::run_count] >= 0))
        beliefs = batch.with_arrays(packed, bounds[: step_count * run_count + 1])
        times = self._schedule.times[first_step : first_step + step_count]
        after = Estimate(float(times[-1]), beliefs[-run_count:], statistics[step_count].copy())
        return Chunk(
            before, after, times, beliefs, statistics[1 : step_count + 1], self._schedule, first_step
        )

    def smooth_chunks(self, report: ProgressCallback) -> list[Chunk]:
        """Return all chunks with smoothed beliefs, as `Smoother` would. `report` counts each step twice."""
        if self._stepper.mode_count > 1:
            raise FallbackError("the compiled backward pass has no mode switching")
        total_count = 2 * len(self._schedule)
        chunks = []
        for chunk in self.generate_chunks():
            chunks.append(chunk)
            report(chunk.first_index + len(chunk.times), total_count)
        smoothed = chunks[-1].after.beliefs.number_components()._packed
        for index, chunk in reversed(list(enumerate(chunks))):
            initial, filtered = chunk.before.beliefs, chunk.beliefs
            bounds = np.empty_like(filtered._bounds)
            inputs = self._program, chunk.first_index, initial._packed, filtered._packed, filtered._bounds
            packed, smoothed = run_backward_pass(*inputs, smoothed, bounds)
            chunks[index] = chunk._replace(beliefs=filtered.with_arrays(packed, bounds))
            report(total_count - chunk.first_index, total_count)
        return chunks


class _ProgramEncoder:
    """Collects a buffer that starts with `config`, and keeps alive the models that it points to."""

    def __init__(self, config: Floats, motion: Motion) -> None:
        self._motion = motion
        self._parts = [config]
        self._size = len(config)
        self._python_models: list[Model] = []

    def encode_program(self, start_time: float, schedule: Schedule) -> Program:
        """Return the program for `schedule`, from `start_time`."""
        by_sensor = [self._encode_updates(arrays) for arrays in schedule.sensor_arrays]
        updates = np.concatenate([_NO_OPERATIONS, *by_sensor]).take(schedule.order, axis=0)
        times, control = schedule.times, schedule.control
        if control is None:
            predictions, prediction_spans = self._encode_predictions(start_time, times)
        else:
            predictions, prediction_spans = self._encode_controlled(start_time, times, control)
        spans = np.empty((len(schedule), 2, 2), np.int64)
        spans[:, 0] = prediction_spans
        spans[:, 1, 0] = schedule.starts[:-1] + len(predictions)
        spans[:, 1, 1] = schedule.starts[1:] + len(predictions)
        buffer = np.concatenate(self._parts)
        self._parts.clear()
        return Program(buffer, np.concatenate([predictions, updates]), spans)

    def _append_words(self, words: Floats) -> int:
        """Append `words` to the buffer, and return their offset."""
        self._parts.append(words.ravel())
        self._size += words.size
        return self._size - words.size

    def _encode_model(self, model: Model) -> Floats:
        """Return the words of `model`, and keep it alive if the loop calls it in Python."""
        if model.matrix(self._motion.dim) is None and not model._get_kernels():
            if not model._is_fixed:
                raise FallbackError("a user's subclass may change from call to call")
            self._python_models.append(model)
        return encode_model(model, self._motion.dim)

    def _create_operation(self, model: Model | Step) -> list[int]:
        """Append `model` to the buffer, and return the fields of its `OPERATION`, with no z."""
        words = (
            encode_motion_step(model, self._encode_model)
            if isinstance(model, Step)
            else self._encode_model(model)
        )
        offset = self._append_words(words)
        parameter_count = words[:HEADER_SIZE].view(MODEL_HEADER)["parameter_count"].item()
        return [offset, offset + HEADER_SIZE, offset + HEADER_SIZE + parameter_count, 0, 0]

    def _create_operations(
        self, model: Model | Step, count: int, parameters: Floats | None, noises: Floats | None
    ) -> Ints:
        """Return `count` operations of `model`, each with its row of any `parameters` and `noises`."""
        operations = np.empty((count, OPERATION_SIZE), np.int64)
        operations[:] = self._create_operation(model)
        for field, table in (("parameters_offset", parameters), ("noise_offset", noises)):
            if table is not None:
                offsets = self._append_words(table) + table[0].size * np.arange(count)
                operations.view(OPERATION)[field][:, 0] = offsets
        return operations

    def _encode_predictions(self, start_time: float, times: Floats) -> tuple[Ints, Ints]:
        """Return the operations for each distinct dt, and the span of them for each step or for all."""
        motion = self._motion
        start_times = np.concatenate([[start_time], times[:-1]])
        dts = times - start_times
        if not motion.stationary:
            distinct_steps = dt_indices = np.arange(len(times))
        elif (dts == dts[0]).all():
            distinct_steps = dt_indices = np.zeros(1, np.int64)
        else:
            _, distinct_steps, dt_indices = np.unique(dts, return_index=True, return_inverse=True)
        count = len(distinct_steps)
        if 1 < count < _MAX_MOTION_WORDS / motion.dim**2 and (
            table := motion._discretize_many(dts[distinct_steps])
        ):
            (step,) = motion.steps(0.0, 1.0, None)
            predictions = self._create_operations(step, count, table[0], encode_noises(table[1], count))
            return predictions, np.column_stack([dt_indices, dt_indices + (dts > 0.0)])
        operations: list[list[int]] = []
        spans = []
        previous_step = None
        initial_size = self._size
        for start, end in np.column_stack([start_times, times])[distinct_steps].tolist():
            first_index = len(operations)
            for step in motion.steps(start, end, None) if end > start else ():
                if self._size - initial_size + len(operations) > _MAX_MOTION_WORDS:
                    raise FallbackError("the motion's encoding is too large")
                operations.append(operations[-1] if step is previous_step else self._create_operation(step))
                previous_step = step
            spans.append((first_index, len(operations)))
        step_spans = np.array(spans).take(dt_indices, axis=0)
        return np.array(operations, np.int64).reshape(-1, OPERATION_SIZE), step_spans

    def _encode_controlled(self, start_time: float, times: Floats, control: Controls) -> tuple[Ints, Ints]:
        """Return the results of `_encode_predictions`, with operations for each segment of `control`."""
        motion = self._motion
        edges, values = control.split_intervals(np.concatenate([[start_time], times]))
        dts = np.diff(edges)
        if not 0 < len(dts) * motion.dim**2 < _MAX_MOTION_WORDS:
            raise FallbackError("the motion's encoding is empty or too large")
        step = next(iter(motion.steps(edges[0], edges[1], values[0])))
        substep_counts = motion._count_substeps(dts, values)
        table = motion._discretize_many(dts / substep_counts, values)
        if table is None:
            raise FallbackError("the motion cannot discretize many controls at once")
        operations = self._create_operations(step, len(dts), table[0], encode_noises(table[1], len(dts)))
        stops = np.concatenate([[0], substep_counts.cumsum()])[edges.searchsorted(times)]
        spans = np.column_stack([np.concatenate([[0], stops[:-1]]), stops])
        return operations.repeat(substep_counts, axis=0), spans

    def _encode_updates(self, arrays: SensorArrays) -> Ints:
        """Return an operation for each measurement in `arrays`."""
        count = len(arrays.times)
        try:
            sensor, parameters = _resolve_positions(arrays)
            covariances = arrays.extras.get("noise")
            noises = None if covariances is None else encode_noises(sensor._scale_noises(covariances), count)
        except ValueError as error:
            raise FallbackError("the Python route names the time of an invalid position or noise") from error
        operations = self._create_operations(sensor, count, parameters, noises)
        records = operations.view(OPERATION)[:, 0]
        _, m, run_count = arrays.z.shape
        records["z_offset"] = self._append_words(arrays.z) + m * run_count * arrays.bounds[:-1]
        records["detection_count"] = arrays.bounds[1:] - arrays.bounds[:-1]
        return operations


def _resolve_positions(arrays: SensorArrays) -> tuple[Sensor, Floats | None]:
    """Return the sensor of `arrays` at its first measurement, and its parameters at each if they change."""
    sensor = arrays.sensor
    if arrays.is_present is not None or arrays.extras.keys() - {"noise", "position"} or sensor.overrides_at:
        raise FallbackError("some runs lack a measurement, or the sensor changes in Python")
    if "position" in arrays.extras:
        encoded = sensor._encode_positions(arrays.extras["position"])
        if encoded is None or encoded[0]._get_kernels() is None:
            raise FallbackError("the sensor has no kernel that takes a position")
        return encoded[0], prepend_state_noise(*encoded)
    if sensor.moves:
        raise FallbackError("the sensor's position is a Python function")
    return sensor, None
