"""The `Problem` of a scenario with one target."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gmtrack._jit.timing import Timer
from gmtrack._settings.errors import add_error_context, validate_table
from gmtrack._utils.naming import resolve_choice
from gmtrack._utils.progress import ProgressCallback
from gmtrack.data.dataset import Dataset
from gmtrack.inference import DEFAULT_REDUCER
from gmtrack.inference.augmentation import augment_prior
from gmtrack.metrics import Scorer
from gmtrack.mixture import GaussianMixture
from gmtrack.models.state import get_position_indices
from gmtrack.reducers import Reducer
from gmtrack.scenario import builders
from gmtrack.scenario.problem import Problem
from gmtrack.scenario.result import Result
from gmtrack.scenario.runner import RunOptions, run_filter, score_track
from gmtrack.scenario.schema import ScenarioSettings, SimulationTable
from gmtrack.simulation import RandomStreams, SensorSetup, Simulator


class SingleTargetProblem(Problem[ScenarioSettings]):
    """The prior, filter, simulator and scoring of the scenario `document`, from the file `source`."""

    max_rerun_seconds = 1.0

    def __init__(self, document: dict[str, Any], source: Path | None) -> None:
        settings = validate_table(ScenarioSettings, document)
        super().__init__(settings, source, settings.prior.time)
        if settings.log and any(truth.identity is not None for truth in settings.log.truth):
            raise ValueError("log.truth.identity is for a scenario with [targets]; otherwise use select")
        with add_error_context("prior"):
            self.prior = None if settings.prior.from_measurement else self._build_prior()
        with add_error_context("filter"):
            self.build_reducer()  # for its validation
        self.simulator = self._build_simulator(settings.simulation) if settings.simulation else None

    def _build_prior(self) -> GaussianMixture:
        return augment_prior(self._build_state_mixture(self.settings.prior.get_components()), self.motion)

    def _build_simulator(self, table: SimulationTable) -> Simulator:
        motion = self._build_true_motion(table.motion)
        sensors = {
            name: SensorSetup(self.sensors[name], sensor.simulate, sensor.clutter)
            for name, sensor in self.settings.sensors.items()
        }
        prior = self.prior and self.prior.marginal(range(motion.dim))
        errors = {name: self.motion.unknowns[name] for name in self.states[motion.dim :]}
        return Simulator(table, self.states[: motion.dim], motion, sensors, prior, self.time, errors)

    def get_start(self, dataset: Dataset) -> builders.Start:
        """Return the configured prior for `dataset`, or else one from its first measurement."""
        if self.prior is not None:
            return self._create_start(self.prior, dataset)
        with add_error_context("prior"):
            return builders.start_from_measurement(self.settings.prior, self.motion, self.sensors, dataset)

    def build_reducer(self) -> Reducer | None:
        """Return the reducer of the [filter] table, or `DEFAULT_REDUCER` if it configures none."""
        table = self.settings.filter
        if table.model_fields_set.isdisjoint({"reducer", "order", "options"}):
            return DEFAULT_REDUCER
        return builders.build_reducer(table.reducer, table.order, table.options)

    def build_filter(self, start: Any, seed: int) -> Any:
        """Return the filter at `start`, which must be a `Start`. `seed` is that of a network's losses."""
        if not isinstance(start, builders.Start):
            raise ValueError(f"start must be scenario.start(dataset), not {type(start).__name__}")
        with add_error_context(f"{self.source or self.name}: filter"):
            models = self.motion, self.sensors
            return builders.build_estimator(self.settings.filter, start, *models, self.build_reducer(), seed)

    def create_scorer(self, dataset: Dataset, *others: Dataset) -> Scorer | None:
        """Return the scorer of `dataset` and any `others` together, or None if `dataset` has no truth."""
        if dataset.truth is None:
            return None
        motion, states, table = self.motion, self.states, self.settings.score
        with add_error_context("truth"):
            true_states = tuple(resolve_choice("state", name, states) for name in dataset.truth.names)
        with add_error_context("score.states"):
            configured = [resolve_choice("state", name, true_states) for name in table.states or ()]
        indices = get_position_indices(motion) or range(motion.dim)
        positions = [states[index] for index in indices if states[index] in true_states]
        truths = [replace(dataset.truth, names=true_states), *(run.truth for run in others if run.truth)]
        return Scorer(truths, states, configured or positions or true_states, dataset.window or table.window)

    def run(self, scenario: Any, dataset: Dataset, options: RunOptions, report: ProgressCallback) -> Result:
        """Return the result of `scenario` on `dataset`. `report` takes the steps done and their total."""
        table = self.settings.filter
        smooth, keep_beliefs, node = options
        smooth = smooth or table.smooth
        if table.is_network and smooth:
            raise ValueError("a network cannot smooth, since no node has the others' measurements")
        if node is not None and not table.is_network:
            raise ValueError(f"{self.name} is not a network, and has no node {node!r}")
        node = next(iter(self.sensors)) if node is None else resolve_choice("node", node, self.sensors)
        start = self.get_start(dataset)
        scorer = self.create_scorer(dataset)
        seed = self.settings.seed if dataset.seed is None else dataset.seed
        estimator = self.build_filter(start, RandomStreams(seed, dataset.run).derive_seed("links"))
        if not (smooth or table.is_network):
            return Result(scenario, dataset, run_filter(estimator, start.rows, scorer, keep_beliefs, report))
        compute_tracks = estimator.smooth if smooth else estimator.run
        timer = Timer()
        output = timer.time(partial(compute_tracks, start.rows, progress=report))
        if smooth:
            return Result(scenario, dataset, score_track(output, scorer, timer.seconds), smoothed=True)
        nodes: dict[str, Result] = {}
        for name, track in output.items():  # each node reports the time of the entire network
            outcome = score_track(track, copy.deepcopy(scorer), timer.seconds)
            nodes[name] = Result(scenario, dataset, outcome, node=name)
            nodes[name].nodes = nodes
        return nodes[node]
