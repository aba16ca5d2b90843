"""The Gaussian-sum filter."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack._utils.exceptions import FallbackError
from gmtrack._utils.progress import Progress, ProgressCallback, open_progress
from gmtrack.data.dataset import Dataset
from gmtrack.data.series import ArrayRows, Row
from gmtrack.filtering.epochs import Control, Epoch, check_next_time, validate_control, validate_time
from gmtrack.filtering.estimate import Chunk, Estimate
from gmtrack.filtering.from_filterpy import convert_filterpy_models
from gmtrack.filtering.program import CompiledRun
from gmtrack.filtering.schedule import Schedule
from gmtrack.filtering.single_target import SingleTargetFilter
from gmtrack.filtering.smoother import Smoother, check_same_rows, select_smoothing_start
from gmtrack.filtering.track import Track
from gmtrack.filtering.track_builder import TrackBuilder
from gmtrack.inference import UNREDUCED_COUNT, SensorMeasurement, carry_statistics
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.models.controls import Controls

# The covariance entries in one batch. More saves Python overhead, and fewer stay in the processor's cache. At
# a power of two, the rows of a batch would evict each other.
_BATCH_ENTRY_COUNT = 8064
_MIN_COMPILED_STEPS = 4  # encoding a program takes as long as this many steps from Python


class GaussianSumFilter(SingleTargetFilter):
    """Bayesian filtering with a mixture belief (Sorenson and Alspach, 1971), for independent sensors.

    Args:
        prior: The belief at `time`.
        motion: How the state moves.
        sensors: By name.
        reducer: Any callable from mixture to mixture. None keeps every component, and is exact for linear
            models. The default is CTD at order 8, or at twice the order of a longer prior.
        time: Of the prior, in the unit of the motion model.
        linearization: "extended", "unscented", "cubature" or an `Unscented`, for nonlinear models.
        split: Whether to split components that are too wide for a nonlinear model. It needs a reducer.
        window: How many steps back a late measurement may fall.

    Examples:
        >>> import gmtrack as gt
        >>> prior = gt.GaussianMixture.gaussian(0, 1)
        >>> f = GaussianSumFilter(prior, gt.motion.RandomWalk(1, q=1), {"meter": gt.sensors.Position(2)})
        >>> f.step(1, {"meter": 3}).mean()
        array([1.5])
    """

    supports_bounds = True
    _last_prediction = (math.nan, Epoch(math.nan, []))
    """The start time and the epoch of the last `predict`."""

    @classmethod
    def from_filterpy(cls, source: Any, dt: float = 1.0, **options: Any) -> Self:
        """Return a filter with the belief and models of a filterpy filter. Its sensor is named "z".

        Args:
            source: A `KalmanFilter`, or an `IMMEstimator` of them.
            dt: The duration of one filterpy prediction.
            options: As for the constructor.
        """
        prior, motion, sensor = convert_filterpy_models(source, dt)
        return cls(prior, motion, {"z": sensor}, **options)

    def predict(self, time: float, control: Control = None) -> GaussianMixture:
        """Move the filter forward to `time` under `control`, and return the belief.

        This is the first part of a `step`. To leave the filter unchanged, use `forecast`.
        """
        time = validate_time(time)
        epoch = Epoch(time, [], validate_control(control, time))
        before = self._state
        if time < before.time:
            raise ValueError(
                f"time {time:.15g} is before the filter's {before.time:.15g}; step takes late data"
            )
        check_next_time(before.time, time)
        if time == before.time:
            if last_step := self._history.get_last_step(self._compute_resolved_state):
                self._count_repeated_time(*last_step)
            return self.belief
        statistics = carry_statistics(before.statistics)
        beliefs = before.beliefs
        if not before.is_reduced:
            beliefs = self.stepper.reduce_oversized(beliefs, statistics=statistics)
        motion_steps = self.stepper.get_motion_steps(before.time, time, epoch.control)
        beliefs = self.stepper.predict(beliefs, motion_steps, time, statistics)
        self._state = _create_unreduced(time, beliefs, statistics)
        self._history.add_step(before, epoch)
        self._last_prediction = (before.time, epoch)
        return self.belief

    def update(self, sensor: str, z: Any) -> GaussianMixture:
        """Update with the measurement `z` of the named `sensor` at the filter's time, and return the belief.

        NaN marks a missing part of `z`.
        """
        before = self._state
        if not isinstance(sensor, Hashable):
            raise ValueError(
                f"update takes a sensor's name and then z, got a {type(sensor).__name__} as the name; "
                "to pass a noise R, make z a Measurement"
            )
        measurement = self._sensors.read_measurement(before.time, sensor, z)
        if measurement and (resolved := self._resolve_in_last_prediction(measurement)):
            statistics = before.statistics.copy()
            beliefs = self.stepper.update(before.beliefs, resolved, before.time, statistics)
            self._history.append_measurement(before, measurement, self._compute_resolved_state)
            self._state = _create_unreduced(before.time, beliefs, statistics)
        return self.belief

    def _resolve_in_last_prediction(self, measurement: SensorMeasurement) -> SensorMeasurement | None:
        """Return `measurement` with the dt and the control of the last `predict`; None if it is empty."""
        if measurement.name not in self._sensors.deferred_names:
            return measurement
        start, epoch = self._last_prediction
        if epoch.time != self.time:
            raise ValueError(
                f"sensor {measurement.name!r} needs dt or control, so call predict first, or use step"
            )
        if last_step := self._history.get_last_step(self._compute_resolved_state):
            start = last_step[0].time  # a late measurement may have shortened the step
        resolved = self._sensors.resolve_deferred(start, epoch._replace(measurements=[measurement]))
        return next(iter(resolved.measurements), None)

    def reduce(self) -> GaussianMixture:
        """Apply the reducer, and return the belief. This is the last part of a `step`."""
        statistics = self._state.statistics.copy()
        beliefs = self.stepper.finish_step(self._state.beliefs, statistics)
        self._state = Estimate(self.time, beliefs, statistics)
        return self.belief

    def smooth(self, rows: Iterable[Row], control: Control = None, *, progress: Progress = False) -> Track:
        """Return the belief at each time of `rows` given all of them, and leave the filter unchanged.

        Args:
            rows: As for `run`. Rows after the filter's time start from its belief. Earlier rows start from
                its prior, and must then include all those that it has processed.
            control: As for `run`.
            progress: As for `run`. Each step counts twice, once in each direction.

        Returns:
            A track whose beliefs have no more than the reducer's order.
        """
        epochs = self._read_epochs(rows, control)
        start = select_smoothing_start(self._initial_state, self._state, epochs)
        with open_progress(progress, "smooth", "step") as report:
            try:
                track = self._smooth_compiled(start, epochs, report)
            except FallbackError:
                track = self._smooth_in_python(start, epochs, report)
        check_same_rows(self._state, track.times, track.log_likelihoods)
        return self._attach_innovations(track, start, epochs.__iter__)

    def _smooth_compiled(self, start: Estimate, epochs: Sequence[Epoch], report: ProgressCallback) -> Track:
        builder = TrackBuilder(start, self.motion, True, len(epochs))
        for chunk in self._compile_run(start, epochs).smooth_chunks(report):
            builder.add_chunk(chunk)
        return builder.build_tracks()[0]

    def _smooth_in_python(self, start: Estimate, epochs: Sequence[Epoch], report: ProgressCallback) -> Track:
        smoother = Smoother[Estimate](self.stepper)
        numbered = start.with_beliefs(start.beliefs.number_components())
        states = self.with_observer(smoother)._compute_states(numbered, epochs, report, 2 * len(epochs))
        for estimate in states:
            smoother.end_step(estimate)
        return SingleTargetFilter.collect_track(self, smoother.run_backward_pass(report))

    @property
    def _has_default_step(self) -> bool:
        """False if `compute_next_state` is overridden, which compiled loops and batches would bypass."""
        return type(self).compute_next_state is SingleTargetFilter.compute_next_state

    def _compile_run(self, start: Estimate, epochs: Iterable[Epoch]) -> CompiledRun:
        """Return the compiled run from `start` through `epochs`, or raise a `FallbackError`."""
        if not isinstance(epochs, Schedule) or not self._has_default_step:
            raise FallbackError("the epochs are not arrays, or the step is overridden")
        check_next_time(start.time, epochs.times[0])
        return CompiledRun(self.stepper, start, epochs)

    def _compute_chunks(self, state: Estimate, epochs: Iterable[Epoch]) -> Iterator[Chunk]:
        done_count = 0
        try:
            for chunk in self._compile_run(state, epochs).generate_chunks():
                yield chunk
                done_count += len(chunk.times)
                state = chunk.after
            return
        except FallbackError:
            if isinstance(epochs, Schedule):
                epochs = map(epochs.__getitem__, range(done_count, len(epochs)))
        yield from super()._compute_chunks(state, epochs)

    def _read_epochs(self, rows: Iterable[Row], control: Control = None) -> Sequence[Epoch]:
        if isinstance(control, Controls | None) and (schedule := self._create_schedule(rows, control)):
            return schedule
        epochs = list(super()._read_epochs(rows, control))
        return (len(epochs) >= _MIN_COMPILED_STEPS and Schedule.from_epochs(self._sensors, epochs)) or epochs

    def _read_sorted_epochs(self, rows: Iterable[Row]) -> Iterable[Epoch]:
        return self._create_schedule(rows) or super()._read_sorted_epochs(rows)

    def _create_schedule(self, rows: Iterable[Row], control: Controls | None = None) -> Schedule | None:
        """Return `rows` as a schedule under `control`; None if they must be read row by row."""
        arrays = _get_array_rows(rows)
        return None if arrays is None else Schedule.from_logs(self._sensors, [arrays], control)

    def _create_batches(
        self, logs: Sequence[Any], priors: Sequence[GaussianMixture] | None = None
    ) -> Iterator[tuple[list[int], Estimate, Sequence[Epoch]]]:
        indices_by_shape: dict[Hashable, list[int]] = defaultdict(list)
        arrays: list[Any] = list(map(_get_array_rows, logs)) if self._has_default_step else []
        for index, rows in enumerate(arrays):
            if rows is not None:
                indices_by_shape[rows.shape].append(index)
        state = self._state
        for group in indices_by_shape.values():
            for part in np.array_split(group, math.ceil(len(group) / self._choose_batch_size())):
                indices = part.tolist()
                schedule = Schedule.from_logs(self._sensors, [arrays[index] for index in indices])
                if schedule is None:
                    continue
                if priors is None:
                    beliefs = state.beliefs.take(np.zeros_like(part))
                else:
                    beliefs = MixtureBatch.concatenate([self._convert_prior(priors[i]) for i in indices])
                statistics = state.statistics.repeat(len(indices), axis=1)
                yield indices, Estimate(state.time, beliefs, statistics, state.is_reduced), schedule

    def _choose_batch_size(self) -> int:
        """Return the number of runs to step together."""
        d = self.motion.dim
        is_linear_gaussian = all(
            len(sensor.noise) == 1 and not sensor.association and sensor.matrix(d) is not None
            for sensor in self._sensors.by_name.values()
        )
        component_count = self._state.beliefs.component_count if is_linear_gaussian else self.stepper.order
        return max(_BATCH_ENTRY_COUNT // (component_count * max(d, 4) ** 2), 1)


def _create_unreduced(time: float, beliefs: MixtureBatch, statistics: Floats) -> Estimate:
    """Return the estimate in the middle of a step, and record the size of `beliefs` in `statistics`."""
    statistics[UNREDUCED_COUNT] = beliefs.component_count
    return Estimate(time, beliefs, statistics, is_reduced=False)


def _get_array_rows(log: Any) -> ArrayRows | None:
    rows = log.rows if isinstance(log, Dataset) else log
    return rows if isinstance(rows, ArrayRows) else None
