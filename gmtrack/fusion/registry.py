"""Users' weight rules and pools, by name."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import normalize_name, resolve_name
from gmtrack.mixture import GaussianMixture

type WeightRule = Callable[[list[GaussianMixture]], ArrayLike]
"""Takes B beliefs, and returns their weights (B,)."""

type UserPool = Callable[[list[GaussianMixture], Floats], GaussianMixture]
"""Takes B beliefs and their weights (B,), and returns one belief, which the caller reduces."""

RULES: dict[str, WeightRule] = {}
POOLS: dict[str, UserPool] = {}

RULE_NAMES = (
    *("symmetric-kl", "closed-form", "chernoff", "kl", "alpha-pool", "alpha-pairwise", "uniform"),
    *("ci-determinant", "ci-trace", "consensus", "fixed", "bayes"),
)
POOL_NAMES = ("exponential", "linear", "alpha", "bayes", "ci", "ici")


def register_weights(name: str, rule: WeightRule) -> None:
    """Make a weight rule available by name to `fuse`, filters, scenario files and studies.

    Args:
        name: Any that is not built in.
        rule: Takes a list of B beliefs, and returns B weights with a positive sum.

    Examples:
        >>> import gmtrack as gt
        >>> register_weights("precision", lambda beliefs: [1 / p.cov().trace() for p in beliefs])
        >>> gt.fuse([gt.GaussianMixture.gaussian(0, v) for v in (1, 3)], "precision").weights
        array([0.75, 0.25])
    """
    _register_function(RULES, RULE_NAMES, name, rule)


def register_pool(name: str, pool: UserPool) -> None:
    """Make a pool available by name to `fuse`, filters, scenario files and studies.

    Args:
        name: Any that is not built in.
        pool: Takes a list of B beliefs and their weights (B,), and returns a mixture. The caller reduces it.

    Examples:
        >>> import gmtrack as gt
        >>> register_pool("heaviest", lambda beliefs, weights: beliefs[weights.argmax()])
        >>> gt.fuse([gt.GaussianMixture.gaussian(m, 1) for m in (0, 1)], [1, 2], "heaviest").belief.mean()
        array([1.])
    """
    _register_function(POOLS, POOL_NAMES, name, pool)


def _register_function(registry: dict[str, Any], built_in: tuple[str, ...], name: str, function: Any) -> None:
    if not (isinstance(name, str) and name.strip() and callable(function)):
        raise ValueError(f"registering takes a name and a function, got {name!r} and {function!r}")
    if normalize_name(name) in map(normalize_name, built_in):
        raise ValueError(f"the name {name!r} is built in; choose another")
    registry[resolve_name(name.strip(), registry)] = function


def resolve_registered(choice: Any, registry: dict[str, Any]) -> Any:
    """Return the function that `choice` names in `registry`, or else `choice` unchanged."""
    return registry.get(resolve_name(choice, registry), choice) if isinstance(choice, str) else choice
