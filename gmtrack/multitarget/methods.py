"""The updates that keep one mixture for each target. Each is an `Update`."""

from collections.abc import Callable

import numpy as np

from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._kernels.divergences.kl_cost import compute_kl_matrix, compute_log_normalizers
from gmtrack._kernels.jitter import regularize_if_singular
from gmtrack._kernels.multitarget import association, variational
from gmtrack._kernels.multitarget.phd import assign_phd_masses
from gmtrack._kernels.reduction.clusters import merge_clusters
from gmtrack._utils import angle_math
from gmtrack.multitarget.branching import Branches
from gmtrack.multitarget.matching import find_best_matching
from gmtrack.multitarget.pmb_state import PMBState

type Update = Callable[[PMBState, Branches, float], tuple[PMBState, float]]
"""Takes the predicted state `prior`, its `branches` for one scan, and `prune` as for `MultiTargetFilter`.
Returns the posterior, and the scan's log-likelihood ratio against clutter alone."""


def update_jpda(prior: PMBState, branches: Branches, prune: float) -> tuple[PMBState, float]:
    """Replace each target of `prior` by the mixture of its `branches`, weighted by marginal probability.

    This is joint integrated PDA (Mušicki and Evans, 2004), and the track-oriented PMB filter (Williams,
    2015a). The arguments and the result are those of an `Update`.
    """
    batch, log_masses, slots, detections, node_count = branches
    probabilities, existence, log_likelihood = association.compute_marginals(
        prior.masses, prior.undetected_count, log_masses, slots, detections, node_count
    )
    assignment = slots, np.arange(len(slots)), probabilities * existence
    return prior.apply_assignment(assignment, batch, prune), log_likelihood


def update_variational_pmb(prior: PMBState, branches: Branches, prune: float) -> tuple[PMBState, float]:
    """Update as `update_jpda` does, after competing targets have exchanged `branches` (Williams, 2015b).

    The exchange makes each target's mixture compact. The arguments and the result are those of an `Update`.
    """
    batch, log_masses, slots, detections, node_count = branches
    probabilities, existence, log_likelihood = association.compute_marginals(
        prior.masses, prior.undetected_count, log_masses, slots, detections, node_count
    )
    masses = probabilities * existence
    conflicts, starts = variational.group_conflicts(slots, detections, masses, node_count)
    if not len(conflicts):
        return prior.apply_assignment((slots, np.arange(len(slots)), masses), batch, prune), log_likelihood
    moments = regularize_if_singular(batch.take(conflicts).collapse_mixtures())
    assignment = variational.reassign_branches(
        conflicts,
        starts,
        moments,
        compute_log_normalizers(moments),
        slots,
        probabilities,
        existence,
        angle_math.encode_mask(batch.angles),
        get_function_pointer(merge_clusters, variational.MERGE),
        get_function_pointer(compute_kl_matrix, variational.KL_MATRIX),
    )
    return prior.apply_assignment(assignment, batch, prune), log_likelihood


def update_gnn(prior: PMBState, branches: Branches, prune: float) -> tuple[PMBState, float]:
    """Keep only the `branches` of the best assignment, which is the global nearest neighbor method.

    Tracks are confirmed and deleted by their scores (Blackman and Popoli, 1999, chapter 6): the odds that
    one exists are multiplied by the likelihood ratio of its branch. So a pair of mass e has the weight
    e + 1 − r, where 1 − r is the probability that the track is false, and the detection is clutter. The
    arguments and the result are those of an `Update`.
    """
    batch, log_masses, slots, detections, node_count = branches
    log_weights, existence = association.compute_branch_weights(
        prior.masses, prior.undetected_count, log_masses, node_count
    )
    pairs = slice(node_count, None)
    tracks, new_tracks = slots[pairs], len(prior.masses) + detections[pairs]
    with np.errstate(divide="ignore"):
        log_absence = np.log(np.maximum(1.0 - prior.masses[tracks], 0.0))
        log_weights[pairs] = np.logaddexp(log_weights[pairs], log_absence)
    existence[pairs] = np.exp(log_masses[pairs] - log_weights[pairs])
    gains = log_weights[pairs] - log_weights[tracks] - log_weights[new_tracks]
    edges = np.flatnonzero(gains > 0.0)
    is_selected = np.arange(len(slots)) < node_count
    is_selected[node_count + edges] = find_best_matching(tracks[edges], new_tracks[edges], gains[edges])
    is_selected[tracks[is_selected[pairs]]] = False
    is_selected[new_tracks[is_selected[pairs]]] = False
    assignment = slots, np.arange(len(slots)), is_selected * existence
    return prior.apply_assignment(assignment, batch, prune), float(log_weights[is_selected].sum())


def update_phd(prior: PMBState, branches: Branches, prune: float) -> tuple[PMBState, float]:
    """Apply the Gaussian-mixture PHD update (Vo and Ma, 2006), with each detection's terms as one mixture.

    A mixture, and not a component, is reported as a target. So any reducer can be used, however it divides a
    target among components. The arguments and the result are those of an `Update`.
    """
    batch, log_masses, slots, detections, node_count = branches
    slots, masses, log_likelihood = assign_phd_masses(prior.masses, log_masses, slots, detections, node_count)
    return prior.apply_assignment((slots, np.arange(len(slots)), masses), batch, prune), log_likelihood
