"""The packed layout: one C-ordered array of 3 + d + d² rows, with a column for each component.

The rows are the log-weight, two labels that a component's children inherit (the motion mode, and the origin
index by which the smoother finds its parent), the mean, and a d × d block. There are two forms:

- In a *packed mixture*, the block is the covariance.
- In a *packed batch*, the block holds the covariance's L D Lᵀ factors (see `linalg.cholesky`), with zeros
  above the diagonal. Mixture b of the batch has the columns `bounds[b]:bounds[b + 1]`.

An argument called `mixture` has the first form. SIMD kernels process `LANE_COUNT` components at a time, from
the column `start` on.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inlined, leaf
from gmtrack._jit.memory import SimdMatrix, load, load_or, store
from gmtrack._jit.simd import LANE_COUNT, arange_lanes, broadcast, max_lanes, maximum, sum_lanes, where
from gmtrack._kernels.linalg.elementary import exp
from gmtrack._utils.arrays import Floats

LOG_WEIGHT, MODE, ORIGIN, MEAN = range(4)


@leaf
def get_dimension(packed: Floats) -> int:
    """Return the dimension d of the components in `packed`."""
    return int(math.sqrt(packed.shape[0] - MEAN))


@leaf
def get_entry_row(d: int, i: int, j: int) -> int:
    """Return the row that holds entry (i, j) of the d × d block."""
    return MEAN + d + i * d + j


@leaf
def load_lower(packed: Floats, start: int, a: SimdMatrix) -> None:
    """Load the lower triangle of the blocks at `start` into `a` (d, d), with the identity past the end."""
    d = a.rows
    for i in range(d):
        for j in range(i):
            a[i, j] = load(packed, (get_entry_row(d, i, j), start))
        a[i, i] = load_or(packed, (get_entry_row(d, i, i), start), 1.0)


@leaf
def copy_component(source: Floats, source_index: int, target: Floats, target_index: int) -> None:
    """Set `target[:, target_index] = source[:, source_index]`."""
    for row in range(source.shape[0]):
        target[np.uint64(row), np.uint64(target_index)] = source[np.uint64(row), np.uint64(source_index)]


@leaf
def copy_columns(source: Floats, start: int, stop: int, target: Floats, target_start: int) -> None:
    """Copy `source[:, start:stop]` to the columns of `target` from `target_start` on.

    It copies entire SIMD vectors, so it may overwrite up to seven further columns of `target`.
    """
    for offset in range(0, stop - start, LANE_COUNT):
        for row in range(source.shape[0]):
            store(target, (row, target_start + offset), load(source, (row, start + offset)))


@inlined
def extract_columns(packed: Floats, start: int, stop: int) -> Floats:
    """Return a copy of `packed[:, start:stop]`."""
    out = np.empty((len(packed), stop - start))
    copy_columns(packed, start, stop, out, 0)
    return out


@leaf
def find_max_log_weight(packed: Floats, start: int, stop: int) -> float:
    """Return the highest log-weight of the components `start:stop` of `packed`."""
    maxima = broadcast(-math.inf)
    for n in range(start, stop, LANE_COUNT):
        maxima = maximum(maxima, where(arange_lanes(n) < stop, load(packed, (LOG_WEIGHT, n)), -math.inf))
    return float(max_lanes(maxima))


@leaf
def normalize_span(packed: Floats, start: int, stop: int) -> float:
    """Normalize the weights of the components `start:stop` in place. Return the log of their previous sum."""
    if stop == start + 1:
        shift = float(packed[LOG_WEIGHT, start])
        packed[LOG_WEIGHT, start] = 0.0 if shift > -math.inf else shift
        return shift
    shift = find_max_log_weight(packed, start, stop)
    if shift == -math.inf:
        return shift
    total = broadcast(0.0)
    for n in range(start, stop, LANE_COUNT):
        total += where(arange_lanes(n) < stop, exp(load(packed, (LOG_WEIGHT, n)) - shift), 0.0)
    log_total = math.log(sum_lanes(total))
    for n in range(start, stop, LANE_COUNT):
        log_weights = load(packed, (LOG_WEIGHT, n))
        # Subtract in two steps: after a far outlier, shift + log_total would round log_total away.
        normalized = (log_weights - shift) - log_total
        store(packed, (LOG_WEIGHT, n), where(arange_lanes(n) < stop, normalized, log_weights))
    return shift + log_total


@leaf
def store_block(array: SimdMatrix, first: int, d: int, packed: Floats, start: int) -> None:
    """Store the factors of the coordinates `first:first + d` in the blocks of `packed` at `start`.

    `array` is as `givens.eliminate_row` leaves it: L is below the diagonal, and D is in the last row.
    """
    for i in range(d):
        for j in range(i):
            store(packed, (get_entry_row(d, i, j), start), array[first + i, first + j])
            store(packed, (get_entry_row(d, j, i), start), 0.0)
        store(packed, (get_entry_row(d, i, i), start), array[array.rows - 1, first + i])
