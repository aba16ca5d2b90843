"""The repr, progress, seed and arguments of a study, for one target and for many."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.plotting.style import create_figure
from gmtrack.studies import figures
from tests.studies.support import assert_studies_equal, load_short_scenario

METHODS = {"glint": {"reducers": ["ctd", "prune"]}, "twelve": {"methods": ["pmb", "gnn"]}}


def run_study(name, **options):
    defaults = {"runs": 3, "workers": 1, "costly": (), "formats": ()} | METHODS[name]
    return gt.compare(load_short_scenario(name, 3), **defaults | options)


@pytest.mark.parametrize("name", METHODS)
def test_repr_shows_parameters_and_ranking(name):
    study = run_study(name, seed=5)
    title, header, *rows = repr(study).splitlines()
    assert title == f"<Study of '{name}': methods=2, runs=3, seed=5>"
    assert study.headline in header.split()
    assert [row.split()[0] for row in rows] == list(study.summary.method)


def test_repr_of_large_sweep_is_truncated():
    lines = repr(run_study("glint", sweep={"prior.sd": range(1, 21)}, runs=2)).splitlines()
    assert lines[0].endswith("sweep=['prior.sd']>")
    assert len(lines) < 25


@pytest.mark.parametrize("name", METHODS)
def test_progress_takes_a_callback_or_shows_a_bar(name, tmp_path, capsys):
    calls = []
    run_study(name, out=tmp_path, progress=lambda *counts: calls.append(counts))
    assert calls == [(1, 3), (2, 3), (3, 3)]
    assert not capsys.readouterr().err
    run_study(name, out=tmp_path, runs=5, progress=True)
    assert "5/5" in capsys.readouterr().err


def test_invalid_progress_raises_before_any_write(tmp_path):
    with pytest.raises(ValueError, match="progress must be"):
        run_study("glint", out=tmp_path, progress="yes")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", METHODS)
def test_generator_becomes_a_stored_seed_that_resumes_the_study(name, tmp_path):
    seed = run_study(name, seed=np.random.default_rng(0), runs=2, out=tmp_path).about["study"]["seed"]
    assert_studies_equal(
        run_study(name, seed=seed, out=tmp_path), run_study(name, seed=np.random.default_rng(0))
    )


@pytest.mark.parametrize(
    "option",
    [{"fusion": "uniform"}, {"baselines": "kf"}, {"reference_order": 9}, {"costly": "reference"}],
    ids=min,
)
def test_single_target_option_raises_for_many_targets(option):
    with pytest.raises(ValueError, match=f"{min(option)} is for one target"):
        run_study("twelve", **option)


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("twelve", ["pmb", "phd"]),
        ("glint", ["a:order=1", "b:order=2"]),
        ("glint", ["a:linearization=unscented:unscented={alpha=1,beta=2}", "b:order=2"]),
    ],
)
def test_comma_separated_methods_equal_a_list(name, methods):
    study = run_study(name, methods=",".join(methods), reducers=None)
    assert len(study.summary) == 2
    assert_studies_equal(study, run_study(name, methods=methods, reducers=None))


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [("twelve", "pmb,phd", "unknown method 'pmb,phd'"), ("glint", "a:order=1,b:order=2", "an option twice")],
)
def test_two_methods_in_one_list_entry_raise(name, method, message):
    with pytest.raises(ValueError, match=message):
        run_study(name, methods=[method])


@pytest.mark.parametrize(("name", "methods"), [("glint", None), ("twelve", "pmb")])
def test_exact_filter_appears_once_among_several_orders(name, methods):
    study = run_study(name, methods=methods, reducers="ctd,exact", orders=[1, 2])
    assert study.summary["order"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize("name", METHODS)
def test_figures_default_to_the_headline_metric(name):
    study = run_study(name)
    for plot in (figures.plot_over_time, figures.plot_against_order, figures.plot_against_time):
        assert plot(study, ax=create_figure(4, 3).subplots()).get_title() == study.label(study.headline)
