"""Each reading's own update of the prediction, of which only its likelihood and its `lines` are kept."""

import math

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints, borrow, view, view_record
from gmtrack._kernels.filtering import reweighting
from gmtrack._kernels.filtering.kalman import count_measurements, get_nis_row, get_normalizer_row
from gmtrack._kernels.filtering.operations import (
    CONFIG_SIZE,
    HEADER_SIZE,
    LOOP_CONFIG,
    MODEL_HEADER,
    OPERATION,
    OPERATION_SIZE,
    parse_operation,
)
from gmtrack._kernels.filtering.reweighting import call_reweight
from gmtrack._kernels.filtering.step import call_innovate, linearize_operation
from gmtrack._kernels.fusion.averaging import call_average
from gmtrack._kernels.fusion.lines import INFORMS, LOG_LIKELIHOOD, write_lines
from gmtrack._kernels.layout import LOG_WEIGHT
from gmtrack._utils.arrays import Floats, Ints


@kernel
def update_each(
    tape: Floats, packed: Floats, averager: int, point: Floats, statistics: Floats, lines: Floats
) -> None:
    """Fill `lines`, which hold zeros, from a buffer of readings. Each is followed by its `notes`."""
    tape = borrow(tape)
    operation_words = allocate_ints(OPERATION_SIZE)
    operation = view_record(operation_words, 0, OPERATION)
    bounds = allocate_ints(2)
    place = CONFIG_SIZE
    first = 0
    while place < len(tape):
        place = parse_operation(tape, place, operation)
        bounds[0] = 0
        bounds[1] = packed.shape[1]
        prior, affine, noise, z = linearize_operation(tape, operation, borrow(packed), bounds)
        record = view(tape, operation.header_offset, HEADER_SIZE)
        notes = view(tape, place, 1 + len(affine) + noise.size)
        own = view(lines, first * lines.shape[1], (len(affine), lines.shape[1]))
        update_alone(tape, record, notes, prior, bounds, affine, noise, z, averager, point, statistics, own)
        place += len(notes)
        first += len(affine)


@kernel
def update_alone(
    head: Floats,
    record: Floats,
    notes: Floats,
    packed: Floats,
    bounds: Ints,
    affine: Floats,
    noise: Floats,
    z: Floats,
    averager: int,
    point: Floats,
    statistics: Floats,
    lines: Floats,
) -> None:
    """Fill one reading's `lines`, about the `point` (d,), and add its log-likelihood and NIS to `statistics`.

    `head` and `record` are as in `filtering.operations`. `notes` are the sensor's place, its m rows and its
    packed noise.
    """
    m = len(affine)
    config = view_record(head, 0, LOOP_CONFIG)
    header = view_record(record, 0, MODEL_HEADER)
    angles = header.angle_mask
    so_far = statistics[reweighting.LOG_LIKELIHOOD, 0]
    statistics[reweighting.LOG_LIKELIHOOD, 0] = 0.0
    children = call_innovate(config.innovate_pointer, (packed, bounds, affine, noise, z, angles))
    call_reweight(header.reweighter_pointer, (packed, bounds, children, m, record, 0, statistics))
    log_likelihood = statistics[reweighting.LOG_LIKELIHOOD, 0]
    statistics[reweighting.LOG_LIKELIHOOD, 0] += so_far
    j = 0
    if header.is_scan:
        j = _likely_detection(children, len(point), m, header.log_detected - log_likelihood)
    target = allocate_floats(m)
    for a in range(m):
        target[a] = z[j, a, 0] if j >= 0 else math.nan
        lines[a, LOG_LIKELIHOOD] = log_likelihood
        lines[a, INFORMS] = not header.is_scan or bounds[1] > packed.shape[1]
    if affine.shape[1] != len(point):
        affine = call_average(averager, (packed, affine, angles, config.angle_mask, point))
    write_lines(lines, notes, affine, view(notes, 1 + m, noise.shape), target, angles, point)


@leaf
def _likely_detection(children: Floats, d: int, m: int, log_factor: float) -> int:
    """The detection that is more probably the target's than not, or −1."""
    for j in range(count_measurements(children, d, m)):
        chance = 0.0
        for n in range(children.shape[1]):
            log_likelihood = -0.5 * (children[get_nis_row(d, m, j), n] + children[get_normalizer_row(d), n])
            chance += math.exp(min(children[LOG_WEIGHT, n] + log_likelihood + log_factor, 0.0))
        if chance > 0.5:
            return j
    return -1
