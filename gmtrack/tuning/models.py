"""`fit`: maximum-likelihood fitting of the arguments of a function that builds a filter."""

from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.data.series import Row
from gmtrack.filtering import Filter
from gmtrack.filtering.epochs import Control
from gmtrack.fusion import FusionFilter, NetworkFilter
from gmtrack.tuning import collapse
from gmtrack.tuning.parameters import Parameter, decode_point
from gmtrack.tuning.search import MAX_FACTOR, SearchProgress, find_maximum, format_result, report_passes


@dataclass(frozen=True)
class Fit:
    """The result of `fit`.

    Attributes:
        values: The fitted values by name.
        log_likelihood: The log-likelihood of the measurements under `values`.
        initial_log_likelihood: The same under the initial values.
        converged: Whether a restart of the search gained less than 3 nats, and no value is at a search bound.
        unresolved: The names of the values that the data cannot distinguish from zero. Each is set as close
            to its initial value as the data allow, and is not an estimate.
    """

    values: dict[str, float]
    log_likelihood: float
    initial_log_likelihood: float
    converged: bool
    unresolved: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Fit: {format_result(self.values, self.log_likelihood, self.converged, self.unresolved)}>"


def fit(
    build: Callable[..., Filter[Any, Any, Any]],
    rows: Iterable[Row],
    start: Mapping[str, float | tuple[float, float]],
    control: Control = None,
    *,
    progress: SearchProgress = False,
) -> Fit:
    """Find the values under which the measurements are most likely, as `tune` does for a scenario.

    Args:
        build: Takes the values by name, and returns a filter.
        rows: As for `run`.
        start: The initial values by name. A positive number stays positive, and within a factor of
            10,000. A pair (value, step) may take either sign, within nine steps of the value.
        control: As for `run`.
        progress: True for a progress bar that counts the passes over `rows`, or a function that is called
            after each pass with its number and the best log-likelihood so far.

    Returns:
        The fitted values, their log-likelihood, and whether the search converged.

    Examples:
        >>> import gmtrack as gt
        >>> def build(r):
        ...     prior = gt.GaussianMixture.gaussian(0, 0)
        ...     return gt.GaussianSumFilter(prior, gt.motion.RandomWalk(1, 0), {"a": gt.sensors.Position(r)})
        >>> round(fit(build, [(1, "a", 3), (2, "a", -3)] * 20, start={"r": 1.0}).values["r"])
        9
    """
    if not isinstance(start, Mapping) or not start:
        raise ValueError(f'start must be a dict of the values to fit, such as {{"q": 1.0}}, got {start!r}')
    parameters = [_create_parameter(name, value) for name, value in start.items()]
    if not isinstance(rows, Sized):
        raise ValueError(f"rows is a {type(rows).__name__}; give a list or a Dataset, not an iterator")

    def evaluate_point(point: Floats) -> float:
        f = build(**decode_point(parameters, point))
        if not isinstance(f, Filter) or isinstance(f, FusionFilter | NetworkFilter):
            raise ValueError(
                f"build must return a filter such as GaussianSumFilter, got {type(f).__name__}; "
                "a FusionFilter would be rewarded for excluding measurements"
            )
        epochs = f._read_epochs(rows, control)
        if not epochs:
            raise ValueError("rows is empty")
        return float(f._compute_last_state(epochs).log_likelihood)

    with report_passes(evaluate_point, progress, "fit") as log_likelihood:
        initial = log_likelihood(np.zeros(len(parameters)))
        point, _, converged = find_maximum(log_likelihood, len(parameters))
        point, unresolved = collapse.restore_unresolved(log_likelihood, point, parameters)
        final = log_likelihood(point)
    is_interior = bool(np.abs(point).max() < 0.99 * np.log(MAX_FACTOR))
    return Fit(decode_point(parameters, point), final, initial, converged and is_interior, tuple(unresolved))


def _create_parameter(name: str, value: float | tuple[float, float]) -> Parameter:
    label = f"start[{name!r}]"
    if isinstance(value, tuple | list) and len(value) == 2:
        step = validation.validate_positive(value[1], f"the step of {label}")
        return Parameter((name,), np.array([validation.validate_number(value[0], label)]), "shift", 2 * step)
    if validation.validate_number(value, label) <= 0.0:
        raise ValueError(f"{label} must be positive, got {value}; for either sign, give a pair (value, step)")
    return Parameter((name,), np.array([value], np.float64), "sd")
