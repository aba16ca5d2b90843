import re

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.scenario import bundled_scenarios, parse_scenario

SIMULATED = [name for name, path in bundled_scenarios().items() if "[simulation]" in path.read_text("utf-8")]


def compute_means(scenario):
    result = scenario.with_values({"simulation.steps": 6}).run()
    return (result.tracks if scenario.has_many_targets else result.track).means


@pytest.mark.parametrize("name", SIMULATED)
def test_letter_case_bom_and_crlf_do_not_change_results(name, tmp_path):
    original = gt.load_scenario(name)
    uppercase = re.sub("TRUE|FALSE", lambda word: word[0].lower(), original.text.upper())
    path = tmp_path / "uppercase.toml"
    path.write_text(uppercase, encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(compute_means(gt.load_scenario(path)), compute_means(original))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"filter.oder": 4}, "filter.oder: unknown key"),
        ({"filter.reducer": "runalls"}, "did you mean 'runnalls'"),
        ({"filter.options.colour": 1}, "filter: .*colour"),
        ({"filter.pool": "linear"}, "filter: pool needs a rule"),
        ({"motion.kind": "constant-speed"}, "motion: unknown kind"),
        ({"motion.qq": 1}, "motion: unknown key 'qq'"),
        ({"motion.q": None}, "motion: .*'q'"),
        ({"motion.q": [-1, 1]}, "motion: q must not be negative"),
        ({"motion.q": [1, float("inf")]}, "motion: q"),
        ({"sensors.radar.noise": 3.0}, "sensors.radar.noise: should be a table"),
        ({"sensors.radar.noise": {"sd": -1}}, "sensors.radar.noise.sd: .*greater than or equal to 0"),
        ({"sensors.radar.noise": {"sd": True}}, "sensors.radar.noise.sd: .*number"),
        ({"sensors.radar.noise": {"sd": 1, "covariance": 1}}, "either sd or covariance"),
        ({"sensors.radar.noise": {"covariance": [[1, 2], [2, 1]]}}, "sensors.radar: noise: .*semi-definite"),
        ({"sensors.radar.noise": {"sd": [1, 1, 1]}}, "sensors.radar: .*3 dimensions"),
        ({"sensors.radar.noise.1.weight": -0.2}, "sensors.radar.noise.1.weight"),
        ({"sensors.radar.noise.1.weight": None}, "needs a weight"),
        ({"sensors.radar.noise.2.sd": 1}, "numbered 0 to 1"),
        ({"sensors.radar.kind": "range-bearing", "sensors.radar.position": [0, 0]}, "sensors.radar: noise"),
        ({"sensors.radar.simulate.copy_of": "radar"}, "forms a cycle"),
        ({"sensors.radar.simulate.copy_of": "lidar"}, "unknown sensor 'lidar'"),
        ({"sensors.radar.simulate.faults": [{"bias": [1, 2, 3]}]}, "bias has 3 values"),
        ({"sensors.radar.clutter": {"detection_probability": 0.9, "density": 1}}, "clutter_span"),
        ({"prior.mean": [0, 0]}, "prior: it has 2 axes"),
        ({"prior.from_measurement": True}, "prior: give one of"),
        ({"states": ["a"]}, "states: there are 1 names"),
        ({"simulation": None}, r"either a \[simulation\] or a \[log\]"),
        ({"simulation.start": [1, 2]}, "start needs a value for each of x, y, vx, vy"),
        ({"simulation.steps": 10**9}, "simulation.steps"),
        ({"score.window": [5, 1]}, "score: .*window"),
    ],
)
def test_invalid_value_error_names_its_key(values, message):
    with pytest.raises(ValueError, match=message):
        gt.load_scenario("glint").with_values(values)


def test_duplicate_key_in_different_case_raises():
    with pytest.raises(ValueError, match="'order' is given twice"):
        parse_scenario(gt.load_scenario("glint").text.replace("order = 8", "order = 8\nORDER = 2"))


def test_excessive_clutter_raises_before_simulation():
    with pytest.raises(ValueError, match="limit"):
        gt.load_scenario("clutter").with_values({"sensors.radar.clutter.density": 1e6})


def test_sd_is_standard_deviation_and_covariance_is_variance():
    glint = gt.load_scenario("glint")
    for noise in ({"sd": 3}, {"sd": [3, 3]}, {"covariance": 9}, {"covariance": [[9, 0], [0, 9]]}):
        sensor = glint.with_values({"sensors.radar.noise": noise}).sensors["radar"]
        np.testing.assert_array_equal(sensor.noise.cov(), 9 * np.eye(2))


def test_with_values_preserves_original_and_regenerates_text():
    original = gt.load_scenario("glint")
    changed = original.with_values({"Sensors.Radar.noise.1.sd": np.float64(4)})
    assert original.value("sensors.radar.noise.1.sd") == 10
    assert parse_scenario(changed.text).value("sensors.radar.noise.1.sd") == 4


@pytest.mark.parametrize(
    ("content", "message"), [(b"a = [1", "not valid TOML"), ("a = 1".encode("utf-16"), "saved as UTF-8")]
)
def test_unreadable_file_error_names_the_file(content, message, tmp_path):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.toml: .*{message}"):
        gt.load_scenario(tmp_path / "bad.toml")
