"""A sensor with latency, against targets that move at random between a measurement and its timestamp."""

import numpy as np
import pandas as pd
import pytest
from filterpy.common import Q_discrete_white_noise
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack import motion, sensors

CV = motion.ConstantVelocity(1, 1.0)
PRIOR = gt.GaussianMixture.gaussian([1000, 0], 1)
TIMES = np.arange(1.0, 21)


def simulate_delayed_logs(latency, sd, run_count, rng):
    states = PRIOR.sample(run_count, rng)
    modes = np.zeros(run_count, int)
    truth = []
    zs = []
    for time in TIMES:
        states, _ = CV.sample(states, modes, time - 1, time - latency, rng)
        zs.append(rng.normal(states[:, 0], sd))
        states, _ = CV.sample(states, modes, time - latency, time, rng)
        truth.append(states)
    return np.swapaxes(truth, 0, 1), [gt.Dataset.from_arrays(TIMES, {"a": z}) for z in np.transpose(zs)]


@pytest.mark.parametrize("sensor", [sensors.Position(1e-4), sensors.Range([0], 1e-4)])
@pytest.mark.parametrize("latency", [0.3, 0.9])
def test_precise_sensor_with_latency_is_not_overconfident(sensor, latency, rng):
    """Without the process noise within the latency, the NEES is 46 and 1,200."""
    truth, logs = simulate_delayed_logs(latency, 0.01, 100, rng)
    tracks = gt.GaussianSumFilter(PRIOR, CV, {"a": sensor.with_errors(latency=latency)}).run_many(logs)
    assert 0.65 < np.mean([score.nees for score in map(gt.metrics.score, tracks, truth, strict=True)]) < 1.0


def create_linear_motion(noise):
    return motion.Linear([[1, 0.5], [0, 1]], noise, dt=0.5)


@pytest.mark.parametrize("latency", [0.2, -0.2])
@pytest.mark.parametrize(
    ("model", "q"),
    [
        (CV, 1),
        (motion.ConstantVelocity(1, [1, 11], [0.9, 0.1]), 2),
        (motion.Switching([CV, motion.ConstantVelocity(1, 5)], np.eye(2)), 5),
        (create_linear_motion(3 * np.array([[0.5**3 / 3, 0.5**2 / 2], [0.5**2 / 2, 0.5]])), 3),
        (create_linear_motion(Q_discrete_white_noise(2, 0.5, 4)), 2),
    ],
)
def test_added_noise_is_twice_position_variance_within_latency(model, q, latency):
    delayed = sensors.Position(1).with_errors(latency=latency).bound_to(model)
    assert delayed.noise.cov().item() - 1 == pytest.approx(2 * q * 0.2**3 / 3)


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
@pytest.mark.parametrize("sensor", [sensors.Position(1), sensors.Range(None, 1)])
def test_latency_noise_adds_to_row_accuracy_on_every_route(filter_type, sensor, rng):
    frame = pd.DataFrame({"time": TIMES, "z": rng.normal(1000, 0.1, 20), "sd": 0.1, "at": 0.0})
    columns = {"z": "z", "sd": "sd"} | ({"position": ["at"]} if isinstance(sensor, sensors.Range) else {})
    delayed = {"a": sensor.with_errors(latency=0.5)}
    log = gt.read_log(frame, sensors={"a": columns}, models=delayed)
    equivalent = {"a": sensors.Linear([1, -0.5], 0.01 + 2 * 0.5**3 / 3)}
    expected = gt.GaussianSumFilter(PRIOR, CV, equivalent).run(gt.Dataset.from_arrays(TIMES, {"a": frame.z}))
    assert_allclose(filter_type(PRIOR, CV, delayed).run(log).covariances, expected.covariances, rtol=1e-5)
    assert_allclose(
        filter_type(PRIOR, CV, delayed).smooth(list(log)).covariances[-1], expected.covariances[-1], rtol=1e-5
    )


def test_latency_noise_applies_to_partial_measurement_and_scan():
    two_row_sensor = sensors.Nonlinear(lambda x: x, [1e-4, 1]).with_errors(latency=0.5)
    scanner = sensors.Cluttered(sensors.Range([0], 1e-4), 1, 1e-9, gate=1).with_errors(latency=0.5)
    equivalent = sensors.Linear([1, -0.5], 1e-4 + 2 * 0.5**3 / 3)
    expected, *others = (
        gt.GaussianSumFilter(PRIOR, CV, {"a": sensor}).step(1, {"a": z}).cov()
        for sensor, z in [(equivalent, 1001), (two_row_sensor, [1001, np.nan]), (scanner, [1001])]
    )
    assert_allclose(others, [expected] * 2, rtol=1e-5)
