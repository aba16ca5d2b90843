"""Bias, scale and latency against Kalman filters that are augmented manually, and against simulated truth."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, expm

import gmtrack as gt
from gmtrack import Unknown, motion, sensors

G = gt.GaussianMixture
PRIOR = G.gaussian([20, 3], [1, 0.1])
INTENSITY = 0.05
CV = motion.ConstantVelocity(1, INTENSITY)
POSITION = sensors.Position(0.25)
TIMES = np.cumsum(np.random.default_rng(0).uniform(0.3, 1.5, 30))


def discretize_cv(dt):
    return np.array([[1, dt], [0, 1]]), INTENSITY * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])


def run_reference_ekf(errors, measure, zs, latency=0.0):
    """Run an EKF and RTS smoother on (x, v, errors...). `measure` gives both sensors' h and Jacobian."""
    sds, taus = np.array(errors).reshape(-1, 2).T
    x = np.concatenate([PRIOR.mean(), np.zeros(len(sds))])
    P = block_diag(PRIOR.cov(), np.diag(sds**2))
    steps = []
    for dt, z in zip(np.diff(TIMES, prepend=0), zs, strict=True):
        decays = np.exp(-dt / taus)
        F = block_diag(discretize_cv(dt)[0], np.diag(decays))
        predicted_covariance = F @ P @ F.T + block_diag(
            discretize_cv(dt)[1], np.diag(sds**2 * (1 - decays**2))
        )
        smoother_gain = P @ F.T @ np.linalg.inv(predicted_covariance)
        x = predicted = F @ x
        P = predicted_covariance
        for row in range(2):
            value, H = (np.array(part, float) for part in measure(*x)[row])
            K = P @ H / (H @ P @ H + 0.25 + 2 * row * H[:2] @ discretize_cv(latency)[1] @ H[:2])
            x = x + K * (z[row] - value)
            P = P - np.outer(K, H @ P)
        steps.append((x, P, predicted, smoother_gain))
    smoothed = [x]
    for (x, *_), (*_, predicted, smoother_gain) in zip(steps[-2::-1], steps[:0:-1], strict=True):
        smoothed.append(x + smoother_gain @ (smoothed[-1] - predicted))
    return np.array([step[0] for step in steps]), np.array([step[1] for step in steps]), smoothed[::-1]


SHARED = Unknown(2.0, tau=9.0, name="clock")
CASES = {
    "known": (
        {"bias": 0.7, "scale": 0.1, "latency": 0.2},
        [],
        lambda x, v: [(x, [1, 0]), (1.1 * (x - 0.2 * v) + 0.7, [1.1, -0.22])],
    ),
    "constant bias": (
        {"bias": Unknown(2)},
        [2, np.inf],
        lambda x, v, b: [(x, [1, 0, 0]), (x + b, [1, 0, 1])],
    ),
    "correlated": ({"bias": Unknown(2, 5)}, [2, 5], lambda x, v, b: [(x, [1, 0, 0]), (x + b, [1, 0, 1])]),
    "scale": (
        {"scale": Unknown(0.05)},
        [0.05, np.inf],
        lambda x, v, s: [(x, [1, 0, 0]), ((1 + s) * x, [1 + s, 0, x])],
    ),
    "latency": (
        {"latency": Unknown(0.2)},
        [0.2, np.inf],
        lambda x, v, lag: [(x, [1, 0, 0]), (x - lag * v, [1, -lag, -v])],
    ),
    "all": (
        {"bias": Unknown(1, 4), "scale": Unknown(0.05), "latency": 0.1},
        [1, 4, 0.05, np.inf],
        lambda x, v, b, s: [
            (x, [1, 0, 0, 0]),
            ((1 + s) * (x - 0.1 * v) + b, [1 + s, -0.1 * (1 + s), 1, x - 0.1 * v]),
        ],
    ),
}
ZS = 20 + 3 * TIMES[:, None] * [1, 1.02] + np.random.default_rng(1).normal(0, 0.5, (len(TIMES), 2))
LOG = gt.Dataset.from_arrays(TIMES, {"a": ZS[:, 0], "b": ZS[:, 1]})
MODELS = {
    "built in": (CV, POSITION),
    "matrices": (
        motion.Linear(lambda dt: discretize_cv(dt)[0], lambda dt: discretize_cv(dt)[1]),
        sensors.Linear([1, 0], 0.25),
    ),
    "functions": (
        motion.Nonlinear(
            lambda x, dt: discretize_cv(dt)[0] @ x,
            lambda dt: discretize_cv(dt)[1],
            lambda x, dt: discretize_cv(dt)[0],
            blocks={"position": 0, "velocity": 1},
        ),
        sensors.Nonlinear(lambda x: x @ [1, 0], 0.25, lambda x: [1, 0]),
    ),
    "kernels": (CV, sensors.Range([0], 0.25)),
}


@pytest.mark.parametrize(("model", "sensor"), MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(("arguments", "errors", "measure"), CASES.values(), ids=CASES)
def test_errors_match_manually_augmented_filter(model, sensor, arguments, errors, measure):
    latency = arguments.get("latency", 0.0)
    means, covariances, smoothed = run_reference_ekf(errors, measure, ZS, getattr(latency, "sd", latency))
    f = gt.GaussianSumFilter(PRIOR, model, {"a": sensor, "b": sensor.with_errors(**arguments)}, split=False)
    stepped = pickle.loads(pickle.dumps(f)) if model is CV else copy.copy(f)
    assert_allclose(f.smooth(LOG).means, smoothed, atol=1e-6)
    track = f.run(LOG)
    assert_allclose(track.means, means, atol=1e-6)
    assert_allclose(track.covariances, covariances, atol=1e-7)
    for time, (a, b) in zip(TIMES, ZS, strict=True):
        stepped.step(time, {"a": a, "b": b})
    assert_allclose(stepped.belief.mean(), means[-1], atol=1e-6)


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.baselines.KF, gt.baselines.UKF])
def test_unknowns_with_one_name_share_a_state(filter_type):
    sensor_pair = {
        "a": POSITION.with_errors(bias=SHARED),
        "b": sensors.Linear([2, 0], 0.25).with_errors(bias=SHARED),
    }
    means, *_ = run_reference_ekf([2, 9], lambda x, v, b: [(x + b, [1, 0, 1]), (2 * x + b, [2, 0, 1])], ZS)
    track = filter_type(PRIOR, CV, sensor_pair).run(LOG)
    assert_allclose(track.means, means, atol=1e-8)
    assert list(track.to_frame())[:5] == ["time", "x", "vx", "clock", "sd_x"]


@pytest.mark.parametrize(("model", "sensor"), MODELS.values(), ids=MODELS)
def test_bias_may_sum_shared_and_individual_terms(model, sensor):
    sensor_pair = {
        "a": sensor.with_errors(bias=SHARED),
        "b": sensor.with_errors(bias=[SHARED, Unknown(0.5, 3)]),
    }
    means, *_ = run_reference_ekf(
        [2, 9, 0.5, 3], lambda x, v, c, b: [(x + c, [1, 0, 1, 0]), (x + c + b, [1, 0, 1, 1])], ZS
    )
    f = gt.GaussianSumFilter(PRIOR, model, sensor_pair, split=False)
    assert f.motion.state_names[2:] == ("clock", "b_bias")
    assert_allclose(f.run(LOG).means, means, atol=1e-6)


def test_error_states_are_named_by_sensor_and_row():
    gps = sensors.Position(np.eye(2)).with_errors(bias=Unknown(1), scale=Unknown(0.1))
    radar = sensors.RangeBearing([0, 0], [1, 1]).with_errors(Unknown([0, 0.1]), latency=Unknown(1))
    named_sensors = {"a": gps, "b": gps, "radar": sensors.Cluttered(radar, 0.9, 1)}
    f = gt.GaussianSumFilter(G.gaussian(np.ones(4), 1), motion.ConstantVelocity(2, 1), named_sensors)
    error_names = [f"{name}_{error}" for name in "ab" for error in ("bias_0", "bias_1", "scale")]
    assert f.motion.state_names == ("x", "y", "vx", "vy", *error_names, "radar_bias_1", "radar_latency")
    assert_allclose(np.diag(f.belief.cov())[4:], [1, 1, 0.01, 1, 1, 0.01, 0.01, 1])


def simulate_runs(arguments, run_count, rng, lag=0.0):
    """Return truth (runs, T, d) and logs. The target moves during the `lag` before each timestamp."""
    unknowns = [error for error in arguments.values() if isinstance(error, Unknown)]
    state = PRIOR.sample(run_count, rng)
    errors = {
        kind: error.sd * rng.normal(size=run_count) if error in unknowns else error
        for kind, error in arguments.items()
    }
    truth = []
    zs = []
    for dt in np.diff(TIMES, prepend=0):
        for kind, error in arguments.items():
            if getattr(error, "tau", None):
                decay = np.exp(-dt / error.tau)
                errors[kind] = decay * errors[kind] + error.sd * np.sqrt(1 - decay**2) * rng.normal(
                    size=run_count
                )
        for interval in (dt - lag, lag):
            previous_state = state
            state = state @ discretize_cv(interval)[0].T + rng.multivariate_normal(
                [0, 0], discretize_cv(interval)[1], run_count
            )
        delayed_position = previous_state[:, 0] - (errors.get("latency", 0.0) - lag) * previous_state[:, 1]
        exact = [state[:, 0], (1 + errors.get("scale", 0.0)) * delayed_position + errors.get("bias", 0.0)]
        zs.append(exact + rng.normal(0, 0.5, (2, run_count)))
        truth.append(
            np.column_stack([state, *(errors[kind] for kind in arguments if arguments[kind] in unknowns)])
        )
    logs = [gt.Dataset.from_arrays(TIMES, {"a": a, "b": b}) for a, b in np.transpose(zs, (2, 1, 0))]
    return np.swapaxes(truth, 0, 1), logs


def compute_mean_nees(tracks, truth):
    errors = np.array([track.means for track in tracks]) - truth
    covariances = np.array([track.covariances for track in tracks])
    return np.mean(errors * np.linalg.solve(covariances, errors[..., None])[..., 0])


@pytest.mark.parametrize("case", CASES)
def test_error_model_is_consistent(case, rng):
    arguments = CASES[case][0]
    lag = arguments.get("latency", 0.0)
    truth, logs = simulate_runs(arguments, 400, rng, lag if isinstance(lag, float) else 0.0)
    tracks = gt.GaussianSumFilter(
        PRIOR, CV, {"a": POSITION, "b": POSITION.with_errors(**arguments)}
    ).run_many(logs, False)
    assert 0.9 < compute_mean_nees(tracks, truth) < 1.1
    unmodeled = gt.GaussianSumFilter(PRIOR, CV, {"a": POSITION, "b": POSITION}).run_many(logs, False)
    assert compute_mean_nees(unmodeled, truth[..., :2]) > 1.25


@pytest.mark.parametrize("options", [{}, {"feedback": False}])
def test_fusion_does_not_exclude_declared_bias(options, rng):
    arguments = {"bias": Unknown(5, 30)}
    truth, logs = simulate_runs(arguments, 40, rng)
    sensor_pair = {"a": POSITION, "b": POSITION.with_errors(**arguments)}
    tracks = gt.FusionFilter(PRIOR, CV, sensor_pair, **options).run_many(logs, False)
    assert np.mean([track.excluded for track in tracks]) < 0.01
    assert (0.3 if options else 0.85) < compute_mean_nees(tracks, truth) < 1.15


def test_known_bias_counts_once_under_tempering_and_measurement_noise():
    sensor_pair = {"a": POSITION, "b": POSITION.with_errors(bias=40)}
    shifted = gt.Dataset.from_arrays(TIMES, {"a": ZS[:, 0], "b": ZS[:, 1] + 40})
    expected = gt.FusionFilter(PRIOR, CV, {"a": POSITION, "b": POSITION}, weights="uniform").run(LOG)
    assert_allclose(
        gt.FusionFilter(PRIOR, CV, sensor_pair, weights="uniform").run(shifted).means, expected.means
    )
    belief = gt.GaussianSumFilter(PRIOR, CV, sensor_pair).step(0, {"b": gt.Measurement(62, noise=1)})
    assert belief.mean()[0] == pytest.approx(21)


def test_switching_propagates_error_states():
    arguments, errors, measure = CASES["correlated"]
    identical_modes = motion.Switching([CV, CV], [[0.8, 0.2], [0.3, 0.7]])
    means, _, smoothed = run_reference_ekf(errors, measure, ZS)
    sensor_pair = {"a": POSITION, "b": POSITION.with_errors(**arguments)}
    assert_allclose(
        gt.GaussianSumFilter(PRIOR, identical_modes, sensor_pair).smooth(LOG).means, smoothed, atol=1e-6
    )
    for filter_type in (gt.GaussianSumFilter, gt.baselines.IMM):
        assert_allclose(filter_type(PRIOR, identical_modes, sensor_pair).run(LOG).means, means, atol=1e-8)


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
def test_filter_with_error_states_is_restored_and_rebuilt(filter_type, tmp_path):
    sensor_pair = {"a": sensors.Linear([1, 0], 0.25), "b": POSITION.with_errors(**CASES["all"][0])}
    rows = list(LOG)
    f, restored = (filter_type(PRIOR, CV, sensor_pair) for _ in range(2))
    f.run(rows[:20])
    f.save(tmp_path / "f.json")
    restored.restore(tmp_path / "f.json")
    rebuilt = [
        filter_type(f.belief, *models, time=f.time) for models in [(f.motion, f.sensors), (CV, sensor_pair)]
    ]
    expected = f.run(rows[20:]).means
    assert_array_equal(restored.run(rows[20:]).means, expected)
    for tracker in rebuilt:
        assert_allclose(tracker.run(rows[20:]).means, expected, atol=0.05)
    other_sensors = {"a": POSITION.with_errors(**CASES["all"][0]), "b": POSITION}
    with pytest.raises(ValueError, match="saved with unknowns"):
        filter_type(PRIOR, CV, other_sensors).restore(tmp_path / "f.json")


@pytest.mark.parametrize("model", [motion.CoordinatedTurn(1, rate=0.8), motion.Singer(2, 1, tau=0.7)])
def test_latency_inverts_turn_and_decay_exactly(model):
    (step,) = model.steps(0, 0.5, None)
    delayed = sensors.Position(np.eye(2)).with_errors(latency=0.5).bound_to(model)
    assert_allclose(
        delayed.matrix(model.dim) @ step.transitions[0].matrix(model.dim), np.eye(2, model.dim), atol=1e-12
    )
    assert_allclose(expm(0.5 * model.rates()), step.transitions[0].matrix(model.dim), atol=1e-12)


def test_latency_shifts_platform_position():
    ship = sensors.Range(lambda time: [-10 * time], 1).with_errors(latency=0.5).bound_to(CV)
    assert ship.at(2.0).measure(np.array([[4.0, 2.0]])) == pytest.approx(3 + 15)


def test_prior_from_measurement_is_correlated_with_errors():
    sensor_pair = {
        "a": POSITION.with_errors(bias=Unknown(3), scale=0.25, latency=0.5),
        "b": POSITION.with_errors(SHARED),
    }
    prior = gt.priors.from_reading(CV, sensor_pair, (0.0, "a", 50.0), rest=G.gaussian(2, 4))
    expected = gt.GaussianSumFilter(G.gaussian([0, 2], [1e12, 4]), CV, sensor_pair).step(0, {"a": 50.0})
    assert_allclose(prior.mean(), expected.mean(), atol=1e-6)
    assert_allclose(prior.cov(), expected.cov(), atol=1e-6)


def create_filter(sensor, model=CV, prior=PRIOR):
    return gt.GaussianSumFilter(prior, model, {"a": sensor, "b": POSITION.with_errors(bias=SHARED)})


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Unknown(-1), "sd must not be negative"),
        (lambda: Unknown(0), "given as a number"),
        (lambda: Unknown(1, tau=0), "tau must be positive"),
        (lambda: POSITION.with_errors(bias=[1, 2]), "bias must have one value"),
        (lambda: POSITION.with_errors(bias=[Unknown(1), Unknown(1)]), "need different names"),
        (lambda: POSITION.with_errors(bias=[1.0, Unknown(1)]), "must list only Unknowns"),
        (lambda: POSITION.with_errors(scale=[SHARED, Unknown(1)]), "only a bias may be a list"),
        (lambda: POSITION.with_errors(scale=-1), "above −1"),
        (lambda: POSITION.with_errors(bias=1).with_errors(scale=0.1), "all in one call"),
        (lambda: sensors.RangeBearing([0, 0], [1, 1]).with_errors(scale=0.1), "row 1 of z is an angle"),
        (lambda: sensors.Range(lambda time: [time], 1).with_errors(latency=Unknown(1)), "not a path"),
        (
            lambda: create_filter(POSITION.with_errors(bias=Unknown(1, name="Clock"))),
            "are one state, but one has sd",
        ),
        (
            lambda: create_filter(POSITION.with_errors(bias=Unknown(1, name="vx"))),
            "as is one of the motion's states",
        ),
        (
            lambda: create_filter(POSITION.with_errors(latency=1), motion.RandomWalk(2, 1)),
            "latency needs a velocity",
        ),
        (lambda: create_filter(POSITION, prior=G.gaussian(0, 1)), "dimension 2, or 3 with the error states"),
        (lambda: create_filter(sensors.Linear([1, 0, 1], 1)), "H has 3 columns"),
        (
            lambda: POSITION.with_errors(SHARED).measure(np.ones((1, 3))),
            "use the sensor in the filter's sensors",
        ),
        (lambda: gt.priors.from_measurement(POSITION.with_errors(bias=1), 3), "use priors.from_reading"),
    ],
)
def test_invalid_errors_are_rejected(action, message):
    with pytest.raises(ValueError, match=message):
        action()
