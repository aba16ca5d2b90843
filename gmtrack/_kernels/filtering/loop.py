"""The compiled entry points for one step and for an entire log. Both inline `step.apply_step`."""

from typing import NamedTuple

import numpy as np

from gmtrack._jit.decorators import kernel
from gmtrack._jit.memory import allocate_ints, borrow, load, store, view, view_record
from gmtrack._jit.simd import LANE_COUNT
from gmtrack._kernels.batches import take_leading
from gmtrack._kernels.filtering.operations import CONFIG_SIZE, OPERATION, OPERATION_SIZE, parse_operation
from gmtrack._kernels.filtering.reweighting import LOG_LIKELIHOOD, STATISTIC_COUNT
from gmtrack._kernels.filtering.step import apply_step
from gmtrack._kernels.layout import copy_columns
from gmtrack._utils.arrays import Floats, Ints


class Program(NamedTuple):
    """The operations of T steps."""

    buffer: Floats
    operations: Ints
    """(O, OPERATION_SIZE): the predictions for each distinct dt, and then the updates."""
    spans: Ints
    """(T, 2, 2): each step's start and stop indices in `operations`, of its predictions and its updates."""


@kernel
def run_single_step(
    buffer: Floats, prediction_count: int, update_count: int, packed: Floats, bounds: Ints, statistics: Floats
) -> Floats:
    """Return the batch of one mixture, `packed`, after one step.

    In `buffer`, the configuration is followed by `prediction_count` motion models, and then by `update_count`
    sensor models, each with its z.
    """
    buffer = borrow(buffer)
    operations = allocate_ints((prediction_count + update_count, OPERATION_SIZE))
    offset = CONFIG_SIZE
    for index in range(len(operations)):
        offset = parse_operation(buffer, offset, view_record(operations, index * OPERATION_SIZE, OPERATION))
    spans = allocate_ints((2, 2))
    spans[0, 0] = 0
    spans[0, 1] = spans[1, 0] = prediction_count
    spans[1, 1] = len(operations)
    return apply_step(buffer, operations, spans, packed, bounds, statistics, None)


@kernel
def run_steps(
    program: Program,
    first_step: int,
    packed: Floats,
    bounds: Ints,
    statistics: Floats,
    out_bounds: Ints,
    capacity: int,
) -> Floats:
    """Run the steps from `first_step` on, and return their beliefs as one batch, with B mixtures per step.

    Args:
        program: The encoded log.
        first_step: The index of the first step to run.
        packed: The batch of B beliefs before that step.
        bounds: Its bounds, which are updated.
        statistics: (1 + S, 6, B). Entry 0 precedes the first step. The others must be zero, and are set.
        out_bounds: (S·B + 1,) is filled in, up to the last step that was run.
        capacity: The loop stops early once its result has this many components.
    """
    batch_size = len(bounds) - 1
    buffer = borrow(program.buffer)
    operations = borrow(program.operations)
    bounds = borrow(bounds)
    expected_steps = min(len(statistics) - 1, (capacity - 1) // packed.shape[1] + 1)
    out = np.empty((len(packed), expected_steps * packed.shape[1]))
    out_count = out_bounds[0] = 0
    for step in range(len(statistics) - 1):
        offset = (step + 1) * STATISTIC_COUNT * batch_size
        step_statistics = view(statistics, offset, (STATISTIC_COUNT, batch_size))
        for b in range(0, batch_size, LANE_COUNT):
            store(step_statistics, (LOG_LIKELIHOOD, b), load(statistics, (step, LOG_LIKELIHOOD, b)))
        spans = view(program.spans, 4 * (first_step + step), (2, 2))
        packed = apply_step(buffer, operations, spans, packed, bounds, step_statistics, None)
        if out_count + packed.shape[1] > out.shape[1]:
            resized = np.empty((len(out), min(capacity, 2 * out_count) + packed.shape[1]))
            copy_columns(out, 0, out_count, resized, 0)
            out = resized
        copy_columns(packed, 0, packed.shape[1], out, out_count)
        for b in range(batch_size):
            out_bounds[np.uint64(step * batch_size + b + 1)] = out_count + bounds[np.uint64(b + 1)]
        out_count += packed.shape[1]
        if out_count >= capacity:
            break
    return take_leading(out, out_count)
