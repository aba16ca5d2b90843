"""The nonlinear models of two bundled scenarios, which are standard tests of filters.

They are the univariate nonstationary growth model, and the noisy pendulum of Särkkä and Svensson, Bayesian
Filtering and Smoothing (2023). The names of the four factories enter the code checksum of stored studies.
"""

from functools import partial

import numpy as np

from gmtrack import motion, sensors
from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import GaussianMixture


def _propagate_growth(x: Floats, time: float) -> Floats:
    next_x: Floats = x / 2 + 25 * x / (1 + x**2) + 8 * np.cos(1.2 * time)
    return next_x


def _measure_growth(x: Floats) -> Floats:
    return x**2 / 20


def _propagate_pendulum(states: Floats, dt: float, gravity: float) -> Floats:
    angle, rate = states.T
    return np.column_stack([angle + rate * dt, rate - gravity * np.sin(angle) * dt])


def _measure_pendulum(states: Floats) -> Floats:
    return np.sin(states[:, :1])


def growth_motion(noise: GaussianMixture) -> motion.Nonlinear:
    """Return x′ = x/2 + 25x/(1 + x²) + 8cos(1.2k) + `noise`, where step k ends at k seconds."""
    return motion.Nonlinear(_propagate_growth, noise, vectorized=True)


def growth_sensor(noise: GaussianMixture) -> sensors.Nonlinear:
    """Return z = x²/20 + `noise`."""
    return sensors.Nonlinear(_measure_growth, noise, vectorized=True)


def pendulum_motion(q: float, dt: float, gravity: float = 9.81) -> motion.Nonlinear:
    """Return θ′ = θ + ω `dt` and ω′ = ω − `gravity` sin θ `dt`, with white acceleration of intensity `q`.

    θ is not wrapped, so it counts full turns.
    """
    dt = validation.validate_positive(dt, "dt")
    noise = validation.validate_number(q, "q", 0.0) * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    propagate = partial(_propagate_pendulum, gravity=validation.validate_number(gravity, "gravity"))
    return motion.Nonlinear(propagate, noise, vectorized=True, dt=dt, blocks={"angle": 0, "rate": 1})


def pendulum_sensor(noise: GaussianMixture) -> sensors.Nonlinear:
    """Return z = sin θ + `noise`."""
    return sensors.Nonlinear(_measure_pendulum, noise, vectorized=True)
