"""The loss of a reduction: upper bounds on KL(original ‖ reduced), in nats."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel
from gmtrack._jit.memory import allocate_floats
from gmtrack._kernels.divergences.kl_cost import compute_log_normalizers, set_inverses
from gmtrack._kernels.jitter import add_jitter, compute_default_jitter, is_singular
from gmtrack._kernels.layout import LOG_WEIGHT, get_dimension
from gmtrack._kernels.reduction.ctd_kl import assign_nearest_centers
from gmtrack._kernels.weights import remove_zero_weights
from gmtrack._utils.arrays import Floats, Ints


@kernel
def assign_by_kl(source: Floats, centers: Floats, labels: Ints) -> Floats:
    """Return KL(n ‖ nearest of `centers`) for each component n of `source`, and set `labels` (N,)."""
    d = get_dimension(source)
    inverses = allocate_floats((d, d, centers.shape[1]))
    log_norms = allocate_floats(centers.shape[1])
    if set_inverses(d, centers, inverses, log_norms) or is_singular(source):
        jitter = compute_default_jitter(source)
        source = add_jitter(source, jitter)
        centers = add_jitter(centers, jitter)
        set_inverses(d, centers, inverses, log_norms)
    costs = np.empty(len(labels))
    assign_nearest_centers(
        d, source, compute_log_normalizers(source), centers, inverses, log_norms, costs, labels
    )
    return costs


@kernel
def compute_loss_bound(source: Floats, reduced: Floats) -> float:
    """Return an upper bound on KL(`source` ‖ `reduced`), for two normalized mixtures.

    It is Σ wₙ KL(n ‖ its nearest m) + Σ aₘ log(aₘ / w̃ₘ), where aₘ is the total weight that is nearest to m.
    That is a bound by the log-sum inequality, and equals CTD's objective if a = w̃.
    """
    reduced = remove_zero_weights(reduced)
    labels = np.empty(source.shape[1], np.int64)
    costs = assign_by_kl(source, reduced, labels)
    assigned = np.zeros(reduced.shape[1])
    loss = 0.0
    for n in range(len(labels)):
        weight = math.exp(source[LOG_WEIGHT, n])
        assigned[labels[n]] += weight
        loss += weight * costs[n] if weight else 0.0
    for m in range(len(assigned)):
        loss += assigned[m] * (math.log(assigned[m]) - reduced[LOG_WEIGHT, m]) if assigned[m] else 0.0
    return max(loss, 0.0)
