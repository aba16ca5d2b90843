"""The step of fusion with feedback, in which the pool of the healthy sensors is the next prior.

Wherever it has that form, the pool is computed as prediction × Π Lᵢ^wᵢ, for likelihoods L and powers w.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gmtrack._jit import precompile
from gmtrack._kernels.filtering.linearization import linearize_compiled
from gmtrack._kernels.fusion import correlations as correlation_kernels
from gmtrack._kernels.fusion import monitor as monitor_kernels
from gmtrack._kernels.fusion.lines import Y
from gmtrack._utils.arrays import Bools, Floats
from gmtrack.filtering.epochs import Epoch
from gmtrack.fusion.beliefs import BeliefSet
from gmtrack.fusion.estimate import FusionEstimate, FusionMemory, FusionRecord
from gmtrack.fusion.health.accounts import Health, in_conflict
from gmtrack.fusion.health.monitor import Monitor
from gmtrack.fusion.health.motion import Move
from gmtrack.fusion.health.reports import new_clock, reported
from gmtrack.fusion.local_updates import LocalUpdates, compute_local_updates
from gmtrack.fusion.policy import Policy
from gmtrack.fusion.pools.powers import temper_sensor
from gmtrack.fusion.weights.corrections import Corrections
from gmtrack.fusion.weights.learned import Learner
from gmtrack.fusion.weights.repeats import Latest, Roles, roles_of
from gmtrack.inference import Stepper, expand_to_modes
from gmtrack.inference.statistics import REDUCTION_LOSS, UNREDUCED_COUNT, create_step_statistics
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.models.state import StateSpace
from gmtrack.sensors import Sensor

_MIN_LEARNED_POWER = 0.01  # a smaller one would cost a full update, and have a negligible effect
_POWER_TOLERANCE = 1e-9  # a smaller power is rounding error


class _PoolTerms(NamedTuple):
    """One time's pool, as pairs of a measurement's index and the power of its likelihood."""

    factors: list[tuple[int, float]]
    """The likelihoods in the product."""
    powers: list[tuple[int, float]]
    """The same powers, divided among copies."""
    belief: MixtureBatch | None = None
    """The pool, if it is not such a product."""


class FeedbackFusion:
    """Excludes the sensors that are faulty under the MAP fault hypothesis, and pools the others.

    Args:
        sensors: By name, bound to `state`.
        state: The filter's state space, with its error states.
        policy: The weight rule, the pool and `tail`.
        memory: The mean lifetime of a correlation, in measurements. With 0, the rule weights each time alone.
    """

    def __init__(
        self, sensors: Mapping[str, Sensor], state: StateSpace, policy: Policy, memory: float
    ) -> None:
        self._names = tuple(sensors)
        self._sensor_indices = {name: index for index, name in enumerate(sensors)}
        self._is_sorted = list(sensors) == sorted(sensors, key=str)
        self._has_scans = any(sensor.association for sensor in sensors.values())
        self._policy = policy
        self._base_dim = state.without_unknowns().dim
        self._corrections = Corrections(sensors.values(), state)
        self._sensor_dims = np.array([sensor.dim for sensor in sensors.values()])
        self._monitor = Monitor(self._sensor_dims, policy.tail, self._base_dim)
        self._learner = Learner(len(sensors), memory) if memory else None
        self._forgetting_rate = 1.0 / memory if memory else 1.0
        self._unit_powers = np.ones(len(sensors))
        kernels = [linearize_compiled] if any(sensor._get_kernels() for sensor in sensors.values()) else []
        precompile.start_precompilation([*kernels, monitor_kernels.advance, correlation_kernels.advance])

    def create_initial_memory(self, prior: MixtureBatch) -> FusionMemory:
        """Return the memory of a filter with this `prior`, before any measurement."""
        dims = self._sensor_dims
        return FusionMemory(
            new_clock(len(dims)),
            fault_hypotheses=Health.at_first(prior, dims),
            latest_measurements=Latest.none(len(dims)),
            correlations=self._learner.at_first(int(dims.max()), prior.dim) if self._learner else None,
        )

    def compute_next_state(
        self, stepper: Stepper, before: FusionEstimate, epoch: Epoch, known_faults: Health | None = None
    ) -> FusionEstimate:
        """Return the estimate that follows `before` after `epoch`.

        A smoother passes this time's fault hypotheses as `known_faults`, which then replace fault detection.
        """
        time, measurements, control = epoch
        old_times, _, map_belief, old_faults, latest, correlations = before.memory
        assert old_faults is not None
        assert latest is not None
        statistics = create_step_statistics(before.log_likelihood)

        # Predict, and linearize the motion and each measurement about one point.
        transition = Move(old_faults.state[:, 0].copy(), stepper.encodings)
        prior = before.beliefs if map_belief is None else map_belief
        motion_steps = stepper.get_motion_steps(before.time, time, control)
        prediction = stepper.predict(prior, motion_steps, time, statistics, transition.add)
        point = transition.point
        if not self._is_sorted:  # so that the result does not depend on the order of `sensors`
            measurements = sorted(measurements, key=lambda measurement: str(measurement.name))
        indices = [self._sensor_indices[measurement.name] for measurement in measurements]
        updates = compute_local_updates(stepper, prediction, measurements, indices, point, statistics, time)
        updates = updates.drop_empty_scans() if self._has_scans else updates

        # Detect the copies, and then the faults.
        roles, latest = roles_of(
            updates,
            latest,
            time,
            old_times,
            old_faults.latest,
            self._forgetting_rate,
            self._corrections,
            point,
        )
        linearized = roles.lines[~np.isnan(roles.lines[:, Y])] if self._has_scans else roles.lines
        report_times, is_usable = reported(old_times, time, linearized)
        powers = correlations.powers if correlations else self._unit_powers
        faults = known_faults or self._monitor.advance(
            old_faults, transition.table, time - before.time, linearized, powers, report_times, is_usable
        )
        is_faulty, tail = faults.faulty, self._policy.tail
        if True in is_faulty:
            is_usable &= ~np.array(is_faulty)
        included = [
            i for i, origin in enumerate(roles.origins) if not is_faulty[origin] and roles.odds[i] >= tail
        ]

        # Find the powers of the included measurements, and pool them.
        if self._learner and correlations:
            corrected = self._corrections.lines(linearized, point)
            evidence_weights = self._corrections.worth(faults, point)
            correlations = self._learner.advance(
                correlations,
                transition.table,
                (old_faults, faults),
                corrected,
                evidence_weights,
                is_usable,
                (old_times, report_times),
            )
            terms = _create_learned_terms(roles, included, correlations.powers.tolist())
        else:
            terms = self._create_rule_terms(stepper, prediction, updates, included, time)
        belief = _compute_pool(stepper, prediction, updates, terms, statistics, time)

        # Reinitialize from the MAP hypothesis if the pool has diverged from it, and add the alternatives.
        has_switched = not known_faults and faults.breaks_with(old_faults)
        if has_switched or faults.knows_more(belief, roles.origins, is_usable, self._base_dim):
            replacement = _convert_like(faults.accounts([faults.leader]), belief, stepper.mode_count)
            belief = stepper.observer.on_replacement(belief, replacement)
        alternatives = faults.rivals
        map_belief = belief if alternatives and not known_faults else None
        if map_belief is not None:
            belief = _add_alternatives(map_belief, faults, alternatives, stepper.mode_count)
            statistics[UNREDUCED_COUNT, 0] = max(statistics[UNREDUCED_COUNT, 0], belief.component_count)
            belief = stepper.reduce(belief, statistics)

        weights, excluded, total_power = self._summarize_by_sensor(updates.sensor_indices, included, terms)
        conflict = bool(alternatives) and in_conflict(*faults.rivalry[:, alternatives])
        probabilities = faults.probabilities.take(latest.origins)
        record = FusionRecord(self._names, weights, excluded, conflict, total_power, probabilities)
        memory = FusionMemory(report_times, (), map_belief, faults, latest, correlations)
        return FusionEstimate(time, belief, statistics, fusion=record, memory=memory)

    def _create_rule_terms(
        self,
        stepper: Stepper,
        prediction: MixtureBatch,
        updates: LocalUpdates,
        included: list[int],
        time: float,
    ) -> _PoolTerms:
        """Weight the local posteriors of the `included` measurements by the policy's rule."""
        policy = self._policy
        if policy.pool_name == "bayes" or len(included) < 2:
            unit_powers = [(i, 1.0) for i in included]
            return _PoolTerms(unit_powers, unit_powers)
        step, measurements = stepper.with_observer().step, updates.measurements
        posteriors = [
            step(prediction, (), [measurements[i]], time, create_step_statistics())[0] for i in included
        ]
        beliefs = BeliefSet.from_ordered(posteriors)
        weights = policy.compute_weights(beliefs, [updates.sensor_indices[i] for i in included])
        powers = list(zip(included, weights.tolist(), strict=True))
        if policy.pool_name != "exponential" or weights.min() < 0.0:
            return _PoolTerms([], powers, policy.pool_with_modes(beliefs, weights, stepper.reducer))
        last_copies = dict(zip(beliefs.distinct_indices.tolist(), included, strict=True))
        totals = enumerate(beliefs.sum_over_copies(weights).tolist())
        factors = [(last_copies[index], power) for index, power in totals if power > _POWER_TOLERANCE]
        return _PoolTerms(factors, powers)

    def _summarize_by_sensor(
        self, sensor_indices: list[int], included: list[int], terms: _PoolTerms
    ) -> tuple[Floats, Bools, float]:
        """Return the `weights`, `excluded` and `effective_sensors` of a `FusionRecord`."""
        total_power = sum([power for _, power in terms.powers], 0.0)
        weights = [0.0] * len(self._names)
        for i, power in terms.powers:
            weights[sensor_indices[i]] += power / total_power
        excluded = np.zeros(len(weights), np.bool_)
        if len(included) < len(sensor_indices):
            for i in set(range(len(sensor_indices))).difference(included):
                excluded[sensor_indices[i]] = True
        return np.array(weights), excluded, total_power


def _create_learned_terms(roles: Roles, included: list[int], sensor_powers: list[float]) -> _PoolTerms:
    """Give each new `included` measurement its origin's power, divided among copies and candidate models."""
    powers = [(i, sensor_powers[roles.origins[i]]) for i in included if roles.shares[i]]
    powers = [(i, power) for i, power in powers if power >= _MIN_LEARNED_POWER]
    if roles.factors is roles.shares:  # there are no copies
        return _PoolTerms(powers, powers)
    factors = [(i, power * roles.factors[i]) for i, power in powers if roles.factors[i]]
    return _PoolTerms(factors, [(i, power * roles.shares[i]) for i, power in powers])


def _compute_pool(
    stepper: Stepper,
    prediction: MixtureBatch,
    updates: LocalUpdates,
    terms: _PoolTerms,
    statistics: Floats,
    time: float,
) -> MixtureBatch:
    """Return the reduced pool of `terms`. `statistics` gets its size before the reduction, and the loss."""
    if terms.belief is not None:
        return stepper.finish_step(stepper.observer.on_replacement(prediction, terms.belief), statistics)
    factors = []
    for i, power in terms.factors:
        measurement = updates.measurements[i]
        if power != 1.0:  # powers seldom change, so the cache saves most of the work
            sensor = stepper.encodings.get_or_create(temper_sensor, measurement.sensor, power)
            measurement = measurement._replace(sensor=sensor)
        factors.append(measurement)
    pool_statistics = create_step_statistics()  # tempered likelihoods must not enter `statistics`
    belief = stepper.step(prediction, (), factors, time, pool_statistics)
    statistics[UNREDUCED_COUNT, 0] = pool_statistics[UNREDUCED_COUNT, 0]
    statistics[REDUCTION_LOSS, 0] += pool_statistics[REDUCTION_LOSS, 0]
    return belief


def _convert_like(mixture: GaussianMixture, template: MixtureBatch, mode_count: int) -> MixtureBatch:
    """Return `mixture` as a batch of one, with the angles and the mode probabilities of `template`."""
    return expand_to_modes(mixture, template.compute_mode_masses(mode_count)[0]).align_angles(template.angles)


def _add_alternatives(
    belief: MixtureBatch, faults: Health, indices: list[int], mode_count: int
) -> MixtureBatch:
    """Return the MAP hypothesis's `belief`, mixed with the Gaussians of the hypotheses at `indices`.

    Each has the same offset from `belief` as it has from the MAP hypothesis's Gaussian in `faults`.
    """
    shift = belief.compute_moments()[0][0] - faults.state[:, 0]
    mass = min(faults.chances[indices].sum(), 1.0 - 1e-12)
    others = _convert_like(faults.accounts(indices, shift), belief, mode_count).scale_weights(np.log([mass]))
    return belief.scale_weights(np.log1p([-mass])).add_components(others).align_angles(belief.angles)
