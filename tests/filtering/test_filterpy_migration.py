"""filterpy's idioms give filterpy's result, or an error that names the cause."""

import numpy as np
import pytest
from filterpy.common import Q_discrete_white_noise
from filterpy.kalman import KalmanFilter
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack import motion, sensors

F = np.array([[1.0, 1.0], [0.0, 1.0]])
H = np.array([[1.0, 0.0]])
Q = Q_discrete_white_noise(2, 1.0, 0.1)
PRIOR = gt.GaussianMixture.gaussian([[0.0], [1.0]], np.eye(2))
ZS = [1.2, 1.9, 3.4, 3.8, 5.1]


def create_filter(motion_model=None, sensor=None):
    return gt.GaussianSumFilter(
        PRIOR, motion_model or motion.Linear(F, Q), {"z": sensor or sensors.Linear(H, 1)}
    )


def run_filterpy(zs, u=None, **settings):
    kf = KalmanFilter(2, 1)
    vars(kf).update({"x": np.array([[0.0], [1.0]]), "F": F, "H": H, "Q": Q} | settings)
    for z in zs:
        kf.predict(u)
        kf.update(z)
    return kf.x.ravel()


def compute_last_mean(tracker, zs, **options):
    return tracker.run([(time, "z", z) for time, z in enumerate(zs, 1)], **options).means[-1]


def test_none_is_a_missing_measurement():
    zs = [1.2, None, 3.4, None, 5.1]
    assert_allclose(compute_last_mean(create_filter(), zs), run_filterpy(zs))


def test_one_control_applies_to_all_steps():
    B = np.array([[0.5], [1.0]])
    assert_allclose(
        compute_last_mean(create_filter(motion.Linear(F, Q, B=B)), ZS, control=0.2),
        run_filterpy(ZS, 0.2, B=B),
    )


def test_functions_may_return_columns_and_mutate_the_state():
    def fx(x, dt):
        x[0] += dt * x[1]
        return x.reshape(2, 1)

    tracker = create_filter(
        motion.Nonlinear(fx, Q), sensors.Nonlinear(lambda x: np.array([[x[0]]]), 1, lambda x: H)
    )
    assert_allclose(compute_last_mean(tracker, ZS), run_filterpy(ZS))


def test_process_noise_may_be_a_scalar():
    assert_allclose(
        compute_last_mean(create_filter(motion.Linear(F, 0.3)), ZS), run_filterpy(ZS, Q=0.3 * np.eye(2))
    )


@pytest.mark.parametrize(
    "advance", [lambda tracker: tracker.step(0.1, {"z": 1}), lambda tracker: tracker.predict(0.1)]
)
def test_dt_passed_as_time_is_rejected(advance):
    tracker = create_filter(motion.ConstantVelocity(1, 1))
    with pytest.raises(ValueError, match="absolute timestamp, not dt"):
        [advance(tracker) for _ in range(50)]


def test_many_measurements_at_a_later_time_are_accepted():
    tracker = create_filter()
    for time in [1] * 30 + [2] * 50:
        tracker.step(time, {"z": 1})


@pytest.mark.filterwarnings("ignore::gmtrack.GmtrackWarning")
def test_measurements_of_one_time_may_be_passed_separately():
    sensor = sensors.Nonlinear(lambda x, satellite: x[0] - satellite, 1)
    rows = [(1, "z", gt.Measurement(1.0 - k, data={"satellite": k})) for k in range(45)]
    stepped, manual, expected = (create_filter(sensor=sensor) for _ in range(3))
    for time, name, z in rows:
        stepped.step(time, {name: z})
        manual.predict(time)
        manual.update(name, z)
    expected.run(rows)
    assert_allclose([stepped.belief.cov(), manual.belief.cov()], [expected.belief.cov()] * 2, rtol=1e-6)


INTERLEAVED_MOTION = motion.Linear(np.kron(np.eye(2), F), np.eye(4))
PRIOR_4D = gt.GaussianMixture.gaussian(np.zeros(4), 1)
INVALID_CALLS = {
    "update(z, R)": (
        lambda: create_filter().update(np.array([1.0]), 4.0),
        "takes a sensor's name and then z",
    ),
    "step(z)": (lambda: create_filter().step(1, [1.2]), "must be a dict from sensor names to z"),
    "batch_filter(zs)": (lambda: create_filter().run(ZS), r"rows must be \(time, sensor name, z\)"),
    "x for the prior": (lambda: gt.GaussianSumFilter([0, 1], motion.Linear(F, Q), {}), "must be a Gaussian"),
    "F for the motion": (lambda: gt.GaussianSumFilter(PRIOR, F, {}), "must be a motion model"),
    "x as a column in h": (
        lambda: compute_last_mean(create_filter(sensor=sensors.Nonlinear(lambda x: x[0, 0], 1)), ZS),
        r"h fails on a state of shape \(2,\)",
    ),
    "hx_args": (
        lambda: compute_last_mean(
            create_filter(sensor=sensors.Nonlinear(lambda x, landmark: x[0] - landmark, 1)), ZS
        ),
        "h needs 'landmark'; pass it in the measurement",
    ),
    "u for the control": (lambda: motion.Nonlinear(lambda x, dt, u: x, Q), "needs 'u'.*control"),
    "HJacobian before Hx": (
        lambda: compute_last_mean(
            create_filter(sensor=sensors.Nonlinear(lambda x: H, 1, lambda x: x[0])), ZS
        ),
        "must return shape",
    ),
    "a transposed Jacobian": (
        lambda: compute_last_mean(create_filter(motion.Nonlinear(lambda x: F @ x, Q, lambda x: F.T)), ZS),
        "Jacobian is not that of its function",
    ),
    "F for another dt": (
        lambda: create_filter().step(0.1, {"z": 1}),
        "no whole number of the motion's steps",
    ),
    "a position in (x, vx, y, vy)": (
        lambda: gt.GaussianSumFilter(PRIOR_4D, INTERLEAVED_MOTION, {"z": sensors.Position(np.eye(2))}),
        "blocks=",
    ),
}


@pytest.mark.parametrize(("call", "message"), INVALID_CALLS.values(), ids=INVALID_CALLS)
def test_invalid_call_raises_a_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
