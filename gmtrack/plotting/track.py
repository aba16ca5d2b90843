"""The track in the plane, or a single state over time."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm

from gmtrack._utils.arrays import Floats
from gmtrack.data.dataset import Truth
from gmtrack.filtering import Track
from gmtrack.mixture import GaussianMixture
from gmtrack.plotting.density import compute_extent, marginalize_to_plane, plot_density
from gmtrack.plotting.series import TIME_LABEL
from gmtrack.plotting.style import BLACK, BLUE, choose_width, escape_text, get_or_create_axes

_MAX_POINTS = 20_000
_MAX_DENSITIES = 12


def plot_track(
    track: Track,
    truth: Truth | None = None,
    *,
    ndim: int = 2,
    axes: Sequence[int] | None = None,
    beliefs: Mapping[int, GaussianMixture] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the estimates and the belief's density.

    Args:
        track: From any filter.
        truth: It is drawn too, if it has the states that are drawn.
        ndim: 2 for the first two states in the plane, or 1 for the first over time.
        axes: The one or two coordinates to draw instead of those.
        beliefs: By step index; by default those that the track kept.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    ax = get_or_create_axes(ax)
    indices = list(range(min(ndim, 2, len(track.state_names))) if axes is None else axes)
    states = [track.state_names[index] for index in indices]
    beliefs = dict(enumerate(track.beliefs)) if beliefs is None else beliefs
    if len(states) == 2:
        _plot_densities(beliefs, indices, ax)
        ax.set(xlabel=escape_text(states[0]), ylabel=escape_text(states[1]))
        ax.set_aspect("equal", adjustable="datalim")
    else:
        _plot_density_history(track.times[list(beliefs)], list(beliefs.values()), indices[0], ax)
        ax.set(xlabel=TIME_LABEL, ylabel=escape_text(states[0]))
    if truth is not None and set(states) <= set(truth.names):
        points = _downsample_line(truth.times, truth.values[:, [truth.names.index(name) for name in states]])
        ax.plot(*points, color=BLACK, lw=0.9, ls=(0, (4, 2)), label="truth", zorder=4)
    points = _downsample_line(track.times, track.means[:, indices])
    ax.plot(*points, color=BLUE, lw=choose_width(len(track)), label="estimate", zorder=3)
    if beliefs:
        ax.fill([], [], color=BLUE, alpha=0.4, lw=0, label="belief")
    ax.legend()
    return ax


def _downsample_line(times: Floats, values: Floats) -> Floats:
    """Return the rows x and y of a line: the columns of `values` (T, 2), or `times` and `values` (T, 1)."""
    stride = -(-len(times) // _MAX_POINTS)
    return np.vstack([times[::stride], values[::stride].T])[-2:]


def _plot_densities(beliefs: Mapping[int, GaussianMixture], indices: list[int], ax: Axes) -> None:
    """Draw the marginals on `indices` of evenly spaced `beliefs`, except any that overlap earlier ones."""
    candidates = list(beliefs.values())
    boxes: list[Floats] = []
    for index in np.unique(np.linspace(0, len(beliefs) - 1, min(_MAX_DENSITIES, len(beliefs)), dtype=int)):
        belief = candidates[index].marginal(indices)
        box = compute_extent(marginalize_to_plane(belief), sds=1.0)
        has_overlap = any((box[0] < high).all() and (low < box[1]).all() for low, high in boxes)
        if index == len(beliefs) - 1 or not has_overlap:
            plot_density(belief, components=False, ax=ax)
            boxes.append(box)


def _plot_density_history(times: Floats, beliefs: list[GaussianMixture], index: int, ax: Axes) -> None:
    """Draw the density of state `index` of `beliefs` over `times` as a heatmap, with each peak at 1."""
    if len(beliefs) < 2:
        return
    stride = -(-len(beliefs) // 500)
    marginals = [marginalize_to_plane(belief.marginal([index])) for belief in beliefs[::stride]]
    boxes = np.array([compute_extent(marginal, sds=2.5) for marginal in marginals])
    grid = np.linspace(boxes.min(), boxes.max(), 400)
    log_densities = np.array([marginal.logpdf(grid[:, None]) for marginal in marginals])
    cmap = LinearSegmentedColormap.from_list("density", ["white", "#5AA3CE"])
    relative = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    ax.pcolormesh(times[::stride], grid, relative.T, cmap=cmap, norm=PowerNorm(0.6), rasterized=True)
