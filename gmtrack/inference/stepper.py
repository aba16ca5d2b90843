"""The step of a Gaussian-sum filter: predict, update with each measurement, and reduce."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from gmtrack._kernels.filtering.loop import run_single_step
from gmtrack._utils.arrays import Bools, Floats
from gmtrack._utils.exceptions import FallbackError, StateOverflowError
from gmtrack.inference.encoding import EncodingCache, encode_loop_config, encode_motion_step
from gmtrack.inference.linearization import DEFAULT_ORDER, Linearization, Linearized, Unscented, linearize
from gmtrack.inference.observer import LinearizedMotion, Observer
from gmtrack.inference.prediction import predict, switch_mode
from gmtrack.inference.reduction import get_compiled_reducer, reduce_mixtures
from gmtrack.inference.statistics import LOG_LIKELIHOOD, REDUCTION_LOSS, UNREDUCED_COUNT, UPDATE_COUNT
from gmtrack.inference.update import SensorMeasurement, add_sensor_context, innovate, reweight
from gmtrack.mixture import MixtureBatch
from gmtrack.mixture.truncation import compute_log_probability_inside, truncate_batch
from gmtrack.models.controls import Controls
from gmtrack.motion import Motion, Step
from gmtrack.reducers import FixedOrder, Reducer
from gmtrack.reducers.base import check_reducer
from gmtrack.sensors import Sensor

# A mixture may grow to this multiple of the order within a step. A higher one loses less to early reductions,
# and makes a step with many sensors slower.
_MAX_GROWTH = 8
_NO_OBSERVER = Observer()

type UpdateFunction = Callable[[MixtureBatch, SensorMeasurement], MixtureBatch]
"""Takes a prior and a measurement, and returns the posterior."""


class Stepper:
    """The operations of a filter's step, for one motion model, reducer and linearization.

    It holds no belief. Its methods add to the `statistics` that they are passed, and modify nothing else.

    Args:
        motion: The motion model, with any error states.
        reducer: None keeps every component.
        linearization: As for `GaussianSumFilter`.
        split: Whether to split components that are too wide for a nonlinear model.

    Attributes:
        order: The reducer's, or 8 if it states none.
        max_component_count: The size above which a mixture is reduced within a step.
        is_compilable: Whether the compiled loops can take its steps.
    """

    observer = _NO_OBSERVER

    def __init__(
        self, motion: Motion, reducer: Reducer | None, linearization: str | Unscented, split: bool
    ) -> None:
        check_reducer(reducer)
        self.motion = motion
        self.reducer = reducer
        self.mode_count = len(motion.mode_probabilities)
        if isinstance(reducer, FixedOrder) and reducer.order < self.mode_count:
            raise ValueError(
                f"the reducer's order must be at least the number of motion modes, {self.mode_count}, "
                f"got {reducer.order}"
            )
        self.order: int = getattr(reducer, "order", DEFAULT_ORDER)
        self.max_component_count = _MAX_GROWTH * max(self.order, DEFAULT_ORDER)
        self._is_splitting = split and reducer is not None
        self.linearization = Linearization(linearization, motion.dim, self.order if self._is_splitting else 0)
        self.encodings = EncodingCache(motion.dim)
        has_reducer_kernel = reducer is None or get_compiled_reducer(reducer) is not None
        self._has_compiled_parts = self.is_compilable = has_reducer_kernel and not motion._bounds

    def with_observer(self, observer: Observer = _NO_OBSERVER) -> Self:
        """Return a copy that reports its operations to `observer`; by default, to none."""
        clone = copy.copy(self)
        clone.observer = observer
        clone.is_compilable = self._has_compiled_parts and observer is _NO_OBSERVER
        return clone

    def get_motion_steps(self, start: float, end: float, control: Floats | Controls | None) -> Iterable[Step]:
        """Return the steps of motion from time `start` to `end`, under `control`."""
        if control is None and end > start:  # the common case saves a call
            return self.motion.steps(start, end, None)
        return self.motion.steps_with_control(start, end, control)

    def step(
        self,
        batch: MixtureBatch,
        motion_steps: Iterable[Step],
        measurements: Sequence[SensorMeasurement],
        time: float,
        statistics: Floats | None,
        update: UpdateFunction | None = None,
    ) -> MixtureBatch:
        """Predict, update with each measurement, and reduce. Where possible, it is one compiled call.

        Args:
            batch: The beliefs before the step.
            motion_steps: From `get_motion_steps`; empty if `batch` is already a prediction.
            measurements: In the order in which they are applied, each to every mixture of `batch`.
            time: At the end of the step, for error messages.
            statistics: (6, B) is added to. It may be None if `update` is passed.
            update: Replaces Bayes' rule. It may change the size of the batch if `statistics` is None.

        Returns:
            The beliefs after the step.
        """
        may_compile = update is None and len(batch) == 1
        if may_compile and (result := self._try_compiled_step(batch, motion_steps, measurements, statistics)):
            return result
        batch = self.predict(batch, motion_steps, time, statistics)
        # The motion may be the only part that has no compiled route.
        if (
            may_compile
            and motion_steps
            and (result := self._try_compiled_step(batch, (), measurements, statistics))
        ):
            return result
        if statistics is not None:
            statistics[UPDATE_COUNT] = 0.0
        for index, measurement in enumerate(measurements):
            if update is None:
                assert statistics is not None
                batch = self.update(batch, measurement, time, statistics)
            else:
                batch = self._reduce_before_update(batch, measurement.sensor, index > 0, statistics)
                try:
                    batch = update(batch, measurement)
                except ValueError as error:
                    raise add_sensor_context(error, measurement.name, time) from error
        return self.finish_step(batch, statistics)

    def get_loop_config(self, batch: MixtureBatch) -> Floats:
        """Return the start of a compiled loop's buffer, for states with the angles of `batch`."""
        config = self.encodings._loop_configs.get(batch.angles)
        if config is None:
            config = self.encodings._loop_configs[batch.angles] = encode_loop_config(
                batch, self.reducer, self.mode_count, self.max_component_count, self.linearization
            )
        return config

    def _try_compiled_step(
        self,
        batch: MixtureBatch,
        motion_steps: Iterable[Step],
        measurements: Sequence[SensorMeasurement],
        statistics: Floats | None,
    ) -> MixtureBatch | None:
        """Return the result of `step` for a batch of one, or None with `statistics` unchanged."""
        if not isinstance(motion_steps, (list, tuple)) or len(motion_steps) > 1 or not self.is_compilable:
            return None
        assert statistics is not None
        encodings = self.encodings
        parts = [self.get_loop_config(batch)]
        for motion_step in motion_steps:
            parts.append(encode_motion_step(motion_step, encodings.get_model))
        for measurement in measurements:
            encodings.append_measurement(parts, measurement.sensor, measurement.z)
        bounds = batch._bounds.copy()
        saved_statistics = statistics.copy()
        try:
            packed = run_single_step(
                np.concatenate(parts), len(motion_steps), len(measurements), batch._packed, bounds, statistics
            )
        except FallbackError:
            statistics[:] = saved_statistics
            return None
        return MixtureBatch(packed, bounds, batch.dim, batch.angles)

    def predict(
        self,
        batch: MixtureBatch,
        motion_steps: Iterable[Step],
        time: float,
        statistics: Floats | None = None,
        on_motion_step: Callable[[LinearizedMotion], None] | None = None,
    ) -> MixtureBatch:
        """Return `batch` after the `motion_steps` that end at `time`.

        `statistics` gets the loss of any reduction between them, and `on_motion_step` each linearization.
        """
        try:
            for index, motion_step in enumerate(motion_steps):
                if index:
                    batch = self.reduce_oversized(batch, statistics=statistics)
                batch = self._apply_motion_step(batch, motion_step, on_motion_step)
        except StateOverflowError:
            raise ValueError(
                f"the belief overflows on the way to time {time:.15g}: the motion is unstable"
            ) from None
        return batch

    def _apply_motion_step(
        self, batch: MixtureBatch, step: Step, on_motion_step: Callable[[LinearizedMotion], None] | None
    ) -> MixtureBatch:
        """Return `batch` after any mode switch and the transitions of `step`."""
        motion = []
        predicted = None
        for mode, transition in enumerate(step.transitions):
            source = batch if step.switch is None else switch_mode(batch, step.switch, mode)
            if source.component_count:
                linearized = linearize(source, transition, self.linearization)
                in_mode = predict(linearized, transition.noise, batch.angles)
                predicted = in_mode if predicted is None else predicted.add_components(in_mode)
                motion.append((linearized, transition))
        assert predicted is not None
        if on_motion_step:
            on_motion_step(motion)
        if step.switch is not None:
            predicted = predicted.align_angles(batch.angles)
        return self.observer.on_prediction(batch, motion, predicted)

    def update(
        self, batch: MixtureBatch, measurement: SensorMeasurement, time: float, statistics: Floats
    ) -> MixtureBatch:
        """Return the posterior of `batch` given the `measurement` at `time`, and add to `statistics`."""
        name, sensor, z, batch_indices = measurement
        if batch_indices is not None:
            selected = statistics.take(batch_indices, axis=1)
            for_all = SensorMeasurement(name, sensor, z)
            updated = self.update(batch.take(batch_indices), for_all, time, selected)
            statistics[:, batch_indices] = selected
            return batch.replace_mixtures(batch_indices, updated)
        if len(batch) > 1 and z.ndim == (1 if sensor.association is None else 2):  # one z for all mixtures
            z = z[..., None].repeat(len(batch), axis=-1)
        if batch.component_count > self.max_component_count:
            batch = self._reduce_before_update(batch, sensor, statistics[UPDATE_COUNT] > 0.0, statistics)
        try:
            return self.condition(batch, sensor, z, statistics)
        except ValueError as error:
            raise add_sensor_context(error, name, time) from error

    def _reduce_before_update(
        self, batch: MixtureBatch, sensor: Sensor, is_updated: Bools | bool, statistics: Floats | None
    ) -> MixtureBatch:
        """Reduce the oversized mixtures of `batch` where `is_updated`; for a nonlinear `sensor`, all.

        A prediction keeps its detail for its first update, unless that would split it again.
        """
        return self.reduce_oversized(batch, is_updated | (sensor.matrix(batch.dim) is None), statistics)

    def linearize(self, batch: MixtureBatch, sensor: Sensor, z: Floats) -> Linearized:
        """Return `batch`, split as needed near `z`, with the affine form of `sensor` for each component."""
        if sensor.association is not None:  # splitting cannot concentrate on any one detection
            return linearize(batch, sensor, self.linearization, np.empty((1, sensor.dim, 0)))
        return linearize(batch, sensor, self.linearization, z.reshape(1, -1, len(batch)))

    def condition(self, batch: MixtureBatch, sensor: Sensor, z: Floats, statistics: Floats) -> MixtureBatch:
        """Apply Bayes' rule to `batch`, and add the log-likelihood and the NIS to `statistics`.

        `z` is a complete measurement (m,) or a scan (J, m) of `sensor`, with a last axis (B,) if B > 1.
        """
        innovation = innovate(self.linearize(batch, sensor, z), sensor, z.reshape(-1, sensor.dim, len(batch)))
        posterior = self.observer.on_update(reweight(innovation, sensor.association, statistics))
        if bounds := self.motion._bounds:  # p(z | inside) = p(z) P(inside | z) / P(inside)
            log_inside = compute_log_probability_inside(posterior, bounds)
            statistics[LOG_LIKELIHOOD] += log_inside - compute_log_probability_inside(batch, bounds)
        return posterior

    def finish_step(self, batch: MixtureBatch, statistics: Floats | None) -> MixtureBatch:
        """Record the size of each mixture of `batch` in `statistics`, and `reduce` them."""
        if statistics is not None:
            statistics[UNREDUCED_COUNT] = batch.component_count if len(batch) == 1 else batch.sizes
        return self.reduce(batch, statistics) if batch.component_count else batch

    def reduce(self, batch: MixtureBatch, statistics: Floats | None = None) -> MixtureBatch:
        """Truncate `batch` to the motion's bounds, apply the reducer, and add its loss to `statistics`."""
        if self.motion._bounds:
            batch = self.observer.on_update(truncate_batch(batch, self.motion._bounds, self._is_splitting))
        return self._apply_reducer(batch, None, statistics)

    def reduce_oversized(
        self, batch: MixtureBatch, mask: Bools | bool = True, statistics: Floats | None = None
    ) -> MixtureBatch:
        """Reduce the mixtures in `mask` (B,) that have more than `max_component_count` components."""
        if batch.component_count <= self.max_component_count:
            return batch
        is_oversized = (batch.sizes > self.max_component_count) & mask
        return self._apply_reducer(batch, is_oversized, statistics) if is_oversized.any() else batch

    def _apply_reducer(
        self, batch: MixtureBatch, mask: Bools | None, statistics: Floats | None
    ) -> MixtureBatch:
        """Reduce the mixtures of `batch` in `mask`, or all, and notify the observer."""
        if self.reducer is None:
            return batch
        self.observer.on_reduction_start()
        losses = None if statistics is None else statistics[REDUCTION_LOSS]
        reduced = reduce_mixtures(batch, self.reducer, self.mode_count, mask, losses)
        return self.observer.on_reduction(batch, reduced)
