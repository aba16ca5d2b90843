"""Transferring the global hypotheses of a PMBM filter from one clustering of its tracks to another.

A cluster of tracks has up to K hypotheses, best first, whose probabilities are a row of `weights` (C, K),
padded with zeros. In hypothesis k of its cluster, track t is the mixture `choices[t, k]` of the batch, or −1
for none.
"""

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._utils.arrays import Floats, Ints


@kernel
def regroup_hypotheses(
    choices: Ints, weights: Floats, old: Ints, new: Ints, order: Ints, prune: float, new_weights: Floats
) -> Ints:
    """Return the choices (T, K) of the new clusters, and write their probabilities to `new_weights`.

    A new cluster consists of *parts*, its intersections with the old clusters. Its hypotheses are the K best
    products of the marginal hypotheses of its parts.

    Args:
        choices: Of the old clusters.
        weights: Of the old clusters.
        old: (T,) each track's old cluster.
        new: (T,) each track's new cluster.
        order: (T,) sorts the tracks by new cluster, and then by old.
        prune: A product is dropped unless its weight is above this fraction of the best.
        new_weights: (C, K), on entry with one hypothesis of probability 1 for each cluster.
    """
    capacity = new_weights.shape[1]
    new_choices = np.empty((len(choices), capacity), np.int64)
    marginals = np.empty(weights.shape[1])
    representatives = np.empty(weights.shape[1], np.int64)
    hashes = np.empty(weights.shape[1], np.int64)
    products = np.empty(capacity)
    indices = np.empty((3, capacity), np.int64)
    cluster_start = part_start = 0  # offsets in `order`
    for stop in range(1, len(order) + 1):
        cluster = new[order[part_start]]
        is_cluster_end = stop == len(order) or new[order[stop]] != cluster
        if not is_cluster_end and old[order[stop]] == old[order[part_start]]:
            continue
        part = order[part_start:stop]
        factor_count = _marginalize(choices, part, weights[old[part[0]]], marginals, representatives, hashes)
        count = _find_top_products(new_weights[cluster], marginals[:factor_count], prune, products, indices)
        for track in order[cluster_start : part_start if factor_count > 1 else cluster_start]:
            for k in range(count):
                indices[2, k] = new_choices[track, indices[0, k]]
            for k in range(count):
                new_choices[track, k] = indices[2, k]
        for track in part:
            for k in range(count):
                new_choices[track, k] = choices[track, representatives[indices[1, k]]]
        total = 0.0
        for k in range(count):
            total += products[k]
        for k in range(capacity):
            new_weights[cluster, k] = products[k] / total if k < count else 0.0
        part_start = stop
        cluster_start = stop if is_cluster_end else cluster_start
    return new_choices


@leaf
def _marginalize(
    choices: Ints, tracks: Ints, weights: Floats, marginals: Floats, representatives: Ints, hashes: Ints
) -> int:
    """Merge the hypotheses whose `choices` are equal on `tracks`, and return the number of distinct ones.

    `marginals` receives their summed `weights` in descending order, and `representatives` the index of one
    original hypothesis for each. `hashes` (K,) is scratch memory.
    """
    count = 0
    for k in range(len(weights)):
        if weights[k] == 0.0:
            break
        hashes[k] = 0
        for track in tracks:
            hashes[k] = hashes[k] * 1_000_003 + choices[track, k]
        i = 0
        while i < count and not (
            hashes[representatives[i]] == hashes[k] and _are_equal(choices, tracks, representatives[i], k)
        ):
            i += 1
        weight = weights[k] + (marginals[i] if i < count else 0.0)
        count += i == count
        while i and marginals[i - 1] < weight:
            marginals[i] = marginals[i - 1]
            representatives[i] = representatives[i - 1]
            i -= 1
        marginals[i] = weight
        representatives[i] = k
    return count


@leaf
def _are_equal(choices: Ints, tracks: Ints, first: int, second: int) -> bool:
    """Return whether the hypotheses `first` and `second` have the same `choices` for all `tracks`."""
    are_equal = True
    for track in tracks:
        are_equal &= choices[track, first] == choices[track, second]
    return are_equal


@leaf
def _find_top_products(first: Floats, second: Floats, prune: float, products: Floats, indices: Ints) -> int:
    """Write the largest products of `first` and `second`, both descending, to `products`. Return their count.

    Products that are at most `prune` times the largest are omitted. Rows 0 and 1 of `indices` (3, K) receive
    the indices of each product's two factors, and row 2 is scratch memory.
    """
    cursors = indices[2]  # for each active entry of `first`, the next index of `second`
    cursors[0] = 0
    active_count = 1
    for count in range(len(products)):
        best = prune * first[0] * second[0] if count else 0.0
        best_index = -1
        for a in range(active_count):
            if cursors[a] < len(second) and first[a] * second[cursors[a]] > best:
                best = first[a] * second[cursors[a]]
                best_index = a
        if best_index < 0:
            return count
        products[count] = best
        indices[0, count] = best_index
        indices[1, count] = cursors[best_index]
        cursors[best_index] += 1
        if best_index == active_count - 1 and active_count < len(first):
            cursors[active_count] = 0
            active_count += 1
    return len(products)
