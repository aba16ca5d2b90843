"""The state of a network, and the track of one of its nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gmtrack._utils.arrays import Floats, Ints
from gmtrack.filtering import Estimate, Track
from gmtrack.mixture import GaussianMixture


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NodeTrack(Track):
    """One node's track. Its log-likelihoods, NIS, `components_before` and reduction loss exclude pooling."""

    disagreement: Floats
    """(T,) the distance of its mean from the average of all nodes', in position if the state has one."""
    numbers_sent: Ints
    """(T,) the count of numbers in its messages, over all links and rounds, including lost ones."""

    def _create_columns(self) -> dict[str, Any]:
        columns = {"disagreement": self.disagreement, "numbers_sent": self.numbers_sent}
        return super()._create_columns() | columns


class Message(NamedTuple):
    """The belief of the node `sender` in transit, which arrives at the step `arrival_step`."""

    sender: int
    arrival_step: int
    estimate: Estimate
    """The belief, updated with the receiver's measurements since it was sent."""


@dataclass(repr=False, eq=False, slots=True, kw_only=True)
class NodeEstimate(Estimate):
    """A node's estimate, with the `messages` that are in transit to it.

    `disagreement` and `numbers_sent` are this time's entries in `NodeTrack`.
    """

    messages: tuple[Message, ...] = ()
    disagreement: float = 0.0
    numbers_sent: int = 0

    def get_track_entries(self) -> dict[str, Any]:
        return {"disagreement": self.disagreement, "numbers_sent": self.numbers_sent}

    def create_track(self, **fields: Any) -> NodeTrack:
        return NodeTrack(**fields)


@dataclass(frozen=True, repr=False, eq=False)
class NetworkEstimate:
    """A network's state after one time.

    Attributes:
        time: Of the beliefs.
        nodes: Each node's estimate, by name.
        step_count: The number of steps so far.
        seed: With `step_count`, it determines which messages are lost.
    """

    time: float
    nodes: Mapping[str, NodeEstimate]
    step_count: int
    seed: int

    @property
    def belief(self) -> dict[str, GaussianMixture]:
        """Each node's belief, by name."""
        return {name: node.belief for name, node in self.nodes.items()}

    @property
    def log_likelihood(self) -> float:
        """The sum over the nodes of the log-likelihood of each node's measurements."""
        return sum(node.log_likelihood for node in self.nodes.values())

    def __repr__(self) -> str:
        return f"<NetworkEstimate of {len(self.nodes)} nodes at time {self.time:g}>"
