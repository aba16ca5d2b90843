"""Means with 95% confidence intervals, over independent runs."""

from typing import NamedTuple

import numpy as np
from scipy import special

from gmtrack._utils.arrays import Floats

CONFIDENCE_LEVEL = 0.95
_UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2
_ROUNDING_TOLERANCE = 1e-9


class Interval(NamedTuple):
    """An estimate and the ends of its interval."""

    value: Floats
    low: Floats
    high: Floats

    def to_columns(self, name: str) -> dict[str, Floats]:
        """Return the table columns `name`, `name`_low and `name`_high."""
        return dict(zip((name, f"{name}_low", f"{name}_high"), map(np.ravel, self), strict=True))


class Sums:
    """The running count, sum and sum of squares of arrays of this `shape`, ignoring NaN."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count, self._sum, self._squares = np.zeros((3, *shape))
        self._has_negative = np.zeros(shape, np.bool_)

    @classmethod
    def from_samples(cls, samples: Floats) -> Sums:
        """Return the sums over the first axis of `samples`."""
        sums = cls(samples.shape[1:])
        sums.count = np.sum(~np.isnan(samples), axis=0, dtype=float)
        sums._sum = np.nansum(samples, axis=0)
        sums._squares = np.nansum(samples**2, axis=0)
        sums._has_negative |= (samples < 0).any(axis=0)
        return sums

    def add(self, sample: Floats) -> None:
        """Add one `sample` to the sums."""
        is_valid = ~np.isnan(sample)
        values = np.where(is_valid, sample, 0.0)
        self.count += is_valid
        self._has_negative |= values < 0
        self._sum += values
        self._squares += values * values

    @property
    def mean(self) -> Floats:
        """The sample mean x̄, which is NaN where there is no sample."""
        mean: Floats = self._sum / self.count
        return mean

    @property
    def standard_error(self) -> Floats:
        """The standard error of the mean, s / √n."""
        variance = np.maximum(self._squares / self.count - self.mean**2, 0)
        error: Floats = np.sqrt(variance / (self.count - 1))
        return error

    def compute_student_interval(self, level: float = CONFIDENCE_LEVEL) -> Interval:
        """Return the mean with Student's interval, x̄ ± t s / √n, for t with n − 1 degrees of freedom."""
        half_width = special.stdtrit(self.count - 1, (1 + level) / 2) * self.standard_error
        return Interval(self.mean, self.mean - half_width, self.mean + half_width)

    def compute_log_interval(self) -> Interval:
        """Return the mean with the interval x̄ exp(± t s / (x̄ √n)), which suits skewed, positive samples."""
        mean, _, high = self.compute_student_interval()
        factor = np.exp(np.where(mean == 0, 0.0, high / mean - 1))
        return Interval(mean, mean / factor, mean * factor)

    def compute_sign_preserving_interval(self) -> Interval:
        """Return the log interval where no sample is negative, and Student's elsewhere."""
        intervals = self.compute_student_interval(), self.compute_log_interval()
        return Interval(*np.where(self._has_negative, *intervals))

    def compute_wilson_interval(self) -> Interval:
        """Return the fraction p of ones among zeros and ones, with Wilson's interval.

        That is (p + c/2 ± √(c p (1 − p) + c²/4)) / (1 + c), where c = z²/n for the normal quantile z.
        """
        fraction = self.mean
        shrinkage = special.ndtri(_UPPER_QUANTILE) ** 2 / self.count
        half_width = np.sqrt(shrinkage * fraction * (1 - fraction) + shrinkage**2 / 4)
        low = (fraction + shrinkage / 2 - half_width) / (1 + shrinkage)
        high = (fraction + shrinkage / 2 + half_width) / (1 + shrinkage)
        return Interval(fraction, np.clip(low, 0, fraction), np.clip(high, fraction, 1))


def compute_nees_band(run_counts: Floats, state_count: int) -> tuple[Floats, Floats]:
    """Return the 95% range of a consistent Gaussian filter's NEES per dimension, averaged over runs.

    Args:
        run_counts: n, in an array of any shape.
        state_count: k. The average is χ² with n k degrees of freedom, divided by n k.

    Returns:
        The low and the high ends, shaped as `run_counts`.
    """
    dof = run_counts * state_count
    return special.chdtri(dof, _UPPER_QUANTILE) / dof, special.chdtri(dof, 1 - _UPPER_QUANTILE) / dof


def compute_paired_test(
    first: Floats, second: Floats, is_rms: bool, level: float = CONFIDENCE_LEVEL
) -> tuple[Interval, Floats]:
    """Compare methods by Student's paired test, over the runs that both finished.

    Args:
        first: Samples (runs, pairs), NaN where a run failed.
        second: The same of the other methods.
        is_rms: Whether the samples are mean squares. The difference is then between the roots of their means,
            with an interval by the delta method.
        level: Of the interval.

    Returns:
        The mean of `first` minus that of `second` with its interval, and the two-sided p-value: (pairs,).
    """
    is_paired = ~np.isnan(first) & ~np.isnan(second)
    first, second = np.where(is_paired, first, np.nan), np.where(is_paired, second, np.nan)
    if is_rms:
        first, second = _linearize_root(first), _linearize_root(second)
    # Two methods that differ by rounding alone are the same, however consistent the difference is.
    is_equal = np.isclose(first, second, rtol=_ROUNDING_TOLERANCE, atol=0)
    sums = Sums.from_samples(np.where(is_equal, 0.0, first - second))
    t = np.where(sums.mean == 0, 0.0, np.abs(sums.mean) / sums.standard_error)
    return sums.compute_student_interval(level), 2 * special.stdtr(sums.count - 1, -t)


def _linearize_root(squares: Floats) -> Floats:
    """Return samples whose mean is the root of the mean square, and whose variance is that root's."""
    scale = np.sqrt(Sums.from_samples(squares).mean)
    return np.where(scale == 0, squares, (squares / scale + scale) / 2)
