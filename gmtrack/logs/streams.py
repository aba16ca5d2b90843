"""The inputs of a filter, from a log's partitions: each sensor's measurement stream, and the control."""

from collections.abc import Sequence

import numpy as np

from gmtrack._utils.angle_math import MAX_RADIANS, unwrap_near
from gmtrack._utils.arrays import Floats
from gmtrack.data.series import ArrayRows, Series, Stream
from gmtrack.limits import MAX_STEPS_IN_A_GAP
from gmtrack.logs.conversion import convert_columns, convert_covariances
from gmtrack.logs.geodesy import LocalFrame
from gmtrack.logs.loader import Partition
from gmtrack.logs.spec import ControlSource, SensorSource
from gmtrack.logs.units import ANGLE_UNITS, COMPASS_UNITS, GEODETIC_UNITS
from gmtrack.models.controls import Controls
from gmtrack.sensors import Sensor

_MAX_JITTER = 0.25  # in periods; more would accept a wrong period, and less would reject imprecise timestamps
_MAX_CONTROL_DT_RATIO = 10  # to the median dt; a longer dt probably means that rows were lost


def create_stream(
    partitions: Sequence[Partition], model: Sensor | None, origin: int, frame: LocalFrame | None
) -> tuple[Stream, Floats, list[str]]:
    """Join one sensor's partitions into its measurement stream.

    Args:
        partitions: The sensor's rows in each file.
        model: The sensor, if known. One with clutter gets a scan for each time.
        origin: The integer second to subtract from all times.
        frame: The frame into which latitude and longitude are projected.

    Returns:
        The stream, the times (n,) of the rows without a value, and notes on the rows that were dropped.
    """
    name, source = partitions[0].name, partitions[0].source
    assert isinstance(source, SensorSource)
    file_series = [_create_series(partition, source, model, origin, frame) for partition in partitions]
    series = Series.join(file_series)
    is_empty = np.isnan(series.z).all(axis=1)
    empty_notes = [f"{name}: the log has no measurement from this sensor"] if is_empty.all() else []
    if model is not None and model.association is not None:
        series, notes = _drop_duplicates(name, series, "keep" if source.duplicates == "keep" else "drop")
        if source.period is not None:
            series = _insert_empty_scans(name, series, source.period)
        return _group_scans(name, series, partitions[0].table.name, origin), np.empty(0), notes + empty_notes
    if source.period is not None:
        raise ValueError(f"log.sensors.{name}.period = {source.period:g} requires a sensor with clutter")
    measured = series[~is_empty] if is_empty.any() else series
    measured, notes = _drop_duplicates(name, measured, source.duplicates)
    return Stream(name, measured), series.times[is_empty], notes + empty_notes


def _create_series(
    partition: Partition, source: SensorSource, model: Sensor | None, origin: int, frame: LocalFrame | None
) -> Series:
    """Return the rows of `partition` that have a time, with their noise, position, velocity and data."""
    z = convert_columns(partition, source.z, frame)
    for index, column in enumerate(source.z):
        if source.unit(column) in ANGLE_UNITS:  # a filter would reject a large angle as being in degrees
            is_large = np.abs(z[:, index]) > MAX_RADIANS
            z[is_large, index] = unwrap_near(z[is_large, index], 0.0)
    partition.reject_missing_times(z, "measurement")
    if model is not None:
        _check_against_model(partition, source, model, z)
    is_measured = ~np.isnan(z)
    extras = {}
    if source.sd or source.covariance:
        extras["noise"] = convert_covariances(partition, source, is_measured)
    for key, entry in {"position": source.position, "velocity": source.velocity, **source.data}.items():
        if columns := entry if isinstance(entry, tuple) else (entry,):
            partition.reject_missing(columns, is_measured.any(axis=1), f"the sensor's {key} is missing")
            values = np.nan_to_num(convert_columns(partition, columns, frame))  # an empty scan may lack them
            extras[key] = values if isinstance(entry, tuple) else values[:, 0]
    times = partition.timestamps.to_seconds(origin)
    series = Series(times, z, extras)
    return series[~np.isnan(times)] if np.isnan(times).any() else series


def _check_against_model(partition: Partition, source: SensorSource, model: Sensor, z: Floats) -> None:
    """Reject a partial detection, a dimension other than `model.dim`, and angles that are not in radians."""
    if model.association is not None:
        is_partial = np.isnan(z).any(axis=1) & ~np.isnan(z).all(axis=1)
        partition.table.reject_rows(is_partial, None, "part of this detection is missing")
    if len(source.z) != model.dim:
        raise ValueError(
            f"log.sensors.{partition.name}.z has {len(source.z)} columns, but the sensor measures {model.dim}"
        )
    for index in model.angles:
        if source.unit(source.z[index]) is None:
            message = 'this angle seems not to be in radians; under units, give "deg", "compass-deg" or "rad"'
            partition.table.reject_rows(np.abs(z[:, index]) > MAX_RADIANS, source.z[index], message)


def _drop_duplicates(name: str, series: Series, rule: str) -> tuple[Series, list[str]]:
    """Return `series` without the rows that `rule`, the `duplicates` setting, drops, and notes on them."""
    if rule == "keep":
        return series, []
    is_repeated = series.find_repeated_rows()
    is_dropped = is_repeated if rule == "held" else is_repeated & (np.diff(series.times, prepend=np.nan) == 0)
    notes = [f"{name}: dropped {is_dropped.sum()} repeated row(s)"] if is_dropped.any() else []
    held_count = (is_repeated & ~is_dropped & ~np.isnan(series.z).all(axis=1)).sum()
    if held_count > max(len(is_repeated) / 3, 10):
        advice = 'if the logger held it, set duplicates = "held"'
        notes.append(f"{name}: {held_count} rows repeat the value before; {advice}")
    return series[~is_dropped] if is_dropped.any() else series, notes


def _insert_empty_scans(name: str, series: Series, period: float) -> Series:
    """Return `series` with a row of NaN for each scan that is missing from an interval of several periods."""
    key = f"log.sensors.{name}.period"
    if series.extras:
        raise ValueError(f"{key}: a scan with no row has no {min(series.extras)}; log a row without z for it")
    times = np.unique(series.times)
    dt = np.diff(times)
    counts = np.rint(dt / period)
    is_irregular = (counts < 1) | (np.abs(dt / period - counts) > _MAX_JITTER)
    if is_irregular.any():
        raise ValueError(f"{key} is {period:g} s, but two scans are {dt[is_irregular][0]:g} s apart")
    if counts.sum() - len(counts) > MAX_STEPS_IN_A_GAP:
        raise ValueError(f"{key} = {period:g} would add over the limit of {MAX_STEPS_IN_A_GAP:,} empty scans")
    grids = [np.linspace(times[k], times[k + 1], int(counts[k]) + 1) for k in np.flatnonzero(counts > 1)]
    scan_times = np.concatenate([np.empty(0), *(grid[1:-1] for grid in grids)])
    return Series.join([series, Series(scan_times, np.full((len(scan_times), series.z.shape[1]), np.nan))])


def _group_scans(name: str, series: Series, file: str, origin: int) -> Stream:
    """Group the detections in `series` into one scan for each time. A row of NaN is an empty scan."""
    times, first_rows = np.unique(series.times, return_index=True)
    detections = series[~np.isnan(series.z).any(axis=1)]
    scan_indices = np.searchsorted(times, detections.times)
    extras = {key: values[first_rows] for key, values in series.extras.items()}
    for key, values in detections.extras.items():
        extras[key][scan_indices] = values
        differs = (extras[key][scan_indices] != values).any(axis=tuple(range(1, values.ndim)))
        if differs.any():
            time = origin + detections.times[differs.argmax()]
            raise ValueError(
                f"{file}: the detections of {name!r} at {time} s differ in their {key}, but form one scan"
            )
    bounds = np.searchsorted(scan_indices, np.arange(len(times) + 1))
    return Stream(name, Series(times, detections.z, extras), bounds)


def create_control(
    source: ControlSource, partitions: list[Partition], origin: int
) -> tuple[Controls, list[str]]:
    """Join the control's partitions.

    Each row applies over the interval that ends at its time. The first interval is as long as the second.

    Args:
        source: The [log.control] table.
        partitions: Its rows in each file.
        origin: The integer second to subtract from all times.

    Returns:
        The control, as rates, and a note if rows seem to be missing.
    """
    for column in source.get_columns():
        if source.unit(column) in (*COMPASS_UNITS, *GEODETIC_UNITS):
            raise ValueError(
                f"log.control: {column!r} is a rate or increment, so it cannot be in {source.unit(column)}; "
                "for a clockwise turn, give it a scale of -1"
            )
    series = Series.join([_create_control_series(partition, origin) for partition in partitions])
    series, _ = _drop_duplicates("control", series, "drop")
    file = partitions[0].table.name
    times = series.times
    dt = np.diff(times)
    if len(times) < 2:
        raise ValueError(f"{file}: the control needs at least two rows, got {len(times)}")
    if not dt.all():
        raise ValueError(f"{file}: the control has two values at {origin + times[dt.argmin()]:.15g} s")
    notes = []
    if dt.max() > _MAX_CONTROL_DT_RATIO * np.median(dt):
        end = origin + times[dt.argmax() + 1]
        notes.append(f"control: one row is applied over the {dt.max():.3g} s up to {end:.15g} s")
    constructor = Controls.from_increments if source.increments else Controls
    return constructor(times, series.z, times[0] - dt[0]), notes


def _create_control_series(partition: Partition, origin: int) -> Series:
    columns = partition.source.get_columns()
    values = convert_columns(partition, columns, None)
    has_values = ~np.isnan(values).all(axis=1)
    partition.reject_missing_times(values, "control")
    partition.reject_missing(columns, has_values, "this part of the control is missing")
    return Series(partition.timestamps.to_seconds(origin), values)[has_values]


def attach_control(rows: ArrayRows, control: Controls, origin: int) -> tuple[ArrayRows, list[str]]:
    """Return the `rows` within the span of `control`, with `control` attached, and a note on any others."""
    start, end = control.span
    in_span = (rows.times >= start) & (rows.times <= end)
    span = f"{origin + start:.3f} to {origin + end:.3f} s"
    if not in_span.any():
        raise ValueError(f"log.control runs from {span} and holds no measurement; check time and time_unit")
    note = f"control: dropped {(~in_span).sum()} row(s) outside its span of {span}"
    return ArrayRows(rows.select_rows(in_span).streams, control), [] if in_span.all() else [note]
