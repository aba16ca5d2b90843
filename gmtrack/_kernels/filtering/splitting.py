"""Choosing the components that are too wide for a nonlinear model, and splitting them.

A component's *nonlinearity* is its residual variance over the noise variance, summed over the outputs. Its
*priority* is that times its expected posterior weight (Faubel, McDonough and Klakow, 2009). It becomes
2h + 1 evenly spaced *split components*, where h is its `half_count`. `nonlinearity` describes `expansion`,
`terms` and `variances`.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_matrix, load, store, view, view_record
from gmtrack._jit.records import define_record
from gmtrack._jit.simd import LANE_COUNT, broadcast, count_lanes, sqrt, where
from gmtrack._kernels.angles import wrap_difference
from gmtrack._kernels.filtering.kalman import set_lower_rows
from gmtrack._kernels.filtering.nonlinearity import EXPLAINED, NOISE, RESIDUAL, find_split_direction
from gmtrack._kernels.filtering.ridges import compute_ridge_floor
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    copy_columns,
    copy_component,
    get_dimension,
    get_entry_row,
    store_block,
)
from gmtrack._kernels.linalg.givens import eliminate_row
from gmtrack._kernels.reduction.ordering import find_highest_score
from gmtrack._kernels.weights import convert_to_weights
from gmtrack._utils.arrays import Floats, Ints

SPLIT_SETTINGS = define_record(
    radius=float,  # of the sigma points, in sds; 0 for a tangent
    beta=float,  # of the unscented transform
    order=int,  # the reducer's; 0 for no splitting
    max_component_count=float,  # of one mixture, without components of negligible posterior weight
    tolerance=float,  # on the sum of a mixture's priorities
    min_priority=float,  # of a component that is split
    spacing=float,  # between split components, in their sds
    min_half_count=int,  # of split components on each side of the center
)

_NEGLIGIBLE_WEIGHT = 0.01  # times 1 / max_component_count
# The limit on all components, negligible ones included, over max_component_count. A higher one converges on z
# from a wider prior, and takes longer.
_TOTAL_COUNT_FACTOR = 8
_MAX_NONLINEARITY = 100.0  # above it the probes are uninformative, so weights alone should set the priority
_HALF_COUNT_FACTOR = 7  # max over min half count: less takes more rounds, more wastes components far from z
_PREDICTION_DIVISOR = 2  # of max_component_count, since no measurement makes components negligible
_NOMINAL_PROBE_COUNT = 23  # for four inputs. With more probes, max_component_count shrinks in proportion
# Three split components extend to √3 sds, as Gauss-Hermite nodes do, and more extend further by this power of
# their half count. A higher one preserves more of the tails, and leaves the split components wider.
_EXTENT_EXPONENT = 0.7
_MAX_EXTENT = 6.0


@kernel
def allocate_splits(
    packed: Floats,
    bounds: Ints,
    expansion: Floats,
    input_dim: int,
    variances: Floats,
    noise: Floats,
    z: Floats,
    angle_mask: int,
    settings: Floats,
    floors: Floats,
) -> Ints:
    """Return the `half_counts` (N,) for `split_batch`, or an empty array if no component is to be split.

    A mixture is split while its priorities sum to more than the tolerance. `floors` (m, B) is the residual
    variance that is ignored; `compute_ridge_floor` fills in its NaNs. `noise` holds covariances, and the
    other arguments are as for `linearize_compiled`.
    """
    options = view_record(settings, 0, SPLIT_SETTINGS)
    half_counts = np.zeros(packed.shape[1], np.int64)
    probe_factor = min(_NOMINAL_PROBE_COUNT * len(half_counts) / expansion.shape[1], 1.0)
    count_factor = probe_factor / (1 if len(z) else _PREDICTION_DIVISOR)
    max_component_count = int(max(options.max_component_count * count_factor, options.order))
    is_splitting = False
    for b in range(len(bounds) - 1):
        first = bounds[b]
        count = bounds[b + 1] - first
        max_nonlinearity = 0.0
        for n in range(first, first + count):
            max_nonlinearity = max(max_nonlinearity, _compute_nonlinearity(variances, n, floors, -1))
        if not max_nonlinearity > options.tolerance:
            continue
        priorities = allocate_floats(count)  # holds weights until they are scaled below
        for a in range(len(floors)):
            if math.isnan(floors[a, b]):
                floors[a, b] = compute_ridge_floor(
                    packed, first, expansion, input_dim, variances, a, priorities, options.order
                )
        _estimate_posterior_weights(packed, first, expansion, variances, noise, z, b, angle_mask, priorities)
        # Before a scan, a target that may not exist has a mass below one, and its errors count for less.
        is_scan = len(z) > 0 and z.shape[2] == 0
        mass = _compute_mass(packed, first, count) if is_scan else 1.0
        free_count = max_component_count
        total_priority = 0.0
        candidate_count = 0
        for n in range(count):
            free_count -= priorities[n] * max_component_count > _NEGLIGIBLE_WEIGHT
            nonlinearity = _compute_nonlinearity(variances, first + n, floors, b)
            priorities[n] *= mass * min(nonlinearity, _MAX_NONLINEARITY)
            total_priority += priorities[n]
            candidate_count += priorities[n] > options.min_priority
        if not total_priority > options.tolerance:
            continue
        free_count = min(free_count, _TOTAL_COUNT_FACTOR * max_component_count - count)
        min_half = options.min_half_count
        max_half = min(_HALF_COUNT_FACTOR * min_half, free_count // (2 * max(candidate_count, 1)))
        mixture = allocate_floats((len(packed), count))
        copy_columns(packed, first, first + count, mixture, 0)
        for _ in range(min(candidate_count, free_count // (2 * min_half))):
            n = find_highest_score(mixture, priorities)
            # The nonlinearity is proportional to sd⁴, and a split component's weight to sd.
            max_ratio = (options.min_priority / priorities[n]) ** 0.4
            half_count = min_half
            while half_count < max_half and _compute_variance_ratio(half_count, options.spacing) > max_ratio:
                half_count += 1
            half_counts[first + n] = half_count
            priorities[n] = -1.0
            is_splitting = True
    for b in range(floors.shape[1]):
        for a in range(len(floors)):
            floors[a, b] = 0.0 if math.isnan(floors[a, b]) else floors[a, b]
    return half_counts if is_splitting else half_counts[:0]


@leaf
def _estimate_posterior_weights(
    packed: Floats,
    first: int,
    expansion: Floats,
    variances: Floats,
    noise: Floats,
    z: Floats,
    b: int,
    angle_mask: int,
    weights: Floats,
) -> None:
    """Write to `weights` the approximate weights given `z` of mixture b, which starts at `first`."""
    m = z.shape[1] if len(z) and z.shape[2] else 0
    for n in range(first, first + len(weights)):
        max_score = -math.inf
        for k in range(noise.shape[1]):
            score = noise[LOG_WEIGHT, k]
            for a in range(m):
                difference = z[0, a, b] - expansion[a, n] - noise[MEAN + a, k]
                error = wrap_difference(difference, angle_mask >> a & 1)
                residual = variances[RESIDUAL, a, n]
                variance = variances[EXPLAINED, a, n] + 3.0 * residual + variances[NOISE, a, n]
                variance += noise[MEAN + m + a * m + a, k]
                # A quadratic's tail is exponential, as in Bernstein's inequality.
                tail = abs(error) * math.sqrt(2.0 * residual)
                score -= 0.5 * (error * error / (variance + tail) + math.log(variance))
            max_score = max(max_score, score)
        weights[n - first] = packed[LOG_WEIGHT, n] + max_score
    convert_to_weights(weights)


@leaf
def _compute_mass(packed: Floats, first: int, count: int) -> float:
    """Return the total weight of `count` components from `first` on, capped at one."""
    total = 0.0
    for n in range(first, first + count):
        total += math.exp(packed[LOG_WEIGHT, n])
    return min(total, 1.0)


@leaf
def _compute_nonlinearity(variances: Floats, n: int, floors: Floats, b: int) -> float:
    """Return the nonlinearity of component n above the `floors` of mixture b, or above zero if b is −1."""
    total = 0.0
    for a in range(variances.shape[1]):
        floor = floors[a, b] if b >= 0 else 0.0
        total += max(variances[RESIDUAL, a, n] - floor, 0.0) / (variances[NOISE, a, n] + floor)
    return total


@leaf
def _compute_decay(half_count: int) -> float:
    """Return the decay for which split component j = −h, ..., h has the relative weight exp(−decay j²)."""
    return 0.5 * (min(math.sqrt(3.0) * half_count**_EXTENT_EXPONENT, _MAX_EXTENT) / half_count) ** 2


@leaf
def _compute_moment(half_count: int, power: int) -> float:
    """Return Σ exp(−decay j²) j^`power` over j = −h, ..., h, for a `power` of 0 or 2."""
    decay = _compute_decay(half_count)
    total = 0.0
    for j in range(-half_count, half_count + 1):
        total += math.exp(-decay * j * j) * (j * j if power else 1)
    return total


@leaf
def _compute_variance_ratio(half_count: int, spacing: float) -> float:
    """Return a split component's variance over its parent's, if neighbors lie `spacing` of its sds apart."""
    if not half_count:
        return 1.0
    return 1.0 / (1.0 + spacing**2 * _compute_moment(half_count, 2) / _compute_moment(half_count, 0))


@kernel
def split_batch(
    packed: Floats,
    bounds: Ints,
    expansion: Floats,
    input_dim: int,
    variances: Floats,
    half_counts: Ints,
    spacing: float,
) -> Floats:
    """Return `packed` with component n split into 2·half_counts[n] + 1, and update `bounds`.

    The split components lie `spacing` of their sds apart, and preserve their parent's weight and moments.
    """
    d = get_dimension(packed)
    count = packed.shape[1]
    offsets = np.zeros(count + 1, np.int64)
    ratios = np.empty(count)
    for n in range(count):
        offsets[n + 1] = offsets[n] + 2 * half_counts[n] + 1
        ratios[n] = _compute_variance_ratio(half_counts[n], spacing)
    narrowed = packed.copy()
    axes = np.empty((d, count))
    terms = view(expansion, 0, (len(expansion), expansion.shape[1] // count, count))
    _narrow_components(narrowed, terms, input_dim, variances, ratios, axes)
    out = np.empty((len(packed), offsets[count]))
    for n in range(count):
        half_count = half_counts[n]
        if half_count == 0:
            copy_component(packed, n, out, offsets[n])
            continue
        decay = _compute_decay(half_count)
        log_total = math.log(_compute_moment(half_count, 0))
        for j in range(-half_count, half_count + 1):
            index = offsets[n] + half_count + j
            copy_component(narrowed, n, out, index)
            out[LOG_WEIGHT, index] -= decay * j * j + log_total
            for i in range(d):
                out[MEAN + i, index] += j * spacing * math.sqrt(ratios[n]) * axes[i, n]
    for b in range(len(bounds)):
        bounds[b] = offsets[bounds[b]]
    return out


@inner
def _narrow_components(
    packed: Floats, terms: Floats, input_dim: int, variances: Floats, ratios: Floats, axes: Floats
) -> None:
    """Multiply each component's variance along its split direction u by its entry r of `ratios`, in place.

    That is the Kalman update by √(1 − r) u with the noise variance r, so nothing is subtracted. Where r < 1,
    `axes` (d, N) gets the displacement by one original sd along u. Its other columns are undefined.
    """
    d = get_dimension(packed)
    array = allocate_matrix(d + 2, d + 1)
    direction = allocate_matrix(input_dim, 1)
    products = allocate_matrix(len(terms), input_dim)
    for start in range(0, packed.shape[1], LANE_COUNT):
        ratio = load(ratios, start)
        if count_lanes((ratio > 0.0) & (ratio < 1.0)) == 0:
            continue
        find_split_direction(terms, variances, start, direction, products)
        set_lower_rows(packed, start, array, 1)
        array[d + 1, 0] = ratio
        for i in range(d):
            sd = sqrt(load(packed, (get_entry_row(d, i, i), start)))
            u = direction[i] if i < input_dim else broadcast(0.0)
            array[0, 1 + i] = where(sd > 0.0, sqrt(1.0 - ratio) * u / sd, 0.0)
            displacement = broadcast(0.0)
            for j in range(min(i + 1, input_dim)):
                displacement += array[1 + i, 1 + j] * sqrt(array[d + 1, 1 + j]) * direction[j]
            store(axes, (i, start), displacement)
        eliminate_row(array, 0, 1)
        store_block(array, 1, d, packed, start)
