"""The figures of docs/model-accuracy.md, and those of docs/real-data.md that use error states.

Set $GMTRACK_DATA for the real logs.
"""

import copy
import itertools
import math
import os

import numpy as np
from timing import format_duration, print_header, print_row, time_interleaved

import gmtrack as gt

G = gt.GaussianMixture


def create_numpy_ekf(scenario, dataset):
    """Return a function that computes the means of a numpy EKF on (x, y, heading, gyro bias, range scale)."""
    start = scenario.start(dataset)
    rows = [(time, scenario.sensors[name].position.tolist(), z.item()) for time, name, z in dataset]
    edges, controls = dataset.control.split_intervals(np.array([time for time, _, _ in rows]))
    segments = list(zip(edges[1:].tolist(), np.diff(edges).tolist(), controls.tolist(), strict=True))
    q = scenario.value("motion.q")
    Q = np.diag([q, q, scenario.value("motion.q_heading"), 0, 0])
    R = scenario.value("sensors.beacon0.noise.sd") ** 2

    def run_ekf(_):
        x, P = start.prior.moments()
        F = np.eye(5)
        segment_index = 0
        means = []
        for time, (east, north), z in rows:
            while segment_index < len(segments) and segments[segment_index][0] <= time:
                _, dt, (speed, rate) = segments[segment_index]
                turn = dt * (rate - x[3])
                dx = dt * speed * math.cos(x[2] + turn / 2)
                dy = dt * speed * math.sin(x[2] + turn / 2)
                F[:3, 2:4] = [[-dy, dy * dt / 2], [dx, -dx * dt / 2], [1, -dt]]
                x = x + np.array([dx, dy, turn, 0, 0])
                P = F @ P @ F.T + Q * dt
                segment_index += 1
            distance = math.hypot(x[0] - east, x[1] - north)
            gain = (1 + x[4]) / distance
            H = np.array([gain * (x[0] - east), gain * (x[1] - north), 0, 0, distance])
            cross = P @ H
            K = cross / (H @ cross + R)
            x = x + K * (z - (1 + x[4]) * distance)
            P = P - np.outer(K, cross)
            means.append(x)
        return np.array(means)

    return run_ekf


def measure_plaza():
    scenario = gt.load_scenario("plaza")
    (dataset,) = scenario.datasets()
    print_header("plaza", "RMSE", "NEES", "smoothed RMSE", "smoothed NEES")
    no_scale = {"sensors.*.scale": None}
    no_bias = {"motion.turn_rate_bias": None}
    for name, values in {
        "bundled": {},
        "no scale": no_scale,
        "no bias": no_bias,
        "neither": no_scale | no_bias,
    }.items():
        runs = (scenario.with_values(values).run(dataset, smooth=smooth).summary for smooth in (False, True))
        print_row(name, *(f"{summary[key]:.3f}" for summary in runs for key in ("rmse", "nees")))

    start = scenario.start(dataset)
    peer = create_numpy_ekf(scenario, dataset)
    print_header("plaza", "gmtrack", "numpy EKF", "times as fast", "largest distance between them")
    for name, values in {"bundled": {}, "split = true": {"filter.split": True}}.items():
        variant = scenario.with_values(values)

        def run_gmtrack(_, variant=variant):
            return variant.build_filter(start).run(dataset, keep_beliefs=False).means

        gmtrack_time, peer_time = time_interleaved((run_gmtrack, [0]), (peer, [0]), rounds=15)
        max_distance = np.linalg.norm((run_gmtrack(0) - peer(0))[:, :2], axis=1).max()
        print_row(
            name,
            format_duration(gmtrack_time),
            format_duration(peer_time),
            f"{peer_time / gmtrack_time:.1f}",
            f"{max_distance:.1g}",
        )

    def step_gmtrack(_):
        f = scenario.build_filter(start)
        for time, name, z in dataset:
            f.step(time, {name: z}, control=dataset.control)

    gmtrack_time, peer_time = time_interleaved((step_gmtrack, [0]), (peer, [0]), rounds=3)
    print_row(
        "bundled, by `step`",
        format_duration(gmtrack_time),
        format_duration(peer_time),
        f"{peer_time / gmtrack_time:.2f}",
        "",
    )


def measure_plaza_lost():
    full_document = gt.load_scenario("plaza").document
    print_header("plaza-lost, radios", "RMSE at order 16", "NEES", "RMSE of an EKF", "NEES")
    for pair in itertools.combinations([0, 1, 5, 6], 2):
        document = copy.deepcopy(gt.load_scenario("plaza-lost").document)
        names = [f"beacon{number}" for number in pair]
        document["sensors"] = {name: full_document["sensors"][name] for name in names}
        document["log"]["sensors"] = {name: full_document["log"]["sensors"][name] for name in names}
        document["log"]["ignore"] = sorted({0, 1, 5, 6} - set(pair))
        scenario = gt.Scenario(document)
        ekf = scenario.with_values({"filter.order": 1, "filter.split": False})
        summaries = [variant.run().summary for variant in (scenario, ekf)]
        print_row(pair, *(f"{summary[key]:.2f}" for summary in summaries for key in ("rmse", "nees")))


def measure_uwb():
    bundled = gt.load_scenario("uwb")
    best = [min(run.published.values()) for run in bundled.datasets()]
    print_header("uwb", "RMSE", "NEES", "smoothed RMSE", "smoothed NEES", "smoothed over published")
    for name, scenario in {
        "white errors": bundled.with_values({"sensors.range.latency": 0, "sensors.range.bias": 0}),
        "uwb": bundled,
        "uwb-anchors": gt.load_scenario("uwb-anchors"),
    }.items():
        summaries = [
            [scenario.run(run, smooth=smooth).summary for run in scenario.datasets()] for smooth in (0, 1)
        ]
        cells = [[summary[key] for summary in runs] for runs in summaries for key in ("rmse", "nees")]
        print_row(name, *(np.round(cell, 3) for cell in cells), f"{np.mean(np.divide(cells[2], best)):.3f}")


def measure_air_traffic():
    print_header("200 runs", "method", "RMSE", "NEES")
    for name in ("air-traffic", "air-traffic-turns"):
        study = gt.compare(name, reducers="ctd", orders=4, baselines="imm", runs=200, costly=(), workers=1)
        for result in study.summary.itertuples():
            print_row(name, result.method, f"{result.rmse:.1f}", f"{result.nees:.2f}")


def measure_latency():
    """The target has process noise during the latency. The exact filter has the true measurement times."""
    rng = np.random.default_rng(0)
    model = gt.motion.ConstantVelocity(1, 1.0)
    prior = G.gaussian([0, 0], 1)
    print_header("sd", "latency", "gap", "declared: RMSE over the exact filter's (NEES)", "not declared")
    for sd, (lag, dt) in itertools.product((1, 0.1), ((0.1, 1), (0.3, 1), (0.9, 1), (0.5, 0.1), (1, 0.02))):
        timestamps = (lag + dt * np.arange(1, max(40, 5 * lag / dt) + 1)).round(9)
        true_times = (timestamps - lag).round(9)
        states = {0.0: prior.sample(500, rng)}
        for start, end in itertools.pairwise(np.union1d(timestamps, [0, *true_times])):
            states[end], _ = model.sample(states[start], np.zeros(500, int), start, end, rng)
        truth = np.stack([states[time] for time in timestamps], axis=1)
        zs = rng.normal(np.column_stack([states[time][:, 0] for time in true_times]), sd)

        def run_filters(times, declared, sd=sd, zs=zs):
            sensor = gt.sensors.Position(sd**2).with_errors(latency=declared)
            logs = [gt.Dataset.from_arrays(times, {"a": z}) for z in zs]
            return gt.GaussianSumFilter(prior, model, {"a": sensor}).run_many(logs)

        exact = np.array([track.means @ [1, lag] for track in run_filters(true_times, 0.0)])
        exact_mse = np.mean((exact - truth[:, :, 0]) ** 2)
        cells = []
        for declared in (lag, 0.0):
            scores = map(gt.metrics.score, run_filters(timestamps, declared), truth, strict=True)
            squared, nees = np.mean([(score.rmse**2, score.nees) for score in scores], axis=0)
            cells.append(f"{np.sqrt(squared / exact_mse):.2f} ({nees:.2f})")
        print_row(sd, lag, dt, *cells)


if __name__ == "__main__":
    measure_air_traffic()
    measure_latency()
    if os.environ.get("GMTRACK_DATA"):
        measure_plaza()
        measure_plaza_lost()
        measure_uwb()
