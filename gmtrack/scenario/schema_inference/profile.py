"""Profiling of a log that has no [log] table: its columns, and its groups of rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmtrack._utils.arrays import Bools, Floats
from gmtrack._utils.naming import normalize_column_name
from gmtrack.logs.parsing.columnar import is_parquet, read_parquet, read_parquet_header
from gmtrack.logs.parsing.layout import detect_separator, is_value, split_head
from gmtrack.logs.parsing.numbers import coerce_numbers, detect_decimal_mark
from gmtrack.logs.parsing.table import Table
from gmtrack.logs.parsing.text import check_field_counts, read_head, read_text
from gmtrack.logs.selection import match_labels
from gmtrack.logs.spec import Column, Source
from gmtrack.logs.units import split_words
from gmtrack.scenario.schema_inference.timestamps import Questions, TimeAxis, infer_time_axis

_MAX_LABEL_COUNT = 64
_SENSOR_WORDS = {"sensor", "source", "anchor", "beacon", "station"}
_LABEL_WORDS = {*_SENSOR_WORDS, "type", "kind", "id", "device", "name"}


@dataclass(frozen=True)
class RowGroup:
    """The n rows of a file that have one `label`, or all its rows if that is None.

    Attributes:
        numbers: The values (n,) of each numeric column that is not empty and not a time column.
        unit_row: The text between the header and the data, by column, if there is such a row.
    """

    label: str | None
    table: Table
    time: TimeAxis
    numbers: dict[Column, Floats]
    unit_row: dict[Column, str]

    def select_rows(self, mask: Bools) -> RowGroup:
        """Return the rows in `mask` (n,)."""
        time = replace(self.time, seconds=self.time.seconds[mask])
        numbers = _drop_empty_columns({column: values[mask] for column, values in self.numbers.items()})
        return replace(self, table=self.table.select_rows(mask, self.table.cells), time=time, numbers=numbers)


class FileProfile:
    """The contents of the file at `path`.

    Attributes:
        label_column: The column that seems to identify each row's source, if there is one.
        settings: The [log] settings that the reader cannot detect.
        questions: The questions about those settings.
    """

    def __init__(self, path: Path) -> None:
        self._table, self._unit_row = _read_all_columns(path)
        self.label_column = _find_label_column(self._table)
        self.settings: dict[str, str] = {}
        self.questions: Questions = []
        try:
            self._decimal = detect_decimal_mark(self._table, self._table.cells)
        except ValueError as error:
            self._decimal = self.settings["decimal"] = ","
            self.questions.append(("decimal", str(error)))

    @property
    def has_sensor_labels(self) -> bool:
        """Whether the name of `label_column` says that its values are sensors rather than targets."""
        return not _SENSOR_WORDS.isdisjoint(split_words(self.label_column or ""))

    def group_all_rows(self) -> RowGroup:
        """Return all rows as one group."""
        return self._create_group(None, self._table)

    def group_by_label(self) -> list[RowGroup]:
        """Return a group for each value of `label_column`, or one group if there is no such column."""
        if self.label_column is None:
            return [self.group_all_rows()]
        cells = self._table.cells[self.label_column].cast(pa.string())
        labels: dict[str, str] = {}
        for label in pc.unique(cells).to_pylist():
            labels.setdefault(normalize_column_name(label), label)
        columns = [column for column in self._table.cells if column != self.label_column]
        masks = {label: match_labels(cells, [label]) for label in labels.values()}
        return [self._create_group(label, self._table.select_rows(masks[label], columns)) for label in masks]

    def _create_group(self, label: str | None, table: Table) -> RowGroup:
        parsed = {column: coerce_numbers(table, column, self._decimal) for column in table.cells}
        numbers = _drop_empty_columns(parsed)
        time = infer_time_axis(table, numbers, self._decimal)
        numbers = {column: values for column, values in numbers.items() if column not in time.columns}
        return RowGroup(label, table, time, numbers, self._unit_row)


def _drop_empty_columns(numbers: dict[Column, Floats]) -> dict[Column, Floats]:
    return {column: values for column, values in numbers.items() if not np.isnan(values).all()}


def _read_all_columns(path: Path) -> tuple[Table, dict[Column, str]]:
    """Return a table of every column in `path`, and the row of units, if there is one."""
    if is_parquet(path):
        return read_parquet(path, _name_columns(read_parquet_header(path))), {}
    head = read_head(path, Source())
    rows = [row for row in split_head(head, detect_separator(head)) if any(map(str.strip, row))]
    start = next((index for index, row in enumerate(rows) if sum(map(is_value, row)) > 1), None)
    if start is None:
        raise ValueError(f"{path}: none of the first {len(head)} lines contains a time and a number")
    width = max(len(row) for row in rows[start:])
    header = max(rows[:start], default=[], key=_count_distinct_names)
    has_header = len(set(header)) > max(1, width / 2) and len(header) <= width + 1
    columns = _name_columns(header if has_header else [""] * width)
    table = read_text(path, Source(), columns, columns if has_header else [])
    if table.header_field_count is not None:  # A header that is too short puts names on the wrong columns.
        check_field_counts(replace(table, cells={}, separator=None), has_labels=True)
    has_units = has_header and rows[start - 1] != header
    return table, dict(zip(columns, rows[start - 1], strict=False)) if has_units else {}


def _count_distinct_names(row: list[str]) -> int:
    return len({cell.strip() for cell in row if not is_value(cell)})


def _name_columns(header: list[str]) -> list[Column]:
    """Return each name in `header`, or the column's number if the name is empty or not unique."""
    names = [normalize_column_name(name) for name in header]
    return [header[i].strip() if name and names.count(name) == 1 else i + 1 for i, name in enumerate(names)]


def _find_label_column(table: Table) -> Column | None:
    """Return the first column of `table` with few distinct values whose name or position suggests labels."""
    for column, cells in table.cells.items():
        if cells.null_count:
            continue
        labels = pc.unique(cells)
        if len(labels) > _MAX_LABEL_COUNT or len(labels) == len(cells):
            continue
        has_label_name = isinstance(column, str) and set(split_words(column)) <= _LABEL_WORDS
        is_text = not any(is_value(str(label)) for label in labels.to_pylist())
        if (has_label_name and (is_text or len(labels) > 1)) or (is_text and column in (1, 2)):
            return column
    return None
