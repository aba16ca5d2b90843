"""Truncation against closed forms and grids."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gmtrack as gt
from gmtrack import motion, sensors

G = gt.GaussianMixture
STATIC = motion.RandomWalk(1, 0)


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(
    ("low", "high"), [(0, np.inf), (-np.inf, -1), (-0.5, 2), (4, 4.5), (30, np.inf), (-4, 9)]
)
def test_gaussian_matches_truncated_normal_moments(low, high, split):
    belief = gt.GaussianSumFilter(G.gaussian(0, 1), STATIC.with_bounds([low], [high]), {}, split=split).step(
        1
    )
    assert (belief.mean()[0], belief.cov()[0, 0]) == pytest.approx(stats.truncnorm.stats(low, high), rel=1e-6)


def test_diffuse_prior_becomes_uniform():
    belief = gt.GaussianSumFilter(G.gaussian(0, 1e16), STATIC.with_bounds({"x": 0}, {"X": 1}), {}).step(1)
    assert (belief.mean()[0], belief.cov()[0, 0]) == pytest.approx((0.5, 1 / 12), rel=1e-6)


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
@pytest.mark.parametrize(
    ("A", "lower", "upper", "tolerance"),
    [([[1, 2]], [-1], [1.5], 1e-3), ([[1, 0], [0, 1], [1, 1]], [0, 0, -np.inf], [np.inf, np.inf, 3], 0.02)],
)
def test_planar_mixture_matches_grid(filter_type, A, lower, upper, tolerance):
    prior = G([0.4, 0.6], [[0, 1], [2, -0.5]], [[[1, 0.6], [0.6, 1]], [[2, -0.3], [-0.3, 0.5]]])
    model = motion.RandomWalk(2, 0).with_bounds(lower, upper, A)
    belief = filter_type(prior, model, {"a": sensors.Linear([1, -1], 4)}, gt.reducers.CTD(16)).step(
        1, {"a": 0.5}
    )
    axis = np.arange(-7, 7, 0.02) + 0.01
    points = np.stack(np.meshgrid(axis, axis + 0.003), axis=-1).reshape(-1, 2)
    points = points[((points @ np.transpose(A) > lower) & (points @ np.transpose(A) < upper)).all(axis=1)]
    weights = prior.pdf(points) * stats.norm.pdf(points @ [1, -1], 0.5, 2)
    assert_allclose(belief.mean(), np.average(points, 0, weights), atol=5 * tolerance)
    assert_allclose(belief.cov(), np.cov(points.T, aweights=weights), atol=5 * tolerance)


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("mean", [(0, 0), (-3, 2), (-10, 0)])
def test_acute_corner_matches_grid(mean, split):
    """Truncating to one side and then to the other leaves the mean far outside the first."""
    wedge = motion.RandomWalk(2, 0).with_bounds([0, 0], A=[[0.1, 1], [0.1, -1]])
    belief = gt.GaussianSumFilter(G.gaussian(mean, 1), wedge, {}, split=split).step(1)
    x, lateral = np.meshgrid(np.linspace(0, 6, 1200), np.linspace(-0.99, 0.99, 100))
    points = np.column_stack([x.ravel(), (0.1 * x * lateral).ravel()])
    weights = x.ravel() * stats.multivariate_normal.pdf(points, mean)
    sds = np.sqrt(np.cov(points.T, aweights=weights).diagonal())
    assert_allclose((belief.mean() - np.average(points, 0, weights)) / sds, 0, atol=0.02)
    assert_allclose(np.sqrt(belief.cov().diagonal()), sds, rtol=0.04)


def test_diffuse_prior_is_uniform_on_parallelogram():
    A = np.array([[1.0, 1.0], [1.0, -2.0]])
    box = motion.RandomWalk(2, 0).with_bounds([0, 5], [1, 8], A)
    belief = gt.GaussianSumFilter(G.gaussian([0, 0], 1e16), box, {}).step(1)
    assert_allclose(A @ belief.mean(), [0.5, 6.5], rtol=1e-5)
    assert_allclose(A @ belief.cov() @ A.T, np.diag([1, 9]) / 12, atol=1e-5)


def test_log_likelihood_matches_truncated_prior():
    f = gt.GaussianSumFilter(G.gaussian(0, 1), STATIC.with_bounds([0]), {"a": sensors.Position(1)})
    f.step(1, {"a": -2})
    density, _ = integrate.quad(lambda x: stats.halfnorm.pdf(x) * stats.norm.pdf(-2, x), 0, 10)
    assert f.log_likelihood == pytest.approx(np.log(density))


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
def test_smoothed_means_respect_bounds(filter_type):
    """The least-squares line starts at −4. With no process noise, a 2-D grid gives the posterior."""
    times = np.arange(1, 21)
    zs = 2 * np.maximum(times - 5.0, 0)
    linear_motion = motion.ConstantVelocity(1, 0).with_bounds({"x": 0})
    track = filter_type(G.gaussian([1, 0], [4, 1]), linear_motion, {"a": sensors.Position(1)}).smooth(
        gt.Dataset.from_arrays(times, {"a": zs})
    )
    first_position, speed = (
        grid.ravel() for grid in np.meshgrid(np.arange(0.005, 3, 0.01), np.arange(0, 2, 0.005))
    )
    paths = first_position[:, None] + np.outer(speed, times - 1)
    squares = (first_position - speed - 1) ** 2 / 4 + speed**2 + ((paths - zs) ** 2).sum(axis=1)
    assert track.means[:, 0].min() > 0
    assert track.means[0, 0] == pytest.approx(np.average(first_position, 0, np.exp(-squares / 2)), abs=0.05)


def run_grid_filter(q, zs):
    x = np.arange(0.0025, 6, 0.005)
    transition_kernel = np.exp(-0.5 * (x[:, None] - x) ** 2 / max(q, 1e-12))
    density = stats.norm.pdf(x, 0.5, np.sqrt(1 + q))
    for z in zs:
        density = density * stats.norm.pdf(z, x)
        density /= density.sum()
        yield density @ x, np.sqrt(density @ x**2 - (density @ x) ** 2)
        density = transition_kernel @ density


@pytest.mark.parametrize(("q", "tolerance"), [(0, 0.12), (0.01, 0.25), (0.1, 0.12)])
def test_mean_at_bound_does_not_drift(q, tolerance, rng):
    """One Gaussian for each truncated one ends over one sd from the grid's mean when q is 0."""
    model = motion.RandomWalk(1, q).with_bounds(lower=[0])
    max_errors = []
    for zs in rng.normal(0.1, 1, (4, 60)):
        f = gt.GaussianSumFilter(G.gaussian(0.5, 1), model, {"a": sensors.Position(1)})
        means, sds = np.transpose(list(run_grid_filter(q, zs)))
        track = f.run(gt.Dataset.from_arrays(np.arange(1, 61), {"a": zs}))
        max_errors.append(np.abs((track.means[:, 0] - means) / sds).max())
    assert np.mean(max_errors) < tolerance


def test_bounds_work_with_batches_error_states_switching_and_smoothing(rng):
    modes = motion.Switching([motion.RandomWalk(1, 0.01), motion.RandomWalk(1, 0.1)], [[0.9, 0.1]] * 2)
    biased_sensors = {"a": sensors.Position(1).with_errors(bias=gt.Unknown(0.1))}
    f = gt.GaussianSumFilter(G.gaussian(0, 1), modes.with_bounds(lower={"x": 0}), biased_sensors)
    logs = [gt.Dataset.from_arrays(np.arange(1, 11), {"a": rng.normal(mean, 1, 10)}) for mean in (-1, 40)]
    tracks = f.run_many(logs)
    assert tracks[0].means[:, 0].min() > 0
    assert f.smooth(logs[0]).means[:, 0].min() > 0
    assert_allclose(tracks[0].means, f.run(logs[0]).means)


def test_distant_bound_has_no_effect():
    rows = [(t, "a", np.sin(t)) for t in range(1, 9)]
    walk = motion.RandomWalk(1, 1)
    unbounded, bounded = (
        gt.GaussianSumFilter(G.gaussian(0, 1), model, {"a": sensors.Position(1)}).run(rows)
        for model in (walk, walk.with_bounds([-50], [50]))
    )
    assert_allclose(bounded.covariances, unbounded.covariances, rtol=1e-14)


def test_zero_variance_state_may_lie_on_bound():
    prior = G([1, 1, 1], [-1, 0, 2], [0, 0, 0])
    assert gt.GaussianSumFilter(prior, STATIC.with_bounds([0]), {}).step(1).mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: STATIC.with_bounds(), "needs a finite limit .* lower=None"),
        (lambda: STATIC.with_bounds([1], [1]), "must be below upper"),
        (lambda: STATIC.with_bounds([0, 0]), "lower must have 1 values"),
        (lambda: STATIC.with_bounds({"y": 0}), "unknown state 'y'"),
        (lambda: STATIC.with_bounds([0], A=[[1, 1]]), "A has 2 columns"),
        (lambda: motion.Unicycle(1, 1).with_bounds({"heading": 0}), "an angle wraps"),
        (
            lambda: motion.Switching([STATIC, STATIC.with_bounds([0])], np.eye(2)),
            "the Switching motion itself",
        ),
        (lambda: gt.baselines.EKF(G.gaussian(0, 1), STATIC.with_bounds([0]), {}), "does not support"),
        (
            lambda: gt.GaussianSumFilter(G.gaussian(-1, 0), STATIC.with_bounds([0]), {}).step(1),
            "wholly outside",
        ),
        (
            lambda: gt.GaussianSumFilter(
                G.gaussian(0, 1), STATIC.with_bounds([1]).with_bounds(None, [0]), {}
            ).step(1),
            "wholly outside",
        ),
    ],
)
def test_invalid_bounds_are_rejected(action, message):
    with pytest.raises(ValueError, match=message):
        action()
