"""The step of fusion without feedback: each sensor has a local belief, and the output is their pool."""

import numpy as np

from gmtrack.filtering.epochs import Epoch
from gmtrack.fusion.beliefs import BeliefSet
from gmtrack.fusion.estimate import FusionEstimate, FusionMemory, FusionRecord
from gmtrack.fusion.health.reports import new_clock, reported
from gmtrack.fusion.policy import Policy
from gmtrack.inference import UNREDUCED_COUNT, SensorMeasurement, Stepper, create_step_statistics
from gmtrack.mixture import MixtureBatch


class TrackToTrackFusion:
    """Pools, by `policy`, the beliefs of the sensors in `names` that are not overdue and form a majority."""

    def __init__(self, names: tuple[str, ...], policy: Policy) -> None:
        self._names = names
        self._sensor_indices = {name: names.index(name) for name in sorted(names, key=str)}
        self._policy = policy

    def create_initial_memory(self, prior: MixtureBatch) -> FusionMemory:
        """Return the memory before any measurement. It does not depend on `prior`."""
        return FusionMemory(new_clock(len(self._names)))

    def compute_next_state(self, stepper: Stepper, before: FusionEstimate, epoch: Epoch) -> FusionEstimate:
        """Return the estimate that follows `before` after `epoch`."""
        time, measurements, control = epoch
        by_sensor: list[list[SensorMeasurement]] = [[] for _ in self._names]
        for measurement in measurements:
            by_sensor[self._sensor_indices[measurement.name]].append(measurement)
        statistics = create_step_statistics(before.log_likelihood)
        local_beliefs = []
        max_unreduced_count = 0.0
        for index, prior in enumerate(before.memory.local_beliefs or [before.beliefs] * len(self._names)):
            motion_steps = stepper.get_motion_steps(before.time, time, control)
            local_beliefs.append(stepper.step(prior, motion_steps, by_sensor[index], time, statistics))
            max_unreduced_count = max(max_unreduced_count, statistics.item(UNREDUCED_COUNT))
        reporting_indices = np.flatnonzero(list(map(len, by_sensor))).astype(np.float64).reshape(-1, 1)
        report_times, is_current = reported(before.memory.report_times, time, reporting_indices)
        indices = [index for index in self._sensor_indices.values() if is_current[index]]
        if measurements and indices:
            belief, record = self._pool_beliefs(stepper, local_beliefs, indices)
        else:
            motion_steps = stepper.get_motion_steps(before.time, time, control)
            belief = stepper.predict(before.beliefs, motion_steps, time)
            record = FusionRecord.empty(self._names)
        statistics[UNREDUCED_COUNT] = max(max_unreduced_count, belief.component_count)
        memory = FusionMemory(report_times, tuple(local_beliefs))
        belief = stepper.reduce(belief, statistics)
        return FusionEstimate(time, belief, statistics, fusion=record, memory=memory)

    def _pool_beliefs(
        self, stepper: Stepper, local_beliefs: list[MixtureBatch], indices: list[int]
    ) -> tuple[MixtureBatch, FusionRecord]:
        """Return the pool of the `local_beliefs` at `indices`, and its record."""
        belief_set = BeliefSet.from_ordered([local_beliefs[index][0] for index in indices])
        beliefs, weights, sensor_weights, excluded, conflict = self._policy.select_beliefs(
            belief_set, indices
        )
        power = float(len(beliefs)) if self._policy.pool_name == "bayes" and not conflict else 1.0
        record = FusionRecord(self._names, sensor_weights, excluded, conflict, power, excluded.astype(float))
        return self._policy.pool_with_modes(beliefs, weights, stepper.reducer, conflict), record
