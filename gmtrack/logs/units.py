"""The supported units of columns. Filters work in meters, seconds and radians from the x axis."""

import math
import re

UNIT_SCALES = {
    "none": 1.0,
    "m": 1.0,
    "mm": 1e-3,
    "cm": 1e-2,
    "km": 1e3,
    "ft": 0.3048,
    "nmi": 1852.0,
    "m/s": 1.0,
    "km/h": 1 / 3.6,
    "kn": 1852 / 3600,
    "deg/s": math.pi / 180,
    "rad": 1.0,
    "deg": math.pi / 180,
    "compass-rad": -1.0,  # clockwise from north, so the angle from x is π/2 minus the value
    "compass-deg": -math.pi / 180,
    "longitude": 1.0,
    "latitude": 1.0,
    "altitude": 1.0,
}
COMPASS_UNITS = ("compass-rad", "compass-deg")
ANGLE_UNITS = ("rad", "deg", *COMPASS_UNITS)
GEODETIC_UNITS = ("longitude", "latitude", "altitude")  # in the order of east, north, up
_SUGGESTIONS_BY_PATTERN = {
    r"lat(itude)?": '"latitude"',
    r"lon|lng|long(itude)?": '"longitude"',
    r"deg(rees?)?|°": '"deg" or "compass-deg"',
}


def split_words(column: int | str) -> list[str]:
    """Return the lowercase words in the name of `column`: "gpsLat [°]" gives gps, lat and °."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column))
    return re.findall(r"[^\W_]+|°", spaced.lower())


def suggest_unit(column: int | str) -> str | None:
    """Return the unit that the name of `column` implies, as text for a message, if it needs conversion."""
    for pattern, unit in _SUGGESTIONS_BY_PATTERN.items():
        if any(re.fullmatch(pattern, word) for word in split_words(column)):
            return unit
    return None
