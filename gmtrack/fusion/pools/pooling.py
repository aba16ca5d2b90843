"""The exponential, linear, α and Bayes pools of mixtures, and the intersection pools of their moments.

Equation numbers are those of Uchida (2015).
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
lazy from scipy.linalg import eigh
lazy from scipy.optimize import brentq

from gmtrack._kernels.divergences.density import compute_log_density
from gmtrack._kernels.powers import raise_components
from gmtrack._kernels.weights import select_components
from gmtrack._utils.arrays import Floats
from gmtrack.divergences.quadrature import compute_log_sum_exp
from gmtrack.fusion.beliefs import BeliefSet
from gmtrack.fusion.pools.powers import MAX_EM_ITERATIONS, LogDensity, fit_by_em
from gmtrack.mixture import GaussianMixture, MixtureBatch, algebra, create_unchecked_mixture, require_mixture
from gmtrack.mixture.frame import CommonFrame
from gmtrack.mixture.operations import normalize_mixture, sum_mixtures
from gmtrack.reducers import CTD, Reducer
from gmtrack.reducers.base import apply_reducer, check_reducer

type Pool = Callable[[BeliefSet, Floats, Reducer | None], GaussianMixture]
"""Takes beliefs, their weights (B,) and a reducer, or None for the default. Returns the pooled belief."""

_MIN_DEFAULT_ORDER = 16
_RELAXATION = 1.5  # saves a fifth of the EM iterations; at 2 they would oscillate and never converge
_WEIGHT_TOLERANCE = 1e-14  # a smaller weight is rounding error
_DISJOINT_MESSAGE = "the beliefs have no common support, so their product cannot be normalized"
_get_default_reducer = lru_cache(CTD)


def pool_exponential(beliefs: BeliefSet, weights: Floats, reducer: Reducer | None) -> GaussianMixture:
    """Return the normalized Π pᵢ^βᵢ (1): the product of componentwise powers, refined unless it is exact."""
    frame, weights = _select_weighted(beliefs, weights)
    if weights.min() < 0.0:
        return frame.to_state_coordinates(_pool_with_negative_weights(frame, weights))
    pool = approximate_exponential_pool(frame, weights, reducer)
    if 1 < len(weights) < len(frame.combined):
        pool = _refine_pool(pool, frame, lambda points: weights @ frame.compute_log_densities(points))
    return frame.to_state_coordinates(pool)


def pool_linear(beliefs: BeliefSet, weights: Floats, reducer: Reducer | None) -> GaussianMixture:
    """Return Σ βᵢ pᵢ of the `beliefs` p and the `weights` β, reduced by `reducer`."""
    check_non_negative(weights, "linear")
    frame, weights = _select_weighted(beliefs, weights)
    reduce = _resolve_reducer(reducer, frame)
    return frame.to_state_coordinates(reduce(sum_mixtures(frame.exact_mixtures, weights)))


def pool_alpha(beliefs: BeliefSet, weights: Floats, reducer: Reducer | None, alpha: float) -> GaussianMixture:
    """Return the normalized (Σ βᵢ pᵢ^α)^(1/α) (15). It is exponential at `alpha` = 0, and linear at 1."""
    if alpha in (0.0, 1.0):
        return (pool_linear if alpha else pool_exponential)(beliefs, weights, reducer)
    check_non_negative(weights, "alpha")
    frame, weights = _select_weighted(beliefs, weights)
    reduce = _resolve_reducer(reducer, frame)
    if len(weights) == 1:
        return frame.to_state_coordinates(reduce(frame.exact))

    def compute_log_target(points: Floats) -> Floats:
        log_terms = alpha * frame.compute_log_densities(points) + np.log(weights)[:, None]
        return compute_log_sum_exp(log_terms) / alpha

    # Refining before the reduction removes the weight of the components that the pool does not need.
    initial_fit = _refine_pool(create_alpha_proposal(frame, weights), frame, compute_log_target, 3)
    return frame.to_state_coordinates(_refine_pool(reduce(initial_fit), frame, compute_log_target))


def pool_bayes(beliefs: BeliefSet, weights: Floats, reducer: Reducer | None) -> GaussianMixture:
    """Return the normalized product of `beliefs`, which counts every copy. `weights` are not used."""
    frame = beliefs.frame
    factors = [frame.exact_mixtures[index] for index in np.sort(beliefs.distinct_indices)]
    return frame.to_state_coordinates(_multiply_and_reduce(factors, _resolve_reducer(reducer, frame)))


def apply_user_pool(
    pool: Any, beliefs: BeliefSet, weights: Floats, reducer: Reducer | None
) -> GaussianMixture:
    """Return the result of a user's `pool` on `beliefs` and `weights`, validated and reduced."""
    frame = beliefs.frame
    result = require_mixture(pool(list(beliefs.beliefs), weights.copy()), "the pool's result", frame.dim)
    # This drops the motion modes, which a filter restores with `distribute_over_modes`.
    result = create_unchecked_mixture(result.log_weights, result.means, result.covariances, frame.angles)
    return _resolve_reducer(reducer, frame)(result)


def distribute_over_modes(pool: GaussianMixture, frame: CommonFrame) -> MixtureBatch:
    """Return `pool`, which has no motion modes, as a batch of one with the modes of the beliefs in `frame`.

    Mode k gets pool(x) · Σᵢ pᵢ(x, k) / Σᵢ pᵢ(x).
    """
    modes = frame.combined.modes
    if not modes.any():
        return MixtureBatch.from_mixtures([pool])
    means = frame.to_frame_points(pool.means).T

    def fit_mode(mode: int) -> GaussianMixture:
        proposal = create_unchecked_mixture(pool.log_weights, means, pool.covariances, modes=mode)
        jittered_pool = frame.add_jitter(proposal)._packed
        mode_components = select_components(frame.combined._packed, np.flatnonzero(modes == mode))

        def compute_log_target(x: Floats) -> Floats:
            log_numerator = compute_log_density(jittered_pool, x) + compute_log_density(mode_components, x)
            return log_numerator - compute_log_density(frame.combined._packed, x)

        return fit_by_em(proposal, compute_log_target, frame.jitter)

    joint = normalize_mixture(sum_mixtures([fit_mode(mode) for mode in np.unique(modes)]))
    return MixtureBatch.from_mixtures([frame.to_state_coordinates(joint)])


def approximate_exponential_pool(
    frame: CommonFrame, weights: Floats, reducer: Reducer | None = None
) -> GaussianMixture:
    """Return the normalized and reduced Πᵢ Σₙ (wᵢₙ Nᵢₙ)^βᵢ in `frame`, for non-negative `weights` β (B,)."""
    factors = [
        belief._with_packed(raise_components(belief._packed, exact._packed, weight))
        for belief, weight, exact in zip(frame.mixtures, weights.tolist(), frame.exact_mixtures, strict=True)
        if weight > 0.0
    ]
    return _multiply_and_reduce(factors, _resolve_reducer(reducer, frame))


def create_alpha_proposal(frame: CommonFrame, weights: Floats) -> GaussianMixture:
    """Return a mixture with components wherever an α-mixture of `frame` under `weights` (B,) has mass.

    They lie on each belief, on the exponential pool, and halfway between that pool and each belief.
    """
    midpoints = [0.5 * (weights + vertex) for vertex in np.eye(len(weights))]
    pools = [approximate_exponential_pool(frame, point) for point in (weights, *midpoints)]
    return sum_mixtures([*frame.exact_mixtures, *pools], np.r_[weights, 1.0, weights] / 3.0)


def check_non_negative(weights: Floats, pool_name: str) -> None:
    """Raise a ValueError that names `pool_name` if any of `weights` is negative."""
    if weights.min() < 0.0:
        raise ValueError(f"weights must not be negative with pool={pool_name!r}, got {weights.min():g}")


def _multiply_and_reduce(factors: list[GaussianMixture], reduce: Reducer) -> GaussianMixture:
    """Return the normalized product of `factors`, reduced between multiplications and at the end."""
    product = factors[0]
    for index, factor in enumerate(factors[1:]):
        product = algebra.multiply_unchecked(reduce(product) if index else product, factor, _DISJOINT_MESSAGE)
    return reduce(product)


def _refine_pool(
    pool: GaussianMixture, frame: CommonFrame, log_target: LogDensity, max_iterations: int = MAX_EM_ITERATIONS
) -> GaussianMixture:
    """Return `pool`, fitted to `log_target` in `frame` by over-relaxed EM, and normalized."""
    proposal = pool._remove_zero_weights()
    return normalize_mixture(fit_by_em(proposal, log_target, frame.jitter, max_iterations, _RELAXATION))


def _pool_with_negative_weights(frame: CommonFrame, weights: Floats) -> GaussianMixture:
    """Return the Gaussian with Σ⁻¹ = Σ βᵢ Σᵢ⁻¹ and μ = Σ · Σ βᵢ Σᵢ⁻¹ μᵢ, for the Gaussians in `frame`."""
    if len(frame.combined) > len(weights):
        raise ValueError(f"negative weights can pool only single Gaussians, not mixtures; got {weights}")
    precisions = weights[:, None, None] * np.linalg.inv(frame.combined.covariances)
    try:
        inverse_root = np.linalg.inv(np.linalg.cholesky(precisions.sum(axis=0)))
    except np.linalg.LinAlgError:
        raise ValueError(
            f"the pool cannot be normalized: with weights {weights} its precision is not positive definite"
        ) from None
    covariance = inverse_root.T @ inverse_root
    mean = covariance @ np.einsum("nij,nj->i", precisions, frame.combined.means)
    return create_unchecked_mixture(np.zeros(1), mean[None], covariance[None])


def _select_weighted(beliefs: BeliefSet, weights: Floats) -> tuple[CommonFrame, Floats]:
    """Return the frame of the distinct `beliefs` whose total of `weights` is not zero, and those totals."""
    totals = beliefs.sum_over_copies(weights)
    indices = np.flatnonzero(np.abs(totals) > _WEIGHT_TOLERANCE)
    if len(indices) == len(totals):
        return beliefs.frame, totals
    return CommonFrame([beliefs.distinct[i] for i in indices]), totals[indices]


def _resolve_reducer(reducer: Reducer | None, frame: CommonFrame) -> Reducer:
    """Return `reducer` with its results validated; for None, the default for the beliefs in `frame`."""
    if reducer is None:
        return _get_default_reducer(max(_MIN_DEFAULT_ORDER, *map(len, frame.mixtures)))
    check_reducer(reducer)
    return partial(apply_reducer, reducer)


def pool_covariance_intersection(beliefs: BeliefSet, weights: Floats, _: Reducer | None) -> GaussianMixture:
    """Return N(μ, P) with P⁻¹ = Σ βᵢ Pᵢ⁻¹ and P⁻¹ μ = Σ βᵢ Pᵢ⁻¹ μᵢ (Julier and Uhlmann, 1997).

    μᵢ and Pᵢ are the moments of `beliefs`, and β are `weights`. It needs no reducer.
    """
    check_non_negative(weights, "ci")
    means, covariances = map(np.array, zip(*(p.moments() for p in beliefs.frame.mixtures), strict=True))
    precisions = beliefs.sum_over_copies(weights)[:, None, None] * np.linalg.inv(covariances)
    return beliefs.frame.to_state_coordinates(_create_gaussian(*_sum_information(means, precisions)))


def pool_inverse_covariance_intersection(beliefs: BeliefSet, criterion: str) -> GaussianMixture:
    """Fuse `beliefs` one after another, by the rule of Noack, Sijs, Reinhardt and Hanebeck (2017).

    For two beliefs N(a, A) and N(b, B), their common information is at most that of N(γ, Γ), with
    Γ = ω A + (1 − ω) B and γ = ω a + (1 − ω) b. It is subtracted once:

        P⁻¹ = A⁻¹ + B⁻¹ − Γ⁻¹,    P⁻¹ μ = A⁻¹ a + B⁻¹ b − Γ⁻¹ γ.

    ω in [0, 1] minimizes the `criterion` of P, "determinant" or "trace". Beliefs with equal covariances get
    equal weights.
    """
    (a, A), *others = (belief.moments() for belief in beliefs.frame.mixtures)
    for count, (b, B) in enumerate(others, 1):
        omega = _optimize_omega(A, B, criterion, default=count / (count + 1))
        precisions = np.linalg.inv([A, B, -(omega * A + (1 - omega) * B)])
        a, A = _sum_information(np.array([a, b, omega * a + (1 - omega) * b]), precisions)
    return beliefs.frame.to_state_coordinates(_create_gaussian(a, A))


def _optimize_omega(A: Floats, B: Floats, criterion: str, default: float) -> float:
    """Return the ω at which the derivative of `criterion` is zero, or `default` if P does not depend on ω."""
    # With A V = B V diag(λ) and Vᵀ B V = I, P is B V diag(1 / p) Vᵀ B for p = 1/λ + 1 − 1/(1 + ω (λ − 1)).
    eigenvalues, V = eigh(A, B)
    if np.abs(eigenvalues - 1).max() < 1e-9:
        return default
    squared_norms = ((B @ V) ** 2).sum(axis=0)

    def compute_derivative(omega: float) -> float:
        common = 1 + omega * (eigenvalues - 1)
        p = 1 / eigenvalues + 1 - 1 / common
        slopes = (eigenvalues - 1) / common**2
        return -float(np.sum(slopes / p * (1 if criterion == "determinant" else squared_norms / p)))

    if compute_derivative(0.0) >= 0.0 or compute_derivative(1.0) <= 0.0:
        return float(compute_derivative(0.0) < 0.0)
    return float(brentq(compute_derivative, 0.0, 1.0))


def _sum_information(means: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """Return μ and P with P⁻¹ = Σ Λᵢ and P⁻¹ μ = Σ Λᵢ μᵢ, for `means` μᵢ and `precisions` Λᵢ."""
    covariance = np.linalg.inv(precisions.sum(axis=0))
    return covariance @ np.einsum("bij,bj->i", precisions, means), covariance


def _create_gaussian(mean: Floats, covariance: Floats) -> GaussianMixture:
    return create_unchecked_mixture(np.zeros(1), mean[None], 0.5 * (covariance + covariance.T)[None])
