"""Diagnostics without truth: whether each sensor's innovations have mean zero and are white.

Each value z is mapped to its *score* Φ⁻¹(F(z)), where F is the distribution that the filter predicted for
it (Rosenblatt, 1952). Under a correct model the scores of one row are independent standard normals, for any
noise distribution. For one Gaussian, the score is the innovation divided by its standard deviation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.data.series import Row
from gmtrack.filtering import GaussianSumFilter
from gmtrack.filtering.epochs import Control
from gmtrack.filtering.innovations import InnovationSeries
from gmtrack.fusion import FusionFilter

_LAG_COUNT = 10
_SIGNIFICANCE_LEVEL = 0.001
"""The probability that a correct model gets any finding, over all sensors. It is higher in a short log."""
_MAX_SCORE = 4.0  # so that a few outliers are not reported as a bias; N(0, 1) exceeds it once in 16,000
_MIN_EFFECT_SIZE = 0.1  # a smaller mean or correlation can be significant in a long log, but is harmless
_MIN_COUNT = 2 * _LAG_COUNT


@dataclass(frozen=True)
class Innovations:
    """Statistics of one sensor's innovations, for each of the m rows of z. An undefined one is NaN.

    Attributes:
        count: (m,) the number of values.
        mean: (m,) the mean of z minus its prediction, in the units of z.
        mean_score: (m,) the mean score, in standard deviations.
        autocorrelation: (m, 10) of the scores, at lags of 1 to 10 measurements.
    """

    count: Floats
    mean: Floats
    mean_score: Floats
    autocorrelation: Floats

    def __repr__(self) -> str:
        mean, lag_1 = self.mean_score.round(2), self.autocorrelation[:, 0].round(2)
        return f"<Innovations: count {self.count}, mean_score {mean}, autocorrelation at lag 1 {lag_1}>"


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`.

    Attributes:
        sensors: The statistics of the innovations, by sensor name.
        findings: A sentence for each test that failed.
    """

    sensors: dict[str, Innovations]
    findings: tuple[str, ...]

    def __str__(self) -> str:
        if not any((sensor.count >= _MIN_COUNT).any() for sensor in self.sensors.values()):
            return f"No sensor has the {_MIN_COUNT} measurements that the tests need."
        return "\n".join(self.findings) or "The innovations show no bias and no correlation in time."

    def __repr__(self) -> str:
        return f"<Diagnosis of ({', '.join(self.sensors)})>\n{self}"


def diagnose(f: Any, rows: Iterable[Row], control: Control = None, *, steps: int | None = None) -> Diagnosis:
    """Test each sensor's innovations for a mean and, by the Ljung-Box statistic, for correlation in time.

    A bias that all sensors share shifts the track, and cannot be detected. Scans in clutter are skipped.

    Args:
        f: A `GaussianSumFilter` or a `FusionFilter` that has not processed `rows`. It is left unchanged.
        rows: As for `run`.
        control: As for `run`.
        steps: Use only the first `steps` times.

    Returns:
        Each sensor's statistics, and a sentence for each failed test. Print it to read those.

    Examples:
        >>> import gmtrack as gt
        >>> pair = {"a": gt.sensors.Position(1), "b": gt.sensors.Position(1)}
        >>> f = gt.GaussianSumFilter(gt.GaussianMixture.gaussian(0, 1), gt.motion.RandomWalk(1, 0), pair)
        >>> log = gt.Dataset.from_arrays(range(1, 101), {"a": np.zeros(100), "b": np.ones(100)})
        >>> diagnose(f, log).sensors["b"].mean.round(1)
        array([0.5])
    """
    if not isinstance(f, GaussianSumFilter | FusionFilter):
        raise ValueError(f"f must be a GaussianSumFilter or a FusionFilter, not {type(f).__name__}")
    step_count = steps and validation.validate_integer(steps, "steps")
    innovations = f.compute_innovations(rows, control, step_count)
    sensors = {name: _summarize_series(series) for name, series in innovations.items() if len(series)}
    test_count = 2 * sum(len(sensor.count) for sensor in sensors.values())
    findings: list[str] = []
    for name, sensor in sensors.items():
        findings += _generate_findings(name, sensor, _SIGNIFICANCE_LEVEL / test_count)
    return Diagnosis(sensors, tuple(findings))


def _summarize_series(series: InnovationSeries) -> Innovations:
    pairs = np.stack([series.values, series.scores.clip(-_MAX_SCORE, _MAX_SCORE)], axis=1)  # (n, 2, m)
    counts = np.isfinite(pairs[:, 0]).sum(axis=0)
    means = np.nansum(pairs, axis=0) / np.where(counts, counts, np.nan)
    autocorrelation = np.full((len(counts), _LAG_COUNT), np.nan)
    for row in np.flatnonzero(counts >= _MIN_COUNT):
        scores = pairs[:, 1, row]
        centered = scores[np.isfinite(scores)] - means[1, row]
        if centered.any():
            products = [centered[lag:] @ centered[:-lag] for lag in range(1, _LAG_COUNT + 1)]
            autocorrelation[row] = products / (centered @ centered)
    return Innovations(counts, means[0], means[1], autocorrelation)


def _generate_findings(name: str, statistics: Innovations, level: float) -> Iterator[str]:
    """Yield a sentence for each test that the sensor `name` fails at the significance `level`."""
    lags = np.arange(1, _LAG_COUNT + 1)
    for row in np.flatnonzero(statistics.count >= _MIN_COUNT):
        count = statistics.count[row]
        correlations = np.nan_to_num(statistics.autocorrelation[row])
        label = name if len(statistics.count) == 1 else f"{name}, row {row} of z"
        mean = statistics.mean_score[row]
        # Positive autocorrelation inflates the variance of the mean.
        variance = max(1.0 + 2.0 * correlations @ (1.0 - lags / count), 1.0) / count
        if abs(mean) > _MIN_EFFECT_SIZE and mean**2 / variance > chdtri(1, level):
            yield (
                f"{label}: its innovations average {statistics.mean[row]:+.3g} ({mean:+.2f} sd), which "
                "points to a bias or a scale error, in it or in another sensor."
            )
        peak_index = np.abs(correlations).argmax()
        ljung_box = count * (count + 2) * (correlations**2 / (count - lags)).sum()
        if abs(correlations[peak_index]) > _MIN_EFFECT_SIZE and ljung_box > chdtri(_LAG_COUNT, level):
            cause = "correlated noise (a bias with a tau) or to too little process noise"
            if correlations[peak_index] < 0.0:
                cause = "too much process noise, or to too little noise on the sensor"
            yield (
                f"{label}: its innovations are correlated in time ({correlations[peak_index]:+.2f} at lag "
                f"{peak_index + 1}), which points to {cause}."
            )
