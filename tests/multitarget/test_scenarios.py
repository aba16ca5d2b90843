"""Scenario files with many targets: simulation, commands and studies."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gmtrack as gt
from gmtrack.cli import main
from gmtrack.metrics.targets import interpolate_true_frames
from gmtrack.scenario import parse_scenario

TWO_VIEWS = """
name = "<b>$x$</b>"
[motion]
kind = "constant-velocity"
ndim = 2
q = 0.01
[sensors.radar]
kind = "range-bearing"
position = [60, 0]
noise = { sd = [0.5, 0.01] }
clutter = { detection_probability = 0.9, density = 0.05 }
field_of_view = [[0, 100], [2.6, 3.7]]
[sensors.camera]
kind = "position"
noise = { sd = 1.0 }
clutter = { detection_probability = 0.5, density = 0.001 }
field_of_view = [[-inf, 0], [-inf, inf]]
simulate = { every = 2, clutter_region = [[-50, 50], [-50, 50]] }
[targets]
survival = 0.9
birth = { weight = 0.5, sd = [10, 10, 0.5, 0.5] }
initial = { weight = 5, sd = [10, 10, 0.5, 0.5] }
[simulation]
steps = 20
dt = 0.5
[score]
cutoff = 5.0
"""


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    return exit_info.value.code


def load_short_scenario(name="midpoint", **values):
    return gt.load_scenario(name).with_values({"simulation.steps": 8} | values)


def test_scripted_targets_have_configured_lifetimes_and_states():
    targets = gt.load_scenario("twelve").simulate().targets
    assert [(target.times[0], target.times[-1]) for target in targets.values()][1:4] == [
        (1, 70),
        (1, 100),
        (20, 100),
    ]
    np.testing.assert_allclose(targets["4"].values[[0, -1]], [[393, -604, -7, -4], [-167, -924, -7, -4]])


def test_scripted_target_is_propagated_forward_and_backward():
    script = [{"at": 11, "state": [0, 0, 1, 0]}] * 2000
    targets = load_short_scenario(**{"simulation.steps": 21, "simulation.targets": script}).simulate().targets
    x = np.array([target.values[[0, 10, 20], 0] for target in targets.values()])
    np.testing.assert_allclose(x.mean(axis=0), [-10, 0, 10], atol=0.15)
    np.testing.assert_allclose(x.var(axis=0), [0.01 * 1000 / 3, 0, 0.01 * 1000 / 3], rtol=0.1)


def test_random_targets_and_scans_have_configured_rates():
    scenario = parse_scenario(TWO_VIEWS).with_values({"simulation.steps": 6000})
    data = scenario.simulate()
    frames = interpolate_true_frames(data.targets, scenario.simulator.times, ["x"])
    assert np.mean([len(names) for names, _ in frames]) == pytest.approx(0.5 / 0.1, rel=0.1)
    scans = [z for _, name, z in data if name == "camera"]
    in_view = np.mean([(x < 0).sum() for _, x in frames[1::2]])
    assert len(scans) == 3000
    assert np.mean(list(map(len, scans))) == pytest.approx(5 + 0.5 * in_view, rel=0.03)
    assert np.concatenate(scans)[:, 0].max() <= 0


def test_run_writes_tracks_figure_and_animation(tmp_path):
    (tmp_path / "two.toml").write_text(TWO_VIEWS)
    out = tmp_path / "out"
    assert (
        run_command("run", tmp_path / "two.toml", "--out", out, "--animate", "--set", "simulation.steps=8")
        == 0
    )
    tracks = pd.read_csv(out / "tracks.csv")
    scans = pd.read_csv(out / "scans.csv")
    summary = json.loads((out / "summary.json").read_text())
    assert len(tracks) == scans["targets"].sum() > 0
    assert summary["gospa"] == pytest.approx(np.sqrt((scans["gospa"] ** 2).mean()))
    assert summary["gospa"] ** 2 == pytest.approx(
        sum(summary[f"gospa_{x}"] ** 2 for x in ("localisation", "missed", "false"))
    )
    with Image.open(out / "tracks.gif") as animation:
        assert animation.n_frames == 8
    assert (out / "overview.png").exists()


def test_study_matches_single_runs_and_accepts_custom_filter(tmp_path):
    def build_custom_filter(scenario):
        models = (scenario.motion, scenario.sensors, scenario.birth, 0.99, scenario.initial)
        return gt.MultiTargetFilter(*models, method="gnn", fields_of_view=scenario.fields_of_view)

    scenario = parse_scenario(TWO_VIEWS)
    methods = {
        "pmbm": "pmbm:depth=1",
        "gnn": "gnn",
        "custom": build_custom_filter,
        "broken": lambda scenario: None,
    }
    scenario = scenario.with_values({"targets.survival": 0.99})
    options = {"methods": methods, "workers": 1, "out": tmp_path, "formats": ()}
    gt.compare(scenario, runs=2, **options)
    study = gt.compare(scenario, runs=3, **options)
    summary = study.summary.set_index("method")
    assert summary["failed"].tolist() == [0, 0, 0, 3]
    assert summary.loc["custom", "gospa"] == summary.loc["gnn", "gospa"]
    single = scenario.with_values({"filter.method": "pmbm", "filter.depth": 1})
    singles = pd.DataFrame([single.run(single.simulate(run=run)).summary for run in range(3)])
    assert summary.loc["pmbm", "gospa"] == pytest.approx(np.sqrt((singles["gospa"] ** 2).mean()))
    assert summary.loc["pmbm", "switches"] == pytest.approx(singles["switches"].mean())
    assert "<b>" not in (tmp_path / "report.html").read_text()


def test_compare_crosses_methods_reducers_and_orders(tmp_path):
    arguments = ["--methods", "pmb,phd", "--reducers", "ctd,runnalls", "--orders", "1,2", "--runs", 2]
    settings = ["--set", "simulation.steps=8", "--workers", 1, "--format", "none", "--out", tmp_path]
    assert run_command("compare", "twelve", *arguments, *settings) == 0
    assert len(pd.read_csv(tmp_path / "steps.csv")) == 8 * 8


@pytest.mark.parametrize(("method", "limit"), [("pmb", 2.85), ("pmbm", 2.72)])
def test_midpoint_reaches_published_accuracy(data_dir, method, limit):
    scenario = gt.load_scenario("midpoint").with_values(
        {"simulation.truth": str(data_dir / "midpoint/truth.csv")}
    )
    assert gt.compare(scenario, methods=method, runs=30, seed=1, workers=1).summary["gospa"][0] < limit + 0.05


def test_pedestrian_scores_exceed_sort(data_dir):
    summary = gt.load_scenario("pedestrians").run(data=data_dir).summary
    assert summary["idf1"] > 0.606
    assert summary["mota"] > 0.627


def test_missing_scans_are_reported_in_notes(tmp_path):
    (tmp_path / "log.csv").write_text("time,x,y\n1,0,0\n2,0,0\n3,0,0\n6,0,0\n")
    log = {"file": "log.csv", "sensors": {"radar": ["x", "y"]}}
    values = {"simulation": None, "score": None, "log": log, "targets.time": None}
    result = gt.load_scenario("midpoint").with_values(values).run(data=tmp_path)
    assert "2 scan(s) have no row" in result.dataset.notes[0]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sensors.radar.clutter": None}, "sensors.radar.clutter: is missing"),
        ({"sensors.radar.simulate": None}, "clutter_region"),
        ({"sensors.radar.clutter.density": 1e6}, "at most 20,000,000 detections"),
        ({"sensors.radar.simulate.faults": []}, "faults: unknown key"),
        ({"targets.birth.weight": None}, "needs a weight"),
        ({"targets.from_detections.sd": 1}, "either birth or from_detections"),
        ({"targets.time": 5}, "after the first scan"),
        ({"filter.depth": 3}, 'for method = "pmbm"'),
        ({"filter.fusion": "uniform"}, "fusion: unknown key"),
        ({"simulation.targets.0.at": 1.5}, "targets.0: at must be a whole number of steps"),
        ({"simulation.targets.1.state": [0, 0]}, "targets.1: state has 2 values"),
        ({"simulation.truth": "none.csv"}, "no such file"),
        ({"score.cutoff": None}, "score.cutoff"),
        ({"score.overlap": 0.5}, "four states of a box"),
    ],
)
def test_invalid_setting_is_named_in_error(values, message):
    with pytest.raises(ValueError, match=message):
        load_short_scenario(**values)


def test_single_target_features_are_rejected(capsys):
    with pytest.raises(ValueError, match="fusion is for one target"):
        gt.compare("midpoint", fusion="uniform")
    with pytest.raises(ValueError, match="tune takes a scenario of one target"):
        gt.tune("midpoint")
    with pytest.raises(ValueError, match="identity is for a scenario with"):
        gt.load_scenario("labyrinth").with_values({"log.truth.identity": 1})
    assert run_command("run", "midpoint", "--smooth") == 1
    assert "for one target" in capsys.readouterr().err


def test_simulated_dataset_records_run_index():
    assert gt.load_scenario("midpoint").simulate(seed=1, run=3).run == 3


def test_reducer_override_does_not_inherit_scenario_options():
    values = {"simulation.steps": 3, "filter.options": {"restarts": 1}}
    scenario = gt.load_scenario("twelve").with_values(values)
    study = gt.compare(scenario, methods=["pmb", "pmb:reducer=runnalls"], runs=2, workers=1)
    assert study.summary["failed"].tolist() == [0, 0]


def test_fit_estimates_multi_target_noise_variance():
    rng = np.random.default_rng(0)
    rows = [(time, "sensor", rng.normal([[0.0], [50.0]], 2.0)) for time in range(1, 101)]

    def build_filter(r):
        sensor = gt.sensors.Cluttered(gt.sensors.Position(r), 0.99, clutter_density=1e-4)
        return gt.MultiTargetFilter(gt.motion.RandomWalk(1, q=1e-6), {"sensor": sensor})

    assert gt.fit(build_filter, rows, {"r": 1.0}).values["r"] == pytest.approx(4.0, rel=0.2)
