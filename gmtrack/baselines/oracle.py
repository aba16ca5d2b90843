"""The Bayes filter that knows which sensors share their noise, and when each is faulty."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import resolve_choice
from gmtrack.data.measurement import compute_symmetric_roots
from gmtrack.filtering import Epoch, Estimate, SingleTargetFilter, checkpoint
from gmtrack.inference import DEFAULT_REDUCER, Observer, SensorMeasurement, Stepper, Unscented
from gmtrack.inference.statistics import LOG_LIKELIHOOD, carry_statistics, create_step_statistics
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.motion import Motion, Step, Transition
from gmtrack.motion.augmented import append_error_priors
from gmtrack.motion.base import ControlInput
from gmtrack.reducers import Reducer
from gmtrack.sensors import Sensor

ALWAYS = (-math.inf, math.inf)
"""The fault interval of a sensor that is a copy of another."""


class SharedSource(NamedTuple):
    """Standard normal noise c that several sensors have in common.

    A sensor with the loading a has the noise R^½ (a c + √(1 − a²) e), where e is independent. So the
    correlation of two sensors is the product of their loadings.

    Attributes:
        loadings: Each sensor's a, in [−1, 1], by name.
        renewals: The sorted times at which c is redrawn. It is constant between them.
    """

    loadings: Mapping[str, float]
    renewals: Floats


@dataclass(repr=False, eq=False, slots=True, kw_only=True)
class JointEstimate(Estimate):
    """An estimate with the `joint` belief about the state and the shared noise."""

    joint: MixtureBatch


class Oracle(SingleTargetFilter[JointEstimate]):
    """The reference for fusion: a Bayes filter that knows every correlation and fault.

    It ignores a sensor while that is faulty, and carries shared noise as additional states (Bryson and
    Johansen, 1965). It is not a bound: a filter that learns a bias can still use the biased sensor. It has
    every method of `Filter`. `--baselines oracle` takes `faults` and `shared` from a study's simulation.

    Args:
        prior: The belief at `time`.
        motion: How the state moves. It may not have bounds.
        sensors: By name.
        reducer: As for `GaussianSumFilter`.
        time: Of the prior, in the unit of the motion model.
        linearization: As for `GaussianSumFilter`.
        split: As for `GaussianSumFilter`.
        faults: By sensor name, the closed intervals (start, end) of time in which it is ignored. A copy of
            another sensor has the interval (−∞, ∞).
        shared: The sources of noise that sensors have in common. A sensor may have at most one, and then no
            clutter.
        window: How many steps back a late measurement may fall.
    """

    def __init__(
        self,
        prior: GaussianMixture,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        reducer: Reducer | None = DEFAULT_REDUCER,
        time: float = 0.0,
        linearization: str | Unscented = "extended",
        split: bool = True,
        *,
        faults: Mapping[str, Sequence[tuple[float, float]]] | None = None,
        shared: Sequence[SharedSource] = (),
        window: int = 100,
    ) -> None:
        super().__init__(prior, motion, sensors, reducer, time, linearization, split, window)
        faults = faults or {}
        self._faults = {resolve_choice("sensor", name, sensors): faults[name] for name in faults}
        # By sensor: the index of its shared noise in the joint state, and its loading.
        self._loadings: dict[str, tuple[int, float]] = {}
        renewals: list[Floats] = []
        for source in shared:
            names = [resolve_choice("sensor", name, sensors) for name in source.loadings]
            for name, loading in zip(names, source.loadings.values(), strict=True):
                if name in self._loadings or sensors[name].association is not None:
                    raise ValueError(f"sensor {name!r} in shared must have only one source, and no clutter")
                loading = validation.validate_number(loading, f"loadings[{name!r}]", -1.0, 1.0)
                self._loadings[name] = (self.motion.dim + len(renewals), loading)
            renewals += [np.asarray(source.renewals)] * max(sensors[name].dim for name in names)
        joint_motion = _JointMotion(self.motion, renewals) if renewals else self.motion
        self._joint_stepper = Stepper(joint_motion, self.reducer, linearization, split)
        joint = self._prior.beliefs
        if renewals:  # the shared noise is standard normal
            joint = MixtureBatch.from_mixtures([append_error_priors(joint[0], np.ones(len(renewals)))])
        self._prior = JointEstimate(self._prior.time, self._prior.beliefs, joint=joint)

    def with_observer(self, observer: Observer) -> Self:
        """Return a copy of the filter that reports its operations on the joint state to `observer`."""
        clone = super().with_observer(observer)
        clone._joint_stepper = self._joint_stepper.with_observer(observer)
        return clone

    def serialize_state(self, state: JointEstimate) -> dict[str, Any]:
        """Return `state` as JSON values, with its joint belief."""
        return super().serialize_state(state) | {"joint": checkpoint.serialize_belief(state.joint)}

    def deserialize_state(self, document: dict[str, Any]) -> JointEstimate:
        """Return the validated state in a saved `document`."""
        marginal = super().deserialize_state(document)
        if "joint" not in document:
            raise ValueError("it lacks the belief about the shared noise; make a new oracle")
        joint_setup = self.get_setup() | {"dimension": self._joint_stepper.motion.dim}
        joint = checkpoint.deserialize_belief(document["joint"], joint_setup)
        return JointEstimate(marginal.time, marginal.beliefs, marginal.statistics, joint=joint)

    def compute_next_state(self, before: JointEstimate, epoch: Epoch) -> JointEstimate:
        """Return the estimate that follows `before`, given the healthy measurements of `epoch`."""
        stepper = self._joint_stepper
        statistics = carry_statistics(before.statistics)
        motion_steps = stepper.get_motion_steps(before.time, epoch.time, epoch.control)
        healthy = list(filter(partial(self._is_healthy, epoch.time), epoch.measurements))
        update = partial(self._update_joint, statistics) if self._loadings else None
        joint = stepper.step(before.joint, motion_steps, healthy, epoch.time, statistics, update)
        beliefs = joint
        if self._loadings:
            beliefs = MixtureBatch.from_mixtures([joint[0].marginal(range(self.motion.dim))])
        return JointEstimate(epoch.time, beliefs, statistics, joint=joint)

    def _is_healthy(self, time: float, measurement: SensorMeasurement) -> bool:
        """Return whether `time` is outside every fault interval of the sensor of `measurement`."""
        return not any(start <= time <= end for start, end in self._faults.get(measurement.name, ()))

    def _update_joint(
        self, statistics: Floats, joint: MixtureBatch, measurement: SensorMeasurement
    ) -> MixtureBatch:
        """Return the posterior of `joint` given `measurement`, and add its log-likelihood to `statistics`."""
        name, sensor, z, _ = measurement
        d, noise = self.motion.dim, sensor.noise
        if name not in self._loadings:
            joint_sensor = _JointSensor(sensor, noise, d, np.zeros((sensor.dim, joint.dim)))
            return self._joint_stepper.condition(joint, joint_sensor, z, statistics)
        if sensor.rows:
            raise ValueError(f"the oracle needs all of z if the noise is shared, got only rows {sensor.rows}")
        # Each noise component N(μ, R) is a separate sensor: z = h(x) + a R^½ c + N(μ, (1 − a²) R).
        offset, loading = self._loadings[name]
        posteriors = []
        for log_weight, mean, R in zip(noise.log_weights, noise.means, noise.covariances, strict=True):
            gain = np.zeros((noise.dim, joint.dim))
            gain[:, offset : offset + noise.dim] = loading * compute_symmetric_roots(R)
            independent_noise = GaussianMixture.gaussian(mean, (1 - loading**2) * R)
            joint_sensor = _JointSensor(sensor, independent_noise, d, gain)
            component_statistics = create_step_statistics()
            posterior = self._joint_stepper.condition(joint, joint_sensor, z, component_statistics)
            posteriors.append(posterior.scale_weights(log_weight + component_statistics[LOG_LIKELIHOOD]))
        unnormalized = MixtureBatch.concatenate(posteriors).join_groups(len(noise))
        posterior, log_likelihood = unnormalized.normalize_mixtures()
        statistics[LOG_LIKELIHOOD] += log_likelihood
        return posterior.align_angles(joint.angles)


class _JointMotion(Motion):
    """`motion`, followed by a coordinate of shared noise for each array of times in `renewals`."""

    def __init__(self, motion: Motion, renewals: Sequence[Floats]) -> None:
        self._motion = motion
        self._renewals = renewals
        self.dim = motion.dim + len(renewals)
        self.angles = motion.angles
        self.mode_probabilities = motion.mode_probabilities

    def steps_with_control(self, start: float, end: float, control: ControlInput) -> Iterable[Step]:
        counts = np.array([times.searchsorted([start, end], "right") for times in self._renewals])
        retention = (counts[:, 0] == counts[:, 1]).astype(np.float64)
        for transitions, switch in self._motion.steps_with_control(start, end, control):
            yield Step([self._augment_transition(model, retention) for model in transitions], switch)

    steps = steps_with_control

    def _augment_transition(self, transition: Transition, retention: Floats) -> Transition:
        """Return `transition` on the joint state. `retention` is 1 where shared noise persists, else 0."""
        d = self._motion.dim
        noise = append_error_priors(transition.noise, 1.0 - retention)
        if (matrix := transition.matrix(d)) is not None:
            joint_matrix = np.diag(np.concatenate([np.zeros(d), retention]))
            joint_matrix[:d, :d] = matrix
            return Transition(joint_matrix, noise)

        def propagate_states(states: Floats) -> Floats:
            return np.hstack([transition.evaluate(states[:, :d]), retention * states[:, d:]])

        return Transition(propagate_states, noise, angles=transition.angles)


class _JointSensor(Sensor):
    """z = h(x) + G y + `noise`, for the h of `sensor`, the `gain` G and the joint state y = (x, c)."""

    def __init__(self, sensor: Sensor, noise: GaussianMixture, base_dim: int, gain: Floats) -> None:
        super().__init__(noise, angles=sensor.angles)
        self.association = sensor.association
        self._sensor = sensor
        self._base_dim = base_dim
        self._gain = gain

    def measure(self, states: Floats) -> Floats:
        return self._sensor.measure(np.ascontiguousarray(states[:, : self._base_dim])) + states @ self._gain.T

    def matrix(self, dim: int) -> Floats | None:
        matrix = self._sensor.matrix(self._base_dim)
        return None if matrix is None else np.pad(matrix, [(0, 0), (0, dim - self._base_dim)]) + self._gain
