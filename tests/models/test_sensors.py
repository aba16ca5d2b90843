"""Sensor models, and the priors that their measurements imply."""

import numpy as np
import pytest
from scipy import optimize, stats

import gmtrack as gt
from gmtrack import priors, sensors

G = gt.GaussianMixture
STATE = np.array([4.0, 6.0, 15.0, 1.0, 2.0, -2.0])  # (3, 4, 12) from (1, 2, 3)
BEARING = np.arctan2(4, 3)
CASES = [
    (sensors.Position(np.eye(3)), [4, 6, 15]),
    (sensors.Linear([0, 0, 0, 1, 1, 0], 1), [3]),
    (sensors.Range([1, 2, 3], 1), [13]),
    (sensors.Range([1, 2, 3], 1, height=15), [13]),
    (sensors.Range([1, 2], 1), [5]),
    (sensors.Bearing([1, 2], 1), [BEARING]),
    (sensors.RangeBearing([1, 2], 1), [5, BEARING]),
    (sensors.RangeAzimuthElevation([1, 2, 3], 1), [13, BEARING, np.arctan2(12, 5)]),
    (sensors.Radar([1, 2, 3], 1), [13, BEARING, -1]),
    (sensors.Radar(lambda t: [t, 2, 3], 1, velocity=[1, 2, 0]).at(1.0), [13, BEARING, -24 / 13]),
    (sensors.TimeDifference([[1, 2, 3], [4, 6, 0], [4, 6, 14]], 1, speed=2), [1, -6]),
]


@pytest.mark.parametrize(("sensor", "expected"), CASES)
def test_values_and_jacobians(sensor, expected):
    np.testing.assert_allclose(sensor.measure(STATE[None]), [expected])
    jacobian = sensor.matrix(6) if sensor.matrix(6) is not None else sensor.jacobian(STATE[None])[0]
    numeric = optimize.approx_fprime(STATE, lambda x: sensor.measure(x[None])[0])
    np.testing.assert_allclose(jacobian, np.atleast_2d(numeric), atol=1e-6)


def test_likelihood_wraps_bearing():
    actual = sensors.Bearing([0, 0], 0.01).log_likelihood(np.array([[-1.0, 1e-12]]), -np.pi + 0.1)
    np.testing.assert_allclose(actual, stats.norm.logpdf(0.1, 0, 0.1))


def run_one_step(sensor, z, time=0.0, **options):
    f = gt.GaussianSumFilter(
        G.gaussian([30, 40, 1, 0], 1), gt.motion.ConstantVelocity(2, 0), {"s": sensor}, **options
    )
    return f.step(time, {"s": z})


def test_platform_moves_by_function_or_by_measurement():
    z, noise = [48, 0.9, 0.5], [2, 1e-3, 1]
    fixed = run_one_step(sensors.Radar([2, 0], noise, velocity=[1, 0]), z, 2.0)
    by_time = run_one_step(sensors.Radar(lambda t: [t, 0], noise, velocity=lambda t: [1, 0]), z, 2.0)
    by_row = run_one_step(
        sensors.Radar(None, 1), gt.Measurement(z, noise, position=[2, 0], velocity=[1, 0]), 2.0
    )
    np.testing.assert_array_equal(by_time.means, fixed.means)
    np.testing.assert_array_equal(by_row.covariances, fixed.covariances)


@pytest.mark.parametrize("linearization", ["extended", "unscented", "cubature"])
def test_missing_range_reduces_to_bearing_sensor(linearization):
    partial = run_one_step(
        sensors.RangeBearing([0, 0], [1, 1e-4]), [np.nan, 0.9], linearization=linearization
    )
    np.testing.assert_allclose(
        partial.mean(), run_one_step(sensors.Bearing([0, 0], 1e-4), 0.9, linearization=linearization).mean()
    )


def test_user_function_may_mutate_argument_and_reuse_result():
    result = np.empty(1)

    def measure_with_side_effects(x):
        x[:2] **= 2
        result[0] = np.sqrt(x[0] + x[1])
        return result

    np.testing.assert_allclose(
        run_one_step(sensors.Nonlinear(measure_with_side_effects, 1), 52).mean(),
        run_one_step(sensors.Range([0, 0], 1), 52).mean(),
        1e-5,
    )


@pytest.mark.parametrize(
    ("sensor", "z", "message"),
    [
        (sensors.Range([0, 0, 2], 1), 5, "give the target's height"),
        (sensors.Range(None, 1), gt.Measurement(5, position=[0, 0, 2]), "give the target's height"),
        (sensors.Range(None, 1), 5, "no position"),
        (sensors.Position(np.eye(3)), [0, 0, 0], "2 positions"),
        (sensors.Position(np.eye(2)), gt.Measurement([0, 0], position=[1, 1]), "no position to set"),
        (sensors.Position(np.eye(2)), gt.Measurement([0, 0], noise=-1), "noise is not positive"),
        (sensors.Position(np.eye(2)), [1, 2, 3], r"z must have shape \(2,\)"),
        (sensors.Position(np.eye(2)), [1, np.inf], "infinite"),
        (sensors.Position(np.eye(2)), "ab", "real numbers"),
        (sensors.Linear([1, 0], 1), 0, "2 columns"),
        (sensors.Radar(lambda t: [t, 0], 1), [1, 1, 1], "velocity too"),
        (sensors.Nonlinear(lambda x: x, 1), 0, "h must return shape"),
        (sensors.Nonlinear(lambda x: x[:, :2].T, np.eye(2), vectorized=True), [0, 0], "h must return shape"),
        (sensors.Nonlinear(lambda x: np.nan, 1), 0, "h returned NaN"),
        (
            sensors.Nonlinear(lambda x: x[:2], np.eye(2), lambda x: np.eye(4, 2)),
            [0, 0],
            "jacobian must return",
        ),
        (sensors.Cluttered(sensors.Position(np.eye(2)), 0.9, 0.1), [[1, 2, 3]], "scan of shape"),
        (sensors.Cluttered(sensors.Position(np.eye(2)), 0.9, 0.1), [[1, np.nan]], "each detection"),
    ],
)
def test_invalid_sensor_or_measurement_is_rejected(sensor, z, message):
    with pytest.raises(ValueError, match=f"sensor 's'.*{message}"):
        run_one_step(sensor, z)


def test_ring_has_uniform_density_at_measured_range():
    ring = priors.ring([5, 5, 4], 5.0, 0.1, height=1.0, rest=G.gaussian([1, 2], 9), components=32)
    angles = np.linspace(0, 2 * np.pi, 200)
    density = ring.marginal([0, 1]).pdf(5 + 4 * np.column_stack([np.cos(angles), np.sin(angles)]))
    assert density.max() < 1.1 * density.min()
    assert np.hypot(*(ring.sample(20_000, 0)[:, :2] - 5).T).mean() == pytest.approx(4, abs=0.02)
    np.testing.assert_allclose(ring.marginal([2, 3]).cov(), 9 * np.eye(2), atol=1e-12)


def test_range_cells_cover_interval_along_bearing():
    cells = priors.from_measurement(sensors.Bearing([1, 0], 1e-4), 2.0, ranges=(10, 100))
    x = cells.sample(50_000, 0) - [1, 0]
    assert np.hypot(*x.T).mean() == pytest.approx(55, rel=0.01)
    assert np.median(np.arctan2(x[:, 1], x[:, 0])) == pytest.approx(2.0, abs=1e-3)


@pytest.mark.parametrize(
    "sensor",
    [
        sensors.Position(G.gaussian([1, -1, 0], 1e-4)),
        sensors.RangeBearing([1, 2], 1e-6),
        sensors.RangeAzimuthElevation(
            [1, 2, 3], G([1, 1], np.zeros((2, 3)), [1e-6 * np.eye(3), 1e-8 * np.eye(3)])
        ),
    ],
)
def test_complete_measurement_locates_target(sensor):
    prior = priors.from_measurement(sensor, sensor.measure(STATE[None])[0] + sensor.noise.mean())
    np.testing.assert_allclose(prior.mean(), STATE[: prior.dim], atol=1e-4)


def test_scan_likelihood_sums_over_detections_across_branch_cut(rng):
    noise = gt.GaussianMixture([3, 1], [[0, 0], [1, 0.05]], [np.diag([1, 0.01]), np.diag([9, 0.04])])
    radar = sensors.RangeBearing([0, 0], noise)
    states = rng.normal([-20, 0], size=(50, 2))
    scan = np.array([[20, 3.1], [21, -3.1], [19, 3.3], [40, 0.0]])
    likelihood_sum = np.exp([radar.log_likelihood(states, z) for z in scan]).sum(axis=0)
    cluttered = sensors.Cluttered(radar, 0.9, 0.02)
    np.testing.assert_allclose(
        cluttered.log_likelihood(states, scan), np.log(0.1 + 0.9 / 0.02 * likelihood_sum)
    )
    np.testing.assert_allclose(cluttered.log_likelihood(states, []), np.log(0.1))
