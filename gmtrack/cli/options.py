"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

lazy from gmtrack._utils.naming import resolve_choice
lazy from gmtrack.scenario import Scenario, load_scenario
lazy from gmtrack.scenario.document import parse_value, split_list
lazy from gmtrack.scenario.registry import load_installed_plugins, load_plugin


def _load_plugins(names: list[str] | None) -> list[str] | None:
    load_installed_plugins()
    for name in names or ():
        load_plugin(name)
    return names


ScenarioArgument = Annotated[str, typer.Argument(help="A TOML file, or a name from `gmtrack list`.")]
DataOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where a scenario's logs are. Default: $GMTRACK_DATA.")
]
SeedOption = Annotated[int | None, typer.Option(min=0, help="Of the simulation. Default: the scenario's.")]
PluginOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE", callback=_load_plugins, help="A module or file that registers models or reducers."
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a value of the scenario: filter.order=16."),
]
FormatOption = Annotated[
    str, typer.Option("--format", metavar="LIST", help="Of the figures: any of png,pdf,svg, or none.")
]


def split_assignment(option: str, text: str) -> tuple[str, str]:
    """Return the two sides of `text`, which is the KEY=VALUE of `option`."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise ValueError(f"{option} takes KEY=VALUE, not {text!r}")
    return key.strip(), value


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """Return the value of each key in the `assignments` of `--set`."""
    pairs = (split_assignment("--set", text) for text in assignments or ())
    return {key: parse_value(value) for key, value in pairs}


def parse_formats(text: str) -> list[str]:
    """Return the file suffixes in the `text` of `--format`."""
    formats = [resolve_choice("format", name, ["png", "pdf", "svg", "none"]) for name in split_list(text)]
    return [name for name in formats if name != "none"]


def open_scenario(name_or_path: str, assignments: list[str] | None) -> Scenario:
    """Return the scenario `name_or_path`, with the `assignments` of `--set`."""
    return load_scenario(name_or_path).with_values(parse_assignments(assignments))
