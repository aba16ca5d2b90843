"""Batched runs, single runs and single steps give identical results."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gmtrack as gt
from gmtrack import inference, motion, sensors
from gmtrack.mixture import MixtureBatch
from gmtrack.reducers import CTD, Prune, PruneMerge, Runnalls
from tests.support import create_glint_models, create_random_mixture

G = gt.GaussianMixture
PRIOR, MIXTURE_MOTION, GLINT_SENSORS = create_glint_models()
GAUSSIAN_MOTION, POSITION = motion.ConstantVelocity(2, 0.5), sensors.Position(np.eye(2))
TIMES = np.cumsum(np.tile([1.0, 1.0, 0.5], 8))
FIELDS = "times", "means", "covariances", "log_likelihoods", "nis", "components_before", "components_after"
SWITCHING = motion.Switching([GAUSSIAN_MOTION, motion.CoordinatedTurn(0.1, 0.3)], [[0.9, 0.1], [0.2, 0.8]])
ANGULAR_MOTION = motion.Linear(
    [[1, 0.5], [0, 1]], G([1, 1], np.zeros((2, 2)), [np.eye(2), np.eye(2) / 9]), 0.5, angles=[0]
)
ZERO_WEIGHT_SENSOR = sensors.Position(G([1, 0, 1], np.zeros((3, 2)), np.multiply.outer([1, 2, 9], np.eye(2))))

CASES = {
    "kalman": (PRIOR, GAUSSIAN_MOTION, {"a": POSITION}),
    "exact": (create_random_mixture(3, 4, np.random.default_rng(0)), GAUSSIAN_MOTION, {"a": POSITION}, None),
    "glint": (PRIOR, MIXTURE_MOTION, GLINT_SENSORS),
    "runnalls": (PRIOR, MIXTURE_MOTION, GLINT_SENSORS, Runnalls(3)),
    "prune": (PRIOR, MIXTURE_MOTION, GLINT_SENSORS, Prune(5)),
    "python reducer": (PRIOR, MIXTURE_MOTION, GLINT_SENSORS, PruneMerge(4)),
    "oversized": (PRIOR, MIXTURE_MOTION, dict.fromkeys("abcd", ZERO_WEIGHT_SENSOR)),
    "splitting": (PRIOR, MIXTURE_MOTION, {"a": sensors.RangeBearing([3, 1], [0.1, 1e-3]), "b": POSITION}),
    "moving sensor": (PRIOR, GAUSSIAN_MOTION, {"a": sensors.Bearing(lambda time: [time, -9], 1e-3)}),
    "python sensor": (
        PRIOR,
        GAUSSIAN_MOTION,
        {"a": sensors.Nonlinear(lambda x: x[:, 0] * x[:, 1], 1, vectorized=True)},
    ),
    "turn": (G.gaussian([0, 0, 1, 0, 0], 0.1), motion.CoordinatedTurn(0.1, q_rate=0.01), {"a": POSITION}),
    "switching": (PRIOR, SWITCHING, GLINT_SENSORS),
    "angles": (G.gaussian([3, 1], 0.1), ANGULAR_MOTION, {"a": sensors.Linear([1, 0], 0.1)}),
    "clutter": (PRIOR, GAUSSIAN_MOTION, {"a": sensors.Cluttered(POSITION, 0.9, 0.02)}),
    "nonlinear clutter": (
        PRIOR,
        GAUSSIAN_MOTION,
        {"a": sensors.Cluttered(sensors.Range([3, 1], 0.1), 0.9, 0.1)},
    ),
}


def simulate_measurements(tracker, rng, missing_fraction=0.0):
    """Return each sensor's array of z for a target drawn from the models of `tracker`."""
    state, mode, states = tracker.belief.sample(1, rng), tracker.motion.initial_modes(1, rng), []
    for start, end in zip([0, *TIMES], TIMES, strict=False):
        state, mode = tracker.motion.sample(state, mode, start, end, rng)
        states.append(state)
    arrays = {}
    for name, sensor in tracker.sensors.items():
        z = np.array([sensor.at(t).sample(x, rng)[0] for t, x in zip(TIMES, states, strict=True)])
        if sensor.association:
            z = z[:, None] + 3 * rng.standard_normal((len(z), 3, sensor.dim)) * [[0], [1], [1]]
        z[rng.random(z.shape[:-1]) < missing_fraction] = np.nan
        arrays[name] = z
    return arrays


def assert_identical(track, expected):
    for name in (*FIELDS, "mode_probabilities"):
        assert_array_equal(getattr(track, name), getattr(expected, name), err_msg=name)
    for belief, expected_belief in zip(track.beliefs, expected.beliefs, strict=True):
        assert_array_equal(belief.covariances, expected_belief.covariances)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.3])
@pytest.mark.parametrize("case", CASES)
def test_run_many_run_and_step_agree_bit_for_bit(case, missing_fraction, rng):
    tracker = gt.GaussianSumFilter(*CASES[case])
    arrays = [simulate_measurements(tracker, rng, missing_fraction) for _ in range(11)]
    logs = [gt.Dataset.from_arrays(TIMES, values) for values in arrays]
    assert [len(log_indices) for log_indices, _, _ in tracker._create_batches(logs)] == [11]
    tracks = tracker.run_many(logs)
    assert tracker.time == 0
    for index in (0, 7, 10):
        assert_identical(tracks[index], copy.copy(tracker).run(logs[index]))
        assert_identical(tracks[index], copy.copy(tracker).run(list(logs[index])))
        stepped, estimates = copy.copy(tracker), []
        for step, time in enumerate(TIMES):
            stepped.step(time, {name: z[step] for name, z in arrays[index].items()})
            estimates.append(stepped.estimate)
        assert_identical(tracks[index], tracker.collect_track(estimates))


@pytest.mark.parametrize("case", ["kalman", "glint", "splitting", "turn", "angles", "nonlinear clutter"])
def test_models_with_kernels_run_without_python_steps(case, rng, monkeypatch):
    tracker = gt.GaussianSumFilter(*CASES[case])
    log = gt.Dataset.from_arrays(TIMES, simulate_measurements(tracker, rng))
    monkeypatch.delattr(inference.Stepper, "step")
    assert len(tracker.run(log)) == len(TIMES)


@pytest.mark.parametrize(
    "filter_type", [gt.GaussianSumFilter, gt.FusionFilter, gt.baselines.EKF, gt.baselines.ParticleFilter]
)
def test_run_many_accepts_logs_of_any_form_and_leaves_the_filter_unchanged(filter_type, rng):
    tracker = filter_type(PRIOR, MIXTURE_MOTION, GLINT_SENSORS)
    tracker.step(0.5, {"radar": [0, 0]})
    z = rng.standard_normal((4, 2))
    incomplete = np.where([[0, 0], [0, 1], [0, 0], [1, 1]], np.nan, z)
    logs = [gt.Dataset.from_arrays([1, 2, 3, 4], {"radar": values}) for values in (z, incomplete, -z)]
    logs += [
        gt.Dataset.from_arrays([4, 2, 2, 1], {"radar": z}),
        [(9, "radar", gt.Measurement([1, 2], 4.0))],
        [],
    ]
    if filter_type is gt.baselines.ParticleFilter:
        del logs[1]
    before = tracker.estimate
    for log, track in zip(logs, tracker.run_many(logs), strict=True):
        assert_identical(track, copy.copy(tracker).run(list(log)))
    assert tracker.estimate is before


def test_error_in_run_many_names_the_log():
    tracker = gt.GaussianSumFilter(G.gaussian(0, 0), motion.RandomWalk(1, 0), {"a": sensors.Position(0.0)})
    logs = [gt.Dataset.from_arrays([1, 2], {"a": [0, last]}) for last in (0, 0, 1)]
    with pytest.raises(ValueError, match=r"logs\[2\]: sensor 'a' at time 2: .* impossible"):
        tracker.run_many(logs)


def test_long_run_accepts_late_data_only_within_the_window(rng):
    times, z = np.arange(1.0, 6001), rng.standard_normal((6000, 2))
    tracker, in_order = (
        gt.GaussianSumFilter(PRIOR, GAUSSIAN_MOTION, {"a": POSITION}, window=50) for _ in range(2)
    )
    tracker.run(gt.Dataset.from_arrays(times, {"a": z}), keep_beliefs=False)
    with pytest.raises(ValueError, match="too late"):
        tracker.step(5949.5, {"a": [9, 9]})
    tracker.step(5950.5, {"a": [9, 9]})
    in_order.run(gt.Dataset.from_arrays([*times, 5950.5], {"a": [*z, [9, 9]]}))
    assert tracker.log_likelihood == in_order.log_likelihood


@pytest.mark.parametrize(
    ("times", "arrays", "message"),
    [
        ([1, 2], {"a": np.zeros((3, 2))}, "a row for each of the 2 times"),
        ([[1, 2]], {}, "times must have shape"),
        ([1, np.nan], {}, "times must be finite"),
        ([1, 2], np.zeros((2, 2)), "must be a dict"),
        ([1, 2], {"b": np.zeros((2, 2))}, "unknown sensor 'b'"),
        ([1, 2], {"a": np.zeros((2, 3))}, r"z must have shape \(2,\)"),
        ([1, 2], {"a": [[0, 0], [np.inf, 0]]}, "at time 2: z must not be infinite"),
        ([-1, 2], {"a": np.zeros((2, 2))}, "rows go back"),
        ([1.7e9, 1.8e9], {"a": np.zeros((2, 2))}, "looks like a Unix timestamp"),
    ],
)
def test_invalid_arrays_raise_descriptive_errors(times, arrays, message):
    with pytest.raises(ValueError, match=message):
        gt.GaussianSumFilter(PRIOR, GAUSSIAN_MOTION, {"a": POSITION}).run(
            gt.Dataset.from_arrays(times, arrays)
        )


def test_dataset_copies_its_arrays():
    times, z = np.array([1.0, 2.0]), np.array([3.0, np.nan])
    log = gt.Dataset.from_arrays(times, {"a": z})
    times[:], z[:] = 7, 7
    track = gt.GaussianSumFilter(G.gaussian(0, 1), motion.RandomWalk(1, 1), {"a": sensors.Position(1)}).run(
        log
    )
    assert_allclose(
        [track.times, track.means[:, 0], track.covariances[:, 0, 0]], [[1, 2], [2, 2], [2 / 3, 5 / 3]]
    )


def test_subclass_override_is_not_bypassed_by_the_parent_kernel():
    class DoubledRange(sensors.Range):
        def measure(self, states):
            return 2 * super().measure(states)

        def jacobian(self, states):
            return 2 * super().jacobian(states)

    class HalvedCTD(CTD):
        def __call__(self, mixture):
            return CTD(self.order // 2)(mixture)

    log = gt.Dataset.from_arrays(TIMES, {"a": np.full(len(TIMES), 20.0)})
    track = gt.GaussianSumFilter(
        G.gaussian(9, 1), motion.RandomWalk(1, [0.1, 1], [1, 1]), {"a": DoubledRange([0], 1)}, HalvedCTD(8)
    ).run(log)
    assert track.means[-1] == pytest.approx(10, abs=1e-3)
    assert track.components_after.max() == 4


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter, gt.baselines.KF])
def test_forecast_matches_closed_form_and_leaves_the_filter_unchanged(filter_type):
    tracker = filter_type(G.gaussian([0, 1], 0), motion.ConstantVelocity(1, 3), {"a": sensors.Position(1)})
    forecast = tracker.forecast(2)
    assert_allclose(forecast.mean(), [2, 1])
    assert_allclose(forecast.cov(), [[8, 6], [6, 6]])
    assert_allclose(tracker.step(1, {"a": 3}).mean(), [2, 2.5])
    with pytest.raises(ValueError, match="before the filter's"):
        tracker.forecast(0.5)


@pytest.mark.parametrize("order", [2, 5])
def test_order_of_a_function_reducer_is_the_total_over_modes(order, rng):
    builtin, wrapped = (
        gt.GaussianSumFilter(PRIOR, SWITCHING, GLINT_SENSORS, reducer)
        for reducer in (Runnalls(order), lambda p: Runnalls(order)(p))
    )
    log = gt.Dataset.from_arrays(TIMES, simulate_measurements(builtin, rng))
    track, expected = wrapped.run(log), builtin.run(log)
    assert track.components_after.max() == order
    assert_allclose(track.means, expected.means, atol=1e-8)


@pytest.mark.parametrize("reducer", [CTD(2), Prune(2), PruneMerge(2), lambda p: Runnalls(2)(p)])
def test_batch_reduction_preserves_masses(reducer, rng):
    mixtures = [create_random_mixture(count, 2, rng) for count in (9, 1, 20)]
    batch = MixtureBatch.from_mixtures(
        [
            gt.Intensity(k * p.weights, p.means, p.covariances)
            for k, p in zip((3, 0.5, 1e-200), mixtures, strict=True)
        ]
    )
    reduced, log_masses = inference.reduction.reduce_mixtures(batch, reducer).normalize_mixtures()
    assert_allclose(np.exp(log_masses), [3, 0.5, 1e-200])
    for actual, mixture in zip(reduced, mixtures, strict=True):
        assert_allclose(actual.means, reducer(mixture).means, atol=1e-9)
