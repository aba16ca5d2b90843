"""Detection of the separator, the header and the first data row from the first lines of a text file."""

import csv
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gmtrack._utils.naming import normalize_column_name
from gmtrack.logs.parsing.table import find_column_index
from gmtrack.logs.spec import Column, Source

SPREADSHEET_ERROR_PATTERN = r"^#(N/A|[A-Z/0]+[!?])"  # starts with "#", but is not a comment
DATE_PATTERN = r"\d{1,4}[-/.](\d\d?|[a-z]{3})[-/.]\d{1,4}"
TIME_PATTERN = r"\d\d?:\d\d(:\d\d)?([.,]\d+)?\s?(z|utc|[ap]\.?m\.?|[-+]\d\d:?\d*)?"
_NUMBER_PATTERN = r"[-+−]?[.,]?\d[\d.,\xa0\u202f]*(e[-+]?\d+)?"
_VALUE_REGEX = re.compile(f"(?i){_NUMBER_PATTERN}|{DATE_PATTERN}([t ]{TIME_PATTERN})?|{TIME_PATTERN}")


@dataclass(frozen=True)
class Layout:
    """The structure of a text file.

    Attributes:
        data_start: The number of lines between `skip_rows` and the data.
        column_indices: The 0-based index of each column in use.
        skipped_rows: The line numbers of the non-empty lines before the data, other than the header.
    """

    separator: str
    header: list[str] | None
    data_start: int
    column_indices: dict[Column, int]
    skipped_rows: list[int]


def is_value(cell: str) -> bool:
    """Return whether `cell` has the form of a number, a date or a time."""
    return _VALUE_REGEX.fullmatch(cell.strip()) is not None


def _split_line(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line.rstrip("\n")
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def split_head(head: Sequence[str], separator: str) -> list[list[str]]:
    """Return the cells of each line in `head`, without a comment prefix, since the header may have one."""
    return [_split_line(re.sub(r"^[#%] +", "", line), separator) for line in head]


def detect_separator(head: Sequence[str]) -> str:
    """Return the separator that leaves the most digits of `head` in cells that are a number or a time."""

    def compute_score(separator: str) -> float:
        rows = [row for line in head if len(row := _split_line(line, separator)) > 1]
        digit_count = sum(sum(map(str.isdigit, cell)) for row in rows for cell in row if is_value(cell))
        # Spaces are penalized, since they also separate words.
        return digit_count * (0.75 if separator == " " else 1) + len(rows) / 1e6

    return max("\t;|, ", key=compute_score)


def detect_layout(
    head: list[str], source: Source, columns: Collection[Column], time_columns: Collection[Column], name: str
) -> Layout:
    """Return the layout of a text file.

    Args:
        head: Its first lines after `source.skip_rows`.
        source: The settings. If `source.separator` is None, the separator is detected.
        columns: The columns that will be read.
        time_columns: Those of `columns` that contain timestamps.
        name: The file, for messages.

    Raises:
        ValueError: If there is data above the header.
    """
    first_row = source.skip_rows + 1
    separator = source.separator or detect_separator(head)
    rows = split_head(head, separator)
    header_index = _find_header_index(rows, columns)
    header = None if header_index is None else rows[header_index]
    location = f"{name}, row {first_row + (header_index or 0)}"
    indices = {column: find_column_index(column, header or [], location) for column in columns}

    def count_values(i: int, subset: Collection[Column]) -> int:
        is_comment = head[i].startswith("#") and not re.match(SPREADSHEET_ERROR_PATTERN, head[i])
        row = [] if is_comment else rows[i]
        return sum(is_value(row[j]) for j in {indices[column] for column in subset} if j < len(row))

    for i in range(header_index or 0):
        if count_values(i, time_columns) and count_values(i, columns) > 1:
            raise ValueError(
                f"{name}, row {first_row + i}: this looks like data, but is above the header; "
                "move it, or skip it with skip_rows"
            )
    body = range(0 if header_index is None else header_index + 1, len(rows))
    data_indices = (i for i in body if count_values(i, time_columns) or count_values(i, columns) > 1)
    start = next(data_indices, body.start)
    if header is not None and start > body.start:  # only a row of units may follow the header
        start = body.start if count_values(body.start, columns) else body.start + 1
    skipped_rows = [first_row + i for i in range(start) if i != header_index and "".join(rows[i]).strip()]
    return Layout(separator, header, start, indices, skipped_rows)


def _find_header_index(rows: Sequence[list[str]], columns: Collection[Column]) -> int | None:
    """Return the index of the row with the most names in `columns`, or None if `columns` are all numbers."""
    names = {normalize_column_name(column) for column in columns if isinstance(column, str)}

    def compute_score(index: int) -> tuple[int, int]:
        text_count = sum(1 for cell in rows[index] if cell.strip() and not is_value(cell))
        return len(names.intersection(map(normalize_column_name, rows[index]))), text_count

    return max(range(len(rows)), key=compute_score) if names else None
