"""Simulated drives, and helpers for running drafted scenarios."""

import re

import numpy as np
from pymap3d import enu2geodetic

from gmtrack.scenario import parse_scenario

START_TIME = 1775548800  # 2026-04-07 08:00:00 UTC


def simulate_drive(count=30, dt=1.0, velocity=(6.0, 8.0), sd=2.0, seed=0):
    """Return the seconds, and the noisy meters east and north, of `count` fixes at constant `velocity`."""
    seconds = dt * np.arange(count)
    east, north = np.outer(velocity, seconds) + sd * np.random.default_rng(seed).normal(size=(2, count))
    return seconds, east, north


def convert_to_geodetic(east, north):
    """Return the latitude and longitude of `east` and `north`, to the seven decimals that receivers log."""
    return np.round(enu2geodetic(east, north, 0 * east, 48.2, 11.3, 0)[:2], 7)


def parse_accepted_draft(text, directory):
    """Return the scenario in `directory` from the draft `text` without its `undecided` lines."""
    return parse_scenario(re.sub(r"(?m)^undecided\..*\n", "", text), directory / "draft.toml")


def assert_track_extent(result, duration, speed=10.0):
    """Assert that the track of `result` lasts `duration`, and covers the distance at `speed`."""
    times = result.track.times
    positions = result.track.means[:, :2]
    np.testing.assert_allclose(times[-1] - times[0], duration, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(positions[-1] - positions[0]), speed * duration, rtol=0.04)
