"""A measurement with its context, and the scaling of a sensor's noise to the accuracy that a log reports."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils.arrays import Floats
from gmtrack.mixture.gaussian import GaussianMixture, create_unchecked_mixture, generate_centered_gaussians
from gmtrack.models.representation import ParameterRepr

type Noise = ArrayLike | GaussianMixture
"""A mixture; or a covariance, its diagonal or one variance."""


@dataclass(frozen=True, slots=True, repr=False)
class Measurement(ParameterRepr):
    """A value `z` with its context: the values that apply to this measurement alone.

    Attributes:
        z: The measured values.
        noise: Replaces the sensor's noise.
        position: The sensor's position at the time of the measurement.
        velocity: The sensor's velocity at that time.
        data: Further values by name, such as a satellite's position, for the functions that name them.
    """

    z: ArrayLike
    noise: Noise | None = None
    position: ArrayLike | None = None
    velocity: ArrayLike | None = None
    data: Mapping[str, Any] | None = None

    @classmethod
    def from_context(cls, z: ArrayLike, context: dict[str, Any]) -> Measurement:
        """Return a measurement of `z` with the dict `context`, of which it takes ownership.

        Entries other than "noise", "position" and "velocity" become its `data`.
        """
        noise = context.pop("noise", None)
        return cls(z, noise, context.pop("position", None), context.pop("velocity", None), context or None)

    def copy_context(self) -> dict[str, Any]:
        """Return copies of the position, the velocity and the entries of `data`, by name."""
        if self.data is not None and not isinstance(self.data, Mapping):
            raise ValueError(f"data must be a dict from names to values, not {type(self.data).__name__}")
        platform = {"position": self.position, "velocity": self.velocity}
        context = {name: value for name, value in platform.items() if value is not None}
        return {name: copy.copy(value) for name, value in (context | dict(self.data or {})).items()}


class Accuracy(GaussianMixture):
    """The covariance that a log reports for one row, to which a sensor scales its noise."""

    __slots__ = ()


def generate_accuracies(covariances: Floats) -> Iterator[Accuracy]:
    """Yield an `Accuracy` for each of `covariances` (n, m, m)."""
    for gaussian in generate_centered_gaussians(covariances):
        gaussian.__class__ = Accuracy
        yield cast(Accuracy, gaussian)


def scale_noise(noise: GaussianMixture, covariances: Floats) -> GaussianMixture:
    """Return `noise` scaled to each of `covariances` (n, m, m), as n concatenated mixtures.

    A covariance C replaces Σ, that of the main component. Every other Σₖ becomes A Σₖ Aᵀ with A = C^½ Σ^−½,
    so outliers keep their relative width. Weights and means are unchanged. An axis whose variance in C is
    zero has unknown accuracy, and keeps the variance of `noise`.
    """
    main_covariance = noise.covariances[find_main_component(noise)]
    is_unknown = covariances.diagonal(axis1=1, axis2=2) == 0
    scaled = (covariances + main_covariance * (is_unknown[:, :, None] & is_unknown[:, None, :]))[:, None]
    if len(noise) > 1:
        try:
            A = compute_symmetric_roots(scaled) @ np.linalg.inv(compute_symmetric_roots(main_covariance))
        except np.linalg.LinAlgError:
            raise ValueError("a row's accuracy cannot scale noise whose main component has sd 0") from None
        scaled = A @ noise.covariances @ A.mT
    indices = np.arange(len(covariances) * len(noise)) % len(noise)
    flat = scaled.reshape(-1, noise.dim, noise.dim)
    return create_unchecked_mixture(noise.log_weights[indices], noise.means[indices], flat)


def find_main_component(noise: GaussianMixture) -> int:
    """Return the index of the inlier component of `noise`: the heaviest, and among ties the narrowest."""
    return int(np.lexsort((noise.covariances.trace(axis1=1, axis2=2), -noise.log_weights))[0])


def compute_symmetric_roots(covariances: Floats) -> Floats:
    """Return the symmetric square roots of `covariances` (..., m, m), which ignore the order of the axes."""
    variances, axes = np.linalg.eigh(covariances)
    roots: Floats = (axes * np.sqrt(np.maximum(variances, 0.0))[..., None, :]) @ axes.mT
    return roots
