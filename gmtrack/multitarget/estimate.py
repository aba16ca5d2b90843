"""A multi-target filter's state, and the selection of the targets that it reports."""

import numpy as np

from gmtrack._kernels.multitarget.mixing import label_targets
from gmtrack._utils.arrays import Ints
from gmtrack.mixture import Intensity
from gmtrack.mixture.intensity import intensity_from_packed
from gmtrack.multitarget.pmb_state import HypothesisTable, PMBState, sum_by_key
from gmtrack.multitarget.targets import Targets


class TargetsEstimate:
    """A multi-target filter's state after one time. Targets that are reported for the first time get labels.

    Args:
        time: Of the state.
        pmb_state: Every possible target.
        log_likelihood: Of all scans so far, as a ratio against clutter alone.
        labels_used: The number of labels assigned so far. The attribute also counts those assigned here.
        threshold: A target is reported if its existence probability is above this.
    """

    __slots__ = ("_reported_indices", "labels_used", "log_likelihood", "pmb_state", "time")

    def __init__(
        self, time: float, pmb_state: PMBState, log_likelihood: float, labels_used: int, threshold: float
    ) -> None:
        self.time = time
        self.log_likelihood = log_likelihood
        table = pmb_state.hypothesis_table
        if table is None:
            candidates = np.arange(pmb_state.undetected_count, len(pmb_state.masses))
        else:  # the mixtures of each cluster's best hypothesis
            candidates = table.choices[:, 0].copy()
        labels = pmb_state.labels.copy()
        self._reported_indices, self.labels_used = label_targets(
            candidates, pmb_state.masses, threshold, labels, labels_used
        )
        if self.labels_used > labels_used:
            if table is not None:
                _propagate_labels(table, pmb_state.undetected_count, labels)
            pmb_state = pmb_state._replace(labels=labels)
        self.pmb_state = pmb_state

    @property
    def targets(self) -> Targets:
        """The targets that are reported. `Filter` reads them as `belief`."""
        state = self.pmb_state
        indices = self._reported_indices[state.labels[self._reported_indices].argsort()]
        beliefs = state.batch.take(indices)
        existence = state.masses[indices]
        if state.hypothesis_table is not None:
            tracks = state.hypothesis_table.tracks
            detected = slice(state.undetected_count, None)
            existence = sum_by_key(tracks[detected], state.marginal_masses[detected])[tracks[indices]]
        existence = np.minimum(existence, 1.0)
        return Targets(self.time, state.labels[indices], *beliefs.compute_moments(), existence, beliefs)

    belief = targets

    @property
    def intensity(self) -> Intensity:
        """The density of the expected number of targets, including the undetected and the tentative."""
        batch = self.pmb_state.batch
        with np.errstate(divide="ignore"):
            weighted = batch.scale_weights(np.log(self.pmb_state.marginal_masses))
        joined = weighted.with_arrays(weighted._packed, np.array([0, batch.component_count]))
        packed = joined.align_angles(batch.angles).expand_factors()
        return intensity_from_packed(packed, batch.dim, batch.angles)

    def __repr__(self) -> str:
        return f"<TargetsEstimate at time {self.time:g}: {self.targets!r}>"


def _propagate_labels(table: HypothesisTable, undetected_count: int, labels: Ints) -> None:
    """Copy each track's label to all its mixtures in `labels`, in place."""
    tracks = table.tracks[undetected_count:]
    track_labels = np.zeros(len(table.clusters), np.int64)
    np.maximum.at(track_labels, tracks, labels[undetected_count:])
    labels[undetected_count:] = track_labels[tracks]
