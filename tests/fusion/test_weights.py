"""The weight rules against Uchida's identities, quadrature and exhaustive search."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize

import gmtrack as gt
from gmtrack import divergences, fusion
from gmtrack.fusion.weights import quadratic
from tests.fusion.helpers import QuadratureGrid, create_overlapping_mixture, gaussian
from tests.support import create_random_mixture

LINE = QuadratureGrid(1, -30, 30, 1501)
SIMPLEX_POINTS = [np.array([a, b, 20 - a - b]) / 20 for a in range(21) for b in range(21 - a)]


def compute_divergence_matrix(beliefs, divergence=divergences.symmetric_kl):
    return np.array([[divergence(p, q) for q in beliefs] for p in beliefs])


def create_scalar_beliefs(count, rng):
    beliefs = [create_overlapping_mixture(count, 1, rng) for _ in range(3)]
    return beliefs, np.array([LINE.compute_log_density(p) for p in beliefs])


def maximize_exhaustively(matrix):
    optimum = matrix.diagonal().max()
    for size in range(2, len(matrix) + 1):
        for face in itertools.combinations(range(len(matrix)), size):
            direction = np.linalg.solve(matrix[np.ix_(face, face)], np.ones(size))
            if (direction / direction.sum() >= 0).all():
                optimum = max(optimum, 1 / direction.sum())
    return optimum


@pytest.mark.parametrize(("count", "tolerance"), [(1, 1e-7), (3, 0.01)])
def test_identity_9_matches_quadrature(count, tolerance, rng):
    beliefs, log_densities = create_scalar_beliefs(count, rng)
    weights = rng.dirichlet(np.ones(3))
    pool = LINE.compute_alpha_mixture(log_densities, weights, 0)
    expected = 2 * weights @ [LINE.compute_symmetric_divergence(pool, p) for p in log_densities]
    assert weights @ compute_divergence_matrix(beliefs) @ weights == pytest.approx(expected, rel=tolerance)
    actual_pool = fusion.exponential_mixture(beliefs, weights)
    assert 2 * weights @ [divergences.symmetric_kl(actual_pool, p) for p in beliefs] == pytest.approx(
        expected, rel=2 * tolerance
    )


@pytest.mark.parametrize("alpha", [0.2, 0.5, 0.8])
@pytest.mark.parametrize(("count", "tolerance"), [(1, 1e-7), (3, 0.01)])
def test_identity_18_matches_quadrature(alpha, count, tolerance, rng):
    beliefs, log_densities = create_scalar_beliefs(count, rng)
    weights = rng.dirichlet(np.ones(3))
    pool = LINE.compute_alpha_mixture(log_densities, weights, alpha)
    from_pool_divergence = weights @ [LINE.compute_divergence(pool, p, alpha) for p in log_densities]
    to_pool_divergence = weights @ [LINE.compute_divergence(p, pool, alpha) for p in log_densities]
    pairwise_terms = (
        weights @ compute_divergence_matrix(beliefs, lambda p, q: divergences.alpha(p, q, alpha)) @ weights
    )
    assert pairwise_terms == pytest.approx(
        from_pool_divergence
        + to_pool_divergence
        - alpha * (1 - alpha) * from_pool_divergence * to_pool_divergence,
        rel=tolerance,
    )


@pytest.mark.parametrize(("count", "tolerance"), [(1, 1e-7), (3, 0.01)])
def test_corrected_identity_21_matches_quadrature_and_known_errors_minimize_it(count, tolerance, rng):
    beliefs, log_densities = create_scalar_beliefs(count, rng)
    truth = create_overlapping_mixture(count, 1, rng)
    errors = np.array([divergences.symmetric_kl(truth, p) for p in beliefs])
    log_truth = LINE.compute_log_density(truth)

    def compute_expected(weights):
        product, mean = (LINE.compute_alpha_mixture(log_densities, weights, alpha) for alpha in (0, 1))
        return (
            LINE.compute_divergence(log_truth, product)
            + LINE.compute_divergence(mean, log_truth)
            - LINE.compute_divergence(mean, product)
        ) / 2

    weights = rng.dirichlet(np.ones(3))
    assert weights @ errors - weights @ compute_divergence_matrix(beliefs) @ weights / 2 == pytest.approx(
        compute_expected(weights), abs=tolerance
    )
    assert (
        compute_expected(fusion.symmetric_kl_weights(beliefs, errors))
        <= min(map(compute_expected, SIMPLEX_POINTS)) + tolerance
    )


@pytest.mark.parametrize("count", [2, 3, 5, 20])
def test_equidistant_beliefs_get_uniform_weights(count):
    beliefs = [gaussian(vertex, 1.0) for vertex in np.eye(count)]
    for rule in (fusion.symmetric_kl_weights, fusion.closed_form_weights, fusion.chernoff_weights):
        np.testing.assert_allclose(rule(beliefs), 1 / count, atol=1e-9)


def test_flat_maximum_gives_equal_weights():
    square = [gaussian(vertex, 1.0) for vertex in itertools.product([-1, 1], repeat=2)]
    np.testing.assert_allclose(fusion.symmetric_kl_weights(square), 0.25)


@pytest.mark.parametrize("components", [1, 3])
@pytest.mark.parametrize("count", range(3, 11))
def test_symmetric_kl_weights_reach_global_maximum(count, components, rng):
    for _ in range(3):
        beliefs = [create_random_mixture(components, 3, rng) for _ in range(count)]
        matrix = compute_divergence_matrix(beliefs)
        weights = fusion.symmetric_kl_weights(beliefs)
        assert weights.min() >= 0
        assert weights @ matrix @ weights == pytest.approx(maximize_exhaustively(matrix), rel=1e-9)


def test_local_search_equals_exhaustive_search(rng, monkeypatch):
    cases = [[create_overlapping_mixture(1, 4, rng, 0.2) for _ in range(14)] for _ in range(20)]
    local_search_weights = [fusion.symmetric_kl_weights(beliefs) for beliefs in cases]
    monkeypatch.setattr(quadratic, "_MAX_EXHAUSTIVE_COUNT", 14)
    np.testing.assert_allclose(
        local_search_weights, [fusion.symmetric_kl_weights(beliefs) for beliefs in cases], atol=1e-8
    )


def test_copies_share_one_weight():
    a = gaussian(0, 1)
    b = gaussian(1, 2)
    np.testing.assert_allclose(fusion.symmetric_kl_weights([a, b, b, b]), [1 / 2, 1 / 6, 1 / 6, 1 / 6])
    np.testing.assert_allclose(fusion.symmetric_kl_weights([b, b, b]), 1 / 3)


def test_closed_form_is_stationary_point_outside_simplex():
    obtuse = [gaussian(mean, 1.0) for mean in ([-2, 0], [2, 0], [0, 1])]
    weights = fusion.closed_form_weights(obtuse)
    np.testing.assert_allclose(weights, [1.25, 1.25, -1.5])
    circumcenter = [0, -1.5]
    np.testing.assert_allclose(fusion.exponential_mixture(obtuse, weights).mean(), circumcenter, atol=1e-12)


def test_closed_form_rejects_saddle_and_unnormalizable_pool():
    with pytest.raises(ValueError, match="not a maximum"):
        fusion.closed_form_weights([gaussian(0, variance) for variance in (1, 4, 16)])
    with pytest.raises(ValueError, match="cannot be normalized"):
        fusion.closed_form_weights([gaussian([-2, 0], 1), gaussian([2, 0], 1), gaussian([0, 0.3], [1, 0.4])])


@pytest.mark.parametrize(("count", "tolerance"), [(1, 1e-8), (3, 1e-3)])
def test_chernoff_weights_minimize_normalizer(count, tolerance, rng):
    for _ in range(3):
        beliefs, log_densities = create_scalar_beliefs(count, rng)
        minimum = min(LINE.compute_log_mass(weights @ log_densities) for weights in SIMPLEX_POINTS)
        assert LINE.compute_log_mass(fusion.chernoff_weights(beliefs) @ log_densities) <= minimum + tolerance


def test_chernoff_weights_of_distant_gaussians_are_proportional_to_sd():
    np.testing.assert_allclose(
        fusion.chernoff_weights([gaussian(0, 1), gaussian(1e4, 9)]), [0.25, 0.75], atol=1e-5
    )


@pytest.mark.parametrize("alpha", [0.2, 0.6])
@pytest.mark.parametrize("count", [1, 3])
def test_alpha_rules_maximize_equations_16_and_17(alpha, count, rng):
    beliefs, log_densities = create_scalar_beliefs(count, rng)
    pairwise_terms = np.array(
        [[LINE.compute_symmetric_divergence(p, q, alpha) for q in log_densities] for p in log_densities]
    )

    def compute_pool_objective(weights):
        pool = LINE.compute_alpha_mixture(log_densities, weights, alpha)
        return weights @ [LINE.compute_symmetric_divergence(pool, p, alpha) for p in log_densities]

    for pairwise, objective in (
        (True, lambda weights: weights @ pairwise_terms @ weights),
        (False, compute_pool_objective),
    ):
        assert objective(fusion.alpha_weights(beliefs, alpha, pairwise)) >= 0.999 * max(
            map(objective, SIMPLEX_POINTS)
        )


def test_supervised_weights_maximize_likelihood_of_known_states(rng):
    states = rng.normal(size=30)
    variances = np.array([1.0, 0.5, 2.0])
    means = states[:, None] + rng.normal(size=(30, 3)) * [1.0, 2.0, 1.0]

    def compute_loss(weights):
        precision = weights @ (1 / variances)
        return np.mean(precision * (states - means @ (weights / variances) / precision) ** 2) - np.log(
            precision
        )

    cases = [[gaussian(*moments) for moments in zip(row, variances, strict=True)] for row in means]
    optimum = minimize(
        lambda unnormalized: compute_loss(unnormalized / unnormalized.sum()),
        np.ones(3),
        bounds=[(1e-9, 1)] * 3,
        tol=1e-14,
    ).x
    np.testing.assert_allclose(fusion.supervised_weights(cases, states), optimum / optimum.sum(), atol=1e-4)


@pytest.mark.parametrize(("criterion", "size"), [("determinant", np.linalg.det), ("trace", np.trace)])
def test_covariance_intersection_minimizes_criterion(criterion, size, rng):
    beliefs = [create_overlapping_mixture(2, 3, rng, 0.1) for _ in range(3)]
    precisions = np.linalg.inv([p.cov() for p in beliefs])
    weights = fusion.covariance_intersection_weights(beliefs, criterion)
    actual, *others = (
        size(np.linalg.inv(np.tensordot(point, precisions, 1))) for point in (weights, *SIMPLEX_POINTS)
    )
    assert actual <= min(others) * (1 + 1e-9)


def test_fixed_and_user_weights_are_normalized_over_majority():
    beliefs = [gaussian(0, 1), gaussian(50, 1), gaussian(1, 3)]
    np.testing.assert_allclose(gt.fuse(beliefs, [1, 5, 3]).weights, [0.25, 0, 0.75])
    np.testing.assert_allclose(
        gt.fuse(beliefs, lambda majority: [p.cov().item() for p in majority]).weights, [0.25, 0, 0.75]
    )
    np.testing.assert_allclose(gt.fuse(beliefs, fusion.KnownErrors([0.1, 0, 9])).weights, [1, 0, 0])
