import re
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from gmtrack._utils.validation import validate_seed
from gmtrack.cli import main
from gmtrack.scenario import load_scenario, parse_scenario
from gmtrack.scenario.schema_inference import draft_scenario
from gmtrack.tuning import Tuning, tune
from gmtrack.tuning.collapse import check_noise_exceeds_quantization
from gmtrack.tuning.parameters import find_parameters
from tests.logs.drafts import convert_to_geodetic

WALK = """# My walk
[motion]
kind = "random-walk"
ndim = 1
q = 40.0  # a guess

[sensors.meter]
kind = "position"
noise = { sd = 0.1 }

[prior]
mean = 0.0
sd = 1.0

[log]
file = "walk.csv"
sensors.meter = "z"
"""


@pytest.fixture
def write_walk(tmp_path):
    """A function that logs a random walk of q = 0.25 plus `errors`, and returns the scenario path and z."""

    def write_files(errors, text=WALK):
        z = np.cumsum(np.random.default_rng(1).normal(0, 0.5, len(errors))) + errors
        pd.DataFrame({"time": np.arange(len(z)), "z": z}).to_csv(tmp_path / "walk.csv", index=False)
        (tmp_path / "walk.toml").write_text(text)
        return tmp_path / "walk.toml", z

    return write_files


ERRORS = np.random.default_rng(0).normal(size=400)


def test_gaussian_fit_maximizes_joint_density(write_walk):
    path, z = write_walk(ERRORS[:200])
    walk_covariance = np.minimum.outer(np.arange(100), np.arange(100))

    def compute_cost(log_values):
        q, sd = np.exp(log_values)
        return -multivariate_normal.logpdf(z[:100], cov=1 + q * walk_covariance + sd**2 * np.eye(100))

    best = minimize(compute_cost, [0, 0])
    result = tune(path, fraction=0.5)
    assert result.converged
    assert result.log_likelihood == pytest.approx(-best.fun, abs=0.02)
    assert result.initial_log_likelihood == pytest.approx(-compute_cost(np.log([40, 0.1])))
    assert list(result.values.values()) == pytest.approx(np.exp(best.x), rel=0.1)


def test_outlier_weight_and_sd_are_recovered(write_walk):
    text = WALK.replace("{ sd = 0.1 }", "[{ weight = 0.99, sd = 3 }, { weight = 0.01, sd = 6 }]")
    path, _ = write_walk(ERRORS * np.tile([1, 1, 1, 1, 30], 80), text.replace("40.0", "0.25"))
    values = tune(path, ["sensors.*.noise"]).values
    expected = {"0.weight": 0.8, "1.weight": 0.2, "0.sd": 1, "1.sd": 30}
    assert values == pytest.approx({f"sensors.meter.noise.{k}": v for k, v in expected.items()}, rel=0.2)


def test_cli_changes_only_named_key_and_relocates_log(write_walk, tmp_path):
    path, _ = write_walk(ERRORS[:50])
    out = tmp_path / "fits/walk.toml"
    with pytest.raises(SystemExit, match="0"):
        main(["tune", str(path), "motion.q", "--out", str(out)])
    tuned = load_scenario(out)
    assert out.read_text() == WALK.replace("40.0", str(tuned.value("motion.q"))) + 'folder = ".."\n'
    assert tuned.run().summary["nis"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", ["walk.toml", "walk.csv"])
def test_save_never_overwrites_input(write_walk, tmp_path, name):
    path, _ = write_walk(ERRORS[:40])
    with pytest.raises(ValueError, match="is an input"):
        tune(path).save(tmp_path / name)


def test_parameters_are_selected_by_key_and_valid_at_any_coordinate():
    noise = "[{ weight = 1, mean = 0, covariance = [[4, 1], [1, 4]] }, { weight = 1, sd = [1, 2] }]"
    text = WALK.replace("{ sd = 0.1 }", noise).replace("ndim = 1", "ndim = 2")
    scenario = parse_scenario(text.replace("40.0", "[1, 9]\nweights = [0.5, 0.5]"))
    assert sum(len(parameter.coordinate_keys) for parameter in find_parameters(scenario, [])) == 7
    weights, mean, covariance = find_parameters(scenario, ["Sensors.meter.noise.0"])
    assert weights.compute_values(np.log([3]) / 2) == pytest.approx([0.25, 0.75])
    assert covariance.compute_values(np.log([2])) == pytest.approx([16, 4, 4, 16])
    assert mean.compute_values(np.array([-1.0])) == pytest.approx([-1])
    with pytest.raises(
        ValueError, match=r"motion\.ndim: nothing here can be tuned; what can be is motion\.q"
    ):
        find_parameters(scenario, ["motion.ndim"])


def test_rounded_transition_rows_sum_to_one():
    rng = np.random.default_rng(0)
    for row in find_parameters(load_scenario("air-traffic"), ["motion.transition"]):
        sums = [sum(row.compute_values(3 * rng.normal(size=1))) for _ in range(20)]
        assert sums == pytest.approx([1] * 20, abs=1e-13)


def test_noise_collapse_of_duplicate_sensors_is_rejected():
    with pytest.raises(ValueError, match="falls towards zero"):
        tune("relay")


def infer_drive_scenario(directory, errors, rounded):
    """Return the inferred scenario of a straight drive whose position fixes have `errors` (2, n)."""
    seconds = np.arange(errors.shape[1])
    east, north = np.outer([1.234, 0.567], seconds) + errors
    fixes = (
        dict(zip(("lat", "lon"), convert_to_geodetic(east, north), strict=True))
        if rounded
        else {"x": east, "y": north}
    )
    pd.DataFrame({"time": seconds} | fixes).to_csv(directory / "drive.csv", index=False)
    return parse_scenario(draft_scenario([directory / "drive.csv"], directory), directory / "drive.toml")


@pytest.mark.parametrize(
    ("rounded", "message"),
    [(False, "falls towards zero.* smooth in time"), (True, "go in steps of 0.0.* smooth in time")],
)
def test_noise_collapse_of_smooth_errors_is_rejected(tmp_path, rounded, message):
    errors = 40 * gaussian_filter1d(np.random.default_rng(0).normal(size=(2, 300)), 80)
    with pytest.raises(ValueError, match=message):
        tune(infer_drive_scenario(tmp_path, errors, rounded))


def test_white_noise_just_above_quantization_is_recovered(tmp_path):
    scenario = infer_drive_scenario(tmp_path, 0.02 * ERRORS.reshape(2, 200), rounded=True)
    noise = tune(scenario).scenario.sensors["sensor"].noise
    assert np.sqrt(noise.covariances[noise.weights.argmax(), 0, 0]) == pytest.approx(0.02, rel=0.25)


def test_unresolved_q_is_set_to_upper_confidence_limit(write_walk):
    path, _ = write_walk(ERRORS[:100], WALK.replace("sd = 0.1", "sd = 1.0"))
    z = np.tile([1.0, -1.0], 50)
    pd.DataFrame({"time": np.arange(100), "z": z}).to_csv(path.with_suffix(".csv"), index=False)
    walk_covariance = np.minimum.outer(np.arange(100), np.arange(100))
    result = tune(path, ["motion.q"])
    fitted, stationary = (
        multivariate_normal.logpdf(z, cov=1 + q * walk_covariance + np.eye(100))
        for q in (result.values["motion.q"], 0)
    )
    assert result.unresolved == ("motion.q",)
    assert stationary - fitted == pytest.approx(2, abs=0.3)
    assert result.log_likelihood == pytest.approx(fitted)


def test_outlier_weight_without_outliers_is_two_over_row_count(write_walk):
    text = WALK.replace("{ sd = 0.1 }", "[{ weight = 0.9, sd = 1 }, { weight = 0.1, sd = 100 }]")
    path, _ = write_walk(np.clip(ERRORS, -2, 2), text.replace("40.0", "0.25"))
    values = tune(path, ["sensors.meter.noise.0.weight"]).values
    assert values["sensors.meter.noise.1.weight"] == pytest.approx(2 / 400, rel=0.2)  # (1 − w)⁴⁰⁰ = e⁻²


def test_accuracy_column_excludes_main_component_from_tuning():
    text = WALK.replace("{ sd = 0.1 }", "[{ weight = 0.1, sd = 9 }, { weight = 0.9, sd = 1 }]")
    scenario = parse_scenario(text.replace('meter = "z"', 'meter = { z = "z", sd = "sd" }'))
    keys = [parameter.keys[0] for parameter in find_parameters(scenario, ["sensors"])]
    assert keys == ["sensors.meter.noise.0.weight", "sensors.meter.noise.0.sd"]


def test_save_overwrites_earlier_result_unless_edited(write_walk, tmp_path):
    path, _ = write_walk(ERRORS[:30])
    out = tmp_path / "tuned.toml"
    tune(path, ["motion.q"], fraction=0.5).save(out)
    result = tune(path, ["motion.q"])
    result.save(out)
    assert load_scenario(out).value("motion.q") == result.values["motion.q"]
    edited = out.read_text() + "# mine\n"
    out.write_text(edited)
    with pytest.raises(ValueError, match=r"tuned\.toml, which you may have written or edited"):
        result.save(out)
    assert out.read_text() == edited


@pytest.mark.parametrize(
    ("weight", "row_count", "is_rejected"), [(0.3, 50, True), (0.01, 50, False), (0.3, 4, False)]
)
def test_quantization_check_requires_minimum_weight_and_row_count(write_walk, weight, row_count, is_rejected):
    noise = f"[{{ weight = {1 - weight}, sd = 3 }}, {{ weight = {weight}, sd = 0.1 }}]"
    path, z = write_walk(ERRORS[:row_count], WALK.replace("{ sd = 0.1 }", noise))
    pd.DataFrame({"time": np.arange(row_count), "z": np.rint(z)}).to_csv(
        path.with_suffix(".csv"), index=False
    )
    scenario = load_scenario(path)
    with pytest.raises(ValueError, match="steps of 1") if is_rejected else nullcontext():
        check_noise_exceeds_quantization(scenario, ["sensors.meter.noise.1.sd"], scenario.datasets())


@pytest.fixture
def short_scenario():
    return load_scenario("glint").with_values({"simulation.steps": 20, "filter.order": 1})


def test_progress_callback_gets_pass_number_and_best_log_likelihood(short_scenario, capsys):
    calls = []
    result = tune(short_scenario, "motion.q.0", progress=lambda *arguments: calls.append(arguments))
    pass_numbers, best_values = map(list, zip(*calls, strict=True))
    assert pass_numbers == list(range(1, len(calls) + 1))
    assert best_values == sorted(best_values)
    assert best_values[0] == result.initial_log_likelihood
    assert best_values[-1] >= result.log_likelihood
    assert "pass" not in capsys.readouterr().err


def test_progress_bar_does_not_change_result(short_scenario, capsys):
    expected = tune(short_scenario, "motion.q.0")
    assert "pass" not in capsys.readouterr().err
    assert tune(short_scenario, "motion.q.0", progress=True).values == expected.values
    assert re.search(r"tune: [1-9]\d*pass", capsys.readouterr().err)


def test_seed_accepts_generator(short_scenario):
    result = tune(short_scenario, "motion.q.0", seed=np.random.default_rng(4))
    seed = validate_seed(np.random.default_rng(4))
    assert result.datasets[0].seed == seed
    assert result.values == tune(short_scenario, "motion.q.0", seed=seed).values


def test_repr_shows_name_and_first_values(short_scenario):
    values = {f"q.{index}": index + 0.5 for index in range(9)}
    result = Tuning(short_scenario, values, -12.34, -20.0, True, [short_scenario.simulate()])
    assert repr(result) == (
        "<Tuning of glint: q.0=0.5, q.1=1.5, q.2=2.5, q.3=3.5, q.4=4.5, q.5=5.5, 3 more; "
        "log-likelihood -12.3>"
    )
