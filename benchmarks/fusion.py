"""Fusion: the cost of a step and of each rule, and the accuracy of pools.

python benchmarks/fusion.py [--runs N] [speed] [pools]
"""

import argparse
import itertools
from functools import partial

import numpy as np
from filterpy.kalman import KalmanFilter
from scipy.special import softmax
from timing import create_random_mixture, format_duration, print_header, print_row, time_interleaved

import gmtrack as gt

RULES = "symmetric-kl", "uniform", "alpha-pairwise", "ci-determinant", "ci-trace", "chernoff", "alpha-pool"
ANCHORS = [-300, -300], [300, -100], [100, 400], [-400, 150]


def benchmark_pools(run_count):
    rng, axis = np.random.default_rng(1), np.linspace(-16, 24, 241)
    grid, cell_area = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2), (axis[1] - axis[0]) ** 2

    def compute_total_variation(log_density, pool):
        return np.abs(softmax(log_density) - pool.pdf(grid) * cell_area).sum() / 2

    def transform_means(p, scale, shift):
        return gt.GaussianMixture(p.weights, scale * p.means + shift, p.covariances)

    print_header(
        f"mean total variation, {run_count} pairs",
        "exponential",
        "at order 8",
        "α = 0.5",
        "p with p",
        "p with p + 1e-7",
    )
    for name, scale, shift in (
        ("means N(0, I)", 1 / 3, 0),
        ("means N(0, 9 I)", 1, 0),
        ("centres 11 apart", 0.5, 8),
    ):
        errors = []
        for _ in range(run_count):
            p, q = (transform_means(create_random_mixture(4, 2, rng), scale, offset) for offset in (0, shift))
            log_p, log_q = p.logpdf(grid), q.logpdf(grid)
            targets_and_pools = [
                ((log_p + log_q) / 2, gt.fusion.exponential_mixture([p, q], [1, 1])),
                ((log_p + log_q) / 2, gt.fusion.exponential_mixture([p, q], [1, 1], gt.reducers.CTD(8))),
                (2 * np.logaddexp(log_p / 2, log_q / 2), gt.fusion.alpha_mixture([p, q], [1, 1], 0.5)),
                (log_p, gt.fuse([p, p]).belief),
                (log_p, gt.fuse([p, transform_means(p, 1, 1e-7)]).belief),
            ]
            errors.append([compute_total_variation(*pair) for pair in targets_and_pools])
        print_row(name, *(f"{error:.4f}" for error in np.mean(errors, axis=0)))


def create_step_benchmark(sensors, step_count, **options):
    """Return an entry for `race`: a function that filters a log, and a log of the `glint` target."""
    rng, motion, state = np.random.default_rng(1), gt.load_scenario("glint").motion, np.zeros((1, 4))
    named_sensors, rows = {f"s{index}": sensor for index, sensor in enumerate(sensors)}, []
    for time in range(step_count):
        state, _ = motion.sample(state, np.zeros(1, int), time, time + 1, rng)
        rows.append(
            (time + 1, {name: sensor.sample(state, rng)[0] for name, sensor in named_sensors.items()})
        )

    def filter_log(log):
        f = gt.FusionFilter(gt.GaussianMixture.gaussian(np.zeros(4), 1), motion, named_sensors, **options)
        for time, measurements in log:
            f.step(time, measurements)

    return filter_log, [rows]


def benchmark_speed(run_count):
    kf = KalmanFilter(4, 2)
    kf.F, kf.H = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
    kalman = lambda z: (kf.predict(), kf.update(z)), np.zeros((500, 2))
    (glint,), gaussian_sensor = gt.load_scenario("glint").sensors.values(), gt.sensors.Position(np.eye(2))
    ranges = [gt.sensors.Range(np.multiply(anchor, 10), 1.0) for anchor in ANCHORS]
    print_header("fused step, order 8, d = 4", "time", "filterpy Kalman steps")
    for name, sensors, step_count, options in [
        ("4 sensors, mixture noise", [glint] * 4, 100, {}),
        ("32 sensors, mixture noise", [glint] * 32, 30, {}),
        ("4 sensors, Gaussian noise", [gaussian_sensor] * 4, 100, {}),
        ("4 ranges, Gaussian noise", ranges, 100, {}),
        ("4 sensors, mixture noise, no feedback", [glint] * 4, 30, {"feedback": False}),
    ]:
        fusion_seconds, kalman_seconds = time_interleaved(
            create_step_benchmark(sensors, step_count, **options), kalman, rounds=15
        )
        print_row(
            name,
            format_duration(fusion_seconds / step_count),
            f"{fusion_seconds / step_count / kalman_seconds:.1f}",
        )
    rng = np.random.default_rng(1)
    belief_sets = [[create_random_mixture(8, 4, rng) for _ in range(4)] for _ in range(3)]
    print_header("`fuse`, 4 beliefs of 8 components, d = 4", "pool", "time")
    for rule, pool in [
        *itertools.product(RULES, ["exponential"]),
        *itertools.product(RULES[:1], ["linear", "alpha", "bayes"]),
    ]:
        print_row(
            rule,
            pool,
            format_duration(
                *time_interleaved((partial(gt.fuse, weights=rule, pool=pool), belief_sets), rounds=2)
            ),
        )


if __name__ == "__main__":
    parts = {"speed": benchmark_speed, "pools": benchmark_pools}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.runs)
