"""A step's statistics: an array with the rows that are named here, and a column for each run."""

import numpy as np

from gmtrack._kernels.filtering.reweighting import (
    LOG_LIKELIHOOD,
    MEASURED_DIM,
    NIS,
    REDUCTION_LOSS,
    STATISTIC_COUNT,
    UNREDUCED_COUNT,
    UPDATE_COUNT,
)
from gmtrack._utils.arrays import Floats

__all__ = ["LOG_LIKELIHOOD", "MEASURED_DIM", "NIS", "REDUCTION_LOSS", "UNREDUCED_COUNT", "UPDATE_COUNT"]


def create_step_statistics(
    log_likelihood: float = 0.0, component_count: int = 0, nis: float = 0.0, measured_dim: int = 0
) -> Floats:
    """Return the statistics (6, 1) of one run's step.

    Args:
        log_likelihood: Of all measurements up to and including the step.
        component_count: Before the step's last reduction.
        nis: The normalized innovations squared, summed over the step's updates.
        measured_dim: The number of coordinates that `nis` is summed over.
    """
    statistics = np.zeros((STATISTIC_COUNT, 1))
    statistics[LOG_LIKELIHOOD, 0] = log_likelihood
    statistics[UNREDUCED_COUNT, 0] = component_count
    statistics[NIS, 0] = nis
    statistics[MEASURED_DIM, 0] = measured_dim
    return statistics


def carry_statistics(previous: Floats) -> Floats:
    """Return the statistics (6, B) that start the step after `previous`: only its log-likelihood remains."""
    statistics = np.zeros(previous.shape)
    statistics[LOG_LIKELIHOOD] = previous[LOG_LIKELIHOOD]
    return statistics
