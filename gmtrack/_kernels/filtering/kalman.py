"""The Kalman step in square-root form, for every pair of a batch's component and a noise component.

For a component N(μ, L D Lᵀ), an `affine` model is y = ŷ + H (x − μ) + e with e ~ N(0, Ω). It is either an
*affine stack* (m, 1 + d + m, N), whose columns hold ŷ, H and the lower triangle of Ω for each component, or
one matrix H shaped (m, d, 1), for which ŷ = H μ and Ω = 0. With a noise component N(b, R) and
R + Ω = L_R D_R L_Rᵀ,

    cov [y; x] = W diag(D_R, D) Wᵀ,    W = [L_R  H L; 0  L].

Its factors hold, in turn, the innovation covariance S, the gain, and the posterior covariance (the array
algorithm: Kailath, Sayed and Hassibi, Linear Estimation, chapter 12). Prediction needs only W's upper rows.
An `array` holds W, and in its last row the weights (D_R, D), for the SIMD vector of components that begins at
the index `start`. `noise` is packed as factors too. In a mixture of N components, the *child* of component n
and noise component k has the index k·N + n.

An *innovation* has a column for each child. With S = L_S D_S L_Sᵀ and the gain K, its rows hold the packed
child, then log|2πS|, then K L_S (d, m), and then the NIS and L_S⁻¹ (z − ẑ) of each of J measurements.
"""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_matrix, load, store
from gmtrack._jit.simd import (
    LANE_COUNT,
    SimdMask,
    SimdVector,
    arange_lanes,
    broadcast,
    count_lanes,
    maximum,
    where,
)
from gmtrack._kernels.angles import align_batch_angles
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, MODE, ORIGIN, get_dimension, get_entry_row, store_block
from gmtrack._kernels.linalg.cholesky import (
    TINY_VARIANCE,
    compute_log_normalizer,
    compute_mahalanobis,
    expand_entry,
    factorize,
)
from gmtrack._kernels.linalg.elementary import log, wrap_angle
from gmtrack._kernels.linalg.givens import eliminate_row
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.exceptions import StateOverflowError

_PIVOT_ROUNDING = 1e-28  # (100 ε)²: the error of a pivot of S, over the variances that it is summed from
_MEAN_ROUNDING = 1e-30  # the variance of rounding a number, over its square
_SINGULAR_VARIANCE = 1e-100  # the variance that a likelihood assigns to a singular direction
_MAX_SINGULAR_NIS = 1e8  # from this NIS on, a singular innovation makes a measurement impossible


@leaf
def get_normalizer_row(d: int) -> int:
    """Return an innovation's row of log|2πS|."""
    return MEAN + d + d * d


@leaf
def get_gain_row(d: int, m: int, i: int, a: int) -> int:
    """Return an innovation's row of element (i, a) of K L_S."""
    return get_normalizer_row(d) + 1 + i * m + a


@leaf
def get_nis_row(d: int, m: int, j: int) -> int:
    """Return an innovation's row of the NIS of measurement j. The next m rows hold L_S⁻¹ (z − ẑ)."""
    return get_gain_row(d, m, d, 0) + j * (1 + m)


@leaf
def count_measurements(innovation: Floats, d: int, m: int) -> int:
    """Return the number J of measurements in `innovation`."""
    return (len(innovation) - get_nis_row(d, m, 0)) // (1 + m)


@leaf
def _load_derivative(affine: Floats, is_linear: bool, a: int, i: int, start: int) -> SimdVector:
    """Return element (a, i) of H, from a matrix if `is_linear`, and otherwise from an affine stack."""
    return broadcast(affine[a, i, 0]) if is_linear else load(affine, (a, 1 + i, start))


@leaf
def set_upper_rows(
    packed: Floats, start: int, affine: Floats, noise: Floats, k: int, array: SimdMatrix, z_hat: SimdMatrix
) -> None:
    """Write [L_R  H L] and its weights to `array`, and ẑ = ŷ + b to `z_hat` (m, 1), for noise component k."""
    m = z_hat.rows
    d = array.columns - m
    weight_row = array.rows - 1
    is_linear = affine.shape[1] == d
    for a in range(m):
        for b in range(a + 1):
            array[a, b] = noise[get_entry_row(m, a, b), k]
    if not is_linear:
        for a in range(m - 1, -1, -1):  # in reverse, since an entry of R needs the factors before it
            for b in range(a, -1, -1):
                array[a, b] = expand_entry(array, a, b) + load(affine, (a, 1 + d + b, start))
        factorize(array, z_hat)  # z_hat is scratch space for the precisions, which are not needed
    for a in range(m):
        array[weight_row, a] = array[a, a]
        for j in range(m, m + d):
            array[a, j] = 0.0
        value = broadcast(0.0) if is_linear else load(affine, (a, 0, start))
        for i in range(d):
            if is_linear and affine[a, i, 0] == 0.0:
                continue
            derivative = _load_derivative(affine, is_linear, a, i, start)
            if is_linear:
                value += derivative * load(packed, (MEAN + i, start))
            for j in range(i):
                array[a, m + j] += derivative * load(packed, (get_entry_row(d, i, j), start))
            array[a, m + i] += derivative
        z_hat[a] = value + noise[MEAN + a, k]
    for i in range(d):
        array[weight_row, m + i] = load(packed, (get_entry_row(d, i, i), start))


@leaf
def set_lower_rows(packed: Floats, start: int, array: SimdMatrix, m: int) -> None:
    """Write the rows [0  L] of `packed` below the first m rows of `array`, and their weights D."""
    d = array.columns - m
    for i in range(d):
        for j in range(m + d):
            array[m + i, j] = 0.0
        for j in range(i):
            array[m + i, m + j] = load(packed, (get_entry_row(d, i, j), start))
        array[m + i, m + i] = 1.0
        array[m + d, m + i] = load(packed, (get_entry_row(d, i, i), start))


@leaf
def factorize_joint(
    packed: Floats, start: int, affine: Floats, array: SimdMatrix, precisions: SimdMatrix
) -> SimdMask:
    """Factorize cov [y; x] in `array`, after `set_upper_rows`. Return the lanes in which S is singular.

    `precisions` (m, 1) gets those of S. A coordinate of y that has no noise, and a variance below the
    rounding error, is redundant and gets no gain.
    """
    m = precisions.rows
    d = array.columns - m
    weight_row = m + d
    set_lower_rows(packed, start, array, m)
    for a in range(m):  # `precisions` holds variance floors until the next loop
        is_noiseless = array[weight_row, a] == 0.0
        precisions[a] = 0.0
        if count_lanes(is_noiseless):
            precisions[a] = where(is_noiseless, _compute_variance_floor(packed, start, affine, array, a), 0.0)
    is_singular = broadcast(0.0) > 0.0
    for a in range(m):
        if count_lanes(precisions[a] > 0.0):
            is_redundant = (precisions[a] > 0.0) & (_sum_variance(array, a, m, m + d) <= precisions[a])
            for j in range(m, m + d):
                array[a, j] = where(is_redundant, 0.0, array[a, j])
            is_singular |= is_redundant
        eliminate_row(array, a, m)
        precisions[a] = 1.0 / maximum(precisions[a], array[weight_row, a])
    return is_singular


@leaf
def _sum_variance(array: SimdMatrix, row: int, first_column: int, stop_column: int) -> SimdVector:
    """Return the variance that the columns from `first_column` up to `stop_column` contribute to `row`."""
    total = broadcast(0.0)
    for j in range(first_column, stop_column):
        total += array[row, j] * (array[array.rows - 1, j] * array[row, j])
    return total


@leaf
def _compute_variance_floor(
    packed: Floats, start: int, affine: Floats, array: SimdMatrix, a: int
) -> SimdVector:
    """Return the smallest variance of yₐ that can be distinguished from the rounding error of its inputs."""
    d = get_dimension(packed)
    m = array.columns - d
    floor = TINY_VARIANCE + _PIVOT_ROUNDING * _sum_variance(array, a, 0, a)
    for i in range(d):
        mean = load(packed, (MEAN + i, start))
        derivative = _load_derivative(affine, affine.shape[1] == d, a, i, start)
        variance = _sum_variance(array, m + i, m, m + d)
        floor += derivative * derivative * (_PIVOT_ROUNDING * variance + _MEAN_ROUNDING * mean * mean)
    return floor


@leaf
def _store_weight_and_labels(packed: Floats, start: int, log_weight: float, out: Floats, child: int) -> None:
    """Give the children from the index `child` on their parents' labels, and weights times the noise's."""
    store(out, (LOG_WEIGHT, child), load(packed, (LOG_WEIGHT, start)) + log_weight)
    store(out, (MODE, child), load(packed, (MODE, start)))
    store(out, (ORIGIN, child), load(packed, (ORIGIN, start)))


@kernel
def transform(packed: Floats, bounds: Ints, affine: Floats, noise: Floats, angle_mask: int) -> Floats:
    """Return the batch of y + `noise`, which predicts a state or a measurement, and update `bounds`.

    Each child is N(ŷ + b, H P Hᵀ + Ω + R), and `angle_mask` marks the angles of y. Raise a
    `StateOverflowError` if a result is not finite.
    """
    m = affine.shape[0]
    out = np.empty((MEAN + m + m * m, noise.shape[1] * packed.shape[1]))
    scratch = (allocate_matrix(m + 1, m + get_dimension(packed)), allocate_matrix(m, 1))
    if not _write_predictions(packed, bounds, affine, noise, scratch, out):
        raise StateOverflowError
    if angle_mask:
        align_batch_angles(out, bounds, angle_mask)
    return out


@leaf
def _write_predictions(
    packed: Floats, bounds: Ints, affine: Floats, noise: Floats, scratch: tuple[SimdMatrix, ...], out: Floats
) -> bool:
    """Write the children of `transform` to `out`, and return whether all are finite."""
    array, z_hat = scratch
    m = z_hat.rows
    noise_order = noise.shape[1]
    overflow_count = 0
    # With Gaussian noise each child has its parent's index, so a SIMD vector may span mixtures.
    for b in range(len(bounds) - 1 if noise_order > 1 else 1):
        first = bounds[b]
        count = bounds[b + 1] - first if noise_order > 1 else packed.shape[1]
        for k in range(noise_order):
            for n in range(0, count, LANE_COUNT):
                set_upper_rows(packed, first + n, affine, noise, k, array, z_hat)
                child = noise_order * first + k * count + n
                _store_weight_and_labels(packed, first + n, noise[LOG_WEIGHT, k], out, child)
                for a in range(m):
                    eliminate_row(array, a, m)
                    store(out, (MEAN + a, child), z_hat[a])
                    overflow_count += count_lanes(~(abs(z_hat[a]) + array[m, a] < math.inf))
                store_block(array, 0, m, out, child)
    for b in range(len(bounds) if noise_order > 1 else 0):
        bounds[b] *= noise_order
    return overflow_count == 0


@kernel
def innovate(
    packed: Floats, bounds: Ints, affine: Floats, noise: Floats, z: Floats, angle_mask: int
) -> Floats:
    """Return the innovation: each child's gain, posterior covariance and NIS (z − ẑ)ᵀ S⁻¹ (z − ẑ).

    `z` (J, m, B) holds J measurements for each mixture, padded with NaN, and `angle_mask` marks its angles.
    The children keep their prior weights and means, which `reweighting` then updates.
    """
    d = get_dimension(packed)
    m = affine.shape[0]
    out = np.empty((get_nis_row(d, m, len(z)), noise.shape[1] * packed.shape[1]))
    array = allocate_matrix(m + d + 1, m + d)
    scratch = (array, allocate_matrix(m, 1), allocate_matrix(m, 1), allocate_matrix(m, 1))
    _write_innovation(packed, bounds, affine, noise, z, angle_mask, scratch, out)
    return out


@leaf
def _write_innovation(
    packed: Floats,
    bounds: Ints,
    affine: Floats,
    noise: Floats,
    z: Floats,
    angle_mask: int,
    scratch: tuple[SimdMatrix, ...],
    out: Floats,
) -> None:
    """Write the result of `innovate` to `out`."""
    array, z_hat, precisions, residual = scratch
    m = z_hat.rows
    d = array.columns - m
    noise_order = noise.shape[1]
    batch_size = len(bounds) - 1
    # If each mixture has one child, each lane of a SIMD vector takes one mixture.
    is_gaussian = noise_order == 1 and has_single_components(bounds)
    for b in range(1 if is_gaussian else batch_size):
        first = bounds[b]
        count = batch_size if is_gaussian else bounds[b + 1] - first
        for k in range(noise_order):
            for n in range(0, count, LANE_COUNT):
                start = first + n
                child = noise_order * first + k * count + n
                set_upper_rows(packed, start, affine, noise, k, array, z_hat)
                is_singular = factorize_joint(packed, start, affine, array, precisions)
                _store_weight_and_labels(packed, start, noise[LOG_WEIGHT, k], out, child)
                store_block(array, m, d, out, child)
                log_norm = compute_log_normalizer(precisions)
                for a in range(m if count_lanes(is_singular) else 0):
                    # A singular direction must have one variance for all children, whatever their floors.
                    log_norm += where(array[m + d, a] == 0.0, log(precisions[a] * _SINGULAR_VARIANCE), 0.0)
                store(out, (get_normalizer_row(d), child), log_norm)
                for i in range(d):
                    store(out, (MEAN + i, child), load(packed, (MEAN + i, start)))
                    for a in range(m):
                        store(out, (get_gain_row(d, m, i, a), child), array[m + i, a])
                for j in range(len(z)):
                    for a in range(m):
                        measured = load(z, (j, a, start)) if is_gaussian else broadcast(z[j, a, b])
                        difference = measured - z_hat[a]
                        residual[a] = wrap_angle(difference) if angle_mask >> a & 1 else difference
                    nis = compute_mahalanobis(array, precisions, residual)
                    row = get_nis_row(d, m, j)
                    store(out, (row, child), where(is_singular & (nis >= _MAX_SINGULAR_NIS), math.inf, nis))
                    for a in range(m):
                        store(out, (row + 1 + a, child), residual[a])


@leaf
def has_single_components(bounds: Ints) -> bool:
    """Return whether every mixture of a batch with these `bounds` has exactly one component."""
    mismatch_count = 0
    for start in range(0, len(bounds), LANE_COUNT):
        indices = arange_lanes(start)
        mismatch_count += count_lanes((indices < len(bounds)) & ~(load(bounds, start) == indices))
    return mismatch_count == 0
