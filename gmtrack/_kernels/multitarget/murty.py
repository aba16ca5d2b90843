"""The best global hypotheses after a scan, by Murty's method (1968), for each cluster of `hypotheses`.

All prior hypotheses of a cluster use one priority queue of subproblems. Each is queued with a lower bound on
its cost, from the dual prices of its parent, and is solved only when it is popped (Miller, Stone and Cox,
1997).

A subproblem has a *row* for each track of the cluster, and assigns a branch of `gating` to each row. The rows
before its `first` are fixed to the branches of its parent.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._utils.arrays import Floats, Ints

_FREE, _FIXED = -1, -2
"""The `OWNER` of a detection that is unassigned, or assigned to a fixed row."""
OWNER, VIA_ROW, VIA_BRANCH, IS_FINAL, VISITED = range(5)
"""The rows of `marks` (5, J). For each detection: the row that it is assigned to; the row and the branch by
which the search reached it; and whether its distance is final. `VISITED` lists the detections reached."""
PRICE, DISTANCE = range(2)
"""The rows of `duals` (2, J): each detection's dual price, and its distance in the current search."""


class Problem(NamedTuple):
    """The H branches of `gating`, as an assignment problem."""

    costs: Floats
    """(H,); infinite while a branch is forbidden."""
    detections: Ints
    """(H,)."""
    pair_bounds: Ints
    """(B + 1,) the index of each mixture's first pair among the branches."""


@kernel
def find_best_hypotheses(
    problem: Problem, choices: Ints, weights: Floats, order: Ints, starts: Ints, prune: float, out: Ints
) -> tuple[Floats, float]:
    """Return the posterior weights (C, K), and the log of their normalizer, summed over the clusters.

    Args:
        problem: The branches and their costs.
        choices: (T, K) each track's mixture in each prior hypothesis.
        weights: (C, K) of the prior hypotheses.
        order: (T + J,) the tracks, and the detections j as T + j, sorted stably by cluster.
        starts: (C + 1,) the offset of each cluster in `order`.
        prune: A hypothesis is dropped if its weight is below this fraction of the best.
        out: (T + J, K) receives the branch of each track in each posterior hypothesis. An unassigned
            detection j is the first of the new track T + j.
    """
    track_count = len(choices)
    mixture_count = len(problem.pair_bounds) - 1
    capacity = weights.shape[1]
    marks = np.empty((5, len(out) - track_count), np.int64)
    duals = np.empty((2, len(out) - track_count))
    mixtures = np.empty(track_count, np.int64)  # of each row
    branches = np.empty(track_count, np.int64)
    parents = np.empty((2, capacity), np.int64)  # each solution's parent, and its first free row
    subproblem = Problem(problem.costs.copy(), problem.detections, problem.pair_bounds)
    posterior = np.empty(weights.shape)
    log_total = 0.0
    for c in range(len(weights)):
        nodes = order[starts[c] : starts[c + 1]]
        n = 0
        while n < len(nodes) and nodes[n] < track_count:
            n += 1
        queue = [(-math.inf, 0, -1, 0)]  # a bound, the prior hypothesis, the parent, and the first free row
        for prior in range(1, capacity):
            if weights[c, prior] > 0.0:
                queue.append((-math.inf, prior, -1, 0))
        count = 0
        min_cost = max_cost = math.inf
        while len(queue) and count < capacity and queue[0][0] <= max_cost:
            _, prior, parent, first = heapq.heappop(queue)
            for r in range(n):
                mixtures[r] = choices[nodes[r], prior]
                branches[r] = out[nodes[r], parent] if r < first else -1
            for node in nodes[n:]:
                marks[OWNER, node - track_count] = _FREE
                duals[PRICE, node - track_count] = 0.0
                duals[DISTANCE, node - track_count] = math.inf
            _set_penalty(out[nodes[first]], parents, parent, first, subproblem.costs, problem.costs, math.inf)
            cost = _solve(subproblem, mixtures[:n], branches[:n], first, marks, duals)
            cost -= math.log(weights[c, prior])
            if cost < math.inf and len(queue) and cost > queue[0][0]:
                heapq.heappush(queue, (cost, prior, parent, first))
            elif cost < math.inf and cost <= max_cost:
                min_cost = min(min_cost, cost)
                max_cost = min_cost - math.log(prune)
                posterior[c, count] = cost
                parents[0, count], parents[1, count] = parent, first
                for r in range(n):
                    out[nodes[r], count] = branches[r]
                    if r >= first and mixtures[r] >= 0:
                        bound = cost + _bound_regret(subproblem, mixtures[r], branches[r], r, marks, duals)
                        if bound < max_cost:
                            heapq.heappush(queue, (bound, prior, count, r))
                for node in nodes[n:]:
                    j = node - track_count
                    out[node, count] = mixture_count + j if marks[OWNER, j] == _FREE else -1
                count += 1
            _set_penalty(out[nodes[first]], parents, parent, first, subproblem.costs, problem.costs, 0.0)
        total = 0.0
        for k in range(count):
            posterior[c, k] = math.exp(min_cost - posterior[c, k])
            total += posterior[c, k]
        for k in range(capacity):
            posterior[c, k] = posterior[c, k] / total if k < count else 0.0
        log_total += math.log(total) - min_cost
    return posterior, log_total


@leaf
def _set_penalty(
    branches: Ints, parents: Ints, parent: int, row: int, costs: Floats, base_costs: Floats, penalty: float
) -> None:
    """Set `costs` to `base_costs + penalty` for the branches that a subproblem excludes from its first `row`.

    Those are the entries of `branches` (K,), that row's branch in each solution, for `parent` and for the
    ancestors that were partitioned at the same row.
    """
    while parent >= 0:
        costs[branches[parent]] = base_costs[branches[parent]] + penalty
        parent = parents[0, parent] if parents[1, parent] == row else -1


@leaf
def _get_reduced_cost(problem: Problem, branch: int, duals: Floats) -> float:
    """Return the cost of `branch` minus the dual price of its detection."""
    j = problem.detections[branch]
    return float(problem.costs[branch] - (duals[PRICE, j] if j >= 0 else 0.0))


@leaf
def _bound_regret(problem: Problem, mixture: int, branch: int, row: int, marks: Ints, duals: Floats) -> float:
    """Return a lower bound on the cost increase if `row` may not use `branch`, and earlier rows are fixed."""
    best = math.inf if branch == mixture else problem.costs[mixture]
    for h in range(problem.pair_bounds[mixture], problem.pair_bounds[mixture + 1]):
        owner = marks[OWNER, problem.detections[h]]
        if owner == _FREE or owner > row:
            best = min(best, _get_reduced_cost(problem, h, duals))
    return float(best - _get_reduced_cost(problem, branch, duals))


@leaf
def _solve(problem: Problem, mixtures: Ints, branches: Ints, first: int, marks: Ints, duals: Floats) -> float:
    """Assign the cheapest `branches` to the rows from `first` on. Return all rows' cost, or infinity."""
    for row in range(first):
        if branches[row] >= 0 and problem.detections[branches[row]] >= 0:
            marks[OWNER, problem.detections[branches[row]]] = _FIXED
    for row in range(first, len(mixtures)):
        if mixtures[row] >= 0 and not _augment(problem, mixtures, branches, row, marks, duals):
            return math.inf
    total = 0.0
    for branch in branches:
        total += problem.costs[branch] if branch >= 0 else 0.0
    return total


@leaf
def _augment(
    problem: Problem, mixtures: Ints, branches: Ints, start: int, marks: Ints, duals: Floats
) -> bool:
    """Assign row `start` by the shortest augmenting path (Jonker and Volgenant, 1987), or return False.

    A path ends at a free detection, or at a row that is missed instead.
    """
    prices, distances = duals[PRICE], duals[DISTANCE]
    row = start
    offset = 0.0
    path_length = math.inf
    last_row = last_branch = -1
    visited_count = 0
    while row >= 0:
        mixture = mixtures[row]
        if offset + problem.costs[mixture] < path_length:
            path_length, last_row, last_branch = offset + problem.costs[mixture], row, mixture
        for h in range(problem.pair_bounds[mixture], problem.pair_bounds[mixture + 1]):
            j = problem.detections[h]
            distance = offset + problem.costs[h] - prices[j]
            if marks[OWNER, j] == _FREE:
                if distance < path_length:
                    path_length, last_row, last_branch = distance, row, h
            elif marks[OWNER, j] != _FIXED and distance < distances[j]:
                if distances[j] == math.inf:
                    marks[VISITED, visited_count] = j
                    marks[IS_FINAL, j] = 0
                    visited_count += 1
                if not marks[IS_FINAL, j]:
                    distances[j] = distance
                    marks[VIA_ROW, j] = row
                    marks[VIA_BRANCH, j] = h
        nearest = -1
        for j in marks[VISITED, :visited_count]:
            if not marks[IS_FINAL, j] and distances[j] < (path_length if nearest < 0 else distances[nearest]):
                nearest = j
        row = marks[OWNER, nearest] if nearest >= 0 else -1
        if row >= 0:
            marks[IS_FINAL, nearest] = 1
            offset = distances[nearest] - _get_reduced_cost(problem, branches[row], duals)
    for j in marks[VISITED, :visited_count]:
        prices[j] += min(distances[j] - path_length, 0.0) if marks[IS_FINAL, j] else 0.0
        distances[j] = math.inf
    while last_row >= 0:
        released_branch = branches[last_row]
        branches[last_row] = last_branch
        if problem.detections[last_branch] >= 0:
            marks[OWNER, problem.detections[last_branch]] = last_row
        if last_row == start:
            return True
        last_row = marks[VIA_ROW, problem.detections[released_branch]]
        last_branch = marks[VIA_BRANCH, problem.detections[released_branch]]
    return False
