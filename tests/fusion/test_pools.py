"""The pools against closed forms and quadrature."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack import fusion
from tests.fusion.helpers import (
    QuadratureGrid,
    assert_same_density,
    create_overlapping_mixture,
    gaussian,
    shuffle_components,
    transform_mixture,
)
from tests.support import create_random_mixture

PLANE = QuadratureGrid(2, -12, 18, 121)


@pytest.mark.parametrize("dim", [1, 2, 6])
def test_gaussians_pool_exactly(dim, rng):
    beliefs = [create_random_mixture(1, dim, rng) for _ in range(5)]
    weights = rng.dirichlet(np.ones(5))
    for powers, pool in (
        (weights, fusion.exponential_mixture(beliefs, weights)),
        ([1] * 5, fusion.bayes_product(beliefs)),
    ):
        precisions = [power * np.linalg.inv(p.cov()) for power, p in zip(powers, beliefs, strict=True)]
        covariance = np.linalg.inv(sum(precisions))
        mean = covariance @ sum(
            precision @ p.mean() for precision, p in zip(precisions, beliefs, strict=True)
        )
        np.testing.assert_allclose(pool.covariances, [covariance], atol=1e-12)
        np.testing.assert_allclose(pool.means, [mean], atol=1e-12)


@pytest.mark.parametrize("alpha", [0, 0.1, 0.5])
@pytest.mark.parametrize(("count", "separation"), [(2, 0), (2, 8), (4, 0)])
def test_mixture_pool_is_near_quadrature(alpha, count, separation, rng):
    errors = []
    for _ in range(6):
        beliefs = [
            transform_mixture(create_overlapping_mixture(4, 2, rng, 0.6), shift=separation * index)
            for index in range(count)
        ]
        weights = rng.dirichlet(np.full(count, 5))
        exact = PLANE.compute_alpha_mixture(
            np.array([PLANE.compute_log_density(p) for p in beliefs]), weights, alpha
        )
        errors.append(PLANE.compute_total_variation(exact, fusion.alpha_mixture(beliefs, weights, alpha)))
    assert np.mean(errors) < 0.025


def test_pool_of_identical_beliefs_equals_that_belief(rng):
    errors = []
    for _ in range(8):
        p = create_overlapping_mixture(4, 2, rng)
        assert_same_density(fusion.exponential_mixture([p, shuffle_components(p, rng)], [0.3, 0.7]), p)
        errors.append(
            PLANE.compute_total_variation(
                PLANE.compute_log_density(p), gt.fuse([p, transform_mixture(p, shift=1e-7)]).belief
            )
        )
    assert np.mean(errors) < 0.01


def test_refinement_is_accurate_in_four_dimensions(rng):
    p = create_overlapping_mixture(4, 4, rng, 0.2)
    assert gt.divergences.kl(p, gt.fuse([p, transform_mixture(p, shift=1e-7)]).belief, "monte-carlo") < 0.005


def test_linear_pool_and_bayes_product_are_exact_within_order(rng):
    p = create_overlapping_mixture(4, 2, rng)
    q = create_overlapping_mixture(3, 2, rng)
    points = p.sample(20, rng)
    np.testing.assert_allclose(
        fusion.linear_mixture([p, q], [1, 3]).pdf(points), (p.pdf(points) + 3 * q.pdf(points)) / 4
    )
    assert np.ptp(fusion.bayes_product([p, q]).logpdf(points) - p.logpdf(points) - q.logpdf(points)) < 1e-10
    assert fusion.bayes_product([gaussian(0, 1)] * 4).cov() == pytest.approx(0.25)


@pytest.mark.parametrize("pool", ["exponential", "linear", "alpha", "bayes"])
def test_pool_has_order_of_reducer(pool, rng):
    beliefs = [create_overlapping_mixture(6, 2, rng) for _ in range(5)]
    assert len(gt.fuse(beliefs, "uniform", pool, gt.reducers.Runnalls(5)).belief) == 5
    assert len(gt.fuse(beliefs, "uniform", pool).belief) == 16
    assert len(gt.fuse([*beliefs, create_overlapping_mixture(20, 2, rng)], "uniform", pool).belief) == 20


@pytest.mark.parametrize("pool", ["exponential", "linear", "alpha", "bayes"])
def test_pool_wraps_angles(pool):
    beliefs = [gaussian(mean, 0.01, angles=[0]) for mean in (np.pi - 0.05, 0.05 - np.pi)]
    result = gt.fuse(beliefs, pool=pool)
    assert (result.conflict, result.belief.angles) == (False, (0,))
    assert np.cos(result.belief.mean()) == pytest.approx(-1)
    assert result.belief.cov() < 0.013


@pytest.mark.parametrize("direction", [[1.0, 0.0], [1.0, 2.0]])
@pytest.mark.parametrize("pool", ["exponential", "alpha"])
def test_collinear_beliefs_fuse_like_scalar_beliefs(direction, pool, rng):
    scalar_beliefs = [create_overlapping_mixture(2, 1, rng) for _ in range(3)]
    result = gt.fuse(
        [gt.algebra.affine(p, np.transpose([direction]), [0, 5]) for p in scalar_beliefs], pool=pool
    )
    expected = gt.fuse(scalar_beliefs, pool=pool)
    np.testing.assert_allclose(result.weights, expected.weights, atol=0.02)
    np.testing.assert_allclose(result.belief.mean(), expected.belief.mean() * direction + [0, 5], atol=0.03)
    np.testing.assert_allclose(
        result.belief.cov(), expected.belief.cov() * np.outer(direction, direction), rtol=0.03
    )
    assert np.linalg.eigvalsh(result.belief.cov())[0] < 1e-12


def test_point_mass_determines_exponential_pool():
    pool = fusion.exponential_mixture([gaussian(1, 0), gt.GaussianMixture([1, 1], [0, 2], [1, 1])], [1, 1])
    assert (pool.mean().item(), pool.cov().item()) == pytest.approx((1, 0))


def test_pool_of_distant_beliefs_does_not_underflow():
    p = gt.GaussianMixture([1, 1], [0, 1], [1, 1])
    pool = fusion.exponential_mixture([p, transform_mixture(p, shift=1e6)], [1, 1])
    assert pool.mean() == pytest.approx(500000.5, abs=1e-3)
    assert pool.cov() == pytest.approx(1, abs=1e-3)
