"""The smoother's backward pass over a `Program`. It contains only control flow.

The forward pass stores only each step's last belief, so each step is recomputed just before it is reversed.
"""

import numpy as np

from gmtrack._jit.decorators import inlined, kernel
from gmtrack._jit.memory import allocate_ints, borrow, view, view_record
from gmtrack._kernels.batches import number_components
from gmtrack._kernels.filtering.loop import Program
from gmtrack._kernels.filtering.operations import LOOP_CONFIG
from gmtrack._kernels.filtering.reduction_backward import smooth_through_reduction
from gmtrack._kernels.filtering.reweighting import STATISTIC_COUNT
from gmtrack._kernels.filtering.smoothing import (
    merge_by_origin,
    smooth_through_prediction,
    smooth_through_update,
)
from gmtrack._kernels.filtering.step import PREDICTION, REDUCTION, UPDATE, apply_step
from gmtrack._kernels.layout import copy_component, extract_columns
from gmtrack._utils.arrays import Floats, Ints


@kernel
def run_backward_pass(
    program: Program,
    first_step: int,
    initial: Floats,
    filtered: Floats,
    bounds: Ints,
    smoothed: Floats,
    out_bounds: Ints,
) -> tuple[Floats, Floats]:
    """Smooth the S steps from `first_step` on, of one run without mode switching.

    Args:
        program: The encoded log.
        first_step: The index of the earliest step.
        initial: The filtered belief before that step.
        filtered: The batch of the S filtered beliefs.
        bounds: Its bounds (S + 1,).
        smoothed: The smoothed components at the last step, each with its origin in that filtered belief.
        out_bounds: (S + 1,) is filled in with the bounds of the result.

    Returns:
        The batch of S smoothed beliefs, and the smoothed components whose origins are in `initial`.
    """
    config = view_record(program.buffer, 0, LOOP_CONFIG)
    is_merging = config.reducer_pointer != 0
    step_count = len(bounds) - 1
    out = np.empty((len(smoothed), filtered.shape[1] if is_merging else step_count * smoothed.shape[1]))
    out_bounds[step_count] = out.shape[1]
    after = extract_columns(filtered, bounds[step_count - 1], bounds[step_count])
    for step in range(step_count - 1, -1, -1):
        smoothed = merge_by_origin(smoothed, allocate_ints(2), config.angle_mask, is_merging)
        out_bounds[step] = out_bounds[step + 1] - smoothed.shape[1]
        for n in range(smoothed.shape[1]):
            copy_component(smoothed, n, out, out_bounds[step] + n)
        if first_step + step:
            before = extract_columns(filtered, bounds[step - 1], bounds[step]) if step else initial
            smoothed = _smooth_through_step(program, first_step + step, before, after, smoothed)
            after = before
    unused_count = out_bounds[0]
    for step in range(step_count + 1):
        out_bounds[step] -= unused_count
    return out[:, unused_count:].copy(), smoothed


@inlined
def _smooth_through_step(
    program: Program, step: int, before: Floats, after: Floats, smoothed: Floats
) -> Floats:
    """Move the `smoothed` components from the filtered belief `after` a step to the one `before` it."""
    buffer = borrow(program.buffer)
    angle_mask = view_record(buffer, 0, LOOP_CONFIG).angle_mask
    bounds = allocate_ints(2)
    bounds[0] = 0
    bounds[1] = before.shape[1]
    no_model = view(buffer, 0, (0, 0, 0))
    trace = [(REDUCTION, before, before, no_model, before)]  # an empty reduction gives the list its type
    spans = view(program.spans, 4 * step, (2, 2))
    statistics = np.zeros((STATISTIC_COUNT, 1))
    unreduced = apply_step(buffer, program.operations, spans, before, bounds, statistics, trace)
    trace.append((REDUCTION, number_components(unreduced), after, no_model, after))
    while len(trace):
        kind, source, result, affine, noise = trace.pop()
        if kind == UPDATE:
            smoothed = smooth_through_update(result, smoothed)
        elif kind == PREDICTION:
            earlier = np.empty(smoothed.shape)
            smooth_through_prediction(smoothed, 0, source, result, affine, noise, angle_mask, earlier)
            smoothed = earlier
        elif result.shape[1] != source.shape[1]:
            smoothed = smooth_through_reduction(source, result, angle_mask, smoothed)
    return smoothed
