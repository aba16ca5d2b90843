"""The line styles that distinguish methods in a study's figures, and the scales of their axes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter, SymmetricalLogLocator

from gmtrack.plotting.style import BLACK, GRAY, HUES, MARKERS, escape_text
from gmtrack.studies.labels import get_method_names
from gmtrack.studies.metrics import get_metric
from gmtrack.studies.study import Study

type Style = dict[str, Any]

_DASHES = ((), (6, 2), (4, 1.5, 1.2, 1.5), (1.2, 1.8), (8, 1.5, 1.2, 1.5, 1.2, 1.5), (3, 4))
# The ticks within a decade, by the upper limit on the ratio of the highest value to the lowest.
_LOG_TICKS = {5: (1, 1.5, 2, 3, 5, 7), 40: (1, 2, 5), 1000: (1, 3)}
_METRICS_WITH_ZEROS = ("missed", "false", "switches")  # which a log axis cannot show
_LOG_AXIS_RATIO = 8  # an axis is logarithmic if high values exceed low ones by more than this


def group_by_method(study: Study, table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Style]]:
    """Yield each method's rows of `table`, with its style in `study`. Unranked ones are black or gray."""
    summary = study.summary
    unranked = list(summary["method"][summary["verdict"] == "yardstick"].unique())
    ranked = [method for method in summary["method"].unique() if method not in unranked]
    for method, rows in table.groupby("method", sort=False):
        if method in unranked:
            index = unranked.index(method)
            style: Style = {"color": (BLACK, GRAY)[index % 2], "marker": "", "dashes": _DASHES[1 + index % 5]}
        else:
            cycle, index = divmod(ranked.index(method), len(HUES))
            marker = MARKERS[(index + 3 * cycle) % len(MARKERS)]
            style = {"color": HUES[index], "marker": marker, "dashes": _DASHES[3 * cycle % 6]}
        yield rows, style | {"label": escape_text(method), "ms": 4.5, "lw": 1.1}


def group_by_method_and_order(study: Study, table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Style]]:
    """Yield the rows of `table` for each method and order. Orders differ in their dashes."""
    orders = sorted(table["order"].dropna().unique(), reverse=True)
    has_one_method = table["method"].nunique() == 1
    for rows, style in group_by_method(study, table):
        for order, order_rows in rows.groupby("order", dropna=False):
            overrides: Style = {}
            if len(orders) > 1 and not pd.isna(order):
                rank = orders.index(order)
                overrides["dashes"] = _DASHES[rank % len(_DASHES)]
                overrides["label"] = escape_text(get_method_names(order_rows.head(1))[0])
                overrides |= {"color": HUES[rank % len(HUES)]} if has_one_method else {}
                overrides |= {"mfc": "white"} if rank % 2 else {}
            yield order_rows, style | overrides


def compute_error_bars(rows: pd.DataFrame, name: str) -> Any:
    """Return the distances (2, n) from the metric `name` in `rows` to the ends of its interval."""
    with np.errstate(invalid="ignore"):
        return np.abs(rows[[f"{name}_low", f"{name}_high"]].to_numpy().T - rows[name].to_numpy())


def set_y_scale(ax: Axes, metric: str, values: pd.Series) -> None:
    """Give `ax` a log scale if the outliers among these `values` of `metric` would flatten the others."""
    finite = values[np.isfinite(values)]
    low, high = finite.abs().replace(0, np.nan).quantile([0.2, 0.98])
    if metric == "lost":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    elif high > _LOG_AXIS_RATIO * low and get_metric(metric).is_signed:
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(low)), linscale=0.5)
        if finite.max() < 0 or finite.min() > 0:  # without a tick at zero, the decades may be too few
            multiples = _get_tick_multiples(finite.abs())
            ax.yaxis.set_major_locator(SymmetricalLogLocator(ax.yaxis.get_transform(), multiples))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.autoscale(axis="y")
    elif high > _LOG_AXIS_RATIO * low and finite.max() > 0 and metric not in _METRICS_WITH_ZEROS:
        # Rounding errors, such as a divergence before the first reduction, would add a dozen decades.
        visible = finite[finite > min(low, finite.max()) / 100]
        ax.set_yscale("log")
        ax.set_ylim(visible.min() / 1.5, visible.max() * 1.5)
        set_log_ticks(ax.yaxis, visible)


def set_log_ticks(axis: Axis, values: pd.Series) -> None:
    """Give a log `axis` ticks that suit `values`, labeled without exponents."""
    axis.set_major_locator(LogLocator(subs=_get_tick_multiples(values)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def _get_tick_multiples(values: pd.Series) -> tuple[float, ...]:
    """Return the multiples of each decade that get a tick, for positive `values`."""
    ratio = values.max() / values.min()
    return next((multiples for max_ratio, multiples in _LOG_TICKS.items() if ratio < max_ratio), (1,))
