"""The options that `fuse` and the fusion filters share: a weight rule, a pool and the agreement test."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import naming, validation
from gmtrack._utils.arrays import Bools, Floats
from gmtrack.fusion.beliefs import BeliefSet
from gmtrack.fusion.pools import pooling
from gmtrack.fusion.registry import POOLS, RULES, UserPool, WeightRule, resolve_registered
from gmtrack.fusion.weights import numerical, quadratic
from gmtrack.mixture import MixtureBatch
from gmtrack.reducers import Reducer


class KnownErrors(NamedTuple):
    """The weight rule for beliefs of known, unequal quality. It minimizes βᵀe − ½βᵀDβ over the simplex.

    Attributes:
        errors: e (B,), each belief's symmetric KL divergence from the truth, in the sources' order or by
            name.
    """

    errors: ArrayLike | Mapping[str, float]


type Weights = str | ArrayLike | Mapping[str, float] | KnownErrors | WeightRule
"""A rule's name, fixed weights, `KnownErrors`, or a function from a list of beliefs to their weights."""

type _SetRule = Callable[[BeliefSet], Floats]


class Selection(NamedTuple):
    """The outcome of the agreement test and the weight rule, for B of a policy's S sources."""

    beliefs: BeliefSet
    """Those that are to be pooled."""
    weights: Floats
    """One for each of `beliefs`."""
    source_weights: Floats
    """(S,); zero for a source that is absent or excluded."""
    excluded: Bools
    """(S,) whether the source contradicts the majority."""
    conflict: bool
    """Whether there is no majority."""


class Policy:
    """Tests, weights and pools beliefs from the named `sources`. The other arguments are as for `fuse`.

    Attributes:
        pool: The pool function.
        pool_name: None for a user's pool.
        rule_name: None unless `weights` names a built-in rule.
        ignored_indices: The sources whose fixed weight is zero. They are not pooled, and have no vote.
    """

    def __init__(
        self, sources: Sequence[Any], weights: Weights, pool: str | UserPool, alpha: float, tail: float
    ) -> None:
        alpha = validation.validate_number(alpha, "alpha", 0.0, 1.0)
        pools: dict[str, pooling.Pool] = {
            "exponential": pooling.pool_exponential,
            "linear": pooling.pool_linear,
            "alpha": partial(pooling.pool_alpha, alpha=alpha),
            "bayes": pooling.pool_bayes,
            "ci": pooling.pool_covariance_intersection,
        }
        rules: dict[str, _SetRule] = {
            "symmetric-kl": quadratic.compute_symmetric_kl_weights,
            "closed-form": quadratic.compute_closed_form_weights,
            "chernoff": numerical.compute_chernoff_weights,
            "kl": numerical.compute_chernoff_weights,
            "alpha-pool": partial(numerical.compute_alpha_pool_weights, alpha=alpha),
            "alpha-pairwise": partial(quadratic.compute_alpha_pairwise_weights, alpha=alpha),
            "uniform": _compute_uniform_weights,
            "ci-determinant": partial(numerical.compute_intersection_weights, criterion="determinant"),
            "ci-trace": partial(numerical.compute_intersection_weights, criterion="trace"),
        }
        pool, weights = resolve_registered(pool, POOLS), resolve_registered(weights, RULES)
        self.pool_name = None if callable(pool) else naming.resolve_choice("pool", pool, [*pools, *POOLS])
        self.pool = pools[self.pool_name] if self.pool_name else partial(pooling.apply_user_pool, pool)
        self.tail = validation.validate_number(tail, "tail", 0.0, 0.5)
        self._source_count = len(sources)
        self.rule_name = None
        rule: _SetRule | KnownErrors | Floats
        if isinstance(weights, str):
            self.rule_name = naming.resolve_choice("weights", weights, [*rules, *RULES])
            rule = rules[self.rule_name]
        elif isinstance(weights, KnownErrors):
            rule = KnownErrors(validate_per_source(weights.errors, sources, "errors"))
        elif callable(weights):
            rule = partial(_apply_user_rule, weights)
        else:
            rule = validation.validate_probabilities(
                validate_per_source(weights, sources, "weights"), "weights"
            )
        self._rule = rules["uniform"] if self.pool_name == "bayes" else rule  # the product uses no weights
        self._is_fixed = isinstance(self._rule, np.ndarray)
        self.ignored_indices: list[int] = np.flatnonzero(self._rule == 0.0).tolist() if self._is_fixed else []

    def compute_weights(self, beliefs: BeliefSet, source_indices: list[int]) -> Floats:
        """Return the rule's weights (B,) for `beliefs`, which come from the sources at `source_indices`."""
        if callable(self._rule):
            return self._rule(beliefs)
        if isinstance(self._rule, KnownErrors):
            errors = np.asarray(self._rule.errors)[source_indices]
            return quadratic.compute_known_error_weights(beliefs, errors)
        weights: Floats = self._rule[source_indices] / np.bincount(source_indices)[source_indices]
        return weights / float(weights.sum())

    def select_beliefs(self, beliefs: BeliefSet, source_indices: list[int]) -> Selection:
        """Return the majority of `beliefs`, which come from the distinct `source_indices`, with its weights.

        If there is no majority, all are selected, and the distinct beliefs get equal or fixed weights.
        """
        majority = beliefs.find_majority(self.tail)
        source_weights = np.zeros(self._source_count)
        excluded = np.zeros(self._source_count, np.bool_)
        if majority is not None:
            excluded[source_indices] = ~majority
            indices = majority.nonzero()[0].tolist()
            beliefs, source_indices = beliefs.select_beliefs(indices), [source_indices[i] for i in indices]
        if majority is not None or self._is_fixed:
            weights = self.compute_weights(beliefs, source_indices)
        else:
            weights = quadratic.compute_equal_weights(beliefs)
        source_weights[source_indices] = weights
        return Selection(beliefs, weights, source_weights, excluded, majority is None)

    def pool_with_modes(
        self, beliefs: BeliefSet, weights: Floats, reducer: Reducer | None, conflict: bool = False
    ) -> MixtureBatch:
        """Return the pool of a filter's `beliefs` under `weights`, with their motion modes.

        In a `conflict` it is the linear pool. That ignores `reducer`, so the caller must reduce the result.
        """
        if conflict or self.pool_name == "linear" or len(weights) == 1:
            return MixtureBatch.from_mixtures([pooling.pool_linear(beliefs, weights, lambda belief: belief)])
        return pooling.distribute_over_modes(self.pool(beliefs, weights, reducer), beliefs.frame)


def _compute_uniform_weights(beliefs: BeliefSet) -> Floats:
    return np.full(len(beliefs), 1.0 / len(beliefs))


def _apply_user_rule(rule: WeightRule, beliefs: BeliefSet) -> Floats:
    return normalize_weights(rule(list(beliefs.beliefs)), len(beliefs), "the weight rule's result")


def normalize_weights(weights: ArrayLike, count: int, name: str) -> Floats:
    """Return `count` `weights`, which may be negative, scaled to sum to one. Errors call them `name`."""
    values = validation.validate_vector(weights, name)
    if len(values) != count or not values.sum() > 0.0:
        raise ValueError(f"{name} must be {count} numbers with a positive sum, got {values}")
    return values / float(values.sum())


def validate_per_source(values: ArrayLike | Mapping[str, float], sources: Sequence[Any], name: str) -> Floats:
    """Return `values`, in order or by key, as a non-negative number for each of `sources`.

    Errors call them `name`.
    """
    if isinstance(values, Mapping):
        if set(values) != set(sources):
            raise ValueError(f"{name} must have the keys {list(sources)}, got {list(values)}")
        values = [values[source] for source in sources]
    numbers = validation.validate_vector(values, name)
    if len(numbers) != len(sources) or numbers.min() < 0.0:
        raise ValueError(f"{name} must be {len(sources)} numbers, none negative, got {numbers}")
    return numbers
