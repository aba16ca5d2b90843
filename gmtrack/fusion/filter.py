"""A filter that pools its sensors' posteriors, where the Bayes filter multiplies their likelihoods."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.progress import Progress, open_progress
from gmtrack.data.series import Row
from gmtrack.filtering import Estimate, SingleTargetFilter, Track
from gmtrack.filtering.epochs import Control, Epoch
from gmtrack.filtering.smoother import check_same_rows, select_smoothing_start
from gmtrack.fusion.beliefs import DEFAULT_TAIL
from gmtrack.fusion.estimate import FusionEstimate, FusionRecord
from gmtrack.fusion.feedback import FeedbackFusion
from gmtrack.fusion.policy import Policy, Weights
from gmtrack.fusion.serialization import deserialize_memory, serialize_memory
from gmtrack.fusion.smoothing import smooth_estimates
from gmtrack.fusion.track_to_track import TrackToTrackFusion
from gmtrack.fusion.weights.learned import MEMORY
from gmtrack.inference import DEFAULT_REDUCER, Unscented
from gmtrack.mixture import GaussianMixture
from gmtrack.motion import Motion
from gmtrack.reducers import Reducer
from gmtrack.sensors import Sensor


class FusionFilter(SingleTargetFilter[FusionEstimate]):
    """Gaussian-sum filtering for sensors whose errors may be correlated, or that may be faulty.

    The belief is prediction × Π Lᵢ^wᵢ over the healthy sensors. The powers wᵢ follow from the learned
    correlations: independent sensors get 1, as in the Bayes filter, and n copies get 1/n each. Faults are
    hypotheses whose probabilities follow Bayes' rule. To compare candidate models of one sensor, give each a
    name and pass them all the same z.

    `log_likelihood` sums log p(z | prediction) over all measurements, each taken alone, and `nis` averages
    over them likewise. Both count excluded measurements, so excluding one improves neither. `run` and
    `smooth` return a `FusionTrack`.

    Arguments that are not listed here are as for `GaussianSumFilter`.

    Args:
        weights: As for `fuse`. Fixed weights and known errors are in the order of `sensors`, or by name.
        pool: As for `fuse`.
        feedback: Whether the pool is every sensor's next prior. Otherwise each sensor has a separate filter,
            and must be able to track the target alone.
        alpha: As for `fuse`.
        tail: A single measurement or difference with a tail probability below about this is a disagreement.
            A lower value lowers the prior probability of a fault, and 0 trusts every sensor.
        memory: The mean lifetime of a correlation, in measurements; by default 1,000. With 0, Uchida's rule
            weights each time alone. It needs the default `weights`, `pool` and `feedback`.
    """

    supports_bounds = True

    def __init__(
        self,
        prior: GaussianMixture,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        reducer: Reducer | None = DEFAULT_REDUCER,
        weights: Weights = "symmetric-kl",
        pool: str = "exponential",
        feedback: bool = True,
        time: float = 0.0,
        linearization: str | Unscented = "extended",
        split: bool = True,
        window: int = 100,
        *,
        alpha: float = 0.5,
        tail: float = DEFAULT_TAIL,
        memory: float | None = None,
    ) -> None:
        super().__init__(prior, motion, sensors, reducer, time, linearization, split, window)
        if not sensors:
            raise ValueError(f"sensors must hold at least one sensor, got {sensors!r}")
        if not isinstance(feedback, bool | np.bool_):
            raise ValueError(f"feedback must be True or False, got {feedback!r}")
        names = tuple(sensors)
        policy = Policy(names, weights, pool, alpha, tail)
        can_learn = feedback and policy.pool_name == "exponential" and policy.rule_name == "symmetric-kl"
        memory = _resolve_memory(memory, can_learn)
        self._scheme = (
            FeedbackFusion(self.sensors, self.motion, policy, memory)
            if feedback
            else TrackToTrackFusion(names, policy)
        )
        self._ignored_names = {names[index] for index in policy.ignored_indices}
        self._prior = self._extend_estimate(self._prior)

    @property
    def correlations(self) -> Floats:
        """(S, S) the correlations of the sensors' errors, as learned so far. Exact copies have 1."""
        return self._state.correlations

    def _extend_estimate(self, estimate: Estimate) -> FusionEstimate:
        """Return `estimate` with an empty record and the initial memory."""
        time, beliefs = estimate.time, estimate.beliefs
        record, memory = FusionRecord.empty(tuple(self.sensors)), self._scheme.create_initial_memory(beliefs)
        return FusionEstimate(time, beliefs, estimate.statistics, fusion=record, memory=memory)

    def compute_next_state(self, before: FusionEstimate, epoch: Epoch) -> FusionEstimate:
        """Return the fused estimate that follows `before` after `epoch`."""
        return self._scheme.compute_next_state(self.stepper, before, self._drop_ignored(epoch))

    def _drop_ignored(self, epoch: Epoch) -> Epoch:
        """Return `epoch` without the measurements of sensors whose fixed weight is zero."""
        if not self._ignored_names:
            return epoch
        retained = [entry for entry in epoch.measurements if entry.name not in self._ignored_names]
        return epoch._replace(measurements=retained)

    def smooth(self, rows: Iterable[Row], control: Control = None, *, progress: Progress = False) -> Track:
        """Return the belief at each time of `rows` given all of them, and leave the filter unchanged.

        A faulty sensor is excluded from the estimated onset of its fault. It needs `feedback`.

        Args:
            rows: As for `GaussianSumFilter.smooth`.
            control: As for `run`.
            progress: As for `run`. Each step counts twice, once in each direction.

        Returns:
            A `FusionTrack`.
        """
        if not isinstance(self._scheme, FeedbackFusion):
            raise ValueError(
                "smoothing needs feedback, but feedback=False; smooth each sensor's rows with a "
                "GaussianSumFilter, and fuse the results"
            )
        all_epochs = self._read_epochs(rows, control)
        start = select_smoothing_start(self._initial_state, self._state, all_epochs)
        epochs = list(map(self._drop_ignored, all_epochs))
        times = [epoch.time for epoch in epochs]
        if self._sensors.deferred_names:
            epochs = list(map(self._sensors.resolve_deferred, [start.time, *times], epochs, strict=False))
        with open_progress(progress, "smooth", "step") as report:
            states = self._compute_states(start, epochs, report, 2 * len(epochs))
            filtered = [estimate.without_posteriors() for estimate in states]
            check_same_rows(self._state, times, [estimate.log_likelihood for estimate in filtered])
            track = self.collect_track(smooth_estimates(self._scheme, self.stepper, start, epochs, filtered))
            report(2 * len(epochs), 2 * len(epochs))
        return self._attach_innovations(track, start, all_epochs.__iter__)

    def serialize_state(self, state: FusionEstimate) -> dict[str, Any]:
        """Return `state` as JSON values, with its fault hypotheses and learned correlations."""
        return super().serialize_state(state) | serialize_memory(state.memory)

    def deserialize_state(self, document: dict[str, Any]) -> FusionEstimate:
        """Return the validated state in a saved `document`."""
        state = self._extend_estimate(super().deserialize_state(document))
        sensor_dims = [sensor.dim for sensor in self.sensors.values()]
        state.memory = deserialize_memory(document, state.memory, self.get_setup(), sensor_dims)
        return state

    def get_setup(self) -> dict[str, Any]:
        """Return the values that must match between `save` and `restore`, which include `feedback`."""
        return super().get_setup() | {"feedback": isinstance(self._scheme, FeedbackFusion)}


def _resolve_memory(memory: float | None, can_learn: bool) -> float:
    """Return the validated `memory`. None means the default if the filter `can_learn`, and otherwise 0."""
    if memory is None:
        return MEMORY if can_learn else 0.0
    memory = validation.validate_number(memory, "memory", 0.0)
    if 0.0 < memory < 1.0:
        raise ValueError(f"memory counts measurements, and must be 0 or at least 1, got {memory}")
    if memory and not can_learn:
        raise ValueError(
            'memory needs weights="symmetric-kl", pool="exponential" and feedback, since other rules weight '
            f"each time alone; got memory={memory:g}"
        )
    return memory
