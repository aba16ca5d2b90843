"""The base class of densities and intensities: weighted Gaussian components in the kernels' packed layout."""

import math
import reprlib
from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels.angles import align_angles_with
from gmtrack._kernels.covariances import ASYMMETRIC, VALID, symmetrize
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, MODE
from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.limits import check_size


class Components:
    """An immutable set of N weighted Gaussians in d dimensions. `GaussianMixture` documents the arguments."""

    __slots__ = ("_angles", "_dim", "_packed")
    _validate_weights = staticmethod(validation.validate_nonnegative_vector)

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        *,
        angles: Iterable[int] = (),
        modes: ArrayLike | None = None,
    ) -> None:
        weights = self._validate_weights(weights, "weights")
        means, covariances = _validate_shapes(len(weights), means, covariances)
        self._dim: int = means.shape[1]
        self._angles = validation.validate_indices(angles, "angles", self._dim)
        with np.errstate(divide="ignore"):
            packed = pack_components(np.log(weights), means, validate_covariances(covariances, "covariances"))
        self._packed = align_mean_angles(packed, self._angles)
        if modes is not None:
            modes = validation.validate_vector(modes, "modes")
            if modes.shape != weights.shape or (modes < 0).any() or (modes % 1).any():
                raise ValueError(f"modes must be {len(weights)} non-negative integers, got {modes}")
            packed[MODE] = modes

    @classmethod
    def _from_packed(cls, packed: Floats, dim: int, angles: tuple[int, ...] = ()) -> Self:
        """Wrap a kernel's `packed` output without checking or copying it. It must not be modified later."""
        instance = object.__new__(cls)
        instance._packed = packed
        instance._dim = dim
        instance._angles = angles
        return instance

    @property
    def dim(self) -> int:
        """The dimension d."""
        return self._dim

    @property
    def angles(self) -> tuple[int, ...]:
        """The indices of the coordinates that are angles."""
        return self._angles

    @property
    def log_weights(self) -> Floats:
        """The logs of the weights (N,), which are exact even where `weights` underflows."""
        return _set_read_only(self._packed[LOG_WEIGHT])

    @property
    def weights(self) -> Floats:
        """The components' weights (N,)."""
        return _set_read_only(np.exp(self._packed[LOG_WEIGHT]))

    @property
    def means(self) -> Floats:
        """The components' means (N, d)."""
        return _set_read_only(self._packed[MEAN : MEAN + self._dim].T)

    @property
    def covariances(self) -> Floats:
        """The components' covariances (N, d, d)."""
        return _set_read_only(self._packed[MEAN + self._dim :].T.reshape(-1, self._dim, self._dim))

    @property
    def modes(self) -> Ints:
        """The components' motion modes (N,), which are zero unless the motion model switches."""
        return np.asarray(self._packed[MODE], np.int64)

    def __len__(self) -> int:
        return int(self._packed.shape[1])

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (type(self), self._packed, self._dim, self._angles)


# Users' pickle files refer to this function by name.
def _unpickled(cls: type[Components], packed: Floats, dim: int, angles: tuple[int, ...]) -> Components:
    # Copy, since a worker may receive a read-only buffer, for which every kernel would be compiled again.
    return cls._from_packed(np.array(packed), dim, angles)


def pack_components(log_weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return `log_weights` (N,), `means` (N, d) and `covariances` (N, d, d) as a packed array, unchecked."""
    count, d = means.shape
    packed = np.zeros((MEAN + d + d * d, count))
    packed[LOG_WEIGHT] = log_weights
    packed[MEAN : MEAN + d] = means.T
    packed[MEAN + d :] = covariances.reshape(count, d * d).T
    return packed


def validate_covariances(matrices: Floats, name: str) -> Floats:
    """Return an exactly symmetric copy of `matrices` (N, d, d).

    Raise a ValueError that names `name` unless they are covariances up to rounding error.
    """
    result = np.array(matrices, np.float64, order="C")
    status, index = symmetrize(result)
    if status != VALID:
        label = f"{name}[{index}]" if len(result) > 1 else name
        requirement = "symmetric" if status == ASYMMETRIC else "positive semi-definite"
        raise ValueError(f"{label} is not {requirement}: got {reprlib.repr(matrices[index].tolist())}")
    return result


def get_packed_dimension(packed: Floats) -> int:
    """Return the dimension d of the components in `packed`."""
    return math.isqrt(len(packed) - MEAN)


def align_mean_angles(packed: Floats, angles: Iterable[int], around: Floats | None = None) -> Floats:
    """Move the means of the `angles`, in place, to within π of a circular mean, and return `packed`.

    The circular mean is that of the packed mixture `around`, or by default that of `packed`.
    """
    if angles:
        align_angles_with(packed, packed if around is None else around, angle_math.encode_mask(angles))
    return packed


def _validate_shapes(count: int, means: ArrayLike, covariances: ArrayLike) -> tuple[Floats, Floats]:
    """Return `means` and `covariances` as finite arrays (count, d) and (count, d, d)."""
    means = validation.validate_finite_array(means, "means")
    if means.shape == (count,):
        means = means[:, None]
    if means.ndim == 3 and means.shape[2] == 1:
        means = means[:, :, 0]
    if means.ndim != 2 or len(means) != count or means.shape[1] == 0:
        raise ValueError(f"means must have shape ({count}, d) to match the weights, not {means.shape}")
    d = means.shape[1]
    check_size(count, d)
    covariances = validation.validate_finite_array(covariances, "covariances")
    if covariances.shape != (count, d, d) and not (d == 1 and covariances.shape in ((count,), (count, 1))):
        raise ValueError(f"covariances must have shape ({count}, {d}, {d}), not {covariances.shape}")
    return means, covariances.reshape(count, d, d)


def _set_read_only(view: Floats) -> Floats:
    view.flags.writeable = False
    return view
