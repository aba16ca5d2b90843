"""The measurement model z = h(x) + noise: how it is resolved for one measurement, sampled and evaluated."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.frozen import Frozen
from gmtrack.data.measurement import Accuracy, Measurement, Noise, scale_noise
from gmtrack.mixture import GaussianMixture, as_noise
from gmtrack.models.base import JacobianCheck, Model
from gmtrack.models.functions import TIME, UserFunction, infer_dimension
from gmtrack.models.state import StateSpace

type NoiseOrFunction = Noise | Callable[..., Noise]
"""Noise, or a function that returns it for each measurement."""


class Association(NamedTuple):
    """How the detections of a scan are weighted against the hypothesis that the target was missed."""

    log_missed: float
    """log(1 − P_D P_G), for the probabilities of detection and of falling inside the gate."""
    log_detected: float
    """log(P_D / λ), for the clutter density λ."""
    squared_gate: float
    """The highest NIS at which a detection makes a hypothesis."""


class MeasurementModel(Model, Frozen):
    """The part of `Sensor` that involves no wrapper. Subclass `Sensor`, which documents the arguments."""

    association: Association | None = None
    """None if each measurement is known to come from the target. Otherwise a measurement is a scan."""
    needs: frozenset[str] = frozenset()
    """The names of the values that `at` must pass to the sensor's functions before it can measure."""
    _functions: tuple[UserFunction, ...] = ()
    """The user's functions that `at` has yet to resolve."""
    _data: Mapping[str, Any] = frozendict()
    """The measurement's context that `at` passed to them."""
    _mutation_hint = "pass the noise in Measurement(z, noise=R), or make a new sensor and a new filter"

    def __init__(self, noise: NoiseOrFunction, dim: int | None = None, angles: tuple[int, ...] = ()) -> None:
        if callable(noise):
            function = self._add_function(noise, "noise")
            noise, dim = 1.0, dim or infer_dimension("z", function)  # until `at`, only its dimension is used
        self.noise = as_noise(noise, dim)
        self.angles = validation.validate_indices(angles, "angles", self.noise.dim)
        self._jacobian_check = None if self._is_fixed else JacobianCheck()

    def _add_function(self, function: Any, label: str, takes_state: bool = False) -> UserFunction:
        """Register the user's `function` for the parameter `label`, so that `at` resolves it."""
        wrapped = UserFunction(function, label, takes_state)
        self._functions = (*self._functions, wrapped)
        self.needs |= wrapped.needs if takes_state else wrapped.needs | {TIME}  # only `at` calls the latter
        return wrapped

    def _apply_function(self, function: UserFunction) -> None:
        """Set the attribute that `function`, with its arguments bound, defines. `at` calls this on a copy."""
        self.noise = as_noise(function(), self.dim)

    @property
    def _repr_values(self) -> dict[str, Any]:
        return {function.label: function for function in self._functions}

    @property
    def dim(self) -> int:
        """m, the length of a measurement."""
        return self.noise._dim

    def measure(self, states: Floats) -> Floats:
        """Return the noiseless measurements (n, m) of `states` (n, d)."""
        raise NotImplementedError

    def evaluate(self, states: Floats) -> Floats:
        return self.measure(states)

    def check_state(self, dim: int, ndim: int | None) -> None:
        """Raise a ValueError if a state of `dim` coordinates and `ndim` positions cannot be measured."""

    def bound_to(self, state: StateSpace) -> Self:
        """Return the sensor for the layout `state`. One that reads named blocks calls `state.block` here."""
        self.check_state(state.dim, state.ndim)
        return self

    @property
    def overrides_at(self) -> bool:
        """Whether a user's subclass overrides `at`, which must then be called for every measurement."""
        return not type(self).at.__module__.startswith(f"{__package__}.")

    @property
    def moves(self) -> bool:
        """Whether `at` may return a different sensor at each time."""
        return bool(self.needs) or self.overrides_at

    def _encode_positions(self, positions: Floats) -> tuple[Self, Floats] | None:
        """Return the sensor at the first of `positions` (n, k) and its kernel parameters at each, or None."""
        return None

    def at(self, time: float, measurement: Measurement | None = None) -> Self:
        """Return the sensor resolved for `time`, with the noise, position and data of `measurement`."""
        if measurement is None:
            return self._resolve_functions(time, {}, None) if self.needs else self
        return self._resolve_functions(time, measurement.copy_context(), measurement.noise)

    def _resolve_functions(self, time: float, context: dict[str, Any], noise: Noise | None) -> Self:
        """Return the sensor with `time` and `context` passed to its functions, and with any `noise`."""
        unused = context and set(context).difference(*(function.names for function in self._functions))
        if unused and not self.overrides_at:
            raise ValueError(
                f"the measurement has {min(unused)!r}, but this {type(self).__name__} sensor has no "
                f"{min(unused)} to set, and no function that names it"
            )
        sensor = self
        if self.needs or (context and self._functions):
            sensor = self._copy_with(needs=frozenset(), _functions=(), _data=context)
            for function in self._functions:
                sensor._apply_function(function.bind_arguments({TIME: time} | context))
        return sensor if noise is None else sensor.with_noise(noise)

    def with_noise(self, noise: Noise) -> Self:
        """Return a copy with this `noise`. A log's accuracy scales the sensor's noise instead."""
        mixture = as_noise(noise, self.dim)
        if isinstance(noise, Accuracy):
            mixture = scale_noise(self.noise, noise.covariances)
        functions = tuple(function for function in self._functions if function.label != "noise")
        return self._copy_with(noise=mixture, _functions=functions)

    def _scale_noises(self, covariances: Floats) -> GaussianMixture:
        """Return the noise under each of a log's accuracies `covariances` (n, m, m), concatenated."""
        return scale_noise(self.noise, covariances)

    def with_total_noise(self, noise: GaussianMixture) -> Self:
        """Return a copy for one update, whose `noise` already includes any known bias."""
        return self._copy_with(noise=noise)

    def with_angles(self, rows: Iterable[int]) -> Self:
        """Return a copy that treats these `rows` of z as angles."""
        return self._copy_with(angles=validation.validate_indices(rows, "angles", self.dim))

    def with_association(self, log_missed: float, log_detected: float) -> Self:
        """Return a copy of a sensor of scans, whose `association` has `log_missed` and `log_detected`."""
        assert self.association is not None
        squared_gate = self.association.squared_gate
        return self._copy_with(association=Association(log_missed, log_detected, squared_gate))

    def _copy_with(self, **attributes: Any) -> Self:
        """Return a shallow copy with these `attributes`. It runs per row, and `copy.copy` is far slower."""
        clone = object.__new__(type(self))
        clone.__dict__.update(self.__dict__)
        for name, value in attributes.items():
            object.__setattr__(clone, name, value)
        return clone

    def read(self, z: ArrayLike) -> Floats:
        """Return a validated copy (m,) of the measurement `z`, in which NaN marks a missing row."""
        values = validation.validate_real_array(z, "z")
        m = self.noise._dim
        if values.shape != (m,):
            if values.size != m or max(values.shape, default=1) != m:
                raise ValueError(f"z must have shape ({m},), not {values.shape}")
            values = values.reshape(m)
        return values

    def sample(self, states: Floats, rng: np.random.Generator | int) -> Floats:
        """Return noisy measurements (n, m) of `states` (n, d), drawn with the generator or seed `rng`."""
        self._check_resolved()
        z = self.measure(states) + self.noise.sample(len(states), rng)
        return angle_math.wrap_angles(z, self.angles)

    def log_likelihood(self, states: Floats, z: ArrayLike) -> Floats:
        """Return log p(`z` | x) for each of `states` (n, d), shaped (n,)."""
        self._check_resolved()
        residuals = self.read(z) - self.measure(states)
        for row in self.angles:
            residuals[:, row] = angle_math.unwrap_near(residuals[:, row], self.noise.mean()[row])
        return self.noise.logpdf(residuals)

    def _check_resolved(self) -> None:
        """Raise a ValueError if `at` has yet to pass the sensor's functions their values."""
        if self.needs:
            raise ValueError(f"the sensor needs {min(self.needs)!r}: call at(time, measurement) first")
