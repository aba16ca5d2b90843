"""Densities on evenly spaced points, in one or two dimensions. Nothing here uses gmtrack's kernels."""

import math
from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads `interpolate` on first use, which saves every study a tenth of a second
from scipy import fft

from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture

MAX_POINTS = 4_000_000
"""In one grid."""

NEGLIGIBLE = 1e-9
"""The mass that a step may leave outside the grid. With less, the splines' ripple stops it from shrinking."""

# A density is resolved if its spectrum stays below this threshold beyond half the Nyquist frequency. At that
# frequency a Gaussian's is then below the threshold's fourth power. A lower threshold needs more points.
_SPECTRUM_THRESHOLD = 1e-4
_SAFETY_FACTOR = 0.9  # on the largest sufficient spacing, so that the next step seldom has to refine
_SPLINE_DEGREE = 7
SPLINE_WIDTH = _SPLINE_DEGREE + 1
"""The points under one B-spline. A lattice has a margin of as many on each side."""


class Lattice(NamedTuple):
    """The points low + i · spacing, for integers 0 ≤ i < shape. Each field has an entry for each axis."""

    low: Floats
    spacing: Floats
    shape: tuple[int, ...]

    @classmethod
    def from_box(cls, low: Floats, high: Floats, spacing: Floats) -> Lattice:
        """Return a lattice with this `spacing` that spans the box from `low` to `high`, and a margin."""
        counts = np.ceil((high - low) / spacing) + 2 * SPLINE_WIDTH + 1
        if not counts.prod() <= MAX_POINTS:
            raise ValueError(
                f"the grid would need {counts.prod():.3g} points, past the limit of {MAX_POINTS:,}: "
                "the density has an edge, or detail that is too fine for its extent"
            )
        shape = tuple(fft.next_fast_len(int(count), True) for count in counts)
        return cls(low - SPLINE_WIDTH * spacing, spacing, shape)

    @property
    def axes(self) -> list[Floats]:
        """The coordinates along each axis."""
        return [low + spacing * np.arange(n) for low, spacing, n in zip(*self, strict=True)]

    @property
    def points(self) -> Floats:
        """(*shape, d) the coordinates of every point."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1)

    @property
    def volume(self) -> float:
        """The volume of one cell."""
        return float(self.spacing.prod())

    def compute_frequencies(self) -> list[Floats]:
        """Return the angular frequencies of `rfftn` along each axis, shaped to broadcast together."""
        cycles = [*map(fft.fftfreq, self.shape[:-1]), fft.rfftfreq(self.shape[-1])]
        radians = (math.tau * f / spacing for f, spacing in zip(cycles, self.spacing, strict=True))
        return list(np.meshgrid(*radians, indexing="ij", sparse=True))

    def compute_knots(self, axis: int) -> Floats:
        """Return the knots along `axis` of B-splines that are centered on the points."""
        indices = np.arange(self.shape[axis] + SPLINE_WIDTH) - SPLINE_WIDTH // 2
        return float(self.low[axis]) + float(self.spacing[axis]) * indices

    def _clip_points(self, points: Floats) -> Floats:
        """Return `points` (P, d), clipped to the region in which the lattice holds all their B-splines."""
        inset = _SPLINE_DEGREE // 2 + 0.01
        last = np.array(self.shape) - 1
        return points.clip(self.low + inset * self.spacing, self.low + (last - inset) * self.spacing)

    def compute_spline_spectrum(self) -> Any:
        """Return one B-spline's spectrum on the lattice. Dividing by it gives the interpolating spline."""
        lags = np.arange(-(_SPLINE_DEGREE // 2), _SPLINE_DEGREE // 2 + 1)
        values = scipy.interpolate.BSpline.basis_element(np.arange(SPLINE_WIDTH + 1) - SPLINE_WIDTH / 2)(lags)
        pairs = zip(self.compute_frequencies(), self.spacing, strict=True)
        return reduce(np.multiply, [np.cos(k[..., None] * h * lags) @ values for k, h in pairs])

    def compute_mass_spectrum(self, points: Floats, masses: Floats) -> Any:
        """Return Σ mᵢ exp(−i k·(xᵢ − low)) at the lattice's frequencies k, for `points` x and `masses` m.

        This is the non-uniform FFT with B-splines (Beylkin, 1995).
        """
        first, *others = (
            scipy.interpolate.BSpline.design_matrix(
                x, self.compute_knots(axis), _SPLINE_DEGREE, extrapolate=True
            )
            for axis, x in enumerate(self._clip_points(points).T)
        )
        gridded = (first.multiply(masses[:, None]).T @ others[0]).toarray() if others else first.T @ masses
        return fft.rfftn(gridded) / self.compute_spline_spectrum()

    def compute_mixture_spectrum(self, mixture: GaussianMixture, origin: Floats) -> Any:
        """Return Σ w exp(−i k·(μ − origin) − ½ kᵀΣk) over `mixture`, at the lattice's frequencies k."""
        k = self.compute_frequencies()
        spectrum: Any = 0.0
        for weight, mean, covariance in zip(mixture.weights, mixture.means, mixture.covariances, strict=True):
            phase = sum(k[i] * (mean[i] - origin[i]) for i in range(len(k)))
            decay = sum(k[i] * covariance[i, j] * k[j] for i, j in np.ndindex(covariance.shape))
            spectrum = spectrum + weight * np.exp(-1j * phase - 0.5 * decay)
        return spectrum

    def create_spline(self, spectrum: Any) -> Callable[[Floats], Floats]:
        """Return the function of points (P, d) with this `spectrum` on the lattice, and zero outside."""
        coefficients = fft.irfftn(spectrum / self.compute_spline_spectrum(), self.shape)
        knots = tuple(map(self.compute_knots, range(len(self.shape))))
        spline = scipy.interpolate.NdBSpline(knots, coefficients, _SPLINE_DEGREE)

        def evaluate_spline(points: Floats) -> Floats:
            is_inside = (self._clip_points(points) == points).all(axis=1)
            values = np.zeros(len(points))
            values[is_inside] = spline(points[is_inside])
            return values

        return evaluate_spline


class Grid:
    """A density in d dimensions, as its values on evenly spaced points.

    Attributes:
        lattice: The points. `lattice.axes` are their coordinates along each axis.
        density: The values, of the lattice's shape. Far in the tails they ripple about zero, at about 1e-9 of
            the peak.
    """

    def __init__(self, lattice: Lattice, density: Floats) -> None:
        self.lattice = lattice
        self.density = density

    def __repr__(self) -> str:
        mean, covariance = self.moments()
        shape = " × ".join(map(str, self.density.shape))
        with np.printoptions(precision=4):
            return f"<Grid: {shape} points, mean {mean}, sd {np.sqrt(covariance.diagonal())}>"

    @property
    def mass(self) -> float:
        """The integral of the density."""
        return float(self.density.sum()) * self.lattice.volume

    def _compute_support(self) -> tuple[Floats, Floats]:
        """Return the points (P, d) whose density is above the ripple, and their masses, which sum to one."""
        mask = self.density > NEGLIGIBLE * self.density.max()
        return self.lattice.points[mask], self.density[mask] / self.density[mask].sum()

    def moments(self) -> tuple[Floats, Floats]:
        """Return the mean (d,) and the covariance (d, d)."""
        points, masses = self._compute_support()
        mean = masses @ points
        offsets = points - mean
        return mean, (offsets.T * masses) @ offsets

    def kl(self, belief: GaussianMixture) -> float:
        """Return KL(p ‖ q) = Σᵢ mᵢ log(p(xᵢ) / q(xᵢ)), for this density p of masses m and a `belief` q."""
        points, masses = self._compute_support()
        return float(masses @ (np.log(masses / self.lattice.volume) - belief.logpdf(points)))

    def on(self, lattice: Lattice) -> Floats:
        """Return the density at the points of another `lattice`, interpolated by splines."""
        source = self.lattice
        values: Floats = fft.irfftn(fft.rfftn(self.density) / source.compute_spline_spectrum(), source.shape)
        for axis, coordinates in enumerate(lattice.axes):
            knots, coefficients = source.compute_knots(axis), np.moveaxis(values, axis, 0).copy()
            spline = scipy.interpolate.BSpline.construct_fast(knots, coefficients, _SPLINE_DEGREE, False)
            values = np.moveaxis(np.nan_to_num(spline(coordinates), copy=False), 0, axis)
        return values

    @cached_property
    def needed_spacing(self) -> Floats:
        """(d,) the largest spacing that resolves the density."""
        spectrum = np.abs(fft.rfftn(self.density))
        mask = spectrum >= _SPECTRUM_THRESHOLD * spectrum.max()
        frequencies = (np.broadcast_to(k, mask.shape) for k in self.lattice.compute_frequencies())
        bandwidths: Floats = np.array([np.abs(k[mask]).max() for k in frequencies])
        # A band ends between two of the lattice's frequencies.
        bandwidths += math.pi / (self.lattice.spacing * self.lattice.shape)
        return math.pi / (2 * bandwidths)

    @cached_property
    def box(self) -> tuple[Floats, Floats]:
        """The low and high corners (d,) of a box that holds all but a negligible mass."""
        limits = []
        for axis, coordinates in enumerate(self.lattice.axes):
            marginal = np.moveaxis(self.density, axis, 0).reshape(len(coordinates), -1).sum(axis=1)
            limits.append(coordinates[marginal > NEGLIGIBLE * marginal.sum()][[0, -1]])
        low, high = np.transpose(limits)
        return low, high

    def compact(self) -> Grid:
        """Return the normalized density, on no more points than it needs."""
        lattice = Lattice.from_box(*self.box, _SAFETY_FACTOR * self.needed_spacing)
        density = self.on(lattice)
        return Grid(lattice, density / (density.sum() * lattice.volume))


def discretize_density(
    density: Callable[[Lattice], Floats], low: Floats, high: Floats, spacing: Floats
) -> Grid:
    """Return `density` in the box from `low` to `high`, on a lattice refined from `spacing` to resolve it."""
    while True:
        lattice = Lattice.from_box(low, high, spacing)
        grid = Grid(lattice, density(lattice))
        if (grid.needed_spacing >= spacing).all():
            return grid
        spacing = np.minimum(spacing, _SAFETY_FACTOR * grid.needed_spacing)


def compute_spacing(mixture: GaussianMixture) -> Floats:
    """Return (d,) a spacing that resolves every component of `mixture`; zeros if one is singular."""
    try:
        inverse_roots = np.linalg.inv(np.linalg.cholesky(mixture.covariances))
    except np.linalg.LinAlgError:
        return np.zeros(mixture.dim)
    # The spectrum exp(−½ kᵀΣk) falls to the threshold within |kᵢ| ≤ √(−2 log(threshold) (Σ⁻¹)ᵢᵢ).
    bandwidths: Floats = np.sqrt(
        -2 * math.log(_SPECTRUM_THRESHOLD) * (inverse_roots**2).sum(axis=1).max(axis=0)
    )
    return _SAFETY_FACTOR * math.pi / (2 * bandwidths)


def compute_bounding_box(mixture: GaussianMixture) -> tuple[Floats, Floats]:
    """Return the corners (d,) of a box outside which each component is `NEGLIGIBLE` relative to its peak."""
    half_widths = np.sqrt(-2 * math.log(NEGLIGIBLE) * mixture.covariances.diagonal(axis1=1, axis2=2))
    return (mixture.means - half_widths).min(axis=0), (mixture.means + half_widths).max(axis=0)
