"""The `Evaluator` of a study with one target."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from gmtrack._utils.naming import normalize_name
from gmtrack.scenario.document import to_toml_types
from gmtrack.studies.cases import Case, Run, check_limit
from gmtrack.studies.methods import Selection, Spec, parse_specs, parse_variant
from gmtrack.studies.records import BLOCK_FIELD_SUFFIX, TIMING_FIELDS
from gmtrack.studies.single_target import methods, reference
from gmtrack.studies.single_target.trial import SingleTargetTrial, TrialSettings, get_step_times

# A larger batch saves Python's overhead. A smaller one takes less memory, and loses less when it is stopped.
_MAX_BATCH_SIZE = 56
_MAX_FLOATS_PER_BATCH = 4_000_000
_MAX_CACHED_EPOCHS = 10_000  # these are read once for all methods; more are read again by each


class SingleTargetEvaluator:
    """The estimators of `selection` on one `case`. `Evaluator` documents the members."""

    default_specs: ClassVar[dict[str, Any]] = {"reducers": parse_specs("ctd,runnalls,prune")}

    def __init__(self, case: Case, selection: Selection) -> None:
        self.case = case
        scenario, base = case.scenario, case.scenario.settings.filter
        rows = methods.cross_methods(base, selection)
        max_order = max(method.order or 0 for method in rows)
        reference_order = reference.resolve_reference_order(selection.reference_order, max_order or 1)
        for spec in selection.baselines:
            rows.append(methods.create_baseline_method(spec, base, max_order or base.order, reference_order))
        if not all(method.is_reducer_compiled for method in rows):  # so that the timings are comparable
            rows = [method.with_python_reducer() for method in rows]
        self.methods: Sequence[methods.SingleTargetMethod] = rows
        self.reference_order = reference_order if "reference" in selection.costly_metrics else None
        runs = case.load_sample_runs()
        self.step_count = max(len(get_step_times(run)) for run in runs)
        if self.reference_order is not None:
            size = self.step_count * len(scenario.states)
            check_limit("steps × states with a reference filter", size, reference.MAX_STEPS_TIMES_STATES)
        scorer = scenario.scorer(runs[0].dataset)
        assert scorer is not None
        all_blocks = scenario._problem.get_block_states().items()
        blocks = {block: states for block, states in all_blocks if {*states} <= {*scorer.states}}
        measures_losses = "reduction" in selection.costly_metrics
        self._settings = TrialSettings(scorer, blocks, measures_losses, self.reference_order, {})
        self.required_metrics = {"squared_error", "nees", "reduction_loss", *TIMING_FIELDS}
        self.required_metrics |= {block + BLOCK_FIELD_SUFFIX for block in blocks}
        self.batch_size = self._compute_batch_size()

    def _compute_batch_size(self) -> int:
        """Return 1 unless every method supports batches, so that all are timed alike."""
        if self.case.recordings or not all(method.supports_batches for method in self.methods):
            return 1
        draw_count = 0 if self.reference_order is None else reference.DRAW_COUNT
        floats_per_step = len(self.case.scenario.states) * (1 + draw_count) + 10 * len(self.methods)
        return min(max(_MAX_FLOATS_PER_BATCH // (self.step_count * floats_per_step), 1), _MAX_BATCH_SIZE)

    @staticmethod
    def parse_variant(variant: Any) -> Spec:
        return parse_variant(variant)

    def validate_method(self, method: methods.SingleTargetMethod, run: Run) -> None:
        """Build `method` for `run`. For a bound, compute and store it, since it is the same for all runs."""
        if method.baseline == methods.BOUND:
            bound = reference.compute_bound(run.scenario, self.case.seed, **method.baseline_options)
            self._settings.bounds[method.label] = bound
        else:
            method.build_estimator(run)

    def complete_identity(self, identity: dict[str, Any]) -> dict[str, Any]:
        rows = self.methods
        identity = identity | {
            "scenario": {k: v for k, v in identity["scenario"].items() if normalize_name(k) != "units"},
            "methods": [
                {
                    "method": row.label,
                    "order": row.order,
                    "reducer": row.reducer_label,
                    "fusion": row.rule_label,
                }
                for row in rows
            ],
            "unranked": [i for i, row in enumerate(rows) if row.baseline in methods.UNRANKED_BASELINES],
            "filter values": {row.name: _serialize_filter_values(row) for row in rows if row.filter_values},
            "reduction_losses": self._settings.measures_losses,
            "reference_order": self.reference_order,
        }
        # These are omitted if empty, so that stored studies which lack them still match.
        optional_keys = ("your own code", "unranked", "filter values", "logs")
        return {key: value for key, value in identity.items() if value or key not in optional_keys}

    def describe_case(self) -> dict[str, Any]:
        scenario, scorer, simulator = self.case.scenario, self._settings.scorer, self.case.scenario.simulator
        groups = {f"{block}_rmse": states for block, states in self._settings.blocks.items()}
        groups["rmse"] = list(scorer.distance_states)
        description = {
            "steps": self.step_count,
            "states": len(scorer.states),
            "lost": scenario.settings.score.lost,
            "nodes": list(scenario.sensors),
            "units": self.case.get_metric_units(groups),
        }
        if simulator is None:
            return description
        times = simulator.times[simulator.first_step :]
        uneven_times = times.tolist() if simulator.has_phases else None
        return description | {"start": float(times[0]), "dt": simulator.dt, "times": uneven_times}

    def create_trials(self, runs: list[Run]) -> Iterator[SingleTargetTrial]:
        unbatched = dict(enumerate(runs))
        first = runs[0].start
        if len(runs) > 1 and all(run.start.time == first.time for run in runs):
            # The methods share their models, so any one of them can read the logs for all.
            method = max(self.methods, key=lambda method: method.order or 0)
            estimator = method.build_estimator(runs[0])
            has_one_prior = all(run.start.prior is first.prior for run in runs)
            priors = None if has_one_prior else [run.start.prior for run in runs]
            for indices, state, epochs in estimator._create_batches([run.start.rows for run in runs], priors):
                batch = state, list(epochs) if len(epochs) <= _MAX_CACHED_EPOCHS else epochs
                yield SingleTargetTrial(self._settings, [unbatched.pop(index) for index in indices], batch)
        yield from (SingleTargetTrial(self._settings, [run]) for run in unbatched.values())


def _serialize_filter_values(method: methods.SingleTargetMethod) -> dict[str, Any]:
    """Return JSON values. A function counts by its name here, and by its code in the checksum."""
    return {
        key: getattr(value, "__name__", "") if callable(value) else to_toml_types(value)
        for key, value in method.filter_values.items()
    }
