"""The exceptions by which a fast path falls back to the general path, and the public warning class."""

import os
import warnings
from pathlib import Path


class GmtrackWarning(UserWarning):
    """The category of every warning that gmtrack issues."""


def issue_warning(message: str) -> None:
    """Issue `message` as a `GmtrackWarning`, attributed to the first caller outside gmtrack."""
    warnings.warn(message, GmtrackWarning, skip_file_prefixes=(f"{Path(__file__).parents[1]}{os.sep}",))


class FallbackError(Exception):
    """A compiled or batched path cannot compute a step. The general path computes it, or reports the cause.

    No other exception causes a fallback, so a bug in a fast path is raised, and does not show only as a
    slowdown.
    """


class StateOverflowError(FallbackError):
    """A predicted mean or covariance is not finite."""


class ImpossibleMeasurementError(FallbackError):
    """A measurement gives every component zero weight."""


class PrecisionLossError(FallbackError):
    """An update cancels so many digits that double precision cannot represent its result."""


class ModelError(FallbackError):
    """A Python model failed inside a kernel. `__cause__` is the model's own exception, if it raised one."""


class SizeLimitError(FallbackError, ValueError):
    """A mixture would exceed a limit in `gmtrack.limits`. A smaller batch may fit."""
