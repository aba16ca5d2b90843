"""An animation of the belief's components before and after reduction."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from gmtrack.inference import Observer
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.plotting import style
from gmtrack.plotting.density import marginalize_to_plane, outline_components, plot_density
from gmtrack.plotting.scene import compute_square_extent, get_plotted_indices, plot_scene, plot_true_state
from gmtrack.plotting.style import BLACK, ORANGE, VERMILION, escape_text
from gmtrack.scenario import Result


def save_animation(result: Result, path: str | Path) -> None:
    """Write a GIF: the whole track, beside a zoomed view of the components before and after reduction.

    Args:
        result: From `Scenario.run`. Each of its snapshots makes a frame.
        path: The file to write.
    """
    result.check_outputs([path])
    with style.open_animation(path, 10, 5, fps=5) as (figure, add_frame):
        track_ax, belief_ax = figure.subplots(1, 2)
        plot_scene(result, track_ax, show_inset=False)
        (cursor,) = track_ax.plot([], [], "o", color=VERMILION, ms=9, mfc="none", mew=2, zorder=5)
        for step, unreduced in _generate_unreduced(result):
            mean = result.track.means[step, get_plotted_indices(result)]
            cursor.set_data(*np.append(result.track.times[step], mean)[-2:, None])
            _draw_belief(result, step, unreduced, belief_ax)
            add_frame()


class _ReductionRecorder(Observer):
    """Stores the input of the latest reduction."""

    latest: GaussianMixture | None = None

    def on_reduction(self, before: MixtureBatch, after: MixtureBatch) -> MixtureBatch:
        self.latest = before[0]
        return after


def _generate_unreduced(result: Result) -> Iterator[tuple[int, GaussianMixture | None]]:
    """Rerun the filter of `result`, and yield each snapshot's step with the reducer's last input, if any."""
    if result.smoothed or result.node is not None:
        yield from ((step, None) for step in result.snapshots)
        return
    start = result.scenario.start(result.dataset)
    observer = _ReductionRecorder()
    estimator = result.scenario.build_filter(start).with_observer(observer)
    for step, _ in enumerate(estimator.stream(start.rows)):
        if step in result.snapshots:
            yield step, observer.latest


def _draw_belief(result: Result, step: int, unreduced: GaussianMixture | None, ax: Axes) -> None:
    indices = get_plotted_indices(result)
    states = [result.scenario.states[index] for index in indices]
    belief = marginalize_to_plane(result.snapshots[step].marginal(indices))
    ax.clear()
    if unreduced is not None:
        outline_components(marginalize_to_plane(unreduced.marginal(indices)), ax, ORANGE)
    plot_density(belief, ax=ax)
    ax.plot([], [], color=ORANGE, label=f"{result.track.components_before[step]} before reduction")
    ax.plot([], [], color=BLACK, label=f"{result.track.components_after[step]} after")
    plot_true_state(result, step, ax)
    ax.set(**dict(zip(("xlim", "ylim"), compute_square_extent(belief).T, strict=False)))
    ax.set(xlabel=escape_text(states[0]), title=f"Belief at {result.track.times[step]:g} s")
    ax.set_ylabel(escape_text(states[1]) if len(states) == 2 else "density")
    style.add_legend_below(ax)
