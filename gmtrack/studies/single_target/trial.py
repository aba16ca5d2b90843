"""The `Trial` of a study with one target."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack.baselines import GridFilter, ParticleFilter
from gmtrack.filtering import Estimate, SingleTargetFilter
from gmtrack.filtering.epochs import Epoch
from gmtrack.filtering.estimate import Chunk
from gmtrack.metrics import Scorer, Scores
from gmtrack.mixture import MixtureBatch
from gmtrack.reducers import CTD, Runnalls
from gmtrack.scenario.runner import get_row_times, score_beliefs
from gmtrack.studies import convergence
from gmtrack.studies.cases import Run
from gmtrack.studies.records import BLOCK_FIELD_SUFFIX, NODE_FIELDS, Metrics, capture_failure
from gmtrack.studies.single_target.methods import BOUND, REFERENCE, SingleTargetMethod
from gmtrack.studies.single_target.outputs import validate_outputs
from gmtrack.studies.single_target.profiler import Profiler, time_call
from gmtrack.studies.single_target.reference import SECOND_REFERENCE_RUNS, Reference, compute_divergences

type References = dict[str, dict[int, Reference]]
"""By the name of the metric that is measured from them, and then by the index of their run in the trial."""


class TrialSettings(NamedTuple):
    """What all the trials of one case share."""

    scorer: Scorer
    """That of the first run, which defines the scored states and times."""
    blocks: dict[str, list[str]]
    """The states of each block that the truth holds entirely."""
    measures_losses: bool
    """Whether to measure the ISE and the KL divergence that reductions cause."""
    reference_order: int | None
    bounds: dict[str, Floats]
    """The minimum mean squared errors (T, d), by the label of the method that reports them."""


def get_step_times(run: Run) -> Floats:
    """Return the times (T,) of the steps of `run`."""
    simulator = run.scenario.simulator
    return simulator.times[simulator.first_step :] if simulator else np.unique(get_row_times(run.start.rows))


class SingleTargetTrial:
    """One run, or several `runs` with the initial state and epochs of their `batch`. See `Trial`."""

    def __init__(
        self, settings: TrialSettings, runs: list[Run], batch: tuple[Estimate, Sequence[Epoch]] | None = None
    ) -> None:
        self.runs = runs
        self.times = get_step_times(runs[0])
        self.is_batched = batch is not None
        self._settings = settings
        self._scenario = runs[0].scenario
        self._batch = batch
        self._reference_cache: list[tuple[SingleTargetMethod | None, References, list[Metrics]]] = []

    def prepare_method(self, method: SingleTargetMethod) -> list[Metrics]:
        return [dict(checks) for checks in self._get_references(method)[1]]

    def measure_method(self, method: SingleTargetMethod) -> list[Metrics]:
        references = self._get_references(method)[0]
        results: list[Metrics] = [{} for _ in self.runs]
        for name, rows in self._compute_series(method, references).items():
            # A divergence has a row only for each run that has its reference.
            for index, row in zip(references.get(name, range(len(results))), rows, strict=True):
                results[index][name] = row
        return results

    def _get_references(self, method: SingleTargetMethod) -> tuple[References, list[Metrics]]:
        """Return `_compute_references` for the reference of `method`, which other methods may share."""
        reference_method = method.create_reference(self._scenario.settings.filter)
        for cached_method, references, checks in self._reference_cache:
            if cached_method == reference_method:
                return references, checks
        references, checks = self._compute_references(reference_method)
        self._reference_cache.append((reference_method, references, checks))
        return references, checks

    def _compute_references(self, method: SingleTargetMethod | None) -> tuple[References, list[Metrics]]:
        """Run the reference `method`, and return its references, and each run's checks of them or error."""
        checks: list[Metrics] = [{} for _ in self.runs]
        order = self._settings.reference_order
        if order is None or method is None:
            return {}, checks
        unbatched = [SingleTargetTrial(self._settings, [run]) for run in self.runs]
        secondary = {}
        for index, run in enumerate(self.runs):
            if run.number < SECOND_REFERENCE_RUNS:
                with suppress(ValueError):  # Unbatched, one that grows too large skips only its run's check.
                    second_method = replace(method, reducer=Runnalls(2 * order))
                    secondary[index] = unbatched[index]._sample_references(second_method, {})[0][0]
        references = {"second_divergence": secondary}
        with capture_failure(checks, "reference_error"):
            primary = replace(method, reducer=CTD(order))
            references["divergence"], divergences = self._sample_references(primary, secondary)
            for index, divergence in zip(secondary, divergences, strict=True):
                checks[index]["reference_gap"] = divergence
            for index, run in enumerate(self.runs):
                if run.number < convergence.CHECKED_RUNS and method.settings.is_bayes:
                    checks[index] |= unbatched[index]._check_convergence(primary)
        return references, checks

    def _check_convergence(self, method: SingleTargetMethod) -> Metrics:
        """Return the metrics of `convergence.check_reference` for the reference `method` on the only run."""
        (run,) = self.runs
        track, _ = self._run_estimator(method, method.build_estimator(run))
        seed = run.streams.derive_seed("check")
        values = convergence.check_reference(self._scenario, run.start, track, method.settings.smooth, seed)
        return {name: np.array([value]) for name, value in values.items()}

    def _sample_references(
        self, method: SingleTargetMethod, others: dict[int, Reference]
    ) -> tuple[dict[int, Reference], Floats]:
        """Return each run's reference by `method`, and its divergences (len(others), T) from `others`."""
        references = [Reference(run.streams("reference", type(method.reducer).__name__)) for run in self.runs]
        estimator = method.build_estimator(self.runs[0])
        if method.settings.smooth:
            chunks = iter([self._run_estimator(method, estimator)[0]])
        else:
            chunks = self._compute_chunks(estimator, Profiler())
        divergences = []
        for chunk in chunks:
            for index, belief in enumerate(chunk.beliefs):
                step, run_index = divmod(index, len(references))
                references[run_index].add_belief(chunk.times[step], belief)
            divergences.append(compute_divergences(others, chunk.times, chunk.beliefs))
        return dict(enumerate(references)), np.concatenate(divergences).T

    def _compute_chunks(self, estimator: SingleTargetFilter[Any], profiler: Profiler) -> Iterator[Chunk]:
        """Step `estimator` through the batch or the only run, under `profiler`."""
        rows = self.runs[0].start.rows
        state, epochs = self._batch or (estimator.estimate, estimator._read_sorted_epochs(rows))
        return profiler.profile_steps(estimator, state, epochs)

    def _run_estimator(self, method: SingleTargetMethod, estimator: Any) -> tuple[Any, float]:
        """Return the result of one call of `estimator` over the entire run, and the seconds that it took."""
        rows = copy.deepcopy(self.runs[0].start.rows)  # a user's estimator may modify them
        return time_call(estimator.smooth if method.settings.smooth else estimator.run, rows)

    def _compute_series(self, method: SingleTargetMethod, references: References) -> dict[str, Floats]:
        """Return each metric (runs, T) of `method`."""
        if method.baseline == BOUND:
            return self._get_bound_series(self._settings.bounds[method.label])
        estimator = method.build_estimator(self.runs[0])
        # Particles and grids give only their moments, and scoring a Gaussian of those would be unfair.
        has_density = not isinstance(estimator, ParticleFilter | GridFilter)
        is_steppable = isinstance(estimator, SingleTargetFilter) and not method.settings.smooth
        is_steppable = is_steppable and type(estimator).run is SingleTargetFilter.run
        measure = self._measure_steps if is_steppable else self._measure_call
        series = measure(method, estimator, references if has_density else {})
        if not has_density:
            series["log_score"][:] = np.nan
        return series

    def _measure_steps(
        self, method: SingleTargetMethod, estimator: Any, references: References
    ) -> dict[str, Floats]:
        """Measure a filter step by step."""
        profiler = Profiler(self._settings.measures_losses and method.baseline in (None, REFERENCE))
        scorer = self._create_scorer(estimator.estimate.beliefs)
        for chunk in self._compute_chunks(estimator, profiler):
            scorer.add(chunk.times, chunk.beliefs)
            for name, by_run in references.items():
                profiler.add_values(name, compute_divergences(by_run, chunk.times, chunk.beliefs))
        return profiler.get_series() | self._get_score_series(scorer.finish())

    def _measure_call(
        self, method: SingleTargetMethod, estimator: Any, references: References
    ) -> dict[str, Floats]:
        """Measure one call over the entire run. A network gives means over nodes, and each node's means."""
        start = self.runs[0].start
        times = np.unique(get_row_times(start.rows))
        result, seconds = self._run_estimator(method, estimator)
        angles = (*self._scenario.motion.angles, *start.prior.angles)
        outputs = validate_outputs(result, times, list(self._scenario.sensors), angles)
        scores = [score_beliefs(times, beliefs, self._create_scorer(beliefs)) for beliefs, _ in outputs]
        by_node = self._get_score_series(scores)
        by_node |= {name: np.array([output.series[name] for output in outputs]) for name in outputs[0].series}
        series = {name: values.mean(axis=0, keepdims=True) for name, values in by_node.items()}
        series["microseconds"] = np.full((1, len(times)), 1e6 * seconds / len(times))
        if isinstance(result, Mapping):
            names = by_node.keys() & set(NODE_FIELDS)
            return series | {f"node:{name}": np.nanmean(by_node[name], axis=1)[None] for name in names}
        for name, by_run in references.items():
            series[name] = compute_divergences(by_run, times, outputs[0].beliefs).T
        return series

    def _create_scorer(self, beliefs: MixtureBatch) -> Scorer:
        states = self._scenario.states
        if beliefs.dim < len(states):
            raise ValueError(f"its state must begin with {', '.join(states)}, but has {beliefs.dim} axes")
        scorer = self._scenario.scorer(*(run.dataset for run in self.runs))
        assert scorer is not None
        return scorer

    def _get_score_series(self, scores: Sequence[Scores]) -> dict[str, Floats]:
        """Return each score (len(scores), T), with the squared error in each block."""
        names = "squared_error", "nees", "log_score"
        series = {name: np.array([getattr(score, name) for score in scores]) for name in names}
        return series | self._sum_blocks(np.array([score.errors for score in scores]) ** 2, scores[0].states)

    def _get_bound_series(self, variances: Floats) -> dict[str, Floats]:
        """Return the squared errors (1, T), overall and in each block, of a bound's `variances` (T, d)."""
        states, scorer = self._scenario.states, self._settings.scorer
        squares = np.where(scorer.in_window(self.times)[:, None], variances, np.nan)[None]
        squared_error = squares[..., [states.index(name) for name in scorer.distance_states]].sum(axis=-1)
        return {"squared_error": squared_error} | self._sum_blocks(squares, states)

    def _sum_blocks(self, squares: Floats, states: Sequence[str]) -> dict[str, Floats]:
        """Return the sum over each block of `squares`, whose last axis is over `states`."""
        return {
            block + BLOCK_FIELD_SUFFIX: squares[..., [states.index(name) for name in names]].sum(axis=-1)
            for block, names in self._settings.blocks.items()
        }
