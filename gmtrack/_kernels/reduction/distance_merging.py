"""Greedy merging by a squared distance: Salmond's Mahalanobis distance, and the 2-Wasserstein distance."""

from typing import Any, NamedTuple

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_ints, allocate_matrix, load, store
from gmtrack._jit.simd import LANE_COUNT, broadcast, sqrt
from gmtrack._jit.specialization import specialize
from gmtrack._kernels.divergences.bures import convert_to_square_roots, set_bures_distances, set_covariances
from gmtrack._kernels.jitter import regularize_if_singular, remove_jitter
from gmtrack._kernels.layout import MEAN, get_dimension, get_entry_row
from gmtrack._kernels.linalg.cholesky import compute_mahalanobis, factorize
from gmtrack._kernels.linalg.jacobi import align_root
from gmtrack._kernels.reduction import greedy
from gmtrack._kernels.reduction.clusters import collapse_mixture, merge_labels, set_relative_weights
from gmtrack._kernels.reduction.greedy import WEIGHT
from gmtrack._kernels.reduction.ordering import sort_by_weight
from gmtrack._utils.arrays import Floats


@leaf
def _scale_by_weights(work: Floats, index: int, count: int, out: Floats) -> None:
    """Multiply the squared distances `out` from component i = `index` to each j by wᵢwⱼ / (wᵢ + wⱼ)."""
    weight = work[WEIGHT, index]
    for start in range(0, count, LANE_COUNT):
        other_weight = load(work, (WEIGHT, start))
        store(out, start, load(out, start) * weight * (other_weight / (weight + other_weight)))


class SalmondCriterion(NamedTuple):
    """Salmond's joining criterion (1990), for a working copy with whitened means. It ignores covariances."""

    dim: int


@specialize(greedy.set_pair_costs, SalmondCriterion, allocates=False)
def _set_salmond_costs(criterion: Any, work: Floats, index: int, count: int, out: Floats) -> None:
    """Set `out[j]` to wᵢwⱼ / (wᵢ + wⱼ) · ‖μᵢ − μⱼ‖², for i = `index` and j < `count`."""
    for start in range(0, count, LANE_COUNT):
        distance = broadcast(0.0)
        for row in range(MEAN, MEAN + criterion.dim):
            delta = load(work, (row, start)) - work[np.uint64(row), np.uint64(index)]
            distance += delta * delta
        store(out, start, distance)
    _scale_by_weights(work, index, count, out)


@specialize(greedy.merge_pair, SalmondCriterion, allocates=False)
def _merge_means(criterion: Any, work: Floats, target: int, removed: int) -> None:
    """Merge the weight and mean of component `removed` of `work` into `target`."""
    work[WEIGHT, target] += work[WEIGHT, removed]
    fraction = work[WEIGHT, removed] / work[WEIGHT, target]
    for row in range(MEAN, MEAN + criterion.dim):
        work[row, target] += fraction * (work[row, removed] - work[row, target])


specialize(greedy.choose_pair, SalmondCriterion, allocates=False)(greedy.choose_min_cost)


@leaf
def _whiten_means(
    work: Floats, collapsed: Floats, factors: SimdMatrix, precisions: SimdMatrix, delta: SimdMatrix
) -> None:
    """Set each mean of `work` to D^(−½) L⁻¹ (μₙ − μ), where `collapsed` is the one component N(μ, L D Lᵀ)."""
    d = factors.rows
    for i in range(d):
        for j in range(i + 1):
            factors[i, j] = collapsed[get_entry_row(d, i, j), 0]
    factorize(factors, precisions)
    for start in range(0, work.shape[1], LANE_COUNT):
        for i in range(d):
            delta[i] = load(work, (MEAN + i, start)) - collapsed[MEAN + i, 0]
        compute_mahalanobis(factors, precisions, delta)
        for i in range(d):
            store(work, (MEAN + i, start), delta[i] * sqrt(precisions[i]))


@kernel
def reduce_by_salmond(mixture: Floats, order: int, settings: Floats) -> Floats:
    """Return `mixture` merged to `order` components, by the lowest wᵢwⱼ / (wᵢ + wⱼ) · δᵀ Σ⁻¹ δ at each step.

    δ is the difference of the pair's means, and Σ the covariance of `mixture`. `settings` is unused.
    """
    ranked = sort_by_weight(mixture)
    d = get_dimension(ranked)
    work = greedy.create_working_copy(ranked)
    collapsed = collapse_mixture(regularize_if_singular(ranked))
    _whiten_means(work, collapsed, allocate_matrix(d, d), allocate_matrix(d, 1), allocate_matrix(d, 1))
    labels = allocate_ints(ranked.shape[1])
    greedy.merge_greedily(SalmondCriterion(d), work, order, labels)
    return merge_labels(ranked, labels, order)


class WassersteinCriterion(NamedTuple):
    """W₂² (Assa and Plataniotis, 2018), times wᵢwⱼ / (wᵢ + wⱼ) if `weighted`.

    The working copy holds square roots A of the covariances. The other fields are scratch memory.
    """

    weighted: bool
    root: SimdMatrix
    target_root: SimdMatrix
    stack: SimdMatrix


specialize(greedy.choose_pair, WassersteinCriterion, allocates=False)(greedy.choose_min_cost)


@specialize(greedy.set_pair_costs, WassersteinCriterion, allocates=False)
def _set_wasserstein_costs(criterion: Any, work: Floats, index: int, count: int, out: Floats) -> None:
    """Set `out[j]` to the cost of `criterion` for the components `index` and j < `count` of `work`."""
    set_bures_distances(work, work, index, criterion.root, out[:count])
    if criterion.weighted:
        _scale_by_weights(work, index, count, out)


@specialize(greedy.merge_pair, WassersteinCriterion, allocates=False)
def _merge_to_barycenter(criterion: Any, work: Floats, target: int, removed: int) -> None:
    """Replace component `target` of `work` with its Wasserstein barycenter with component `removed`.

    With weight fractions a + b = 1, its mean is a μ₁ + b μ₂ and its root a A₁ + b A₂ R, where the orthogonal
    R aligns A₂ with A₁.
    """
    _, root, target_root, stack = criterion
    d = root.rows
    for k in range(d * d):
        root[k] = work[MEAN + d + k, removed]
        target_root[k] = work[MEAN + d + k, target]
    align_root(root, target_root, stack)
    total = work[WEIGHT, target] + work[WEIGHT, removed]
    a = work[WEIGHT, target] / total
    b = work[WEIGHT, removed] / total
    for row in range(MEAN, MEAN + d):
        work[row, target] += b * (work[row, removed] - work[row, target])
    for k in range(d * d):
        work[MEAN + d + k, target] = a * work[MEAN + d + k, target] + b * root[k][0]
    work[WEIGHT, target] = total


@kernel
def reduce_by_wasserstein(mixture: Floats, order: int, weighted: bool) -> Floats:
    """Return `mixture` with the cheapest pair replaced by its barycenter until `order` components remain."""
    ranked = sort_by_weight(mixture)
    d = get_dimension(ranked)
    work = convert_to_square_roots(regularize_if_singular(ranked))
    set_relative_weights(ranked, work[WEIGHT])
    labels = allocate_ints(ranked.shape[1])
    scratch = (allocate_matrix(d, d), allocate_matrix(d, d), allocate_matrix(2 * d, d))
    greedy.merge_greedily(WassersteinCriterion(weighted, *scratch), work, order, labels)
    reduced = merge_labels(ranked, labels, order)
    set_covariances(work, reduced)
    remove_jitter(reduced, ranked)
    return reduced
