"""Simulated drives in the formats that devices export. Each gives the correct track or a specific error."""

import numpy as np
import pandas as pd
import pytest

from gmtrack.logs import read_log
from gmtrack.scenario import parse_scenario
from gmtrack.scenario.schema_inference import draft_scenario
from tests.logs.drafts import (
    START_TIME,
    assert_track_extent,
    convert_to_geodetic,
    parse_accepted_draft,
    simulate_drive,
)

SECONDS, EAST, NORTH = simulate_drive()
LAT, LON = convert_to_geodetic(EAST, NORTH)
NANOSECONDS = (START_TIME + SECONDS.astype(int)) * 10**9
DATES = pd.to_datetime(NANOSECONDS)
NOISE = np.random.default_rng(1).normal(size=(4, 30))
COURSE = 36.87 + NOISE[0]


def format_csv(columns, **options):
    return pd.DataFrame(columns).to_csv(index=False, lineterminator="\n", **options)


def name_axes(name, values, axes="xyz"):
    return {name.format(axis): axis_values for axis, axis_values in zip(axes, values, strict=False)}


def format_fleet_csv(get_identifier, count, create_columns):
    """Return the interleaved rows of `count` targets that drive 300 m apart, as CSV."""
    frames = []
    for target in range(count):
        _, east, north = simulate_drive(seed=target)
        lat, lon = convert_to_geodetic(east + 300 * target, north)
        frames.append(pd.DataFrame(create_columns(get_identifier(target), lat, lon)))
    return format_csv(pd.concat(frames).sort_index(kind="stable"))


UNAMBIGUOUS_LOGS = {
    "GPSLogger": format_csv(
        {"time": DATES.strftime("%Y-%m-%dT%H:%M:%SZ"), "lat": LAT, "lon": LON, "elevation": 520 + NOISE[1]}
        | {"accuracy": 3.0, "bearing": COURSE, "speed": 10 + NOISE[2] / 5, "provider": "gps"}
    ),
    "Sensor Logger": format_csv(
        {"time": NANOSECONDS, "seconds_elapsed": SECONDS + 0.2, "bearingAccuracy": 20, "speedAccuracy": 0.3}
        | {"verticalAccuracy": 9, "horizontalAccuracy": 2.5, "speed": 10, "bearing": COURSE, "altitude": 520}
        | {"longitude": LON, "latitude": LAT}
    ),
    "phyphox": format_csv(
        {"Time (s)": SECONDS, "Latitude (°)": LAT, "Longitude (°)": LON, "Height (m)": 520.0}
        | {"Velocity (m/s)": 10.0, "Direction (°)": COURSE, "Horizontal Accuracy (m)": 3.0},
        sep=";",
        decimal=",",
        float_format="%.9E",
    ),
    "ROS 1 NavSatFix": format_csv(
        {"%time": NANOSECONDS + 10**7 * SECONDS.astype(int), "field.header.seq": range(30)}
        | {"field.header.stamp": NANOSECONDS, "field.header.frame_id": "gps", "field.status.status": 0}
        | {"field.latitude": LAT, "field.longitude": LON, "field.position_covariance0": 0.0}
    ),
    "ROS 2 Odometry": format_csv(
        {"header.stamp.sec": NANOSECONDS // 10**9, "header.stamp.nanosec": 250_000_000, "child_frame_id": "a"}
        | name_axes("pose.pose.position.{}", [EAST, NORTH, NOISE[0]])
        | name_axes("pose.pose.orientation.{}", NOISE / 100, "xyzw")
        | name_axes("twist.twist.linear.{}", 10 + NOISE)
    ),
    "ArduPilot": format_csv(
        {"TimeUS": 700_000_000 + 10**6 * SECONDS.astype(int), "Status": 3, "GMS": 201618000 + 1000 * SECONDS}
        | {"GWk": 2413, "NSats": 14, "HDop": 0.7, "Lat": LAT, "Lng": LON, "Alt": 520, "GCrs": COURSE}
    ),
    "TUM trajectory": "# ground truth trajectory\n# "
    + format_csv(
        {"timestamp": START_TIME + SECONDS} | name_axes("t{}", [EAST, NORTH, 1]) | name_axes("q{}", NOISE),
        sep=" ",
    ),
    "a running watch": format_csv(
        {"Date": "04/17/2026", "Time": (DATES + pd.Timedelta("17990s")).strftime("%I:%M:%S %p")}
        | {"Latitude": LAT, "Longitude": LON, "Distance": 10 * SECONDS, "Heart rate": 120}
    ),
}

# The log, the expected message, and the text replacements that correct the draft.
AMBIGUOUS_LOGS = {
    "PX4": (
        format_csv(
            {"timestamp": 61_000_000 + 10**6 * SECONDS, "lat": np.rint(1e7 * LAT), "lon": np.rint(1e7 * LON)}
        ),
        r"(?s)time_unit: Column 'timestamp'.*scale: Columns \['lat', 'lon'\]",
        {},
    ),
    "Garmin FIT": (
        format_csv(
            {"timestamp": DATES}
            | name_axes("position_{}", np.rint([LAT, LON] * np.array(2**31 / 180)), ["lat", "long"])
        ),
        "position_lat.*Semicircles",
        {"1e-07": "8.381903171539307e-8"},
    ),
    "OpenSky": (
        format_fleet_csv(
            lambda target: f"3c{target:04x}",
            84,
            lambda name, lat, lon: {"time": START_TIME + SECONDS, "icao24": name, "lat": lat, "lon": lon},
        ),
        "select: Column 'icao24' divides",
        {},
    ),
    "AIS": (
        format_fleet_csv(
            lambda target: 999000011 + target,
            2,
            lambda name, lat, lon: {"MMSI": name, "BaseDateTime": DATES, "LAT": lat, "LON": lon, "SOG": 19.4},
        ),
        "Column 'MMSI' divides .* 999000011, 999000012.* select",
        {},
    ),
    "Movebank": (
        format_fleet_csv(
            lambda target: f"stork {target}",
            3,
            lambda name, lat, lon: (
                {"timestamp": DATES, "location-long": lon, "location-lat": lat}
                | {"individual-local-identifier": name}
            ),
        ),
        "Column 'individual-local-identifier'",
        {},
    ),
    "a drone's flight record": (
        format_csv(
            {"time(millisecond)": 1000 * SECONDS, "datetime(utc)": DATES, "latitude": LAT, "longitude": LON}
            | {"distance(feet)": np.abs(SECONDS - 9) * 32.8}
        ),
        r"sensor that measures 'distance\(feet\)'",
        {},
    ),
    "a UWB tag on an Arduino": (
        format_csv({"time": 1000 * SECONDS, "x": np.rint(1e3 * EAST), "y": np.rint(1e3 * NORTH)}),
        r"(?s)noise: .*Column 'time' goes in steps of 1000.*\['x', 'y'\] move at 1.*e\+04 m/s",
        {'z = ["x", "y"]': 'z = ["x", "y"]\nunits = { x = "mm", y = "mm" }', "00.0 }": "00.0e-3 }"},
    ),
    "a logger with a row of units": (
        format_csv({"t": SECONDS, "x": EAST / 0.3048, "y": NORTH / 0.3048}).replace("\n", "\ns,ft,ft\n", 1),
        "gives column 'x' in 'ft'",
        {'z = ["x", "y"]': 'z = ["x", "y"]\nunits = { x = "ft", y = "ft" }'},
    ),
}

RTKLIB = "% program   : RTKPOST\n%  GPST   latitude(deg) longitude(deg)  height(m)   Q  ns\n" + "".join(
    f"{date:%Y/%m/%d %H:%M:%S}.000   {lat:.9f}   {lon:.9f}   520.0   1  12\n"
    for date, lat, lon in zip(DATES, LAT, LON, strict=True)
)
NMEA = "$GPGGA,080000.00,4812.0000,N,01118.0000,E,1,08,0.9,520.0,M,46.9,M,,*47\r\n" * 3
UNSUPPORTED_LOGS = {
    "GPX": '<?xml version="1.0"?>\n<gpx version="1.1"><trk><trkseg>\n<trkpt lat="48.2" lon="11.3"/>\n',
    "XML": '<?xml version="1.0"?>\n<kml><coordinates>11.3,48.2,0</coordinates></kml>\n',
    "NMEA": "0,M,,*4F\r\n" + NMEA,
    "JSON": '[\n  {"time": 1, "x": 2, "y": 3},\n  {"time": 2, "x": 3, "y": 4}\n]\n',
    "a ROS bag": "#ROSBAG V2.0\nE\0\0\0",
    "a PX4 ULog": "ULog\x01\x125\x01\0\0",
    "binary": "SQLite format 3\0",
}


@pytest.fixture
def create_draft(tmp_path):
    def create_draft(content):
        (tmp_path / "log.csv").write_bytes(content.encode())
        return draft_scenario([tmp_path / "log.csv"], tmp_path)

    return create_draft


@pytest.mark.parametrize("device", UNAMBIGUOUS_LOGS)
def test_unambiguous_log_runs_as_drafted(device, create_draft, tmp_path):
    result = parse_scenario(create_draft(UNAMBIGUOUS_LOGS[device]), tmp_path / "draft.toml").run()
    assert len(result.track) == 30
    assert_track_extent(result, 29)
    np.testing.assert_allclose(result.track.means[-1, :2], [174, 232], atol=7)


@pytest.mark.parametrize("device", AMBIGUOUS_LOGS)
def test_ambiguous_log_runs_only_after_questions_are_resolved(device, create_draft, tmp_path):
    content, message, edits = AMBIGUOUS_LOGS[device]
    text = create_draft(content)
    with pytest.raises(ValueError, match=message):
        parse_scenario(text, tmp_path / "draft.toml")
    for old, new in edits.items():
        text = text.replace(old, new)
    assert_track_extent(parse_accepted_draft(text, tmp_path).run(), 29)


def test_two_field_time_is_rejected_by_name_and_read_by_number(create_draft, tmp_path):
    with pytest.raises(ValueError, match=r"7 fields under a header of 6.* time spans two fields.* \[1, 2\]"):
        create_draft(RTKLIB)
    log = read_log(
        tmp_path / "log.csv", time=[1, 2], sensors={"rtk": [3, 4]}, units={3: "latitude", 4: "longitude"}
    )
    time, _, z = list(log)[-1]
    np.testing.assert_allclose([time, *z], [29, EAST[-1] - EAST[0], NORTH[-1] - NORTH[0]], atol=0.02)


@pytest.mark.parametrize("kind", UNSUPPORTED_LOGS)
def test_unsupported_format_error_names_format_and_workaround(kind, create_draft, read_content):
    for reader in (create_draft, read_content):
        with pytest.raises(ValueError, match=f"but {kind}.* DataFrame.*read_log"):
            reader(UNSUPPORTED_LOGS[kind])
