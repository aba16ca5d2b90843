"""A reference posterior from replicated particle filters, with an estimate of its Monte Carlo error."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.progress import Progress, open_progress
from gmtrack.baselines.particle import ParticleFilter
from gmtrack.data.series import Row
from gmtrack.filtering.epochs import Control
from gmtrack.mixture import GaussianMixture
from gmtrack.motion import Motion
from gmtrack.sensors import Sensor


class ParticleReference(NamedTuple):
    """The posterior's moments at T times, averaged over K independent particle filters."""

    times: Floats
    """(T,)."""
    means: Floats
    """(T, d)."""
    covariances: Floats
    """(T, d, d)."""
    standard_errors: Floats
    """(T, d) of the means: the filters' standard deviation over √K."""
    log_likelihood_sd: float
    """The standard deviation of the filters' final log-likelihoods."""

    def __repr__(self) -> str:
        warning = ", may be biased" if self.may_be_biased else ""
        return f"<ParticleReference: {len(self.times)} times, error {self.error():.2g} sd{warning}>"

    @property
    def may_be_biased(self) -> bool:
        """Whether all filters may have missed the same part of the posterior, which `error` cannot show.

        The likelihood's estimate is unbiased, so if its logarithm varies by more than one, then rare
        particles hold much of the weight, and a typical filter has none of them.
        """
        return self.log_likelihood_sd > 1.0

    def error(self) -> float:
        """Return the root mean square of the standard errors, in posterior standard deviations."""
        return compute_normalized_rms(self.standard_errors, self.covariances)


def particle_reference(
    prior: GaussianMixture,
    motion: Motion,
    sensors: Mapping[str, Sensor],
    rows: Iterable[Row],
    time: float = 0.0,
    particles: int = 25_000,
    replicates: int = 8,
    seed: int | np.random.Generator = 0,
    control: Control = None,
    *,
    progress: Progress = False,
) -> ParticleReference:
    """Run independent `ParticleFilter`s, whose dispersion estimates the error of their average.

    Args:
        prior: The belief at `time`.
        motion: How the state moves.
        sensors: By name.
        rows: The log, as for `ParticleFilter.run`.
        time: Of the prior, in the unit of the motion model.
        particles: The number in each filter.
        replicates: The number of filters, at least 2.
        seed: An integer or a numpy `Generator`.
        control: As for `ParticleFilter.run`.
        progress: True for a progress bar, or a function that takes the filters done and their total.

    Returns:
        The posterior's moments at each distinct time of `rows`, with their standard errors.

    Examples:
        >>> import gmtrack as gt
        >>> prior = gt.GaussianMixture.gaussian(0, 1)
        >>> models = prior, gt.motion.RandomWalk(1, q=1), {"a": gt.sensors.Position(2)}
        >>> reference = particle_reference(*models, [(1, "a", 3)])
        >>> reference.means.round(1), reference.error() < 0.01
        (array([[1.5]]), True)
    """
    rows = list(rows) if iter(rows) is rows else rows  # a `Dataset` must keep its control
    replicates = validation.validate_integer(replicates, "replicates", 2)
    tracks = []
    with open_progress(progress, "particle_reference", "filter") as report:
        for replicate_seed in np.random.SeedSequence(validation.validate_seed(seed)).spawn(replicates):
            replicate = ParticleFilter(prior, motion, sensors, time, particles, replicate_seed, window=0)
            tracks.append(replicate.run(rows, keep_beliefs=False, control=control))
            report(len(tracks), replicates)
    means = np.array([track.means for track in tracks])
    for index in {*prior.angles, *motion.angles}:
        means[..., index] = angle_math.unwrap_near(means[..., index], means[0, :, index])
    mean = means.mean(axis=0)
    between_covariances = np.einsum("kti,ktj->tij", means - mean, means - mean) / replicates
    covariances = np.mean([track.covariances for track in tracks], axis=0) + between_covariances
    standard_errors = np.sqrt(between_covariances.diagonal(axis1=1, axis2=2) / (replicates - 1))
    log_likelihood_sd = float(np.std([track.log_likelihoods[-1:].sum() for track in tracks], ddof=1))
    return ParticleReference(tracks[0].times, mean, covariances, standard_errors, log_likelihood_sd)


def compute_normalized_rms(offsets: Floats, covariances: Floats) -> float:
    """Return the root mean square of `offsets` (T, d), in the standard deviations of `covariances` (T, d, d).

    Coordinates of zero variance are omitted.
    """
    variances = covariances.diagonal(axis1=1, axis2=2)
    mask = variances > 0
    return float(np.sqrt(np.mean(offsets[mask] ** 2 / variances[mask]))) if mask.any() else 0.0
