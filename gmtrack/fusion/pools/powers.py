"""Approximating powers of mixtures by mixtures: the EM fit, and sensors with a tempered likelihood.

Beliefs p·Lᵢ with a common prior p pool to p·Π Lᵢ^βᵢ. A power of Lᵢ is a power of the noise density, so it is
fitted once in the low-dimensional measurement space, and an ordinary update does the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from gmtrack._kernels.divergences.density import compute_log_density
from gmtrack._kernels.jitter import add_jitter
from gmtrack._kernels.powers import create_fit_points, interpolate_noise, raise_components, refit_components
from gmtrack._utils.arrays import Floats
from gmtrack.divergences.quadrature import get_dense_rule
from gmtrack.mixture import GaussianMixture, create_unchecked_mixture, from_packed
from gmtrack.mixture.frame import CommonFrame
from gmtrack.sensors import Sensor

type LogDensity = Callable[[Floats], Floats]
"""Takes points (d, P), and returns the log (P,) of a density that need not be normalized."""

MAX_EM_ITERATIONS = 30
_EM_TOLERANCE = 0.02  # EM stops once an unrelaxed iteration changes the error by less than this fraction
_UNRELAXED_ITERATIONS = 2  # the first steps are long enough without relaxation
_NODES_PER_OCTAVE = 3  # of the interpolation over powers; more are more accurate, and need more fits


def fit_by_em(
    proposal: GaussianMixture,
    log_target: LogDensity,
    jitter: Floats | None = None,
    max_iterations: int = MAX_EM_ITERATIONS,
    relaxation: float = 1.0,
) -> GaussianMixture:
    """Return `proposal`, fitted to a target density by EM on the fit's sigma points.

    Args:
        proposal: The initial fit.
        log_target: The log of the target density.
        jitter: (d,) variances that the target includes and `proposal` does not.
        max_iterations: The limit on EM iterations.
        relaxation: Later iterations raise target / fit to this power, which lengthens their steps: EM is slow
            where components overlap. Only at 1 do the result's weights sum to the target's mass.
    """
    offsets, weights = get_dense_rule(proposal.dim)
    fit = proposal._packed
    error = math.inf
    for iteration in range(max_iterations):
        fit, roots, points = create_fit_points(fit, offsets)
        jittered_fit = fit if jitter is None else add_jitter(fit, jitter)
        power = 1.0 if iteration < _UNRELAXED_ITERATIONS else relaxation
        log_ratios = power * (log_target(points) - compute_log_density(jittered_fit, points))
        fit, variation = refit_components(fit, roots, offsets, weights, log_ratios.reshape(len(weights), -1))
        previous_error, error = error, variation / power
        if abs(previous_error - error) < _EM_TOLERANCE * power * error:
            break
    return proposal._with_packed(fit)


@dataclass(unsafe_hash=True, slots=True)
class _Likelihood:
    """floor + noise density. It compares by value, since each measurement may come with a different noise.

    In clutter the floor is the likelihood of a missed detection. Otherwise it is zero.
    """

    noise: GaussianMixture = field(compare=False)
    noise_key: tuple[int, bytes]
    log_floor: float


def temper_sensor(sensor: Sensor, state_dim: int, power: float) -> Sensor:
    """Return `sensor` with its likelihood raised to the `power` β in (0, 1].

    Gaussian noise N(b, R) becomes N(b, R/β), which is exact. For a mixture, or in clutter, it is a fit.
    `state_dim` is not used; `EncodingCache.get_or_create` passes it.
    """
    if power > 1.0 - 1e-12:
        return sensor
    noise, association = sensor.noise, sensor.association
    log_floor = -math.inf if association is None else association.log_missed - association.log_detected
    if len(noise) == 1 and log_floor == -math.inf:
        packed, log_mass = interpolate_noise(noise._packed, noise._packed, 0.0, power)
    else:
        # Fits vary smoothly with the power, so a few cached ones serve every step.
        node = math.floor(_NODES_PER_OCTAVE * math.log2(power))
        likelihood = _Likelihood(noise, (noise.dim, noise._packed.tobytes()), log_floor)
        low, high, low_fit, high_fit = _get_bracketing_fits(likelihood, node)
        packed, log_mass = interpolate_noise(low_fit, high_fit, (power - low) / (high - low), power)
    tempered = sensor.with_total_noise(from_packed(packed, noise.dim))
    if association is None:
        return tempered
    return tempered.with_association(log_missed=power * log_floor, log_detected=log_mass)


@lru_cache(maxsize=4096)
def _get_bracketing_fits(likelihood: _Likelihood, node: int) -> tuple[float, float, Floats, Floats]:
    """Return the powers at the interpolation nodes `node` and `node + 1`, and the packed fits at those."""
    low, high = math.exp2(node / _NODES_PER_OCTAVE), math.exp2((node + 1) / _NODES_PER_OCTAVE)
    return low, high, _fit_power(likelihood, low)._packed, _fit_power(likelihood, high)._packed


@lru_cache(maxsize=4096)
def _fit_power(likelihood: _Likelihood, power: float) -> GaussianMixture:
    """Return a fit of (floor + noise density)^β − floor^β, for the `power` β.

    It has the target's mass, and its covariances are multiplied by β. A scan adds one such term for each
    detection.
    """
    log_floor = likelihood.log_floor
    noise = likelihood.noise._remove_zero_weights()
    frame = CommonFrame([from_packed(noise._packed, noise.dim)])

    def compute_log_target(points: Floats) -> Floats:
        (log_noise,) = frame.compute_log_densities(points)
        log_ratio = np.maximum(np.logaddexp(0.0, log_noise - log_floor), 1e-290)
        target: Floats = power * np.logaddexp(log_noise, log_floor) + np.log(-np.expm1(-power * log_ratio))
        return target

    proposal = frame.combined._with_packed(
        raise_components(frame.combined._packed, frame.combined._packed, power)
    )
    fit = fit_by_em(proposal, compute_log_target)
    return create_unchecked_mixture(fit.log_weights, fit.means + frame.origin, fit.covariances * power)
