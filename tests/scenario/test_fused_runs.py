"""What a fused run reports of its sensors."""

import numpy as np
import pytest

import gmtrack as gt


def test_summary_and_frame_report_copies_faults_and_effective_sensors():
    result = gt.load_scenario("relay").run()
    assert result.summary["effective_sensors"] == pytest.approx(2, abs=0.05)
    assert result.summary["correlations"]["b"] == {"a": 0, "b": 1, "c": 1, "d": 1}
    assert result.to_frame().correlation_c_d.iloc[-1] == 1
    result = gt.load_scenario("faulty-sensor").run()
    assert list(result.summary["fault_probabilities"].values()) == pytest.approx([0, 0, 0, 0.92], abs=0.03)
    assert result.to_frame().fault_probability_d[4:].min() > 0.99


def test_zero_memory_pools_with_unit_total_power():
    result = gt.load_scenario("relay").with_values({"filter.memory": 0}).run()
    assert result.summary["effective_sensors"] == pytest.approx(1)


def test_smoothing_lowers_fused_rmse():
    scenario = gt.load_scenario("faulty-sensor")
    errors = [[scenario.run(seed=seed, smooth=s).summary["rmse"] for s in (False, True)] for seed in range(4)]
    filtered, smoothed = np.mean(errors, axis=0)
    assert smoothed < 0.7 * filtered


def load_short_network(**values):
    return gt.load_scenario("network").with_values({"simulation.steps": 4} | values)


def test_network_result_selects_one_node_and_scores_all():
    scenario = load_short_network(**{"filter.loss": 0})
    result = scenario.run(node="C")
    dataset = result.dataset
    models = scenario.prior, scenario.motion, scenario.sensors
    tracks = gt.fusion.NetworkFilter(*models, "ring", reducer=gt.reducers.CTD(4)).run(dataset)
    for name, track in tracks.items():
        rmse = np.sqrt(((track.means - dataset.truth.values[1:])[:, :2] ** 2).sum(axis=1).mean())
        assert result.summary["nodes"][name]["rmse"] == pytest.approx(rmse)
    assert result.summary["node"] == "c"
    assert result.summary["rmse"] == result.summary["nodes"]["c"]["rmse"]
    assert result.to_frame().numbers_sent.max() == 2 * (4 * 15 - 1)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({"filter.links": None}, {}, "needs links"),
        ({"filter.fusion": None, "filter.pool": None}, {}, "needs a rule"),
        ({"filter.memory": 0}, {}, "a network takes no memory"),
        ({}, {"smooth": True}, "cannot smooth"),
        ({"filter.fusion": "bayes"}, {"node": "a"}, "not a network"),
        ({"sensors.*.noise.7.sd": 1}, {}, "matches nothing"),
        ({"units": {"height": "m"}}, {}, "unknown block or state"),
    ],
)
def test_inapplicable_network_option_raises(values, options, message):
    with pytest.raises(ValueError, match=message):
        load_short_network(**values).run(**options)
