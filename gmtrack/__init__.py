"""Gaussian-sum tracking with fast mixture reduction and symmetric-KL sensor fusion.

Names load on first use, so that the command line starts without numba or matplotlib.
"""

lazy from gmtrack import (
    baselines,
    divergences,
    fusion,
    limits,
    logs,
    metrics,
    motion,
    multitarget,
    plotting,
    priors,
    reducers,
    scenario,
    sensors,
    studies,
    tuning,
)
lazy from gmtrack._utils.exceptions import GmtrackWarning
lazy from gmtrack.data.dataset import Dataset
lazy from gmtrack.filtering import GaussianSumFilter, Track
lazy from gmtrack.fusion import FusionFilter, NetworkFilter, fuse
lazy from gmtrack.inference import Unscented
lazy from gmtrack.logs import read_log
lazy from gmtrack.mixture import GaussianMixture, Intensity, algebra
lazy from gmtrack.mixture.files import from_sklearn, load_mixture, save_mixture, to_sklearn
lazy from gmtrack.models.controls import Controls
lazy from gmtrack.models.unknown import Unknown
lazy from gmtrack.multitarget import MultiTargetFilter
lazy from gmtrack.scenario import Scenario, load_scenario
lazy from gmtrack.sensors import Measurement
lazy from gmtrack.studies import compare
lazy from gmtrack.tuning import fit, tune

__version__ = "0.1.0"

__all__ = [
    "Controls",
    "Dataset",
    "FusionFilter",
    "GaussianMixture",
    "GaussianSumFilter",
    "GmtrackWarning",
    "Intensity",
    "Measurement",
    "MultiTargetFilter",
    "NetworkFilter",
    "Scenario",
    "Track",
    "Unknown",
    "Unscented",
    "algebra",
    "baselines",
    "compare",
    "divergences",
    "fit",
    "from_sklearn",
    "fuse",
    "fusion",
    "limits",
    "load_mixture",
    "load_scenario",
    "logs",
    "metrics",
    "motion",
    "multitarget",
    "plotting",
    "priors",
    "read_log",
    "reducers",
    "save_mixture",
    "scenario",
    "sensors",
    "studies",
    "to_sklearn",
    "tune",
    "tuning",
]
