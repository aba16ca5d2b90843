"""A single-target study's methods: variants of the scenario's filter, users' estimators and baselines."""

import copy
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gmtrack import baselines
from gmtrack._settings.errors import add_error_context
from gmtrack._utils.naming import normalize_name, resolve_choice
from gmtrack.fusion.registry import POOLS, RULES, resolve_registered
from gmtrack.inference.reduction import get_compiled_reducer
from gmtrack.reducers import CTD
from gmtrack.reducers.base import FixedOrder, FromFactory
from gmtrack.scenario.builders import BAYES, build_estimator
from gmtrack.scenario.document import set_values
from gmtrack.scenario.oracle import build_oracle
from gmtrack.scenario.schema import RULE_OPTIONS, FilterSettings
from gmtrack.studies.cases import Run
from gmtrack.studies.methods import (
    Method,
    Selection,
    Spec,
    expand_orders,
    is_same_reducer,
    parse_spec,
    parse_specs,
)

ORACLE = "oracle"
REFERENCE = "reference"
BOUND = "bound"
UNRANKED_BASELINES = (ORACLE, REFERENCE, BOUND)
"""They show the attainable accuracy, so they are excluded from the ranking."""

_BASELINE_OPTIONS = {"particle": ("particles",), ORACLE: ("order",), BOUND: ("samples",)}
# A reference approximates the same posterior as its method, but takes these keys from the scenario.
_APPROXIMATION_KEYS = ("reducer", "order", "options", "linearization", "unscented", "split")


@dataclass(frozen=True, kw_only=True)
class SingleTargetMethod(Method[FilterSettings]):
    """A `Method` of one target, which may be a baseline."""

    rule_label: str = ""
    reducer_label: str = ""
    baseline: str | None = None
    baseline_options: Mapping[str, Any] = field(default_factory=dict)
    filter_values: Mapping[str, Any] = field(default_factory=dict)
    """Those that the argument `methods` of `compare` gave for it."""

    @property
    def is_reducer_compiled(self) -> bool:
        """Whether its reducer, if it has one, runs without Python."""
        return self.reducer is None or get_compiled_reducer(self.reducer) is not None

    @property
    def supports_batches(self) -> bool:
        """Whether its runs can be stepped together. A reducer in Python might carry state between them."""
        is_builtin_filter = self.baseline is None and self.factory is None and not self.settings.smooth
        return is_builtin_filter and self.settings.is_bayes and self.is_reducer_compiled

    def with_python_reducer(self) -> SingleTargetMethod:
        """Return the same method, with its reducer called as one that is written in Python would be."""
        if not isinstance(self.reducer, FixedOrder) or not self.is_reducer_compiled:
            return self
        return replace(self, reducer=FromFactory(self.reducer.with_order, self.reducer.order))

    def create_reference(self, base: FilterSettings) -> SingleTargetMethod | None:
        """Return its reference without a reducer, or None if it has none. `base` is the scenario's filter."""
        if self.settings.is_network or self.baseline in (ORACLE, BOUND):
            return None
        # All keys are set, so that two references which are built alike compare equal.
        values = dict(self.settings) | {key: getattr(base, key) for key in _APPROXIMATION_KEYS}
        if self.settings.is_bayes:
            values |= dict.fromkeys(RULE_OPTIONS) | {"fusion": BAYES}
        return SingleTargetMethod(REFERENCE, self.settings.model_copy(update=values))

    def build_estimator(self, run: Run) -> Any:
        """Return a new estimator for this `run`, which shares no state with any other."""
        start, models = run.start, (run.scenario.motion, run.scenario.sensors)
        if self.factory is not None:
            estimator = run.call_factory(self.factory, "baseline")
            if not callable(getattr(estimator, "run", None)):
                raise ValueError(f"it must return something with run(rows), not {type(estimator).__name__}")
            return estimator
        if self.baseline == ORACLE:
            return build_oracle(run.scenario, start, copy.deepcopy(self.reducer))
        if self.baseline is not None and self.baseline != REFERENCE:
            options: dict[str, Any] = dict(self.baseline_options)
            if self.baseline == "particle":
                options["seed"] = run.streams.derive_seed("baseline")
            return baselines.create(self.baseline, start.prior, *models, time=start.time, **options)
        seed = run.streams.derive_seed("links") if self.settings.is_network else 0
        return build_estimator(self.settings, start, *models, copy.deepcopy(self.reducer), seed)


def cross_methods(base: FilterSettings, selection: Selection) -> list[SingleTargetMethod]:
    """Cross the reducers, orders and fusion rules of `selection`, and add its variants.

    Args:
        base: The scenario's filter, which supplies whatever is not selected. It is itself left out if only
            variants are selected.
        selection: The exact filter has no order, and appears once. A variant that sets no order gets each.

    Returns:
        The methods, in the order of the tables' rows.
    """
    reducers, orders = selection.reducers, selection.orders
    rules, variants = selection.rules, selection.variants
    crossed = []
    variants_use_orders = any(spec.source is None and "order" not in spec.options for spec in variants)
    if reducers or rules or not variants or (orders and not variants_use_orders):
        axes = rules or parse_specs(base.fusion), reducers or parse_specs(base.reducer)
        for rule, reducer in itertools.product(*axes):
            label = reducer.label
            if rules:
                label = f"{reducer.label} + {rule.label}" if reducers else rule.label
            with add_error_context(label):
                is_bayes = normalize_name(str(rule.source)) == BAYES
                for key in rule.options:
                    resolve_choice("option", key, () if is_bayes else RULE_OPTIONS)
                settings = _override_settings(base, rule.options | {"fusion": rule.source})
                method = SingleTargetMethod(
                    label, settings, rule_label=rule.label, reducer_label=reducer.label
                )
                crossed += expand_orders(method, reducer, orders or [base.order])
    for spec in variants:
        with add_error_context(spec.label):
            crossed += _expand_variant(spec, base, orders or [base.order])
    return crossed


def _expand_variant(spec: Spec, base: FilterSettings, orders: list[int]) -> list[SingleTargetMethod]:
    if spec.source is not None:
        return [SingleTargetMethod(spec.label, _get_bayes_settings(base), factory=spec.source)]
    values = dict(spec.options)
    reducer = parse_spec(values.pop("reducer", base.reducer))
    if not is_same_reducer(reducer.source, base):
        base = base.model_copy(update={"options": {}, "reducer": str(reducer.source)})
    if normalize_name(str(values.get("linearization", base.linearization))) != base.linearization:
        base = base.model_copy(update={"unscented": None})
    settings = _override_settings(base, values)
    rule = values.get("fusion", base.fusion)
    rule_label = getattr(rule, "__name__", str(rule))
    method = SingleTargetMethod(
        spec.label, settings, rule_label=rule_label, reducer_label=reducer.label, filter_values=spec.options
    )
    return expand_orders(method, reducer, [settings.order] if "order" in values else orders)


def create_baseline_method(
    spec: Spec, base: FilterSettings, oracle_order: int, reference_order: int
) -> SingleTargetMethod:
    """Return the baseline `spec`, for a scenario whose filter is `base`. Only two baselines take an order."""
    if not isinstance(spec.source, str):
        raise ValueError(f"baselines must be names, not {spec.label}; a custom estimator goes in `methods`")
    with add_error_context(spec.label):
        name = resolve_choice("baseline", spec.source, [*baselines.NAMES, *UNRANKED_BASELINES])
        for key in spec.options:
            resolve_choice("option", key, _BASELINE_OPTIONS.get(name, ()))
        order = {ORACLE: spec.options.get("order", oracle_order), REFERENCE: reference_order}.get(name)
        reducer = None if order is None else CTD(order)
    settings, rule = _get_bayes_settings(base), BAYES
    if name == REFERENCE and not base.is_network:
        settings, rule = _override_settings(base, {}), base.fusion
    return SingleTargetMethod(
        spec.label, settings, reducer=reducer, rule_label=rule, baseline=name, baseline_options=spec.options
    )


def _get_bayes_settings(base: FilterSettings) -> FilterSettings:
    return base.model_copy(update={"fusion": BAYES, "smooth": False})


def _override_settings(base: FilterSettings, values: Mapping[str, Any]) -> FilterSettings:
    """Return `base` with `values`, validated, and with functions instead of users' registered names."""
    functions = {key: values[key] for key in ("fusion", "pool") if callable(values.get(key))}
    table = base.model_dump(exclude_unset=True, exclude_none=True)
    placeholders = dict.fromkeys(functions, "function")  # the schema accepts only strings
    settings = FilterSettings.model_validate(set_values(table, {**values, **placeholders}))
    rule, pool = resolve_registered(settings.fusion, RULES), resolve_registered(settings.pool, POOLS)
    return settings.model_copy(update={"fusion": rule, "pool": pool} | functions)
