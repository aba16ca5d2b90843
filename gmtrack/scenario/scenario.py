"""A validated scenario, ready to run."""

import copy
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import tomlkit

from gmtrack import logs
from gmtrack._jit.timing import Timer
from gmtrack._settings.errors import add_error_context
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import normalize_name
from gmtrack._utils.progress import Progress, ignore_progress, open_progress
from gmtrack._utils.validation import validate_integer, validate_seed
from gmtrack.data.dataset import Dataset
from gmtrack.metrics import Scorer
from gmtrack.metrics.targets import TargetScores
from gmtrack.mixture import GaussianMixture, Intensity
from gmtrack.multitarget import FromDetections
from gmtrack.reducers import Reducer
from gmtrack.scenario.builders import Start
from gmtrack.scenario.document import get_value, set_values, to_toml_types
from gmtrack.scenario.registry import load_installed_plugins
from gmtrack.scenario.runner import RunOptions
from gmtrack.scenario.single_target import SingleTargetProblem
from gmtrack.scenario.targets.problem import MultiTargetProblem

type Seed = int | np.random.Generator


class Scenario:
    """Models, a filter and a source of data, from a mapping laid out like a scenario file.

    It has many targets if it has a [targets] table. An attribute or method that is only for the other kind of
    scenario raises an AttributeError.

    Args:
        document: The tables.
        source: The file that messages name, and beside which logs are looked for.
        text: The TOML that the tables came from, so that its comments are kept.

    Attributes:
        document: The mapping.
        settings: The same, validated, with defaults filled in.
        source: The file that it came from, if any.
        name: The `name` in the document, or else that of the file.
        has_many_targets: Whether it has a [targets] table.
        states: The names of the states, which end with those of any unknown errors.
        motion: The motion model.
        sensors: The sensors by name, as the filter sees them.
        time: Of `prior`, or of `initial` with many targets.
        units: By the name of a state, where the file gives them.
        simulator: None in a scenario that reads a log.
    """

    def __init__(
        self, document: Mapping[str, Any], *, source: Path | None = None, text: str | None = None
    ) -> None:
        self.document: dict[str, Any] = to_toml_types(document)
        self.source = source
        self._text = text
        self._start: Start[Any] | None = None
        self.has_many_targets = "targets" in map(normalize_name, self.document)
        load_installed_plugins()
        with add_error_context(str(source or "scenario")):
            problem_type = MultiTargetProblem if self.has_many_targets else SingleTargetProblem
            self._problem = problem = problem_type(self.document, source)
        self.settings: Any = problem.settings
        self.name, self.states, self.units = problem.name, problem.states, problem.units
        self.motion, self.sensors = problem.motion, problem.sensors
        self.time = problem.time
        self.simulator: Any = problem.simulator

    def __repr__(self) -> str:
        settings = self.settings
        data = f"steps={settings.simulation.steps}, seed={settings.seed}" if self.simulator else "reads a log"
        return (
            f"<Scenario {self.name!r} of {'many targets' if self.has_many_targets else 'one target'}: "
            f"motion={settings.motion.kind!r}, sensors={list(self.sensors)}, "
            f"filter={settings.filter.model_dump(exclude_unset=True)}, {data}>"
        )

    def _get_problem[P](self, problem_type: type[P], member: str) -> P:
        """Return the problem if it is a `problem_type`, or raise an AttributeError that names `member`."""
        if not isinstance(self._problem, problem_type):
            kind, article = ("one target", "a") if self.has_many_targets else ("many targets", "no")
            raise AttributeError(f"{member} is for {kind}, but {self.name} has {article} [targets] table")
        return self._problem

    @property
    def prior(self) -> GaussianMixture | None:
        """One target: the belief at `time`, or None if it is made from each run's first measurement."""
        problem = self._get_problem(SingleTargetProblem, "prior")
        return (self._start or problem).prior

    @property
    def birth(self) -> Intensity | FromDetections:
        """Many targets: the intensity of new targets, or how they start from detections."""
        return self._get_problem(MultiTargetProblem, "birth").birth

    @property
    def initial(self) -> Intensity | None:
        """Many targets: the intensity of the targets at `time`, if there are any."""
        return self._get_problem(MultiTargetProblem, "initial").initial

    @property
    def fields_of_view(self) -> dict[str, Floats]:
        """Many targets: the limits (m, 2) of z, by the name of each sensor that has any."""
        return self._get_problem(MultiTargetProblem, "fields_of_view").fields_of_view

    @property
    def scored_states(self) -> list[str]:
        """Many targets: the states in which distances to the truth are measured."""
        return self._get_problem(MultiTargetProblem, "scored_states").scored_states

    @property
    def text(self) -> str:
        """The scenario as TOML."""
        return self._text or tomlkit.dumps(self.document)

    def value(self, key: str) -> Any:
        """Return the value under the dotted `key`, such as "sensors.radar.noise.1.sd"."""
        return get_value(self.document, key)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Return a scenario with other values.

        Args:
            values: By dotted key. None removes a key. A `*` matches each name or index under which the rest
                of the key exists.

        Returns:
            A new scenario, or this one if `values` is empty. Its `text` lacks the original's comments.

        Examples:
            >>> from gmtrack import load_scenario
            >>> load_scenario("glint").with_values({"filter.order": 2}).value("filter.order")
            2
        """
        document = set_values(copy.deepcopy(self.document), values)
        return type(self)(document, source=self.source) if values else self

    def simulate(self, seed: Seed | None = None, run: int = 0) -> Dataset:
        """Simulate truth and measurements.

        Args:
            seed: By default the scenario's. From a numpy `Generator` an integer is drawn, which becomes the
                dataset's `seed`.
            run: The index of the run, from 0.

        Returns:
            The data that this run has in a study with this seed. Iterating over it gives the rows (time,
            sensor name, z) in order of time, and (time, None, None) at a step where no sensor reports. Its
            `truth` has `times`, which begin with the start's, `values` (times, d) and `names`.
            With many targets, `targets` has such a truth for each.

        Examples:
            >>> from gmtrack import load_scenario
            >>> data = load_scenario("glint").simulate(seed=1)
            >>> time, sensor, z = next(iter(data))
            >>> time, sensor, z.shape, data.truth.values.shape
            (1.0, 'radar', (2,), (101, 4))
        """
        if self.simulator is None:
            raise ValueError(f"{self.name} reads a log and has no [simulation] table")
        seed = self.settings.seed if seed is None else validate_seed(seed)
        dataset: Dataset = self.simulator(seed, validate_integer(run, "run", 0))
        return dataset

    def datasets(self, data: str | Path | None = None, seed: Seed | None = None) -> list[Dataset]:
        """Read the log, or simulate.

        Args:
            data: The log's directory or its one file. By default it is looked for beside the scenario, and
                then in $GMTRACK_DATA.
            seed: Of a simulated scenario, as for `simulate`.

        Returns:
            Each run of the log, or else one simulated run.
        """
        if self.settings.log is None:
            if data is not None:
                raise ValueError(f"data is {data}, but {self.name} reads no data; give it a [log] table")
            return [self.simulate(seed)]
        path = None if data is None else Path(data)
        return logs.read_logs(self.settings.log, self.sensors, data=path, base=self._problem.directory)

    def start(self, dataset: Dataset) -> Start[Any]:
        """Return the `prior` for `dataset`, its `time`, and the `rows` that remain to be filtered.

        With many targets, the prior is `initial`.
        """
        return self._problem.get_start(dataset)

    def starting_at(self, start: Start[Any]) -> Self:
        """Return a copy whose `prior` and `time` are those of `start`."""
        clone = copy.copy(self)
        clone._start, clone.time = start, start.time
        return clone

    def build_reducer(self) -> Reducer | None:
        """Return the reducer that the [filter] table names, or else the filter's default."""
        return self._problem.build_reducer()

    def build_filter(self, start: Start[Any] | Dataset | None = None, seed: Seed = 0) -> Any:
        """Return the scenario's filter, ready for `start.rows`.

        Args:
            start: From `start(dataset)`. With many targets it may be the dataset, or None to start at `time`.
            seed: Of a network's message losses.

        Returns:
            A `GaussianSumFilter`, `FusionFilter` or `NetworkFilter`; with many targets a `MultiTargetFilter`.
        """
        return self._problem.build_filter(start, validate_seed(seed))

    def scorer(self, dataset: Dataset, *others: Dataset) -> Scorer | None:
        """One target: return the scorer of `dataset` and any `others` together; None if it has no truth."""
        return self._get_problem(SingleTargetProblem, "scorer").create_scorer(dataset, *others)

    def score(self, dataset: Dataset, tracks: Iterable[Any]) -> TargetScores | None:
        """Many targets: return the scores of `tracks` against the truth of `dataset`; None if it has none."""
        return self._get_problem(MultiTargetProblem, "score").score_tracks(dataset, tracks)

    def run(
        self,
        dataset: Dataset | None = None,
        *,
        data: str | Path | None = None,
        seed: Seed | None = None,
        smooth: bool = False,
        keep_beliefs: bool = False,
        progress: Progress = False,
        node: str | None = None,
    ) -> Any:
        """Filter, or smooth, one dataset.

        Args:
            dataset: By default the one that `datasets(data, seed)` returns.
            data: As for `datasets`.
            seed: As for `datasets`.
            smooth: Whether each estimate uses later measurements too. It is for one target.
            keep_beliefs: Whether the track holds every mixture, or only their moments.
            progress: True for a progress bar, or a function that takes the steps done and their total.
            node: In a network, the one whose track the result holds; by default the first.

        Returns:
            A `Result`, or with many targets a `TargetResult`: the estimates, their scores and a summary.

        Examples:
            >>> from gmtrack import load_scenario
            >>> load_scenario("glint").with_values({"simulation.steps": 10}).run(seed=1).track.means.shape
            (10, 4)
            >>> load_scenario("twelve").with_values({"simulation.steps": 10}).run().tracks[-1]
            <3 targets at time 10>
        """
        if dataset is None:
            dataset, *others = self.datasets(data, seed)
            if others:
                raise ValueError(f"{self.name} has {len(others) + 1} runs; pass each of datasets() to run()")
        elif data is not None or seed is not None:
            raise ValueError(f"data={data!r} and seed={seed!r} select a dataset, but one was passed")
        run_problem = partial(self._problem.run, self, dataset, RunOptions(smooth, keep_beliefs, node))
        timer = Timer()
        with open_progress(progress, dataset.name or self.name, "step") as report:
            result = timer.time(run_problem, report)
        if timer.was_cold and result._seconds < self._problem.max_rerun_seconds:
            return run_problem(ignore_progress)
        return result
