"""Fault detection by multiple hypotheses (Willsky, 1976), merged at each step as in a GPB filter.

A hypothesis says of each sensor that it is healthy, *offset* by a bias that may drift, *erratic*, or
*frozen*, and holds a Gaussian over the state and the biases. At each reading a sensor may change its
condition, and the target may manoeuvre. The size of such an event is Cauchy, so no size has to be chosen.
Bayes' rule weighs the hypotheses, and those that say the same of every sensor are merged.
"""

import numpy as np

from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._kernels.fusion import monitor, settling
from gmtrack._kernels.reduction.clusters import merge_labels
from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.fusion.health.accounts import Health

# The probability that a sensor fails in a given way at a given reading, over `tail`. With this factor, one
# reading alone is enough to blame its sensor when its tail probability is about `tail`.
_ONSET = 30.0
# That a faulty sensor is healthy again at its next reading. More forgives sooner, and sometimes too soon.
_RECOVERY = 0.02
# The same for an erratic one. It is high, since most outliers come alone.
_CALMING = 0.25
# That the target manoeuvres, which inflates the state's covariance. It is far above a fault's, so that a
# precise sensor is believed while others are too poor to tell. More would take a precise sensor's jump for a
# manoeuvre.
_MANOEUVRING = 0.05
# The squared scale of a Cauchy error, over the innovation's variance. Less finds small biases sooner, and
# large ones at a higher price.
_SCALE = 4.0
# The variance of a new bias's change from one reading to the next, in the same unit. More follows faster
# drifts, and is slower to find a steady bias.
_DRIFT = 0.1
# The squared residual, over its variance, from which an outlier or a manoeuvre is worth trying. It saves
# time.
_SURPRISE = 6.0
# The squared bias, over the variance of an ordinary reading, below which a sensor counts as healthy. Every
# real sensor has some bias, and among four equal ones leaving it out begins to pay at one deviation.
_NEGLIGIBLE = 1.0
# For how many readings a sensor's slow error is taken to last. More raises fewer false alarms with real
# sensors, and is slower to find their faults.
_LASTS = 15.0


class Monitor:
    """Steps the hypotheses.

    Args:
        sizes: (S,) the lengths of the sensors' measurements.
        tail: as for `FusionFilter`.
        own_dim: the number of coordinates before the error states.
    """

    def __init__(self, sizes: Ints, tail: float, own_dim: int) -> None:
        self.sizes = sizes
        chances = [_ONSET * tail, _RECOVERY, _CALMING, _MANOEUVRING]
        self._settings = np.array([*chances, _SCALE, _DRIFT, _SURPRISE, _NEGLIGIBLE, _LASTS, own_dim])

    def advance(
        self,
        before: Health,
        move: Floats | None,
        gap: float,
        lines: Floats,
        powers: Floats,
        clock: Floats,
        standing: Bools,
    ) -> Health:
        """Predict by a `move` [f F Q] over the `gap`, and take in the readings' `lines`.

        Args:
            powers: (S,) of the sensors' likelihoods, which allow for correlation.
            clock: the sensors' reports, with these.
            standing: (S,) the sensors that are not overdue.
        """
        latest = before.latest.copy()
        colour = before.colour.copy()
        last_move = before.move if move is None else move
        mixture, plan = monitor.advance(
            before.mixture,
            before.plan.copy(),
            before.leader,
            latest,
            colour,
            last_move,
            0.0 if move is None else gap,
            lines,
            powers,
            clock,
            standing,
            self.sizes,
            self._settings,
            get_function_pointer(merge_labels, settling.MERGE),
        )
        return Health.of(mixture, plan, latest, last_move, colour)
