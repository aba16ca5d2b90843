"""Figures and the animation of a multi-target run.

A list of `axes` holds state indices, or `TIME_AXIS`: two for a plane, or the four of a bounding box.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from gmtrack._utils.arrays import Floats, Ints
from gmtrack.metrics.targets import interpolate_true_frames
from gmtrack.multitarget import Targets, TargetTracks
from gmtrack.multitarget.births import get_observed_indices, invert_detections
from gmtrack.plotting import style
from gmtrack.plotting.style import BLACK, BLUE, GRAY, HUES, ORANGE, VERMILION, escape_text
from gmtrack.scenario.builders import to_measurement
from gmtrack.scenario.targets.result import TargetResult
from gmtrack.simulation.trajectories import group_indices

_MAX_ANNOTATED = 40  # with more tracks, their labels would hide them
_MAX_DETECTIONS = 50_000
_MAX_FRAMES = 128
_TRAIL_STEPS = 15
_UNIT_CIRCLE = np.array([np.cos(np.linspace(0, 2 * np.pi, 33)), np.sin(np.linspace(0, 2 * np.pi, 33))])
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
TIME_AXIS = -1
"""The index of time, which is appended to the states as a last column."""


def plot_targets(tracks: TargetTracks, ax: Axes | None = None, axes: Sequence[int] = (0, 1)) -> Axes:
    """Draw a line for each label, annotated at its last estimate; or a dot, if it has only one estimate.

    Args:
        tracks: From `MultiTargetFilter.run`.
        ax: By default those of a new figure.
        axes: The indices of the two states to draw; −1 stands for time.

    Returns:
        The axes.
    """
    ax = style.get_or_create_axes(ax)
    points = np.column_stack([tracks.means, tracks.times.repeat(tracks.counts)])[:, list(axes)]
    groups = group_indices(tracks.labels)
    colors = [_get_color(tracks.labels[rows[0]]) for rows in groups]
    lines = [points[rows] for rows in groups]
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=1.5, zorder=3))
    last_rows = [rows[-1] for rows in groups]
    ax.scatter(points[last_rows, 0], points[last_rows, 1], s=14, c=colors or None, zorder=4)
    annotated_rows = [rows[-1] for rows in groups if len(rows) > 1]
    _annotate_labels(ax, points[annotated_rows], tracks.labels[annotated_rows])
    names = [*map(escape_text, tracks.state_names), "time"]
    ax.set(xlabel=names[axes[0]], ylabel=names[axes[1]])
    ax.autoscale_view()
    return ax


def _get_color(label: int) -> str:
    return HUES[(label - 1) % len(HUES)]


def _annotate_labels(ax: Axes, points: Floats, labels: Ints) -> None:
    for point, label in zip(points, labels, strict=True) if len(labels) <= _MAX_ANNOTATED else ():
        text = ax.annotate(str(label), point, (3, 3), textcoords="offset points", color=_get_color(label))
        text.set(weight="bold", zorder=5, path_effects=[withStroke(linewidth=2.5, foreground="white")])


def _choose_axes(result: TargetResult, allow_boxes: bool) -> list[int]:
    """Return the first two positions; or time and one state, for targets on a line.

    For boxes, return their four states if `allow_boxes`, and otherwise time and their left edge.
    """
    scenario = result.scenario
    scored = [scenario.states.index(name) for name in scenario.scored_states]
    if scenario.settings.score.overlap is not None:
        return scored if allow_boxes else [TIME_AXIS, scored[0]]
    indices = list(scenario.motion.blocks.get("position", ())) or scored or list(range(scenario.motion.dim))
    return indices[:2] if len(indices) > 1 else [TIME_AXIS, indices[0]]


def _set_axis_labels(ax: Axes, result: TargetResult, axes: list[int]) -> None:
    units = result.scenario.units
    names = [f"{name} ({units[name]})" if name in units else name for name in result.scenario.states]
    labels = [*map(escape_text, names), "time"]
    ax.set(xlabel=labels[axes[0]], ylabel=labels[axes[1]])


def _invert_scans(result: TargetResult) -> Floats:
    """Return (n, d + 1): the state that each detection implies, with NaN where unobserved, and its time."""
    motion = result.scenario.motion
    parts = [np.empty((0, motion.dim + 1))]
    for time, name, z in result.dataset:
        if name is None:
            continue
        measurement = to_measurement(z)
        sensor = result.scenario.sensors[name].at(time, measurement)
        scan = sensor.read(measurement.z)
        if len(scan) and (observed := get_observed_indices(sensor, motion)):
            parts.append(np.full((len(scan), motion.dim + 1), np.nan))
            parts[-1][:, observed] = invert_detections(sensor, scan, observed, motion.dim)[0]
            parts[-1][:, TIME_AXIS] = time
    return np.concatenate(parts)


def _collect_true_paths(result: TargetResult, axes: list[int]) -> list[Floats]:
    """Return the path (T, len(axes)) of each target whose truth has all of `axes`."""
    states = result.scenario.states
    paths = []
    for truth in (result.dataset.targets or {}).values():
        by_name = dict(zip(truth.names, truth.values.T, strict=True))
        columns = [truth.times if axis == TIME_AXIS else by_name.get(states[axis]) for axis in axes]
        if all(column is not None for column in columns):
            paths.append(np.array(columns).T)
    return paths


def _plot_scene(result: TargetResult, ax: Axes) -> None:
    """Draw the truth, the tracks and the detections of `result` on `ax`."""
    axes = _choose_axes(result, allow_boxes=False)
    if paths := _collect_true_paths(result, axes):
        ax.add_collection(LineCollection(paths, colors=BLACK, linewidths=0.7, label="truth", zorder=2))
    plot_targets(result.tracks, ax, axes)
    ax.plot([], [], color=BLUE, marker="o", ms=3.5, label="a track, with its label where it ends")
    detections = _invert_scans(result)[:, axes]
    detections = detections[:: len(detections) // _MAX_DETECTIONS + 1]
    ax.plot(*detections.T, ".", color="#C4C4C4", ms=2.5, zorder=1, label="detections", rasterized=True)
    # False alarms may cover a far larger area than the targets, and must not set the limits.
    if TIME_AXIS not in axes and len(points := np.concatenate([*paths, result.tracks.means[:, axes]])):
        _fit_limits(ax, points)
    _set_axis_labels(ax, result, axes)
    ax.set_title(escape_text(result.scenario.name))
    style.add_legend_below(ax)


def _fit_limits(ax: Axes, points: Floats) -> None:
    """Set the limits of `ax` to show `points` (n, 2) with a margin, at equal scale on both axes."""
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    half_sizes = 0.55 * np.maximum(high - low, 0.75 * (high - low).max()) + 0.5 * (high == low).all()
    center = (low + high) / 2
    x_limits, y_limits = np.column_stack([center - half_sizes, center + half_sizes])
    ax.set(xlim=x_limits, ylim=y_limits, aspect="equal")


def targets_figure(result: TargetResult) -> Figure:
    """Draw the tracks among the detections, beside the number of targets and GOSPA over time.

    Args:
        result: From the `run` of a multi-target scenario.

    Returns:
        A figure that is not registered with pyplot; save it with its `savefig`.
    """
    scores = result.scores
    with style.apply_style():
        figure = style.create_figure(12, 6)
        grid = figure.add_gridspec(1, 2, width_ratios=(1.25, 1))
        _plot_scene(result, figure.add_subfigure(grid[0]).subplots())
        panels = figure.add_subfigure(grid[1]).subplots(2 if scores else 1, sharex=True, squeeze=False)[:, 0]
        panels[0].step(result.tracks.times, result.tracks.counts, where="mid", color=BLUE, label="reported")
        if scores:
            panels[0].step(scores.times, scores.true_counts, where="mid", color=BLACK, lw=0.8, label="true")
            parts = (scores.localisation, scores.missed, scores.false)
            names, colors = ("localisation", "missed", "false"), (BLUE, ORANGE, VERMILION)
            panels[1].stackplot(scores.times, *parts, labels=names, colors=colors, step="mid", lw=0)
            panels[1].set_title("Squared GOSPA")
        panels[0].set(title="Number of targets", ylim=(0, None))
        panels[0].yaxis.set_major_locator(MaxNLocator(integer=True))
        for ax in panels:
            style.add_legend_above(ax)
        panels[-1].set_xlabel("time")
    return figure


def save_targets_figure(result: TargetResult, folder: str | Path, formats: Sequence[str] = ("png",)) -> None:
    """Write `targets_figure` to a file named "overview".

    Args:
        result: From the `run` of a multi-target scenario.
        folder: The output directory, as for `result.save`.
        formats: Any of "png", "pdf" and "svg".
    """
    if formats:
        with style.apply_style(), result.create_results_directory(folder).stage_files() as staging:
            style.save_figure(targets_figure(result), staging, "overview", formats)


def save_targets_animation(result: TargetResult, path: str | Path) -> None:
    """Write a GIF of at most 128 scans: detections, truth, and each track with its box or 95% ellipse.

    Args:
        result: From the `run` of a multi-target scenario.
        path: The file to write.
    """
    result.check_outputs([path])
    scenario, tracks = result.scenario, result.tracks
    axes = _choose_axes(result, allow_boxes=True)
    times = tracks.times.repeat(tracks.counts)
    estimates = np.column_stack([tracks.means, times])[:, axes]
    detections = _invert_scans(result)
    paths = _collect_true_paths(result, axes)
    names = [scenario.states[axis] for axis in axes if axis != TIME_AXIS]
    truth = interpolate_true_frames(result.dataset.targets or {}, tracks.times, names) if paths else None
    all_points = np.concatenate([estimates, *paths])
    title = escape_text(scenario.name)
    with style.open_animation(path, 7, 6.4, fps=8) as (figure, add_frame):
        ax = figure.subplots()
        for step in range(0, len(tracks), (len(tracks) - 1) // _MAX_FRAMES + 1):
            time = tracks.times[step]
            ax.clear()
            scan = detections[detections[:, TIME_AXIS] == time]
            _plot_points(ax, scan[:, axes], GRAY, ".", "detections")
            if truth is not None:
                _, points = truth[step]
                points = np.insert(points, 0, time, axis=1) if TIME_AXIS in axes else points
                _plot_points(ax, points, BLACK, "+", "truth")
            is_recent = (times <= time) & (times >= tracks.times[max(step - _TRAIL_STEPS, 0)])
            _draw_tracks(ax, tracks[step], estimates[is_recent], tracks.labels[is_recent], axes)
            _set_view(ax, all_points, axes)
            _set_axis_labels(ax, result, axes)
            ax.set_title(f"{title} at time {time:g}: {tracks.counts[step]} reported")
            style.add_legend_below(ax)
            add_frame()


def _compute_outlines(boxes: Floats) -> Floats:
    """Return the closed polygons (n, 5, 2) of `boxes` (n, 4) of left, top, width and height."""
    return np.asarray(boxes[:, None, :2] + _UNIT_SQUARE * boxes[:, None, 2:])


def _plot_points(ax: Axes, points: Floats, color: str, marker: str, label: str) -> None:
    """Draw `points` (n, 2) with `marker`, or (n, 4) as boxes."""
    if points.shape[1] == 4:
        outlines = list(_compute_outlines(points))
        ax.add_collection(LineCollection(outlines, colors=color, linewidths=0.7, label=label))
    else:
        ax.plot(*points.T, marker, color=color, ms=5, label=label)


def _draw_tracks(ax: Axes, targets: Targets, trails: Floats, labels: Ints, axes: list[int]) -> None:
    """Draw `targets` as boxes, or as ellipses with `trails`: the recent estimates, which have `labels`."""
    points = trails[len(trails) - len(targets) :]
    lines = []
    if len(axes) == 4:
        lines = list(_compute_outlines(points))
    elif TIME_AXIS not in axes:
        variances, directions = np.linalg.eigh(targets.covariances[:, axes][:, :, axes])
        radii = np.sqrt(5.99 * variances.clip(0))  # the 95% quantile of χ² with 2 degrees of freedom
        lines = list(points[:, None] + (directions * radii[:, None] @ _UNIT_CIRCLE).mT)
    colors = [_get_color(label) for label in targets.labels[: len(lines)]]
    for rows in group_indices(labels) if len(axes) == 2 else ():
        lines.append(trails[rows])
        colors.append(_get_color(labels[rows[0]]))
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=1.6))
    ax.plot([], [], color=BLUE, label="tracks")
    _annotate_labels(ax, points[:, :2], targets.labels)


def _set_view(ax: Axes, points: Floats, axes: list[int]) -> None:
    """Set the limits of `ax` to include `points`, so that all frames have the same limits."""
    if len(points) and TIME_AXIS in axes:
        ax.update_datalim(points[~np.isnan(points).any(axis=1)])
        ax.autoscale_view()
    elif len(points):
        _fit_limits(ax, _compute_outlines(points).reshape(-1, 2) if len(axes) == 4 else points)
    if len(axes) == 4:
        ax.invert_yaxis()  # image coordinates
