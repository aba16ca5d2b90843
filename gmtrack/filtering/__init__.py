"""The base of all filters, Gaussian-sum filtering and smoothing, and tracks."""

from gmtrack.filtering.base import Filter
from gmtrack.filtering.epochs import Epoch
from gmtrack.filtering.estimate import Estimate
from gmtrack.filtering.gaussian_sum import GaussianSumFilter
from gmtrack.filtering.innovations import InnovationSeries
from gmtrack.filtering.single_target import SingleTargetFilter
from gmtrack.filtering.track import Track, TrackPoint

__all__ = [
    "Epoch",
    "Estimate",
    "Filter",
    "GaussianSumFilter",
    "InnovationSeries",
    "SingleTargetFilter",
    "Track",
    "TrackPoint",
]
