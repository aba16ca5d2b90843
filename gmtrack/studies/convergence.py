"""Checking a study's reference against a filter that has only the models in common with it."""

from contextlib import suppress

import numpy as np

from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.baselines import GridFilter, particle_reference
from gmtrack.baselines.replicated import compute_normalized_rms
from gmtrack.filtering import Track
from gmtrack.scenario import Scenario
from gmtrack.scenario.builders import Start

CHECKED_RUNS = 2
"""This many of the first runs are checked."""
CHECK_FIELDS = ("check:kl", "check:offset", "check:error")

PARTICLE_COUNT = 10_000
REPLICATE_COUNT = 8

MAX_RELATIVE_ERROR = 0.1
"""A reference suffices for a method if its error is at most this fraction of the method's divergence."""
_NEGLIGIBLE_KL_PER_STEP = 1e-4  # without this floor, no reference would suffice for an exact method
_NEGLIGIBLE_OFFSET = 0.02  # in standard deviations, for the same reason
_SIGNIFICANT_Z = 3  # in standard errors
_MAX_AGREEING_OFFSET = 0.1  # in standard deviations. Less would leave most checks in four dimensions unclear.


def check_reference(
    scenario: Scenario, start: Start, track: Track, smooth: bool, seed: int
) -> dict[str, float]:
    """Compare the reference's track of one run with the grid filter's or, failing that, with particles.

    Args:
        scenario: Supplies the models.
        start: Of the run.
        track: The reference's.
        smooth: Whether `track` is smoothed.
        seed: Of the particle filters.

    Returns:
        By the names in `CHECK_FIELDS`: KL(grid ‖ reference) summed over the steps, which particles cannot
        give; the offset between the means; and the check's own error. The last two are in posterior standard
        deviations. It is empty if neither filter supports the run.
    """
    models, rows = (start.prior, scenario.motion, scenario.sensors), start.rows
    with suppress(ValueError):
        exact = GridFilter(*models, start.time)
        grids = exact.densities(rows, True) if smooth else (state.grid for state in exact.stream(rows))
        steps = [(grid.kl(p), *grid.moments()) for grid, p in zip(grids, track.beliefs, strict=True)]
        kls, means, covariances = map(np.array, zip(*steps, strict=True))
        offset = _compute_offset(track, means, covariances)
        return dict(zip(CHECK_FIELDS, (kls.sum(), offset, 0.0), strict=True))
    if smooth:
        return {}
    with suppress(ValueError):
        particles = particle_reference(*models, rows, start.time, PARTICLE_COUNT, REPLICATE_COUNT, seed)
        offset = _compute_offset(track, particles.means, particles.covariances)
        # Particles that may be biased can still agree with the reference, but cannot contradict it.
        is_inconclusive = particles.may_be_biased and offset > _SIGNIFICANT_Z * particles.error()
        error = offset if is_inconclusive else particles.error()
        return dict(zip(CHECK_FIELDS, (np.nan, offset, error), strict=True))
    return {}


def _compute_offset(track: Track, means: Floats, covariances: Floats) -> float:
    offsets = angle_math.wrap_angles(track.means - means, track.beliefs[0].angles)
    return compute_normalized_rms(offsets, covariances)


def classify_convergence(
    kl: Floats, offset: Floats, error: Floats, mutual_kl: Floats, divergence: Floats, step_count: float
) -> list[str]:
    """Return each method's verdict on its reference. All arrays are (methods,), and NaN where unknown.

    Args:
        kl: From the grid filter to the reference.
        offset: Between the means of the reference and of the check.
        error: Of the check's means.
        mutual_kl: The low end of the interval of the divergence between the two references.
        divergence: Of the method from its reference.
        step_count: In a run.
    """
    max_kl = np.fmax(MAX_RELATIVE_ERROR * divergence, _NEGLIGIBLE_KL_PER_STEP * step_count)
    max_offset = np.maximum(_SIGNIFICANT_Z * error, _NEGLIGIBLE_OFFSET)
    conditions = {  # the first that holds gives the verdict
        "converged": kl <= max_kl,
        "not converged": ~np.isnan(kl) | (mutual_kl > max_kl) | (offset > max_offset),
        "means agree": np.maximum(offset, error) <= _MAX_AGREEING_OFFSET,
        "unclear": ~np.isnan(error),
    }
    return list(map(str, np.select(list(conditions.values()), list(conditions), "unchecked")))
