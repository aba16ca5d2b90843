"""The squared 2-Wasserstein (Bures) distance between Gaussians, and its barycenter.

With any square roots A Aᵀ and L Lᵀ of the covariances, W₂² = ‖μ − μ′‖² + min ‖A R − L‖² over orthogonal R.
A packed mixture in *square-root form*, such as `roots`, holds such a root instead of each covariance.
"""

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_floats, allocate_matrix, gather, load, store
from gmtrack._jit.simd import LANE_COUNT, broadcast, count_lanes, maximum, sqrt
from gmtrack._kernels.layout import MEAN, get_dimension, get_entry_row, load_lower
from gmtrack._kernels.linalg.cholesky import factorize
from gmtrack._kernels.linalg.jacobi import align_root, compute_singular_value, orthogonalize_columns
from gmtrack._kernels.transport_plans import add_to_clusters, normalize_plan_by_cluster
from gmtrack._utils.arrays import Floats, Ints

_MAX_ITERATIONS = 200


@kernel
def convert_to_square_roots(mixture: Floats) -> Floats:
    """Return a copy of `mixture` in square-root form, with the Cholesky factors L √D."""
    d = get_dimension(mixture)
    roots = mixture.copy()
    factors = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    for start in range(0, mixture.shape[1], LANE_COUNT):
        load_lower(mixture, start, factors)
        factorize(factors, precisions)
        for j in range(d):
            sd = sqrt(factors[j, j])
            store(roots, (get_entry_row(d, j, j), start), sd)
            for i in range(j + 1, d):
                store(roots, (get_entry_row(d, i, j), start), sd * factors[i, j])
                store(roots, (get_entry_row(d, j, i), start), 0.0)
    return roots


@leaf
def set_covariances(roots: Floats, mixture: Floats) -> None:
    """Set each covariance of `mixture` to A Aᵀ, for the root A in the same column of `roots`."""
    d = get_dimension(mixture)
    for start in range(0, mixture.shape[1], LANE_COUNT):
        for i in range(d):
            for j in range(i + 1):
                covariance = broadcast(0.0)
                for k in range(d):
                    entry = load(roots, (get_entry_row(d, i, k), start))
                    covariance += entry * load(roots, (get_entry_row(d, j, k), start))
                store(mixture, (get_entry_row(d, i, j), start), covariance)
                store(mixture, (get_entry_row(d, j, i), start), covariance)


@leaf
def set_bures_distances(a: Floats, b: Floats, m: int, product: SimdMatrix, out: Floats) -> None:
    """Set `out[n]` to W₂² between component n of `a` and component `m` of `b`, both in square-root form.

    W₂² = ‖μ − μ′‖² + ‖A‖² + ‖L‖² − 2 Σ s, where s are the singular values of Lᵀ A.
    `product` (d, d) is scratch space.
    """
    d = product.rows
    column = np.uint64(m)
    for start in range(0, len(out), LANE_COUNT):
        distance = broadcast(0.0)
        for i in range(d):
            for j in range(d):
                element = broadcast(0.0)
                for k in range(d):
                    entry = b[np.uint64(get_entry_row(d, k, i)), column]
                    element += entry * load(a, (get_entry_row(d, k, j), start))
                product[i, j] = element
                row = np.uint64(get_entry_row(d, i, j))
                distance += load(a, (row, start)) * load(a, (row, start)) + b[row, column] * b[row, column]
        orthogonalize_columns(product)
        for i in range(d):
            distance -= 2.0 * compute_singular_value(product, i)
        distance = maximum(distance, 0.0)
        for i in range(d):
            offset = load(a, (MEAN + i, start)) - b[MEAN + i, column]
            distance += offset * offset
        store(out, start, distance)


@kernel
def compute_bures_distances(roots: Floats, centers: Floats) -> Floats:
    """Return W₂² (M, N) from the N components of `roots` to the M of the packed mixture `centers`."""
    d = get_dimension(roots)
    targets = convert_to_square_roots(centers)
    product = allocate_matrix(d, d)
    costs = np.empty((centers.shape[1], roots.shape[1]))
    for m in range(len(costs)):
        set_bures_distances(roots, targets, m, product, costs[m])
    return costs


@kernel
def compute_bures_barycenters(
    roots: Floats, clusters: Ints, fractions: Floats, merged: Floats, centers: Floats, tolerance: float
) -> Floats:
    """Return `merged` with each cluster's Bures barycenter as its covariance, iterating from `centers`.

    The step L ← Σₙ πₙ Aₙ Rₙ, where Rₙ aligns the root Aₙ with L, never raises the cost. It is the fixed-point
    iteration of Álvarez-Esteban et al. (2016), and stops at the `tolerance` of `_update_roots`. `clusters`
    and `fractions` are the transport plan from `roots`.
    """
    d = get_dimension(roots)
    masses = normalize_plan_by_cluster(roots, clusters, fractions, merged)
    targets = convert_to_square_roots(centers)
    mean_roots = allocate_floats((d * d, centers.shape[1]))
    for _ in range(_MAX_ITERATIONS):
        _set_mean_roots(roots, clusters, masses, targets, mean_roots)
        if _update_roots(targets, mean_roots, tolerance):
            break
    out = merged.copy()
    set_covariances(targets, out)
    return out


@inner
def _set_mean_roots(roots: Floats, clusters: Ints, masses: Floats, targets: Floats, out: Floats) -> None:
    """Set `out` (d², M) to Σₙ πₙ Aₙ Rₙ over each cluster, where Rₙ aligns Aₙ with its root in `targets`."""
    d = get_dimension(roots)
    root = allocate_matrix(d, d)
    target = allocate_matrix(d, d)
    work = allocate_matrix(2 * d, d)
    out[:] = 0.0
    for r in range(len(clusters)):
        for start in range(0, clusters.shape[1], LANE_COUNT):
            cluster = load(clusters, (r, start))
            for k in range(d * d):
                root[k] = load(roots, (MEAN + d + k, start))
                target[k] = gather(targets, MEAN + d + k, cluster)
            align_root(root, target, work)
            for k in range(d * d):
                root[k] *= load(masses, (r, start))
            add_to_clusters(root, clusters, r, start, out)


@leaf
def _update_roots(roots: Floats, new_roots: Floats, tolerance: float) -> bool:
    """Copy `new_roots` (d², M) into `roots`, and return whether the iteration has converged.

    It has if the squared change along every axis is at most `tolerance` times that axis' variance.
    """
    d = get_dimension(roots)
    unconverged_count = 0
    for start in range(0, roots.shape[1], LANE_COUNT):
        for i in range(d):
            squared_change = variance = broadcast(0.0)
            for j in range(d):
                element = load(new_roots, (i * d + j, start))
                change = element - load(roots, (get_entry_row(d, i, j), start))
                squared_change += change * change
                variance += element * element
                store(roots, (get_entry_row(d, i, j), start), element)
            unconverged_count += count_lanes(squared_change > tolerance * variance)
    return unconverged_count == 0
