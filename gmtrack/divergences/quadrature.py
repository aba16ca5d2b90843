"""Quadrature rules (sigma points) for expectations under mixtures."""

import itertools
from functools import cache

import numpy as np
from scipy.special import ndtri

from gmtrack._kernels.batches import compute_square_roots, factorize_covariances
from gmtrack._kernels.sampling import create_sigma_points
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture

type Rule = tuple[Floats, Floats]
"""Nodes (S, d) and positive weights (S,), with the mean and covariance of the standard normal."""

_HERMITE_NODE_COUNTS = {1: 31, 2: 5, 3: 4}  # along each axis, by dimension
_PAIRS_PER_DIMENSION = 16


@cache
def get_dense_rule(d: int) -> Rule:
    """Return the Gauss-Hermite product rule for `d` ≤ 3, and otherwise 32 d antithetic quasi-random nodes."""
    if d in _HERMITE_NODE_COUNTS:
        nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODE_COUNTS[d])
        grid = np.array(list(itertools.product(range(len(nodes)), repeat=d)))
        return nodes[grid], (weights / weights.sum())[grid].prod(axis=1)
    primes = [p for p in range(2, 6 * d) if all(p % k for k in range(2, p))][:d]
    half = ndtri(np.outer(np.arange(1, _PAIRS_PER_DIMENSION * d + 1), np.sqrt(primes)) % 1.0)
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.ascontiguousarray(np.vstack([half, -half])), np.full(2 * len(half), 0.5 / len(half))


@cache
def get_fast_rule(d: int) -> Rule:
    """Return `get_dense_rule(d)` for `d` ≤ 2, where it is small, and otherwise the 2 d cubature nodes."""
    if d < 3:
        return get_dense_rule(d)
    return np.sqrt(d) * np.vstack([np.eye(d), -np.eye(d)]), np.full(2 * d, 0.5 / d)


def create_mixture_points(mixture: GaussianMixture, nodes: Floats) -> Floats:
    """Return μₙ + Lₙ uₛ (d, S·N) for the `nodes` uₛ (S, d) and the components N(μₙ, LₙLₙᵀ) of `mixture`."""
    roots = compute_square_roots(factorize_covariances(mixture._packed))
    return create_sigma_points(mixture._packed, roots, nodes)


def create_quadrature_points(mixture: GaussianMixture, rule: Rule) -> tuple[Floats, Floats]:
    """Return the points (d, S·N) of `rule` on every component of `mixture`, and their log-weights (S·N,)."""
    nodes, weights = rule
    return create_mixture_points(mixture, nodes), (np.log(weights)[:, None] + mixture.log_weights).ravel()


def compute_log_sum_exp(values: Floats) -> Floats:
    """Return log Σ exp(`values`) over the first axis. SciPy's takes twenty times as long on small arrays."""
    maxima = values.max(axis=0)
    total: Floats = maxima + np.log(np.exp(values - maxima).sum(axis=0))
    return total
