"""Errors, odometry and bounds in scenario files and logs."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import gmtrack as gt
from gmtrack.cli import main
from gmtrack.scenario import parse_scenario, registry
from gmtrack.scenario.oracle import build_oracle

CART = parse_scenario("""
motion = { kind = "constant-velocity", ndim = 1, q = 0.05 }
prior = { mean = [20.0, 3.0], sd = [1.0, 0.3] }
simulation = { steps = 40 }
[sensors]
a = { kind = "position", noise = { sd = 0.5 } }
b = { kind = "linear", H = [[1.0, 0.0]], noise = { sd = 0.5 } }
""")
ROBOT = parse_scenario("""
motion = { kind = "unicycle", q = 1e-3, q_heading = 1e-4, turn_rate_bias = { sd = 0.01 } }
prior = { mean = [0.0, 0.0, 3.0], sd = [0.1, 0.1, 0.03] }
simulation = { steps = 20, control = { times = [7.5, 20], values = [[1.0, 0.3], [2.0, -0.2]] } }
[sensors]
a = { kind = "landmark", position = [30.0, 0.0], noise = { sd = [0.2, 0.01] }, scale = { sd = [0.02, 0] } }
b = { kind = "landmark", position = [0.0, 40.0], noise = { sd = [0.2, 0.01] } }
""")
DRIFT = {"sd": 2.0, "tau": 5.0}
ERRORS = {
    "bias": {"sensors.b.bias": {"sd": 2.0}},
    "correlated": {"sensors.b.bias": DRIFT},
    "scale": {"sensors.b.scale": {"sd": 0.05}},
    "latency": {"sensors.b.Latency": {"SD": 0.2}},
    "known": {"sensors.b.bias": 4.0, "sensors.b.scale": 0.1, "sensors.b.latency": 0.3},
    "shared": {f"sensors.{name}.bias": DRIFT | {"name": "clock"} for name in "ab"},
    "from a measurement": {
        "sensors.a.bias": {"sd": 3.0},
        "prior": {"from_measurement": True, "rest": {"mean": 3.0, "sd": 0.3}},
        "simulation.start": [20.0, 3.0],
    },
}


@pytest.mark.parametrize("scenario", [*map(CART.with_values, ERRORS.values()), ROBOT], ids=[*ERRORS, "robot"])
def test_simulated_errors_give_consistent_nees(scenario):
    nees = []
    for run in range(160):
        dataset = scenario.simulate(run=run)
        start = scenario.start(dataset)
        nees.append(gt.metrics.score(scenario.build_filter(start).run(start.rows), dataset).nees)
    assert dataset.truth.names == scenario.states
    assert 0.9 < np.mean(nees) < 1.1


def test_error_model_leaves_other_random_streams_unchanged():
    unbiased = CART.simulate()
    biased = CART.with_values(ERRORS["correlated"]).simulate()
    assert_array_equal(biased.truth.values[:, :2], unbiased.truth.values)
    shifts = np.array([z - before for (_, _, z), (_, _, before) in zip(biased, unbiased, strict=True)])
    assert not shifts[::2].any()
    assert_allclose(shifts[1::2, 0], biased.truth.values[1:, 2], atol=1e-12)


def test_known_bias_is_applied_once_with_simulation_noise():
    scenario = CART.with_values({"sensors.b.bias": 40.0, "sensors.b.simulate.noise": {"sd": 0.1}})
    dataset = scenario.simulate()
    start = scenario.start(dataset)
    for f in (scenario.build_filter(start), build_oracle(scenario, start, None)):
        assert gt.metrics.score(f.run(dataset), dataset).rmse < 0.4


def test_study_accepts_error_states_and_controls():
    options = {"baselines": ["ekf"], "fusion": ["bayes", "symmetric-kl"], "costly": (), "workers": 1}
    study = gt.compare(ROBOT, reducers="ctd", orders=2, runs=3, **options)
    assert len(study.summary) == 3
    assert_allclose(study.summary["rmse"], study.summary["rmse"].iloc[0], rtol=0.1)


def test_tune_ties_unknowns_with_the_same_name():
    true = CART.with_values(ERRORS["shared"] | {"simulation.steps": 3000, "motion.q": 1e-4})
    initial_guess = true.with_values({"sensors.*.bias.sd": 0.4, "sensors.*.bias.tau": 20.0})
    fit = gt.tune(initial_guess, ["sensors.*.bias"], data=true.simulate())
    assert fit.values["sensors.a.bias.sd"] == fit.values["sensors.b.bias.sd"] == pytest.approx(2, rel=0.15)
    assert fit.values["sensors.a.bias.tau"] == pytest.approx(5, rel=0.3)


def test_result_includes_error_states():
    result = CART.with_values(ERRORS["bias"] | {"states": ["s", "v"]}).run()
    frame = result.to_frame()
    assert {"s", "b_bias", "sd_b_bias", "error_b_bias"} <= set(frame)
    final = {"mean": frame["b_bias"].iloc[-1], "sd": frame["sd_b_bias"].iloc[-1]}
    assert result.summary["unknowns"] == {"b_bias": final}
    assert "b_bias" in [
        ax.get_title("left") or ax.get_title() for ax in gt.plotting.overview_figure(result).axes
    ]


def test_run_command_prints_error_states_and_diagnosis(tmp_path, capsys):
    faulty = {"sensors.b.simulate.faults": [{"bias": 2.0}], "sensors.a.scale": {"sd": 1e-4}}
    (tmp_path / "cart.toml").write_text(CART.with_values(faulty).text, "utf-8")
    with pytest.raises(SystemExit) as exit_info:
        main(["run", str(tmp_path / "cart.toml"), "--out", str(tmp_path / "out"), "--format", "none"])
    assert not exit_info.value.code
    output = capsys.readouterr().out
    assert "a_scale at the end" in output
    assert "note: b: its innovations average +" in output
    assert json.loads((tmp_path / "out/summary.json").read_bytes())["innovations"]["b"]["count"] == [40]


def test_plugin_parameter_overrides_error_key(monkeypatch):
    monkeypatch.setitem(registry.SENSORS, "gauge", lambda noise, scale: gt.sensors.Linear([scale, 0], noise))
    table = {"kind": "gauge", "noise": {"sd": 1.0}, "scale": 3.0, "bias": 0.5}
    sensor = CART.with_values({"sensors.b": table}).sensors["b"]
    assert sensor.measure(np.array([[2.0, 0.0]])) + sensor.noise.mean() == pytest.approx(6.5)


def test_bounds_are_read_from_scenario():
    route = {"position": [0.2, 0.0], "velocity": [0.0, 1.0]}
    tables = [{"lower": {"x": 0.0}}, {"A": [[1, 0, 0, 0]], "upper": [0.5]}]
    free = gt.load_scenario("glint").with_values({"simulation": {"steps": 10, "route": route}})
    means = free.with_values({"motion.bounds": tables}).run().track.means
    assert 0 < means[:, 0].min() < means[:, 0].max() < 0.5


def test_estimated_turn_rate_outperforms_straight_modes_and_imm():
    options = {"reducers": "ctd", "orders": 4, "runs": 4, "costly": (), "workers": 1}
    turning, imm = gt.compare("air-traffic-turns", baselines="imm", **options).summary["rmse"]
    (straight,) = gt.compare("air-traffic", **options).summary["rmse"]
    assert turning < min(imm, 0.9 * straight)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sensors.b.bias": {"tau": 3.0}}, "sensors.b: bias: .*needs an sd"),
        ({"sensors.b.bias": {"sd": 1.0, "taw": 3.0}}, "unknown key 'taw'"),
        ({"sensors.b.bias": True}, "should be a number, or a table"),
        ({"sensors.b.bias": "high"}, "bias must be real numbers"),
        ({"sensors.b.bias": {"sd": 1.0, "name": "s"}, "states": ["s", "v"]}, "also the name of an unknown"),
        ({"motion.bounds": {"lower": {"x": 0.0}}}, "a random truth would not keep to the bounds"),
        ({"motion.bounds": 0.0}, "motion: bounds: should be a table"),
        ({"simulation.control": {"times": [2, 1], "values": [0, 0]}}, "simulation.control: .*must increase"),
    ],
)
def test_invalid_table_error_names_its_key(values, message):
    with pytest.raises(ValueError, match=message):
        CART.with_values(values)


ODOMETRY = pd.DataFrame({"time": [1.0, 2.0, 4.0], "ds": [100, 100, 600], "turn": [0, 0, 0], "v": [1, 1, 3]})
FIXES = pd.DataFrame({"time": [-3.0, 0.5, 3.0, 9.0], "x": 0.0})


def read_log_with_control(control, odometry=ODOMETRY):
    return gt.read_log({"gps": FIXES, "control": odometry}, sensors={"gps": "x"}, control=control)


@pytest.mark.parametrize(
    "control", [{"increments": ["ds", "turn"], "units": {"ds": "cm"}}, {"rates": ["v", "turn"]}]
)
def test_log_supplies_control(control):
    log = read_log_with_control(control)
    assert log.notes == ("control: dropped 2 row(s) outside its span of 0.000 to 4.000 s",)
    prior = gt.GaussianMixture.gaussian([0, 0, 0], 0)
    f = gt.GaussianSumFilter(prior, gt.motion.Unicycle(0, 0), {"gps": gt.sensors.Position(1)})
    for track in (f.smooth(log), *f.run_many([log]), f.run(log)):
        assert_allclose(track.means[:, 0], [0.5, 5])


@pytest.mark.parametrize(
    ("control", "changes", "message"),
    [
        ({"rates": "v", "increments": "ds"}, {}, "either rates or increments"),
        (
            {"rates": ["v", "turn"]},
            {"v": [1, np.nan, 3]},
            "row 2, column 'v': this part of the control is missing",
        ),
        ({"rates": "v"}, {"time": [1, 4, 4]}, "two values at 4 s"),
        ({"rates": "v"}, {"time": [101, 102, 103]}, "holds no measurement"),
        ({"rates": "turn", "units": {"turn": "compass-deg"}}, {}, "cannot be in compass-deg"),
    ],
)
def test_invalid_control_error_names_its_cause(control, changes, message):
    with pytest.raises(ValueError, match=message):
        read_log_with_control(control, ODOMETRY.assign(**changes))


def test_missing_odometry_rows_produce_a_note():
    times = [*np.arange(0.1, 1, 0.1), 4]
    assert (
        "applied over the 3.1 s up to 4 s"
        in read_log_with_control({"rates": "v"}, pd.DataFrame({"time": times, "v": 1})).notes[0]
    )


def test_log_columns_are_passed_to_function_parameters():
    frame = pd.DataFrame({"time": [1, 1, 2], "z": [5, 9, 7], "a": [1, 2, 3], "b": [3, 5, 1], "sd": [1, 2, 1]})
    sensor = gt.sensors.Nonlinear(lambda x, offset: x + offset.sum(), lambda sd: sd**2)
    log = gt.read_log(frame, sensors={"s": {"z": "z", "data": {"offset": ["a", "b"], "sd": "sd"}}})
    f = gt.GaussianSumFilter(gt.GaussianMixture.gaussian(0, 1e9), gt.motion.RandomWalk(1, 0), {"s": sensor})
    assert f.run(log).means[-1] == pytest.approx(np.average([1, 2, 3], weights=[1, 0.25, 1]))


@pytest.mark.parametrize("options", [{}, {"do_compression": True}, {"format": "4"}])
def test_matlab_matrix_is_read_as_table(options, tmp_path):
    path = tmp_path / "run.MAT"
    savemat(
        path, {"R": [[1.0, 2, 30], [2, 7, 40], [3, 2, np.nan]], "note": "text"}, appendmat=False, **options
    )
    settings = {"time": 1, "sensor_column": 2, "ignore": 7, "sensors": {"a": {"label": 2, "z": 3}}}
    rows = list(gt.read_log(path, variable="R", **settings))
    assert [(time, name) for time, name, _ in rows] == [(1, "a"), (3, None)]
    assert rows[0][2] == 30
    for changes, message in [
        ({}, "set variable .* of: R, note"),
        ({"variable": "note"}, "a matrix of real numbers"),
        ({"variable": "R", "time": 4}, "they go from 1 to 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            gt.read_log(path, **settings | changes)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="corrupt"):
        gt.read_log(path, variable="R", **settings)
