"""A million steps with outliers of a million sd, long intervals, and Earth-sized coordinates.

python benchmarks/soak.py [STEPS]

It fails unless every filter stays finite and consistent, in constant memory.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from timing import print_header, print_row

import gmtrack as gt

G = gt.GaussianMixture
BLOCK_SIZE = 10_000
PRIOR = G.gaussian([6_378_137, -4_000_000, 0, 0], 1)
MOTION = gt.motion.ConstantVelocity(2, [1e-4, 1e-2], [0.9, 0.1])
NOISE = G([0.999, 0.001], np.zeros((2, 2)), [np.eye(2), 1e12 * np.eye(2)])
SENSORS = {"a": gt.sensors.Position(NOISE), "b": gt.sensors.Position(NOISE)}

REGION = PRIOR.means[0, :2] + np.array([[-1000], [1000]])
BIRTH = gt.Intensity([0.05], PRIOR.means, [np.diag([200.0, 200, 1, 1]) ** 2])
SURVIVAL, DETECTION, FALSE_ALARMS, CUTOFF = 0.99, 0.9, 10, 10.0


def sample_times(last_time, rng):
    return last_time + rng.choice([0.125, 1, 3600], BLOCK_SIZE, p=[0.9, 0.0999, 0.0001]).cumsum()


def compute_nees(errors, covariances):
    return np.mean(errors * np.linalg.solve(covariances, errors[..., None])[..., 0])


def track_one_target(filter_class, rng):
    """Yield each block's NEES."""
    f, state, last_time = filter_class(PRIOR, MOTION, SENSORS), PRIOR.sample(1, rng), 0.0
    while np.isfinite(f.log_likelihood):
        times, truth = sample_times(last_time, rng), []
        for time in times.tolist():
            state, last_time = MOTION.sample(state, np.zeros(1, int), last_time, time, rng)[0], time
            truth.append(state[0])
        zs = {name: sensor.sample(np.array(truth), rng) for name, sensor in SENSORS.items()}
        rows = ((time, name, zs[name][k]) for k, time in enumerate(times) for name in zs)
        track = f.run(rows, keep_beliefs=False)
        yield compute_nees(track.means - truth, track.covariances)


def track_many_targets(filter_class, rng):
    """Yield each block's NEES over the tracked targets, while at least 90% of them are tracked."""
    sensor = gt.sensors.Position(np.eye(2))
    radar = gt.sensors.Cluttered(sensor, DETECTION, FALSE_ALARMS / np.ptp(REGION, axis=0).prod())
    f, states, last_time = (
        filter_class(MOTION, {"radar": radar}, BIRTH, survival=SURVIVAL),
        np.empty((0, 4)),
        0.0,
    )
    while True:
        errors, covariances, true_count = [], [], 0
        for time in sample_times(last_time, rng).tolist():
            survival = SURVIVAL ** (time - last_time)
            states = states[rng.random(len(states)) < survival]
            states, last_time = (
                MOTION.sample(states, np.zeros(len(states), int), last_time, time, rng)[0],
                time,
            )
            births = rng.poisson(BIRTH.mass * (1 - survival) / (1 - SURVIVAL))
            states = np.vstack([states, BIRTH.normalized().sample(births, rng)])
            detections = sensor.sample(states[rng.random(len(states)) < DETECTION], rng)
            outliers = REGION[0] + rng.normal(0, 1e6, (rng.poisson(0.001), 2))
            scan = np.vstack([detections, outliers, rng.uniform(*REGION, (rng.poisson(FALSE_ALARMS), 2))])
            targets = f.step(time, {"radar": scan})
            true_count += len(states)
            if len(states) and len(targets):
                offsets = targets.means - states[:, None]
                distances = np.linalg.norm(offsets[..., :2], axis=2)
                tracked = np.flatnonzero(distances.min(axis=1) < CUTOFF)
                nearest = distances.argmin(axis=1)[tracked]
                errors.append(offsets[tracked, nearest])
                covariances.append(targets.covariances[nearest])
        if sum(map(len, errors)) < 0.9 * true_count:
            return
        yield compute_nees(np.concatenate(errors), np.concatenate(covariances))


def run_soak_test(generate_nees, filter_class, step_count):
    nees, peaks = [], []
    for _, value in zip(
        range(step_count // BLOCK_SIZE), generate_nees(filter_class, np.random.default_rng(3)), strict=False
    ):
        nees.append(value)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peaks.append(peak / (1e6 if sys.platform == "darwin" else 1e3))
    if len(nees) < step_count // BLOCK_SIZE:
        print_row(filter_class.__name__, f"failed after {len(nees) * BLOCK_SIZE:,} steps")
        return False
    early_peak = peaks[len(peaks) // 10]
    print_row(
        filter_class.__name__,
        f"{np.mean(nees):.3f}",
        f"{max(nees):.3f}",
        f"{early_peak:.0f} MB",
        f"{peaks[-1]:.0f} MB",
    )
    return 0.5 < np.mean(nees) < 1.1 and peaks[-1] < 1.05 * early_peak


if __name__ == "__main__":
    step_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    print_header(
        f"{step_count:,} steps",
        "NEES",
        f"highest over {BLOCK_SIZE:,} steps",
        "memory after a tenth",
        "at the end",
    )
    cases = (
        (track_one_target, gt.GaussianSumFilter),
        (track_one_target, gt.FusionFilter),
        (track_many_targets, gt.MultiTargetFilter),
    )
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # so that each case has its own peak memory
        passed = [pool.submit(run_soak_test, *case, step_count).result() for case in cases]
    sys.exit(not all(passed))
