"""The prediction, the update and the backward step of the grid filter."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, special

from gmtrack._utils.arrays import Floats
from gmtrack.baselines.lattice import (
    NEGLIGIBLE,
    Grid,
    Lattice,
    compute_bounding_box,
    compute_spacing,
    discretize_density,
)
from gmtrack.inference import SensorMeasurement
from gmtrack.motion import Transition

# Point masses cause ripple at their spacing. If the images of neighboring points are at most this many cells
# apart, the ripple is at frequencies that the splines remove.
_MAX_IMAGE_DISTANCE = 1.1
_RIPPLE_LEVEL = 10 * NEGLIGIBLE  # of the peak; a prediction below it is unreliable
_MAX_UNRELIABLE_MASS = 1e-3  # the fraction of the posterior that may lie where the prediction is unreliable
_TAPER_WIDTH = 3.0  # of β's edge, in cells; a sharper edge rings, and a wider one needs more points

type Likelihood = Callable[[Floats], Floats]
"""Takes states (P, d), and returns the likelihood β (P,) of all later measurements, up to a factor."""


class Stage(NamedTuple):
    """A `transition` from the density `before`, and the `measurements` that were applied after it."""

    before: Grid
    transition: Transition
    measurements: Sequence[SensorMeasurement] = ()


class _GridImage:
    """The image of the points of `grid` under the function f of `transition`.

    Attributes:
        is_evaluated: False where the density is negligible, since the model need not be valid there.
        points: f at each point; NaN where it is not evaluated.
        in_support: Where the density is above the ripple.
    """

    def __init__(self, grid: Grid, transition: Transition) -> None:
        points = grid.lattice.points
        self.is_evaluated = np.abs(grid.density) > 0.01 * NEGLIGIBLE * grid.density.max()
        self.points = np.full_like(points, np.nan)
        self.points[self.is_evaluated] = transition.evaluate(points[self.is_evaluated])
        self.in_support = grid.density > NEGLIGIBLE * grid.density.max()

    def compute_max_differences(self) -> Floats:
        """Return (d, d): row j holds each coordinate's largest change in f between neighbors along axis j."""
        points = np.where(self.in_support[..., None], self.points, np.nan)
        d = self.in_support.ndim
        return np.array([np.fmax.reduce(np.abs(np.diff(points, axis=j)).reshape(-1, d)) for j in range(d)])


def _compute_refinement(max_differences: Floats, spacing: Floats) -> Any:
    """Return (d,) the factors by which to refine a grid, for its image to be dense at this `spacing`."""
    return np.maximum((max_differences / spacing).sum(axis=1) / _MAX_IMAGE_DISTANCE, 1.0)


def predict_grid(grid: Grid, transition: Transition) -> Grid:
    """Return p(x′) = ∫ p(x) q(x′ − f(x)) dx, for the `grid` p, and the f and noise q of `transition`."""
    image = _GridImage(grid, transition)
    max_differences = image.compute_max_differences()
    noise_low, noise_high = compute_bounding_box(transition.noise)
    noise_center = (noise_low + noise_high) / 2  # added to the image, so that it lies inside the lattice

    def compute_density(lattice: Lattice) -> Any:
        source, source_image = grid, image
        refinement = _compute_refinement(max_differences, lattice.spacing)
        if refinement.max() > 1.0:
            finer = Lattice.from_box(*grid.box, grid.lattice.spacing / refinement)
            source = Grid(finer, grid.on(finer))
            source_image = _GridImage(source, transition)
        masses = source.density[source_image.is_evaluated] * source.lattice.volume
        points = source_image.points[source_image.is_evaluated] + noise_center
        spectrum = lattice.compute_mass_spectrum(points, masses)
        spectrum *= lattice.compute_mixture_spectrum(transition.noise, noise_center)
        return fft.irfftn(spectrum, lattice.shape) / lattice.volume

    support = image.points[image.in_support]
    low, high = support.min(axis=0) + noise_low, support.max(axis=0) + noise_high
    spacing = np.maximum(grid.lattice.spacing, compute_spacing(transition.noise))
    return discretize_density(compute_density, low, high, spacing)


def _compute_log_likelihoods(lattice: Lattice, measurements: Sequence[SensorMeasurement]) -> Floats:
    """Return the joint log-likelihood of `measurements` at each point of `lattice`."""
    points = lattice.points.reshape(-1, len(lattice.shape))
    terms = (measurement.sensor.log_likelihood(points, measurement.z) for measurement in measurements)
    return sum(terms, np.zeros(len(points))).reshape(lattice.shape)


def update_grid(prediction: Grid, measurements: Sequence[SensorMeasurement]) -> tuple[Grid, float]:
    """Return p(x) p(z | x) up to a factor, and log p(z), for the `prediction` p(x) and `measurements` z."""
    log_scale = unreliable_mass = 0.0

    def compute_density(lattice: Lattice) -> Floats:
        nonlocal log_scale, unreliable_mass
        log_likelihoods = _compute_log_likelihoods(lattice, measurements)
        prior = prediction.on(lattice)
        log_scale = log_likelihoods[prior != 0].max()
        posterior: Floats = prior * np.exp(np.minimum(log_likelihoods - log_scale, 0.0))
        magnitudes = np.abs(posterior)
        unreliable_mass = magnitudes[prior < _RIPPLE_LEVEL * prior.max()].sum() / magnitudes.sum()
        return posterior

    try:
        posterior = discretize_density(compute_density, *prediction.box, prediction.lattice.spacing)
    except ValueError:
        if unreliable_mass <= _MAX_UNRELIABLE_MASS:
            raise
    if unreliable_mass > _MAX_UNRELIABLE_MASS:
        raise ValueError(
            "z lies so far in the tail of the prediction that the grid does not hold the posterior: "
            f"{unreliable_mass:.1%} of its mass is where the prediction is unreliable"
        )
    return posterior, log_scale + math.log(posterior.mass / prediction.mass)


def smooth_stage(stage: Stage, next_smoothed: Grid, next_beta: Likelihood) -> tuple[Grid, Likelihood]:
    """Return the smoothed density and β at the start of `stage`, from those at its end."""
    before, transition, measurements = stage
    noise_low, noise_high = compute_bounding_box(transition.noise)
    noise_center = (noise_low + noise_high) / 2
    low, high = next_smoothed.box
    spacing = next_smoothed.lattice.spacing
    padding = 10 * _TAPER_WIDTH * spacing + (noise_high - noise_low) / 2
    padded = Lattice.from_box(low - padding, high + padding, spacing)
    # The message p(z′ | x′) β′(x′) need not decay, so it is tapered to zero outside the smoothed density.
    tapers = [
        special.ndtr(5 - np.maximum(first - axis, axis - last) / (_TAPER_WIDTH * step))
        for axis, first, last, step in zip(padded.axes, low, high, spacing, strict=True)
    ]
    message = reduce(np.multiply.outer, tapers)
    in_window = message > NEGLIGIBLE
    message[in_window] *= next_beta(padded.points[in_window])
    log_likelihoods = _compute_log_likelihoods(padded, measurements)
    message *= np.exp(np.minimum(log_likelihoods - log_likelihoods[in_window].max(), 0.0))
    spectrum = fft.rfftn(message / message.max())
    spectrum *= np.conj(padded.compute_mixture_spectrum(transition.noise, noise_center))
    convolved_message = padded.create_spline(spectrum)

    def compute_beta(states: Floats) -> Floats:
        return convolved_message(transition.evaluate(states) + noise_center)

    def compute_density(lattice: Lattice) -> Floats:
        values = before.on(lattice)
        is_evaluated = np.abs(values) > 0.01 * NEGLIGIBLE * before.density.max()
        values[is_evaluated] *= compute_beta(lattice.points[is_evaluated])
        values[~is_evaluated] = 0.0
        return values

    # Only states that can reach `next_smoothed` have any weight.
    image = _GridImage(before, transition)
    max_differences = image.compute_max_differences()
    margin = max_differences.sum(axis=0)
    can_reach = (image.points >= low - noise_high - margin) & (image.points <= high - noise_low + margin)
    sources = before.lattice.points[can_reach.all(axis=-1) & image.in_support]
    refinement = _compute_refinement(max_differences, np.maximum(spacing, compute_spacing(transition.noise)))
    box = sources.min(axis=0), sources.max(axis=0)
    smoothed = discretize_density(compute_density, *box, before.lattice.spacing / refinement)
    return smoothed.compact(), compute_beta
