"""False alarms and missed detections on any sensor."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import create_unchecked_mixture
from gmtrack.models.base import ModelKernels
from gmtrack.models.state import StateSpace
from gmtrack.sensors.base import Association, Sensor, Wrapper


class Cluttered(Wrapper):
    """A sensor whose z is a scan (detections, m), possibly empty, of which at most one comes from the target.

    Args:
        sensor: Measures the target when it is detected.
        detection_probability: In (0, 1].
        clutter_density: False alarms per unit volume of measurement space, Poisson and uniform.
        gate: The probability that the target's detection lies inside a component's gate. Detections
            outside make no hypothesis; 1 keeps them all.
    """

    association: Association

    def __init__(
        self, sensor: Sensor, detection_probability: float, clutter_density: float, gate: float = 0.9999
    ) -> None:
        if not isinstance(sensor, Sensor) or sensor.association is not None:
            raise ValueError(f"sensor must be a Sensor that is not already cluttered, not {sensor!r}")
        probability = validation.validate_number(detection_probability, "detection_probability", 1e-300, 1.0)
        self.detection_probability = probability
        self.clutter_density = validation.validate_positive(clutter_density, "clutter_density")
        self.gate = validation.validate_number(gate, "gate", 1e-300, 1.0)
        self._set_sensor(sensor)
        self.association = Association(
            log_missed=_compute_log_complement(probability * self.gate),
            log_detected=math.log(probability / self.clutter_density),
            squared_gate=float(chdtri(self.dim, 1.0 - self.gate)),
        )

    def measure(self, states: Floats) -> Floats:
        return self.sensor.measure(states)

    def jacobian(self, states: Floats) -> Floats | None:
        return self.sensor.jacobian(states)

    def matrix(self, dim: int) -> Floats | None:
        return self.sensor.matrix(dim)

    def _get_kernels(self) -> ModelKernels | None:
        return self.sensor._get_kernels()

    def bound_to(self, state: StateSpace) -> Self:
        return self._copy_with()._set_sensor(self.sensor._bind_to_state(state))

    def with_errors(self, bias: Any = None, scale: Any = None, latency: Any = None) -> Sensor:
        return self._with_sensor(self.sensor.with_errors(bias, scale, latency))

    def read(self, z: ArrayLike) -> Floats:
        """Return a validated copy (detections, m) of the scan `z`, without its padding rows of NaN."""
        scan = validation.validate_real_array(z, "z")
        if scan.size == 0 or (scan.ndim < 2 and self.dim in (1, scan.size)):
            scan = scan.reshape(-1, self.dim)
        if scan.ndim != 2 or scan.shape[1] != self.dim:
            raise ValueError(f"z must be a scan of shape (detections, {self.dim}), not {scan.shape}")
        if np.isfinite(scan).all():
            return scan
        return validation.validate_finite_array(scan[~np.isnan(scan).all(axis=1)], "each detection in z")

    def present(self, z: Floats) -> tuple[Sensor, Floats]:
        return self, z

    def log_likelihood(self, states: Floats, z: ArrayLike) -> Floats:
        """Return the log-likelihood ratio (n,) of the scan `z` against clutter alone, at `states` (n, d).

        The ratio is 1 − p + (p / λ) Σⱼ noise(zⱼ − h(x)), ungated. The sum is a mixture's density at h(x).
        """
        log_missed = _compute_log_complement(self.detection_probability)
        scan = self.read(z)
        if len(scan) == 0:
            return np.full(len(states), log_missed)
        self._check_resolved()
        noise = self.noise
        centers = angle_math.wrap_angles((scan[:, None] - noise.means).reshape(-1, self.dim), self.angles)
        for row in self.angles:  # a detection may lie across the branch cut at ±π
            period = math.tau * np.eye(self.dim)[row]
            centers = np.concatenate([centers - period, centers, centers + period])
        indices = np.arange(len(centers)) % len(noise)
        mixture = create_unchecked_mixture(noise.log_weights[indices], centers, noise.covariances[indices])
        predicted = angle_math.wrap_angles(np.array(self.measure(states), np.float64), self.angles)
        return np.asarray(np.logaddexp(log_missed, self.association.log_detected + mixture.logpdf(predicted)))


def _compute_log_complement(probability: float) -> float:
    return math.log(1.0 - probability) if probability < 1.0 else -math.inf
