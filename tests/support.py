"""Inputs and textbook formulas that tests of several areas share."""

import numpy as np

import gmtrack as gt


def create_random_mixture(count, dim, rng):
    """Dirichlet weights, means N(0, 9 I) and covariances A Aᵀ / d + 0.3 I."""
    roots = rng.standard_normal((count, dim, dim))
    covariances = roots @ roots.transpose(0, 2, 1) / dim + 0.3 * np.eye(dim)
    return gt.GaussianMixture(
        rng.dirichlet(np.ones(count)), 3 * rng.standard_normal((count, dim)), covariances
    )


def simulate_rows(prior, motion, sensors, times, rng):
    """The true states (T, d) and rows of (time, sensor, z), from time 0."""
    state, mode, truth, rows = prior.sample(1, rng), motion.initial_modes(1, rng), [], []
    for start, end in zip([0.0, *times], times, strict=False):
        state, mode = motion.sample(state, mode, start, end, rng)
        truth.append(state[0])
        rows += [(end, name, sensor.sample(state, rng)[0]) for name, sensor in sensors.items()]
    return np.array(truth), rows


def create_glint_models():
    """The prior, motion and sensors of a manoeuvring target under heavy-tailed position noise."""
    noise = gt.GaussianMixture([0.8, 0.2], np.zeros((2, 2)), [np.eye(2), 100 * np.eye(2)])
    motion = gt.motion.ConstantVelocity(2, [0.01, 9.0], [0.9, 0.1])
    return gt.GaussianMixture.gaussian(np.zeros(4), 1.0), motion, {"radar": gt.sensors.Position(noise)}


def compute_nees(track, truth):
    """(T,) normalised errors squared, per dimension."""
    errors = track.means - truth
    return (errors * np.linalg.solve(track.covariances, errors[..., None])[..., 0]).mean(axis=1)
