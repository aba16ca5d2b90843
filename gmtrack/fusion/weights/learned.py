"""Powers for the sensors' likelihoods, from the correlations that their differences have shown over time.

With divergences averaged over time, rule (21) of Uchida (2015) gives the weights of least variance, and its
minimum says how many independent sensors the pool is worth. `_kernels.fusion.correlations` solves that
problem for unequal sensors.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gmtrack._kernels.fusion import correlations
from gmtrack._kernels.fusion.correlations import LEVELS
from gmtrack._utils.arrays import Bools, Floats
from gmtrack.fusion.health.accounts import Health

MEMORY = 1000.0
"""Readings. More is steadier, and slower to notice that a correlation has changed."""

MAX_SENSORS = 256
"""For learning. Every pair has a posterior, in every step that is kept for late data."""

# The prior odds that a sensor is correlated with some other. They are shared among its partners, so that many
# sensors do not bring many false correlations. More learns sooner, and more often wrongly.
_ODDS_OF_A_PARTNER = 1.0
_NO_MOVE = np.empty((0, 0))


class Correlations(NamedTuple):
    """What is known of S sensors' correlations, as `_kernels.fusion.correlations` describes it."""

    held: Floats
    chances: Floats
    medians: NDArray[np.uint8]
    """(S, S) places in `LEVELS`."""
    powers: Floats
    """(S,)."""


class Learner:
    """Steps the correlations of `count` sensors. A correlation lasts for `memory` readings on average."""

    def __init__(self, count: int, memory: float) -> None:
        if count > MAX_SENSORS:
            raise ValueError(
                f"learning the correlations of {count} sensors is past the limit of {MAX_SENSORS}; "
                'pass pool="bayes" if they are independent, or else memory=0'
            )
        odds = _ODDS_OF_A_PARTNER / max(count - 1, 3)
        prior = np.full(len(LEVELS), odds / (len(LEVELS) - 1))
        prior[0] = 1.0
        self._prior = np.array([LEVELS, prior / prior.sum()])
        self._count = count
        self._forgetting = 1.0 / memory

    def at_first(self, longest: int, d: int) -> Correlations:
        """Before any reading, of which none has more than `longest` coordinates."""
        count = self._count
        held = np.zeros((count, longest, correlations.H + d + longest))
        chances = np.tile(self._prior[1], (count, count, 1))
        return Correlations(held, chances, np.zeros((count, count), np.uint8), np.ones(count))

    def advance(
        self,
        before: Correlations,
        move: Floats | None,
        healths: tuple[Health, Health],
        lines: Floats,
        worth: Floats,
        usable: Bools,
        clocks: tuple[Floats, Floats],
    ) -> Correlations:
        """Compare the readings of the `usable` (S,) sensors, and find their powers.

        `move` is [f F Q] since the last step. `healths` and `clocks` are those of that step and of this one.
        `worth` (S,) is that of each sensor's reading as evidence.
        """
        held = before.held.copy()
        chances = before.chances.copy()
        medians = before.medians.copy()
        earlier, now = healths
        powers = correlations.advance(
            held,
            chances,
            medians,
            _NO_MOVE if move is None else move,
            earlier.state,
            now.state,
            lines,
            usable,
            *clocks,
            worth,
            self._prior,
            self._forgetting,
        )
        return Correlations(held, chances, medians, powers)
