"""A prediction with mode switching, which the compiled step calls through a function pointer."""

from gmtrack._jit.decorators import kernel
from gmtrack._jit.memory import allocate_ints, view, view_record
from gmtrack._kernels.angles import align_batch_angles
from gmtrack._kernels.batches import add_batches
from gmtrack._kernels.filtering.modes import switch_to_mode
from gmtrack._kernels.filtering.operations import (
    HEADER_SIZE,
    LOOP_CONFIG,
    MODEL_HEADER,
    OPERATION,
    OPERATION_SIZE,
    parse_operation,
)
from gmtrack._kernels.filtering.step import apply_operation
from gmtrack._utils.arrays import Floats, Ints


@kernel
def predict_switching(
    buffer: Floats, offset: int, packed: Floats, bounds: Ints, statistics: Floats
) -> Floats:
    """Return the prediction of the batch `packed` by the switching model at `offset` in `buffer`.

    The model's parameters are the switching probabilities (K, K), and then each mode's encoded model.
    """
    mode_count = view_record(buffer, offset, MODEL_HEADER).mode_count
    probabilities = view(buffer, offset + HEADER_SIZE, (mode_count, mode_count))
    offset += HEADER_SIZE + probabilities.size
    operation = view_record(allocate_ints(OPERATION_SIZE), 0, OPERATION)  # on the stack, so never freed early
    prior_bounds = bounds.copy()
    bounds[:] = 0
    predicted = packed[:, :0].copy()
    for mode in range(mode_count):
        offset = parse_operation(buffer, offset, operation)
        mode_bounds = prior_bounds.copy()
        in_mode = switch_to_mode(packed, mode_bounds, probabilities, mode)
        if in_mode.shape[1]:
            in_mode = apply_operation(buffer, operation, in_mode, mode_bounds, statistics)
            predicted = add_batches(predicted, bounds, in_mode, mode_bounds)
    angle_mask = view_record(buffer, 0, LOOP_CONFIG).angle_mask
    if angle_mask:
        align_batch_angles(predicted, bounds, angle_mask)
    return predicted
