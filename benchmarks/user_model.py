"""A user's vectorized functions at order 1, beside a numpy EKF that calls the same functions."""

from functools import partial

import numpy as np
from timing import format_duration, print_header, print_row, time_interleaved

import gmtrack as gt

DT, STEP_COUNT = 0.1, 1000
Q, R, START = np.diag([1e-4, 1e-4, 1e-4, 1e-3]), np.diag([0.01, 1e-4]), np.array([50, 20, 0.3, 2.0])


def propagate_state(x):
    """The state is (x, y, heading, speed)."""
    propagated = x.copy()
    propagated[..., 0] += DT * x[..., 3] * np.cos(x[..., 2])
    propagated[..., 1] += DT * x[..., 3] * np.sin(x[..., 2])
    return propagated


def compute_motion_jacobian(x):
    jacobian = np.zeros((*x.shape, 4)) + np.eye(4)
    jacobian[..., 0, 3] = DT * np.cos(x[..., 2])
    jacobian[..., 1, 3] = DT * np.sin(x[..., 2])
    jacobian[..., 0, 2] = -x[..., 3] * jacobian[..., 1, 3]
    jacobian[..., 1, 2] = x[..., 3] * jacobian[..., 0, 3]
    return jacobian


def measure_polar(x):
    return np.stack([np.hypot(x[..., 0], x[..., 1]), np.arctan2(x[..., 1], x[..., 0])], axis=-1)


def compute_polar_jacobian(x):
    squared = x[..., :1] ** 2 + x[..., 1:2] ** 2
    jacobian = np.zeros((*x.shape[:-1], 2, 4))
    jacobian[..., 0, :2] = x[..., :2] / np.sqrt(squared)
    jacobian[..., 1, :2] = x[..., 1::-1] * [-1, 1] / squared
    return jacobian


def run_numpy_ekf(zs):
    x, P, identity = START, 0.01 * np.eye(4), np.eye(4)
    for z in zs:
        F, x = compute_motion_jacobian(x), propagate_state(x)
        P, H = F @ P @ F.T + Q, compute_polar_jacobian(x)
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        x, P = x + K @ (z - measure_polar(x)), (identity - K @ H) @ P
    return x


def run_gmtrack(zs, has_jacobians, split):
    F, H = (compute_motion_jacobian, compute_polar_jacobian) if has_jacobians else (None, None)
    motion = gt.motion.Nonlinear(propagate_state, Q, F, vectorized=True)
    sensors = {"s": gt.sensors.Nonlinear(measure_polar, R, H, vectorized=True)}
    prior = gt.GaussianMixture.gaussian(START, 0.01)
    f = gt.GaussianSumFilter(prior, motion, sensors, gt.reducers.CTD(1), split=split)
    return f.run(gt.Dataset.from_arrays(np.arange(1.0, len(zs) + 1), {"s": zs})).means[-1]


if __name__ == "__main__":
    rng, states = np.random.default_rng(0), [START]
    for _ in range(STEP_COUNT):
        states.append(propagate_state(states[-1]) + np.sqrt(Q.diagonal()) * rng.normal(size=4))
    zs = measure_polar(np.array(states[1:])) + np.sqrt(R.diagonal()) * rng.normal(size=(STEP_COUNT, 2))
    print_header("a step of `run`", "gmtrack", "numpy EKF", "gmtrack / numpy")
    for label, has_jacobians, split in [
        ("no Jacobians", False, True),
        ("no Jacobians, `split=False`", False, False),
        ("with Jacobians", True, True),
    ]:
        np.testing.assert_allclose(run_gmtrack(zs, has_jacobians, split), run_numpy_ekf(zs), atol=0.01)
        gmtrack_time, peer_time = time_interleaved(
            (partial(run_gmtrack, has_jacobians=has_jacobians, split=split), [zs]),
            (run_numpy_ekf, [zs]),
            rounds=9,
        )
        print_row(
            label,
            format_duration(gmtrack_time / STEP_COUNT),
            format_duration(peer_time / STEP_COUNT),
            f"{gmtrack_time / peer_time:.2f}",
        )
