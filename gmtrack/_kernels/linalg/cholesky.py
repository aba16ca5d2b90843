"""The factorization Σ = L D Lᵀ of a `SimdMatrix`, with L unit lower triangular and D diagonal.

`factors` hold L below the diagonal and D on it; the entries above are undefined. `precisions` (d, 1) hold
1/D, with a tiny positive variance for each zero in D. See Golub and Van Loan, Matrix Computations, chapter 4.
"""

from gmtrack._jit.decorators import leaf
from gmtrack._jit.memory import SimdMatrix
from gmtrack._jit.simd import SimdMask, SimdVector, broadcast, get_exponent, get_mantissa, maximum, where
from gmtrack._kernels.linalg.elementary import LOG_TAU, LOG_TWO, log

PIVOT_TOLERANCE = 1e-15
"""A pivot below this fraction of its diagonal entry is rounding error."""
TINY_VARIANCE = 1e-150
"""Replaces a variance of zero in a denominator."""


@leaf
def factorize(a: SimdMatrix, precisions: SimdMatrix) -> SimdMask:
    """Factorize Σ, the leading (d, d) block of `a`, in place, and return the lanes in which it is singular.

    Only the lower triangle is read. `precisions` (d, 1) is an output. A pivot within rounding error of zero
    is set to zero, and so is the column of L below it.
    """
    singular = broadcast(0.0) > 0.0
    for i in range(precisions.rows):
        pivot = a[i, i]
        min_pivot = PIVOT_TOLERANCE * pivot + TINY_VARIANCE
        for j in range(i):
            scaled = a[i, j]
            for k in range(j):
                scaled -= a[k, i] * a[j, k]
            multiplier = where(a[j, j] > 0.0, scaled * precisions[j], 0.0)
            pivot -= multiplier * scaled
            a[i, j] = multiplier
            a[j, i] = scaled  # Lᵢⱼ Dⱼ, for the rest of this row
        is_positive = pivot > min_pivot
        singular |= ~is_positive
        a[i, i] = where(is_positive, pivot, 0.0)
        precisions[i] = 1.0 / maximum(min_pivot, pivot)
    return singular


@leaf
def compute_log_normalizer(precisions: SimdMatrix) -> SimdVector:
    """Return log|2πΣ| from the `precisions` of Σ.

    Mantissas and exponents are accumulated separately, so one logarithm suffices and nothing overflows.
    """
    product = broadcast(1.0)
    exponent = broadcast(0.0)
    for i in range(precisions.rows):
        product *= get_mantissa(precisions[i])
        exponent += get_exponent(precisions[i])
    return (precisions.rows * LOG_TAU - exponent * LOG_TWO) - log(product)


@leaf
def compute_mahalanobis(factors: SimdMatrix, precisions: SimdMatrix, residual: SimdMatrix) -> SimdVector:
    """Return the squared Mahalanobis distance rᵀ Σ⁻¹ r, and overwrite the `residual` r (d, 1) with L⁻¹ r."""
    distance = broadcast(0.0)
    for i in range(precisions.rows):
        value = residual[i]
        for j in range(i):
            value -= factors[i, j] * residual[j]
        residual[i] = value
        distance += value * value * precisions[i]
    return distance


@leaf
def invert(factors: SimdMatrix, precisions: SimdMatrix) -> None:
    """Overwrite `factors` with the lower triangle of Σ⁻¹ = L⁻ᵀ D⁻¹ L⁻¹."""
    d = precisions.rows
    for i in range(d):  # overwrite L with L⁻¹
        for j in range(i):
            value = -factors[i, j]
            for k in range(j + 1, i):
                value -= factors[i, k] * factors[k, j]
            factors[i, j] = value
        factors[i, i] = 1.0
    for i in range(d):
        for j in range(i + 1):
            value = broadcast(0.0)
            for k in range(i, d):
                value += factors[k, i] * precisions[k] * factors[k, j]
            factors[i, j] = value


@leaf
def expand_entry(factors: SimdMatrix, i: int, j: int) -> SimdVector:
    """Return the covariance entry Σᵢⱼ, for j ≤ i, from the `factors`."""
    value = factors[j, j] if i == j else factors[i, j] * factors[j, j]
    for k in range(j):
        value += factors[i, k] * (factors[j, k] * factors[k, k])
    return value
