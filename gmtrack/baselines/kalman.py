"""filterpy's filters, driven by gmtrack's models. Mixture priors and noises enter as their moments."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
lazy from filterpy.kalman import IMMEstimator, KalmanFilter, MerweScaledSigmaPoints, UnscentedKalmanFilter

from gmtrack._utils.angle_math import wrap_angles
from gmtrack._utils.arrays import Floats
from gmtrack.filtering import Epoch, Estimate, SingleTargetFilter
from gmtrack.inference import Linearization, create_step_statistics, linearize
from gmtrack.mixture import GaussianMixture, MixtureBatch, create_unchecked_mixture
from gmtrack.models.base import Model
from gmtrack.motion import CoordinatedTurn, Motion, Nonlinear, Unicycle
from gmtrack.motion.augmented import Augmented
from gmtrack.sensors import Sensor

type _UpdateResult = tuple[Floats, Floats, float, float]
"""The posterior's mean and covariance, the NIS, and the log-likelihood."""


class _FilterpyBaseline(SingleTargetFilter):
    """Checks that the models suit the subclass: it may need them `linear_only`, or the motion `switching`."""

    linear_only: ClassVar[bool] = False
    switching: ClassVar[bool] = False

    def __init__(
        self,
        prior: GaussianMixture,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        time: float = 0.0,
        *,
        window: int = 100,
    ) -> None:
        super().__init__(prior, motion, sensors, None, time, window=window)
        label = f"the {type(self).__name__} baseline"
        if (self.stepper.mode_count > 1) != self.switching:
            verb = "needs" if self.switching else "does not support"
            raise ValueError(f"{label} {verb} switching motion, got motion={type(motion).__name__}")
        if cluttered := [name for name, sensor in sensors.items() if sensor.association is not None]:
            raise ValueError(
                f"{label} cannot take clutter, which sensors {cluttered} have; a GaussianSumFilter with a "
                "reducer of order 1 is the PDA filter"
            )
        if self.linear_only and (nonlinear := _list_nonlinear_models(self.motion, self.sensors)):
            raise ValueError(f"{label} needs linear models, but these are nonlinear: {', '.join(nonlinear)}")


class EKF(_FilterpyBaseline):
    """The extended Kalman filter: filterpy's Kalman equations on the models' Jacobians.

    Its belief is one Gaussian. It has every method of `Filter`.

    Args:
        prior: The belief at `time`. A mixture is replaced by its moments, as is any mixture noise.
        motion: How the state moves. It may have neither switching modes nor bounds.
        sensors: By name. None may have clutter.
        time: Of the prior, in the unit of the motion model.
        window: How many steps back a late measurement may fall.
    """

    def compute_next_state(self, before: Estimate, epoch: Epoch) -> Estimate:
        """Return the Gaussian estimate that follows `before` after `epoch`."""
        (x,), (P,) = before.beliefs.compute_moments()
        for step in self.motion.steps_with_control(before.time, epoch.time, epoch.control):
            x, P = self._predict(x, P, step.transitions[0])
        total_log_likelihood, total_nis = before.log_likelihood, 0.0
        for measurement in epoch.measurements:
            x, P, nis, log_likelihood = self._update(x, P, measurement.sensor, measurement.z)
            total_log_likelihood += log_likelihood
            total_nis += nis
        measured_dim = sum(len(measurement.z) for measurement in epoch.measurements)
        statistics = create_step_statistics(total_log_likelihood, 1, total_nis, measured_dim)
        return Estimate(epoch.time, _create_gaussian(x, P, self._angles), statistics)

    @staticmethod
    def _predict(x: Floats, P: Floats, transition: Model) -> tuple[Floats, Floats]:
        kf = _get_kalman_filter(len(x), 1)
        kf.x, kf.P, kf.Q = x, P, _get_moments(transition.noise)[1]
        predicted_mean, kf.F = _linearize_model(transition, x, P)
        kf.predict()
        return predicted_mean, kf.P

    @staticmethod
    def _update(x: Floats, P: Floats, sensor: Sensor, z: Floats) -> _UpdateResult:
        kf = _get_kalman_filter(len(x), len(z))
        kf.x, kf.P, kf.R = x, P, _get_moments(sensor.noise)[1]
        predicted_z, kf.H = _linearize_model(sensor, x, P)
        # filterpy subtracts H x, which leaves the EKF's residual.
        kf.update(kf.H @ x + wrap_angles(z - predicted_z, sensor.angles))
        return _read_update(kf)


class KF(EKF):
    """The Kalman filter, from filterpy. Its belief is one Gaussian. It has every method of `Filter`.

    Args:
        prior: The belief at `time`. A mixture is replaced by its moments, as is any mixture noise.
        motion: A linear motion model, with neither switching modes nor bounds.
        sensors: Linear sensors without clutter, by name.
        time: Of the prior, in the unit of the motion model.
        window: How many steps back a late measurement may fall.
    """

    linear_only = True


class UKF(EKF):
    """filterpy's unscented Kalman filter, with α = 1, β = 2, κ = 3 − d, and new sigma points for each update.

    Its belief is one Gaussian. It has every method of `Filter`.

    Args:
        prior: The belief at `time`. A mixture is replaced by its moments, as is any mixture noise.
        motion: How the state moves. It may have neither switching modes nor bounds.
        sensors: By name. None may have clutter.
        time: Of the prior, in the unit of the motion model.
        window: How many steps back a late measurement may fall.
    """

    @staticmethod
    def _predict(x: Floats, P: Floats, transition: Model) -> tuple[Floats, Floats]:
        ukf = _get_unscented_filter(len(x), 1)
        ukf.x, ukf.P, ukf.Q = x, P, _get_moments(transition.noise)[1]
        f = _create_mean_function(transition, x)
        ukf.predict(fx=lambda state, _: f(state))
        return ukf.x, ukf.P

    @staticmethod
    def _update(x: Floats, P: Floats, sensor: Sensor, z: Floats) -> _UpdateResult:
        ukf = _get_unscented_filter(len(x), len(z))
        ukf.x, ukf.P, ukf.sigmas_f = x, P, ukf.points_fn.sigma_points(x, P)
        h = _create_mean_function(sensor, x)
        ukf.update(h(x) + wrap_angles(z - h(x), sensor.angles), _get_moments(sensor.noise)[1], hx=h)
        return _read_update(ukf)


class _ModeFilter:
    """The EKF of one motion `mode`, initialized from `belief`, as `IMMEstimator` calls it."""

    transition: Model

    def __init__(self, belief: GaussianMixture, mode: int) -> None:
        mask = belief.modes == mode
        self.probability = 1e-300 + belief.weights[mask].sum()  # filterpy divides by it
        mask = mask if mask.any() else ~mask
        conditional = create_unchecked_mixture(
            belief.log_weights[mask], belief.means[mask], belief.covariances[mask]
        )
        self.x, self.P = conditional.mean(), conditional.cov()

    def predict(self, u: None) -> None:
        """Apply `transition`. Angles are not wrapped, so they stay on one branch with the other modes'."""
        x, self.P = EKF._predict(self.x, self.P, self.transition)
        angles = self.transition.angles
        self.x = self.x + wrap_angles(x - self.x, angles) if angles else x

    def update(self, sensor: Sensor, z: Floats) -> float:
        """Update with the `z` of `sensor`, and return its log-likelihood."""
        self.x, self.P, _, log_likelihood = EKF._update(self.x, self.P, sensor, z)
        return log_likelihood


class IMM(_FilterpyBaseline):
    """filterpy's interacting multiple model estimator, over EKFs.

    Its belief has one Gaussian for each motion mode. It has every method of `Filter`.

    Args:
        prior: The belief at `time`. A mixture is replaced by its moments in each mode, and any mixture noise
            by its moments.
        motion: A `motion.Switching` model without bounds.
        sensors: By name. None may have clutter.
        time: Of the prior, in the unit of the motion model.
        window: How many steps back a late measurement may fall.
    """

    switching = True

    def compute_next_state(self, before: Estimate, epoch: Epoch) -> Estimate:
        """Return the estimate that follows `before` after `epoch`, with one Gaussian for each mode."""
        modes = range(self.stepper.mode_count)
        filters = [_ModeFilter(before.belief, mode) for mode in modes]
        probabilities = np.array([kf.probability for kf in filters])
        for transitions, switch in self.motion.steps_with_control(before.time, epoch.time, epoch.control):
            imm = IMMEstimator(filters, probabilities, switch)
            for kf, transition in zip(filters, transitions, strict=True):
                kf.transition = transition
            imm.predict()
            probabilities = imm.cbar
        log_likelihood = before.log_likelihood
        with np.errstate(divide="ignore"):
            for _, sensor, z, _ in epoch.measurements:
                log_joint = np.log(probabilities) + [kf.update(sensor, z) for kf in filters]
                log_evidence = np.logaddexp.reduce(log_joint)
                log_likelihood += log_evidence
                probabilities = np.exp(log_joint - log_evidence)
            means, covariances = np.array([kf.x for kf in filters]), np.array([kf.P for kf in filters])
            belief = create_unchecked_mixture(np.log(probabilities), means, covariances, self._angles, modes)
        statistics = create_step_statistics(log_likelihood, len(modes))
        return Estimate(epoch.time, MixtureBatch.from_mixtures([belief]), statistics)


# filterpy's objects take longer to construct than to step, so one of each size is reused.
@lru_cache(maxsize=64)
def _get_kalman_filter(d: int, m: int) -> Any:
    return KalmanFilter(d, m)


@lru_cache(maxsize=64)
def _get_unscented_filter(d: int, m: int) -> Any:
    sigma_points = MerweScaledSigmaPoints(d, alpha=1.0, beta=2.0, kappa=3 - d)
    return UnscentedKalmanFilter(d, m, 1.0, None, None, sigma_points)


@lru_cache(maxsize=64)
def _get_moments(noise: GaussianMixture) -> tuple[Floats, Floats]:
    return noise.mean(), noise.cov()


def _read_update(kf: Any) -> _UpdateResult:
    """Return the result of the update that the filterpy filter `kf` has just made.

    filterpy's log-likelihood is not used: it underflows, and drops a bearing whose variance is tiny compared
    with a range's.
    """
    nis = float(kf.y @ kf.SI @ kf.y)
    return kf.x, kf.P, nis, -0.5 * (nis + np.linalg.slogdet(math.tau * kf.S)[1])


def _create_gaussian(x: Floats, P: Floats, angles: tuple[int, ...] = ()) -> MixtureBatch:
    return MixtureBatch.from_mixtures([create_unchecked_mixture(np.zeros(1), x[None], P[None], angles)])


def _linearize_model(model: Model, x: Floats, P: Floats) -> tuple[Floats, Floats]:
    """Return the mean output of `model` at `x`, and its Jacobian there."""
    noise_mean = _get_moments(model.noise)[0]
    if (matrix := model.matrix(len(x))) is not None:
        return matrix @ x + noise_mean, matrix
    affine = linearize(_create_gaussian(x, P), model, Linearization("extended", len(x))).to_stack()[:, :, 0]
    return affine[:, 0] + noise_mean, affine[:, 1 : 1 + len(x)]


def _create_mean_function(model: Model, x: Floats) -> Callable[[Floats], Floats]:
    """Return the mean output of `model` as a function of one state, whose angles do not wrap near `x`."""
    y = model.evaluate(x[None])[0]
    mean_y = y + _get_moments(model.noise)[0]
    return lambda state: mean_y + wrap_angles(model.evaluate(state[None])[0] - y, model.angles)


def _list_nonlinear_models(motion: Motion, sensors: Mapping[str, Sensor]) -> list[str]:
    """Return a label for each of `motion` and `sensors` that is nonlinear."""
    base = motion.base if isinstance(motion, Augmented) else motion
    has_turn_rate = isinstance(base, CoordinatedTurn) and base.dim % 2
    labels = [f"sensor {name!r}" for name, sensor in sensors.items() if sensor.matrix(motion.dim) is None]
    return ["motion", *labels] if has_turn_rate or isinstance(base, Nonlinear | Unicycle) else labels
