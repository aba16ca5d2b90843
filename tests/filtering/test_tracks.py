"""Indexing and slicing tracks, and their innovations."""

import copy
import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gmtrack as gt

PRIOR = gt.GaussianMixture.gaussian([0, 0, 1, 0], 2.0)
MOTION = gt.motion.Linear(np.eye(4) + np.eye(4, k=2), 0.1 * np.eye(4))
GPS = gt.sensors.Position([[1.0, 0.3], [0.3, 2.0]])
TIMES = np.arange(1.0, 21.0)
Z = np.column_stack([TIMES + np.sin(3 * TIMES), np.cos(5 * TIMES)])
LOG = gt.Dataset.from_arrays(TIMES, {"gps": Z})


def create_filter(filter_type=gt.GaussianSumFilter):
    return filter_type(PRIOR, MOTION, {"gps": GPS})


TRACK_FACTORIES = {
    "run": lambda: create_filter().run(LOG),
    "moments only": lambda: create_filter().run(list(LOG), keep_beliefs=False),
    "run_many": lambda: create_filter().run_many([LOG, LOG])[1],
    "smooth": lambda: create_filter().smooth(LOG),
    "fusion": lambda: create_filter(gt.FusionFilter).run(LOG),
    "fusion smooth": lambda: create_filter(gt.FusionFilter).smooth(LOG),
    "baseline": lambda: create_filter(gt.baselines.UKF).run(LOG),
    "network": lambda: gt.NetworkFilter(PRIOR, MOTION, {"gps": GPS, "idle": GPS}, "line", rounds=0).run(LOG)[
        "gps"
    ],
}


@pytest.mark.parametrize("name", TRACK_FACTORIES)
def test_innovations_equal_those_of_filterpy(name):
    peer = KalmanFilter(4, 2)
    peer.x, peer.P = PRIOR.mean().copy(), PRIOR.cov().copy()
    peer.F, peer.Q, peer.H, peer.R = (
        np.eye(4) + np.eye(4, k=2),
        0.1 * np.eye(4),
        np.eye(2, 4),
        GPS.noise.cov(),
    )
    series = TRACK_FACTORIES[name]().innovations["gps"]
    assert_array_equal(series.times, TIMES)
    for z, value, covariance, score in zip(
        Z, np.asarray(series), series.covariances, series.scores, strict=True
    ):
        peer.predict()
        peer.update(z)
        assert_allclose(value, peer.y, atol=1e-9)
        assert_allclose(covariance, peer.S, atol=1e-9)
        assert_allclose(score, peer.y / np.sqrt(peer.S.diagonal()), atol=1e-9)


def test_innovation_under_mixture_noise_has_the_mixture_moments_and_quantile():
    noise = gt.GaussianMixture([0.7, 0.3], [0.0, 2.0], [1.0, 8.0])
    sensors = {"meter": gt.sensors.Position(noise)}
    tracker = gt.GaussianSumFilter(gt.GaussianMixture.gaussian(0, 1), gt.motion.RandomWalk(1, q=0), sensors)
    series = tracker.run([(1, "meter", 3.0)]).innovations["meter"]
    assert series.values.item() == pytest.approx(3 - 0.6)
    assert series.covariances.item() == pytest.approx(1 + 0.7 + 0.3 * (8 + 4) - 0.6**2)
    probability = 0.7 * stats.norm.cdf(3, 0, 2**0.5) + 0.3 * stats.norm.cdf(3, 2, 3)
    assert series.scores.item() == pytest.approx(stats.norm.ppf(probability))


def test_missing_row_of_z_has_a_nan_innovation():
    series = create_filter().run([(1, "gps", [np.nan, 0.5])]).innovations["gps"]
    assert_allclose(series.values, [[np.nan, 0.5]])
    assert np.isnan(series.covariances).tolist() == [[[True, True], [True, False]]]


def test_scenario_result_has_innovations():
    track = gt.load_scenario("glint").run().track
    assert 0.7 < track.innovations["radar"].scores.std() < 1.3


def test_innovations_fail_if_the_model_changed_after_the_run():
    variances = [1.0]
    sensor = gt.sensors.Linear(np.eye(2, 4), lambda time: variances[0] * np.eye(2))
    track = gt.GaussianSumFilter(PRIOR, MOTION, {"gps": sensor}).run(LOG)
    variances[0] = 2.0
    with pytest.raises(ValueError, match="has changed since the run"):
        track.innovations["gps"]


def test_track_of_an_unpicklable_model_pickles_and_keeps_computed_innovations():
    sensor = gt.sensors.Nonlinear(lambda state: state[:2], np.eye(2))
    track = gt.GaussianSumFilter(PRIOR, MOTION, {"gps": sensor}).run(LOG)
    with pytest.raises(ValueError, match="compute_innovations"):
        pickle.loads(pickle.dumps(track)).innovations["gps"]
    expected = copy.deepcopy(track).innovations["gps"].values
    assert_array_equal(track.innovations["gps"].values, expected)
    assert_array_equal(pickle.loads(pickle.dumps(track)).innovations["gps"].values, expected)


@pytest.mark.parametrize("index", [slice(10, 15), slice(None, None, 3), TIMES > 17, [2, 7], slice(0, 0)])
@pytest.mark.parametrize("name", ["run", "moments only", "run_many", "fusion", "network"])
def test_selection_is_a_track_with_those_rows(name, index):
    track = TRACK_FACTORIES[name]()
    selected = track[index]
    assert type(selected) is type(track)
    expected = track.to_frame().iloc[index].reset_index(drop=True)
    assert selected.to_frame().equals(expected[selected.to_frame().columns])
    assert_array_equal(selected.innovations["gps"].values, track.innovations["gps"].values[index])
    for belief, mean in zip(selected.beliefs, selected.means if track.beliefs else (), strict=True):
        assert_allclose(belief.mean(), mean)


def test_integer_index_gives_one_estimate():
    track = create_filter().run(LOG)
    time, mean, covariance, belief = track[-1]
    assert time == 20
    assert_array_equal(mean, track.means[19])
    assert_allclose(covariance, belief.cov())
    assert [point.time for point in track] == TIMES.tolist()
    with pytest.raises(IndexError):
        track[20]
    with pytest.raises(TypeError, match="to_frame"):
        track["x"]


def test_slice_of_an_unpickled_track_keeps_computed_innovations():
    track = create_filter().run(LOG)
    expected = track.innovations["gps"].values[3:6]
    assert_array_equal(pickle.loads(pickle.dumps(track))[3:6].innovations["gps"].values, expected)


def test_slice_selects_from_a_list_of_beliefs():
    track = create_filter().run(LOG)
    beliefs = list(track.beliefs)
    assert list(map(id, replace(track, beliefs=beliefs)[3:6].beliefs)) == list(map(id, beliefs[3:6]))


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
def test_track_without_beliefs_keeps_neither_the_filter_nor_its_resolved_sensors_alive(filter_type):
    resolved = []

    class RecordingSensor(gt.sensors.Position):
        def at(self, time, measurement=None):
            sensor = self.with_noise(GPS.noise)
            resolved.append(weakref.ref(sensor))
            return sensor

    tracker = filter_type(PRIOR, MOTION, {"gps": RecordingSensor(np.eye(2))})
    track = tracker.run(list(LOG), keep_beliefs=False)
    tracker_reference = weakref.ref(tracker)
    del tracker
    gc.collect()
    assert tracker_reference() is None
    assert not any(reference() for reference in resolved)
    assert_allclose(track.innovations["gps"].values, create_filter().run(LOG).innovations["gps"].values)


def test_track_without_beliefs_has_innovations_of_a_consumed_iterator():
    track = create_filter(gt.FusionFilter).run(iter(LOG), keep_beliefs=False)
    assert_array_equal(track.innovations["gps"].times, TIMES)
