"""The weights of the branches (see `gating`), and their marginal probabilities over all joint associations.

An association gives each mixture at most one detection, and each detection at most one mixture. Relative to
the association with no pairs, its weight is the product of the *odds* of its pairs.

`masses` (B,) are those of the prior mixtures, `log_masses` (H,) those of the branches, and `node_count` is
B + J.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints
from gmtrack._kernels.multitarget.graphs import find_clusters, sort_by_key, sort_by_key_into
from gmtrack._utils.arrays import Floats, Ints

EXISTENCE_TOLERANCE = 1e-13
"""An existence probability within this distance of one is treated as one."""
# A cluster is summed exactly if its pairs times the subsets of its smaller side are at most this many.
# A higher limit avoids the overconfidence of belief propagation in larger clusters, and takes longer.
_MAX_TERM_COUNT = 8192
_MAX_BIT_COUNT = 9
_MAX_LOG_ODDS = 69.0  # so that a product of _MAX_BIT_COUNT odds is finite
_MESSAGE_TOLERANCE = 1e-6  # of the relative change
_MAX_ITERATIONS = 200


@leaf
def log_add(a: float, b: float) -> float:
    """Return log(eᵃ + eᵇ), for a finite a."""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@kernel
def compute_branch_weights(
    masses: Floats, undetected_count: int, log_masses: Floats, node_count: int
) -> tuple[Floats, Floats]:
    """Return each branch's log-weight, and the probability that its target exists (Williams, 2015a).

    With a mixture's prior mass r from `masses`, and a branch's mass e from `log_masses`:

        branch                      weight        existence
        a miss                      1 − r + e     e / (1 − r + e)
        a first detection           1 + e         e / (1 + e)
        a pair                      e             1
        a miss of the undetected    exp(e − r)    e, an expected number
    """
    log_weights = np.empty(len(log_masses))
    existence = np.empty(len(log_masses))
    for h in range(len(log_masses)):
        if h < undetected_count:
            existence[h] = math.exp(log_masses[h])
            log_weights[h] = existence[h] - masses[h]
        elif h < len(masses):
            missed = math.exp(log_masses[h])
            weight = missed + (1.0 - masses[h] if masses[h] < 1.0 - EXISTENCE_TOLERANCE else 0.0)
            log_weights[h] = math.log(weight)
            existence[h] = missed / weight
        elif h < node_count:
            log_weights[h] = log_add(0.0, log_masses[h])
            existence[h] = math.exp(log_masses[h] - log_weights[h])
        else:
            log_weights[h] = log_masses[h]
            existence[h] = 1.0
    return log_weights, existence


@kernel
def compute_marginals(
    masses: Floats, undetected_count: int, log_masses: Floats, slots: Ints, detections: Ints, node_count: int
) -> tuple[Floats, Floats, float]:
    """Return each branch's marginal probability and existence, and the scan's log-likelihood ratio.

    That ratio is the summed weight of all associations. `slots` and `detections` (H,) are as in `gating`.
    """
    log_weights, existence = compute_branch_weights(masses, undetected_count, log_masses, node_count)
    mixture_nodes = slots[node_count:]
    pair_count = len(mixture_nodes)
    detection_nodes = np.empty(pair_count, np.int64)
    for e in range(pair_count):
        detection_nodes[e] = len(masses) + detections[node_count + e]
    odds, log_total = _compute_odds(log_weights, mixture_nodes, detection_nodes)
    clusters = find_clusters(node_count, mixture_nodes, detection_nodes, node_count)
    sizes = np.empty((2, node_count), np.int64)  # each cluster's number of mixtures, and of detections
    local_indices = np.empty(node_count, np.int64)  # of each node on its side of its cluster
    probabilities = np.empty(len(slots))
    for node in range(node_count):
        sizes[0, node] = sizes[1, node] = 0
        side = int(node >= len(masses))
        local_indices[node] = sizes[side, clusters[node]]
        sizes[side, clusters[node]] += 1
        probabilities[node] = 1.0
    pair_clusters = np.empty(pair_count, np.int64)
    for e in range(pair_count):
        pair_clusters[e] = clusters[mixture_nodes[e]]
    order, starts = sort_by_key(pair_clusters, node_count)
    ends = np.empty((2, pair_count), np.int64)
    sorted_odds = np.empty(pair_count)
    for k in range(pair_count):
        ends[0, k] = local_indices[mixture_nodes[order[k]]]
        ends[1, k] = local_indices[detection_nodes[order[k]]]
        sorted_odds[k] = odds[order[k]]
    paired = np.empty(pair_count)
    unpaired = np.empty(node_count)
    for c in range(node_count):
        start, stop = starts[c], starts[c + 1]
        if start == stop:
            continue
        column_side = int(sizes[1, c] < sizes[0, c])  # the smaller side
        n, m = sizes[1 - column_side, c], sizes[column_side, c]
        rows, columns = ends[1 - column_side][start:stop], ends[column_side][start:stop]
        if m == 1 or (m <= _MAX_BIT_COUNT and (stop - start) << m <= _MAX_TERM_COUNT):
            log_total += _sum_exactly(rows, n, columns, m, sorted_odds[start:stop], paired, unpaired)
        else:
            log_total += _propagate_beliefs(rows, n, columns, m, sorted_odds[start:stop], paired, unpaired)
        for k in range(start, stop):
            e = order[k]
            probabilities[node_count + e] = paired[k - start]
            probabilities[mixture_nodes[e]] = unpaired[ends[0, k] + (0 if column_side else n)]
            probabilities[detection_nodes[e]] = unpaired[ends[1, k] + (n if column_side else 0)]
    return probabilities, existence, log_total


@inner
def _compute_odds(log_weights: Floats, first: Ints, second: Ints) -> tuple[Floats, float]:
    """Return the odds of each pair, and the log-weight of the association with no pairs.

    `first` and `second` are the nodes of each pair's mixture and detection. If a detection's best odds would
    overflow, its weight as clutter is raised to e⁻⁶⁹ of that pair's.
    """
    node_count = len(log_weights) - len(first)
    log_unpaired = log_weights[:node_count].copy()
    for e in range(len(first)):
        floor = log_weights[node_count + e] - log_unpaired[first[e]] - _MAX_LOG_ODDS
        log_unpaired[second[e]] = max(log_unpaired[second[e]], floor)
    odds = np.empty(len(first))
    for e in range(len(first)):
        odds[e] = math.exp(log_weights[node_count + e] - log_unpaired[first[e]] - log_unpaired[second[e]])
    log_total = 0.0
    for node in range(node_count):
        log_total += log_unpaired[node]
    return odds, log_total


@inner
def _sum_exactly(
    rows: Ints, n: int, columns: Ints, m: int, odds: Floats, paired: Floats, unpaired: Floats
) -> float:
    """Return log Z, the summed weight of the associations of a cluster with n rows and m columns.

    Edge e joins `rows[e]` and `columns[e]`, with `odds[e]`. `paired` receives each edge's probability, and
    `unpaired` (n + m,) the probability that each row, and then each column, has no edge. This is the
    forward-backward algorithm over the rows, whose state is the bit set of the assigned columns.
    """
    order = allocate_ints(len(rows))
    starts = allocate_ints(n + 2)
    sort_by_key_into(rows, order, starts)
    subset_count = 1 << m
    forward = allocate_floats((n + 1, subset_count))
    backward = allocate_floats(subset_count)
    for subset in range(subset_count):
        forward[0, subset] = subset == 0
        backward[subset] = 1.0
    for row in range(n):
        for subset in range(subset_count):
            total = forward[row, subset]
            for k in range(starts[row], starts[row + 1]):
                if subset >> columns[order[k]] & 1:
                    total += odds[order[k]] * forward[row, subset ^ (1 << columns[order[k]])]
            forward[row + 1, subset] = total
    paired[: len(odds)] = 0.0
    unpaired[: n + m] = 0.0
    total = 0.0
    for subset in range(subset_count):
        total += forward[n, subset]
    for subset in range(subset_count):
        for column in range(m):
            unpaired[n + column] += (1 - (subset >> column & 1)) * forward[n, subset] / total
    for row in range(n - 1, -1, -1):
        for subset in range(subset_count):  # ascending, so that each superset still holds the next row's sum
            before = forward[row, subset] / total
            unpaired[row] += before * backward[subset]
            for k in range(starts[row], starts[row + 1]):
                if not subset >> columns[order[k]] & 1:
                    after = odds[order[k]] * backward[subset | (1 << columns[order[k]])]
                    paired[order[k]] += before * after
                    backward[subset] += after
    return math.log(total)


@inner
def _propagate_beliefs(
    rows: Ints, n: int, columns: Ints, m: int, odds: Floats, paired: Floats, unpaired: Floats
) -> float:
    """Approximate `_sum_exactly` by loopy belief propagation (Williams and Lau, 2014), with Bethe's Z.

    The messages are μᵢⱼ = wᵢⱼ / (1 + Σ_{k≠j} wᵢₖ νₖᵢ) and νⱼᵢ = 1 / (1 + Σ_{k≠i} μₖⱼ), for the `odds` w.
    """
    weighted = odds.copy()  # w ν
    messages = np.empty(len(odds))  # μ
    row_sums = np.empty((n, 2))
    column_sums = np.empty((m, 2))
    _sum_by_node(rows, weighted, row_sums)
    for _ in range(_MAX_ITERATIONS):
        for e in range(len(odds)):
            messages[e] = odds[e] / _sum_except(row_sums, rows[e], weighted[e])
        _sum_by_node(columns, messages, column_sums)
        has_converged = True
        for e in range(len(odds)):
            previous = weighted[e]
            weighted[e] = odds[e] / _sum_except(column_sums, columns[e], messages[e])
            has_converged &= abs(weighted[e] - previous) <= _MESSAGE_TOLERANCE * previous
        _sum_by_node(rows, weighted, row_sums)
        if has_converged:
            break
    log_total = 0.0
    for node in range(n + m):
        total = _sum_except(row_sums, node, 0.0) if node < n else _sum_except(column_sums, node - n, 0.0)
        unpaired[node] = 1.0 / total
        log_total += math.log(total)
    for e in range(len(odds)):
        paired[e] = weighted[e] * unpaired[rows[e]]
        log_total -= math.log1p(weighted[e] / _sum_except(row_sums, rows[e], weighted[e]))
    return log_total


@leaf
def _sum_by_node(nodes: Ints, terms: Floats, sums: Floats) -> None:
    """Set `sums[node]` to the largest of the `terms` that `nodes` assigns to it, and the sum of the others.

    The largest is kept apart so that `_sum_except` suffers no cancellation.
    """
    sums[:] = 0.0
    for e in range(len(terms)):
        sums[nodes[e], 1] += min(terms[e], sums[nodes[e], 0])
        sums[nodes[e], 0] = max(terms[e], sums[nodes[e], 0])


@leaf
def _sum_except(sums: Floats, node: int, term: float) -> float:
    """Return 1 plus all the terms of `node` except `term`, from the `sums` of `_sum_by_node`."""
    return float(1.0 + (sums[node, 0] - term) + sums[node, 1])
