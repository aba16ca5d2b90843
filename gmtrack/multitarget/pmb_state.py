"""The Poisson multi-Bernoulli (PMB) state that all methods use, with its survival and birth model."""

import math
from typing import NamedTuple

import numpy as np

from gmtrack._kernels.multitarget.mixing import Assignment, add_births, mix_branches
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.limits import MAX_TRACKS
from gmtrack.mixture import MixtureBatch


class HypothesisTable(NamedTuple):
    """How the B mixtures of a PMBM filter form T tracks, in C clusters of up to K global hypotheses."""

    tracks: Ints
    """(B,) each mixture's track; negative for the undetected."""
    probabilities: Floats
    """(B,) the summed probability of the hypotheses that contain each mixture."""
    history: Ints
    """(B, depth) each mixture's detection in each recent scan, or −1. They are numbered from the latest."""
    clusters: Ints
    """(T,) each track's cluster."""
    choices: Ints
    """(T, K) each track's mixture in each hypothesis of its cluster, or −1 for none."""
    weights: Floats
    """(C, K) the probabilities of the hypotheses, best first, padded with zeros."""


class PMBState(NamedTuple):
    """A Poisson process of undetected targets, and a Bernoulli for each possible target that was detected.

    The intensity of the undetected is held in several mixtures, the first of which are the *birth sites*, one
    for each component of the birth intensity. So no reducer merges two sites, whatever its order.
    """

    batch: MixtureBatch
    """B normalized densities: the undetected, and then the Bernoullis."""
    masses: Floats
    """(B,) the expected number of targets in each: for a Bernoulli, the probability that it exists."""
    labels: Ints
    """(B,) zero until a target is first reported."""
    site_count: int
    """The number of birth sites."""
    undetected_count: int
    """The number of mixtures that hold undetected targets, including the sites."""
    hypothesis_table: HypothesisTable | None = None
    """Only for the method "pmbm"."""

    @property
    def marginal_masses(self) -> Floats:
        """(B,) each mixture's mass in the intensity of all targets, averaged over any global hypotheses."""
        table = self.hypothesis_table
        return self.masses if table is None else self.masses * table.probabilities

    def with_batch(self, batch: MixtureBatch) -> PMBState:
        """Return the same targets with the densities in `batch`."""
        return PMBState(batch, *self[1:])

    def apply_birth_death(self, survival: float, dt: float, birth: MixtureBatch, rates: Floats) -> PMBState:
        """Return the state after the deaths and births of an interval. `batch` must already be predicted.

        Args:
            survival: s. Each target survives with the probability s^dt.
            dt: The length of the interval. Targets do not move within the interval of their birth.
            birth: The density of each birth site.
            rates: The births at each site in one unit of time.
        """
        batch, masses = self.batch, self.masses * survival**dt
        if self.site_count:
            bounds = batch._bounds.copy()
            scale = integrate_birth_rate(dt, survival)
            packed = add_births(batch._packed, bounds, masses, (birth._packed, birth._bounds), rates, scale)
            batch = batch.with_arrays(packed, bounds)
        return PMBState(batch, masses, *self[2:])

    def apply_assignment(
        self, assignment: Assignment, batch: MixtureBatch, prune: float, prune_slots: bool = True
    ) -> PMBState:
        """Return the posterior, without a hypothesis table, whose mixtures are the slots of `assignment`.

        A *slot* is the index of a posterior mixture before pruning. The first slots take this state's labels,
        and its counts of birth sites and of undetected mixtures.

        Args:
            assignment: Its first entries must be those of the birth sites, which are never dropped.
            batch: The densities of the branches that `assignment` indexes.
            prune: As for `MultiTargetFilter`.
            prune_slots: Whether to drop the slots whose mass is at most `prune`, or only the empty ones.
        """
        # Far above `prune`, since a target outlives a component. A ratio ten times higher loses tracks.
        min_weight_ratio = min(100.0 * prune, 0.01)
        packed, bounds, masses, labels, undetected_count = mix_branches(
            batch._packed,
            batch._bounds,
            assignment,
            self.labels,
            self.site_count,
            self.undetected_count,
            prune if prune_slots else 0.0,
            min_weight_ratio,
        )
        if len(masses) > MAX_TRACKS:
            raise ValueError(
                f"{len(masses):,} possible targets are past the limit of {MAX_TRACKS:,}; "
                f"raise prune={prune:g}, or lower the birth intensity"
            )
        return PMBState(batch.with_arrays(packed, bounds), masses, labels, self.site_count, undetected_count)


def integrate_birth_rate(dt: float, survival: float) -> float:
    """Return (1 − s^dt) / (1 − s), for the `survival` probability s.

    That is the expected number of targets born within `dt` and alive at its end, at a birth rate of one.
    """
    return dt if survival == 1.0 else math.expm1(dt * math.log(survival)) / (survival - 1.0)


def sum_by_key(keys: Ints, values: Floats, min_key_count: int = 0) -> Floats:
    """Return the sum of `values` by their `keys`, as an array of at least `min_key_count` floats."""
    return np.bincount(keys, values, min_key_count).astype(np.float64, copy=False)
