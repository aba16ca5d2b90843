"""`GaussianMixture`, the immutable density that the other packages take and return."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels import batches, jitter
from gmtrack._kernels.angles import compute_circular_mean
from gmtrack._kernels.divergences.density import compute_log_density
from gmtrack._kernels.layout import MEAN, MODE
from gmtrack._kernels.reduction.clusters import collapse_mixture
from gmtrack._kernels.sampling import draw_samples
from gmtrack._kernels.weights import remove_zero_weights
from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.limits import check_size
from gmtrack.mixture.components import Components, align_mean_angles, pack_components, validate_covariances

_CHUNK_SIZE = 4096
_MODE_START_COUNT = 64
_MAX_MODE_ITERATIONS = 500


class GaussianMixture(Components):
    """The density Σₙ wₙ N(x; μₙ, Σₙ). It is immutable, and its `len` is the number of components N.

    Args:
        weights: (N,), non-negative. They are normalized to sum to one.
        means: (N, d), or (N,) in one dimension.
        covariances: (N, d, d), or (N,) variances in one dimension. They may be singular.
        angles: The indices of the coordinates that are angles in radians. Their means are shifted by
            multiples of 2π to lie within π of their circular mean.
        modes: (N,) the motion mode of each component, for a prior under `motion.Switching`.

    Examples:
        >>> GaussianMixture([3, 1], means=[0, 4], covariances=[1, 1])
        <GaussianMixture: 2 components, mean [1.], sd [2.]>
    """

    __slots__ = ("_cached_factors",)
    _cached_factors: Floats
    _validate_weights = staticmethod(validation.validate_probabilities)

    @classmethod
    def gaussian(
        cls, mean: ArrayLike, covariance: ArrayLike, *, angles: Iterable[int] = ()
    ) -> GaussianMixture:
        """Return the mixture of one component.

        Args:
            mean: (d,), or a scalar in one dimension.
            covariance: A matrix (d, d), its diagonal (d,), or one variance for every axis.
            angles: The indices of the coordinates that are angles in radians.
        """
        mean = validation.validate_vector(mean, "mean")
        covariance = validation.validate_finite_array(covariance, "covariance")
        return _create_gaussian(mean, covariance, "covariance", angles)

    @property
    def _factors(self) -> Floats:
        """The components in batch form. This is cached, since a noise mixture is used at every step."""
        try:
            return self._cached_factors
        except AttributeError:
            self._cached_factors = batches.factorize_covariances(self._packed)
            return self._cached_factors

    def __repr__(self) -> str:
        mean, covariance = self.moments()
        with np.printoptions(precision=4, threshold=6, edgeitems=2, linewidth=200):
            summary = f"mean {mean}, sd {np.sqrt(covariance.diagonal())}"
        return f"<GaussianMixture: {len(self)} component{'s' * (len(self) != 1)}, {summary}>"

    def mean(self) -> Floats:
        """Return the mean μ = Σ wₙ μₙ, of shape (d,)."""
        return collapse_mixture(self._packed)[MEAN : MEAN + self._dim, 0]

    def cov(self) -> Floats:
        """Return the covariance Σ wₙ (Σₙ + (μₙ − μ)(μₙ − μ)ᵀ), of shape (d, d)."""
        return collapse_mixture(self._packed)[MEAN + self._dim :].reshape(self._dim, self._dim)

    def moments(self) -> tuple[Floats, Floats]:
        """Return the mean (d,) and the covariance (d, d), at the cost of one of them."""
        merged = collapse_mixture(self._packed)
        return merged[MEAN : MEAN + self._dim, 0], merged[MEAN + self._dim :].reshape(self._dim, self._dim)

    def mode(self) -> Floats:
        """Return the point of highest density (d,).

        It is found by fixed-point iteration (Carreira-Perpiñán, 2000) from the 64 means of highest density.
        """
        mixture = from_packed(jitter.regularize_if_singular(self._packed), self._dim)
        precisions = np.linalg.inv(mixture.covariances)
        log_peaks = mixture.log_weights + 0.5 * np.linalg.slogdet(precisions)[1]
        points = mixture.means[np.argsort(-mixture.logpdf(mixture.means))[:_MODE_START_COUNT]]
        for _ in range(_MAX_MODE_ITERATIONS):
            offsets = mixture.means - points[:, None]
            gradients = np.einsum("nij,snj->sni", precisions, offsets)
            log_terms = log_peaks - 0.5 * np.einsum("sni,sni->sn", offsets, gradients)
            weights = np.exp(log_terms - log_terms.max(axis=1, keepdims=True))
            gradient = np.einsum("sn,sni->si", weights, gradients)
            steps = np.linalg.solve(np.tensordot(weights, precisions, 1), gradient[..., None])[..., 0]
            points = points + steps
            if np.einsum("si,si->s", steps, gradient).max() < 1e-20:
                break
        best: Floats = points[mixture.logpdf(points).argmax()]
        return best

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log-density (...) at the points `x` (..., d). For d = 1, the last axis is optional."""
        points = validation.validate_finite_array(x, "x")
        if self._dim == 1 and (points.ndim < 2 or points.shape[-1] != 1):
            points = points[..., None]
        if points.shape[-1:] != (self._dim,):
            raise ValueError(f"x must have shape (..., {self._dim}), not {points.shape}")
        columns = np.ascontiguousarray(points.reshape(-1, self._dim).T)
        return self._compute_log_density(columns).reshape(points.shape[:-1])[()]

    def _compute_log_density(self, points: Floats) -> Floats:
        """Return the log-density (P,) at `points` (d, P), which are not checked."""
        points = points.copy() if self._angles else points
        for index in self._angles:
            center = compute_circular_mean(self._packed, 0, len(self), index)
            points[index] = angle_math.unwrap_near(points[index], center)
        return compute_log_density(self._packed, points)

    def pdf(self, x: ArrayLike) -> Floats:
        """Return the density (...) at the points `x` (..., d). For d = 1, the last axis is optional."""
        return np.exp(self.logpdf(x))

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> Floats:
        """Return `n` independent samples, of shape (n, d).

        Args:
            n: The number of samples.
            rng: An integer seed, a numpy `Generator`, or None for fresh entropy.
        """
        return self._draw_samples(validation.validate_integer(n, "n", 0), np.random.default_rng(rng))[0]

    def _draw_samples(self, n: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Return `n` samples (n, d), and the index (n,) of the component that each came from."""
        uniforms = rng.random(n)
        points = rng.standard_normal((n, self._dim))
        return points, draw_samples(self._factors, uniforms, points)

    def _with_packed(self, packed: Floats) -> GaussianMixture:
        """Return the mixture of a kernel's `packed` output, with the dimension and angles of this one."""
        return from_packed(packed, self._dim, self._angles)

    def _remove_zero_weights(self) -> GaussianMixture:
        """Return the mixture of the components of positive weight, or `self` if no weight is zero."""
        packed = remove_zero_weights(self._packed)
        return self if packed is self._packed else self._with_packed(packed)

    def marginal(self, indices: int | Iterable[int]) -> GaussianMixture:
        """Return the marginal mixture of the coordinates at `indices`, in that order."""
        d = self._dim
        indices = validation.validate_indices(indices, "indices", d)
        if not indices:
            raise ValueError("indices must name at least one coordinate, got ()")
        angles = tuple(position for position, index in enumerate(indices) if index in self._angles)
        covariance_rows = (MEAN + d + i * d + j for i in indices for j in indices)
        rows = [*range(MEAN), *(MEAN + i for i in indices), *covariance_rows]
        return from_packed(self._packed[rows], len(indices), angles)


from_packed = GaussianMixture._from_packed


def create_unchecked_mixture(
    log_weights: Floats,
    means: Floats,
    covariances: Floats,
    angles: tuple[int, ...] = (),
    modes: ArrayLike = 0,
) -> GaussianMixture:
    """Return the mixture of `log_weights` (N,), `means` (N, d) and `covariances` (N, d, d).

    The arrays are neither checked nor normalized. `angles` and `modes` are as for `GaussianMixture`.
    """
    packed = pack_components(log_weights, means, covariances)
    packed[MODE] = modes
    return from_packed(align_mean_angles(packed, angles), means.shape[1], angles)


def encode_noises(noises: GaussianMixture, count: int) -> Floats:
    """Return an array whose row k is the flattened batch form of noise mixture k.

    `noises` is the concatenation of `count` mixtures of equal size.
    """
    factors = noises._factors
    return factors.reshape(len(factors), count, -1).transpose(1, 0, 2).reshape(count, -1)


def generate_centered_gaussians(covariances: Floats) -> Iterator[GaussianMixture]:
    """Yield a zero-mean Gaussian for each of the validated `covariances` (n, m, m)."""
    for start in range(0, len(covariances), _CHUNK_SIZE):
        chunk = covariances[start : start + _CHUNK_SIZE]
        packed = pack_components(np.zeros(len(chunk)), np.zeros(chunk.shape[:2]), chunk)
        for column in packed.T.copy()[:, :, None]:
            yield from_packed(column, covariances.shape[1])


def require_mixture(value: object, name: str, dim: int | None = None) -> GaussianMixture:
    """Return `value` if it is a mixture, of dimension `dim` unless that is None. Errors name `name`."""
    if not isinstance(value, GaussianMixture):
        raise ValueError(f"{name} must be a GaussianMixture, not {type(value).__name__}")
    if dim is not None and value._dim != dim:
        raise ValueError(f"{name} must have dimension {dim}, not {value._dim}")
    return value


def as_noise(
    noise: ArrayLike | GaussianMixture, dim: int | None = None, name: str = "noise"
) -> GaussianMixture:
    """Return a user's `noise` argument as a mixture.

    Args:
        noise: A mixture; or the covariance matrix, its diagonal or the one variance of a zero-mean Gaussian.
        dim: The required dimension, if it is known.
        name: The argument's name in error messages.
    """
    if isinstance(noise, GaussianMixture):
        return require_mixture(noise, name, dim)
    covariance = validation.validate_finite_array(noise, name)
    return _create_gaussian(np.zeros(dim or max(len(np.atleast_1d(covariance)), 1)), covariance, name, ())


def _create_gaussian(mean: Floats, covariance: Floats, name: str, angles: Iterable[int]) -> GaussianMixture:
    """Return the mixture of one component, after validating `covariance`, whose errors name `name`."""
    d = len(mean)
    check_size(1, d)
    if covariance.shape not in ((), (d,), (d, d)):
        raise ValueError(f"{name} must have shape ({d}, {d}), not {covariance.shape}")
    matrix = covariance if covariance.ndim == 2 else covariance * np.eye(d)
    angles = validation.validate_indices(angles, "angles", d)
    return create_unchecked_mixture(np.zeros(1), mean[None], validate_covariances(matrix[None], name), angles)
