"""The singular value decomposition of a `SimdMatrix`, by one-sided Jacobi rotations.

See Golub and Van Loan, Matrix Computations, chapter 8. Nothing is inverted, and AᵀA is never formed.
"""

from gmtrack._jit.decorators import leaf
from gmtrack._jit.memory import SimdMatrix
from gmtrack._jit.simd import (
    SimdMask,
    SimdVector,
    broadcast,
    count_lanes,
    get_exponent,
    power_of_two,
    sqrt,
    where,
)

_MAX_SWEEPS = 30
_TOLERANCE = 1e-8  # of a squared cosine; convergence is quadratic, so another sweep would change nothing


@leaf
def orthogonalize_columns(a: SimdMatrix) -> None:
    """Overwrite A = U diag(s) Vᵀ, the upper (d, d) block of `a`, with A V = U diag(s). s is not sorted.

    Any rows B below A become B V, so put the identity there to get V.
    """
    d = a.columns
    norm = broadcast(1e-300)
    for k in range(d * d):
        norm += abs(a[k])
    scale = power_of_two(-get_exponent(norm))  # exact, and keeps fourth powers from overflowing
    for k in range(d * d):
        a[k] *= scale
    # A lane that has converged is not rotated further, so that its result does not depend on the other lanes.
    active = norm > 0.0
    for _ in range(_MAX_SWEEPS):
        unconverged = norm < 0.0
        for p in range(d):
            for q in range(p + 1, d):
                unconverged |= _rotate_columns(a, p, q, active)
        active &= unconverged
        if count_lanes(active) == 0:
            break
    for k in range(d * d):
        a[k] *= power_of_two(get_exponent(norm))


@leaf
def compute_singular_value(a: SimdMatrix, j: int) -> SimdVector:
    """Return the singular value sⱼ from `a`, after `orthogonalize_columns`."""
    square_sum = broadcast(0.0)
    for i in range(a.columns):
        square_sum += a[i, j] * a[i, j]
    return sqrt(square_sum)


@leaf
def _rotate_columns(a: SimdMatrix, p: int, q: int, active: SimdMask) -> SimdMask:
    """Orthogonalize columns `p` and `q` in the `active` lanes. Return where they exceeded the tolerance."""
    pp = qq = pq = broadcast(0.0)  # the inner products of the two columns
    for i in range(a.columns):
        pp += a[i, p] * a[i, p]
        qq += a[i, q] * a[i, q]
        pq += a[i, p] * a[i, q]
    # tan θ = pq / (delta ± √(delta² + pq²)), with the sign that makes θ small.
    delta = 0.5 * (qq - pp)
    adjacent = abs(delta) + sqrt(delta * delta + pq * pq) + 1e-150
    scale = 1.0 / sqrt(adjacent * adjacent + pq * pq)
    cosine = where(active, adjacent * scale, 1.0)
    sine = where(active, where(delta < 0.0, -pq, pq) * scale, 0.0)
    for i in range(a.rows):
        first = a[i, p]
        second = a[i, q]
        a[i, p] = cosine * first - sine * second
        a[i, q] = sine * first + cosine * second
    return pq * pq > _TOLERANCE * pp * qq


@leaf
def align_root(root: SimdMatrix, target: SimdMatrix, work: SimdMatrix) -> None:
    """Overwrite `root` A (d, d) with A R, for the orthogonal R that brings it nearest to `target` L (d, d).

    With Lᵀ A = U diag(s) Vᵀ, that is R = V Uᵀ. `work` (2d, d) is scratch space.
    """
    d = root.rows
    for i in range(d):
        for j in range(d):
            product = broadcast(0.0)
            for k in range(d):
                product += target[k, i] * root[k, j]
            work[i, j] = product
            work[d + i, j] = root[i, j]
    orthogonalize_columns(work)
    for k in range(d):
        singular_value = compute_singular_value(work, k)
        scale = where(singular_value > 0.0, 1.0 / singular_value, 0.0)
        for j in range(d):
            work[j, k] *= scale
    for i in range(d):
        for j in range(d):
            product = broadcast(0.0)
            for k in range(d):
                product += work[d + i, k] * work[j, k]
            root[i, j] = product
