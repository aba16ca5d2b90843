"""The base class of sensors, and the wrappers that its methods create.

Those wrappers are sensors themselves, which is why they share this module.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels.filtering.error_states import measure_with_errors
from gmtrack._utils.arrays import Floats
from gmtrack.data.measurement import Measurement, Noise
from gmtrack.mixture import GaussianMixture, create_unchecked_mixture
from gmtrack.models.base import ModelKernels
from gmtrack.models.state import StateSpace
from gmtrack.models.unknown import Unknown, Unknowns
from gmtrack.sensors.error_terms import ErrorTerms
from gmtrack.sensors.measurement_model import Association as Association
from gmtrack.sensors.measurement_model import MeasurementModel


class Sensor(MeasurementModel):
    """The base of sensors: z = measure(x) + noise. A subclass calls `__init__` and overrides `measure`.

    Args:
        noise: A covariance (m, m), its diagonal, one variance or a mixture; or a function that returns one.
            Like a sensor's other functions, that is passed what it names: `time`, the `dt` and `control` of
            the filter's step that ends then, and the data in the `Measurement`.
        dim: m, if it cannot be inferred from `noise`.
        angles: The rows of z that are angles.
    """

    rows: tuple[int, ...] = ()
    """For a sensor that `present` has restricted to some rows of z: their indices in the full measurement."""
    _selects_by_index = False
    """Whether the sensor reads the state by index, and so accepts one with error states appended."""

    def _bind_to_state(self, state: StateSpace) -> Sensor:
        """Return `bound_to(state)`, but with any error states of `state` hidden from the sensor."""
        base_state = state.without_unknowns()
        sensor = self.bound_to(base_state)
        accepts_state = base_state is state or (self._is_fixed and self._selects_by_index)
        return sensor if accepts_state else OnBaseState(sensor, base_state.dim)

    def _name_unknowns(self, name: str) -> tuple[Sensor, Unknowns]:
        """Return the sensor with each unnamed `Unknown` prefixed with its `name`, and its error states."""
        return self, {}

    @property
    def overrides_read(self) -> bool:
        """Whether a user's subclass overrides `read` or `present`, which must then see every measurement."""
        methods = type(self).read, type(self).present
        return not all(method.__module__.startswith(f"{__package__}.") for method in methods)

    def with_errors(
        self,
        bias: ArrayLike | Unknown | Sequence[Unknown] | None = None,
        scale: ArrayLike | Unknown | None = None,
        latency: float | Unknown | None = None,
    ) -> Sensor:
        """Return the sensor z = (1 + scale) h(x(t − latency)) + bias + noise.

        Each error is a number, or an `Unknown`, which the filter appends to the state and estimates.

        Args:
            bias: One value or sd for all rows of z, or one for each. Each row has a separate state.
                A list of `Unknown`s is their sum, and all but one of them need a name.
            scale: Likewise, but a single sd makes one state for all rows. An angle has no scale.
            latency: The age of a measurement at its timestamp. The state is propagated back by its velocity.

        Examples:
            >>> import gmtrack as gt
            >>> gps = gt.sensors.Position(1.0).with_errors(bias=gt.Unknown(2.0, tau=60.0))
            >>> prior = gt.GaussianMixture.gaussian(0, 1)
            >>> gt.GaussianSumFilter(prior, gt.motion.RandomWalk(1, 1), {"gps": gps}).motion.state_names
            ('x', 'gps_bias')
        """
        if self.association is not None:
            raise ValueError("call with_errors on a sensor of single measurements; wrap that in Cluttered")
        sensor = WithErrors(self, bias, scale, latency)
        return sensor if sensor.has_errors else self

    def present(self, z: Floats) -> tuple[Sensor, Floats] | None:
        """Return the sensor and `z` (m,), restricted to the rows that are not NaN; None if all are."""
        if math.isfinite(sum(z.tolist())):
            return self, z
        if np.isinf(z).any():
            raise ValueError(f"z must not be infinite, but is {z}")
        rows = np.flatnonzero(~np.isnan(z))
        return (_RowSubset(self, rows.tolist()), z[rows]) if len(rows) else None


class _RowSubset(Sensor):
    """The `rows` of another `sensor`."""

    def __init__(self, sensor: Sensor, rows: list[int]) -> None:
        angles = tuple(index for index, row in enumerate(rows) if row in sensor.angles)
        super().__init__(sensor.noise.marginal(rows), angles=angles)
        self._sensor = sensor
        self.rows = tuple(rows)
        self.inputs = sensor.inputs
        self._state_noise = sensor._state_noise
        self._jacobian_check = sensor._jacobian_check

    def measure(self, states: Floats) -> Floats:
        return self._sensor.measure(states)[:, self.rows]

    def jacobian(self, states: Floats) -> Floats | None:
        jacobians = self._sensor.jacobian(states)
        return None if jacobians is None else jacobians[:, self.rows]

    def matrix(self, dim: int) -> Floats | None:
        H = self._sensor.matrix(dim)
        return None if H is None else H[self.rows, :]


class Wrapper(Sensor):
    """A sensor that has the noise, the position and the needs of an inner `sensor`, and delegates to it."""

    sensor: Sensor

    def _set_sensor(self, sensor: Sensor) -> Self:
        """Make `sensor` the inner sensor, copy its attributes, and return the wrapper."""
        vars(self).update(
            sensor=sensor,
            noise=sensor.noise,
            angles=sensor.angles,
            inputs=sensor.inputs,
            needs=sensor.needs,
            _data=dict(sensor._data),
            _is_fixed=sensor._is_fixed and type(self)._is_fixed,
            _jacobian_check=sensor._jacobian_check,
            _state_noise=sensor._state_noise,
        )
        return self

    def _with_sensor(self, sensor: Sensor) -> Self:
        return self if sensor is self.sensor else self._copy_with()._set_sensor(sensor)

    def check_state(self, dim: int, ndim: int | None) -> None:
        self.sensor.check_state(dim, ndim)

    def _bind_to_state(self, state: StateSpace) -> Sensor:
        return self.bound_to(state)

    def _name_unknowns(self, name: str) -> tuple[Sensor, Unknowns]:
        sensor, unknowns = self.sensor._name_unknowns(name)
        return self._with_sensor(sensor), unknowns

    @property
    def moves(self) -> bool:
        return self.sensor.moves or self.overrides_at

    @property
    def overrides_at(self) -> bool:
        return self.sensor.overrides_at or super().overrides_at

    @property
    def overrides_read(self) -> bool:
        return self.sensor.overrides_read or super().overrides_read

    @property
    def position(self) -> Floats | None:
        """The inner sensor's position, if it has one."""
        return getattr(self.sensor, "position", None)

    def at(self, time: float, measurement: Measurement | None = None) -> Self:
        return self._with_sensor(self.sensor.at(time, measurement))

    def with_noise(self, noise: Noise) -> Self:
        return self._with_sensor(self.sensor.with_noise(noise))

    def _scale_noises(self, covariances: Floats) -> GaussianMixture:
        return self.sensor._scale_noises(covariances)

    def with_angles(self, rows: Iterable[int]) -> Self:
        return self._with_sensor(self.sensor.with_angles(rows))

    def read(self, z: ArrayLike) -> Floats:
        return self.sensor.read(z)


class OnBaseState(Wrapper):
    """A `sensor` that is passed only the first `base_dim` coordinates, and not the error states."""

    def __init__(self, sensor: Sensor, base_dim: int) -> None:
        self._base_dim = base_dim
        self.association = sensor.association
        self._set_sensor(sensor)

    def _set_sensor(self, sensor: Sensor) -> Self:
        super()._set_sensor(sensor)
        self.inputs = sensor.inputs or self._base_dim
        return self

    def bound_to(self, state: StateSpace) -> Self:
        base_state = state.without_unknowns()
        return type(self)(self.sensor.bound_to(base_state), base_state.dim)

    def measure(self, states: Floats) -> Floats:
        return self.sensor.measure(states[:, : self._base_dim])

    def jacobian(self, states: Floats) -> Floats | None:
        return self._pad_columns(self.sensor.jacobian(states[:, : self._base_dim]), states.shape[1])

    def matrix(self, dim: int) -> Floats | None:
        return self._pad_columns(self.sensor.matrix(self._base_dim), dim)

    def _pad_columns(self, H: Floats | None, dim: int) -> Floats | None:
        """Return the derivatives `H` (..., base_dim) with zeros for the error states, shaped (..., dim)."""
        return None if H is None else np.concatenate([H, np.zeros((*H.shape[:-1], dim - self._base_dim))], -1)


class WithErrors(Wrapper):
    """z = (1 + scale) h(x(t − latency)) + bias + noise, as `Sensor.with_errors` describes.

    A known bias is part of the mean of `noise`. The process noise within the latency is part of its
    covariance if the model is linear. Otherwise the Jacobian is taken by finite differences, and that process
    noise is added in each linearization.
    """

    def __init__(self, sensor: Sensor, bias: Any = None, scale: Any = None, latency: Any = None) -> None:
        self._terms = ErrorTerms.parse(bias, scale, latency, sensor.dim)
        if self._terms.latency.unknown and getattr(sensor, "_path", None):
            raise ValueError("an unknown latency needs a position with each measurement, not a path")
        self._terms.check_angles(sensor.angles)
        self._set_sensor(sensor)

    def _set_sensor(self, sensor: Sensor) -> Self:
        super()._set_sensor(sensor)
        Q = self._terms.process_noise
        H = None if Q is None or sensor.needs else self.matrix(self._terms.augmented_dim)
        self._latency_covariance = None if Q is None or H is None else H[:, : len(Q)] @ Q @ H[:, : len(Q)].T
        noise, state_noise = self._compute_total_noise(sensor.noise), Q if H is None else None
        vars(self).update(noise=noise, inputs=None, _jacobian_check=None, _state_noise=state_noise)
        return self

    def _compute_total_noise(self, noise: GaussianMixture) -> GaussianMixture:
        """Return the inner sensor's `noise`, plus the known bias and the latency's covariance."""
        bias, extra_covariance = self._terms.biases[0].known, self._latency_covariance
        if extra_covariance is None and not bias.any():
            return noise
        covariances = noise.covariances if extra_covariance is None else noise.covariances + extra_covariance
        return create_unchecked_mixture(noise.log_weights, noise.means + bias, covariances)

    def _scale_noises(self, covariances: Floats) -> GaussianMixture:
        return self._compute_total_noise(self.sensor._scale_noises(covariances))

    def with_errors(self, bias: Any = None, scale: Any = None, latency: Any = None) -> Sensor:
        raise ValueError("the sensor has errors already; pass them all in one call of with_errors")

    @property
    def _repr_values(self) -> dict[str, Any]:
        return self._terms.get_arguments()

    @property
    def has_errors(self) -> bool:
        """False if all errors are known to be zero."""
        return any(term.rows for term in (*self._terms.biases, self._terms.scale, self._terms.latency))

    @property
    def known_scale(self) -> Floats:
        """The known scale error (m,) of each row of z."""
        return self._terms.scale.known.copy()

    @property
    def latency_terms(self) -> tuple[float, int]:
        """For a bound sensor: the known latency, and the state index of an unknown one, or −1."""
        return self._terms.latency.known.item(), self._terms.latency_index

    def _name_unknowns(self, name: str) -> tuple[Sensor, Unknowns]:
        terms, unknowns = self._terms.name_unknowns(name)
        return self._copy_with(_terms=terms), unknowns

    def bound_to(self, state: StateSpace) -> Self:
        sensor = self.sensor.bound_to(state.without_unknowns())
        return self._copy_with(_terms=self._terms.bind_to_state(state))._set_sensor(sensor)

    def with_angles(self, rows: Iterable[int]) -> Self:
        clone = super().with_angles(rows)
        self._terms.check_angles(clone.angles)
        return clone

    def at(self, time: float, measurement: Measurement | None = None) -> Self:
        return super().at(time - self._terms.latency.known.item(), measurement)

    def measure(self, states: Floats) -> Floats:
        return self._terms.apply_errors(self.sensor.measure, states)

    def matrix(self, dim: int) -> Floats | None:
        H = self.sensor.matrix(self._terms.base_dim or dim)
        if H is None or self._terms.scale.unknown or self._terms.latency.unknown:
            return None
        return self._terms.apply_errors(lambda states: states @ H.T, np.eye(dim)).T

    def _get_kernels(self) -> ModelKernels | None:
        if (base := self.sensor._get_kernels()) is None or self._terms.parameters is None:
            return None
        (parameters,) = self._terms.encode_parameters(base, base.parameters[None])
        return ModelKernels(measure_with_errors, None, parameters)

    def _encode_positions(self, positions: Floats) -> tuple[Self, Floats] | None:
        encoded = self.sensor._encode_positions(positions)
        if not encoded or not (kernels := encoded[0]._get_kernels()):
            return None
        return self._with_sensor(encoded[0]), self._terms.encode_parameters(kernels, encoded[1])


def unwrap_sensor(sensor: Sensor) -> Sensor:
    """Return the innermost sensor of `sensor`, whose type gives z its meaning."""
    return unwrap_sensor(sensor.sensor) if isinstance(sensor, Wrapper) else sensor


def find_error_wrapper(sensor: Sensor) -> WithErrors | None:
    """Return the wrapper that holds the errors of `sensor`, which may be inside a `Cluttered`; or None."""
    if isinstance(sensor, WithErrors):
        return sensor
    return find_error_wrapper(sensor.sensor) if isinstance(sensor, Wrapper) else None
