"""A control input that changes between measurements, such as odometry."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.models.representation import ParameterRepr


class Controls(ParameterRepr):
    """A piecewise-constant control. A filter integrates through every change.

    Args:
        times: (T,), increasing. The control is undefined after the last.
        values: (T, k), or (T,) if k is 1. Each holds over the interval that ends at its time.
        start: When the first value begins to hold. By default it holds from any earlier time.

    Examples:
        >>> speed = Controls([9, 10], [1.0, 0.0])
        >>> [(start, end, value.tolist()) for start, end, value in speed.pieces(0.0, 10.0)]
        [(0.0, 9.0, [1.0]), (9.0, 10.0, [0.0])]
    """

    def __init__(self, times: ArrayLike, values: ArrayLike, start: float | None = None) -> None:
        self._times = validation.validate_vector(times, "times")
        self._start = None if start is None else validation.validate_number(start, "start")
        if len(invalid := self._times[np.diff(self._times, prepend=self.span[0]) <= 0.0]):
            raise ValueError(f"times must increase from the control's start; {invalid[0]:.15g} does not")
        array, count = validation.validate_finite_array(values, "values"), len(self._times)
        if array.ndim not in (1, 2) or len(array) != count or array.size == 0:
            raise ValueError(f"values must have a row for each of the {count} times, not shape {array.shape}")
        self._values = array.reshape(count, -1)

    @classmethod
    def from_increments(cls, times: ArrayLike, increments: ArrayLike, start: float) -> Self:
        """Return the rates that integrate to `increments`.

        Args:
            times: (T,), increasing.
            increments: (T, k), each since the previous time, such as the distance and the turn.
            start: The time at which the first increment begins.
        """
        parsed = cls(times, increments, validation.validate_number(start, "start"))
        return cls(times, parsed._values / np.diff(parsed._times, prepend=start)[:, None], start)

    @property
    def span(self) -> tuple[float, float]:
        """The first and the last time at which the control is defined."""
        return -math.inf if self._start is None else self._start, float(self._times[-1])

    def __call__(self, time: float) -> Floats:
        """Return the value (k,) that holds just before `time`."""
        self._check_span(time, time)
        value: Floats = self._values[self._times.searchsorted(time)].copy()
        return value

    def split_intervals(self, times: Floats) -> tuple[Floats, Floats]:
        """Split the intervals between the increasing `times` at every change of the control.

        Returns:
            The edges (P + 1,) of the segments, and the value (P, k) on each.
        """
        self._check_span(times[0], times[-1])
        first, last = self._times.searchsorted([times[0], times[-1]])
        edges = np.union1d(times, self._times[first:last])
        return edges, self._values[self._times.searchsorted(edges[1:])]

    def pieces(self, start: float, end: float) -> Iterator[tuple[float, float, Floats]]:
        """Yield (start, end, value) for each constant segment of the control from `start` to `end`."""
        edges, values = self.split_intervals(np.array([start, end]))
        return zip(edges[:-1].tolist(), edges[1:].tolist(), values, strict=True)

    def _check_span(self, start: float, end: float) -> None:
        """Raise a ValueError unless the control is defined from `start` to `end`."""
        first, last = self.span
        if start < first:
            raise ValueError(f"the control begins at time {first:.15g}, but is needed from {start:.15g}")
        if end > last:
            raise ValueError(
                f"the control ends at time {last:.15g}, but is needed up to {end:.15g}; each value holds "
                "over the interval that ends at its time"
            )
