"""The models and belief inside a filterpy filter."""

from typing import Any

import numpy as np
lazy from filterpy.kalman import IMMEstimator, KalmanFilter

from gmtrack import motion, sensors
from gmtrack.mixture import GaussianMixture


def convert_filterpy_models(source: Any, dt: float) -> tuple[GaussianMixture, motion.Motion, sensors.Sensor]:
    """Return the prior, motion and sensor of filterpy's filter `source`, whose step lasts `dt`."""
    filters = source.filters if isinstance(source, IMMEstimator) else [source]
    for kalman in filters:
        if not isinstance(kalman, KalmanFilter):
            raise ValueError(
                f"source must be a KalmanFilter or an IMMEstimator of them, not {type(kalman).__name__}; "
                "give nonlinear functions to motion.Nonlinear and sensors.Nonlinear"
            )
        if kalman.alpha != 1.0:
            raise ValueError(
                f"source has fading memory (alpha={kalman.alpha:g}, not 1), which no motion model describes"
            )
        if np.any(kalman.M):
            raise ValueError(
                "source correlates its process and measurement noise (M is not zero), which gmtrack's models "
                "do not; put the shared noise in the state"
            )
        if not (np.array_equal(kalman.H, filters[0].H) and np.array_equal(kalman.R, filters[0].R)):
            raise ValueError(
                "the filters of source must share H and R: modes switch the motion, not the sensor"
            )
    models = [motion.Linear(kalman.F, kalman.Q, dt, B=kalman.B) for kalman in filters]
    gaussians = [GaussianMixture.gaussian(kalman.x, kalman.P) for kalman in filters]
    sensor = sensors.Linear(filters[0].H, filters[0].R)
    if len(filters) == 1:
        return gaussians[0], models[0], sensor
    switching = motion.Switching(models, source.M, source.mu, dt)
    means, covariances = [g.means[0] for g in gaussians], [g.covariances[0] for g in gaussians]
    return GaussianMixture(source.mu, means, covariances, modes=range(len(filters))), switching, sensor
