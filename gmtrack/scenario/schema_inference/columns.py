"""Inference of sensors and truth from a log's columns. Each uncertain setting gets a question."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.logs.spec import Column
from gmtrack.logs.units import UNIT_SCALES, split_words
from gmtrack.scenario.schema_inference.profile import RowGroup
from gmtrack.scenario.schema_inference.roles import (
    Roles,
    get_position_roles,
    group_columns,
    has_truth_word,
    is_platform_prefix,
    is_position_prefix,
)
from gmtrack.scenario.schema_inference.timestamps import Questions

_SENSOR_KINDS = {  # by the roles that they measure, in order of preference
    ("range", "bearing", "elevation"): "range-azimuth-elevation",
    ("range", "bearing", "rate"): "radar",
    ("range", "bearing"): "range-bearing",
    ("range",): "range",
    ("bearing",): "bearing",
}
_UNIT_WORDS = ("m", "mm", "cm", "km", "ft", "nmi", "deg", "degrees")
_METERS_PER_DEGREE = 111e3
_COURSE_LAG = 5  # rows; more average out the noise of fixes, and fewer follow turns
_MAX_COURSE_ERROR = np.radians(30)  # a third of the median error of an unrelated angle
_MAX_SD = 100.0  # m; a median accuracy above this is more likely in millimeters


@dataclass
class DraftSource:
    """An inferred sensor or, if `kind` is "truth", the truth.

    Attributes:
        settings: Its table under [log].
        sd: The estimated noise of each measured column, in meters or radians.
        target_columns: The columns that contain the target's position, if any do.
        questions: The questions about keys of `settings`.
        unread_columns: The numeric columns of its rows that no source reads.
        is_fallback: Whether its columns were chosen only because they are the first.
    """

    name: str
    kind: str
    settings: dict[str, Any]
    sd: list[float] = field(default_factory=list)
    target_columns: list[Column] = field(default_factory=list)
    questions: Questions = field(default_factory=list)
    unread_columns: list[Column] = field(default_factory=list)
    is_fallback: bool = False

    @property
    def value_key(self) -> str:
        """The key of `settings` that lists the measured columns."""
        return "state" if self.kind == "truth" else "z"

    @property
    def units(self) -> dict[Column, str]:
        """The `units` setting."""
        return dict(self.settings.get("units", {}))

    @property
    def is_geodetic(self) -> bool:
        """Whether it reads latitude and longitude."""
        return "latitude" in self.units.values()

    def get_columns(self) -> list[Column]:
        """Return the numeric columns that it reads."""
        columns = [column for key in ("z", "sd", "position") for column in self.settings.get(key, ())]
        return [*columns, *self.settings.get("state", {}).values()]

    def add_question(self, key: str, question: str) -> None:
        """Add `question` about the setting `key`."""
        self.questions.append((key, question))


def infer_sources(rows: RowGroup, name: str) -> list[DraftSource]:
    """Return the sources that `rows` seem to contain. `name` is their label, or their file's name."""
    groups = group_columns(rows.numbers)
    platform = next((roles for prefix, roles in groups.items() if is_platform_prefix(prefix)), {})
    sources = []
    for prefix, roles in groups.items():
        sensor_name = "_".join(prefix) or name
        if has_truth_word([*prefix, *split_words(name)]):
            sources += _infer_truth(roles, rows)
        elif get_position_roles(roles) and roles is not platform:
            sources.append(_infer_from_position(sensor_name, roles, is_position_prefix(prefix), rows))
        else:
            sources += _infer_polar_sensor(sensor_name, roles, get_position_roles(platform), rows)
    sources = sources or _infer_from_first_columns(rows, name)
    for source in sources:
        if source.is_geodetic:
            _infer_geodetic_scale(source, rows)
    if sources:
        used_columns = [column for source in sources for column in source.get_columns()]
        sources[0].unread_columns = [column for column in rows.numbers if column not in used_columns]
    return sources


def _infer_truth(roles: Roles, rows: RowGroup) -> list[DraftSource]:
    """Return the truth in `roles`, or nothing if they include no position."""
    position = get_position_roles(roles)
    state = dict(zip("xyz", position.values(), strict=False))
    state |= {name: roles[name] for name in ("vx", "vy") if name in roles}
    settings = {"state": state, "units": _infer_units(position, rows)}
    return [DraftSource("truth", "truth", settings, target_columns=[*position.values()])] if position else []


def _infer_from_position(name: str, roles: Roles, is_position: bool, rows: RowGroup) -> DraftSource:
    """Return the sensor for `roles` with a position, which is the target's or that of a range sensor.

    `is_position` is whether the columns' names rule out another vector, such as the wind.
    """
    position = get_position_roles(roles)
    columns = list(position.values())
    has_range = "range" in roles and not _is_odometer(rows.numbers[roles["range"]])
    if has_range and "latitude" not in position:
        (sensor,) = _infer_polar_sensor(name, roles, position, rows)
        question = f"Do columns {columns} give the position of the sensor that measures {roles['range']!r}?"
        sensor.add_question("position", f"{question} If they are the target's, make them z of a position.")
        return sensor
    sensor = _create_sensor(name, "position", position, {}, roles, rows)
    sensor.target_columns = columns
    if has_range or ("bearing" in roles and not _is_course(roles["bearing"], sensor, rows)):
        alternative = f"that of a sensor that measures {roles['range' if has_range else 'bearing']!r}"
        sensor.add_question("z", f"Are columns {columns} the target's position, or {alternative}?")
    if not (is_position or sensor.is_geodetic):
        sensor.add_question("z", f"Are columns {columns} the target's position?")
    return sensor


def _is_odometer(distances: Floats) -> bool:
    """Return whether `distances` increase from about zero, as the distance traveled does."""
    distances = distances[~np.isnan(distances)]
    return bool((np.diff(distances) >= 0).all() and distances[0] <= distances[-1] / len(distances) * 2)


def _is_course(column: Column, sensor: DraftSource, rows: RowGroup) -> bool:
    """Return whether the angle in `column` is the direction in which the fixes of `sensor` move."""
    columns = [rows.numbers[name] for name in (*sensor.target_columns[:2], column)]
    fixes = np.column_stack([rows.time.seconds, *columns])
    fixes = fixes[~np.isnan(fixes).any(axis=1)]
    _, east, north, angle = fixes[np.argsort(fixes[:, 0], kind="stable")].T
    if len(angle) <= _COURSE_LAG:
        return False
    east_scale = np.cos(np.radians(north[0])) if sensor.is_geodetic else 1.0
    points = east_scale * east + 1j * north
    course = np.angle(points[_COURSE_LAG:] - points[:-_COURSE_LAG])
    centered = angle[_COURSE_LAG // 2 :][: len(course)]
    candidates = (np.radians(90 - centered), np.radians(centered), centered)  # as compass-deg, deg and rad
    errors = [np.median(np.abs(angle_math.unwrap_near(radians - course, 0.0))) for radians in candidates]
    return any(error < _MAX_COURSE_ERROR for error in errors)


def _infer_polar_sensor(name: str, roles: Roles, position: Roles, rows: RowGroup) -> list[DraftSource]:
    """Return the range or bearing sensor in `roles`, located at `position`, or nothing if there is none."""
    measured = next((measured for measured in _SENSOR_KINDS if set(measured) <= set(roles)), ())
    if not measured:
        return []
    z = {role: roles[role] for role in measured}
    sensor = _create_sensor(name, _SENSOR_KINDS[measured], z, position, roles, rows)
    if "bearing" in measured:
        choices = "rad and deg run anticlockwise from x, compass-rad and compass-deg clockwise from north."
        sensor.add_question("units", f"Which way does column {roles['bearing']!r} turn? {choices}")
    return [sensor]


def _create_sensor(
    name: str, kind: str, z: Roles, position: Roles, roles: Roles, rows: RowGroup
) -> DraftSource:
    """Return a sensor of `kind` that measures `z` from `position`, with any sd columns in `roles`."""
    common_sd = roles.get("sd") if kind == "position" or len(z) == 1 else None
    sd_by_axis = [roles.get(f"sd {role}", common_sd) for role in z]
    sd = [] if None in sd_by_axis else [column for column in sd_by_axis if column]
    sd = sd[:1] if len(set(sd)) == 1 else sd
    units = _infer_units(z | position, rows) | _infer_units({str(column): column for column in sd}, rows)
    settings = {"z": list(z.values()), "position": list(position.values()), "sd": sd, "units": units}
    noise_sd = [_estimate_noise_sd(rows, column, units.get(column, "none")) for column in z.values()]
    sensor = DraftSource(name, kind, settings, noise_sd)
    if sd and sd[0] not in units and (median := np.nanmedian(rows.numbers[sd[0]])) > _MAX_SD:
        sensor.add_question("sd", f"Column {sd[0]!r} is about {median:g}. If not in metres, set its units.")
    return sensor


def _infer_from_first_columns(rows: RowGroup, name: str) -> list[DraftSource]:
    """Return a source that reads the first two numeric columns of `rows` as a position, if there are any."""
    columns = list(rows.numbers)[:2]
    if not columns:
        return []
    if has_truth_word(split_words(name)):
        source = DraftSource("truth", "truth", {"state": dict(zip("xy", columns, strict=False))})
    else:
        noise_sd = [_estimate_noise_sd(rows, column, "none") for column in columns]
        source = DraftSource(name, "position", {"z": columns}, noise_sd)
    source.target_columns = columns
    if list(map(split_words, columns)) != [["x"]]:
        source.is_fallback = True
        question = f"Columns {columns} are merely the first. Are they the position?"
        source.add_question(source.value_key, question)
    return [source]


def demote_scalar_fallbacks(sources: Sequence[DraftSource]) -> None:
    """Stop treating a single unidentified column as a position, unless all `sources` are one-dimensional.

    Otherwise a file of speeds would make the state one-dimensional.
    """
    sensors = [source for source in sources if source.kind != "truth"]
    if all(len(sensor.target_columns) == 1 for sensor in sensors):
        return
    for sensor in sensors:
        if sensor.is_fallback and len(sensor.target_columns) == 1:
            question = (
                f"What does column {sensor.target_columns[0]!r} measure? It is not the position. Give the "
                f"sensor {sensor.name!r} its kind, or delete both of its tables."
            )
            sensor.target_columns = []
            sensor.questions = [(key, text) for key, text in sensor.questions if key not in ("z", "units")]
            sensor.add_question("z", question)


def _infer_units(roles: Roles, rows: RowGroup) -> dict[Column, str]:
    """Return the `units` setting for the columns in `roles`, from their roles, names and values."""
    units = {}
    for role, column in roles.items():
        unit_words = [word for word in split_words(str(column).replace("feet", "ft")) if word in _UNIT_WORDS]
        if role in ("longitude", "latitude"):
            units[column] = role
        elif role in ("bearing", "elevation"):
            units[column] = _infer_angle_unit(role, rows.numbers[column], has_unit_word=bool(unit_words))
        elif role == "rate":
            units |= {column: "km/h"} if "km" in unit_words else {}
        elif unit_words and unit_words[0] in UNIT_SCALES:
            units[column] = unit_words[0]
    return units


def _infer_angle_unit(role: str, values: Floats, has_unit_word: bool) -> str:
    max_radians = angle_math.MAX_RADIANS if role == "bearing" else np.pi / 2
    if has_unit_word or np.nanmax(np.abs(values)) > max_radians:
        return "compass-deg" if role == "bearing" and np.nanmin(values) >= 0 else "deg"
    return "rad"


def _infer_geodetic_scale(source: DraftSource, rows: RowGroup) -> None:
    """Set `scale` if the coordinates of `source` are too large for degrees; ask if they may be radians."""
    columns_by_unit = {unit: column for column, unit in source.units.items()}
    columns = [columns_by_unit["latitude"], columns_by_unit["longitude"]]
    latitude, longitude = (np.nanquantile(np.abs(rows.numbers[column]), 0.9) for column in columns)
    if (excess := max(latitude / 90, longitude / 360)) > 1:
        factor = float(f"1e-{np.ceil(np.log10(excess)):.0f}")
        source.settings["scale"] = dict.fromkeys(columns, factor)
        source.sd = [sd * factor for sd in source.sd] if source.target_columns else source.sd
        question = (
            f"Columns {columns} are too large for degrees. This scale makes the latitude about "
            f"{latitude * factor:.4f}. Is that right? Semicircles need 8.381903171539307e-8, and degrees "
            "and minutes run together (ddmm.mmmm) must be converted first."
        )
        source.add_question("scale", question)
    elif latitude < np.pi / 2 and longitude < np.pi:
        advice = "If they are in radians, set scale to 57.29577951308232."
        source.add_question("scale", f"Columns {columns} are near 0°, 0°. {advice}")


def _estimate_noise_sd(rows: RowGroup, column: Column, unit: str) -> float:
    """Return the white-noise sd σ of `column`, converted from `unit` to meters or radians.

    Second differences cancel constant velocity and have variance 6σ². Their median absolute value is
    0.6745 of their sd. If the estimate is zero, a default is returned.
    """
    values = rows.numbers[column][np.argsort(rows.time.seconds, kind="stable")]
    differences = np.abs(np.diff(values[~np.isnan(values)], 2))
    scale = _METERS_PER_DEGREE if unit in ("longitude", "latitude") else abs(UNIT_SCALES[unit])
    sd = np.median(differences) / 0.6745 / np.sqrt(6) * scale if len(differences) else 0.0
    if sd > 1e-9:
        return float(sd)
    return 0.01 if "deg" in unit or unit == "rad" else 1.0
