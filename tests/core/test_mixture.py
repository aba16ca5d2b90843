"""`GaussianMixture`: densities, sampling, moments and validation, and the reprs of all the mixture types."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import gmtrack as gt
from gmtrack.mixture import MixtureBatch
from tests.support import create_random_mixture

G = gt.GaussianMixture


@pytest.mark.parametrize("dim", [1, 2, 5, 12])
def test_logpdf_matches_scipy_into_far_tails(dim, rng):
    p = create_random_mixture(7, dim, rng)
    x = rng.standard_normal((600, dim)) * np.geomspace(1, 1e4, 600)[:, None]
    terms = [stats.multivariate_normal(m, c).logpdf(x) for m, c in zip(p.means, p.covariances, strict=True)]
    np.testing.assert_allclose(
        p.logpdf(x), logsumexp(np.transpose(terms) + p.log_weights, axis=1), rtol=1e-11
    )


def test_pdf_accepts_any_leading_shape(rng):
    planar, scalar = create_random_mixture(3, 2, rng), G([1, 3], [0, 1], [1, 4])
    assert planar.pdf([0, 0]).shape == ()
    assert planar.pdf(np.zeros((4, 5, 2))).shape == (4, 5)
    assert planar.pdf(np.zeros((0, 2))).shape == (0,)
    np.testing.assert_allclose(
        scalar.pdf([0, 1]), 0.25 * stats.norm.pdf([0, 1]) + 0.75 * stats.norm.pdf([0, 1], 1, 2)
    )


def test_sample_moments_match_mixture_moments(rng):
    p = create_random_mixture(4, 3, rng)
    x = p.sample(200_000, rng)
    np.testing.assert_allclose(p.mean(), p.weights @ p.means)
    np.testing.assert_allclose(x.mean(axis=0), p.mean(), atol=0.03)
    np.testing.assert_allclose(np.cov(x.T), p.cov(), atol=0.12)


def test_samples_of_singular_gaussian_lie_in_its_support():
    x = G.gaussian([0, 1], [[1, 2], [2, 4]]).sample(100, 0)
    np.testing.assert_allclose(x[:, 1], 1 + 2 * x[:, 0], atol=1e-12)


def test_mode_is_global_maximum_of_density(rng):
    for _ in range(5):
        p = create_random_mixture(6, 2, rng)
        optima = [optimize.minimize(lambda x, p=p: -p.logpdf(x), start) for start in p.means]
        np.testing.assert_allclose(p.mode(), min(optima, key=lambda r: r.fun).x, atol=1e-3)
    np.testing.assert_allclose(G([1, 1], [-0.5, 0.5], [1, 1]).mode(), [0], atol=1e-8)


def test_marginal_follows_order_of_indices(rng):
    p = create_random_mixture(4, 3, rng)
    np.testing.assert_allclose(p.marginal([2, 0]).cov(), p.cov()[np.ix_([2, 0], [2, 0])])


def test_mixture_copies_its_arguments_and_is_read_only():
    weights, means, covariances = np.ones(2), np.zeros((2, 2), order="F"), np.array([np.eye(2)] * 2)
    covariances.flags.writeable = False
    p = G(weights, means, covariances)
    weights[0] = means[0, 0] = 9
    assert p.weights.tolist() == [0.5, 0.5]
    assert not p.mean().any()
    with pytest.raises(ValueError, match="read-only"):
        p.means[0, 0] = 1


def test_angle_means_are_unwrapped_around_circular_mean():
    p = G([1, 1], np.radians([179, -179]), np.radians([1, 1]) ** 2, angles=[0])
    assert abs(np.degrees(p.mean()[0])) == pytest.approx(180)
    assert p.cov()[0, 0] == pytest.approx(2 * np.radians(1) ** 2)
    assert p.logpdf(np.pi) == pytest.approx(p.logpdf(-np.pi))
    assert pickle.loads(pickle.dumps(p)).angles == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, -1], [0, 1], [1, 1]), "weights must not be negative"),
        (([0, 0], [0, 1], [1, 1]), "weights must not all be zero"),
        (([1, np.inf], [0, 1], [1, 1]), "weights must be finite"),
        (([], [], []), "weights must be a vector"),
        (([1, 1], [0, np.nan], [1, 1]), "means must be finite"),
        (([1, 1], [0, 1j], [1, 1]), "means must be real"),
        (([1, 1], [[0], [1, 2]], [1, 1]), "means must be real"),
        (([1, 1], [0, 1, 2], [1, 1]), "means must have shape"),
        (([1, 1], [0, 1], [1, -1e-30]), r"covariances\[1\] is not positive semi-definite"),
        (([1], [[0, 0]], [[[1, 2], [2, 1]]]), r"not positive semi-definite: got \[\[1.0, 2.0\], "),
        (([1], [[0, 0]], [[[1e-6, 2], [2, 1e6]]]), "not positive semi-definite"),
        (([1], [[0, 0]], [[[1, 0.5], [0.4, 1]]]), "not symmetric"),
        (([1], [[0, 0]], [np.eye(3)]), "covariances must have shape"),
        (([1], [np.zeros(61)], [np.eye(61)]), "past the limit"),
    ],
)
def test_invalid_argument_is_named_in_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        G(*arguments)


def test_covariance_with_rounding_error_is_symmetrized():
    p = G.gaussian([0, 0], [[1, 1 + 1e-12], [1, 1]])
    assert (p.covariances[0] == p.covariances[0].T).all()


def test_sample_accepts_integer_seed_or_generator(rng):
    p = create_random_mixture(3, 2, rng)
    generator = np.random.default_rng(7)
    np.testing.assert_array_equal(p.sample(5, 7), p.sample(5, generator))
    assert not np.array_equal(p.sample(5, 7), p.sample(5, generator))


def test_reprs_are_short_and_name_the_type():
    p = G([3, 1], [0, 4], [1, 1])
    assert repr(p) == "<GaussianMixture: 2 components, mean [1.], sd [2.]>"
    assert repr(G.gaussian(np.ones(60), 4)) == (
        "<GaussianMixture: 1 component, mean [1. 1. ... 1. 1.], sd [2. 2. ... 2. 2.]>"
    )
    assert repr(gt.Intensity([2.5], [0], [1])) == "<Intensity: 1 component, mass 2.5>"
    assert repr(MixtureBatch.from_mixtures([p, p])) == "<MixtureBatch: 2 mixtures, 4 components>"
    assert repr(MixtureBatch.from_mixtures([p])) == "<MixtureBatch: 1 mixture, 2 components>"
