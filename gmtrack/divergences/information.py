"""The Kullback-Leibler and α-divergences. Between mixtures they have no closed form."""

import math

import numpy as np

from gmtrack._kernels.divergences import density, kl_cost
from gmtrack._utils import naming, validation
from gmtrack._utils.arrays import Floats
from gmtrack.divergences import quadrature
from gmtrack.limits import check_table
from gmtrack.mixture import GaussianMixture, require_mixture
from gmtrack.mixture.frame import CommonFrame

_JITTER_TOLERANCE = 1e-3  # the relative change in a finite divergence that four times the jitter may cause


def kl(
    p: GaussianMixture,
    q: GaussianMixture,
    method: str = "sigma-points",
    samples: int = 100_000,
    seed: int | np.random.Generator = 0,
) -> float:
    """Return the Kullback-Leibler divergence KL(p‖q) = ∫ p log(p/q).

    Args:
        p: The reference mixture.
        q: A mixture of the same dimension.
        method: "sigma-points"; "variational" (Hershey and Olsen, 2007), which uses the divergences between
            components; or "monte-carlo". The first two are exact for single Gaussians.
        samples: The number of samples for "monte-carlo".
        seed: An integer seed or a numpy `Generator`, for "monte-carlo".

    Returns:
        The estimate in nats, clipped at zero. It is infinite if `p` has mass outside the support of `q`, or
        `q` outside that of `p`.

    Examples:
        >>> round(kl(GaussianMixture.gaussian(0, 1), GaussianMixture.gaussian(2, 1)), 4)
        2.0
    """
    sample_count = validation.validate_integer(samples, "samples")
    method = naming.resolve_choice("method", method, ("sigma-points", "variational", "monte-carlo"))
    frame = _create_frame(p, q)
    if method == "monte-carlo":
        value = _estimate_by_sampling(frame, sample_count, seed)
    else:
        value = _estimate_variational(frame) if method == "variational" else _estimate_by_sigma_points(frame)
    if frame.jitter is None:
        return max(value, 0.0)
    # A divergence between singular mixtures is finite only if it does not depend on the jitter.
    nominal = _estimate_by_sigma_points(frame)
    perturbed = _estimate_by_sigma_points(_create_frame(p, q, jitter_scale=4.0))
    is_finite = abs(nominal - perturbed) <= _JITTER_TOLERANCE * (1.0 + abs(perturbed))
    return max(value, 0.0) if is_finite else math.inf


def symmetric_kl(
    p: GaussianMixture,
    q: GaussianMixture,
    method: str = "sigma-points",
    samples: int = 100_000,
    seed: int | np.random.Generator = 0,
) -> float:
    """Return ½ (KL(p‖q) + KL(q‖p)) for `p` and `q`. `method`, `samples` and `seed` are as for `kl`."""
    return 0.5 * (kl(p, q, method, samples, seed) + kl(q, p, method, samples, seed))


def alpha(p: GaussianMixture, q: GaussianMixture, alpha: float) -> float:
    """Return the α-divergence (1 − ∫ p^(1−α) q^α) / (α (1 − α)).

    It is exact for single Gaussians, and estimated by sigma points otherwise.

    Args:
        p: A mixture.
        q: A mixture of the same dimension.
        alpha: α, from 0 to 1. The divergence is KL(p‖q) at 0, and KL(q‖p) at 1.

    Examples:
        >>> round(alpha(GaussianMixture.gaussian(0, 1), GaussianMixture.gaussian(2, 1), 0.5), 4)
        1.5739
    """
    order = validation.validate_number(alpha, "alpha", 0.0, 1.0)
    frame = _create_frame(p, q)
    if order in (0.0, 1.0):
        return kl(q, p) if order else kl(p, q)
    if len(frame.combined) == 2:
        return _compute_gaussian_alpha(frame.combined, order)
    rule = quadrature.get_dense_rule(frame.dim)
    points, log_weights = quadrature.create_quadrature_points(frame.combined, rule)
    log_densities = frame.compute_log_densities(points)
    log_p, log_q = log_densities + (log_weights - quadrature.compute_log_sum_exp(log_densities))
    # (1 − α) p + α q − p^(1−α) q^α has the same integral, is never negative, and avoids cancellation.
    log_ratio = -np.abs(log_p - log_q)
    power = np.where(log_p > log_q, order, 1.0 - order)
    integral = np.exp(np.maximum(log_p, log_q)) @ (power * np.expm1(log_ratio) - np.expm1(power * log_ratio))
    return float(integral) / (order * (1.0 - order))


def compute_pairwise_kl(frame: CommonFrame) -> Floats:
    """Return KL(pᵢ‖pⱼ) (B, B) between the mixtures of `frame`, estimated by sigma points."""
    nodes, weights = quadrature.get_fast_rule(frame.dim)
    points = quadrature.create_mixture_points(frame.combined, nodes)
    return density.compute_kl_table(frame.combined._packed, frame.bounds, points, weights)


def _create_frame(p: GaussianMixture, q: GaussianMixture, jitter_scale: float = 1.0) -> CommonFrame:
    """Validate `p` and `q`, and return their common frame, without zero weights."""
    require_mixture(q, "q", require_mixture(p, "p").dim)
    check_table(len(p), len(p) + len(q), "a divergence between these mixtures")
    return CommonFrame([p._remove_zero_weights(), q._remove_zero_weights()], jitter_scale)


def _estimate_by_sigma_points(frame: CommonFrame) -> float:
    p, q = frame.mixtures
    return density.estimate_kl(p._packed, q._packed, *quadrature.get_fast_rule(frame.dim))


def _estimate_by_sampling(frame: CommonFrame, sample_count: int, seed: int | np.random.Generator) -> float:
    check_table(sample_count, frame.dim**2, "samples")
    samples = frame.mixtures[0].sample(sample_count, seed)
    log_p, log_q = frame.compute_log_densities(np.ascontiguousarray(samples.T))
    return float((log_p - log_q).mean())


def _estimate_variational(frame: CommonFrame) -> float:
    """Return Σₙ wₙ log(Σₖ wₖ exp(−KL(pₙ‖pₖ)) / Σₘ vₘ exp(−KL(pₙ‖qₘ))) for the mixtures p and q of `frame`."""
    p, q = frame.mixtures
    log_norms = kl_cost.compute_log_normalizers(p._packed)
    p_terms = p.log_weights[:, None] - kl_cost.compute_kl_matrix(p._packed, log_norms, p._packed)
    q_terms = q.log_weights[:, None] - kl_cost.compute_kl_matrix(p._packed, log_norms, q._packed)
    log_ratios = quadrature.compute_log_sum_exp(p_terms) - quadrature.compute_log_sum_exp(q_terms)
    return float(p.weights @ log_ratios)


def _compute_gaussian_alpha(pair: GaussianMixture, order: float) -> float:
    """Return the α-divergence for α = `order` between the components N(μ, Σ) and N(μ − δ, R) of `pair`.

    −log ∫ p^(1−α) q^α = ½[α(1 − α) δᵀS⁻¹δ + log|S| − α log|Σ| − (1 − α) log|R|], with S = αΣ + (1 − α)R.
    """
    a, b = pair.covariances
    offset = pair.means[0] - pair.means[1]
    S = order * a + (1.0 - order) * b
    log_determinants = np.linalg.slogdet(np.array([S, a, b]))[1] @ [1.0, -order, order - 1.0]
    exponent = 0.5 * (order * (1.0 - order) * (offset @ np.linalg.solve(S, offset)) + log_determinants)
    return -math.expm1(-max(exponent, 0.0)) / (order * (1.0 - order))
