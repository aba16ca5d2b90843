"""Weight rules that need numerical optimization over the simplex.

Each returns weights (B,) for B beliefs. Equation numbers are those of Uchida (2015).
"""

from collections.abc import Callable, Sequence

import numpy as np
lazy from scipy.optimize import minimize

from gmtrack._kernels.divergences.density import compute_log_density
from gmtrack._utils.arrays import Floats
from gmtrack.divergences.quadrature import compute_log_sum_exp, create_quadrature_points, get_dense_rule
from gmtrack.fusion.beliefs import BeliefSet
from gmtrack.fusion.pools.pooling import approximate_exponential_pool, create_alpha_proposal
from gmtrack.fusion.weights import quadratic
from gmtrack.mixture import GaussianMixture
from gmtrack.mixture.frame import CommonFrame

_EPSILON = 1e-9  # a smaller weight or gradient is rounding error
_SMOOTH_TOLERANCE = 1e-13
_NONSMOOTH_TOLERANCE = 1e-5  # for a loss from a pool of mixtures, which jumps where their reduction does


def compute_chernoff_weights(beliefs: BeliefSet) -> Floats:
    """Maximize Σ βᵢ KL(pool‖pᵢ) (5) for the `beliefs` p. It equals −log ∫ Π pᵢ^βᵢ, and is concave."""
    weights = compute_supervised_weights([beliefs.frame], np.zeros(len(beliefs.distinct)))
    return beliefs.split_among_copies(weights)


def compute_supervised_weights(frames: Sequence[CommonFrame], log_densities: Floats) -> Floats:
    """Maximize the mean log density of the pools of `frames` at known states (4).

    `log_densities` (B,) holds each source's mean log density at those states.
    """

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        values, gradients = zip(*(_compute_log_normalizer(frame, weights) for frame in frames), strict=True)
        return float(np.mean(values) - weights @ log_densities), np.mean(gradients, axis=0) - log_densities

    count = len(log_densities)
    is_gaussian = all(len(frame.combined) == count for frame in frames)
    return _minimize_convex(compute_loss, count, _SMOOTH_TOLERANCE if is_gaussian else _NONSMOOTH_TOLERANCE)


def compute_alpha_pool_weights(beliefs: BeliefSet, alpha: float) -> Floats:
    """Maximize Σ βᵢ D(α-mixture, pᵢ) (16) for the `beliefs` p, where D is the symmetric α-divergence."""
    count = len(beliefs.distinct)
    if alpha in (0.0, 1.0) or count == 1:
        return quadratic.compute_symmetric_kl_weights(beliefs)
    uniform = np.full(count, 1.0 / count)
    points, log_volumes = _create_quadrature(beliefs.frame, create_alpha_proposal(beliefs.frame, uniform))
    log_masses = beliefs.frame.compute_log_densities(points) + log_volumes
    log_masses -= compute_log_sum_exp(log_masses.T)[:, None]
    # For a density p, `p_alpha` is p^α and `p_complement` is p^(1 − α). The pool q is not normalized.
    p_alpha, p_complement = np.exp(alpha * log_masses), np.exp((1.0 - alpha) * log_masses)

    def compute_loss(weights: Floats) -> float:
        q_alpha = weights @ p_alpha
        q_alpha /= q_alpha.max()
        q_complement = q_alpha ** (1.0 / alpha - 1.0)
        mass = q_complement @ q_alpha
        overlaps = p_alpha @ q_complement / mass ** (1.0 - alpha) + p_complement @ q_alpha / mass**alpha
        return float(weights @ (overlaps - 2.0)) / (alpha * (1.0 - alpha))

    pairwise = beliefs.sum_over_copies(quadratic.compute_alpha_pairwise_weights(beliefs, alpha))
    starts = [pairwise, uniform, *(0.5 * (pairwise + np.eye(count)))]
    scale = -compute_loss(pairwise)
    minima = [_minimize_locally(compute_loss, start, "3-point", scale, _SMOOTH_TOLERANCE) for start in starts]
    return beliefs.split_among_copies(min(minima, key=lambda weights: round(compute_loss(weights), 9)))


def compute_intersection_weights(beliefs: BeliefSet, criterion: str) -> Floats:
    """Minimize the `criterion`, "determinant" or "trace", of (Σ βᵢ Pᵢ⁻¹)⁻¹; Pᵢ is a belief's covariance."""
    precisions = np.linalg.inv([belief.cov() for belief in beliefs.frame.mixtures])

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        covariance = np.linalg.inv(np.tensordot(weights, precisions, 1))
        if criterion == "determinant":
            return np.linalg.slogdet(covariance)[1], -np.tensordot(precisions, covariance)
        trace = covariance.trace()
        return np.log(trace), -np.tensordot(precisions, covariance @ covariance) / trace

    return beliefs.split_among_copies(_minimize_convex(compute_loss, len(precisions), _SMOOTH_TOLERANCE))


def _compute_log_normalizer(frame: CommonFrame, weights: Floats) -> tuple[float, Floats]:
    """Return log ∫ Π pᵢ^βᵢ and its gradient, E log pᵢ under the pool. Both are exact for Gaussians."""
    proposal = approximate_exponential_pool(frame, weights * (weights > _EPSILON))
    points, log_volumes = _create_quadrature(frame, proposal)
    log_densities = frame.compute_log_densities(points)
    log_masses = weights @ log_densities + log_volumes
    log_normalizer = compute_log_sum_exp(log_masses)
    return float(log_normalizer), log_densities @ np.exp(log_masses - log_normalizer)


def _create_quadrature(frame: CommonFrame, proposal: GaussianMixture) -> tuple[Floats, Floats]:
    """Return the sigma points (d, P) of `proposal` in `frame`, and the log (P,) of each one's volume."""
    jittered = frame.add_jitter(proposal)
    points, log_weights = create_quadrature_points(jittered, get_dense_rule(frame.dim))
    return points, log_weights - compute_log_density(jittered._packed, points)


def _minimize_convex(loss: Callable[[Floats], tuple[float, Floats]], count: int, tolerance: float) -> Floats:
    """Return the `count` weights that minimize a convex `loss`, which returns its value and gradient.

    The mean of the gradient is subtracted, since it depends on the units.
    """
    start = np.full(count, 1.0 / count)
    start_value, start_gradient = loss(start)
    scale = np.ptp(start_gradient)

    def compute_centered_loss(weights: Floats) -> tuple[float, Floats]:
        value, gradient = loss(weights / weights.sum())
        return value - start_value, gradient - gradient.mean()

    if scale < _EPSILON:
        return start
    return _minimize_locally(compute_centered_loss, start, True, scale, tolerance)


def _minimize_locally(
    loss: Callable[[Floats], object], start: Floats, jacobian: bool | str, scale: float, tolerance: float
) -> Floats:
    """Return a local minimum on the simplex, by SLSQP from `start`, of a `loss` that varies by about `scale`.

    `jacobian` is scipy's `jac`, and `tolerance` is relative to `scale`.
    """
    total = np.sqrt(max(scale, _EPSILON))  # weights with this sum give the first gradient step a good length

    def compute_scaled_loss(point: Floats) -> object:
        result = loss(np.maximum(point, 1e-300) / total)
        return (result[0], result[1] / total) if isinstance(result, tuple) else result

    solution = minimize(
        compute_scaled_loss,
        start * total,
        method="SLSQP",
        jac=jacobian,
        bounds=[(0.0, total)] * len(start),
        constraints={"type": "eq", "fun": lambda point: point.sum() - total, "jac": np.ones_like},
        options={"ftol": tolerance * total**2, "maxiter": 50},
    )
    weights: Floats = solution.x * (solution.x > _EPSILON * total)
    return weights / float(weights.sum())
