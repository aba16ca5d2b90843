"""`gmtrack init`."""

from pathlib import Path
from typing import Annotated

import typer

from gmtrack.cli.display import print_line
lazy from gmtrack._utils.naming import resolve_name
lazy from gmtrack.scenario import bundled_scenarios
lazy from gmtrack.scenario.loader import format_open_questions
lazy from gmtrack.scenario.output import write_text
lazy from gmtrack.scenario.schema_inference import draft_scenario

DEFAULT_TEMPLATE = "glint"


def create_scenario_file(
    name: Annotated[
        str | None,
        typer.Argument(help=f"A bundled scenario to copy; any other name copies {DEFAULT_TEMPLATE}."),
    ] = None,
    logs: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="LOG", help="Draft it from this log, or directory. Repeatable."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME.toml.")] = None,
) -> None:
    """Write a commented scenario file to start from."""
    if name:
        name = name.removesuffix(".toml")
    elif logs:
        name = logs[0].resolve().stem
    else:
        raise ValueError("give a NAME, such as one from `gmtrack list`, or --from LOG")
    out = out or Path(f"{name}.toml")
    if out.exists():
        raise ValueError(f"{out} exists already; choose another name or --out")
    if logs:
        text = draft_scenario(logs, out.parent)
        message = f"Wrote {out}. {format_open_questions(text)}\nNext: gmtrack tune {out}"
    else:
        bundled = bundled_scenarios()
        source = bundled.get(resolve_name(name, bundled), bundled[DEFAULT_TEMPLATE])
        text = source.read_text(encoding="utf-8")
        message = f"Wrote {out}, a copy of {source.stem}. Edit it, then: gmtrack run {out}"
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, text)
    print_line(message)
