"""The posterior Cramér-Rao bound: a lower bound on any filter's mean squared error."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
lazy from scipy.stats import norm, qmc

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats
from gmtrack.data.measurement import Measurement
from gmtrack.data.series import Row
from gmtrack.inference.augmentation import augment_models, augment_prior
from gmtrack.mixture import GaussianMixture, require_mixture
from gmtrack.models.base import Model
from gmtrack.motion import Motion
from gmtrack.sensors import Sensor

_RELATIVE_STEP = 6e-6  # the cube root of machine epsilon, which suits central differences
_LOG2_POINT_COUNT = 14  # per component, which gives a mixture's Fisher information to about 0.1%


def cramer_rao_bound(
    prior: GaussianMixture,
    motion: Motion,
    sensors: Mapping[str, Sensor],
    rows: Iterable[Row],
    time: float = 0.0,
    samples: int = 4096,
    seed: int | np.random.Generator = 0,
) -> Floats:
    """Return the lower bound of Tichavský, Muravchik and Nehorai (1998) on E[(x̂ − x)(x̂ − x)ᵀ].

    It is the Kalman filter's recursion for P, with the Jacobians F and H averaged over true trajectories
    that start from `prior`:

        predict:  P ← F̄ (P⁻¹ + E[(F − F̄)ᵀ Q⁻¹ (F − F̄)])⁻¹ F̄ᵀ + Q
        update:   P ← (P⁻¹ + E[Hᵀ R⁻¹ H])⁻¹

    For a mixture, Q, R and the first P are the inverses of its Fisher information. The bound is reached on
    linear Gaussian models, and may be far below what any filter reaches on others.

    Args:
        prior: The belief at `time`.
        motion: Without switching. If it is nonlinear, its noise must not be singular.
        sensors: By name, with independent noise that is not singular, and no clutter.
        rows: Of (time, sensor name, z). Only the times, the names and the missing parts of z are used, and
            the control of a `Dataset`.
        time: The time of `prior`.
        samples: The number of trajectories, for nonlinear models.
        seed: For sampling the trajectories: an integer or a numpy `Generator`.

    Returns:
        The bound (T, d, d) at each distinct time of `rows`.

    Examples:
        >>> import gmtrack as gt
        >>> prior = gt.GaussianMixture.gaussian(0, 1)
        >>> models = prior, gt.motion.RandomWalk(1, q=1), {"a": gt.sensors.Position(2)}
        >>> cramer_rao_bound(*models, [(1, "a", 0)]).round(9)
        array([[[1.]]])
    """
    has_clutter = any(sensor.association for sensor in sensors.values())
    if len(motion.mode_probabilities) > 1 or motion._bounds or has_clutter:
        raise ValueError("the Cramér-Rao bound supports no switching motion, state bounds or clutter")
    motion, sensors = augment_models(motion, sensors)
    prior = augment_prior(require_mixture(prior, "prior"), motion)
    control = getattr(rows, "control", None)
    bound = _compute_inverse_information(prior)
    sensors = {name: sensor._bind_to_state(motion) for name, sensor in sensors.items()}
    rng = np.random.default_rng(validation.validate_seed(seed))
    states = prior.sample(validation.validate_integer(samples, "samples", 2), rng)
    bounds = []
    for row_time, group in groupby(sorted(rows, key=itemgetter(0)), key=itemgetter(0)):
        if row_time < time:
            raise ValueError(f"a row at time {row_time:g} is earlier than time={time:g} of the prior")
        for step in motion.steps_with_control(time, row_time, control):
            (transition,) = step.transitions
            bound = _predict_bound(bound, transition, states)
            states = transition.evaluate(states) + transition.noise.sample(len(states), rng)
        for _, name, z in group:
            if name is not None and (sensor := _resolve_sensor(sensors, name, row_time, z)):
                bound = _add_information(bound, _compute_jacobians(sensor, states), sensor.noise)
        bounds.append(bound)
        time = row_time
    return np.reshape(bounds, (-1, motion.dim, motion.dim))


def _resolve_sensor(sensors: Mapping[str, Sensor], name: str, time: float, z: Any) -> Sensor | None:
    """Return the sensor `name` at `time`, restricted to the non-NaN rows of `z`; None if there are none."""
    if name not in sensors:
        raise ValueError(f"unknown sensor {name!r}; there are {', '.join(map(repr, sensors))}")
    measurement = z if isinstance(z, Measurement) else None
    sensor = sensors[name].at(time, measurement)
    present = None if z is None else sensor.present(sensor.read(measurement.z if measurement else z))
    return present[0] if present else None


def _predict_bound(bound: Floats, transition: Model, states: Floats) -> Floats:
    """Return `bound` after `transition`, whose Jacobian is averaged over `states` (n, d)."""
    jacobians = _compute_jacobians(transition, states)
    mean = jacobians.mean(axis=0)
    if len(jacobians) > 1:
        bound = _add_information(bound, jacobians - mean, transition.noise)
    predicted: Floats = mean @ bound @ mean.T + _compute_inverse_information(transition.noise)
    return predicted


def _add_information(bound: Floats, jacobians: Floats, noise: GaussianMixture) -> Floats:
    """Return (P⁻¹ + E[Jᵀ R⁻¹ J])⁻¹ for P = `bound`, J = `jacobians` and R of `noise`. P may be singular."""
    whitened = np.linalg.inv(_compute_cholesky(_compute_inverse_information(noise))) @ jacobians
    information = (whitened.mT @ whitened).mean(axis=0)
    return np.asarray(np.linalg.solve(np.eye(len(bound)) + bound @ information, bound), np.float64)


def _compute_cholesky(covariances: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.cholesky(covariances), np.float64)
    except np.linalg.LinAlgError:
        raise ValueError("the Cramér-Rao bound needs a noise density, but a covariance is singular") from None


@lru_cache(maxsize=256)
def _compute_inverse_information(mixture: GaussianMixture) -> Floats:
    """Return the inverse of E[∇log p ∇log pᵀ] for p = `mixture`, by quasi-Monte Carlo per component."""
    if len(mixture) == 1:
        return mixture.cov()

    normals = norm.ppf(qmc.Sobol(mixture.dim, seed=0).random_base2(_LOG2_POINT_COUNT))
    roots = _compute_cholesky(mixture.covariances)
    inverse_roots = np.linalg.inv(roots)
    log_peaks = mixture.log_weights - np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
    information = np.zeros((mixture.dim, mixture.dim))
    for weight, mean, root in zip(mixture.weights, mixture.means, roots, strict=True):
        whitened = (mean + normals @ root.T - mixture.means[:, None]) @ inverse_roots.mT
        log_terms = log_peaks[:, None] - 0.5 * (whitened**2).sum(axis=2)
        terms = np.exp(log_terms - log_terms.max(axis=0))
        scores = np.einsum("kp,kpi->pi", terms / terms.sum(axis=0), whitened @ inverse_roots)
        information += weight * scores.T @ scores / len(scores)
    return np.asarray(np.linalg.inv(information), np.float64)


def _compute_jacobians(model: Model, states: Floats) -> Floats:
    """Return the Jacobians (n, m, d) at `states` by central differences; (1, m, d) if `model` is linear."""
    matrix = model.matrix(states.shape[1])
    if matrix is not None:
        return matrix[None]
    columns = []
    for axis, sd in enumerate(states.std(axis=0)):
        step = np.zeros_like(states)
        step[:, axis] = _RELATIVE_STEP * (sd or 1.0)
        above, below = states + step, states - step
        difference = angle_math.wrap_angles(model.evaluate(above) - model.evaluate(below), model.angles)
        columns.append(difference / (above - below)[:, [axis]])
    return np.stack(columns, axis=2)
