"""Name matching: one rule for the names that users type, and a looser one for the names in a log."""

import difflib
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any


def normalize_name(name: str) -> str:
    """Return the form of `name` for comparisons: stripped, case-folded, and with "_" for "-"."""
    return name.strip().casefold().replace("-", "_")


def normalize_column_name(name: object) -> str:
    """Return the form of a log's column `name` or row label for comparisons.

    It is looser than `normalize_name`, because other programs write these names. A header may follow a
    comment character or a byte order mark, have spaces for "_", or use either code point for "µ". "-" is
    retained, since it may be a sign.
    """
    lowercase = unicodedata.normalize("NFKC", str(name)).casefold()
    return " ".join(lowercase.lstrip("#% \t\ufeff").replace("_", " ").split())


def resolve_name(name: str, choices: Iterable[str]) -> str:
    """Return the entry of `choices` that matches `name` under `normalize_name`, or `name` if none does."""
    names = list(choices)
    matches = (choice for choice in names if normalize_name(choice) == normalize_name(name))
    return name if name in names else next(matches, name)


def resolve_keys(table: Mapping[str, Any] | list[tuple[str, Any]], choices: Iterable[str]) -> dict[str, Any]:
    """Return `table`, a mapping or its items, with each key replaced by any matching entry of `choices`."""
    names = list(choices)
    result: dict[str, Any] = {}
    for key, value in table if isinstance(table, list) else table.items():
        name = resolve_name(key, names)
        if name in result:
            raise ValueError(f"the key {name!r} is given twice")
        result[name] = value
    return result


def resolve_choice(kind: str, name: object, choices: Iterable[str]) -> str:
    """Return the entry of `choices` that matches `name`, or raise a ValueError: "unknown {kind} ..."."""
    names = list(choices)
    resolved = resolve_name(str(name), names)
    if resolved in names:
        return resolved
    suggestions = difflib.get_close_matches(normalize_name(str(name)), names, n=1)
    hint = f" (did you mean {suggestions[0]!r}?)" if suggestions else ""
    raise ValueError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(names) or 'nothing'}")
