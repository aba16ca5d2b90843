"""`FusionFilter` with every source of mixture growth and with extreme inputs, with and without feedback."""

from functools import partial

import numpy as np
import pytest

import gmtrack as gt
from tests.fusion.helpers import (
    MOTION,
    PRIOR,
    assert_valid_belief,
    compute_rmse,
    create_four_sensors,
    create_glint_sensor,
    create_position_sensor,
    gaussian,
    simulate_log,
)


@pytest.fixture(params=[True, False], ids=["feedback", "no feedback"])
def create_filter(request):
    return partial(gt.FusionFilter, feedback=request.param)


def validate_track(track, order=8):
    for belief in track.beliefs:
        assert_valid_belief(belief)
    assert track.components_after.max() <= order
    assert np.isfinite(track.log_likelihoods).all()
    return track


def test_clutter_with_missed_detections_and_empty_scans(create_filter, rng):
    rows, truth = simulate_log(create_four_sensors(), steps=25)
    scans = [
        (
            time,
            name,
            np.vstack(
                [
                    [z][: rng.random() < 0.8] or np.empty((0, 2)),
                    z + rng.uniform(-40, 40, (rng.poisson(1.3), 2)),
                ]
            ),
        )
        for time, name, z in rows
    ]
    sensors = dict.fromkeys("abcd", gt.sensors.Cluttered(create_position_sensor(3), 0.8, 2e-4))
    assert compute_rmse(validate_track(create_filter(PRIOR, MOTION, sensors).run(scans)), truth) < 3.5


@pytest.mark.parametrize("pool", ["exponential", "linear", "alpha"])
def test_switching_modes_detect_maneuver(create_filter, pool):
    motion = gt.motion.Switching([MOTION, gt.motion.ConstantVelocity(2, 50.0)], [[0.95, 0.05], [0.2, 0.8]])
    rows, truth = simulate_log(create_four_sensors(), velocity_jump=20, steps=32)
    track = validate_track(create_filter(PRIOR, motion, create_four_sensors(), pool=pool).run(rows))
    assert track.mode_probabilities[20:23, 1].max() > 0.8 > 0.3 > track.mode_probabilities[-5:, 1].mean()
    assert compute_rmse(track, truth) < 4


@pytest.mark.parametrize("linearization", ["extended", "unscented", "cubature"])
def test_wide_prior_is_split_for_nonlinear_sensors(create_filter, linearization):
    positions = (-60, 0), (40, 50), (30, -70)
    sensors = {
        name: gt.sensors.RangeBearing(position, [1.0, 1e-3])
        for name, position in zip("abc", positions, strict=True)
    }
    rows, truth = simulate_log(sensors, steps=8)
    prior = gaussian([40, -30, 0, 0], [1e4, 1e4, 4, 4])
    track = validate_track(create_filter(prior, MOTION, sensors, linearization=linearization).run(rows))
    assert track.components_after[0] > 1
    assert compute_rmse(track, truth) < 2


def test_state_angle_crosses_pi(create_filter, rng):
    compass = gt.sensors.Linear([[1.0]], gt.GaussianMixture([0.9, 0.1], [0, 0], [1e-3, 1e-2]), angles=[0])
    headings = np.linspace(2.8, 3.5, 20)
    rows = [
        (t + 1, name, compass.sample(np.array([[heading]]), rng)[0])
        for t, heading in enumerate(headings)
        for name in "abc"
    ]
    f = create_filter(
        gaussian(2.8, 0.01, angles=[0]), gt.motion.RandomWalk(1, 3e-3), dict.fromkeys("abc", compass)
    )
    track = validate_track(f.run(rows))
    assert np.cos(track.means[:, 0] - headings).min() > np.cos(0.12)
    assert track.covariances.max() < 0.01
    assert not track.excluded.any()
    assert not track.conflict.any()


def test_partly_missing_measurements(create_filter):
    f = create_filter(
        gaussian([0, 0], 1.0),
        gt.motion.RandomWalk(2, 1.0),
        {name: create_position_sensor(1) for name in "abc"},
    )
    belief = f.step(0, {"a": [3, np.nan], "b": [np.nan, -3], "c": [np.nan, np.nan]})
    power = f.estimate.fusion.effective_sensors / 2
    np.testing.assert_allclose(belief.mean(), np.array([3, -3]) * power / (1 + power))
    np.testing.assert_allclose(belief.cov(), np.eye(2) / (1 + power), atol=1e-12)


@pytest.mark.parametrize("create_sensor", [create_position_sensor, create_glint_sensor])
def test_zero_variance_prior_and_state_coordinate(create_filter, create_sensor, rng):
    motion = gt.motion.Linear(np.eye(2), np.diag([1.0, 0.0]))
    rows = [(time, name, rng.normal([0.5 * time, 7.3], 0.5)) for time in range(6) for name in "abc"]
    track = validate_track(
        create_filter(gaussian([0, 7.3], 0.0), motion, {name: create_sensor(1.0) for name in "abc"}).run(rows)
    )
    np.testing.assert_allclose(track.means[:, 1], 7.3)
    np.testing.assert_allclose(track.covariances[:, 1, 1], 0, atol=1e-20)
    np.testing.assert_allclose(track.means[-1, 0], 2.5, atol=0.8)
    assert not track.excluded.any()
    assert not track.conflict.any()


def test_noiseless_sensor_determines_state(create_filter):
    sensors = {"a": gt.sensors.Position(0.0), "b": gt.sensors.Position(1.0), "c": gt.sensors.Position(2.0)}
    f = create_filter(gaussian(0, 1), gt.motion.RandomWalk(1, 1.0), sensors)
    for time, z in ((1, 2.0), (2, 2.5)):
        belief = f.step(time, {"a": z, "b": z + 0.5, "c": z - 1})
        assert (belief.mean().item(), belief.cov().item()) == pytest.approx((z, 0), abs=1e-3)


def test_result_is_invariant_to_earth_sized_offset(create_filter):
    rows, _ = simulate_log(create_four_sensors(create_glint_sensor), steps=15, bias=300)
    shift = np.array([6378137.0, -4e6, 0, 0])
    expected = create_filter(PRIOR, MOTION, create_four_sensors(create_glint_sensor)).run(rows)
    shifted = create_filter(gaussian(shift, 9.0), MOTION, create_four_sensors(create_glint_sensor)).run(
        (t, name, z + shift[:2]) for t, name, z in rows
    )
    np.testing.assert_allclose(shifted.means - shift, expected.means, atol=1e-5)
    np.testing.assert_allclose(shifted.weights, expected.weights, atol=1e-5)


@pytest.mark.parametrize("create_sensor", [create_position_sensor, create_glint_sensor])
def test_million_sigma_outlier_is_excluded(create_filter, create_sensor):
    rows, truth = simulate_log(create_four_sensors(create_sensor), steps=20, bias=3e6, fault_interval=(8, 10))
    track = validate_track(create_filter(PRIOR, MOTION, create_four_sensors(create_sensor)).run(rows))
    assert track.excluded[7:9, 3].all()
    assert compute_rmse(track, truth) < 4


def test_filter_recovers_from_simultaneous_outliers(create_filter, rng):
    rows, truth = simulate_log(create_four_sensors(), steps=150)
    rows = [(time, name, z + 3e6 * rng.normal(size=2) * (time == 8)) for time, name, z in rows]
    track = validate_track(create_filter(PRIOR, MOTION, create_four_sensors()).run(rows))
    assert track.conflict[7] or track.excluded[7].all()
    assert compute_rmse(track, truth, 130) < 4


@pytest.mark.parametrize(
    "reducer", [None, gt.reducers.Prune(4), lambda belief: gt.reducers.Runnalls(3)(belief)]
)
def test_any_reducer_is_supported(create_filter, reducer):
    rows, truth = simulate_log(create_four_sensors(create_glint_sensor), steps=2)
    assert (
        compute_rmse(
            validate_track(
                create_filter(PRIOR, MOTION, create_four_sensors(create_glint_sensor), reducer).run(rows),
                order=1000,
            ),
            truth,
        )
        < 5
    )
