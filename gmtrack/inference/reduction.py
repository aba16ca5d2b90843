"""Reducing every mixture of a batch, without merging across motion modes."""

import math

import numpy as np

from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._kernels.filtering.modes import add_mean_over_modes, group_by_mode
from gmtrack._kernels.reduction.batch_reduction import (
    LOSS_FUNCTION,
    REDUCER,
    has_ill_conditioned,
    reduce_batch,
)
from gmtrack._kernels.reduction.loss import compute_loss_bound
from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.inference.ill_conditioned import merge_as_factors, restore_original_factors
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.reducers import CTD, FixedOrder, Reducer, Runnalls
from gmtrack.reducers.base import CompiledReducer, apply_reducer

DEFAULT_REDUCER = CTD(8)
"""The default value of a filter's `reducer`, which `resolve_default_reducer` recognizes by identity."""
_MAX_DEFAULT_ORDER = 512  # a step at this order takes milliseconds


def resolve_default_reducer(prior: GaussianMixture, reducer: Reducer | None) -> Reducer | None:
    """Return `reducer`, or replace `DEFAULT_REDUCER` with a CTD reducer sized for `prior`.

    The order is 8 if `prior` has at most 8 components, and otherwise `min(2 * len(prior), 512)`. That lets
    each component be split once: the arcs of a ring prior are too long to fit a second range.
    """
    if reducer is not DEFAULT_REDUCER or len(prior) <= DEFAULT_REDUCER.order:
        return reducer
    return CTD(min(2 * len(prior), _MAX_DEFAULT_ORDER))


def get_compiled_reducer(reducer: Reducer | None) -> CompiledReducer | None:
    """Return the kernel and settings of `reducer`, or None if it has no single kernel."""
    return reducer._get_compiled() if isinstance(reducer, FixedOrder) else None


def get_loss_pointer(compiled: CompiledReducer) -> int:
    """Return the pointer to the kernel that bounds the loss of `compiled`; 0 if it computes its own."""
    return 0 if compiled.merges else get_function_pointer(compute_loss_bound, LOSS_FUNCTION)


def reduce_mixtures(
    batch: MixtureBatch,
    reducer: Reducer,
    mode_count: int = 1,
    mask: Bools | None = None,
    losses: Floats | None = None,
) -> MixtureBatch:
    """Return `batch` with `reducer` applied to each mixture, which keeps its mass.

    Args:
        batch: B mixtures.
        reducer: Its order is the total over the modes. The order of a plain function is the number of
            components that it leaves of the entire mixture.
        mode_count: The number of motion modes, each of which is reduced alone.
        mask: (B,) the mixtures to reduce; by default all.
        losses: (B,) gets a bound on KL(mixture ‖ reduced mixture) added to it.
    """
    if batch.component_count == 1 and get_compiled_reducer(reducer):  # a kernel would return it unchanged
        return batch
    losses = np.zeros(len(batch)) if losses is None else losses
    if mode_count == 1 or isinstance(reducer, FixedOrder):
        orders = np.array([getattr(reducer, "order", 1)] * len(batch))
    else:
        orders = np.array([len(apply_reducer(reducer, mixture)) for mixture in batch.normalize_mixtures()[0]])
    if mask is not None:
        orders *= mask
    if mode_count == 1:
        return _reduce_to_orders(batch, reducer, orders, losses)
    groups, group_orders = _group_by_mode(batch, orders, mode_count)
    group_losses = np.zeros(len(groups))
    if not isinstance(reducer, FixedOrder):
        groups = _reduce_to_orders(groups, reducer, group_orders, group_losses)
        reducer = Runnalls(1)  # merges what the function left above each mode's order
    groups = _reduce_to_orders(groups, reducer, group_orders, group_losses)
    add_mean_over_modes(groups._packed, groups._bounds, group_losses, losses)
    return groups.join_groups(mode_count)


def _group_by_mode(batch: MixtureBatch, orders: Ints, mode_count: int) -> tuple[MixtureBatch, Ints]:
    """Return a mixture for each mode of each mixture of `batch`, and its part of that mixture's order."""
    bounds = np.empty(len(batch) * mode_count + 1, np.int64)
    group_orders = np.empty(len(batch) * mode_count, np.int64)
    packed = group_by_mode(batch._packed, batch._bounds, orders, bounds, group_orders)
    return batch.with_arrays(packed, bounds), group_orders


def _reduce_to_orders(batch: MixtureBatch, reducer: Reducer, orders: Ints, losses: Floats) -> MixtureBatch:
    """Reduce each mixture of `batch` to its entry in `orders` (B,), where 0 leaves it unchanged."""
    compiled = get_compiled_reducer(reducer)
    reduced = batch
    if compiled is not None and (
        batch.component_count <= compiled.max_component_count
        or batch.sizes.max() <= compiled.max_component_count
    ):
        bounds = batch._bounds.copy()
        kernel_losses = np.zeros(len(orders))
        reducer_pointer = get_function_pointer(compiled.kernel, REDUCER)
        method = reducer_pointer, compiled.settings, get_loss_pointer(compiled)
        packed = reduce_batch(batch._packed, bounds, orders, *method, kernel_losses)
        reduced = batch.with_arrays(packed, bounds)
        if not math.isnan(kernel_losses.sum()):
            losses += kernel_losses
            return reduced
        orders = orders * np.isnan(kernel_losses)  # NaN marks the ill-conditioned, which the kernel skipped
        losses += np.nan_to_num(kernel_losses)
    densities, log_masses = batch.normalize_mixtures()
    replacements = {}
    for index in np.flatnonzero(orders * (log_masses > -np.inf)).tolist():
        sized_reducer = reducer
        if isinstance(reducer, FixedOrder) and reducer.order != orders[index]:
            sized_reducer = reducer.with_order(orders[index])
        if result := _reduce_in_python(densities, index, sized_reducer):
            replacements[index] = result[0]
            losses[index] += result[1]
    if not replacements:
        return reduced
    indices = np.array(list(replacements))
    mixtures = MixtureBatch.concatenate(list(replacements.values())).scale_weights(log_masses[indices])
    return reduced.replace_mixtures(indices, mixtures.assign_modes(batch.modes[batch._bounds[indices]]))


def _reduce_in_python(
    densities: MixtureBatch, index: int, reducer: Reducer
) -> tuple[MixtureBatch, float] | None:
    """Return `densities[index]` reduced, as a batch of one, and its loss; None if it is unchanged."""
    density = densities[index]
    reduced = apply_reducer(reducer, density)
    if reduced._packed is density._packed:
        return None
    result = MixtureBatch.from_mixtures([reduced])
    if has_ill_conditioned(result._packed, 0, reduced._packed):
        compiled = get_compiled_reducer(reducer)
        if compiled is not None and compiled.merges:
            return merge_as_factors(densities[index : index + 1], reducer)
        result = restore_original_factors(densities[index : index + 1], reduced)
    return result, compute_loss_bound(density._packed, reduced._packed)
