"""A `FusionMemory` as part of a saved filter. Kernels check no bounds, so every loaded array is validated."""

import math
from typing import Any

import numpy as np

from gmtrack._kernels.fusion.correlations import LEVELS
from gmtrack._utils import validation
from gmtrack.filtering.checkpoint import deserialize_belief, read_array, read_indices, serialize_belief
from gmtrack.fusion.estimate import FusionMemory
from gmtrack.fusion.health.accounts import Health
from gmtrack.fusion.weights.learned import Correlations
from gmtrack.fusion.weights.repeats import Latest
from gmtrack.mixture import create_unchecked_mixture


def serialize_memory(memory: FusionMemory) -> dict[str, Any]:
    """Return `memory` as JSON values."""
    times = memory.report_times.T.tolist()
    document: dict[str, Any] = {
        "reports": [{"time": time, "gap": dt} if time > -math.inf else None for time, dt in times],
        "local_beliefs": list(map(serialize_belief, memory.local_beliefs)),
    }
    if memory.map_belief is not None:
        document["followed"] = serialize_belief(memory.map_belief)
    if (faults := memory.fault_hypotheses) is not None:
        document["health"] = _serialize_fields(faults.gaussians, "log_weights", "means", "covariances")
        document["health"] |= _serialize_fields(faults, "plan", "latest", "move", "colour", "leader")
    if (latest := memory.latest_measurements) is not None:
        values = [value and np.frombuffer(value).tolist() for value in latest.values]
        document["latest"] = latest._asdict() | {"values": values}
    if memory.correlations is not None:
        document["correlations"] = _serialize_fields(memory.correlations, *Correlations._fields)
    return document


def _serialize_fields(record: Any, *names: str) -> dict[str, Any]:
    return {name: np.asarray(getattr(record, name)).tolist() for name in names}


def deserialize_memory(
    document: dict[str, Any], initial: FusionMemory, setup: dict[str, Any], sensor_dims: list[int]
) -> FusionMemory:
    """Return the validated memory in a saved `document`.

    Args:
        document: One of version 1 has only report times and local beliefs.
        initial: The filter's initial memory, which supplies the shapes and whatever `document` lacks.
        setup: From the filter's `get_setup`.
        sensor_dims: The length of each sensor's z.
    """
    count = len(sensor_dims)
    reports = document["witnesses" if document["version"] == 1 else "reports"] or [None] * count
    local_beliefs = tuple(deserialize_belief(entries, setup) for entries in document["local_beliefs"])
    for name, length in (("reports", len(reports)), ("local_beliefs", len(local_beliefs) or count)):
        if length != count:
            raise ValueError(f"{name} must have an entry for each of {count} sensors, got {length}")
    times = [validation.validate_number(entry["time"], "time") if entry else -math.inf for entry in reports]
    intervals = [validation.validate_number(entry["gap"], "gap", 0.0) if entry else 0.0 for entry in reports]
    map_belief = deserialize_belief(document["followed"], setup) if "followed" in document else None
    *_, faults, latest, correlations = initial
    if faults is not None and "health" in document:
        latest = _deserialize_latest(document["latest"], count)
        faults = _deserialize_faults(document["health"], faults, sensor_dims)
    if correlations is not None and "correlations" in document:
        correlations = _deserialize_correlations(document["correlations"], correlations)
    return FusionMemory(np.array([times, intervals]), local_beliefs, map_belief, faults, latest, correlations)


def _deserialize_faults(entries: dict[str, Any], initial: Health, sensor_dims: list[int]) -> Health:
    count, augmented_dim = validation.validate_matrix(entries["means"], "means").shape
    gaussians = create_unchecked_mixture(
        read_array(entries, "log_weights", (count,)),
        read_array(entries, "means", (count, augmented_dim)),
        read_array(entries, "covariances", (count, augmented_dim, augmented_dim)),
    )
    table = read_array(entries, "plan", (count, initial.plan.shape[1])).astype(np.int64)
    map_index = read_indices(entries, "leader", (), 0, count).item()
    if not initial.can_hold(table, augmented_dim, sensor_dims):
        raise ValueError(f"health.plan must hold known sensor conditions that fit dimension {augmented_dim}")
    names = ("latest", "move", "colour")
    arrays = {name: read_array(entries, name, getattr(initial, name).shape) for name in names}
    return Health.of(gaussians._packed, table, leader=map_index, **arrays)


def _deserialize_latest(entries: dict[str, Any], count: int) -> Latest:
    values = [z and validation.validate_finite_array(z, "values").tobytes() for z in entries["values"]]
    if len(values) != count:
        raise ValueError(f"latest.values must have an entry for each of {count} sensors, got {len(values)}")
    origins = read_indices(entries, "origins", (count,), 0, count).tolist()
    *counts, probabilities = (read_array(entries, name, (count,), 0.0) for name in Latest._fields[2:])
    measurement_counts, repeat_counts = (list(map(int, array)) for array in counts)
    return Latest(values, origins, measurement_counts, repeat_counts, probabilities.tolist())


def _deserialize_correlations(entries: dict[str, Any], initial: Correlations) -> Correlations:
    return Correlations(
        read_array(entries, "held", initial.held.shape),
        read_array(entries, "chances", initial.chances.shape, 0.0),
        read_indices(entries, "medians", initial.medians.shape, 0, len(LEVELS)).astype(np.uint8),
        read_array(entries, "powers", initial.powers.shape, 0.0),
    )
