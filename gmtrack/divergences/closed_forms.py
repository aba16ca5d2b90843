"""Divergences that have closed forms: those built from ∫p², ∫q² and ∫pq, and the errors in the moments.

∫pq = Σₙₘ wₙ vₘ N(μₙ; νₘ, Σₙ + Rₘ). A singular component has no density. If there is one, every component
of both mixtures first gets jitter: 10⁻⁹ of the mean variance, added along each axis.
"""

import numpy as np

from gmtrack._kernels.divergences.overlap import compute_ise, compute_log_inner_product
from gmtrack._kernels.reduction.clusters import collapse_mixture
from gmtrack._utils.arrays import Floats
from gmtrack.limits import check_table
from gmtrack.mixture import GaussianMixture
from gmtrack.mixture.frame import align_pair, regularize_pair


def ise(p: GaussianMixture, q: GaussianMixture, *, normalized: bool = False) -> float:
    """Return the integrated squared error ∫(p − q)² = ∫p² + ∫q² − 2∫pq, which depends on the state's units.

    Args:
        p: A mixture.
        q: A mixture of the same dimension.
        normalized: Whether to divide by ∫p² + ∫q², which gives a dimensionless number from 0 to 1.

    Examples:
        >>> round(ise(GaussianMixture.gaussian(0, 1), GaussianMixture.gaussian(2, 1), normalized=True), 4)
        0.6321
    """
    return compute_ise(*_pack_larger_first(p, q), bool(normalized))


def cauchy_schwarz(p: GaussianMixture, q: GaussianMixture) -> float:
    """Return the dimensionless Cauchy–Schwarz divergence −log(∫pq / √(∫p² ∫q²)) between `p` and `q`.

    Examples:
        >>> round(cauchy_schwarz(GaussianMixture.gaussian(0, 1), GaussianMixture.gaussian(2, 1)), 4)
        1.0
    """
    a, b = _pack_larger_first(p, q)
    log_norms = 0.5 * (compute_log_inner_product(a, a) + compute_log_inner_product(b, b))
    return max(log_norms - compute_log_inner_product(a, b), 0.0)


def moment_errors(p: GaussianMixture, q: GaussianMixture) -> tuple[float, float]:
    """Return the errors in the mean and the covariance of `q`, relative to those of `p`.

    Args:
        p: The reference, with the mean μ and the covariance Σ = L Lᵀ.
        q: The approximation, with the mean ν and the covariance R.

    Returns:
        ‖L⁻¹(ν − μ)‖, the error of the mean in standard deviations of `p`; and ‖L⁻¹(R − Σ)L⁻ᵀ‖₂, the largest
        relative error of the variance in any direction.

    Examples:
        >>> moment_errors(GaussianMixture.gaussian(0, 4), GaussianMixture.gaussian(6, 5))
        (3.0, 0.25)
    """
    gaussians = [mixture._with_packed(collapse_mixture(mixture._packed)) for mixture in align_pair(p, q)]
    p, q = regularize_pair(*gaussians)
    root = np.linalg.cholesky(p.covariances[0])
    change = np.linalg.solve(root, np.linalg.solve(root, q.covariances[0] - p.covariances[0]).T)
    shift = np.linalg.solve(root, q.means[0] - p.means[0])
    return float(np.linalg.norm(shift)), float(np.linalg.norm(change, 2))


def _pack_larger_first(p: GaussianMixture, q: GaussianMixture) -> tuple[Floats, Floats]:
    """Return the packed arrays of `p` and `q`, aligned and regularized, with the larger mixture first."""
    smaller, larger = sorted(align_pair(p, q), key=len)
    check_table(len(larger), len(larger), "a closed-form divergence")
    a, b = regularize_pair(larger, smaller)
    return a._packed, b._packed
