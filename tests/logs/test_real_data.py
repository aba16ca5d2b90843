"""The bundled scenarios on public datasets, read without preprocessing."""

import pytest

from gmtrack.scenario import load_scenario


@pytest.mark.parametrize(("run", "published"), [("nlos_a1", 0.9375), ("nlos_b3", 0.6391), ("los_b4", 0.4467)])
def test_uwb_rmse_is_below_best_published(data_dir, run, published):
    scenario = load_scenario("uwb")
    (dataset,) = scenario.datasets(data_dir / "hanyang_uwb" / run)
    summary = scenario.with_values({"sensors.range.latency": 0, "sensors.range.bias": 0}).run(dataset).summary
    assert summary["rmse"] < published == min(summary["published"].values())
    assert summary["nees"] > 8
    assert 0.5 < scenario.run(dataset).summary["nees"] < 2.5


@pytest.mark.parametrize(("name", "max_nees"), [("uwb", 4), ("uwb-anchors", 2)])
def test_shared_bias_bounds_uwb_smoother_nees(data_dir, name, max_nees):
    """Without the bias, the NEES is 23 and 8.7."""
    scenario = load_scenario(name)
    (dataset,) = scenario.datasets(data_dir / "hanyang_uwb" / "nlos_a1")
    assert 0.5 < scenario.run(dataset, smooth=True).summary["nees"] < max_nees


def test_plaza_is_accurate_and_consistent(data_dir):
    scenario = load_scenario("plaza")
    (dataset,) = scenario.datasets(data_dir)
    for smooth, max_rmse in [(False, 0.33), (True, 0.25)]:
        summary = scenario.run(dataset, smooth=smooth).summary
        assert summary["rmse"] < max_rmse
        assert 0.5 < summary["nees"] < 1.5
    assert summary["unknowns"]["range_scale"]["mean"] == pytest.approx(0.07, abs=0.005)


def test_gaussian_sum_converges_where_ekf_diverges(data_dir):
    scenario = load_scenario("plaza-lost")
    (dataset,) = scenario.datasets(data_dir)
    assert scenario.run(dataset).summary["rmse"] < 0.5
    assert scenario.with_values({"filter.order": 1, "filter.split": False}).run(dataset).summary["rmse"] > 5


def test_lidar_radar_meets_published_ukf_rmse_limits(data_dir):
    summary = load_scenario("lidar-radar").run(data=data_dir).summary
    assert summary["scored_steps"] == 500
    for state, max_rmse in {"x": 0.09, "y": 0.10, "vx": 0.40, "vy": 0.30}.items():
        assert summary[f"rmse_{state}"] < max_rmse


def test_fitted_noise_reduces_labyrinth_rmse_by_25_percent(data_dir):
    fitted = load_scenario("labyrinth")
    nominal = fitted.with_values({"sensors.range.noise": {"sd": 0.1}, "motion.q": 0.1})  # its best q
    assert fitted.run(data=data_dir).summary["rmse"] < 0.75 * nominal.run(data=data_dir).summary["rmse"]
