"""The unicycle, and a sensor in the body's frame."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import gmtrack as gt
from gmtrack import Unknown, motion, sensors

G = gt.GaussianMixture
START = [1.0, -2.0, 3.0]
EXACT = G.gaussian(START, 0)


def test_path_matches_differential_equation(rng):
    times = np.cumsum(rng.uniform(0.1, 2, 20))
    values = rng.normal(size=(20, 2))
    values[3, 1] = 0.2  # a straight line, once the bias is subtracted
    state = START
    for start, end, (speed, rate) in gt.Controls(times, values).pieces(0, times[-1]):

        def compute_derivative(_, x, speed=speed, rate=rate):
            return [speed * np.cos(x[2]), speed * np.sin(x[2]), rate - 0.2]

        state = solve_ivp(compute_derivative, (start, end), state, rtol=1e-11, atol=1e-11).y[:, -1]
    f = gt.GaussianSumFilter(EXACT, motion.Unicycle(0, 0, turn_rate_bias=0.2), {})
    x, y, heading = f.step(times[-1], control=gt.Controls(times, values)).mean()
    assert_allclose([x, y, np.exp(1j * heading)], [*state[:2], np.exp(1j * state[2])], atol=1e-8)


@pytest.mark.parametrize("turn_rate", [0.0, 1e-9, 0.7])
def test_jacobian_matches_finite_differences(turn_rate):
    model = motion.Unicycle(1, 0, Unknown(0.1, tau=3))
    biased_sensors = {"a": sensors.Position(1).with_errors(bias=Unknown(1, tau=2))}
    f = gt.GaussianSumFilter(G.gaussian(START, 1), model, biased_sensors, split=False)
    (step,) = f.motion.steps(0, 2, np.array([3, turn_rate]))
    (transition,) = step.transitions
    forward, backward = (transition.evaluate(f.belief.mean() + sign * 1e-6 * np.eye(5)) for sign in (1, -1))
    F = (forward - backward).T / 2e-6
    expected = F @ f.belief.cov() @ F.T + transition.noise.cov()
    assert_allclose(f.step(2, control=[3, turn_rate]).cov(), expected, atol=1e-7)


def test_noise_grows_with_time_distance_and_turn():
    model = motion.Unicycle(0.1, 1e-9, q_distance=0.2, q_turn=0.3)
    forward = gt.GaussianSumFilter(EXACT, model, {}).step(2, control=[-4, 0])
    rotating = gt.GaussianSumFilter(EXACT, model, {}).step(2, control=[0, -0.5])
    assert_allclose(np.diag(forward.cov()), [1.8, 1.8, 0], atol=1e-6)
    assert_allclose(np.diag(rotating.cov()), [0.2, 0.2, 0.3], atol=1e-6)


def test_heading_noise_reaches_position_within_long_interval():
    f = gt.GaussianSumFilter(G.gaussian([0, 0, 0], 0), motion.Unicycle(0, 1e-6), {}, split=False)
    assert f.step(10, control=[5, 0]).cov()[1, 1] == pytest.approx(25 * 1e-6 * 1000 / 3, rel=0.1)


def test_landmark_is_measured_in_body_frame():
    sensor = sensors.Landmark([1, 5], [1, 1])
    states = np.array([[1.0, 1.0, 0.0], [4.0, 5.0, -3.0]])
    assert_allclose(sensor.measure(states), [[4, np.pi / 2], [3, 3 - np.pi]])
    steps = 1e-6 * np.eye(3)
    differences = [(sensor.measure(states + step) - sensor.measure(states - step)) / 2e-6 for step in steps]
    assert_allclose(sensor.jacobian(states), np.stack(differences, axis=2), atol=1e-8)


LANDMARKS = {"a": [20.0, 0.0], "b": [-5.0, 15.0]}
TICKS = np.arange(1, 201) / 10
ODOMETRY = gt.Controls(TICKS, np.column_stack([1.5 + np.sin(TICKS), 0.4 * np.cos(TICKS / 4)]))
PRIOR = G.gaussian([0, 0, 3], [0.01, 0.01, 0.001])
ROBOT = motion.Unicycle(1e-3, 1e-4, Unknown(0.01, tau=50))
SCALE_ERROR = {"scale": Unknown([0.05, 0], name="scale")}
SENSORS = {
    name: sensors.Landmark(position, [0.04, 1e-4]).with_errors(**SCALE_ERROR)
    for name, position in LANDMARKS.items()
}


def simulate_runs(run_count, rng):
    """Return truth (runs, T, 5) by Euler steps of 10 ms, and logs timed between the odometry's samples."""
    x, y, heading = PRIOR.sample(run_count, rng).T
    bias, scale = rng.normal(size=(2, run_count)) * [[0.01], [0.05]]
    times = []
    truth = []
    zs = {name: [] for name in LANDMARKS}
    for tick in range(1, 2001):
        speed, rate = ODOMETRY(tick / 100 - 0.005)
        noise = rng.normal(size=(4, run_count)) * np.sqrt([[1e-5], [1e-5], [1e-6], [4e-8]])
        midpoint_heading = heading + 0.005 * rate
        x = x + 0.01 * speed * np.cos(midpoint_heading) + noise[0]
        y = y + 0.01 * speed * np.sin(midpoint_heading) + noise[1]
        heading = heading + 0.01 * (rate - bias) + noise[2]
        bias = bias * (1 - 0.01 / 50) + noise[3]
        if tick % 97 == 0:
            times.append(tick / 100)
            truth.append([x, y, heading, bias, scale])
            for name, (east, north) in LANDMARKS.items():
                offset = east - x + 1j * (north - y)
                exact = [(1 + scale) * abs(offset), np.angle(offset * np.exp(-1j * heading))]
                zs[name].append(exact + rng.normal(size=(2, run_count)) * [[0.2], [0.01]])
    logs = [
        gt.Dataset.from_arrays(times, {n: np.array(z)[..., run] for n, z in zs.items()})
        for run in range(run_count)
    ]
    return np.transpose(truth, (2, 0, 1)), logs


def test_filter_with_gyro_bias_and_range_scale_is_consistent(rng):
    truth, logs = simulate_runs(150, rng)
    f = gt.GaussianSumFilter(PRIOR, ROBOT, SENSORS, split=False)
    tracks = f.run_many(logs, False, ODOMETRY)
    assert tracks[0].state_names == ("x", "y", "heading", "turn_rate_bias", "scale_0")
    errors = np.array([track.means for track in tracks]) - truth
    errors[..., 2] = np.angle(np.exp(1j * errors[..., 2]))
    covariances = np.array([track.covariances for track in tracks])
    nees = np.mean(errors * np.linalg.solve(covariances, errors[..., None])[..., 0])
    assert 0.9 < nees < 1.1
    from_python = [estimate.belief.mean() for estimate in f.stream(logs[0], ODOMETRY)]
    assert_allclose(from_python, tracks[0].means, atol=1e-7)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: gt.GaussianSumFilter(PRIOR, ROBOT, {}).step(1), r"needs a control of \(speed, turn rate\)"),
        (lambda: gt.GaussianSumFilter(PRIOR, ROBOT, {}).run(gt.Dataset.from_arrays([1, 2], {})), "a control"),
        (
            lambda: gt.GaussianSumFilter(PRIOR, ROBOT, {}).run(
                gt.Dataset.from_arrays([1, 2], {}), control=gt.Controls([2], [[1, 2, 3]])
            ),
            "not 3 values",
        ),
        (lambda: SENSORS["a"].sensor.bound_to(motion.ConstantVelocity(2, 1)), "needs the state's heading"),
    ],
)
def test_missing_control_or_heading_is_rejected(action, message):
    with pytest.raises(ValueError, match=message):
        action()
