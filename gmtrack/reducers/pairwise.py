"""Reducers that compare all pairs of components: greedy merging, and its refinement by minimum ISE."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from gmtrack._kernels import jitter
from gmtrack._kernels.divergences import kl_cost
from gmtrack._kernels.divergences.overlap import compute_log_inner_product
from gmtrack._kernels.reduction import clusters, ctd, min_ise, ordering
from gmtrack._kernels.reduction.distance_merging import reduce_by_salmond, reduce_by_wasserstein
from gmtrack._kernels.reduction.ise_merging import reassign_by_ise, reduce_by_williams
from gmtrack._kernels.reduction.runnalls import reduce_by_runnalls
from gmtrack._kernels.reduction.west import reduce_by_west
from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.limits import MAX_NUMBERS, check_table
from gmtrack.mixture import GaussianMixture
from gmtrack.reducers.base import NO_SETTINGS, CompiledReducer, FixedOrder

MAX_WILLIAMS_COMPONENTS = 2000
MAX_GMRC_WORK = 10**10
_WILLIAMS_STEP_COUNT = 16  # in MinISE's initialization; Runnalls' faster method makes the earlier merges


class _Pairwise(FixedOrder):
    """The base of reducers that need an N × N cost matrix."""

    def _reduce(self, mixture: GaussianMixture) -> GaussianMixture:
        mixture = mixture._remove_zero_weights()
        component_count = len(mixture)
        if component_count <= self.order:
            return mixture
        check_table(component_count, component_count, type(self).__name__)
        return mixture._with_packed(self._reduce_to_packed(mixture))

    def _reduce_to_packed(self, mixture: GaussianMixture) -> Floats:
        """Return the packed reduction of `mixture`, which has over `order` components of positive weight."""
        raise NotImplementedError


class _SingleKernel(_Pairwise):
    """The base of reducers that are one kernel without settings."""

    _kernel: ClassVar[Callable[[Floats, int, Floats], Floats]]

    def _reduce_to_packed(self, mixture: GaussianMixture) -> Floats:
        return type(self)._kernel(mixture._packed, self.order, NO_SETTINGS)

    def _get_compiled(self) -> CompiledReducer:
        return CompiledReducer(type(self)._kernel, NO_SETTINGS, math.isqrt(MAX_NUMBERS))


class Runnalls(_SingleKernel):
    """Merge the pair with the lowest bound on the KL divergence, until `order` remain (Runnalls, 2007).

    The bound is ½[(wᵢ + wⱼ) log|Σᵢⱼ| − wᵢ log|Σᵢ| − wⱼ log|Σⱼ|], where Σᵢⱼ is the merged pair's covariance.
    The mixture keeps its mean and covariance.

    Examples:
        >>> Runnalls(2)(GaussianMixture([2, 2, 1], [0, 1, 9], [1, 1, 1])).means.ravel()
        array([0.5, 9. ])
    """

    _kernel = reduce_by_runnalls


class Salmond(_SingleKernel):
    """Merge the pair that adds the least within-component covariance, until `order` remain (Salmond, 1990).

    That is the pair of lowest wᵢwⱼ / (wᵢ + wⱼ) · (μᵢ − μⱼ)ᵀ Σ⁻¹ (μᵢ − μⱼ), where Σ is the mixture's
    covariance. The mixture keeps its mean and covariance.
    """

    _kernel = reduce_by_salmond


class West(_SingleKernel):
    """Merge the lightest component i into the j of lowest KL(i ‖ j), until `order` remain (after West, 1993).

    The mixture keeps its mean and covariance.
    """

    _kernel = reduce_by_west


class Williams(_Pairwise):
    """Make the merge or deletion that leaves the lowest ISE from the input, until `order` components remain.

    The ISE is ∫(p − q)² (Williams and Maybeck, 2006). The time is O(N³), and more than 2,000 components are
    an error.
    """

    def _reduce_to_packed(self, mixture: GaussianMixture) -> Floats:
        component_count = len(mixture)
        if component_count > MAX_WILLIAMS_COMPONENTS:
            raise ValueError(
                f"mixture has {component_count:,} components, "
                f"more than Williams' limit of {MAX_WILLIAMS_COMPONENTS:,}"
            )
        # The kernel caches the merged component of every pair.
        check_table(component_count**2, 3 + mixture.dim * (mixture.dim + 1), "Williams")
        return reduce_by_williams(mixture._packed, self.order)


class Wasserstein(_Pairwise):
    """Replace the pair nearest in 2-Wasserstein distance by its barycenter, until `order` components remain.

    W₂² = ‖μᵢ − μⱼ‖² + tr(Σᵢ + Σⱼ − 2(Σᵢ^½ Σⱼ Σᵢ^½)^½), so the weights do not affect the choice (Assa and
    Plataniotis, 2018). The mixture keeps its mean, but loses the scatter of the merged means. The result
    depends on the axes' relative units.

    Examples:
        >>> Wasserstein(1)(GaussianMixture([1, 1], [0, 4], [1, 9])).cov()
        array([[4.]])
    """

    def _reduce_to_packed(self, mixture: GaussianMixture) -> Floats:
        return reduce_by_wasserstein(mixture._packed, self.order, False)


class WeightedWasserstein(_Pairwise):
    """Reduce to `order` components as `Wasserstein` does, but by the lowest wᵢwⱼ / (wᵢ + wⱼ) · W₂².

    That is the cost of transporting the pair to its barycenter, so low-weight components merge first.
    """

    def _reduce_to_packed(self, mixture: GaussianMixture) -> Floats:
        return reduce_by_wasserstein(mixture._packed, self.order, True)


class _IseMinimizer(_Pairwise):
    """The base of reducers that refine an initial reduction by minimizing the ISE over all parameters."""

    def __init__(self, order: int, *, tolerance: float = 1e-10, max_iterations: int = 1000) -> None:
        super().__init__(order)
        self.tolerance = validation.validate_number(tolerance, "tolerance", 0.0)
        self.max_iterations = validation.validate_integer(max_iterations, "max_iterations", 0)

    def _reduce_to_packed(self, mixture: GaussianMixture) -> Floats:
        source = jitter.regularize_if_singular(ordering.sort_by_weight(mixture._packed))
        start = self._create_start(source)
        refined = min_ise.minimize_ise(source, start, self.tolerance, self.max_iterations)
        jitter.remove_jitter(refined, mixture._packed)
        return refined

    def _create_start(self, source: Floats) -> Floats:
        """Return the initial reduction of the packed `source`, which is sorted by weight and not singular."""
        raise NotImplementedError


class MinISE(_IseMinimizer):
    """Minimize ∫(p − q)² over the weights, means and covariances of q (Williams and Maybeck, 2006).

    L-BFGS starts from the better of Runnalls' and Williams' results, and Williams' method starts from
    Runnalls' result at `order` + 16. MinISE keeps neither mean nor covariance, and it neglects tails.

    Args:
        order: The maximum number of components in the result.
        tolerance: L-BFGS stops when no derivative of the ISE, relative to ∫q², is larger.
        max_iterations: Of L-BFGS.
    """

    def _create_start(self, source: Floats) -> Floats:
        intermediate_order = min(self.order + _WILLIAMS_STEP_COUNT, source.shape[1])
        merged = reduce_by_runnalls(source, intermediate_order, NO_SETTINGS)
        starts = [reduce_by_runnalls(merged, self.order, NO_SETTINGS), reduce_by_williams(merged, self.order)]
        log_products = np.array([[compute_log_inner_product(p, q) for p in (q, source)] for q in starts])
        errors = np.exp(log_products - log_products.max()) @ [1.0, -2.0]  # ∫q² − 2∫pq
        return starts[int(errors[1] < errors[0] - ordering.TIE_TOLERANCE)]


class GMRC(_IseMinimizer):
    """Gaussian mixture reduction by clustering (Schieferdecker and Huber, 2009).

    Each component is assigned to the nearest component of Runnalls' result by KL divergence, and then, one at
    a time, to the cluster that gives the lowest normalized ISE. The clusters are refined as by `MinISE`.
    The time is O(N² · order), and N² · order above 10¹⁰ is an error.

    Args:
        order: The maximum number of components in the result.
        tolerance: As for `MinISE`.
        max_iterations: Of L-BFGS. At 0 the clusters are not refined, and keep the mean and covariance.
    """

    def _create_start(self, source: Floats) -> Floats:
        component_count = source.shape[1]
        if component_count**2 * self.order > MAX_GMRC_WORK:
            raise ValueError(
                f"N²·order = {component_count:,}² × {self.order:,} is past GMRC's limit of {MAX_GMRC_WORK:,}"
            )
        centers = reduce_by_runnalls(source, self.order, NO_SETTINGS)
        costs = kl_cost.compute_kl_matrix(source, kl_cost.compute_log_normalizers(source), centers)
        labels = np.empty((1, component_count), np.int64)
        weights = clusters.compute_relative_weights(source)
        ctd.set_optimal_plan(costs, source, weights, 0.0, labels, np.empty(labels.shape))
        reassign_by_ise(source, labels[0], self.order)
        return clusters.merge_labels(source, labels[0], self.order)
