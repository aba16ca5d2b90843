"""Reading each file once, and partitioning its rows among the sensors, the truth and the control."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gmtrack._utils.arrays import Bools, Floats
from gmtrack.logs.discovery import find_files
from gmtrack.logs.parsing.columnar import is_parquet, read_dataframe, read_matlab, read_parquet
from gmtrack.logs.parsing.numbers import detect_decimal_mark, parse_numbers
from gmtrack.logs.parsing.table import Table
from gmtrack.logs.parsing.text import check_field_counts, read_text
from gmtrack.logs.parsing.timestamps import Timestamps, parse_timestamps
from gmtrack.logs.selection import assign_rows, canonicalize_labels
from gmtrack.logs.spec import AnySource, Column, Label, NamedSource, TruthSource

_TIMESTAMP_SETTINGS = ("label", "select", "exclude", "time", "time_unit", "time_format", "timezone")


@dataclass(frozen=True)
class Partition:
    """The n rows of one file that belong to the `source` called `name`.

    Attributes:
        table: Has row numbers and notes for messages, but no cells.
        values: (n, k), in the order of `source.get_columns()`, scaled but not yet converted from their units.
        identities: Each row's target, for a truth with an `identity` column; "" for an empty cell.
    """

    name: str
    source: AnySource
    table: Table
    timestamps: Timestamps
    values: Floats
    identities: list[str] | None = None

    def get_column(self, column: Column) -> Floats:
        """Return the values (n,) of `column`, in the log's unit."""
        return self.values[:, self.source.get_columns().index(column)]

    def reject_missing(self, columns: Sequence[Column], is_required: Bools, message: str) -> None:
        """Raise a ValueError with `message` if one of `columns` is NaN in a row where `is_required` (n,)."""
        for column in columns:
            self.table.reject_rows(is_required & np.isnan(self.get_column(column)), column, message)

    def reject_missing_times(self, values: Floats, subject: str) -> None:
        """Raise a ValueError about `subject` if a row has any of `values` (n, k), but no time."""
        is_invalid = np.isnan(self.timestamps.fraction) & ~np.isnan(values).all(axis=1)
        self.table.reject_rows(is_invalid, self.source.time[0], f"the {subject} has no time")


def load_partitions(
    log: Any, sources: Sequence[NamedSource], ignore: Sequence[Label]
) -> tuple[list[Partition], list[Path]]:
    """Read the rows of every source.

    Args:
        log: A directory, a file, a DataFrame or a dict of them.
        sources: The sensors, the truth and the control, each with its name.
        ignore: The labels of rows that belong to no source.

    Returns:
        A partition for each source and file, starting with the first source, and the files that were read.
    """
    groups: dict[Any, tuple[Any, list[NamedSource]]] = {}
    for name, source in sources:
        for data in _resolve_inputs(log, name, source.file):
            input_id = data if isinstance(data, Path) else id(data)
            key = (input_id, source.variable, source.separator, source.encoding, source.skip_rows)
            groups.setdefault(key, (data, []))[1].append((name, source))
    partitions: list[Partition] = []
    for data, group in groups.values():
        partitions += _partition_table(_read_table(data, group), group, ignore)
    return partitions, [data for data, _ in groups.values() if isinstance(data, Path)]


def _resolve_inputs(log: Any, name: str, file: str | None) -> list[Any]:
    """Return the paths, or the DataFrame, in `log` for the source with this `name` and `file` setting."""
    if isinstance(log, Mapping):
        if (file or name) not in log:
            raise ValueError(f"log has no entry {file or name!r}; it has {', '.join(map(repr, log))}")
        log = log[file or name]
        file = None
    if hasattr(log, "columns") and hasattr(log, "iloc"):
        return [log] if file is None else _require_files(Path(), file, name)
    if not isinstance(log, str | os.PathLike):
        raise ValueError(f"log must be a path, a DataFrame or a dict of them, not {type(log).__name__}")
    path = Path(log).expanduser()
    if file is not None:
        return _require_files(path if path.is_dir() else path.parent, file, name)
    if path.is_dir():
        raise ValueError(f"{path} is a directory, so {name!r} needs a file setting")
    return _require_files(Path(), str(path), name)


def _require_files(directory: Path, pattern: str, name: str) -> list[Path]:
    if files := find_files(directory, pattern):
        return files
    raise ValueError(f"{directory / pattern}: there is no such file to read {name!r} from")


def _read_table(data: Any, group: Sequence[NamedSource]) -> Table:
    """Read the columns that the sources in `group` use from `data`, which is a path or a DataFrame."""
    sources = [source for _, source in group]
    time_columns = [column for source in sources for column in source.time]
    label_columns = [source.sensor_column for source in sources if source.sensor_column is not None]
    label_columns += [column for source in sources for column in (*source.select, *source.exclude)]
    label_columns += [column for source in sources for column in _get_identity_columns(source)]
    value_columns = [column for source in sources for column in source.get_columns()]
    columns = list(dict.fromkeys([*time_columns, *label_columns, *value_columns]))
    variable = sources[0].variable
    if not isinstance(data, Path):
        if variable is not None:
            raise ValueError(f"variable = {variable!r} needs a MATLAB file, but the log is a DataFrame")
        name = f"the DataFrame of {group[0][0]!r}" if len(group) == 1 else "the DataFrame"
        return read_dataframe(data, name, columns)
    if variable is not None or data.suffix.lower() == ".mat":
        return read_matlab(data, variable, columns)
    if is_parquet(data):
        return read_parquet(data, columns)
    return read_text(data, sources[0], columns, time_columns)


def _partition_table(table: Table, group: list[NamedSource], ignore: Sequence[Label]) -> Iterator[Partition]:
    """Yield the parsed rows of `table` for each source in `group`."""
    numeric = dict.fromkeys(column for _, source in group for column in (*source.time, *source.get_columns()))
    file_decimal = None if all(source.decimal for _, source in group) else detect_decimal_mark(table, numeric)
    timestamp_cache: dict[str, Timestamps] = {}  # the sensors of a wide file have the same timestamps
    for (name, source), mask in zip(group, assign_rows(table, group, ignore), strict=True):
        columns = source.get_columns()
        rows = table.select_rows(mask, [*source.time, *columns, *_get_identity_columns(source)])
        check_field_counts(rows, has_labels=source.sensor_column is not None)
        decimal = source.decimal or file_decimal
        key = repr([source.sensor_column and name, *(getattr(source, key) for key in _TIMESTAMP_SETTINGS)])
        if key not in timestamp_cache:
            timestamp_cache[key] = parse_timestamps(rows, source, decimal)
        values = np.column_stack([parse_numbers(rows, column, decimal, source.missing) for column in columns])
        if source.scale:
            values *= [source.factor(column) for column in columns]
        identities = [canonicalize_labels(rows.cells[column]) for column in _get_identity_columns(source)]
        without_cells = Table(rows.name, rows.row_numbers, {}, notes=rows.notes)
        yield Partition(name, source, without_cells, timestamp_cache[key], values, *identities)


def _get_identity_columns(source: AnySource) -> list[Column]:
    return [source.identity] if isinstance(source, TruthSource) and source.identity is not None else []
