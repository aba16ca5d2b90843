"""A mixture before and after reduction."""

import numpy as np
from matplotlib.figure import Figure

from gmtrack.mixture import GaussianMixture
from gmtrack.plotting.density import compute_extent, marginalize_to_plane, plot_density
from gmtrack.plotting.style import VERMILION, apply_style, create_figure, escape_text


def reduction_figure(before: GaussianMixture, after: GaussianMixture, name: str = "reduced") -> Figure:
    """Draw two mixtures side by side, at the same scale: their first two states, or their only one.

    Args:
        before: The reducer's input.
        after: Its result.
        name: The title over `after`.

    Returns:
        A figure that is not registered with pyplot; save it with its `savefig`.
    """
    with apply_style():
        figure = create_figure(9.5, 4.2)
        axes = figure.subplots(1, 2, sharex=True, sharey=True)
        for ax, mixture, title in zip(axes, (before, after), ("input", escape_text(name)), strict=True):
            plot_density(mixture, ax=ax)
            ax.set(title=f"{title}: {len(mixture):,} component{'s' * (len(mixture) != 1)}", xlabel="state 0")
        marginal = marginalize_to_plane(before)
        corners = np.vstack([compute_extent(marginal), compute_extent(marginalize_to_plane(after), 3.0)])
        limits = np.stack([corners.min(axis=0), corners.max(axis=0)], axis=1)
        axes[0].set(xlim=limits[0], ylabel="density" if before.dim == 1 else "state 1")
        if before.dim > 1:
            axes[0].set(ylim=limits[1])
        else:
            grid = np.linspace(limits[0, 0], limits[0, 1], 400)
            axes[1].plot(grid, marginal.pdf(grid), color=VERMILION, linestyle="--", label="input")
            axes[1].legend()
    return figure
