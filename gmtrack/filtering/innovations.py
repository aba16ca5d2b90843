"""Each sensor's innovations over a log, which are computed by filtering it again.

A measurement is compared with the prediction from earlier times, and from its own sensor's other measurements
at that time. Other sensors' measurements at that time are left out, so the sensors' order has no effect.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self

import numpy as np
lazy from scipy.special import ndtr, ndtri

from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Bools, Floats
from gmtrack.filtering.epochs import Epoch, check_next_time
from gmtrack.inference import SensorMeasurement, Stepper, create_step_statistics, predict
from gmtrack.mixture import MixtureBatch

type EpochReader = Callable[[], Iterable[Epoch]]
"""Returns the sorted epochs of one log, each time that it is called."""


@dataclass(frozen=True, repr=False, eq=False)
class InnovationSeries:
    """One sensor's innovations for n measurements of m rows. A row that is missing from z is NaN.

    `np.asarray(series)` gives `values`.

    Attributes:
        times: (n,).
        values: (n, m) z minus its predicted mean. Angles are wrapped.
        covariances: (n, m, m) of the predicted z.
        scores: (n, m) Φ⁻¹(F(z)), where F is the predicted distribution of that row (Rosenblatt, 1952). They
            are standard normal under a correct model. For one Gaussian, a score is the value over its sd.
    """

    times: Floats
    values: Floats
    covariances: Floats
    scores: Floats

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: slice | Bools) -> InnovationSeries:
        return InnovationSeries(
            self.times[index], self.values[index], self.covariances[index], self.scores[index]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<InnovationSeries: {len(self)} measurements of dimension {self.values.shape[1]}>"


def replay_innovations(
    tracker: Any, epochs: Iterable[Epoch], node: str | None = None
) -> tuple[dict[str, InnovationSeries], dict[float, float]]:
    """Filter `epochs`, and compute the innovations of the sensors that are not in clutter.

    Args:
        tracker: A `Filter` in its state before `epochs`. It is left unchanged.
        epochs: Sorted by time.
        node: In a network, the node whose belief and sensor are used.

    Returns:
        The innovations by sensor name, and the cumulative log-likelihood by time.
    """
    stepper: Stepper = tracker.stepper.with_observer()
    dims = {
        name: sensor.dim
        for name, sensor in tracker.sensors.items()
        if sensor.association is None and node in (None, name)
    }

    def get_estimate(state: Any) -> Any:
        return state if node is None else state.nodes[node]

    rows: dict[str, list[Floats]] = defaultdict(list)
    log_likelihoods = {}
    state = tracker.estimate
    unused_statistics = create_step_statistics()
    for unresolved in epochs:
        check_next_time(state.time, unresolved.time)
        time, measurements, control = epoch = tracker._sensors.resolve_deferred(state.time, unresolved)
        motion_steps = stepper.get_motion_steps(state.time, time, control)
        prediction = stepper.predict(get_estimate(state).beliefs, motion_steps, time)
        for name, group in itertools.groupby(measurements, attrgetter("name")):
            beliefs, previous = prediction, None
            for measurement in group if name in dims else ():
                if previous:
                    beliefs = stepper.condition(beliefs, previous.sensor, previous.z, unused_statistics)
                    beliefs = stepper.reduce_oversized(beliefs)
                rows[name].append(_compute_innovation(stepper, beliefs, measurement, time, dims[name]))
                previous = measurement
        state = tracker.compute_next_state(state, epoch)
        log_likelihoods[time] = get_estimate(state).log_likelihood
    tables = {name: np.reshape(rows[name], (-1, 3 + m, m)) for name, m in dims.items()}
    innovations = {
        name: InnovationSeries(table[:, 0, 0], table[:, 1], table[:, 3:], table[:, 2])
        for name, table in tables.items()
    }
    return innovations, log_likelihoods


def _compute_innovation(
    stepper: Stepper, beliefs: MixtureBatch, measurement: SensorMeasurement, time: float, m: int
) -> Floats:
    """Return an array (3 + m, m) whose rows are the `time`, the value, the scores and the covariance."""
    _, sensor, z, _ = measurement
    predicted = predict(stepper.linearize(beliefs, sensor, z), sensor.noise)[0]
    residuals = angle_math.wrap_angles(z - predicted.means, sensor.angles)
    covariances = predicted.covariances
    sds = np.sqrt(np.maximum(covariances.diagonal(axis1=1, axis2=2), 1e-300))
    weights = predicted.weights / predicted.weights.sum()
    value = weights @ residuals
    offsets = residuals - value
    rows = np.array(sensor.rows or range(m))
    table = np.full((3 + m, m), np.nan)
    table[0] = time
    table[1, rows] = value
    # The smaller tail keeps a far measurement's score from rounding to infinity.
    below, above = weights @ ndtr(residuals / sds), weights @ ndtr(-residuals / sds)
    table[2, rows] = np.copysign(ndtri(np.minimum(below, above)), below - above)
    table[3 + rows[:, None], rows] = np.tensordot(weights, covariances, 1) + (offsets.T * weights) @ offsets
    return table


@dataclass(eq=False, slots=True)
class DeferredInnovations:
    """The arguments of `replay_innovations` for one track, with `read_epochs` in place of the epochs.

    It pickles as None, since a user's models need not be picklable.
    """

    tracker: Any
    read_epochs: EpochReader
    node: str | None = None
    _result: tuple[dict[str, InnovationSeries], dict[float, float]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def compute(self, times: Floats, log_likelihoods: Floats) -> Mapping[str, InnovationSeries]:
        """Return the innovations at a track's `times`, whose `log_likelihoods` the replay must reproduce."""
        if self._result is None:
            self._result = replay_innovations(self.tracker, self.read_epochs(), self.node)
        innovations, replayed = self._result
        actual = np.array([replayed.get(time, np.nan) for time in times.tolist()])
        if (differs := ~np.isclose(actual, log_likelihoods, rtol=1e-9)).any():
            raise ValueError(
                f"cannot compute the innovations: the log-likelihood at time {times[differs][0]:.15g} "
                "differs from the track's, so a model's function or the log has changed since the run"
            )
        return select_innovations(innovations, times)


def select_innovations(
    innovations: Mapping[str, InnovationSeries], times: Floats
) -> Mapping[str, InnovationSeries]:
    """Return each sensor's `innovations` at `times`."""
    return {name: series[np.isin(series.times, times)] for name, series in innovations.items()}
