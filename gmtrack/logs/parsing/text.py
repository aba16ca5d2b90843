"""Tables from delimited text, which is read in chunks so that only the columns in use stay in memory."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmtrack._utils.arrays import Ints
from gmtrack.logs.parsing.layout import SPREADSHEET_ERROR_PATTERN, Layout, detect_layout
from gmtrack.logs.parsing.table import Table, match_cells, strip_cells, to_mask
from gmtrack.logs.spec import Column, Source

_HEAD_LINE_COUNT = 200
_CHUNK_SIZE = 1 << 20  # characters
_UNSUPPORTED_FORMATS = {  # a pattern for the start of the file: its description
    r"(?s)\s*<(\?xml.*<)?gpx": "GPX, which gpxpy reads",
    r"\s*<(\?xml|kml)": "XML, which pandas.read_xml reads",
    r'\s*(\[\s*)?\{\s*"': "JSON, which pandas.read_json reads",
    r"(.*\n)?[$!][A-Z]{5},.*\*[0-9A-F]{2}\n": "NMEA, which pynmea2 reads",
    r"PK\x03\x04": "a workbook, which pandas.read_excel reads, or a ZIP archive",
    r"#ROSBAG|.MCAP": "a ROS bag, which rosbags reads",
    r"ULog\x01": "a PX4 ULog, which pyulog reads",
    r".*\x00": "binary, or text that needs the setting encoding",
}


def _open_text(path: Path, encoding: str | None) -> TextIO:
    """Open `path`, which may be compressed. An undecodable byte becomes U+FFFD, never a digit."""
    with pa.input_stream(path) as stream:
        encoding = encoding or json.detect_encoding(stream.read(4))
    return io.TextIOWrapper(pa.input_stream(path), encoding, errors="replace")


def read_head(path: Path, source: Source) -> list[str]:
    """Return the first lines of `path` after `source.skip_rows`. Reject an empty file or another format."""
    with _open_text(path, source.encoding) as file:
        head = list(islice(file, source.skip_rows, source.skip_rows + _HEAD_LINE_COUNT))
    if not "".join(head).strip():
        raise ValueError(f"{path}: the file is empty")
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        is_labeled_nmea = "NMEA" in description and source.sensor_column is not None  # valid as a long file
        if re.match(pattern, "".join(head)) and not is_labeled_nmea:
            raise ValueError(
                f"{path}: this is not a table of text or Parquet, but {description}; convert it to a "
                "DataFrame, and pass that to gmtrack.read_log or save it as CSV"
            )
    return head


def read_text(path: Path, source: Source, columns: list[Column], time_columns: Collection[Column]) -> Table:
    """Read `columns` from `path` with the settings in `source`. The `time_columns` locate the data."""
    layout = detect_layout(read_head(path, source), source, columns, time_columns, str(path))
    chunks = []
    unterminated_row = None
    with _open_text(path, source.encoding) as file:
        first_row = 1 + sum(1 for _ in islice(file, source.skip_rows + layout.data_start))
        for rows, records, is_terminated in _read_chunks(file, layout.separator, first_row, path):
            chunks.append(_extract_data(rows, records, layout))
            unterminated_row = None if is_terminated else int(rows[-1])
    if not chunks:
        raise ValueError(f"{path}: there are no rows of data")
    row_numbers, field_counts, cells = zip(*chunks, strict=True)
    skipped = ", ".join(map(str, layout.skipped_rows[:5])) + ", ..." * (len(layout.skipped_rows) > 5)
    return Table(
        name=str(path),
        row_numbers=np.concatenate(row_numbers),
        cells={column: pa.chunked_array([chunk[column] for chunk in cells]) for column in columns},
        field_counts=np.concatenate(field_counts),
        header_field_count=None if layout.header is None else len(layout.header),
        separator=layout.separator,
        column_indices=layout.column_indices,
        unterminated_row=unterminated_row,
        notes=(f"{path.name}: passed over the text in row {skipped}",) if skipped else (),
    )


def _read_chunks(file: TextIO, separator: str, row: int, path: Path) -> Iterator[tuple[Ints, Any, bool]]:
    """Yield each chunk's row numbers, starting at `row`, its records, and whether it ends in a newline.

    The records are an Arrow array with a list of cells for each row.
    """
    while text := file.read(_CHUNK_SIZE) + file.readline():
        lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
        if '"' in text and _has_redundant_quotes(lines, separator):
            lines = pc.replace_substring(lines, '"', "")
        elif '"' in text:  # Arrow's CSV reader supports quotes too, but not rows of different lengths
            bounds, records = _split_quoted_lines(lines.to_pylist(), file, separator, row, path)
            yield bounds[:-1], records, text.endswith("\n")
            row = int(bounds[-1])
            continue
        if separator == " ":
            records = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            records = pc.split_pattern(lines, separator)
        yield np.arange(row, row + len(lines)), records, text.endswith("\n")
        row += len(lines)


def _has_redundant_quotes(lines: Any, separator: str) -> bool:
    """Return whether every pair of quotes in `lines` encloses an entire cell that contains no `separator`."""
    escaped = f"\\x{{{ord(separator):x}}}"
    cell = f'("[^"{escaped}]*"|[^"{escaped}]*)'
    return separator != " " and bool(match_cells(lines, f"^{cell}({escaped}{cell})*$").all())


def _split_quoted_lines(
    lines: list[str], file: TextIO, separator: str, row: int, path: Path
) -> tuple[Ints, Any]:
    """Parse `lines`, which start at line number `row`, as CSV. The last record may continue in `file`.

    Returns:
        The line number (n + 1,) at which each record starts and after the last, and the n records.
    """
    normalized = (" ".join(line.split()) if separator == " " else line + "\n" for line in lines)
    reader = csv.reader(chain(normalized, file), delimiter=separator, skipinitialspace=True, strict=True)
    bounds = [row]
    records = []
    try:
        while reader.line_num < len(lines):
            records.append(next(reader))
            bounds.append(row + reader.line_num)
    except csv.Error as error:
        raise ValueError(f"{path}, row {bounds[-1]}: a quotation mark is misplaced ({error})") from None
    return np.array(bounds), pa.array(records, pa.list_(pa.string()))


def _extract_data(row_numbers: Ints, records: Any, layout: Layout) -> tuple[Ints, Ints, dict[Column, Any]]:
    """Return the row numbers, field counts and cells in use of the `records` that contain data."""
    offsets = np.asarray(records.offsets, dtype=np.int64)
    counts = np.diff(offsets)

    def get_field(index: int) -> Any:
        return strip_cells(records.values.take(pa.array(offsets[:-1] + index, mask=counts <= index)))

    cells = {column: get_field(index) for column, index in layout.column_indices.items()}
    is_data = np.any([to_mask(values.is_valid()) for values in cells.values()], axis=0)
    first_field = get_field(0)
    if (starts_with_hash := to_mask(pc.starts_with(first_field, "#"))).any():
        is_data &= ~starts_with_hash | match_cells(first_field, SPREADSHEET_ERROR_PATTERN)
    if layout.header is not None:
        width = len(layout.header)
        if (counts > width).any():  # a trailing separator adds no field
            counts = np.where(to_mask(get_field(width).is_null()), np.minimum(counts, width), counts)
        named = [(column, i) for column, i in layout.column_indices.items() if isinstance(column, str)]
        is_header = [to_mask(pc.equal(cells[column], layout.header[i].strip())) for column, i in named]
        is_data &= ~np.all(is_header, axis=0)  # concatenated files repeat the header
    data = {column: values.filter(is_data) for column, values in cells.items()}
    return row_numbers[is_data], counts[is_data], data


def check_field_counts(table: Table, has_labels: bool) -> None:
    """Reject a row of `table`, which has one source's rows, if its cells may be in the wrong columns.

    If `has_labels`, the file has several kinds of row, so a row may have fewer fields than the header.
    """
    counts = table.field_counts
    if counts is None or not len(counts):
        return
    width = table.header_field_count
    advice = "a value that contains the separator must be in quotes, and a missing one written as NaN"
    if width is not None:
        is_invalid = counts != width if table.separator == " " and not has_labels else counts > width
        if is_invalid.any():
            message = f"{counts[is_invalid][0]} fields under a header of {width}; {advice}"
            message += "; if the time spans two fields, give all columns by number, as in time = [1, 2]"
            raise table.create_error(int(is_invalid.argmax()), None, message)
    if width is None or table.separator == " ":
        modal_count = np.bincount(counts).argmax()
        if (is_invalid := counts != modal_count).any():
            message = f"{counts[is_invalid][0]} fields where rows like it have {modal_count}; {advice}"
            message += "; for several kinds of row, set sensor_column"
            raise table.create_error(int(is_invalid.argmax()), None, message)
    for column in table.cells:
        table.reject_rows(counts <= table.column_indices[column], column, "the row ends before this column")
    if table.row_numbers[-1] == table.unterminated_row and len(counts) > 1 and counts[-1] < counts[:-1].min():
        message = f"the last row has only {counts[-1]} fields, so it seems to be truncated; remove it"
        raise table.create_error(-1, None, message)
