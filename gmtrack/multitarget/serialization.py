"""A `PMBState` as entries of a JSON file, from which a run continues bit for bit."""

from typing import Any

import numpy as np

from gmtrack._utils.validation import validate_finite_array, validate_integer
from gmtrack.filtering.checkpoint import deserialize_belief, read_array, read_indices, serialize_belief
from gmtrack.limits import MAX_DETECTIONS, MAX_TRACKS
from gmtrack.mixture import MixtureBatch
from gmtrack.multitarget.pmb_state import HypothesisTable, PMBState

_TABLE_KEYS = ("tracks", "chances", "history", "clusters", "choices", "weights")
"""The key under which each field of `HypothesisTable` is saved."""


def serialize_pmb_state(state: PMBState) -> dict[str, Any]:
    """Return `state` as JSON values."""
    entries = {
        "members": [serialize_belief(state.batch[b : b + 1]) for b in range(len(state.batch))],
        "masses": state.masses.tolist(),
        "labels": state.labels.tolist(),
        "undetected": state.undetected_count,
    }
    if table := state.hypothesis_table:
        entries["hypotheses"] = {key: field.tolist() for key, field in zip(_TABLE_KEYS, table, strict=True)}
    return entries


def deserialize_pmb_state(entries: dict[str, Any], setup: dict[str, Any], initial: PMBState) -> PMBState:
    """Return the state in `entries`, for a filter with this `setup` and `initial` state.

    Every index is validated, since the kernels check no bounds.
    """
    beliefs = [deserialize_belief(belief, setup) for belief in entries["members"]]
    masses = read_array(entries, "masses", (len(beliefs),), 0.0)
    label_count = validate_integer(entries["labels_used"], "labels_used", 0)
    labels = read_indices(entries, "labels", masses.shape, 0, label_count + 1)
    undetected_count = validate_integer(entries["undetected"], "undetected", initial.site_count)
    if undetected_count > len(beliefs):
        raise ValueError(f"undetected must be at most the {len(beliefs)} members, got {undetected_count}")
    batch = MixtureBatch.concatenate([initial.batch[:0], *beliefs])
    table = None
    if initial.hypothesis_table is not None:
        table = _parse_table(entries["hypotheses"], len(beliefs), undetected_count, setup["depth"])
    return PMBState(batch, masses, labels, initial.site_count, undetected_count, table)


def _parse_table(entries: dict[str, Any], size: int, undetected_count: int, depth: int) -> HypothesisTable:
    """Return the validated table in `entries`, for a state with `size` mixtures."""
    track_count = len(entries["clusters"])
    weights = validate_finite_array(entries["weights"] or np.empty((0, 1)), "weights")
    if weights.ndim != 2 or not np.allclose(weights.sum(axis=1), 1.0) or not (weights[:, 0] > 0).all():
        raise ValueError(f"weights must have rows that sum to 1 and start above 0, got {weights}")
    probabilities = read_array(entries, "chances", (size,))
    tracks = read_indices(entries, "tracks", (size,), -MAX_TRACKS, track_count)
    if ((tracks < 0) != (np.arange(size) < undetected_count)).any():
        raise ValueError(f"tracks must be negative for exactly the first {undetected_count}, got {tracks}")
    choices = read_indices(entries, "choices", (track_count, weights.shape[1]), -1, size)
    if (is_invalid := (choices >= 0) & (tracks[choices] != np.arange(track_count)[:, None])).any():
        raise ValueError(f"choices must be members of their row's track, got {choices[is_invalid][0]}")
    history = read_indices(entries, "history", (size, depth), -1, depth * MAX_DETECTIONS)
    clusters = read_indices(entries, "clusters", (track_count,), 0, len(weights))
    return HypothesisTable(tracks, probabilities, history, clusters, choices, weights)
