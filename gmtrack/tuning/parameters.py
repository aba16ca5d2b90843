"""A scenario's tunable values, mapped to unconstrained coordinates that are zero at the initial values."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np

from gmtrack._settings.noise import Component
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import normalize_name, resolve_keys
from gmtrack.data.measurement import find_main_component
from gmtrack.scenario.scenario import Scenario

type Rule = Literal["sd", "variance", "shift", "weights"]
"""How a parameter's coordinates map to its values; see `Parameter.compute_values`."""

# Patterns of a key's suffix. Keys that differ only in the captured text form one parameter.
_RULES: dict[str, Rule] = {
    r"(?:sd|tau)(?:\.\d+)?()": "sd",
    r"(?:q|q_rate|q_heading|q_distance|q_turn|entry)(?:\.\d+)*()": "variance",
    r"covariance((?:\.\d+)*)": "variance",
    r"mean(?:\.\d+)?()": "shift",
    r"(\d+\.weight)": "weights",
    r"(?:weights|transition\.\d+)(\.\d+)": "weights",
}
_SCALE_KEY = re.compile(r"\.(sd|covariance)[.\d]*$")
_DEFAULT_KEY = re.compile(r"\.(sd|covariance|q|q_[a-z]+|weights?)[.\d]*$")  # tuned if no key is named


@dataclass(frozen=True)
class Parameter:
    """Values that change together: one number, a covariance with one scale, or weights that sum to one.

    Attributes:
        keys: The dotted key of each value.
        start: The initial values.
        rule: The mapping from coordinates to values.
        unit: The step size of a "shift".
    """

    keys: tuple[str, ...]
    start: Floats
    rule: Rule
    unit: float = 1.0

    @property
    def coordinate_keys(self) -> list[str]:
        """For each coordinate, the key whose value increases with it."""
        if self.rule != "weights":
            return [self.keys[0]]
        return [key for index, key in enumerate(self.keys) if index != self.start.argmax()]

    def compute_values(self, point: Floats) -> list[float]:
        """Return the value for each key at the coordinates u = `point`, rounded as in the saved file.

        An sd is start · eᵘ, a variance start · e²ᵘ, and a mean start + unit · u / 2. Weights are in
        proportion to start · e²ᵘ, with u = 0 for the largest.
        """
        if self.rule == "shift":
            return _round_values(self.start + self.unit * point / 2)
        if self.rule != "weights":
            log_factor = point if self.rule == "sd" else 2 * point
            scaled = self.start * np.exp(log_factor)
            return _round_values(scaled, 4 if np.ptp(scaled) == 0 else 15)  # a rounded matrix may not be PSD
        log_factors = 2 * np.insert(point, self.start.argmax(), 0)
        odds = self.start * np.exp(log_factors)
        weights = _round_values(odds / odds.sum())
        weights[int(odds.argmax())] = round(1 - sum(weights) + max(weights), 14)
        return weights


def _round_values(values: Floats, digits: int = 4) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def decode_point(parameters: Sequence[Parameter], point: Floats) -> dict[str, float]:
    """Return every value of `parameters` by key, at their concatenated coordinates `point`."""
    ends = np.cumsum([len(parameter.coordinate_keys) for parameter in parameters])
    values: dict[str, float] = {}
    for parameter, coordinates in zip(parameters, np.split(point, ends[:-1]), strict=True):
        values.update(zip(parameter.keys, parameter.compute_values(coordinates), strict=True))
    return values


def find_parameters(scenario: Scenario, names: Sequence[str]) -> list[Parameter]:
    """Return the tunable parameters at or under the keys `names`.

    Args:
        scenario: Supplies the initial values.
        names: Dotted keys, in which "*" is a wildcard. If empty, the result is every sd, covariance, q and
            weight of the process noise and the measurement noise.
    """
    overridden = set(_generate_overridden_keys(scenario))
    tunable = []
    for (group_key, rule), values in _group_values(scenario).items():
        unit = _compute_component_sd(scenario, group_key) if rule == "shift" else 1.0
        parameter = Parameter(tuple(values), np.array([*values.values()]), rule, unit)
        can_change = rule == "shift" or (parameter.start.any() and parameter.coordinate_keys)
        if can_change and parameter.keys[0] not in overridden:
            tunable.append(parameter)
    for name in names:
        if not any(_matches_pattern(parameter, name) for parameter in tunable):
            keys = ", ".join(parameter.keys[0] for parameter in tunable)
            raise ValueError(f"{name}: nothing here can be tuned; what can be is {keys}")
    if not names:
        return [parameter for parameter in tunable if _DEFAULT_KEY.search(normalize_name(parameter.keys[0]))]
    return [parameter for parameter in tunable if any(_matches_pattern(parameter, name) for name in names)]


def _group_values(scenario: Scenario) -> dict[tuple[str, Rule], dict[str, float]]:
    """Return the values of the motion and sensors by key, grouped by (common key, rule)."""
    groups: dict[tuple[str, Rule], dict[str, float]] = defaultdict(dict)
    for key, value in _generate_numbers(scenario.document, ""):
        normalized_key = normalize_name(key)
        if not normalized_key.startswith(("motion.", "sensors.")) or ".simulate." in normalized_key:
            continue
        for pattern, rule in _RULES.items():
            if match := re.search(rf"\.{pattern}$", normalized_key):
                common_key = key[: len(key) - len(match[1])]
                groups[_resolve_group_key(scenario, common_key), rule][key] = value
    return groups


def _resolve_group_key(scenario: Scenario, key: str) -> str:
    """Return `key`, or a common key for the sd or tau of the unknowns of one name, which must be equal."""
    match = re.fullmatch(r"(.*)(\.(?:sd|tau)(?:\.\d+)?)", key, re.IGNORECASE)
    table = resolve_keys(scenario.value(match[1]), ["name"]) if match else {}
    return normalize_name(f"unknown {table['name']}{match[2]}") if match and "name" in table else key


def _generate_numbers(node: Any, key: str) -> Iterator[tuple[str, float]]:
    """Yield the dotted key and the value of each number in the TOML `node` at `key`."""
    if isinstance(node, dict | list):
        for part, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _generate_numbers(child, f"{key}.{part}" if key else str(part))
    elif isinstance(node, int | float) and not isinstance(node, bool):
        yield key, float(node)


def _matches_pattern(parameter: Parameter, name: str) -> bool:
    return any(fnmatchcase(normalize_name(key) + ".", normalize_name(name) + ".*") for key in parameter.keys)


def _compute_component_sd(scenario: Scenario, key: str) -> float:
    """Return the sd of the noise component and axis of the mean at `key`, as that mean's step size."""
    parts = key.split(".")
    axis = int(parts.pop()) if parts[-1].isdecimal() else 0
    component = Component.model_validate(scenario.value(".".join(parts[:-1])))
    variances = component.build_covariance(component.size).diagonal()
    return float(np.sqrt(variances[axis]))


def get_noise_scales(scenario: Scenario, sensor: str, component: str = "") -> dict[str, float]:
    """Return every sd and entry of a covariance in the noise of `sensor`, by key.

    `component`, such as "1.", selects one component of a mixture.
    """
    prefix = normalize_name(f"sensors.{sensor}.noise.{component}")
    return {
        key: value
        for key, value in _generate_numbers(scenario.document, "")
        if normalize_name(key).startswith(prefix) and _SCALE_KEY.search(normalize_name(key))
    }


def has_accuracy(scenario: Scenario, sensor: str) -> bool:
    """Return whether the log gives each row of `sensor` an sd or a covariance."""
    sources = scenario.settings.log.sensors if scenario.settings.log else {}
    return any(
        normalize_name(name) == normalize_name(sensor) and (source.sd or source.covariance)
        for name, source in sources.items()
    )


def _generate_overridden_keys(scenario: Scenario) -> Iterator[str]:
    """Yield the keys that a log's per-row accuracy overrides: the main component's sd or covariance."""
    for name, sensor in scenario.sensors.items():
        if has_accuracy(scenario, name):
            component = f"{find_main_component(sensor.noise)}." if len(sensor.noise) > 1 else ""
            yield from get_noise_scales(scenario, name, component)
