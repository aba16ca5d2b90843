"""Every number but the timings is independent of the workers, and of any interruptions."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

import gmtrack as gt
from tests.studies.support import assert_studies_equal

STUDY = {"reducers": ["ctd", "prune"], "orders": [2], "baselines": ["particle:particles=200"], "runs": 80}
STUDY |= {"reference_order": 4, "formats": ()}
COMMAND = "compare glint --set simulation.steps=10 --reducers ctd,prune --orders 2 --runs 80 --format none"
COMMAND += " --baselines particle:particles=200 --reference-order 4"
# A test runner that was process in the background passes an ignored SIGINT to its children.
RESTORE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
GMTRACK = [sys.executable, "-c", f"{RESTORE_SIGINT}; from gmtrack.cli import main; main()"]

requires_posix = pytest.mark.skipif(os.name != "posix", reason="kills a process group")


def run_study(**options):
    scenario = gt.load_scenario("glint").with_values({"simulation.steps": 10})
    return gt.compare(scenario, **STUDY | {"workers": 1} | options)


@pytest.fixture(scope="module")
def expected():
    return run_study()


@contextmanager
def start_process(*arguments, **options):
    with subprocess.Popen([*map(str, arguments)], start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def get_record_mtimes(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.glob("runs/0-*.npy")}


def test_two_workers_match_one_with_local_reducer(expected):
    reducers = {"ctd": lambda order: gt.reducers.CTD(order), "prune": "prune"}
    assert_studies_equal(run_study(workers=2, reducers=reducers), expected)


@requires_posix
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_interrupted_study_resumes_without_repeating_runs(expected, stop_signal, tmp_path):
    with start_process(
        *GMTRACK, *COMMAND.split(), "--workers", 1, "--out", tmp_path, stderr=subprocess.PIPE
    ) as study:
        wait_until(lambda: len(get_record_mtimes(tmp_path)) >= 3)
        os.killpg(study.pid, stop_signal)
        assert b"Traceback" not in study.communicate()[1]
    mtimes = get_record_mtimes(tmp_path)
    assert len(mtimes) < STUDY["runs"]
    assert_studies_equal(run_study(out=tmp_path), expected)
    assert mtimes.items() <= get_record_mtimes(tmp_path).items()


@requires_posix
def test_dask_cluster_that_loses_a_worker_matches_one_worker(expected, tmp_path):
    pytest.importorskip("distributed")
    scheduler_file = tmp_path / "scheduler.json"
    out = tmp_path / "study"
    dask = [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", scheduler_file]
    with ExitStack() as stack:
        stack.enter_context(start_process(*dask, "scheduler", "--port", 0, *local))
        worker = [*dask, "worker", "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path, *local]
        workers = [stack.enter_context(start_process(*worker, stderr=subprocess.PIPE)) for _ in range(2)]
        for process in workers:
            assert any(b"Registered to" in line for line in process.stderr)
        address = json.loads(scheduler_file.read_text())["address"]
        study = stack.enter_context(
            start_process(*GMTRACK, *COMMAND.split(), "--scheduler", address, "--out", out)
        )
        wait_until(lambda: len(get_record_mtimes(out)) >= 10 or study.poll() is not None)
        workers[0].kill()
        assert len(get_record_mtimes(out)) < STUDY["runs"]
        assert study.wait(300) == 0
    assert_studies_equal(gt.studies.load_study(out), expected)


def test_study_extends_to_more_runs(expected, tmp_path):
    run_study(out=tmp_path, runs=50)
    assert_studies_equal(run_study(out=tmp_path), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "differs in: seed"),
        ({"orders": [3]}, "differs in: methods"),
        ({"sweep": {"motion.q.0": [1]}}, "differs in: sweep"),
        ({"reducers": {"ctd": "ctd", "prune": lambda order: gt.reducers.Prune(order)}}, "in: your own code"),
        ({"reducers": {"ctd": "ctd", "prune": gt.reducers.Runnalls}}, "code of a method .* has changed"),
    ],
)
def test_different_study_raises_and_leaves_directory_unchanged(change, message, tmp_path):
    run_study(out=tmp_path, runs=6)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(ValueError, match=message):
        run_study(out=tmp_path, **change)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_directory_with_other_files_raises(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(ValueError, match="holds files but no study"):
        run_study(out=tmp_path)


def test_format_1_study_is_readable(tmp_path):
    methods = [{"method": "mine", "order": 2, "reducer": "mine", "fusion": "bayes"}]
    manifest = {"format": 1, "name": "old", "runs": 2, "study": {"methods": methods, "sweep": [{}]}}
    manifest["cases"] = [{"start": 1.0, "dt": 1.0, "steps": 2, "states": 1, "lost": 3.5}]
    (tmp_path / "study.json").write_text(json.dumps(manifest))
    (tmp_path / "runs").mkdir()
    fields = [("error", "<U1"), ("reference_error", "<U1"), ("squared_error", "<f8", 2), ("nees", "<f8", 2)]
    for run, squares in enumerate(([1, 9], [1, 25])):
        np.save(tmp_path / f"runs/0-{run}.npy", np.array([("", "", squares, [1, 1])], fields))
    summary = gt.studies.load_study(tmp_path).summary
    assert (summary.rmse.item(), summary.lost.item()) == (3, 0.5)
