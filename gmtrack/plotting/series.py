"""Time series of a track. A long one is downsampled in a way that preserves its extrema."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator

from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.naming import resolve_choice
from gmtrack.data.dataset import Truth
from gmtrack.filtering import Track
from gmtrack.plotting import style
from gmtrack.plotting.style import BLACK, BLUE, GRAY, PALETTE, choose_width, escape_text, get_or_create_axes

BIN_COUNT = 1000
TIME_LABEL = "time (s)"
_BAND_STYLE: dict[str, Any] = {"color": BLUE, "alpha": 0.22, "lw": 0, "label": "±2 sd"}
_TRANSIENT_FRACTION = 0.05  # of a track; it does not set the y limits, since the prior would dominate


def select_extrema(values: Floats | Ints) -> Ints:
    """Return the indices of `values` to draw: all, or the minimum and maximum of each of `BIN_COUNT` bins."""
    if len(values) <= 2 * BIN_COUNT:
        return np.arange(len(values))
    width = -(-len(values) // BIN_COUNT)
    bins = np.pad(np.nan_to_num(values), (0, -len(values) % width), mode="edge").reshape(-1, width)
    steps = np.arange(0, len(values), width) + np.array([bins.argmin(axis=1), bins.argmax(axis=1)])
    return np.unique(steps)


def compute_bin_means(values: Floats, starts: Ints) -> Floats:
    """Return the means of `values` (T,) or (T, S) over the bins that begin at the row indices `starts`."""
    return (np.add.reduceat(values, starts).T / np.diff(starts, append=len(values))).T


def _compute_upper_limit(values: Floats | Ints) -> float:
    """Return an upper axis limit that includes all `values`, unless a few outliers would dominate."""
    quantile, maximum = np.nanquantile(values, [0.97, 1])
    top = maximum if maximum < 4 * quantile or quantile == 0 else 2.5 * quantile
    return 1.06 * float(top) or 1.0


def format_time_axes(ax: Axes, title: str, **properties: Any) -> Axes:
    """Give `ax` its `title`, a time label, a legend and any other `properties` of `Axes.set`; return it."""
    ax.set(title=title, xlabel=TIME_LABEL, **properties)
    style.add_legend_above(ax)
    return ax


def plot_errors(track: Track, errors: Floats, state: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw the errors in one state, inside the ±2 sd that the filter reports.

    Args:
        track: Of T steps.
        errors: The estimate minus the truth, (T,); NaN where that is unknown.
        state: The index of the state.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    ax = get_or_create_axes(ax)
    bounds = np.where(np.isnan(errors), np.nan, 2 * np.sqrt(track.covariances[:, state, state]))
    steps = select_extrema(bounds)
    ax.fill_between(track.times[steps], -bounds[steps], bounds[steps], **_BAND_STYLE)
    steps = select_extrema(errors)
    ax.plot(track.times[steps], errors[steps], color=BLACK, lw=0.8 * choose_width(len(track)), label="error")
    limit = _compute_upper_limit(np.maximum(bounds, np.abs(errors)))
    return format_time_axes(ax, f"Error in {escape_text(track.state_names[state])}", ylim=(-limit, limit))


def plot_components(track: Track, *, ax: Axes | None = None) -> Axes:
    """Draw the number of components before and after each reduction.

    Args:
        track: From any filter.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    ax = get_or_create_axes(ax)
    counts = (track.components_before, "before reduction", "#F3D595"), (track.components_after, "after", BLUE)
    for values, label, color in counts:
        steps = select_extrema(values)
        ax.fill_between(track.times[steps], values[steps], step="mid", color=color, lw=0, label=label)
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    top = _compute_upper_limit(track.components_before)
    peak = track.components_before.max()
    title = f"Components (peak {peak:,})" if peak > top else "Components"
    return format_time_axes(ax, title, ylim=(0, top))


def plot_innovations(track: Track, *, ax: Axes | None = None) -> Axes:
    """Draw the NIS per measured coordinate, νᵀ S⁻¹ ν / m, whose mean is 1 when the models fit the data.

    Args:
        track: Its steps without a NIS are omitted.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    ax = get_or_create_axes(ax)
    has_nis = ~np.isnan(track.nis)
    times, nis = track.times[has_nis], track.nis[has_nis]
    steps = select_extrema(nis)
    ax.plot(times[steps], nis[steps], color=GRAY, alpha=0.5, lw=0.5, label="NIS")
    starts = np.arange(0, len(nis), max(10, len(nis) // 100))
    ax.plot(compute_bin_means(times, starts), compute_bin_means(nis, starts), color=BLUE, label="local mean")
    ax.axhline(1, color=BLACK, lw=0.8, ls="--", label="ideal")
    ax.set_yscale("symlog", linthresh=1)
    if nis.max(initial=0.0) < 100:  # powers of ten alone might leave no tick above the ideal
        ax.yaxis.set_major_locator(FixedLocator([0, 0.5, 1, 2, 5, 10, 20, 50, 100]))
    ax.yaxis.set_major_formatter("{x:g}")
    return format_time_axes(ax, "Innovations", ylim=(0, None))


def plot_modes(track: Track, *, ax: Axes | None = None) -> Axes:
    """Draw the probability of each motion mode.

    Args:
        track: From a filter whose motion is `Switching`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    if track.mode_probabilities is None:
        raise ValueError("track.mode_probabilities is None, since its motion does not switch between modes")
    ax = get_or_create_axes(ax)
    for mode, values in enumerate(track.mode_probabilities.T):
        steps = select_extrema(values)
        ax.plot(track.times[steps], values[steps], color=PALETTE[mode % len(PALETTE)], label=f"model {mode}")
    return format_time_axes(ax, "Mode probabilities", ylim=(-0.03, 1.03))


def plot_reduction_loss(track: Track, *, ax: Axes | None = None) -> Axes:
    """Draw the bound on the KL divergence that each step's reductions caused. Peaks suggest a higher order.

    Args:
        track: From any filter.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    ax = get_or_create_axes(ax)
    steps = select_extrema(track.reduction_loss)
    ax.plot(track.times[steps], track.reduction_loss[steps], color=BLUE, lw=choose_width(len(track)))
    ax.set(title="Reduction loss (nats, at most)", xlabel=TIME_LABEL, ylim=(0, None))
    return ax


def plot_state(track: Track, state: str, truth: Truth | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw one state, such as a sensor's bias, inside the ±2 sd that the filter reports.

    Args:
        track: From any filter.
        state: One of its `state_names`.
        truth: It is drawn too, if it has that state.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    name = resolve_choice("state", state, track.state_names)
    index = track.state_names.index(name)
    means = track.means[:, index]
    margins = 2 * np.sqrt(track.covariances[:, index, index])
    ax = get_or_create_axes(ax)
    steps = select_extrema(means)
    times = track.times[steps]
    band = np.array([means - margins, means + margins])
    ax.fill_between(times, *band[:, steps], **_BAND_STYLE)
    ax.plot(times, means[steps], color=BLUE, lw=choose_width(len(track)), label="estimate")
    visible = band[:, int(_TRANSIENT_FRACTION * len(track)) :].ravel()
    if truth is not None and name in truth.names:
        values = truth.values[:, truth.names.index(name)]
        steps = select_extrema(values)
        ax.plot(truth.times[steps], values[steps], color=BLACK, lw=0.8, label="truth")
        visible = np.append(visible, values[np.isfinite(values)])
    if padding := 0.1 * np.ptp(visible):
        ax.set_ylim(visible.min() - padding, visible.max() + padding)
    return format_time_axes(ax, escape_text(name))
