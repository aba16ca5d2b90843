"""`gmtrack tune`."""

from pathlib import Path
from typing import Annotated

import typer

from gmtrack.cli import options
from gmtrack.cli.display import console, error_console, print_line, print_table
lazy from gmtrack import tuning
lazy from gmtrack.scenario.document import split_list
lazy from gmtrack.scenario.output import sanitize_filename
lazy from gmtrack.scenario.results_directory import ResultsDirectory


def tune_scenario(
    scenario: options.ScenarioArgument,
    parameters: Annotated[
        list[str] | None,
        typer.Argument(help="Keys to fit: motion.q, sensors.gps.noise. Default: every sd, q and weight."),
    ] = None,
    data: options.DataOption = None,
    seed: options.SeedOption = None,
    fraction: Annotated[float, typer.Option(help="Fit on only this leading part of each run.")] = 1.0,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME-tuned.toml.")] = None,
    assignments: options.SetOption = None,
    plugin: options.PluginOption = None,
) -> None:
    """Fit noise to the measurements by maximum likelihood, without truth; write the tuned scenario."""
    loaded = options.open_scenario(scenario, assignments)
    out = out or Path(f"{sanitize_filename(loaded.name)}-tuned.toml")
    ResultsDirectory(out.parent, out.name, inputs=[loaded.source]).check_replaceable([out.name])
    names = [name for text in parameters or () for name in split_list(text)]
    with error_console.status("Tuning") as status:

        def update_status(pass_count: int, log_likelihood: float) -> None:
            status.update(f"Tuning: pass {pass_count}, log-likelihood {log_likelihood:,.1f}")

        result = tuning.tune(loaded, names, data=data, seed=seed, fraction=fraction, progress=update_status)
    result.save(out)
    for note in (note for dataset in result.datasets for note in dataset.notes):
        print_line(f"note: {note}")
    rows = [[key, f"{loaded.value(key):g}", f"{value:g}"] for key, value in result.values.items()]
    rows.append(["log-likelihood", f"{result.initial_log_likelihood:,.1f}", f"{result.log_likelihood:,.1f}"])
    print_table([loaded.name, "before", "after"], rows)
    if result.unresolved:
        keys = ", ".join(result.unresolved)
        console.print(
            f"The log cannot tell {keys} from zero; each is as near to its start as the log allows."
        )
    if not result.converged:
        console.print("The search had not converged; tune the new file to continue.")
    data_option = f" --data {data}" if data else ""
    print_line(f"Wrote {out}. Next: gmtrack run {out}{data_option}")
