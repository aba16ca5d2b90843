"""Plots of one mixture's density and components."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Ellipse

from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture
from gmtrack.plotting.style import BLACK, BLUE, get_or_create_axes

_CONTOUR_MASSES = np.array([0.99, 0.95, 0.8, 0.5])
_OPACITIES = (0.13, 0.27, 0.45, 0.7)


def plot_density(mixture: GaussianMixture, *, components: bool = True, ax: Axes | None = None) -> Axes:
    """Draw a mixture's first two states, or its only one.

    In the plane, the filled contours enclose 50, 80, 95 and 99% of the probability.

    Args:
        mixture: Of any dimension.
        components: Whether to add each component's 2-sd ellipse or weighted curve, with opacity by weight.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    ax = get_or_create_axes(ax)
    marginal = marginalize_to_plane(mixture)
    if marginal.dim == 1:
        low, high = compute_extent(marginal)[:, 0]
        grid = np.linspace(low, high, 400)
        ax.fill_between(grid, marginal.pdf(grid[:, None]), color=BLUE, alpha=0.35, linewidth=0)
    else:
        _fill_contours(marginal, ax)
    if components:
        outline_components(marginal, ax, BLACK)
    return ax


def marginalize_to_plane(mixture: GaussianMixture) -> GaussianMixture:
    """Return the marginal of the first two states of `mixture`, with a variance floor so it can be drawn."""
    marginal = mixture.marginal(list(range(min(mixture.dim, 2))))
    floor = 1e-6 * np.diag(marginal.cov()) + (1e-9 * (1 + np.abs(marginal.mean()))) ** 2
    return GaussianMixture(marginal.weights, marginal.means, marginal.covariances + np.diag(floor))


def compute_extent(mixture: GaussianMixture, sds: float = 3.6) -> Floats:
    """Return the corners (2, d) of a box around ±`sds` sd of the non-negligible components of `mixture`."""
    is_significant = mixture.weights >= 0.005 * mixture.weights.max()
    means = mixture.means[is_significant]
    half_widths = sds * np.sqrt(mixture.covariances[is_significant].diagonal(axis1=1, axis2=2))
    return np.array([(means - half_widths).min(axis=0), (means + half_widths).max(axis=0)])


def _fill_contours(mixture: GaussianMixture, ax: Axes) -> None:
    # The grid follows the principal axes, so that an elongated belief is resolved as well as a round one.
    rotation = np.linalg.eigh(mixture.cov())[1]
    covariances = rotation.T @ mixture.covariances @ rotation
    rotated = GaussianMixture(mixture.weights, mixture.means @ rotation, covariances)
    low, high = compute_extent(rotated)
    grid = np.stack(np.meshgrid(*np.linspace(low, high, 120).T), axis=-1)
    density = rotated.pdf(grid.reshape(-1, 2))
    descending = np.sort(density)[::-1]
    mass = np.cumsum(descending)
    levels = np.unique([*descending[mass.searchsorted(_CONTOUR_MASSES * mass[-1])], 2 * descending[0]])
    if len(levels) > 1:
        x, y = np.moveaxis(grid @ rotation.T, -1, 0)
        colors = [to_rgba(BLUE, opacity) for opacity in _OPACITIES]
        contours = ax.contourf(x, y, density.reshape(x.shape), levels, colors=colors, antialiased=True)
        contours.sticky_edges.x[:] = contours.sticky_edges.y[:] = []


def outline_components(mixture: GaussianMixture, ax: Axes, color: str, max_count: int = 128) -> None:
    """Outline in `color` the `max_count` components of highest weight of `mixture`, of one or two states."""
    weights = mixture.weights
    for index in np.argsort(-weights)[:max_count]:
        mean = mixture.means[index]
        covariance = mixture.covariances[index]
        style = {"color": color, "alpha": 0.2 + 0.7 * (weights[index] / weights.max()) ** 0.5, "lw": 0.8}
        if mixture.dim == 1:
            sd = np.sqrt(covariance[0, 0])
            offsets = np.linspace(-4, 4, 60)
            height = weights[index] / (sd * np.sqrt(2 * np.pi))
            ax.plot(mean[0] + sd * offsets, height * np.exp(-(offsets**2) / 2), **style)
        else:
            variances, axes = np.linalg.eigh(covariance)
            angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
            width, height = 4 * np.sqrt(variances.clip(0))
            ax.add_patch(Ellipse(tuple(mean), width, height, angle=angle, fill=False, **style))
