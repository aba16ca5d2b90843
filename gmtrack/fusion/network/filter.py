"""A Gaussian-sum filter at each sensor, which pools its belief with its neighbors'."""

import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats
from gmtrack.filtering import Epoch, Estimate, Filter, GaussianSumFilter, checkpoint
from gmtrack.filtering.estimate import compute_next_estimate
from gmtrack.filtering.innovations import DeferredInnovations, EpochReader
from gmtrack.filtering.track_builder import collect_tracks
from gmtrack.fusion.network.estimate import Message, NetworkEstimate, NodeEstimate, NodeTrack
from gmtrack.fusion.network.pooling import Links, NodePool, create_adjacency_lists
from gmtrack.fusion.registry import UserPool, WeightRule
from gmtrack.inference import DEFAULT_REDUCER, Unscented
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.models.state import POSITION
from gmtrack.motion import Motion
from gmtrack.reducers import Reducer
from gmtrack.sensors import Sensor

MAX_ROUNDS = 1000
MAX_DELAY = 100


class NetworkFilter(Filter[NetworkEstimate, dict[str, GaussianMixture], dict[str, NodeTrack]]):
    """A filter with a node for each sensor, which filters its measurements and pools with its neighbors.

    With the defaults this is consensus on posteriors (Battistelli and Chisci, 2014): the pool is Π pⱼ^βⱼ over
    a node and its neighbors. The weights sum to one, so no measurement counts twice on any graph, and many
    rounds take every node to prediction × Π Lᵢ^(1/S). Every sensor is trusted.

    A step is one distinct time, so two `step` calls with the same time are one step, with one exchange. A
    delayed belief is first brought up to date: the receiver predicts it, and updates it with the receiver's
    measurements since it was sent. Otherwise stale beliefs would dilute those measurements.

    `step` and `forecast` return each node's belief, and `run` each node's `NodeTrack`, by name. Like every
    `Filter` it has `stream`, `run_many`, `save` and `restore`, and takes late measurements. It cannot smooth.

    Arguments that are not listed here are as for `FusionFilter`.

    Args:
        links: Pairs of sensor names, each a two-way link; or "line", "ring", "star" or "complete".
        pool: "exponential" (geometric), "linear" (arithmetic), or any other of `fuse`; or "ici", for
            inverse covariance intersection. Under "ci" and "ici", nodes send only a mean and a covariance.
        rounds: The number of exchanges in each step, at most 1,000. With 0, the nodes are independent.
        loss: The probability that a message is lost, independently of all others.
        delay: The number of steps that a message takes, at most 100. It needs `rounds` to be at most 1.
        seed: For the losses; an integer or a numpy `Generator`.
        weights: "consensus", for Metropolis weights, or a rule of `fuse`, such as "symmetric-kl". The default
            is "ci-determinant" under "ci" and "ici", and otherwise "consensus".
        reducer: Limits the order of every belief, and so of every message.
        window: How many steps back a late measurement may fall. The steps since, and their exchanges, are
            recomputed.

    Examples:
        >>> import gmtrack as gt
        >>> sensors = dict.fromkeys("abc", gt.sensors.Position(1))
        >>> prior = gt.GaussianMixture.gaussian(0, 1)
        >>> net = NetworkFilter(prior, gt.motion.RandomWalk(1, q=0), sensors, [("a", "b"), ("b", "c")])
        >>> tracks = net.run([(1, "a", 4.0)])
        >>> [round(track.means.item(), 3) for track in tracks.values()]
        [1.6, 1.0, 0.0]
    """

    supports_bounds = True

    def __init__(
        self,
        prior: GaussianMixture,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        links: Links,
        pool: str | UserPool = "exponential",
        rounds: int = 1,
        loss: float = 0.0,
        delay: int = 0,
        seed: int | np.random.Generator = 0,
        *,
        weights: str | WeightRule | None = None,
        reducer: Reducer = DEFAULT_REDUCER,
        time: float = 0.0,
        linearization: str | Unscented = "extended",
        split: bool = True,
        alpha: float = 0.5,
        window: int = 100,
    ) -> None:
        if reducer is None:
            raise ValueError("a network needs a reducer to limit the order of its messages, got reducer=None")
        node = GaussianSumFilter(prior, motion, sensors, reducer, time, linearization, split, 0)
        super().__init__(motion, sensors, node.reducer, time, linearization, split, window, prior.angles)
        self._prior = NodeEstimate(node.time, node.estimate.beliefs)
        if not sensors:
            raise ValueError(f"sensors must hold at least one sensor, got {sensors!r}")
        self._neighbors = create_adjacency_lists(self.nodes, links)
        self._pool = NodePool(list(map(len, self._neighbors)), pool, weights, alpha)
        self._rounds = validation.validate_integer(rounds, "rounds", 0)
        self._loss = validation.validate_number(loss, "loss", 0.0, 1.0)
        self._delay = validation.validate_integer(delay, "delay", 0)
        self._seed = validation.validate_seed(seed)
        if self._rounds > MAX_ROUNDS or self._delay > MAX_DELAY:
            raise ValueError(
                f"a network has at most {MAX_ROUNDS:,} rounds, and a delay of {MAX_DELAY} steps; "
                f"got rounds={rounds} and delay={delay}"
            )
        if self._delay and self._rounds > 1:
            raise ValueError(
                f"with a delay no reply comes within the step, so rounds must be at most 1, got {rounds}"
            )

    @property
    def nodes(self) -> tuple[str, ...]:
        """The nodes' names, which are those of the sensors."""
        return tuple(self._sensors.by_name)

    @property
    def beliefs(self) -> dict[str, GaussianMixture]:
        """Each node's belief at `time`, by name."""
        return self.belief

    def __repr__(self) -> str:
        return f"<NetworkFilter of {len(self.nodes)} nodes at time {self.time:g}>"

    def create_initial_state(self) -> NetworkEstimate:
        """Return the state in which every node has the prior, and no message is in transit."""
        return NetworkEstimate(self._prior.time, dict.fromkeys(self.nodes, self._prior), 0, self._seed)

    def compute_next_state(self, before: NetworkEstimate, epoch: Epoch) -> NetworkEstimate:
        """Return the state after each node of `before` has filtered its part of `epoch`, and pooled."""
        step_node = partial(compute_next_estimate, self.stepper)
        node_epochs = {name: Epoch(epoch.time, [], epoch.control) for name in before.nodes}
        for measurement in epoch.measurements:
            node_epochs[measurement.name].measurements.append(measurement)
        filtered, inboxes = [], []
        for node, node_epoch in zip(before.nodes.values(), node_epochs.values(), strict=True):
            filtered.append(step_node(node, node_epoch))
            inboxes.append([m._replace(estimate=step_node(m.estimate, node_epoch)) for m in node.messages])
        beliefs = [estimate.beliefs for estimate in filtered]
        sent_counts = np.zeros(len(beliefs), np.int64)
        step = before.step_count
        # A generator for each step makes the losses the same however the log is divided into calls.
        rng = np.random.default_rng([before.seed, step])
        for _ in range(self._rounds):
            if self._delay:  # so that this step's message includes the arrivals
                beliefs = self._pool_arrivals(beliefs, inboxes, step)
            sent_counts += self._send_messages(beliefs, inboxes, epoch.time, step + self._delay, rng)
            if not self._delay:
                beliefs = self._pool_arrivals(beliefs, inboxes, step)
        disagreements = self._compute_disagreements(beliefs)
        nodes = {}
        for i, name in enumerate(before.nodes):
            nodes[name] = NodeEstimate(
                epoch.time,
                beliefs[i],
                filtered[i].statistics,
                messages=tuple(inboxes[i]),
                disagreement=disagreements[i],
                numbers_sent=int(sent_counts[i]),
            )
        return NetworkEstimate(epoch.time, nodes, step + 1, before.seed)

    def collect_track(
        self, states: Iterable[NetworkEstimate], keep_beliefs: bool = True
    ) -> dict[str, NodeTrack]:
        """Return each node's track of `states`, by name. Without `keep_beliefs`, it holds only moments."""
        steps = (state.nodes.values() for state in states)
        tracks: Any = collect_tracks(self._initial_state.nodes.values(), steps, self.motion, keep_beliefs)
        return dict(zip(self.nodes, tracks, strict=True))

    def _attach_innovations(
        self, result: dict[str, NodeTrack], start: NetworkEstimate, read_epochs: EpochReader
    ) -> dict[str, NodeTrack]:
        if type(self).collect_track is not NetworkFilter.collect_track:
            return result
        create_source = partial(DeferredInnovations, self._copy_at(start), read_epochs)
        return {name: track.with_innovations(create_source(name)) for name, track in result.items()}

    def get_setup(self) -> dict[str, Any]:
        """Return the values that must match between `save` and `restore`, with `links` and `delay`."""
        return super().get_setup() | {"links": self._neighbors, "delay": self._delay}

    def serialize_state(self, state: NetworkEstimate) -> dict[str, Any]:
        """Return `state` as JSON values, with the messages in transit and the seed."""
        nodes = []
        for node in state.nodes.values():
            messages = [
                {"sender": sender, "arrival_step": arrival_step} | checkpoint.serialize_estimate(estimate)
                for sender, arrival_step, estimate in node.messages
            ]
            nodes.append(checkpoint.serialize_estimate(node) | {"messages": messages})
        return {"step_count": state.step_count, "seed": state.seed, "nodes": nodes}

    def deserialize_state(self, document: dict[str, Any]) -> NetworkEstimate:
        """Return the validated state in a saved `document`."""
        setup = self.get_setup()
        step_count = validation.validate_integer(document["step_count"], "step_count", 0)
        last_arrival_step = step_count + self._delay - 1
        if len(document["nodes"]) != len(self.nodes):
            raise ValueError(f"it must hold {len(self.nodes)} nodes, got {len(document['nodes'])}")
        nodes, times = {}, set()
        for name, entries, neighbors in zip(self.nodes, document["nodes"], self._neighbors, strict=True):
            messages = []
            for saved in entries["messages"]:
                sender = validation.validate_integer(saved["sender"], "sender", 0)
                if sender not in neighbors:
                    raise ValueError(f"sender must be one of {name!r}'s neighbors {neighbors}, got {sender}")
                arrival_step = validation.validate_integer(saved["arrival_step"], "arrival_step", 0)
                validation.validate_number(arrival_step, "arrival_step", step_count, last_arrival_step)
                messages.append(Message(sender, arrival_step, checkpoint.deserialize_estimate(saved, setup)))
            node = checkpoint.deserialize_estimate(entries, setup)
            nodes[name] = NodeEstimate(node.time, node.beliefs, node.statistics, messages=tuple(messages))
            times |= {node.time, *(message.estimate.time for message in messages)}
        if len(times) > 1:
            raise ValueError(f"its nodes and messages must have the same time, got {sorted(times)}")
        return NetworkEstimate(node.time, nodes, step_count, validation.validate_seed(document["seed"]))

    def _send_messages(
        self,
        beliefs: list[MixtureBatch],
        inboxes: list[list[Message]],
        time: float,
        arrival_step: int,
        rng: np.random.Generator,
    ) -> list[int]:
        """Append each node's message to its neighbors' `inboxes`, unless it is lost.

        Returns:
            For each node, the count of numbers that it sent.
        """
        counts = []
        for sender, neighbors in enumerate(self._neighbors):
            payload = beliefs[sender].collapse_by_mode() if self._pool.uses_moments else beliefs[sender]
            message = Message(sender, arrival_step, Estimate(time, payload))
            for receiver in itertools.compress(neighbors, rng.random(len(neighbors)) >= self._loss):
                inboxes[receiver].append(message)
            counts.append(len(neighbors) * self._count_numbers(payload))
        return counts

    def _count_numbers(self, message: MixtureBatch) -> int:
        """Count each component's mean, covariance and any mode in `message`, and all weights but one."""
        d = message.dim
        has_modes = self.stepper.mode_count > 1
        return message.component_count * (d + d * (d + 1) // 2 + has_modes + 1) - 1

    def _pool_arrivals(
        self, beliefs: list[MixtureBatch], inboxes: list[list[Message]], step: int
    ) -> list[MixtureBatch]:
        """Return `beliefs` pooled with the messages that arrive at `step`, which leave `inboxes`."""
        pooled = []
        for node, inbox in enumerate(inboxes):
            arrived = {sender: estimate.beliefs for sender, arrival, estimate in inbox if arrival == step}
            inbox[:] = [message for message in inbox if message.arrival_step != step]
            pooled.append(self._pool.pool_beliefs(self.stepper, node, arrived | {node: beliefs[node]}))
        return pooled

    def _compute_disagreements(self, beliefs: list[MixtureBatch]) -> Floats:
        """Return (S,) the distance of each mean of `beliefs` from the average of those means."""
        means = MixtureBatch.concatenate(beliefs).compute_moments()[0]
        for index in beliefs[0].angles:
            means[:, index] = angle_math.unwrap_near(means[:, index], means[0, index])
        coordinates = list(self.motion.blocks.get(POSITION, range(means.shape[1])))
        distances: Floats = np.linalg.norm((means - means.mean(axis=0))[:, coordinates], axis=1)
        return distances
