"""A study's cases and runs, and the protocols by which single-target and multi-target methods are run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from gmtrack._utils.arrays import Floats
from gmtrack.data.dataset import Dataset
from gmtrack.models.functions import get_signature
from gmtrack.scenario import Scenario
from gmtrack.scenario.builders import Start
from gmtrack.scenario.results_directory import compute_file_checksum
from gmtrack.simulation import RandomStreams
from gmtrack.studies.methods import Selection, Spec
from gmtrack.studies.records import Metrics


class Run(NamedTuple):
    """The input of one run of `scenario`, with the `streams` that seed its estimators and references."""

    number: int
    scenario: Scenario
    dataset: Dataset
    start: Start[Any]
    streams: RandomStreams

    def call_factory(self, factory: Callable[..., Any], stream: str) -> Any:
        """Call a user's `factory` on the scenario at `start`, with a `seed` from `stream` if it takes one."""
        takes_seed = "seed" in get_signature(factory).parameters
        options = {"seed": self.streams.derive_seed(stream)} if takes_seed else {}
        return factory(self.scenario.starting_at(self.start), **options)


class Case(NamedTuple):
    """The `scenario` at one point of a sweep, where the swept keys have these `values`."""

    values: dict[str, Any]
    scenario: Scenario
    seed: int
    recordings: list[Dataset]
    """The runs of a log; empty for a simulation."""

    def load_run(self, number: int) -> Run:
        """Return the recorded or simulated run with this `number`."""
        scenario = self.scenario
        dataset = self.recordings[number] if self.recordings else scenario.simulate(self.seed, number)
        return Run(number, scenario, dataset, scenario.start(dataset), RandomStreams(self.seed, number))

    def load_sample_runs(self) -> list[Run]:
        """Return every recorded run, or else the first simulated one, whose times all the others share."""
        return [self.load_run(number) for number in range(len(self.recordings) or 1)]

    def get_metric_units(self, states_by_metric: Mapping[str, Sequence[str]]) -> dict[str, str | None]:
        """Return the unit of each metric in `states_by_metric` whose states all have the same one."""
        units = {name: set(map(self.scenario.units.get, states)) for name, states in states_by_metric.items()}
        return {name: distinct.pop() for name, distinct in units.items() if len(distinct) == 1}


class Trial(Protocol):
    """Measures methods on one run, or on a batch of runs that are stepped together."""

    runs: list[Run]
    times: Floats
    """(T,) of the steps that are recorded."""
    is_batched: bool

    def prepare_method(self, method: Any) -> list[Metrics]:
        """Do the untimed work that `method` needs, and return a new dict of its metrics for each run."""

    def measure_method(self, method: Any) -> list[Metrics]:
        """Run a new estimator of `method`, and return its metrics for each run."""


class Evaluator(Protocol):
    """The methods of one case. It is the part of a study that differs between one target and many.

    It is pickled to the workers, and holds all that they need.
    """

    default_specs: ClassVar[dict[str, Any]]
    """The fields of `Selection` that apply if it selects no method."""
    case: Case
    methods: Sequence[Any]
    """Each is a `Method`."""
    step_count: int
    """For the limits on a study's size."""
    batch_size: int
    """The maximum number of runs that a worker gets at once."""
    reference_order: int | None
    """None if no divergence from a reference is measured."""
    required_metrics: set[str]
    """The fields that a record has even if every method fails."""

    def __init__(self, case: Case, selection: Selection) -> None: ...

    @staticmethod
    def parse_variant(variant: Any) -> Spec:
        """Parse one `variant` from the argument `methods` of `compare`."""

    def validate_method(self, method: Any, run: Run) -> None:
        """Build `method` for `run`, so that an unsuitable one raises an error before the study starts."""

    def complete_identity(self, identity: dict[str, Any]) -> dict[str, Any]:
        """Return the common `identity` of `StudyConfig.get_identity`, with the entries of these methods."""

    def describe_case(self) -> dict[str, Any]:
        """Return the case's entry in study.json, by which its runs can be read without building a model."""

    def create_trials(self, runs: list[Run]) -> Iterator[Trial]:
        """Yield trials that together cover each of `runs` once. A single run is never batched."""


def compute_source_checksums(datasets: list[Dataset]) -> list[str]:
    """Return the checksum of each file that `datasets` were read from."""
    paths = dict.fromkeys(path for dataset in datasets for path in dataset.sources)
    return [compute_file_checksum(path) for path in paths]


def check_limit(quantity: str, size: int, limit: int) -> None:
    """Raise a ValueError if a study's `size` in this `quantity` exceeds `limit`."""
    if size > limit:
        raise ValueError(f"a study has at most {limit:,} {quantity}, and this one would have {size:,}")
