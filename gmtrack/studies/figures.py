"""A study's figures. Color and marker identify the method, and the line style identifies the order."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from gmtrack.plotting.style import BLACK, create_figure, escape_text, get_or_create_axes
from gmtrack.studies import figure_styles as styles
from gmtrack.studies.labels import get_method_names, shorten_keys, wrap_title
from gmtrack.studies.study import Study

_MAX_PLOTTED_STEPS = 1000
_MAX_BANDS = 6  # more would hide each other, and the lines
_MARKERS_PER_LINE = 5
_MAX_TITLE_LENGTH = 34


def _separate_sweep_points(study: Study) -> Study:
    """Return `study` with the sweep's point in each method's label, so that no line joins two points."""
    cases = study.cases()
    if len(cases) < 2:
        return study
    tables = {}
    for name in ("summary", "steps"):
        parts = ((title, getattr(case, name)) for title, case in cases)
        tables[name] = pd.concat(rows.assign(method=f"{title}: " + rows["method"]) for title, rows in parts)
    return replace(study, summary=tables["summary"], steps=tables["steps"])


def _format_axes(ax: Axes, study: Study, metric: str, values: pd.Series, xlabel: str) -> Axes:
    """Give `ax` a y scale for `values`, the title of `metric` and `xlabel`; return it."""
    styles.set_y_scale(ax, metric, values)
    ax.set(title="\n".join(wrap_title(escape_text(study.label(metric)), _MAX_TITLE_LENGTH)), xlabel=xlabel)
    return ax


def _plot_horizontal_line(ax: Axes, rows: pd.DataFrame, metric: str, style: styles.Style) -> None:
    value, low, high = rows[[metric, f"{metric}_low", f"{metric}_high"]].iloc[0]
    overrides: styles.Style = {"marker": "", "dashes": style["dashes"] or (6, 2)}
    ax.axhline(value, **style | overrides)
    ax.axhspan(low, high, color=style["color"], alpha=0.1, lw=0)


def _plot_intervals(ax: Axes, x: Any, rows: pd.DataFrame, metric: str, style: styles.Style) -> None:
    ax.errorbar(x, rows[metric], styles.compute_error_bars(rows, metric), elinewidth=0.9, **style)


def plot_over_time(
    study: Study, metric: str | None = None, *, ax: Axes | None = None, recording: str | None = None
) -> Axes:
    """Draw a metric at each step, with its 95% band if there are at most six lines.

    For NEES, thin black lines enclose the χ² band.

    Args:
        study: With a sweep, each of its points is drawn separately.
        metric: A column of `study.steps`; by default `study.headline`.
        ax: By default those of a new figure.
        recording: Of a study on logs: the run to draw, by default the first.

    Returns:
        The axes.
    """
    study = _separate_sweep_points(study)
    metric = study.metric(metric or study.headline, "steps")
    steps, xlabel = _select_recording(study.steps, recording)
    ax = get_or_create_axes(ax)
    groups = styles.group_by_method_and_order(study, steps)
    lines = [(rows, style) for rows, style in groups if rows[metric].notna().any()]
    lines = [(rows.iloc[:: -(-len(rows) // _MAX_PLOTTED_STEPS)], style) for rows, style in lines]
    for index, (rows, style) in enumerate(lines):
        stride = max(len(rows) // _MARKERS_PER_LINE, 1)
        first = min(index * stride // len(lines), len(rows) - 1)  # so that equal lines all show
        ax.plot(rows["time"], rows[metric], markevery=(first, stride), **style)
    if metric == "nees":
        band = steps[steps["nees"].notna()].groupby("time")[["nees_band_low", "nees_band_high"]].median()
        ax.plot(band.index, band.to_numpy(), color="black", lw=0.5)
    _format_axes(ax, study, metric, steps[metric], xlabel)
    ax.set_ylim(ax.get_ylim())  # fixed, so that wide bands do not compress the lines
    for rows, style in lines if len(lines) <= _MAX_BANDS else ():
        low = rows[f"{metric}_low"]
        low = low.where(low > 0) if ax.get_yscale() == "log" else low
        ax.fill_between(rows["time"], low, rows[f"{metric}_high"], color=style["color"], alpha=0.15, lw=0)
    return ax


def _select_recording(steps: pd.DataFrame, name: str | None) -> tuple[pd.DataFrame, str]:
    """Return the `steps` of the recording `name`, by default the first, and the label of their time axis."""
    names = list(steps["recording"].unique()) if "recording" in steps else []
    if name is not None and name not in names:
        raise ValueError(f"unknown recording {name!r}; the study has {', '.join(names) or 'none'}")
    if len(names) < 2:
        return steps, "time (s)"
    name = name or names[0]
    return steps[steps["recording"] == name], f"time in {escape_text(name)} (s)"


def plot_against_order(study: Study, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a metric against the order, with 95% intervals. A method without an order is a horizontal line.

    Args:
        study: With a sweep, each of its points is drawn separately.
        metric: A column of `study.summary`; by default `study.headline`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    study = _separate_sweep_points(study)
    metric = study.metric(metric or study.headline)
    ax = get_or_create_axes(ax)
    for index, (rows, style) in enumerate(styles.group_by_method(study, study.summary.dropna(subset=metric))):
        if rows["order"].isna().all():
            _plot_horizontal_line(ax, rows, metric, style)
        else:
            ordered = rows.sort_values("order")
            jittered = ordered["order"].to_numpy(float) * 1.025**index  # so that equal results both show
            _plot_intervals(ax, jittered, ordered, metric, style)
    orders = sorted(study.summary["order"].dropna().unique())
    ax.set_xscale("log")
    ax.set_xticks(orders, map(str, orders))
    ax.xaxis.set_minor_locator(NullLocator())
    return _format_axes(ax, study, metric, study.summary[metric], "order")


def plot_against_time(study: Study, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a metric against the time a step takes, with orders beside the points and the Pareto front.

    Args:
        study: With a sweep, each of its points is drawn separately. Unranked baselines are horizontal lines.
        metric: A column of `study.summary`; by default `study.headline`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    metric = study.metric(metric or study.headline)
    ax = get_or_create_axes(ax)
    separated = _separate_sweep_points(study)
    for rows, style in styles.group_by_method(separated, separated.summary.dropna(subset=metric)):
        if (rows["verdict"] == "yardstick").all():
            _plot_horizontal_line(ax, rows, metric, style)
            continue
        ordered = rows.sort_values("order")
        points = ordered["microseconds"], ordered[metric]
        y_errors, x_errors = (styles.compute_error_bars(ordered, name) for name in (metric, "microseconds"))
        ax.errorbar(*points, y_errors, x_errors, **style)
        for order, *point in zip(ordered["order"], *points, strict=True):
            if not pd.isna(order):
                offset: dict[str, Any] = {"xytext": (4, 4), "textcoords": "offset points"}
                ax.annotate(str(order), tuple(point), color=style["color"], fontsize="small", **offset)
    for index, (_, case) in enumerate(study.cases()):
        front = pareto_front(case.summary[case.summary["verdict"] != "yardstick"], metric)
        label = None if index else "Pareto front"
        ax.step(
            front["microseconds"], front[metric], where="post", color=BLACK, alpha=0.16, lw=6, label=label
        )
    ax.set_xscale("log")
    styles.set_log_ticks(ax.xaxis, study.summary["microseconds"][study.summary["verdict"] != "yardstick"])
    return _format_axes(ax, study, metric, study.summary[metric], "time a step (µs)")


def pareto_front(summary: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Find the methods that no faster one matches, among those that failed least.

    Args:
        summary: A study's summary table.
        metric: One of its columns. Lower is better, except for the log score, track life, MOTA and IDF1.

    Returns:
        Those methods' rows, from the fastest to the slowest.
    """
    most_reliable = summary[summary["failed"] == summary["failed"].min()]
    rows = most_reliable.dropna(subset=metric).sort_values("microseconds")
    losses = -rows[metric] if metric in ("log_score", "track_life", "mota", "idf1") else rows[metric]
    return rows[losses < losses.cummin().shift().fillna(np.inf)]


def plot_against_sweep(study: Study, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a metric at each point of the sweep, with 95% intervals.

    The values of one numeric key lie to scale, on a log axis if they are positive and span over a decade.

    Args:
        study: One with a sweep.
        metric: A column of `study.summary`; by default `study.headline`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    if not study.swept:
        raise ValueError("the study has no sweep")
    metric = study.metric(metric or study.headline)
    ax = get_or_create_axes(ax)
    swept = study.summary[study.swept]
    positions, labels = pd.factorize(swept.astype(str).agg(", ".join, axis=1))
    is_numeric = len(study.swept) == 1 and swept.dtypes.iloc[0].kind in "if"
    table = study.summary.assign(position=swept.iloc[:, 0] if is_numeric else positions)
    for rows, style in styles.group_by_method_and_order(study, table.dropna(subset=metric)):
        ordered = rows.sort_values("position")
        _plot_intervals(ax, ordered["position"], ordered, metric, style)
    if not is_numeric:
        ax.set_xticks(range(len(labels)), map(escape_text, labels), rotation=90 * (len("".join(labels)) > 40))
    elif table["position"].max() > 10 * table["position"].min() > 0:
        ax.set_xscale("log")
        styles.set_log_ticks(ax.xaxis, table["position"])
    xlabel = escape_text(", ".join(shorten_keys(study.swept)))
    return _format_axes(ax, study, metric, study.summary[metric], xlabel)


def plot_methods(study: Study, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a metric with its 95% interval, in a row for each method.

    Args:
        study: With a sweep, each of its points is drawn separately.
        metric: A column of `study.summary`; by default `study.headline`.
        ax: By default those of a new figure.

    Returns:
        The axes.
    """
    study = _separate_sweep_points(study)
    metric = study.metric(metric or study.headline)
    ax = get_or_create_axes(ax)
    table = study.summary.dropna(subset=metric)
    table = table.assign(position=np.arange(len(table)))
    for rows, style in styles.group_by_method(study, table):
        markers = {"color": style["color"], "marker": style["marker"] or "|", "ms": style["ms"], "ls": ""}
        errors = styles.compute_error_bars(rows, metric)
        ax.errorbar(rows[metric], rows["position"], xerr=errors, elinewidth=0.9, **markers)
    ax.set_yticks(table["position"], map(escape_text, get_method_names(table)))
    if metric == "lost":
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=escape_text(study.label(metric)), ylim=(len(table) - 0.5, -0.5))
    return ax


def legend_entries(figure: Figure) -> tuple[list[Any], list[str]]:
    """Return the handles and labels of all panels of `figure`, each once."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        # The bars of an interval would hide a short line's dashes.
        lines = [handle[0] if isinstance(handle, tuple) else handle for handle in handles]
        entries |= {label: line for label, line in zip(labels, lines, strict=True) if label not in entries}
    return list(entries.values()), list(entries)


def panels(study: Study, plot: Any, metrics: list[str], title: str) -> Figure:
    """Draw several metrics side by side, with one legend.

    Args:
        study: As `plot` takes it.
        plot: One of this module's `plot_` functions.
        metrics: Those that the study lacks are left out.
        title: Of the figure.

    Returns:
        The figure.
    """
    plotted = [name for name in metrics if name in study.summary and study.summary[name].notna().any()]
    plotted = plotted or [study.headline]
    column_count = min(len(plotted), 2 if len(plotted) == 4 else 3)
    row_count = -(-len(plotted) // column_count)
    figure = create_figure(12.5, 0.6 + (3.9 if row_count == 1 else 2.9) * row_count)
    for index, name in enumerate(plotted, 1):
        plot(study, name, ax=figure.add_subplot(row_count, column_count, index))
    handles, labels = legend_entries(figure)
    if labels:
        ncols = 1 + len(labels) // (19 * row_count)
        figure.legend(handles, labels, loc="outside right center", ncols=ncols, handlelength=3.5)
    figure.suptitle(escape_text(title), x=0.005, ha="left", fontsize=12)
    return figure
