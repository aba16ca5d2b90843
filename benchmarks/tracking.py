"""Bundled scenarios beside reference filters: python benchmarks/tracking.py [NAME...]."""

import sys
import time
from functools import partial

import numpy as np
from filterpy import kalman
from timing import format_duration, print_header, print_row

import gmtrack as gt
from gmtrack.reducers import CTD

SEED = 11


def run_gaussian_sum(order, scenario, start, rows, method="run"):
    f = gt.GaussianSumFilter(start.prior, scenario.motion, scenario.sensors, CTD(order), start.time)
    return getattr(f, method)(rows)


def run_particle_filter(count, scenario, start, rows):
    return gt.baselines.ParticleFilter(start.prior, scenario.motion, scenario.sensors, start.time, count).run(
        rows
    )


def run_grid_filter(scenario, start, rows):
    """Return the posterior means of `growth`, exact to the grid's resolution."""
    x, means = np.linspace(-45, 45, 901), []
    density = start.prior.pdf(x)
    for step, _, z in rows:
        predicted = x / 2 + 25 * x / (1 + x**2) + 8 * np.cos(1.2 * step)
        density = (
            np.exp(-((x[:, None] - predicted) ** 2) / 20) @ density * np.exp(-((z - x**2 / 20) ** 2) / 2)
        )
        density /= density.sum()
        means.append([density @ x])
    return np.array(means)


def run_filterpy_imm(scenario, start, rows):
    """Return the IMM's means. Its loop calls no gmtrack code."""
    (sensor,), filters, means = scenario.sensors.values(), [], []
    for model in scenario.motion.models:
        kf, (step,) = kalman.KalmanFilter(4, 2), model.steps(0.0, rows[0][0] - start.time, None)
        kf.F, kf.Q = step.transitions[0].matrix(4), step.transitions[0].noise.cov()
        kf.x, kf.P, kf.H, kf.R = start.prior.mean(), start.prior.cov(), sensor.matrix(4), sensor.noise.cov()
        filters.append(kf)
    imm = kalman.IMMEstimator(filters, scenario.motion.mode_probabilities, scenario.motion.transition)
    for _, _, z in rows:
        imm.predict()
        imm.update(z)
        means.append(imm.x.copy())
    return np.array(means)


def create_ctd_methods(*orders):
    return {f"CTD, order {order}": partial(run_gaussian_sum, order) for order in orders}


STUDIES = {
    "glint": (
        100,
        create_ctd_methods(1, 2, 8)
        | {
            "10,000 particles": partial(run_particle_filter, 10_000),
            "smoother, order 8": partial(run_gaussian_sum, 8, method="smooth"),
        },
    ),
    "clutter": (500, create_ctd_methods(1, 4, 16)),
    "growth": (200, create_ctd_methods(4, 16, 32) | {"grid": run_grid_filter}),
    "bearings-only": (
        200,
        create_ctd_methods(4, 8, 16) | {"50,000 particles": partial(run_particle_filter, 50_000)},
    ),
    "air-traffic": (200, create_ctd_methods(2, 4, 8) | {"filterpy IMM": run_filterpy_imm}),
}


def run_study(name, run_count, methods):
    scenario = gt.load_scenario(name)
    seconds, distances, nees = ({label: [] for label in methods} for _ in range(3))
    for run in range(run_count):
        dataset = scenario.simulate(SEED, run)
        start = scenario.start(dataset)
        rows = [(t, sensor, z) for t, sensor, z in start.rows if sensor is not None]
        truth = dataset.truth.values[-len(rows) :]
        for label, method in methods.items():
            if run == 0:
                method(scenario, start, rows)
            start_time = time.perf_counter()
            result = method(scenario, start, rows)
            seconds[label].append((time.perf_counter() - start_time) / len(rows))
            errors = getattr(result, "means", result) - truth
            distances[label].append(np.linalg.norm(errors[:, : scenario.motion.ndim], axis=1))
            if hasattr(result, "covariances"):
                nees[label].append(
                    np.einsum("ti,tij,tj->t", errors, np.linalg.pinv(result.covariances), errors)
                )
    lost_distance = scenario.settings.score.lost
    print_header(f"`{name}`, {run_count} runs", "RMSE", "final RMSE", "NEES", "lost", "time a step")
    for label in methods:
        squares = np.square(distances[label])
        print_row(
            label,
            f"{np.sqrt(squares.mean()):.4g}",
            f"{np.sqrt(squares[:, -1].mean()):.4g}",
            f"{np.mean(nees[label]) / scenario.motion.dim:.3g}" if nees[label] else "-",
            int((squares.max(axis=1) > lost_distance**2).sum()) if lost_distance else "-",
            format_duration(np.mean(seconds[label])),
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        run_study(name, *STUDIES[name])
