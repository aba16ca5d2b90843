"""A track is invariant to the coordinate frame, the units and the order of the state."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack import sensors


class Frame(NamedTuple):
    order: tuple = (0, 1, 2, 3)
    rotation: float = 0.0
    origin: float = 0.0
    meter: float = 1.0
    second: float = 1.0
    start: float = 0.0

    def transform_vector(self, xy):
        cos, sin = np.cos(self.rotation), np.sin(self.rotation)
        return self.meter * np.array([[cos, -sin], [sin, cos]]) @ xy

    def transform_point(self, xy):
        return self.origin + self.transform_vector(xy)

    def compute_state_transform(self):
        """Return the matrix and the offset that map (x, y, vx, vy) into this frame."""
        matrix = np.kron(np.diag([1, 1 / self.second]), self.transform_vector(np.eye(2)))
        return matrix[list(self.order)], np.array([self.origin, self.origin, 0, 0])[list(self.order)]


FRAMES = {
    "state order": Frame(order=(2, 1, 3, 0)),
    "rotated away from the branch cut": Frame(rotation=np.pi / 2),
    "large origin and start time": Frame(origin=6.4e6, start=1.7e9),
    "millimeters and milliseconds": Frame(meter=1e3, second=1e3),
}


def create_motion(frame, intensity):
    permutation = np.ix_(frame.order, frame.order)
    indices = np.argsort(frame.order)
    q = intensity * frame.meter**2 / frame.second**3
    return gt.motion.Linear(
        lambda dt: (np.eye(4) + dt * np.eye(4, k=2))[permutation],
        lambda dt: q * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))[permutation],
        blocks={"position": indices[:2], "velocity": indices[2:]},
    )


def create_sensors(frame):
    meter, second = frame.meter, frame.second
    gps = sensors.Position([meter**2] * 2)
    radar = sensors.RangeBearing(frame.transform_point([60, 2]), [meter**2, 4e-4])
    return {
        "gps": gps.with_errors(bias=gt.Unknown(meter, tau=10 * second), latency=0.2 * second),
        "radar": radar.with_errors(bias=[0.3 * meter, 0.01], scale=gt.Unknown([0.02, 0])),
        "anchor": sensors.Range(None, meter**2),
    }


def generate_rows(frame):
    """Yield rows in which the radar's bearing crosses ±π, some ranges are missing, and the GPS jumps."""
    rng = np.random.default_rng(3)
    for step in range(1, 17):
        elapsed = step + 0.25 * (step % 3)
        time = frame.start + frame.second * elapsed
        target = elapsed * np.array([1, 0.3])
        yield time, "gps", frame.transform_point(target + rng.normal(size=2) + 20 * (step > 10))
        dx, dy = frame.transform_vector(target - [60, 2] + rng.normal(size=2))
        yield time, "radar", [np.hypot(dx, dy) if step % 4 else np.nan, np.arctan2(dy, dx)]
        anchor = np.array([20, 40 * (-1) ** step])
        distance = frame.meter * (np.hypot(*(target - anchor)) + rng.normal())
        noise = frame.meter**2 * (1 + step % 2)
        yield time, "anchor", gt.Measurement(distance, noise, frame.transform_point(anchor))


@cache
def compute_moments(filter_type, method, frame):
    """Return the means and covariances of the track in `frame`, transformed back to the default frame."""
    matrix, offset = frame.compute_state_transform()
    prior = gt.GaussianMixture.gaussian(matrix @ [0, 0, 1, 0.3] + offset, matrix @ matrix.T)
    motion = gt.motion.Switching([create_motion(frame, q) for q in (0.01, 1.0)], [[0.9, 0.1], [0.2, 0.8]])
    # An isotropic component could be split along any axis, so splitting would depend on the frame.
    options = {} if filter_type is gt.baselines.IMM else {"split": False}
    tracker = filter_type(prior, motion, create_sensors(frame), time=frame.start, **options)
    track = getattr(tracker, method)(generate_rows(frame))
    inverse = np.linalg.inv(matrix)
    return (track.means[:, :4] - offset) @ inverse.T, inverse @ track.covariances[:, :4, :4] @ inverse.T


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(
    ("filter_type", "method"),
    [(gt.GaussianSumFilter, "smooth"), (gt.FusionFilter, "run"), (gt.baselines.IMM, "run")],
)
def test_result_is_invariant_to_the_frame(filter_type, method, frame):
    actual, expected = (compute_moments(filter_type, method, variant) for variant in (FRAMES[frame], Frame()))
    assert_allclose(actual[0], expected[0], atol=1e-3)
    assert_allclose(actual[1], expected[1], atol=1e-3)
