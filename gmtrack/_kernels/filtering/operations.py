"""How a filter's step is encoded for the compiled loops.

A step's inputs are in one float64 `buffer`. It starts with a `LOOP_CONFIG`, followed by the settings
of the reducer and of the linearization. A model is encoded as a `MODEL_HEADER`, its matrix or parameters, and
its noise as packed factors. An `OPERATION` holds the offsets of one prediction's or update's parts.
"""

from gmtrack._jit.decorators import leaf
from gmtrack._jit.memory import view_record
from gmtrack._jit.records import Record, count_words, define_record
from gmtrack._kernels.layout import MEAN
from gmtrack._utils.arrays import Floats

LOOP_CONFIG = define_record(
    transform_pointer=int,
    innovate_pointer=int,
    batch_reducer_pointer=int,
    reducer_pointer=int,  # 0 for no reduction
    loss_pointer=int,
    order=int,
    max_component_count=int,  # of one mixture, above which it is reduced within a step
    max_reducer_input=int,  # components of one mixture that the reducer's kernel accepts
    max_batch_components=int,
    angle_mask=int,
)
SETTINGS_SIZE = 8
REDUCER_SETTINGS_OFFSET = count_words(LOOP_CONFIG)
LINEARIZATION_SETTINGS_OFFSET = REDUCER_SETTINGS_OFFSET + SETTINGS_SIZE
CONFIG_SIZE = LINEARIZATION_SETTINGS_OFFSET + SETTINGS_SIZE

MODEL_HEADER = define_record(
    # The first three fields are a `reweighting.ASSOCIATION`, so the header serves as a reweighter's settings.
    log_missed=float,
    log_detected=float,
    squared_gate=float,
    is_scan=int,
    reweighter_pointer=int,  # 0 for a motion model
    switching_pointer=int,  # 0 unless the parameters are a switching matrix and each mode's model
    mode_count=int,
    linearizer_pointer=int,  # 0 for a linear model
    values_pointer=int,
    jacobians_pointer=int,
    input_dim=int,
    output_dim=int,
    noise_order=int,
    parameter_count=int,
    angle_mask=int,
)
HEADER_SIZE = count_words(MODEL_HEADER)

OPERATION = define_record(
    header_offset=int, parameters_offset=int, noise_offset=int, z_offset=int, detection_count=int
)
OPERATION_SIZE = count_words(OPERATION)


@leaf
def parse_operation(buffer: Floats, offset: int, operation: Record) -> int:
    """Fill in `operation` for the model at `offset`, and return the offset that follows it.

    A sensor's model is followed by its z, for a batch of one. A scan is preceded by its detection count.
    """
    header = view_record(buffer, offset, MODEL_HEADER)
    m = header.output_dim
    operation.header_offset = offset
    operation.parameters_offset = offset + HEADER_SIZE
    operation.noise_offset = operation.parameters_offset + header.parameter_count
    operation.z_offset = operation.noise_offset + (MEAN + m + m * m) * header.noise_order
    operation.detection_count = header.reweighter_pointer != 0
    if header.is_scan:
        operation.detection_count = int(buffer[operation.z_offset])
        operation.z_offset += 1
    return int(operation.z_offset + operation.detection_count * m)
