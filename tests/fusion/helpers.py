"""Grids, beliefs, assertions and simulated logs for the fusion tests."""

import json
import operator
from functools import reduce

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import gmtrack as gt
from tests.support import create_random_mixture

gaussian = gt.GaussianMixture.gaussian
MOTION = gt.motion.ConstantVelocity(2, 0.1)
PRIOR = gaussian(np.zeros(4), 9.0)


class QuadratureGrid:
    """Quadrature on a square grid, with scipy's densities. A density is given by its logs at the points."""

    def __init__(self, dim, low, high, count):
        axis = np.linspace(low, high, count)
        self.points = np.stack(np.meshgrid(*[axis] * dim), -1).reshape(-1, dim)
        self.cell_volume = (axis[1] - axis[0]) ** dim

    def compute_log_density(self, p):
        terms = [
            multivariate_normal(m, c).logpdf(self.points) for m, c in zip(p.means, p.covariances, strict=True)
        ]
        return logsumexp(np.array(terms) + p.log_weights[:, None], axis=0)

    def compute_log_mass(self, log_density):
        return logsumexp(log_density) + np.log(self.cell_volume)

    def normalize(self, log_density):
        return log_density - self.compute_log_mass(log_density)

    def compute_alpha_mixture(self, log_densities, weights, alpha):
        if alpha == 0:
            return self.normalize(weights @ log_densities)
        return self.normalize(
            logsumexp(alpha * log_densities, axis=0, b=np.asarray(weights)[:, None]) / alpha
        )

    def compute_divergence(self, p, q, alpha=0):
        if alpha == 0:
            return np.exp(p) @ (p - q) * self.cell_volume
        return (1 - np.exp((1 - alpha) * p + alpha * q).sum() * self.cell_volume) / (alpha * (1 - alpha))

    def compute_symmetric_divergence(self, p, q, alpha=0):
        return (self.compute_divergence(p, q, alpha) + self.compute_divergence(q, p, alpha)) / 2

    def compute_total_variation(self, log_density, belief):
        return (
            np.abs(np.exp(self.normalize(log_density)) - belief.pdf(self.points)).sum() * self.cell_volume / 2
        )


def transform_mixture(p, scale=1.0, shift=0.0):
    """Return the mixture of scale · x + shift."""
    scale = np.ones(p.dim) * scale
    return gt.GaussianMixture(p.weights, p.means * scale + shift, p.covariances * np.outer(scale, scale))


def create_overlapping_mixture(count, dim, rng, mean_scale=0.4):
    """Return a random mixture whose means are scaled by `mean_scale`, so that its components overlap."""
    p = create_random_mixture(count, dim, rng)
    return gt.GaussianMixture(p.weights, mean_scale * p.means, p.covariances)


def shuffle_components(p, rng):
    order = rng.permutation(len(p))
    return gt.GaussianMixture(p.weights[order], p.means[order], p.covariances[order])


def assert_valid_belief(belief):
    assert np.isfinite(belief.means).all()
    assert abs(belief.weights.sum() - 1) < 1e-9
    assert (belief.covariances == belief.covariances.mT).all()
    assert np.linalg.eigvalsh(belief.covariances).min() >= -1e-9 * belief.covariances.max()


def assert_same_density(p, q, tolerance=1e-8):
    points = p.sample(50, 0)
    np.testing.assert_allclose(p.logpdf(points), q.logpdf(points), atol=tolerance, rtol=0)


def assert_corrupt_checkpoint_is_rejected(tracker, directory, keys, value, message):
    """Save `tracker`, set the entry at the path `keys` to `value`, and check that `restore` rejects it."""
    path = directory / "filter.json"
    tracker.save(path)
    document = json.loads(path.read_text())
    reduce(operator.getitem, keys[:-1], document)[keys[-1]] = value
    path.write_text(json.dumps(document))
    before = tracker.estimate
    with pytest.raises(ValueError, match=f"cannot restore .*filter.json: .*{message}"):
        tracker.restore(path)
    assert tracker.estimate is before


def create_position_sensor(sd):
    return gt.sensors.Position(sd**2 * np.eye(2))


def create_glint_sensor(sd):
    return gt.sensors.Position(
        gt.GaussianMixture([0.9, 0.1], np.zeros((2, 2)), np.multiply.outer([1, 25], sd**2 * np.eye(2)))
    )


def create_four_sensors(create_sensor=create_position_sensor):
    return {name: create_sensor(3.0) for name in "abcd"}


def create_range_sensors():
    positions = (-300, -300), (300, -100), (100, 400), (-400, 150)
    return {name: gt.sensors.Range(position, 1.0) for name, position in zip("abcd", positions, strict=True)}


def simulate_log(
    sensors,
    seed=0,
    steps=50,
    bias=0.0,
    fault_interval=(5, np.inf),
    velocity_jump=0.0,
    is_reporting=lambda time, index: True,
):
    """Return rows and true states.

    Sensor "d" has the `bias` within `fault_interval`, and vx changes by `velocity_jump` at time 20.
    `is_reporting` takes a time and a sensor's index.
    """
    rng, rows, truth = np.random.default_rng(seed), [], []
    state = rng.normal(size=(1, 4)) * [3, 3, 1, 1]
    for time in range(1, steps + 1):
        state, _ = MOTION.sample(state, np.zeros(1, int), time - 1, time, rng)
        state[0, 2] += velocity_jump * (time == 20)
        truth.append(state[0].copy())
        for index, (name, sensor) in enumerate(sensors.items()):
            z = sensor.sample(state, rng)[0]
            z[0] += bias * (name == "d" and fault_interval[0] <= time < fault_interval[1])
            rows.append((time, name, z if is_reporting(time, index) else None))
    return rows, np.array(truth)


def compute_rmse(track, truth, start=0):
    return np.sqrt(((track.means - truth)[start:, :2] ** 2).sum(axis=1).mean())
