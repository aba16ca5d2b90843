"""Parsing of cells as numbers, with either decimal mark."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gmtrack._utils.arrays import Floats
from gmtrack.logs.parsing.table import Table, can_cast, match_cells
from gmtrack.logs.spec import Column

_MAX_MAGNITUDE = 1e37  # loggers write the largest float, 3.4e38 or 1.8e308, for a missing value
_MISSING_MARKERS = ("nan", "-nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "-", "--")
_GROUP_SEPARATORS = " \xa0\u202f'’"  # of thousands, besides the point and the comma


def detect_decimal_mark(table: Table, columns: Collection[Column]) -> str | None:
    """Return the decimal mark in `columns` of `table`, or None if no number contains a comma."""
    texts = {name: table.cells[name] for name in columns if pa.types.is_string(table.cells[name].type)}
    if not any(pc.any(pc.match_substring(cells, ",")).as_py() for cells in texts.values()):
        return None

    def find_cell(pattern: str, excluded_pattern: str = "^$") -> tuple[int, Column] | None:
        for column, cells in texts.items():
            mask = match_cells(cells, pattern)
            if mask.any() and (mask := mask & ~match_cells(cells, excluded_pattern)).any():
                return int(mask.argmax()), column
        return None

    if find_cell(r"^[-+−]?[\d,]+,\d{3}\.\d+$"):  # 1,234.5
        return "."
    if find_cell(rf"^[-+−]?[\d.{_GROUP_SEPARATORS}]+[.{_GROUP_SEPARATORS}]\d{{3}},\d+$"):  # 1.234,5
        return ","
    comma_cell = find_cell(r"^[-+−]?\d*,\d+([eE][-+]?\d+)?$")
    if comma_cell is None:
        return None
    if find_cell(r"^[-+−]?\d*\.\d+([eE][-+]?\d+)?$"):
        message = '{cell} has a comma where other numbers have a point; set decimal = "." or ","'
    elif not find_cell(r"^[-+−]?\d*,\d", excluded_pattern=r"^[-+−]?[1-9]\d{0,2}(,\d{3})+$"):
        message = 'the comma in {cell} may mark decimals or thousands; set decimal = "," or "."'
    else:
        return ","
    raise table.create_error(*comma_cell, message)


def nullify_missing(cells: Any, missing: Sequence[float | str]) -> Any:
    """Return the string `cells` with null for each standard missing-value marker and string in `missing`."""
    markers = [*_MISSING_MARKERS, *(marker.strip().lower() for marker in missing if isinstance(marker, str))]
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(markers)), None, cells)


def normalize_numbers(cells: Any, decimal: str | None) -> Any:
    """Return the string `cells`, whose decimal mark is `decimal`, with a point and no thousands separators.

    A cell that is not a valid number stays invalid.
    """
    cells = pc.replace_substring(cells, "−", "-")
    if decimal is None:
        return cells
    separators = _GROUP_SEPARATORS + ("." if decimal == "," else ",")
    is_grouped = match_cells(cells, rf"^[-+]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([{decimal}]\d*)?$")
    if is_grouped.any():
        cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, f"[{separators}]", ""), cells)
    if decimal == ".":
        return cells
    return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")


def parse_numbers(
    table: Table, column: Column, decimal: str | None, missing: Sequence[float | str]
) -> Floats:
    """Parse a numeric column.

    Args:
        table: The table that contains the column.
        column: Its name or number.
        decimal: The table's decimal mark, from `detect_decimal_mark`.
        missing: Additional strings and sentinel numbers that mark a missing value.

    Returns:
        Finite numbers (n,), with NaN where a value is missing.
    """
    cells = table.cells[column]
    advice = "if it marks a missing value, list it under missing"
    if pa.types.is_temporal(cells.type):
        raise ValueError(f"{table.name}, column {column!r}: expected numbers, got times of type {cells.type}")
    if pa.types.is_string(cells.type):
        if decimal or any(isinstance(marker, str) for marker in missing) or not can_cast(cells, pa.float64()):
            cells = normalize_numbers(nullify_missing(cells, missing), decimal)
        mark = f" with the decimal mark {decimal!r}" if decimal else ""
        cells = table.cast_cells(cells, pa.float64(), column, f"{{cell}} is not a number{mark}; {advice}")
    values = np.asarray(cells.cast(pa.float64(), safe=False), dtype=np.float64)
    if sentinels := [marker for marker in missing if not isinstance(marker, str)]:
        values = np.where(np.isin(values, sentinels), np.nan, values)
    table.reject_rows(np.abs(values) > _MAX_MAGNITUDE, column, f"{{cell}} is infinite or nearly so; {advice}")
    return values


def coerce_numbers(table: Table, column: Column, decimal: str | None) -> Floats:
    """Parse `column` like `parse_numbers`, but with NaN for invalid cells; all NaN unless most are valid."""
    try:
        return parse_numbers(table, column, decimal, ())
    except ValueError:
        cells = table.cells[column]
        if pa.types.is_temporal(cells.type):
            return np.full(len(cells), np.nan)
        text = normalize_numbers(nullify_missing(cells.cast(pa.string()), ()), decimal).to_pandas()
        values = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        is_valid = np.abs(values) < _MAX_MAGNITUDE
        return np.where(is_valid & (2 * is_valid.sum() > text.count()), values, np.nan)
