"""The smoother's backward steps through an update and a prediction.

`smoothed` holds the *smoothed components* as packed factors. The *origin* of each is the index of the forward
component that it belongs to. Every backward step moves origins from an operation's output to its input.
"""

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_ints, allocate_matrix, load, store, view
from gmtrack._jit.simd import LANE_COUNT, SimdVector, broadcast
from gmtrack._kernels.angles import align_batch_angles
from gmtrack._kernels.filtering.kalman import factorize_joint, set_upper_rows
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    MODE,
    ORIGIN,
    copy_component,
    get_entry_row,
    normalize_span,
    store_block,
)
from gmtrack._kernels.linalg.cholesky import compute_mahalanobis
from gmtrack._kernels.linalg.elementary import wrap_angle
from gmtrack._kernels.linalg.givens import eliminate_row
from gmtrack._kernels.reduction.factors import merge_factors
from gmtrack._kernels.weights import remove_zero_weights, select_components
from gmtrack._utils.arrays import Floats, Ints


@kernel
def smooth_through_update(posterior: Floats, smoothed: Floats) -> Floats:
    """Return a copy of `smoothed` in which each origin n is replaced with `posterior[ORIGIN, n]`."""
    out = smoothed.copy()
    for n in range(out.shape[1]):
        out[ORIGIN, n] = posterior[ORIGIN, int(smoothed[ORIGIN, n])]
    return out


@inner
def merge_equal_origins(smoothed: Floats) -> Floats:
    """Return `smoothed` without zero weights, and with the components of each origin merged into one."""
    smoothed = remove_zero_weights(smoothed)
    origin_count = 0
    for n in range(smoothed.shape[1]):
        origin_count = max(origin_count, int(smoothed[ORIGIN, n]) + 1)
    origin_labels = allocate_ints(origin_count)
    labels = allocate_ints(smoothed.shape[1])
    origin_labels[:] = -1
    label_count = 0
    for n in range(len(labels)):
        origin = int(smoothed[ORIGIN, n])
        if origin_labels[origin] < 0:
            origin_labels[origin] = label_count
            label_count += 1
        labels[n] = origin_labels[origin]
    return smoothed if label_count == len(labels) else merge_factors(smoothed, labels, label_count)


@kernel
def merge_by_origin(smoothed: Floats, bounds: Ints, angle_mask: int, is_merging: bool) -> Floats:
    """Return `smoothed` as a normalized batch of one, with one component per origin if `is_merging`.

    `bounds` (2,) is filled in, and may be uninitialized.
    """
    out = smoothed.copy()
    bounds[0] = 0
    bounds[1] = out.shape[1]
    normalize_span(out, 0, bounds[1])
    align_batch_angles(out, bounds, angle_mask)
    if is_merging:
        out = merge_equal_origins(out)
    bounds[1] = out.shape[1]
    return out


@kernel
def smooth_through_prediction(
    smoothed: Floats,
    first_child: int,
    before: Floats,
    parents: Floats,
    affine: Floats,
    noise: Floats,
    angle_mask: int,
    out: Floats,
) -> None:
    """Apply the Rauch-Tung-Striebel step to the `smoothed` components that belong to children of `parents`.

    Those children, under `affine` and `noise`, are numbered from `first_child` on. `parents` is the belief
    `before` after mode switching and splitting. For a parent N(μ, P), its child N(μ′, P′) and a smoothed
    component N(μˢ, Pˢ), with the gain G = P Fᵀ P′⁻¹, that component's column in `out` gets

        N(μ + G (μˢ − μ′),  (P − G P′ Gᵀ) + G Pˢ Gᵀ).

    The first term is the Kalman update by the next state, so no covariance is subtracted from another.
    The other columns of `out` are not written.
    """
    d = len(affine)
    parent_count = parents.shape[1]
    indices = allocate_ints(smoothed.shape[1])
    parent_indices = allocate_ints(smoothed.shape[1])
    for k in range(noise.shape[1]):
        count = 0
        for n in range(smoothed.shape[1]):
            indices[count] = n
            parent_indices[count] = int(smoothed[ORIGIN, n]) - first_child - k * parent_count
            count += 0 <= parent_indices[count] < parent_count
        if count == 0:
            continue
        states = select_components(parents, parent_indices[:count])
        successors = select_components(smoothed, indices[:count])
        selected_affine = affine
        if affine.shape[1] > d:
            flat_affine = view(affine, 0, (d * affine.shape[1], parent_count))
            columns = select_components(flat_affine, parent_indices[:count])
            selected_affine = columns.reshape((d, affine.shape[1], count))
        _apply_rts_step(states, selected_affine, noise, k, successors, angle_mask)
        for n in range(count):
            copy_component(states, n, out, indices[n])
            out[MODE, indices[n]] = before[MODE, int(states[ORIGIN, n])]  # the mode before switching


@inner
def _apply_rts_step(
    states: Floats, affine: Floats, noise: Floats, k: int, successors: Floats, angle_mask: int
) -> None:
    """Smooth the filtered `states` in place, given their smoothed `successors` under noise component k."""
    d = len(affine)
    array = allocate_matrix(2 * d + 1, 2 * d)
    combined = allocate_matrix(d + 1, 2 * d)
    predicted = allocate_matrix(d, 1)
    precisions = allocate_matrix(d, 1)
    column = allocate_matrix(d, 1)
    for start in range(0, states.shape[1], LANE_COUNT):
        set_upper_rows(states, start, affine, noise, k, array, predicted)
        factorize_joint(states, start, affine, array, precisions)
        # The array now holds L′, below it G L′, and beside that the factors of P − G P′ Gᵀ.
        for a in range(d):
            change = load(successors, (MEAN + a, start)) - predicted[a]
            column[a] = wrap_angle(change) if angle_mask >> a & 1 else change
        compute_mahalanobis(array, precisions, column)
        for i in range(d):
            store(states, (MEAN + i, start), load(states, (MEAN + i, start)) + _apply_gain(array, column, i))
        for j in range(d):  # [L_cond  G Lˢ]
            for a in range(d):
                column[a] = broadcast(1.0) if a == j else load(successors, (get_entry_row(d, a, j), start))
            compute_mahalanobis(array, precisions, column)
            for i in range(d):
                combined[i, j] = array[d + i, d + j]
                combined[i, d + j] = _apply_gain(array, column, i)
            combined[d, j] = array[2 * d, d + j]
            combined[d, d + j] = load(successors, (get_entry_row(d, j, j), start))
        for j in range(d):
            eliminate_row(combined, j, d)
        store_block(combined, 0, d, states, start)
        store(states, (LOG_WEIGHT, start), load(successors, (LOG_WEIGHT, start)))


@leaf
def _apply_gain(array: SimdMatrix, whitened: SimdMatrix, i: int) -> SimdVector:
    """Return entry i of G v = (G L′) L′⁻¹ v, where `whitened` is L′⁻¹ v."""
    d = whitened.rows
    value = broadcast(0.0)
    for a in range(d):
        value += array[d + i, a] * whitened[a]
    return value
