"""Long, wide and per-sensor files; scans; truth; discovery of runs."""

import io

import numpy as np
import pandas as pd
import pytest

from gmtrack import sensors
from gmtrack.logs import LogSpec, read_log, read_logs

ROWS = [(1, "gps", [1, 2]), (1, "sonar", [7]), (2, "sonar", [8]), (3, "gps", [3, 4])]
WIDE = "time,x,y,depth\n1,1,2,7\n2,,,8\n3,3,4,\n"
SENSORS = {"gps": ["x", "y"], "sonar": "depth"}
LONG = "time,who,a,b\n3,GPS,3,4\n1,sonar,7,\n2, Sonar ,8\n1,gps,1,2\n"
LONG_SETTINGS = {"sensor_column": "who", "sensors": {"gps": ["a", "b"], "sonar": "a"}}
RAGGED = "G 1 1 2\nG 3 3 4\n7.0 7 1\n7 8 2\nodometry 1 2 3 4 5\n"
RAGGED_SETTINGS = {
    "sensor_column": 1,
    "sensors": {"gps": {"label": "G", "time": 2, "z": [3, 4]}, "sonar": {"label": 7, "time": 3, "z": 2}},
}


def test_all_layouts_give_equal_rows(read_content, list_rows, tmp_path):
    frame = pd.read_csv(io.StringIO(WIDE))
    frame.to_parquet(tmp_path / "wide.parquet")
    frame[["time", "depth"]].dropna().to_csv(tmp_path / "sonar.tsv", sep="\t")
    frame[:1].to_csv(tmp_path / "gps1.csv")
    frame[1:].to_csv(tmp_path / "gps2.csv")
    files = {"gps": {"file": "gps*.csv", "z": ["x", "y"]}, "sonar": {"file": "sonar.tsv", "z": "depth"}}
    for log in (
        read_content(WIDE, sensors=SENSORS),
        read_content(LONG, **LONG_SETTINGS),
        read_content(RAGGED, ignore="odometry", **RAGGED_SETTINGS),
        read_log(frame, sensors=SENSORS),
        read_log(frame.convert_dtypes(), sensors=SENSORS),
        read_log(frame.astype(object), sensors=SENSORS),
        read_log({"gps": frame, "sonar": tmp_path / "sonar.tsv"}, sensors=SENSORS),
        read_log(tmp_path / "wide.parquet", sensors=SENSORS),
        read_log(tmp_path, sensors=files),
    ):
        assert list_rows(log) == list_rows(log) == ROWS


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (RAGGED, RAGGED_SETTINGS, "row 5, column 1: unknown sensor 'odometry'.* ignore"),
        ("G 1 1 2\nG 2 2\nG 3 3 4\n", RAGGED_SETTINGS, "row 2: 3 fields where rows like it have 4"),
        (LONG + "4,,1,2\n", LONG_SETTINGS, "row 6, column 'who': the row has no sensor label"),
        (LONG, {"sensors": {"gps": "a", "sonar": "a"}}, "set sensor_column"),
        (LONG, {"sensors": {"gps": {"z": "a", "label": "GPS"}}}, "set sensor_column"),
        (
            WIDE,
            {"models": {"gps": sensors.Position(np.eye(3))}},
            "z has 2 columns, but the sensor measures 3",
        ),
        (WIDE, {"models": {"radar": None}}, "log.sensors.gps: unknown sensor"),
        (WIDE, {"time_units": "ms"}, "time_units"),
        (WIDE, {"time": 0}, "counted from 1"),
        (WIDE, {"window": [10, 20]}, "log.window .* holds no measurement"),
    ],
)
def test_settings_that_mismatch_the_log_are_rejected(read_content, content, settings, message):
    with pytest.raises(ValueError, match=message):
        read_content(content, **settings)


def test_result_is_independent_of_row_order_at_equal_times(read_content, list_rows):
    assert list_rows(read_content("time,x,y\n1,5,6\n1,3,4\n")) == list_rows(
        read_content("time,x,y\n1,3,4\n1,5,6\n")
    )


def test_cluttered_sensor_rows_are_grouped_into_scans(read_content):
    models = {"gps": sensors.Cluttered(sensors.Position(np.eye(2)), 0.9, 0.01)}
    log = read_content("time,x,y\n3,5,6\n1,1,2\n2,,\n1,3,4\n", models=models)
    assert [(time, z.tolist()) for time, _, z in log] == [(1, [[1, 2], [3, 4]]), (2, []), (3, [[5, 6]])]
    settings = {"models": models, "sensors": {"gps": {"z": ["x", "y"], "sd": "sd"}}}
    log = read_content("time,x,y,sd\n1,1,2,3\n1,3,4,3\n2,,,\n3,1,1,2\n", **settings)
    assert [(len(z.z), z.noise.cov()[0, 0]) for _, _, z in log] == [(2, 9), (0, 0), (1, 4)]
    with pytest.raises(ValueError, match="differ in their noise"):
        read_content("time,x,y,sd\n1,1,2,3\n1,3,4,5\n", **settings)


def test_truth_is_not_interpolated_across_long_interval():
    times = np.r_[np.arange(0, 10, 0.5), 50, 50.5] + 1e9
    truth = pd.DataFrame({"time": times, "east": 2 * (times - 1e9), "course": 180 + (-1) ** np.arange(22)})
    log = read_log(
        {"gps": pd.DataFrame({"time": [1e9 + 1, 1e9 + 3], "x": 0}), "truth": truth[::-1]},
        sensors={"gps": "x"},
        truth={"state": {"x": "east", "heading": "course"}, "units": {"course": "deg"}},
        window=["2001-09-09T01:46:42Z", 1e9 + 4],
    )
    assert (log.window, log.truth.names) == ((1, 3), ("x", "heading"))
    np.testing.assert_allclose(np.interp([0.25, 30], log.truth.times, log.truth.values[:, 0]), [2.5, np.nan])


def test_true_angles_are_unwrapped_and_equal_times_averaged(read_content):
    content = "time,x,y,a\n1,0,0,179\n2,0,0,-179\n2,1,1,-177\n"
    truth = read_content(content, truth={"state": {"heading": "a"}}, units={"a": "deg"}).truth
    np.testing.assert_allclose(np.degrees(truth.values[:, 0]), [179, 182])


def test_runs_are_discovered_from_root_dataset_or_run_directory(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / "set" / name).mkdir(parents=True)
        (tmp_path / "set" / name / "log.csv").write_text(WIDE)
    runs = {"one": {}, "two": {"window": [2, 3], "published": {"them": 1.5}}}
    spec = LogSpec(folder="set", file="log.csv", sensors={"gps": ["x", "y"]}, runs=runs)
    models = {"gps": sensors.Position(np.eye(2))}
    monkeypatch.setenv("GMTRACK_DATA", str(tmp_path))
    for data in (None, tmp_path, tmp_path / "set"):
        assert [log.name for log in read_logs(spec, models, data=data)] == ["one", "two"]
    (log,) = read_logs(spec, models, data=tmp_path / "set/two")
    assert (log.window, log.published, log.sources) == (
        (2, 3),
        {"them": 1.5},
        (tmp_path / "set/two/log.csv",),
    )
    with pytest.raises(ValueError, match=r"cannot find .*log\.csv under .* --data"):
        read_logs(spec, models, data=tmp_path / "elsewhere")


def test_file_setting_applies_unless_data_replaces_the_only_file(read_content, tmp_path):
    (tmp_path / "other.csv").write_text("time,x,y\n1,8,9\n")
    log = read_content(WIDE, truth={"file": "other.csv", "state": {"x": "x"}})
    assert log.truth.values.tolist() == [[8]]
    spec = LogSpec(file="log.csv", sensors={"gps": ["x", "y"]})
    models = {"GPS": sensors.Position(np.eye(2))}
    (log,) = read_logs(spec, models, data=tmp_path / "other.csv", base=tmp_path)
    assert [(name, z.tolist()) for _, name, z in log] == [("GPS", [8, 9])]


@pytest.mark.parametrize("clutter", [False, True])
def test_sensor_without_rows_adds_note(read_content, clutter):
    model = sensors.Position(np.eye(2))
    idle = {"z": ["a", "b"], "sd": "a", "position": ["a", "b"]}
    log = read_content(
        LONG,
        sensor_column="who",
        ignore="sonar",
        sensors={"gps": ["a", "b"], "idle": idle},
        models={"gps": model, "idle": sensors.Cluttered(model, 0.9, 0.1) if clutter else model},
    )
    assert (len(list(log)), log.notes) == (2, ("idle: the log has no measurement from this sensor",))


def test_file_setting_defaults_to_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wide.csv").write_text(WIDE)
    log = read_log(file="wide.csv", sensors=SENSORS)
    assert [(time, name, z.tolist()) for time, name, z in log] == ROWS
