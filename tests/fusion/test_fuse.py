"""`fuse`: invariances, the agreement test and invalid arguments."""

import numpy as np
import pytest
from scipy.stats import chi2

import gmtrack as gt
from gmtrack import fusion
from tests.fusion.helpers import (
    assert_same_density,
    assert_valid_belief,
    create_overlapping_mixture,
    gaussian,
    shuffle_components,
    transform_mixture,
)

RULES = ["symmetric-kl", "chernoff", "alpha-pool", "alpha-pairwise", "uniform", "ci-determinant", "ci-trace"]
METHODS = [(rule, "exponential") for rule in RULES] + [
    ("symmetric-kl", pool) for pool in ("linear", "alpha", "bayes")
]


def create_unit_gaussians(*means):
    return [gaussian(mean, 1.0) for mean in means]


def create_random_beliefs(rng):
    dim = rng.integers(1, 5)
    return [create_overlapping_mixture(rng.integers(1, 4), dim, rng, 0.25) for _ in range(rng.integers(2, 5))]


def create_isolated_maxima(rng):
    """Return two pairs with equal objectives, which exceed that of any convex combination."""
    return [gaussian([0, 0], variances) for variances in ([9, 1], [1 / 9, 1], [1, 9], [1, 1 / 9])]


def create_flat_maximum(rng):
    """Return two pairs with equal objectives, which equal that of any convex combination."""
    return [gaussian([0, 0], variances) for variances in ([4, 4], [0.25, 0.25], [4, 0.25], [0.25, 4])]


@pytest.mark.parametrize(("rule", "pool"), METHODS)
@pytest.mark.parametrize(
    "create_beliefs", [create_random_beliefs] * 3 + [create_isolated_maxima, create_flat_maximum]
)
def test_pool_is_valid_and_invariant_to_order_origin_and_units(rule, pool, create_beliefs, request):
    rng = np.random.default_rng(list(request.node.name.encode()))
    beliefs = create_beliefs(rng)
    result = gt.fuse(beliefs, rule, pool)
    order = rng.permutation(len(beliefs))
    assert_valid_belief(result.belief)
    assert result.weights.min() >= 0
    assert result.weights.sum() == pytest.approx(1)
    reordered = gt.fuse([shuffle_components(beliefs[index], rng) for index in order], rule, pool)
    np.testing.assert_allclose(reordered.weights, result.weights[order], atol=1e-5)
    assert_same_density(reordered.belief, result.belief, 1e-4)
    # A trace sums over coordinates, so it is invariant only to a common scale factor.
    scale = 10.0 ** rng.uniform(-2, 3, 1 if rule == "ci-trace" else result.belief.dim)
    transformed = gt.fuse([transform_mixture(p, scale, 1e3 * scale) for p in beliefs], rule, pool)
    assert_same_density(transformed.belief, transform_mixture(result.belief, scale, 1e3 * scale), 1e-4)


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "uniform"])
def test_duplicate_belief_leaves_pool_unchanged(rule, rng):
    beliefs = [create_overlapping_mixture(3, 2, rng) for _ in range(3)]
    expected = gt.fuse(beliefs, rule).belief
    for copy in beliefs:
        assert_same_density(gt.fuse([copy, *beliefs], rule).belief, expected)
    assert_same_density(gt.fuse([shuffle_components(beliefs[0], rng), *beliefs], rule).belief, expected, 1e-4)


def test_belief_that_contradicts_majority_is_excluded():
    result = gt.fuse(create_unit_gaussians(0, 0.1, -0.1, 50))
    assert (result.excluded.tolist(), result.conflict) == ([False, False, False, True], False)
    assert_same_density(result.belief, gaussian(0, 1))
    assert_same_density(gt.fuse(create_unit_gaussians(0, 0.1, -0.1, 50), tail=0).belief, gaussian(24.95, 1))


@pytest.mark.parametrize(
    "beliefs",
    [
        create_unit_gaussians(0, 50),
        create_unit_gaussians(0, 0.1, 50, 50.1),
        create_unit_gaussians(0, 50, 50, 50),
        [*create_unit_gaussians(0, 50), gaussian(25, 1e4)],
        [gaussian(0, 1), gt.GaussianMixture([1, 1], [-50, 50], [1, 1])],
        [gaussian(0, 0), gaussian(50, 0)],
    ],
    ids=[
        "two beliefs",
        "two equal groups",
        "copies have one vote",
        "diffuse third belief",
        "equal means",
        "zero variances",
    ],
)
def test_conflict_gives_no_density_between_beliefs(beliefs):
    result = gt.fuse(beliefs)
    assert result.conflict
    assert not result.excluded.any()
    assert result.belief.pdf(25.0) < 0.01 * min(result.belief.pdf([0.0, 50.0]))


@pytest.mark.parametrize("dim", [1, 2, 3, 6, 7])
def test_gaussians_disagree_at_chi_squared_threshold(dim):
    threshold = np.sqrt(3 * chi2.isf(1e-4, dim) / dim) * np.ones(dim)
    conflicts = [
        gt.fuse([gaussian(0 * threshold, 1), gaussian(k * threshold, 2)]).conflict for k in (0.9999, 1.0001)
    ]
    assert conflicts == [False, True]


def test_collinear_beliefs_agree_despite_rounding_error():
    covariance = np.ones((2, 2)) + np.diag([0, 1e-14])
    assert not gt.fuse([gaussian([0, 0], covariance), gaussian([1, 1 + 1e-6], covariance)]).conflict


def test_distinct_point_masses_disagree_despite_distant_third():
    assert gt.fuse([gaussian(mean, 0) for mean in (0, 1e-3, 1e3)]).conflict


def test_mixtures_agree_through_low_weight_component():
    result = gt.fuse([gt.GaussianMixture([0.99, 0.01], [0, 50], [1, 1]), gaussian(50, 1)])
    assert not result.conflict
    assert_same_density(result.belief, gaussian(50, 1), 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pair: gt.fuse([]), "beliefs must be a list"),
        (lambda pair: gt.fuse(pair[0]), "beliefs must be a list"),
        (lambda pair: gt.fuse([pair[0], 3.0]), r"beliefs\[1\] must be a GaussianMixture"),
        (lambda pair: gt.fuse([*pair, gaussian([0, 0], 1)]), r"beliefs\[2\] must have dimension 1"),
        (lambda pair: gt.fuse(pair, "best"), "unknown weights 'best'; choose from symmetric-kl"),
        (lambda pair: gt.fuse(pair, [1, -1]), "weights must be 2 numbers, none negative"),
        (lambda pair: gt.fuse(pair, lambda beliefs: [1, np.nan]), "weight rule's result must be finite"),
        (lambda pair: gt.fuse(pair, lambda beliefs: [1]), "weight rule's result must be 2 numbers"),
        (lambda pair: gt.fuse(pair, pool="mean"), "unknown pool 'mean'"),
        (lambda pair: gt.fuse(pair, reducer=8), "reducer must be a callable"),
        (lambda pair: gt.fuse(pair, reducer=lambda p: None), "reducer's result must be a GaussianMixture"),
        (lambda pair: gt.fuse(pair, alpha=1.5), "alpha"),
        (lambda pair: gt.fuse(pair, tail=-1), "tail"),
        (
            lambda pair: fusion.exponential_mixture(pair, [0, 0]),
            "weights must be 2 numbers with a positive sum",
        ),
        (lambda pair: fusion.linear_mixture(pair, [2, -1]), "must not be negative"),
        (
            lambda pair: fusion.exponential_mixture(
                [pair[0], create_overlapping_mixture(2, 1, np.random.default_rng(0))], [2, -1]
            ),
            "only single",
        ),
        (
            lambda pair: fusion.exponential_mixture([gaussian(0, 0), gaussian(1, 0)], [1, 1]),
            "no common support",
        ),
        (lambda pair: fusion.symmetric_kl_weights(pair, [1]), "errors must be 2 numbers"),
        (lambda pair: fusion.supervised_weights([pair, pair[:1]], [0, 0]), "cases"),
        (lambda pair: fusion.supervised_weights([pair], [0, 0]), "states"),
        (lambda pair: fusion.covariance_intersection_weights(pair, "volume"), "criterion"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(create_unit_gaussians(0, 1))


@pytest.mark.parametrize(
    ("means", "expected_prefix"),
    [((0, 1, 50), "<Fused from 3 beliefs, 1 excluded: "), ((0, 50), "<Fused from 2 beliefs, in conflict: ")],
)
def test_repr_summarizes_result(means, expected_prefix):
    result = gt.fuse(create_unit_gaussians(*means))
    assert repr(result) == f"{expected_prefix}{result.belief!r}>"
