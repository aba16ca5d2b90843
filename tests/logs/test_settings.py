"""Selecting rows, scaling columns, and per-row accuracy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt

BOATS = "time,boat,status,x,y\n1,7,0,1,1\n1,8,0,2,2\n2,7,-1,junk,0\n3,7.0,2,3,3\n4,7,,4,4\n"


def get_first_coordinates(log):
    return [z[0] for _, _, z in log]


@pytest.mark.parametrize(
    ("settings", "expected_x"),
    [
        ({"select": {"boat": 8}}, [2]),
        ({"select": {"Boat": 7, "status": [0, 2]}}, [1, 3]),
        ({"select": {"2": 7}, "exclude": {"status": -1.0}}, [1, 3, 4]),
        ({"select": {"boat": 7}, "sensors": {"gps": {"z": ["x", "y"], "select": {"status": 0}}}}, [1]),
        ({"select": {"status": 2}, "sensor_column": "boat", "sensors": {"7": ["x", "y"]}}, [3]),
    ],
)
def test_rows_are_selected_before_parsing(read_content, settings, expected_x):
    assert get_first_coordinates(read_content(BOATS, **settings)) == expected_x


def test_sensors_select_different_rows_of_the_same_columns(read_content, list_rows):
    sensors = {name: {"z": "y", "select": {"status": status}} for name, status in (("a", 2), ("b", -1))}
    assert list_rows(read_content(BOATS, sensors=sensors)) == [(2, "b", [0]), (3, "a", [3])]


def test_empty_selection_error_lists_values(read_content):
    with pytest.raises(ValueError, match=r"column 'boat': select leaves no row; its values: '7', '8'"):
        read_content(BOATS, select={"boat": 9})


def test_boolean_label_matches_in_text_and_dataframe(read_content):
    frame = pd.DataFrame({"time": [1, 2], "x": [1, 2], "y": 0, "valid": [False, True]})
    assert get_first_coordinates(read_content(frame.to_csv(), select={"valid": True})) == [2]
    assert get_first_coordinates(gt.read_log(frame, sensors={"gps": "x"}, select={"valid": True})) == [2]


def test_numeric_label_matches_exactly_in_any_notation(read_content):
    content = "1.000e+00 1 5\n9007199254740993 2 6\n9007199254740992 3 7\n"
    sensors = {"a": {"label": 1, "z": 3}, "b": {"label": 9007199254740993, "z": 3}}
    log = read_content(content, sensor_column=1, time=2, sensors=sensors, ignore=9007199254740992)
    assert [(name, z[0]) for _, name, z in log] == [("a", 5), ("b", 6)]


def test_scale_applies_after_missing_and_before_unit(read_content, list_rows):
    log = read_content("time,x,y\n1,25,-999\n", scale={"x": 0.1, "Y": 2}, units={"x": "km"}, missing=-999)
    assert list_rows(log) == [(1, "gps", [2500, None])]
    with pytest.raises(ValueError, match="scale names the column 'time'"):
        read_content("time,x,y\n1,2,3\n", scale={"time": 1e-3})


def create_mixture(weights, variances, means=(0, 0)):
    return gt.GaussianMixture(weights, np.outer(means, [1, 1]), np.multiply.outer(variances, np.eye(2)))


def run_all_code_paths(noise, rows):
    """Return the tracks of `rows` from the compiled loop, from arrays with a Python reducer, and by row."""

    def run_filter(reducer, rows):
        prior = gt.GaussianMixture.gaussian([0, 0], 9.0)
        sensors = {"gps": gt.sensors.Position(noise)}
        return gt.GaussianSumFilter(prior, gt.motion.RandomWalk(2, 1.0), sensors, reducer).run(rows)

    reducer = gt.reducers.Runnalls(4)
    return [
        run_filter(reducer, rows),
        run_filter(lambda belief: reducer(belief), rows),
        run_filter(reducer, list(rows)),
    ]


def assert_matches_explicit_noise(log, noise, row_noises):
    rows = [
        (time, name, gt.Measurement(z.z, row_noise))
        for (time, name, z), row_noise in zip(log, row_noises, strict=True)
    ]
    expected = run_all_code_paths(noise, rows)[0]
    for track in run_all_code_paths(noise, log):
        assert_allclose(track.means, expected.means, atol=1e-9)
        assert_allclose(track.covariances, expected.covariances, atol=1e-9)
    return expected


def test_row_sd_scales_all_noise_components(read_content):
    content = "time,x,y,sd\n1,1,0,3\n2,0,1,0\n3,1,1,\n4,200,0,4\n"
    log = read_content(content, sensors={"gps": {"z": ["x", "y"], "sd": "sd"}})
    row_noises = [create_mixture([0.05, 0.95], [400 * sd**2, sd**2], [0, 0.5]) for sd in (3, 2, 2, 4)]
    track = assert_matches_explicit_noise(log, row_noises[1], row_noises)
    assert abs(track.means[-1, 0]) < 1


def test_zero_or_missing_covariance_defaults_to_sensor_noise(read_content):
    content = "time,x,y,xx,xy,yy\n1,1,0,4,1,2\n2,0,1,0,0,0\n3,1,1,,,\n4,2,0,4,0,0\n"
    log = read_content(
        content, sensors={"gps": {"z": ["x", "y"], "covariance": [["xx", "xy"], ["xy", "yy"]]}}
    )
    sensor_noise = [[9, 3], [3, 16]]
    assert_matches_explicit_noise(log, sensor_noise, [[[4, 1], [1, 2]], sensor_noise, sensor_noise, [4, 16]])


@pytest.mark.parametrize("name", ["time", "nis", "sd_x", "latitude"])
def test_state_name_that_collides_with_output_column_is_rejected(tmp_path, name):
    (tmp_path / "log.csv").write_text("time,a,b\n0,1,2\n1,2,3\n")
    document = {
        "states": ["x", "y", "vx", name],
        "motion": {"kind": "constant-velocity", "ndim": 2, "q": 1},
        "sensors": {"gps": {"kind": "position", "noise": {"sd": 1}}},
        "prior": {"sd": 1},
        "log": {"file": "log.csv", "origin": [48, 11], "sensors": {"gps": ["a", "b"]}},
    }
    with pytest.raises(ValueError, match=f"two columns called '{name}'; rename that state"):
        gt.Scenario(document).run(data=tmp_path)


@pytest.mark.parametrize("separator", [",", ".", "\xa0"])
def test_label_matches_with_thousands_separators(read_content, separator):
    content = "time;ship;x;y\n1;999_000_011;1;0\n2;999_000_012;2;0\n".replace("_", separator)
    assert get_first_coordinates(read_content(content, exclude={"ship": 999000011})) == [2]
