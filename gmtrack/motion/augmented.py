"""Motions with appended coordinates, which evolve independently of the rest: eᵢ′ = aᵢ eᵢ + N(0, vᵢ)."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._jit.records import pack_record
from gmtrack._kernels.filtering import error_states
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.naming import normalize_name
from gmtrack.limits import check_size
from gmtrack.mixture import GaussianMixture, create_unchecked_mixture
from gmtrack.models.base import ModelKernels
from gmtrack.models.representation import ParameterRepr
from gmtrack.models.state import StateSpace, get_state_names
from gmtrack.models.unknown import Unknowns, discretize_unknowns
from gmtrack.motion.base import ControlInput, Discretization, Motion, Step, Transition


class _ExtendedMotion(Motion):
    """A state of dimension `dim`, whose leading coordinates follow the `base` motion."""

    __repr__ = ParameterRepr.__repr__  # the repr of `base` shows any bounds

    def __init__(self, base: Motion, dim: int) -> None:
        check_size(1, dim)
        self.base = base
        self.dim = dim
        self.angles = base.angles
        self.blocks = dict(base.blocks)
        self.ndim = base.ndim
        self.mode_probabilities = base.mode_probabilities
        self.stationary = base.stationary
        self._step_cache: tuple[Step | None, float, Step | None] = (None, 0.0, None)

    def _discretize_appended(self, dts: Floats) -> tuple[Floats, Floats]:
        """Return the appended coordinates' decay factors a (G, k) and variances v (G, k), over `dts` (G,)."""
        raise NotImplementedError

    def _has_default_order(self, name: str, size: int) -> bool:
        return self.base._has_default_order(name, size)

    def steps_with_control(self, start: float, end: float, control: ControlInput) -> Iterable[Step]:
        base_steps = self.base.steps_with_control(start, end, control)
        steps = self._extend_steps(base_steps, end - start)
        return list(steps) if isinstance(base_steps, list | tuple) else steps

    steps = steps_with_control

    def _extend_steps(self, base_steps: Iterable[Step], dt: float) -> Iterator[Step]:
        """Yield `base_steps`, extended. The first covers all of `dt` for the appended coordinates.

        That is exact, since the base motion never reads them.
        """
        for base_step in base_steps:
            cached_base_step, cached_dt, step = self._step_cache
            if step is None or cached_base_step is not base_step or cached_dt != dt:
                decays, variances = self._discretize_appended(np.array([dt]))
                transitions = [_extend_transition(base, decays, variances) for base in base_step.transitions]
                step = Step(transitions, base_step.switch)
                if type(self.base).steps.__module__.startswith("gmtrack."):  # a user's may mutate its step
                    self._step_cache = (base_step, dt, step)
            yield step
            dt = 0.0

    def _count_substeps(self, dts: Floats, controls: Floats) -> Ints:
        return self.base._count_substeps(dts, controls)

    def _discretize_many(self, dts: Floats, controls: Floats | None = None) -> Discretization | None:
        if (discretization := self.base._discretize_many(dts, controls)) is None:
            return None
        parameters, noises = discretization
        decays, variances = self._discretize_appended(dts)
        step = next(iter(self.base.steps(0.0, 1.0, None if controls is None else controls[0])))
        noises = extend_noises(noises, variances)
        if kernels := step.transitions[0]._get_kernels():
            return _encode_parameters(kernels, self.base.dim, decays, parameters), noises
        return _extend_matrices(parameters, decays), noises


class Augmented(_ExtendedMotion):
    """The `base` motion, followed by the sensors' error states `appended`. It is a filter's `motion`."""

    def __init__(self, base: Motion, appended: Unknowns) -> None:
        super().__init__(base, base.dim + len(appended))
        self._appended = dict(appended)
        self._bounds = base._bounds
        self.unknowns = {**base.unknowns, **appended}
        names = get_state_names(base)
        if duplicates := [name for name in appended if normalize_name(name) in map(normalize_name, names)]:
            raise ValueError(f"an Unknown is named {duplicates[0]!r}, as is one of the motion's states")
        self.state_names = (*names, *appended)

    def _discretize_appended(self, dts: Floats) -> tuple[Floats, Floats]:
        return discretize_unknowns(self._appended, dts)

    def without_unknowns(self) -> StateSpace:
        return self.base.without_unknowns()


class Padded(_ExtendedMotion):
    """A switching motion's mode `base`. The coordinates that it lacks are redrawn from N(0, `variances`)."""

    def __init__(self, base: Motion, variances: Floats) -> None:
        super().__init__(base, base.dim + len(variances))
        self._variances = variances

    def _discretize_appended(self, dts: Floats) -> tuple[Floats, Floats]:
        is_redrawn = (dts > 0.0)[:, None]
        return np.ones_like(self._variances) - is_redrawn, self._variances * is_redrawn


def _extend_transition(base: Transition, decays: Floats, variances: Floats) -> Transition:
    """Return `base` with appended coordinates that have these `decays` (1, k) and `variances` (1, k)."""
    noise = extend_noises(base.noise, variances)
    matrix = base.matrix(base.noise.dim)
    if matrix is None:
        return _ExtendedTransition(base, decays, noise)
    return Transition(_extend_matrices(matrix[None], decays)[0], noise, angles=base.angles)


class _ExtendedTransition(Transition):
    """The result of `_extend_transition` for a nonlinear `base`."""

    def __init__(self, base: Transition, decays: Floats, noise: GaussianMixture) -> None:
        super().__init__(self._propagate_states, noise, angles=base.angles)
        self._base = base
        self._decays = decays
        self._jacobian_check = base._jacobian_check

    def _propagate_states(self, states: Floats) -> Floats:
        d = self._base.noise.dim
        return np.hstack([self._base.evaluate(states[:, :d]), self._decays * states[:, d:]])

    def jacobian(self, states: Floats) -> Floats | None:
        jacobians = self._base.jacobian(states[:, : self._base.noise.dim])
        return None if jacobians is None else _extend_matrices(jacobians, self._decays)

    def _get_kernels(self) -> ModelKernels | None:
        if (base := self._base._get_kernels()) is None:
            return None
        (parameters,) = _encode_parameters(base, self._base.noise.dim, self._decays, base.parameters[None])
        jacobians = error_states.compute_augmented_jacobians if base.jacobians else None
        return ModelKernels(error_states.propagate_with_errors, jacobians, parameters)


def _extend_matrices(matrices: Floats, diagonals: Floats) -> Floats:
    """Return `matrices` (G, d, d), each extended along its diagonal by a row of `diagonals` (G or 1, k)."""
    count, d, _ = matrices.shape
    size = d + diagonals.shape[1]
    extended = np.zeros((count, size, size))
    extended[:, :d, :d] = matrices
    extended.reshape(count, -1)[:, d * (size + 1) :: size + 1] = diagonals
    return extended


def extend_noises(noises: GaussianMixture, variances: Floats) -> GaussianMixture:
    """Return the G concatenated `noises` of equal length, each extended by its row of `variances` (G, k)."""
    diagonals = variances.repeat(len(noises) // len(variances), axis=0)
    means = np.concatenate([noises.means, np.zeros(diagonals.shape)], axis=1)
    covariances = _extend_matrices(noises.covariances, diagonals)
    return create_unchecked_mixture(noises.log_weights, means, covariances)


def _encode_parameters(base: ModelKernels, base_dim: int, decays: Floats, base_parameters: Floats) -> Floats:
    """Return the parameters of `propagate_with_errors` for each row of `decays` and of `base_parameters`.

    They hold function pointers, and so must not be stored on a model, which may be pickled.
    """
    headers = _pack_header(base.values, base.jacobians, base_dim)[None].repeat(len(decays), axis=0)
    return np.concatenate([headers, decays, base_parameters], axis=1)


@cache
def _pack_header(values: Callable[..., Any], jacobians: Callable[..., Any] | None, base_dim: int) -> Floats:
    return pack_record(
        error_states.MOTION_HEADER,
        values_pointer=get_function_pointer(values, error_states.VALUES),
        jacobians_pointer=get_function_pointer(jacobians, error_states.JACOBIANS) if jacobians else 0,
        base_dim=base_dim,
    )


def append_error_priors(prior: GaussianMixture, variances: Floats) -> GaussianMixture:
    """Return `prior`, followed by independent zero-mean errors with these `variances` (k,)."""
    joint = extend_noises(prior, variances[None])
    return create_unchecked_mixture(
        joint.log_weights, joint.means, joint.covariances, prior.angles, prior.modes
    )
