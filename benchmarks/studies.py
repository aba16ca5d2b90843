"""What a study costs relative to its bare filter steps, with a second worker, and with ten times the runs.

python benchmarks/studies.py [overhead] [workers] [scaling]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import deque

from timing import print_header, print_row

import gmtrack as gt

SIX_METHODS = {"reducers": ["ctd", "runnalls"], "orders": [2, 4, 8]}


def measure_seconds(function, clock=time.process_time):
    start = clock()
    function()
    return clock() - start


def time_study(name, runs, workers, clock=time.process_time, **methods):
    """Return the seconds for simulation, scoring, run files and tables, without start-up or figures."""
    return measure_seconds(lambda: gt.compare(name, runs=runs, workers=workers, costly=(), **methods), clock)


def time_filter_steps(name, runs, reducers, orders):
    """Return the seconds for the filters' steps alone: data and filters are built beforehand."""
    scenario, total = gt.load_scenario(name), 0.0
    changes = ({"filter.reducer": reducer, "filter.order": order} for reducer in reducers for order in orders)
    for variant in map(scenario.with_values, changes):
        for run in range(runs):
            start = variant.start(scenario.simulate(run=run))
            steps = variant.build_filter(start).stream(list(start.rows))
            total += measure_seconds(lambda steps=steps: deque(steps, maxlen=0))
    return total


def measure_overhead():
    one_method = {"reducers": ["ctd"], "orders": [8]}
    for name, runs, methods in (
        ("glint", 400, one_method),
        ("glint", 200, {"reducers": ["ctd", "runnalls", "prune"], "orders": [8]}),
        ("glint", 100, SIX_METHODS),
        ("clutter", 50, SIX_METHODS),
    ):
        time_study(name, 2, 1, **methods)
        pairs = [
            (time_study(name, runs, 1, **methods), time_filter_steps(name, runs, **methods)) for _ in range(3)
        ]
        study, bare = map(min, zip(*pairs, strict=True))
        count = len(methods["reducers"]) * len(methods["orders"])
        print_row(
            f"{name}, {runs} runs × {count} method{'s' * (count > 1)}",
            f"{study / bare:.2f} times its bare steps",
        )


def measure_workers():
    """The workers are started beforehand, which takes a second or two, once."""
    time_study("glint", 100, 2, **SIX_METHODS)
    time_study("glint", 2, 1, **SIX_METHODS)
    one, two = (time_study("glint", 3000, count, time.perf_counter, **SIX_METHODS) for count in (1, 2))
    print_row(f"two workers, {two:.1f} s", f"{one / two:.2f} times the throughput of one")


def measure_scaling():
    """Each size runs in a separate process, to isolate its peak memory."""
    measurements = []
    for runs in (300, 3000):
        code = (
            "import time, gmtrack as gt\n"
            "options = dict(orders=[2, 8], costly=(), workers=1)\n"
            "gt.compare('glint', runs=2, **options); start = time.process_time()\n"
            f"gt.compare('glint', runs={runs}, **options); print(time.process_time() - start)"
        )
        with tempfile.TemporaryFile("w+") as output:
            child = subprocess.Popen([sys.executable, "-c", code], stdout=output)
            usage = os.wait4(child.pid, 0)[2]
            output.seek(0)
            measurements.append((float(output.read()), usage.ru_maxrss))
    (short, small), (long, large) = measurements
    print_row("300 to 3,000 runs", f"{long / short:.1f} times the time")
    print_row("300 to 3,000 runs", f"{large / small:.2f} times the peak memory")


if __name__ == "__main__":
    print_header("study, costly metrics off", "measured")
    benchmarks = {"overhead": measure_overhead, "workers": measure_workers, "scaling": measure_scaling}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
