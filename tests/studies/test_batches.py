"""A study steps its runs together where it can. That changes its times, and none of its other numbers."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import gmtrack as gt
from gmtrack.studies import convergence, runner, trial
from gmtrack.studies.records import TIMING_FIELDS
from gmtrack.studies.single_target import evaluator, profiler
from gmtrack.studies.single_target.trial import SingleTargetTrial
from tests.studies.support import assert_studies_equal, drop_timings, load_short_scenario


def run_study(scenario=None, **options):
    defaults = {
        "reducers": ["ctd", "prune"],
        "orders": 2,
        "runs": 6,
        "costly": (),
        "workers": 1,
        "formats": (),
    }
    return gt.compare(scenario or load_short_scenario(), **defaults | options)


def create_python_reducer(order):
    reducer = gt.reducers.CTD(order)
    return lambda mixture: reducer(mixture)


@pytest.fixture
def batch_sizes(monkeypatch):
    """The numbers of runs that were stepped together."""
    sizes = set()
    profile_steps = profiler.Profiler.profile_steps

    def record_batch_size(self, estimator, state, epochs):
        sizes.add(len(state.beliefs))
        return profile_steps(self, estimator, state, epochs)

    monkeypatch.setattr(profiler.Profiler, "profile_steps", record_batch_size)
    return sizes


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, 6),
        ({"reducers": ["ctd", "exact"], "scenario": load_short_scenario(steps=3)}, 6),
        ({"reducers": ["ctd", create_python_reducer]}, 1),
        ({"reducers": ["ctd", "williams"]}, 1),
        ({"baselines": "kf"}, 1),
        ({"fusion": ["bayes", "uniform"]}, 1),
    ],
)
def test_runs_are_batched_only_if_every_method_supports_it(options, size, batch_sizes):
    run_study(**options)
    assert batch_sizes == {size}


@pytest.mark.parametrize("name", ["glint", "clutter", "air-traffic", "bearings-only"])
def test_results_do_not_depend_on_batch_size(name, monkeypatch):
    monkeypatch.setattr(convergence, "PARTICLE_COUNT", 100)
    options = {"orders": 4, "runs": 7, "costly": ["reduction", "reference"], "reference_order": 8}
    batched = run_study(load_short_scenario(name), **options)
    for size in (3, 1):
        monkeypatch.setattr(evaluator, "_MAX_BATCH_SIZE", size)
        assert_studies_equal(run_study(load_short_scenario(name), **options), batched)


@pytest.mark.parametrize("runs", [2, 6])
def test_step_time_is_divided_among_batched_runs(runs, monkeypatch):
    monkeypatch.setattr(profiler, "perf_counter", itertools.count().__next__)
    table = run_study(runs=runs).runs
    # This clock advances one second per call. A step calls it before and after itself and its reduction.
    np.testing.assert_allclose(table.microseconds, 3e6 / runs)
    np.testing.assert_allclose(table.reduction_microseconds, 1e6 / runs)


def test_python_reducer_makes_all_reducers_run_from_python(monkeypatch):
    calls = []
    reduce = gt.reducers.Prune._reduce

    def record_call(self, mixture):
        calls.append(mixture)
        return reduce(self, mixture)

    monkeypatch.setattr(gt.reducers.Prune, "_reduce", record_call)
    run_study(reducers=["prune", "ctd"])
    assert not calls
    run_study(reducers=["prune", create_python_reducer])
    assert len(calls) >= 6 * 6


def test_timings_from_another_batch_size_are_dropped(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(evaluator, "_MAX_BATCH_SIZE", 1)
        run_study(runs=2, out=tmp_path)
    # While no run has taken the new route, there is nothing to confuse the old times with.
    assert run_study(runs=2, out=tmp_path).runs.microseconds.notna().all()
    run_study(runs=4, out=tmp_path)
    study = run_study(runs=6, out=tmp_path)
    assert json.loads((tmp_path / "study.json").read_text())["cases"][0]["untimed"] == [0, 1]
    runs = study.runs
    for name in TIMING_FIELDS:
        assert runs[name].isna().equals(runs.run < 2)
        np.testing.assert_allclose(study.summary[name], runs.groupby("method", sort=False)[name].mean())
    assert_studies_equal(study, run_study())


def test_records_are_written_when_their_batch_ends(tmp_path, monkeypatch):
    def interrupt_second_batch(case_evaluator, numbers):
        if 3 in numbers:
            raise KeyboardInterrupt
        return trial.run_trials(case_evaluator, numbers)

    monkeypatch.setattr(evaluator, "_MAX_BATCH_SIZE", 3)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_trials", interrupt_second_batch)
        with pytest.raises(KeyboardInterrupt):
            run_study(out=tmp_path)
    assert sorted(path.stem for path in tmp_path.glob("runs/*")) == ["0-0", "0-1", "0-2"]
    assert_studies_equal(run_study(out=tmp_path), run_study())


def test_failed_run_does_not_affect_others_in_batch(monkeypatch, batch_sizes):
    scenario = load_short_scenario()
    expected = run_study(scenario).runs
    failing_truth = scenario.simulate(run=2).truth.values
    scorer = gt.Scenario.scorer

    def create_scorer_or_fail(self, *datasets):
        if any(np.array_equal(dataset.truth.values, failing_truth) for dataset in datasets):
            raise ValueError("not this run")
        return scorer(self, *datasets)

    monkeypatch.setattr(gt.Scenario, "scorer", create_scorer_or_fail)
    runs = run_study(scenario).runs
    assert batch_sizes == {6, 1}
    assert (runs.error != "").equals(runs.run == 2)
    pd.testing.assert_frame_equal(drop_timings(runs[runs.run != 2]), drop_timings(expected[runs.run != 2]))


def fail_second_references(monkeypatch, numbers):
    sample = SingleTargetTrial._sample_references

    def sample_or_fail(self, method, others):
        if isinstance(method.reducer, gt.reducers.Runnalls) and self.runs[0].number in numbers:
            raise ValueError("the mixture is too large")
        return sample(self, method, others)

    monkeypatch.setattr(SingleTargetTrial, "_sample_references", sample_or_fail)


def test_failed_second_reference_skips_only_the_check(monkeypatch):
    options = {"costly": "reference", "reference_order": 4}
    expected = run_study(**options)
    fail_second_references(monkeypatch, range(6))
    study = run_study(**options)
    assert study.reference.empty
    pd.testing.assert_frame_equal(drop_timings(study.runs), drop_timings(expected.runs), check_exact=True)


def test_failed_second_reference_leaves_other_runs_in_batch_checked(monkeypatch):
    options = {"costly": "reference", "reference_order": 4}
    fail_second_references(monkeypatch, [1])
    batched = run_study(**options)
    assert list(batched.reference.runs) == [4, 4]
    monkeypatch.setattr(evaluator, "_MAX_BATCH_SIZE", 1)
    assert_studies_equal(run_study(**options), batched)


def test_reducer_factory_divides_order_among_modes():
    runs = run_study(
        load_short_scenario("air-traffic", 12), reducers=["ctd", create_python_reducer], orders=4, runs=2
    ).runs
    built_in = runs[runs.method == "ctd"]
    custom = runs[runs.method == "create_python_reducer"]
    assert custom.components_before.min() > 4 >= custom.components_after.max()
    np.testing.assert_allclose(custom.rmse, built_in.rmse, rtol=1e-9)


def test_rerun_after_failure_keeps_batch_timings(monkeypatch):
    measure = SingleTargetTrial.measure_method

    def measure_or_fail(self, method):
        if method.label == "prune" and any(run.number == 4 for run in self.runs):
            raise ValueError("not this run")
        return measure(self, method)

    monkeypatch.setattr(SingleTargetTrial, "measure_method", measure_or_fail)
    monkeypatch.setattr(profiler, "perf_counter", itertools.count().__next__)
    monkeypatch.setattr(evaluator, "_MAX_BATCH_SIZE", 3)
    study = run_study()
    np.testing.assert_allclose(study.summary.microseconds, 3e6 / 3)  # a run alone would take 3e6
    pruned = study.runs[study.runs.method == "prune"]
    assert pruned.microseconds.isna().tolist() == [False] * 3 + [True] * 3
    assert pruned.rmse.isna().tolist() == [False] * 4 + [True, False]


def test_interrupted_extension_removes_stale_report(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    run_study(runs=2, out=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run_study(out=tmp_path, progress=interrupt)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"runs", "study.json", "scenario.toml"}
