"""ISE, Cauchy–Schwarz, CTD and the errors in moments."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import xlogy

import gmtrack as gt
from gmtrack.divergences import cauchy_schwarz, ctd, ise, moment_errors
from tests.reducers.textbook import COSTS, compute_cost_matrix
from tests.support import create_random_mixture

DIVERGENCES = [ise, cauchy_schwarz, ctd, moment_errors]


def scale_mixture(p, scale):
    return gt.GaussianMixture(p.weights, p.means * scale, p.covariances * scale**2)


@pytest.mark.parametrize("dim", [1, 2])
def test_closed_forms_agree_with_quadrature(dim, rng):
    p = create_random_mixture(5, dim, rng)
    q = create_random_mixture(3, dim, rng)
    axis, step = np.linspace(-25, 25, 301, retstep=True)
    grid = np.stack(np.meshgrid(*[axis] * dim), axis=-1)
    a = p.pdf(grid).ravel() * step ** (dim / 2)
    b = q.pdf(grid).ravel() * step ** (dim / 2)
    assert ise(p, q) == pytest.approx((a - b) @ (a - b), rel=1e-9)
    assert ise(q, p, normalized=True) == pytest.approx((a - b) @ (a - b) / (a @ a + b @ b), rel=1e-9)
    assert cauchy_schwarz(p, q) == pytest.approx(-np.log(a @ b / np.sqrt((a @ a) * (b @ b))), rel=1e-9)
    assert ise(p, p) == cauchy_schwarz(p, p) == 0


def test_extreme_units_and_distances_neither_underflow_nor_overflow(rng):
    p = create_random_mixture(4, 60, rng)
    q = create_random_mixture(3, 60, rng)
    for scale in (1e-8, 1e8):
        assert cauchy_schwarz(scale_mixture(p, scale), scale_mixture(q, scale)) == pytest.approx(
            cauchy_schwarz(p, q)
        )
        assert ise(scale_mixture(p, scale), scale_mixture(q, scale), normalized=True) == pytest.approx(1)
    assert cauchy_schwarz(*(gt.GaussianMixture.gaussian(m, 1) for m in (0, 1000))) == pytest.approx(250_000)


def test_singular_mixtures_are_compared_in_their_common_subspace():
    line = [gt.GaussianMixture.gaussian(m, v) for m, v in [(0, 1), (1, 2)]]
    plane = [gt.GaussianMixture.gaussian([m, 7], [v, 0]) for m, v in [(0, 1), (1, 2)]]
    for divergence in (cauchy_schwarz, ctd, moment_errors, lambda p, q: ise(p, q, normalized=True)):
        assert divergence(*plane) == pytest.approx(divergence(*line), rel=1e-6)


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_angles_are_compared_across_branch_cut(divergence):
    near_zero, near_pi = (
        [gt.GaussianMixture.gaussian(m, 0.01, angles=[0]) for m in means]
        for means in [(-0.1, 0.1), (np.pi - 0.1, 0.1 - np.pi)]
    )
    assert divergence(*near_pi) == pytest.approx(divergence(*near_zero))


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_invalid_arguments_are_rejected(divergence, rng):
    with pytest.raises(ValueError, match="q must have dimension 2"):
        divergence(create_random_mixture(2, 2, rng), create_random_mixture(2, 3, rng))
    with pytest.raises(ValueError, match="p must be a GaussianMixture"):
        divergence(None, create_random_mixture(2, 3, rng))


def test_moment_errors_are_relative_to_the_first_mixture():
    p = gt.GaussianMixture.gaussian([0, 0], [4, 100])
    q = gt.GaussianMixture.gaussian([6, 40], [5, 50])
    assert moment_errors(p, q) == pytest.approx((5, 0.5))


@pytest.mark.parametrize("cost", COSTS)
def test_exact_ctd_equals_the_linear_program(cost, rng):
    p = create_random_mixture(6, 3, rng)
    q = create_random_mixture(4, 3, rng)
    marginals = np.vstack([np.kron(np.eye(6), np.ones(4)), np.kron(np.ones(6), np.eye(4))])
    solution = linprog(
        compute_cost_matrix(cost, p, q).ravel(), A_eq=marginals, b_eq=np.r_[p.weights, q.weights]
    )
    assert ctd(p, q, cost) == pytest.approx(solution.fun, rel=1e-9)


@pytest.mark.parametrize("cost", COSTS)
def test_entropic_ctd_equals_sinkhorns_iteration(cost, rng):
    p = create_random_mixture(6, 2, rng)
    q = create_random_mixture(4, 2, rng)
    costs = compute_cost_matrix(cost, p, q)
    reg = 0.1 * np.ptp(costs)
    plan = np.exp(-costs / reg)
    for _ in range(2000):
        plan *= q.weights / plan.sum(axis=0)
        plan *= (p.weights / plan.sum(axis=1))[:, None]
    expected = (plan * costs + reg * (xlogy(plan, plan) - plan)).sum()
    assert ctd(p, q, cost, reg) == pytest.approx(expected, rel=1e-8)


def test_entropic_ctd_converges_to_exact_ctd_for_extreme_weights(rng):
    for power in (1, 5, 60):
        p, q = (create_random_mixture(count, 2, rng) for count in (40, 15))
        q = gt.GaussianMixture(q.weights**power * (np.arange(15) > 0), q.means, q.covariances)
        for reg in (1e-12, 1e-4, 0.1):
            assert 0.99 <= (ctd(p, q) - ctd(p, q, reg=reg)) / reg <= 1 + np.log(40 * 15)


@pytest.mark.parametrize("reg", [0.0, 0.2])
def test_ctd_equals_objective_of_converged_reduction(reg, rng):
    p = create_random_mixture(25, 2, rng)
    fit = gt.reducers.CTD(5, reg=reg, tolerance=1e-12, max_iterations=1000).fit(p)
    assert ctd(p, fit.mixture, reg=reg) == pytest.approx(fit.objectives[-1], abs=1e-8)


def test_user_cost_needs_only_matrix_method():
    class Distance:
        def matrix(self, source, centers):
            return np.abs(source.means - centers.means.T)

    p = gt.GaussianMixture([1, 1], [0, 4], [1, 1])
    q = gt.GaussianMixture([1, 3], [0, 5], [1, 1])
    assert ctd(p, q, Distance()) == pytest.approx(0.25 * 5 + 0.5 * 1)
