"""Detection and correction of fitted values that have collapsed toward zero.

The likelihood often becomes flat as an sd, a q or a weight shrinks, and the search then stops anywhere below
what the data can resolve. A filter with such a value claims a precision that the data do not support.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import normalize_name
from gmtrack.data.dataset import Dataset
from gmtrack.scenario.builders import to_measurement
from gmtrack.scenario.scenario import Scenario
from gmtrack.tuning.parameters import Parameter, get_noise_scales, has_accuracy

_SIGNIFICANT_DROP = 2.0  # in log-likelihood: it distinguishes two values at about 95% confidence
_SHRINK_FACTOR = 100.0  # an sd divided by this approximates zero
_BISECTION_COUNT = 7
_MAX_NARROW_WEIGHT = 0.05  # the total weight allowed for components that are narrower than the quantization
_MIN_DIFFERENCE_COUNT = 10  # fewer could lie on a grid by coincidence
_MAX_TESTED_ROWS = 5000  # the number of rows that are tested for quantization

_ADVICE = "Give its sd from a data sheet or a static test, and tune the rest: gmtrack tune FILE motion.q"


def restore_unresolved(
    log_likelihood: Callable[[Floats], float], point: Floats, parameters: Sequence[Parameter]
) -> tuple[Floats, list[str]]:
    """Increase each value that is indistinguishable from zero to its upper confidence limit or its start.

    Args:
        log_likelihood: A function of the coordinates, which are zero at the initial values.
        point: The maximizer.
        parameters: The parameters of the coordinates.

    Returns:
        The new point, and the keys that were increased. Each costs at most `_SIGNIFICANT_DROP`.
    """
    point = point.copy()
    unresolved = []
    keys = [(key, parameter.rule) for parameter in parameters for key in parameter.coordinate_keys]
    for index, (key, rule) in enumerate(keys):
        if rule == "shift" or point[index] >= 0:
            continue
        if (limit := _find_upper_limit(log_likelihood, point, index)) is not None:
            point[index] = limit
            unresolved.append(key)
    return point, unresolved


def _find_upper_limit(log_likelihood: Callable[[Floats], float], point: Floats, index: int) -> float | None:
    """Return the highest `point[index]`, up to zero, that costs less than `_SIGNIFICANT_DROP`.

    Return None if the data distinguish the value from zero.
    """
    threshold = log_likelihood(point) - _SIGNIFICANT_DROP

    def is_plausible(value: float) -> bool:
        return log_likelihood(np.where(np.arange(len(point)) == index, value, point)) > threshold

    low, high = float(point[index]), 0.0
    if not is_plausible(low - math.log(_SHRINK_FACTOR)):
        return None
    if is_plausible(high):
        return high
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        low, high = (middle, high) if is_plausible(middle) else (low, middle)
    return low


def check_noise_is_nonzero(
    fitted: Scenario, tuned: Sequence[str], log_likelihood: Callable[[Scenario], float], best: float
) -> None:
    """Raise a ValueError if the measurements are as likely without a sensor's noise on some axis.

    Args:
        fitted: The scenario with the fitted values.
        tuned: The keys of those values.
        log_likelihood: A function of a scenario.
        best: Its value for `fitted`.
    """
    threshold = best - _SIGNIFICANT_DROP
    for name in _generate_tuned_sensors(fitted, tuned):
        by_axis: dict[str, dict[str, float]] = defaultdict(dict)
        for key, value in get_noise_scales(fitted, name).items():
            is_variance = ".covariance" in normalize_name(key)
            axis = "" if is_variance else re.sub(r".*\.sd", "", normalize_name(key))
            by_axis[axis][key] = value / _SHRINK_FACTOR ** (2 if is_variance else 1)
        for shrunk in by_axis.values():
            if shrunk.keys() & tuned and log_likelihood(fitted.with_values(shrunk)) > threshold:
                raise ValueError(
                    f"{next(iter(shrunk))} falls towards zero: the log is as likely without that noise. Its "
                    f"errors are smooth in time, small beside the motion, or shared by sensors. {_ADVICE}"
                )


def check_noise_exceeds_quantization(
    fitted: Scenario, tuned: Sequence[str], datasets: Sequence[Dataset]
) -> None:
    """Raise a ValueError if a `tuned` noise of `fitted` is only the quantization of z in `datasets`."""
    for name in _generate_tuned_sensors(fitted, tuned):
        sensor = fitted.sensors[name]
        if sensor.association is not None:
            continue
        rows = (z for dataset in datasets for _, sensor_name, z in dataset if sensor_name == name)
        z = np.array([to_measurement(row).z for row in islice(rows, _MAX_TESTED_ROWS)])
        sds = np.sqrt(sensor.noise.covariances.diagonal(axis1=1, axis2=2))
        for values, sd in zip(z.reshape(-1, sensor.dim).T, sds.T, strict=True):
            step = _estimate_quantization_step(values[~np.isnan(values)])
            is_narrow = sd < step / 2  # quantization alone has an sd of step / √12
            if sensor.noise.weights[is_narrow].sum() > _MAX_NARROW_WEIGHT:
                raise ValueError(
                    f"sensors.{name}.noise falls to an sd of {sd.min():.2g}, but its values go in steps of "
                    f"{step:.2g}. The fit has found only their rounding, as when errors are smooth in "
                    "time or values are held. " + _ADVICE
                )


def _generate_tuned_sensors(scenario: Scenario, tuned: Sequence[str]) -> Iterator[str]:
    """Yield the sensors with an sd or covariance among the `tuned` keys, and no per-row accuracy."""
    for name in scenario.sensors:
        if not has_accuracy(scenario, name) and get_noise_scales(scenario, name).keys() & tuned:
            yield name


def _estimate_quantization_step(values: Floats) -> float:
    """Return the step of the grid that `values` lie on, or 0 if there is none.

    Second differences are small multiples of it, even where a map projection has distorted the grid.
    """
    differences = np.abs(np.diff(values, 2))
    mean = differences.sum() / max(len(differences), 1)
    differences = differences[differences > mean / 10]  # the rest are zero except for that distortion
    if len(differences) < _MIN_DIFFERENCE_COUNT:
        return 0.0
    multiples = differences / differences.min()
    is_grid = np.mean(np.abs(multiples - np.rint(multiples)) < 0.1) > 0.9
    return float(differences.min()) if is_grid else 0.0
