"""The base class of reducers, and the checks on a user's reducer."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.frozen import Frozen
from gmtrack.mixture import GaussianMixture, Intensity, align_mean_angles, from_packed, require_mixture
from gmtrack.models.functions import get_signature

type Reducer = Callable[[GaussianMixture], GaussianMixture]
"""Any function from a mixture to a mixture."""

NO_SETTINGS = np.empty(0)


class CompiledReducer(NamedTuple):
    """A reducer as one kernel, which can reduce a batch of mixtures without calling Python.

    Attributes:
        kernel: Maps a packed mixture of more than `order` components, `order` and `settings` to the result.
        settings: For `kernel`.
        max_component_count: Of the largest mixture that `kernel` may be given without a size check.
        merges: Whether `kernel` only merges components by their moments.
    """

    kernel: Callable[[Floats, int, Floats], Floats]
    settings: Floats
    max_component_count: int
    merges: bool = True


def check_reducer(reducer: object) -> None:
    """Raise a ValueError unless `reducer` is a callable other than a class, or None for no reduction."""
    if reducer is not None and (not callable(reducer) or isinstance(reducer, type)):
        raise ValueError(f"reducer must be a callable such as CTD(8), or None, not {reducer!r}")


def apply_reducer(reducer: Reducer, mixture: GaussianMixture) -> GaussianMixture:
    """Return `reducer(mixture)` with the angles of `mixture`, after checking its type, dimension and size."""
    reduced = require_mixture(reducer(mixture), "the reducer's result", mixture._dim)
    order = getattr(reducer, "order", len(reduced))
    if len(reduced) > order:
        raise ValueError(f"the reducer's result has {len(reduced)} components, more than its order, {order}")
    if reduced._angles == mixture._angles:
        return reduced
    packed = align_mean_angles(reduced._packed.copy(), mixture._angles)
    return from_packed(packed, mixture._dim, mixture._angles)


class FixedOrder(Frozen):
    """The base of reducers that return at most `order` components.

    To write a reducer, derive from this class and define `__call__(mixture)`. That method receives only
    normalized mixtures: an `Intensity` is normalized before it, and rescaled to its mass afterwards.
    The repr shows the public attributes that differ from the constructor's defaults.

    Args:
        order: The maximum number of components in the result.
    """

    _mutation_hint = "make a new reducer, as with_order(n) does, and a new filter"

    def __init__(self, order: int) -> None:
        self.order = validation.validate_integer(order, "order")

    def __init_subclass__(cls) -> None:
        if "__call__" in vars(cls):
            cls.__call__ = _add_intensity_support(cls.__call__)  # type: ignore[method-assign]
            cls._get_compiled = FixedOrder._get_compiled  # type: ignore[method-assign]  # a kernel would bypass it

    def __call__[Weighted: (GaussianMixture, Intensity)](self, mixture: Weighted) -> Weighted:
        """Return `mixture` reduced to at most `order` components. An `Intensity` keeps its mass."""
        if isinstance(mixture, Intensity):
            return mixture.map_density(self)  # type: ignore[return-value]  # only an Intensity gets here
        return self._reduce(require_mixture(mixture, "mixture"))

    def with_order(self, order: int) -> Self:
        """Return a copy of the reducer with another `order`. Filters use it to reduce each motion mode."""
        clone = copy.copy(self)
        clone.order = validation.validate_integer(order, "order")
        return clone

    def __repr__(self) -> str:
        # Values are compared as text, since a subclass's attribute may be an array.
        defaults = {name: repr(value) for name, value in self._get_defaults().items() if name != "order"}
        values = {name: repr(value) for name, value in vars(self).items() if not name.startswith("_")}
        arguments = [f"{name}={value}" for name, value in values.items() if value != defaults.get(name)]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _get_defaults(self) -> dict[str, Any]:
        """Return the default of each constructor parameter, including those of the base classes."""
        signatures = [get_signature(cls) for cls in reversed(type(self).mro()) if issubclass(cls, FixedOrder)]
        return {name: p.default for signature in signatures for name, p in signature.parameters.items()}

    def _reduce(self, mixture: GaussianMixture) -> GaussianMixture:
        """Return the reduction of a validated `mixture`."""
        raise NotImplementedError

    def _get_compiled(self) -> CompiledReducer | None:
        """Return the same reduction as one kernel, or None if there is no such kernel."""
        return None


def _add_intensity_support(call: Callable[..., Any]) -> Any:
    """Return a wrapper of a subclass's `call` method that reduces an `Intensity` by its density."""

    def reduce(self: FixedOrder, mixture: Any) -> Any:
        if isinstance(mixture, Intensity):
            return mixture.map_density(lambda density: apply_reducer(self, density))
        return call(self, mixture)

    return reduce


class FromFactory(FixedOrder):
    """Adapts a `factory`, which takes an order and returns a reducer, to the interface of `FixedOrder`."""

    def __init__(self, factory: Callable[[int], Reducer], order: int) -> None:
        super().__init__(order)
        self._factory = factory
        reducer = factory(self.order)
        if not callable(reducer):
            raise ValueError(f"the factory must return a reducer for order={order}, not {reducer!r}")
        self._reducers = {self.order: reducer}  # by order; the clones of `with_order` share it

    def __repr__(self) -> str:
        function = getattr(self._factory, "func", self._factory)  # `create` binds the options by `partial`
        options = {"order": self.order} | getattr(self._factory, "keywords", {})
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"{getattr(function, '__name__', type(function).__name__)}({arguments})"

    def _reduce(self, mixture: GaussianMixture) -> GaussianMixture:
        if self.order not in self._reducers:
            self._reducers[self.order] = self._factory(self.order)
        return apply_reducer(self._reducers[self.order], mixture)


def create_fixed_order(factory: Callable[[int], Reducer], order: int) -> FixedOrder:
    """Return `factory(order)`, wrapped in a `FromFactory` unless it is a `FixedOrder` already."""
    wrapper = FromFactory(factory, order)
    reducer = wrapper._reducers[wrapper.order]
    return reducer if isinstance(reducer, FixedOrder) else wrapper
