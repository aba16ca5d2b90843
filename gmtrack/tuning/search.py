"""The derivative-free search for the maximum likelihood, and how its progress and result are shown."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from scipy.optimize import minimize

from gmtrack._utils.arrays import Floats
from gmtrack._utils.progress import open_progress

MAX_FACTOR = 1e4  # by which an sd may differ from its initial value
_MAX_SEARCHES = 5
_MIN_IMPROVEMENT = 3.0  # nats: about the noise that reduction adds to the log-likelihood of a long log
_MAX_REPR_VALUES = 6

type SearchProgress = bool | Callable[[int, float], None] | None
"""True for a progress bar, or a function of the number of passes and the best log-likelihood so far."""


def find_maximum(objective: Callable[[Floats], float], dim: int) -> tuple[Floats, float, bool]:
    """Maximize `objective` over points (dim,), starting from zero.

    Reduction makes the likelihood slightly discontinuous, which would corrupt derivatives and can stall a
    search. So COBYQA is restarted until it gains less than `_MIN_IMPROVEMENT`.

    Returns:
        The best point, its value, and whether that criterion was met.
    """
    point = np.zeros(dim)
    best = -math.inf
    bounds = [(-math.log(MAX_FACTOR), math.log(MAX_FACTOR))] * dim
    for search in range(_MAX_SEARCHES):
        options = {"initial_tr_radius": 0.5 if search else 1.0, "final_tr_radius": 0.04, "maxfev": 60 * dim}
        result = minimize(lambda x: -objective(x), point, method="COBYQA", bounds=bounds, options=options)
        improvement = -result.fun - best
        if improvement > 0:
            point, best = result.x, float(-result.fun)
        if improvement < _MIN_IMPROVEMENT:
            return point, best, True
    return point, best, False


@contextmanager
def report_passes[T](
    objective: Callable[[T], float], progress: SearchProgress, label: str
) -> Iterator[Callable[[T], float]]:
    """Yield `objective`, wrapped to report each call to `progress`. A bar shows `label`, and has no total."""
    results: list[float] = []
    with open_progress(False if callable(progress) else progress, label, "pass") as update_bar:

        def evaluate_objective(argument: T) -> float:
            results.append(objective(argument))
            update_bar(len(results), 0)
            if callable(progress):
                progress(len(results), max(results))
            return results[-1]

        yield evaluate_objective


def format_result(
    values: Mapping[str, float], log_likelihood: float, converged: bool, unresolved: tuple[str, ...]
) -> str:
    """Return the first few `values` and the outcome of a search as one line, for a repr."""
    parts = [f"{key}={value:g}" + " (unresolved)" * (key in unresolved) for key, value in values.items()]
    if len(parts) > _MAX_REPR_VALUES:
        parts[_MAX_REPR_VALUES:] = [f"{len(parts) - _MAX_REPR_VALUES} more"]
    return f"{', '.join(parts)}; log-likelihood {log_likelihood:.1f}{'' if converged else '; not converged'}"
