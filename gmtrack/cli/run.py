"""`gmtrack run`."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from gmtrack.cli import options
from gmtrack.cli.display import print_line, print_table
lazy from gmtrack import plotting
lazy from gmtrack.scenario import Result, TargetResult
lazy from gmtrack.scenario.output import sanitize_filename
lazy from gmtrack.scenario.results_directory import FIGURE_FORMATS, ResultsDirectory

_FIGURES = ("overview", "track", "errors", "innovations", "components", "modes", "unknowns")
_FUSION_FIGURES = ("weights", "faults", "correlations")
_MIN_PRINTED_FAULT_PROBABILITY = 0.02  # a lower mean is only in summary.json
_NODE_LABELS = {"rmse": "RMSE", "nees": "NEES", "log_score": "log score", "nis": "NIS"}
_NODE_LABELS |= {"disagreement": "disagreement", "numbers_sent": "numbers sent"}
_LABELS = {
    "node": "node",
    "steps": "steps",
    "labels": "labels given",
    "true_targets": "true targets",
    "gospa": "RMS GOSPA",
    "gospa_localisation": "  localisation",
    "gospa_missed": "  missed",
    "gospa_false": "  false",
    "ospa": "mean OSPA",
    "switches": "identity switches",
    "mota": "MOTA",
    "idf1": "IDF1",
    "rmse": "RMSE",
    "nees": "NEES per dimension (ideal 1)",
    "log_score": "log score at the truth",
    "lost": "track lost",
    "nis": "NIS per dimension (ideal 1)",
    "log_likelihood": "log-likelihood",
    "components_before": "components before reduction",
    "components_after": "components after reduction",
    "reduction_loss": "reduction loss a step (nats, at most)",
    "conflicts": "steps with a conflict",
    "effective_sensors": "effective sensors",
    "disagreement": "disagreement",
    "numbers_sent": "numbers sent a step",
    "microseconds_per_step": "microseconds a step",
}


def run_scenario(
    scenario: options.ScenarioArgument,
    data: options.DataOption = None,
    seed: options.SeedOption = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: results/NAME.")] = None,
    smooth: Annotated[bool, typer.Option("--smooth", help="Use later measurements too.")] = False,
    animate: Annotated[bool, typer.Option("--animate", help="Also write the belief as a GIF.")] = False,
    node: Annotated[
        str | None, typer.Option(help="Of a network: whose track to write. Default: the first.")
    ] = None,
    formats: options.FormatOption = "png",
    assignments: options.SetOption = None,
    plugin: options.PluginOption = None,
) -> None:
    """Run a scenario once; write estimates.csv or tracks.csv, summary.json and figures."""
    suffixes = options.parse_formats(formats)
    loaded = options.open_scenario(scenario, assignments)
    out = out or Path("results", sanitize_filename(loaded.name))
    datasets = loaded.datasets(data, seed)
    subdirectories = [sanitize_filename(dataset.name) if len(datasets) > 1 else "" for dataset in datasets]
    inputs = [loaded.source, *(path for dataset in datasets for path in dataset.sources)]
    patterns = [str(Path(parent, name)) for parent in {"", *subdirectories} for name in _list_output_names()]
    results = ResultsDirectory(out, "run", patterns, inputs)
    results.check_replaceable()
    summaries = []
    findings: list[str] = []
    for dataset, subdirectory in zip(datasets, subdirectories, strict=True):
        for note in dataset.notes:
            print_line(f"note: {note}")
        result = loaded.run(dataset, smooth=smooth, node=node, progress=sys.stderr.isatty())
        with results.stage_files() as staging:
            result.save(staging / subdirectory)
        if suffixes or animate:  # staged separately, so that the numbers are kept if drawing is stopped
            with results.stage_files() as staging:
                _save_figures(result, staging / subdirectory, suffixes, animate)
        summaries.append(result.summary)
        if diagnosis := getattr(result, "diagnosis", None):
            lines = [*diagnosis.findings, *_describe_exclusions(result.summary, diagnosis.findings)]
            findings += [f"{subdirectory}: {line}" if subdirectory else line for line in lines]
    print_table([loaded.name, *(dataset.name for dataset in datasets)], _format_summary_rows(summaries))
    for dataset, summary in zip(datasets, summaries, strict=True):
        if nodes := summary.get("nodes"):
            keys = list(nodes[summary["node"]])
            rows = ([name, *map(_format_value, map(scores.get, keys))] for name, scores in nodes.items())
            print_table([f"{dataset.name} node".strip(), *(_NODE_LABELS[key] for key in keys)], rows)
    for line in findings:
        print_line(f"note: {line}")
    print_line(f"Wrote {out}")


def _describe_exclusions(summary: Mapping[str, Any], findings: Sequence[str]) -> Iterator[str]:
    """Yield a note for each sensor whose `findings` may only reflect a fault that fusion excluded."""
    for name, count in summary.get("exclusions", {}).items():
        if count and any(line.startswith((f"{name}:", f"{name}, row")) for line in findings):
            yield (
                f"fusion left out {name} at {count} of {summary['steps']} steps. Its measurements there "
                "still count in the NIS and in these notes, so its fault may be all that they show."
            )


def _list_output_names() -> list[str]:
    names = ["estimates.csv", "tracks.csv", "scans.csv", "summary.json", "belief.gif", "tracks.gif"]
    return names + [f"{name}.{suffix}" for name in _FIGURES + _FUSION_FIGURES for suffix in FIGURE_FORMATS]


def _save_figures(
    result: Result | TargetResult, directory: Path, suffixes: Sequence[str], animate: bool
) -> None:
    directory.mkdir(exist_ok=True)
    if isinstance(result, TargetResult):
        plotting.save_targets_figure(result, directory, suffixes)
        if animate:
            plotting.save_targets_animation(result, directory / "tracks.gif")
        return
    plotting.save_run_figures(result, directory, suffixes)
    if animate:
        plotting.save_animation(result, directory / "belief.gif")


def _format_summary_rows(summaries: Sequence[Mapping[str, Any]]) -> Iterator[list[str]]:
    columns = [dict(_label_entries(summary)) for summary in summaries]
    for label in dict.fromkeys(label for column in columns for label in column):
        yield [label, *(_format_value(column.get(label)) for column in columns)]


def _label_entries(summary: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the label and the value of each entry of `summary` that is printed."""
    for key, label in _LABELS.items():
        if key in summary:
            yield label, summary[key]
        if key == "rmse":
            for name, rmse in summary.get("published", {}).items():
                yield f"  published: {name}", rmse
            for name, rmse in summary.items():
                if name.startswith("rmse_"):
                    yield f"  in {name.removeprefix('rmse_')}", rmse
    for name, final in summary.get("unknowns", {}).items():
        yield f"{name} at the end", final["mean"]
        yield f"  sd of {name}", final["sd"]
    for name, count in summary.get("exclusions", {}).items():
        if count:
            yield f"steps without {name}", count
    for name, probability in summary.get("fault_probabilities", {}).items():
        if probability >= _MIN_PRINTED_FAULT_PROBABILITY:
            yield f"mean fault probability of {name}", probability
    correlations = summary.get("correlations", {})
    for first, second in itertools.combinations(correlations, 2):
        if correlations[first][second]:
            yield f"correlation of {first} and {second}", correlations[first][second]


def _format_value(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return ""
    is_integral = isinstance(value, int) or 1000 <= abs(value) < 1e12
    return f"{value:,.0f}" if is_integral else f"{value:.4g}"
