"""Gaussian mixtures, intensities and batches of them. Only this package and the kernels know the layout."""

from gmtrack._jit.interrupts import preserve_keyboard_interrupts
from gmtrack.mixture.batch import MixtureBatch
from gmtrack.mixture.components import align_mean_angles
from gmtrack.mixture.gaussian import (
    GaussianMixture,
    as_noise,
    create_unchecked_mixture,
    from_packed,
    require_mixture,
)
from gmtrack.mixture.intensity import Intensity

preserve_keyboard_interrupts()  # here, since every use of a kernel begins with a mixture

__all__ = [
    "GaussianMixture",
    "Intensity",
    "MixtureBatch",
    "align_mean_angles",
    "as_noise",
    "create_unchecked_mixture",
    "from_packed",
    "require_mixture",
]
