"""The step that all Gaussian-sum filters share, as functions of mixture batches that modify no input."""

from gmtrack.inference.linearization import Linearization, Linearized, Unscented, linearize
from gmtrack.inference.observer import Observer
from gmtrack.inference.prediction import expand_to_modes, predict
from gmtrack.inference.reduction import DEFAULT_REDUCER, resolve_default_reducer
from gmtrack.inference.statistics import (
    LOG_LIKELIHOOD,
    MEASURED_DIM,
    NIS,
    REDUCTION_LOSS,
    UNREDUCED_COUNT,
    carry_statistics,
    create_step_statistics,
)
from gmtrack.inference.stepper import Stepper
from gmtrack.inference.update import SensorMeasurement, add_sensor_context, innovate, reweight

__all__ = [
    "DEFAULT_REDUCER",
    "LOG_LIKELIHOOD",
    "MEASURED_DIM",
    "NIS",
    "REDUCTION_LOSS",
    "UNREDUCED_COUNT",
    "Linearization",
    "Linearized",
    "Observer",
    "SensorMeasurement",
    "Stepper",
    "Unscented",
    "add_sensor_context",
    "carry_statistics",
    "create_step_statistics",
    "expand_to_modes",
    "innovate",
    "linearize",
    "predict",
    "resolve_default_reducer",
    "reweight",
]
