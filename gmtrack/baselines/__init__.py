"""Filters to compare with: filterpy's KF, EKF, UKF and IMM, particle and grid filters, and an oracle."""

from collections.abc import Mapping
from typing import Any

from gmtrack._utils.naming import resolve_choice
from gmtrack.baselines.grid import GridFilter
from gmtrack.baselines.kalman import EKF, IMM, KF, UKF
from gmtrack.baselines.lattice import Grid
from gmtrack.baselines.oracle import Oracle, SharedSource
from gmtrack.baselines.particle import ParticleFilter, Seed
from gmtrack.baselines.replicated import ParticleReference, particle_reference
from gmtrack.filtering import SingleTargetFilter
from gmtrack.mixture import GaussianMixture
from gmtrack.motion import Motion
from gmtrack.sensors import Sensor

__all__ = [
    "EKF",
    "IMM",
    "KF",
    "NAMES",
    "UKF",
    "Grid",
    "GridFilter",
    "Oracle",
    "ParticleFilter",
    "ParticleReference",
    "SharedSource",
    "create",
    "particle_reference",
]

_BASELINES = {"kf": KF, "ekf": EKF, "ukf": UKF, "imm": IMM, "particle": ParticleFilter, "grid": GridFilter}
NAMES = tuple(_BASELINES)
"""The names that `create` takes."""


def create(
    name: str,
    prior: GaussianMixture,
    motion: Motion,
    sensors: Mapping[str, Sensor],
    time: float = 0.0,
    seed: Seed | None = None,
    particles: int | None = None,
) -> SingleTargetFilter[Any]:
    """Return the baseline filter called `name`.

    Args:
        name: One of `NAMES`.
        prior: The belief at `time`.
        motion: How the state moves.
        sensors: By name.
        time: Of the prior, in the unit of the motion model.
        seed: Only for "particle", as for `ParticleFilter`; by default 0.
        particles: Only for "particle"; by default 10,000.

    Raises:
        ValueError: If the baseline does not support the models, or has no use for `seed` or `particles`.
    """
    name = resolve_choice("baseline", name, NAMES)
    options = {key: value for key, value in (("seed", seed), ("particles", particles)) if value is not None}
    if options and name != "particle":
        raise ValueError(f"the {name!r} baseline takes no {' or '.join(options)}; only 'particle' does")
    baseline: SingleTargetFilter[Any] = _BASELINES[name](prior, motion, sensors, time, **options)
    return baseline
