"""Propagating a batch through a model, and between motion modes."""

import numpy as np

from gmtrack._kernels.filtering import kalman, modes
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.inference.linearization import Linearized
from gmtrack.mixture import GaussianMixture, MixtureBatch


def predict(linearized: Linearized, noise: GaussianMixture, angles: tuple[int, ...] = ()) -> MixtureBatch:
    """Return the batch of y + noise, where y is a motion's next state or a sensor's measurement.

    A component w N(μ, P) and a noise component v N(b, R) give the child w v N(ŷ + b, H P Hᵀ + Ω + R).

    Args:
        linearized: The batch of x, with ŷ, H and Ω for each component.
        noise: Of the dimension of y.
        angles: The indices of y that are angles.

    Raises:
        StateOverflowError: If a child is not finite.
    """
    batch, affine = linearized
    bounds = batch._bounds.copy()
    packed = kalman.transform(batch._packed, bounds, affine, noise._factors, angle_math.encode_mask(angles))
    return MixtureBatch(packed, bounds, noise._dim, angles)


def switch_mode(batch: MixtureBatch, transition: Floats, mode: int) -> MixtureBatch:
    """Return the part of `batch` that switches to `mode`, under the probabilities `transition` (from, to)."""
    bounds = batch._bounds.copy()
    return batch.with_arrays(modes.switch_to_mode(batch._packed, bounds, transition, mode), bounds)


def expand_to_modes(prior: GaussianMixture, probabilities: Floats) -> MixtureBatch:
    """Return `prior` as a batch of one. Without modes, it is repeated with the `probabilities` (K,)."""
    batch = MixtureBatch.from_mixtures([prior])
    if len(probabilities) > 1 and prior.modes.any():
        if prior.modes.max() >= len(probabilities):
            raise ValueError(
                f"prior has a mode {prior.modes.max()}, but the motion has only {len(probabilities)} modes"
            )
        return batch
    if len(probabilities) == 1 and not prior.modes.any():
        return batch
    possible_modes = np.flatnonzero(probabilities)
    copies = batch.take(np.zeros_like(possible_modes)).assign_modes(possible_modes)
    return copies.scale_weights(np.log(probabilities[possible_modes])).join_groups(len(possible_modes))
