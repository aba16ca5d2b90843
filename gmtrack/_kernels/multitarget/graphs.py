"""Connected components of a graph, and counting sort, both in linear time."""

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._utils.arrays import Ints


@leaf
def _find_root(parents: Ints, node: int) -> int:
    """Return the root of `node` in the union-find forest `parents`, halving the path to it."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def find_clusters(node_count: int, first: Ints, second: Ints, max_size: int) -> Ints:
    """Return each node's cluster (node_count,), by union-find over the edges from `first` to `second` (E,).

    Clusters are numbered in the order of their lowest nodes. An edge is ignored if it would create a cluster
    of more than `max_size` nodes.
    """
    parents = np.empty(node_count, np.int64)
    sizes = np.empty(node_count, np.int64)
    for node in range(node_count):
        parents[node] = node
        sizes[node] = 1
    for edge in range(len(first)):
        a = _find_root(parents, first[edge])
        b = _find_root(parents, second[edge])
        if a != b and sizes[a] + sizes[b] <= max_size:
            parents[max(a, b)] = min(a, b)
            sizes[min(a, b)] = sizes[a] + sizes[b]
    clusters = np.empty(node_count, np.int64)
    cluster_count = 0
    for node in range(node_count):
        root = _find_root(parents, node)
        clusters[node] = cluster_count if root == node else clusters[root]
        cluster_count += root == node
    return clusters


@leaf
def sort_by_key_into(keys: Ints, order: Ints, starts: Ints) -> None:
    """Write the results of `sort_by_key` for `keys` to `order`, and to `starts` (key_count + 2,)."""
    starts[:] = 0
    for key in keys:
        if key >= 0:
            starts[key + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for index in range(len(keys)):
        if keys[index] >= 0:
            order[starts[keys[index] + 1]] = index
            starts[keys[index] + 1] += 1


@inner
def sort_by_key(keys: Ints, key_count: int) -> tuple[Ints, Ints]:
    """Return the indices that sort `keys`, and the offset (key_count + 1,) at which each key starts in them.

    The keys must be below `key_count`. The sort is stable, and omits negative keys.
    """
    order = np.empty(len(keys), np.int64)
    starts = np.empty(key_count + 2, np.int64)
    sort_by_key_into(keys, order, starts)
    return order[: starts[key_count]], starts[: key_count + 1]
