"""Every filter, baselines included, has the behavior that `Filter` documents."""

import copy
import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gmtrack as gt
from gmtrack import baselines
from gmtrack.filtering import Estimate, Filter, SingleTargetFilter
from gmtrack.inference import Observer, SensorMeasurement, stepper
from gmtrack.mixture import MixtureBatch

PRIOR = gt.GaussianMixture.gaussian([0.0, 1.0], [2.0, 0.5])
LINEAR_MOTION = gt.motion.ConstantVelocity(1, 0.3)
MIXTURE_MOTION = gt.motion.ConstantVelocity(1, [0.3, 1.0], [0.7, 0.3])
GAUSSIAN_SENSOR = gt.sensors.Position(1.5)
MIXTURE_SENSOR = gt.sensors.Position(gt.GaussianMixture([0.8, 0.2], [0.0, 0.0], [1.0, 4.0]))
TIMES = [1.0, 2.0, 2.5, 4.0, 5.0, 6.0, 7.5, 8.0]
TARGET_METHODS = ("pmb", "pmbm", "phd", "jpda", "gnn")


class GatedFilter(SingleTargetFilter):
    def compute_next_state(self, before, epoch):
        after = super().compute_next_state(before, epoch)
        return super().compute_next_state(before, epoch._replace(measurements=[])) if after.nis > 9 else after


def prune_in_python(mixture):
    return gt.reducers.Prune(4)(mixture)


def create_imm(prior, motion, sensors):
    return baselines.IMM(prior, gt.motion.Switching([motion, motion], [[0.9, 0.1], [0.2, 0.8]]), sensors)


def create_oracle(prior, motion, sensors):
    source = baselines.SharedSource(dict.fromkeys(sensors, 0.6), np.array(TIMES))
    return baselines.Oracle(prior, motion, sensors, shared=[source])


def create_multi_target(method, prior, motion, sensors):
    """One certain target, in clutter so sparse that every detection is the target's."""
    cluttered = {
        name: gt.sensors.Cluttered(sensor, 1 - 1e-9, 1e-9, gate=1) for name, sensor in sensors.items()
    }
    no_birth = gt.Intensity([0.0], prior.means, prior.covariances)
    return gt.MultiTargetFilter(motion, cluttered, no_birth, survival=1, method=method, targets=[prior])


FACTORIES = {
    "gaussian-sum": gt.GaussianSumFilter,
    "python-reducer": partial(gt.GaussianSumFilter, reducer=prune_in_python),
    "fusion": gt.FusionFilter,
    "fusion-memoryless": partial(gt.FusionFilter, memory=0),
    "fusion-without-feedback": partial(gt.FusionFilter, feedback=False),
    "network": partial(gt.NetworkFilter, links="line", rounds=2, loss=0.3),
    "network-delayed": partial(gt.NetworkFilter, links="line", delay=2, loss=0.2),
    "kf": baselines.KF,
    "ekf": baselines.EKF,
    "ukf": baselines.UKF,
    "imm": create_imm,
    "particle": partial(baselines.ParticleFilter, particles=20_000),
    "grid": baselines.GridFilter,
    "oracle": baselines.Oracle,
    "oracle-shared-noise": create_oracle,
    "user-subclass": GatedFilter,
} | {method: partial(create_multi_target, method) for method in TARGET_METHODS}


@pytest.fixture(params=FACTORIES)
def create_filter(request):
    return partial(FACTORIES[request.param], PRIOR, MIXTURE_MOTION, dict.fromkeys("abc", MIXTURE_SENSOR))


def create_rows(names="abc", offset=0.0):
    """Return deterministic rows in which each sensor misses some times."""
    return [
        (time, name, [time + offset + np.sin(7 * time + 3 * index)])
        for step, time in enumerate(TIMES)
        for index, name in enumerate(names)
        if (step + index) % 4 != 3
    ]


def step_through(tracker, rows):
    for time in dict.fromkeys(row[0] for row in rows):
        tracker.step(time, {name: z for row_time, name, z in rows if row_time == time})
    return tracker


def flatten_moments(value):
    """Return the means and covariances of a belief or track of any kind, as one vector."""
    if isinstance(value, dict):
        return np.concatenate([flatten_moments(node) for node in value.values()])
    if isinstance(value, gt.GaussianMixture):
        return np.concatenate([value.mean(), value.cov()], axis=None)
    return np.concatenate([value.means, value.covariances], axis=None)


def assert_same_state(actual, expected, tolerance=0.0):
    assert actual.time == expected.time
    assert_allclose(actual.log_likelihood, expected.log_likelihood, rtol=tolerance)
    assert_allclose(flatten_moments(actual.belief), flatten_moments(expected.belief), rtol=tolerance)


def test_suite_covers_every_public_filter():
    exported = [getattr(module, name) for module in (gt, baselines) for name in module.__all__]
    expected = {value for value in exported if isinstance(value, type) and issubclass(value, Filter)}
    covered = {type(create(PRIOR, LINEAR_MOTION, {"a": GAUSSIAN_SENSOR})) for create in FACTORIES.values()}
    assert covered == expected | {GatedFilter}


def test_step_stream_and_run_many_equal_run(create_filter):
    rows, reference = create_rows(), create_filter()
    expected = flatten_moments(reference.run(rows[::-1]))
    assert_same_state(step_through(create_filter(), rows), reference)

    streamed = create_filter()
    assert_array_equal(flatten_moments(streamed.collect_track(streamed.stream(rows))), expected)

    tracker = create_filter()
    first, second = tracker.run_many([create_rows(offset=0.5), rows])
    assert_array_equal(flatten_moments(second), expected)
    assert not np.array_equal(flatten_moments(first), expected)
    assert tracker.time == 0


def test_compiled_route_equals_python_route(create_filter):
    compiled, observed = create_filter(), create_filter().with_observer(Observer())
    assert not observed.stepper.is_compilable
    expected = flatten_moments(observed.run(create_rows()))
    assert_allclose(flatten_moments(compiled.run(create_rows())), expected, rtol=1e-10)
    assert_same_state(compiled, observed, 1e-10)


@pytest.mark.parametrize("name", FACTORIES)
def test_one_linear_gaussian_sensor_gives_the_kalman_filter(name):
    rows = create_rows("a")
    mean, covariance, previous_time = PRIOR.mean(), PRIOR.cov(), 0.0
    for time, _, z in rows:
        dt, previous_time = time - previous_time, time
        F = np.array([[1, dt], [0, 1]])
        mean = F @ mean
        covariance = F @ covariance @ F.T + 0.3 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        gain = covariance[:, 0] / (covariance[0, 0] + 1.5)
        mean = mean + gain * (z[0] - mean[0])
        covariance = covariance - np.outer(gain, covariance[0])
    tracker = step_through(FACTORIES[name](PRIOR, LINEAR_MOTION, {"a": GAUSSIAN_SENSOR}), rows)
    tolerance = {"particle": 0.05, "grid": 1e-5}.get(name, 1e-6)
    assert_allclose(flatten_moments(tracker.belief), [*mean, *covariance.flat], atol=tolerance)


@pytest.mark.parametrize("late_rows", [slice(3, 4), slice(6, 8)], ids=["joins a time", "adds a time"])
def test_late_data_equals_data_in_order(create_filter, late_rows):
    rows, expected, tracker = create_rows(), create_filter(), create_filter()
    expected.run(rows)
    tracker.run([row for row in rows if row not in rows[late_rows]])
    assert_same_state(step_through(tracker, rows[late_rows]), expected)


def test_forecast_equals_an_empty_step_and_changes_nothing(create_filter):
    tracker = step_through(create_filter(), create_rows()[:6])
    before = tracker.estimate
    forecast = tracker.forecast(4.0)
    assert tracker.estimate is before
    assert_array_equal(flatten_moments(forecast), flatten_moments(tracker.step(4.0)))


@pytest.mark.parametrize("method", ["copy", "deepcopy", "pickle", "restore"])
def test_clone_continues_bit_for_bit_and_independently(create_filter, method, tmp_path):
    rows = create_rows()
    earlier, later = [row for row in rows if row[0] <= 4], [row for row in rows if row[0] > 4]
    original = step_through(create_filter(), earlier)
    if method == "restore":
        original.save(tmp_path / "filter.json")
        clone = create_filter()
        clone.restore(tmp_path / "filter.json")
    else:
        clone = (
            pickle.loads(pickle.dumps(original)) if method == "pickle" else getattr(copy, method)(original)
        )
    step_through(clone, later)
    assert original.time == 4
    assert_same_state(clone, step_through(original, later))


def test_error_leaves_the_filter_unchanged(create_filter, tmp_path):
    rows = create_rows()
    tracker = step_through(create_filter(), rows[:6])
    (tmp_path / "invalid.json").write_text("{}")

    def fail_midway(done_count, total_count):
        raise ValueError("stopped by the callback")

    for call, message in [
        (partial(tracker.step, 3.0, {"a": [1.0], "unknown": [1.0]}), "unknown sensor"),
        (partial(tracker.step, 3.0, {"a": [1.0], "b": [np.inf]}), "sensor 'b'"),
        (partial(tracker.step, -1.0, {"a": [1.0]}), "too late"),
        (partial(tracker.step, 3.0, {"a": [1.0]}, control=[1.0]), "control"),
        (partial(tracker.run, [(3.0, "a", [1.0]), (0.5, "a", [1.0])]), "rows go back"),
        (partial(tracker.run, rows[6:], progress=fail_midway), "stopped"),
        (partial(tracker.restore, tmp_path / "invalid.json"), "cannot restore"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    expected = create_filter()
    expected.run([*rows, (1.5, "a", [1.0])])
    step_through(tracker, [*rows[6:], (1.5, "a", [1.0])])  # the late row shows that the history is intact
    assert_same_state(tracker, expected)


def test_progress_counts_up_to_the_total(create_filter, capsys):
    calls = []
    create_filter().run(create_rows(), progress=lambda *counts: calls.append(counts))
    assert calls[-1] == (len(TIMES), len(TIMES))
    create_filter().run_many([create_rows()] * 2, progress=True)
    assert "2/2" in capsys.readouterr().err


def create_branching_models():
    """Ten noise components and a nonlinear sensor force a reduction between prediction and update."""
    motion = gt.motion.ConstantVelocity(2, np.geomspace(0.01, 30, 10), np.full(10, 0.1))
    sensors = {"radar": gt.sensors.RangeBearing([-20, 5], [0.25, 0.01])}
    rows = [
        (time, "radar", [20.0 + time + np.sin(3 * time), 0.2 * np.cos(time) - 0.2]) for time in range(1, 9)
    ]
    return (gt.GaussianMixture.gaussian([0, 0, 1, 0], 1.0), motion, sensors), rows


def test_oracle_without_faults_equals_the_bayes_filter_when_predictions_are_oversized():
    models, rows = create_branching_models()
    expected = gt.GaussianSumFilter(*models).run(rows)
    assert_array_equal(baselines.Oracle(*models).run(rows).means, expected.means)


def test_fusion_without_feedback_has_one_step_on_both_routes():
    models, rows = create_branching_models()
    compiled = gt.FusionFilter(*models, feedback=False)
    observed = compiled.with_observer(Observer())
    assert_allclose(compiled.run(rows).means, observed.run(rows).means, rtol=1e-12)
    expected = gt.GaussianSumFilter(*models).run(rows).means[-1]
    assert_allclose(observed.estimate.local_beliefs[0].mean(), expected, rtol=1e-12)


def test_bug_in_the_compiled_step_is_raised_and_not_hidden_by_the_fallback(monkeypatch):
    def raise_bug(*arguments):
        raise ValueError("a bug")

    monkeypatch.setattr(stepper, "run_single_step", raise_bug)
    with pytest.raises(ValueError, match="a bug"):
        gt.GaussianSumFilter(PRIOR, LINEAR_MOTION, {"a": GAUSSIAN_SENSOR}).step(1, {"a": 0.0})


def test_error_of_a_users_motion_keeps_its_type():
    def propagate(state):
        if state[0] > 100:
            raise np.linalg.LinAlgError("singular")
        return 1000 * (state + 1)

    tracker = gt.GaussianSumFilter(
        gt.GaussianMixture.gaussian(0, 1e-6), gt.motion.Nonlinear(propagate, 1.0), {}
    )
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        tracker.run([(time, None, None) for time in range(1, 9)])


def test_step_with_hundreds_of_measurements_equals_their_mean():
    values = np.sin(np.arange(500.0))
    sensors = {f"s{index}": GAUSSIAN_SENSOR for index in range(500)}
    belief = gt.GaussianSumFilter(PRIOR, LINEAR_MOTION, sensors).step(
        1, dict(zip(sensors, values, strict=True))
    )
    averaged = gt.GaussianSumFilter(PRIOR, LINEAR_MOTION, {"a": gt.sensors.Position(1.5 / 500)})
    assert_allclose(
        flatten_moments(belief), flatten_moments(averaged.step(1, {"a": values.mean()})), rtol=1e-9
    )


def test_compiled_loops_do_not_bypass_a_subclass_step():
    class PredictingFilter(gt.GaussianSumFilter):
        def compute_next_state(self, before, epoch):
            return super().compute_next_state(before, epoch._replace(measurements=[]))

    log = gt.Dataset.from_arrays(TIMES, {"a": np.zeros(len(TIMES))})
    tracker = PredictingFilter(PRIOR, LINEAR_MOTION, {"a": GAUSSIAN_SENSOR})
    for track in (tracker.smooth(log), *tracker.run_many([log, log]), tracker.run(log)):
        assert_allclose(track.means[:, 0], TIMES)


def test_restore_fails_if_a_subclass_state_would_be_lost(tmp_path):
    class CountingEstimate(Estimate):
        count = 0

    class CountingFilter(SingleTargetFilter):
        def create_initial_state(self):
            prior = super().create_initial_state()
            return CountingEstimate(prior.time, prior.beliefs)

    tracker = CountingFilter(PRIOR, LINEAR_MOTION, {})
    tracker.save(tmp_path / "filter.json")
    with pytest.raises(ValueError, match="must override serialize_state"):
        tracker.restore(tmp_path / "filter.json")


@pytest.mark.parametrize("base", [SingleTargetFilter, gt.GaussianSumFilter, gt.FusionFilter])
def test_run_and_run_many_return_the_result_of_an_overridden_collect_track(base):
    class FirstTimeFilter(base):
        def collect_track(self, states, keep_beliefs=True):
            return next(iter(states)).time

    log = gt.Dataset.from_arrays(TIMES, {"a": np.zeros(len(TIMES))})
    tracker = FirstTimeFilter(PRIOR, LINEAR_MOTION, {"a": GAUSSIAN_SENSOR})
    assert tracker.run_many([log, log]) == [TIMES[0]] * 2
    assert tracker.run(log) == TIMES[0]
    assert tracker.time == TIMES[-1]


@pytest.mark.parametrize("outlier_time", [0, 4, 7])
def test_smoother_ignores_a_step_that_a_subclass_discards(outlier_time):
    class GatedSmoother(GatedFilter, gt.GaussianSumFilter):
        pass

    models = PRIOR, MIXTURE_MOTION, {"a": MIXTURE_SENSOR}
    inliers = [(time, "a", time + np.sin(time)) for time in range(8) if time != outlier_time]
    actual = GatedSmoother(*models).smooth([*inliers, (outlier_time, "a", 100.0)])
    expected = gt.GaussianSumFilter(*models).smooth([*inliers, (outlier_time, None, None)])
    assert_allclose(flatten_moments(actual), flatten_moments(expected), rtol=1e-9)


def test_smoother_rejects_a_belief_that_a_subclass_changes_outside_the_stepper():
    class CollapsingFilter(gt.GaussianSumFilter):
        def compute_next_state(self, before, epoch):
            after = super().compute_next_state(before, epoch)
            return Estimate(after.time, after.beliefs.collapse_by_mode(), after.statistics)

    with pytest.raises(ValueError, match="cannot smooth step 2: compute_next_state changes the belief"):
        CollapsingFilter(PRIOR, LINEAR_MOTION, {"a": MIXTURE_SENSOR}).smooth(create_rows("a"))


@pytest.mark.parametrize("z", [[1.0], [[1.0], [2.5]]], ids=["measurement", "scan"])
def test_stepper_applies_one_measurement_to_every_mixture_of_a_batch(z):
    sensor = MIXTURE_SENSOR if np.ndim(z) == 1 else gt.sensors.Cluttered(MIXTURE_SENSOR, 0.9, 0.1)
    priors = [PRIOR, gt.GaussianMixture.gaussian([3.0, 0.0], 1.0)]
    filters = [gt.GaussianSumFilter(prior, LINEAR_MOTION, {"a": sensor}) for prior in priors]
    shared = filters[0].stepper
    measurements = [SensorMeasurement("a", filters[0].sensors["a"], np.array(z))]
    motion_steps = shared.get_motion_steps(0, 1, None)
    batch = shared.step(MixtureBatch.from_mixtures(priors), motion_steps, measurements, 1, np.zeros((6, 2)))
    for belief, tracker in zip(batch, filters, strict=True):
        assert_allclose(flatten_moments(belief), flatten_moments(tracker.step(1, {"a": z})))


@pytest.mark.parametrize("beliefs", [[PRIOR, PRIOR], [PRIOR.marginal([0])]], ids=["count", "dimension"])
def test_estimate_of_another_shape_is_rejected(beliefs):
    class ReshapingFilter(SingleTargetFilter):
        def compute_next_state(self, before, epoch):
            return Estimate(epoch.time, MixtureBatch.from_mixtures(beliefs))

    with pytest.raises(ValueError, match="each estimate must have"):
        ReshapingFilter(PRIOR, LINEAR_MOTION, {}).run([(1, None, None)])


def test_subclass_records_floats_after_an_integer_and_restores_with_a_tuple_setting(tmp_path):
    @dataclass(frozen=True, repr=False, eq=False, kw_only=True)
    class DtTrack(gt.Track):
        dt: np.ndarray

    @dataclass(kw_only=True)
    class DtEstimate(Estimate):
        dt: float = 0

        def get_track_entries(self):
            return {"dt": self.dt}

        def create_track(self, **fields):
            return DtTrack(**fields)

    class DtFilter(gt.GaussianSumFilter):
        def create_initial_state(self):
            return DtEstimate(0.0, super().create_initial_state().beliefs)

        def compute_next_state(self, before, epoch):
            return DtEstimate(epoch.time, before.beliefs, dt=epoch.time - before.time)

        def deserialize_state(self, document):
            saved = super().deserialize_state(document)
            return DtEstimate(saved.time, saved.beliefs)

        def get_setup(self):
            return super().get_setup() | {"limits": (0, 1)}

    tracker, restored = (DtFilter(PRIOR, LINEAR_MOTION, {}) for _ in range(2))
    assert_array_equal(tracker.run([(time, None, None) for time in TIMES]).dt, np.diff(TIMES, prepend=0))
    assert restored.smooth([(1.5, None, None)]).dt == [1.5]
    tracker.save(tmp_path / "filter.json")
    restored.restore(tmp_path / "filter.json")
    assert restored.time == TIMES[-1]


def test_observer_of_a_network_receives_each_nodes_update():
    updates = []

    class RecordingObserver(Observer):
        def on_update(self, after):
            updates.append(after)
            return after

    network = gt.NetworkFilter(PRIOR, LINEAR_MOTION, dict.fromkeys("ab", GAUSSIAN_SENSOR), "line")
    network.with_observer(RecordingObserver()).step(1, {"a": 1.0, "b": 2.0})
    assert len(updates) == 2
