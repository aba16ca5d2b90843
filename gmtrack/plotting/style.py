"""What all figures share: colors, fonts, text escaping, legends and file output."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
lazy from matplotlib import pyplot

from gmtrack._utils.files import write_atomically

# Okabe and Ito's colors, which are distinguishable with color blindness, and then some of Paul Tol's.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
BLACK = "#222222"
GRAY = "#8A8A8A"
_TOL_COLORS = ("#882255", "#999933", "#332288", "#44AA99")
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK, *_TOL_COLORS, GRAY)
HUES = [color for color in PALETTE if color not in (BLACK, GRAY)]  # those two mark truth and baselines
MARKERS = "osD^vPX*<>ph"

_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "axes.formatter.useoffset": False,
    "xtick.color": "#555555",
    "ytick.color": "#555555",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.4,
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType, since journals reject the default Type 3
}


def apply_style() -> AbstractContextManager[None]:
    """Return a context in which new figures use gmtrack's rcParams."""
    return matplotlib.rc_context(_STYLE)


def escape_text(name: str) -> str:
    """Return `name` escaped, so that matplotlib neither parses it as mathtext nor omits it from a legend."""
    escaped = name.replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def choose_width(point_count: int) -> float:
    """Return a line width, in points, at which a line through `point_count` points stays legible."""
    return 1.3 if point_count < 1000 else 0.6


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure, which a notebook shows."""
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def add_legend_above(ax: Axes) -> None:
    """Add a legend above `ax`, on the line of its title."""
    ax.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderpad=0, handlelength=1.3, columnspacing=1
    )


def add_legend_below(ax: Axes, column_count: int = 3, **options: Any) -> Legend:
    """Add a legend of `column_count` columns under `ax`, and return it. `options` go to `Axes.legend`."""
    return ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.09), ncols=column_count, **options)


def create_figure(width: float, height: float) -> Figure:
    """Return a figure of `width` by `height` inches outside pyplot, so it needs no display and no closing."""
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, directory: Path, name: str, formats: Sequence[str]) -> None:
    """Write `figure` atomically to `directory`/`name`.suffix, for each suffix in `formats`."""
    for suffix in formats:
        with write_atomically(directory / f"{name}.{suffix}") as temporary:
            figure.savefig(temporary, dpi=130)


@contextmanager
def open_animation(
    path: str | Path, width: float, height: float, fps: int
) -> Iterator[tuple[Figure, Callable[[], None]]]:
    """Yield a figure of `width` by `height` inches, and a function that adds it as a frame to the GIF `path`.

    gmtrack's style applies within the block, and the file is written atomically.
    """
    writer = PillowWriter(fps=fps)

    def add_frame() -> None:
        writer.grab_frame()
        figure.set_layout_engine("none")  # keep the first frame's layout, or the axes would jitter

    with apply_style(), write_atomically(path) as temporary:
        figure = create_figure(width, height)
        with writer.saving(figure, temporary, dpi=80):
            yield figure, add_frame
