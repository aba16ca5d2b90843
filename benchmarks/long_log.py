"""A long log through `gmtrack run`, against the bare filter steps: python benchmarks/long_log.py [ROWS]."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_header, print_row

import gmtrack as gt

SCENARIO = """
motion = { kind = "constant-velocity", ndim = 2, q = [0.01, 9.0], weights = [0.9, 0.1] }
sensors.gps = { kind = "position", noise = [{ weight = 0.8, sd = 1.0 }, { weight = 0.2, sd = 10.0 }] }
prior = { mean = 0.0, sd = 10.0 }
filter = { reducer = "ctd", order = 8 }
log = { file = "log.csv", time_unit = "ns", sensors.gps.z = ["x", "y"] }
"""


def write_log(directory: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    seconds = np.arange(row_count)
    path = 5000 * np.column_stack([np.sin(seconds / 500), np.sin(seconds / 700)])
    z = path + rng.normal(size=(row_count, 2)) * rng.choice([1.0, 10.0], p=[0.8, 0.2], size=(row_count, 1))
    frame = pd.DataFrame({"time": 1732085150571546316 + seconds * 10**9, "x": z[:, 0], "y": z[:, 1]})
    frame.to_csv(directory / "log.csv", index=False)
    (directory / "long.toml").write_text(SCENARIO)


def time_command(directory: Path) -> tuple[float, float, float]:
    """Return the elapsed and CPU seconds and the peak megabytes of a whole `gmtrack run`."""
    program = str(Path(sys.executable).with_name("gmtrack"))
    arguments = [program, "run", str(directory / "long.toml"), "--out", str(directory / "out")]
    discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start_time = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(program, arguments, os.environ, file_actions=discard_stdout), 0
    )
    if status:
        sys.exit("gmtrack run failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, megabytes


def time_read_and_steps(directory: Path) -> tuple[float, float]:
    """Return the CPU seconds of reading the log, and of its steps on measurements already in memory."""
    scenario = gt.load_scenario(directory / "long.toml")
    start_time = time.process_time()
    (log,) = scenario.datasets()
    read_seconds = time.process_time() - start_time
    z = pd.read_csv(directory / "log.csv")[["x", "y"]].to_numpy().copy()
    for rows in (z[:100], z):  # the first pass loads the kernels
        step = scenario.build_filter(scenario.start(log)).step
        start_time = time.process_time()
        for second, value in enumerate(rows, 1):
            step(second, {"gps": value})
    return read_seconds, time.process_time() - start_time


def main(row_count: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_log(directory, row_count)
        elapsed, cpu_seconds, megabytes = time_command(directory)
        read_seconds, step_seconds = time_read_and_steps(directory)
    print_header(f"{row_count:,} rows", "seconds", "times the bare steps", "peak MB")
    print_row("bare steps", f"{step_seconds:.1f}", "1", "")
    print_row("reading the log", f"{read_seconds:.1f}", f"{read_seconds / step_seconds:.2f}", "")
    for label, seconds in [("elapsed", elapsed), ("CPU time on both cores", cpu_seconds)]:
        print_row(
            f"`gmtrack run`, {label}", f"{seconds:.1f}", f"{seconds / step_seconds:.2f}", f"{megabytes:.0f}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
