"""The Kalman filter and the Rauch-Tung-Striebel smoother in exact fractions, for scalar measurements."""

from fractions import Fraction
from math import factorial

import numpy as np

to_fractions = np.vectorize(Fraction, otypes=[object])


def create_kinematic_model(order, q, dt):
    """Return F and Q over `dt` for `order` derivatives, the last driven by white noise of intensity `q`."""
    dt, q, indices = Fraction(dt), Fraction(q), range(order + 1)
    matrix = [[dt ** (j - i) / factorial(j - i) if j >= i else Fraction(0) for j in indices] for i in indices]
    powers = [[2 * order + 1 - i - j for j in indices] for i in indices]
    noise = [
        [
            q * dt ** powers[i][j] / (powers[i][j] * factorial(order - i) * factorial(order - j))
            for j in indices
        ]
        for i in indices
    ]
    return np.array(matrix, object), np.array(noise, object)


def solve_exactly(a, b):
    """Return a⁻¹ b for a positive definite a."""
    augmented = np.hstack([a, b])
    for i in range(len(a)):
        augmented[i] = augmented[i] / augmented[i, i]
        for k in set(range(len(a))) - {i}:
            augmented[k] = augmented[k] - augmented[k, i] * augmented[i]
    return augmented[:, len(a) :]


def filter_and_smooth(mean, covariance, steps):
    """Return the filtered and the smoothed (means, variances) as floats. `steps` hold (F, Q, h, R, z)."""
    mean, covariance = to_fractions(mean), to_fractions(covariance)
    forward, predictions = [], []
    for matrix, noise, h, variance, z in steps:
        mean, covariance = matrix @ mean, matrix @ covariance @ matrix.T + noise
        predictions.append((matrix, mean, covariance))
        cross = covariance @ to_fractions(h)
        gain = cross / (to_fractions(h) @ cross + Fraction(variance))
        mean, covariance = (
            mean + gain * (Fraction(z) - to_fractions(h) @ mean),
            covariance - np.outer(gain, cross),
        )
        forward.append((mean, covariance))
    backward = forward[-1:]
    for (mean, covariance), (matrix, predicted_mean, predicted_cov) in zip(
        forward[-2::-1], predictions[:0:-1], strict=True
    ):
        gain = solve_exactly(predicted_cov, matrix @ covariance).T
        next_mean, next_cov = backward[-1]
        correction = gain @ (next_cov - predicted_cov) @ gain.T
        backward.append((mean + gain @ (next_mean - predicted_mean), covariance + correction))
    return [
        (np.array([m for m, _ in estimates], float), np.array([c.diagonal() for _, c in estimates], float))
        for estimates in (forward, backward[::-1])
    ]
