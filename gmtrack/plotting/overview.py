"""The overview and the separate figures of a single-target run."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gmtrack.fusion import FusionTrack
from gmtrack.plotting import fusion, series
from gmtrack.plotting.scene import plot_scene
from gmtrack.plotting.style import apply_style, create_figure, save_figure
from gmtrack.scenario import Result

_MAX_PANELS = 12  # in one figure

type _Panel = Callable[..., Any]
"""Draws on its keyword argument `ax`."""


def _collect_panels(result: Result) -> dict[str, list[_Panel]]:
    """Return the time series panels that apply to `result`, by the name of their file."""
    track, scores = result.track, result.scores
    panels: dict[str, list[_Panel]] = {}
    if scores is not None:
        panels["errors"] = [
            partial(series.plot_errors, track, errors, result.scenario.states.index(name))
            for name, errors in zip(scores.states[:_MAX_PANELS], scores.errors.T, strict=False)
            if not np.isnan(errors).all()
        ]
    if "nis" in result.summary:
        panels["innovations"] = [partial(series.plot_innovations, track)]
    panels["components"] = [partial(series.plot_components, track)]
    if result.summary.get("reduction_loss"):
        panels["components"].append(partial(series.plot_reduction_loss, track))
    if track.mode_probabilities is not None:
        panels["modes"] = [partial(series.plot_modes, track)]
    if names := list(result.scenario.motion.unknowns)[:_MAX_PANELS]:
        panels["unknowns"] = [partial(series.plot_state, track, name, result.dataset.truth) for name in names]
    if isinstance(track, FusionTrack):
        panels["weights"] = [partial(fusion.plot_weights, track)]
        panels["weights"].append(partial(fusion.plot_effective_sensors, track))
        panels["faults"] = [partial(fusion.plot_faults, track)]
    return panels


def _stack_panels(figure: Any, panels: Sequence[_Panel]) -> None:
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for panel, ax in zip(panels, column, strict=True):
        panel(ax=ax)
    for ax in column[:-1]:
        ax.set_xlabel("")


def overview_figure(result: Result) -> Figure:
    """Draw the track beside its error, its component counts, and any fusion weights and faults.

    Args:
        result: From `Scenario.run`.

    Returns:
        A figure that is not registered with pyplot; save it with its `savefig`.
    """
    panels = _collect_panels(result)
    if "errors" in panels:
        panels.pop("innovations", None)
    if result.track.components_before.max() == 1 and len(panels) > 1:
        del panels["components"]
    with apply_style():
        figure = create_figure(12, max(5.8, 1.65 * len(panels)))
        grid = figure.add_gridspec(1, 2, width_ratios=(1.35, 1))
        plot_scene(result, figure.add_subfigure(grid[0]).subplots())
        _stack_panels(figure.add_subfigure(grid[1]), [group[0] for group in panels.values()])
    return figure


def save_run_figures(result: Result, folder: str | Path, formats: Sequence[str] = ("png",)) -> None:
    """Write the overview, and each of its panels as a separate figure.

    Args:
        result: From `Scenario.run`.
        folder: The output directory, as for `Result.save`.
        formats: Any of "png", "pdf" and "svg".
    """
    if not formats:
        return
    with apply_style():
        figures = {"overview": overview_figure(result), "track": create_figure(8, 6.5)}
        plot_scene(result, figures["track"].subplots())
        for name, panels in _collect_panels(result).items():
            figures[name] = create_figure(8, 1.4 + 1.5 * len(panels))
            _stack_panels(figures[name], panels)
        if isinstance(result.track, FusionTrack):
            figures["correlations"] = create_figure(5.5, 4.8)
            fusion.plot_correlations(result.track, ax=figures["correlations"].subplots())
        with result.create_results_directory(folder).stage_files() as staging:
            for name, figure in figures.items():
                save_figure(figure, staging, name, formats)
