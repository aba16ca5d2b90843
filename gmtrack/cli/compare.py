"""`gmtrack compare`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from gmtrack._utils.naming import normalize_name
from gmtrack.cli import options
from gmtrack.cli.display import console, error_console, print_line, print_table
lazy from gmtrack.scenario.document import parse_value, split_list
lazy from gmtrack.studies import Study, config, labels, runner, store, write_study
lazy from gmtrack.studies.report.text import describe_convergence, describe_failures, format_cell

# The printed columns of the summary. A study has those of one target or those of many.
_TITLES = {"rmse": "RMSE [95%]", "gospa": "GOSPA [95%]", "verdict": "", "log_score": "log score"}
_TITLES |= {"nees": "NEES", "lost": "lost", "diverged": "diverged", "missed": "missed", "false": "false"}
_TITLES |= {"switches": "switches", "idf1": "IDF1", "failed": "failed", "microseconds": "us/step"}


def _define_list_option(help: str) -> Any:
    return typer.Option(metavar="LIST", help=help)


def compare_methods(
    scenario: options.ScenarioArgument,
    reducers: Annotated[str | None, _define_list_option("Such as ctd,runnalls,ctd:cost=w2.")] = None,
    orders: Annotated[str | None, _define_list_option("Such as 2,4,8.")] = None,
    fusion: Annotated[str | None, _define_list_option("Such as symmetric-kl,uniform,bayes.")] = None,
    baselines: Annotated[str | None, _define_list_option("Such as kf,imm,particle:particles=5000.")] = None,
    methods: Annotated[
        str | None, _define_list_option("Such as ukf:order=1:linearization=unscented; or pmb,pmbm,phd.")
    ] = None,
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="KEY=LIST", help="Such as motion.q=1,2,4.")
    ] = None,
    runs: Annotated[
        int | None, typer.Option(help="For each point of the sweep. Default: 100, or a log's.")
    ] = None,
    data: options.DataOption = None,
    seed: options.SeedOption = None,
    costly: Annotated[
        str, _define_list_option("The costly metrics to measure, or none.")
    ] = "reduction,reference",
    reference_order: Annotated[
        int | None, typer.Option(help="Default: 4 × the highest, at least 64.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Processes. Default: one for each core.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: results/NAME-ID.")] = None,
    formats: options.FormatOption = "png",
    paper: Annotated[
        str | None, _define_list_option("Metrics for a LaTeX table and figures for print.")
    ] = None,
    assignments: options.SetOption = None,
    plugin: options.PluginOption = None,
) -> None:
    """Compare methods over many runs, and write a report. The same command resumes."""
    suffixes = options.parse_formats(formats)
    loaded = options.open_scenario(scenario, assignments)
    order_list = [parse_value(order) for order in split_list(orders)]
    costly_names = [name for name in split_list(costly) if normalize_name(name) != "none"]
    selection = config.parse_selection(
        loaded, reducers, order_list, fusion, baselines, methods, costly_names, reference_order
    )
    study_config = config.create_study_config(loaded, selection, _parse_sweep(sweep or []), runs, data, seed)
    out = out or store.get_default_directory(study_config)
    try:
        study = runner.run_study(study_config, out, workers, scheduler, progress=sys.stderr.isatty())
    except KeyboardInterrupt:
        error_console.print(f"Stopped. Finished runs are in {out}; the same command resumes.", soft_wrap=True)
        raise
    write_study(study, out, suffixes, split_list(paper))
    _print_study(study)
    print_line(f"Wrote {out / 'report.html'}")
    if (study.runs["error"] != "").all():
        raise ValueError("every method failed in every run")


def _parse_sweep(assignments: list[str]) -> dict[str, list[Any]]:
    sweep = {}
    for key, text in (options.split_assignment("--sweep", assignment) for assignment in assignments):
        if key in sweep:
            raise ValueError(f"{key} is swept twice")
        values = parse_value(f"[{text}]")
        sweep[key] = values if isinstance(values, list) else list(map(parse_value, split_list(text)))
    return sweep


def _print_study(study: Study) -> None:
    for title, case in study.cases():
        table = case.summary
        zero_counts = [name for name in ("failed", "diverged") if name in table and not table[name].any()]
        columns = [name for name in _TITLES if name in table and name not in zero_counts]
        rows = (
            [method, *(format_cell(row, name, show_interval=name == study.headline) for name in columns)]
            for method, (_, row) in zip(labels.get_method_names(table), table.iterrows(), strict=True)
        )
        print_table([title or study.about["name"], *(_TITLES[name] for name in columns)], rows)
        for note in (*describe_failures(case.runs), *describe_convergence(case)):
            print_line(note)
    console.print(
        f"Paired with the best's {study.headline.upper()}: tied is not told apart and within 10%; "
        "unclear needs more runs."
    )
