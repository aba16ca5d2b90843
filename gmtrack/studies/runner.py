"""`compare`, which does the runs that a study's directory lacks, on local cores or on a Dask cluster."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import joblib
import numpy as np
lazy from distributed import Client

from gmtrack._utils.progress import Progress, open_progress
from gmtrack._utils.validation import validate_integer
from gmtrack.scenario import load_scenario
from gmtrack.scenario.scenario import Scenario, Seed
from gmtrack.studies.cases import Evaluator
from gmtrack.studies.config import StudyConfig, create_study_config, parse_selection
from gmtrack.studies.methods import COSTLY_METRICS, Choices, Variants
from gmtrack.studies.records import Record, is_reproduced
from gmtrack.studies.report.writer import write_study
from gmtrack.studies.store import Store
from gmtrack.studies.study import Study, load_study
from gmtrack.studies.sweeps import Sweep
from gmtrack.studies.trial import run_trials


def compare(
    scenario: Scenario | str | os.PathLike[str],
    *,
    reducers: Choices = None,
    orders: int | Iterable[int] | None = None,
    fusion: Choices = None,
    baselines: Choices = None,
    methods: Variants = None,
    sweep: Sweep | None = None,
    runs: int | None = None,
    data: str | Path | None = None,
    seed: Seed | None = None,
    costly: str | Iterable[str] = COSTLY_METRICS,
    reference_order: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    formats: Sequence[str] = ("png",),
    paper: Sequence[str] = (),
    progress: Progress = False,
) -> Study:
    """Run every method on the same runs, simulated or recorded.

    Reducers, orders and fusion rules are crossed, and what is left out is as in the scenario. With no
    methods listed at all, CTD, Runnalls and pruning are compared.

    With many targets, `methods` may also be names such as "pmb" or "pmbm:depth=3", which are crossed with the
    reducers and orders; by default all five are compared. A function's `run` then gives `TargetTracks`, or
    for each time anything with a `time`, `labels` and `means`.

    Args:
        scenario: A scenario, its file, or a bundled name.
        reducers: Names, which may carry options ("ctd:cost=w2"), or functions from an order to a reducer.
            A string may list names, separated by commas. A dict gives them labels.
        orders: The numbers of components to keep.
        fusion: Weight rules, given like reducers ("uniform:pool=linear"), or "bayes" for the product.
        baselines: Names from `gmtrack.baselines`, such as "kf" or "particle:particles=5000"; and the
            unranked "oracle", "reference" and "bound".
        methods: By label, each a dict of [filter] values or a function `build(scenario)`. That returns
            anything whose `run(rows)` gives a `Track`, or `times`, `means` and `covariances`. It is called
            for each run, with that run's `scenario.prior` and `scenario.time`, and `seed` if it names one.
        sweep: Values for dotted keys of the scenario, such as {"motion.q": [0.1, 1]}; they are crossed.
            A tuple of keys changes together, and a `*` matches, for example, every sensor.
        runs: For each point of the sweep; by default 100, or all the runs of a log.
        data: Where a scenario's log is, as for `Scenario.datasets`.
        seed: By default the scenario's. From a numpy `Generator` an integer is drawn, and stored in `about`.
            To resume that study, pass the integer.
        costly: Which of "reduction" (ISE and KL lost) and "reference" (divergence from it) to measure.
        reference_order: By default four times the highest order, and at least 64.
        workers: Processes on this machine; by default one for each core.
        scheduler: The address of a Dask scheduler, instead of `workers`.
        out: A directory for the runs, tables, figures and report. The same call resumes or extends it.
        formats: Of the figures in `out`: any of "png", "pdf" and "svg".
        paper: Metrics for which `out` also gets a LaTeX table and figures for print, as from `write_paper`.
        progress: True for a progress bar, or a function that takes the runs done and their total.

    Returns:
        The study's tables.

    Examples:
        >>> study = compare("glint", reducers=["ctd", "prune"], orders=2, runs=4, costly=(), workers=1)
        >>> study.summary[["method", "order", "runs"]].values.tolist()
        [['ctd', 2, 4], ['prune', 2, 4]]
    """
    if paper and out is None:
        raise ValueError(f"paper={paper!r} needs an output directory: pass out too")
    scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    selection = parse_selection(
        scenario, reducers, orders, fusion, baselines, methods, costly, reference_order
    )
    config = create_study_config(scenario, selection, sweep, runs, data, seed)
    with tempfile.TemporaryDirectory() as temporary:
        study = run_study(config, Path(temporary if out is None else out), workers, scheduler, progress)
    if out is not None:
        write_study(study, out, formats, paper)
    return study


def run_study(
    config: StudyConfig, directory: Path, workers: int | None, scheduler: str | None, progress: Progress
) -> Study:
    """Do the runs of `config` that `directory` lacks, and return the study's tables.

    `directory` must be empty or hold the same study. The other arguments are those of `compare`.
    """
    store = Store(directory)
    store.check_identity(config)
    finished = [store.list_finished_runs(case_index) for case_index in range(len(config.evaluators))]
    missing = [sorted(set(range(config.run_count)) - numbers) for numbers in finished]
    total_count = config.run_count * len(config.evaluators)
    done_count = total_count - sum(map(len, missing))
    with _open_backend(workers, scheduler), open_progress(progress, config.scenario.name, "run") as report:
        if progress is True:  # show the total before the first batch ends
            report(done_count, total_count)
        # The code checksum misses what a user's code reads from files or draws unseeded, so repeat a run.
        repeats = [[max(numbers)] if numbers else [] for numbers in finished]
        for case_index, number, record in list(_compute_records(config, repeats)):
            if not is_reproduced(store.read_record(case_index, number), record):
                raise ValueError(
                    f"{directory} holds another study: its run {number} now gives other numbers, so the "
                    "code of a method or model has changed or is not seeded; choose another directory"
                )
        if any(missing):  # If the study is stopped, no report of fewer runs may remain.
            store.get_results_directory().remove_stale_files()
        store.write_manifest(config, finished)
        for case_index, number, record in _compute_records(config, missing):
            store.write_record(case_index, number, record)
            done_count += 1
            report(done_count, total_count)
    return load_study(directory)


@contextmanager
def _open_backend(workers: int | None, scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        process_count = -1 if workers is None else validate_integer(workers, "workers")
        with joblib.parallel_config("loky", n_jobs=process_count):
            yield
        return
    if workers is not None:
        raise ValueError(f"give either workers or scheduler, not both: got {workers} and {scheduler!r}")
    try:
        client = Client(scheduler, timeout=10)
    except ImportError:
        raise ValueError("a scheduler needs Dask: install gmtrack with the extra `cluster`") from None
    with client:
        client.wait_for_workers(1, timeout=600)
        with joblib.parallel_config("dask", n_jobs=-1):
            yield


def _compute_records(config: StudyConfig, run_numbers: list[list[int]]) -> Iterator[tuple[int, int, Record]]:
    """Yield the case index, run number and record for each case's `run_numbers`, as they finish.

    The batches are of about equal size, and there are enough of them to keep every worker busy.
    """
    if not any(run_numbers):
        return
    runs_per_worker = math.ceil(sum(map(len, run_numbers)) / joblib.effective_n_jobs(None))
    jobs = []
    for case_index, (evaluator, numbers) in enumerate(zip(config.evaluators, run_numbers, strict=True)):
        batch_count = math.ceil(len(numbers) / min(evaluator.batch_size, runs_per_worker))
        # The evaluator is bound to the function. Dask would scatter an argument, and lose it with a worker.
        create_job = joblib.delayed(partial(_run_job, evaluator, case_index))
        if evaluator.reference_order:  # Interleave the first runs, which also check the reference.
            jobs += [create_job(numbers[first::batch_count]) for first in range(batch_count)]
        elif numbers:
            jobs += [create_job(batch.tolist()) for batch in np.array_split(numbers, batch_count)]
    for records in joblib.Parallel(return_as="generator_unordered", max_nbytes=None)(jobs):
        yield from records


def _run_job(evaluator: Evaluator, case_index: int, run_numbers: list[int]) -> list[tuple[int, int, Record]]:
    return [(case_index, number, record) for number, record in run_trials(evaluator, run_numbers).items()]
