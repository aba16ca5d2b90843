"""One `Scenario` class for one target and for many: its members, reprs, progress, seeds and innovations."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gmtrack as gt
from gmtrack.scenario import Result, TargetResult
from tests.studies.support import load_short_scenario

SINGLE_TARGET_RUNS = {
    "filter": ("glint", {}),
    "smoother": ("glint", {"smooth": True}),
    "prior from a measurement": ("air-traffic", {}),
    "fusion": ("relay", {}),
    "fusion smoother": ("relay", {"smooth": True}),
    "network": ("network", {"node": "c"}),
}
ALL_RUNS = SINGLE_TARGET_RUNS | {"many targets": ("twelve", {})}


def get_means(result):
    return (result.tracks if isinstance(result, TargetResult) else result.track).means


@pytest.mark.parametrize(("name", "result_type"), [("glint", Result), ("twelve", TargetResult)])
def test_one_class_loads_and_constructs_both_kinds(name, result_type):
    scenario = load_short_scenario(name)
    result = gt.Scenario(scenario.document).run()
    assert type(scenario) is gt.Scenario
    assert type(result) is result_type
    assert scenario.has_many_targets == (result_type is TargetResult)
    start = scenario.start(result.dataset)
    assert_array_equal(scenario.build_filter(start).run(start.rows).means, get_means(result))


@pytest.mark.parametrize("attribute", ["birth", "initial", "fields_of_view", "scored_states"])
def test_multi_target_attribute_raises_for_one_target(attribute):
    assert hasattr(gt.load_scenario("twelve"), attribute)
    with pytest.raises(AttributeError, match=f"{attribute} is for many targets, but glint has no"):
        getattr(gt.load_scenario("glint"), attribute)


@pytest.mark.parametrize(
    ("name", "call", "error", "message"),
    [
        ("twelve", lambda s: s.prior, AttributeError, "prior is for one target, but twelve has a"),
        ("twelve", lambda s: s.scorer(s.simulate()), AttributeError, "scorer is for one target"),
        ("twelve", lambda s: s.run(smooth=True), ValueError, "smooth is for one target"),
        ("twelve", lambda s: s.run(node="radar"), ValueError, "node is for one target"),
        ("twelve", lambda s: s.build_filter(seed=3), ValueError, "seed=3 is for a network"),
        ("twelve", lambda s: s.with_values({"sensors.radar.bias.sd": 1}), ValueError, "give radar_bias"),
        ("glint", lambda s: s.score(s.simulate(), []), AttributeError, "score is for many targets"),
        ("glint", lambda s: s.build_filter(), ValueError, r"must be scenario.start\(dataset\)"),
        ("glint", lambda s: s.build_filter(s.simulate()), ValueError, "not Dataset"),
        ("glint", lambda s: s.run(s.simulate(), seed=1), ValueError, "seed=1 select a dataset"),
        ("glint", lambda s: s.run(progress="yes"), ValueError, "progress must be"),
        ("glint", lambda s: s.run(seed=-1), ValueError, "seed must be"),
        ("glint", lambda s: s.simulate(run=1.5), ValueError, "run must be an integer of at least 0"),
        ("twelve", lambda s: s.simulate(run=-1), ValueError, "run must be an integer of at least 0"),
        ("twelve", lambda s: s.with_values({"score.window": [9, 5]}), ValueError, "ends before it starts"),
    ],
)
def test_inapplicable_member_or_option_raises(name, call, error, message):
    with pytest.raises(error, match=message):
        call(load_short_scenario(name))


def test_multi_target_tracks_have_the_configured_state_names():
    result = load_short_scenario("twelve", states=["east", "north", "u", "v"]).run()
    assert result.tracks.state_names == ("east", "north", "u", "v")


def test_scenario_repr_shows_its_parameters():
    assert repr(load_short_scenario("glint", filter={"order": 4})) == (
        "<Scenario 'glint' of one target: motion='constant-velocity', sensors=['radar'], "
        "filter={'order': 4}, steps=6, seed=0>"
    )
    assert repr(gt.load_scenario("pedestrians")).startswith("<Scenario 'pedestrians' of many targets: ")
    assert repr(gt.load_scenario("pedestrians")).endswith(", reads a log>")


@pytest.mark.parametrize(
    ("kind", "prefix", "metric"),
    [
        ("filter", "<Result of 'glint': seed=3, steps=6, ", "rmse"),
        ("smoother", "<Result of 'glint': seed=3, smoothed=True, steps=6, ", "nees"),
        ("network", "<Result of 'network': seed=3, node='c', steps=6, ", "rmse"),
        ("many targets", "<TargetResult of 'twelve': seed=3, method='pmb', steps=6, ", "gospa"),
    ],
)
def test_result_repr_shows_its_parameters_and_scores(kind, prefix, metric):
    name, options = ALL_RUNS[kind]
    result = load_short_scenario(name).run(seed=3, **options)
    assert repr(result).startswith(prefix)
    assert f"{metric}={result.summary[metric]:.4g}" in repr(result)


@pytest.mark.parametrize(("name", "options"), ALL_RUNS.values(), ids=ALL_RUNS)
def test_progress_takes_a_callback_or_shows_a_bar(name, options, capsys):
    scenario = load_short_scenario(name)
    calls = []
    expected = scenario.run(progress=lambda *counts: calls.append(counts), **options)
    done_count, total_count = calls[-1]
    assert calls == sorted(calls)
    assert done_count == total_count >= expected.summary["steps"]
    assert not capsys.readouterr().err
    assert_array_equal(get_means(scenario.run(progress=True, **options)), get_means(expected))
    assert f"{name}: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["glint", "network", "twelve"])
def test_generator_becomes_an_integer_seed_that_reproduces_the_run(name, tmp_path):
    scenario, rng = load_short_scenario(name), np.random.default_rng(0)
    result = scenario.run(seed=rng)
    result.save(tmp_path)
    seed = json.loads((tmp_path / "summary.json").read_bytes())["seed"]
    assert_array_equal(get_means(scenario.run(seed=seed)), get_means(result))
    assert scenario.simulate(np.random.default_rng(0)).seed == seed
    assert scenario.datasets(seed=rng)[0].seed != seed


def test_generator_seeds_network_losses():
    scenario = load_short_scenario("network", **{"filter.loss": 0.5})
    start = scenario.start(scenario.simulate())
    first, repeated, other = (
        scenario.build_filter(start, np.random.default_rng(seed)).run(start.rows)["a"].means
        for seed in (1, 1, 2)
    )
    assert_array_equal(repeated, first)
    assert not np.array_equal(other, first)


@pytest.mark.parametrize(("name", "options"), SINGLE_TARGET_RUNS.values(), ids=SINGLE_TARGET_RUNS)
def test_every_track_has_the_innovations_of_its_filter(name, options):
    scenario = load_short_scenario(name, **({"filter.loss": 0} if name == "network" else {}))
    result = scenario.run(**options)
    start = scenario.start(result.dataset)
    filtered = scenario.build_filter(start).run(start.rows)
    for node, node_result in (result.nodes or {None: result}).items():
        expected = (filtered[node] if node else filtered).innovations
        assert list(node_result.track.innovations) == ([node] if node else list(scenario.sensors))
        for sensor, series in node_result.track.innovations.items():
            assert len(series) == 6
            assert_array_equal(series.values, expected[sensor].values)


def test_first_innovation_is_the_measurement_minus_the_predicted_position():
    scenario = load_short_scenario("glint")
    result = scenario.run()
    _, _, z = next(iter(result.dataset))
    x, y, vx, vy = scenario.prior.mean()
    assert result.track.innovations["radar"].values[0] == pytest.approx(z - [x + vx, y + vy])


@pytest.mark.parametrize(
    ("name", "save"), [("glint", gt.plotting.save_animation), ("twelve", gt.plotting.save_targets_animation)]
)
def test_animation_path_may_be_a_string(name, save, tmp_path):
    save(load_short_scenario(name, 2).run(), str(tmp_path / "run.gif"))
    assert (tmp_path / "run.gif").read_bytes().startswith(b"GIF")
