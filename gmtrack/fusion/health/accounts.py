"""The fault hypotheses at one time: whom they blame, and where each account puts the state."""

from typing import NamedTuple

import numpy as np

from gmtrack._kernels.fusion import settling
from gmtrack._kernels.fusion.colour import LAST, WHITENESS
from gmtrack._kernels.fusion.events import (
    CONDITIONS,
    ERRATIC,
    FROZEN,
    HEALTHY,
    MANOEUVRE,
    OFFSET,
    PARENT,
    SLIGHT,
)
from gmtrack._kernels.fusion.redundancy import checked_rows
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.mixture import GaussianMixture, MixtureBatch, create_unchecked_mixture, from_packed
from gmtrack.mixture.components import get_packed_dimension

# A hypothesis that blames other sensors joins the belief once it would add this share to a variance.
_LEAST_SPREAD = 0.2
# If it takes the lead from this many variances away, the filter starts again from its Gaussian. That puts the
# past right, but loses the mixture's shape.
_APART = 1.0
# The same happens when the filter's squared error about the leader, which also uses the biased sensors, is
# this many of the leader's variances. Less leans on faulty sensors sooner.
_ASTRAY = 50.0
# It is in conflict with the leader once it also lies this many variances away, and is this probable.
_FAR = 9.0
_CREDIBLE = 0.01


class Health(NamedTuple):
    """N hypotheses about S sensors at one time. The *leader* is the one that the filter follows."""

    mixture: Floats
    """Packed, over the state and the biases, with a component for each hypothesis."""
    plan: Ints
    """(N, 3 + S) of each one's heaviest child, as `_kernels.fusion.events` describes it."""
    latest: Floats
    """(S, M, 1 + d), as `_kernels.fusion.redundancy` describes it."""
    move: Floats
    """[f F Q] over the latest gap."""
    colour: Floats
    """(S, 4 + M), as `_kernels.fusion.colour` describes it."""
    leader: int
    faulty: list[bool]
    """The sensors that the leader blames."""
    state: Floats
    """The leader's mean and covariance, side by side (d, 1 + d)."""
    probabilities: Floats
    """(S,) that each sensor is faulty."""
    rivalry: Floats
    """(2, N): each hypothesis's probability, and its distance from the leader if it blames others."""

    @classmethod
    def of(
        cls,
        mixture: Floats,
        plan: Ints,
        latest: Floats,
        move: Floats,
        colour: Floats,
        leader: int = -1,
    ) -> Health:
        """With the given leader, or else the most probable."""
        state = np.empty((len(move), 1 + len(move)))
        probabilities = np.zeros(len(latest))
        rivalry = np.zeros((2, len(plan)))
        leader = settling.summarize(mixture, plan, leader, state, probabilities, rivalry)
        faulty = [condition > SLIGHT for condition in plan[leader].tolist()[CONDITIONS:]]
        return cls(mixture, plan, latest, move, colour, leader, faulty, state, probabilities, rivalry)

    @classmethod
    def at_first(cls, belief: MixtureBatch, sizes: Ints) -> Health:
        """All sensors healthy. `sizes` (S,) are the lengths of their measurements."""
        d = belief.dim
        plan = np.zeros((1, CONDITIONS + len(sizes)), np.int64)
        latest = np.zeros((len(sizes), sizes.max(), 1 + d))
        colour = np.zeros((len(sizes), LAST + sizes.max()))
        colour[:, WHITENESS] = 1.0
        return cls.of(belief.collapse_mixtures(), plan, latest, np.eye(d, 1 + 2 * d, 1), colour)

    def led_by(self, leader: int) -> Health:
        """The same hypotheses with another leader."""
        return Health.of(self.mixture, self.plan, self.latest, self.move, self.colour, leader)

    @property
    def gaussians(self) -> GaussianMixture:
        """The `mixture`."""
        return from_packed(self.mixture, get_packed_dimension(self.mixture))

    @property
    def whiteness(self) -> Floats:
        """(S,) what each sensor's reading is worth as evidence, beside one whose error is white."""
        return self.colour[:, WHITENESS].copy()

    def can_hold(self, plan: Ints, whole: int, sizes: list[int]) -> bool:
        """Whether Gaussians of the dimension `whole` have room for the biases of another plan."""
        conditions = plan[:, CONDITIONS:]
        biases = np.isin(conditions, [SLIGHT, OFFSET]) @ sizes
        known = np.isin(conditions, [HEALTHY, SLIGHT, OFFSET, ERRATIC, FROZEN]).all()
        return bool(known and whole == len(self.state) + 2 * biases.max())

    @property
    def chances(self) -> Floats:
        """(N,) the hypotheses' probabilities."""
        chances: Floats = self.rivalry[0]
        return chances

    @property
    def blamed(self) -> Bools:
        """(N, S) the sensors that each hypothesis blames."""
        return self.plan[:, CONDITIONS:] > SLIGHT

    @property
    def parents(self) -> Ints:
        """(N,) the hypothesis of the step before from which each mostly descends."""
        return self.plan[:, PARENT]

    @property
    def parent(self) -> int:
        """That of the leader."""
        return self.plan.item(self.leader, PARENT)

    def breaks_with(self, before: Health) -> bool:
        """Whether a belief that followed the leader `before` cannot follow this one by dropping readings.

        So it is if a fault or a recovery is found to have begun earlier, or to have come with a manoeuvre.
        """
        if before.rivalry.item(1, self.parent) > _APART:
            return True
        return self.faulty != before.faulty and bool(self.plan[self.leader, MANOEUVRE])

    def knows_more(self, belief: MixtureBatch, heard: list[int], usable: Bools, own_dim: int) -> bool:
        """Whether the leader, which also uses biased sensors, must replace a belief that leaves them out.

        So it is if one that has just been `heard` measures something that the `usable` (S,) ones do not, or
        if the belief has strayed so far that its linear models would mislead the leader. The error states,
        which follow the first `own_dim` coordinates, are not missed when their sensor is left out.
        """
        if True not in self.faulty:
            return False
        blamed = [place for place in heard if self.faulty[place]]
        measured = self.latest.take(blamed, axis=0)[:, :, 1:].any(axis=2)
        checked = checked_rows(self.latest, usable, self.move[:own_dim]).take(blamed, axis=0)
        if (measured > checked).any():
            return True
        return bool(squared_errors(belief, self.state[:, 0], self.state[:, 1:].diagonal(), True)[0] > _ASTRAY)

    @property
    def rivals(self) -> list[int]:
        """The hypotheses that must stand beside the leader in the belief."""
        chances, distances = self.rivalry.tolist()
        return [n for n, distance in enumerate(distances) if chances[n] * distance > _LEAST_SPREAD]

    def accounts(self, places: list[int], shift: Floats | float = 0.0) -> GaussianMixture:
        """The state under these hypotheses, moved by `shift` (d,)."""
        d = len(self.state)
        log_weights = self.gaussians.log_weights[places]
        log_weights -= np.logaddexp.reduce(log_weights)
        return create_unchecked_mixture(
            log_weights, self.gaussians.means[places, :d] + shift, self.gaussians.covariances[places, :d, :d]
        )


def in_conflict(chances: Floats, distances: Floats) -> bool:
    """Whether credible accounts put the state elsewhere than the leader does. See `rivalry`."""
    return bool(chances[distances > _FAR].sum() >= _CREDIBLE)


def squared_errors(beliefs: MixtureBatch, mean: Floats, variances: Floats, with_spread: bool) -> Floats:
    """For each member, the largest (μᵢ − meanᵢ)² over `variances` (d,), perhaps plus its own variance."""
    means, covariances = beliefs.compute_moments()
    offsets = angle_math.wrap_angles(means - mean, beliefs.angles)
    squares = offsets**2 + with_spread * covariances.diagonal(axis1=1, axis2=2)
    largest: Floats = (squares / (variances + 1e-22 * mean**2 + 1e-150)).max(axis=1)
    return largest
