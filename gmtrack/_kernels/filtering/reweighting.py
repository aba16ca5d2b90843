"""From an innovation (see `kalman.innovate`) to the posterior. The kernels differ in the children's weights.

Each takes the prior batch, updates `bounds`, and adds to `statistics`, which has the rows that are named here
and a column for each mixture. It raises an `ImpossibleMeasurementError` if a mixture is left with no weight.
"""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.function_pointers import ARRAY_2D, INT, INT_VECTOR, VECTOR, create_caller
from gmtrack._jit.memory import load, load_or, store, view_record
from gmtrack._jit.records import define_record
from gmtrack._jit.simd import LANE_COUNT, arange_lanes, broadcast, count_lanes, minimum, sum_lanes, where
from gmtrack._kernels.angles import align_batch_angles
from gmtrack._kernels.filtering.kalman import (
    count_measurements,
    get_gain_row,
    get_nis_row,
    get_normalizer_row,
    has_single_components,
)
from gmtrack._kernels.layout import (
    LOG_WEIGHT,
    MEAN,
    copy_columns,
    get_dimension,
    get_entry_row,
    normalize_span,
)
from gmtrack._kernels.linalg.elementary import exp
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.exceptions import ImpossibleMeasurementError, PrecisionLossError

STATISTIC_COUNT = 6
LOG_LIKELIHOOD, NIS, MEASURED_DIM, UPDATE_COUNT, UNREDUCED_COUNT, REDUCTION_LOSS = range(STATISTIC_COUNT)
"""The cumulative log-likelihood; and for this step the summed NIS, the number of coordinates that it is
summed over, the number of updates, the number of components before the last reduction, and the loss."""

ASSOCIATION = define_record(log_missed=float, log_detected=float, squared_gate=float)
"""The settings of `reweight_in_clutter`."""

REWEIGHT = ARRAY_2D(ARRAY_2D, INT_VECTOR, ARRAY_2D, INT, VECTOR, INT, ARRAY_2D)
call_reweight = create_caller(REWEIGHT)

_MAX_NIS = 1e300  # stands for an infinite NIS, whose weight is zero
_MAX_DEVIATIONS = 1e13  # rounding a mean of this many sds can move it by half a percent of one
_MAX_SHRINKAGE = 1e3  # a mean whose magnitude falls by less than this factor loses few digits
_MIN_LOG_WEIGHT = math.log(1e-9)


@kernel
def reweight_by_bayes(
    packed: Floats,
    bounds: Ints,
    innovation: Floats,
    m: int,
    settings: Floats,
    angle_mask: int,
    statistics: Floats,
) -> Floats:
    """Return the posterior by Bayes' rule: a child has the weight w v N(z; ẑ, S) and mean μ + K (z − ẑ).

    `statistics` gets the children's NIS, averaged by posterior weight. Its mean is m if the models are right.
    """
    out = np.empty((len(packed), innovation.shape[1]))
    if not _apply_bayes(packed.shape[1], bounds, innovation, m, statistics, out):
        raise ImpossibleMeasurementError
    if _has_lost_precision(innovation, out):
        raise PrecisionLossError
    if angle_mask:
        align_batch_angles(out, bounds, angle_mask)
    return out


@leaf
def _has_lost_precision(prior: Floats, posterior: Floats) -> bool:
    """Return whether the rounding error of a `prior` mean is significant relative to its `posterior` sd."""
    d = get_dimension(posterior)
    count = 0
    for start in range(0, posterior.shape[1], LANE_COUNT):
        for i in range(d):
            prior_magnitude = abs(load(prior, (MEAN + i, start)))
            has_shrunk = prior_magnitude > _MAX_SHRINKAGE * abs(load(posterior, (MEAN + i, start)))
            if count_lanes(has_shrunk):
                variance = load(posterior, (get_entry_row(d, i, i), start))
                for j in range(i):
                    factor = load(posterior, (get_entry_row(d, i, j), start))
                    variance += factor * factor * load(posterior, (get_entry_row(d, j, j), start))
                is_imprecise = prior_magnitude * prior_magnitude > _MAX_DEVIATIONS**2 * variance
                has_weight = load(posterior, (LOG_WEIGHT, start)) > _MIN_LOG_WEIGHT
                count += count_lanes(has_shrunk & (variance > 0.0) & is_imprecise & has_weight)
    return count > 0


@leaf
def _apply_bayes(
    parent_count: int, bounds: Ints, innovation: Floats, m: int, statistics: Floats, out: Floats
) -> bool:
    """Fill in `out` for a prior of `parent_count` components. Return False if a mixture has no weight."""
    d = get_dimension(out)
    row = get_nis_row(d, m, 0)
    count = innovation.shape[1]
    for start in range(0, count, LANE_COUNT):
        for out_row in range(len(out)):
            store(out, (out_row, start), load(innovation, (out_row, start)))
        log_norm = load(innovation, (get_normalizer_row(d), start))
        log_likelihood = -0.5 * (load(innovation, (row, start)) + log_norm)
        store(out, (LOG_WEIGHT, start), load(innovation, (LOG_WEIGHT, start)) + log_likelihood)
        for i in range(d):
            mean = load(innovation, (MEAN + i, start))
            for a in range(m):
                gain = load(innovation, (get_gain_row(d, m, i, a), start))
                mean += gain * load(innovation, (row + 1 + a, start))
            store(out, (MEAN + i, start), mean)
    for b in range(len(bounds) if count > parent_count else 0):
        bounds[b] *= count // parent_count
    for start in range(0, len(bounds) - 1, LANE_COUNT):
        store(statistics, (MEASURED_DIM, start), load(statistics, (MEASURED_DIM, start)) + m)
        store(statistics, (UPDATE_COUNT, start), load(statistics, (UPDATE_COUNT, start)) + 1.0)
    if has_single_components(bounds):
        return _normalize_singles(out, innovation[row], statistics)
    return _normalize_mixtures(out, bounds, innovation[row], statistics)


@leaf
def _normalize_mixtures(out: Floats, bounds: Ints, nis: Floats, statistics: Floats) -> bool:
    """Normalize each mixture of `out`, and add to `statistics`. Return False if one has no weight."""
    for b in range(len(bounds) - 1):
        log_likelihood = normalize_span(out, bounds[b], bounds[b + 1])
        if not log_likelihood > -math.inf:
            return False
        total = broadcast(0.0)
        for start in range(bounds[b], bounds[b + 1], LANE_COUNT):
            term = exp(load(out, (LOG_WEIGHT, start))) * minimum(load(nis, start), _MAX_NIS)
            total += where(arange_lanes(start) < bounds[b + 1], term, 0.0)
        statistics[LOG_LIKELIHOOD, b] += log_likelihood
        statistics[NIS, b] += sum_lanes(total)
    return True


@leaf
def _normalize_singles(out: Floats, nis: Floats, statistics: Floats) -> bool:
    """Normalize `out` as `_normalize_mixtures` does, for mixtures of one component, which need no sums."""
    for start in range(0, len(nis), LANE_COUNT):
        log_likelihood = load(out, (LOG_WEIGHT, start))
        if count_lanes(log_likelihood > -math.inf) < LANE_COUNT:
            return False
        store(statistics, (LOG_LIKELIHOOD, start), load(statistics, (LOG_LIKELIHOOD, start)) + log_likelihood)
        store(statistics, (NIS, start), load(statistics, (NIS, start)) + minimum(load(nis, start), _MAX_NIS))
        store(out, (LOG_WEIGHT, start), 0.0)
    return True


@kernel
def reweight_in_clutter(
    packed: Floats,
    bounds: Ints,
    innovation: Floats,
    m: int,
    settings: Floats,
    angle_mask: int,
    statistics: Floats,
) -> Floats:
    """Return the posterior for a scan with at most one true detection (Bar-Shalom and Tse, 1975).

    A prior component is retained, with its weight times 1 − P_D P_G. A child is added for each detection
    inside its gate, with the weight w v N(z; ẑ, S) P_D / λ. The log-likelihood is relative to clutter alone.
    """
    d = get_dimension(packed)
    noise_order = innovation.shape[1] // packed.shape[1]
    detection_count = count_measurements(innovation, d, m)
    association = view_record(settings, 0, ASSOCIATION)
    gate = min(association.squared_gate, _MAX_NIS)
    total = packed.shape[1]
    for j in range(detection_count):
        for start in range(0, innovation.shape[1], LANE_COUNT):
            total += count_lanes(load_or(innovation, (get_nis_row(d, m, j), start), math.inf) <= gate)
    out = np.empty((len(packed), total))
    first = 0
    for b in range(len(bounds) - 1):
        last = bounds[b + 1]
        out_index = bounds[b] + last - first
        copy_columns(packed, first, last, out, bounds[b])
        for n in range(bounds[b], out_index):
            out[LOG_WEIGHT, n] += association.log_missed
        for j in range(detection_count):
            row = get_nis_row(d, m, j)
            for n in range(noise_order * first, noise_order * last):
                if innovation[row, n] <= gate:
                    _write_child(innovation, n, m, row, association.log_detected, out, out_index)
                    out_index += 1
        log_likelihood = normalize_span(out, bounds[b], out_index)
        if not log_likelihood > -math.inf:
            raise ImpossibleMeasurementError
        statistics[LOG_LIKELIHOOD, b] += log_likelihood
        statistics[UPDATE_COUNT, b] += 1.0
        bounds[b + 1] = out_index
        first = last
    if angle_mask:
        align_batch_angles(out, bounds, angle_mask)
    return out


@leaf
def _write_child(
    innovation: Floats, n: int, m: int, row: int, log_factor: float, out: Floats, out_index: int
) -> None:
    """Write child `n` to `out_index`, updated by the measurement whose NIS is in `row`."""
    d = get_dimension(out)
    for out_row in range(len(out)):
        out[out_row, out_index] = innovation[out_row, n]
    log_norm = innovation[get_normalizer_row(d), n]
    out[LOG_WEIGHT, out_index] += log_factor - 0.5 * (innovation[row, n] + log_norm)
    for i in range(d):
        for a in range(m):
            out[MEAN + i, out_index] += innovation[get_gain_row(d, m, i, a), n] * innovation[row + 1 + a, n]
