"""The base of filters whose belief is one mixture, and whose result is a `Track`."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

from gmtrack._utils import angle_math
from gmtrack._utils.exceptions import FallbackError
from gmtrack._utils.progress import ProgressCallback
from gmtrack.data.series import Row
from gmtrack.filtering import checkpoint
from gmtrack.filtering.base import Filter
from gmtrack.filtering.epochs import Control, Epoch
from gmtrack.filtering.estimate import STEPS_PER_CHUNK, Chunk, Estimate, compute_next_estimate
from gmtrack.filtering.history import History
from gmtrack.filtering.innovations import (
    DeferredInnovations,
    EpochReader,
    InnovationSeries,
    replay_innovations,
)
from gmtrack.filtering.track import Track
from gmtrack.filtering.track_builder import TrackBuilder, collect_tracks
from gmtrack.inference import DEFAULT_REDUCER, Unscented, resolve_default_reducer
from gmtrack.inference.augmentation import augment_prior
from gmtrack.mixture import GaussianMixture, require_mixture
from gmtrack.motion import Motion
from gmtrack.reducers import Reducer
from gmtrack.sensors import Sensor


class SingleTargetFilter[State: Estimate = Estimate](Filter[State, GaussianMixture, Track]):
    """A filter of one target, whose state is an `Estimate`. Its default step is the shared Bayes step.

    The arguments are those of `GaussianSumFilter`.
    """

    def __init__(
        self,
        prior: GaussianMixture,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        reducer: Reducer | None = DEFAULT_REDUCER,
        time: float = 0.0,
        linearization: str | Unscented = "extended",
        split: bool = True,
        window: int = 100,
    ) -> None:
        reducer = resolve_default_reducer(require_mixture(prior, "prior"), reducer)
        super().__init__(motion, sensors, reducer, time, linearization, split, window, prior.angles)
        prior = augment_prior(prior, self.motion)
        angle_math.check_radians(prior.means, set(motion.angles) - set(prior.angles), "the prior's mean")
        self._prior = Estimate(self._initial_time, self._convert_prior(prior))

    def create_initial_state(self) -> State:
        """Return the prior, as an `Estimate` or as the subclass of it that this filter uses."""
        return cast(State, self._prior)

    def compute_next_state(self, before: State, epoch: Epoch) -> State:
        """Return the `Estimate` after the shared step from `before` through `epoch`."""
        return compute_next_estimate(self.stepper, before, epoch)  # type: ignore[return-value]

    def collect_track(self, states: Iterable[State], keep_beliefs: bool = True) -> Track:
        """Return the `Track` of `states`. Without `keep_beliefs`, it holds only their moments."""
        return collect_tracks([self._initial_state], zip(states), self.motion, keep_beliefs)[0]

    def serialize_state(self, state: State) -> dict[str, Any]:
        """Return the time, log-likelihood and belief of `state` as JSON values."""
        return checkpoint.serialize_estimate(state)

    def deserialize_state(self, document: dict[str, Any]) -> State:
        """Return the `Estimate` in a saved `document`."""
        return cast(State, checkpoint.deserialize_estimate(document, self.get_setup()))

    def compute_innovations(
        self, rows: Iterable[Row], control: Control = None, step_count: int | None = None
    ) -> Mapping[str, InnovationSeries]:
        """Return each sensor's innovations over a log, and leave the filter unchanged.

        Args:
            rows: As for `run`.
            control: As for `run`.
            step_count: Use only this many of the first times.
        """
        epochs = itertools.islice(self._read_epochs(rows, control), step_count)
        return replay_innovations(self, epochs)[0]

    def iterate_chunks(self, rows: Iterable[Row]) -> Iterator[Chunk]:
        """Step through `rows`, which are sorted by time, and yield several steps at a time.

        This is as fast as `run`, keeps nothing, and leaves the filter unchanged.
        """
        return self._compute_chunks(self._state, self._read_sorted_epochs(rows))

    def _read_sorted_epochs(self, rows: Iterable[Row]) -> Iterable[Epoch]:
        """Return the epochs of sorted `rows`, which are read only as they are needed."""
        return self._sensors.generate_epochs(rows)

    def _compute_chunks(self, state: State, epochs: Iterable[Epoch]) -> Iterator[Chunk]:
        """Yield the results of `_compute_states`, several steps at a time."""
        for chunk_epochs in itertools.batched(epochs, STEPS_PER_CHUNK, strict=False):
            estimates = list(self._compute_states(state, chunk_epochs))
            yield Chunk.from_estimates(state, estimates, chunk_epochs)
            state = estimates[-1]

    def _compute_last_state(self, epochs: Sequence[Epoch]) -> State:
        return cast(State, deque(self._compute_chunks(self._state, epochs), maxlen=1)[0].after)

    def _run_epochs(
        self, epochs: Sequence[Epoch], keep_beliefs: bool, history: History[State], report: ProgressCallback
    ) -> tuple[Track, State]:
        if type(self).collect_track is not SingleTargetFilter.collect_track:  # chunks would bypass it
            return super()._run_epochs(epochs, keep_beliefs, history, report)
        builder = TrackBuilder(self._state, self.motion, keep_beliefs, len(epochs))
        for chunk in self._compute_chunks(self._state, epochs):
            builder.add_chunk(chunk)
            history.add_steps(cast(State, chunk.before), chunk.epochs, chunk.first_index, len(chunk.times))
            report(builder.step_count, len(epochs))
        return builder.build_tracks()[0], cast(State, builder.latest)

    def _defer_innovations(self, start: State, read_epochs: EpochReader) -> DeferredInnovations:
        """Return the source of the innovations of a track from `start` through `read_epochs()`."""
        return DeferredInnovations(self._copy_at(start), read_epochs)

    def _attach_innovations(self, result: Track, start: State, read_epochs: EpochReader) -> Track:
        if not isinstance(result, Track):  # it is from a user's `collect_track`
            return result
        return result.with_innovations(self._defer_innovations(start, read_epochs))

    def _run_batches(self, logs: Sequence[Iterable[Row]], keep_beliefs: bool) -> Iterator[dict[int, Track]]:
        if type(self).collect_track is not SingleTargetFilter.collect_track:
            return
        clone, read_epochs = self._copy_at(self._state), partial(self._sensors.generate_epochs, sort=True)
        for indices, start, epochs in self._create_batches(logs):
            builder = TrackBuilder(start, self.motion, keep_beliefs, len(epochs))
            try:
                for chunk in self._compute_chunks(start, epochs):
                    builder.add_chunk(chunk)
            except FallbackError:  # the batch is past a size limit, which its logs alone may not be
                continue
            except ValueError:
                for index in indices:  # raises an error that names the invalid log
                    self._run_log(logs, index, False, None)
                raise
            sources = [DeferredInnovations(clone, partial(read_epochs, logs[index])) for index in indices]
            yield dict(zip(indices, builder.build_tracks(sources), strict=True))

    def _create_batches(
        self, logs: Sequence[Any], priors: Sequence[GaussianMixture] | None = None
    ) -> Iterator[tuple[list[int], State, Sequence[Epoch]]]:
        """Yield the indices, initial state and epochs of each group of `logs` that can be stepped together.

        Each log starts from its entry in `priors`, or else from the filter's belief.
        """
        return iter(())
