"""Gradients of overlap integrals, and the coordinates in which optimizers parametrize Gaussians.

A center with origin (μ₀, L₀L₀ᵀ) has μ = μ₀ + L₀a and Σ = L₀BBᵀL₀ᵀ, with B lower triangular. Its P coordinates
are one for its weight, then a, then B by rows with logarithms on the diagonal. They are dimensionless, and
any values give a valid Gaussian. A `point` (P, M) holds the coordinates of M centers.

`derivatives` (P, M) hold in the same rows a sum of overlaps h, its ∂/∂μ, and the lower triangle of 2 ∂/∂Σ.
"""

from typing import NamedTuple

from gmtrack._jit.decorators import inner, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_matrix, gather, load, store, view
from gmtrack._jit.simd import LANE_COUNT, SimdVector, arange_lanes, broadcast, minimum, sum_lanes, where
from gmtrack._kernels.batches import compute_square_roots, factorize_covariances
from gmtrack._kernels.divergences.overlap import MAX_LOG, load_differences
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row
from gmtrack._kernels.linalg.cholesky import compute_log_normalizer, compute_mahalanobis, factorize, invert
from gmtrack._kernels.linalg.elementary import exp
from gmtrack._kernels.transport_plans import add_to_clusters
from gmtrack._utils.arrays import Floats, Ints


class Chart(NamedTuple):
    """A coordinate system for M Gaussians.

    Attributes:
        origins: The packed mixture at which all coordinates are zero.
        origin_roots: (d, d, M) its Cholesky factors L₀.
        centers: The packed mixture at the point of the last `set_centers`.
        roots: (d, d, M) its Cholesky factors L₀B.
    """

    origins: Floats
    origin_roots: Floats
    centers: Floats
    roots: Floats


@inner
def create_chart(origins: Floats) -> Chart:
    """Return a `Chart` about the components of the mixture `origins`, none of which may be singular."""
    origin_roots = compute_square_roots(factorize_covariances(origins))
    return Chart(origins, origin_roots, origins.copy(), origin_roots.copy())


@leaf
def count_coordinates(d: int) -> int:
    """Return P, the number of coordinates of one center in `d` dimensions."""
    return 1 + d + d * (d + 1) // 2


@leaf
def get_tril_row(d: int, i: int, j: int) -> int:
    """Return the row of a point or of derivatives that holds lower-triangle element (`i`, `j`), j ≤ i."""
    return 1 + d + i * (i + 1) // 2 + j


@leaf
def set_centers(chart: Chart, point: Floats) -> None:
    """Set the means, covariances and roots of the centers in `chart` to those at `point` (P, M)."""
    origins, origin_roots, centers, roots = chart
    d = len(roots)
    for start in range(0, point.shape[1], LANE_COUNT):
        for j in range(d):  # L₀B
            diagonal = exp(minimum(load(point, (get_tril_row(d, j, j), start)), MAX_LOG))
            for i in range(j, d):
                value = load(origin_roots, (i, j, start)) * diagonal
                for k in range(j + 1, i + 1):
                    value += load(origin_roots, (i, k, start)) * load(point, (get_tril_row(d, k, j), start))
                store(roots, (i, j, start), value)
        for i in range(d):
            shift = broadcast(0.0)
            for j in range(i + 1):
                shift += load(origin_roots, (i, j, start)) * load(point, (1 + j, start))
                covariance = broadcast(0.0)
                for k in range(j + 1):
                    covariance += load(roots, (i, k, start)) * load(roots, (j, k, start))
                store(centers, (get_entry_row(d, i, j), start), covariance)
                store(centers, (get_entry_row(d, j, i), start), covariance)
            store(centers, (MEAN + i, start), load(origins, (MEAN + i, start)) + shift)


@leaf
def pull_back_derivatives(chart: Chart, point: Floats, derivatives: Floats, gradient: Floats) -> None:
    """Convert the `derivatives` of h at `point` to its `gradient` (P, M) in the coordinates of `chart`.

    That is L₀ᵀ ∂h/∂μ and L₀ᵀ (2 ∂h/∂Σ) L₀B. The weight's row is not set.
    """
    _, origin_roots, _, roots = chart
    d = len(roots)
    for start in range(0, point.shape[1], LANE_COUNT):
        for j in range(d):
            for i in range(j, d):  # with respect to L₀B
                value = broadcast(0.0)
                for k in range(j, d):
                    row = get_tril_row(d, max(i, k), min(i, k))
                    value += load(derivatives, (row, start)) * load(roots, (k, j, start))
                store(gradient, (get_tril_row(d, i, j), start), value)
            diagonal = exp(minimum(load(point, (get_tril_row(d, j, j), start)), MAX_LOG))
            mean_derivative = broadcast(0.0)
            for i in range(j, d):  # with respect to B
                value = broadcast(0.0)
                for k in range(i, d):
                    row = get_tril_row(d, k, j)
                    value += load(origin_roots, (k, i, start)) * load(gradient, (row, start))
                store(gradient, (get_tril_row(d, i, j), start), value * diagonal if i == j else value)
                mean_derivative += load(origin_roots, (i, j, start)) * load(derivatives, (1 + i, start))
            store(gradient, (1 + j, start), mean_derivative)


@leaf
def _add_derivatives(
    cov_sum: SimdMatrix,
    delta: SimdMatrix,
    mass: SimdVector,
    log_unit: SimdVector,
    use_log: bool,
    precisions: SimdMatrix,
    terms: SimdMatrix,
) -> None:
    """Add the derivatives of `mass` · h to `terms` (P, 1).

    h is the overlap divided by exp(`log_unit`), or with `use_log` the logarithm of that. `cov_sum` holds
    S = Σₙ + Σ and `delta` holds μₙ − μ; they and `precisions` are overwritten.
    With u = S⁻¹(μₙ − μ), a log overlap has ∂/∂μ = u and 2 ∂/∂Σ = uuᵀ − S⁻¹.
    """
    d = delta.rows
    factorize(cov_sum, precisions)
    log_norm = compute_log_normalizer(precisions)
    log_overlap = -0.5 * (log_norm + compute_mahalanobis(cov_sum, precisions, delta)) - log_unit
    for i in range(d - 1, -1, -1):  # u = L⁻ᵀ D⁻¹ (L⁻¹ (μₙ − μ))
        value = delta[i] * precisions[i]
        for k in range(i + 1, d):
            value -= cov_sum[k, i] * delta[k]
        delta[i] = value
    invert(cov_sum, precisions)
    scale = mass if use_log else mass * exp(minimum(log_overlap, MAX_LOG))
    terms[0] += mass * log_overlap if use_log else scale
    for i in range(d):
        mean_derivative = scale * delta[i]
        terms[1 + i] += mean_derivative
        for j in range(i + 1):
            terms[get_tril_row(d, i, j)] += mean_derivative * delta[j] - scale * cov_sum[i, j]


@inner
def set_cluster_derivatives(
    source: Floats,
    clusters: Ints,
    masses: Floats,
    centers: Floats,
    log_units: Floats,
    use_log: bool,
    out: Floats,
) -> None:
    """Set `out` (P, M) to the derivatives of Σ mass · h over each cluster of the components of `source`.

    `clusters` and `masses` (R, N) are a transport plan to `centers`. h is as in `_add_derivatives`, with each
    cluster's entry of `log_units` (M,).
    """
    d = get_dimension(source)
    cov_sum = allocate_matrix(d, d)
    delta = allocate_matrix(d, 1)
    precisions = allocate_matrix(d, 1)
    terms = allocate_matrix(len(out), 1)
    unit_row = view(log_units, 0, (1, len(log_units)))
    out[:] = 0.0
    for r in range(len(clusters)):
        for start in range(0, clusters.shape[1], LANE_COUNT):
            cluster = load(clusters, (r, start))
            for i in range(d):
                delta[i] = load(source, (MEAN + i, start)) - gather(centers, MEAN + i, cluster)
                for j in range(i + 1):
                    row = get_entry_row(d, i, j)
                    cov_sum[i, j] = load(source, (row, start)) + gather(centers, row, cluster)
            for k in range(len(out)):
                terms[k] = 0.0
            mass = load(masses, (r, start))
            _add_derivatives(cov_sum, delta, mass, gather(unit_row, 0, cluster), use_log, precisions, terms)
            add_to_clusters(terms, clusters, r, start, out)


@inner
def set_mixture_derivatives(source: Floats, centers: Floats, log_unit: float, out: Floats) -> None:
    """Set `out` (P, M) to the derivatives of ∫pφₘ / exp(`log_unit`), for p = `source` and φₘ in `centers`."""
    d = get_dimension(source)
    component_count = source.shape[1]
    cov_sum = allocate_matrix(d, d)
    delta = allocate_matrix(d, 1)
    precisions = allocate_matrix(d, 1)
    terms = allocate_matrix(len(out), 1)
    weights = allocate_matrix((component_count + LANE_COUNT - 1) // LANE_COUNT, 1)
    for start in range(0, component_count, LANE_COUNT):
        weight = exp(load(source, (LOG_WEIGHT, start)))
        weights[start // LANE_COUNT] = where(arange_lanes(start) < component_count, weight, 0.0)
    for m in range(centers.shape[1]):
        for k in range(len(out)):
            terms[k] = 0.0
        for start in range(0, component_count, LANE_COUNT):
            load_differences(source, start, centers, m, cov_sum, delta)
            weight = weights[start // LANE_COUNT]
            _add_derivatives(cov_sum, delta, weight, broadcast(log_unit), False, precisions, terms)
        for k in range(len(out)):
            out[k, m] = sum_lanes(terms[k])
