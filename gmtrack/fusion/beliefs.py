"""A set of beliefs about one state, with duplicates identified, and the test of which beliefs agree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from gmtrack._kernels.divergences.tail_probabilities import compute_pairwise_tail_probabilities
from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.limits import check_table
from gmtrack.mixture import GaussianMixture, require_mixture
from gmtrack.mixture.frame import CommonFrame
from gmtrack.mixture.operations import canonicalize_mixture

MAX_BELIEFS = 1000

DEFAULT_TAIL = 1e-4
"""The tail probability below which a difference is a disagreement."""


@dataclass(eq=False)
class BeliefSet:
    """B beliefs, some of which may be copies. Weight rules and pools work on the K distinct ones.

    Attributes:
        beliefs: In the caller's order.
        distinct: Each different belief once.
        distinct_indices: (B,) each belief's index in `distinct`.
    """

    beliefs: Sequence[GaussianMixture]
    distinct: list[GaussianMixture]
    distinct_indices: Ints

    def __len__(self) -> int:
        return len(self.beliefs)

    @classmethod
    def from_ordered(cls, beliefs: Sequence[GaussianMixture]) -> BeliefSet:
        """Return the set of `beliefs`, which are already valid and in a canonical order."""
        keys = [belief._packed.tobytes() for belief in beliefs]
        return cls._from_keys(beliefs, keys, zip(keys, beliefs, strict=True))

    @classmethod
    def from_user_input(cls, beliefs: Iterable[GaussianMixture]) -> BeliefSet:
        """Validate `beliefs`, and return their set.

        `distinct` is sorted by value, so ties break the same way for any input order, origin and units.
        """
        mixtures = list(beliefs) if isinstance(beliefs, Iterable) else []
        if not 0 < len(mixtures) <= MAX_BELIEFS:
            actual = len(mixtures) if isinstance(beliefs, Iterable) else type(beliefs).__name__
            raise ValueError(f"beliefs must be a list of 1 to {MAX_BELIEFS:,} GaussianMixtures, got {actual}")
        d = require_mixture(mixtures[0], "beliefs[0]").dim
        keyed = [canonicalize_mixture(require_mixture(p, f"beliefs[{i}]", d)) for i, p in enumerate(mixtures)]
        belief_set = cls._from_keys(mixtures, [key for key, _ in keyed], sorted(keyed, key=itemgetter(0)))
        component_count = sum(map(len, belief_set.distinct))
        check_table(component_count, component_count, "fusing these beliefs")
        return belief_set

    @classmethod
    def _from_keys(
        cls, beliefs: Sequence[GaussianMixture], keys: list[Any], keyed: Iterable[tuple[Any, GaussianMixture]]
    ) -> BeliefSet:
        """Return the set of `beliefs` with these `keys`. The first in `keyed` with each key is `distinct`."""
        entries: dict[Any, tuple[int, GaussianMixture]] = {}
        for key, belief in keyed:
            entries.setdefault(key, (len(entries), belief))
        return cls(beliefs, [p for _, p in entries.values()], np.array([entries[key][0] for key in keys]))

    @cached_property
    def frame(self) -> CommonFrame:
        """The distinct beliefs in a common coordinate frame."""
        return CommonFrame(self.distinct)

    def select_beliefs(self, indices: list[int]) -> BeliefSet:
        """Return the subset at the ascending `indices`."""
        if len(indices) == len(self.beliefs):
            return self
        retained, inverse = np.unique(self.distinct_indices[indices], return_inverse=True)
        return BeliefSet([self.beliefs[i] for i in indices], [self.distinct[i] for i in retained], inverse)

    def split_among_copies(self, distinct_weights: Floats) -> Floats:
        """Return weights (B,) that divide each of `distinct_weights` (K,) equally among its copies."""
        weights: Floats = (distinct_weights / np.bincount(self.distinct_indices))[self.distinct_indices]
        return weights

    def sum_over_copies(self, weights: Floats) -> Floats:
        """Return (K,) the total of `weights` (B,) for each distinct belief."""
        return np.bincount(self.distinct_indices, weights).astype(np.float64, copy=False)

    def find_majority(self, tail: float) -> Bools | None:
        """Return the mask (B,) of a majority in which every pair agrees, or None. Copies have one vote.

        Two beliefs agree if zero has a tail probability of at least `tail` under their difference xᵢ − xⱼ.
        Agreement with a majority is not enough: a diffuse belief agrees with two that contradict each other.
        """
        count = len(self.distinct)
        is_included = np.ones(count, np.bool_)
        if count > 1 and tail:
            frame = self.frame
            disagrees = compute_pairwise_tail_probabilities(frame.combined._packed, frame.bounds, tail) < tail
            while np.count_nonzero(disagrees):
                disagreement_counts = disagrees.sum(axis=1)
                is_included &= disagreement_counts < disagreement_counts.max()
                disagrees &= is_included & is_included[:, None]
        return is_included[self.distinct_indices] if 2 * np.count_nonzero(is_included) > count else None
