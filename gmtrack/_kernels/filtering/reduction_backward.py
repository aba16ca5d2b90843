"""The smoother's backward step through a reduction. `smoothing` describes smoothed components."""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import (
    SimdMatrix,
    allocate_floats,
    allocate_ints,
    allocate_matrix,
    gather,
    load,
    store,
)
from gmtrack._jit.simd import LANE_COUNT, SimdVector, broadcast, count_lanes, minimum, sqrt, where
from gmtrack._kernels.angles import align_angles_with
from gmtrack._kernels.batches import expand_factors
from gmtrack._kernels.divergences.kl_cost import compute_kl_matrix, compute_log_normalizers
from gmtrack._kernels.filtering.kalman import set_lower_rows
from gmtrack._kernels.filtering.smoothing import merge_equal_origins
from gmtrack._kernels.jitter import add_jitter, compute_default_jitter, is_singular
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    MODE,
    ORIGIN,
    get_dimension,
    get_entry_row,
    normalize_span,
    store_block,
)
from gmtrack._kernels.linalg.elementary import log
from gmtrack._kernels.linalg.givens import eliminate_row
from gmtrack._kernels.linalg.jacobi import orthogonalize_columns
from gmtrack._kernels.weights import remove_zero_weights, select_components
from gmtrack._utils.arrays import Floats, Ints

_MIN_VARIANCE = 1e-14  # in whitened coordinates; a direction with less is singular
_RATIO_MARGIN = 4.0  # caps the ratio Nˢ / Nᶠ at exp((shift² + this) / 2)


@kernel
def smooth_through_reduction(unreduced: Floats, reduced: Floats, angle_mask: int, smoothed: Floats) -> Floats:
    """Return `smoothed`, whose origins are in `reduced`, distributed over the components of `unreduced`.

    A merged Gaussian Nᶠ has the smoothed component Nˢ, so the later measurements acted on it like the
    likelihood Nˢ / Nᶠ. Each *source* wₙ Nₙ that it was merged from is multiplied by that ratio, and the
    products are scaled to the weight of Nˢ.
    """
    smoothed = smoothed.copy()
    align_angles_with(smoothed, reduced, angle_mask)
    smoothed = merge_equal_origins(smoothed)
    sources = remove_zero_weights(unreduced.copy())
    align_angles_with(sources, reduced, angle_mask)
    origins = allocate_ints(smoothed.shape[1])
    for p in range(len(origins)):
        origins[p] = int(smoothed[ORIGIN, p])
    bounds = allocate_ints(len(origins) + 1)
    out = select_components(sources, _find_sources(sources, reduced, origins, bounds))
    filtered = select_components(reduced, origins)
    d = get_dimension(smoothed)
    axes = allocate_floats((2 * d * d, len(origins)))
    moments = allocate_floats((2 * d, len(origins)))
    _find_common_axes(filtered, smoothed, axes, moments)
    labels = allocate_ints(out.shape[1])
    for p in range(len(origins)):
        for n in range(bounds[p], bounds[p + 1]):
            labels[n] = p
    scratch = (allocate_matrix(d + 2, d + 1), allocate_matrix(d + 1, d + 1))
    for start in range(0, len(labels), LANE_COUNT):
        for k in range(d):
            _multiply_by_ratio(out, start, filtered, load(labels, start), axes, moments, k, scratch)
    for p in range(len(origins)):
        normalize_span(out, bounds[p], bounds[p + 1])
        for n in range(bounds[p], bounds[p + 1]):
            out[LOG_WEIGHT, n] += smoothed[LOG_WEIGHT, p]
    return out


@inner
def _find_sources(sources: Floats, reduced: Floats, origins: Ints, bounds: Ints) -> Ints:
    """Return the indices of the `sources` of each of the distinct `origins` in turn, and fill in `bounds`.

    A source belongs to the component of `reduced` in its mode that is nearest in KL divergence, which works
    for any reducer. An origin that is left with no source gets its nearest one.
    """
    sources = expand_factors(sources, 0, sources.shape[1])
    reduced = expand_factors(reduced, 0, reduced.shape[1])
    if is_singular(sources) or is_singular(reduced):
        jitter = compute_default_jitter(sources)
        sources = add_jitter(sources, jitter)
        reduced = add_jitter(reduced, jitter)
    costs = compute_kl_matrix(sources, compute_log_normalizers(sources), reduced)
    assignments = allocate_ints(sources.shape[1])
    for n in range(len(assignments)):
        assignments[n] = 0
        for m in range(len(costs)):
            if reduced[MODE, m] != sources[MODE, n]:
                costs[m, n] = math.inf
            if costs[m, n] < costs[assignments[n], n]:
                assignments[n] = m
    indices = np.empty(len(assignments) + len(origins), np.int64)
    bounds[0] = count = 0
    for p in range(len(origins)):
        nearest = 0
        for n in range(len(assignments)):
            indices[count] = n
            count += assignments[n] == origins[p]
            if costs[origins[p], n] < costs[origins[p], nearest]:
                nearest = n
        if count == bounds[p]:
            indices[count] = nearest
            count += 1
        bounds[p + 1] = count
    return indices[:count]


@inner
def _find_common_axes(filtered: Floats, smoothed: Floats, axes: Floats, moments: Floats) -> None:
    """Find coordinates u in which each `filtered` Gaussian is standard, and its `smoothed` one uncorrelated.

    With the square roots Aᶠ and Aˢ, they are the left singular vectors U of Aᶠ⁻¹ Aˢ. `axes` (2d·d, P) gets a
    flattened (2d, d) matrix for each pair: row k maps x − μᶠ to uₖ, and row d + k maps uₖ back. `moments`
    (2d, P) gets the d smoothed means of u, and then its d variances.
    """
    d = get_dimension(filtered)
    stack = allocate_matrix(2 * d, d)
    whitener = allocate_matrix(d, d)
    for start in range(0, filtered.shape[1], LANE_COUNT):
        for i in range(d):  # Aᶠ⁻¹ = D^(−½) L⁻¹, with rows of zeros for singular directions
            for j in range(d):
                value = broadcast(1.0 * (i == j))
                for k in range(j, i):
                    value -= load(filtered, (get_entry_row(d, i, k), start)) * whitener[k, j]
                whitener[i, j] = value
        for i in range(d):
            pivot = load(filtered, (get_entry_row(d, i, i), start))
            for j in range(d):
                whitener[i, j] *= where(pivot > 0.0, 1.0 / sqrt(pivot), 0.0)
            for j in range(d):
                value = whitener[i, j]
                for k in range(j + 1, i + 1):
                    value += whitener[i, k] * load(smoothed, (get_entry_row(d, k, j), start))
                stack[j, i] = value * sqrt(load(smoothed, (get_entry_row(d, j, j), start)))
                stack[d + j, i] = 1.0 * (i == j)
        orthogonalize_columns(stack)
        for k in range(d):
            shift = variance = broadcast(0.0)
            for i in range(d):
                forward = broadcast(0.0)
                inverse = stack[d + i, k] * sqrt(load(filtered, (get_entry_row(d, i, i), start)))
                for j in range(d):
                    forward += stack[d + j, k] * whitener[j, i]
                for j in range(i):
                    sd = sqrt(load(filtered, (get_entry_row(d, j, j), start)))
                    inverse += load(filtered, (get_entry_row(d, i, j), start)) * sd * stack[d + j, k]
                store(axes, (k * d + i, start), forward)
                store(axes, ((d + k) * d + i, start), inverse)
                shift += forward * (load(smoothed, (MEAN + i, start)) - load(filtered, (MEAN + i, start)))
                variance += stack[i, k] * stack[i, k]
            store(moments, (k, start), shift)
            store(moments, (d + k, start), variance)


@leaf
def _multiply_by_ratio(
    sources: Floats,
    start: int,
    filtered: Floats,
    labels: SimdVector,
    axes: Floats,
    moments: Floats,
    k: int,
    scratch: tuple[SimdMatrix, SimdMatrix],
) -> None:
    """Multiply the SIMD vector of `sources` at `start` by the ratio Nˢ / Nᶠ along uₖ, in place.

    `labels` are their columns in `filtered`, `axes` and `moments`. For a smoothed uₖ ~ N(shift, s), the ratio
    is a measurement of √(1 − s) uₖ with the noise variance s. An s near or above 1 would make it unbounded in
    the tails, where a wide source would follow it, so s is capped and the excess is added as noise.
    """
    array, widened = scratch
    d = array.columns - 1
    shift = gather(moments, k, labels)
    s = minimum(gather(moments, d + k, labels), _RATIO_MARGIN / (_RATIO_MARGIN + shift * shift))
    excess = gather(moments, d + k, labels) - s
    set_lower_rows(sources, start, array, 1)
    mean = variance = broadcast(0.0)  # of the sources' uₖ
    for j in range(d):
        array[0, 1 + j] = 0.0
    for i in range(d):
        forward = gather(axes, k * d + i, labels)
        mean += forward * (load(sources, (MEAN + i, start)) - gather(filtered, MEAN + i, labels))
        for j in range(i + 1):
            array[0, 1 + j] += forward * array[1 + i, 1 + j]
    for j in range(d):
        variance += array[0, 1 + j] * array[0, 1 + j] * array[d + 1, 1 + j]
    total_variance = s + (1.0 - s) * variance
    is_regular = total_variance > _MIN_VARIANCE
    precision = where(is_regular, 1.0 / total_variance, 0.0)
    quadratic = 2.0 * shift * mean - (1.0 - s) * mean * mean + shift * shift * (variance - 1.0)
    log_factor = 0.5 * (quadratic * precision - log(where(is_regular, total_variance, 1.0)))
    store(sources, (LOG_WEIGHT, start), load(sources, (LOG_WEIGHT, start)) + log_factor)
    for i in range(d):
        covariance = broadcast(0.0)  # of xᵢ and uₖ
        for j in range(i + 1):
            covariance += array[1 + i, 1 + j] * array[d + 1, 1 + j] * array[0, 1 + j]
        correction = covariance * (shift - (1.0 - s) * mean) * precision
        store(sources, (MEAN + i, start), load(sources, (MEAN + i, start)) + correction)
    for j in range(d):
        array[0, 1 + j] *= where(is_regular, sqrt(1.0 - s), 0.0)
    array[d + 1, 0] = s
    eliminate_row(array, 0, 1)
    for i in range(d):
        for j in range(i):
            widened[i, j] = array[1 + i, 1 + j]
        widened[i, d] = gather(axes, (d + k) * d + i, labels)
        widened[d, i] = array[d + 1, 1 + i]
    widened[d, d] = excess
    for j in range(d if count_lanes(excess > 0.0) else 0):
        eliminate_row(widened, j, d)
    store_block(widened, 0, d, sources, start)
