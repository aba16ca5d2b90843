"""Reducers: callables that approximate a mixture by one with at most a fixed number of components."""

from gmtrack.reducers.base import FixedOrder, Reducer
from gmtrack.reducers.ctd import CTD, Fit
from gmtrack.reducers.pairwise import (
    GMRC,
    MinISE,
    Runnalls,
    Salmond,
    Wasserstein,
    WeightedWasserstein,
    West,
    Williams,
)
from gmtrack.reducers.pruning import Prune, PruneMerge
from gmtrack.reducers.registry import create, names, register

__all__ = [
    "CTD",
    "GMRC",
    "Fit",
    "FixedOrder",
    "MinISE",
    "Prune",
    "PruneMerge",
    "Reducer",
    "Runnalls",
    "Salmond",
    "Wasserstein",
    "WeightedWasserstein",
    "West",
    "Williams",
    "create",
    "names",
    "register",
]
