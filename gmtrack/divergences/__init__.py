"""Divergences and distances between two Gaussian mixtures."""

from gmtrack.divergences.closed_forms import cauchy_schwarz, ise, moment_errors
from gmtrack.divergences.costs import Cost
from gmtrack.divergences.information import alpha, kl, symmetric_kl
from gmtrack.divergences.transport import ctd

__all__ = ["Cost", "alpha", "cauchy_schwarz", "ctd", "ise", "kl", "moment_errors", "symmetric_kl"]
