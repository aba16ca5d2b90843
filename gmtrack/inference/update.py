"""The measurement update: `innovate` computes gains and residuals, and `reweight` the posterior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gmtrack._kernels.filtering import kalman, reweighting
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.exceptions import ImpossibleMeasurementError, PrecisionLossError, SizeLimitError
from gmtrack.inference.linearization import Linearized, check_growth
from gmtrack.mixture import MixtureBatch
from gmtrack.sensors.base import Association, Sensor


class SensorMeasurement(NamedTuple):
    """A validated copy of one measurement, with the sensor that made it."""

    name: str
    sensor: Sensor
    """As at the time of the measurement, and restricted to the rows of z that are present."""
    z: Floats
    """(m,), or a scan (J, m). For a batch of runs it has a last axis, over the runs."""
    batch_indices: Ints | None = None
    """The runs that have this measurement, unless all do."""


class Innovation(NamedTuple):
    """The update's terms for each *child*, the pair of a prior component and a noise component."""

    prior: MixtureBatch
    children: Floats
    """Their gains, posterior covariances and residuals, as `kalman.innovate` packs them."""
    z: Floats
    """(J, m, B)."""


def innovate(linearized: Linearized, sensor: Sensor, z: Floats) -> Innovation:
    """Compute S = H P Hᵀ + Ω + R, K = P Hᵀ S⁻¹, P − K S Kᵀ and the residuals.

    Args:
        linearized: The prior, with H and Ω for each component.
        sensor: Supplies R, and the rows of z that are angles.
        z: (J, m, B), padded with NaN where a run has fewer than J detections.
    """
    prior, affine = linearized
    check_scan_size(prior, sensor, z)
    angle_mask = angle_math.encode_mask(sensor.angles)
    children = kalman.innovate(prior._packed, prior._bounds, affine, sensor.noise._factors, z, angle_mask)
    return Innovation(prior, children, z)


def reweight(innovation: Innovation, association: Association | None, statistics: Floats) -> MixtureBatch:
    """Return the posterior, and add the log-likelihoods and the NIS to `statistics`.

    Args:
        innovation: From `innovate`.
        association: None for Bayes' rule on one measurement; otherwise the odds for a scan in clutter.
        statistics: (6, B).
    """
    prior, children, z = innovation
    if statistics.shape != (reweighting.STATISTIC_COUNT, len(prior)):  # the kernel checks no bounds
        raise ValueError(
            f"statistics must have a column for each of {len(prior)} mixtures, got {statistics.shape}"
        )
    bounds = prior._bounds.copy()
    settings = np.array(association or (), np.float64)
    angle_mask = angle_math.encode_mask(prior.angles)
    try:
        packed = select_reweighter(association)(
            prior._packed, bounds, children, z.shape[1], settings, angle_mask, statistics
        )
    except (ImpossibleMeasurementError, PrecisionLossError) as error:
        raise explain_update_error(error, z) from None
    return prior.with_arrays(packed, bounds)


def select_reweighter(association: Association | None) -> Callable[..., Floats]:
    """Return the reweighting kernel for a sensor with this `association`."""
    return reweighting.reweight_by_bayes if association is None else reweighting.reweight_in_clutter


def check_scan_size(prior: MixtureBatch, sensor: Sensor, z: Floats) -> None:
    """Raise a ValueError if the scan `z` (J, ...) of `sensor` could give `prior` too many children."""
    if len(z) > 1:
        check_growth(prior.component_count * (1 + len(sensor.noise) * len(z)), prior.dim)


def explain_update_error(error: ImpossibleMeasurementError | PrecisionLossError, z: Floats) -> ValueError:
    """Return the user's error for the `error` that a reweighting kernel raised on `z`."""
    values = np.atleast_1d(z.squeeze())
    if isinstance(error, ImpossibleMeasurementError):
        return ValueError(f"z = {values} is impossible under the belief and the sensor's noise")
    return ValueError(
        f"the prediction lies over 1e13 posterior standard deviations from z = {values}, so double precision "
        "cannot hold the update; after so long an interval, start a new filter from this measurement"
    )


def add_sensor_context(error: ValueError, name: str, time: float) -> ValueError:
    """Return an error with the message of `error`, prefixed with the sensor `name` and the `time`."""
    error_type = SizeLimitError if isinstance(error, SizeLimitError) else ValueError
    return error_type(f"sensor {name!r} at time {time:.15g}: {error}")
