"""Converting between packed mixtures and packed batches, and rearranging the mixtures of a batch.

`layout` describes both forms. A kernel that changes the sizes of the mixtures updates `bounds` in place, and
returns the new packed array.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel
from gmtrack._jit.memory import allocate_matrix, load, store
from gmtrack._jit.simd import LANE_COUNT, count_lanes, sqrt
from gmtrack._jit.specialization import unrolled
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    ORIGIN,
    copy_columns,
    copy_component,
    extract_columns,
    get_dimension,
    get_entry_row,
    load_lower,
    normalize_span,
)
from gmtrack._kernels.linalg.cholesky import expand_entry, factorize
from gmtrack._utils.arrays import Floats, Ints


@inner
def factorize_into(mixture: Floats, packed: Floats, offset: int) -> None:
    """Write the components of `mixture` into the batch `packed`, from the column `offset` on.

    It may overwrite up to seven further columns.
    """
    d = get_dimension(mixture)
    factors = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    for start in range(0, mixture.shape[1], LANE_COUNT):
        for row in range(MEAN + d):
            store(packed, (row, offset + start), load(mixture, (row, start)))
        load_lower(mixture, start, factors)
        factorize(factors, precisions)
        for i in range(d):
            for j in range(i):
                store(packed, (get_entry_row(d, i, j), offset + start), factors[i, j])
                store(packed, (get_entry_row(d, j, i), offset + start), 0.0)
            store(packed, (get_entry_row(d, i, i), offset + start), factors[i, i])


@kernel
def factorize_covariances(mixture: Floats) -> Floats:
    """Return the components of `mixture` in batch form, with each covariance factorized as Σ = L D Lᵀ."""
    packed = np.empty(mixture.shape)
    factorize_into(mixture, packed, 0)
    return packed


@unrolled
def expand_into(d: int, packed: Floats, offset: int, mixture: Floats) -> None:
    """Fill `mixture` with the components of the batch `packed`, from the column `offset` on."""
    factors = allocate_matrix(d, d)
    for start in range(0, mixture.shape[1], LANE_COUNT):
        for row in range(MEAN + d):
            store(mixture, (row, start), load(packed, (row, offset + start)))
        load_lower(packed, offset + start, factors)
        for i in range(d):
            for j in range(i + 1):
                covariance = expand_entry(factors, i, j)
                store(mixture, (get_entry_row(d, i, j), start), covariance)
                store(mixture, (get_entry_row(d, j, i), start), covariance)


@kernel
def expand_factors(packed: Floats, start: int, stop: int) -> Floats:
    """Return the components `start:stop` of the batch `packed` as a packed mixture."""
    mixture = np.empty((packed.shape[0], stop - start))
    expand_into(get_dimension(packed), packed, start, mixture)
    return mixture


@kernel
def compute_square_roots(packed: Floats) -> Floats:
    """Return the Cholesky factors L √D (d, d, N) of the batch `packed`. A zero pivot gives a zero column."""
    d = get_dimension(packed)
    out = np.empty((d, d, packed.shape[1]))
    for start in range(0, packed.shape[1], LANE_COUNT):
        for j in range(d):
            sd = sqrt(load(packed, (get_entry_row(d, j, j), start)))
            for i in range(d):
                store(out, (i, j, start), sd * load(packed, (get_entry_row(d, i, j), start)))
            store(out, (j, j, start), sd)
    return out


@kernel
def take_mixtures(packed: Floats, bounds: Ints, indices: Ints, new_bounds: Ints) -> Floats:
    """Return the batch of the mixtures at `indices` (C,), and write its bounds to `new_bounds` (C + 1,)."""
    new_bounds[0] = 0
    for c in range(len(indices)):
        new_bounds[c + 1] = new_bounds[c] + bounds[indices[c] + 1] - bounds[indices[c]]
    out = np.empty((packed.shape[0], new_bounds[len(indices)]))
    for c in range(len(indices)):
        copy_columns(packed, bounds[indices[c]], bounds[indices[c] + 1], out, new_bounds[c])
    return out


@kernel
def replace_mixtures(
    packed: Floats, bounds: Ints, indices: Ints, other: Floats, other_bounds: Ints
) -> Floats:
    """Return the batch with the mixtures at the ascending `indices` (C,) replaced by those of `other`."""
    component_count = packed.shape[1] + other.shape[1]
    for c in range(len(indices)):
        component_count -= bounds[indices[c] + 1] - bounds[indices[c]]
    out = np.empty((packed.shape[0], component_count))
    start = c = 0
    for b in range(len(bounds) - 1):
        stop = bounds[b + 1]
        if c < len(indices) and indices[c] == b:
            copy_columns(other, other_bounds[c], other_bounds[c + 1], out, bounds[b])
            bounds[b + 1] = bounds[b] + other_bounds[c + 1] - other_bounds[c]
            c += 1
        else:
            copy_columns(packed, start, stop, out, bounds[b])
            bounds[b + 1] = bounds[b] + stop - start
        start = stop
    return out


@kernel
def add_batches(packed: Floats, bounds: Ints, other: Floats, other_bounds: Ints) -> Floats:
    """Return the batch whose mixture b joins mixture b of `packed` and mixture b of `other`."""
    out = np.empty((packed.shape[0], packed.shape[1] + other.shape[1]))
    for b in range(len(bounds) - 1):
        copy_columns(packed, bounds[b], bounds[b + 1], out, bounds[b] + other_bounds[b])
        copy_columns(other, other_bounds[b], other_bounds[b + 1], out, bounds[b + 1] + other_bounds[b])
    for b in range(len(bounds)):
        bounds[b] += other_bounds[b]
    return out


@kernel
def number_components(packed: Floats) -> Floats:
    """Return a copy of `packed` in which each component's origin is its column index."""
    out = packed.copy()
    for n in range(out.shape[1]):
        out[ORIGIN, n] = n
    return out


@inner
def take_leading(packed: Floats, count: int) -> Floats:
    """Return the first `count` components of `packed`, or `packed` itself if it has no others."""
    return packed if count == packed.shape[1] else extract_columns(packed, 0, count)


@inner
def drop_zero_weights(packed: Floats, bounds: Ints, mask: Ints) -> Floats:
    """Return the batch without the zero-weight components of the mixtures for which `mask` (B,) is nonzero.

    The result is `packed` itself if no weight is zero.
    """
    zero_count = 0
    for start in range(0, packed.shape[1], LANE_COUNT):
        zero_count += count_lanes(load(packed, (LOG_WEIGHT, start)) == -math.inf)
    if zero_count == 0:
        return packed
    out = np.empty(packed.shape)
    start = count = 0
    for b in range(1, len(bounds)):
        for n in range(start, bounds[b]):
            if packed[LOG_WEIGHT, n] > -math.inf or not mask[b - 1]:
                copy_component(packed, n, out, count)
                count += 1
        start = bounds[b]
        bounds[b] = count
    return take_leading(out, count)


@kernel
def normalize_batch(packed: Floats, bounds: Ints) -> Floats:
    """Normalize the weights of each mixture in place, and return the logs of their previous sums (B,)."""
    log_masses = np.empty(len(bounds) - 1)
    for b in range(len(log_masses)):
        log_masses[b] = normalize_span(packed, bounds[b], bounds[b + 1])
    return log_masses
