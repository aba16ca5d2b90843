"""Figures. Each `plot_` function draws on `ax`, or on a new figure, and returns the axes."""

from gmtrack.plotting.animation import save_animation
from gmtrack.plotting.density import plot_density
from gmtrack.plotting.fusion import plot_correlations, plot_effective_sensors, plot_faults, plot_weights
from gmtrack.plotting.overview import overview_figure, save_run_figures
from gmtrack.plotting.reduction import reduction_figure
from gmtrack.plotting.series import (
    plot_components,
    plot_errors,
    plot_innovations,
    plot_modes,
    plot_reduction_loss,
    plot_state,
)
from gmtrack.plotting.targets import plot_targets, save_targets_animation, save_targets_figure, targets_figure
from gmtrack.plotting.track import plot_track

__all__ = [
    "overview_figure",
    "plot_components",
    "plot_correlations",
    "plot_density",
    "plot_effective_sensors",
    "plot_errors",
    "plot_faults",
    "plot_innovations",
    "plot_modes",
    "plot_reduction_loss",
    "plot_state",
    "plot_targets",
    "plot_track",
    "plot_weights",
    "reduction_figure",
    "save_animation",
    "save_run_figures",
    "save_targets_animation",
    "save_targets_figure",
    "targets_figure",
]
