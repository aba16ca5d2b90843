"""A weighted sum of Gaussians that is not normalized."""

import math
from collections.abc import Callable

import numpy as np

from gmtrack._kernels.layout import LOG_WEIGHT
from gmtrack._kernels.weights import normalize_weights
from gmtrack.mixture.components import Components
from gmtrack.mixture.gaussian import GaussianMixture, from_packed


class Intensity(Components):
    """D(x) = Σₙ wₙ N(x; μₙ, Σₙ), whose integral over a region is the expected number of targets there.

    Every reducer accepts an intensity, and preserves its mass.

    Args:
        weights: (N,), non-negative. They are not normalized, and may all be zero.
        means: As for `GaussianMixture`.
        covariances: As for `GaussianMixture`.
        angles: As for `GaussianMixture`.
        modes: As for `GaussianMixture`.

    Examples:
        >>> Intensity([2.0, 0.5], means=[0, 4], covariances=[1, 1])
        <Intensity: 2 components, mass 2.5>
    """

    __slots__ = ()

    @property
    def mass(self) -> float:
        """The sum of the weights, which is the expected number of targets."""
        return math.fsum(self.weights.tolist())

    def __repr__(self) -> str:
        return f"<Intensity: {len(self)} component{'s' * (len(self) != 1)}, mass {self.mass:.4g}>"

    def normalized(self) -> GaussianMixture:
        """Return the density D / mass. Raise a ValueError if the mass is zero."""
        packed = self._packed.copy()
        if normalize_weights(packed) == -math.inf:
            raise ValueError("an intensity of mass zero has no density")
        return from_packed(packed, self._dim, self._angles)

    def map_density(self, change: Callable[[GaussianMixture], GaussianMixture]) -> Intensity:
        """Return the intensity of equal mass whose density is `change(self.normalized())`.

        If the mass is zero, the result has no components, and `change` is not called.
        """
        packed = self._packed.copy()
        log_mass = normalize_weights(packed)
        if log_mass == -math.inf:
            return intensity_from_packed(np.empty((len(packed), 0)), self._dim, self._angles)
        result = change(from_packed(packed, self._dim, self._angles))._packed.copy()
        result[LOG_WEIGHT] += log_mass
        return intensity_from_packed(result, self._dim, self._angles)


intensity_from_packed = Intensity._from_packed
