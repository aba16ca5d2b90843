"""Plots of a `FusionFilter`'s weights, fault probabilities and learned correlations."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from gmtrack._utils.arrays import Floats, Ints
from gmtrack.filtering import Track
from gmtrack.fusion import FusionTrack
from gmtrack.plotting.series import BIN_COUNT, TIME_LABEL, compute_bin_means, format_time_axes, select_extrema
from gmtrack.plotting.style import BLACK, BLUE, GRAY, VERMILION, choose_width, escape_text, get_or_create_axes

_BLUES = LinearSegmentedColormap.from_list("blues", ["#F1F4F7", BLUE, "#08304B"])
_REDS = LinearSegmentedColormap.from_list("reds", ["#F1F4F7", VERMILION])
_MAX_ANNOTATED = 10  # with more sensors, the numbers do not fit in their cells


def _require_fusion_track(track: Track) -> FusionTrack:
    if not isinstance(track, FusionTrack):
        raise ValueError(f"track must come from a FusionFilter, got a {type(track).__name__}")
    return track


def _plot_heatmap(ax: Axes, track: FusionTrack, values: Floats, cmap: Any) -> tuple[Ints, Floats]:
    """Draw `values` (T, S) from 0 to 1 with a row for each sensor. Return each bin's first step and time."""
    starts = np.arange(0, len(track), -(-len(track) // BIN_COUNT))
    times, means = compute_bin_means(track.times, starts), compute_bin_means(values, starts)
    rows = np.arange(len(track.sensors))
    mesh = ax.pcolormesh(times, rows, means.T, shading="nearest", cmap=cmap, vmin=0, vmax=1)
    ax.hlines(rows[1:] - 0.5, 0, 1, transform=ax.get_yaxis_transform(), color="white", lw=2.5)
    ax.set_yticks(rows, [escape_text(name) for name in track.sensors])
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel=TIME_LABEL, ylim=(len(rows) - 0.5, -0.5))
    _add_colorbar(ax, mesh)
    return starts, times


def _add_colorbar(ax: Axes, mesh: Any) -> None:
    colorbar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.015, 0, 0.02, 1)), ticks=[0, 0.5, 1])
    colorbar.outline.set_visible(False)


def plot_weights(track: Track, *, ax: Axes | None = None) -> Axes:
    """Draw the fusion weights as a heatmap with a row for each sensor, and mark exclusions and conflicts.

    Args:
        track: From a `FusionFilter`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    track = _require_fusion_track(track)
    ax = get_or_create_axes(ax)
    starts, times = _plot_heatmap(ax, track, np.nan_to_num(track.weights), _BLUES)
    steps, sensors = np.nonzero(np.logical_or.reduceat(track.excluded, starts))
    ax.plot(times[steps], sensors, "x", color=VERMILION, ms=3.6, mew=1.1, label="excluded")
    conflicts = times[np.logical_or.reduceat(track.conflict, starts)]
    if len(conflicts):
        ax.plot(conflicts, np.full(len(conflicts), -0.5), "v", color=BLACK, ms=4, label="conflict")
    return format_time_axes(ax, "Fusion weights")


def plot_faults(track: Track, *, ax: Axes | None = None) -> Axes:
    """Draw the probability that each sensor is faulty, as a heatmap with a row for each.

    Args:
        track: From a `FusionFilter`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    track = _require_fusion_track(track)
    ax = get_or_create_axes(ax)
    _plot_heatmap(ax, track, track.fault_probabilities, _REDS)
    ax.set_title("Fault probabilities")
    return ax


def plot_effective_sensors(track: Track, *, ax: Axes | None = None) -> Axes:
    """Draw the effective number of independent sensors at each time, below the total number of sensors.

    Args:
        track: From a `FusionFilter`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    track = _require_fusion_track(track)
    ax = get_or_create_axes(ax)
    steps = select_extrema(track.effective_sensors)
    times, values = track.times[steps], track.effective_sensors[steps]
    ax.axhline(len(track.sensors), color=GRAY, lw=0.8, ls="--", label="all sensors")
    ax.step(times, values, where="mid", color=BLUE, lw=choose_width(len(track)), label="effective")
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    top = 1.08 * max(len(track.sensors), values.max())
    return format_time_axes(ax, "Effective sensors", ylim=(0, top))


def plot_correlations(track: Track, *, ax: Axes | None = None) -> Axes:
    """Draw the correlations between the sensors' errors, as learned by the end of the track.

    Args:
        track: From a `FusionFilter`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    track = _require_fusion_track(track)
    ax = get_or_create_axes(ax)
    correlations = track.final_correlations
    _add_colorbar(ax, ax.imshow(correlations, cmap=_BLUES, vmin=0, vmax=1))
    names = [escape_text(name) for name in track.sensors]
    ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), names)
    for (row, column), value in np.ndenumerate(correlations) if len(names) <= _MAX_ANNOTATED else ():
        ax.text(column, row, f"{value:g}", ha="center", va="center", color="white" if value > 0.4 else BLACK)
    ax.set_title(f"Correlations learned by {track.times[-1]:g} s")
    return ax
