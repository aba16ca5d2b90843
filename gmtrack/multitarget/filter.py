"""The multi-target filter."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels.multitarget.mixing import MIN_MASS
from gmtrack._utils import validation
from gmtrack._utils.arrays import Bools
from gmtrack._utils.naming import resolve_choice
from gmtrack.filtering import Epoch, Filter
from gmtrack.filtering.epochs import validate_time
from gmtrack.inference import SensorMeasurement, Unscented
from gmtrack.mixture import GaussianMixture, Intensity, MixtureBatch, require_mixture
from gmtrack.models.state import get_state_names
from gmtrack.motion import Motion
from gmtrack.multitarget import births, methods, serialization
from gmtrack.multitarget.births import FromDetections
from gmtrack.multitarget.branching import create_branches, sort_scan
from gmtrack.multitarget.estimate import TargetsEstimate
from gmtrack.multitarget.fields_of_view import check_inside_view, is_inside_view, validate_views
from gmtrack.multitarget.pmb_state import PMBState
from gmtrack.multitarget.pmbm import PMBM
from gmtrack.multitarget.targets import Targets, TargetTracks
from gmtrack.reducers import CTD, Reducer
from gmtrack.sensors import Sensor

METHODS: Mapping[str, methods.Update] = {
    "pmb": methods.update_variational_pmb,
    "pmbm": PMBM(),
    "phd": methods.update_phd,
    "jpda": methods.update_jpda,
    "gnn": methods.update_gnn,
}
"""The update function of each `method`."""

_BY_METHOD = sentinel("_BY_METHOD")


def get_default_order(method: str, birth: Intensity | FromDetections | None, motion: Motion) -> int:
    """Return the default number of components for each target under `method`.

    It is enough to keep apart the modes of `motion`, and the speeds of the default prior if `birth` has that.
    """
    has_tail = birth is None or (isinstance(birth, FromDetections) and birth.sd is None)
    birth_order = len(motion.mode_probabilities) * (len(births.SPEED_SCALES) if has_tail else 1)
    return max(4 if method in ("pmb", "pmbm") else 1, birth_order)


class MultiTargetFilter(Filter[TargetsEstimate, Targets, TargetTracks]):
    """Tracks an unknown number of independent targets, each of which makes at most one detection in a scan.

    Args:
        motion: The motion model of each target.
        sensors: `Cluttered` sensors by name. An empty scan means that nothing was detected, while an omitted
            scan carries no information.
        birth: The `Intensity` of the targets that appear in one unit of time, which may have a weight of
            zero. Or `FromDetections`, which is the default, to start tracks from unexplained detections.
        survival: The probability that a target survives one unit of time.
        initial: The intensity of the targets that exist at `time`, but are not yet detected.
        reducer: For each target's mixture. By default it is `CTD(4)`, and one Gaussian for each mode under
            "phd", "jpda" and "gnn". Under the default `birth`, every method keeps four for each mode.
        method: "pmb", the variational Poisson multi-Bernoulli filter; "pmbm", or a `PMBM` with other
            settings; "phd"; or one of the baselines "jpda" and "gnn".
        time: Of the initial state, in the unit of the motion model.
        targets: The beliefs about targets that are certain to exist at `time`. Their labels are 1, 2, ...
        fields_of_view: By sensor name, a pair (low, high) for each coordinate of z. A target is detected only
            if its z falls inside, so a miss outside does not lower its existence probability.
        threshold: A target is reported while its existence probability is above this. Just below 0.5, it
            bridges two consecutive misses at a detection probability of 0.9.
        prune: A possible target or a PMBM hypothesis is dropped once its probability falls to this. So is a
            component whose weight falls to `min(100 * prune, 0.01)` times its target's largest. A lower value
            loses fewer improbable targets, and takes longer.
        linearization: As for `GaussianSumFilter`.
        split: As for `GaussianSumFilter`.
        window: How many steps back a late scan may fall.

    Examples:
        >>> import gmtrack as gt
        >>> sensor = gt.sensors.Cluttered(gt.sensors.Position(0.01), 0.9, clutter_density=0.01)
        >>> f = MultiTargetFilter(gt.motion.RandomWalk(1, q=0.01), {"sensor": sensor})
        >>> for time, scan in enumerate([[0.0, 5.0], [0.0, 5.0, 9.0], [0.0, 5.0]]):
        ...     targets = f.step(time, {"sensor": scan})
        >>> targets.labels, targets.means.round(3).ravel()
        (array([1, 2]), array([0., 5.]))
    """

    def __init__(
        self,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        birth: Intensity | FromDetections | None = None,
        survival: float = 0.99,
        initial: Intensity | None = None,
        reducer: Reducer | _BY_METHOD | None = _BY_METHOD,
        method: str | PMBM = "pmb",
        time: float = 0.0,
        *,
        targets: Sequence[GaussianMixture] = (),
        fields_of_view: Mapping[str, ArrayLike] | None = None,
        threshold: float = 0.45,
        prune: float = 1e-5,
        linearization: str | Unscented = "extended",
        split: bool = True,
        window: int = 100,
    ) -> None:
        if isinstance(targets, GaussianMixture) or not isinstance(targets, Iterable):
            raise ValueError(f"targets must be a list of mixtures, got {type(targets).__name__}")
        targets = list(targets)
        angles = [index for prior in (birth, initial, *targets) for index in getattr(prior, "angles", ())]
        self._method = "pmbm" if isinstance(method, PMBM) else resolve_choice("method", method, METHODS)
        if reducer is _BY_METHOD:  # `Filter` rejects an invalid motion
            reducer = CTD(get_default_order(self._method, birth, motion) if isinstance(motion, Motion) else 1)
        super().__init__(motion, sensors, reducer, time, linearization, split, window, angles)
        if self.motion.dim != motion.dim:
            raise ValueError(
                f"the sensors' unknown errors {list(self.motion.unknowns)} are shared by all targets, "
                "so they cannot be estimated here"
            )
        self._check_sensors()
        self._update = method if isinstance(method, PMBM) else METHODS[self._method]
        self._survival = validation.validate_number(survival, "survival", 1e-300, 1.0)
        self._threshold = validation.validate_number(threshold, "threshold", 0.0, 1.0)
        self._prune = validation.validate_number(prune, "prune", 0.0, 1.0)
        if not self._prune <= self._threshold < 1.0:
            raise ValueError(f"threshold must be below 1 and at least prune={prune!r}, got {threshold!r}")
        self._views = validate_views(fields_of_view, self._sensors.by_name)
        self._initiator = None
        if birth is None or isinstance(birth, FromDetections):
            self._initiator = self._create_initiator(birth or FromDetections())
            birth = None
        self._birth_sites = births.split_intensity(birth, "birth", motion, self._angles)
        self._prior = self._create_prior(initial, targets)

    def _check_sensors(self) -> None:
        """Raise a ValueError unless every sensor is in clutter and can miss a target."""
        for name, sensor in self._sensors.by_name.items():
            if sensor.association is None:
                raise ValueError(
                    f"sensor {name!r} must be Cluttered(sensor, detection_probability, clutter_density), "
                    "since it is not known which target a detection is from"
                )
            if sensor.association.log_missed == -math.inf:
                raise ValueError(f"sensor {name!r} can never miss; set detection_probability or gate below 1")

    def _create_initiator(self, birth: FromDetections) -> births.Initiator:
        """Return the initiator for `birth`. Its priors are computed now, so that errors are raised early."""
        initiator = births.Initiator(birth, self.motion, self._angles, self._survival, self.stepper.order)
        index_sets = [births.get_observed_indices(sensor, self.motion) for sensor in self.sensors.values()]
        if not any(index_sets):
            raise ValueError(
                f"none of the sensors {list(self.sensors)} locates a target with one detection, "
                "so birth must be an Intensity"
            )
        for observed in filter(None, index_sets):
            initiator.get_prior(observed, self._initial_time)
        return initiator

    def _create_prior(self, initial: Intensity | None, targets: list[GaussianMixture]) -> PMBState:
        """Return the state of the empty birth sites, the undetected `initial`, and the certain `targets`."""
        sites = self._birth_sites[0]
        undetected, weights = births.split_intensity(initial, "initial", self.motion, self._angles)
        mixtures = [require_mixture(target, "each of targets", self.motion.dim) for target in targets]
        batch = MixtureBatch.concatenate([sites, undetected, *map(self._convert_prior, mixtures)])
        undetected_count = len(sites) + len(undetected)
        masses = np.concatenate([np.full(len(sites), MIN_MASS), weights, np.ones(len(targets))])
        table = None
        if isinstance(self._update, PMBM):
            table = self._update.create_initial_table(len(batch), undetected_count)
        return PMBState(batch, masses, np.zeros(len(batch), np.int64), len(sites), undetected_count, table)

    def create_initial_state(self) -> TargetsEstimate:
        """Return the state with the `initial` intensity and the certain `targets`."""
        return TargetsEstimate(self._initial_time, self._prior, 0.0, 0, self._threshold)

    def compute_next_state(self, before: TargetsEstimate, epoch: Epoch) -> TargetsEstimate:
        """Return the state after the motion, deaths, births and scans from `before` through `epoch`."""
        state, log_likelihood = before.pmb_state, before.log_likelihood
        if epoch.time > before.time:
            motion_steps = self.stepper.get_motion_steps(before.time, epoch.time, epoch.control)
            if len(state.masses):
                state = state.with_batch(self.stepper.predict(state.batch, motion_steps, epoch.time))
            state = state.apply_birth_death(self._survival, epoch.time - before.time, *self._birth_sites)

        def update(batch: MixtureBatch, measurement: SensorMeasurement) -> MixtureBatch:
            nonlocal state, log_likelihood
            state, log_ratio = self._apply_scan(state.with_batch(batch), measurement, epoch.time)
            log_likelihood += log_ratio
            return self._align_angles(state.batch)

        batch = self._align_angles(state.batch)
        batch = self.stepper.step(batch, (), epoch.measurements, epoch.time, None, update)
        state = state.with_batch(batch)
        return TargetsEstimate(epoch.time, state, log_likelihood, before.labels_used, self._threshold)

    def _align_angles(self, batch: MixtureBatch) -> MixtureBatch:
        return batch.align_angles(self._angles) if self._angles and batch.component_count else batch

    def _apply_scan(
        self, prior: PMBState, measurement: SensorMeasurement, time: float
    ) -> tuple[PMBState, float]:
        """Return the posterior of `prior` given the scan in `measurement`, and its log-likelihood ratio."""
        sensor, z = measurement.sensor, measurement.z
        scan = sort_scan(sensor, z)
        if (view := self._views.get(measurement.name)) is not None:
            check_inside_view(z, view, sensor.angles)
        birth_components = None
        if self._initiator is not None:
            birth_components = self._initiator.create_birth_components(sensor, scan[0], time)
        branches = create_branches(prior, self.stepper, sensor, scan, view, birth_components)
        return self._update(prior, branches, self._prune)

    @property
    def targets(self) -> Targets:
        """The targets that are reported at `time`."""
        return self._state.targets

    @property
    def intensity(self) -> Intensity:
        """The density of the expected number of targets at `time`, undetected and tentative included."""
        return self._state.intensity

    def sees(self, states: ArrayLike) -> Bools:
        """Return (n,) whether each of `states` (n, d) is in the field of view of any sensor at `time`."""
        points = validation.validate_finite_array(states, "states")
        if points.shape[1:] != (self.motion.dim,):
            raise ValueError(f"states must have shape (n, {self.motion.dim}), got {points.shape}")
        is_visible = np.full(len(points), len(self._views) < len(self._sensors.by_name))
        for name, view in self._views.items():
            sensor = self._sensors.resolve_sensor(self.time, name)
            is_visible |= is_inside_view(sensor.measure(points) + sensor.noise.mean(), view, sensor.angles)
        return is_visible

    def collect_track(self, states: Iterable[TargetsEstimate], keep_beliefs: bool = True) -> TargetTracks:
        """Return the reported targets of `states`. Without `keep_beliefs`, it holds only their moments."""
        steps = ((state.targets, state.log_likelihood) for state in states)
        return TargetTracks.collect(steps, get_state_names(self.motion), keep_beliefs)

    def serialize_state(self, state: TargetsEstimate) -> dict[str, Any]:
        """Return `state` as JSON values, with every possible target."""
        entries = {
            "time": state.time,
            "log_likelihood": state.log_likelihood,
            "labels_used": state.labels_used,
        }
        return entries | serialization.serialize_pmb_state(state.pmb_state)

    def deserialize_state(self, document: dict[str, Any]) -> TargetsEstimate:
        """Return the validated state in a saved `document`."""
        pmb_state = serialization.deserialize_pmb_state(document, self.get_setup(), self._prior)
        log_likelihood = validation.validate_number(document["log_likelihood"], "log_likelihood")
        time = validate_time(document["time"])
        return TargetsEstimate(time, pmb_state, log_likelihood, document["labels_used"], self._threshold)

    def get_setup(self) -> dict[str, Any]:
        """Return the values that must match between `save` and `restore`, which include the method."""
        depth = self._update.depth if isinstance(self._update, PMBM) else None
        setup = {"method": self._method, "depth": depth, "birth sites": self._prior.site_count}
        return super().get_setup() | setup
