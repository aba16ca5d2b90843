"""The tables by which a scenario file specifies a Gaussian or a mixture."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from gmtrack._settings import Settings
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture


def _wrap_in_list(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not true or false; got {str(value).lower()}")
    return value if isinstance(value, list | tuple) else [value]


type OneOrMore[T] = Annotated[list[T], BeforeValidator(_wrap_in_list), Field(min_length=1)]


class Component(Settings):
    """One Gaussian, with either `sd` or `covariance`. A single number applies to every axis.

    `weight` is required if the mixture has several components.
    """

    weight: NonNegativeFloat | None = None
    mean: OneOrMore[float] = Field(default=[0.0])
    sd: OneOrMore[NonNegativeFloat] | None = None
    covariance: OneOrMore[OneOrMore[float]] | None = None

    @model_validator(mode="after")
    def _check_sd_or_covariance(self) -> Self:
        if (self.sd is None) == (self.covariance is None):
            raise ValueError(f"give either sd or covariance, got {'neither' if self.sd is None else 'both'}")
        if self.covariance and any(len(row) != len(self.covariance) for row in self.covariance):
            raise ValueError(f"covariance must be a square matrix, got {self.covariance}")
        return self

    @property
    def size(self) -> int:
        """The number of axes for which the table has explicit values."""
        return max(len(self.mean), len(self.sd or self.covariance or ()))

    def build_covariance(self, size: int) -> Floats:
        """Return the covariance (size, size), broadcasting a single number to `size` axes."""
        if self.sd is not None:
            return np.diag(broadcast_to_axes("sd", self.sd, size) ** 2)
        covariance = np.array(self.covariance)
        if len(covariance) not in (1, size):
            raise ValueError(f"covariance has {len(covariance)} rows, but there are {size} axes")
        return covariance if len(covariance) == size else covariance * np.eye(size)


type Noise = OneOrMore[Component]


def broadcast_to_axes(name: str, values: Sequence[float], size: int) -> Floats:
    """Return `values` as an array (size,), repeating a single value. `name` is for the error message."""
    if len(values) not in (1, size):
        raise ValueError(f"{name} has {len(values)} values, but there are {size} axes")
    return np.full(size, values, dtype=np.float64)


def build_mixture(components: Sequence[Component], size: int | None = None) -> GaussianMixture:
    """Return the mixture of `components`.

    Args:
        components: Each needs a weight if there are several.
        size: The dimension to use if every component has only single numbers.
    """
    explicit_size = max(component.size for component in components)
    size = size if size and explicit_size == 1 else explicit_size
    weights = [component.weight for component in components]
    if len(weights) > 1 and None in weights:
        raise ValueError(f"every component of a mixture needs a weight; index {weights.index(None)} has none")
    return GaussianMixture(
        [1.0 if weight is None else weight for weight in weights],
        [broadcast_to_axes("mean", component.mean, size) for component in components],
        [component.build_covariance(size) for component in components],
    )
