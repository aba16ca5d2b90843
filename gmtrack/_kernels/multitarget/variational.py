"""The variational step of the PMB filter (Williams, 2015b): CTD's loop with a constrained transport plan.

Merging each slot's branches blurs targets that may have swapped positions, until their tracks coalesce.
Since a set of targets is unordered, any slot may take any branch, provided that each slot's probabilities sum
to one. The step alternates between the best such plan under a KL cost, and matching each slot's moments.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.function_pointers import ARRAY_2D, INT, VECTOR, create_caller
from gmtrack._kernels.angles import unwrap_angle
from gmtrack._kernels.layout import MEAN, extract_columns, get_dimension
from gmtrack._kernels.multitarget.graphs import find_clusters, sort_by_key
from gmtrack._utils.arrays import Floats, Ints

MERGE = ARRAY_2D(ARRAY_2D, INT[:, ::1], ARRAY_2D, INT)
KL_MATRIX = ARRAY_2D(ARRAY_2D, VECTOR, ARRAY_2D)
"""The signatures of `clusters.merge_clusters` and `kl_cost.compute_kl_matrix`."""
_call_merge = create_caller(MERGE)
_call_kl = create_caller(KL_MATRIX)

# Slots conflict if each has at least this mass on one detection. A lower value groups more, and is slower.
_MIN_CONFLICT_MASS = 0.01
_MAX_GROUP_SIZE = 24  # in slots and detections; the time for a group is cubic in its size
_MAX_ITERATIONS = 5
_EPSILON = 1e-12  # bounds a slot's existence away from 0 and 1, and a cost reduction above rounding error


@kernel
def group_conflicts(slots: Ints, detections: Ints, masses: Floats, node_count: int) -> tuple[Ints, Ints]:
    """Return the branches of the slots that compete for detections, sorted by group, and each group's offset.

    `slots`, `detections` and the posterior `masses` have an entry for each branch. Groups may be empty.
    """
    edges = np.empty((2, len(slots)), np.int64)
    edge_count = 0
    for h in range(len(slots)):
        if detections[h] >= 0 and masses[h] >= _MIN_CONFLICT_MASS:
            edges[0, edge_count] = slots[h]
            edges[1, edge_count] = node_count + detections[h]
            edge_count += 1
    groups = find_clusters(2 * node_count, edges[0][:edge_count], edges[1][:edge_count], _MAX_GROUP_SIZE)
    sizes = np.empty(node_count, np.int64)
    for slot in range(node_count):
        sizes[slot] = 0
        sizes[groups[slot]] += 1
    keys = np.empty(len(slots), np.int64)
    for h in range(len(slots)):
        keys[h] = groups[slots[h]] if sizes[groups[slots[h]]] > 1 and masses[h] > 0.0 else -1
    return sort_by_key(keys, node_count)


@kernel
def reassign_branches(
    conflicts: Ints,
    starts: Ints,
    moments: Floats,
    log_normalizers: Floats,
    slots: Ints,
    probabilities: Floats,
    existence: Floats,
    angles: int,
    merge: int,
    kl: int,
) -> tuple[Ints, Ints, Floats]:
    """Return the `mixing.Assignment` in which the slots of each group have exchanged their branches.

    Args:
        conflicts: The branches that `group_conflicts` returns.
        starts: The offset of each group in `conflicts`.
        moments: A packed mixture with a component for each of `conflicts`.
        log_normalizers: log|2πΣ| of those components.
        slots: (H,) of all branches.
        probabilities: (H,) their marginal probabilities.
        existence: (H,) the probability that the target of each exists.
        angles: The bit mask of the angles in the state.
        merge: The function pointer of `merge_clusters`.
        kl: The function pointer of `compute_kl_matrix`.
    """
    capacity = len(slots) + _MAX_GROUP_SIZE * len(conflicts)
    new_slots = np.empty(capacity, np.int64)
    branches = np.empty(capacity, np.int64)
    masses = np.empty(capacity)
    for h in range(len(slots)):
        new_slots[h] = slots[h]
        branches[h] = h
        masses[h] = probabilities[h] * existence[h]
    count = len(slots)
    for g in range(len(starts) - 1):
        start, stop = starts[g], starts[g + 1]
        if start == stop:
            continue
        group = conflicts[start:stop]
        group_slots, plan = _create_initial_plan(group, slots, probabilities)
        source = extract_columns(moments, start, stop)
        _align_angles(source, angles)
        group_existence = np.empty(len(group))
        for k in range(len(group)):
            group_existence[k] = existence[group[k]]
        if not _optimize_plan(source, log_normalizers[start:stop], group_existence, plan, merge, kl):
            continue
        for k in range(len(group)):
            masses[group[k]] = 0.0
            for a in range(len(group_slots)):
                if plan[a, k] > 0.0:
                    new_slots[count] = group_slots[a]
                    branches[count] = group[k]
                    masses[count] = plan[a, k] * group_existence[k]
                    count += 1
    return new_slots[:count], branches[:count], masses[:count]


@leaf
def _align_angles(source: Floats, angles: int) -> None:
    """Shift the `angles` in the means of `source` by multiples of 2π, to within π of the first mean."""
    for i in range(get_dimension(source)):
        for k in range(source.shape[1] if angles >> i & 1 else 0):
            source[MEAN + i, k] = unwrap_angle(source[MEAN + i, k], source[MEAN + i, 0])


@inner
def _create_initial_plan(branches: Ints, slots: Ints, probabilities: Floats) -> tuple[Ints, Floats]:
    """Return the n slots of a group's H `branches`, and the transport plan (n, H + 1) that exchanges none.

    The last column holds the remainder of each slot's probability, in which it has no target.
    """
    group_slots = np.empty(_MAX_GROUP_SIZE, np.int64)
    plan = np.empty((_MAX_GROUP_SIZE, len(branches) + 1))
    n = 0
    for k in range(len(branches)):
        a = 0
        while a < n and group_slots[a] != slots[branches[k]]:
            a += 1
        if a == n:
            group_slots[a] = slots[branches[k]]
            n += 1
            for column in range(len(branches) + 1):
                plan[a, column] = column == len(branches)
        plan[a, k] = probabilities[branches[k]]
        plan[a, len(branches)] -= plan[a, k]
    return group_slots[:n], plan[:n]


@inner
def _optimize_plan(
    source: Floats, log_normalizers: Floats, existence: Floats, plan: Floats, merge: int, kl: int
) -> bool:
    """Improve the transport `plan` in place, and return whether it changed.

    For a branch (r, f) from `existence` and `source`, and a slot (r̃, f̃), the cost is
    r KL(f ‖ f̃) − r log r̃ − (1 − r) log(1 − r̃).
    """
    n, size = len(plan), len(existence)
    clusters = np.empty((n, size), np.int64)
    masses = np.empty((n, size))
    costs = np.empty(plan.shape)
    for iteration in range(_MAX_ITERATIONS):
        for a in range(n):
            for k in range(size):
                clusters[a, k] = a
                masses[a, k] = plan[a, k] * existence[k] + 1e-200  # no cluster may be empty
        kls = _call_kl(kl, (source, log_normalizers, _call_merge(merge, (source, clusters, masses, n))))
        for a in range(n):
            mass = 0.0
            for k in range(size):
                mass += masses[a, k]
            present_cost = -math.log(max(mass, _EPSILON))
            costs[a, size] = absent_cost = -math.log(max(1.0 - mass, _EPSILON))
            for k in range(size):
                costs[a, k] = existence[k] * (kls[a, k] + present_cost) + (1.0 - existence[k]) * absent_cost
        if not solve_transport(costs, plan):
            return iteration > 0
    return True


@kernel
def solve_transport(costs: Floats, plan: Floats) -> bool:
    """Minimize the `costs` of `plan` (n, H) in place, with its marginals fixed. Return whether it changed.

    It cancels negative cycles (Klein, 1967), which takes few iterations from a plan that is nearly optimal.
    """
    n = len(plan)
    edge_costs = np.empty((n, n))  # of moving mass from row a to row b, in the cheapest column
    columns = np.empty((n, n), np.int64)
    distances = np.empty(n)
    previous = np.empty(n, np.int64)
    for iteration in range(10 * plan.size):
        edge_costs[:] = math.inf
        for a in range(n):
            for k in range(plan.shape[1]):
                for b in range(n if plan[a, k] > _EPSILON else 0):
                    if costs[b, k] - costs[a, k] < edge_costs[a, b]:
                        edge_costs[a, b] = costs[b, k] - costs[a, k]
                        columns[a, b] = k
        start = _find_negative_cycle(edge_costs, distances, previous)
        if start < 0:
            return iteration > 0
        flow = plan[previous[start], columns[previous[start], start]]
        b = previous[start]
        while b != start:
            flow = min(flow, plan[previous[b], columns[previous[b], b]])
            b = previous[b]
        while True:
            plan[previous[b], columns[previous[b], b]] -= flow
            plan[b, columns[previous[b], b]] += flow
            b = previous[b]
            if b == start:
                break
    return True


@leaf
def _find_negative_cycle(edge_costs: Floats, distances: Floats, previous: Ints) -> int:
    """Return a node on a negative cycle of `edge_costs` (n, n), or −1, by the Bellman–Ford algorithm.

    `previous` (n,) receives each node's predecessor, and `distances` (n,) is scratch memory.
    """
    n = len(edge_costs)
    for a in range(n):
        distances[a] = 0.0
        previous[a] = a
    last = -1
    for _ in range(n):
        last = -1
        for a in range(n):
            for b in range(n):
                if distances[a] + edge_costs[a, b] < distances[b] - _EPSILON * (1.0 - distances[b]):
                    distances[b] = distances[a] + edge_costs[a, b]
                    previous[b] = a
                    last = b
        if last < 0:
            return last
    for _ in range(n):
        last = previous[last]
    return last
