"""CTD reduction under every cost."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax, xlogy

import gmtrack as gt
from gmtrack.reducers import CTD
from tests.reducers import textbook
from tests.reducers.textbook import (
    COSTS,
    assert_same_components,
    compute_cost_matrix,
    create_mixture,
    get_components,
)
from tests.support import create_random_mixture

REGS = {"kl": 0.3, "ise": 2e-3, "cs": 0.2, "w2": 1.0, "mkl": 1.0}
SETTINGS = [(cost, reg) for cost in COSTS for reg in (0.0, REGS[cost])]


class TextbookKL:
    def matrix(self, source, centers):
        return compute_cost_matrix("kl", source, centers)

    def barycenters(self, source, plan, centers):
        clusters = (zip(column, source.means, source.covariances, strict=True) for column in plan.T)
        return create_mixture([textbook.merge_by_moments(*cluster) for cluster in clusters])


@pytest.mark.parametrize("factor", [0.0, 1e-6, 0.1, 1.0, 100.0])
@pytest.mark.parametrize("cost", COSTS)
def test_objective_is_non_increasing(cost, factor, rng):
    for dim in (1, 2, 4):
        reducer = CTD(
            5, cost, factor * REGS[cost], start=gt.reducers.Prune(5), tolerance=0, max_iterations=15
        )
        objectives = reducer.fit(create_random_mixture(30, dim, rng)).objectives
        assert len(objectives) > 1
        assert (np.diff(objectives) <= 1e-12 * np.abs(objectives).max()).all()


@pytest.mark.parametrize(("cost", "reg"), SETTINGS)
def test_fit_plan_and_objective_match_its_mixture(cost, reg, rng):
    p = create_random_mixture(20, 2, rng)
    p = gt.GaussianMixture(p.weights * (np.arange(20) % 7 > 0), p.means, p.covariances)
    for order in (4, 25):
        fit = CTD(order, cost, reg).fit(p)
        assert fit.converged
        assert_same_components(fit.mixture, CTD(order, cost, reg)(p))
        np.testing.assert_allclose(fit.plan.sum(axis=1), p.weights, 1e-12)
        np.testing.assert_allclose(fit.plan.sum(axis=0), fit.mixture.weights, 1e-12)
        entropy = (fit.plan - xlogy(fit.plan, fit.plan)).sum()
        expected = (fit.plan * compute_cost_matrix(cost, p, fit.mixture)).sum() - reg * entropy
        assert fit.objectives[-1] == pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize(("cost", "reg"), SETTINGS)
def test_converged_plan_is_optimal_for_its_centers(cost, reg, rng):
    p = create_random_mixture(20, 2, rng)
    fit = CTD(3, cost, reg, tolerance=1e-11, max_iterations=2000).fit(p)
    fractions = softmax(-compute_cost_matrix(cost, p, fit.mixture) / (reg or 1e-12), axis=1)
    np.testing.assert_allclose(fit.plan, p.weights[:, None] * fractions, atol=1e-5)


@pytest.mark.parametrize(("cost", "reg"), SETTINGS)
def test_barycenters_match_scipy_minimize(cost, reg, rng):
    p = create_random_mixture(8, 2, rng)
    fit = CTD(2, cost, reg).fit(p)
    for column, center in zip(fit.plan.T, get_components(fit.mixture), strict=True):

        def create_component(x, weight=center[0]):
            root = np.array([[np.exp(x[2]), 0], [x[3], np.exp(x[4])]])
            return weight, x[:2], root @ root.T

        def compute_total_cost(x, column=column):
            return sum(
                w * COSTS[cost](component, create_component(x))
                for w, component in zip(column, get_components(p), strict=True)
                if w
            )

        best = minimize(
            compute_total_cost, [*center[1] + 0.3, 0.3, 0, 0.3], method="BFGS", options={"gtol": 1e-8}
        )
        assert_same_components(create_mixture([center]), create_mixture([create_component(best.x)]), 1e-3)


def test_single_kernel_path_matches_fit(rng):
    for component_count, order, dim in [
        (32, 8, 2),
        (64, 8, 4),
        (400, 12, 3),
        (50, 1, 2),
        (9, 8, 1),
        (200, 4, 1),
    ] * 4:
        p = create_random_mixture(component_count, dim, rng)
        assert_same_components(CTD(order)(p), CTD(order).fit(p).mixture)


def test_large_mixture_result_is_independent_of_block_assignment(rng):
    p = create_random_mixture(3000, 3, rng)
    indices = rng.permutation(3000)
    shuffled = gt.GaussianMixture(p.weights[indices], p.means[indices], p.covariances[indices])
    np.testing.assert_allclose(CTD(20)(shuffled).means, CTD(20)(p).means, atol=1e-10)
    np.testing.assert_allclose(CTD(20).fit(p).mixture.means, CTD(20)(p).means, atol=1e-10)


def test_duplicates_reduce_to_distinct_components():
    p = gt.GaussianMixture(np.ones(30_000), np.arange(30_000) % 3, np.ones(30_000))
    reduced = CTD(8)(p)
    assert sorted(reduced.means[:, 0]) == [0, 1, 2]
    np.testing.assert_allclose(reduced.weights, 1 / 3)


@pytest.mark.parametrize("dim", [2, 7])
def test_heavy_neighbors_merge_before_light_outliers(dim, rng):
    means = np.vstack([0.01 * rng.normal(size=(6, dim)), 100.0 * np.outer([1, -1, 2], np.ones(dim))])
    p = gt.GaussianMixture([9, 8, 7, 6, 5, 4, 0.3, 0.2, 0.1], means, np.tile(np.eye(dim), (9, 1, 1)))
    reduced = CTD(4)(p)
    np.testing.assert_allclose(np.sort(reduced.weights), np.array([0.1, 0.2, 0.3, 39]) / 39.6)
    np.testing.assert_allclose(np.sort(reduced.means[:, 0]), [-100, 0, 100, 200], atol=0.03)


@pytest.mark.parametrize(
    ("component_count", "order", "dim"),
    [(32, 8, 2), (64, 8, 4), (128, 16, 6), (400, 12, 4), (32, 8, 9), (64, 8, 12)],
)
def test_kl_objective_is_within_one_percent_of_runnalls(component_count, order, dim, rng):
    def compute_objective(p, q):
        inverses = np.linalg.inv(q.covariances)
        deltas = p.means[:, None] - q.means
        log_det_ratios = np.linalg.slogdet(q.covariances)[1] - np.linalg.slogdet(p.covariances)[1][:, None]
        second_moments = p.covariances[:, None] + deltas[..., None] * deltas[..., None, :]
        return (
            0.5
            * p.weights
            @ (np.einsum("mij,nmij->nm", inverses, second_moments) + log_det_ratios - dim).min(axis=1)
        )

    mixtures = [create_random_mixture(component_count, dim, rng) for _ in range(30)]
    ratios = [
        compute_objective(p, CTD(order)(p)) / compute_objective(p, gt.reducers.Runnalls(order)(p))
        for p in mixtures
    ]
    assert np.mean(ratios) <= 1.01


@pytest.mark.parametrize(("cost", "reg"), SETTINGS)
def test_empty_clusters_are_refilled(cost, reg, rng):
    p = create_random_mixture(20, 2, rng)
    start = gt.GaussianMixture(np.ones(4), [[0, 0], [500, 0], [0, 500], [500, 500]], [np.eye(2)] * 4)
    fit = CTD(4, cost, reg, start=start).fit(p)
    assert len(fit.mixture) == 4
    assert fit.mixture.weights.min() > 1e-4
    assert np.abs(fit.mixture.means).max() < 20


def test_refilling_does_not_increase_mkl_objective(rng):
    for _ in range(20):
        fit = CTD(6, "mkl", pseudo_samples=0.05).fit(create_random_mixture(20, 2, rng))
        assert len(fit.mixture) == 6
        assert (np.diff(fit.objectives) <= 1e-12).all()


@pytest.mark.parametrize("reg", [0.0, 0.3])
def test_custom_kl_cost_matches_built_in(reg, rng):
    p = create_random_mixture(15, 2, rng)
    custom, built_in = (
        CTD(3, cost, reg, start=gt.reducers.Prune(3), tolerance=1e-3).fit(p) for cost in (TextbookKL(), "KL")
    )
    assert_same_components(custom.mixture, built_in.mixture)
    np.testing.assert_allclose(custom.objectives, built_in.objectives)


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("matrix", np.zeros((3, 15)), r"shape \(15, 3\)"),
        ("matrix", np.full((15, 3), np.nan), "finite"),
        ("barycenters", None, "must be a GaussianMixture"),
        ("barycenters", gt.GaussianMixture.gaussian([0, 0], 1), "3 components"),
        ("barycenters", gt.GaussianMixture.gaussian(0, 1), "dimension 2"),
    ],
)
def test_custom_cost_results_are_validated(method, result, message, rng):
    cost = TextbookKL()
    setattr(cost, method, lambda *_: result)
    with pytest.raises(ValueError, match=message):
        CTD(3, cost)(create_random_mixture(15, 2, rng))


def test_restarts_are_deterministic_and_do_not_increase_objective(rng):
    improvements = []
    for _ in range(10):
        p = create_random_mixture(30, 2, rng)
        restarted = CTD(5, "cs", restarts=8, seed=3)
        shuffled = create_mixture([get_components(p)[n] for n in rng.permutation(30)])
        assert_same_components(restarted(shuffled), restarted(p))
        improvements.append(CTD(5, "cs").fit(p).objectives[-1] - restarted.fit(p).objectives[-1])
    assert min(improvements) >= 0
    assert max(improvements) > 1e-3


def test_generator_seed_is_drawn_once_at_construction(rng):
    p = create_random_mixture(30, 2, rng)
    generator = np.random.default_rng(7)
    first, second = (CTD(5, "cs", restarts=8, seed=generator) for _ in range(2))
    assert first.seed != second.seed
    state = generator.bit_generator.state
    expected = first(p)._packed
    for seed in (np.random.default_rng(7), first.seed):
        np.testing.assert_array_equal(CTD(5, "cs", restarts=8, seed=seed)(p)._packed, expected)
    np.testing.assert_array_equal(first(p)._packed, expected)
    assert generator.bit_generator.state == state


def test_max_iterations_above_int64_runs_to_convergence(rng):
    p = create_random_mixture(200, 2, rng)
    expected = CTD(5, tolerance=1e-9, max_iterations=1000)(p)
    assert_same_components(CTD(5, tolerance=1e-9, max_iterations=10**30)(p), expected)


def test_custom_start_follows_order_and_angles(rng):
    p = create_random_mixture(20, 2, rng)
    assert len(CTD(8, start=gt.reducers.West(8)).with_order(3)(p)) == 3
    angular = gt.GaussianMixture(np.ones(4), [2.9, 3.0, -3.0, -2.9], np.full(4, 1e-3), angles=[0])
    q = CTD(2, start=gt.GaussianMixture([1, 1], [2.9, -2.9], [1, 1]), max_iterations=1)(angular)
    np.testing.assert_allclose(np.sort(q.means[:, 0] % (2 * np.pi)), [2.95, 2 * np.pi - 2.95])


def test_fit_rejects_intensity():
    with pytest.raises(ValueError, match=r"not an Intensity; fit its normalized\(\)"):
        CTD(1).fit(gt.Intensity([2, 3], [0, 1], [1, 1]))


def test_fit_is_not_converged_at_max_iterations(rng):
    fit = CTD(5, reg=0.5, tolerance=0, max_iterations=3).fit(create_random_mixture(30, 2, rng))
    assert not fit.converged
    assert len(fit.objectives) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"cost": "hellinger"},
        {"cost": len},
        {"reg": -1},
        {"reg": np.nan},
        {"start": 3},
        {"start": gt.reducers.Runnalls(5)},
        {"start": gt.GaussianMixture.gaussian(0, 1)},
        {"restarts": -1},
        {"seed": -1},
        {"seed": 1.5},
        {"tolerance": -1},
        {"max_iterations": 0},
        {"pseudo_samples": 0},
    ],
)
def test_invalid_option_error_names_option(options, rng):
    with pytest.raises(ValueError, match=next(iter(options))):
        CTD(3, **options)(create_random_mixture(10, 2, rng))
