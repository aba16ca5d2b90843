"""Networks: error against rounds, loss and delay, and cost against the number of nodes.

python benchmarks/network.py [rounds] [delay] [scaling]
"""

import sys
import time

import numpy as np
from timing import print_header, print_row

import gmtrack as gt

RUN_COUNT = 200
GAUSSIAN_OVERRIDES = {"sensors.*.noise": {"sd": 3.0}, "filter.loss": 0}


def run_study(methods, **values):
    scenario = gt.load_scenario("network").with_values(GAUSSIAN_OVERRIDES | values)
    return gt.compare(scenario, methods=methods, runs=RUN_COUNT, costly=(), workers=1)


def report_rounds():
    methods = {f"ring, rounds = {count}": {"rounds": count} for count in (0, 1, 2, 4, 8)}
    methods |= {
        "central pool": {"links": False, "fusion": "uniform", "tail": 0},
        "Bayes": {"fusion": "bayes"},
    }
    print_header("filter", "RMSE", "NEES", "disagreement")
    for summary in run_study(methods).summary.itertuples():
        print_row(
            summary.method, *(f"{value:.3f}" for value in (summary.rmse, summary.nees, summary.disagreement))
        )


def report_delay():
    methods = {"alone": {"rounds": 0}, "geometric": {}, "symmetric-KL": {"fusion": "symmetric-kl"}}
    methods |= {"arithmetic": {"pool": "linear"}}
    methods |= {pool: {"pool": pool, "fusion": "ci-determinant"} for pool in ("ci", "ici")}
    nodes = run_study(methods, **{"filter.loss": 0.3, "filter.delay": 2}).nodes
    isolated_rmse = nodes[nodes.method == "alone"].rmse.to_numpy()
    print_header("pool", "RMSE", "worst node's RMSE over its own alone", "highest NEES of a node")
    for method, method_nodes in nodes.groupby("method", sort=False):
        values = (
            (method_nodes.rmse**2).mean() ** 0.5,
            (method_nodes.rmse / isolated_rmse).max(),
            method_nodes.nees.max(),
        )
        print_row(method, *(f"{value:.3f}" for value in values))


def time_ring(node_count, noise):
    """Return the process time, in seconds, of 20 steps on a ring of `node_count` nodes."""
    sensors = {f"s{index}": {"kind": "position", "noise": noise} for index in range(node_count)}
    scenario = gt.load_scenario("network").with_values({"sensors": sensors, "simulation.steps": 20})
    start = scenario.start(scenario.simulate())
    start_time = time.process_time()
    scenario.build_filter(start).run(start.rows)
    return time.process_time() - start_time


def report_scaling():
    print_header("noise", "a node's step among 10", "100 nodes over 10")
    mixture = gt.load_scenario("network").value("sensors.a.noise")
    for name, noise in (("Gaussian", {"sd": 3.0}), ("with outliers, order 4", mixture)):
        seconds_for_10, seconds_for_100 = np.min(
            [[time_ring(count, noise) for count in (10, 100)] for _ in range(5)], axis=0
        )
        print_row(name, f"{1e6 * seconds_for_10 / 200:.0f} µs", f"{seconds_for_100 / seconds_for_10:.1f}")


if __name__ == "__main__":
    for name, report in {"rounds": report_rounds, "delay": report_delay, "scaling": report_scaling}.items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            report()
