"""Validation of inferred sources against the data: one target, plausible times and plausible speeds.

Each threshold trades unnecessary questions against undetected errors.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pymap3d.ecef import geodetic2ecef

from gmtrack._utils.arrays import Floats, Ints
from gmtrack.logs.spec import Column
from gmtrack.logs.units import GEODETIC_UNITS, UNIT_SCALES, split_words
from gmtrack.scenario.schema_inference.columns import DraftSource
from gmtrack.scenario.schema_inference.profile import RowGroup
from gmtrack.scenario.schema_inference.roles import group_columns
from gmtrack.scenario.schema_inference.timestamps import compute_median_dt

_ID_WORDS = {"id", "mmsi", "imo", "icao", "icao24", "callsign", "identifier", "name", "device", "vehicle"}
_UNIT_WORDS = {*UNIT_SCALES, "feet", "in", "mi", "px", "°", "ms", "us", "µs", "ns", "min", "h"}
_NON_DEFAULT_UNIT_WORDS = _UNIT_WORDS - {"m", "rad", "none"}
_MAX_SEPARATION = 2  # see `_compute_separation`
_MAX_SPEED = 400.0  # m/s; above an airliner's, and below a walk that is logged in millimeters
_MIN_SPEED = 0.005  # m/s; above an airliner's that is logged in degrees
_CHORD_COUNT = 20  # a speed is averaged over 1/20 of the path, so that high-rate noise does not inflate it
_MAX_LAG = 8  # rows
_MAX_LAG_RATIO = 12  # a fix's distance to the previous fix, divided by its minimum over `_MAX_LAG` lags
_MAX_EQUAL_TIME_FRACTION = 0.1  # of the rows
_MAX_DT = 600.0  # s
_MAX_DT_RATIO = 1000  # to the median dt; an interval is questioned if it exceeds both limits
_MAX_OFFSET = 10  # two sources conflict if their offset exceeds both 10 sd and 1/10 of the path's extent
_EQUAL_TIME_QUESTION = (
    "Is the clock too coarse, or are there several targets or detections? False alarms need the sensor's "
    "clutter, and many targets a [targets] table in place of [prior]."
)


class _Path(NamedTuple):
    """The `points` (n, k) in meters, sorted by their `seconds` (n,), and their indices in the row group."""

    seconds: Floats
    points: Floats
    row_indices: Ints


class IdentityColumn(NamedTuple):
    """A `column` that seems to identify targets, its most frequent `value`, and the `question` about it."""

    column: Column
    value: str
    question: str


def _extract_path(source: DraftSource, rows: RowGroup, columns: Sequence[Column]) -> _Path | None:
    """Return the path in `columns` of `rows`, in the units of `source`; None if it has under two points."""
    if not columns:
        return None
    factors = source.settings.get("scale", {})
    scales = {column: UNIT_SCALES[source.units.get(column, "m")] for column in columns}
    axes = [rows.numbers[column] * factors.get(column, 1) * scales[column] for column in columns]
    if source.units.get(columns[0]) == "longitude":
        axes = geodetic2ecef(axes[1].clip(-90, 90), axes[0], 0.0)
    points = np.column_stack(axes)
    indices = np.flatnonzero(~np.isnan(points).any(axis=1) & ~np.isnan(rows.time.seconds))
    indices = indices[np.argsort(rows.time.seconds[indices], kind="stable")]
    return _Path(rows.time.seconds[indices], points[indices], indices) if len(indices) > 1 else None


def find_identity_column(sources: Sequence[DraftSource], rows: RowGroup) -> IdentityColumn | None:
    """Return a column of `rows` that is named like an identifier, or splits the paths of `sources` apart."""
    paths = [path for source in sources if (path := _extract_path(source, rows, source.target_columns))]
    excluded = {*rows.time.columns, *(column for source in sources for column in source.get_columns())}
    # An outlier fix also has an outlying altitude and speed, which must not be mistaken for labels.
    excluded |= {column for roles in group_columns(rows.numbers).values() for column in roles.values()}
    candidates = []
    for column in (column for column in rows.table.cells if column not in excluded):
        encoded = pc.dictionary_encode(rows.table.cells[column].cast(pa.string()).combine_chunks())
        values = encoded.dictionary
        if not 1 < len(values) <= len(encoded) / 2:
            continue
        codes = np.asarray(pc.fill_null(encoded.indices, len(values)))
        is_separating = max((_compute_separation(path, codes) for path in paths), default=1) > _MAX_SEPARATION
        has_id_name = _has_identifier_name(column, sources)
        if has_id_name or is_separating:
            mode = values[np.bincount(codes)[: len(values)].argmax()].as_py()
            examples = ", ".join(value[:20] for value in values[:5].to_pylist()) + ", ..." * (len(values) > 5)
            finding = "divides the rows into tracks that lie apart" if is_separating else "may name targets"
            question = (
                f"Column {column!r} {finding}: {examples}. gmtrack follows one target. Keep its rows with "
                "select, or leave the others out with exclude."
            )
            candidates.append((has_id_name, -len(values), IdentityColumn(column, mode, question)))
    return max(candidates, key=lambda candidate: candidate[:2])[2] if candidates else None


def _has_identifier_name(column: Column, sources: Sequence[DraftSource]) -> bool:
    """Return whether `column` is named like a target's identifier, and not possibly a sensor site's."""
    words = set(split_words(column))
    has_sites = any(source.settings.get("position") for source in sources)
    may_be_site = has_sites and words.isdisjoint({"tag", "target", "track", "object"})
    return bool(words & _ID_WORDS) and not may_be_site


def _compute_separation(path: _Path, codes: Ints) -> float:
    """Return the mean step length of `path`, divided by the mean step length within rows of equal `codes`."""
    path_codes = codes[path.row_indices]
    order = np.argsort(path_codes, kind="stable")
    within = _compute_distances(path.points[order])[np.diff(path_codes[order]) == 0]
    return float(_compute_distances(path.points).mean() / (within.mean() + 1e-9)) if len(within) else 1.0


def _compute_distances(points: Floats, lag: int = 1) -> Floats:
    """Return the distances (n − `lag`,) between `points` (n, k) that are `lag` rows apart."""
    return np.asarray(np.linalg.norm(points[lag:] - points[:-lag], axis=1))


def generate_questions(source: DraftSource, rows: RowGroup) -> Iterator[tuple[str, str]]:
    """Yield a setting's key and a question for each property of `source` that is implausible in `rows`."""
    time_name = f"column {rows.time.columns[-1]!r}"
    times = np.unique(rows.time.seconds[~np.isnan(rows.time.seconds)])
    max_dt = np.diff(times).max(initial=0)
    if max_dt > max(_MAX_DT, _MAX_DT_RATIO * compute_median_dt(times)):
        question = "Is that a pause, or a clock that overflows, is not yet set, or lacks am and pm?"
        yield "time", f"The times in {time_name} have a gap of {max_dt:g} s. {question}"
    yield from _check_unit_row(source, rows)
    range_columns = source.settings["z"][:1] if source.kind.startswith(("range", "radar")) else []
    if ranges := _extract_path(source, rows, range_columns):
        yield from _check_speed(ranges, range_columns, time_name, min_speed=0.0)
        if not source.settings["position"] and _has_equal_times(ranges):  # several sites may share a time
            yield "time", f"Different measurements share their time in {time_name}. {_EQUAL_TIME_QUESTION}"
    columns = source.target_columns
    if path := _extract_path(source, rows, columns):
        if _has_equal_times(path):
            yield "time", f"Different fixes share their time in {time_name}. {_EQUAL_TIME_QUESTION}"
        elif _is_interleaved(path.points):
            question = "Are there several targets, or does the clock start again?"
            yield source.value_key, f"Columns {columns} jump to and fro between tracks. {question}"
        yield from _check_speed(path, columns, time_name, 0.0 if columns[0] in source.units else _MIN_SPEED)


def _has_equal_times(path: _Path) -> bool:
    """Return whether many consecutive points of `path` differ, but have the same time."""
    is_simultaneous = (np.diff(path.seconds) == 0) & (_compute_distances(path.points) > 0)
    return bool(is_simultaneous.mean() > _MAX_EQUAL_TIME_FRACTION)


def _check_unit_row(source: DraftSource, rows: RowGroup) -> Iterator[tuple[str, str]]:
    """Yield a question for each column of `source` with a non-default unit in `rows.unit_row`."""
    # The reader skips that row, so it would ignore the unit.
    for column in (*rows.time.columns, *source.get_columns()):
        unit = rows.unit_row.get(column, "")
        is_geodetic = source.units.get(column) in GEODETIC_UNITS
        if _NON_DEFAULT_UNIT_WORDS.intersection(split_words(unit)) and not is_geodetic:
            key = "time_unit" if column in rows.time.columns else "units"
            yield key, f"The row under the header gives column {column!r} in {unit!r}. Set {key} to match."


def _check_speed(
    path: _Path, columns: list[Column], time_name: str, min_speed: float
) -> Iterator[tuple[str, str]]:
    """Yield a question if the upper quartile of the speeds on `path` is below `min_speed`, or too high."""
    lag = max(len(path.points) // _CHORD_COUNT, 1)
    dt = path.seconds[lag:] - path.seconds[:-lag]
    speeds = _compute_distances(path.points, lag)[dt > 0] / dt[dt > 0]
    if len(speeds) and ((speed := np.quantile(speeds, 0.75)) > _MAX_SPEED or speed < min_speed):
        question = "Is that so? If not, set their units or scale, or the time_unit."
        yield "units", f"By {time_name}, columns {columns} move at {speed:.3g} m/s. {question}"


def _is_interleaved(points: Floats) -> bool:
    """Return whether `points` alternate between tracks: earlier points are far nearer than the last."""
    if len(points) <= _MAX_LAG:
        return False
    lags = range(1, _MAX_LAG + 1)
    distances = np.array([_compute_distances(points, lag)[_MAX_LAG - lag :] for lag in lags])
    nearest = np.where(distances > 0, distances, distances[0]).min(axis=0)  # a logger may repeat a value
    return bool(np.quantile(distances[0], 0.75) > _MAX_LAG_RATIO * np.quantile(nearest, 0.75))


def flag_inconsistent_sources(sources: Sequence[tuple[DraftSource, RowGroup]]) -> None:
    """Add a question to each of `sources` whose path is far from that of an earlier one."""
    paths = [(source, _extract_path(source, rows, source.target_columns)) for source, rows in sources]
    for (first, reference), (source, path) in itertools.combinations(paths, 2):
        if reference is None or path is None:
            continue
        pair = f"{source.target_columns} of {source.name!r} and {first.target_columns} of {first.name!r}"
        if first.is_geodetic != source.is_geodetic:
            advice = "Set origin in [log] to where x = y = 0 is."
            source.add_question(source.value_key, f"Columns {pair} mix metres and degrees. {advice}")
            continue
        axes = range(min(reference.points.shape[1], path.points.shape[1]))
        expected = [np.interp(path.seconds, reference.seconds, reference.points[:, axis]) for axis in axes]
        distances = np.linalg.norm(path.points[:, axes] - np.column_stack(expected), axis=1)
        overlap = (reference.seconds[0] <= path.seconds) & (path.seconds <= reference.seconds[-1])
        offset = np.median(distances[overlap] if overlap.any() else distances)
        extent = np.linalg.norm(np.ptp(np.quantile(reference.points, [0.05, 0.95], axis=0), axis=0))
        if offset > max(_MAX_OFFSET * max([*first.sd, *source.sd], default=0), float(extent) / _MAX_OFFSET):
            question = "Are they one target, in one frame and unit, and on one clock?"
            source.add_question(source.value_key, f"Columns {pair} lie {offset:.3g} m apart. {question}")
