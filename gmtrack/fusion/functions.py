"""Fusing beliefs outside a filter. Equation numbers are those of Uchida (2015).

Under every weight rule but "uniform", the copies of a belief share one weight.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import naming, validation
from gmtrack._utils.arrays import Bools, Floats
from gmtrack.fusion.beliefs import DEFAULT_TAIL, BeliefSet
from gmtrack.fusion.policy import Policy, Weights, normalize_weights, validate_per_source
from gmtrack.fusion.pools import pooling
from gmtrack.fusion.registry import UserPool
from gmtrack.fusion.weights import numerical, quadratic
from gmtrack.mixture import GaussianMixture
from gmtrack.mixture.frame import CommonFrame
from gmtrack.reducers import Reducer

type Beliefs = Iterable[GaussianMixture]
"""B mixtures over one state."""


class Fused(NamedTuple):
    """The result of `fuse` for B beliefs."""

    belief: GaussianMixture
    """The pool."""
    weights: Floats
    """(B,); zero for an excluded belief."""
    excluded: Bools
    """(B,) whether the belief contradicts the majority."""
    conflict: bool
    """Whether there was no majority. `belief` is then the linear pool, which keeps every hypothesis."""

    def __repr__(self) -> str:
        outcome = "in conflict" if self.conflict else f"{self.excluded.sum()} excluded"
        return f"<Fused from {len(self.weights)} beliefs, {outcome}: {self.belief!r}>"


def fuse(
    beliefs: Beliefs,
    weights: Weights = "symmetric-kl",
    pool: str | UserPool = "exponential",
    reducer: Reducer | None = None,
    *,
    alpha: float = 0.5,
    tail: float = DEFAULT_TAIL,
) -> Fused:
    """Exclude the beliefs that contradict the majority, weight the others, and pool them.

    Args:
        beliefs: Mixtures over one state. Their errors may be correlated in any way.
        weights: "symmetric-kl", "closed-form", "chernoff", "alpha-pool", "alpha-pairwise", "uniform",
            "ci-determinant" or "ci-trace"; fixed weights; `KnownErrors`; or a function from a list of
            beliefs to their weights, which `register_weights` can name.
        pool: "exponential", "linear" or "alpha"; "bayes", which ignores weights; "ci", the exponential pool
            of the beliefs' means and covariances; or a function such as `register_pool` takes, or its name.
        reducer: Sets the pool's order. The default is CTD with 16 components, or with as many as the largest
            belief has.
        alpha: For the α rules and the α pool, in [0, 1].
        tail: Two beliefs disagree if their difference is less probable than this; 0 disables the test.

    Returns:
        The pooled belief, the weights, which beliefs were excluded, and whether they were in conflict.

    Examples:
        >>> fused = fuse([GaussianMixture.gaussian(mean, 1) for mean in (0, 1, 50)])
        >>> fused
        <Fused from 3 beliefs, 1 excluded: <GaussianMixture: 1 component, mean [0.5], sd [1.]>>
        >>> fused.weights
        array([0.5, 0.5, 0. ])
    """
    belief_set = BeliefSet.from_user_input(beliefs)
    policy = Policy(range(len(belief_set)), weights, pool, alpha, tail)
    source_indices = [index for index in range(len(belief_set)) if index not in policy.ignored_indices]
    selection = policy.select_beliefs(belief_set.select_beliefs(source_indices), source_indices)
    pool_function = pooling.pool_linear if selection.conflict else policy.pool
    belief = pool_function(selection.beliefs, selection.weights, reducer)
    return Fused(belief, selection.source_weights, selection.excluded, selection.conflict)


def symmetric_kl_weights(beliefs: Beliefs, errors: ArrayLike | None = None) -> Floats:
    """Maximize βᵀDβ over the simplex (10), where D holds the symmetric KL divergences between beliefs.

    Unlike `fuse`, it runs no agreement test.

    Args:
        beliefs: B mixtures over one state.
        errors: e (B,), each belief's symmetric KL divergence from the truth. If it is passed, the weights
            minimize βᵀe − ½βᵀDβ (21).

    Returns:
        The weights β (B,).

    Examples:
        >>> symmetric_kl_weights([GaussianMixture.gaussian(mean, 1) for mean in (0, 1, 3)])
        array([0.5, 0. , 0.5])
    """
    belief_set = BeliefSet.from_user_input(beliefs)
    if errors is None:
        return quadratic.compute_symmetric_kl_weights(belief_set)
    errors = validate_per_source(errors, belief_set.beliefs, "errors")
    return quadratic.compute_known_error_weights(belief_set, errors)


def closed_form_weights(beliefs: Beliefs) -> Floats:
    """Return Uchida's weights A⁻¹δ (B,) for B `beliefs`. They sum to one, and may be negative.

    With D as for `symmetric_kl_weights` and n the last belief, δᵢ = Dᵢₙ and Aᵢⱼ = δᵢ + δⱼ − Dᵢⱼ.

    Raises:
        ValueError: If the weights are not a maximum, or their pool cannot be normalized.
    """
    belief_set = BeliefSet.from_user_input(beliefs)
    weights = quadratic.compute_closed_form_weights(belief_set)
    if weights.min() < 0.0:
        pooling.pool_exponential(belief_set, weights, None)  # raises if the pool cannot be normalized
    return weights


def chernoff_weights(beliefs: Beliefs) -> Floats:
    """Return the weights β (B,) for B `beliefs` that maximize the Chernoff information −log ∫ Π pᵢ^βᵢ (5)."""
    return numerical.compute_chernoff_weights(BeliefSet.from_user_input(beliefs))


def alpha_weights(beliefs: Beliefs, alpha: float, pairwise: bool = True) -> Floats:
    """Maximize a weighted sum of symmetric α-divergences over the simplex.

    Args:
        beliefs: B mixtures over one state.
        alpha: In [0, 1].
        pairwise: Whether the divergences are between pairs of beliefs (17), or from the α-mixture (16).

    Returns:
        The weights (B,).
    """
    rule = quadratic.compute_alpha_pairwise_weights if pairwise else numerical.compute_alpha_pool_weights
    return rule(BeliefSet.from_user_input(beliefs), validation.validate_number(alpha, "alpha", 0.0, 1.0))


def covariance_intersection_weights(beliefs: Beliefs, criterion: str = "determinant") -> Floats:
    """Minimize the size of (Σ βᵢ Pᵢ⁻¹)⁻¹ over the simplex, where Pᵢ is the covariance of belief i.

    Args:
        beliefs: B mixtures over one state.
        criterion: The measure of size, "determinant" or "trace".

    Returns:
        The weights β (B,).
    """
    criterion = naming.resolve_choice("criterion", criterion, ("determinant", "trace"))
    return numerical.compute_intersection_weights(BeliefSet.from_user_input(beliefs), criterion)


def supervised_weights(cases: Iterable[Sequence[GaussianMixture]], states: ArrayLike) -> Floats:
    """Maximize the exponential pool's likelihood of known states (4).

    Args:
        cases: T lists, each with the beliefs of the same B sources in the same order.
        states: (T, d), the true state in each case.

    Returns:
        The weights (B,).
    """
    belief_sets = list(map(BeliefSet.from_user_input, cases)) if isinstance(cases, Iterable) else []
    shapes = sorted({(len(belief_set), belief_set.distinct[0].dim) for belief_set in belief_sets})
    if len(shapes) != 1:
        raise ValueError(f"cases must be lists of beliefs with one (length, dimension), got {shapes}")
    true_states = validation.validate_finite_array(states, "states")
    case_count, d = len(belief_sets), shapes[0][1]
    if true_states.shape != (case_count, d) and (d, true_states.shape) != (1, (case_count,)):
        raise ValueError(f"states must have shape ({case_count}, {d}), got {true_states.shape}")
    frames = [CommonFrame([case.distinct[i] for i in case.distinct_indices]) for case in belief_sets]
    log_densities = [
        frame.compute_log_densities(frame.to_frame_points(state))[:, 0]
        for frame, state in zip(frames, true_states, strict=True)
    ]
    return numerical.compute_supervised_weights(frames, np.mean(log_densities, axis=0))


def exponential_mixture(
    beliefs: Beliefs, weights: ArrayLike, reducer: Reducer | None = None
) -> GaussianMixture:
    """Return the normalized exponential pool Π pᵢ^βᵢ (1). It is exact for Gaussians.

    Args:
        beliefs: B mixtures over one state.
        weights: β (B,), which are scaled to sum to one. Only Gaussian beliefs allow negative ones.
        reducer: As for `fuse`.

    Examples:
        >>> exponential_mixture([GaussianMixture.gaussian(0, 1), GaussianMixture.gaussian(4, 1)], [3, 1])
        <GaussianMixture: 1 component, mean [1.], sd [1.]>
    """
    return pooling.pool_exponential(*_validate_pool_inputs(beliefs, weights), reducer)


def linear_mixture(beliefs: Beliefs, weights: ArrayLike, reducer: Reducer | None = None) -> GaussianMixture:
    """Return the linear pool Σ βᵢ pᵢ. It is exact if it fits in the reducer's order.

    Args:
        beliefs: B mixtures over one state.
        weights: Non-negative β (B,), which are scaled to sum to one.
        reducer: As for `fuse`.
    """
    return pooling.pool_linear(*_validate_pool_inputs(beliefs, weights), reducer)


def alpha_mixture(
    beliefs: Beliefs, weights: ArrayLike, alpha: float, reducer: Reducer | None = None
) -> GaussianMixture:
    """Return the normalized α-mixture (Σ βᵢ pᵢ^α)^(1/α) (15).

    Args:
        beliefs: B mixtures over one state.
        weights: Non-negative β (B,), which are scaled to sum to one.
        alpha: From 0, the exponential pool, to 1, the linear pool.
        reducer: As for `fuse`.
    """
    alpha = validation.validate_number(alpha, "alpha", 0.0, 1.0)
    return pooling.pool_alpha(*_validate_pool_inputs(beliefs, weights), reducer, alpha)


def bayes_product(beliefs: Beliefs, reducer: Reducer | None = None) -> GaussianMixture:
    """Return the normalized product Π pᵢ, which is correct only for independent beliefs with no common prior.

    Args:
        beliefs: Mixtures over one state.
        reducer: As for `fuse`.
    """
    belief_set = BeliefSet.from_user_input(beliefs)
    return pooling.pool_bayes(belief_set, np.ones(len(belief_set)), reducer)


def _validate_pool_inputs(beliefs: Beliefs, weights: ArrayLike) -> tuple[BeliefSet, Floats]:
    belief_set = BeliefSet.from_user_input(beliefs)
    return belief_set, normalize_weights(weights, len(belief_set), "weights")
