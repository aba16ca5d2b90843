"""A user's function is passed the values that it names, and a Jacobian must match its function."""

from functools import partial

import numpy as np
import pytest
from filterpy.common import Q_discrete_white_noise
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack import motion, sensors

G = gt.GaussianMixture
PRIOR = G.gaussian(1, 0.01)
WALK = motion.RandomWalk(1, 1)
FOR_BOTH_FILTERS = pytest.mark.parametrize("factory", [gt.GaussianSumFilter, gt.FusionFilter])


def run_scalar_kalman(mean, variance, steps):
    """Return the final mean and variance. Each of `steps` is (F, Q, H, offset, R, z)."""
    for F, Q, H, offset, R, z in steps:
        mean *= F
        variance = F * F * variance + Q
        gain = variance * H / (H * H * variance + R)
        mean += gain * (z - H * mean - offset)
        variance *= 1 - gain * H
    return mean, variance


def get_moments(belief):
    return belief.mean()[0], belief.cov()[0, 0]


@pytest.mark.parametrize("times", [[1, 2, 3, 4, 5], [5]])
@pytest.mark.parametrize(
    "model",
    [
        motion.Linear(lambda time: [[1 + 0.1 * time]], 0.01),
        motion.Linear(lambda dt, /, *, time: [[dt + 0.1 * time]], 0.01),
        motion.Nonlinear(lambda x, time: (1 + 0.1 * time) * x, 0.01, lambda x, time: 1 + 0.1 * time),
    ],
)
def test_motion_function_receives_time(model, times):
    log = gt.Dataset.from_arrays(times, {})
    assert gt.GaussianSumFilter(PRIOR, model, {}).run(log).means[-1] == pytest.approx(3.6036)


@pytest.mark.parametrize("factory", [partial(motion.Linear, 1), partial(motion.Nonlinear, lambda x: x)])
def test_process_noise_receives_time_and_control(factory):
    assert gt.GaussianSumFilter(PRIOR, factory(lambda time: time), {}).step(4).cov() == pytest.approx(10.01)
    f = gt.GaussianSumFilter(PRIOR, factory(lambda dt, control: dt * control[1] ** 2), {})
    assert f.step(2, control=[0, 3]).cov() == pytest.approx(18.01)


def test_motion_matrices_receive_time_and_control():
    model = motion.Linear(lambda control: control[0], 0.0, B=lambda time: [[0, time]])
    assert gt.GaussianSumFilter(PRIOR, model, {}).step(2, control=[3, 1]).mean() == pytest.approx(3 * 4 + 2)


@pytest.mark.parametrize("name", ["F", "B", "noise"])
@pytest.mark.parametrize(
    ("function", "parameter"),
    [(lambda t: t, "t"), (lambda gap: gap, "gap"), (lambda T=0.5: T, "T"), (lambda t, control: t, "t")],
)
def test_ambiguous_time_parameter_is_rejected(name, function, parameter):
    message = f"the motion's {name} has the parameter '{parameter}'; name it dt"
    with pytest.raises(ValueError, match=message):
        motion.Linear(**{"F": 1, "noise": 1, name: function})
    if name == "noise":
        with pytest.raises(ValueError, match=message):
            motion.Nonlinear(np.sin, function)


def test_dt_parameter_with_default_receives_time_step():
    model = motion.Linear(lambda dt: [[1, dt], [0, 1]], partial(Q_discrete_white_noise, 2, var=4.0))
    belief = gt.GaussianSumFilter(G.gaussian([0, 1], 0), model, {}, time=10).step(10.5)
    assert_allclose(belief.mean(), [0.5, 1])
    assert_allclose(belief.cov(), Q_discrete_white_noise(2, 0.5, 4.0))


def test_control_function_holds_over_interval_that_ends_at_its_time():
    speeds = [np.nan, 1.0, 20.0, 300.0]
    cart = motion.Linear(lambda dt: 1.0, lambda dt: dt, B=lambda dt: dt)
    f = gt.GaussianSumFilter(G.gaussian(0, 1), cart, {})
    track = f.run([(time, None, None) for time in (1, 2, 3)], control=lambda time: speeds[int(time)])
    assert_allclose(track.means[:, 0], [1, 21, 321])


@FOR_BOTH_FILTERS
@pytest.mark.parametrize(
    "sensor",
    [
        sensors.Linear(lambda time: [[time]], lambda time: 1 / time),
        sensors.Nonlinear(lambda x, time: time * x, lambda time: 1 / time, lambda x, time: time),
    ],
)
def test_sensor_function_receives_time(factory, sensor):
    times = np.array([1.0, 2.5, 3.0, 7.0, 8.0])
    track = factory(PRIOR, WALK, {"a": sensor}).run(gt.Dataset.from_arrays(times, {"a": 1.1 * times}))
    steps = [(1, dt, t, 0, 1 / t, 1.1 * t) for t, dt in zip(times, np.diff(times, prepend=0), strict=True)]
    assert get_moments(track.beliefs[-1]) == pytest.approx(run_scalar_kalman(1, 0.01, steps))


def test_sensor_function_receives_dt_and_control_on_every_route():
    sensor = sensors.Nonlinear(lambda x, control: x + 2 * control, lambda dt: 1 / dt)
    model = motion.Linear(lambda dt: 1, lambda dt: dt, B=[[0]])
    rows = [(1, "a", 3.0), (1.5, "a", 6.0), (4, "a", 9.0)]
    controls = gt.Controls([1, 1.5, 4], [1, 2, 3])
    expected = run_scalar_kalman(1, 0.01, [(1, 1, 1, 2, 1, 3), (1, 0.5, 1, 4, 2, 6), (1, 2.5, 1, 6, 0.4, 9)])
    late, split_step, full_run = (gt.GaussianSumFilter(PRIOR, model, {"a": sensor}) for _ in range(3))
    for time, name, z in (rows[0], rows[2], rows[1]):
        late.step(time, {name: z}, controls)
    for time, name, z in rows:
        split_step.predict(time, controls(time))
        split_step.update(name, z)
    full_run.run(rows, control=controls)
    fused = gt.FusionFilter(PRIOR, model, {"a": sensor}).smooth(rows, controls).beliefs[-1]
    for belief in (late.belief, split_step.belief, full_run.belief, fused):
        assert get_moments(belief) == pytest.approx(expected)


def test_measurement_data_reaches_functions_that_name_it():
    sensor = sensors.Nonlinear(lambda x, position, gain=1.0: gain * x - position, lambda sd: sd**2)
    f = gt.GaussianSumFilter(PRIOR, WALK, {"a": sensor})
    position = np.array([5.0])
    f.step(2, {"a": gt.Measurement(-2, position=position, data={"sd": 2, "gain": 3})})
    position[0] = 0.0  # the late measurement recomputes that step
    f.step(1, {"a": gt.Measurement(1, position=position, data={"sd": 0.5})})
    expected = run_scalar_kalman(1, 0.01, [(1, 1, 1, 0, 0.25, 1), (1, 1, 3, -5, 4, -2)])
    assert get_moments(f.belief) == pytest.approx(expected)


def test_built_in_sensor_accepts_noise_function():
    varying = sensors.Range(None, lambda quality, position: position[0] / quality)
    f, g = (gt.GaussianSumFilter(PRIOR, WALK, {"a": sensor}) for sensor in (varying, sensors.Range([20], 5)))
    f.step(1, {"a": gt.Measurement(18, position=[20], data={"quality": 4})})
    assert get_moments(f.belief) == pytest.approx(get_moments(g.step(1, {"a": 18})))


def test_scans_with_different_data_are_not_joined():
    scanner = sensors.Cluttered(sensors.Nonlinear(lambda x, shift: x + shift, 0.1), 1, 1e-9)
    rows = [(1, "a", gt.Measurement([[1 + shift]], data={"shift": shift})) for shift in (0, 50)]
    track = gt.GaussianSumFilter(PRIOR, WALK, {"a": scanner}).run(rows)
    assert track.covariances[0] == pytest.approx(1 / (1 / 1.01 + 20))


def run_one_step(sensor, z, model=WALK, **options):
    prior = G.gaussian(np.ones(model.dim), 1)
    return gt.GaussianSumFilter(prior, model, {"a": sensor}).step(1, {"a": z}, **options)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: run_one_step(sensors.Position(1), gt.Measurement(1, data={"sd": 2})), "has 'sd'"),
        (lambda: run_one_step(sensors.Range([3], 1), gt.Measurement(1, data={"sd": 2})), "has 'sd'"),
        (lambda: run_one_step(sensors.Position(lambda sd: sd), 1), "noise needs 'sd'.*Measurement"),
        (lambda: run_one_step(sensors.Position(1), gt.Measurement(1, data=[2])), "data must be a dict"),
        (lambda: run_one_step(sensors.Linear(lambda time: [[1, time]], 1), 1), "H has 2 columns"),
        (lambda: motion.Linear(lambda dt, mass: 1, 1), "needs 'mass'"),
        (lambda: motion.Nonlinear(lambda dt, x: x, 1), "the state as its first"),
        (lambda: motion.Nonlinear(lambda x: x, lambda time: {}[time]), "pass it as dim"),
        (lambda: sensors.Position(lambda time: time).sample(np.ones((1, 1)), None), "call at"),
    ],
)
def test_unavailable_argument_is_rejected(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def compute_distance(x):
    return np.hypot(x[0] - 30, x[1] - 40)


def compute_direction(x):
    return np.array([x[0] - 30, x[1] - 40, 0, 0]) / compute_distance(x)


class WrongJacobianSensor(sensors.Sensor):
    def measure(self, states):
        return states[:, :1] ** 3

    def jacobian(self, states):
        return np.tile([[30.0, 0, 0, 0]], (len(states), 1, 1))


@pytest.mark.parametrize("factory", [gt.GaussianSumFilter, gt.FusionFilter, gt.baselines.EKF])
@pytest.mark.parametrize(
    "sensor",
    [
        sensors.Nonlinear(compute_distance, 1, lambda x: 10 * compute_direction(x)),
        sensors.Nonlinear(compute_distance, 1, lambda x: -compute_direction(x)),
        sensors.Nonlinear(compute_distance, 1, lambda x: compute_direction(x)[[0, 2, 1, 3]]),
        sensors.Nonlinear(compute_distance, 1, lambda x: 1.1 * compute_direction(x)),
        WrongJacobianSensor(1),
    ],
)
def test_wrong_jacobian_is_rejected_at_first_use(factory, sensor):
    f = factory(G.gaussian(np.ones(4), 0.01), motion.ConstantVelocity(2, 0.01), {"a": sensor})
    for _ in range(2):  # a retry is rejected too
        with pytest.raises(ValueError, match=r"Jacobian is not that of its function.*entry \[0, [01]\]"):
            f.step(1, {"a": 47})


def test_jacobian_correct_only_at_start_is_rejected_later():
    model = motion.Nonlinear(
        lambda x: [x[0] + np.cos(x[1]), x[1] + 0.3], 0.01 * np.eye(2), lambda x: np.eye(2)
    )
    f = gt.GaussianSumFilter(G.gaussian([0, 0], 0.01), model, {})
    f.step(1)
    with pytest.raises(ValueError, match=r"entry \[0, 1\] is 0,"):
        f.step(2)


@pytest.mark.parametrize(
    ("h", "jacobian", "mean", "variance"),
    [
        (np.abs, np.sign, 0, 1),
        (lambda x: x**3, lambda x: 3 * x**2, 0, 1),
        (lambda x: np.hypot(x, 2e7), lambda x: x / np.hypot(x, 2e7), 3, 1e-4),
        (lambda x: x, lambda x: 1, 6378137, 1e-8),
        (np.sin, np.cos, 1, 1e8),
        (np.sqrt, lambda x: 0.5 / np.sqrt(x), 4, 0),
        (lambda x: x + 0.02 * x, lambda x: 1, 1, 1),
    ],
)
def test_correct_jacobian_is_accepted(h, jacobian, mean, variance):
    sensor = sensors.Nonlinear(h, 1, jacobian)
    f = gt.GaussianSumFilter(G.gaussian(mean, variance), motion.Linear(1, 0), {"a": sensor}, split=False)
    f.step(1, {"a": h(np.float64(mean))})


def test_jacobian_may_omit_negligible_term():
    F = np.array([[1, 0.01, 5e-5], [0, 1, 0.01], [0, 0, 1]])
    model = motion.Nonlinear(lambda x: F @ x, np.eye(3), lambda x: np.tril(F, 1))
    gt.GaussianSumFilter(G.gaussian(np.ones(3), 1), model, {}).step(5)


def test_function_may_be_annotated_with_undefined_type():
    def measure(state: NotImportedArray, time: NotImportedTime):  # noqa: F821
        return state * time

    sensors = {"meter": gt.sensors.Nonlinear(measure, 1.0)}
    tracker = gt.GaussianSumFilter(gt.GaussianMixture.gaussian(0, 1), gt.motion.RandomWalk(1, q=0), sensors)
    assert tracker.step(2, {"meter": 5.0}).mean() == pytest.approx([2.0])
