"""Angles, lengths, latitude and longitude, and a sensor's per-row position and noise."""

import numpy as np
import pandas as pd
import pytest

from gmtrack import sensors

RADAR = {"radar": sensors.RangeBearing([0, 0], np.eye(2))}
GEODETIC = {"lat": "latitude", "lon": "longitude"}
# at the equator, on WGS 84
METERS_PER_DEGREE_EAST = 111319.49
METERS_PER_DEGREE_NORTH = 110574.28


def get_first_measurement(log):
    return next(iter(log))[2]


@pytest.mark.parametrize(
    ("unit", "angle", "expected_degrees"),
    [("deg", 30, 30), ("compass-deg", 30, 60), ("Compass_Deg", 300, 150), ("compass-rad", np.pi, -90)],
)
def test_angles_and_their_sd_are_converted_to_radians_from_x(read_content, unit, angle, expected_degrees):
    source = {"z": ["r", "b"], "sd": ["sr", "sb"], "units": {"r": "km", "b": unit}}
    measurement = get_first_measurement(
        read_content(f"time,r,b,sr,sb\n0,2,{angle},0.1,2\n", sensors={"radar": source}, models=RADAR)
    )
    np.testing.assert_allclose(measurement.z, [2000, np.radians(expected_degrees)])
    np.testing.assert_allclose(
        measurement.noise.cov(), np.diag([100, 2 if "rad" in unit else np.radians(2)]) ** 2
    )


def test_position_velocity_and_covariance_are_read_from_columns(read_content):
    source = {"z": ["r", "b"], "position": [4, 5], "velocity": [5, 4], "covariance": [[6, 7], [7, 8]]}
    measurement = get_first_measurement(
        read_content("time,r,b,x,y,p,q,s\n0,1,2,3,4,5,-1,2\n", sensors={"radar": source})
    )
    np.testing.assert_array_equal(
        [measurement.position, measurement.velocity, *measurement.noise.cov()],
        [[3, 4], [4, 3], [5, -1], [-1, 2]],
    )


@pytest.mark.parametrize(
    ("content", "source", "message"),
    [
        ("time,r,b\n0,1,3\n1,1,90", {}, "row 3, column 'b': this angle seems not to be in radians"),
        ("time,r,b_deg\n0,1,3", {"z": ["r", "b_deg"]}, 'under units, give this column as "deg"'),
        ("time,Lat,Lon\n0,1,3", {"z": ["Lat", "Lon"]}, 'as "latitude"'),
        ("time,r,b\n0,1,3", {"units": {"bearing": "deg"}}, "units names the column 'bearing'"),
        ("time,r,b\n0,1,3", {"units": {"b": "furlong"}}, "unknown unit 'furlong'"),
        ("time,r,b\n0,1,3", {"units": {"r": "latitude"}}, "one latitude and one longitude"),
        ("time,r,b,s\n0,1,3,-1", {"sd": "s"}, "row 2, column 's': the sd is negative"),
        ("time,r,b,s\n0,1,3,", {"position": "s"}, "row 2, column 's': the sensor's position is missing"),
        ("time,r,b\n0,1,3", {"covariance": [[2, 3], [3, 2]]}, "row 2, .* positive semi-definite"),
        (
            "time,r,b,lat,lon\n0,1,1,95,0",
            {"position": ["lat", "lon"], "units": GEODETIC},
            "between -90 and 90",
        ),
        (
            "time,r,b,lat,lon\n0,1,1,50,8\n1,1,1,0,0",
            {"position": ["lat", "lon"], "units": GEODETIC},
            "row 3, .* km",
        ),
    ],
)
def test_invalid_values_and_units_are_rejected(read_content, content, source, message):
    with pytest.raises(ValueError, match=message):
        read_content(content, sensors={"radar": {"z": ["r", "b"]} | source}, models=RADAR)


@pytest.mark.parametrize("order", [1, -1])
def test_geodetic_columns_convert_to_east_north_in_either_order(read_content, order):
    log = read_content(
        "time,lat,lon,north_sd,east_sd\n1,0.002,-179.9995,2,3\n0,0,179.9995,2,3\n",
        sensors={"gps": {"z": ["lat", "lon"][::order], "sd": ["north_sd", "east_sd"][::order]}},
        truth={"state": dict([("y", "lat"), ("x", "lon")][::order])},
        units=GEODETIC,
    )
    expected = [0.001 * METERS_PER_DEGREE_EAST, 0.002 * METERS_PER_DEGREE_NORTH]
    *_, (_, _, measurement) = log
    np.testing.assert_allclose(
        [measurement.z, measurement.noise.cov().diagonal()], [expected, [9, 4]], rtol=1e-6
    )
    np.testing.assert_allclose(log.truth.values[1], expected[::-order], rtol=1e-6)


@pytest.mark.parametrize("columns", [["lat", "lon"], ["lat", "lon", "alt"]])
def test_geodetic_position_round_trips_far_from_origin(read_content, columns):
    units = {name: (GEODETIC | {"alt": "altitude"})[name] for name in columns}
    log = read_content(
        "time,lat,lon,alt\n0,53,12,900\n", sensors={"gps": columns}, units=units, origin=[50, 8, 100]
    )
    estimates = log.annotate(
        pd.DataFrame([{"time": 0.0} | dict(zip("xyz", get_first_measurement(log), strict=False))])
    )
    np.testing.assert_allclose(
        estimates[list(units.values())].iloc[0], [53, 12, 900][: len(columns)], rtol=1e-9
    )


def test_compass_bearing_is_relative_to_north_at_sensor(read_content):
    source = {"z": "b", "position": ["lat", "lon"], "units": GEODETIC | {"b": "compass-deg"}}
    measurement = get_first_measurement(
        read_content("time,b,lat,lon\n0,0,60,1\n", sensors={"df": source}, origin=[60, 0])
    )
    assert np.degrees(measurement.z[0]) == pytest.approx(
        90 + np.sin(np.radians(60)), abs=1e-3
    )  # meridians converge


def test_fixed_sensor_with_geodetic_columns_requires_origin(read_content):
    settings = {
        "models": RADAR | {"gps": sensors.Position(np.eye(2))},
        "sensors": {"gps": ["lat", "lon"], "radar": ["r", "b"]},
        "units": GEODETIC,
    }
    text = "time,lat,lon,r,b\n0,52.5,13.4,10,1\n"
    with pytest.raises(ValueError, match=r"sensor 'radar' has a position in metres.*\[52.5, 13.4\]"):
        read_content(text, **settings)
    assert len(read_content(text, origin=[52.5, 13.4], **settings)) == 2


def test_latitude_without_longitude_is_not_a_measurement(read_content):
    with pytest.raises(ValueError, match="there is no measurement"):
        read_content("time,lat,lon\n0,48.2,\n1,48.3,\n", sensors={"gps": ["lat", "lon"]}, units=GEODETIC)
