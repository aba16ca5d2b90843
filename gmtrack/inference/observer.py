"""Callbacks for the operations of a step, which smoothers and profilers implement."""

from gmtrack.inference.linearization import Linearized
from gmtrack.mixture import MixtureBatch
from gmtrack.motion import Transition

type LinearizedMotion = list[tuple[Linearized, Transition]]
"""One step of motion: for each mode, the linearized components that enter it, and its transition."""


class Observer:
    """Receives a `Stepper`'s operations. A callback returns the batch with which the step continues.

    An observed step always takes the Python route. This base class changes nothing.
    """

    def on_prediction(
        self, before: MixtureBatch, motion: LinearizedMotion, after: MixtureBatch
    ) -> MixtureBatch:
        """Receive one step of `motion`, which took `before` to `after`."""
        return after

    def on_update(self, after: MixtureBatch) -> MixtureBatch:
        """Receive the result of an update, in which each component descends from one prior component."""
        return after

    def on_replacement(self, before: MixtureBatch, after: MixtureBatch) -> MixtureBatch:
        """Receive an update, such as a pool, in which `after` has no particular parents in `before`."""
        return after

    def on_reduction_start(self) -> None:
        """Receive notice that the reducer is about to be called."""

    def on_reduction(self, before: MixtureBatch, after: MixtureBatch) -> MixtureBatch:
        """Receive one reduction of `before` to `after`."""
        return after
