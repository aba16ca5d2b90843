"""Splitting, smoothing and long runs, against grids and the truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack import inference
from gmtrack.mixture import MixtureBatch
from tests.support import compute_nees, create_glint_models, create_random_mixture, simulate_rows

G = gt.GaussianMixture
LINEARIZATIONS = ["extended", "unscented", "cubature"]


def test_splitting_preserves_moments_and_is_perpendicular_to_the_line_of_sight():
    prior = G.gaussian([100, 0, 1, 1], np.diag([400, 400, 1, 1]) + 0.5)
    method = inference.Linearization("extended", 4, 16)
    (components,) = inference.linearize(
        MixtureBatch.from_mixtures([prior]), gt.sensors.Range([0, 0], 4.0), method, np.full((1, 1, 1), 100.0)
    ).batch
    assert len(components) > 4
    assert_allclose(components.mean(), prior.mean(), atol=1e-10)
    assert_allclose(components.cov(), prior.cov(), atol=1e-10)
    assert (components.covariances[:, 1, 1] < 0.4 * components.covariances[:, 0, 0]).all()


@pytest.mark.parametrize("linearization", LINEARIZATIONS)
def test_range_update_of_a_wide_prior_matches_the_grid(linearization):
    prior, sensor = G.gaussian([20, 0], 400), gt.sensors.Range([0, 0], 1.0)
    grid = np.stack(np.meshgrid(*[np.linspace(-40, 40, 321)] * 2), axis=-1).reshape(-1, 2)
    exact = prior.pdf(grid) * np.exp(sensor.log_likelihood(grid, 30))

    def compute_total_variation(split):
        tracker = gt.GaussianSumFilter(
            prior,
            gt.motion.RandomWalk(2, 1),
            {"s": sensor},
            gt.reducers.CTD(32),
            linearization=linearization,
            split=split,
        )
        return np.abs(tracker.step(0, {"s": 30}).pdf(grid) / 16 - exact / exact.sum()).sum() / 2

    assert compute_total_variation(True) < 0.1
    assert compute_total_variation(False) > 0.4


@pytest.mark.parametrize("linearization", LINEARIZATIONS)
@pytest.mark.parametrize("prior_sd", [1e2, 1e5])
def test_filter_with_a_diffuse_prior_is_consistent_and_converges(linearization, prior_sd, rng):
    motion, sensors = gt.motion.ConstantVelocity(2, 0.1), {"s": gt.sensors.RangeBearing([0, 0], [1, 1e-4])}
    truth, rows = simulate_rows(G.gaussian([-80, 60, 1, 0], 1), motion, sensors, range(1, 16), rng)
    prior = G.gaussian([10, 10, 0, 0], [prior_sd**2, prior_sd**2, 4, 4])
    track = gt.GaussianSumFilter(prior, motion, sensors, linearization=linearization).run(rows)
    assert compute_nees(track, truth).mean() < 2
    assert np.hypot(*(track.means - truth)[-1, :2]) < 3


@pytest.mark.parametrize("reducer", ["ctd", "runnalls"])
def test_smoothing_glint_halves_the_error_and_is_consistent(reducer, rng):
    squared_errors, scores = np.zeros(2), []
    for _ in range(12):
        truth, rows = simulate_rows(*create_glint_models(), range(1, 101), rng)
        tracker = gt.GaussianSumFilter(*create_glint_models(), gt.reducers.create(reducer, 8))
        track, smoothed = tracker.run(rows), tracker.smooth(rows)
        squared_errors += [((result.means - truth)[:, :2] ** 2).sum() for result in (track, smoothed)]
        scores.append(compute_nees(smoothed, truth))
        assert smoothed.components_after.max() <= 8
    assert np.sqrt(squared_errors[1] / squared_errors[0]) < 0.5
    assert 0.8 < np.mean(scores) < 1.2


def test_smoother_handles_modes_clutter_angles_and_a_singular_prior(rng):
    mode_motions = [gt.motion.Linear([[1, 1], [0, 1]], [[0, 0], [0, q]], angles=[0]) for q in (1e-5, 1e-3)]
    motion, compass = (
        gt.motion.Switching(mode_motions, [[0.9, 0.1], [0.1, 0.9]]),
        gt.sensors.Linear([1, 0], 0.01, angles=[0]),
    )
    prior = G.gaussian([3, 0.5], 0)
    truth, rows = simulate_rows(prior, motion, {"s": compass}, range(1, 201), rng)
    scans = [(t, name, [*z, *rng.uniform(-np.pi, np.pi, 2)]) for t, name, z in rows]
    tracker = gt.GaussianSumFilter(prior, motion, {"s": gt.sensors.Cluttered(compass, 0.95, 1 / np.pi)})
    track, smoothed = tracker.run(scans), tracker.smooth(scans)
    errors = [np.angle(np.exp(1j * (result.means - truth)[:, 0])).std() for result in (track, smoothed)]
    assert errors[1] < 0.8 * errors[0] < 0.1
    assert_allclose(smoothed.mode_probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("linearization", LINEARIZATIONS)
@given(seed=st.integers(0, 2**32), scale=st.sampled_from([1e-6, 1.0, 1e6]), shift=st.sampled_from([0.0, 1e5]))
def test_step_is_invariant_to_component_order_origin_and_units(linearization, seed, scale, shift):
    rng = np.random.default_rng(seed)
    p = create_random_mixture(6, 4, rng)

    def step_in_frame(permutation, scale, shift):
        origin = np.array([shift, -shift, 0, 0])
        prior = G(
            p.weights[permutation],
            (p.means[permutation] + origin) * scale,
            p.covariances[permutation] * scale**2,
        )
        sensor = gt.sensors.RangeBearing((origin[:2] + np.array([20, 3])) * scale, [0.1 * scale**2, 1e-3])
        motion = gt.motion.ConstantVelocity(2, np.array([0.1, 1]) * scale**2, [3, 1])
        belief = gt.GaussianSumFilter(prior, motion, {"s": sensor}, linearization=linearization).step(
            1, {"s": [21 * scale, 3.1]}
        )
        return G(
            belief.weights, belief.means / scale - origin, belief.covariances / scale**2
        ), belief.weights.sum()

    (expected, _), (transformed, total) = (
        step_in_frame(np.arange(6), 1.0, 0.0),
        step_in_frame(rng.permutation(6), scale, shift),
    )
    assert total == pytest.approx(1)
    points = expected.sample(20, rng)
    assert_allclose(transformed.logpdf(points), expected.logpdf(points), atol=1e-5)


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
def test_filter_is_consistent_with_outliers_long_intervals_and_ecef_coordinates(filter_type, rng):
    _, motion, _ = create_glint_models()
    prior = G.gaussian([6378137, -4e6, 0, 0], 1)
    noise = G([0.99, 0.01], np.zeros((2, 2)), [np.eye(2), 1e12 * np.eye(2)])
    sensors = {"a": gt.sensors.Position(noise), "b": gt.sensors.Position(noise)}
    truth, rows = simulate_rows(
        prior, motion, sensors, rng.choice([1, 1e3], 2000, p=[0.995, 0.005]).cumsum(), rng
    )
    track = filter_type(prior, motion, sensors).run(rows, keep_beliefs=False)
    assert 0.4 < compute_nees(track, truth).mean() < 1.3
