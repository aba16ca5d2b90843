import base64
import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import gmtrack as gt
from gmtrack.studies import figures
from gmtrack.studies.figures import pareto_front
from tests.studies.support import load_short_scenario


def run_study(scenario, **options):
    return gt.compare(scenario, **{"runs": 4, "workers": 1, "costly": ()} | options)


@pytest.mark.parametrize("name", ["glint", "ensemble", "air-traffic", "clutter", "bearings-only", "growth"])
def test_study_run_equals_scenario_run(name):
    scenario = load_short_scenario(name, 12)
    runs = run_study(scenario, reducers="ctd", runs=2, seed=9).runs
    expected = scenario.run(scenario.simulate(9, run=1)).summary
    for metric in ("rmse", "nees", "log_score", "components_before", "components_after"):
        assert runs[metric][1] == pytest.approx(expected[metric], rel=1e-12)


def test_equal_methods_are_tied():
    study = run_study(load_short_scenario("relay", 12), fusion="bayes", baselines="kf")
    assert sorted(study.summary.verdict) == ["best", "tied"]
    assert not study.differences.query("metric != 'microseconds'").distinct.any()


def test_reducers_orders_rules_baselines_and_sweeps_are_crossed(tmp_path):
    study = run_study(
        load_short_scenario("relay", steps=3),
        reducers=["ctd", "runnalls"],
        orders=[1, 2],
        fusion=["bayes", "uniform:pool=linear"],
        baselines=["particle:particles=50"],
        sweep={"motion.q": np.array([0.1, 1]), "prior.sd": [1, [1, 1, 2, 2]]},
        runs=2,
        out=tmp_path,
        formats=(),
    )
    assert [len(case.summary) for _, case in study.cases()] == [9] * 4
    assert not study.summary.duplicated(["motion.q", "prior.sd", "method", "order"]).any()
    assert (len(study.steps), len(study.runs)) == (36 * 3, 36 * 2)
    assert study.summary.failed.sum() == 0
    assert set(pd.read_csv(tmp_path / "summary.csv")["prior.sd"]) == {"1", "[1, 1, 2, 2]"}


def test_significantly_worse_method_has_verdict_worse():
    study = run_study(load_short_scenario(steps=40), reducers=["ctd", "prune"], orders=2, runs=30)
    assert list(study.summary.verdict) == ["best", "worse"]
    assert study.summary.rmse_excess_low[1] > 0


def test_too_few_runs_give_verdict_unclear():
    assert list(
        run_study(load_short_scenario(steps=40), reducers=["ctd", "prune"], orders=1, runs=2).summary.verdict
    ) == [
        "best",
        "unclear",
    ]


def test_reference_is_exact_within_its_order_and_matches_second_reference():
    options = {"reducers": ["ctd", "prune"], "orders": 4, "costly": ["reference"]}
    study = run_study(load_short_scenario(steps=3), **options | {"reducers": ["exact", "prune"]})
    assert study.summary.divergence[0] == pytest.approx(0, abs=1e-9)
    check = run_study(load_short_scenario(steps=8), **options).reference
    assert abs(check.reference_gap[0]) < 0.1 * check.divergence.min()
    np.testing.assert_allclose(check.divergence, check.second_divergence, rtol=0.35)


def test_reduction_losses_match_ise_and_kl():
    scenario = load_short_scenario(steps=1)
    runs = run_study(scenario, orders=2, costly=["reduction"]).runs
    unreduced = scenario.with_values({"filter.reducer": "exact"}).run(keep_beliefs=True).track.beliefs[0]
    reduced = gt.reducers.CTD(2)(unreduced)
    assert runs.reduction_ise[0] == pytest.approx(gt.divergences.ise(unreduced, reduced))
    assert runs.reduction_kl[0] == pytest.approx(gt.divergences.kl(unreduced, reduced))


def test_failures_are_counted_reported_and_never_best(tmp_path):
    def create_flaky_reducer(order):
        def reduce(mixture):
            if mixture.mean()[0] > 8:
                raise RuntimeError("too far east")
            return gt.reducers.CTD(order)(mixture)

        return reduce

    reducers = {"flaky": create_flaky_reducer, "broken": lambda order: lambda mixture: None, "prune": "prune"}
    study = run_study(
        load_short_scenario(steps=12, **{"score.lost": 1e3}),
        reducers=reducers,
        runs=12,
        out=tmp_path,
        formats=(),
    )
    failed = study.summary.failed
    assert 0 < failed[0] < failed[1] == 12
    assert list(study.summary.verdict) == ["fails", "fails", "best"]
    np.testing.assert_allclose(study.summary.lost, failed / 12)
    assert f"flaky 8 failed in {failed[0]} runs" in (tmp_path / "report.html").read_text("utf-8")
    assert set(study.runs.query("method == 'flaky'").error) == {"", "RuntimeError: too far east"}


def test_diverged_run_is_counted_and_included_in_mean():
    summary = run_study(load_short_scenario("faulty-sensor", 30), fusion=["bayes", "symmetric-kl"]).summary
    assert list(summary.diverged) == [4, 0]
    assert summary.rmse[0] > 8


def test_names_are_escaped_in_report_figures_and_tables(tmp_path):
    markup = "<b>$x$</b>"
    reducers = {markup: "ctd", "=1+1": gt.reducers.Runnalls}
    run_study(load_short_scenario(steps=2, name=markup), reducers=reducers, out=tmp_path, formats=["svg"])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<b>" not in page
    assert "<h1>&lt;b&gt;$x$&lt;/b&gt;</h1>" in page
    assert base64.b64encode(b"\x89PNG\r\n").decode() in page
    assert "&lt;b&gt;$x$&lt;/b&gt;" in (tmp_path / "pareto.svg").read_text("utf-8")
    for name in ("summary", "steps", "runs"):
        assert set(pd.read_csv(tmp_path / f"{name}.csv").method) == {markup, "'=1+1"}


def test_pareto_front_holds_undominated_methods():
    table = pd.DataFrame(
        {"microseconds": [3, 1, 2, 4, 0], "rmse": [2, 5, 6, 2, 1], "failed": [0, 0, 0, 0, 1]}
    )
    assert list(pareto_front(table, "rmse").index) == [1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 1}, "runs"),
        ({"runs": 10**7}, "at most 2,000,000"),
        ({"orders": range(1, 200)}, "at most 100 methods"),
        ({"sweep": {"motion.q.0": itertools.count(1)}}, "at most 100 points"),
        ({"sweep": {"filter.order": [1, 2]}}, "cannot be swept"),
        ({"sweep": {"motion.q.0": 1}}, "list of different values"),
        ({"reducers": ["ctd", "ctd"]}, "listed twice"),
        ({"reducers": "ctd:w2"}, "ctd:cost=w2"),
        ({"reducers": lambda mixture: mixture.marginal(0)}, "takes an order"),
        ({"fusion": "uniform:order=2"}, "unknown option 'order'"),
        ({"costly": ["reference"], "reference_order": 8}, "reference_order"),
        ({"workers": 0}, "workers"),
    ],
)
def test_invalid_study_raises_before_any_write(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run_study(load_short_scenario(steps=12), out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_sweep_points_have_separate_lines():
    study = run_study(
        load_short_scenario(steps=3), reducers="ctd", orders=[1, 2], sweep={"prior.sd": [1, 9]}, runs=2
    )
    lines = figures.plot_over_time(study, ax=Figure().subplots()).get_lines()
    expected = study.steps.groupby(["prior.sd", "order"])
    assert [line.get_label() for line in lines] == [f"prior.sd = {sd}: ctd {m}" for (sd, m), _ in expected]
    np.testing.assert_array_equal([line.get_ydata() for line in lines], [rows.rmse for _, rows in expected])
    for plot in (figures.plot_against_order, figures.plot_against_time):
        bars = plot(study, ax=Figure().subplots()).containers
        np.testing.assert_array_equal(
            [bar[0].get_ydata() for bar in bars], study.summary.rmse.values.reshape(2, 2)
        )
