"""Assembly of a `Dataset` from a [log] table and its files, with one time origin and one coordinate frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import normalize_column_name, resolve_keys
from gmtrack.data.dataset import Dataset, Truth
from gmtrack.data.series import ArrayRows, Stream
from gmtrack.logs.conversion import find_geodetic_columns
from gmtrack.logs.geodesy import LocalFrame
from gmtrack.logs.loader import Partition, load_partitions
from gmtrack.logs.parsing.timestamps import MAX_FLOAT_SECONDS, TimeNotation, format_timestamps
from gmtrack.logs.spec import AnySource, Column, LogSpec, NamedSource, Run, SensorSource, TruthSource
from gmtrack.logs.streams import attach_control, create_control, create_stream
from gmtrack.logs.truth import create_target_truths, create_truth

_SECONDS_PER_YEAR = 365 * 86400


@dataclass(frozen=True)
class Annotator:
    """Adds timestamps in the log's `notation`, and latitude and longitude, to a DataFrame of estimates."""

    origin: int
    notation: TimeNotation
    frame: LocalFrame | None

    def __call__(self, estimates: Any) -> Any:
        estimates = estimates.copy(deep=False)
        if self.origin or self.notation != "s":
            timestamps = format_timestamps(estimates["time"].to_numpy(), self.origin, self.notation)
            estimates.insert(1, "stamp", timestamps.array, allow_duplicates=True)
        if self.frame and {"x", "y"} <= set(estimates):
            local = [estimates[axis].to_numpy() for axis in "xyz" if axis in estimates]
            names = ("latitude", "longitude", "altitude")[: len(local)]
            for name, values in zip(names, self.frame.to_geodetic(*local), strict=False):
                estimates.insert(estimates.shape[1], name, values, allow_duplicates=True)
        return estimates


def assemble_dataset(spec: LogSpec, log: Any, models: Mapping[str, Any] | None, run_name: str) -> Dataset:
    """Read one run.

    Args:
        spec: The [log] table.
        log: A directory, a file, a DataFrame or a dict of them.
        models: The filter's sensors, against which the log is validated.
        run_name: The run's key in `spec.runs`, or "" for a log with one run.

    Returns:
        The dataset, whose times are relative to its `origin`.
    """
    sensors = _resolve_sensor_sources(spec, models)
    truths = [spec.apply_defaults(source) for source in spec.truth]
    sources: list[NamedSource] = [*sensors.items(), *(("truth", source) for source in truths)]
    if control := spec.control and spec.apply_defaults(spec.control):
        sources.append(("control", control))
    _check_unused_units(spec)
    partitions, files = load_partitions(log, sources, spec.ignore)
    pa.default_memory_pool().release_unused()  # Arrow would retain the text's memory for the entire run
    origin = _compute_time_origin(partitions)
    frame = LocalFrame(*spec.origin) if spec.origin else _find_default_frame(partitions)
    models = models or {}
    by_sensor = {name: _filter_partitions(partitions, [source]) for name, source in sensors.items()}
    rows, notes = _create_rows(by_sensor, models, origin, frame)
    if control:
        controls, control_notes = create_control(control, _filter_partitions(partitions, [control]), origin)
        rows, span_notes = attach_control(rows, controls, origin)
        notes += control_notes + span_notes
    truth_partitions = _filter_partitions(partitions, truths)
    has_identity = any(source.identity is not None for source in truths)
    truth = create_truth(truths, truth_partitions, origin, frame) if truths and not has_identity else None
    targets = create_target_truths(truths, truth_partitions, origin, frame) if has_identity else None
    run = spec.runs.get(run_name, Run())
    window = None
    if bounds := run.window or spec.window:
        window = (_convert_bound(bounds[0], origin, spec), _convert_bound(bounds[1], origin, spec))
    _check_overlap(rows.times, [truth] if truth else list((targets or {}).values()), window, origin)
    unread_names = [name for name in models if name not in sensors]
    notes += [f"{name}: [log] does not say where this sensor's data is" for name in unread_names]
    if frame and not spec.origin:
        _reject_fixed_sensors(models, frame)
        origin_text = f"latitude {frame.latitude}, longitude {frame.longitude}"
        notes.append(f"x and y are metres east and north of {origin_text}")
    table_notes = [note for partition in partitions for note in partition.table.notes]
    return Dataset(
        rows=rows,
        truth=truth,
        targets=targets,
        window=window,
        name=run_name,
        sources=tuple(files),
        annotate=Annotator(origin, partitions[0].timestamps.notation, frame),
        published=run.published,
        notes=tuple(dict.fromkeys(table_notes + notes)),
        origin=origin,
    )


def read_truth_table(path: Path, states: Sequence[str]) -> dict[str, Truth]:
    """Return each target's truth from `path`, which has the columns time, target and each of `states`."""
    source = TruthSource(identity="target", state={name: name for name in states})
    partitions, _ = load_partitions(path, [("truth", source)], ())
    return create_target_truths([source], partitions, 0, None)


def _filter_partitions(partitions: Sequence[Partition], sources: Sequence[AnySource]) -> list[Partition]:
    return [partition for partition in partitions if any(partition.source is source for source in sources)]


def _resolve_sensor_sources(spec: LogSpec, models: Mapping[str, Any] | None) -> dict[str, SensorSource]:
    """Return `spec.sensors` with their inherited settings, keyed by their names as spelled in `models`."""
    sources = resolve_keys(spec.sensors, models or ())
    if models is not None and (unknown := [name for name in sources if name not in models]):
        raise ValueError(f"log.sensors.{unknown[0]}: unknown sensor; the sensors are {', '.join(models)}")
    return {name: spec.apply_defaults(source) for name, source in sources.items()}


def _reject_fixed_sensors(models: Mapping[str, Any], frame: LocalFrame) -> None:
    """Reject `models` with a surveyed position, which the error of the default `frame`'s fix would offset."""
    for name, model in models.items():
        if getattr(model, "position", None) is not None:
            raise ValueError(
                f"log.origin: sensor {name!r} has a position in metres, so set origin to the location of "
                "x = y = 0. For a sensor at [0, 0], that is the sensor's latitude and longitude. The first "
                f"fix is at origin = [{frame.latitude}, {frame.longitude}]"
            )


def _check_unused_units(spec: LogSpec) -> None:
    """Reject a unit or scale for a column that is not read, since the intended one would be unconverted."""
    all_sources = spec.get_sources()
    for table, sources in [(spec, all_sources), *((source, [source]) for source in all_sources)]:
        used = {normalize_column_name(name) for source in sources for name in source.get_columns()}
        for key in ("units", "scale"):
            if unused := [name for name in getattr(table, key) if normalize_column_name(name) not in used]:
                raise ValueError(f"log: {key} names the column {unused[0]!r}, from which no value is read")


def _compute_time_origin(partitions: Sequence[Partition]) -> int:
    """Return the integer second to subtract from all times. `partitions` must have one time base."""
    spans = []
    for partition in partitions:
        times = partition.timestamps.to_seconds()
        if not np.isnan(times).all():
            spans.append((np.nanmin(times), np.nanmax(times), partition))
    if not spans:
        raise ValueError(f"{partitions[0].table.name}: there is no row with a time")
    spans.sort(key=lambda span: span[0])
    by_notation = {partition.timestamps.notation: partition for *_, partition in spans}
    if "local" in by_notation and len(by_notation) > 1:
        raise ValueError(f"{by_notation['local'].table.name}: only these times have no offset; set timezone")
    _, end, earliest = min(spans, key=lambda span: span[1])
    start, _, latest = spans[-1]
    if start - end > _SECONDS_PER_YEAR:
        raise ValueError(
            f"{latest.table.name}: the times of {latest.name!r} start at {start:.0f} s, years after those of "
            f"{earliest.name!r} end, at {end:.0f} s; check time and time_unit"
        )
    first_time = next((time for time, _, partition in spans if isinstance(partition.source, SensorSource)), 0)
    return int(np.floor(first_time)) if abs(first_time) >= MAX_FLOAT_SECONDS else 0


def _find_default_frame(partitions: Sequence[Partition]) -> LocalFrame | None:
    """Return the frame at the earliest geodetic fix of the first of `partitions` that has one."""
    for partition in partitions:
        source = partition.source
        groups = (source.position, source.z) if isinstance(source, SensorSource) else (source.get_columns(),)
        for columns in groups:
            geodetic = find_geodetic_columns(partition, columns)
            if geodetic and (frame := _create_frame_at_first_fix(partition, geodetic)):
                return frame
    return None


def _create_frame_at_first_fix(partition: Partition, geodetic: Sequence[Column]) -> LocalFrame | None:
    fixes = np.column_stack([partition.timestamps.to_seconds(), *map(partition.get_column, geodetic)])
    fixes = np.nan_to_num(fixes[~np.isnan(fixes[:, :3]).any(axis=1)])
    if not len(fixes):
        return None
    earliest = fixes[fixes[:, 0] == fixes[:, 0].min()]
    _, longitude, latitude, *altitude = min(earliest.tolist())  # independent of the order of rows
    return LocalFrame(latitude, longitude, *altitude)


def _create_rows(
    partitions: Mapping[str, list[Partition]],
    models: Mapping[str, Any],
    origin: int,
    frame: LocalFrame | None,
) -> tuple[ArrayRows, list[str]]:
    """Return the rows from each sensor's `partitions`, and notes. A time without a value is a prediction."""
    results = [create_stream(partitions[name], models.get(name), origin, frame) for name in partitions]
    streams, empty_row_times, sensor_notes = zip(*results, strict=True)
    measurement_times = np.concatenate([stream.series.times for stream in streams])
    if not len(measurement_times):
        file = next(iter(partitions.values()))[0].table.name
        raise ValueError(f"{file}: there is no measurement from {' or '.join(map(repr, partitions))}")
    empty_times = np.concatenate(empty_row_times)
    if len(empty_times):
        empty_times = np.setdiff1d(empty_times[empty_times > measurement_times.min()], measurement_times)
    rows = ArrayRows([*streams, Stream.from_times(empty_times)])
    return rows, [note for notes in (*sensor_notes, _describe_disjoint_spans(streams)) for note in notes]


def _describe_disjoint_spans(streams: Sequence[Stream]) -> list[str]:
    """Return a note for each of `streams` that starts after all earlier ones end: a sign of clock offset."""
    named_times = [(stream.series.times, stream.name) for stream in streams]
    spans = sorted((times[0], times[-1], name) for times, name in named_times if len(times) > 1)
    ends = np.maximum.accumulate([end for _, end, _ in spans])
    return [
        f"{name}: starts {start - end:.6g} s after the sensors before it stop; are they on one clock?"
        for (start, _, name), end in zip(spans[1:], ends, strict=False)
        if start > end
    ]


def _convert_bound(bound: float | datetime, origin: int, spec: LogSpec) -> float:
    """Return a window's `bound` in seconds since `origin`. A naive date is in `spec.timezone` or UTC."""
    if not isinstance(bound, datetime):
        return bound - origin
    zone = bound.tzinfo or (ZoneInfo(spec.timezone) if spec.timezone else UTC)
    return (bound.replace(tzinfo=zone) - datetime.fromtimestamp(origin, UTC)).total_seconds()


def _check_overlap(times: Floats, truths: list[Truth], window: tuple[float, ...] | None, origin: int) -> None:
    """Raise a ValueError if the span of `truths`, or `window`, contains none of the measurement `times`."""
    bounds = [truth.times[index] for truth in truths for index in (0, -1)]
    for key, span in {"truth": (min(bounds), max(bounds)) if bounds else None, "window": window}.items():
        if span and not ((times >= span[0]) & (times <= span[1])).any():
            raise ValueError(
                f"log.{key} runs from {origin + span[0]:.3f} to {origin + span[1]:.3f} s and holds no "
                f"measurement; these run from {origin + times[0]:.3f} to {origin + times[-1]:.3f} s"
            )
