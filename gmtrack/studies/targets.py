"""The `Evaluator` and `Trial` of a study with many targets."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from gmtrack._jit.timing import Timer
from gmtrack._settings.errors import add_error_context
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import resolve_choice
from gmtrack.multitarget import METHODS
from gmtrack.scenario import Scenario
from gmtrack.scenario.document import set_values
from gmtrack.scenario.targets.problem import MultiTargetProblem
from gmtrack.scenario.targets.schema import TargetFilterSettings
from gmtrack.studies import methods
from gmtrack.studies.cases import Case, Run, compute_source_checksums
from gmtrack.studies.methods import Method, Selection, Spec
from gmtrack.studies.records import Metrics

type TargetMethod = Method[TargetFilterSettings]

_DISTANCE_METRICS = ("gospa", "localisation", "missed", "false", "ospa")
_RUN_METRICS = ("switches", "mota", "idf1")


class MultiTargetEvaluator:
    """The trackers of `selection` on one `case`. `Evaluator` documents the members."""

    default_specs: ClassVar[dict[str, Any]] = {"variants": [Spec(n, None, {"method": n}) for n in METHODS]}
    batch_size = 4  # more runs save pickling, and fewer lose less when a study is stopped
    reference_order: int | None = None

    def __init__(self, case: Case, selection: Selection) -> None:
        is_passed = {
            "fusion": selection.rules,
            "baselines": selection.baselines,
            "reference_order": selection.reference_order is not None,
            "costly": selection.costly_metrics not in (set(), set(methods.COSTLY_METRICS)),
        }
        for name in filter(is_passed.get, is_passed):
            raise ValueError(f"{name} is for one target; with many, list methods such as pmb, jpda and gnn")
        self.case = case
        self.methods: Sequence[TargetMethod] = list(_cross_methods(case.scenario, selection))
        self.required_metrics = {*_DISTANCE_METRICS, "count_error", "microseconds"}
        self.required_metrics |= {f"run:{name}" for name in _RUN_METRICS}
        self.step_count = sum(len(_get_scored_times(run)) for run in case.load_sample_runs())

    @staticmethod
    def parse_variant(variant: Any) -> Spec:
        """As `methods.parse_variant`, but a string may begin with a method's name, as in "pmbm:depth=3"."""
        if not isinstance(variant, str) or "=" in variant.partition(":")[0]:
            return methods.parse_variant(variant)
        label, name, options = methods.parse_spec(variant)
        if "method" in options:
            return Spec(name, None, options)
        return Spec(label, None, {"method": resolve_choice("method", name, METHODS)} | options)

    def validate_method(self, method: TargetMethod, run: Run) -> None:
        _build_tracker(method, run)

    def complete_identity(self, identity: dict[str, Any]) -> dict[str, Any]:
        simulated = [] if self.case.recordings else [self.case.load_run(0).dataset]
        return identity | {
            "truth": compute_source_checksums(simulated),
            "methods": [{"method": method.label, "order": method.order} for method in self.methods],
            "filter values": [method.settings.model_dump() for method in self.methods],
        }

    def describe_case(self) -> dict[str, Any]:
        scenario = self.case.scenario
        units = self.case.get_metric_units(dict.fromkeys(_DISTANCE_METRICS, scenario.scored_states))
        description = {"lost": None, "cutoff": scenario.settings.score.cutoff, "units": units}
        if self.case.recordings:
            return description
        return description | {"times": _get_scored_times(self.case.load_run(0)).tolist()}

    def create_trials(self, runs: list[Run]) -> Iterator[_MultiTargetTrial]:
        return map(_MultiTargetTrial, runs)


class _MultiTargetTrial:
    """One `run`. `Trial` documents the members."""

    is_batched = False

    def __init__(self, run: Run) -> None:
        self.runs = [run]
        self.times = _get_scored_times(run)

    def prepare_method(self, method: TargetMethod) -> list[Metrics]:
        return [{}]

    def measure_method(self, method: TargetMethod) -> list[Metrics]:
        """Return the metrics of `method`, with GOSPA and its parts as squares."""
        (run,) = self.runs
        tracker = _build_tracker(method, run)
        rows = copy.deepcopy(run.start.rows) if method.factory else run.start.rows  # user code may edit them
        timer = Timer()
        tracks = timer.time(lambda: list(tracker.run(rows)))
        scores = run.scenario.score(run.dataset, tracks)
        assert scores is not None
        if not np.array_equal(scores.times, self.times):
            raise ValueError(f"its run must give the targets at each of the rows' {len(self.times)} times")
        metrics = {name: getattr(scores, name) for name in _DISTANCE_METRICS} | {"gospa": scores.gospa**2}
        metrics["count_error"] = scores.counts - scores.true_counts
        metrics["microseconds"] = np.full(len(self.times), 1e6 * timer.seconds / len(tracks))
        return [metrics | {f"run:{name}": [getattr(scores.identities, name)] for name in _RUN_METRICS}]


def _build_tracker(method: TargetMethod, run: Run) -> Any:
    """Return a new tracker of `method` for this `run`, which shares no state with any other."""
    if method.factory is not None:
        return run.call_factory(method.factory, method.label)
    problem = run.scenario._get_problem(MultiTargetProblem, method.name)
    return problem.build_variant(method.settings, copy.deepcopy(method.reducer), run.start.time)


def _get_scored_times(run: Run) -> Floats:
    start, end = run.dataset.window or run.scenario.settings.score.window or (-math.inf, math.inf)
    times = sorted({time for time, _, _ in run.dataset if start <= time <= end})
    if not times:
        raise ValueError(f"no step lies in the scoring window, from {start:g} to {end:g}")
    return np.array(times)


def _cross_methods(scenario: Scenario, selection: Selection) -> Iterator[TargetMethod]:
    """Yield each variant with each reducer and order of `selection`, unless the variant sets those itself."""
    base = scenario.settings.filter
    problem = scenario._get_problem(MultiTargetProblem, "methods")
    for variant in selection.variants or [Spec(base.method, None, {"method": base.method})]:
        if variant.source is not None:
            yield Method(variant.label, base, factory=variant.source)
            continue
        with add_error_context(variant.label):
            settings = _override_settings(base, variant.options)
            reducers = [] if "reducer" in variant.options else selection.reducers
            orders = [] if "order" in variant.options else selection.orders
            for spec in reducers or methods.parse_specs(settings.reducer):
                method = Method(f"{variant.label} + {spec.label}" if reducers else variant.label, settings)
                yield from methods.expand_orders(method, spec, orders or [problem.get_order(settings)])


def _override_settings(base: TargetFilterSettings, values: Mapping[str, Any]) -> TargetFilterSettings:
    """Return `base` with `values`. PMBM settings pass only to a PMBM, and options to their reducer."""
    is_pmbm = resolve_choice("method", values.get("method", base.method), METHODS) == "pmbm"
    table = base.model_dump(exclude=set() if is_pmbm else {"hypotheses", "depth"})
    if not methods.is_same_reducer(values.get("reducer", base.reducer), base):
        table["options"] = {}
    return TargetFilterSettings.model_validate(set_values(table, values))
