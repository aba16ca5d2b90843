"""The objective of a transport plan, and sums over its clusters.

A plan π is two (R, N) arrays: component n gives `fractions[r, n]` of its weight to cluster `clusters[r, n]`.
"""

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import SimdMatrix, gather, load, store, view
from gmtrack._jit.simd import LANE_COUNT, arange_lanes, broadcast, count_lanes, minimum, sum_lanes, where
from gmtrack._kernels.layout import LOG_WEIGHT
from gmtrack._kernels.linalg.elementary import exp, log
from gmtrack._utils.arrays import Floats, Ints

_MIN_FRACTION = 1e-300


@kernel
def compute_plan_objective(
    costs: Floats, source: Floats, clusters: Ints, fractions: Floats, reg: float
) -> float:
    """Return Σπc − λH(π), with H(π) = −Σπ(log π − 1), for the `costs` c (M, N) and λ = `reg`."""
    size = clusters.shape[1]
    flat_costs = view(costs, 0, (1, costs.size))
    total = broadcast(0.0)
    for start in range(0, size, LANE_COUNT):
        component = minimum(arange_lanes(start), size - 1)
        log_weight = load(source, (LOG_WEIGHT, start))
        value = reg * (log_weight - 1.0)
        for r in range(len(clusters)):
            fraction = load(fractions, (r, start))
            cost = gather(flat_costs, 0, load(clusters, (r, start)) * size + component)
            value += where(fraction > _MIN_FRACTION, fraction * (cost + reg * log(fraction)), 0.0)
        total += where(arange_lanes(start) < size, exp(log_weight) * value, 0.0)
    return float(sum_lanes(total))


@inner
def normalize_plan_by_cluster(source: Floats, clusters: Ints, fractions: Floats, merged: Floats) -> Floats:
    """Return the plan's masses (R, N), scaled to sum to one in each cluster.

    `source` holds the weights of the components, and `merged` those of the clusters.
    """
    masses = np.empty(clusters.shape)
    for r in range(len(clusters)):
        for start in range(0, clusters.shape[1], LANE_COUNT):
            cluster = load(clusters, (r, start))
            log_ratio = load(source, (LOG_WEIGHT, start)) - gather(merged, LOG_WEIGHT, cluster)
            store(masses, (r, start), load(fractions, (r, start)) * exp(minimum(log_ratio, 700.0)))
    return masses


@leaf
def add_to_clusters(terms: SimdMatrix, clusters: Ints, r: int, start: int, sums: Floats) -> None:
    """Add the K `terms` of the components at `start` to `sums` (K, M), in the columns `clusters[r]`."""
    first = np.uint64(clusters[r, start])
    is_one_cluster = count_lanes(load(clusters, (r, start)) == first) == LANE_COUNT  # typical of a soft plan
    if is_one_cluster and start + LANE_COUNT <= clusters.shape[1]:
        for k in range(len(sums)):
            sums[k, first] += sum_lanes(terms[k])
        return
    for n in range(min(LANE_COUNT, clusters.shape[1] - start)):
        m = np.uint64(clusters[r, np.uint64(start + n)])
        for k in range(len(sums)):
            sums[k, m] += terms[k][n]
