"""A sensor's bias, scale error and latency, each known or estimated: their states and their encoding."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import expm

from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._jit.records import pack_record
from gmtrack._kernels.filtering import error_states
from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import normalize_name
from gmtrack.models.base import ModelKernels
from gmtrack.models.state import StateSpace
from gmtrack.models.unknown import Unknown, Unknowns, merge_unknowns

# Of the series for exp(−A τ), where it is infinite. They reach rounding error while the turn within τ is
# under a radian; each costs a product with A.
_MAX_TERM_COUNT = 16
# The update treats H w as white, but w is part of the prediction's error, and of the next measurements' too.
# This factor on Q compensates. Less is overconfident, and more gives a precise sensor too little weight.
_LATENCY_NOISE_INFLATION = 2.0


class ErrorTerm(NamedTuple):
    """One bias, scale error or latency, on each of m rows of z."""

    known: Floats
    """(m,), the known part."""
    unknown: Unknown | None = None
    is_shared: bool = False
    """Whether one error state serves all rows."""

    @classmethod
    def parse(cls, value: Any, m: int, label: str) -> Self:
        """Return the term for the argument `label` of `with_errors`, whose `value` covers `m` rows."""
        if _is_sum(value):
            raise ValueError(f"{label} must be numbers or one Unknown; only a bias may be a list of Unknowns")
        unknown = value if isinstance(value, Unknown) else None
        values = validation.validate_vector(unknown.sd if unknown else 0.0 if value is None else value, label)
        if len(values) not in (1, m):
            alternative = "" if m == 1 else f", or one for each of the {m} rows of z"
            raise ValueError(f"{label} must have one value{alternative}, not {len(values)}")
        if unknown:
            return cls(np.zeros(m), unknown, m == 1 or (label == "scale" and len(values) == 1))
        return cls(values * np.ones(m))

    def with_default_name(self, name: str) -> Self:
        if self.unknown is None or self.unknown.name:
            return self
        return self._replace(unknown=replace(self.unknown, name=name))

    def get_states(self) -> dict[int, tuple[str, Unknown]]:
        """Return the name and the process of the error state, for each row that has one."""
        if self.unknown is None:
            return {}
        name, tau = str(self.unknown.name), self.unknown.tau
        sds = enumerate((self.unknown.sd * np.ones(len(self.known))).tolist())
        return {row: (name if self.is_shared else f"{name}_{row}", Unknown(sd, tau)) for row, sd in sds if sd}

    def find_state_indices(self, indices_by_name: Mapping[str, int]) -> list[int]:
        """Return the index of each row's error state, or −1. `indices_by_name` has normalized names."""
        indices = [-1] * len(self.known)
        for row, (name, _) in self.get_states().items():
            if normalize_name(name) not in indices_by_name:
                raise ValueError(f"its {self.unknown} is not in the state; use it in a filter of one target")
            indices[row] = indices_by_name[normalize_name(name)]
        return indices

    @property
    def rows(self) -> set[int]:
        """The rows of z on which the error is not known to be zero."""
        return {*self.get_states(), *np.flatnonzero(self.known).tolist()}


def _is_sum(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Unknown) for item in value)


class ErrorTerms(NamedTuple):
    """All errors of one sensor. `bind_to_state` sets the fields that have defaults."""

    biases: list[ErrorTerm]
    """The bias is their sum. If there are several, none has a known part."""
    scale: ErrorTerm
    latency: ErrorTerm
    base_dim: int = 0
    augmented_dim: int = 0
    latency_index: int = -1
    process_noise: Floats | None = None
    """(d₀, d₀), within the latency."""
    parameters: Floats | None = None
    """Those of the `error_states` kernels, without the base model's pointer and parameters."""

    @classmethod
    def parse(cls, bias: Any, scale: Any, latency: Any, m: int) -> Self:
        """Return the terms for the `bias`, `scale` and `latency` of `with_errors`, on `m` rows of z."""
        if _is_sum(bias):
            if not all(isinstance(item, Unknown) for item in bias):
                raise ValueError(f"bias {bias} must list only Unknowns; put a known part in the noise's mean")
            if len({normalize_name(item.name or "") for item in bias}) < len(bias):
                raise ValueError(f"the Unknowns in bias {bias} need different names; only one may have none")
        biases = [ErrorTerm.parse(item, m, "bias") for item in (bias if _is_sum(bias) else [bias])]
        terms = cls(biases, ErrorTerm.parse(scale, m, "scale"), ErrorTerm.parse(latency, 1, "latency"))
        if terms.scale.known.min() <= -1.0:
            raise ValueError(f"scale is the relative error of z, and must be above −1, not {scale!r}")
        return terms

    def get_arguments(self) -> dict[str, Any]:
        """Return the arguments of `with_errors` that give these terms."""
        terms = (*self.biases, self.scale, self.latency)
        *biases, scale, latency = (term.unknown or (term.known if term.rows else None) for term in terms)
        return {"bias": biases if len(biases) > 1 else biases[0], "scale": scale, "latency": latency}

    def check_angles(self, angles: tuple[int, ...]) -> None:
        """Raise a ValueError if any of the rows `angles` has a scale error."""
        if rows := self.scale.rows.intersection(angles):
            raise ValueError(f"row {min(rows)} of z is an angle; pass a scale for each row, with zero there")

    def name_unknowns(self, sensor_name: str) -> tuple[Self, Unknowns]:
        """Return the terms with each unnamed `Unknown` named after `sensor_name`, and their error states."""
        biases = [term.with_default_name(f"{sensor_name}_bias") for term in self.biases]
        scale = self.scale.with_default_name(f"{sensor_name}_scale")
        latency = self.latency.with_default_name(f"{sensor_name}_latency")
        states = (dict([state]) for term in (*biases, scale, latency) for state in term.get_states().values())
        return self._replace(biases=biases, scale=scale, latency=latency), merge_unknowns(states)

    def bind_to_state(self, state: StateSpace) -> Self:
        """Return the terms for `state`, which must hold their error states."""
        base_state = state.without_unknowns()
        indices = {normalize_name(name): index for index, name in enumerate(state.unknowns, base_state.dim)}
        A = Q = None
        if self.latency.rows:
            latency = self.latency.unknown.sd if self.latency.unknown else self.latency.known
            A, Q = base_state.rates(), _compute_latency_noise(np.ravel(latency).item(), base_state)
        return self._replace(
            base_dim=base_state.dim,
            augmented_dim=state.dim,
            latency_index=self.latency.find_state_indices(indices)[0],
            process_noise=Q,
            parameters=self._pack_parameters(base_state.dim, indices, A),
        )

    def _pack_parameters(self, base_dim: int, indices: Mapping[str, int], A: Floats | None) -> Floats:
        """Return `parameters`, for error states at these `indices` by name, and a latency's ẋ = `A` x."""
        index_columns = [term.find_state_indices(indices) for term in (self.scale, *self.biases)]
        table = np.column_stack([self.scale.known, *index_columns])
        header = pack_record(
            error_states.SENSOR_HEADER,
            base_dim=base_dim,
            known_latency=self.latency.known[0],
            latency_index=self.latency.find_state_indices(indices)[0],
            term_count=0 if A is None else _MAX_TERM_COUNT if np.linalg.matrix_power(A, 3).any() else 2,
            bias_count=len(self.biases),
            matrix_offset=error_states.TABLE_OFFSET + table.size,
        )
        return np.concatenate([header, table, () if A is None else A], axis=None)

    def apply_errors(self, h: Callable[[Floats], Floats], states: Floats) -> Floats:
        """Return (1 + scale) `h`(x(t − latency)) + the unknown biases, for `states` (n, d), shaped (n, m)."""
        if states.ndim != 2 or states.shape[1] < self.augmented_dim:
            raise ValueError(f"states must have shape (n, {self.augmented_dim}), not {states.shape}")
        if (parameters := self.parameters) is None:
            if self.latency.rows or self.biases[0].unknown or self.scale.unknown:
                raise ValueError("these errors need a filter's state; use the sensor in the filter's sensors")
            parameters = self._pack_parameters(states.shape[1], {}, None)
        columns = np.array(states.T, np.float64, order="C")
        values = np.asarray(h(error_states.compute_delayed_states(parameters, columns).T), np.float64)
        if values.shape != (expected_shape := (len(states), len(self.scale.known))):
            raise ValueError(f"the model must return shape {expected_shape}, not {values.shape}")
        return error_states.apply_scale_and_bias(parameters, columns, np.array(values.T, order="C")).T

    def encode_parameters(self, base: ModelKernels, base_parameters: Floats) -> Floats:
        """Return the parameters of `measure_with_errors` for each row of the `base_parameters` of `base`.

        They hold a function pointer, and so must not be stored on a sensor, which may be pickled.
        """
        assert self.parameters is not None
        prefix = self.parameters.copy()
        header = prefix[: error_states.TABLE_OFFSET].view(error_states.SENSOR_HEADER)
        header["values_pointer"] = get_function_pointer(base.values, error_states.VALUES)
        return np.hstack([np.tile(prefix, (len(base_parameters), 1)), base_parameters])


def _compute_latency_noise(latency: float, state: StateSpace) -> Floats:
    """Return the inflated covariance (d, d) of the process noise within `latency`, in the noisiest mode.

    A measurement of latency τ sees x(t − τ) = F⁻¹ (x(t) − w), where w is the process noise over τ. As a
    function of x(t) with the Jacobian H, it therefore has the further error H w (Bar-Shalom, 2002, on
    out-of-sequence measurements). If `state` follows ẋ = A x + white noise of intensity G, w has covariance

        Q(τ) = ∫ exp(A s) G exp(A s)ᵀ ds,    from 0 to τ.
    """
    A = state.rates()
    kinematic_indices = np.flatnonzero(A.any(axis=0) | A.any(axis=1))
    block = np.ix_(kinematic_indices, kinematic_indices)
    latency_map = _compute_noise_map(A[block], latency)
    candidates = [np.zeros_like(A[block])]
    for dt, Q in state.step_noises():
        Q = np.pad(Q, (0, max(len(A) - len(Q), 0)))[block]  # a mode may lack some coordinates
        G = np.linalg.lstsq(_compute_noise_map(A[block], dt), Q.ravel())[0].reshape(Q.shape)
        eigenvalues, axes = np.linalg.eigh(G)  # noise that is defined for one step may fit no G exactly
        G = (axes * np.maximum(eigenvalues, 0.0)) @ axes.T
        candidates.append(np.sign(latency) * (latency_map @ G.ravel()).reshape(G.shape))
    noise = np.zeros_like(A)
    noise[block] = _LATENCY_NOISE_INFLATION * max(candidates, key=np.trace)
    return noise


def _compute_noise_map(A: Floats, dt: float) -> Floats:
    """Return the matrix (k², k²) that maps G to Q(`dt`) under `A` (k, k), both flattened (Van Loan, 1978)."""
    identity, size = np.eye(len(A)), A.size
    generator = np.eye(2 * size, k=size)
    generator[:size, :size] = np.kron(A, identity) + np.kron(identity, A)
    return np.asarray(expm(dt * generator)[:size, size:])
