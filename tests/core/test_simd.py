"""SIMD memory access and arithmetic, against numpy and exact fractions."""

from fractions import Fraction

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gmtrack._jit.memory import allocate_floats, allocate_matrix, gather, load, load_or, store
from gmtrack._jit.simd import LANE_COUNT, max_lanes, min_lanes, sum_lanes
from gmtrack._kernels.linalg.elementary import atan2, exp, exp2, log
from gmtrack._kernels.linalg.givens import eliminate_row


@numba.njit
def evaluate_functions(x, y):
    out = np.empty((4, len(x)))
    for start in range(0, len(x), LANE_COUNT):
        store(out, (0, start), log(load(x, start)))
        store(out, (1, start), exp(load(x, start)))
        store(out, (2, start), atan2(load(y, start), load(x, start)))
        store(out, (3, start), exp2(load(x, start)))
    return out


def test_log_exp_and_atan2_match_numpy_to_double_precision(rng):
    x = np.concatenate([10 ** rng.uniform(-300, 300, 999), 1 + 10 ** rng.uniform(-15, 0, 999)])
    assert_allclose(evaluate_functions(x, x)[0], np.log(x), rtol=1e-15)
    x = rng.uniform(-699, 709, 999)
    assert_allclose(evaluate_functions(x, x)[1], np.exp(x), rtol=1e-15)
    assert_array_equal(evaluate_functions(np.array([-np.inf, -701, np.nan, 0]), np.zeros(4))[1], [0, 0, 0, 1])
    x = rng.uniform(-999, 0, 999)
    assert_allclose(evaluate_functions(x, x)[3], np.exp2(x), rtol=1e-15)
    x, y = rng.standard_normal((2, 9999)) * 10 ** rng.uniform(-3, 3, (2, 9999))
    x[:5], y[:5] = [0, 1, -1, 0, 0], [0, 0, 0, 1, -1]
    assert_allclose(evaluate_functions(x, y)[2], np.arctan2(y, x), rtol=1e-15)


@numba.njit
def access_row_ends(table, size):
    scratch = allocate_floats(size)
    scratch[:] = 1.0
    store(table, (0, 1), gather(table, 1, load(table, (0, 1))))
    return (
        sum_lanes(load(table, (1, 1))),
        min_lanes(load_or(table, (1, 1), 99)),
        max_lanes(load(scratch, size - 1)),
    )


@pytest.mark.parametrize("size", [3, 100_000])
def test_vector_access_is_masked_at_end_of_row(size):
    table = np.array([[7.0, 2, 0], [10, 20, 30]])
    assert access_row_ends(table, size) == (50, 20, 1)
    assert_array_equal(table, [[7, 30, 10], [10, 20, 30]])


@numba.njit
def compute_pivots(rows, weights):
    count, columns = rows.shape
    array = allocate_matrix(count + 1, columns)
    for k in range(columns):
        array[count, k] = weights[k]
        for i in range(count):
            array[i, k] = rows[i, k]
    for j in range(count):
        eliminate_row(array, j, count)
    return [array[count, i][0] for i in range(count)]


@pytest.mark.parametrize("size", [3, 14])
def test_givens_rotations_preserve_small_pivots_beside_huge_weight(size, rng):
    rows = rng.standard_normal((size, size + 2))
    rows[:, :size] = np.tril(rows[:, :size], -1) + np.eye(size)
    weights = np.r_[np.ones(size + 1), 1e24]
    to_fractions = np.vectorize(Fraction)
    covariance = to_fractions(rows) * to_fractions(weights) @ to_fractions(rows).T
    for j in range(size):
        covariance[j + 1 :] -= np.outer(covariance[j + 1 :, j] / covariance[j, j], covariance[j])
    assert_allclose(compute_pivots(rows, weights), covariance.diagonal().astype(float), rtol=1e-10)
