"""Motion models against closed forms, filterpy and sampling."""

import numpy as np
import pytest
from filterpy.common import Q_continuous_white_noise
from scipy import integrate, linalg

import gmtrack as gt
from gmtrack import motion

G = gt.GaussianMixture


def get_transition(model, dt):
    (step,) = model.steps(0.0, dt, None)
    return step.transitions[0]


def predict_through(model, prior, *times, **options):
    f = gt.GaussianSumFilter(prior, model, {}, reducer=None)
    return [f.predict(time, **options) for time in times][-1]


@pytest.mark.parametrize(
    ("motion_type", "block_count"), [(motion.ConstantVelocity, 2), (motion.ConstantAcceleration, 3)]
)
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_kinematic_noise_matches_filterpy(motion_type, block_count, ndim):
    expected = np.kron(Q_continuous_white_noise(block_count, 0.7, 2.0), np.eye(ndim))
    np.testing.assert_allclose(get_transition(motion_type(ndim, 2.0), 0.7).noise.cov(), expected, rtol=1e-13)


@pytest.mark.parametrize("dt", [1e-4, 0.9, 400.0])
def test_singer_matches_integral_of_dynamics(dt):
    A = np.array([[0, 1, 0], [0, 0, 1], [0, 0, -1 / 3]])
    Q, _ = integrate.quad_vec(lambda t: 2 * np.outer(*[linalg.expm(A * t)[:, 2]] * 2), 0, dt, epsrel=1e-13)
    transition = get_transition(motion.Singer(1, 2.0, tau=3.0), dt)
    np.testing.assert_allclose(transition.matrix(3), linalg.expm(A * dt), rtol=1e-9)
    np.testing.assert_allclose(transition.noise.cov(), Q, rtol=1e-9)


@pytest.mark.parametrize("rate", [0.0, 1e-9, 0.3, -2.0])
@pytest.mark.parametrize("ndim", [2, 3])
def test_turn_follows_circle_or_line(rate, ndim):
    state = np.array([1, 2, 5, 3, 0, -1.0]) if ndim == 3 else np.array([1, 2, 3, 0.0])
    angle = 4 * rate
    x, y = (13, 2) if abs(rate) < 1e-6 else (1 + 3 * np.sin(angle) / rate, 2 + 3 * (1 - np.cos(angle)) / rate)
    expected = [x, y, *[1] * (ndim - 2), 3 * np.cos(angle), 3 * np.sin(angle), *[-1] * (ndim - 2)]
    known = get_transition(motion.CoordinatedTurn(1.0, rate, ndim=ndim), 4.0).evaluate(state[None])
    estimated = get_transition(motion.CoordinatedTurn(1.0, q_rate=1.0, ndim=ndim), 4.0).evaluate(
        np.r_[state, rate][None]
    )
    np.testing.assert_allclose(known[0], expected, atol=1e-7)
    np.testing.assert_allclose(estimated[0], [*expected, rate], atol=1e-7)


def test_uneven_steps_compose():
    belief = predict_through(motion.ConstantVelocity(1, 1.0), G.gaussian([0, 0], 0), 0.5, 2.0)
    np.testing.assert_allclose(belief.cov(), [[8 / 3, 2], [2, 2]])


@pytest.mark.parametrize(
    "noise", [G.gaussian([0.1, 0], [1, 2]), G([1, 3], [[0, 1], [0, -1]], [np.eye(2)] * 2)]
)
def test_interval_of_several_steps_matches_stepwise_prediction(noise):
    model = motion.Linear([[1, 0.1], [0, 0.9]], noise, dt=0.1, B=[0, 1])
    prior = G.gaussian([1, 2], 1)
    single_step, stepwise = (
        predict_through(model, prior, 0.7, control=2),
        predict_through(model, prior, *np.arange(1, 8) / 10, control=2),
    )
    assert len(single_step) == len(noise) ** 7
    np.testing.assert_allclose(single_step.mean(), stepwise.mean())
    np.testing.assert_allclose(single_step.cov(), stepwise.cov())


def test_matrices_may_be_functions_of_dt():
    model = motion.Linear(lambda dt: [[1, dt], [0, 1]], lambda dt: Q_continuous_white_noise(2, dt))
    prior = G.gaussian([1, 2], 1)
    np.testing.assert_allclose(
        predict_through(model, prior, 0.3).cov(),
        predict_through(motion.ConstantVelocity(1, 1), prior, 0.3).cov(),
    )


def test_nonlinear_function_receives_time_dt_and_control():
    model = motion.Nonlinear(lambda x, control, time, dt: x + dt * control * time, 1.0, dt=0.5)
    belief = predict_through(model, G.gaussian(0, 0), 1.0, control=[2])
    assert (belief.mean()[0], belief.cov()[0, 0]) == pytest.approx((0.5 + 1.0, 2.0))


def test_sampling_matches_prediction(rng):
    model = motion.Switching(
        [motion.ConstantVelocity(2, [0.1, 2], [3, 1]), motion.CoordinatedTurn(0.1, 0.5)],
        [[0.9, 0.1], [0.4, 0.6]],
        [1, 0],
        dt=1.0,
    )
    prior = G.gaussian([0, 0, 3, 0], 0.1)
    states, modes = model.sample(prior.sample(100_000, rng), model.initial_modes(100_000, rng), 0.0, 3.0, rng)
    belief = predict_through(model, prior, 3.0)
    assert modes.mean() == pytest.approx(belief.weights @ belief.modes, abs=0.005)
    np.testing.assert_allclose(states.mean(axis=0), belief.mean(), atol=0.04)
    np.testing.assert_allclose(np.cov(states.T), belief.cov(), atol=0.15)


def test_seed_and_generator_give_same_samples():
    model = motion.Switching([motion.RandomWalk(1, 1), motion.RandomWalk(1, 9)], [[0.5, 0.5]] * 2, dt=1.0)
    sensor = gt.sensors.Position(1)
    states, modes = np.zeros((20, 1)), np.zeros(20, int)
    for draw in (
        lambda rng: model.initial_modes(20, rng),
        lambda rng: model.sample(states, modes, 0.0, 3.0, rng)[0],
        lambda rng: sensor.sample(states, rng),
    ):
        np.testing.assert_array_equal(draw(7), draw(np.random.default_rng(7)))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: motion.ConstantVelocity(2, -1), "q must not be negative"),
        (lambda: motion.ConstantVelocity(2, [1, 2]), "weights must give"),
        (lambda: motion.RandomWalk(0, 1), "ndim"),
        (lambda: motion.CoordinatedTurn(1), "either rate"),
        (lambda: motion.Linear([[1, 0]], 1), "F must have shape"),
        (lambda: motion.Linear(np.eye(2), np.eye(3)), "noise must have shape"),
        (lambda: motion.Nonlinear(lambda x, k: x, 1), "needs 'k'"),
        (lambda: motion.Switching([motion.RandomWalk(1, 1)] * 2, [[0.9, 0.2], [0.1, 0.8]]), "each row"),
        (
            lambda: motion.Switching([motion.RandomWalk(2, 1), motion.ConstantVelocity(1, 1)], np.eye(2)),
            "share one state",
        ),
        (lambda: predict_through(motion.Linear(1, 1), G.gaussian(0, 1), 1.5), "no whole number"),
        (lambda: predict_through(motion.Nonlinear(np.sin, 1), G.gaussian(0, 1), 1e9), "past the limit"),
        (lambda: predict_through(motion.Linear(1, 1), G.gaussian(0, 1), 1, control=1), "has no B"),
        (lambda: predict_through(motion.Linear(10, 1), G.gaussian(0, 1), 400), "overflow"),
    ],
)
def test_invalid_motion_is_rejected(action, message):
    with pytest.raises(ValueError, match=message):
        action()
