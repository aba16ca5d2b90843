"""Merging clusters of components by matching moments.

A *transport plan* is two (R, N) arrays: component n gives `fractions[r, n]` of its weight to cluster
`clusters[r, n]`. R is 1 for a hard assignment, and the number of clusters for a soft one.
"""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import (
    allocate_floats,
    allocate_ints,
    allocate_matrix,
    gather,
    load,
    store,
    transpose,
)
from gmtrack._jit.simd import LANE_COUNT, maximum, minimum
from gmtrack._jit.specialization import unrolled
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    MODE,
    ORIGIN,
    find_max_log_weight,
    get_dimension,
    get_entry_row,
)
from gmtrack._kernels.linalg.elementary import exp, log
from gmtrack._utils.arrays import Floats, Ints

MIN_WEIGHT = 1e-200
"""The floor of the linear weights by which reducers choose what to merge."""


@kernel
def merge_clusters(mixture: Floats, clusters: Ints, fractions: Floats, cluster_count: int) -> Floats:
    """Return one moment-matched component for each of `cluster_count` non-empty clusters of `mixture`.

    `clusters` and `fractions` are the transport plan. With πₙ the fraction of a cluster's weight that comes
    from n, and δₙ = μₙ − a: μ̃ = a + Σπₙδₙ and Σ̃ = Σπₙ(Σₙ + δₙδₙᵀ) − (μ̃ − a)(μ̃ − a)ᵀ. The *anchor* a is
    the mean of the cluster's heaviest component. Means and weights are taken relative to that component, so
    large coordinates cause no cancellation, and no cluster's weight underflows.
    """
    out = np.empty((mixture.shape[0], cluster_count))
    _set_anchors(mixture, clusters, fractions, allocate_ints(cluster_count), out)
    _match_moments(get_dimension(mixture), mixture, clusters, fractions, out)
    return out


@leaf
def _set_anchors(mixture: Floats, clusters: Ints, fractions: Floats, anchors: Ints, out: Floats) -> None:
    """Set `anchors` to the index of each cluster's heaviest component, whose weight and mean go to `out`."""
    for cluster in range(len(anchors)):
        out[LOG_WEIGHT, cluster] = -math.inf
        anchors[cluster] = 0
    for r in range(clusters.shape[0]):
        for n in range(clusters.shape[1]):
            m = np.uint64(clusters[r, n])
            log_weight = mixture[LOG_WEIGHT, n] if fractions[r, n] > 0.0 else -math.inf
            # Branchless, since the comparison is unpredictable.
            anchors[m] += (log_weight > out[LOG_WEIGHT, m]) * (n - anchors[m])
            out[LOG_WEIGHT, m] = max(out[LOG_WEIGHT, m], log_weight)
    for start in range(0, len(anchors), LANE_COUNT):
        for row in range(MEAN, MEAN + get_dimension(mixture)):
            store(out, (row, start), gather(mixture, row, load(anchors, start)))


@unrolled
def _match_moments(d: int, mixture: Floats, clusters: Ints, fractions: Floats, out: Floats) -> None:
    """Replace the anchors in `out` with the merged components.

    A component's `terms` are w, wδ and the lower triangle of w(Σ + δδᵀ), with w relative to its anchor's
    weight. They are transposed in groups of `LANE_COUNT`, so that one SIMD addition adds a group to its
    cluster's sums.
    """
    group_count = (d + d * (d + 1) // 2) // LANE_COUNT + 1
    terms = allocate_matrix(group_count, LANE_COUNT)
    delta = allocate_matrix(d, 1)
    sums = allocate_matrix((out.shape[1] + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT, group_count)
    for k in range(sums.rows * group_count):
        sums[k] = 0.0
    for r in range(clusters.shape[0]):
        for start in range(0, clusters.shape[1], LANE_COUNT):
            cluster = load(clusters, (r, start))
            log_ratio = load(mixture, (LOG_WEIGHT, start)) - gather(out, LOG_WEIGHT, cluster)
            weight = load(fractions, (r, start)) * exp(minimum(log_ratio, 0.0))
            for k in range(LANE_COUNT):
                terms[group_count - 1, k] = 0.0
            terms[0] = weight
            for i in range(d):
                delta[i] = load(mixture, (MEAN + i, start)) - gather(out, MEAN + i, cluster)
                terms[1 + i] = weight * delta[i]
                for j in range(i + 1):
                    moment = load(mixture, (get_entry_row(d, i, j), start)) + delta[i] * delta[j]
                    terms[1 + d + i * (i + 1) // 2 + j] = weight * moment
            for group in range(group_count):
                transpose(terms, group)
            for n in range(min(LANE_COUNT, clusters.shape[1] - start)):
                for group in range(group_count):
                    sums[clusters[r, np.uint64(start + n)], group] += terms[group, n]
    for start in range(0, out.shape[1], LANE_COUNT):
        for group in range(group_count):
            for m in range(LANE_COUNT):
                terms[group, m] = sums[start + m, group]
            transpose(terms, group)
        scale = 1.0 / terms[0]
        store(out, (LOG_WEIGHT, start), load(out, (LOG_WEIGHT, start)) + log(terms[0]))
        store(out, (MODE, start), 0.0)
        store(out, (ORIGIN, start), 0.0)
        for i in range(d):
            delta[i] = scale * terms[1 + i]
            store(out, (MEAN + i, start), load(out, (MEAN + i, start)) + delta[i])
            for j in range(i + 1):
                covariance = scale * terms[1 + d + i * (i + 1) // 2 + j] - delta[i] * delta[j]
                store(out, (get_entry_row(d, i, j), start), covariance)
                store(out, (get_entry_row(d, j, i), start), covariance)


@kernel
def merge_labels(mixture: Floats, labels: Ints, cluster_count: int) -> Floats:
    """Return `merge_clusters` of `mixture` for hard `labels` (N,), which are below `cluster_count`."""
    clusters = allocate_ints((1, len(labels)))
    fractions = allocate_floats((1, len(labels)))
    for start in range(0, len(labels), LANE_COUNT):
        store(clusters, (0, start), load(labels, start))
        store(fractions, (0, start), 1.0)
    return merge_clusters(mixture, clusters, fractions, cluster_count)


@kernel
def collapse_mixture(mixture: Floats) -> Floats:
    """Return the single component with the total weight, mean and covariance of `mixture`."""
    labels = allocate_ints(mixture.shape[1])
    for start in range(0, len(labels), LANE_COUNT):
        store(labels, start, 0.0)
    return merge_labels(mixture, labels, 1)


@leaf
def set_relative_weights(mixture: Floats, weights: Floats) -> None:
    """Set `weights` (N,) to those of `mixture` divided by the largest, and at least `MIN_WEIGHT`."""
    max_log_weight = find_max_log_weight(mixture, 0, mixture.shape[1])
    for start in range(0, len(weights), LANE_COUNT):
        store(weights, start, maximum(exp(load(mixture, (LOG_WEIGHT, start)) - max_log_weight), MIN_WEIGHT))


@kernel
def compute_relative_weights(mixture: Floats) -> Floats:
    """Return the result of `set_relative_weights` for `mixture` as a new array."""
    weights = np.empty(mixture.shape[1])
    set_relative_weights(mixture, weights)
    return weights
