"""Exact operations on mixtures. For two mixtures of N and M components, the result has N · M."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels import batches
from gmtrack._kernels.filtering import kalman, reweighting
from gmtrack._kernels.layout import MEAN
from gmtrack._utils import validation
from gmtrack._utils.angle_math import encode_mask
from gmtrack._utils.arrays import Floats
from gmtrack._utils.exceptions import FallbackError, StateOverflowError
from gmtrack.limits import check_size
from gmtrack.mixture.gaussian import GaussianMixture, as_noise, from_packed, require_mixture


def affine(p: GaussianMixture, matrix: ArrayLike, offset: ArrayLike | None = None) -> GaussianMixture:
    """Return the mixture of A x + b for x ~ p, whose components are N(A μ + b, A Σ Aᵀ).

    Args:
        p: A mixture in d dimensions.
        matrix: A, of shape (m, d).
        offset: b, of shape (m,); zero by default.
    """
    A = validation.validate_matrix(matrix, "matrix")
    require_mixture(p, "p", A.shape[1])
    shift = GaussianMixture.gaussian(np.zeros(len(A)) if offset is None else offset, 0.0)
    return _transform_mixture(p, A, require_mixture(shift, "offset", len(A)), ())


def convolve(p: GaussianMixture, q: GaussianMixture) -> GaussianMixture:
    """Return the mixture of x + y for independent x ~ `p` and y ~ `q`.

    Each pair of components w N(μ, Σ) and v N(ν, R) gives the component w v N(μ + ν, Σ + R).
    """
    d = require_mixture(p, "p").dim
    return _transform_mixture(p, np.eye(d), require_mixture(q, "q", d), p.angles)


def product(p: GaussianMixture, q: GaussianMixture) -> GaussianMixture:
    """Return the normalized product of the densities `p` and `q`, or raise a ValueError if it is zero.

    Each pair of components w N(μ, Σ) and v N(ν, R) gives a Kalman update, of weight w v N(μ; ν, Σ + R).
    """
    require_mixture(q, "q", require_mixture(p, "p").dim)
    return multiply_unchecked(p, q, "p and q have no common support")


def multiply_unchecked(p: GaussianMixture, q: GaussianMixture, message: str) -> GaussianMixture:
    """Return `product(p, q)` without checking the arguments. If it is zero, the error has `message`."""
    d = p.dim
    negated = q._factors.copy()
    negated[MEAN : MEAN + d] *= -1.0  # q(x) is the likelihood of measuring x − y = 0 for y ~ q
    return _update_mixture(p, np.eye(d), negated, np.zeros(d), p.angles, message)


def condition(p: GaussianMixture, indices: int | Iterable[int], values: ArrayLike) -> GaussianMixture:
    """Return the conditional mixture of the other coordinates, in their original order.

    This is the Kalman update by a noiseless sensor of the coordinates at `indices`.

    Args:
        p: The joint mixture.
        indices: The k coordinates to condition on. At least one other must remain.
        values: (k,) their values.
    """
    d = require_mixture(p, "p").dim
    indices = validation.validate_indices(indices, "indices", d)
    z = validation.validate_vector(values, "values")
    if len(z) != len(indices) or len(indices) == d:
        raise ValueError(f"indices must leave a coordinate free and match the {len(z)} values, not {indices}")
    angles = [position for position, index in enumerate(indices) if index in p.angles]
    zero_noise = as_noise(0.0, len(z))._factors
    message = f"values {z.tolist()} are impossible under p"
    joint = _update_mixture(p, np.eye(d)[list(indices)], zero_noise, z, angles, message)
    return joint.marginal([index for index in range(d) if index not in indices])


def _transform_mixture(
    p: GaussianMixture, A: Floats, noise: GaussianMixture, angles: tuple[int, ...]
) -> GaussianMixture:
    """Return the mixture of A x + y for x ~ `p` and y ~ `noise`. `angles` are those of the result."""
    check_size(len(p) * len(noise), len(A))
    bounds = np.array([0, len(p)])
    try:
        packed = kalman.transform(p._factors, bounds, A[:, :, None], noise._factors, encode_mask(angles))
    except StateOverflowError:
        raise ValueError("the result overflows double precision") from None
    return from_packed(batches.expand_factors(packed, 0, bounds[1]), len(A), angles)


def _update_mixture(
    p: GaussianMixture, H: Floats, noise: Floats, z: Floats, angles: Iterable[int], message: str
) -> GaussianMixture:
    """Return the posterior of x ~ `p` given the measurement `z` = H x + y.

    `noise` is the mixture of y in batch form, and `angles` are those of `z`. If `z` is impossible, raise a
    ValueError with `message`.
    """
    check_size(len(p) * noise.shape[1], p.dim)
    prior = p._factors
    bounds = np.array([0, len(p)])
    statistics = np.zeros((reweighting.STATISTIC_COUNT, 1))
    innovation = kalman.innovate(prior, bounds, H[:, :, None], noise, z[None, :, None], encode_mask(angles))
    try:
        packed = reweighting.reweight_by_bayes(
            prior, bounds, innovation, len(z), np.empty(0), encode_mask(p.angles), statistics
        )
    except FallbackError:
        raise ValueError(message) from None
    return from_packed(batches.expand_factors(packed, 0, bounds[1]), p.dim, p.angles)
