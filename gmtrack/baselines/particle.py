"""A bootstrap particle filter, vectorized over the particles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.filtering import Epoch, Estimate, SingleTargetFilter, checkpoint
from gmtrack.inference import add_sensor_context, create_step_statistics
from gmtrack.limits import check_size
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.motion import Motion
from gmtrack.sensors import Sensor

type Seed = int | np.random.SeedSequence | np.random.Generator

_MIN_LOG_WEIGHT = -1e300  # stands for a weight of zero, since JSON has no infinity


class ParticleCloud(NamedTuple):
    """n weighted particles, and the state of the random generator for their next step."""

    states: Floats
    modes: Ints
    log_weights: Floats
    generator: Mapping[str, Any]


@dataclass(repr=False, eq=False, slots=True, kw_only=True)
class ParticleEstimate(Estimate):
    """An estimate with the `cloud` of particles that its belief summarizes."""

    cloud: ParticleCloud


class ParticleFilter(SingleTargetFilter[ParticleEstimate]):
    """The bootstrap particle filter (Gordon, Salmond and Smith, 1993).

    It resamples systematically when the effective sample size falls below half the particles. Its belief is
    a summary of the particles, with one Gaussian for each motion mode. It has every method of `Filter`;
    `save` stores the particles and the random state.

    Args:
        prior: The belief at `time`, from which the particles are drawn.
        motion: How the state moves. It may not have bounds.
        sensors: By name.
        time: Of the prior, in the unit of the motion model.
        particles: The number of particles, at least 2.
        seed: An integer, a numpy `SeedSequence`, or a numpy `Generator`, from which the filter spawns a
            separate one.
        window: How many steps back a late measurement may fall. The filter keeps the particles of up to that
            many steps, so 0 saves memory.
    """

    def __init__(
        self,
        prior: GaussianMixture,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        time: float = 0.0,
        particles: int = 10_000,
        seed: Seed = 0,
        *,
        window: int = 100,
    ) -> None:
        super().__init__(prior, motion, sensors, None, time, window=window)
        self._particle_count = count = validation.validate_integer(particles, "particles", 2)
        check_size(count, 1)
        if isinstance(seed, np.random.Generator):
            sequence: Any = seed.bit_generator.seed_seq  # None if the generator was built from a key
            seed = sequence.spawn(1)[0] if sequence else validation.validate_seed(seed)
        self._rng = rng = np.random.default_rng(seed)  # each step first loads its state from the cloud
        states, components = self._prior.belief._draw_samples(count, rng)
        modes, log_weights = self._prior.belief.modes[components], np.full(count, -math.log(count))
        cloud = ParticleCloud(states, modes, log_weights, rng.bit_generator.state)
        self._prior = ParticleEstimate(self._prior.time, self._prior.beliefs, cloud=cloud)

    def serialize_state(self, state: ParticleEstimate) -> dict[str, Any]:
        """Return `state` as JSON values, with its particles and random state."""
        states, modes, log_weights, generator = state.cloud
        arrays = {"states": states, "modes": modes, "log_weights": np.maximum(log_weights, _MIN_LOG_WEIGHT)}
        particles = {name: array.tolist() for name, array in arrays.items()} | {"generator": generator}
        return super().serialize_state(state) | {"particles": particles}

    def deserialize_state(self, document: dict[str, Any]) -> ParticleEstimate:
        """Return the validated state in a saved `document`."""
        summary = super().deserialize_state(document)
        if "particles" not in document:
            raise ValueError("it holds only a summary of the particles; make a new filter")
        entries = document["particles"]
        log_weights = validation.validate_vector(entries["log_weights"], "log_weights")
        count = len(log_weights)
        if abs(count - self._particle_count) > 1:  # resampling can lose one to rounding
            raise ValueError(f"it holds {count} particles, but this filter has {self._particle_count}")
        states = checkpoint.read_array(entries, "states", (count, self.motion.dim))
        modes = checkpoint.read_indices(entries, "modes", (count,), 0, self.stepper.mode_count)
        if abs(log_mass := np.logaddexp.reduce(log_weights)) > 1e-3:
            raise ValueError(f"log_weights must be normalized, got a log total of {log_mass:g}")
        try:
            self._rng.bit_generator.state = entries["generator"]
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"generator must be the state of a numpy PCG64: {error}") from None
        cloud = ParticleCloud(states, modes, log_weights, entries["generator"])
        return ParticleEstimate(summary.time, summary.beliefs, summary.statistics, cloud=cloud)

    def compute_next_state(self, before: ParticleEstimate, epoch: Epoch) -> ParticleEstimate:
        """Propagate, weight and resample the particles of `before` through `epoch`; return the estimate."""
        rng = self._rng
        states, modes, log_weights, rng.bit_generator.state = before.cloud
        states, modes = self.motion.sample(states, modes, before.time, epoch.time, rng, epoch.control)
        for name, sensor, z, _ in epoch.measurements:
            log_weights = log_weights + sensor.log_likelihood(states, z)
            if log_weights.max() == -math.inf:
                raise add_sensor_context(ValueError(f"no particle explains z = {z}"), name, epoch.time)
        max_log_weight = log_weights.max()
        weights = np.exp(log_weights - max_log_weight)
        log_likelihood = max_log_weight + math.log(weights.sum())
        weights /= weights.sum()
        count = len(weights)
        summary = MixtureBatch.from_mixtures([self._summarize_particles(states, modes, weights)])
        log_weights = log_weights - log_likelihood
        if weights @ weights > 2.0 / count:
            cumulative_counts = np.minimum(np.floor(count * weights.cumsum() + rng.random()), count)
            indices = np.repeat(np.arange(count), np.diff(cumulative_counts.astype(np.int64), prepend=0))
            states, modes = states.take(indices, axis=0), modes[indices]
            log_weights = np.full(len(indices), -math.log(len(indices)))
        cloud = ParticleCloud(states, modes, log_weights, rng.bit_generator.state)
        statistics = create_step_statistics(before.log_likelihood + log_likelihood, count)
        return ParticleEstimate(epoch.time, summary, statistics, cloud=cloud)

    def _summarize_particles(self, states: Floats, modes: Ints, weights: Floats) -> GaussianMixture:
        """Return the mixture with the weighted moments of `states` in each of the `modes` that has weight."""
        has_modes = self.stepper.mode_count > 1
        states = states.copy() if self._angles else states
        for index in self._angles:
            circular_mean = float(np.angle(weights @ np.exp(1j * states[:, index])))
            states[:, index] = angle_math.unwrap_near(states[:, index], circular_mean)
        masses = np.bincount(modes, weights) if has_modes else np.ones(1)
        mode_indices = np.flatnonzero(masses)
        means, covariances = [], []
        for mode in mode_indices:
            mode_weights = weights * (modes == mode) / masses[mode] if has_modes else weights
            means.append(mode_weights @ states)
            offsets = states - means[-1]
            covariances.append((offsets.T * mode_weights) @ offsets)
        return GaussianMixture(
            masses[mode_indices], means, covariances, angles=self._angles, modes=mode_indices
        )
