"""The points of a sweep."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from gmtrack._utils.naming import normalize_name
from gmtrack.scenario.document import to_toml_types

MAX_CASES = 100
_METHOD_KEYS = ("filter.reducer", "filter.order", "filter.fusion", "filter.method")

type Sweep = Mapping[str | tuple[str, ...], Iterable[Any]] | Mapping[str, Iterable[Any]]
"""Values by dotted key. Keys in a tuple, or joined by commas, change together: each point is a list."""


def expand_sweep(sweep: Sweep) -> list[dict[str, Any]]:
    """Return the values by key at each point of `sweep`, whose entries are crossed.

    Examples:
        >>> expand_sweep({("motion.q", "prior.sd"): [(1, 2), (3, 4)]})
        [{'motion.q': 1, 'prior.sd': 2}, {'motion.q': 3, 'prior.sd': 4}]
    """
    axes = [_expand_axis(keys, values) for keys, values in sweep.items()]
    size = math.prod(map(len, axes))
    if size > MAX_CASES:
        raise ValueError(f"a sweep has at most {MAX_CASES} points, and this one has {size:,} or more")
    keys = [normalize_name(key) for axis in axes for key in axis[0]]
    if duplicates := {key for key in keys if keys.count(key) > 1}:
        raise ValueError(f"{min(duplicates)} is swept twice")
    return [dict(pair for part in point for pair in part.items()) for point in itertools.product(*axes)]


def _expand_axis(axis_keys: str | tuple[str, ...], values: Iterable[Any]) -> list[dict[str, Any]]:
    keys = [key.strip() for key in (axis_keys.split(",") if isinstance(axis_keys, str) else axis_keys)]
    name = ", ".join(keys)
    for key in keys:
        if "." not in key or normalize_name(key) in _METHOD_KEYS:
            raise ValueError(
                f"{key} cannot be swept: give a key such as motion.q, and pass methods separately"
            )
    is_iterable = isinstance(values, Iterable) and not isinstance(values, str)
    points = to_toml_types(list(itertools.islice(values, MAX_CASES + 1))) if is_iterable else []
    if not points or len(set(map(repr, points))) < len(points):
        raise ValueError(f"the sweep of {name} needs a list of different values")
    if isinstance(axis_keys, str) and len(keys) == 1:
        return [{name: point} for point in points]
    has_value_lists = all(isinstance(point, list) and len(point) == len(keys) for point in points)
    if len(set(keys)) < len(keys) or not has_value_lists:
        raise ValueError(f"the sweep of {name} needs distinct keys, each point a list of {len(keys)} values")
    return [dict(zip(keys, point, strict=True)) for point in points]
