"""Writing a study's tables, figures and report."""

import base64
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from gmtrack._utils.naming import resolve_choice
from gmtrack.scenario.output import write_csv, write_text
from gmtrack.scenario.results_directory import FIGURE_FORMATS, ResultsDirectory
from gmtrack.studies.metrics import DIVERGED_NEES, METRICS, filter_metrics
from gmtrack.studies.records import REFERENCE_FIELDS
from gmtrack.studies.report.paper import write_paper
from gmtrack.studies.report.text import describe_convergence, describe_failures, format_table
from gmtrack.studies.store import TABLES, Store
from gmtrack.studies.study import Study
lazy from gmtrack.plotting.style import apply_style, save_figure
lazy from gmtrack.studies import figures

_PLOTS = {"pareto": "plot_against_time", "order": "plot_against_order", "steps": "plot_over_time"}
# These lists serve one target and many: a figure or a table omits the metrics that its study lacks.
_ACCURACY_METRICS = ["rmse", "log_score", "lost", "divergence", "gospa", "switches", "idf1"]
_GOSPA_PARTS = ["localisation", "missed", "false"]
_NODE_COLUMNS = ["node", "rmse", "nees", "log_score", "disagreement", "numbers_sent"]
_CONVERGENCE_COLUMNS = ["verdict", "check", "divergence", "reference_kl", "mean_offset", "check_error"]
_FAILURE_COLUMNS = ["lost", "failed", "diverged"]
_SIZE_COLUMNS = ["components_before", "components_after"]
# The columns of the summary in each table of a template.
_COLUMNS_BY_TABLE = {
    "ranking": ["rmse", "rmse_excess", "gospa", "gospa_excess", "verdict", *_GOSPA_PARTS, *_FAILURE_COLUMNS],
    "survival": ["track_life", "surviving_rmse"],
    "network": ["disagreement", "numbers_sent"],
    "consistency": ["log_score", "nees", "nees_in_band", "final_rmse", "divergence"],
    "cost": ["microseconds", "reduction_microseconds", *_SIZE_COLUMNS, "reduction_loss"],
    "losses": ["reduction_kl", "reduction_ise"],
    "identities": ["switches", "mota", "idf1", "ospa", "microseconds"],
}


def write_study(
    study: Study, folder: str | os.PathLike[str], formats: Sequence[str] = ("png",), paper: Sequence[str] = ()
) -> None:
    """Write a study's CSV files, its figures, and report.html, which embeds them.

    Args:
        study: From `compare` or `load_study`.
        folder: The output directory, which is created if necessary. Earlier results in it are removed,
            and a conflicting file that the user wrote or edited is a ValueError.
        formats: Of the figures: any of "png", "pdf" and "svg". With none, the report has only its tables.
        paper: Metrics for which the subdirectory `paper` gets what `write_paper` writes.
    """
    suffixes = [resolve_choice("format", name, FIGURE_FORMATS) for name in formats]
    results = Store(Path(folder)).get_results_directory()
    with results.stage_files() as staging:
        for name in TABLES:
            write_csv(staging / f"{name}.csv", getattr(study, name))
    # A scenario.toml of the user's stays: it may be the file that the study was started from.
    with suppress(ValueError), ResultsDirectory(Path(folder), "scenario.toml").stage_files() as staging:
        write_text(staging / "scenario.toml", study.about["toml"])
    with results.stage_files() as staging:
        _write_report(study, staging, suffixes)
    if paper:
        with results.stage_files() as staging:
            write_paper(study, staging / "paper", paper)


def _write_report(study: Study, directory: Path, formats: Sequence[str]) -> None:
    """Write report.html into `directory`, and its figures in each of `formats`."""

    def draw_figure(name: str, case: Study, plot: str, metrics: list[str], title: str) -> str | None:
        """Save the panels of `metrics` by the function `plot`, and return them as a data URL."""
        if not (formats and metrics):
            return None
        with apply_style():
            figure = figures.panels(case, getattr(figures, plot), metrics, title)
            save_figure(figure, directory, name, formats)
            image = io.BytesIO((directory / f"{name}.png").read_bytes() if "png" in formats else b"")
            if "png" not in formats:
                figure.savefig(image, format="png", dpi=130)
        return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"

    sweep_metrics = _ACCURACY_METRICS if study.swept else []
    sweep = draw_figure("sweep", study, "plot_against_sweep", sweep_metrics, study.about["name"])
    sections = []
    for index, (title, case) in enumerate(study.cases(), 1):
        section = _format_tables(case)
        for name, metrics in _select_figure_metrics(case).items():
            filename = f"{name}-{index}" if study.swept else name
            section[name] = draw_figure(filename, case, _PLOTS[name], metrics, _format_heading(case, title))
        failures = [*describe_failures(case.runs), *describe_convergence(case)]
        sections.append(section | {"title": title, "failures": failures})
    loader = jinja2.PackageLoader(__package__, ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    template = templates.get_template("targets.html" if study.headline == "gospa" else "report.html")
    context = {"about": study.about, "run_count": study.summary["runs"].max(), "diverged_nees": DIVERGED_NEES}
    write_text(directory / "report.html", template.render(context, cases=sections, sweep=sweep))


def _format_heading(case: Study, title: str) -> str:
    run_count = int(case.summary["runs"].max())
    return f"{case.about['name']}{', ' if title else ''}{title}: {run_count} run{'s' * (run_count != 1)}"


def _format_tables(case: Study) -> dict[str, Any]:
    """Return the tables of `case`, by their names in the templates."""
    blocks = [name for name in filter_metrics(case.summary) if name not in METRICS]
    tables = {name: format_table(case.summary, columns, case) for name, columns in _COLUMNS_BY_TABLE.items()}
    return tables | {
        "blocks": format_table(case.summary, blocks, case),
        "nodes": len(case.nodes) and format_table(case.nodes, _NODE_COLUMNS, case),
        "convergence": len(case.convergence) and format_table(case.convergence, _CONVERGENCE_COLUMNS, case),
        "reference": len(case.reference) and format_table(case.reference, REFERENCE_FIELDS),
        "checked_runs": case.reference["runs"].max(),
    }


def _select_figure_metrics(case: Study) -> dict[str, list[str]]:
    """Return the metrics in each figure of `case`, by the keys of `_PLOTS`. An empty list omits a figure."""
    if case.headline == "gospa":  # the methods differ in their default orders
        has_orders = case.summary.groupby("method")["order"].nunique().max() > 1
        metrics = {"steps": ["gospa", *_GOSPA_PARTS], "pareto": ["gospa", "switches"]}
    else:
        has_orders = case.summary["order"].nunique() > 1
        varying = [name for name in filter_metrics(case.steps) if case.steps[name].nunique() > 1]
        if "position_rmse" in varying and case.steps["position_rmse"].equals(case.steps["rmse"]):
            varying.remove("position_rmse")
        metrics = {"steps": varying or ["rmse"], "pareto": _ACCURACY_METRICS}
    return metrics | {"order": _ACCURACY_METRICS if has_orders else []}
