"""Format variants of a text file give the same rows as the clean file, or are rejected with the cause."""

import gzip

import pytest

from gmtrack.logs import read_log
from gmtrack.logs.parsing import text

CLEAN = "time,x,y\n0.5,1234.5,-2.25\n1,3,4\n2.5,5.125,6\n"
ROWS = [(0.5, "gps", [1234.5, -2.25]), (1.0, "gps", [3, 4]), (2.5, "gps", [5.125, 6])]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

VARIANTS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "windows text in another column": CLEAN.replace("\n", ",°\n").encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": CLEAN.replace(",", "   ").replace("\n", " \n "),
    "numpy's header": "# " + CLEAN.replace(",", " "),
    "decimal commas": EUROPEAN,
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "decimal commas in quotes": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "all in quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\xa0234"),
    "minus sign": CLEAN.replace("-", "−"),
    "plus sign": CLEAN.replace(",3", ",+3"),
    "uppercase": CLEAN.upper(),
    "padding": CLEAN.replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Run 3 of 2024, car 7\n\n" + CLEAN,
    "title with an unbalanced quote": '"Run 3\n' + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "units row": f"{HEADER}\ns,m,m\n{BODY}",
    "comments": CLEAN.replace("\n1,", "\n# 0.7,8,9\n1,"),
    "separator at the end": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "unsorted": "\n".join([HEADER, *BODY.split()[::-1]]),
    "concatenated with itself": CLEAN + CLEAN,
    "line break in a note": CLEAN.replace("\n", ',"a,\nb"\n').replace('"a,\nb"', "note", 1),
}


@pytest.mark.parametrize("chunk_size", [1, 1 << 20])
@pytest.mark.parametrize("name", VARIANTS)
def test_format_variant_gives_equal_rows(read_content, list_rows, monkeypatch, name, chunk_size):
    monkeypatch.setattr(text, "_CHUNK_SIZE", chunk_size)
    assert list_rows(read_content(VARIANTS[name])) == ROWS


@pytest.mark.parametrize("content", [BODY, "Run 3\n" + BODY, CLEAN, BODY.replace(",", " "), EUROPEAN])
def test_columns_are_read_by_number_with_or_without_header(read_content, list_rows, content):
    assert list_rows(read_content(content, time=1, sensors={"gps": [2, 3]})) == ROWS


def test_compressed_file_is_read(tmp_path, list_rows):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert list_rows(read_log(tmp_path / "log.csv.gz", sensors={"gps": ["x", "y"]})) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "log.csv: the file is empty"),
        (HEADER, "no rows of data"),
        (b"PK\x03\x04\x14\x00\x06\x00", "not a table of text or Parquet, but a workbook"),
        ("time,x\n1,2\n", "row 1: there is no column 'y'; the columns are 'time', 'x'"),
        ("time,x,y,y\n1,2,3,4\n", "columns 3 and 4 are both called 'y'"),
        (CLEAN + "\n3,oops,1\n", "log.csv, row 6, column 'x': 'oops' is not a number"),
        (f"{HEADER}\n0,oops,oops\n{BODY}", "row 2, column 'x': 'oops'"),
        (CLEAN + "3,1,-inf\n", "row 5, column 'y': '-inf' is infinite"),
        (CLEAN + "Total,1,2\n", "row 5, column 'time': 'Total' is not a time"),
        (f"{HEADER}\n#DIV/0!,1,2\n{BODY}", "row 2, column 'time'"),
        (CLEAN + "#REF!,1,2\n", "row 5, column 'time'"),
        (CLEAN + ",1,2\n", "row 5, column 'time': the measurement has no time"),
        (CLEAN + "3,1", "row 5, column 'y': the row ends before this column"),
        ("time,x,y,z\n1,2,3.25,4\n2,2,3.2", "row 3: .* truncated"),
        (CLEAN + "3,1,5,2,5\n", "row 5: 5 fields under a header of 3"),
        (CLEAN + '3,"1,2\n4,1,2\n', "row 5: a quotation mark"),
        ("time x y z\n1 2 3 4\n2 3 4\n", "row 3: 3 fields under a header of 4"),
        ("0,1,2\n" + CLEAN, "row 1: this looks like data"),
        ("time;x;y\n1;1,234;2\n", "row 2, column 'x': the comma in '1,234' .* set decimal"),
        ("time;x;y\n1;1,5;2.125\n", "row 2, column 'x': .* set decimal"),
    ],
)
def test_invalid_file_is_rejected_with_location_and_cause(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content)


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_decimal_setting_resolves_ambiguous_comma(read_content, list_rows, decimal, value):
    assert list_rows(read_content("time;x;y\n1;1,234;2\n", decimal=decimal)) == [(1, "gps", [value, 2])]


def test_missing_values_give_partial_z_or_prediction_rows(read_content, list_rows):
    log = read_content("time,x,y\n0,,\n1,1,N/A\n2,,nan\n3,-999,void\n4,NULL,2\n", missing=[-999, "void"])
    assert list_rows(log) == [(1, "gps", [1, None]), (2, None, None), (3, None, None), (4, "gps", [None, 2])]


def test_only_rows_equal_in_time_and_value_are_dropped_by_default(read_content):
    content = "time,x,y\n1,1,1\n1,2,2\n1,1,1\n2,2,2\n3,3,3\n"
    assert read_content(content).notes == ("gps: dropped 1 repeated row(s)",)
    assert [len(read_content(content, duplicates=rule)) for rule in ("keep", "drop", "held")] == [5, 4, 3]
