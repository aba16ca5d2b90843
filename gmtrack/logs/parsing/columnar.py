"""Tables from inputs with typed columns: DataFrames, Parquet files and MATLAB matrices."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy.io import loadmat

from gmtrack.logs.parsing.table import Table, find_column_index, strip_cells
from gmtrack.logs.spec import Column


def read_dataframe(dataframe: Any, name: str, columns: Collection[Column]) -> Table:
    """Return `columns` of `dataframe` as the table `name`. Its index levels count as trailing columns."""
    names = [*map(str, dataframe.columns)]
    levels = [str(level or "index") for level in dataframe.index.names]
    header = names + [level if (names + levels).count(level) == 1 else "" for level in levels]
    cells = {}
    for column, index in _find_column_indices(columns, header, name).items():
        if index < len(names):
            values = dataframe.iloc[:, index]
        else:
            values = dataframe.index.get_level_values(index - len(names)).to_series()
        if values.dtype == object:
            values = values.astype("string")
        cells[column] = _normalize_type(pa.chunked_array(pa.array(values)))
    return Table(name, np.arange(1, len(dataframe) + 1), cells)


def is_parquet(path: Path) -> bool:
    """Return whether the file at `path` starts with Parquet's magic number."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_parquet_header(path: Path) -> list[str]:
    """Return the column names of the Parquet file at `path`."""
    try:
        return list(parquet.read_schema(path).names)
    except pa.ArrowException as error:
        raise ValueError(f"{path}: this Parquet file is corrupt ({error})") from None


def read_parquet(path: Path, columns: Collection[Column]) -> Table:
    """Read only `columns` from the Parquet file at `path`."""
    header = read_parquet_header(path)
    indices = _find_column_indices(columns, header, str(path))
    with parquet.ParquetFile(path) as file:
        data = file.read(sorted({header[index] for index in indices.values()}))
    cells = {column: _normalize_type(data[header[index]]) for column, index in indices.items()}
    return Table(str(path), np.arange(1, len(data) + 1), cells)


def read_matlab(path: Path, variable: str | None, columns: Collection[Column]) -> Table:
    """Read `columns`, which must be numbers, from the matrix `variable` in the MATLAB file at `path`."""
    try:
        variables = {name: value for name, value in loadmat(path).items() if not name.startswith("__")}
    except NotImplementedError:
        raise ValueError(f"{path}: version 7.3 cannot be read; in MATLAB, save it again with -v7") from None
    except Exception as error:  # scipy raises many exception types for a corrupt file
        raise ValueError(f"{path}: this is not a MATLAB file, or it is corrupt ({error})") from None
    if variable not in variables:
        raise ValueError(f"{path}: set variable to the matrix to read, one of: {', '.join(variables)}")
    name = f"{path}, variable {variable}"
    matrix = variables[variable]
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise ValueError(f"{name}: it must be a matrix of real numbers, with a row for each time")
    matrix = matrix.astype(matrix.dtype.newbyteorder("="))
    cells: dict[Column, Any] = {}
    for column in columns:
        if not isinstance(column, int) or not 1 <= column <= matrix.shape[1]:
            raise ValueError(f"{name}: there is no column {column!r}; they go from 1 to {matrix.shape[1]}")
        cells[column] = pa.chunked_array([pa.array(matrix[:, column - 1], from_pandas=True)])
    return Table(name, np.arange(1, len(matrix) + 1), cells)


def _find_column_indices(columns: Collection[Column], header: list[str], location: str) -> dict[Column, int]:
    indices = {column: find_column_index(column, header, location) for column in columns}
    for column, index in indices.items():
        if index >= len(header):
            raise ValueError(f"{location}: there is no column {column}")
    return indices


def _normalize_type(cells: Any) -> Any:
    """Return `cells` unchanged if they are numbers, timestamps or durations, and otherwise as strings."""
    if pa.types.is_nested(cells.type):
        raise ValueError(f"a column has the nested type {cells.type}; put each number in a separate column")
    predicates = (pa.types.is_duration, pa.types.is_timestamp, pa.types.is_integer, pa.types.is_floating)
    is_supported = any(predicate(cells.type) for predicate in predicates)
    return cells if is_supported else strip_cells(cells.cast(pa.string()))
