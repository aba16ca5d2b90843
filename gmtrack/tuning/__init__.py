"""Maximum-likelihood fitting of a scenario's values, or of the arguments of models built in Python."""

from gmtrack.tuning.models import Fit, fit
from gmtrack.tuning.scenarios import Tuning, tune

__all__ = ["Fit", "Tuning", "fit", "tune"]
