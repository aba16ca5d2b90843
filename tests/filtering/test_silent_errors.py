"""Uses that could silently give a wrong number give the correct one, or raise an error."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gmtrack as gt
from gmtrack import motion, sensors
from gmtrack.reducers import CTD

PRIOR, RANDOM_WALK, POSITION = gt.GaussianMixture.gaussian(0, 1), motion.RandomWalk(1, 1), sensors.Position(1)
SENSORS, CLUTTERED = {"a": POSITION, "b": POSITION}, sensors.Cluttered(POSITION, 0.9, 0.01)
BOTH_FILTER_TYPES = pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])


@pytest.mark.parametrize(("reducer", "tolerance"), [(None, 1e-10), (CTD(8), 0.01)])
def test_smoothed_mode_probabilities_equal_enumeration(reducer, tolerance):
    zs, qs, transition = [0, 0, 0, 10, 10, 10], np.array([0.01, 25]), np.array([[0.9, 0.1], [0.1, 0.9]])
    paths, weights = np.array(list(itertools.product([0, 1], repeat=6))), []
    for path in paths:
        variances = 1 + qs[path].cumsum()
        likelihood = stats.multivariate_normal(
            cov=np.minimum.outer(variances, variances) + 0.1 * np.eye(6)
        ).pdf(zs)
        weights.append(likelihood * transition[path[:-1], path[1:]].prod())
    model = motion.Switching([motion.RandomWalk(1, q) for q in qs], transition)
    tracker = gt.GaussianSumFilter(PRIOR, model, {"a": sensors.Position(0.1)}, reducer)
    track = tracker.smooth((t, "a", z) for t, z in enumerate(zs, 1))
    assert_allclose(track.mode_probabilities[:, 1], np.average(paths, 0, weights), atol=tolerance)


def test_row_generator_may_reuse_its_array():
    def generate_rows():
        z = np.zeros(1)
        for time in (1, 2, 3):
            z[0] = 10 * time
            yield time, "a", z

    expected = [20 / 3, 15, 170 / 7]
    assert_allclose(
        gt.GaussianSumFilter(PRIOR, RANDOM_WALK, SENSORS).run(generate_rows()).means.ravel(), expected
    )
    assert_allclose(
        [
            estimate.belief.mean()[0]
            for estimate in gt.GaussianSumFilter(PRIOR, RANDOM_WALK, SENSORS).stream(generate_rows())
        ],
        expected,
    )


@BOTH_FILTER_TYPES
@pytest.mark.parametrize(
    "sensor", [sensors.Position(0.01), sensors.Cluttered(sensors.Linear(1, 0.01), 1, 1e-9, 1)]
)
def test_linear_measurement_of_an_angle_wraps(filter_type, sensor):
    tracker = filter_type(
        gt.GaussianMixture.gaussian(3.1, 0.01), motion.Linear(1, 0.01, angles=[0]), {"a": sensor}
    )
    assert tracker.step(1, {"a": -3.1}).mean()[0] == pytest.approx(-3.1 - (2 * np.pi - 6.2) / 3)


@BOTH_FILTER_TYPES
def test_detections_in_separate_rows_form_one_scan(filter_type):
    expected, late = (filter_type(PRIOR, RANDOM_WALK, {"a": CLUTTERED}) for _ in range(2))
    track = filter_type(PRIOR, RANDOM_WALK, {"a": CLUTTERED}).run(
        [(1, "a", 1), (1, "a", []), (1, "a", [[-1]])]
    )
    late.step(1, {"a": 1})
    assert_allclose(track.covariances[0], expected.step(1, {"a": [[-1], [1]]}).cov())
    assert_allclose(late.step(1, {"a": -1}).cov(), expected.belief.cov())


@pytest.mark.parametrize("scan", [[], [[500]]])
def test_scan_with_an_empty_gate_gets_no_fusion_weight(scan):
    belief = gt.FusionFilter(PRIOR, RANDOM_WALK, {"a": CLUTTERED, "b": POSITION}).step(1, {"a": scan, "b": 3})
    assert (belief.mean()[0], belief.cov()[0, 0]) == pytest.approx((2, 2 / 3))


def test_fixed_fusion_weights_apply_in_a_conflict():
    beliefs = [gt.GaussianMixture.gaussian(mean, 1) for mean in (0, 100, 100.1)]
    assert gt.fuse(beliefs, weights=[1, 0, 0]).belief.mean() == 0
    conflicting = gt.fuse(beliefs[:2], weights=[9, 1])
    assert conflicting.conflict
    assert_allclose(conflicting.belief.mean(), [10])
    for feedback in (True, False):
        tracker = gt.FusionFilter(
            gt.GaussianMixture.gaussian(0, 1e4), RANDOM_WALK, SENSORS, weights=[1, 0], feedback=feedback
        )
        assert tracker.step(1, {"a": 0, "b": 30}).mean() == 0


def test_smoothing_includes_rows_that_the_filter_has_processed():
    tracker, rows = (
        gt.GaussianSumFilter(PRIOR, RANDOM_WALK, SENSORS),
        [(1, "a", 10), (2, "b", 0), (3, "b", 0)],
    )
    expected = tracker.smooth(rows)
    tracker.run(rows[:2])
    assert_allclose(tracker.smooth(rows).means, expected.means)
    assert_allclose(tracker.smooth(rows[2:]).means, expected.means[2:])
    with pytest.raises(ValueError, match="are not those that the filter has processed"):
        tracker.smooth(rows[1:])


@BOTH_FILTER_TYPES
def test_models_of_a_filter_are_read_only(filter_type):
    tracker = filter_type(PRIOR, RANDOM_WALK, SENSORS)
    for name in ("motion", "reducer", "sensors", "belief"):
        with pytest.raises(AttributeError):
            setattr(tracker, name, None)
    with pytest.raises(TypeError):
        tracker.sensors["a"] = POSITION


class IdentityReducer(gt.reducers.FixedOrder):
    def __call__(self, mixture):
        return mixture


def run_one_step(sensor=POSITION, time=1, model=RANDOM_WALK, **options):
    prior = gt.GaussianMixture.gaussian(np.zeros(model.dim), 1)
    return gt.GaussianSumFilter(prior, model, {"a": sensor}, **options).step(time, {"a": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run_one_step(time=np.timedelta64(10**9, "ns")), "divide a difference"),
        (lambda: run_one_step(time=1732085150.5), "give the prior's `time`"),
        (lambda: run_one_step(sensors.Nonlinear(lambda x: x.astype("f4"), 1)), "double precision"),
        (lambda: run_one_step(sensors.Nonlinear(lambda x, gain: x, 1)), "h needs 'gain'"),
        (lambda: run_one_step(sensors.Range([5, 5], 1), model=motion.RandomWalk(3, 1)), "measures 2 axes"),
        (lambda: run_one_step(sensors.Linear(57.3, 1), model=motion.Linear(1, 1, angles=[0])), "in radians"),
        (lambda: run_one_step(CLUTTERED, reducer=IdentityReducer(1)), "more than its order"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
