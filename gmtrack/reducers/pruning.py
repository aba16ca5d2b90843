"""Reducers that drop low-weight components."""

import math

from gmtrack._kernels.reduction.pruning import reduce_by_prune_merge, reduce_by_pruning
from gmtrack._utils import validation
from gmtrack.limits import MAX_COMPONENTS, check_table
from gmtrack.mixture import GaussianMixture
from gmtrack.reducers.base import NO_SETTINGS, CompiledReducer, FixedOrder


class Prune(FixedOrder):
    """Keep the `order` heaviest components, and scale their weights to sum to one.

    Examples:
        >>> Prune(2)(GaussianMixture([6, 1, 2], [0, 1, 2], [1, 1, 1])).weights
        array([0.75, 0.25])
    """

    def _reduce(self, mixture: GaussianMixture) -> GaussianMixture:
        return mixture._with_packed(reduce_by_pruning(mixture._packed, self.order, NO_SETTINGS))

    def _get_compiled(self) -> CompiledReducer:
        return CompiledReducer(reduce_by_pruning, NO_SETTINGS, MAX_COMPONENTS, merges=False)


class PruneMerge(FixedOrder):
    """Prune, merge neighbors and cap, as Stone Soup's `GaussianMixtureReducer` does after Vo and Ma (2006).

    It may return fewer than `order` components, and it merges a mixture that is already that small.

    Args:
        order: The maximum number of components in the result.
        prune_threshold: Components of lower weight are dropped. For an `Intensity`, a fraction of the mass.
        merge_threshold: Component n merges into a heavier one of mean μ if (μₙ − μ)ᵀ Σₙ⁻¹ (μₙ − μ) is lower.

    Examples:
        >>> PruneMerge(8)(GaussianMixture([2, 2, 1], [0, 1, 9], [1, 1, 1])).means.ravel()
        array([0.5, 9. ])
    """

    def __init__(self, order: int, prune_threshold: float = 1e-9, merge_threshold: float = 16.0) -> None:
        super().__init__(order)
        self.prune_threshold = validation.validate_number(prune_threshold, "prune_threshold", 0.0, 1.0)
        self.merge_threshold = validation.validate_number(merge_threshold, "merge_threshold", 0.0)

    def _reduce(self, mixture: GaussianMixture) -> GaussianMixture:
        component_count = len(mixture)
        check_table(component_count, component_count, "PruneMerge")
        min_log_weight = math.log(self.prune_threshold) if self.prune_threshold else -math.inf
        reduced = reduce_by_prune_merge(mixture._packed, self.order, min_log_weight, self.merge_threshold)
        return mixture._with_packed(reduced)
