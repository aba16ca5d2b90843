"""Encoding a stepper and its models as float64 words, in the format of `_kernels.filtering.operations`.

Encodings hold function pointers, which are valid only in this process.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._jit.records import pack_record
from gmtrack._kernels.filtering import kalman, linearization, operations, reweighting, step
from gmtrack._kernels.filtering.modes import reduce_batch_by_mode
from gmtrack._kernels.filtering.switching import predict_switching
from gmtrack._kernels.reduction.batch_reduction import REDUCER, reduce_batch
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.inference.linearization import (
    Linearization,
    get_linearizer,
    get_model_kernels,
    get_model_matrix,
    get_model_pointers,
    prepend_state_noise,
)
from gmtrack.inference.reduction import get_compiled_reducer, get_loss_pointer
from gmtrack.inference.update import select_reweighter
from gmtrack.limits import get_max_component_count
from gmtrack.mixture import MixtureBatch
from gmtrack.models.base import Model
from gmtrack.motion import Step
from gmtrack.reducers import Reducer
from gmtrack.sensors import Sensor

_CACHE_SIZE = 1000  # enough for every sensor of a filter


def encode_loop_config(
    batch: MixtureBatch,
    reducer: Reducer | None,
    mode_count: int,
    max_component_count: int,
    method: Linearization,
) -> Floats:
    """Return the start of a buffer, for states like those of `batch`. A Python `reducer` is omitted."""
    fields = {
        "transform_pointer": get_function_pointer(kalman.transform, step.TRANSFORM),
        "innovate_pointer": get_function_pointer(kalman.innovate, step.INNOVATE),
        "max_component_count": max_component_count,
        "max_batch_components": get_max_component_count(batch.dim),
        "angle_mask": angle_math.encode_mask(batch.angles),
    }
    config = np.zeros(operations.CONFIG_SIZE)
    config[operations.LINEARIZATION_SETTINGS_OFFSET :][: len(method.settings)] = method.settings
    if compiled := get_compiled_reducer(reducer):
        batch_reducer = reduce_batch if mode_count == 1 else reduce_batch_by_mode
        fields |= {
            "batch_reducer_pointer": get_function_pointer(batch_reducer, step.REDUCE),
            "reducer_pointer": get_function_pointer(compiled.kernel, REDUCER),
            "loss_pointer": get_loss_pointer(compiled),
            "order": getattr(reducer, "order", 0),
            "max_reducer_input": compiled.max_component_count,
        }
        config[operations.REDUCER_SETTINGS_OFFSET :][: len(compiled.settings)] = compiled.settings
    config[: operations.REDUCER_SETTINGS_OFFSET] = pack_record(operations.LOOP_CONFIG, **fields)
    return config


@lru_cache(_CACHE_SIZE)
def _pack_header(**fields: Any) -> Floats:
    """Cached, since a model that changes at every step usually keeps its header."""
    return pack_record(operations.MODEL_HEADER, **fields)


def encode_header(model: Model, **fields: int) -> Floats:
    """Return the header of `model`, with the further `fields`. The result must not be modified."""
    if isinstance(model, Sensor):
        reweighter = select_reweighter(model.association)
        fields["reweighter_pointer"] = get_function_pointer(reweighter, reweighting.REWEIGHT)
        if model.association is not None:
            fields |= model.association._asdict() | {"is_scan": True}
    if model.angles:
        fields["angle_mask"] = angle_math.encode_mask(model.angles)
    return _pack_header(output_dim=model.noise._dim, noise_order=len(model.noise), **fields)


def encode_model(model: Model, dim: int) -> Floats:
    """Return the header, parameters and noise of a sensor or a transition, for states of dimension `dim`.

    The result is valid only while the caller keeps a reference to `model`.
    """
    parameters = get_model_matrix(model, dim)
    if parameters is not None:
        header = encode_header(model, parameter_count=parameters.size)
    else:
        kernels = get_model_kernels(model)
        parameters = prepend_state_noise(model, kernels.parameters)
        values_pointer, jacobians_pointer = get_model_pointers(kernels)
        header = encode_header(
            model,
            parameter_count=parameters.size,
            linearizer_pointer=get_function_pointer(get_linearizer(model), linearization.LINEARIZE),
            values_pointer=values_pointer,
            jacobians_pointer=jacobians_pointer,
            input_dim=model.inputs or dim,
        )
    return np.concatenate([header, parameters, model.noise._factors], axis=None)


def encode_motion_step(motion_step: Step, encode_transition: Callable[[Model], Floats]) -> Floats:
    """Return the encoding of `motion_step`, whose transitions `encode_transition` encodes."""
    if motion_step.switch is None:
        return encode_transition(motion_step.transitions[0])
    transitions = list(map(encode_transition, motion_step.transitions))
    header = _pack_header(
        switching_pointer=get_function_pointer(predict_switching, step.SWITCH),
        mode_count=len(transitions),
        parameter_count=motion_step.switch.size + sum(map(len, transitions)),
    )
    encoded: Floats = np.concatenate([header, motion_step.switch, *transitions], axis=None)
    return encoded


class EncodingCache:
    """The encodings of recently used models, for states of dimension `dim`. It pickles as an empty cache."""

    def __init__(self, dim: int) -> None:
        self._dim = dim
        self._entries: dict[Hashable, Any] = {}
        self._loop_configs: dict[tuple[int, ...], Floats] = {}
        """By the indices of the state's angles."""

    def __reduce__(self) -> tuple[Any, ...]:
        return EncodingCache, (self._dim,)

    def get_or_create[Value](self, create: Callable[..., Value], model: Model, *arguments: Hashable) -> Value:
        """Return `create(model, dim, *arguments)`, cached unless `model` is a user's, which may change."""
        if not model._is_fixed:
            return create(model, self._dim, *arguments)
        key = (create, model, arguments)
        if key not in self._entries:
            if len(self._entries) >= _CACHE_SIZE:
                self._entries.clear()
            self._entries[key] = create(model, self._dim, *arguments)
        value: Value = self._entries[key]
        return value

    def get_model(self, model: Model) -> Floats:
        """Return the result of `encode_model` for `model`."""
        return self.get_or_create(encode_model, model)

    def append_measurement(self, parts: list[Any], sensor: Sensor, z: Floats) -> None:
        """Append the encodings of `sensor` and `z` to the `parts` of a buffer."""
        encoded = self.get_or_create(encode_model, sensor)
        parts += (encoded, z) if sensor.association is None else (encoded, (len(z),), z.ravel())
