"""Short reprs that show an object's constructor parameters."""

import inspect
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gmtrack.mixture import GaussianMixture
from gmtrack.models.functions import UserFunction, get_signature

_MAX_ITEM_COUNT = 9  # a larger array or collection is shown by its size alone


class ParameterRepr:
    """A mixin whose repr is a call of the constructor, without the parameters that have their default.

    A parameter's value is looked up only when the repr is requested: in the mapping `_repr_values`, if the
    object has one; in the attribute of its name; and in that name with a leading underscore. The repr has
    "..." for any that are not found.
    """

    __slots__ = ()

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        arguments = []
        for parameter, value in generate_arguments(self):
            text = format_value(value)
            defaults = format_value(parameter.default), "()", "{}"
            if value is ...:
                arguments.append("...")
            elif parameter.default is parameter.empty or text not in defaults:
                arguments.append(f"{parameter.name}={text}")
        return f"{type(self).__name__}({', '.join(dict.fromkeys(arguments))})"


def generate_arguments(instance: ParameterRepr) -> Iterator[tuple[inspect.Parameter, Any]]:
    """Yield each constructor parameter of `instance` with its value, which is `...` if it is not stored."""
    overrides, attributes = getattr(instance, "_repr_values", {}), getattr(instance, "__dict__", {})
    parameters = {parameter.name: parameter for parameter in _generate_parameters(type(instance))}
    for parameter in parameters.values():
        value = overrides.get(parameter.name, getattr(instance, parameter.name, ...))
        if value is ... or getattr(value, "__self__", None) is instance:  # a method, such as `jacobian`
            value = attributes.get(f"_{parameter.name}", ...)
        yield parameter, value


def _generate_parameters(cls: type) -> Iterator[inspect.Parameter]:
    """Yield the constructor's parameters, and those of its base if it takes `*args` or `**kwargs`."""
    for base in cls.__mro__:
        if "__init__" in vars(base):
            _, *parameters = get_signature(vars(base)["__init__"]).parameters.values()
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            yield from named
            if len(named) == len(parameters):
                return


def format_value(value: Any) -> str:
    """Return a short, one-line repr of `value`. Zero-mean Gaussian noise is shown by its covariance."""
    match value:
        case GaussianMixture() if len(value) == 1 and not value.means.any():
            covariance, variances = value.covariances[0], value.covariances[0].diagonal()
            return format_value(covariance if (covariance - np.diag(variances)).any() else variances)
        case np.ndarray() | np.generic() if value.size <= _MAX_ITEM_COUNT:
            return repr(value.item() if value.size == 1 else value.tolist())
        case np.ndarray():
            return f"<array of shape {value.shape}>"
        case list() | tuple() | Mapping() if len(value) > _MAX_ITEM_COUNT:
            return f"<{type(value).__name__} of {len(value)} items>"
        case Mapping():
            return "{" + ", ".join(f"{key!r}: {format_value(item)}" for key, item in value.items()) + "}"
        case list():
            return f"[{', '.join(map(format_value, value))}]"
        case tuple():
            return f"({', '.join(map(format_value, value))}{',' * (len(value) == 1)})"
        case UserFunction():
            return format_value(value._function)
    with np.printoptions(threshold=_MAX_ITEM_COUNT, edgeitems=2):
        return value.__name__ if inspect.isroutine(value) else " ".join(repr(value).split("\n"))
