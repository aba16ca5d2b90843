"""Writing files atomically, without overwriting inputs or injecting spreadsheet formulas."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gmtrack._utils.files import write_atomically

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Raise a ValueError if any of `outputs` is the same file as one of `inputs`."""
    sources = [path for path in inputs if path is not None and path.exists()]
    for output in outputs:
        if output.exists() and any(output.samefile(source) for source in sources):
            raise ValueError(f"{output} is an input and would be replaced; choose another --out")


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` to `path` atomically, as strict JSON: numbers that are not finite become null."""
    write_text(path, json.dumps(_replace_nonfinite(content), indent=2, ensure_ascii=False) + "\n")


def _replace_nonfinite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _replace_nonfinite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_nonfinite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_csv(path: Path, frame: pd.DataFrame, chunks: Iterable[pd.DataFrame] = ()) -> None:
    """Write `frame` and any `chunks` of further rows to `path`, atomically and at full precision.

    Text that a spreadsheet would evaluate gets a leading '.
    """
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        for index, part in enumerate(itertools.chain([frame], chunks)):
            options = pyarrow.csv.WriteOptions(include_header=index == 0)
            pyarrow.csv.write_csv(_to_escaped_table(part), file, options)


def _to_escaped_table(frame: pd.DataFrame) -> pa.Table:
    frame = frame.rename(columns=_escape_formula)
    for name in frame.select_dtypes(include=["object", "string"]):
        frame[name] = frame[name].map(_escape_formula, na_action="ignore")
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return pa.table([_format_zoned_times(column) for column in table.columns], table.column_names)


def _format_zoned_times(column: Any) -> Any:
    """Return a `column` of zoned times as UTC text: Arrow needs a zone database that Windows may lack."""
    if not getattr(column.type, "tz", None):
        return column
    in_utc = column.cast(pa.timestamp(column.type.unit))
    return pc.binary_join_element_wise(in_utc.cast(pa.string()), "Z", "")


def _escape_formula(cell: Any) -> str:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else str(cell)


def sanitize_filename(name: str) -> str:
    """Return a user's `name` as a single, safe path component."""
    return re.sub(r"[^\w.-]+", "_", name).strip(".") or "_"
