"""The [log] table of a scenario: where the files are and what their columns mean."""

from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from gmtrack._settings import Settings
from gmtrack._utils.naming import normalize_column_name, resolve_choice
from gmtrack.logs.units import UNIT_SCALES

type Column = int | str  # a 1-based number, or a name in the header
type OneOrMore[T] = Annotated[
    tuple[T, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]
type Window = tuple[float | datetime, float | datetime]
type TimeUnit = Literal["week", "day", "h", "min", "s", "ms", "us", "ns"]
type Label = bool | int | float | str  # a value to compare cells with
_PER_COLUMN_SETTINGS = ("units", "scale", "select", "exclude")


def _get_column_setting[T](settings: Mapping[Column, T], column: Column, default: T) -> T:
    by_name = {normalize_column_name(key): value for key, value in settings.items()}
    return by_name.get(normalize_column_name(column), default)


class Source(Settings):
    """The settings that each sensor, truth and control table inherits from [log], and may override."""

    file: str | None = None
    variable: str | None = None
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    skip_rows: int = Field(default=0, ge=0)
    missing: OneOrMore[float | str] = ()
    time: OneOrMore[Column] = Field(default=("time",), min_length=1)
    time_unit: OneOrMore[TimeUnit] = ()
    time_format: str | None = None
    timezone: str | None = None
    sensor_column: Column | None = None
    units: dict[Column, str] = Field(default_factory=dict)
    scale: dict[Column, float] = Field(default_factory=dict)
    select: dict[Column, OneOrMore[Label]] = Field(default_factory=dict)
    exclude: dict[Column, OneOrMore[Label]] = Field(default_factory=dict)
    duplicates: Literal["drop", "keep", "held"] = "drop"

    def unit(self, column: Column) -> str | None:
        """Return the unit configured for `column`, or None."""
        return _get_column_setting(self.units, column, None)

    def factor(self, column: Column) -> float:
        """Return the `scale` configured for `column`, or 1."""
        return _get_column_setting(self.scale, column, 1.0)

    @field_validator("select", "exclude")
    @classmethod
    def _parse_column_numbers(cls, table: dict[Column, Any]) -> dict[Column, Any]:
        """Convert the keys of `table` that are digits to column numbers, since TOML keys are strings."""
        return {int(key) if str(key).isdecimal() else key: labels for key, labels in table.items()}

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}") from None
        return encoding

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, timezone: str | None) -> str | None:
        try:
            return timezone and ZoneInfo(timezone).key
        except LookupError, OSError:
            raise ValueError(f'unknown time zone {timezone!r}; write it like "Europe/Berlin"') from None

    @field_validator("time_unit", mode="before")
    @classmethod
    def _normalize_time_units(cls, units: Any) -> Any:
        unit_list = units if isinstance(units, list | tuple) else [units]
        return [normalize_column_name(unit).replace("μ", "u") for unit in unit_list if unit is not None]

    @field_validator("units")
    @classmethod
    def _resolve_units(cls, units: dict[Column, str]) -> dict[Column, str]:
        return {column: resolve_choice("unit", unit, UNIT_SCALES) for column, unit in units.items()}


class SensorSource(Source):
    """A [log.sensors.NAME] table. If `period` is set, a scan without a row is an empty scan."""

    label: OneOrMore[Label] = ()
    z: OneOrMore[Column] = Field(min_length=1)
    sd: OneOrMore[Column] = ()
    covariance: tuple[tuple[Column, ...], ...] = ()
    position: OneOrMore[Column] = ()
    velocity: OneOrMore[Column] = ()
    period: float | None = Field(default=None, gt=0)
    data: dict[str, Column | tuple[Column, ...]] = Field(default_factory=dict)

    @field_validator("data")
    @classmethod
    def _check_data(cls, data: dict[str, Any]) -> dict[str, Any]:
        for name, columns in data.items():
            if name in ("noise", "position", "velocity") or columns == ():
                raise ValueError(f"{name} needs a column, and a name other than noise, position and velocity")
        return data

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        dim = len(self.z)
        if self.sd and self.covariance:
            raise ValueError(f"set sd or covariance, not both; got sd = {list(self.sd)} and a covariance")
        if len(self.sd) not in (0, 1, dim):
            raise ValueError(f"sd needs one column, or one for each of the {dim} in z, got {len(self.sd)}")
        if self.covariance and (lengths := [len(row) for row in self.covariance]) != [dim] * dim:
            raise ValueError(f"covariance needs {dim} lists of {dim} columns to match z, got {lengths}")
        return self

    def get_columns(self) -> list[Column]:
        """Return the numeric columns that the sensor reads."""
        data = [entry if isinstance(entry, tuple) else (entry,) for entry in self.data.values()]
        return list(chain(self.z, self.sd, *self.covariance, self.position, self.velocity, *data))


class TruthSource(Source):
    """A [log.truth] table. `state` maps the name of a state to its column.

    `identity` is the column that identifies the target, if there are several.
    """

    label: OneOrMore[Label] = ()
    state: dict[str, Column] = Field(min_length=1)
    identity: Column | None = None
    max_gap: float | None = Field(default=None, gt=0)

    def get_columns(self) -> list[Column]:
        """Return the numeric columns that the truth reads, sorted by state name."""
        return [self.state[name] for name in sorted(self.state)]


class ControlSource(Source):
    """The [log.control] table: either `rates`, or `increments` since the previous row."""

    label: OneOrMore[Label] = ()
    rates: OneOrMore[Column] = ()
    increments: OneOrMore[Column] = ()

    @model_validator(mode="after")
    def _check_rates_or_increments(self) -> Self:
        if bool(self.rates) == bool(self.increments):
            raise ValueError(f"set either rates or increments, got {'both' if self.rates else 'neither'}")
        return self

    def get_columns(self) -> list[Column]:
        """Return the numeric columns that the control reads."""
        return [*self.rates, *self.increments]


type AnySource = SensorSource | TruthSource | ControlSource
type NamedSource = tuple[str, AnySource]


class Run(Settings):
    """A [log.runs.NAME] table, for the run in directory NAME. `published` maps methods to their RMSE."""

    window: Window | None = None
    published: dict[str, float] = Field(default_factory=dict)


class LogSpec(Source):
    """A scenario's [log] table. The guide "Log settings" describes each key."""

    folder: str = ""
    sensors: dict[str, SensorSource] = Field(min_length=1)
    truth: OneOrMore[TruthSource] = ()
    control: ControlSource | None = None
    ignore: OneOrMore[Label] = ()
    origin: tuple[float, ...] | None = Field(default=None, min_length=2, max_length=3)
    window: Window | None = None
    runs: dict[str, Run] = Field(default_factory=dict)

    @field_validator("sensors", mode="before")
    @classmethod
    def _expand_shorthand(cls, sensors: Any) -> Any:
        """Expand each entry of `sensors` that is only a column or a list of columns to `{"z": columns}`."""
        if not isinstance(sensors, dict):
            return sensors
        shorthand = (str, int, list, tuple)
        return {name: {"z": spec} if isinstance(spec, shorthand) else spec for name, spec in sensors.items()}

    def get_sources(self) -> list[AnySource]:
        """Return the sensor, truth and control tables, without inherited settings."""
        return [*self.sensors.values(), *self.truth, *([self.control] if self.control else [])]

    def apply_defaults[T: (SensorSource, TruthSource, ControlSource)](self, source: T) -> T:
        """Return a copy of `source` with the settings that it inherits from [log]."""
        defaults = {key: getattr(self, key) for key in Source.model_fields.keys() - source.model_fields_set}
        if not isinstance(source, SensorSource) and not source.label:
            defaults["sensor_column"] = None  # without a label, it is read from every row of its file
        merged = {key: getattr(self, key) | getattr(source, key) for key in _PER_COLUMN_SETTINGS}
        return source.model_copy(update=defaults | merged)

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if self.origin and abs(self.origin[0]) > 90:
            raise ValueError(
                f"origin must start with a latitude between -90 and 90 degrees, got {self.origin}"
            )
        return self
