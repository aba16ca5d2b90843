"""A single-target filter's state at one time, and its states over a chunk of steps."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack.filtering.epochs import Epoch
from gmtrack.filtering.track import Track
from gmtrack.inference import (
    LOG_LIKELIHOOD,
    MEASURED_DIM,
    NIS,
    REDUCTION_LOSS,
    UNREDUCED_COUNT,
    Stepper,
    carry_statistics,
    create_step_statistics,
)
from gmtrack.mixture import GaussianMixture, MixtureBatch

STEPS_PER_CHUNK = 64
"""The number of steps in a `Chunk` that is computed from Python."""


@dataclass(repr=False, eq=False, slots=True)
class Estimate:
    """A filter's state after one time.

    A filter that stores more defines a subclass, such as a dataclass.

    Attributes:
        time: Of the belief.
        beliefs: A batch with a mixture for each run that is being stepped: one, except in `run_many`.
        statistics: (6, B) the sums behind the properties. By default they are zero, for B = 1.
        is_reduced: False between `predict` or `update` and the `reduce` that follows.
    """

    time: float
    beliefs: MixtureBatch
    statistics: Floats = field(default_factory=create_step_statistics)
    is_reduced: bool = True
    _belief: GaussianMixture | None = field(default=None, init=False)

    @property
    def belief(self) -> GaussianMixture:
        """The belief about the state at `time`."""
        if self._belief is None:
            self._belief = self.beliefs[0]
        return self._belief

    @property
    def log_likelihood(self) -> float:
        """Summed over all updates so far."""
        return float(self.statistics[LOG_LIKELIHOOD, 0])

    @property
    def components_before(self) -> int:
        """The number of components before the last reduction."""
        return int(self.statistics[UNREDUCED_COUNT, 0])

    @property
    def nis(self) -> float:
        """The normalized innovation squared per measured coordinate at this time; NaN if there is none."""
        measured_dim = self.statistics[MEASURED_DIM, 0]
        return float(self.statistics[NIS, 0] / measured_dim) if measured_dim else math.nan

    @property
    def reduction_loss(self) -> float:
        """A bound on the KL divergence that this time's reductions caused, in nats."""
        return float(self.statistics[REDUCTION_LOSS, 0])

    def with_beliefs(self, beliefs: MixtureBatch) -> Self:
        """Return a copy with these `beliefs`, and with all that a subclass adds."""
        clone = copy.copy(self)
        clone.beliefs, clone._belief = beliefs, None
        return clone

    def get_track_entries(self) -> dict[str, Any]:
        """Return this time's entry in each array that a subclass of `Track` adds, by field name."""
        return {}

    def create_track(self, **fields: Any) -> Track:
        """Return a `Track`, or the filter's subclass of it, with these `fields`."""
        return Track(**fields)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at time {self.time:g}: {self.belief!r}>"


def compute_next_estimate(stepper: Stepper, before: Estimate, epoch: Epoch) -> Estimate:
    """Return the estimate after the step of `stepper` from `before` through `epoch`."""
    time, measurements, control = epoch
    statistics = carry_statistics(before.statistics)
    beliefs = before.beliefs
    if not before.is_reduced:
        beliefs = stepper.reduce_oversized(beliefs, statistics=statistics)
    motion_steps = stepper.get_motion_steps(before.time, time, control)
    return Estimate(time, stepper.step(beliefs, motion_steps, measurements, time, statistics), statistics)


class Chunk(NamedTuple):
    """S consecutive steps of B runs. Tracks and scores are built chunk by chunk, so none need be kept."""

    before: Estimate
    after: Estimate
    times: Floats
    """(S,)."""
    beliefs: MixtureBatch
    """S·B mixtures: the B of the first step, then those of the second, and so on."""
    statistics: Floats
    """(S, 6, B)."""
    epochs: Sequence[Epoch] = ()
    """The steps' inputs, from `first_index` on."""
    first_index: int = 0
    track_entries: Sequence[dict[str, Any]] = ()

    @classmethod
    def from_estimates(
        cls, before: Estimate, estimates: Sequence[Estimate], epochs: Sequence[Epoch] = ()
    ) -> Chunk:
        """Return the chunk of the `estimates` that follow `before`, one for each of `epochs`."""
        return cls(
            before=before,
            after=estimates[-1],
            times=np.array([estimate.time for estimate in estimates]),
            beliefs=MixtureBatch.concatenate([estimate.beliefs for estimate in estimates]),
            statistics=np.array([estimate.statistics for estimate in estimates]),
            epochs=epochs,
            track_entries=[estimate.get_track_entries() for estimate in estimates],
        )
