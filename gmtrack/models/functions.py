"""Calling a user's function, which is passed the values that its parameters name.

Every function may name `time`, `dt` and `control`. A sensor's may also name the data of its measurement.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, Self

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture

TIME, DT, CONTROL = "time", "dt", "control"
STEP_NAMES = frozenset({TIME, DT, CONTROL})
"""What a filter supplies: the end of the step, its duration, and the control input over it."""

_MAX_PLACEHOLDER_LENGTH = 12
_FLOAT64 = np.dtype(np.float64)


class UserFunction:
    """A user's function, with the names of the values to pass to it.

    Args:
        function: The function to call.
        label: Its name in error messages.
        takes_state: Whether its first parameter is the state.
        is_path: Whether it is a function of time alone, so that its parameter may have any name.

    Attributes:
        names: All the values that it accepts.
        needs: Those that it must be passed: any of `STEP_NAMES`, and the others that have no default.
    """

    def __init__(
        self, function: Callable[..., Any], label: str, takes_state: bool = False, is_path: bool = False
    ) -> None:
        if not callable(function):
            raise ValueError(f"{label} must be a function, not {type(function).__name__}")
        self.label = label
        self._function = function
        self._arguments: list[Any] = []
        self._keywords: dict[str, Any] = {}
        self._lacks_control = False
        parameters = _get_parameters(function)
        if takes_state:
            if not parameters or parameters[0].name in STEP_NAMES:
                raise ValueError(f"{label} must take the state as its first parameter")
            del parameters[0]
        if is_path and find_ambiguous_parameter(function):
            parameters[0] = Parameter(TIME, Parameter.POSITIONAL_ONLY)
        named = [p for p in parameters if p.kind is not p.VAR_POSITIONAL]
        required = [p for p in named if p.name in STEP_NAMES or p.default is p.empty]
        self._positional_names = [p.name for p in required if p.kind is p.POSITIONAL_ONLY]
        self._keyword_names = [p.name for p in named if p.kind is not p.POSITIONAL_ONLY]
        self.names = frozenset([*self._positional_names, *self._keyword_names])
        self.needs = frozenset(p.name for p in required)

    def check_needs(self, available_names: frozenset[str]) -> Self:
        """Return the function, or raise a ValueError if it needs a value outside `available_names`."""
        if missing := self.needs - available_names:
            available = ", ".join(sorted(available_names))
            raise ValueError(f"{self.label} needs {min(missing)!r}, but can be passed only: {available}")
        return self

    def bind_arguments(self, values: Mapping[str, Any]) -> Self:
        """Return a copy that passes those of `values` that it names. It then takes the state, or nothing."""
        if missing := self.needs - values.keys():
            example = f"Measurement(z, data={{{min(missing)!r}: ...}})"
            raise ValueError(f"{self.label} needs {min(missing)!r}; pass it in the measurement: {example}")
        clone = object.__new__(type(self))
        clone.__dict__.update(self.__dict__)
        clone._arguments = [values[name] for name in self._positional_names]
        clone._keywords = {name: values[name] for name in self._keyword_names if name in values}
        clone._lacks_control = CONTROL in self.needs and values[CONTROL] is None
        return clone

    def __call__(self, *state: Floats) -> Any:
        if self.needs and not (self._arguments or self._keywords):
            raise ValueError(f"{self.label} needs {min(self.needs)!r}: call at(time, measurement) first")
        try:
            return self._function(*state, *self._arguments, **self._keywords)
        except (TypeError, AttributeError, ValueError) as error:
            if not self._lacks_control:  # not checked before the call, since a function may accept None
                raise
            raise ValueError(f"{self.label} needs a control, but none was given; pass control=") from error


def compute_example(value: Any, dt: float = 1.0) -> Any:
    """Return a constant `value`, or a `UserFunction`'s result for placeholder arguments and this `dt`.

    The result shows a model's dimension. It is None if the function accepts no placeholders.
    """
    if not isinstance(value, UserFunction):
        return value
    if value.needs <= {DT}:
        return value.bind_arguments({DT: dt})()
    for length in range(_MAX_PLACEHOLDER_LENGTH + 1):
        placeholders = dict.fromkeys(value.needs, np.ones(length) if length else 1.0) | {TIME: dt, DT: dt}
        try:
            with np.errstate(all="ignore"):
                return value.bind_arguments(placeholders)()
        except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
            continue
    return None


def infer_dimension(subject: str, *values: Any, dt: float = 1.0) -> int:
    """Return the size of `subject`: that of the first of `values` to give a square matrix or a noise."""
    for value in values:
        if (example := compute_example(value, dt)) is not None:
            return example.dim if isinstance(example, GaussianMixture) else len(np.atleast_1d(example))
    raise ValueError(f"the size of {subject} cannot be inferred from the model's functions; pass it as dim")


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of a user's `function`, even if its annotations name undefined types."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _get_parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return [p for p in get_signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
    except ValueError:  # a C function may have no signature
        return [Parameter("x", Parameter.POSITIONAL_ONLY)]


def find_ambiguous_parameter(function: Callable[..., Any]) -> str | None:
    """Return the name of the first parameter of `function` if it may stand for a time, as in `lambda t:`.

    That is a positional parameter outside `STEP_NAMES`, unless it has a default and another is among them.
    """
    parameters = _get_parameters(function)
    if not parameters or parameters[0].name in STEP_NAMES or parameters[0].kind is Parameter.KEYWORD_ONLY:
        return None
    is_required = parameters[0].default is Parameter.empty
    return parameters[0].name if is_required or STEP_NAMES.isdisjoint(p.name for p in parameters) else None


def call_on_states(
    function: Callable[..., Any], states: Floats, shape: tuple[int, ...], vectorized: bool, name: str
) -> Floats:
    """Return a user's `function` at `states` (n, d), checked to give a finite result of `shape` for each.

    A `vectorized` function takes all states in one call. `name` is for error messages.
    """
    copies = states.copy()  # the function may write to its argument, or reuse its result's array
    try:
        results = function(copies) if vectorized else [np.array(function(state)) for state in copies]
    except IndexError as error:
        argument = f"states of shape {states.shape}" if vectorized else f"a state of shape {states.shape[1:]}"
        raise ValueError(f"{name} fails on {argument}: {error}") from error
    expected_shape = (len(states), *shape)
    if type(results) is np.ndarray and results.dtype is _FLOAT64 and results.shape == expected_shape:
        values = results.copy()
    else:
        values = _convert_results(results, expected_shape, vectorized, name)
    if np.count_nonzero(np.isfinite(values)) < values.size:  # which takes half the time of `all`
        is_invalid = ~np.isfinite(values.reshape(len(states), -1)).all(axis=1)
        raise ValueError(f"{name} returned NaN or infinity at the state {states[is_invalid.argmax()]}")
    return values


def _convert_results(results: Any, shape: tuple[int, ...], vectorized: bool, name: str) -> Floats:
    """Return `results` as a float64 array of `shape`, from which they may differ by axes of length 1."""
    if (dtype := getattr(results if vectorized else results[0], "dtype", None)) in (np.float16, np.float32):
        raise ValueError(f"{name} must compute in double precision: {dtype} loses its Jacobian in rounding")
    values = validation.validate_real_array(results, f"the result of {name}")
    if values.shape != shape and list(values.squeeze().shape) != [length for length in shape if length != 1]:
        first_axis = 0 if vectorized else 1
        raise ValueError(f"{name} must return shape {shape[first_axis:]}, not {values.shape[first_axis:]}")
    return values.reshape(shape)
