import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gmtrack as gt
from gmtrack.data.dataset import Dataset, Truth


def test_scores_match_definitions_across_chunks():
    result = gt.load_scenario("glint").with_values({"simulation.steps": 300}).run(keep_beliefs=True)
    track = result.track
    truth = result.dataset.truth.values[1:]
    errors = track.means - truth
    nees = [
        error @ np.linalg.solve(cov, error) / 4 for error, cov in zip(errors, track.covariances, strict=True)
    ]
    densities = [
        sum(
            w * stats.multivariate_normal(m, c).pdf(x)
            for w, m, c in zip(p.weights, p.means, p.covariances, strict=True)
        )
        for p, x in zip(track.beliefs[::10], truth[::10], strict=True)
    ]
    np.testing.assert_allclose(result.scores.nees, nees)
    np.testing.assert_allclose(result.scores.log_score[::10], np.log(densities))
    assert result.summary["rmse"] == pytest.approx(np.sqrt((errors[:, :2] ** 2).sum(axis=1).mean()))
    assert list(result.snapshots) == list(range(0, 300, 4))
    for step, belief in result.snapshots.items():
        np.testing.assert_array_equal(belief.means, track.beliefs[step].means)


def test_truth_is_interpolated_in_window_and_never_extrapolated():
    glint = gt.load_scenario("glint")
    truth = Truth(np.array([0.5, 6.5]), np.array([[1.0], [13.0]]), ("y",))
    result = glint.run(replace(glint.simulate(), truth=truth, window=(3, 50)))
    expected = result.track.means[2:6, 1] - [6, 8, 10, 12]
    assert result.summary["scored_steps"] == 4
    assert result.summary["rmse"] == pytest.approx(np.sqrt(np.mean(expected**2)))
    assert result.scores.log_score[2] == pytest.approx(result.snapshots[2].marginal([1]).logpdf(6.0))


def test_truth_that_covers_no_estimate_raises():
    glint = gt.load_scenario("glint")
    with pytest.raises(ValueError, match=r"no estimate .* truth"):
        glint.run(replace(glint.simulate(), window=(1000, 2000)))


def test_angle_error_is_wrapped():
    scenario = gt.scenario.Scenario(
        {
            "motion": {"kind": "linear", "F": [[1]], "noise": {"sd": 0}, "angles": [0]},
            "sensors": {"compass": {"kind": "linear", "H": [[1]], "noise": {"sd": 1}}},
            "prior": {"mean": 3.1, "sd": 0.1},
            "simulation": {"steps": 1},
        }
    )
    truth = Truth(np.array([1.0]), np.array([[-3.1]]), ("x0",))
    summary = scenario.run(Dataset([(1.0, None, None)], truth)).summary
    assert summary["rmse"] == pytest.approx(2 * np.pi - 6.2)
    assert summary["log_score"] == pytest.approx(stats.norm.logpdf(2 * np.pi - 6.2, scale=0.1))


def test_nis_detects_wrong_noise_without_truth():
    scenario = gt.load_scenario("glint").with_values(
        {"sensors.radar.noise": {"sd": 1}, "motion.q": 0.1, "motion.weights": None, "simulation.steps": 1500}
    )
    data = replace(scenario.simulate(), truth=None)
    assert scenario.run(data).summary["nis"] == pytest.approx(1, abs=0.08)
    assert scenario.with_values({"sensors.radar.noise.sd": 0.3}).run(data).summary["nis"] > 3


def test_initializing_measurement_is_not_reused():
    scenario = gt.load_scenario("air-traffic")
    rows = [(-5.0, "radar", [np.nan, 1]), (0.0, "radar", [10, 20]), (5.0, "radar", [10, 20])]
    track = scenario.run(Dataset(rows)).track
    np.testing.assert_array_equal(track.times, [0, 5])
    np.testing.assert_allclose(track.means[0], [10, 20, 0, 0])
    np.testing.assert_allclose(np.diag(track.covariances[0]), [100**2, 100**2, 150**2, 150**2])


def test_smoothing_lowers_rmse():
    glint = gt.load_scenario("glint")
    assert glint.run(smooth=True).summary["rmse"] < 0.7 * glint.run().summary["rmse"]


def test_saved_numbers_round_trip_and_formulas_are_escaped(tmp_path):
    result = gt.load_scenario("glint").with_values({"states": ["=1+1", "y", "vx", "vy"]}).run(seed=5)
    result.save(tmp_path)
    table = pd.read_csv(tmp_path / "estimates.csv", engine="pyarrow")
    np.testing.assert_array_equal(table[["'=1+1", "y", "vx", "vy"]], result.track.means)
    summary = json.loads((tmp_path / "summary.json").read_text("utf-8"))
    repeated = gt.scenario.parse_scenario(summary["toml"]).run(seed=summary["seed"])
    assert repeated.summary["rmse"] == summary["rmse"]


def test_save_never_overwrites_an_input(tmp_path):
    log = tmp_path / "estimates.csv"
    log.write_text("input")
    glint = gt.load_scenario("glint")
    with pytest.raises(ValueError, match="is an input"):
        glint.run(replace(glint.simulate(), sources=(log,))).save(tmp_path / ".." / tmp_path.name)
    assert log.read_text() == "input"


def test_default_order_scales_with_prior():
    scenario = gt.load_scenario("bearings-only")
    range_sensor = {
        "sensors.sonar": {"kind": "range", "position": [0.0, 0.0], "noise": {"sd": 0.02}},
        "prior.ranges": None,
    }
    with_default_reducer = scenario.with_values(range_sensor | {"filter": {}, "simulation.steps": 4})
    assert with_default_reducer.run().track.components_after.max() == 32
    assert with_default_reducer.with_values({"filter.order": 8}).run().track.components_after.max() == 8


def test_true_heading_is_interpolated_along_shorter_arc():
    scenario = gt.Scenario(
        {
            "states": ["heading"],
            "motion": {"kind": "linear", "F": [[1.0]], "noise": {"sd": 0.0}, "angles": [0]},
            "sensors": {"compass": {"kind": "linear", "H": [[1.0]], "noise": {"sd": 1.0}}},
            "prior": {"mean": np.pi, "sd": 0.0},
            "simulation": {"steps": 1},
        }
    )
    truth = Truth(np.array([0.0, 2.0]), np.array([[3.1], [-3.1]]), ("heading",))
    result = scenario.run(replace(scenario.simulate(), truth=truth))
    assert result.summary["rmse"] == pytest.approx(0, abs=1e-12)
    assert truth.values.tolist() == [[3.1], [-3.1]]
