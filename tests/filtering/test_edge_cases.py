"""Inputs that break other filters, for every linearization, in `GaussianSumFilter` and `FusionFilter`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack.reducers import CTD

G = gt.GaussianMixture


@pytest.fixture(params=["linear", "extended", "unscented", "cubature"])
def method(request):
    return request.param


@pytest.fixture(params=[gt.GaussianSumFilter, gt.FusionFilter])
def create_filter(request, method):
    """A factory of filters with x′ = x + noise Q and z = H x + noise R, as matrices or as functions."""

    def create(prior, R, Q=0.0, H=None, **options):
        d = prior.dim
        H, noise = np.eye(d) if H is None else np.atleast_2d(H), G.gaussian(np.zeros(d), Q)
        if method == "linear":
            motion, sensor = gt.motion.Linear(np.eye(d), noise), gt.sensors.Linear(H, R)
        else:
            motion, sensor = gt.motion.Nonlinear(lambda x: x, noise), gt.sensors.Nonlinear(lambda x: H @ x, R)
            options["linearization"] = method
        return request.param(prior, motion, {"s": sensor}, **options)

    return create


def assert_gaussian(belief, mean, covariance, atol=1e-9):
    assert_allclose(belief.mean(), np.atleast_1d(mean), atol=atol)
    assert_allclose(belief.cov(), np.atleast_2d(covariance), atol=atol)


def test_precise_measurement_of_a_wide_prior_has_no_cancellation(create_filter):
    assert_allclose(create_filter(G.gaussian(0, 1e12), 1e-6).step(0, {"s": 1}).cov(), [[1e-6]], rtol=1e-6)


def test_likelihoods_do_not_underflow(create_filter):
    tracker = create_filter(G([1, 1], [0, 0.01], [1, 1]), 1)
    assert_allclose(np.sort(tracker.step(0, {"s": 100}).weights), [0.37754654, 0.62245346], atol=1e-8)
    assert tracker.log_likelihood == pytest.approx(-2500.984598, abs=1e-6)


def test_likelihood_uses_the_prior_covariance(create_filter):
    assert create_filter(G([1, 1], [0, 2.5], [1, 1]), 1).step(0, {"s": 1}).weights.max() == pytest.approx(
        0.57749537
    )


def test_finite_difference_steps_scale_with_the_coordinates(create_filter):
    belief = create_filter(G.gaussian(1e9, 1), 1).step(1, {"s": 1e9 + 2})
    assert_gaussian(belief, 1e9 + 1, 0.5, atol=1e-6)


def test_zero_prior_variance_with_singular_process_noise(create_filter):
    Q = np.array([[0.25, 0.5], [0.5, 1]])
    assert_gaussian(
        create_filter(G.gaussian([0, 0], 0), 0.75, Q, H=[1, 0]).step(1, {"s": 1}), [0.25, 0.5], 0.75 * Q
    )


def test_noiseless_sensor_gives_zero_variance(create_filter):
    tracker = create_filter(G.gaussian(0, 1), 0, Q=1)
    assert_gaussian(tracker.step(0, {"s": 2}), 2, 0)
    assert_gaussian(tracker.step(1, {"s": 3}), 3, 0)


@pytest.mark.parametrize("method", ["linear"])
def test_noiseless_sensor_may_repeat_but_not_contradict_a_measurement(create_filter):
    tracker = create_filter(G.gaussian([0, 0.3], [[2, 0.7], [0.7, 1]]), 0, H=[1, -1])
    first = tracker.step(1, {"s": 0})
    assert_gaussian(tracker.step(2, {"s": 0}), first.mean(), first.cov(), atol=1e-7)
    singular_tracker = create_filter(G.gaussian(2, 0), 0)
    with pytest.raises(ValueError, match="impossible"):
        singular_tracker.step(1, {"s": 3})


def test_zero_weights_are_ignored(create_filter):
    assert_gaussian(
        create_filter(G([1, 0, 0], [0, 50, 51], [1, 1, 1]), 1, reducer=CTD(2)).step(1, {"s": 50}), 25, 0.5
    )


def test_column_vectors_are_accepted(create_filter):
    belief = create_filter(G.gaussian(np.zeros((2, 1)), np.eye(2)), np.eye(2)).step(0, {"s": [[2], [4]]})
    assert belief.mean().shape == (2,)
    assert_gaussian(belief, [1, 2], np.eye(2) / 2)


def test_integer_arrays_are_accepted(create_filter):
    assert_gaussian(create_filter(G([1], [[0]], [[[1]]]), [[1]]).step(0, {"s": np.array([1])}), 0.5, 0.5)


@pytest.mark.parametrize("z", [[3, np.nan], [3, None], np.ma.array([3, 7], mask=[0, 1])])
def test_partly_missing_z_updates_with_the_other_coordinates(create_filter, z):
    tracker = create_filter(G.gaussian([0, 0], [[2, 1], [1, 2]]), np.eye(2))
    assert_allclose(tracker.step(0, {"s": z}).mean(), [2, 1])
    assert_allclose(tracker.step(1, {"s": [np.nan, np.nan]}).mean(), [2, 1])
    assert tracker.time == 1


def test_sigma_points_include_the_process_noise(create_filter):
    assert_gaussian(create_filter(G.gaussian(0, 1), 1, Q=1).step(1, {"s": 3}), 2, 2 / 3)


def test_late_measurement_matches_closed_form(create_filter):
    tracker = create_filter(G.gaussian(0, 1), 1, Q=1)
    for time, z in [(1, 1), (3, 3), (2, 4)]:
        belief = tracker.step(time, {"s": z})
    assert tracker.time == 3
    assert_gaussian(belief, 61 / 21, 13 / 21)


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
@pytest.mark.parametrize("linearization", ["extended", "unscented", "cubature"])
def test_bearing_residual_wraps_at_pi(filter_type, linearization):
    sensors = {"s": gt.sensors.Bearing([0, 0], 1e-4)}
    tracker = filter_type(
        G.gaussian([-1000, 0], 100), gt.motion.RandomWalk(2, 1), sensors, linearization=linearization
    )
    assert_allclose(
        tracker.step(0, {"s": -np.pi + 0.01}).mean(),
        [-1000, -5],
        atol=1e-9 if linearization == "extended" else 0.1,
    )


def test_angle_in_the_state_wraps_at_pi(method):
    prior = G([1, 1], np.radians([179, -179]), np.radians([1, 1]) ** 2)
    motion = gt.motion.Nonlinear(lambda x: (x + np.pi) % (2 * np.pi) - np.pi, 0.0, angles=[0])
    options = {"linearization": method}
    if method == "linear":
        motion, options = gt.motion.Linear(1, 0, angles=[0]), {}
    belief = gt.GaussianSumFilter(prior, motion, {}, CTD(1), **options).step(1)
    assert abs(np.degrees(belief.mean()[0])) == pytest.approx(180)
    assert belief.cov()[0, 0] / np.radians(1) ** 2 == pytest.approx(2)


@pytest.mark.parametrize("stride", [1, -1])
def test_equal_timestamps_form_one_step(stride):
    sensors = {"a": gt.sensors.Linear(1, 1), "b": gt.sensors.Linear(1, 4)}
    track = gt.GaussianSumFilter(G.gaussian(0, 4), gt.motion.RandomWalk(1, 1), sensors).run(
        [(0, "a", 1), (0, "b", 3)][::stride]
    )
    assert len(track) == 1
    assert_gaussian(track.beliefs[0], 7 / 6, 2 / 3)


def test_smoother_matches_closed_form_with_uneven_intervals(method):
    is_linear = method == "linear"
    motion = gt.motion.RandomWalk(1, 1) if is_linear else gt.motion.Nonlinear(lambda x: x, 1)
    tracker = gt.GaussianSumFilter(
        G.gaussian(0, 1),
        motion,
        {"s": gt.sensors.Linear(1, 1)},
        linearization="extended" if is_linear else method,
    )
    track = tracker.smooth([(4, "s", 5), (1, "s", 1)])
    assert_allclose(track.means.ravel(), [9 / 7, 57 / 14])
    assert_allclose(track.covariances.ravel(), [4 / 7, 11 / 14])
