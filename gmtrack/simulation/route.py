"""Scripted motion, for a target or for the platform that carries a sensor."""

import cmath
import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack.simulation.settings import RouteSettings


class _Arc(NamedTuple):
    """Planar motion at a constant turn rate, from `start_time`, with vectors written as x + iy."""

    start_time: float
    position: complex
    velocity: complex
    turn_rate: float

    def compute_state(self, time: float) -> tuple[complex, complex]:
        """Return position p + v e^(iωt/2) t sinc(ωt/2) and velocity v e^(iωt), t = `time` − `start_time`."""
        elapsed = time - self.start_time
        half_turn = self.turn_rate * elapsed / 2
        chord = elapsed * (math.sin(half_turn) / half_turn if half_turn else 1.0)
        rotation = cmath.exp(1j * half_turn)
        return self.position + self.velocity * rotation * chord, self.velocity * rotation**2


class Route:
    """The route of `settings`, as a function from time to position. Any altitude changes at a constant rate.

    Examples:
        >>> route = Route(RouteSettings(position=[0, 5], velocity=[2, 0]))
        >>> route(3.0).tolist()
        [6.0, 5.0]
    """

    def __init__(self, settings: RouteSettings) -> None:
        self._settings = settings
        straight = _Arc(0.0, complex(*settings.position[:2]), complex(*settings.velocity[:2]), 0.0)
        self._arcs = [straight]
        for leg in settings.legs:
            arc = straight._replace(turn_rate=math.radians(leg.turn_degrees) / leg.duration)
            end_time = arc.start_time + leg.duration
            straight = _Arc(end_time, *arc.compute_state(end_time), 0.0)
            self._arcs += [arc, straight]

    def compute_state(self, time: float) -> dict[str, float]:
        """Return position, velocity, acceleration and turn rate at `time`, keyed by state name."""
        started_count = bisect_right(self._arcs, time, key=lambda arc: arc.start_time)
        arc = self._arcs[max(started_count - 1, 0)]
        position, velocity = arc.compute_state(time)
        state = {"omega": arc.turn_rate}
        for prefix, vector in (("", position), ("v", velocity), ("a", 1j * arc.turn_rate * velocity)):
            state |= {f"{prefix}x": vector.real, f"{prefix}y": vector.imag}
        if len(self._settings.position) == 3:
            climb_rate = self._settings.velocity[2]
            state |= {"z": self._settings.position[2] + climb_rate * time, "vz": climb_rate, "az": 0.0}
        return state

    def __call__(self, time: float) -> Floats:
        """Return the position (2,) or (3,) at `time`."""
        return self._compute_vector(time, "x", "y", "z")

    def velocity(self, time: float) -> Floats:
        """Return the velocity (2,) or (3,) at `time`."""
        return self._compute_vector(time, "vx", "vy", "vz")

    def _compute_vector(self, time: float, *names: str) -> Floats:
        state = self.compute_state(time)
        return np.array([state[name] for name in names if name in state])
