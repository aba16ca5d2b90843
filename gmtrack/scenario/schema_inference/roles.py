"""Classification of a log's columns by the words in their names."""

from collections.abc import Iterable

from gmtrack.logs.spec import Column
from gmtrack.logs.units import UNIT_SCALES, split_words

_WORDS_BY_ROLE = {  # if a name has words of several roles, the first role applies
    "sd": "sd std sigma stddev accuracy",
    "other": "var variance cov covariance error err rssi snr heading speed vel velocity twist acc accel "
    "acceleration accelerometer gravity gyro gyroscope angular mag magnetometer orientation rotation quat "
    "quaternion force",
    "rate": "rate doppler rangerate dot",
    "x": "x px tx east easting",
    "y": "y py ty north northing",
    "z": "z pz tz up",
    "vx": "vx",
    "vy": "vy",
    "longitude": "lon lng long longitude",
    "latitude": "lat latitude",
    "altitude": "alt altitude",
    "range": "range distance dist rho r",
    "bearing": "bearing azimuth az angle phi theta",
    "elevation": "elevation el elev",
}
_ROLE_BY_WORD = {word: role for role, words in _WORDS_BY_ROLE.items() for word in words.split()}
_STOP_WORDS = {"field", "pose", "pos", "position", "location", "horizontal", "meas", "measured", "from", "to"}
_STOP_WORDS |= {"tag", "s", "degrees", "°", "metres", "meters", "feet", *UNIT_SCALES}
_TRUTH_WORDS = {"truth", "true", "gt", "ref", "reference", "groundtruth", "trajectory"}
_PLATFORM_WORDS = {"sensor", "anchor", "station", "beacon", "own", "ownship", "observer", "platform"}
_POSITION_SENSOR_WORDS = {"gps", "gnss", "rtk", "uwb", "lidar", "radar", "sonar", "camera", "mocap", "odom"}
_COORDINATE_WORDS = {"target", "utm", "ecef", "local", "point", "transform", "translation"}
_POSITION_ROLES = (("longitude", "latitude"), ("x", "y", "z"), ("x", "y"))

type Prefix = tuple[str, ...]
"""The words of a column's name, other than role words and stop words."""
type Roles = dict[str, Column]
"""The column for each role in a group. The sd of one role has a key such as "sd x"."""


def group_columns(columns: Iterable[Column]) -> dict[Prefix, Roles]:
    """Group those of `columns` that have a role by their prefix: gps_x and gps_y share ("gps",)."""
    groups: dict[Prefix, Roles] = {}
    for column in columns:
        words = [part for word in split_words(column) for part in _split_numeric_suffix(word)]
        roles = {_ROLE_BY_WORD[word] for word in words if word in _ROLE_BY_WORD}
        if role := next((role for role in _WORDS_BY_ROLE if role in roles), None):
            prefix = tuple(word for word in words if word not in _ROLE_BY_WORD and word not in _STOP_WORDS)
            key = f"sd {min(roles - {'sd'})}" if role == "sd" and len(roles) > 1 else role
            groups.setdefault(prefix, {}).setdefault(key, column)
    return groups


def _split_numeric_suffix(word: str) -> list[str]:
    """Split a numbered role `word`, such as "x1", in two. Not "z1", which may be a measurement."""
    stem = word.rstrip("0123456789")
    return [stem, word[len(stem) :]] if stem in _ROLE_BY_WORD and stem != word and stem != "z" else [word]


def get_position_roles(roles: Roles) -> Roles:
    """Return the subset of `roles` that is a position, with east first. It is empty if there is none."""
    axes = next((axes for axes in _POSITION_ROLES if set(axes) <= set(roles)), ())
    return {axis: roles[axis] for axis in axes}


def has_truth_word(words: Iterable[str]) -> bool:
    """Return whether any of `words` indicates true states."""
    return any(word.rstrip("0123456789") in _TRUTH_WORDS for word in words)


def is_platform_prefix(prefix: Prefix) -> bool:
    """Return whether `prefix` indicates the position of a sensor, not of the target."""
    return bool(prefix) and _PLATFORM_WORDS.issuperset(prefix)


def is_position_prefix(prefix: Prefix) -> bool:
    """Return whether x and y with this `prefix`, which may be empty, are certainly a position."""
    return all(word.rstrip("0123456789") in _POSITION_SENSOR_WORDS | _COORDINATE_WORDS for word in prefix)
