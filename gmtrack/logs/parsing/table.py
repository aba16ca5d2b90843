"""A log's columns as Arrow arrays, with the row numbers that error messages need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmtrack._utils.arrays import Bools, Ints
from gmtrack._utils.naming import normalize_column_name
from gmtrack.logs.spec import Column


@dataclass(frozen=True)
class Table:
    """The n rows of the columns that are in use.

    Attributes:
        name: The file or DataFrame, for messages.
        row_numbers: (n,), 1-based. For a text file, these are line numbers.
        cells: An Arrow array (n,) for each column, in which an empty cell is null.
        field_counts: (n,), the number of fields in each line. It and the next four are only for text files.
        header_field_count: None if there is no header.
        separator: The field separator; " " means any run of spaces and tabs.
        column_indices: The 0-based index of each column in a line.
        unterminated_row: The number of the last row, if it has no line terminator.
        notes: Messages for the user, on lines that were skipped.
    """

    name: str
    row_numbers: Ints
    cells: dict[Column, Any]
    field_counts: Ints | None = None
    header_field_count: int | None = None
    separator: str | None = None
    column_indices: dict[Column, int] = field(default_factory=dict)
    unterminated_row: int | None = None
    notes: tuple[str, ...] = ()

    def select_rows(self, mask: Bools, columns: Iterable[Column]) -> Table:
        """Return a table of the rows in `mask` (n,), with only these `columns`."""
        if mask.all():
            return replace(self, cells={column: self.cells[column] for column in columns})
        cells = {column: self.cells[column].filter(mask) for column in columns}
        field_counts = None if self.field_counts is None else self.field_counts[mask]
        return replace(self, row_numbers=self.row_numbers[mask], cells=cells, field_counts=field_counts)

    def create_error(self, index: int, column: Column | None, message: str) -> ValueError:
        """Return an error for row `index` and `column`. The cell's value replaces "{cell}" in `message`."""
        location = f"{self.name}, row {self.row_numbers[index]}"
        if column is not None:
            location += f", column {column!r}"
        if column in self.cells:
            message = message.replace("{cell}", repr(str(self.cells[column][index].as_py())[:60]))
        return ValueError(f"{location}: {message}")

    def reject_rows(self, is_invalid: Any, column: Column | None, message: str) -> None:
        """Raise `create_error` for the first row, if any, in the NumPy or Arrow mask `is_invalid` (n,)."""
        mask = is_invalid if isinstance(is_invalid, np.ndarray) else to_mask(is_invalid)
        if mask.any():
            suffix = f" ({mask.sum()} rows are like this)" if mask.sum() > 1 else ""
            raise self.create_error(int(mask.argmax()), column, message + suffix)

    def cast_cells(self, cells: Any, arrow_type: Any, column: Column, message: str) -> Any:
        """Return `cells` cast to `arrow_type`, or raise `create_error` for the first that cannot be cast."""
        try:
            return cells.cast(arrow_type)
        except pa.ArrowInvalid:
            # Arrow does not report the index, so bisect
            low, high = 0, len(cells)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if can_cast(cells[low:middle], arrow_type) else (low, middle)
            raise self.create_error(low, column, message) from None


def can_cast(cells: Any, arrow_type: Any) -> bool:
    """Return whether all `cells` can be cast to `arrow_type`."""
    try:
        cells.cast(arrow_type)
    except pa.ArrowInvalid:
        return False
    return True


def to_mask(flags: Any) -> Bools:
    """Return the Arrow booleans `flags` as a NumPy array, with False for null."""
    return np.asarray(pc.fill_null(flags, False), dtype=np.bool_)


def match_cells(cells: Any, pattern: str) -> Bools:
    """Return a mask (n,) of the `cells` that contain a match of the regular expression `pattern`."""
    return to_mask(pc.match_substring_regex(cells, pattern))


def strip_cells(cells: Any) -> Any:
    """Return the string `cells` without surrounding whitespace, and with null for an empty string."""
    cells = pc.utf8_trim(cells, " \t\r\n\xa0\ufeff")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def find_column_index(column: Column, header: Sequence[str], location: str) -> int:
    """Return the 0-based index of `column`, a number or a name in `header`. Errors cite `location`."""
    if isinstance(column, int):
        if column < 1:
            raise ValueError(f"{location}: there is no column {column}, as columns are counted from 1")
        return column - 1
    key = normalize_column_name(column)
    indices = [index for index, name in enumerate(header) if name.strip() == column]
    indices = indices or [index for index, name in enumerate(header) if normalize_column_name(name) == key]
    if len(indices) > 1:
        numbers = " and ".join(str(index + 1) for index in indices)
        raise ValueError(f"{location}: columns {numbers} are both called {column!r}; use the column's number")
    if not indices:
        names = ", ".join(repr(name.strip()[:40]) for name in header[:40])
        raise ValueError(f"{location}: there is no column {column!r}; the columns are {names}")
    return indices[0]
