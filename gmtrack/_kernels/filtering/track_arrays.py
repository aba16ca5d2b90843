"""Writing a chunk of steps into the arrays of tracks."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel
from gmtrack._jit.memory import view
from gmtrack._kernels.filtering.reweighting import (
    LOG_LIKELIHOOD,
    MEASURED_DIM,
    NIS,
    REDUCTION_LOSS,
    UNREDUCED_COUNT,
)
from gmtrack._kernels.layout import MEAN
from gmtrack._utils.arrays import Floats, Ints


@kernel
def write_chunk(
    chunk_times: Floats,
    collapsed: Floats,
    bounds: Ints,
    statistics: Floats,
    first_step: int,
    means: Floats,
    covariances: Floats,
    times: Floats,
    log_likelihoods: Floats,
    nis: Floats,
    reduction_loss: Floats,
    components_before: Ints,
    components_after: Ints,
) -> None:
    """Fill in the last eight arrays, (B, T, ...), for the S `chunk_times` from the index `first_step` on.

    `collapsed` has one component for each of the chunk's S·B beliefs, `bounds` are those of the beliefs, and
    `statistics` has the shape (S, 6, B).
    """
    run_count, step_count, d = means.shape
    for b in range(run_count):
        for s in range(len(chunk_times)):
            batch_index = np.uint64(s * run_count + b)
            t = np.uint64(first_step + s)
            flat_index = b * step_count + first_step + s
            mean = view(means, flat_index * d, d)
            covariance = view(covariances, flat_index * d * d, d * d)
            for i in range(d):
                mean[i] = collapsed[np.uint64(MEAN + i), batch_index]
            for k in range(d * d):
                covariance[k] = collapsed[np.uint64(MEAN + d + k), batch_index]
            measured_dim = statistics[s, MEASURED_DIM, b]
            times[b, t] = chunk_times[s]
            log_likelihoods[b, t] = statistics[s, LOG_LIKELIHOOD, b]
            nis[b, t] = statistics[s, NIS, b] / measured_dim if measured_dim else math.nan
            reduction_loss[b, t] = statistics[s, REDUCTION_LOSS, b]
            components_before[b, t] = statistics[s, UNREDUCED_COUNT, b]
            components_after[b, t] = bounds[s * run_count + b + 1] - bounds[batch_index]
