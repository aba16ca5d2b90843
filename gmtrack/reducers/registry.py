"""The registry of reducers by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gmtrack._utils import naming
from gmtrack.models.functions import get_signature
from gmtrack.reducers import pairwise
from gmtrack.reducers.base import FixedOrder, Reducer, create_fixed_order
from gmtrack.reducers.ctd import CTD
from gmtrack.reducers.pruning import Prune, PruneMerge

_FACTORIES: dict[str, Callable[..., Reducer]] = {
    "ctd": CTD,
    **{f"ctd-{cost}": partial(CTD, cost=cost) for cost in ("ise", "cs", "w2", "mkl")},
    "runnalls": pairwise.Runnalls,
    "salmond": pairwise.Salmond,
    "west": pairwise.West,
    "williams": pairwise.Williams,
    "wasserstein": pairwise.Wasserstein,
    "wasserstein-weighted": pairwise.WeightedWasserstein,
    "gmrc": pairwise.GMRC,
    "min-ise": pairwise.MinISE,
    "prune": Prune,
    "prune-merge": PruneMerge,
}


def register(name: str, factory: Callable[..., Reducer]) -> None:
    """Make `factory(order, **options)` available under `name`, in scenario files and commands too.

    The factory returns a function from a mixture to one of at most `order` components. A filter may call it
    again with smaller orders, to divide its order among motion modes.
    """
    if not (isinstance(name, str) and name.strip() and callable(factory)):
        raise ValueError(f"name must be a non-empty str and factory a callable, not {name!r} and {factory!r}")
    _FACTORIES[naming.resolve_name(name.strip().lower(), _FACTORIES)] = factory


def names() -> list[str]:
    """Return the names of the built-in and registered reducers."""
    return list(_FACTORIES)


def create(name: str, order: int, **options: Any) -> FixedOrder:
    """Return the reducer that is registered as `name`.

    Args:
        name: One of `names()`. Letter case, and "_" for "-", make no difference.
        order: The maximum number of components in the reducer's result.
        **options: For the reducer's class or factory. CTD's `start` may also be a reducer's name.

    Examples:
        >>> create("prune-merge", 8, merge_threshold=4)
        PruneMerge(order=8, merge_threshold=4.0)
    """
    registered_name = naming.resolve_choice("reducer", name, _FACTORIES)
    factory = _FACTORIES[registered_name]
    signature = get_signature(factory)
    try:
        signature.bind(order, **options)
    except TypeError as error:
        option_names = ", ".join(list(signature.parameters)[1:]) or "none"
        raise ValueError(f"reducer {registered_name!r}: {error}; its options are: {option_names}") from None
    if getattr(factory, "func", factory) is CTD and isinstance(options.get("start"), str):
        options["start"] = create(options["start"], order)
    return create_fixed_order(partial(factory, **options), order)
