"""The grid filter and smoother equal closed forms and direct quadrature, or raise an error."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gmtrack as gt
from gmtrack.baselines import GridFilter, lattice
from tests.fusion.helpers import assert_corrupt_checkpoint_is_rejected
from tests.support import simulate_rows

Mixture = gt.GaussianMixture
SKEWED = Mixture([0.8, 0.2], [0, 3], [1, 9])
LINEAR_MODELS = {
    "noise far narrower than a cell": (
        Mixture.gaussian([1, 0], 1),
        gt.motion.ConstantVelocity(1, 0.01),
        0.1,
        0.01 * np.arange(1, 13),
    ),
    "mixtures": (
        Mixture([1, 1], [[-4, 0], [4, 1]], [np.eye(2)] * 2),
        gt.motion.ConstantVelocity(1, [0.1, 3], [0.9, 0.1]),
        SKEWED,
        [0, 1, 2.5],
    ),
    "intervals of several steps": (
        Mixture.gaussian(0, 4),
        gt.motion.Linear([[-0.5]], SKEWED),
        0.01,
        [2, 3, 5],
    ),
    "times equal up to rounding": (
        Mixture.gaussian(0, 1),
        gt.motion.Linear([[0.9]], 1.0, dt=0.1),
        1.0,
        [0.1, 0.2, 0.3, 3 * 0.1],
    ),
    "no process noise": (Mixture.gaussian(6e6, 1), gt.motion.RandomWalk(1, 0), 4.0, [1, 2, 3]),
}


@pytest.mark.parametrize("name", LINEAR_MODELS)
@pytest.mark.parametrize("smooth", [False, True])
def test_linear_models_equal_exact_gaussian_sum(name, smooth, rng):
    prior, motion, noise, times = LINEAR_MODELS[name]
    sensors = {"meter": gt.sensors.Position(noise)}
    _, rows = simulate_rows(prior, motion, sensors, times, rng)
    exact = gt.GaussianSumFilter(prior, motion, sensors, None)
    track = exact.smooth(rows) if smooth else exact.run(rows)
    f = GridFilter(prior, motion, sensors)
    for grid, belief in zip(f.densities(rows, smooth), track.beliefs, strict=True):
        assert grid.kl(belief) == pytest.approx(0, abs=1e-5)
    if not smooth:
        assert_allclose(f.run(rows).log_likelihoods, track.log_likelihoods, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_growth_model_equals_dense_fixed_grid(seed):
    scenario = gt.load_scenario("growth").with_values({"simulation.steps": 6})
    rows = list(scenario.simulate(seed))
    x = np.linspace(-45, 45, 1501)
    filtered = [stats.norm.pdf(x, scale=5**0.5)]
    kernels = []
    for k, _, z in rows:
        propagated = x / 2 + 25 * x / (1 + x**2) + 8 * np.cos(1.2 * k)
        kernels.append(np.exp(-((x - propagated[:, None]) ** 2) / 20 - (z - x**2 / 20) ** 2 / 2))
        filtered.append(filtered[-1] @ kernels[-1])
    betas = [np.ones(len(x))]
    for kernel in kernels[:0:-1]:
        betas.insert(0, kernel @ betas[0])
    f = GridFilter(Mixture.gaussian(0, 5), scenario.motion, scenario.sensors)
    for track, factors in ((f.smooth(rows), np.array(betas)), (f.run(rows), 1)):
        masses = np.array(filtered[1:]) * factors
        masses /= masses.sum(axis=1, keepdims=True)
        assert_allclose(track.means[:, 0], masses @ x, atol=1e-4)
        assert_allclose(track.covariances[:, 0, 0], masses @ x**2 - (masses @ x) ** 2, rtol=1e-3)


def test_noiseless_pendulum_equals_propagated_prior():
    scenario = gt.load_scenario("pendulum").with_values({"motion.q": 0, "simulation.steps": 30})
    rows = list(scenario.simulate())
    angle, rate = np.meshgrid(np.linspace(-7, 7, 561), np.linspace(-7, 7, 141))
    log_weights = -(angle**2 + rate**2) / 2
    for _, _, z in rows:
        angle, rate = angle + 0.01 * rate, rate - 0.0981 * np.sin(angle)
        log_weights -= (z - np.sin(angle)) ** 2 / 0.2
    states = [angle.ravel(), rate.ravel()]
    mean, covariance = (
        GridFilter(Mixture.gaussian([0, 0], 1), scenario.motion, scenario.sensors)
        .densities(rows)[-1]
        .moments()
    )
    assert_allclose(mean, np.average(states, axis=1, weights=np.exp(log_weights).ravel()), atol=1e-5)
    assert_allclose(covariance, np.cov(states, aweights=np.exp(log_weights).ravel(), ddof=0), atol=1e-4)


@pytest.mark.parametrize("z", [6.0, 7.0, 8.0, 10.0, 50.0])
@pytest.mark.parametrize("measurement_count", [1, 40])
def test_tail_measurement_is_accurate_or_rejected(z, measurement_count, monkeypatch):
    monkeypatch.setattr(lattice, "MAX_POINTS", 20_000)
    sensors = {"meter": gt.sensors.Position(measurement_count)}
    f = GridFilter(Mixture.gaussian(0, 1), gt.motion.RandomWalk(1, 0), sensors)
    try:
        track = f.run([(time, "meter", z) for time in range(measurement_count)])
    except ValueError as error:
        assert z > 6 and "the grid" in str(error)  # noqa: PT017, PT018
    else:
        assert track.means[-1, 0] == pytest.approx(z / 2, abs=0.01)


@pytest.mark.parametrize(
    ("prior", "motion", "message"),
    [
        (Mixture.gaussian(np.zeros(4), 1), gt.motion.ConstantVelocity(2, 1), "one or two states"),
        (Mixture.gaussian(0, 1, angles=[0]), gt.motion.RandomWalk(1, 1), "no angle"),
        (Mixture.gaussian(0, 0), gt.motion.RandomWalk(1, 1), "singular"),
        (Mixture([1, 1], [0, 0], [1e-8, 1e8]), gt.motion.RandomWalk(1, 1), "past the limit"),
    ],
)
def test_unsupported_model_is_rejected(prior, motion, message):
    with pytest.raises(ValueError, match=message):
        GridFilter(prior, motion, {})


@pytest.fixture
def grid_filter():
    return GridFilter(Mixture.gaussian(0, 1), gt.motion.RandomWalk(1, 1), {"a": gt.sensors.Position(1)})


@pytest.mark.parametrize(
    ("method", "options", "total_count"),
    [("densities", {}, 3), ("densities", {"smooth": True}, 6), ("smooth", {}, 6)],
)
def test_progress_reports_every_step(grid_filter, method, options, total_count, capsys):
    run = partial(getattr(grid_filter, method), [(time, "a", 1.0) for time in (1, 2, 3)], **options)
    calls = []
    run(progress=lambda *counts: calls.append(counts))
    assert calls == [(done_count, total_count) for done_count in range(1, total_count + 1)]
    assert not capsys.readouterr().err
    run(progress=True)
    assert f"{total_count}/{total_count}" in capsys.readouterr().err


def test_grid_repr_shows_size_and_moments(grid_filter):
    (grid,) = grid_filter.densities([(1, "a", 3.0)])
    assert repr(grid) == f"<Grid: {grid.density.size} points, mean [2.], sd [0.8165]>"


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["grid"], {}, "not a saved filter .*low"),
        (["grid", "low"], [0, 0], "must have length 1"),
        (["grid", "spacing"], [-0.1], "positive spacing"),
        (["grid", "spacing"], [7], "density must integrate to 1"),
        (["grid", "density"], [1.0], r"1-D grid with margins, got shape \(1,\)"),
        (["grid", "density"], [[1.0] * 20] * 20, "1-D grid"),
        (["grid", "density"], [0.0] * 20, "integrate to 1, got 0"),
        (["grid", "density", 5], float("nan"), "density must be finite"),
    ],
)
def test_corrupt_checkpoint_is_rejected_and_filter_is_unchanged(grid_filter, keys, value, message, tmp_path):
    grid_filter.step(1, {"a": 1.0})
    assert_corrupt_checkpoint_is_rejected(grid_filter, tmp_path, keys, value, message)
