"""Small problems with many targets, and their exact solution by enumeration."""

import itertools
import math

import numpy as np
from scipy.stats import multivariate_normal

import gmtrack as gt

MOTION = gt.motion.ConstantVelocity(2, 0.1)
F = np.eye(4) + np.eye(4, k=2)
Q = 0.1 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
H = np.eye(2, 4)


def create_radar(detection_probability=0.9, density=1e-3, gate=0.9999, noise=None):
    sensor = gt.sensors.Position(np.eye(2) if noise is None else noise)
    return gt.sensors.Cluttered(sensor, detection_probability, density, gate)


def create_wide_intensity(mass, sd=50.0):
    return gt.Intensity([mass], [[0, 0, 0, 0]], [np.diag([sd**2, sd**2, 1, 1])])


def simulate_targets(rng, count=5, steps=30, side=100.0, clutter_rate=10, detection_probability=0.9):
    """Return the positions (steps, count, 2) of targets that follow MOTION, and the rows of their scans."""
    states = np.c_[rng.uniform(-side / 2, side / 2, (count, 2)), rng.normal(size=(count, 2))]
    truth = []
    rows = []
    for time in range(1, steps + 1):
        states = states @ F.T + rng.multivariate_normal(np.zeros(4), Q, count)
        detected = states[rng.random(count) < detection_probability, :2]
        clutter = rng.uniform(-side / 2, side / 2, (rng.poisson(clutter_rate), 2))
        truth.append(states[:, :2])
        rows.append((time, "radar", np.vstack([detected + rng.normal(size=detected.shape), clutter])))
    return np.array(truth), rows


def compute_rms_gospa(truth, tracks, skip=5):
    squares = [
        gt.metrics.gospa(x, targets.means[:, :2], 10).total ** 2
        for x, targets in zip(truth, tracks, strict=True)
    ]
    return math.sqrt(np.mean(squares[skip:]))


def update_kalman(mean, covariance, z):
    """Return the likelihood of `z`, and the posterior mean and covariance."""
    S = H @ covariance @ H.T + np.eye(2)
    gain = covariance @ H.T @ np.linalg.inv(S)
    likelihood = multivariate_normal.pdf(z, H @ mean, S)
    return likelihood, mean + gain @ (z - H @ mean), covariance - gain @ S @ gain.T


def enumerate_posterior(initial, scans, p_detection, density, survival):
    """Return the log-likelihood ratio, and the posterior intensity as (weight, mean, covariance) terms.

    `initial` is one such term at time 0. A hypothesis is a weight and a list of Bernoullis.
    """

    def predict(term):
        return survival * term[0], F @ term[1], F @ term[2] @ F.T + Q

    poisson = initial
    hypotheses = [(1.0, [])]
    for scan in scans:
        poisson = predict(poisson)
        new_hypotheses = []
        for weight, tracks in hypotheses:
            tracks = list(map(predict, tracks))
            updates = [
                [update_kalman(mean, covariance, z) for z in scan]
                for _, mean, covariance in [*tracks, poisson]
            ]
            for assignment in itertools.product(range(-1, len(scan)), repeat=len(tracks)):
                assigned = [j for j in assignment if j >= 0]
                if len(set(assigned)) < len(assigned):
                    continue
                total = weight * math.exp(-p_detection * poisson[0])
                children = []
                for (r, *moments), track_updates, j in zip(tracks, updates, assignment, strict=False):
                    total *= (
                        r * p_detection * track_updates[j][0] / density if j >= 0 else 1 - r * p_detection
                    )
                    missed = r * (1 - p_detection) / (1 - r * p_detection)
                    children.append((1.0, *track_updates[j][1:]) if j >= 0 else (missed, *moments))
                for j in set(range(len(scan))) - set(assigned):
                    odds = poisson[0] * p_detection * updates[-1][j][0] / density
                    total *= 1 + odds
                    children.append((odds / (1 + odds), *updates[-1][j][1:]))
                new_hypotheses.append((total, children))
        hypotheses = new_hypotheses
        poisson = (poisson[0] * (1 - p_detection), *poisson[1:])
    evidence = sum(weight for weight, _ in hypotheses)
    terms = [(weight / evidence * r, *moments) for weight, tracks in hypotheses for r, *moments in tracks]
    return math.log(evidence), [poisson, *terms]


def assert_same_intensity(actual, terms, rng, rtol=1e-8):
    expected = gt.Intensity(*map(np.array, zip(*terms, strict=True)))
    points = expected.normalized().sample(50, rng)
    np.testing.assert_allclose(
        actual.mass * actual.normalized().pdf(points), expected.mass * expected.normalized().pdf(points), rtol
    )
