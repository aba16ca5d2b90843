"""Testing whether matrices are covariances, and whether they are singular, up to rounding error."""

import math

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import SimdMatrix, allocate_floats, load
from gmtrack._jit.simd import SimdMask
from gmtrack._kernels.layout import get_entry_row, load_lower
from gmtrack._kernels.linalg.cholesky import factorize
from gmtrack._utils.arrays import Floats

VALID, ASYMMETRIC, INDEFINITE = range(3)

_TOLERANCE = 1e-6  # relative to each variance; single-precision fits have errors this large
_MIN_RELATIVE_PIVOT = 1e-12  # rounding error in a singular covariance can leave a pivot this large


@kernel
def symmetrize(matrices: Floats) -> tuple[int, int]:
    """Make `matrices` (N, d, d) exactly symmetric in place, stopping at the first that is not a covariance.

    Axis i has a tolerance sᵢ² for the rounding error in its variance. A matrix counts as positive
    semi-definite if Σᵢⱼ / (sᵢ sⱼ) + I has a Cholesky factor.

    Returns:
        (VALID, 0), or ASYMMETRIC or INDEFINITE with the index of the invalid matrix.
    """
    d = matrices.shape[1]
    scales = allocate_floats(d)
    root = allocate_floats((d, d))
    for n in range(len(matrices)):
        max_variance = 0.0
        for i in range(d):
            max_variance = max(max_variance, abs(matrices[n, i, i]))
        for i in range(d):
            scales[i] = math.sqrt(_TOLERANCE * abs(matrices[n, i, i]) + 1e-15 * max_variance + 1e-300)
            for j in range(i):
                if abs(matrices[n, i, j] - matrices[n, j, i]) > scales[i] * scales[j]:
                    return ASYMMETRIC, n
                matrices[n, i, j] = matrices[n, j, i] = 0.5 * (matrices[n, i, j] + matrices[n, j, i])
        for i in range(d):
            for j in range(i + 1):
                remainder = matrices[n, i, j] / scales[i] / scales[j] + (i == j)
                for k in range(j):
                    remainder -= root[i, k] * root[j, k]
                if i == j and not remainder > 0.0:
                    return INDEFINITE, n
                root[i, j] = math.sqrt(remainder) if i == j else remainder / root[j, j]
            matrices[n, i, i] = max(matrices[n, i, i], 0.0)
    return VALID, 0


@leaf
def factorize_lanes(mixture: Floats, start: int, factors: SimdMatrix, precisions: SimdMatrix) -> SimdMask:
    """Write the `factors` and `precisions` of the covariances at `start`, and return which are singular.

    A covariance counts as singular if a pivot Dᵢ, the variance of axis i given the axes before it, is at most
    10⁻¹² of Σᵢᵢ.
    """
    d = factors.rows
    load_lower(mixture, start, factors)
    singular = factorize(factors, precisions)
    for i in range(d):
        singular |= factors[i, i] < _MIN_RELATIVE_PIVOT * load(mixture, (get_entry_row(d, i, i), start))
    return singular
