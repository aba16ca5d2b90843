"""Slow, direct implementations of the filters, as oracles."""

import itertools

import numpy as np
from scipy import linalg, stats


def get_components(p):
    return list(zip(p.weights, p.means, p.covariances, strict=True))


def apply_kalman_update(x, P, H, R, z):
    """Return the likelihood of `z`, and the posterior x and P."""
    S = H @ P @ H.T + R
    K = P @ H.T @ np.linalg.inv(S)
    return stats.multivariate_normal(H @ x, S).pdf(z), x + K @ (z - H @ x), P - K @ S @ K.T


def merge_components(components):
    total = sum(w for w, _, _ in components)
    mean = sum(w * x for w, x, _ in components) / total
    return total, mean, sum(w * (P + np.outer(x - mean, x - mean)) for w, x, P in components) / total


def enumerate_posteriors(prior, F, process, H, noise, zs):
    """For each sequence of components, condition the joint Gaussian of all states on all measurements.

    Returns (likelihood × weight, means (T, d), covariances (T, d, d)) for each.
    """
    step_count, d = len(zs), prior.dim
    powers = [np.linalg.matrix_power(F, k) for k in range(step_count + 1)]
    propagator = np.block(
        [[powers[t - k] * (k <= t) for k in range(step_count + 1)] for t in range(1, step_count + 1)]
    )
    posteriors = []
    for sequence in itertools.product(
        get_components(prior), *[get_components(process)] * step_count, *[get_components(noise)] * step_count
    ):
        weights, means, covariances = zip(*sequence, strict=True)
        x = propagator @ np.concatenate(means[: step_count + 1])
        P = propagator @ linalg.block_diag(*covariances[: step_count + 1]) @ propagator.T
        z, R = (
            np.ravel(zs) - np.concatenate(means[step_count + 1 :]),
            linalg.block_diag(*covariances[step_count + 1 :]),
        )
        likelihood, x, P = apply_kalman_update(x, P, np.kron(np.eye(step_count), H), R, z)
        blocks = [P[t * d : (t + 1) * d, t * d : (t + 1) * d] for t in range(step_count)]
        posteriors.append((likelihood * np.prod(weights), x.reshape(step_count, d), blocks))
    return posteriors


def apply_pda_step(x, P, F, Q, H, R, scan, detection_probability, clutter_density, gate):
    """Return (x, P) after a step of Bar-Shalom's parametric probabilistic data association."""
    x, P = F @ x, F @ P @ F.T + Q
    S = H @ P @ H.T + R
    K = P @ H.T @ np.linalg.inv(S)
    v = np.array([z - H @ x for z in scan]).reshape(-1, len(H))
    v = v[np.einsum("ji,ik,jk->j", v, np.linalg.inv(S), v) <= stats.chi2.ppf(gate, len(H))]
    ratios = np.array(
        [
            stats.multivariate_normal(cov=S).pdf(residual) * detection_probability / clutter_density
            for residual in v
        ]
    )
    betas = ratios / (1 - detection_probability * gate + ratios.sum())
    combined = betas @ v
    scatter = (v.T * betas) @ v - np.outer(combined, combined)
    return x + K @ combined, P - betas.sum() * K @ S @ K.T + K @ scatter @ K.T


def apply_gpb2_step(modes, transition, models, H, R, z):
    """Return `modes`, each a (probability, x, P), after one GPB2 step. `models` holds each mode's (F, Q)."""
    posteriors = []
    for j, (F, Q) in enumerate(models):
        updates = [apply_kalman_update(F @ x, F @ P @ F.T + Q, H, R, z) for _, x, P in modes]
        posteriors.append(
            merge_components(
                [(modes[i][0] * transition[i][j] * L, x, P) for i, (L, x, P) in enumerate(updates)]
            )
        )
    total = sum(w for w, _, _ in posteriors)
    return [(w / total, x, P) for w, x, P in posteriors]
