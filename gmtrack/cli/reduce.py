"""`gmtrack reduce`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from gmtrack.cli import options
from gmtrack.cli.display import print_line, print_table
lazy from gmtrack import divergences, reducers
lazy from gmtrack._utils.naming import normalize_name
lazy from gmtrack.mixture import GaussianMixture, require_mixture
lazy from gmtrack.mixture.files import load_mixture, save_mixture
lazy from gmtrack.plotting.reduction import reduction_figure
lazy from gmtrack.plotting.style import save_figure
lazy from gmtrack.scenario.results_directory import ResultsDirectory


def reduce_mixture(
    mixture: Annotated[Path, typer.Argument(help='JSON with "weights", "means" and "covariances".')],
    order: Annotated[int, typer.Option(metavar="M", help="The number of components to keep.")],
    reducer: Annotated[str, typer.Option(metavar="NAME", help="One from `gmtrack list`.")] = "ctd",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: results/NAME-M.json.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option of the reducer: reg=0.5."),
    ] = None,
    formats: options.FormatOption = "png",
    plugin: options.PluginOption = None,
) -> None:
    """Reduce a mixture file; print what that lost, and draw it before and after."""
    suffixes = options.parse_formats(formats)
    out = out or Path("results", f"{mixture.stem}-{order}.json")
    figures = [out.with_suffix(f".{suffix}") for suffix in suffixes]
    if out.is_dir() or out in figures:
        raise ValueError(f"--out must name a JSON file, not {out}")
    results = ResultsDirectory(out.parent, out.name, inputs=[mixture])
    results.check_replaceable(path.name for path in (out, *figures))
    method = reducers.create(reducer, order, **_parse_reducer_options(assignments))
    before = load_mixture(mixture)
    after = require_mixture(method(before), "the reducer's result", before.dim)
    with results.stage_files() as staging:
        save_mixture(after, staging / out.name)
    title = f"{reducer}, {len(before):,} to {len(after):,} components"
    print_table([title, ""], _format_losses(before, after))
    if suffixes:
        with results.stage_files() as staging:
            save_figure(reduction_figure(before, after, reducer), staging, out.stem, suffixes)
    print_line(f"Wrote {', '.join(map(str, [out, *figures]))}")


def _parse_reducer_options(assignments: list[str] | None) -> dict[str, Any]:
    settings = {normalize_name(key): value for key, value in options.parse_assignments(assignments).items()}
    if settings.keys() & {"name", "order"}:
        raise ValueError("give the reducer's name and order by --reducer and --order, not by --set")
    return settings


def _format_losses(before: GaussianMixture, after: GaussianMixture) -> Iterator[list[str]]:
    """Yield a table row for each measure of the difference between `before` and `after`."""
    shift, change = divergences.moment_errors(before, after)
    measures: dict[str, Callable[[], float]] = {
        "KL divergence, nats": lambda: divergences.kl(before, after),
        "integrated squared error": lambda: divergences.ise(before, after),
        "  normalised, 0 to 1": lambda: divergences.ise(before, after, normalized=True),
        "shift of the mean, sd": lambda: round(shift, 9),
        "largest change of variance, %": lambda: round(100 * change, 7),
    }
    for label, measure in measures.items():
        try:
            yield [label, f"{measure():.4g}"]
        except ValueError:  # these compare all pairs of components, so their size limit is below CTD's
            yield [label, "too large to compute"]
