"""The KL and α divergences that the weight rules use."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.divergences import alpha, kl, symmetric_kl
from tests.fusion.helpers import QuadratureGrid, create_overlapping_mixture, gaussian, transform_mixture
from tests.support import create_random_mixture

PLANE = QuadratureGrid(2, -14, 14, 141)


def compute_gaussian_kl(p, q):
    (a,) = p.covariances
    (b,) = q.covariances
    offset = p.mean() - q.mean()
    ratio = np.linalg.solve(b, a)
    return (ratio.trace() - p.dim - np.linalg.slogdet(ratio)[1] + offset @ np.linalg.solve(b, offset)) / 2


@pytest.mark.parametrize("method", ["sigma-points", "variational"])
@pytest.mark.parametrize("dim", [1, 2, 3, 7])
def test_kl_is_exact_for_gaussians(method, dim, rng):
    p = create_random_mixture(1, dim, rng)
    q = create_random_mixture(1, dim, rng)
    assert kl(p, q, method) == pytest.approx(compute_gaussian_kl(p, q), rel=1e-10)
    assert symmetric_kl(p, q, method) == pytest.approx(
        (compute_gaussian_kl(p, q) + compute_gaussian_kl(q, p)) / 2, rel=1e-10
    )


@pytest.mark.parametrize(
    ("method", "tolerance"), [("sigma-points", 0.02), ("variational", 0.3), ("monte-carlo", 0.01)]
)
def test_kl_between_mixtures_is_near_quadrature(method, tolerance, rng):
    pairs = [
        (create_overlapping_mixture(4, 2, rng, 0.8), create_overlapping_mixture(4, 2, rng, 0.8))
        for _ in range(8)
    ]
    ratios = [
        kl(p, q, method)
        / PLANE.compute_divergence(PLANE.compute_log_density(p), PLANE.compute_log_density(q))
        for p, q in pairs
    ]
    assert np.abs(np.subtract(ratios, 1)).mean() < tolerance


def test_monte_carlo_kl_is_determined_by_seed(rng):
    p = create_overlapping_mixture(3, 2, rng)
    q = create_overlapping_mixture(3, 2, rng)
    first, repeated, other = (kl(p, q, "monte-carlo", 100, seed) for seed in (1, 1, 2))
    assert first == repeated != other


@pytest.mark.parametrize("order", [0.001, 0.3, 0.5, 0.9])
@pytest.mark.parametrize(("count", "tolerance"), [(1, 1e-6), (4, 0.06)])
def test_alpha_is_near_quadrature(order, count, tolerance, rng):
    p = create_overlapping_mixture(count, 2, rng)
    q = create_overlapping_mixture(count, 2, rng)
    assert alpha(p, q, order) == pytest.approx(
        PLANE.compute_divergence(PLANE.compute_log_density(p), PLANE.compute_log_density(q), order),
        rel=tolerance,
    )


def test_alpha_limits_equal_kl_divergences(rng):
    p = create_overlapping_mixture(3, 2, rng)
    q = create_overlapping_mixture(3, 2, rng)
    assert (alpha(p, q, 0), alpha(p, q, 1)) == (kl(p, q), kl(q, p))


@pytest.mark.parametrize(
    "divergence", [kl, symmetric_kl, lambda p, q: alpha(p, q, 0.4), lambda p, q: kl(p, q, "variational")]
)
@pytest.mark.parametrize("dim", [1, 2, 5])
def test_divergence_is_zero_for_equal_mixtures_and_invariant_to_origin_and_units(divergence, dim, rng):
    p = create_overlapping_mixture(4, dim, rng)
    q = create_overlapping_mixture(3, dim, rng)
    scale = 10.0 ** rng.uniform(-2, 4, dim)
    assert divergence(p, p) == pytest.approx(0, abs=1e-12)
    transformed = divergence(transform_mixture(p, scale, 6378137.0), transform_mixture(q, scale, 6378137.0))
    assert transformed == pytest.approx(divergence(p, q), rel=1e-6)


def test_kl_of_singular_beliefs_is_finite_only_on_common_support():
    covariance = np.ones((2, 2))
    p = gaussian([0, 0], covariance)
    assert kl(p, gaussian([1, 1], 2 * covariance)) == pytest.approx(
        kl(gaussian(0, 1), gaussian(1, 2)), rel=1e-5
    )
    assert (
        kl(p, gaussian([1, 0], covariance))
        == kl(p, gaussian([0, 0], 1))
        == kl(gaussian([0, 0], 1), p)
        == np.inf
    )


def test_kl_wraps_angles():
    p, q = (gaussian(mean, 0.01, angles=[0]) for mean in (np.pi - 0.05, 0.05 - np.pi))
    assert kl(p, q) == pytest.approx(0.5)


def test_zero_weight_components_are_ignored():
    padded = gt.GaussianMixture([1, 0], [0, 50], [1, 0])
    for method in ("sigma-points", "variational"):
        assert kl(padded, gaussian(1, 1), method) == pytest.approx(0.5)
    assert alpha(padded, gaussian(1, 1), 0.5) == pytest.approx(4 * (1 - np.exp(-1 / 8)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: kl(p, gaussian([0, 0], 1)), "q must have dimension 1"),
        (lambda p: kl(p, p, "exact"), "method"),
        (lambda p: kl(p, p, samples=0), "samples"),
        (lambda p: alpha(p, p, 2), "alpha"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(gaussian(0, 1))
