"""Scenarios: models, a filter and a source of data, described in a TOML file."""

from gmtrack.scenario.loader import bundled_scenarios, load_scenario, parse_scenario
from gmtrack.scenario.registry import load_plugin, register_motion, register_sensor
from gmtrack.scenario.result import Result
from gmtrack.scenario.scenario import Scenario
from gmtrack.scenario.targets.result import TargetResult

__all__ = [
    "Result",
    "Scenario",
    "TargetResult",
    "bundled_scenarios",
    "load_plugin",
    "load_scenario",
    "parse_scenario",
    "register_motion",
    "register_sensor",
]
