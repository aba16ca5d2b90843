"""The birth model: a birth intensity, or births at the detections that no track explains."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gmtrack import inference, sensors
from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture, Intensity, MixtureBatch, create_unchecked_mixture
from gmtrack.models.state import POSITION
from gmtrack.motion import Motion
from gmtrack.sensors.base import find_error_wrapper, unwrap_sensor

_DIFFUSE_VARIANCE_RATIO = 1e8  # the prior variance of the observed coordinates, over that of the noise
# The default prior of the unobserved coordinates: one target in ten is ten times as fast as the process noise
# suggests, one in a hundred is a hundred times as fast, and so on, as in a Cauchy tail. More scales find
# faster targets, and each adds a component to every new track.
SPEED_SCALES = 10.0 ** np.arange(4)
_SPEED_WEIGHTS = np.array([0.89, 0.1, 0.01, 0.002])
_POLAR_SENSORS = (sensors.RangeBearing, sensors.Radar, sensors.RangeAzimuthElevation)


def split_intensity(
    intensity: Intensity | None, name: str, motion: Motion, angles: tuple[int, ...]
) -> tuple[MixtureBatch, Floats]:
    """Return a normalized mixture for each component of `intensity` of positive weight, and those weights.

    Each mixture covers the modes of `motion`, and has these `angles`. `name` is for error messages.
    """
    if not isinstance(intensity, Intensity | None):
        raise ValueError(
            f"{name} must be an Intensity, whose weights count targets, got {type(intensity).__name__}"
        )
    if intensity is not None and intensity.dim != motion.dim:
        raise ValueError(f"{name} has {intensity.dim} coordinates, but the motion has {motion.dim}")
    if intensity is None or not intensity.mass:
        empty = MixtureBatch.from_mixtures([GaussianMixture.gaussian(np.zeros(motion.dim), 0.0)])[:0]
        return empty.align_angles(angles), np.empty(0)
    has_weight = intensity.weights > 0.0
    count = int(has_weight.sum())
    means, covariances = intensity.means[has_weight], intensity.covariances[has_weight]
    unweighted = create_unchecked_mixture(
        np.zeros(count), means, covariances, modes=intensity.modes[has_weight]
    )
    # `expand_to_modes` orders its copies by mode, and `order` regroups them by original component.
    expanded = inference.expand_to_modes(unweighted, motion.mode_probabilities)
    order = np.arange(expanded.component_count).reshape(-1, count).T.ravel()
    components = expanded.with_arrays(expanded._packed, np.arange(len(order) + 1)).take(order)
    return components.join_groups(len(order) // count).align_angles(angles), intensity.weights[has_weight]


@dataclass(frozen=True)
class FromDetections:
    """Birth at every unexplained detection, for when it is not known where targets appear.

    It is a uniform birth intensity over a sensor's measurement space, so a new track is confirmed or dropped
    by Bayes' rule like any other. Only sensors that locate a target with one detection start tracks: a
    position sensor, a linear one that determines all the coordinates it depends on, and those that measure
    range and direction.

    Args:
        sd: The standard deviations, about zero, of the coordinates that one detection does not observe, such
            as the velocity: one for all, or one for each. By default it is the process noise accumulated over
            a target's mean lifetime, with a heavy tail up to a thousand times that, unless the reducer keeps
            only one Gaussian for each mode.
        share: The fraction of unexplained detections that are new targets and not false alarms.
    """

    sd: ArrayLike | None = None
    share: float = 0.01

    def __post_init__(self) -> None:
        if not 0.0 < validation.validate_number(self.share, "share") < 1.0:
            raise ValueError(f"share must lie strictly between 0 and 1, got {self.share!r}")
        if self.sd is not None:
            validation.validate_nonnegative_vector(self.sd, "sd")


class Initiator:
    """Creates the densities of new targets from detections.

    Args:
        birth: The user's settings.
        motion: Supplies the modes, and the process noise for the default of `birth.sd`.
        angles: The indices of the state that are angles.
        survival: The probability that a target survives one unit of time.
        order: The reducer's.
    """

    def __init__(
        self, birth: FromDetections, motion: Motion, angles: tuple[int, ...], survival: float, order: int
    ) -> None:
        self._birth = birth
        self._motion = motion
        self._angles = angles
        self._survival = survival
        # Merged into one Gaussian, the tail would make every new target so wide that false alarms capture it.
        self._has_tail = birth.sd is None and order >= 2 * len(motion.mode_probabilities)
        self._linearization = inference.Linearization("extended", motion.dim)
        self._priors: dict[tuple[int, ...], MixtureBatch] = {}

    def get_prior(self, observed: tuple[int, ...], time: float) -> MixtureBatch:
        """Return a new target's zero-mean prior as a batch of one, with no variance at `observed`.

        It is computed for the `time` of the first call, and cached.
        """
        if observed not in self._priors:
            d = self._motion.dim
            unobserved = [index for index in range(d) if index not in observed]
            count = len(SPEED_SCALES) if self._has_tail and unobserved else 1
            variances = np.zeros(d)
            if self._birth.sd is not None:
                sd = validation.validate_vector(self._birth.sd, "sd")
                if len(sd) not in (1, len(unobserved)) or not unobserved:
                    raise ValueError(
                        f"birth: a detection leaves {len(unobserved)} coordinates unobserved, "
                        f"but sd has {len(sd)} values"
                    )
                variances[unobserved] = sd**2
            elif unobserved:
                variances[unobserved] = self._compute_lifetime_variances(unobserved, time)
            covariances = np.multiply.outer(SPEED_SCALES[:count] ** 2, np.diag(variances))
            mixture = GaussianMixture(_SPEED_WEIGHTS[:count], np.zeros((count, d)), covariances)
            self._priors[observed] = inference.expand_to_modes(mixture, self._motion.mode_probabilities)
        return self._priors[observed]

    def _compute_lifetime_variances(self, indices: list[int], time: float) -> Floats:
        """Return the largest process noise variance of any mode at `indices`, summed over a mean lifetime."""
        dt = getattr(self._motion, "dt", None) or 1.0
        advice = "pass birth=FromDetections(sd=...) with the deviations of the unobserved coordinates"
        try:
            transitions = next(iter(self._motion.steps(time, time + dt, None))).transitions
        except ValueError as error:
            raise ValueError(f"{error}; {advice}") from None
        mode_variances = np.array([transition.noise.cov().diagonal()[indices] for transition in transitions])
        variances: Floats = mode_variances.max(axis=0)
        if self._survival == 1.0 or not variances.all():
            raise ValueError(
                f"survival={self._survival:g} and the process noise variances {variances.tolist()} do not "
                f"determine how fast a new target may be; {advice}"
            )
        return variances / (-math.log(self._survival) * dt)

    def create_birth_components(self, sensor: sensors.Sensor, z: Floats, time: float) -> MixtureBatch | None:
        """Return a mixture for each row of `z` (J, m), whose mass is a new target's odds against clutter.

        The result is None if `z` is empty, or if `sensor` starts no tracks. `time` is that of the scan.
        """
        observed = get_observed_indices(sensor, self._motion)
        if not observed or not len(z):
            return None
        positions, sensitivity = invert_detections(sensor, z, observed, self._motion.dim)
        priors = self.get_prior(observed, time).take(np.zeros(len(z), np.int64))
        means, factors = priors.means, priors.factors
        means[:, observed] = positions[priors.batch_indices]
        noise_variance = sensor.noise.cov().trace() or 1.0

        def with_variance(variance: float) -> MixtureBatch:
            factors[:, observed, observed] = variance
            joined = MixtureBatch.from_factors(priors.log_weights, means, factors, priors.modes, self._angles)
            return joined.with_arrays(joined._packed, priors._bounds)

        diffuse = with_variance(_DIFFUSE_VARIANCE_RATIO * sensitivity**2 * noise_variance)
        # A sensor with errors is differentiated numerically, in steps that grow with the variance.
        probe = diffuse if find_error_wrapper(sensor) is None else with_variance(noise_variance)
        linearized = inference.linearize(probe, sensor, self._linearization)._replace(batch=diffuse)
        innovation = inference.innovate(linearized, sensor, np.ascontiguousarray(z.T)[None])
        log_odds = math.log(self._birth.share / (1.0 - self._birth.share))
        statistics = inference.create_step_statistics().repeat(len(z), axis=1)
        return inference.reweight(innovation, None, statistics).scale_weights(np.full(len(z), log_odds))


def get_observed_indices(sensor: sensors.Sensor, motion: Motion) -> tuple[int, ...]:
    """Return the indices of the state of `motion` that one detection of `sensor` determines.

    If there are none, the sensor starts no tracks.
    """
    base_sensor = unwrap_sensor(sensor)
    if isinstance(base_sensor, _POLAR_SENSORS):
        ndim = 3 if isinstance(base_sensor, sensors.RangeAzimuthElevation) else 2
        return motion.block(POSITION, ndim) if (motion.ndim or ndim) == ndim else ()
    H = base_sensor.matrix(motion.without_unknowns().dim)  # with a latency, H would involve the velocity too
    if H is None:
        return ()
    indices = np.flatnonzero(H.any(axis=0))
    return tuple(indices.tolist()) if np.linalg.matrix_rank(H) == len(indices) else ()


def invert_detections(
    sensor: sensors.Sensor, z: Floats, observed: tuple[int, ...], dim: int
) -> tuple[Floats, float]:
    """Return the coordinates (J, k) at which `sensor` measures exactly `z` (J, m), and their sensitivity.

    `observed` are the k indices from `get_observed_indices`, in a state of dimension `dim`. The sensitivity
    is approximately the largest change of a coordinate for a unit change of z.
    """
    z = z - sensor.noise.mean()
    if (H := sensor.matrix(dim)) is not None:
        inverse = np.linalg.pinv(H[:, observed])
        return z @ inverse.T, float(np.abs(inverse).max())
    if errors := find_error_wrapper(sensor):
        z /= 1.0 + errors.known_scale
    ranges, azimuths = z[:, :1], z[:, 1]
    elevations = z[:, 2] if len(observed) == 3 else np.zeros(len(z))
    cosines = np.cos(elevations)
    directions = np.column_stack([cosines * np.cos(azimuths), cosines * np.sin(azimuths), np.sin(elevations)])
    positions: Floats = getattr(sensor, "position") + ranges * directions[:, : len(observed)]  # noqa: B009
    return positions, 1.0 + float(np.abs(ranges).max())
