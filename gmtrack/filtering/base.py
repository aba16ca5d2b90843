"""The base of every filter: stepping through time, late measurements, whole logs and saving."""

import copy
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from functools import cached_property, partial
from typing import Any, Self

from gmtrack._utils import validation
from gmtrack._utils.frozen import Frozen
from gmtrack._utils.progress import Progress, ProgressCallback, ignore_progress, open_progress
from gmtrack.data.series import Row
from gmtrack.filtering import checkpoint
from gmtrack.filtering.epochs import (
    Control,
    Epoch,
    SensorSet,
    check_next_time,
    check_repeated_time,
    validate_control,
    validate_time,
)
from gmtrack.filtering.history import FilterState, History
from gmtrack.filtering.innovations import EpochReader
from gmtrack.inference import Observer, Stepper, Unscented, expand_to_modes
from gmtrack.inference.augmentation import augment_models, augment_prior
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.motion import Motion
from gmtrack.reducers import Reducer
from gmtrack.sensors import Sensor


class Filter[State: FilterState, Belief, Result](Frozen):
    """The base of every filter. A call that raises an exception leaves the filter unchanged.

    A filter is defined by hooks that modify nothing: `create_initial_state`, `compute_next_state`,
    `collect_track`, `serialize_state` and `deserialize_state`. A state is immutable, and has a `time`, a
    `belief` and a `log_likelihood`. `SingleTargetFilter` has a default for every hook.

    Args:
        motion: How the state moves.
        sensors: By name.
        reducer: For the `stepper`.
        time: Of the initial state.
        linearization: For the `stepper`.
        split: For the `stepper`.
        window: How many steps back a late measurement may fall.
        angles: The indices that the priors mark as angles, to which those of `motion` are added.

    Attributes:
        stepper: The shared step, for `motion` with its error states.
        supports_bounds: Whether the filter enforces a motion's bounds. If not, such a motion is an error.
    """

    supports_bounds = False
    _repeated_time_count = 0
    _mutation_hint = "build a new filter from the models and the prior that you want, with time=f.time"

    def __init__(
        self,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        reducer: Reducer | None,
        time: float,
        linearization: str | Unscented,
        split: bool,
        window: int,
        angles: Iterable[int],
    ) -> None:
        if not isinstance(motion, Motion):
            raise ValueError(f"motion must be a motion model, not {type(motion).__name__}")
        if motion._bounds and not self.supports_bounds:
            raise ValueError(f"the motion has bounds, which the {type(self).__name__} does not support")
        motion, sensors = augment_models(motion, sensors)
        # A prior of too high a dimension is reported later, by its name.
        self._angles = tuple(sorted({*motion.angles, *(index for index in angles if index < motion.dim)}))
        self._sensors = SensorSet(sensors, motion, self._angles)
        self._history: History[State] = History(validation.validate_integer(window, "window", 0))
        self._initial_time = validate_time(time)
        self.stepper = Stepper(motion, reducer, linearization, split)

    def create_initial_state(self) -> State:
        """Return the state before any measurement. It is called once, on first use."""
        raise NotImplementedError

    def compute_next_state(self, before: State, epoch: Epoch) -> State:
        """Return the state after `epoch`, given the state `before` it. Both must be left unchanged."""
        raise NotImplementedError

    def collect_track(self, states: Iterable[State], keep_beliefs: bool = True) -> Result:
        """Return what `run` returns, from `states` such as those of `stream`.

        Without `keep_beliefs`, only the moments of each belief are kept.
        """
        raise NotImplementedError

    def serialize_state(self, state: State) -> dict[str, Any]:
        """Return `state` as JSON values, for `save`."""
        raise NotImplementedError

    def deserialize_state(self, document: dict[str, Any]) -> State:
        """Return the state in a saved `document`, or raise a ValueError that names the invalid entry."""
        raise NotImplementedError

    def get_setup(self) -> dict[str, Any]:
        """Return the JSON values that must be equal in the filter that saves and the one that restores."""
        return {
            "filter": type(self).__name__,
            "dimension": self.motion.dim,
            "angles": list(self._angles),
            "modes": len(self.motion.mode_probabilities),
            "sensors": list(map(str, self._sensors.by_name)),
        } | ({"unknowns": list(self.motion.unknowns)} if self.motion.unknowns else {})

    @cached_property
    def _initial_state(self) -> State:
        return self.create_initial_state()

    @cached_property
    def _state(self) -> State:
        return self._initial_state

    @property
    def belief(self) -> Belief:
        """The belief about the state at `time`."""
        belief: Belief = self._state.belief
        return belief

    @property
    def time(self) -> float:
        """The latest time that the filter has reached."""
        return self._state.time

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of all measurements so far."""
        return self._state.log_likelihood

    @property
    def estimate(self) -> State:
        """The filter's state: the belief, with what the last step recorded."""
        return self._state

    @property
    def sensors(self) -> Mapping[str, Sensor]:
        """The sensors by name."""
        return frozendict(self._sensors.by_name)

    @property
    def motion(self) -> Motion:
        """The motion, with any error states. To change a model, make a new filter of `belief` and `time`."""
        return self.stepper.motion

    @property
    def reducer(self) -> Reducer | None:
        """The reducer, if there is one."""
        return self.stepper.reducer

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at time {self.time:g}: {self.belief!r}>"

    def step(
        self, time: float, measurements: Mapping[str, Any] | None = None, control: Control = None
    ) -> Belief:
        """Predict to `time`, update with each sensor's z, and reduce.

        A `time` within the last `window` steps is a late measurement. The steps since are recomputed, so the
        result is the same as if it had arrived in order.

        Args:
            time: In the unit of the motion model.
            measurements: z by sensor name, for those that report: an array (m,), a scan, or a `Measurement`.
            control: The control input over the interval that ends at `time`, or `Controls`.

        Returns:
            The belief at the filter's latest time.
        """
        time = validate_time(time)
        if measurements is not None and not hasattr(measurements, "items"):
            raise ValueError(
                f"measurements must be a dict from sensor names to z, not {type(measurements).__name__}"
            )
        validated = []
        for name, z in measurements.items() if measurements else ():
            if measurement := self._sensors.read_measurement(time, name, z):
                validated.append(measurement)
        epoch = Epoch(time, self._sensors.order_measurements(validated), validate_control(control, time))
        latest_time = self._state.time
        is_in_order = time > latest_time or (time == latest_time and not self._history)
        belief: Belief = (self._append_epoch(epoch) if is_in_order else self._insert_epoch(epoch)).belief
        return belief

    def forecast(self, time: float, control: Control = None) -> Belief:
        """Return the belief at a later `time`, under `control`, if nothing is measured until then.

        The filter is left unchanged.
        """
        time = validate_time(time)
        if time < self.time:
            raise ValueError(
                f"time {time:.15g} is before the filter's {self.time:.15g}; use a smoother for earlier times"
            )
        check_next_time(self.time, time)
        epoch = Epoch(time, [], validate_control(control, time))
        belief: Belief = self.compute_next_state(self._state, epoch).belief
        return belief

    def stream(self, rows: Iterable[Row], control: Control = None) -> Iterator[State]:
        """Step through `rows`, which are sorted by time, and yield the `estimate` after each time.

        Memory does not grow with the log. `control` is as for `run`.
        """
        return map(self._append_epoch, self._sensors.generate_epochs(rows, control))

    def run(
        self,
        rows: Iterable[Row],
        keep_beliefs: bool = True,
        control: Control = None,
        *,
        progress: Progress = False,
    ) -> Result:
        """Step through a whole log.

        Args:
            rows: A `Dataset`, or rows of (time, sensor name, z) in any order. No row may be earlier than the
                filter's time. A row (time, None, None) only predicts.
            keep_beliefs: Whether the result holds every mixture, or only their moments. Either way a track
                refers to the log, from which it computes its `innovations` on first use.
            control: `Controls`, through whose every change the filter integrates; a function of time, whose
                value holds over the interval that ends then; or a constant.
            progress: True for a progress bar, or a function that takes the steps done and their total.

        Returns:
            The estimates at each distinct time: a `Track` for one target, `TargetTracks` for many, and a
            track for each node of a network.
        """
        history = self._history.copy()
        with open_progress(progress, "run", "step") as report:
            result, self._state = self._run_rows(rows, keep_beliefs, control, history, report)
        self._history = history
        return result

    def run_many(
        self,
        logs: Iterable[Iterable[Row]],
        keep_beliefs: bool = True,
        control: Control = None,
        *,
        progress: Progress = False,
    ) -> list[Result]:
        """Run each log from the filter's current state, and leave the filter unchanged.

        `GaussianSumFilter` steps logs with equal times together, if they come from `Dataset.from_arrays` or
        the simulator.

        Args:
            logs: Each is as the `rows` of `run`.
            keep_beliefs: As for `run`.
            control: As for `run`.
            progress: True for a progress bar, or a function that takes the logs done and their total.

        Returns:
            For each log, bit for bit what `run` would return.
        """
        logs = list(logs)
        results: dict[int, Result] = {}
        with open_progress(progress, "run_many", "log") as report:
            for batch_results in self._run_batches(logs, keep_beliefs) if control is None else ():
                results |= batch_results
                report(len(results), len(logs))
            for index in sorted(set(range(len(logs))) - results.keys()):
                results[index] = self._run_log(logs, index, keep_beliefs, control)
                report(len(results), len(logs))
        return [results[index] for index in range(len(logs))]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the filter's state to the JSON file `path`. Models are code, and are not saved."""
        checkpoint.write_checkpoint(path, self.get_setup(), self.serialize_state(self._state))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Continue from the state in the file `path`. This filter must be built like the one that saved it.

        Measurements from before the saved time are then too late.
        """
        state = checkpoint.read_checkpoint(path, self.get_setup(), self.deserialize_state)
        if not isinstance(state, type(self._initial_state)):
            raise ValueError(
                f"cannot restore {path}: {type(self).__name__} must override serialize_state and "
                f"deserialize_state for its {type(self._initial_state).__name__}"
            )
        self._state = state
        self._history.replace([])

    def with_observer(self, observer: Observer) -> Self:
        """Return a copy of the filter that reports its predictions, updates and reductions to `observer`."""
        clone = copy.copy(self)
        vars(clone)["stepper"] = self.stepper.with_observer(observer)
        return clone

    def __copy__(self) -> Self:
        return self._copy_at(self._state, self._history.copy())  # nothing else is modified in place

    def _convert_prior(self, prior: GaussianMixture) -> MixtureBatch:
        """Return a user's `prior` as a batch of one, with the error states, motion modes and angles."""
        batch = expand_to_modes(augment_prior(prior, self.motion), self.motion.mode_probabilities)
        return batch.align_angles(self._angles)

    def _read_epochs(self, rows: Iterable[Row], control: Control = None) -> Sequence[Epoch]:
        """Return the validated and sorted epochs of a whole log."""
        return list(self._sensors.generate_epochs(rows, control, sort=True))

    def _compute_resolved_state(self, before: State, epoch: Epoch) -> State:
        """Call `compute_next_state`, after giving the step's dt and control to the sensors that need them."""
        if self._sensors.deferred_names:
            epoch = self._sensors.resolve_deferred(before.time, epoch)
        return self.compute_next_state(before, epoch)

    def _compute_states(
        self,
        state: State,
        epochs: Iterable[Epoch],
        report: ProgressCallback = ignore_progress,
        total: int = 0,
    ) -> Iterator[State]:
        """Yield the state after each of `epochs`, from `state`, and `report` it as one of `total` steps."""
        for done_count, epoch in enumerate(epochs, 1):
            check_next_time(state.time, epoch.time)
            state = self._compute_resolved_state(state, epoch)
            yield state
            report(done_count, total)

    def _compute_last_state(self, epochs: Sequence[Epoch]) -> State:
        """Return the state that follows the current one after one or more `epochs`."""
        return deque(self._compute_states(self._state, epochs), maxlen=1)[0]

    def _run_rows(
        self,
        rows: Iterable[Row],
        keep_beliefs: bool,
        control: Control,
        history: History[State],
        report: ProgressCallback,
    ) -> tuple[Result, State]:
        """Return the results of `_run_epochs` for `rows` under `control`, with deferred innovations."""
        epochs = self._read_epochs(rows, control)
        result, latest = self._run_epochs(epochs, keep_beliefs, history, report)
        read_epochs: EpochReader = epochs.__iter__
        if not keep_beliefs and isinstance(epochs, list) and isinstance(rows, Sized):
            # A list of epochs takes up to ten times the memory of the moments, so `rows` are read again.
            read_epochs = partial(self._sensors.generate_epochs, rows, control, sort=True)
        return self._attach_innovations(result, self._state, read_epochs), latest

    def _attach_innovations(self, result: Result, start: State, read_epochs: EpochReader) -> Result:
        """Return the `result` of the steps from `start` through `read_epochs()`, with any innovations."""
        return result

    def _copy_at(self, state: State, history: History[State] | None = None) -> Self:
        """Return a copy in `state`. Without a `history`, a track keeps no other state alive through it."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), _state=state, _initial_state=self._initial_state)
        clone._history = History(0) if history is None else history
        return clone

    def _run_epochs(
        self, epochs: Sequence[Epoch], keep_beliefs: bool, history: History[State], report: ProgressCallback
    ) -> tuple[Result, State]:
        """Return the result of `run` and the last state. The steps are added to `history`."""
        latest = self._state

        def generate_states() -> Iterator[State]:
            nonlocal latest
            for index, state in enumerate(self._compute_states(latest, epochs, report, len(epochs))):
                history.add_step(latest, epochs[index])
                latest = state
                yield state

        states = generate_states()
        result = self.collect_track(states, keep_beliefs)
        deque(states, maxlen=0)  # takes any steps that a user's `collect_track` did not consume
        return result, latest

    def _run_log(
        self, logs: Sequence[Iterable[Row]], index: int, keep_beliefs: bool, control: Control
    ) -> Result:
        """Return the result of `logs[index]`, whose errors name that index."""
        try:
            return self._run_rows(logs[index], keep_beliefs, control, History(0), ignore_progress)[0]
        except ValueError as error:
            raise ValueError(f"logs[{index}]: {error}") from error

    def _run_batches(self, logs: Sequence[Iterable[Row]], keep_beliefs: bool) -> Iterator[dict[int, Result]]:
        """Yield, by index, the results of each group of `logs` that can be stepped together."""
        return iter(())

    def _append_epoch(self, epoch: Epoch) -> State:
        before = self._state
        check_next_time(before.time, epoch.time)
        after = self._compute_resolved_state(before, epoch)
        object.__setattr__(self, "_state", after)  # `Frozen.__setattr__` would add 3% to a step
        self._history.add_step(before, epoch)
        return after

    def _insert_epoch(self, late: Epoch) -> State:
        """Insert the `late` epoch among the steps of the window, and recompute those after it."""
        steps = self._history.get_steps(self._compute_resolved_state)
        retained = [step for step in steps if step[1].time < late.time]
        epochs = [epoch for _, epoch in steps[len(retained) :]]
        state = steps[len(retained)][0] if epochs else self._state
        is_outside_window = late.time < state.time or (
            late.time == state.time and late.time != epochs[0].time and state is not self._initial_state
        )
        if is_outside_window:
            raise ValueError(
                f"time {late.time:.15g} is too late: the filter is at {self.time:.15g} and can go back only "
                f"to after {state.time:.15g} (window={self._history.window} steps, and never before the "
                "prior)"
            )
        control = epochs[0].control if late.control is None else late.control
        if epochs[0].time == late.time:
            measurements = self._sensors.order_measurements([*epochs[0].measurements, *late.measurements])
            epochs[0] = Epoch(late.time, measurements, control)
            if len(epochs) == 1:
                self._count_repeated_time(state, epochs[0])
        else:
            epochs.insert(0, late._replace(control=control))
        for epoch in epochs:
            retained.append((state, epoch))
            state = self._compute_resolved_state(state, epoch)
        self._state = state
        self._history.replace(retained)
        return state

    def _count_repeated_time(self, before: State, epoch: Epoch) -> None:
        """Count a repeat of the last step, from `before` through `epoch`, to detect a dt passed as `time`."""
        if before is self._initial_state and epoch.time != before.time:
            check_repeated_time(epoch.time, self._repeated_time_count + 1, epoch.measurements)
            self._repeated_time_count += 1
