"""Error states: the errors of a model that the filter estimates."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import normalize_name
from gmtrack.models.representation import ParameterRepr


@dataclass(frozen=True, repr=False)
class Unknown(ParameterRepr):
    """A zero-mean error that the filter appends to the state, such as a sensor's bias.

    Over an interval t it evolves as e′ = a e + N(0, (1 − a²) sd²), with a = exp(−t / tau). That is the
    first-order Gauss-Markov process, whose standard deviation is `sd` at all times.

    Args:
        sd: The prior standard deviation, or one for each row of z. A row whose sd is zero has no error.
        tau: The correlation time. Without one the error is constant.
        name: The name of its state. Unknowns with the same name are one state, even in different models.

    Examples:
        >>> Unknown(0.1, name="range_scale")
        Unknown(sd=0.1, name='range_scale')
    """

    sd: float | tuple[float, ...]
    tau: float | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        sds = validation.validate_nonnegative_vector(self.sd, "sd").tolist()
        if not any(sds):
            raise ValueError(f"sd must be positive, not {self.sd!r}; a known error is given as a number")
        if self.name is not None and (not isinstance(self.name, str) or not self.name.strip()):
            raise ValueError(f"name must be a non-empty string, not {self.name!r}")
        tau = None if self.tau is None else validation.validate_positive(self.tau, "tau")
        vars(self).update(sd=sds[0] if len(sds) == 1 else tuple(sds), tau=tau)


type Unknowns = Mapping[str, Unknown]
"""Error states by name, each with a single sd."""


def merge_unknowns(groups: Iterable[Unknowns]) -> dict[str, Unknown]:
    """Return the union of `groups`, in order. States with the same normalized name must be equal."""
    merged: dict[str, tuple[str, Unknown]] = {}
    for group in groups:
        for name, unknown in group.items():
            _, first = merged.setdefault(normalize_name(name), (name, unknown))
            if (first.sd, first.tau) != (unknown.sd, unknown.tau):
                raise ValueError(
                    f"the unknowns named {name!r} are one state, but one has sd {first.sd} and tau "
                    f"{first.tau}, and another sd {unknown.sd} and tau {unknown.tau}"
                )
    return dict(merged.values())


def get_prior_variances(unknowns: Unknowns) -> Floats:
    """Return the variances (k,) of `unknowns` before any measurement."""
    return np.array([unknown.sd for unknown in unknowns.values()], np.float64) ** 2


def discretize_unknowns(unknowns: Unknowns, dts: Floats) -> tuple[Floats, Floats]:
    """Return the decay factors a (G, k) and the added variances (G, k) of `unknowns`, over `dts` (G,)."""
    exponents = -dts[:, None] / [unknown.tau or np.inf for unknown in unknowns.values()]
    return np.exp(exponents), -np.expm1(2.0 * exponents) * get_prior_variances(unknowns)
