"""The PHD update (Vo and Ma, 2006), as an assignment of the branches of `gating` to slots."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._kernels.multitarget.association import log_add
from gmtrack._utils.arrays import Floats, Ints


@kernel
def assign_phd_masses(
    masses: Floats, log_masses: Floats, slots: Ints, detections: Ints, node_count: int
) -> tuple[Ints, Floats, float]:
    """Return each branch's posterior slot and mass, and the log-likelihood ratio against clutter alone.

    A miss keeps its mass e, from `log_masses`. The branches of detection j get e / (1 + Σ e), and all go to
    one slot: that of the mixture that contributes most, which preserves its label, or else B + j. `masses`
    (B,) are those of the prior mixtures; `slots`, `detections` and `node_count` are as in `gating`.
    """
    mixture_count = len(masses)
    log_totals = np.zeros(node_count - mixture_count)
    for h in range(mixture_count, len(slots)):
        log_totals[detections[h]] = log_add(log_totals[detections[h]], log_masses[h])
    new_masses = np.empty(len(slots))
    log_likelihood = 0.0
    for h in range(len(slots)):
        new_masses[h] = math.exp(log_masses[h] - (0.0 if h < mixture_count else log_totals[detections[h]]))
        if h < node_count:
            log_likelihood += new_masses[h] - masses[h] if h < mixture_count else log_totals[detections[h]]
    matches = np.empty(node_count, np.int64)
    _match_greedily(new_masses, slots, detections, mixture_count, matches, np.empty(node_count, np.int64))
    new_slots = np.empty(len(slots), np.int64)
    for h in range(len(slots)):
        new_slots[h] = h if h < mixture_count else matches[mixture_count + detections[h]]
    return new_slots, new_masses, log_likelihood


@leaf
def _match_greedily(
    masses: Floats, slots: Ints, detections: Ints, mixture_count: int, matches: Ints, best_branches: Ints
) -> None:
    """Match mixtures with detections, in descending order of the `masses` of their pairs.

    `matches` (B + J,) receives the node that each node is matched with, or that node itself if it is
    unmatched. `best_branches` (B + J,) is scratch memory.
    """
    node_count = len(matches)
    for node in range(node_count):
        matches[node] = node
    has_changed = True
    while has_changed:
        for node in range(node_count):
            best_branches[node] = node  # a pair must outweigh the miss, and the detection's new target
        for h in range(node_count, len(slots)):
            ends = (slots[h], mixture_count + detections[h])
            if matches[ends[0]] == ends[0] and matches[ends[1]] == ends[1]:
                for node in ends:
                    if masses[h] > masses[best_branches[node]]:
                        best_branches[node] = h
        has_changed = False
        for h in range(node_count, len(slots)):
            if best_branches[slots[h]] == h == best_branches[mixture_count + detections[h]]:
                matches[slots[h]] = mixture_count + detections[h]
                matches[mixture_count + detections[h]] = slots[h]
                has_changed = True
