"""A draft is validated against its data, and does not run while a question is open."""

import re

import numpy as np
import pandas as pd
import pytest

from gmtrack.cli import main
from gmtrack.scenario import parse_scenario
from gmtrack.scenario.loader import format_open_questions
from gmtrack.scenario.schema_inference import draft_scenario
from tests.logs.drafts import (
    START_TIME,
    assert_track_extent,
    convert_to_geodetic,
    parse_accepted_draft,
    simulate_drive,
)

T, X, Y = simulate_drive(60)
LAT, LON = convert_to_geodetic(X, Y)
NOISE = np.random.default_rng(1).normal(size=(3, 600))
ODD = np.arange(60) % 2
CARTESIAN = {"t": T, "x": X, "y": Y}
GEODETIC = {"t": T, "lat": LAT, "lon": LON}


@pytest.fixture
def create_draft(tmp_path):
    def create_draft(columns):
        pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
        return draft_scenario([tmp_path / "log.csv"], tmp_path)

    return create_draft


AMBIGUOUS_LOGS = {
    "two targets without an identity column": (CARTESIAN | {"y": Y + 300 * ODD}, "jump to and fro"),
    "two targets with an arbitrary identity column": (
        CARTESIAN | {"y": Y + 50 * ODD, "boat": ODD},
        "'boat' divides",
    ),
    "consecutive targets": (CARTESIAN | {"track_id": T // 30}, "'track_id' may name targets"),
    "labels that are targets": (CARTESIAN | {"name": np.where(ODD, "ann", "bob")}, "'name' may name targets"),
    "sensors of two targets": (CARTESIAN | {"y": Y + 300 * ODD, "sensor": ODD}, "lie 30.* m apart"),
    "rows without a fix": (
        {"t": T, "status": -1 * (T == 9), "lat": LAT * (T != 9), "lon": LON * (T != 9)},
        "'status' divides",
    ),
    "low time resolution": (CARTESIAN | {"t": T // 5}, "share their time in column 't'"),
    "a radar's scans": (
        {"t": T // 5, "range": X + 99, "azimuth": T},
        r"measurements share their time.*\[targets\]",
    ),
    "a clock that restarts": (CARTESIAN | {"t": T % 30 + 0.5 * (T >= 30)}, "start again"),
    "an unsynchronized clock": (CARTESIAN | {"t": T + START_TIME * (T > 2)}, "'t' have a gap"),
    "no am and pm": (
        CARTESIAN | {"t": pd.to_datetime(T + 46770, unit="s").strftime("%I:%M:%S")},
        "lacks am and pm",
    ),
    "microseconds that look like Unix seconds": (
        GEODETIC | {"t": 7e8 + 1e4 * T},
        "'t' goes in steps of 10000",
    ),
    "days": (GEODETIC | {"t": 0.5 + T / 86400}, "'t' goes in steps of 1.15"),
    "hours, minutes and seconds": (GEODETIC | {"t": 120000 + (T + 30) // 60 * 40 + T + 30}, "%H%M%S"),
    "day or month": (CARTESIAN | {"t": [f"01/02/2026 08:00:{s:02.0f}" for s in T]}, "day or the month"),
    "no time": ({"frame": T, "x": X, "y": Y}, "column 'frame', which increases"),
    "degrees called x and y": ({"t": T, "x": LON, "y": LAT}, r"\['x', 'y'\] move at 0.0001"),
    "radians": (GEODETIC | {"lat": np.radians(LAT), "lon": np.radians(LON)}, "in radians"),
    "another quantity": ({"t": T, "wind_x": X, "wind_y": Y}, "'wind_y'. the target's position"),
    "only an accelerometer": ({"t": T, "acc_x": X, "acc_y": Y}, "merely the first"),
    "a bearing from a moving sensor": (GEODETIC | {"bearing": 200 + T}, "measures 'bearing'"),
    "a bearing's direction": (
        {"t": T, "range": X + 99, "azimuth": T},
        "(?s)position of the sensor.*Which way does column 'azimuth'",
    ),
    "a range in millimetres": (
        {"t": T, "anchor_x": ODD, "anchor_y": 0, "range": 100 * Y},
        r"\['range'\] move",
    ),
    "an accuracy in millimetres": (GEODETIC | {"accuracy": 2500}, "'accuracy' is about 2500"),
    "meters mixed with degrees": (GEODETIC | {"uwb_x": X, "uwb_y": Y}, "mix metres and degrees"),
}

UNAMBIGUOUS_LOGS = {
    "noise at a high rate": {"t": np.arange(600) / 200, "x": 5 * NOISE[0], "y": 5 * NOISE[1]},
    "one axis at rest": {"t": T, "x": NOISE[0, :60]},
    "a static fix": GEODETIC | dict(zip(("lat", "lon"), convert_to_geodetic(0 * X, 0 * Y), strict=True)),
    "an airliner": {"t": START_TIME + 60 * T, "x": 15000 * T, "y": Y},
    "held values": CARTESIAN | {"x": X[::3].repeat(3), "y": Y[::3].repeat(3)},
    "hourly fixes": GEODETIC | {"t": pd.to_datetime(START_TIME + 3600 * T, unit="s")},
    "a walker's course": {"t": T, "x": 1.5 * T + 2 * NOISE[0, :60], "y": 2 * NOISE[1, :60], "bearing": 90},
    "a short pause": CARTESIAN | {"t": T / 10 + 300 * (T > 30)},
    "a few outliers": CARTESIAN | {"x": X + 500 * (T % 20 == 7)},
    "an outlier in position and altitude": CARTESIAN
    | {"x": X + 5000 * (T == 7), "alt": ODD + 900 * (T == 7)},
    "shuffled rows": pd.DataFrame(CARTESIAN).sample(frac=1, random_state=0),
    "other columns that vary": CARTESIAN | {"satellites": 8 + ODD, "lap": T // 20, "id": T},
    "a mode in the first column": {"mode": np.where(T < 30, "auto", "manual")} | CARTESIAN,
    "a heading from the x axis": CARTESIAN | {"theta": 0.93 + NOISE[0, :60] / 20},
    "two sensors that agree": CARTESIAN | {"gps_x": X + 5 + NOISE[0, :60], "gps_y": Y + NOISE[1, :60]},
}


@pytest.mark.parametrize("name", AMBIGUOUS_LOGS)
def test_ambiguous_log_adds_blocking_question(name, create_draft):
    columns, message = AMBIGUOUS_LOGS[name]
    with pytest.raises(ValueError, match=message):
        parse_scenario(create_draft(columns))


@pytest.mark.parametrize("name", UNAMBIGUOUS_LOGS)
def test_unambiguous_log_adds_no_question(name, create_draft):
    assert format_open_questions(create_draft(UNAMBIGUOUS_LOGS[name])) == ""


def test_commands_report_undecided_line_until_it_is_deleted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    _, east, north = simulate_drive(60, 5.0, velocity=(5, 0))
    lat, lon = convert_to_geodetic(east, north + 5500 * ODD)
    pd.DataFrame({"MMSI": 11 + ODD, "time": START_TIME + 5 * T, "LAT": lat, "LON": lon}).to_csv(
        "fleet.csv", index=False
    )
    with pytest.raises(SystemExit, match="0"):
        main(["init", "--from", "fleet.csv"])
    text = (tmp_path / "fleet.toml").read_text("utf-8")
    line = text.split("\n").index("select = { MMSI = 11 }") + 2
    assert f"line {line}, select: Column 'MMSI'" in capsys.readouterr().out
    for command in ("run", "tune"):
        with pytest.raises(SystemExit, match="1"):
            main([command, "fleet.toml"])
        assert f"line {line}, select: Column 'MMSI'" in capsys.readouterr().err
    assert_track_extent(parse_accepted_draft(text, tmp_path).run(), 290, speed=5)


@pytest.mark.parametrize("order", [1, -1])
def test_pose_time_columns_are_summed_and_quaternion_is_ignored(create_draft, tmp_path, order):
    steps = np.arange(30)
    columns = {"header.stamp.sec": START_TIME + steps // 10, "header.stamp.nanosec": steps % 10 * 10**8}
    for axis, mean, noise in zip("xyz", (2 + 0.05 * steps, 1, 0), NOISE[:, :30] / 100, strict=True):
        columns |= {f"pose.position.{axis}": mean + noise, f"pose.orientation.{axis}": noise}
    track = (
        parse_scenario(create_draft(pd.DataFrame(columns).iloc[:, ::order]), tmp_path / "draft.toml")
        .run()
        .track
    )
    np.testing.assert_allclose(track.times, steps / 10)
    assert track.means[-1, 0] == pytest.approx(3.45, abs=0.03)


def test_time_column_with_explicit_unit_is_preferred(create_draft, tmp_path):
    seconds, east, north = simulate_drive(dt=0.2, sd=0.4)
    lat, lon = np.rint(1e7 * convert_to_geodetic(east, north)).astype(int)
    ticks = np.rint(1e6 * seconds).astype(int)
    text = create_draft(
        {"timestamp": 61_000_000 + ticks, "time_utc_usec": START_TIME * 10**6 + ticks, "lat": lat, "lon": lon}
    )
    assert "time" not in format_open_questions(text)
    assert_track_extent(parse_accepted_draft(text, tmp_path).run(), 5.8)


def test_time_unit_is_inferred_from_column_name(create_draft, tmp_path):
    text = create_draft({"time (min)": T / 60, "x": X, "y": Y})
    assert_track_extent(parse_scenario(text, tmp_path / "draft.toml").run(), 59)


def test_column_name_is_escaped_in_question(create_draft, tmp_path):
    name = 'id = "a" \\ # [motion]'
    text = create_draft(CARTESIAN | {name: ODD})
    assert repr(name) in format_open_questions(text)
    assert parse_accepted_draft(text, tmp_path).settings.log.select == {name: (0,)}


def test_invalid_cell_is_reported_without_dropping_its_sensor(create_draft, tmp_path):
    text = create_draft(CARTESIAN | {"gps_x": [*X[:-1], "#DIV/0!"], "gps_y": Y})
    with pytest.raises(ValueError, match="row 61, column 'gps_x': '#DIV/0!' is not a number"):
        parse_scenario(text, tmp_path / "draft.toml").run()


def test_latency_column_is_not_added_to_time(create_draft, tmp_path):
    text = create_draft({"time": START_TIME + T, "latency_ms": 15 * T, "x": X, "y": Y})
    assert_track_extent(parse_scenario(text, tmp_path / "draft.toml").run(), 59)


def test_scalar_file_does_not_reduce_position_dimension(tmp_path):
    pd.DataFrame(GEODETIC).to_csv(tmp_path / "gps.csv", index=False)
    pd.DataFrame({"t": T, "Speed (km/h)": 36 + NOISE[0, :60]}).to_csv(tmp_path / "wheel.csv", index=False)
    text = draft_scenario([tmp_path], tmp_path)
    assert "What does column 'Speed (km/h)' measure?" in format_open_questions(text)
    assert text.count("\nundecided.") == 1
    edited_text = re.sub(r"(?m)^\[(log\.)?sensors\.wheel\]\n(.+\n)+", "", text)
    assert_track_extent(parse_scenario(edited_text, tmp_path / "draft.toml").run(), 59)
