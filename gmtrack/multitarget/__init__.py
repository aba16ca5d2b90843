"""Tracking an unknown number of targets, from scans with false alarms and missed detections."""

from gmtrack.multitarget.births import FromDetections
from gmtrack.multitarget.filter import METHODS, MultiTargetFilter
from gmtrack.multitarget.intensity_fusion import fuse_intensities
from gmtrack.multitarget.pmbm import PMBM
from gmtrack.multitarget.targets import Targets, TargetTracks

__all__ = [
    "METHODS",
    "PMBM",
    "FromDetections",
    "MultiTargetFilter",
    "TargetTracks",
    "Targets",
    "fuse_intensities",
]
