"""The `Problem` of a scenario with many targets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gmtrack._jit.timing import Timer
from gmtrack._settings.errors import add_error_context, validate_table
from gmtrack._settings.noise import Component
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import resolve_choice
from gmtrack._utils.progress import ProgressCallback
from gmtrack.data.dataset import Dataset
from gmtrack.metrics.targets import TargetScores, score_targets
from gmtrack.mixture import Intensity
from gmtrack.multitarget import PMBM, FromDetections, MultiTargetFilter
from gmtrack.multitarget.fields_of_view import validate_field_of_view
from gmtrack.multitarget.filter import get_default_order
from gmtrack.reducers import Reducer
from gmtrack.scenario.builders import Start, build_reducer
from gmtrack.scenario.problem import Problem
from gmtrack.scenario.runner import RunOptions
from gmtrack.scenario.targets.result import TargetResult
from gmtrack.scenario.targets.schema import TargetFilterSettings, TargetScenarioSettings, TargetSimulation
from gmtrack.scenario.targets.simulator import RecordedTrajectories, TargetSimulator, TrajectorySource
from gmtrack.sensors import Cluttered
from gmtrack.simulation.scans import ScanSimulator
from gmtrack.simulation.trajectories import RandomTrajectories, ScriptedTrajectories


class MultiTargetProblem(Problem[TargetScenarioSettings]):
    """The births, filter, simulator and scoring of the scenario `document`, from the file `source`."""

    max_rerun_seconds = 5.0

    def __init__(self, document: dict[str, Any], source: Path | None) -> None:
        settings = validate_table(TargetScenarioSettings, document)
        table = settings.targets
        super().__init__(settings, source, table.time)
        if unknowns := ", ".join(self.motion.unknowns):
            raise ValueError(
                f"sensors: unknown errors cannot be estimated with many targets; give {unknowns} as numbers"
            )
        with add_error_context("targets.birth"):
            birth = self._build_intensity(table.birth)
        with add_error_context("targets.from_detections"):
            options = table.from_detections.model_dump(exclude_none=True) if table.from_detections else {}
            self.birth: Intensity | FromDetections = birth or FromDetections(**options)
        with add_error_context("targets.initial"):
            self.initial = self._build_intensity(table.initial)
        self.fields_of_view: dict[str, Floats] = {
            name: validate_field_of_view(limits, self.sensors[name], f"sensors.{name}.field_of_view")
            for name, sensor in settings.sensors.items()
            if (limits := sensor.field_of_view) is not None
        }
        with add_error_context("filter"):
            self.build_filter(None, 0)  # for its validation
        with add_error_context("score.states"):
            self.scored_states = self._resolve_scored_states()
        self.simulator = self._build_simulator(settings.simulation, birth) if settings.simulation else None

    def _build_intensity(self, components: Sequence[Component] | None) -> Intensity | None:
        if components is None:
            return None
        mixture = self._build_state_mixture([part.model_copy(update={"weight": 1.0}) for part in components])
        return Intensity([part.weight or 0.0 for part in components], mixture.means, mixture.covariances)

    def _resolve_scored_states(self) -> list[str]:
        table = self.settings.score
        names = table.states or self.get_block_states().get("position", [])
        states = [resolve_choice("state", name, self.states) for name in names]
        if table.cutoff and not states:
            raise ValueError("the motion names no position, so list the states in which to measure distances")
        for name in set(states) & {self.states[index] for index in self.motion.angles}:
            raise ValueError(f"{name} is an angle, and distances between targets are Euclidean")
        if table.overlap and len(states) != 4:
            raise ValueError(f"overlap needs four states of a box (left, top, width, height), not {states}")
        return states

    def _build_simulator(self, table: TargetSimulation, birth: Intensity | None) -> TargetSimulator:
        times = table.dt * np.arange(table.steps + 1, dtype=np.float64)
        motion = self._build_true_motion(table.motion)
        source: TrajectorySource
        with add_error_context("simulation"):
            if table.truth:
                path = self.directory / Path(table.truth).expanduser()
                source = RecordedTrajectories(path, self.states, times)
            elif table.targets:
                source = ScriptedTrajectories(table.targets, motion, times)
            elif birth or self.initial:
                survival = self.settings.targets.survival
                source = RandomTrajectories(motion, self.initial, birth, survival, self.time, times)
            else:
                raise ValueError("list its targets, or give targets.birth or targets.initial to draw from")
        scanners = []
        for name, sensor in self.sensors.items():
            assert isinstance(sensor, Cluttered)
            with add_error_context(f"sensors.{name}.simulate"):
                behavior = self.settings.sensors[name].simulate
                scanners.append(ScanSimulator(name, sensor, behavior, self.fields_of_view.get(name), times))
        return TargetSimulator(source, scanners, times, self.states)

    def get_start(self, dataset: Dataset) -> Start[Intensity | None]:
        """Return the initial intensity for `dataset`, with its time and the rows."""
        return self._create_start(self.initial, dataset)

    def get_order(self, table: TargetFilterSettings) -> int:
        """Return the number of components for each target under the [filter] `table`."""
        return table.order or get_default_order(table.method, self.birth, self.motion)

    def build_reducer(self) -> Reducer | None:
        """Return the reducer of the scenario's [filter] table."""
        table = self.settings.filter
        return build_reducer(table.reducer, self.get_order(table), table.options)

    def build_filter(self, start: Start[Any] | Dataset | None, seed: int) -> MultiTargetFilter:
        """Return the scenario's filter at `start`, or at `time` if that is None. `seed` must be 0."""
        if seed:
            raise ValueError(f"seed={seed} is for a network of one target, but the scenario has many")
        start = self.get_start(start) if isinstance(start, Dataset) else start
        return self.build_variant(self.settings.filter, self.build_reducer(), (start or self).time)

    def build_variant(
        self, table: TargetFilterSettings, reducer: Reducer | None, time: float
    ) -> MultiTargetFilter:
        """Return a filter at `time` with the scenario's models, but this [filter] `table` and `reducer`."""
        method: str | PMBM = table.method
        if method == "pmbm":
            method = PMBM(**table.model_dump(include={"hypotheses", "depth"}, exclude_none=True))
        keys = {"threshold", "prune", "linearization", "split"}
        options = table.model_dump(include=keys, exclude_none=True)
        options["fields_of_view"] = self.fields_of_view
        models = self.motion, self.sensors, self.birth, self.settings.targets.survival
        return MultiTargetFilter(*models, self.initial, reducer, method, time, window=0, **options)

    def score_tracks(self, dataset: Dataset, tracks: Iterable[Any]) -> TargetScores | None:
        """Return the scores of `tracks` over the scenario's states, or None if `dataset` has no truth."""
        table = self.settings.score
        if dataset.targets is None or table.cutoff is None:
            return None
        limits = table.cutoff, table.overlap, dataset.window or table.window
        return score_targets(dataset.targets, tracks, self.states, self.scored_states, *limits)

    def run(
        self, scenario: Any, dataset: Dataset, options: RunOptions, report: ProgressCallback
    ) -> TargetResult:
        """Return the result of `scenario` on `dataset`. `report` takes the steps done and their total."""
        if options.smooth or options.node is not None:
            name = "smooth" if options.smooth else "node"
            raise ValueError(f"{name} is for one target, but {self.name} has a [targets] table")
        if self.settings.log:
            dataset = replace(dataset, notes=(*dataset.notes, *_describe_missing_scans(dataset)))
        tracker = self.build_filter(dataset, 0)
        timer = Timer()
        tracks = timer.time(partial(tracker.run, dataset, options.keep_beliefs, progress=report))
        return TargetResult(scenario, dataset, tracks, timer.seconds)


def _describe_missing_scans(dataset: Dataset) -> Iterator[str]:
    """Yield a note for each periodic sensor that skips periods, since its log may omit empty scans."""
    for stream in getattr(dataset.rows, "streams", ()):
        intervals = np.diff(stream.series.times) if stream.name else np.empty(0)
        period_counts = intervals / np.median(intervals) if len(intervals) else intervals
        if (period_counts > 1.5).any() and np.allclose(period_counts, np.rint(period_counts), atol=0.1):
            yield (
                f"{stream.name}: {round(period_counts.sum()) - len(intervals)} scan(s) have no row, and "
                f"count as not made; if they were empty, set log.sensors.{stream.name}.period = "
                f"{np.median(intervals):.6g}"
            )
