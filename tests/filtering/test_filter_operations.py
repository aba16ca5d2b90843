"""Steps, runs, late data, checkpoints and errors, with switching motion and a nonlinear sensor."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gmtrack as gt
from gmtrack.reducers import CTD
from tests.support import create_glint_models, simulate_rows

G = gt.GaussianMixture


def create_models():
    prior, motion, sensors = create_glint_models()
    switching = gt.motion.Switching([motion, gt.motion.CoordinatedTurn(0.1, 0.2)], [[0.9, 0.1], [0.2, 0.8]])
    return prior, switching, sensors | {"range": gt.sensors.Range([50, 50], G([9, 1], [0, 2], [1, 25]))}


@pytest.fixture
def rows(rng):
    return simulate_rows(*create_models(), np.cumsum(rng.uniform(0.1, 2, 30)).tolist(), rng)[1]


@pytest.fixture(
    params=[(gt.GaussianSumFilter, {}), (gt.FusionFilter, {}), (gt.FusionFilter, {"feedback": False})]
)
def create_filter(request):
    filter_type, settings = request.param
    return lambda **options: filter_type(*create_models(), **settings, **options)


def assert_same_state(tracker, expected):
    assert (tracker.time, tracker.log_likelihood) == (expected.time, expected.log_likelihood)
    for name in ("log_weights", "means", "covariances", "modes"):
        assert_array_equal(getattr(tracker.belief, name), getattr(expected.belief, name))


def test_step_equals_predict_update_reduce(rows):
    stepped, manual = gt.GaussianSumFilter(*create_models()), gt.GaussianSumFilter(*create_models())
    for (time, _, position), (_, _, distance) in zip(rows[::2], rows[1::2], strict=True):
        stepped.step(time, {"range": distance, "radar": position})
        manual.predict(time)
        manual.update("radar", position)
        manual.update("range", distance)
        assert len(manual.belief) > 8
        manual.reduce()
        assert (manual.estimate.nis, manual.estimate.components_before) == (
            stepped.estimate.nis,
            stepped.estimate.components_before,
        )
    assert_same_state(stepped, manual)
    assert len(stepped.belief) == 8
    assert set(stepped.belief.modes) == {0, 1}


def test_row_order_does_not_affect_run_or_step(create_filter, rows, rng):
    in_order, shuffled, late = create_filter(), create_filter(), create_filter()
    in_order.run(rows)
    shuffled.run([rows[i] for i in rng.permutation(len(rows))])
    for i in np.argsort(np.arange(len(rows)) + rng.uniform(0, 9, len(rows))):
        time, name, z = rows[i]
        buffer = z.copy()
        late.step(time, {name: buffer})
        buffer[:] = 1e6
    assert_same_state(shuffled, in_order)
    assert_same_state(late, in_order)


@pytest.mark.parametrize("window", [0, 3])
def test_data_before_the_window_is_rejected(create_filter, rows, window):
    tracker, reference = create_filter(window=window), create_filter()
    tracker.run(rows), reference.run(rows)
    with pytest.raises(ValueError, match=f"too late.*window={window}"):
        tracker.step(rows[-8][0], {"range": 5})
    assert_same_state(tracker, reference)


def test_failed_call_leaves_the_filter_unchanged(create_filter, rows):
    tracker, reference = create_filter(), create_filter()
    tracker.run(rows[:10]), reference.run(rows[:10])
    for call, message in [
        (lambda: tracker.step(99, {"radar": [0, 0], "sonar": 1}), "unknown sensor 'sonar'"),
        (lambda: tracker.step(np.nan, {}), "time must be finite"),
        (lambda: tracker.step(1732085150571546316, {}), "subtract the first"),
        (lambda: tracker.step(-1, {}), "before the prior"),
        (lambda: tracker.step(99, [0, 0]), "must be a dict"),
        (lambda: tracker.run([*rows[10:], (99, "radar", [1])]), "sensor 'radar' at time 99"),
        (lambda: tracker.run(rows), "go back"),
        (lambda: tracker.run([(1, 2)]), "rows must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    tracker.run(rows[10:]), reference.run(rows[10:])
    assert_same_state(tracker, reference)


def test_restored_and_unpickled_filters_continue_bit_for_bit(create_filter, rows, tmp_path):
    tracker, restored = create_filter(), create_filter()
    tracker.run(rows[:20])
    tracker.save(tmp_path / "filter.json")
    restored.restore(tmp_path / "filter.json")
    unpickled = pickle.loads(pickle.dumps(tracker))
    for instance in (tracker, restored, unpickled):
        instance.run(rows[20:])
    assert_same_state(restored, tracker)
    assert_same_state(unpickled, tracker)


def test_restore_reads_format_version_1_and_rejects_invalid_files(tmp_path):
    belief = {"log_weights": [0.0], "means": [[2.0]], "covariances": [[[3.0]]], "modes": [0]}
    setup = {"filter": "GaussianSumFilter", "dimension": 1, "angles": [], "modes": 1, "sensors": []}
    document = {"format": "gmtrack-filter", "version": 1, "setup": setup, "time": 5.0, "log_likelihood": -1.0}
    path = tmp_path / "filter.json"
    path.write_text(json.dumps(document | {"belief": belief, "local_beliefs": [], "witnesses": []}))
    tracker = gt.GaussianSumFilter(G.gaussian(0, 1), gt.motion.RandomWalk(1, 1), {})
    tracker.restore(path)
    assert tracker.step(6).cov() == 4
    with pytest.raises(ValueError, match="saved with dimension 1, but this filter has 4"):
        gt.GaussianSumFilter(*create_glint_models()).restore(path)
    for content in ("", "[]", json.dumps(document), json.dumps(document | {"version": 3})):
        path.write_text(content)
        with pytest.raises(ValueError, match=r"cannot restore .*filter\.json"):
            tracker.restore(path)


def test_track_without_beliefs_has_the_same_frame(create_filter, rows):
    full, moments_only = create_filter().run(rows), create_filter().run(rows, keep_beliefs=False)
    assert (len(full.beliefs), len(moments_only.beliefs)) == (30, 0)
    assert moments_only.to_frame().equals(full.to_frame())
    assert {"time", "x", "sd_vy", "cov_x_y", "mode_1"} <= set(full.to_frame())
    assert len(create_filter().run([]).to_frame()) == 0


def test_component_count_is_bounded_with_many_sensors():
    prior, motion, sensors = create_glint_models()
    many_sensors = {f"s{i}": sensors["radar"] for i in range(60)}
    tracker = gt.GaussianSumFilter(prior, motion, many_sensors)
    assert tracker.run([(1, name, [1, 1]) for name in many_sensors]).components_before[0] <= 128
    assert tracker.belief.mean()[:2] == pytest.approx([1, 1], abs=0.02)
    with pytest.raises(ValueError, match="exact filter grows at every step"):
        gt.GaussianSumFilter(
            G.gaussian(0, 1), gt.motion.RandomWalk(1, np.ones(200), np.ones(200)), {}, None
        ).run((t, None, None) for t in range(9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reducer": "ctd"}, "reducer must be a callable"),
        ({"reducer": CTD}, "reducer must be a callable"),
        ({"reducer": CTD(1)}, "at least the number of motion modes"),
        ({"reducer": lambda p: p.marginal(0)}, "reducer's result must have dimension 4"),
        ({"reducer": lambda p: None}, "reducer's result must be a GaussianMixture"),
        ({"linearization": "ekf"}, "linearization must be one of"),
    ],
)
def test_invalid_options_raise_descriptive_errors(create_filter, options, message):
    with pytest.raises(ValueError, match=message):
        create_filter(**options).step(1, {"range": 70})
