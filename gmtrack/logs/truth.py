"""True states from a log's partitions, prepared for linear interpolation."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gmtrack._utils.arrays import Floats
from gmtrack.data.dataset import Truth
from gmtrack.logs.conversion import convert_columns
from gmtrack.logs.geodesy import LocalFrame
from gmtrack.logs.loader import Partition
from gmtrack.logs.selection import canonicalize_labels
from gmtrack.logs.spec import TruthSource
from gmtrack.logs.units import ANGLE_UNITS

_MAX_DT_RATIO = 10  # the default `max_gap`, as a multiple of the typical dt


def create_truth(
    sources: Sequence[TruthSource], partitions: Sequence[Partition], origin: int, frame: LocalFrame | None
) -> Truth:
    """Join the truth's partitions.

    Args:
        sources: The [log.truth] tables, which must have the same states.
        partitions: Their rows in each file.
        origin: The integer second to subtract from all times.
        frame: The frame into which latitude and longitude are projected.

    Returns:
        The truth, with angles unwrapped and values at equal times averaged. A row of NaN prevents
        interpolation across each interval that is longer than `max_gap`.
    """
    return _prepare_interpolation(sources[0], *_join_partitions(sources, partitions, origin, frame))


def create_target_truths(
    sources: Sequence[TruthSource], partitions: Sequence[Partition], origin: int, frame: LocalFrame | None
) -> dict[str, Truth]:
    """Return the truth of each target in the `identity` column. The arguments are as in `create_truth`."""
    if any(source.identity is None for source in sources):
        raise ValueError("log.truth: identity must be set in every table, or in none")
    times, values = _join_partitions(sources, partitions, origin, frame)
    labels = [label for partition in partitions for label in partition.identities or ()]
    identities = canonicalize_labels(pa.array(labels, pa.string()))
    rows_by_target: dict[str, dict[float, int]] = defaultdict(dict)  # the first row at each time
    errors = np.zeros((2, len(times)), np.bool_)  # whether a row is unnamed, and whether it is conflicting
    for row in np.flatnonzero(~np.isnan(values).all(axis=1)).tolist():
        first = rows_by_target[identities[row]].setdefault(times[row], row)
        errors[0, row] = not identities[row]
        errors[1, row] = first != row and not np.array_equal(values[first], values[row], equal_nan=True)
    ends = np.cumsum([len(partition.values) for partition in partitions])
    for partition, (is_unnamed, is_conflicting) in zip(partitions, np.hsplit(errors, ends[:-1]), strict=True):
        assert isinstance(partition.source, TruthSource)
        column = partition.source.identity
        partition.table.reject_rows(is_unnamed, column, "the row does not say which target it is")
        partition.table.reject_rows(is_conflicting, column, "this target has another state at the same time")
        # If the row were dropped, the target would count as absent, and a correct estimate of it as false.
        is_partial = np.isnan(partition.values).any(axis=1) & ~np.isnan(partition.values).all(axis=1)
        partition.table.reject_rows(is_partial, None, "part of this true state is missing")
    indices = {name: list(rows_by_target[name].values()) for name in sorted(rows_by_target)}
    return {name: _prepare_interpolation(sources[0], times[i], values[i]) for name, i in indices.items()}


def _join_partitions(
    sources: Sequence[TruthSource], partitions: Sequence[Partition], origin: int, frame: LocalFrame | None
) -> tuple[Floats, Floats]:
    """Return the times (n,) and the values (n, k) of all rows, with the columns sorted by state name."""
    state_names = [sorted(source.state) for source in sources]
    if any(names != state_names[0] for names in state_names):
        raise ValueError(f"log.truth: every table must have the same states, got {state_names}")
    blocks = []
    for partition in partitions:
        blocks.append(convert_columns(partition, partition.source.get_columns(), frame))
        partition.reject_missing_times(blocks[-1], "true state")
    values = np.concatenate(blocks)
    if np.isnan(values).all():
        raise ValueError(f"{partitions[0].table.name}: there is no row of truth")
    return np.concatenate([partition.timestamps.to_seconds(origin) for partition in partitions]), values


def _prepare_interpolation(source: TruthSource, times: Floats, values: Floats) -> Truth:
    """Return the non-empty rows of `values` (n, k) as the truth that `create_truth` describes."""
    names = sorted(source.state)
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    rows = rows[np.argsort(times[rows], kind="stable")]
    values = values[rows]
    for index, name in enumerate(names):
        if source.unit(source.state[name]) in ANGLE_UNITS:
            is_present = ~np.isnan(values[:, index])
            values[is_present, index] = np.unwrap(values[is_present, index])
    times, values = _average_equal_times(times[rows], values)
    times, values = _insert_nan_rows(times, values, source.max_gap)
    return Truth(times, values[:, [names.index(name) for name in source.state]], tuple(source.state))


def _average_equal_times(times: Floats, values: Floats) -> tuple[Floats, Floats]:
    starts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    if len(starts) == len(times):
        return times, values
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=np.float64)
    sums = np.add.reduceat(np.nan_to_num(values), starts)
    return times[starts], sums / np.where(counts, counts, np.nan)


def _insert_nan_rows(times: Floats, values: Floats, max_dt: float | None) -> tuple[Floats, Floats]:
    """Return `times` and `values` with a row of NaN at the midpoint of each interval longer than `max_dt`."""
    if len(times) < 2:
        return times, values
    dt = np.diff(times)
    typical_dt = np.quantile(dt, 0.9)  # not the median, which is near zero if rows come in bursts
    indices = np.flatnonzero(dt > (max_dt or _MAX_DT_RATIO * typical_dt))
    midpoints = times[indices] + dt[indices] / 2
    return np.insert(times, indices + 1, midpoints), np.insert(values, indices + 1, np.nan, axis=0)
