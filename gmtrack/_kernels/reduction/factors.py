"""Merging components as LDLᵀ factors, which keep small variances that a covariance loses to rounding."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import (
    SimdMatrix,
    allocate_floats,
    allocate_ints,
    allocate_matrix,
    gather,
    load,
    load_or,
)
from gmtrack._jit.simd import LANE_COUNT, SimdVector, broadcast, max_lanes, where
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    copy_component,
    get_dimension,
    get_entry_row,
    store_block,
)
from gmtrack._kernels.linalg.givens import eliminate_row
from gmtrack._utils.arrays import Floats, Ints


@kernel
def merge_factors(packed: Floats, labels: Ints, cluster_count: int) -> Floats:
    """Return one factored component for each of `cluster_count` non-empty clusters, given `labels` (N,).

    `packed` holds factors, as a batch does. With πₙ the fractions of a cluster's weight and δₙ = μₙ − μ̃, its
    covariance is W diag(w) Wᵀ for the columns W = [Lₙ δₙ ...] and the weights w = (πₙDₙ, πₙ, ...). It has the
    `MODE` and `ORIGIN` of its heaviest component.
    """
    d = get_dimension(packed)
    out = np.empty((len(packed), cluster_count))
    # Row 0 holds each component's fraction of its cluster's weight; row 1, the next index there, or −1.
    links = allocate_floats((2, len(labels)))
    heads = allocate_ints(cluster_count)
    _link_clusters(packed, labels, heads, links, out)
    array = allocate_matrix(d + 1, 2 * d + 1)
    for start in range(0, cluster_count, LANE_COUNT):
        for i in range(d + 1):
            for j in range(d):
                array[i, j] = 0.0
        indices = load_or(heads, start, -1.0)
        while max_lanes(indices) >= 0.0:
            indices = _add_next_components(packed, links, indices, out, start, array)
        store_block(array, 0, d, out, start)
    return out


@leaf
def _link_clusters(packed: Floats, labels: Ints, heads: Ints, links: Floats, out: Floats) -> None:
    """Build a linked list of each cluster in `heads` and `links`, and set its weight and mean in `out`."""
    heads[:] = -1
    for n in range(len(labels)):
        m = labels[n]
        if heads[m] < 0 or packed[LOG_WEIGHT, n] > out[LOG_WEIGHT, m]:
            copy_component(packed, n, out, m)
        links[1, n] = heads[m]
        heads[m] = n
    for m in range(len(heads)):
        total = 0.0
        n = heads[m]
        while n >= 0:
            links[0, n] = math.exp(packed[LOG_WEIGHT, n] - out[LOG_WEIGHT, m])
            total += links[0, n]
            n = int(links[1, n])
        out[LOG_WEIGHT, m] += math.log(total)
        for i in range(MEAN, MEAN + get_dimension(packed)):
            shift = 0.0
            n = heads[m]
            while n >= 0:
                links[0, n] /= total if i == MEAN else 1.0
                shift += links[0, n] * (packed[i, n] - out[i, m])
                n = int(links[1, n])
            out[i, m] += shift


@leaf
def _add_next_components(
    packed: Floats, links: Floats, indices: SimdVector, out: Floats, start: int, array: SimdMatrix
) -> SimdVector:
    """Rotate component `indices[lane]` into each lane's factors in `array`, and return the next indices.

    The lanes are the clusters of `out` from `start` on. An index of −1 marks the end of a cluster.
    """
    d = array.rows - 1
    is_active = indices >= 0.0
    safe_indices = where(is_active, indices, 0.0)
    fraction = where(is_active, gather(links, 0, safe_indices), 0.0)
    for i in range(d):
        for j in range(d):
            row = get_entry_row(d, i, j)
            array[i, d + j] = gather(packed, row, safe_indices) if j < i else broadcast(1.0 * (i == j))
        array[d, d + i] = fraction * gather(packed, get_entry_row(d, i, i), safe_indices)
        array[i, 2 * d] = gather(packed, MEAN + i, safe_indices) - load(out, (MEAN + i, start))
    array[d, 2 * d] = fraction
    for j in range(d):
        eliminate_row(array, j, d)
    return where(is_active, gather(links, 1, safe_indices), -1.0)
