"""A network's graph, and how a node pools its belief with those that it receives."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import resolve_choice
from gmtrack.fusion.beliefs import BeliefSet
from gmtrack.fusion.policy import Policy
from gmtrack.fusion.pools.pooling import distribute_over_modes, pool_inverse_covariance_intersection
from gmtrack.fusion.registry import POOL_NAMES, POOLS, RULE_NAMES, RULES, UserPool, WeightRule
from gmtrack.inference import Stepper
from gmtrack.mixture import MixtureBatch
from gmtrack.mixture.operations import canonicalize_mixture

type Links = str | Iterable[Sequence[str]]
"""Pairs of node names, or "line", "ring", "star" or "complete" over the nodes in their order."""

_NETWORK_RULE_NAMES = [name for name in RULE_NAMES if name not in ("fixed", "bayes")]


def create_adjacency_lists(nodes: Sequence[str], links: Links) -> list[list[int]]:
    """Return the ascending indices of the neighbors of each of `nodes`, under the two-way `links`."""
    neighbors: list[set[int]] = [set() for _ in nodes]
    edges = _create_topology(len(nodes), links) if isinstance(links, str) else _parse_links(nodes, links)
    for first, second in edges:
        neighbors[first].add(second)
        neighbors[second].add(first)
    return list(map(sorted, neighbors))


def _create_topology(node_count: int, name: str) -> Iterable[tuple[int, int]]:
    """Return the edges of the topology `name`, as pairs of node indices."""
    indices = range(node_count)
    topologies: dict[str, Iterable[tuple[int, int]]] = {
        "line": itertools.pairwise(indices),
        "ring": itertools.pairwise([*indices, 0] if node_count > 2 else indices),
        "star": ((0, index) for index in indices[1:]),
        "complete": itertools.combinations(indices, 2),
    }
    return topologies[resolve_choice("shape of links", name, topologies)]


def _parse_links(nodes: Sequence[str], links: Iterable[Sequence[str]]) -> Iterable[tuple[int, int]]:
    """Yield each of `links` as a pair of indices into `nodes`."""
    if not isinstance(links, Iterable):
        raise ValueError(f"links must be pairs of sensor names, or a shape such as 'ring', got {links!r}")
    indices = {name: index for index, name in enumerate(nodes)}
    for link in links:
        if isinstance(link, str) or not isinstance(link, Iterable) or len(link) != 2:
            raise ValueError(f"each of links must be a pair of sensor names, got {link!r}")
        first, second = (name if name in indices else resolve_choice("sensor", name, nodes) for name in link)
        if first == second:
            raise ValueError(f"the link {link!r} joins a node to itself")
        yield indices[first], indices[second]


class NodePool:
    """The pool and weight rule of every node.

    `degrees` holds each node's number of neighbors. The other arguments are those of `NetworkFilter`.

    Attributes:
        uses_moments: Whether the pool needs only each belief's mean and covariance.
    """

    def __init__(
        self, degrees: list[int], pool: str | UserPool, weights: str | WeightRule | None, alpha: float
    ) -> None:
        self._degrees = np.array(degrees)
        pool = pool if callable(pool) else resolve_choice("pool", pool, [*POOL_NAMES, *POOLS])
        self.uses_moments = pool in ("ci", "ici")
        if weights is None:
            weights = "ci-determinant" if self.uses_moments else "consensus"
        elif not callable(weights):
            weights = resolve_choice("weights", weights, [*_NETWORK_RULE_NAMES, *RULES])
        if pool == "ici" and weights not in ("ci-determinant", "ci-trace"):
            raise ValueError(
                'pool="ici" computes its weights itself, so weights only names its criterion, '
                f'"ci-determinant" or "ci-trace"; got {weights!r}'
            )
        self._ici_criterion = str(weights).removeprefix("ci-") if pool == "ici" else None
        self._is_consensus = weights == "consensus"
        rule = "uniform" if self._is_consensus else weights
        self._policy = Policy((), rule, "ci" if pool == "ici" else pool, alpha, tail=0.0)

    def pool_beliefs(self, stepper: Stepper, node: int, beliefs: Mapping[int, MixtureBatch]) -> MixtureBatch:
        """Return the reduced pool of `beliefs`, by node index: that of `node`, and those that it received."""
        if len(beliefs) == 1:
            return beliefs[node]
        mixtures = {source: batch[0] for source, batch in beliefs.items()}
        # Pools reduce between multiplications, so the order matters. This one is that of `fuse`.
        sources = sorted(beliefs, key=lambda source: (canonicalize_mixture(mixtures[source])[0], source))
        belief_set = BeliefSet.from_ordered([mixtures[source] for source in sources])
        if self._ici_criterion:
            pool = pool_inverse_covariance_intersection(belief_set, self._ici_criterion)
            return stepper.reduce(distribute_over_modes(pool, belief_set.frame))
        if self._is_consensus:
            weights = self._compute_metropolis_weights(node, sources)
        else:
            weights = self._policy.compute_weights(belief_set, sources)
        return stepper.reduce(self._policy.pool_with_modes(belief_set, weights, stepper.reducer))

    def _compute_metropolis_weights(self, node: int, sources: list[int]) -> Floats:
        """Return the Metropolis weights (Xiao, Boyd and Lall, 2005) of `sources`, which include `node`.

        A neighbor j gets 1 / (1 + max(dᵢ, dⱼ)), for the degrees d. `node` gets the remainder, which includes
        the weight of any lost message.
        """
        weights: Floats = 1.0 / (1.0 + np.maximum(self._degrees[sources], self._degrees[node]))
        weights[sources.index(node)] += 1.0 - weights.sum()
        return weights
