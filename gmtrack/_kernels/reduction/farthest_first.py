"""Clustering around seeds that are selected farthest first (Gonzalez, 1985), by weighted KL divergence."""

import math

from gmtrack._jit.decorators import leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints, load, load_or, store
from gmtrack._jit.simd import LANE_COUNT, broadcast, max_lanes, maximum, where
from gmtrack._jit.specialization import unrolled
from gmtrack._kernels.divergences.kl_cost import BLOCK_SIZE, compute_kl_vector
from gmtrack._kernels.reduction.ctd import is_lower_cost
from gmtrack._kernels.reduction.ordering import TIE_TOLERANCE, compare_components, find_score_index
from gmtrack._utils.arrays import Floats, Ints

# The rows of `work`. Per component: its cost to the nearest seed (−∞ for a seed), and that cost times its
# weight. Per block of components: its highest score, and the number of seeds that its scores account for.
_MIN_COST, _SCORE, _BOUND, _SEEDS_APPLIED = range(4)


@unrolled
def cluster_farthest_first(
    d: int, source: Floats, weights: Floats, inverses: Floats, log_norms: Floats, max_count: int, labels: Ints
) -> int:
    """Set `labels` (N,) to the cluster of each component of `source`, and return the number of clusters.

    That is `max_count`, unless there are fewer distinct components. Each seed is the component n with the
    highest score wₙ minₘ KL(n ‖ seed m) so far. The maximum of `weights` must be 1. `inverses` and
    `log_norms` are as `kl_cost.set_inverses` sets them.

    Scores never rise, so a block is updated with new seeds only when it may contain the highest score.
    """
    work = allocate_floats((4, len(weights)))
    seeds = allocate_ints(max_count)
    block_count = (len(weights) - 1) // BLOCK_SIZE + 1
    for start in range(0, len(weights), LANE_COUNT):
        store(work, (_MIN_COST, start), math.inf)
        store(work, (_SCORE, start), load(weights, start))
        store(work, (_BOUND, start), math.inf)
        store(work, (_SEEDS_APPLIED, start), 0.0)
        store(labels, start, 0.0)
    seed_count = 0
    max_score = 1.0  # the heaviest component comes first
    while seed_count < len(seeds):
        index = find_score_index(source, work[_SCORE], max_score)
        if index < 0:
            break
        if seed_count == 0 or compare_components(source, index, seeds[labels[index]]) != 0:
            seeds[seed_count] = index
            labels[index] = seed_count
            work[_MIN_COST, index] = -math.inf
            seed_count += 1
        else:
            _exclude_duplicates(source, index, work, labels)
            for block in range(block_count):  # forces their scores to be recomputed
                work[_SEEDS_APPLIED, block] = min(work[_SEEDS_APPLIED, block], seed_count - 1)
        while True:
            max_score = -math.inf
            for block in range(block_count):
                max_score = max(max_score, work[_BOUND, block])
            cutoff = max_score if seed_count < len(seeds) else -math.inf
            stale = _find_stale_block(work, block_count, seed_count, cutoff)
            if stale < 0:
                break
            _update_block(d, source, weights, inverses, log_norms, work, seeds[:seed_count], stale, labels)
    return seed_count


@leaf
def _exclude_duplicates(source: Floats, index: int, work: Floats, labels: Ints) -> None:
    """Give every duplicate of component `index` its label, and exclude them all from being seeds."""
    for n in range(len(labels)):
        if compare_components(source, n, index) == 0:
            labels[n] = labels[index]
            work[_MIN_COST, n] = -math.inf


@leaf
def _find_stale_block(work: Floats, block_count: int, seed_count: int, cutoff: float) -> int:
    """Return a block that lacks some of the `seed_count` seeds and may have a score of `cutoff`, or −1."""
    threshold = min(cutoff, cutoff * (1.0 - 2.0 * TIE_TOLERANCE))
    for block in range(block_count):
        if work[_SEEDS_APPLIED, block] < seed_count and work[_BOUND, block] >= threshold:
            return block
    return -1


@leaf
def _update_block(
    d: int,
    source: Floats,
    weights: Floats,
    inverses: Floats,
    log_norms: Floats,
    work: Floats,
    seeds: Ints,
    block: int,
    labels: Ints,
) -> None:
    """Reassign the components of `block` to any new `seeds` that are nearer, and recompute their scores."""
    max_block_score = broadcast(-1.0)
    for start in range(block * BLOCK_SIZE, min((block + 1) * BLOCK_SIZE, len(labels)), LANE_COUNT):
        min_cost = load_or(work, (_MIN_COST, start), -math.inf)
        label = load(labels, start)
        for m in range(int(work[_SEEDS_APPLIED, block]), len(seeds)):
            seed = seeds[m]
            cost = compute_kl_vector(d, source, log_norms, start, source, inverses, log_norms[seed], seed)
            is_lower = is_lower_cost(cost, min_cost)
            min_cost = where(is_lower, cost, min_cost)
            label = where(is_lower, m, label)
        score = where(min_cost > -math.inf, load(weights, start) * abs(min_cost), -1.0)
        max_block_score = maximum(max_block_score, score)
        store(work, (_MIN_COST, start), min_cost)
        store(work, (_SCORE, start), score)
        store(labels, start, label)
    work[_BOUND, block] = max_lanes(max_block_score)
    work[_SEEDS_APPLIED, block] = len(seeds)
