"""The base class of the part of a scenario that differs between one target and many."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path

from gmtrack._settings.errors import add_error_context
from gmtrack._settings.noise import Component, build_mixture
from gmtrack._utils.naming import normalize_name, resolve_choice
from gmtrack.data.dataset import Dataset
from gmtrack.inference.augmentation import augment_models
from gmtrack.mixture import GaussianMixture
from gmtrack.models.state import get_state_names
from gmtrack.motion import Motion
from gmtrack.scenario.builders import Start, build_motion, build_sensor
from gmtrack.scenario.schema import CommonSettings, MotionSettings
from gmtrack.sensors import Sensor


class Problem[Tables: CommonSettings]:
    """The motion model and sensors of a scenario. A subclass adds its prior, filter, simulator and scoring.

    `Scenario` delegates to the subclass's `get_start`, `build_reducer`, `build_filter` and `run`.
    `Scenario` documents `settings`, `source` and the attributes that it copies. `start_time` is that of the
    prior, or None if `settings` do not set it.

    Attributes:
        directory: The base of relative paths in the scenario.
        max_rerun_seconds: A shorter run is repeated if it had to load code, since that would dominate its
            measured time.
    """

    max_rerun_seconds: float

    def __init__(self, settings: Tables, source: Path | None, start_time: float | None) -> None:
        self.settings = settings
        self.time = start_time or 0.0
        self._starts_at_first_row = start_time is None and settings.log is not None
        self.source = source
        self.directory = source.parent if source else Path()
        self.name = settings.name or (source.stem if source else "scenario")
        with add_error_context("motion"):
            self._base_motion = build_motion(settings.motion)
        sensors = {}
        for name, table in settings.sensors.items():
            with add_error_context(f"sensors.{name}"):
                sensors[name] = build_sensor(table, self._base_motion)
        with add_error_context("sensors"):
            self.motion, sensors = augment_models(self._base_motion, sensors)
        with add_error_context("states"):
            self.states = self._resolve_state_names(settings.states)
        self.sensors: dict[str, Sensor] = {}
        for name, sensor in sensors.items():
            with add_error_context(f"sensors.{name}"):
                self.sensors[name] = sensor._bind_to_state(self.motion)
        with add_error_context("units"):
            self.units = self._expand_units(settings.units)

    def get_block_states(self) -> dict[str, list[str]]:
        """Return the names of the states in each block of the motion, such as "position"."""
        return {block: [self.states[i] for i in indices] for block, indices in self.motion.blocks.items()}

    def _create_start[Prior](self, prior: Prior, dataset: Dataset) -> Start[Prior]:
        """Return `prior` at `time` on the time axis of `dataset`, or by default at a log's first row."""
        time = next(iter(dataset))[0] if self._starts_at_first_row else self.time - dataset.origin
        return Start(prior, time, dataset.rows)

    def _build_state_mixture(self, components: Sequence[Component]) -> GaussianMixture:
        """Return the mixture of `components` over the states, without the sensors' error states."""
        states = self.states[: self.motion.without_unknowns().dim]
        mixture = build_mixture(components, len(states))
        if mixture.dim != len(states):
            raise ValueError(f"it has {mixture.dim} axes, but the states are {', '.join(states)}")
        return mixture

    def _build_true_motion(self, settings: MotionSettings | None) -> Motion:
        """Return the motion of a simulation's truth, without the sensors' error states.

        It is the filter's if `settings` is None. Otherwise it gets the filter's blocks, so that the sensors
        read both states alike.
        """
        base = self._base_motion
        if settings is None:
            return base
        with add_error_context("simulation.motion"):
            motion = copy.copy(build_motion(settings))
            if motion.dim != base.dim:
                raise ValueError(f"it has {motion.dim} states, but the filter's has {base.dim}")
            blocks = {**motion.blocks, **base.blocks}
            indices = [index for block in blocks.values() for index in block]
            if len(set(indices)) < len(indices) or blocks != {**blocks, **motion.blocks}:
                raise ValueError(
                    f"its state holds {dict(motion.blocks)}, but the filter's holds {dict(base.blocks)}"
                )
        vars(motion).update(blocks=blocks, ndim=base.ndim or motion.ndim)
        return motion

    def _resolve_state_names(self, configured_names: Sequence[str] | None) -> tuple[str, ...]:
        base = self.motion.without_unknowns()
        names = configured_names or get_state_names(base)
        if len(names) != base.dim:
            raise ValueError(f"there are {len(names)} names, but the motion has {base.dim} states")
        for name in self.motion.unknowns:
            if normalize_name(name) in map(normalize_name, names):
                raise ValueError(f"{name!r} is also the name of an unknown error")
        return (*names, *self.motion.unknowns)

    def _expand_units(self, units: Mapping[str, str]) -> dict[str, str]:
        """Return the unit of each state, from `units` whose keys are blocks or states."""
        # These two may be absent, so that a scenario's motion can be changed without its units.
        groups: dict[str, list[str]] = {"position": [], "velocity": []}
        groups |= self.get_block_states() | {name: [name] for name in self.states}
        return {
            state: unit
            for key, unit in units.items()
            for state in groups[resolve_choice("block or state", key, groups)]
        }
