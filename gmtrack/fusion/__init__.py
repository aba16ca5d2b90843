"""Fusing beliefs whose errors may be correlated, or whose sources may be faulty."""

from gmtrack.fusion.estimate import FusionEstimate, FusionTrack
from gmtrack.fusion.filter import FusionFilter
from gmtrack.fusion.functions import (
    Fused,
    alpha_mixture,
    alpha_weights,
    bayes_product,
    chernoff_weights,
    closed_form_weights,
    covariance_intersection_weights,
    exponential_mixture,
    fuse,
    linear_mixture,
    supervised_weights,
    symmetric_kl_weights,
)
from gmtrack.fusion.network.estimate import NodeTrack
from gmtrack.fusion.network.filter import NetworkFilter
from gmtrack.fusion.policy import KnownErrors
from gmtrack.fusion.registry import register_pool, register_weights

__all__ = [
    "Fused",
    "FusionEstimate",
    "FusionFilter",
    "FusionTrack",
    "KnownErrors",
    "NetworkFilter",
    "NodeTrack",
    "alpha_mixture",
    "alpha_weights",
    "bayes_product",
    "chernoff_weights",
    "closed_form_weights",
    "covariance_intersection_weights",
    "exponential_mixture",
    "fuse",
    "linear_mixture",
    "register_pool",
    "register_weights",
    "supervised_weights",
    "symmetric_kl_weights",
]
