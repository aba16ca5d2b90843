"""The seeded simulator of one target."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from gmtrack._settings.errors import add_error_context
from gmtrack._utils.arrays import Floats
from gmtrack._utils.validation import validate_seed
from gmtrack.data.dataset import Dataset, Truth
from gmtrack.data.series import ArrayRows, Stream
from gmtrack.mixture import GaussianMixture
from gmtrack.models.controls import Controls
from gmtrack.models.unknown import Unknowns, discretize_unknowns, get_prior_variances
from gmtrack.motion import Motion
from gmtrack.simulation.route import Route
from gmtrack.simulation.settings import SimulationSettings
from gmtrack.simulation.signals import SensorSetup, Source, TimeGrid
from gmtrack.simulation.streams import RandomStreams

MAX_SIMULATED_VALUES = 100_000_000

# The truths of a batch share a random stream, so changing either number changes the data of every seed.
_RUNS_PER_BATCH = 32
_MAX_BATCHED_TIMES = 10_000


class Simulator:
    """Generates runs of truth and measurements. Call it with a seed and a run index.

    Args:
        settings: The steps, and the truth's initial state or route.
        states: The names of the d states.
        motion: Propagates the truth, unless it follows a route.
        sensors: By name.
        prior: The initial state is sampled from it, unless `settings` gives one. It is None when the filter
            starts from a measurement, and then the sensors report at `time` too.
        time: The start time.
        errors: The sensors' error states, which are sampled too, and follow the d states in the truth.

    Attributes:
        times: The times of the truth: the start, the end of each step, and the timestamps of the sensors
            that have a phase.
        has_phases: Whether any sensor has a phase, so that `times` may be unevenly spaced.
        dt: The duration of a step.
        motion: The true motion, unless the truth follows a route.
        sources: The simulated sensors, by name.
        first_step: The index in `times` of the first measurements.
    """

    def __init__(
        self,
        settings: SimulationSettings,
        states: Sequence[str],
        motion: Motion,
        sensors: Mapping[str, SensorSetup],
        prior: GaussianMixture | None,
        time: float = 0.0,
        errors: Unknowns | None = None,
    ) -> None:
        self.dt = settings.dt
        self.first_step = 1 if prior else 0
        self._state_names = tuple(states)
        self.motion = motion
        self._prior = prior
        self._start = settings.start
        self._errors = dict(errors or {})
        with add_error_context("simulation.control"):
            table = settings.control
            self._control = Controls(table.times, table.values) if table else None
        grid = TimeGrid(time, settings.dt, settings.steps, self.first_step)
        self.sources = _build_sources(sensors, grid)
        phased_times = [source.times[source.is_scheduled] for source in self.sources.values() if source.phase]
        self.has_phases = bool(phased_times)
        self.times: Floats = np.unique(np.concatenate([grid.compute_times(), *phased_times]))
        with add_error_context("simulation"):
            self._check_size()
            self._check_start(has_route=settings.route is not None)
        with add_error_context("simulation.route"):
            self._route_states = self._evaluate_route(Route(settings.route)) if settings.route else None
        # One attribute, so that a thread never sees one batch's streams with another's states.
        self._cached_batch: tuple[RandomStreams | None, Floats] = (None, np.empty(0))

    def _check_size(self) -> None:
        z_size = sum(source.model.dim * (1 + source.false_alarm_rate) for source in self.sources.values())
        value_count = len(self.times) * (len(self._state_names) + len(self._errors) + z_size)
        if value_count > MAX_SIMULATED_VALUES:
            raise ValueError(
                f"a run would hold {value_count:.3g} numbers, and the limit is {MAX_SIMULATED_VALUES:,}; "
                "use fewer steps or less clutter"
            )

    def _check_start(self, has_route: bool) -> None:
        if self._start is not None and len(self._start) != len(self._state_names):
            raise ValueError(f"start needs a value for each of {', '.join(self._state_names)}: {self._start}")
        if self.motion._bounds and not has_route:
            raise ValueError("a random truth would not keep to the bounds; give a route, or remove them")
        if not has_route and self._start is None and self._prior is None:
            raise ValueError("give start or route, since a prior from_measurement cannot start the truth")

    def _evaluate_route(self, route: Route) -> Floats:
        """Return the read-only states (T, d) of `route` at `times`, which all runs share."""
        route_names = route.compute_state(0.0).keys()
        if missing := [name for name in self._state_names if name not in route_names]:
            raise ValueError(f"a route defines {', '.join(route_names)}, but not {', '.join(missing)}")
        states = map(route.compute_state, self.times.tolist())
        rows = ([state[name] for name in self._state_names] for state in states)
        values: Floats = np.fromiter(rows, np.dtype((np.float64, len(self._state_names))))
        values.flags.writeable = False
        return values

    def __call__(self, seed: int | np.random.Generator, run: int) -> Dataset:
        """Return the run with index `run`, which depends only on the scenario, `seed` and `run`."""
        seed = validate_seed(seed)
        streams = RandomStreams(seed, run)
        states = self._sample_states(seed, run) if self._route_states is None else self._route_states
        if self._errors:
            states = np.hstack([states, self._sample_errors(streams)])
        truth = Truth(self.times, states, (*self._state_names, *self._errors))
        measurements = []
        for name, source in self.sources.items():
            with add_error_context(f"sensors.{name}"):
                measurements.append(source.simulate_stream(truth, streams))
        rows = ArrayRows([*measurements, Stream.from_times(self.times[self.first_step :])], self._control)
        return Dataset(rows, truth, seed=seed, run=run)

    def _sample_states(self, seed: int, run: int) -> Floats:
        """Return the true states (T, d) of `run`. A batch of short runs costs hardly more than one run."""
        batch_size = _RUNS_PER_BATCH if len(self.times) <= _MAX_BATCHED_TIMES else 1
        streams = RandomStreams(seed, run // batch_size)
        cached_streams, batch = self._cached_batch
        if cached_streams != streams:
            with add_error_context("motion"):
                batch = self._sample_batch(streams, batch_size)
            self._cached_batch = (streams, batch)
        return batch[:, run % batch_size].copy()

    def _sample_batch(self, streams: RandomStreams, batch_size: int) -> Floats:
        """Return the true states (T, batch_size, d) of a batch of runs."""
        states = np.empty((len(self.times), batch_size, len(self._state_names)))
        if self._prior and not self._start:
            states[0] = self._prior.sample(batch_size, streams("start"))
        else:
            states[0] = self._start
        rng = streams("motion")
        modes = self.motion.initial_modes(batch_size, rng)
        for step, (start, end) in enumerate(itertools.pairwise(self.times.tolist())):
            states[step + 1], modes = self.motion.sample(states[step], modes, start, end, rng, self._control)
        return states

    def _sample_errors(self, streams: RandomStreams) -> Floats:
        """Return the true error states (T, k). Each has a separate stream, and so changes no other data."""
        normals = [streams("error", name).standard_normal(len(self.times)) for name in self._errors]
        decays, variances = discretize_unknowns(self._errors, np.diff(self.times))
        sds = np.sqrt(np.vstack([get_prior_variances(self._errors), variances]))
        errors: Floats = np.column_stack(normals) * sds
        for step, decay in enumerate(decays):
            errors[step + 1] += decay * errors[step]
        return errors


def _build_sources(sensors: Mapping[str, SensorSetup], grid: TimeGrid) -> dict[str, Source]:
    """Return a `Source` for each of `sensors`. Each pass needs the previous one to be complete."""
    sources = {}
    for name, setup in sensors.items():
        with add_error_context(f"sensors.{name}.simulate"):
            sources[name] = Source(name, setup, grid)
    for name, source in sources.items():
        with add_error_context(f"sensors.{name}.simulate"):
            source.link_original(sources)
    for name, source in sources.items():
        with add_error_context(f"sensors.{name}.simulate"):
            source.check_phase()
            source.check_correlation_sign(sources)
    return sources
