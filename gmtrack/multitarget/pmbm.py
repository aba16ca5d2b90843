"""The Poisson multi-Bernoulli mixture filter (García-Fernández et al., 2018), with clustering."""

from dataclasses import dataclass

import numpy as np

from gmtrack._kernels.multitarget import association, murty
from gmtrack._kernels.multitarget.graphs import find_clusters
from gmtrack._kernels.multitarget.hypotheses import regroup_hypotheses
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.validation import validate_integer, validate_number
from gmtrack.limits import check_table
from gmtrack.multitarget.branching import Branches
from gmtrack.multitarget.pmb_state import HypothesisTable, PMBState, sum_by_key

_MAX_HYPOTHESES = 10_000
_MAX_DEPTH = 100


@dataclass(frozen=True)
class PMBM:
    """The method that keeps several joint associations, so that later scans can decide between them.

    The alternatives of one track are merged, into a mixture for the reducer, once they have the same
    detections in the last `depth` scans. Tracks with no common detection in those scans are then treated as
    independent, and each cluster of the others has separate hypotheses. With large enough values of both
    arguments, and no pruning, it is exact.

    Args:
        hypotheses: The maximum for each cluster. More lose less where many targets meet, and take longer.
        depth: The number of scans for which an association stays undecided. More needs more `hypotheses`.
    """

    hypotheses: int = 100
    depth: int = 2

    def __post_init__(self) -> None:
        validate_number(validate_integer(self.hypotheses, "hypotheses"), "hypotheses", 1, _MAX_HYPOTHESES)
        validate_number(validate_integer(self.depth, "depth", 0), "depth", 0, _MAX_DEPTH)

    def create_initial_table(self, mixture_count: int, undetected: int) -> HypothesisTable:
        """Return the initial table for `mixture_count` mixtures. The first `undetected` are not tracks.

        The targets are independent, so each is a track and a cluster, with one hypothesis.
        """
        track_count = mixture_count - undetected
        return HypothesisTable(
            tracks=np.arange(mixture_count) - undetected,
            probabilities=np.ones(mixture_count),
            history=np.full((mixture_count, self.depth), -1),
            clusters=np.arange(track_count),
            choices=np.arange(undetected, mixture_count).reshape(track_count, 1),
            weights=np.ones((track_count, 1)),
        )

    def __call__(self, prior: PMBState, branches: Branches, prune: float) -> tuple[PMBState, float]:
        """Update with one scan.

        Args:
            prior: The predicted state.
            branches: Its single-target hypotheses for the scan.
            prune: As for `MultiTargetFilter`.

        Returns:
            The posterior, and the scan's log-likelihood ratio against clutter alone.
        """
        table = prior.hypothesis_table
        assert table is not None
        mixture_count, undetected_count = len(prior.masses), prior.undetected_count
        track_count, detection_count = len(table.clusters), branches.node_count - mixture_count
        check_table(track_count + detection_count, 8 * self.hypotheses, "the table of PMBM's hypotheses")

        # Detection j starts track T + j. Each branch gets a track, and a history that starts with this scan.
        tracks = np.concatenate([table.tracks, track_count + np.arange(detection_count)])[branches.slots]
        slot_history = np.full((branches.node_count, 1 + self.depth), -1)
        slot_history[:mixture_count, 1:] = table.history + detection_count * (table.history >= 0)
        history = slot_history[branches.slots]
        history[:, 0] = branches.detections

        log_weights, existence = association.compute_branch_weights(
            prior.masses, undetected_count, branches.log_masses, branches.node_count
        )
        clusters = _cluster_tracks(tracks, history, track_count)[: track_count + detection_count]
        choices, weights, log_ratio = self._find_hypotheses(table, branches, clusters, log_weights, prune)
        log_ratio += (
            log_weights[:undetected_count].sum() + log_weights[mixture_count : branches.node_count].sum()
        )

        probabilities = sum_by_key(choices.ravel() + 1, weights[clusters].ravel(), len(tracks) + 1)[1:]
        probabilities[:undetected_count] = 1.0
        table = HypothesisTable(tracks, probabilities, history[:, : self.depth], clusters, choices, weights)
        return _merge_branches(prior, branches, table, existence, prune), float(log_ratio)

    def _find_hypotheses(
        self, table: HypothesisTable, branches: Branches, clusters: Ints, log_weights: Floats, prune: float
    ) -> tuple[Ints, Floats, float]:
        """Return the best hypotheses of the new `clusters` (T + J,), which extend those of the prior `table`.

        Returns:
            Each old and new track's branch in each hypothesis, their weights, and the log-normalizer.
        """
        mixture_count, node_count = len(table.tracks), branches.node_count
        sizes = np.bincount(clusters)
        weights = np.zeros((len(sizes), self.hypotheses))
        weights[:, 0] = 1.0
        order = np.lexsort((table.clusters, clusters[: len(table.clusters)]))
        choices = regroup_hypotheses(
            table.choices, table.weights, table.clusters, clusters, order, prune, weights
        )

        # A pair's cost is relative to its detection's new track, so that an unassigned detection costs zero.
        costs = -log_weights
        costs[node_count:] += log_weights[mixture_count + branches.detections[node_count:]]
        pair_bounds = node_count + branches.slots[node_count:].searchsorted(np.arange(mixture_count + 1))
        problem = murty.Problem(costs, branches.detections, pair_bounds)
        new_choices = np.full((len(clusters), self.hypotheses), -1)
        starts = np.concatenate([[0], sizes.cumsum()])
        weights, log_normalizer = murty.find_best_hypotheses(
            problem, choices, weights, clusters.argsort(kind="stable"), starts, prune, new_choices
        )
        hypothesis_count = max(np.count_nonzero(weights.any(axis=0)), 1)
        return new_choices[:, :hypothesis_count], weights[:, :hypothesis_count].copy(), log_normalizer


def _cluster_tracks(tracks: Ints, history: Ints, track_count: int) -> Ints:
    """Return the cluster of each old track, and then of each detection in the branches' `history`.

    A common detection links tracks. Detection j of this scan is the same node as its new track, T + j.
    """
    rows, columns = (history >= 0).nonzero()
    node_count = track_count + int(history.max(initial=-1)) + 1
    return find_clusters(node_count, tracks[rows], track_count + history[rows, columns], node_count)


def _merge_branches(
    prior: PMBState, branches: Branches, table: HypothesisTable, existence: Floats, prune: float
) -> PMBState:
    """Return the posterior, which has a mixture for each distinct history of each track.

    `table` and `existence` are indexed by branch. A branch is dropped if its `existence` is at most `prune`.
    """
    is_retained = (existence > prune) & (table.probabilities * existence > 0.0)
    is_retained[: prior.site_count] = True
    retained = is_retained.nonzero()[0]
    keys = np.column_stack([table.history[retained], table.tracks[retained]])
    order = np.lexsort(keys.T)
    sources, keys = retained[order], keys[order]
    is_first = np.ones(len(keys), np.bool_)
    is_first[1:] = (keys[1:] != keys[:-1]).any(axis=1)
    slots = is_first.cumsum() - 1
    probabilities = sum_by_key(slots, table.probabilities[sources])
    masses = table.probabilities[sources] / probabilities[slots] * existence[sources]

    first_sources = sources[is_first]
    tracks, history = table.tracks[first_sources], table.history[first_sources]
    undetected_count = int(tracks.searchsorted(0))
    retained_tracks = np.bincount(tracks[undetected_count:]).nonzero()[0]
    tracks[undetected_count:] = retained_tracks.searchsorted(tracks[undetected_count:])
    slot_by_branch = np.full(len(table.tracks) + 1, -1)  # the last entry maps the choice −1 to itself
    slot_by_branch[sources] = slots
    clusters, choices = table.clusters[retained_tracks], slot_by_branch[table.choices[retained_tracks]]
    table = HypothesisTable(tracks, probabilities, history, clusters, choices, table.weights)

    # The slots are the merged mixtures, not those of `prior`, so they have other labels and counts.
    labels = np.zeros(branches.node_count, np.int64)
    labels[: len(prior.labels)] = prior.labels
    by_slot = prior._replace(labels=labels[branches.slots[first_sources]], undetected_count=undetected_count)
    posterior = by_slot.apply_assignment((slots, sources, masses), branches.batch, prune, prune_slots=False)
    return posterior._replace(hypothesis_table=table)
