"""Assignment of a table's rows to sources, by the `label`, `select` and `exclude` settings."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmtrack._utils.arrays import Bools
from gmtrack._utils.naming import normalize_column_name
from gmtrack.logs.parsing.table import Table, to_mask
from gmtrack.logs.spec import Label, NamedSource, Source


def assign_rows(table: Table, sources: Sequence[NamedSource], ignore: Sequence[Label]) -> list[Bools]:
    """Return a mask (n,) of the rows of `table` for each of `sources`.

    Raises:
        ValueError: If a selected row has a label that no source has and that is not in `ignore`.
    """
    _check_distinct_sources(table, sources)
    labels = [source.label or (name,) for name, source in sources]
    masks = [_select_rows(table, source) for _, source in sources]
    for column in {source.sensor_column for _, source in sources if source.sensor_column is not None}:
        indices = [index for index, (_, source) in enumerate(sources) if source.sensor_column == column]
        selected = table.select_rows(np.any([masks[index] for index in indices], axis=0), [column])
        cells = selected.cells[column]
        selected.reject_rows(cells.is_null(), column, "the row has no sensor label")
        known_labels = [label for index in indices for label in labels[index]]
        names = ", ".join(map(repr, dict.fromkeys(known_labels)))
        message = f"unknown sensor {{cell}}; the known ones are {names}; list others under ignore"
        selected.reject_rows(~match_labels(cells, [*known_labels, *ignore]), column, message)
        for index in indices:
            masks[index] &= match_labels(table.cells[column], labels[index])
    return masks


def _select_rows(table: Table, source: Source) -> Bools:
    """Return a mask (n,) of the rows that match `source.select` and do not match `source.exclude`."""
    mask = np.ones(len(table.row_numbers), np.bool_)
    for column, labels in source.select.items():
        mask &= match_labels(table.cells[column], labels)
        if not mask.any():
            values = ", ".join(map(repr, pc.unique(table.cells[column]).drop_null()[:10].to_pylist()))
            raise ValueError(f"{table.name}, column {column!r}: select leaves no row; its values: {values}")
    for column, labels in source.exclude.items():
        mask &= ~match_labels(table.cells[column], labels)
    return mask


def match_labels(cells: Any, labels: Sequence[Label]) -> Bools:
    """Return a mask (n,) of the `cells` that equal one of `labels`. A number matches in any notation."""
    cells = cells.cast(pa.string())
    texts = set(map(_normalize_label, labels))
    numbers = {_parse_number(label) for label in labels if not isinstance(label, str)} - {None}
    distinct = pc.unique(cells).drop_null().to_pylist()
    matches = [cell for cell in distinct if _normalize_label(cell) in texts or _parse_number(cell) in numbers]
    return to_mask(pc.is_in(cells, pa.array(matches, pa.string())))


def canonicalize_labels(cells: Any) -> list[str]:
    """Return `cells` as strings, with all variants of a label ("7", "7.0") replaced by the shortest."""
    texts = cells.cast(pa.string()).fill_null("").to_pylist()
    shortest: dict[Decimal | str, str] = {}
    canonical = {}
    for text in sorted(set(texts), key=lambda text: (len(text), text)):
        label = _normalize_label(text)
        number = _parse_number(label)
        canonical[text] = shortest.setdefault(label if number is None else number, text.strip())
    return [canonical[text] for text in texts]


def _normalize_label(label: Label) -> str:
    """Return `label` without spreadsheet formatting, which may write 7000000 as 7000000.0 or 7,000,000."""
    text = re.sub(r"^(\d+)[.,]0*$", r"\1", normalize_column_name(label))
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}([., ])\d{3}(\1\d{3})+", text)
    return re.sub(r"\D", "", text) if is_grouped else text


def _parse_number(label: Label) -> Decimal | None:
    """Return `label` as an exact number, or None. As floats, two long serial numbers could compare equal."""
    text = str(label).replace("−", "-").replace(",", ".")
    return Decimal(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]\d{1,3})?", text) else None


def _check_distinct_sources(table: Table, sources: Sequence[NamedSource]) -> None:
    """Reject a source without a `sensor_column` that has a label, or reads the same cells as another."""
    seen: dict[str, str] = {}
    for name, source in sources:
        if source.sensor_column is not None:
            continue
        if source.label:
            raise ValueError(f"{table.name}: {name!r} has a label, so set sensor_column to the label column")
        first_name = seen.setdefault(repr([source.get_columns(), source.select, source.exclude]), name)
        if first_name != name:
            raise ValueError(
                f"{table.name}: {first_name!r} and {name!r} would read the same cells; "
                "set sensor_column to the column that distinguishes their rows"
            )
