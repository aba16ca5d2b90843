"""Readings as they would be without their sensors' errors.

Two sensors are compared only in what both measure. A bias or a latency adds to a sensor's H, and so would
hide that they measure the same thing.
"""

from collections.abc import Iterable

import numpy as np

from gmtrack._kernels.fusion.lines import SOURCE, H, Y
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.fusion.health.accounts import Health
from gmtrack.models.state import StateSpace
from gmtrack.sensors import Sensor
from gmtrack.sensors.base import find_error_wrapper


class Corrections:
    """For the sensors of a filter, which are bound to its `state`.

    The errors are taken from the state's `prediction` (d,). Estimates made after the readings would draw
    those together, and so suggest a correlation.
    """

    def __init__(self, sensors: Iterable[Sensor], state: StateSpace) -> None:
        own = state.without_unknowns()
        terms = [errors.latency_terms if errors else (0.0, -1) for errors in map(find_error_wrapper, sensors)]
        self._known = np.array([known for known, _ in terms])
        self._unknown = np.array([np.arange(state.dim) == index for _, index in terms], np.float64)
        has_latency = self._known.any() or self._unknown.any()
        self._rates = own.rates() if has_latency else np.zeros((own.dim, own.dim))
        self._is_needed = bool(has_latency or state.unknowns)

    def rows(self, rows: Floats, places: Ints | int, prediction: Floats) -> Floats:
        """Rows (n, d) of the H of the sensors at these `places`, as h exp(A τ) and without error states."""
        if not self._is_needed:
            return rows
        dim = len(self._rates)
        latencies = np.reshape((self._known + self._unknown @ prediction)[places], (-1, 1))
        change = latencies * (rows[:, :dim] @ self._rates)
        corrected = np.zeros_like(rows)
        corrected[:, :dim] = rows[:, :dim] + change + latencies / 2 * (change @ self._rates)
        return corrected

    def lines(self, lines: Floats, prediction: Floats) -> Floats:
        """The readings with such rows, and with y moved by the difference that this makes."""
        if not self._is_needed:
            return lines
        columns = slice(H, H + len(prediction))
        corrected = lines.copy()
        corrected[:, columns] = self.rows(lines[:, columns], lines[:, SOURCE].astype(np.int64), prediction)
        corrected[:, Y] += (corrected[:, columns] - lines[:, columns]) @ prediction
        return corrected

    def worth(self, health: Health, prediction: Floats) -> Floats:
        """(S,) what each sensor's reading is worth as evidence of a correlation.

        Its correction is uncertain, and that error lasts. So only the noise's share of the variance counts.
        """
        if not self._is_needed:
            return health.whiteness
        count, size, _ = health.latest.shape
        latest = health.latest.reshape(count * size, -1)
        changes = self.rows(latest[:, 1:], np.arange(count).repeat(size), prediction) - latest[:, 1:]
        doubts = (changes @ health.state[:, 1:] * changes).sum(axis=1)
        shares = 1.0 - doubts / (latest[:, 0] + doubts + 1e-150)
        worth: Floats = health.whiteness * shares.reshape(count, size).min(axis=1)
        return worth
