"""Timestamps, stored as integer seconds and a fraction so that nanoseconds since 1970 stay exact."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gmtrack._utils.arrays import Floats, Ints
from gmtrack.logs.parsing.numbers import normalize_numbers, nullify_missing
from gmtrack.logs.parsing.table import Table, can_cast, match_cells, to_mask
from gmtrack.logs.spec import Column, Source, TimeUnit
from gmtrack.logs.units import split_words

type TimeNotation = TimeUnit | Literal["utc", "local", "time of day"]
TICKS_PER_SECOND: dict[TimeUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
MAX_FLOAT_SECONDS = 1e6  # below this, a float resolves a tenth of a nanosecond
_SUBSECOND_UNIT_PATTERNS: dict[TimeUnit, str] = {
    "ms": "ms(ecs?)?|millis.*",
    "us": "[uµμ]s(ecs?)?|micros.*",
    "ns": "ns(ecs?)?|nanos.*",
}
_NANOSECOND_DIGITS = {"s": 9, "ms": 6, "us": 3, "ns": 0}  # the fractional digits that resolve a nanosecond
_SECONDS_PER_UNIT = {"min": 60, "h": 3600, "day": 86400, "week": 604800}
_MAX_SECONDS = 9e9  # the year 2255; nanoseconds overflow 64 bits soon after
_SERIAL_DATE_RANGE = (36526, 54789)  # the years 2000 to 2050, as spreadsheet serial dates
_UTC_TYPE = pa.timestamp("ns", "UTC")
_AM_PM_PATTERN = r"(?i)^(?P<date>.*?)(?P<hour>\d\d?)(?P<rest>:[\d:.,]+)\W?(?P<half>[AP])\.?M\.?(?P<zone>.*)$"
_UTC_OFFSET_PATTERN = r":\d\d([.,]\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$"


@dataclass(frozen=True)
class Timestamps:
    """Times (n,) of `integer` + `fraction` seconds, and their `notation` in the log. NaN is a missing one."""

    integer: Ints
    fraction: Floats
    notation: TimeNotation

    @classmethod
    def from_nanoseconds(cls, cells: Any, notation: TimeNotation) -> Timestamps:
        """Return the timestamps in the Arrow array `cells`, which can be cast to integer nanoseconds."""
        integer, remainder = np.divmod(np.asarray(pc.fill_null(cells.cast(pa.int64()), 0)), 10**9)
        return cls(integer, np.where(to_mask(cells.is_null()), np.nan, remainder / 1e9), notation)

    def to_seconds(self, origin: int = 0) -> Floats:
        """Return the seconds (n,) since the integer second `origin`."""
        return (self.integer - origin) + self.fraction


def parse_timestamps(table: Table, source: Source, decimal: str | None) -> Timestamps:
    """Parse the columns `source.time` of `table`, whose decimal mark is `decimal`.

    Several columns are summed if each has a `time_unit`. Otherwise they are joined, as a date and a time.
    """
    if len(source.time_unit) < 2:
        return _parse_columns(table, source.time, next(iter(source.time_unit), None), source, decimal)
    if len(source.time_unit) != len(source.time):
        raise ValueError(f"time_unit needs one unit for each column of time, {list(source.time)}")
    pairs = zip(source.time, source.time_unit, strict=True)
    terms = [_parse_columns(table, [column], unit, source, decimal) for column, unit in pairs]
    integer = np.sum([term.integer for term in terms], axis=0)
    return Timestamps(integer, np.sum([term.fraction for term in terms], axis=0), terms[0].notation)


def _parse_columns(
    table: Table, columns: Sequence[Column], unit: TimeUnit | None, source: Source, decimal: str | None
) -> Timestamps:
    """Parse the joined text of `columns`, or one column of any type. A number is in `unit`."""
    column = columns[0]
    cells = table.cells[column]
    time_format = source.time_format if column == source.time[0] else None  # later terms of a sum are numbers
    if len(columns) > 1 or (time_format and not pa.types.is_temporal(cells.type)):
        texts = [nullify_missing(table.cells[name].cast(pa.string()), source.missing) for name in columns]
        formats = (time_format or "").split(" ", len(columns) - 1) + [""] * len(columns)
        cells = pc.binary_join_element_wise(*map(_restore_zeros, texts, formats, strict=False), " ")
    if pa.types.is_duration(cells.type):
        return Timestamps.from_nanoseconds(cells.cast(pa.duration("ns")), "s")
    if pa.types.is_timestamp(cells.type):
        return _convert_dates(table, column, cells, source.timezone)
    if not pa.types.is_string(cells.type):
        cells = cells.cast(pa.string())  # the shortest representation, as in a text file
        decimal = None
    cells = nullify_missing(cells, source.missing)
    if time_format or re.search(r"\d[-/:]\d|\d\.\d+\.\d|\dT\d", _get_first_cell(cells)):
        return _parse_text(table, column, cells, time_format, source.timezone)
    if len(columns) > 1:
        raise ValueError(
            f'{table.name}: to add up {list(columns)}, list their units: time_unit = ["s", "ns"]'
        )
    return _parse_numeric(table, column, normalize_numbers(cells, decimal), unit)


def _get_first_cell(cells: Any) -> str:
    """Return the first of `cells` that is not null, which determines the format of all."""
    return str(next(iter(cells.drop_null()), "0"))


def find_subsecond_unit(column: Column) -> TimeUnit | None:
    """Return "ms", "us" or "ns" if a word in the name of `column` states that unit."""
    words = split_words(column)
    patterns = _SUBSECOND_UNIT_PATTERNS.items()
    return next((unit for unit, pattern in patterns for word in words if re.fullmatch(pattern, word)), None)


def _parse_numeric(table: Table, column: Column, cells: Any, unit: TimeUnit | None) -> Timestamps:
    """Parse the string `cells` as numbers of `unit`. Large values are parsed as exact decimals."""
    numbers = np.asarray(table.cast_cells(cells, pa.float64(), column, "{cell} is not a time"), np.float64)
    if unit is None:
        _check_default_unit(table, column, numbers)
        unit = "s"
    seconds = numbers * _SECONDS_PER_UNIT.get(unit, 1) / TICKS_PER_SECOND.get(unit, 1)
    message = f'{{cell}} is too large for a time in {unit}; set time_unit to "ms", "us" or "ns"'
    table.reject_rows(np.abs(seconds) > _MAX_SECONDS, column, message)
    if unit in _SECONDS_PER_UNIT:
        integer = np.nan_to_num(seconds).astype(np.int64)
        return Timestamps(integer, seconds - integer, "s")
    if not (np.abs(seconds) >= MAX_FLOAT_SECONDS).any():
        return Timestamps(np.zeros(len(seconds), np.int64), seconds, unit)
    if len(cells) > 1 and pc.all(pc.match_substring_regex(cells, r"^\d\.?\d{0,5}E\+\d+$")).as_py():
        message = "a spreadsheet has rounded the times, as in {cell}; use the original"
        raise table.create_error(0, column, message)
    digits = _NANOSECOND_DIGITS[unit]
    exact = pc.round(table.cast_cells(cells, pa.decimal128(38, 18), column, "{cell} is not a time"), digits)
    fixed_point = pa.chunked_array(exact).combine_chunks().cast(pa.decimal128(38, digits))
    return Timestamps.from_nanoseconds(fixed_point.view(pa.decimal128(38, 0)), unit)


def _check_default_unit(table: Table, column: Column, numbers: Floats) -> None:
    """Raise a ValueError if the name of `column`, or its `numbers`, suggest a unit other than seconds."""
    if unit := find_subsecond_unit(column):
        raise ValueError(f'{table.name}, column {column!r}: its name has a unit; set time_unit = "{unit}"')
    is_finite = np.isfinite(numbers)
    times = numbers[is_finite]
    if not len(times):
        return
    low, high = times.min(), times.max()
    if _SERIAL_DATE_RANGE[0] < low and high < min(low + 100, _SERIAL_DATE_RANGE[1]):
        message = '{cell} may be a spreadsheet\'s count of days; set time_unit to "day" or "s"'
        table.reject_rows(is_finite, column, message)
    if high < 240000 and low // 100 < high // 100 and 58 <= (times % 100).max() < 60 and len(times) > 9:
        message = '{cell} may be hours, minutes and seconds; set time_format = "%H%M%S.%f" or time_unit = "s"'
        table.reject_rows(is_finite, column, message)


def _parse_text(
    table: Table, column: Column, cells: Any, time_format: str | None, timezone: str | None
) -> Timestamps:
    """Parse `cells` as dates or times of day, in `time_format` or else in the format of the first cell."""
    if re.match(_AM_PM_PATTERN, first := _get_first_cell(cells)):
        if not time_format:
            cells = _convert_to_24_hours(table, column, cells)
            first = _get_first_cell(cells)
        elif not ("%I" in time_format and "%p" in time_format):
            raise ValueError(f"{table.name}, column {column!r}: for {first!r}, time_format needs %I and %p")
    if time_format is None and re.match(r"\d\d?:", first):
        message = "{cell} may be hours and minutes or minutes and seconds; set time_format"
        table.reject_rows(match_cells(cells, r"^\d+:\d+([.,]\d+)?$"), column, message)
        padded = pc.replace_substring_regex(cells, r"^(\d):", r"0\1:")
        dates = _parse_iso(table, column, pc.binary_join_element_wise("1970-01-01", padded, "T"), first)
        return _convert_times_of_day(table, column, dates)
    if time_format is None and re.match(r"\d{4}-\d\d-\d\d", first):
        return _convert_dates(table, column, _parse_iso(table, column, cells, first), timezone)
    dates = _parse_formatted(table, column, cells, first, time_format)
    if time_format and not re.search("%[djcx]", time_format):  # strptime's default date is 1900-01-01
        shift = datetime(1970, 1, 1) - datetime(1900, 1, 1)
        return _convert_times_of_day(table, column, pc.add(dates, shift))
    return _convert_dates(table, column, dates, timezone)


def _convert_to_24_hours(table: Table, column: Column, cells: Any) -> Any:
    """Rewrite the am and pm times in `cells`, whose format pandas infers incorrectly or not at all."""
    matches = pa.chunked_array(pc.extract_regex(cells, _AM_PM_PATTERN))
    table.reject_rows(pc.and_(matches.is_null(), cells.is_valid()), column, "{cell} lacks am or pm")
    date, hour, rest, half, zone = matches.flatten()
    hours = np.asarray(pc.fill_null(hour, "0").cast(pa.int64())) % 12
    hours += 12 * to_mask(pc.equal(pc.utf8_upper(half), "P"))
    padded = pc.utf8_lpad(pa.array(hours).cast(pa.string()), 2, "0")
    return pc.binary_join_element_wise(date, padded, rest, zone, "")


def _restore_zeros(cells: Any, time_format: str) -> Any:
    """Restore the zeros that `cells` such as 012950.0 lose as numbers; %H%M%S reads 12950 as 12:09:50."""
    if directives := re.match(r"(%[ymdHMS]){2,}+(?!%)", time_format):
        width = len(directives[0])  # each directive has two characters, and matches two digits
        padded = pc.binary_join_element_wise("0" * width, cells, "")
        cells = pc.replace_substring_regex(padded, rf"^0*(\d{{{width}}})(\D|$)", r"\1\2")
    return pc.replace_substring_regex(cells, r"^(\d+)$", r"\1.0") if time_format.endswith("%S.%f") else cells


def _parse_iso(table: Table, column: Column, cells: Any, first: str) -> Any:
    """Return the ISO 8601 `cells` as Arrow timestamps. All or none must have a UTC offset, like `first`."""
    has_offset = re.search(_UTC_OFFSET_PATTERN, first.upper().replace("UTC", "Z"))
    arrow_type = _UTC_TYPE if has_offset else pa.timestamp("ns")
    if not can_cast(cells, arrow_type):
        cells = pc.replace_substring(pc.utf8_upper(cells), ",", ".")
        cells = pc.replace_substring(cells, "UTC", "Z")
        cells = pc.replace_substring_regex(cells, " ([-+Z])", r"\1")
    expected = f"an ISO 8601 time {'with' if has_offset else 'without'} an offset"
    return table.cast_cells(cells, arrow_type, column, f"{{cell}} is not {expected}, as the first time is")


def _parse_formatted(table: Table, column: Column, cells: Any, first: str, time_format: str | None) -> Any:
    """Return `cells` as Arrow timestamps, parsed with `time_format` or else a format inferred from `first`.

    If both the day-first and the month-first format fit all cells, they must give the same dates.
    """
    day_first = [False] if re.match(r"\d{4}", first) else [True] if first.count(".") > 1 else [False, True]
    with warnings.catch_warnings(action="ignore"):  # pandas warns if `first` contradicts `dayfirst`
        guesses = {pd.tseries.api.guess_datetime_format(first, dayfirst=option) for option in day_first}
    formats = [time_format] if time_format else sorted(guesses - {None})
    if not formats:
        table.reject_rows(cells.is_valid(), column, "{cell} has no known time format; set time_format")
    text = cells.to_pandas()
    parsed = [pd.to_datetime(text, format=fmt, utc="%z" in fmt.lower(), errors="coerce") for fmt in formats]
    best, *alternatives = sorted(parsed, key=lambda dates: dates.isna().sum())
    message = f"{{cell}} does not fit {' or '.join(formats)}; set time_format"
    table.reject_rows((best.isna() & text.notna()).to_numpy(), column, message)
    for alternative in alternatives:
        if alternative.isna().sum() == best.isna().sum():
            message = f"{{cell}} may have the day or the month first; set time_format to one of {formats}"
            table.reject_rows(((alternative != best) & best.notna()).to_numpy(), column, message)
    return pa.array(best)


def _convert_times_of_day(table: Table, column: Column, dates: Any) -> Timestamps:
    """Convert the Arrow timestamps `dates`, which are on 1970-01-01, and reject a wraparound at midnight."""
    timestamps = Timestamps.from_nanoseconds(dates.cast(pa.timestamp("ns", dates.type.tz)), "time of day")
    is_jump = np.abs(np.diff(timestamps.to_seconds(), prepend=np.nan)) > 12 * 3600
    table.reject_rows(is_jump, column, "the log seems to pass midnight at {cell}, so its times need a date")
    return timestamps


def _convert_dates(table: Table, column: Column, dates: Any, timezone: str | None) -> Timestamps:
    """Convert the Arrow timestamps `dates`. Those without an offset are in `timezone`, if it is set."""
    message = "{cell} is outside the range of nanosecond timestamps"
    dates = table.cast_cells(dates, pa.timestamp("ns", dates.type.tz), column, message)
    if dates.type.tz is None and timezone:
        # Use pandas, since Arrow may have no time zone database on Windows.
        localized = dates.to_pandas().dt.tz_localize(timezone, ambiguous="NaT", nonexistent="NaT")
        message = f"the clocks of {timezone} change at {{cell}}, so the log's times need offsets"
        table.reject_rows(localized.isna().to_numpy() & to_mask(dates.is_valid()), column, message)
        dates = pa.array(localized.dt.tz_convert("UTC"))
    return Timestamps.from_nanoseconds(dates, "local" if dates.type.tz is None else "utc")


def format_timestamps(seconds: Floats, origin: int, notation: TimeNotation) -> Any:
    """Return `seconds` (n,) since `origin` as a pandas Series of timestamps in `notation`."""
    integer = np.floor(seconds)
    subsecond = np.rint((seconds - integer) * 1e9).astype(np.int64)
    nanoseconds = (integer.astype(np.int64) + origin) * 10**9 + subsecond
    if notation == "utc" or notation == "local":
        return pa.array(nanoseconds, _UTC_TYPE if notation == "utc" else pa.timestamp("ns")).to_pandas()
    if notation == "time of day":
        return pa.array(nanoseconds % (86400 * 10**9), pa.time64("ns")).cast(pa.string()).to_pandas()
    ticks, remainder = np.divmod(nanoseconds, 10**9 // TICKS_PER_SECOND[notation])
    if not remainder.any():
        return pa.array(ticks).to_pandas()
    unscaled = pa.array(nanoseconds).cast(pa.decimal128(38, 0))
    exact = unscaled.view(pa.decimal128(38, _NANOSECOND_DIGITS[notation]))
    return exact.to_pandas(types_mapper=pd.ArrowDtype)
