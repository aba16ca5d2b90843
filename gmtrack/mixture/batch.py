"""`MixtureBatch`: many mixtures in one array, so that one kernel call processes them all."""

import operator
from collections.abc import Sequence
from typing import overload

import numpy as np

from gmtrack._kernels import batches
from gmtrack._kernels.angles import align_batch_angles
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, MODE, ORIGIN
from gmtrack._kernels.reduction.clusters import merge_labels
from gmtrack._kernels.weights import select_components
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.mixture.components import Components, pack_components
from gmtrack.mixture.gaussian import GaussianMixture, from_packed


class MixtureBatch(Sequence[GaussianMixture]):
    """A sequence of B mixtures over the same state, such as the runs of a study or the beliefs of a track.

    Each mixture has a separate mass, which need not be one. Covariances are stored as L D Lᵀ factors, which
    preserve a small variance beside a huge one. Create a batch with `MixtureBatch.from_mixtures`.

    The constructor and the methods pass their arguments to kernels without checking shapes or indices.

    Args:
        packed: The N components of all the mixtures, in the kernels' layout.
        bounds: (B + 1,) mixture b has the components `bounds[b]:bounds[b + 1]`.
        dim: The dimension d.
        angles: The indices of the coordinates that are angles.
    """

    __slots__ = ("_bounds", "_packed", "angles", "dim")

    def __init__(self, packed: Floats, bounds: Ints, dim: int, angles: tuple[int, ...] = ()) -> None:
        self._packed = packed
        self._bounds = bounds
        self.dim = dim
        self.angles = angles

    @classmethod
    def from_mixtures(cls, mixtures: Sequence[Components]) -> MixtureBatch:
        """Return the batch of one or more `mixtures` or intensities, all of the same dimension and angles."""
        first = mixtures[0]
        packed = first._packed if len(mixtures) == 1 else np.hstack([mixture._packed for mixture in mixtures])
        bounds = _compute_bounds([len(mixture) for mixture in mixtures])
        return cls(batches.factorize_covariances(packed), bounds, first._dim, first._angles)

    @classmethod
    def from_factors(
        cls, log_weights: Floats, means: Floats, factors: Floats, modes: Ints, angles: tuple[int, ...]
    ) -> MixtureBatch:
        """Return the batch of one mixture. Each argument becomes the attribute of the same name."""
        packed = pack_components(log_weights, means, factors)
        packed[MODE] = modes
        return cls(packed, _compute_bounds([len(means)]), means.shape[1], angles)

    @classmethod
    def concatenate(cls, parts: Sequence[MixtureBatch]) -> MixtureBatch:
        """Return the batch of all the mixtures of one or more batches `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        ends = np.concatenate([part._bounds[1:] for part in parts])
        offsets = np.cumsum([0, *(part._packed.shape[1] for part in parts[:-1])])
        bounds = np.concatenate([[0], ends + offsets.repeat([len(part) for part in parts])])
        packed = np.concatenate([part._packed for part in parts], axis=1)  # F-ordered for single columns
        return parts[0].with_arrays(np.ascontiguousarray(packed), bounds)

    def with_arrays(self, packed: Floats, bounds: Ints) -> MixtureBatch:
        """Return the batch of a kernel's `packed` and `bounds`, with the dimension and angles of this one."""
        return MixtureBatch(packed, bounds, self.dim, self.angles)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, index: int) -> GaussianMixture: ...

    @overload
    def __getitem__(self, index: slice) -> MixtureBatch: ...

    def __getitem__(self, index: int | slice) -> GaussianMixture | MixtureBatch:
        indices = range(len(self._bounds) - 1)
        if isinstance(index, slice):
            return self.take(np.array(indices[index], np.int64))
        b = indices[operator.index(index)]
        packed = batches.expand_factors(self._packed, self._bounds[b], self._bounds[b + 1])
        return from_packed(packed, self.dim, self.angles)

    def __repr__(self) -> str:
        b, n = len(self), self.component_count
        return f"<MixtureBatch: {b} mixture{'s' * (b != 1)}, {n} component{'s' * (n != 1)}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle_batch, (self._packed, self._bounds, self.dim, self.angles)

    @property
    def component_count(self) -> int:
        """The total number of components N."""
        return int(self._packed.shape[1])

    @property
    def sizes(self) -> Ints:
        """The number of components (B,) of each mixture."""
        return self._bounds[1:] - self._bounds[:-1]

    @property
    def batch_indices(self) -> Ints:
        """The index (N,) of the mixture that each component belongs to."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def log_weights(self) -> Floats:
        """The log-weights (N,) of all components, in the order of their mixtures."""
        return np.array(self._packed[LOG_WEIGHT])

    @property
    def means(self) -> Floats:
        """The means (N, d) of all components."""
        return self._packed[MEAN : MEAN + self.dim].T.copy()

    @property
    def factors(self) -> Floats:
        """The covariance factors (N, d, d) of all components, with L below the diagonal and D on it."""
        return self._packed[MEAN + self.dim :].T.reshape(-1, self.dim, self.dim).copy()

    @property
    def modes(self) -> Ints:
        """The motion modes (N,) of all components."""
        return np.array(self._packed[MODE], dtype=np.int64)

    def take(self, indices: Ints) -> MixtureBatch:
        """Return the batch of the mixtures at `indices` (C,), which are from 0 to B − 1 and may repeat."""
        bounds = np.empty(len(indices) + 1, np.int64)
        return self.with_arrays(batches.take_mixtures(self._packed, self._bounds, indices, bounds), bounds)

    def replace_mixtures(self, indices: Ints, other: MixtureBatch) -> MixtureBatch:
        """Return the batch with the mixtures at the ascending `indices` (C,) replaced by those of `other`."""
        bounds = self._bounds.copy()
        packed = batches.replace_mixtures(self._packed, bounds, indices, other._packed, other._bounds)
        return self.with_arrays(packed, bounds)

    def add_components(self, other: MixtureBatch) -> MixtureBatch:
        """Return the batch whose mixture b has the components of `self[b]`, and then those of `other[b]`."""
        bounds = self._bounds.copy()
        packed = batches.add_batches(self._packed, bounds, other._packed, other._bounds)
        return self.with_arrays(packed, bounds)

    def join_groups(self, count: int) -> MixtureBatch:
        """Return the batch in which every `count` consecutive mixtures are joined into one."""
        return self.with_arrays(self._packed, self._bounds[::count].copy())

    def split_by_mode(self, mode_count: int) -> MixtureBatch:
        """Return the batch whose mixture b · `mode_count` + k has the components of `self[b]` in mode k.

        A mode with no components gives an empty mixture.
        """
        groups = self.batch_indices * mode_count + self.modes
        bounds = _compute_bounds(np.bincount(groups, minlength=len(self) * mode_count).tolist())
        return self.with_arrays(select_components(self._packed, groups.argsort(kind="stable")), bounds)

    def scale_weights(self, log_factors: Floats) -> MixtureBatch:
        """Return the batch with the weights of mixture b multiplied by `exp(log_factors[b])`."""
        packed = self._packed.copy()
        packed[LOG_WEIGHT] += log_factors.repeat(self.sizes)
        return self.with_arrays(packed, self._bounds)

    def normalize_mixtures(self) -> tuple[MixtureBatch, Floats]:
        """Return the batch with each mixture scaled to mass one, and the logs of the previous masses (B,)."""
        packed = self._packed.copy()
        log_masses = batches.normalize_batch(packed, self._bounds)
        return self.with_arrays(packed, self._bounds), log_masses

    def assign_modes(self, modes: Ints) -> MixtureBatch:
        """Return the batch with every component of mixture b in the mode `modes[b]`."""
        packed = self._packed.copy()
        packed[MODE] = modes.repeat(self.sizes)
        return self.with_arrays(packed, self._bounds)

    def collapse_by_mode(self) -> MixtureBatch:
        """Return this batch of one mixture with one moment-matched component per mode, in ascending order."""
        modes, labels = np.unique(self.modes, return_inverse=True)
        packed = batches.factorize_covariances(merge_labels(self.expand_factors(), labels, len(modes)))
        packed[MODE] = modes
        return self.with_arrays(packed, _compute_bounds([len(modes)]))

    def number_components(self, origins: Ints | None = None) -> MixtureBatch:
        """Return the batch with each component labeled by `origins` (N,), or by default by its index.

        A component's children inherit its label, by which the smoother finds their parent.
        """
        packed = batches.number_components(self._packed)
        if origins is not None:
            packed[ORIGIN] = origins
        return self.with_arrays(packed, self._bounds)

    def align_angles(self, angles: tuple[int, ...]) -> MixtureBatch:
        """Return the batch with these `angles`, whose means are moved to within π of their circular mean."""
        packed = self._packed
        if angles:
            packed = packed.copy()
            align_batch_angles(packed, self._bounds, angle_math.encode_mask(angles))
        return MixtureBatch(packed, self._bounds, self.dim, angles)

    def expand_factors(self) -> Floats:
        """Return all components as one packed mixture, for kernels that need covariances and not factors."""
        return batches.expand_factors(self._packed, 0, self._packed.shape[1])

    def collapse_mixtures(self, expanded: Floats | None = None) -> Floats:
        """Return a packed mixture whose component b has the mass, mean and covariance of `self[b]`.

        `expanded` is the result of `expand_factors`, if the caller already has it.
        """
        packed = self.expand_factors() if expanded is None else expanded
        return packed if packed.shape[1] == len(self) else merge_labels(packed, self.batch_indices, len(self))

    def compute_moments(self) -> tuple[Floats, Floats]:
        """Return the mean (B, d) and the covariance (B, d, d) of each mixture. No mixture may be empty."""
        rows = self.collapse_mixtures()[MEAN:].T
        return rows[:, : self.dim], rows[:, self.dim :].reshape(-1, self.dim, self.dim)

    def compute_mode_masses(self, mode_count: int) -> Floats:
        """Return the total weight (B, mode_count) that each mixture has in each mode."""
        groups = self.batch_indices * mode_count + self.modes
        masses = np.bincount(groups, np.exp(self._packed[LOG_WEIGHT]), len(self) * mode_count)
        return masses.astype(np.float64, copy=False).reshape(-1, mode_count)


def _compute_bounds(sizes: list[int]) -> Ints:
    return np.array([0, *sizes]) if len(sizes) == 1 else np.cumsum([0, *sizes])  # `cumsum` is slower


def _unpickle_batch(packed: Floats, bounds: Ints, dim: int, angles: tuple[int, ...]) -> MixtureBatch:
    # Copy, since a worker may receive read-only buffers, for which every kernel would be compiled again.
    return MixtureBatch(np.array(packed), np.array(bounds), dim, angles)
