"""Scores of estimates against truth, and tests of innovations without it."""

from gmtrack.metrics.bounds import cramer_rao_bound
from gmtrack.metrics.innovations import Diagnosis, Innovations, diagnose
from gmtrack.metrics.scoring import Scorer, Scores, TrackScore, score
from gmtrack.metrics.sets import Gospa, IdentityScores, gospa, identity_scores, ospa
from gmtrack.metrics.targets import TargetScores, score_targets

__all__ = [
    "Diagnosis",
    "Gospa",
    "IdentityScores",
    "Innovations",
    "Scorer",
    "Scores",
    "TargetScores",
    "TrackScore",
    "cramer_rao_bound",
    "diagnose",
    "gospa",
    "identity_scores",
    "ospa",
    "score",
    "score_targets",
]
