"""Inference of the columns that contain a log's time, and of their units."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack.logs.parsing.layout import DATE_PATTERN, TIME_PATTERN
from gmtrack.logs.parsing.table import Table
from gmtrack.logs.parsing.timestamps import TICKS_PER_SECOND, find_subsecond_unit, parse_timestamps
from gmtrack.logs.spec import Column, Source, TimeUnit
from gmtrack.logs.units import split_words

_WORDS_BY_UNIT: dict[TimeUnit, set[str]] = {
    "s": {"s", "sec", "secs", "seconds"},
    "min": {"min", "mins", "minutes"},
    "h": {"h", "hr", "hours"},
    "day": {"days"},
}
_TIMESTAMP_WORDS = {"stamp", "timestamp", "datetime", "time", "t", "ts", "utc", "epoch"}
_TIME_WORDS = {*_TIMESTAMP_WORDS, "elapsed", "millis", "micros"}
_UNIX_TIME_RANGE = (6e8, 4e9)  # the years 1989 to 2096
# The ranges of the median dt, in seconds, in which a unit is assumed without a question. A wider range asks
# less often, but misreads more times in milliseconds, or in microseconds since startup, as seconds.
_DT_RANGE = (1e-4, 5.0)
_UNIX_DT_RANGE = (1e-4, 900.0)

type Questions = list[tuple[str, str]]
"""Pairs of a setting's key and a question to the user about that setting."""
type _Candidate = tuple[list[Column], list[TimeUnit], Questions]


@dataclass(frozen=True)
class TimeAxis:
    """The time `columns` with their `units`, the `questions` about them, and each row's `seconds` (n,)."""

    columns: list[Column]
    units: list[TimeUnit]
    questions: Questions
    seconds: Floats

    @property
    def settings(self) -> dict[str, Any]:
        """The values of `time` and `time_unit` in [log]."""
        lists: dict[str, list[Any]] = {"time": self.columns, "time_unit": self.units}
        return {key: values[0] if len(values) == 1 else values for key, values in lists.items()}


def infer_time_axis(table: Table, numbers: dict[Column, Floats], decimal: str | None) -> TimeAxis:
    """Return the time axis with the fewest questions, of those whose resolution is near the finest.

    Args:
        table: The rows.
        numbers: The parsed values of its numeric columns.
        decimal: Its decimal mark.
    """
    candidates = _find_candidates(table, numbers) or [_find_most_increasing(table, numbers)]
    axes = [_parse_candidate(table, candidate, decimal) for candidate in candidates]
    counts = [len(np.unique(axis.seconds)) for axis in axes]
    finest = [axis for axis, count in zip(axes, counts, strict=True) if 2 * count > max(counts)]
    # A message's header stamp is closer to the time of measurement than the time of recording is.
    return min(finest, key=lambda axis: (len(axis.questions), "stamp" not in str(axis.columns).lower()))


def compute_median_dt(times: Floats) -> float:
    """Return the median interval between distinct `times`, or 1 if there is none."""
    dt = np.diff(np.unique(times[~np.isnan(times)]))
    return float(np.median(dt)) if len(dt) else 1.0


def _find_candidates(table: Table, numbers: dict[Column, Floats]) -> list[_Candidate]:
    """Return the possible time columns, each joined with its column of fractional seconds if it has one."""
    candidates = []
    fraction_columns = []
    for columns, units, questions in _find_time_columns(table, numbers):
        if len(columns) == 1 and (fraction := _find_fraction_column(columns[0], numbers)):
            fraction_columns.append(fraction[0])
            columns, units = [columns[0], fraction[0]], [*(units or ["s"]), fraction[1]]
        candidates.append((columns, units, questions))
    return [candidate for candidate in candidates if candidate[0][0] not in fraction_columns]


def _find_time_columns(table: Table, numbers: dict[Column, Floats]) -> Iterator[_Candidate]:
    """Yield the dates and times of day in `table`, and then the columns in `numbers` that are named as times.

    A time of day is paired with the first date column.
    """
    text_columns = (column for column in table.cells if column not in numbers)
    first_cells = {column: str(next(iter(table.cells[column].drop_null()), "")) for column in text_columns}
    dates = [name for name, cell in first_cells.items() if re.fullmatch(DATE_PATTERN, cell, re.IGNORECASE)]
    for column, cell in first_cells.items():
        if re.match(TIME_PATTERN, cell, re.IGNORECASE):
            yield [*dates[:1], column], [], []
        elif re.match(DATE_PATTERN, cell, re.IGNORECASE):
            yield [column], [], []
    for column, values in numbers.items():
        words = split_words(column)
        is_unit_name = len(words) == 1 and words[0] in {*_WORDS_BY_UNIT["s"], "ms", "us"}
        if is_unit_name or _TIME_WORDS.intersection(words):
            yield [column], *_infer_unit(column, values)


def _find_fraction_column(column: Column, numbers: dict[Column, Floats]) -> tuple[Column, TimeUnit] | None:
    """Return the column in `numbers` with the fraction of the seconds in `column`, and its unit."""
    if find_subsecond_unit(column) or np.nan_to_num(numbers.get(column, np.zeros(1)) % 1).any():
        return None
    for other, values in numbers.items():
        if unit := find_subsecond_unit(other):
            words = {word for word in split_words(other) if not find_subsecond_unit(word)}
            is_related = words <= {*split_words(column), *_TIME_WORDS}  # excludes names such as latency_ms
            if is_related and np.nanmin(values) >= 0 and np.nanmax(values) < TICKS_PER_SECOND[unit]:
                return other, unit
    return None


def _infer_unit(column: Column, values: Floats) -> tuple[list[TimeUnit], Questions]:
    """Return `time_unit` for `column`, from its name or else its `values`, and a question if uncertain."""
    if subsecond_unit := find_subsecond_unit(column):
        return [subsecond_unit], []
    for unit, words in _WORDS_BY_UNIT.items():
        if words.intersection(split_words(column)):
            return [unit], []
    dt = compute_median_dt(values)
    for unit, ticks in TICKS_PER_SECOND.items():
        is_unix_time = _UNIX_TIME_RANGE[0] < np.nanmedian(values) / ticks < _UNIX_TIME_RANGE[1]
        if is_unix_time and _UNIX_DT_RANGE[0] < dt / ticks < _UNIX_DT_RANGE[1]:
            return [unit], []
    if _DT_RANGE[0] < dt < _DT_RANGE[1]:
        return [], []  # Without a unit, the parser checks whether the numbers are HHMMSS.
    unit = next((unit for unit, ticks in TICKS_PER_SECOND.items() if dt / ticks < _DT_RANGE[1]), "ns")
    question = f"Column {column!r} goes in steps of {dt:g}. Is that in day, h, min, s, ms, us or ns?"
    return [unit], [("time_unit", question)]


def _find_most_increasing(table: Table, numbers: dict[Column, Floats]) -> _Candidate:
    """Return the column in `numbers` that increases in the most rows, as a fallback for `table`."""
    if not numbers:
        raise ValueError(f"{table.name}: no column contains only numbers or times")
    column = max(numbers, key=lambda column: np.count_nonzero(np.diff(numbers[column]) > 0))
    units, questions = _infer_unit(column, numbers[column])
    question = f"No column is named as a time. Is it column {column!r}, which increases in the most rows?"
    return [column], units, [*questions, ("time", question)]


def _parse_candidate(table: Table, candidate: _Candidate, decimal: str | None) -> TimeAxis:
    """Return the time axis of `candidate`. A parse error replaces its question about `time`."""
    columns, units, questions = candidate
    try:
        timestamps = parse_timestamps(table, Source(time=tuple(columns), time_unit=tuple(units)), decimal)
    except ValueError as error:
        questions = list((dict(questions) | {"time": str(error)}).items())
        # Substitute the row indices, so that the other checks can still run.
        return TimeAxis(columns, units, questions, np.arange(len(table.row_numbers), dtype=np.float64))
    return TimeAxis(columns, units, questions, timestamps.to_seconds())
