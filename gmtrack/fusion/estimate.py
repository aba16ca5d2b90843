"""The state of a `FusionFilter`, and the track that it records."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gmtrack._kernels.fusion.correlations import LEVELS
from gmtrack._utils.arrays import Bools, Floats
from gmtrack.filtering import Estimate, Track
from gmtrack.fusion.health.accounts import Health
from gmtrack.fusion.weights.learned import Correlations
from gmtrack.fusion.weights.repeats import Latest
from gmtrack.mixture import GaussianMixture, MixtureBatch

_CORRELATION_LEVELS = np.append(LEVELS, 1.0)  # the last is for copies
_EMPTY = np.empty(0)


class FusionRecord(NamedTuple):
    """How the S `sensors` were weighted at one time."""

    sensors: tuple[str, ...]
    weights: Floats
    """(S,) each sensor's fraction of the pool; zero if it did not report or was excluded."""
    excluded: Bools
    """(S,) whether a measurement or belief of the sensor was excluded."""
    conflict: bool
    """Whether the data cannot identify the faulty sensors, so that the belief holds several hypotheses."""
    effective_sensors: float
    """The pool's total power: the number of independent sensors that these measurements are equivalent to."""
    fault_probabilities: Floats
    """(S,) the probability that each sensor is faulty."""

    @classmethod
    def empty(cls, sensors: tuple[str, ...]) -> FusionRecord:
        """Return the record of a time at which none of `sensors` was pooled."""
        count = len(sensors)
        return cls(sensors, np.zeros(count), np.zeros(count, np.bool_), False, 0.0, np.zeros(count))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FusionTrack(Track):
    """A track that also records how S sensors were fused at each of its T times."""

    sensors: tuple[str, ...]
    """The sensors' names, in the order of the columns."""
    weights: Floats
    """(T, S) each sensor's fraction of the pool; zero if it did not report or was excluded."""
    excluded: Bools
    """(T, S) whether a measurement or belief of the sensor was excluded."""
    conflict: Bools
    """(T,) whether the data cannot identify the faulty sensors, so the belief holds several hypotheses."""
    effective_sensors: Floats
    """(T,) the pool's total power: the equivalent number of independent sensors."""
    fault_probabilities: Floats
    """(T, S) the probability that each sensor is faulty."""
    _level_indices: NDArray[np.uint8]

    @property
    def correlations(self) -> Floats:
        """(T, S, S) the correlations of the sensors' errors, as learned up to each time. Copies have 1."""
        return _CORRELATION_LEVELS[self._level_indices]

    @property
    def final_correlations(self) -> Floats:
        """(S, S) the last of `correlations`."""
        final: Floats = _CORRELATION_LEVELS[self._level_indices[-1]]
        return final

    def _create_columns(self) -> dict[str, Any]:
        columns = super()._create_columns()
        sensors = list(enumerate(self.sensors))
        columns |= {f"weight_{name}": self.weights[:, i] for i, name in sensors}
        columns |= {f"excluded_{name}": self.excluded[:, i] for i, name in sensors}
        columns |= {"conflict": self.conflict, "effective_sensors": self.effective_sensors}
        columns |= {f"fault_probability_{name}": self.fault_probabilities[:, i] for i, name in sensors}
        for (i, first), (j, second) in itertools.combinations(sensors, 2):
            columns[f"correlation_{first}_{second}"] = _CORRELATION_LEVELS[self._level_indices[:, i, j]]
        return columns


class FusionMemory(NamedTuple):
    """What fusion carries from step to step besides the belief. The last four fields need feedback."""

    report_times: Floats
    """(2, S) the time of each sensor's latest report, and its typical interval between reports."""
    local_beliefs: tuple[MixtureBatch, ...] = ()
    """Each sensor's belief, without feedback."""
    map_belief: MixtureBatch | None = None
    """The belief under the MAP fault hypothesis, if the filter's belief also holds alternatives."""
    fault_hypotheses: Health | None = None
    latest_measurements: Latest | None = None
    correlations: Correlations | None = None


@dataclass(repr=False, eq=False, slots=True, kw_only=True)
class FusionEstimate(Estimate):
    """The state of a `FusionFilter`. It adds these keyword fields to those of `Estimate`.

    Attributes:
        fusion: How the sensors were weighted at this time.
        memory: What the next step needs besides the belief.
    """

    fusion: FusionRecord
    memory: FusionMemory

    @property
    def local_beliefs(self) -> tuple[GaussianMixture, ...]:
        """Each sensor's belief under fusion without feedback; otherwise empty."""
        return tuple(batch[0] for batch in self.memory.local_beliefs)

    @property
    def correlations(self) -> Floats:
        """(S, S) the correlations of the sensors' errors, as learned so far. Exact copies have 1."""
        return _CORRELATION_LEVELS[self._get_level_indices()]

    def without_posteriors(self) -> FusionEstimate:
        """Return a copy without the correlations' posteriors, which are large and only a next step needs."""
        correlations = self.memory.correlations
        memory = self.memory._replace(correlations=correlations and correlations._replace(chances=_EMPTY))
        return replace(self, memory=memory)

    def _get_level_indices(self) -> NDArray[np.uint8]:
        """Return (S, S) each pair's index in `_CORRELATION_LEVELS`. A copy has the row of its original."""
        count = len(self.fusion.sensors)
        learned, latest = self.memory.correlations, self.memory.latest_measurements
        medians = np.zeros((count, count), np.uint8) if learned is None else learned.medians
        indices = np.maximum(medians, medians.T)
        indices.flat[:: count + 1] = len(LEVELS)
        if latest is None or len(set(latest.origins)) == count:
            return indices
        return indices.take(latest.origins, axis=0).take(latest.origins, axis=1)

    def get_track_entries(self) -> dict[str, Any]:
        """Return this time's entry in each array that `FusionTrack` adds, by field name."""
        entries = self.fusion._asdict()
        del entries["sensors"]
        return entries | {"_level_indices": self._get_level_indices()}

    def create_track(self, **fields: Any) -> FusionTrack:
        """Return a `FusionTrack` with these `fields`."""
        return FusionTrack(sensors=self.fusion.sensors, **fields)
