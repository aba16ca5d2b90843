"""Tables and figures for print."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

lazy import matplotlib

from gmtrack._utils import validation
from gmtrack._utils.naming import resolve_choice
from gmtrack.scenario.output import write_text
from gmtrack.scenario.results_directory import FIGURE_FORMATS, ResultsDirectory
from gmtrack.studies.labels import wrap_title
from gmtrack.studies.report.latex import escape_latex, latex_table
from gmtrack.studies.study import Study
lazy from gmtrack._utils.files import write_atomically
lazy from gmtrack.plotting.style import apply_style, create_figure, escape_text
lazy from gmtrack.studies import figures

COLUMN_WIDTH = 3.5
"""Inches: the width of a column in the IEEE's journals."""

_MAX_YLABEL_LENGTH = 28
_PLOTS = {  # by the argument `against`: the function in `figures`, and the end of its caption
    "order": ("plot_against_order", "against the order"),
    "sweep": ("plot_against_sweep", "over the sweep"),
    "time": ("plot_over_time", "over time"),
    "cost": ("plot_against_time", "against the time per step"),
    "method": ("plot_methods", "by method"),
}
_RC_PARAMS: Any = {"font.size": 8, "legend.fontsize": 8, "xtick.color": "black", "ytick.color": "black"}
_PREAMBLE = r"""\documentclass[twocolumn]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,booktabs,graphicx}
\usepackage[letterpaper,textwidth=7.16in,textheight=9.5in,columnsep=0.16in]{geometry}
\renewcommand{\floatpagefraction}{0.9}
\makeatletter\setlength{\@fptop}{0pt}\setlength{\@fpsep}{12pt}\makeatother
\begin{document}
"""


def save_for_print(
    study: Study,
    metric: str,
    against: str,
    path: str | os.PathLike[str],
    *,
    width: float = COLUMN_WIDTH,
    xlabel: str | None = None,
) -> None:
    """Write one metric as a figure of a column's width, in 8-point type and with no Type 3 fonts.

    Args:
        study: From `compare` or `load_study`.
        metric: A column of `study.summary`.
        against: "order", "sweep", "time", "cost" (the time that a step takes) or "method".
        path: Its suffix is the format: pdf, svg or png.
        width: In inches.
        xlabel: Replaces the default, which may be a swept key.
    """
    against = resolve_choice("axis", against, _PLOTS)
    resolve_choice("format", Path(path).suffix.lstrip("."), FIGURE_FORMATS)
    width = validation.validate_number(width, "width", 1.0, 20.0)
    with apply_style(), matplotlib.rc_context(_RC_PARAMS):
        figure = create_figure(width, 0.62 * width)
        ax = getattr(figures, _PLOTS[against][0])(study, metric, ax=figure.subplots())
        title = ax.get_title("left").replace("\n", " ")
        ax.set(ylabel="\n".join(wrap_title(title, _MAX_YLABEL_LENGTH)), title="")
        if xlabel is not None:
            ax.set_xlabel(escape_text(xlabel))
        if against == "method":
            figure.set_figheight(0.6 + 0.17 * len(ax.get_yticks()))
        else:
            _add_legend(figure, *figures.legend_entries(figure))
        with write_atomically(Path(path)) as temporary:
            figure.savefig(temporary, dpi=600)


def _add_legend(figure: Any, handles: list[Any], labels: list[str]) -> None:
    """Add a legend below `figure`, in as many columns as fit, and increase the figure's height by its own."""
    spacing = {"columnspacing": 1, "handlelength": 2.8, "handletextpad": 0.5, "borderpad": 0}
    for column_count in range(min(len(labels), 4), 0, -1):
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=column_count, **spacing)
        box = legend.get_window_extent()
        if box.width <= figure.bbox.width or column_count == 1:
            figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)
            return
        legend.remove()


def write_paper(
    study: Study, folder: str | os.PathLike[str], metrics: Sequence[str], *, width: float = COLUMN_WIDTH
) -> None:
    """Write table.tex, a PDF figure for each metric and axis, and paper.tex, which shows them all.

    Args:
        study: From `compare` or `load_study`.
        folder: As for `write_study`.
        metrics: Columns of `study.summary`.
        width: Of the figures, in inches.
    """
    names = [study.metric(name) for name in ([metrics] if isinstance(metrics, str) else metrics)]
    run_count = study.summary["runs"].max()
    title = f"{escape_latex(study.about['name'])}: {run_count} runs."
    caption = f"{title} Brackets, bars and bands are 95\\% intervals."
    parts = [f"\\twocolumn[{{\\centering {caption}\\par\\medskip\\input{{table}}\\par\\bigskip}}]\n"]
    with ResultsDirectory(Path(folder), "paper").stage_files() as staging:
        write_text(staging / "table.tex", latex_table(study, names))
        for metric in names:
            for against in _select_axes(study, metric):
                name = f"{re.sub(r'[^a-zA-Z0-9]+', '-', metric)}-{against}.pdf"
                save_for_print(study, metric, against, staging / name, width=width)
                text = f"{escape_latex(study.label(metric))} {_PLOTS[against][1]}."
                body = f"\\includegraphics{{{name}}}\\caption{{{text}}}"
                parts.append(f"\\begin{{figure}}[!ht]{body}\\end{{figure}}\n")
        write_text(staging / "paper.tex", "".join([_PREAMBLE, *parts, "\\end{document}\n"]))


def _select_axes(study: Study, metric: str) -> Iterator[str]:
    """Yield each `against` of `save_for_print` for which `write_paper` draws `metric`."""
    if study.swept:
        yield "sweep"
        return
    yield "order" if study.summary["order"].nunique() > 1 else "method"
    if metric in study.steps:
        yield "time"
