"""Validation of users' arguments.

Each function returns a converted copy of its first argument, or raises a ValueError that starts with `name`.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from gmtrack._utils.arrays import Floats

_FLOAT = np.dtype(np.float64)


def validate_real_array(value: Any, name: str) -> Floats:
    """Return a C-ordered float64 copy of `value`, which need not be finite. Masked entries become NaN."""
    if type(value) is np.ndarray and value.dtype is _FLOAT:  # this runs for every measurement
        return value.copy()
    try:
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        array = np.array(value, order="C")
        if array.dtype.kind in "cmM":
            raise TypeError(f"got {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers in a regular array: {error}") from None


def validate_finite_array(value: Any, name: str) -> Floats:
    """Return a C-ordered float64 copy of `value`, all of whose entries must be finite."""
    array = validate_real_array(value, name)
    if np.count_nonzero(np.isfinite(array)) < array.size:  # twice as fast as `all`
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}")
    return array


def validate_vector(value: Any, name: str) -> Floats:
    """Return `value`, a finite scalar, row or column, as an array (n,)."""
    array = validate_finite_array(value, name)
    if array.size == 0 or array.size != max(array.shape, default=1):
        raise ValueError(f"{name} must be a vector, got shape {array.shape}")
    return array.reshape(-1)


def validate_matrix(value: Any, name: str) -> Floats:
    """Return `value` as a finite, non-empty 2-D array. A vector becomes one row."""
    array = np.atleast_2d(validate_finite_array(value, name))
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must be a matrix, got shape {array.shape}")
    return array


def validate_number(value: Any, name: str, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """Return `value` as a finite float from `minimum` to `maximum`, inclusive."""
    if isinstance(value, np.datetime64 | np.timedelta64):  # float() would give a count of unknown units
        raise ValueError(
            f'{name} must be a number, not {value!r}; divide a difference by np.timedelta64(1, "s")'
        )
    try:
        result = float(value)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a number, not {value!r}") from None
    if not math.isfinite(result):
        raise ValueError(f"{name} must be finite, not {value!r}")
    if not minimum <= result <= maximum:
        limits = f"at least {minimum:g}" if maximum == math.inf else f"between {minimum:g} and {maximum:g}"
        raise ValueError(f"{name} must be {limits}, not {value!r}")
    return result


def validate_positive(value: Any, name: str) -> float:
    """Return `value` as a finite float above zero."""
    result = validate_number(value, name)
    if result <= 0.0:
        raise ValueError(f"{name} must be positive, not {value!r}")
    return result


def validate_integer(value: Any, name: str, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`. Booleans and floats are rejected."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return operator.index(value)


def validate_indices(values: int | Iterable[int], name: str, dim: int) -> tuple[int, ...]:
    """Return `values`, an integer or several, as a tuple of distinct indices below `dim`."""
    values = values if isinstance(values, Iterable) else [values]
    result = tuple(validate_integer(value, name, 0) for value in values)
    if len(set(result)) != len(result) or any(index >= dim for index in result):
        raise ValueError(f"{name} must be distinct indices below {dim}, not {result}")
    return result


def validate_nonnegative_vector(values: Any, name: str) -> Floats:
    """Return `values` as a vector with no negative entry."""
    result = validate_vector(values, name)
    if result.min() < 0.0:
        raise ValueError(f"{name} must not be negative, got {result.min():g}")
    return result


def validate_probabilities(values: Any, name: str) -> Floats:
    """Return `values`, which must be non-negative and not all zero, as a vector that sums to one."""
    result = validate_nonnegative_vector(values, name)
    if result.max() == 0.0:
        raise ValueError(f"{name} must not all be zero")
    result /= result.max()
    return result / math.fsum(result.tolist())  # an exact sum does not depend on the order


def validate_seed(seed: Any) -> int:
    """Return `seed` as a non-negative integer. One is drawn from a numpy `Generator`, which advances it."""
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise ValueError(f"seed must be an integer of at least 0 or a numpy Generator, not {seed!r}")
    return operator.index(seed)
