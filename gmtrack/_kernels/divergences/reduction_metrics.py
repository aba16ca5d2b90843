"""The error that a reduction causes in each mixture of a batch."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel
from gmtrack._kernels.angles import align_angles_with
from gmtrack._kernels.batches import expand_factors
from gmtrack._kernels.divergences.density import estimate_kl
from gmtrack._kernels.divergences.overlap import compute_ise
from gmtrack._kernels.jitter import is_singular
from gmtrack._kernels.weights import remove_zero_weights
from gmtrack._utils.arrays import Floats, Ints


@kernel
def compute_ise_and_kl(
    old: Floats, old_bounds: Ints, new: Floats, new_bounds: Ints, angles: int, nodes: Floats, weights: Floats
) -> Floats:
    """Return the ISE and the KL divergence (2, B) from each mixture of the batch `old` to that of `new`.

    Both batches are normalized. The KL divergence uses the quadrature rule of `nodes` and `weights`. Both
    values are zero for a mixture whose size is unchanged, and NaN for one that has a singular component.
    """
    out = np.zeros((2, len(old_bounds) - 1))
    for b in range(out.shape[1]):
        if old_bounds[b + 1] - old_bounds[b] == new_bounds[b + 1] - new_bounds[b]:
            continue
        p = remove_zero_weights(expand_factors(old, old_bounds[b], old_bounds[b + 1]))
        q = remove_zero_weights(expand_factors(new, new_bounds[b], new_bounds[b + 1]))
        if p.shape[1] == 0 or q.shape[1] == 0:
            continue
        if is_singular(p) or is_singular(q):
            out[0, b] = out[1, b] = math.nan
            continue
        align_angles_with(q, p, angles)
        out[0, b] = compute_ise(p, q, False)
        out[1, b] = max(estimate_kl(p, q, nodes, weights), 0.0)
    return out
