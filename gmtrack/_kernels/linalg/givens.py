"""The L D Lᵀ factors of a covariance W diag(w) Wᵀ, computed without forming the covariance."""

from gmtrack._jit.decorators import leaf
from gmtrack._jit.memory import SimdMatrix
from gmtrack._jit.simd import LANE_COUNT, count_lanes, where


@leaf
def eliminate_row(array: SimdMatrix, j: int, m: int) -> None:
    """Rotate the entries of row `j` from column `m` on into column `j`, which leaves W diag(w) Wᵀ unchanged.

    `array` holds W, and the weights w in one more row. The top left (m, m) block of W is unit lower
    triangular. W's rows from m on, if it has any, begin with zeros and end unit lower triangular. After a
    call for each of j = 0, ..., m − 1, the entries below W's diagonal are L, and w is D.

    These are Givens rotations without square roots (Gentleman, 1973). Every weight comes from sums and
    products of positive numbers, so a small variance keeps its relative precision beside a huge one.
    """
    weight_row = array.rows - 1
    pivot = array[weight_row, j]
    for k in range(array.columns - 1, m - 1, -1):  # from the right, so that the rows below stay triangular
        entry = array[j, k]
        if count_lanes(entry == 0.0) == LANE_COUNT:
            continue
        weight = array[weight_row, k]
        new_pivot = pivot + weight * entry * entry
        cosine = where(new_pivot == 0.0, 1.0, pivot / new_pivot)
        sine = where(new_pivot == 0.0, 0.0, weight * entry / new_pivot)
        array[weight_row, k] = weight * cosine
        pivot = new_pivot
        for i in range(j + 1, weight_row):
            other = array[i, k]
            array[i, k] = other - entry * array[i, j]
            array[i, j] = cosine * array[i, j] + sine * other
    array[weight_row, j] = pivot
