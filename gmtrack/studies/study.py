"""The results of a study."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gmtrack._utils.naming import resolve_choice
from gmtrack.studies.labels import shorten_keys
from gmtrack.studies.metrics import filter_metrics, get_metric, get_ranking_metric
from gmtrack.studies.store import TABLES, Store
from gmtrack.studies.tables import CaseTables

_MAX_REPR_ROWS = 20


@dataclass(frozen=True, repr=False)
class Study:
    """Tidy tables. Each begins with a column for each swept key, and then `method` and `order`.

    A metric's 95% interval follows it, in columns that end in `_low` and `_high`.

    Attributes:
        about: The content of study.json: scenario, seed, methods and versions.
        summary: A row for each method and order.
        steps: A row for each method, order and time.
        runs: A row for each method, order and run, with the error of a run that failed.
        differences: A row for each metric and pair of methods.
        reference: Each method's divergence from two references; empty without one.
        convergence: For each method, whether its reference has converged, by a grid filter or particles.
        nodes: A row for each node of each network.
    """

    about: dict[str, Any]
    summary: pd.DataFrame
    steps: pd.DataFrame
    runs: pd.DataFrame
    differences: pd.DataFrame
    reference: pd.DataFrame
    convergence: pd.DataFrame
    nodes: pd.DataFrame

    @property
    def swept(self) -> list[str]:
        """The keys that were swept."""
        return list(self.about["study"]["sweep"][0])

    @property
    def headline(self) -> str:
        """The metric by which methods are ranked: "rmse", or "gospa" for many targets."""
        return get_ranking_metric(self.summary)

    def cases(self) -> list[tuple[str, Study]]:
        """Return a title and the study's rows for each point of the sweep."""
        cases = []
        for point in self.about["study"]["sweep"]:
            cells = pd.Series(_format_point(point), dtype=object)
            tables = (getattr(self, name) for name in TABLES)
            rows = [table[(table[self.swept] == cells).all(axis=1)] for table in tables]
            if len(rows[0]):
                pairs = zip(shorten_keys(list(cells.index)), cells, strict=True)
                title = ", ".join(f"{key} = {cell}" for key, cell in pairs)
                cases.append((title, Study(self.about, *rows)))
        return cases

    def metric(self, name: str, table: str = "summary") -> str:
        """Return the column for the metric `name` in `table`, or raise a ValueError that lists all."""
        return resolve_choice("metric", name, filter_metrics(getattr(self, table)))

    def label(self, metric: str) -> str:
        """Return the title of `metric`, with its unit if that is known and the same throughout a sweep."""
        key = "rmse" if metric in ("final_rmse", "surviving_rmse") else metric
        key = "position_rmse" if metric == "disagreement" else key
        units = {case.get("units", {}).get(key) for case in self.about["cases"]}
        title, unit = get_metric(metric)[:2]
        unit = unit or (units.pop() or "" if len(units) == 1 else "")
        if metric == "divergence" and (self.convergence["verdict"] == "not converged").any():
            title = "Accumulated KL from an unconverged reference"
        return f"{title} ({unit})" if unit else title

    def __repr__(self) -> str:
        identity = self.about["study"]
        parameters = f"methods={len(identity['methods'])}, runs={self.summary['runs'].max()}"
        parameters += f", seed={identity.get('seed')}" + (f", sweep={self.swept}" if self.swept else "")
        interval = [self.headline + suffix for suffix in ("", "_low", "_high")]
        table = self.summary[[*self.swept, "method", "order", "failed", *interval, "verdict"]]
        lines = [f"<Study of {self.about['name']!r}: {parameters}>"]
        lines.append(table.to_string(index=False, max_rows=_MAX_REPR_ROWS))
        if (self.convergence["verdict"] == "not converged").any():
            lines.append("The reference has not converged: see `convergence`.")
        return "\n".join(lines)


def load_study(folder: str | os.PathLike[str]) -> Study:
    """Read a study's directory, without running anything.

    Args:
        folder: The `out` of `compare` or of `gmtrack compare`. The study need not be complete.

    Returns:
        The tables of the runs that the directory holds.
    """
    store = Store(Path(folder))
    about = store.read_manifest()
    unranked = about["study"].get("unranked", [])
    frames: dict[str, list[pd.DataFrame]] = {name: [] for name in TABLES}
    for index, (point, case) in enumerate(zip(about["study"]["sweep"], about["cases"], strict=True)):
        methods = pd.DataFrame([_format_point(point) | method for method in about["study"]["methods"]])
        if runs := sorted(run for run in store.list_finished_runs(index) if run < about["runs"]):
            with np.errstate(all="ignore"):  # A metric that no run has is NaN, and one may be infinite.
                records = (store.read_record(index, run) for run in runs)
                tables = CaseTables(methods.astype({"order": "Int64"}), case, runs, records, unranked)
                for name in TABLES:
                    frames[name].append(getattr(tables, f"build_{name}")())
    if not frames["summary"]:
        raise ValueError(f"{folder} holds no finished run")
    return Study(about, *(_concatenate_tables(frames[name]) for name in TABLES))


def _concatenate_tables(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)


def _format_point(point: dict[str, Any]) -> dict[str, Any]:
    """Return the values at a sweep's `point` as table cells, in which a list or a dict is JSON."""
    return {key: json.dumps(item) if isinstance(item, list | dict) else item for key, item in point.items()}
