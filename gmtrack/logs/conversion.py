"""Conversion of a partition's columns to meters, radians and covariances."""

from collections.abc import Sequence

import numpy as np

from gmtrack._utils.arrays import Bools, Floats
from gmtrack.logs.geodesy import MAX_DISTANCE, LocalFrame
from gmtrack.logs.loader import Partition
from gmtrack.logs.spec import Column, SensorSource
from gmtrack.logs.units import COMPASS_UNITS, GEODETIC_UNITS, UNIT_SCALES, suggest_unit


def find_geodetic_columns(partition: Partition, columns: Sequence[Column]) -> list[Column]:
    """Return the longitude, latitude and optional altitude among `columns`, in that order."""
    geodetic = [name for unit in GEODETIC_UNITS for name in columns if partition.source.unit(name) == unit]
    if geodetic and tuple(map(partition.source.unit, geodetic)) not in (GEODETIC_UNITS, GEODETIC_UNITS[:2]):
        raise ValueError(f"{partition.name!r}: {list(columns)} needs one latitude and one longitude in units")
    return geodetic


def _compute_axis_order(partition: Partition, columns: Sequence[Column]) -> list[int]:
    """Return the permutation of `columns` that orders geodetic ones as east, north, up."""
    geodetic = find_geodetic_columns(partition, columns)
    ordered = iter(geodetic)
    return [columns.index(next(ordered)) if name in geodetic else index for index, name in enumerate(columns)]


def convert_columns(partition: Partition, columns: Sequence[Column], frame: LocalFrame | None) -> Floats:
    """Return `columns` (n, k) in the filter's units, with geodetic ones as east, north and up in `frame`."""
    converted = {name: _convert_unit(partition, name, frame) for name in columns}
    # `frame` is None if no row has a complete fix. Project anyway, so that degrees are never used as meters.
    if geodetic := find_geodetic_columns(partition, columns):
        local = _project_columns(partition, geodetic, frame or LocalFrame(0.0, 0.0))
        converted |= {name: local[:, axis] for axis, name in enumerate(geodetic)}
    return np.column_stack([converted[columns[index]] for index in _compute_axis_order(partition, columns)])


def _convert_unit(partition: Partition, column: Column, frame: LocalFrame | None) -> Floats:
    """Return `column` (n,) in SI units. A compass angle is relative to north at the sensor's position."""
    source = partition.source
    unit = source.unit(column)
    if unit is None and (suggestion := suggest_unit(column)):
        raise ValueError(
            f"{partition.table.name}, column {column!r}: its name suggests a unit; under units, give this "
            f'column as {suggestion}, or as "none" to read it without conversion'
        )
    values = partition.get_column(column) * UNIT_SCALES[unit or "none"]
    if unit not in COMPASS_UNITS:
        return values
    position = find_geodetic_columns(partition, source.position) if isinstance(source, SensorSource) else []
    coordinates = map(partition.get_column, position[:2])
    north = frame.compute_north_angle(*coordinates) if position and frame else np.pi / 2
    return (values + north + np.pi) % (2 * np.pi) - np.pi


def _project_columns(partition: Partition, geodetic: Sequence[Column], frame: LocalFrame) -> Floats:
    """Return east, north and up (n, 3) in `frame`, from the columns that `find_geodetic_columns` returns."""
    longitude, latitude, *altitude = map(partition.get_column, geodetic)
    for column, degrees, limit in ((geodetic[1], latitude, 90), (geodetic[0], longitude, 360)):
        message = f"this must be between -{limit} and {limit} degrees; for a multiple of degrees, set scale"
        partition.table.reject_rows(np.abs(degrees) > limit, column, message)
    local = frame.to_local(longitude, latitude, *altitude)
    if altitude:
        local[np.isnan(altitude[0]), 2] = np.nan
    else:
        message = (
            f"this is too far for a tangent plane, over {MAX_DISTANCE / 1e3:.0f} km from {frame.latitude}, "
            f"{frame.longitude}; set origin, or omit rows without a fix by exclude or missing"
        )
        partition.table.reject_rows(np.linalg.norm(local, axis=1) > MAX_DISTANCE, geodetic[1], message)
    return local


def convert_covariances(partition: Partition, source: SensorSource, is_measured: Bools) -> Floats:
    """Return each row's noise covariance (n, m, m), from the columns `source.sd` or `source.covariance`.

    It is zero on an axis whose accuracy is zero or missing, or where `is_measured` (n, m) is False.
    """
    order = _compute_axis_order(partition, source.z)
    scales = np.array([UNIT_SCALES[source.unit(source.z[index]) or "none"] for index in order])
    if source.sd:
        axes = zip([source.sd[index % len(source.sd)] for index in order], scales, is_measured.T, strict=True)
        sd = np.column_stack([_convert_sd(partition, *axis) for axis in axes])
        return sd[:, :, None] ** 2 * np.eye(len(order))
    noise = np.zeros((len(is_measured), len(order), len(order)))
    variances = np.column_stack([partition.get_column(source.covariance[index][index]) for index in order])
    has_variance = is_measured & (np.nan_to_num(variances) != 0)
    for i, j in np.ndindex(len(order), len(order)):
        column = source.covariance[order[i]][order[j]]
        is_required = has_variance[:, i] & has_variance[:, j]
        if source.unit(column):
            raise ValueError(f"{partition.name!r}: covariance {column!r} takes no unit; it has those of z")
        partition.reject_missing([column], is_required, "the covariance is missing")
        noise[is_required, i, j] = partition.get_column(column)[is_required] * scales[i] * scales[j]
    message = "the covariance is not symmetric positive semi-definite"
    partition.table.reject_rows(_is_invalid_covariance(noise), source.covariance[0][0], message)
    return (noise + noise.mT) / 2


def _convert_sd(partition: Partition, column: Column, z_scale: float, is_measured: Bools) -> Floats:
    """Return the sd (n,) in `column`, or 0 where it is missing. Without a unit, it is scaled by `z_scale`."""
    sd = partition.get_column(column)
    message = "the sd is negative; if that value marks a missing sd, list it under missing"
    partition.table.reject_rows(is_measured & (sd < 0), column, message)
    scale = UNIT_SCALES.get(partition.source.unit(column) or "", z_scale)
    return np.where(is_measured & (sd > 0), sd * scale, 0.0)


def _is_invalid_covariance(noise: Floats) -> Bools:
    """Return a mask (n,) of the matrices in `noise` that are asymmetric or have a negative eigenvalue."""
    scale = np.sqrt(np.abs(np.einsum("nii->ni", noise))) + 1e-150
    correlation = noise / scale[:, :, None] / scale[:, None, :]
    is_asymmetric: Bools = np.abs(correlation - correlation.mT).max(axis=(1, 2), initial=0) > 1e-9
    return is_asymmetric | (np.linalg.eigvalsh(correlation)[:, 0] < -1e-9)
