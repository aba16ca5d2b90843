"""Reading and changing a scenario's values by dotted key, such as "sensors.gps.noise.1.sd"."""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gmtrack._utils.naming import resolve_name


def parse_value(text: str) -> Any:
    """Return `text` from a command line as a TOML value, or else as a string.

    Examples:
        >>> parse_value("[1, 2.5]"), parse_value("w2")
        ([1, 2.5], 'w2')
    """
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def split_list(text: str | None) -> list[str]:
    """Return the comma-separated items of `text`. A comma inside brackets or braces does not separate.

    Examples:
        >>> split_list("ctd, a:sd=[1,2],")
        ['ctd', 'a:sd=[1,2]']
    """
    items = [""]
    for part in (text or "").split(","):
        is_nested = sum(map(items[-1].count, "[{")) > sum(map(items[-1].count, "]}"))
        items.append(f"{items.pop()},{part}" if is_nested else part)
    return [item.strip() for item in items if item.strip()]


def _resolve_index(node: Any, part: str, key: str) -> str | int:
    """Return the dict key or list index in `node` for `part`, which is one part of the dotted `key`."""
    if isinstance(node, dict):
        return resolve_name(part, node)
    if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
        return int(part)
    container = f"a list, numbered 0 to {len(node) - 1}" if isinstance(node, list) else "a single value"
    raise ValueError(f"{key}: there is no {part!r} in {container}")


def get_value(document: Mapping[str, Any], key: str) -> Any:
    """Return the value in `document` under the dotted `key`."""
    node: Any = document
    for part in key.split("."):
        index = _resolve_index(node, part, key)
        if isinstance(node, dict) and index not in node:
            raise ValueError(f"{key}: there is no {part!r} among {', '.join(node)}")
        node = node[index]
    return node


def set_values(document: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Set `values` by dotted key in `document`, and return it. Tables are created; None removes a key.

    Examples:
        >>> set_values({"motion": {"q": [1, 2]}}, {"motion.q.1": 5, "filter.order": 4})
        {'motion': {'q': [1, 5]}, 'filter': {'order': 4}}
        >>> set_values({"a": {"sd": 1}, "b": {"sd": 2}, "c": {}}, {"*.sd": 5})
        {'a': {'sd': 5}, 'b': {'sd': 5}, 'c': {}}
    """
    for key, value in values.items():
        for *parents, last in reversed(_expand_wildcards(document, key)):  # removal shifts list indices
            node: Any = document
            for part in parents:
                index = _resolve_index(node, part, key)
                node = node.setdefault(index, {}) if isinstance(node, dict) else node[index]
            index = _resolve_index(node, last, key)
            node[index] = to_toml_types(value)
            if value is None:
                del node[index]
    return document


def _expand_wildcards(document: Mapping[str, Any], key: str) -> list[list[str]]:
    """Return the parts of each key in `document` that `key` matches. Without a `*`, that is `key` itself."""
    parts = key.split(".")
    paths = list(_find_matches(document, parts)) if "*" in parts else [parts]
    if not paths:
        raise ValueError(f"{key} matches nothing; a * matches only keys that are in the scenario")
    return paths


def _find_matches(node: Any, parts: list[str]) -> Iterator[list[str]]:
    """Yield each path under `node` that matches `parts`, in which "*" matches any key or index."""
    if not parts:
        yield []
    elif isinstance(node, dict | list):
        children = node if isinstance(node, dict) else {str(i): item for i, item in enumerate(node)}
        for name in children if parts[0] == "*" else {resolve_name(parts[0], children)} & children.keys():
            yield from ([name, *rest] for rest in _find_matches(children[name], parts[1:]))


def to_toml_types(value: Any) -> Any:
    """Return a copy of `value` in which tuples, arrays and numpy scalars are lists and Python numbers."""
    if isinstance(value, Mapping):
        return {key: to_toml_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_toml_types(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
