"""The SIMD singular value decomposition that the Wasserstein distance uses."""

import numba
import numpy as np
import pytest

from gmtrack._jit.memory import allocate_matrix, load, store
from gmtrack._kernels.linalg.jacobi import orthogonalize_columns


@numba.njit
def orthogonalize_stack(stack):
    """Return `orthogonalize_columns` of the matrices in `stack` (rows, d, at most 8)."""
    rows, d, _ = stack.shape
    a = allocate_matrix(rows, d)
    out = np.empty(stack.shape)
    for k in range(rows * d):
        a[k] = load(stack, (k // d, k % d, 0))
    orthogonalize_columns(a)
    for k in range(rows * d):
        store(out, (k // d, k % d, 0), a[k])
    return out


def decompose_matrices(matrices):
    """Return U diag(s) and V of `matrices` (N, d, d)."""
    identities = np.broadcast_to(np.eye(matrices.shape[1]), matrices.shape)
    stack = np.concatenate([matrices, identities], axis=1).transpose(1, 2, 0)
    return np.split(orthogonalize_stack(stack.copy()).transpose(2, 0, 1), 2, axis=1)


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
@pytest.mark.parametrize("dim", [1, 2, 5, 12])
def test_svd_matches_lapack_at_any_rank_and_scale(dim, scale, rng):
    matrices = rng.standard_normal((8, dim, dim))
    matrices[0] = 0
    matrices[1] = np.eye(dim)
    matrices[2] = np.outer(matrices[2, 0], matrices[3, 0])
    scaled, right = decompose_matrices(scale * matrices)
    values = -np.sort(-np.linalg.norm(scaled / scale, axis=1))
    np.testing.assert_allclose(values, np.linalg.svd(matrices)[1], atol=1e-12)
    np.testing.assert_allclose(scaled / scale @ right.mT, matrices, atol=1e-12)
    np.testing.assert_allclose(right @ right.mT - np.eye(dim), 0, atol=1e-12)


def test_result_does_not_depend_on_other_lanes(rng):
    matrices = rng.standard_normal((8, 4, 4))
    matrices[0] = np.diag([1, 2, 3, 4]) + 1e-5 * matrices[0]
    np.testing.assert_array_equal(decompose_matrices(matrices[:1])[1][0], decompose_matrices(matrices)[1][0])
