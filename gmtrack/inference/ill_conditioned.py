"""Reducing a belief whose covariances would lose a narrow, oblique direction to rounding.

That happens after a long interval, or from a diffuse prior. Reducers work on covariances, so here they only
choose the clusters, and the factors are merged separately.
"""

import numpy as np
lazy from scipy.linalg import solve_triangular

from gmtrack._kernels.reduction.factors import merge_factors
from gmtrack._kernels.reduction.loss import assign_by_kl, compute_loss_bound
from gmtrack._utils.arrays import Ints
from gmtrack.inference.linearization import Linearized
from gmtrack.inference.prediction import predict
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.reducers import Reducer

# A pivot between these fractions of its axis's variance exceeds rounding error, yet is lost in a covariance.
_MIN_LOST_PIVOT = 1e-26
_MAX_LOST_PIVOT = 1e-13


def merge_as_factors(belief: MixtureBatch, reducer: Reducer) -> tuple[MixtureBatch, float]:
    """Return the normalized batch of one `belief` reduced by a moment-matching `reducer`, and the loss.

    The reducer finds the clusters in coordinates in which the entire belief is uncorrelated.
    """
    d = belief.dim
    (total_factors,) = _merge_by_label(belief, np.zeros(belief.component_count, np.int64)).factors
    shear = np.ascontiguousarray(solve_triangular(total_factors, np.eye(d), lower=True, unit_diagonal=True))
    no_noise = GaussianMixture.gaussian(np.zeros(d), 0.0)
    (sheared,) = predict(Linearized(belief, shear[:, :, None]), no_noise)
    centers = reducer(sheared)
    labels = np.empty(len(sheared), np.int64)
    assign_by_kl(sheared._packed, centers._packed, labels)
    labels[belief.log_weights == -np.inf] = labels[belief.log_weights.argmax()]
    _, clusters = np.unique(labels, return_inverse=True)  # a center may have no component assigned
    return _merge_by_label(belief, clusters), compute_loss_bound(sheared._packed, centers._packed)


def _merge_by_label(belief: MixtureBatch, labels: Ints) -> MixtureBatch:
    """Return the batch of one `belief`, with the components that have equal `labels` merged."""
    count = int(labels.max()) + 1
    return belief.with_arrays(merge_factors(belief._packed, labels, count), np.array([0, count]))


def restore_original_factors(belief: MixtureBatch, reduced: GaussianMixture) -> MixtureBatch:
    """Return `reduced` as a batch, with the factors of `belief` for the components that are unchanged."""
    original = belief[0]
    index_by_key = {_get_component_key(original, n): n for n in range(len(original))}
    original_indices = [index_by_key.get(_get_component_key(reduced, m)) for m in range(len(reduced))]
    original_factors = belief.factors
    pivots = original_factors.diagonal(axis1=1, axis2=2)
    variances = original.covariances.diagonal(axis1=1, axis2=2)
    is_lost = (_MIN_LOST_PIVOT * variances < pivots) & (pivots < _MAX_LOST_PIVOT * variances)
    if None in original_indices and is_lost.any():
        ratio = (pivots[is_lost] / variances[is_lost]).min()
        raise ValueError(
            f"the belief is ill-conditioned: a conditional variance is {ratio:.1e} of its marginal, which "
            "this reducer's covariances cannot hold in double precision; use CTD or Runnalls, or a narrower "
            "prior"
        )
    factors = MixtureBatch.from_mixtures([reduced]).factors
    for m, n in enumerate(original_indices):
        if n is not None:
            factors[m] = original_factors[n]
    return MixtureBatch.from_factors(
        reduced.log_weights, reduced.means, factors, reduced.modes, belief.angles
    )


def _get_component_key(mixture: GaussianMixture, index: int) -> bytes:
    """Return bytes that are equal for components with the same mean and covariance."""
    return bytes(mixture.means[index].tobytes() + mixture.covariances[index].tobytes())
