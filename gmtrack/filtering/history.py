"""A filter's latest steps, which are kept so that a late measurement can be inserted among them."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from gmtrack.filtering.epochs import Epoch
from gmtrack.inference import SensorMeasurement

type StepFunction[State] = Callable[[State, Epoch], State]


class FilterState(Protocol):
    """What `Filter` reads of a state."""

    @property
    def time(self) -> float: ...

    @property
    def log_likelihood(self) -> float: ...

    @property
    def belief(self) -> Any: ...


class _Entry[State](NamedTuple):
    """`step_count` steps through `epochs`, from `first_index` on, and the state `before` the first."""

    before: State
    epochs: Sequence[Epoch]
    first_index: int = 0
    step_count: int = 1


class History[State: FilterState]:
    """The last `window` steps. Of a chunk it stores only the first state, and recomputes the others."""

    def __init__(self, window: int) -> None:
        self.window = window
        self._entries: deque[_Entry[State]] = deque(maxlen=window)

    def __len__(self) -> int:
        return len(self._entries)

    def copy(self) -> History[State]:
        """Return an independent history with the same steps."""
        clone: History[State] = History(self.window)
        clone._entries = self._entries.copy()
        return clone

    def add_step(self, before: State, epoch: Epoch) -> None:
        """Append the step from the state `before` through `epoch`."""
        self._entries.append(_Entry(before, (epoch,)))

    def add_steps(self, before: State, epochs: Sequence[Epoch], first_index: int, step_count: int) -> None:
        """Append `step_count` steps from the state `before`, through `epochs` from `first_index` on."""
        self._entries.append(_Entry(before, epochs, first_index, step_count))
        excess_count = sum(entry.step_count for entry in self._entries) - self.window
        while self._entries and self._entries[0].step_count <= excess_count:
            excess_count -= self._entries.popleft().step_count

    def get_last_step(self, compute_next_state: StepFunction[State]) -> tuple[State, Epoch] | None:
        """Return the last of `get_steps`, or None if there is none. It is then stored as a single step."""
        if not self._entries:
            return None
        if self._entries[-1].step_count > 1:
            self.replace(self.get_steps(compute_next_state))
        before, epochs, first_index, _ = self._entries[-1]
        return before, epochs[first_index]

    def get_steps(self, compute_next_state: StepFunction[State]) -> list[tuple[State, Epoch]]:
        """Return each step's state before and epoch, oldest first. `compute_next_state` fills in chunks."""
        steps: deque[tuple[State, Epoch]] = deque(maxlen=self.window)
        for state, epochs, first_index, step_count in self._entries:
            for index in range(first_index, first_index + step_count):
                if index > first_index:
                    state = compute_next_state(*steps[-1])
                steps.append((state, epochs[index]))
        return list(steps)

    def replace(self, steps: Sequence[tuple[State, Epoch]]) -> None:
        """Replace all steps with `steps`, which are as from `get_steps`."""
        self._entries = deque((_Entry(before, (epoch,)) for before, epoch in steps), self.window)

    def append_measurement(
        self, state: State, measurement: SensorMeasurement, compute_next_state: StepFunction[State]
    ) -> None:
        """Add `measurement` to the last step. If there is none, a step starts from the current `state`."""
        before, epoch = self.get_last_step(compute_next_state) or (state, Epoch(state.time, []))
        if self._entries:
            self._entries.pop()
        self.add_step(before, epoch._replace(measurements=[*epoch.measurements, measurement]))
