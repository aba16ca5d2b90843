"""`gmtrack list`."""

import tomllib

from gmtrack.cli.display import console, print_table
from gmtrack.cli.options import PluginOption
lazy from gmtrack import reducers
lazy from gmtrack.fusion import registry
lazy from gmtrack.multitarget.filter import METHODS
lazy from gmtrack.scenario import bundled_scenarios
lazy from gmtrack.scenario.registry import MOTIONS, SENSORS


def list_names(plugin: PluginOption = None) -> None:
    """List the bundled scenarios, and the names that a scenario file can use."""
    rows = []
    for name, path in bundled_scenarios().items():
        document = tomllib.loads(path.read_text(encoding="utf-8"))
        rows.append((name, "log" if "log" in document else "simulated", document.get("description", "")))
    print_table(("scenario", "data", "shows"), rows, is_numeric=False)
    for title, names in (("Motion", MOTIONS), ("Sensors", SENSORS), ("Reducers", reducers.names())):
        console.print(f"{title}: {', '.join(names)}")
    console.print(f"Fusion rules: {', '.join([*registry.RULE_NAMES, *registry.RULES])}")
    console.print(f"Pools: {', '.join([*registry.POOL_NAMES, *registry.POOLS])}")
    console.print(f"Methods for many targets: {', '.join(METHODS)}")
