"""The compiled step, which every compiled loop inlines. It mirrors `inference.Stepper.step`.

It contains only control flow, and calls kernels through the function pointers in `buffer`, whose format the
module `operations` describes. `bounds` is updated in place, and `statistics` is incremented.
"""

import math
from typing import Any

from gmtrack._jit.decorators import inlined, inner
from gmtrack._jit.function_pointers import ARRAY_2D, ARRAY_3D, INT, INT_VECTOR, VECTOR, create_caller
from gmtrack._jit.memory import allocate_ints, load, store, view, view_record
from gmtrack._jit.records import Record
from gmtrack._jit.simd import LANE_COUNT
from gmtrack._kernels.batches import number_components
from gmtrack._kernels.filtering.linearization import call_linearize
from gmtrack._kernels.filtering.operations import (
    HEADER_SIZE,
    LINEARIZATION_SETTINGS_OFFSET,
    LOOP_CONFIG,
    MODEL_HEADER,
    OPERATION,
    OPERATION_SIZE,
    REDUCER_SETTINGS_OFFSET,
    SETTINGS_SIZE,
)
from gmtrack._kernels.filtering.reweighting import REDUCTION_LOSS, UNREDUCED_COUNT, call_reweight
from gmtrack._kernels.layout import MEAN, get_dimension
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.exceptions import FallbackError

TRANSFORM = ARRAY_2D(ARRAY_2D, INT_VECTOR, ARRAY_3D, ARRAY_2D, INT)
INNOVATE = ARRAY_2D(ARRAY_2D, INT_VECTOR, ARRAY_3D, ARRAY_2D, ARRAY_3D, INT)
REDUCE = ARRAY_2D(ARRAY_2D, INT_VECTOR, INT_VECTOR, INT, VECTOR, INT, VECTOR)
SWITCH = ARRAY_2D(VECTOR, INT, ARRAY_2D, INT_VECTOR, ARRAY_2D)
call_transform = create_caller(TRANSFORM)
call_innovate = create_caller(INNOVATE)
_call_reduce = create_caller(REDUCE)
_call_switch = create_caller(SWITCH)

PREDICTION, UPDATE, REDUCTION = range(3)
"""The kinds of entry in a trace."""


@inlined
def apply_step(
    buffer: Floats,
    operations: Ints,
    spans: Ints,
    packed: Floats,
    bounds: Ints,
    statistics: Floats,
    trace: list[Any] | None,
) -> Floats:
    """Return the batch `packed` after one step's predictions, updates and reductions.

    `spans` (2, 2) holds the start and stop indices in `operations` of the predictions, and of the updates.
    A smoother passes a `trace`, which gets (kind, input, output, affine model, noise) for each operation,
    where the output of a prediction is its input after splitting. The last reduction is then omitted.
    """
    config = view_record(buffer, 0, LOOP_CONFIG)
    no_model = view(buffer, 0, (0, 0, 0))
    for stage in range(2):
        for index in range(spans[stage, 0], spans[stage, 1]):
            operation = view_record(operations, index * OPERATION_SIZE, OPERATION)
            header = view_record(buffer, operation.header_offset, MODEL_HEADER)
            # A prediction is not reduced before its first update, unless a nonlinear sensor will split it.
            may_reduce = index > spans[stage, 0] or (stage == 1 and header.linearizer_pointer != 0)
            if trace is not None:
                packed = number_components(packed)
            if may_reduce and packed.shape[1] > config.max_component_count:
                reduced = _reduce_batch(buffer, packed, bounds, config.max_component_count, statistics)
                if trace is not None:
                    trace.append((REDUCTION, packed, reduced, no_model, packed))
                    reduced = number_components(reduced)
                packed = reduced
            if trace is not None:
                packed = _apply_traced(buffer, operation, packed, bounds, statistics, trace)
            elif header.switching_pointer:
                arguments = (buffer, operation.header_offset, packed, bounds, statistics)
                packed = _call_switch(header.switching_pointer, arguments)
            else:
                packed = apply_operation(buffer, operation, packed, bounds, statistics)
    if trace is None:
        for b in range(0, len(bounds) - 1, LANE_COUNT):
            store(statistics, (UNREDUCED_COUNT, b), load(bounds, b + 1) - load(bounds, b))
        if packed.shape[1] > len(bounds) - 1:
            packed = _reduce_batch(buffer, packed, bounds, 0, statistics)
    return packed


@inlined
def _apply_traced(
    buffer: Floats, operation: Record, packed: Floats, bounds: Ints, statistics: Floats, trace: list[Any]
) -> Floats:
    """Return the result of `apply_operation`, and append its entry to `trace`."""
    if view_record(buffer, operation.header_offset, MODEL_HEADER).reweighter_pointer:
        result = apply_operation(buffer, operation, packed, bounds, statistics)
        trace.append((UPDATE, packed, result, view(buffer, 0, (0, 0, 0)), packed))
    else:
        config = view_record(buffer, 0, LOOP_CONFIG)
        parents, affine, noise, _ = linearize_operation(buffer, operation, packed, bounds)
        result = call_transform(config.transform_pointer, (parents, bounds, affine, noise, config.angle_mask))
        trace.append((PREDICTION, packed, parents, affine, noise))
    return result


@inner
def apply_operation(
    buffer: Floats, operation: Record, packed: Floats, bounds: Ints, statistics: Floats
) -> Floats:
    """Return the batch `packed` after one prediction without mode switching, or one update."""
    config = view_record(buffer, 0, LOOP_CONFIG)
    header = view_record(buffer, operation.header_offset, MODEL_HEADER)
    packed, affine, noise, z = linearize_operation(buffer, operation, packed, bounds)
    if not header.reweighter_pointer:
        predicted: Floats = call_transform(
            config.transform_pointer, (packed, bounds, affine, noise, config.angle_mask)
        )
        return predicted
    innovation = call_innovate(config.innovate_pointer, (packed, bounds, affine, noise, z, header.angle_mask))
    association = view(buffer, operation.header_offset, HEADER_SIZE)
    arguments = (packed, bounds, innovation, len(affine), association, config.angle_mask, statistics)
    posterior: Floats = call_reweight(header.reweighter_pointer, arguments)
    return posterior


@inlined
def linearize_operation(
    buffer: Floats, operation: Record, packed: Floats, bounds: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return `packed` after any splitting, and the affine model, noise and z (J, m, B) of `operation`.

    The noise, z and a linear model are views, which must not outlive `buffer`.
    """
    header = view_record(buffer, operation.header_offset, MODEL_HEADER)
    m = header.output_dim
    noise = view(buffer, operation.noise_offset, (MEAN + m + m * m, header.noise_order))
    z = view(buffer, operation.z_offset, (operation.detection_count, m, len(bounds) - 1))
    affine = view(buffer, operation.parameters_offset, (m, get_dimension(packed), 1))
    if header.linearizer_pointer:
        parameters = view(buffer, operation.parameters_offset, header.parameter_count)
        split_target = view(buffer, 0, (1, m, 0)) if header.is_scan else z
        settings = view(buffer, LINEARIZATION_SETTINGS_OFFSET, SETTINGS_SIZE)
        model = (header.values_pointer, header.jacobians_pointer, parameters)
        arguments = (packed, bounds, noise, split_target, header.angle_mask, header.input_dim, settings)
        packed, affine = call_linearize(header.linearizer_pointer, model + arguments)
    max_result_count = packed.shape[1] * noise.shape[1] * (1 + len(z))
    if max_result_count > view_record(buffer, 0, LOOP_CONFIG).max_batch_components:
        raise FallbackError("the operation's result may have more components than max_batch_components")
    return packed, affine, noise, z


@inner
def _reduce_batch(buffer: Floats, packed: Floats, bounds: Ints, threshold: int, statistics: Floats) -> Floats:
    """Return `packed` with those mixtures reduced that have more than `threshold` components."""
    config = view_record(buffer, 0, LOOP_CONFIG)
    if not config.reducer_pointer:
        return packed
    orders = allocate_ints(len(bounds) - 1)
    max_size = 0
    for b in range(len(orders)):
        orders[b] = config.order * (bounds[b + 1] - bounds[b] > threshold)
        max_size = max(max_size, bounds[b + 1] - bounds[b])
    if max_size > config.max_reducer_input:
        raise FallbackError("a mixture has more components than the reducer's kernel accepts")
    losses = view(statistics, REDUCTION_LOSS * len(orders), len(orders))
    settings = view(buffer, REDUCER_SETTINGS_OFFSET, SETTINGS_SIZE)
    arguments = (packed, bounds, orders, config.reducer_pointer, settings, config.loss_pointer, losses)
    reduced: Floats = _call_reduce(config.batch_reducer_pointer, arguments)
    for b in range(len(losses)):
        if math.isnan(losses[b]):
            raise FallbackError("an ill-conditioned mixture must be merged as factors")
    return reduced
