"""Kernels that evaluate a model that is written in Python, by calling back into the interpreter.

Kernels check no bounds, so the shape of every array that the model returns is checked here.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gmtrack._jit.decorators import kernel
from gmtrack._jit.function_pointers import create_python_caller
from gmtrack._jit.memory import view_record
from gmtrack._jit.records import define_record
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN
from gmtrack._utils.arrays import Floats
from gmtrack._utils.exceptions import ModelError

_PARAMETERS = define_record(model_key=float, values_pointer=int, jacobians_pointer=int)
_MODELS: WeakValueDictionary[float, Any] = WeakValueDictionary()
_call_python_2d = create_python_caller(2)
_call_python_3d = create_python_caller(3)


def encode_callback_parameters(model: Any) -> Floats:
    """Return the kernels' parameters for `model`. They are valid while the caller keeps a reference to it."""
    key = float(id(model))
    _MODELS[key] = model
    return np.array([(key, id(_values_callback), id(_jacobians_callback))], _PARAMETERS).view(np.float64)


def _validate_result(result: Any, shape: tuple[int, ...], source: str) -> Floats:
    """Return `result` as a float64 array. Raise a ValueError that names `source` unless it has `shape`."""
    array = np.asarray(result, np.float64)
    if array.shape != shape:
        raise ValueError(f"{source} must return shape {shape}, not {array.shape}")
    return array


def _evaluate_model(model: Any, states: Floats) -> Floats:
    """Return the values (P, m) of `model` at `states` (d, P)."""
    return _validate_result(model.evaluate(states.T), (states.shape[1], model.noise._dim), "the model")


def _evaluate_jacobians(model: Any, packed: Floats) -> Floats:
    """Return the Jacobians (N, m, d) of `model` at the means of `packed`, or an empty array if it has none.

    Whenever the model's `JacobianCheck` is due, it is run at the component of highest weight.
    """
    d = math.isqrt(len(packed) - MEAN)
    result = model.jacobian(packed[MEAN : MEAN + d].T.copy())
    if result is None:
        return np.empty((0, 0, 0))
    jacobians = _validate_result(result, (packed.shape[1], model.noise._dim, d), "the Jacobian")
    check = model._jacobian_check
    if check and not check.try_skip():
        n = packed[LOG_WEIGHT].argmax()
        check.check_jacobian(
            model, packed[MEAN : MEAN + d, n], packed[MEAN + d :, n].reshape(d, d), jacobians[n]
        )
    return jacobians


def _run_callback(function: Callable[[Any, Floats], Floats], model_key: float, array: Floats) -> Floats:
    """Return `function(model, array)`. Its errors become a `ModelError`, to which the caller adds context."""
    try:
        return function(_MODELS[model_key], array)
    except (ArithmeticError, ValueError) as error:
        raise ModelError(str(error)) from error


_values_callback = partial(_run_callback, _evaluate_model)
_jacobians_callback = partial(_run_callback, _evaluate_jacobians)


@kernel
def call_python_model(parameters: Floats, states: Floats) -> Floats:
    """Return the values (m, P) at `states` (d, P) of the model that `parameters` encodes."""
    record = view_record(parameters, 0, _PARAMETERS)
    result = _call_python_2d(record.values_pointer, record.model_key, states)
    count, m = result.shape
    values = np.empty((m, count))
    for a in range(m):
        for n in range(count):
            values[a, n] = result[n, a]
            if not math.isfinite(values[a, n]):
                raise ModelError("the model returned NaN or infinity")
    return values


@kernel
def call_python_jacobian(parameters: Floats, packed: Floats) -> Floats:
    """Return the Jacobians (m, d, N) at the means of `packed`, or an empty array if the model has none."""
    record = view_record(parameters, 0, _PARAMETERS)
    result = _call_python_3d(record.jacobians_pointer, record.model_key, packed)
    count, m, d = result.shape
    jacobians = np.empty((m, d, count))
    for a in range(m):
        for i in range(d):
            for n in range(count):
                jacobians[a, i, n] = result[n, a, i]
                if not math.isfinite(jacobians[a, i, n]):
                    raise ModelError("the Jacobian must be finite")
    return jacobians
