"""Common mistakes in the Python API give the correct track, or an error that names the cause."""

import copy
import pickle
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from filterpy.kalman import KalmanFilter
from numpy.testing import assert_allclose, assert_array_equal

import gmtrack as gt
from gmtrack import baselines, motion, sensors

G = gt.GaussianMixture
PRIOR = G.gaussian([0, 0, 1, 0], 1)
CV = motion.ConstantVelocity(2, 0.1)
GPS = sensors.Position(np.eye(2))
SENSORS = {"a": GPS, "b": GPS}
SWITCHING = motion.Switching([CV, motion.ConstantVelocity(2, 5)], [[0.9, 0.1], [0.1, 0.9]])
BOTH_FILTER_TYPES = pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])


def create_measurements(time):
    return {"a": [time + np.sin(time), 0.3], "b": [time, np.cos(time)]}


@BOTH_FILTER_TYPES
@pytest.mark.parametrize(
    "assignment", ["f.Q = 1", "f.x = 1", "f.window = 1", "f.motion.q = 1", "f.reducer.order = 1", "s.H = 1"]
)
def test_assignment_without_effect_raises(filter_type, assignment):
    sensor = sensors.Linear(np.eye(2, 4), 1)
    with pytest.raises(AttributeError, match=r"would have no effect; .*new filter"):
        exec(assignment, {"f": filter_type(PRIOR, CV, {"a": sensor}), "s": sensor})


def test_sensor_position_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        sensors.Range([0, 0], 1).position[0] = 5


def test_subclass_may_set_new_attributes():
    class CountingFilter(gt.GaussianSumFilter):
        pass

    class ScaledSensor(sensors.Sensor):
        def measure(self, states):
            return self.gain * states[:, :1]

    sensor = ScaledSensor(1e-9)
    tracker = CountingFilter(PRIOR, CV, {"a": sensor})
    tracker.count = 0
    for time, sensor.gain in [(1, 1.0), (2, 4.0)]:
        assert tracker.step(time, {"a": 8}).mean()[0] == pytest.approx(8 / sensor.gain)


@BOTH_FILTER_TYPES
def test_forecast_does_not_affect_later_steps(filter_type):
    forecasting, reference = (filter_type(PRIOR, CV, SENSORS) for _ in range(2))
    for time in range(1, 6):
        mean = forecasting.step(time, create_measurements(time)).mean()
        assert_array_equal(mean, reference.step(time, create_measurements(time)).mean())
        assert_allclose(forecasting.forecast(time + 5).mean()[:2], mean[:2] + 5 * mean[2:])
    assert "forecast" in gt.GaussianSumFilter.predict.__doc__


def measure_with_lag(state, time):
    return state[:2] - 0.01 * time


def compute_transition_matrix(dt):
    return np.eye(4) + dt * np.eye(4, k=2)


FACTORIES = [
    partial(gt.GaussianSumFilter, PRIOR, SWITCHING, SENSORS),
    partial(
        gt.GaussianSumFilter,
        PRIOR,
        motion.Linear(compute_transition_matrix, 1, dt=0.5),
        SENSORS | {"b": sensors.Nonlinear(measure_with_lag, [1, 1])},
    ),
    partial(gt.FusionFilter, PRIOR, CV, SENSORS),
    partial(gt.FusionFilter, PRIOR, CV, SENSORS, feedback=False),
    *(partial(gt.FusionFilter, PRIOR, CV, SENSORS, pool=pool) for pool in ("bayes", "linear")),
    *(partial(gt.FusionFilter, PRIOR, CV, SENSORS, weights=rule) for rule in ("uniform", [1, 3])),
]


@pytest.mark.parametrize(
    "copy_filter", [copy.copy, copy.deepcopy, lambda tracker: pickle.loads(pickle.dumps(tracker))]
)
@pytest.mark.parametrize("create_filter", FACTORIES)
def test_copy_has_an_independent_history_for_late_data(create_filter, copy_filter):
    tracker = create_filter()
    reference = create_filter()
    for instance in (tracker, reference):
        instance.run(
            [(time, name, z) for time in (1, 2, 3, 4) for name, z in create_measurements(time).items()]
        )
    clone = copy_filter(tracker)
    copy_filter(tracker).step(9, create_measurements(9))
    expected = reference.step(2.5, create_measurements(2.5))
    for instance in (tracker, clone):
        assert_array_equal(instance.step(2.5, create_measurements(2.5)).means, expected.means)
        assert instance.time == reference.time


def test_predict_update_reduce_equals_step():
    stepped, manual = (gt.GaussianSumFilter(PRIOR, SWITCHING, SENSORS) for _ in range(2))
    for time in range(1, 6):
        stepped.step(time, create_measurements(time))
        manual.predict(time)
        for name, z in create_measurements(time).items():
            manual.update(name, z)
        assert_allclose(manual.reduce().means, stepped.belief.means)
        assert manual.estimate.nis == pytest.approx(stepped.estimate.nis)
        assert manual.log_likelihood == pytest.approx(stepped.log_likelihood)


BEARING = sensors.Bearing([-30, -40], 1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda tracker: tracker.step(1, {"a": 53}),
        lambda tracker: tracker.step(1, {"scan": [[0.9], [-53]]}),
        lambda tracker: tracker.run(gt.Dataset.from_arrays(range(1, 9), {"a": np.full(8, 53)})),
        lambda tracker: tracker.run_many(
            [gt.Dataset.from_arrays([1, 2], {"a": [0.9, z]}) for z in (0.9, 53)]
        ),
        lambda tracker: gt.priors.from_measurement(BEARING, 53, ranges=(1, 100)),
        lambda tracker: gt.GaussianSumFilter(G.gaussian(90, 1), motion.Linear(1, 1, angles=[0]), {}),
    ],
)
def test_angle_in_degrees_is_rejected(call):
    tracker = gt.GaussianSumFilter(PRIOR, CV, {"a": BEARING, "scan": sensors.Cluttered(BEARING, 0.9, 1)})
    with pytest.raises(ValueError, match="looks like degrees"):
        call(tracker)


def test_log_with_an_angle_unit_may_exceed_one_revolution():
    frame = pd.DataFrame({"time": [1.0], "bearing": [720 + 53.0]})
    log = gt.read_log(frame, sensors={"a": "bearing"}, units={"bearing": "deg"})
    assert next(iter(log))[2] == pytest.approx(np.radians(53))


CONTROLLED_MOTION = motion.Nonlinear(lambda x, dt, control: x + dt * control, lambda dt: 1e-6 * dt)
CONTROLS = gt.Controls([9, 10], [1.0, 0.0])


@pytest.mark.parametrize(
    "filter_type", [gt.GaussianSumFilter, gt.FusionFilter, baselines.EKF, baselines.ParticleFilter]
)
def test_filter_integrates_through_every_change_of_control(filter_type):
    tracker = filter_type(G.gaussian(0, 1e-6), CONTROLLED_MOTION, {"a": sensors.Position(1e4)})
    assert tracker.run([(10, "a", 0)], control=CONTROLS).means[0] == pytest.approx(9, abs=0.01)


def test_change_of_control_does_not_switch_modes():
    model = motion.Switching([CONTROLLED_MOTION, CONTROLLED_MOTION], [[0.5, 0.5], [0, 1]], [1, 0])
    track = gt.GaussianSumFilter(G.gaussian(0, 1), model, {}).run([(10, None, None)], control=CONTROLS)
    assert_allclose(track.mode_probabilities, [[0.5, 0.5]])
    assert_allclose(track.means, [[9]])


def test_increments_are_distributed_over_their_intervals():
    control = gt.Controls.from_increments([2, 6], [1, 8], start=0)
    track = gt.GaussianSumFilter(G.gaussian(0, 1), CONTROLLED_MOTION, {}).smooth(
        [(t, None, None) for t in (1, 3, 6)], control
    )
    assert_allclose(track.means.ravel(), [0.5, 3, 9])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tracker: tracker.step(1), "needs a control, but none was given"),
        (lambda tracker: tracker.step(11, control=CONTROLS), "control ends at time 10"),
        (lambda tracker: tracker.step(3, control=gt.Controls([9], [1], start=2)), "control begins at time 2"),
        (
            lambda tracker: tracker.run([(1, None, None)], control=np.ones((5, 2))),
            r"use Controls\(times, values\)",
        ),
        (lambda tracker: gt.Controls([2, 1], [0, 0]), "must increase"),
        (lambda tracker: gt.Controls([1, 2], [[0, 0, 0]]), "a row for each of the 2 times"),
    ],
)
def test_missing_or_invalid_control_raises_a_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(gt.GaussianSumFilter(G.gaussian(0, 1), CONTROLLED_MOTION, {}))


def test_reducers_may_be_listed_in_one_string():
    study = gt.compare("glint", reducers="ctd, runnalls", orders=2, runs=2, costly=(), workers=1)
    assert list(study.summary["method"]) == ["ctd", "runnalls"]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs signal.setitimer")
@BOTH_FILTER_TYPES
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # interrupts in finalizers
def test_interrupt_at_any_point_raises_keyboard_interrupt(filter_type):
    tracker = filter_type(PRIOR, CV, {"a": BEARING, "b": BEARING})
    rows = [(time, name, 0.9 + 0.01 * (name == "a")) for time in (1, 2, 3) for name in "ab"]
    tracker.smooth(rows)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)

    def smooth_until_stopped(delay):
        signal.setitimer(signal.ITIMER_REAL, delay, 1.0)  # repeats, since a finalizer may swallow one
        while True:
            tracker.smooth(rows)

    try:
        for delay in np.linspace(1e-4, 2e-3, 100):
            with pytest.raises(KeyboardInterrupt):
                smooth_until_stopped(delay)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


def test_correlated_noise_from_filterpy_is_rejected():
    kf = KalmanFilter(2, 1)
    kf.M = np.array([[0.5], [0.0]])
    with pytest.raises(ValueError, match="M is not zero"):
        gt.GaussianSumFilter.from_filterpy(kf)


@BOTH_FILTER_TYPES
def test_two_steps_at_each_time_are_accepted_with_a_window_of_one(filter_type):
    tracker = filter_type(PRIOR, CV, SENSORS, window=1)
    for time in range(1, 60):
        for name, z in create_measurements(time).items():
            tracker.step(time, {name: z})
    assert tracker.time == 59


def test_repeated_predict_at_the_end_of_a_run_is_accepted():
    tracker = gt.GaussianSumFilter(PRIOR, CV, SENSORS)
    expected = tracker.run([(time, "a", [time, 0]) for time in range(1, 11)]).means[-1]
    for _ in range(50):
        assert_allclose(tracker.predict(10).mean(), expected)


def test_update_gets_the_dt_of_a_step_that_late_data_has_shortened():
    models = PRIOR, CV, {"a": GPS, "b": sensors.Position(lambda dt: dt * np.eye(2))}
    tracker = gt.GaussianSumFilter(*models)
    tracker.predict(3)
    tracker.step(2.5, {"a": [2, 0]})
    expected = gt.GaussianSumFilter(*models).run([(2.5, "a", [2, 0]), (3, "b", [4, 1])])
    assert_allclose(tracker.update("b", [4, 1]).mean(), expected.means[-1])
