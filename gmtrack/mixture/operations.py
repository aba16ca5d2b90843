"""Summing, normalizing, regularizing and sorting mixtures. These functions do not check their arguments."""

from collections.abc import Sequence

import numpy as np

from gmtrack._kernels import jitter
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, MODE
from gmtrack._kernels.reduction.ordering import sort_by_weight
from gmtrack._kernels.weights import normalize_weights
from gmtrack._utils.arrays import Floats
from gmtrack.mixture.gaussian import GaussianMixture


def sum_mixtures(mixtures: Sequence[GaussianMixture], weights: Floats | None = None) -> GaussianMixture:
    """Return the unnormalized Σ βᵢ pᵢ for the `mixtures` pᵢ and positive `weights` βᵢ, by default ones."""
    packed = np.concatenate([mixture._packed for mixture in mixtures], axis=1)
    if weights is not None:
        packed[LOG_WEIGHT] += np.log(weights).repeat([len(mixture) for mixture in mixtures])
    return mixtures[0]._with_packed(packed)


def normalize_mixture(mixture: GaussianMixture) -> GaussianMixture:
    """Return a copy of `mixture` whose weights sum to one."""
    packed = mixture._packed.copy()
    normalize_weights(packed)
    return mixture._with_packed(packed)


def regularize_mixture(mixture: GaussianMixture) -> GaussianMixture:
    """Return `mixture` itself or, if a component is singular, a copy with jitter."""
    packed = jitter.regularize_if_singular(mixture._packed)
    return mixture if packed is mixture._packed else mixture._with_packed(packed)


def canonicalize_mixture(mixture: GaussianMixture) -> tuple[tuple[float, ...], GaussianMixture]:
    """Return a sort key that is equal for equal mixtures, and `mixture` by descending weight, without labels.

    The key has rounded weights, since their last digits depend on the order in which they were normalized.
    """
    packed = sort_by_weight(mixture._packed)
    packed[MODE:MEAN] = 0.0
    key = (*np.rint(1e12 * packed[LOG_WEIGHT]).tolist(), *packed[MEAN:].ravel().tolist())
    return key, mixture._with_packed(packed)
