"""The plot of a run's track with its sensors, their measurements and a zoomed inset."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gmtrack import sensors
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture
from gmtrack.models.functions import CONTROL, DT
from gmtrack.models.state import get_position_indices
from gmtrack.plotting import style
from gmtrack.plotting.density import compute_extent, marginalize_to_plane, plot_density
from gmtrack.plotting.style import BLACK, GRAY, GREEN, MARKERS, ORANGE, PURPLE, SKY, VERMILION, escape_text
from gmtrack.plotting.track import plot_track
from gmtrack.scenario import Result
from gmtrack.scenario.builders import to_measurement
from gmtrack.sensors.base import unwrap_sensor

_MAX_ROWS = 20_000
_COLORS = (GREEN, ORANGE, PURPLE, SKY, VERMILION, GRAY)
_INSET_SIZE = 0.36  # as a fraction of the axes
_DOT_SIZE = 4.2  # in points


class _SensorMarks(NamedTuple):
    """A sensor's `positions` (n, 2), and the position `fixes` (k, 3) of x, y and time from its z."""

    name: str
    positions: Floats
    fixes: Floats
    options: dict[str, Any]


def get_plotted_indices(result: Result) -> list[int]:
    """Return the indices of the states of `result` to draw: two for a plane, or one to plot over time."""
    motion = result.scenario.motion
    return list(get_position_indices(motion) or range(motion.dim))[:2]


def plot_scene(result: Result, ax: Axes, show_inset: bool = True) -> None:
    """Draw the track of `result`, its sensors and their measurements on `ax`.

    `show_inset` adds an inset of the least Gaussian belief.
    """
    indices = get_plotted_indices(result)
    plot_track(result.track, result.dataset.truth, axes=indices, beliefs=_select_beliefs(result), ax=ax)
    if len(indices) == 2:
        marks = list(_generate_sensor_marks(result)) if len(result.dataset) <= _MAX_ROWS else []
        for sensor_marks in marks:
            _plot_sensor_marks(sensor_marks, ax)
        if show_inset:
            _plot_inset(result, marks, ax)
    legend = style.add_legend_below(ax, 5, columnspacing=1.3, handletextpad=0.4)
    for handle in legend.legend_handles:  # a long log's small translucent markers are illegible there
        if isinstance(handle, Line2D) and handle.get_markersize() < _DOT_SIZE:
            handle.set(markersize=_DOT_SIZE, alpha=1.0)
    suffix = "" if result.node is None else f" at node {escape_text(result.node)}"
    ax.set_title("Smoothed track" if result.smoothed else f"Track{suffix}")


def _select_beliefs(result: Result) -> dict[int, GaussianMixture]:
    """Return the snapshots of `result`, except a long track's first, which is as wide as the prior."""
    is_long = len(result.snapshots) < len(result.track)
    return {step: belief for step, belief in result.snapshots.items() if step or not is_long}


def _generate_sensor_marks(result: Result) -> Iterator[_SensorMarks]:
    """Yield the positions of each sensor of `result`, and the position fixes from its measurements."""
    for index, (name, model) in enumerate(result.scenario.sensors.items()):
        if model.needs & {DT, CONTROL}:  # only a filter can resolve it
            continue
        positions = [np.empty((0, 2))]
        fixes = [np.empty((0, 3))]
        for time, _, z in (row for row in result.dataset if row[1] == name):
            measurement = to_measurement(z)
            sensor = unwrap_sensor(model.at(time, measurement))
            position = getattr(sensor, "position", ())
            if np.size(position) >= 2:
                positions.append(np.atleast_2d(position)[:, :2])
            points = _compute_fixes(sensor, np.reshape(measurement.z, (-1, sensor.dim)))
            fixes.append(np.column_stack([points, np.full(len(points), time)]))
        color, marker = _COLORS[index % len(_COLORS)], MARKERS[index % len(MARKERS)]
        options = {"color": color, "marker": marker, "ls": "none"}
        yield _SensorMarks(name, np.unique(np.concatenate(positions), axis=0), np.concatenate(fixes), options)


def _compute_fixes(sensor: sensors.Sensor, z: Floats) -> Floats:
    """Return the positions (n, 2) that `z` (n, m) implies; none unless `sensor` determines a position."""
    if isinstance(sensor, sensors.Position) and sensor.dim >= 2:
        return z[:, :2]
    if isinstance(sensor, sensors.RangeBearing | sensors.Radar) and sensor.position is not None:
        directions = np.column_stack([np.cos(z[:, 1]), np.sin(z[:, 1])])
        return np.asarray(sensor.position[:2] + z[:, :1] * directions)
    return np.empty((0, 2))


def _plot_sensor_marks(marks: _SensorMarks, ax: Axes) -> None:
    if len(marks.fixes):
        size, alpha = (_DOT_SIZE, 0.6) if len(marks.fixes) < 300 else (1.8, 0.3)
        dots = {"ms": size, "mew": 0, "alpha": alpha, "zorder": 2, "rasterized": size < 2, **marks.options}
        ax.plot(*marks.fixes.T[:2], label=escape_text(marks.name), **dots)
    if len(marks.positions):
        marker, size, kind = (".", 4, "platform") if len(marks.positions) > 16 else ("*", 11, "site")
        label = escape_text(f"{marks.name} {kind}")
        ax.plot(*marks.positions.T, marker, ms=size, color=marks.options["color"], label=label)


def _plot_inset(result: Result, marks: list[_SensorMarks], ax: Axes) -> None:
    """Add to `ax` an inset of the least Gaussian belief, among those that the inset would magnify."""
    indices, snapshots = get_plotted_indices(result), _select_beliefs(result)
    beliefs = {step: marginalize_to_plane(belief.marginal(indices)) for step, belief in snapshots.items()}
    max_width = 0.5 * _INSET_SIZE * max(ax.dataLim.size)
    candidates = [step for step in beliefs if np.ptp(compute_extent(beliefs[step]), axis=0).max() < max_width]
    if not candidates:
        return
    step = max(reversed(candidates), key=lambda step: _estimate_kl_to_gaussian(beliefs[step]))
    low, high = compute_square_extent(beliefs[step])
    inset = ax.inset_axes((*_find_empty_corner(ax), _INSET_SIZE, _INSET_SIZE), xticks=[], yticks=[], zorder=6)
    plot_density(beliefs[step], ax=inset)
    time = result.track.times[step]
    for _, _, fixes, options in marks:
        inset.plot(*fixes[fixes[:, 2] == time].T[:2], ms=6, mec="white", mew=0.5, **options)
    caption = f"{len(beliefs[step])} component{'s' * (len(beliefs[step]) > 1)} at {time:g} s"
    if (truth := plot_true_state(result, step, inset)) is not None:
        is_inside = np.all((low <= truth) & (truth <= high))
        caption += "; + is the truth" if is_inside else "; truth out of view"
    inset.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    inset.spines[:].set_visible(True)
    inset.set_xlabel(caption, fontsize=8)
    ax.indicate_inset_zoom(inset, edgecolor=BLACK, alpha=0.45, lw=0.7)


def _estimate_kl_to_gaussian(belief: GaussianMixture) -> float:
    """Estimate KL(`belief` ‖ its moment-matched Gaussian), rounded to two decimals so that Gaussians tie."""
    points = belief.sample(500, 0)
    gaussian = GaussianMixture.gaussian(belief.mean(), belief.cov())
    return round(float(np.mean(belief.logpdf(points) - gaussian.logpdf(points))), 2)


def _find_empty_corner(ax: Axes) -> tuple[float, float]:
    """Return the inset origin, in axes coordinates, that hides the fewest points of the lines of `ax`."""
    points = np.concatenate([np.asarray(line.get_xydata()) for line in ax.lines])
    scaled = 0.5 + (points - ax.dataLim.get_points().mean(axis=0)) / max(ax.dataLim.size)
    corners = [(x, y) for y in (0.99 - _INSET_SIZE, 0.06) for x in (0.02, 1 - _INSET_SIZE)]
    distances = [np.abs(scaled - np.add(corner, _INSET_SIZE / 2)).max(axis=1) for corner in corners]
    hidden_counts = [np.nansum(np.exp(-((distance / _INSET_SIZE * 1.5) ** 4))) for distance in distances]
    return corners[int(np.argmin(hidden_counts))]


def compute_square_extent(belief: GaussianMixture) -> Floats:
    """Return the corners (2, d) of the smallest square that shows `belief`."""
    box = compute_extent(belief, sds=3.2)
    return np.asarray(box.mean(axis=0) + np.ptp(box, axis=0).max() * np.array([[-0.5], [0.5]]))


def plot_true_state(result: Result, step: int, ax: Axes) -> Floats | None:
    """Mark the truth of `result` at `step` on `ax`, and return its coordinates, or None if unknown."""
    indices = get_plotted_indices(result)
    states = [result.scenario.states[index] for index in indices]
    scores = result.scores
    if scores is None or not set(states) <= set(scores.states):
        return None
    errors = scores.errors[step, [scores.states.index(name) for name in states]]
    truth = result.track.means[step, indices] - errors
    ax.plot(*np.append(truth, 0)[:2], "+", color="black", ms=10, mew=1.8, label="truth", zorder=5)
    return truth if np.isfinite(truth).all() else None
