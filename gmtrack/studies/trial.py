"""The trial runner: a worker's job of running every method on some runs."""

import functools
import threading
from collections.abc import Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from gmtrack._jit.timing import Timer
from gmtrack.studies.cases import Evaluator, Run, Trial
from gmtrack.studies.records import ERROR_FIELDS, TIMING_FIELDS, Record, capture_failure, create_record

_trial_lock = threading.Lock()
_get_thread_controller = functools.cache(ThreadpoolController)


def run_trials(evaluator: Evaluator, run_numbers: Sequence[int]) -> dict[int, Record]:
    """Return the record of each of `run_numbers`, with the metrics of every method of `evaluator`."""
    records: dict[int, Record] = {}
    # Threads would distort timings, and a threaded BLAS rounds differently for each number of workers.
    with _trial_lock, _get_thread_controller().limit(limits=1):
        for trial in evaluator.create_trials([evaluator.case.load_run(number) for number in run_numbers]):
            trial_records = _run_trial(evaluator, trial)
            has_errors = any((record[name] != "").any() for record in trial_records for name in ERROR_FIELDS)
            must_rerun = trial.is_batched and has_errors
            for run, record in zip(trial.runs, trial_records, strict=True):
                records[run.number] = _rerun_unbatched(evaluator, run, record) if must_rerun else record
    return records


def _run_trial(evaluator: Evaluator, trial: Trial) -> list[Record]:
    """Return a record for each run of `trial`. A failing method does not stop the others."""
    results_by_method = []
    for method in evaluator.methods:
        results = trial.prepare_method(method)
        with capture_failure(results, "error"):
            timer = Timer()
            measured = timer.time(trial.measure_method, method)
            if timer.was_cold:  # Compiling or importing has inflated the timings.
                measured = trial.measure_method(method)
            results = [prepared | metrics for prepared, metrics in zip(results, measured, strict=True)]
        results_by_method.append(results)
    layout = evaluator.required_metrics, trial.times, bool(evaluator.case.recordings)
    return [create_record(results, *layout) for results in zip(*results_by_method, strict=True)]


def _rerun_unbatched(evaluator: Evaluator, run: Run, batch_record: Record) -> Record:
    """Repeat one `run` of a batch that failed, to find whether it caused the failure.

    It keeps the timings in `batch_record`, since an unbatched run is slower. A method that failed has none.
    """
    (record,) = _run_trial(evaluator, next(evaluator.create_trials([run])))
    for name in TIMING_FIELDS:
        record[name] = np.where((record["error"] == "")[:, None], batch_record[name], np.nan)
    return record
