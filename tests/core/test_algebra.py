"""Exact operations on mixtures, against numerical integration."""

import numpy as np
import pytest

import gmtrack as gt
from tests.support import create_random_mixture

GRID = np.linspace(-30, 30, 6001)


def normalize_density(density):
    return density / np.trapezoid(density, GRID)


def test_product_and_convolution_agree_with_quadrature(rng):
    p, q = create_random_mixture(3, 1, rng), create_random_mixture(4, 1, rng)
    np.testing.assert_allclose(
        gt.algebra.product(p, q).pdf(GRID), normalize_density(p.pdf(GRID) * q.pdf(GRID)), atol=1e-10
    )
    convolved = normalize_density(np.convolve(p.pdf(GRID), q.pdf(GRID), "same"))
    np.testing.assert_allclose(gt.algebra.convolve(p, q).pdf(GRID), convolved, atol=1e-10)


def test_condition_equals_normalized_slice_of_density(rng):
    p = create_random_mixture(4, 3, rng)
    line = np.column_stack([np.full_like(GRID, -1), GRID, np.full_like(GRID, 2)])
    np.testing.assert_allclose(
        gt.algebra.condition(p, [2, 0], [2, -1]).pdf(GRID), normalize_density(p.pdf(line)), atol=1e-10
    )


def test_affine_satisfies_change_of_variables(rng):
    p, A, b, x = (
        create_random_mixture(4, 2, rng),
        rng.standard_normal((2, 2)),
        [1, 2],
        rng.standard_normal((9, 2)),
    )
    np.testing.assert_allclose(gt.algebra.affine(p, A, b).pdf(x @ A.T + b), p.pdf(x) / abs(np.linalg.det(A)))


def test_product_rejects_disjoint_point_masses():
    with pytest.raises(ValueError, match="no common support"):
        gt.algebra.product(gt.GaussianMixture.gaussian(0, 0), gt.GaussianMixture.gaussian(1, 0))


def test_product_of_singular_mixtures_matches_product_in_their_subspace():
    def create_mixture_on_line(positions, variances):
        return gt.GaussianMixture(
            [1, 1], np.outer(positions, line), np.multiply.outer(variances, np.outer(line, line))
        )

    line = np.array([0.6, 0.8])
    product = gt.algebra.product(
        create_mixture_on_line([0, 3], [1, 4]), create_mixture_on_line([1, 2], [1, 9])
    )
    offsets, variances = np.array([1, -2, 2, -1]), np.array([2, 5, 10, 13])
    weights = np.exp(-(offsets**2) / variances / 2) / np.sqrt(variances)
    np.testing.assert_allclose(product.weights, weights / weights.sum(), rtol=1e-3)
