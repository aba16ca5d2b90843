"""Regularizing a mixture with a singular component, by adding a small variance to every component."""

import math

import numpy as np

from gmtrack._jit.decorators import inlined, kernel
from gmtrack._jit.memory import allocate_matrix
from gmtrack._jit.simd import LANE_COUNT, count_lanes
from gmtrack._kernels.covariances import factorize_lanes
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, find_max_log_weight, get_dimension, get_entry_row
from gmtrack._utils.arrays import Floats

_RELATIVE_JITTER = 1e-9  # less would be lost in a pivot's rounding error, and more would bias the result
_MEAN_RESOLUTION = 1e-12  # a relative difference between means below this is rounding error
_MIN_JITTER = 1e-100


@kernel
def is_singular(mixture: Floats) -> bool:
    """Return whether any covariance of `mixture` counts as singular, by the test of `factorize_lanes`."""
    d = get_dimension(mixture)
    factors = allocate_matrix(d, d)
    precisions = allocate_matrix(d, 1)
    count = 0
    for start in range(0, mixture.shape[1], LANE_COUNT):
        count += count_lanes(factorize_lanes(mixture, start, factors, precisions))
    return count > 0


@kernel
def compute_jitter(mixture: Floats, use_mean_range: bool) -> Floats:
    """Return the variance (d,) to add along each axis of `mixture`.

    It is 10⁻⁹ of the components' mean variance, and at least the squared rounding error of their means. If
    `use_mean_range`, an axis of zero variance uses the squared range of the means as its variance. Merging
    needs that to rank distances; a test of whether two point masses coincide must not use it.
    """
    d = get_dimension(mixture)
    max_log_weight = find_max_log_weight(mixture, 0, mixture.shape[1])
    jitter = np.empty(d)
    for i in range(d):
        variance = total_weight = 0.0
        low = math.inf
        high = -math.inf
        for n in range(mixture.shape[1]):
            weight = math.exp(mixture[LOG_WEIGHT, n] - max_log_weight)
            variance += weight * mixture[get_entry_row(d, i, i), n]
            total_weight += weight
            low = min(low, mixture[MEAN + i, n])
            high = max(high, mixture[MEAN + i, n])
        scale = (high - low) * (high - low) if use_mean_range and variance == 0.0 else variance / total_weight
        resolution = _MEAN_RESOLUTION * max(abs(low), abs(high))
        jitter[i] = max(_RELATIVE_JITTER * scale, resolution * resolution, _MIN_JITTER)
    return jitter


@inlined
def compute_default_jitter(mixture: Floats) -> Floats:
    """Return the jitter (d,) for reducing `mixture`: `compute_jitter` with `use_mean_range`."""
    return compute_jitter(mixture, True)


@kernel
def add_jitter(mixture: Floats, jitter: Floats) -> Floats:
    """Return a copy of `mixture` with the variances `jitter` (d,) added to every component."""
    out = mixture.copy()
    for i in range(len(jitter)):
        for n in range(mixture.shape[1]):
            out[get_entry_row(len(jitter), i, i), n] += jitter[i]
    return out


@kernel
def regularize_if_singular(mixture: Floats) -> Floats:
    """Return `mixture` itself or, if a component is singular, a copy with the default jitter."""
    return add_jitter(mixture, compute_default_jitter(mixture)) if is_singular(mixture) else mixture


@kernel
def remove_jitter(result: Floats, original: Floats) -> None:
    """Remove the jitter from `result`, in place, along each axis on which `original` is one point mass."""
    d = get_dimension(original)
    for i in range(d):
        is_constant = True
        for n in range(original.shape[1]):
            is_constant &= original[get_entry_row(d, i, i), n] == 0.0
            is_constant &= original[MEAN + i, n] == original[MEAN + i, 0]
        for n in range(result.shape[1] if is_constant else 0):
            result[MEAN + i, n] = original[MEAN + i, 0]
            for j in range(d):
                result[get_entry_row(d, i, j), n] = result[get_entry_row(d, j, i), n] = 0.0
