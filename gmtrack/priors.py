"""Priors from a first measurement, for when nothing else is known. Do not filter that measurement again.

Each function covers the positions. `rest` is a mixture over the state's remaining coordinates, such as
the velocities, and is assumed to be independent of them.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats
from gmtrack.data.series import Row
from gmtrack.inference import Linearization, linearize, predict
from gmtrack.inference.augmentation import augment_models, augment_prior
from gmtrack.mixture import GaussianMixture, MixtureBatch, algebra
from gmtrack.mixture.gaussian import as_noise, create_unchecked_mixture, require_mixture
from gmtrack.models.functions import TIME
from gmtrack.models.state import get_position_indices
from gmtrack.motion import Motion, Transition
from gmtrack.sensors import Measurement, Position, Sensor
from gmtrack.sensors.base import OnBaseState, WithErrors
from gmtrack.sensors.geometric import Bearing, Radar, Range, RangeAzimuthElevation, RangeBearing

_SD_PER_SPACING = 0.6  # a ring component's standard deviation, relative to the distance to its neighbor


def ring(
    position: ArrayLike,
    distance: float,
    sd: float,
    *,
    components: int = 16,
    rest: GaussianMixture | None = None,
    height: float | None = None,
) -> GaussianMixture:
    """Return the prior that a range implies: a circle of components, over (x, y) and then `rest`.

    Args:
        position: The sensor's: 2 coordinates, or 3 with `height`.
        distance: The measured range.
        sd: Its standard deviation.
        components: How many to put on the circle; at least 4.
        rest: The prior of the other coordinates.
        height: The target's z coordinate, for a 3-D `position`.
    """
    center = validation.validate_vector(position, "position")
    distance = validation.validate_number(distance, "distance")
    count = validation.validate_integer(components, "components", 4)
    sd = validation.validate_number(sd, "sd", 0.0)
    if len(center) != (2 if height is None else 3):
        raise ValueError(f"position must have 2 coordinates, or 3 with the target's height, not {center}")
    dz = 0.0 if height is None else validation.validate_number(height, "height") - center[2]
    slant_ranges = np.maximum([distance - sd, distance, distance + sd], 0.0)
    near, radius, far = np.sqrt(np.maximum(slant_ranges**2 - dz**2, 0.0))
    radial_sd = max(far - radius, radius - near, sd)  # at a steep elevation, a range says less of the radius
    bearings = math.tau * np.arange(count) / count
    sds = radial_sd, _SD_PER_SPACING * math.tau / count
    return _append_rest(_create_polar_mixture(center[:2], np.ones(count), (radius, bearings), sds), rest)


def range_cells(
    position: ArrayLike,
    bearing: float,
    sd: float,
    near: float,
    far: float,
    *,
    components: int = 8,
    rest: GaussianMixture | None = None,
) -> GaussianMixture:
    """Return the prior that a bearing implies: geometrically spaced range cells, over (x, y) and then `rest`.

    Args:
        position: The sensor's: 2 or 3 coordinates.
        bearing: The measured bearing.
        sd: Its standard deviation.
        near: The minimum of the range, which is taken to be uniform.
        far: Its maximum.
        components: The number of cells.
        rest: The prior of the other coordinates.
    """
    center = validation.validate_vector(position, "position")
    if len(center) not in (2, 3):
        raise ValueError(f"position must have 2 or 3 coordinates, not {len(center)}")
    if not validation.validate_positive(near, "near") < validation.validate_number(far, "far"):
        raise ValueError(f"far must be greater than near, got far={far} and near={near}")
    edges = np.geomspace(near, far, validation.validate_integer(components, "components") + 1)
    lengths = np.diff(edges)
    means = (edges[1:] + edges[:-1]) / 2, validation.validate_number(bearing, "bearing")
    sds = lengths / 2, validation.validate_number(sd, "sd", 0.0)
    return _append_rest(_create_polar_mixture(center[:2], lengths, means, sds), rest)


def from_measurement(
    sensor: Sensor,
    z: ArrayLike | Measurement,
    *,
    rest: GaussianMixture | None = None,
    ranges: tuple[float, float] | None = None,
) -> GaussianMixture:
    """Return the prior that one complete measurement implies, over the positions and then `rest`.

    Args:
        sensor: Of position, range, bearing or both. Range rate is not used. If the sensor moves, pass
            `sensor.at(time)`, or a `z` with a position.
        z: The measurement.
        rest: The prior of the other coordinates.
        ranges: (near, far), which a bearing alone needs.
    """
    if sensor.association is not None:
        raise ValueError("a scan with clutter does not locate the target; specify a prior")
    if isinstance(sensor, WithErrors):
        raise ValueError("a sensor with errors needs the motion and all sensors: use priors.from_reading")
    lacks_position = getattr(sensor, "position", ()) is None and getattr(z, "position", None) is None
    if TIME in sensor.needs or lacks_position:
        raise ValueError("sensor moves: pass sensor.at(time), or a Measurement with its position")
    if isinstance(z, Measurement):
        sensor, z = sensor.at(0.0, z), z.z
    values = validation.validate_finite_array(sensor.read(z), "z")
    angle_math.check_radians(values, sensor.angles, "z")
    noiseless = algebra.affine(sensor.noise, -np.eye(sensor.dim), values)  # z − noise
    if isinstance(sensor, Position):
        return _append_rest(noiseless, rest)
    if not isinstance(sensor, Range | Bearing | RangeBearing | Radar | RangeAzimuthElevation):
        raise ValueError(f"one measurement of a {type(sensor).__name__} sensor gives no prior; specify one")
    center = np.asarray(sensor.position)
    moments = zip(noiseless.means[:, 0], np.sqrt(noiseless.covariances[:, 0, 0]), strict=True)
    if isinstance(sensor, Range):
        rings = [ring(center, mean, sd, rest=rest, height=sensor.height) for mean, sd in moments]
        return _sum_mixtures(noiseless.weights, rings)
    if isinstance(sensor, Bearing):
        if ranges is None:
            raise ValueError("a bearing does not determine the range: pass ranges=(near, far)")
        cells = [range_cells(center, mean, sd, *ranges, rest=rest) for mean, sd in moments]
        return _sum_mixtures(noiseless.weights, cells)
    if len(center) != (3 if isinstance(sensor, RangeAzimuthElevation) else 2):
        raise ValueError("range and bearing do not locate a target in 3-D; specify a prior")
    return _append_rest(_convert_to_cartesian(center, noiseless.marginal(range(len(center)))), rest)


def from_reading(
    motion: Motion,
    sensors: Mapping[str, Sensor],
    row: Row,
    *,
    rest: GaussianMixture | None = None,
    ranges: tuple[float, float] | None = None,
) -> GaussianMixture:
    """Return the prior of `from_measurement` over a filter's full state, error states included.

    A measurement with an unknown error locates the target only up to that error, so the two are correlated.

    Args:
        motion: The filter's. The positions are put at its indices for them.
        sensors: The filter's, by name.
        row: (time, sensor name, z).
        rest: The prior of the motion's other coordinates, in their order.
        ranges: (near, far), which a bearing alone needs.
    """
    motion, sensors = augment_models(motion, sensors)
    time, name, z = row
    if name not in sensors:
        raise ValueError(f"unknown sensor {name!r}; there are {', '.join(map(repr, sensors))}")
    measurement = z if isinstance(z, Measurement) else Measurement(z)
    sensor = sensors[name]._bind_to_state(motion).at(time, measurement)
    base_sensor, z = sensor.sensor if isinstance(sensor, OnBaseState | WithErrors) else sensor, measurement.z
    if isinstance(sensor, WithErrors):
        gains = 1.0 + sensor.known_scale
        base_sensor = base_sensor.with_noise(algebra.affine(sensor.noise, np.diag(1.0 / gains)))
        z = sensor.read(z) / gains
    prior = from_measurement(base_sensor, z, rest=rest, ranges=ranges)
    axis_count = prior.dim - (rest.dim if rest else 0)
    positions = list(get_position_indices(motion)[:axis_count] or range(axis_count))
    others = [index for index in range(motion.dim) if index not in positions]
    prior = augment_prior(prior, motion).marginal(np.argsort(positions + others))
    return _correlate_with_errors(prior, sensor, positions) if isinstance(sensor, WithErrors) else prior


def _correlate_with_errors(prior: GaussianMixture, sensor: Sensor, positions: list[int]) -> GaussianMixture:
    """Return `prior` with the coordinates p at `positions` shifted, so that the others r leave z unchanged.

    To first order that is p ← p − H_p⁺ H_r r, over the rows of `sensor` that locate the target.
    """
    linearized = linearize(MixtureBatch.from_mixtures([prior]), sensor, Linearization("extended", prior.dim))
    H = linearized.to_stack()[: len(positions), 1 : 1 + prior.dim].transpose(2, 0, 1)
    inverses = np.linalg.pinv(H[:, :, positions])
    H[:, :, positions] = 0.0
    A = np.tile(np.eye(prior.dim), (len(prior), 1, 1))
    A[:, positions] -= inverses @ H
    means = (A @ prior.means[:, :, None])[:, :, 0]
    return create_unchecked_mixture(prior.log_weights, means, A @ prior.covariances @ A.mT, prior.angles)


def _sum_mixtures(weights: Floats, parts: list[GaussianMixture]) -> GaussianMixture:
    """Return the sum of the mixtures `parts` with these `weights`."""
    return GaussianMixture(
        np.concatenate([weight * part.weights for weight, part in zip(weights, parts, strict=True)]),
        np.concatenate([part.means for part in parts]),
        np.concatenate([part.covariances for part in parts]),
        angles=parts[0].angles,
    )


def _create_polar_mixture(
    center: Floats, weights: Floats, means: tuple[ArrayLike, ArrayLike], sds: tuple[ArrayLike, ArrayLike]
) -> GaussianMixture:
    """Return a mixture over (x, y), from the `means` and `sds` of (range, bearing) about `center`."""
    table = np.stack(np.broadcast_arrays(weights, *means, *sds)[1:], axis=1)
    polar = GaussianMixture(weights, table[:, :2], table[:, 2:, None] ** 2 * np.eye(2))
    return _convert_to_cartesian(center, polar)


def _convert_to_cartesian(center: Floats, polar: GaussianMixture) -> GaussianMixture:
    """Return the unscented transform of `polar`, over range, bearing and any elevation about `center`."""

    def convert_points(points: Floats) -> Floats:
        ground_range = points[:, 0] * np.cos(points[:, 2:].sum(axis=1))
        dx, dy = ground_range * np.cos(points[:, 1]), ground_range * np.sin(points[:, 1])
        return center + np.column_stack([dx, dy, points[:, :1] * np.sin(points[:, 2:])])

    conversion = Transition(convert_points, as_noise(0.0, polar.dim))
    linearized = linearize(
        MixtureBatch.from_mixtures([polar]), conversion, Linearization("unscented", polar.dim)
    )
    return predict(linearized, conversion.noise)[0]


def _append_rest(positions: GaussianMixture, rest: GaussianMixture | None) -> GaussianMixture:
    """Return the joint mixture of the independent `positions` and `rest`."""
    if rest is None:
        return positions
    k = positions.dim
    axes = np.eye(k + require_mixture(rest, "rest").dim)
    joint = algebra.convolve(algebra.affine(positions, axes[:, :k]), algebra.affine(rest, axes[:, k:]))
    return GaussianMixture(joint.weights, joint.means, joint.covariances, angles=[k + i for i in rest.angles])
