"""The configuration of a study, which is validated before any run starts."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gmtrack import __version__
from gmtrack._settings.errors import add_error_context
from gmtrack._utils.naming import resolve_choice, resolve_name
from gmtrack._utils.validation import validate_integer, validate_seed
from gmtrack.data.dataset import Dataset
from gmtrack.fusion.registry import POOLS, RULES
from gmtrack.reducers.registry import _FACTORIES as REDUCERS
from gmtrack.scenario.document import to_toml_types
from gmtrack.scenario.registry import MOTIONS, SENSORS
from gmtrack.scenario.scenario import Scenario, Seed
from gmtrack.studies.cases import Case, Evaluator, check_limit, compute_source_checksums
from gmtrack.studies.methods import COSTLY_METRICS, Choices, Selection, Variants, parse_specs
from gmtrack.studies.single_target.evaluator import SingleTargetEvaluator
from gmtrack.studies.sweeps import Sweep, expand_sweep
from gmtrack.studies.targets import MultiTargetEvaluator
from gmtrack.studies.user_code import compute_code_checksum

DEFAULT_RUN_COUNT = 100
MAX_METHODS = 100
MAX_TABLE_ROWS = 2_000_000
"""In each of runs.csv and steps.csv."""
MAX_FILTER_STEPS = 2_000_000_000
"""In the entire study. Each takes 100 to 150 bytes on disk."""


class StudyConfig(NamedTuple):
    """A study of `scenario`, with an evaluator for each point of the sweep. All have the same methods."""

    scenario: Scenario
    evaluators: list[Evaluator]
    run_count: int
    code_checksum: str | None
    """Of the user's methods and models, if there are any."""

    def get_identity(self) -> dict[str, Any]:
        """Return the JSON values that must be equal for the runs of two studies to be pooled."""
        first = self.evaluators[0]
        identity = {
            "your own code": self.code_checksum,
            "gmtrack": __version__,
            "scenario": self.scenario.document,
            "logs": compute_source_checksums(first.case.recordings),
            "seed": first.case.seed,
            "sweep": [evaluator.case.values for evaluator in self.evaluators],
        }
        return first.complete_identity(identity)


def parse_selection(
    scenario: Scenario,
    reducers: Choices,
    orders: int | Iterable[int] | None,
    fusion: Choices,
    baselines: Choices,
    methods: Variants,
    costly: str | Iterable[str],
    reference_order: int | None,
) -> Selection:
    """Return the selection for the arguments of `compare` that have these names."""
    evaluator_type = _get_evaluator_type(scenario)
    order_list = list(orders) if isinstance(orders, Iterable) else [] if orders is None else [orders]
    costly_names = [costly] if isinstance(costly, str) else costly or ()
    selection = Selection(
        reducers=parse_specs(reducers),
        orders=to_toml_types(order_list),
        rules=parse_specs(fusion),
        baselines=parse_specs(baselines),
        variants=parse_specs(methods, evaluator_type.parse_variant),
        costly_metrics={resolve_choice("costly metric", name, COSTLY_METRICS) for name in costly_names},
        reference_order=reference_order,
    )
    axes = selection.reducers, selection.orders, selection.rules
    # This is checked again once the methods are crossed, but a huge product should not be built.
    check_limit("methods", math.prod(len(axis) or 1 for axis in axes) + len(selection.baselines), MAX_METHODS)
    has_methods = any(axes) or selection.variants or selection.baselines
    return selection if has_methods else selection._replace(**evaluator_type.default_specs)


def create_study_config(
    scenario: Scenario,
    selection: Selection,
    sweep: Sweep | None,
    runs: int | None,
    data: str | Path | None,
    seed: Seed | None,
) -> StudyConfig:
    """Return the configuration for `selection`, and the arguments of `compare` that have the other names."""
    seed = validate_seed(scenario.settings.seed if seed is None else seed)
    points = expand_sweep(sweep or {})
    scenarios = [scenario.with_values(values) for values in points]
    code_checksum = compute_code_checksum(_find_factories(scenarios, selection))
    evaluators = []
    for values, swept in zip(points, scenarios, strict=True):
        recordings = _load_recordings(swept, data)
        runs = _resolve_run_count(runs, recordings)
        evaluators.append(_get_evaluator_type(swept)(Case(values, swept, seed, recordings), selection))
        _check_evaluators(evaluators, runs)
    assert runs is not None
    return StudyConfig(scenario, evaluators, runs, code_checksum)


def _get_evaluator_type(scenario: Scenario) -> type[Evaluator]:
    return MultiTargetEvaluator if scenario.has_many_targets else SingleTargetEvaluator


def _load_recordings(scenario: Scenario, data: str | Path | None) -> list[Dataset]:
    recordings = [] if scenario.simulator and data is None else scenario.datasets(data)
    if any(dataset.truth is None and dataset.targets is None for dataset in recordings):
        raise ValueError(f"a study scores methods against the truth, and the log of {scenario.name} has none")
    return recordings


def _resolve_run_count(runs: int | None, recordings: list[Dataset]) -> int:
    if runs is None:
        return len(recordings) or DEFAULT_RUN_COUNT
    run_count = validate_integer(runs, "runs", 1 if recordings else 2)
    if recordings and run_count > len(recordings):
        raise ValueError(f"runs is {runs}, but the log holds only {len(recordings)}")
    return run_count


def _check_evaluators(evaluators: list[Evaluator], run_count: int) -> None:
    """Raise a ValueError if `evaluators` exceed a limit at `run_count` runs, or the last is invalid."""
    last = evaluators[-1]
    names = [method.name for method in last.methods]
    check_limit("methods", len(names), MAX_METHODS)
    if duplicates := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"a method is listed twice: {', '.join(sorted(duplicates))}")
    step_row_count = len(names) * sum(evaluator.step_count for evaluator in evaluators)
    check_limit("runs × methods × sweep points", run_count * len(names) * len(evaluators), MAX_TABLE_ROWS)
    check_limit("steps × methods × sweep points", step_row_count, MAX_TABLE_ROWS)
    check_limit("filter steps", run_count * step_row_count, MAX_FILTER_STEPS)
    run = last.case.load_run(0)
    for method in last.methods:
        with add_error_context(method.name):
            last.validate_method(method, run)


def _find_factories(scenarios: Sequence[Scenario], selection: Selection) -> list[Any]:
    """Return the factories of the study's models, reducers, rules and estimators.

    Their order enters the code checksum of stored studies.
    """
    # An option may also name a factory, as in ctd:start=mine.
    reducer_values, rule_values, variant_values = (
        [value for spec in specs for value in (spec.source, *spec.options.values())]
        for specs in (selection.reducers, selection.rules, selection.variants)
    )
    specs = [*selection.reducers, *selection.rules]
    factories = [spec.source for spec in specs if not isinstance(spec.source, str)]
    for settings in (scenario.settings for scenario in scenarios):
        reducer_values += [settings.filter.reducer, *settings.filter.options.values()]
        rule_values += [getattr(settings.filter, key, None) for key in ("fusion", "pool")]
        motions = filter(None, [settings.motion, settings.simulation and settings.simulation.motion])
        kinds = [table.kind for motion in motions for table in (motion, *(motion.models or ()))]
        factories += [MOTIONS[resolve_name(kind, MOTIONS)] for kind in kinds]
        factories += [SENSORS[resolve_name(sensor.kind, SENSORS)] for sensor in settings.sensors.values()]
    reducer_names = [value for value in reducer_values if isinstance(value, str)]
    factories += [REDUCERS.get(resolve_name(name, REDUCERS)) for name in reducer_names]
    factories += filter(callable, variant_values)
    texts = [value for value in variant_values + rule_values if isinstance(value, str)]
    names = [name for text in texts for name in re.split("[:=]", text)]
    matches = [table.get(resolve_name(name, table)) for name in names for table in (RULES, POOLS, REDUCERS)]
    return factories + [factory for factory in matches if factory is not None]
