"""Putting mixtures in common coordinates, with a common jitter, so that they can be compared and pooled."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gmtrack._kernels.angles import compute_circular_mean
from gmtrack._kernels.divergences.density import compute_log_densities, recenter_means
from gmtrack._kernels.jitter import add_jitter, compute_default_jitter, compute_jitter, is_singular
from gmtrack._kernels.layout import MEAN
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.mixture.components import align_mean_angles
from gmtrack.mixture.gaussian import GaussianMixture, from_packed, require_mixture
from gmtrack.mixture.operations import sum_mixtures


class CommonFrame:
    """B mixtures translated to a common origin, with their angles on one branch as ordinary coordinates.

    If any component is singular, every component gets the same jitter, so that densities are finite and their
    ratios approach the correct limits.

    Args:
        mixtures: The B mixtures, all of the same dimension.
        jitter_scale: A factor on the jitter.

    Attributes:
        origin: (d,) the mean of the heaviest component, which is subtracted from every mean.
        jitter: (d,) the variances that were added, or None.
        exact: The concatenation of all components, with the weights that they have in their mixtures.
        combined: `exact` with the jitter.
        bounds: (B + 1,) mixture b has the components `bounds[b]:bounds[b + 1]`.
    """

    def __init__(self, mixtures: Sequence[GaussianMixture], jitter_scale: float = 1.0) -> None:
        self.dim = mixtures[0]._dim
        self.angles = tuple(sorted({index for mixture in mixtures for index in mixture._angles}))
        arrays = [mixture._packed for mixture in mixtures]
        self.bounds = np.array([0, *itertools.accumulate(array.shape[1] for array in arrays)])
        packed = align_mean_angles(np.concatenate(arrays, axis=1), self.angles)
        # The jitter must cover the rounding error of the original means, so it precedes the translation.
        self.jitter = jitter_scale * compute_jitter(packed, False) if is_singular(packed) else None
        self.origin = recenter_means(packed)
        self.exact = from_packed(packed, self.dim)
        self.combined = self.add_jitter(self.exact)

    @cached_property
    def mixtures(self) -> list[GaussianMixture]:
        """The B mixtures in the frame, with the jitter."""
        return self.exact_mixtures if self.jitter is None else self._split_mixtures(self.combined)

    @cached_property
    def exact_mixtures(self) -> list[GaussianMixture]:
        """The B mixtures in the frame, without the jitter."""
        return self._split_mixtures(self.exact)

    def _split_mixtures(self, mixtures: GaussianMixture) -> list[GaussianMixture]:
        spans = itertools.pairwise(self.bounds.tolist())
        return [from_packed(mixtures._packed[:, start:stop].copy(), self.dim) for start, stop in spans]

    def add_jitter(self, mixture: GaussianMixture) -> GaussianMixture:
        """Return `mixture` with this frame's jitter, if it has any."""
        if self.jitter is None:
            return mixture
        return mixture._with_packed(add_jitter(mixture._packed, self.jitter))

    def compute_log_densities(self, points: Floats) -> Floats:
        """Return the log-density (B, P) of each mixture at `points` (d, P) in the frame's coordinates."""
        return compute_log_densities(self.combined._packed, self.bounds, points)

    def to_frame_points(self, states: Floats) -> Floats:
        """Return `states` (P, d) as points (d, P) in the frame's coordinates."""
        points = np.ascontiguousarray((states.reshape(-1, self.dim) - self.origin).T)
        for index in self.angles:
            center = compute_circular_mean(self.exact._packed, 0, len(self.exact), index)
            points[index] = angle_math.unwrap_near(points[index], center)
        return points

    def to_state_coordinates(self, mixture: GaussianMixture) -> GaussianMixture:
        """Return `mixture`, which is in the frame's coordinates, in those of the state."""
        packed = mixture._packed.copy()
        packed[MEAN : MEAN + self.dim] += self.origin[:, None]
        return from_packed(align_mean_angles(packed, self.angles), self.dim, self.angles)


def align_pair(p: GaussianMixture, q: GaussianMixture) -> tuple[GaussianMixture, GaussianMixture]:
    """Validate `p` and `q`, and return them without zero weights, and with angles on the branch of `p`."""
    require_mixture(q, "q", require_mixture(p, "p").dim)
    p, q = p._remove_zero_weights(), q._remove_zero_weights()
    if not (p.angles or q.angles):
        return p, q
    angles = tuple(sorted({*p.angles, *q.angles}))
    first = align_mean_angles(p._packed.copy(), angles)
    second = align_mean_angles(q._packed.copy(), angles, around=first)
    return from_packed(first, p.dim, angles), from_packed(second, p.dim, angles)


def regularize_pair(p: GaussianMixture, q: GaussianMixture) -> tuple[GaussianMixture, GaussianMixture]:
    """Return `p` and `q` unchanged or, if either has a singular component, both with the same jitter."""
    if not (is_singular(p._packed) or is_singular(q._packed)):
        return p, q
    jitter = compute_default_jitter(sum_mixtures([p, q])._packed)
    return p._with_packed(add_jitter(p._packed, jitter)), q._with_packed(add_jitter(q._packed, jitter))
