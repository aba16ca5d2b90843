"""Tables and figures for print."""

import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import gmtrack as gt
from gmtrack.studies import figures
from gmtrack.studies.figure_styles import set_y_scale
from gmtrack.studies.report.latex import escape_latex
from gmtrack.studies.report.writer import _format_heading

NAMES = [r"[a] \input{x} 5% & $y_1$", "*<b>#^~| -- λ"]


@pytest.fixture(scope="module")
def study():
    values = {"simulation.steps": 6, "units": {"position": "m"}, "name": "100%", "score.lost": 5}
    scenario = gt.load_scenario("glint").with_values(values)
    reducers = dict(zip(NAMES, ["ctd", "prune"], strict=True))
    return gt.compare(scenario, reducers=reducers, orders=[1, 2], runs=3, costly="reduction", workers=1)


@pytest.fixture(scope="module")
def paper(study, tmp_path_factory):
    directory = tmp_path_factory.mktemp("paper")
    gt.studies.write_paper(study, directory, ["rmse", "track_life"])
    return directory


def test_figures_have_column_width_and_no_type_3_font(paper):
    assert {path.stem for path in paper.glob("*.pdf")} == {"rmse-order", "rmse-time", "track-life-order"}
    content = (paper / "rmse-time.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 252 " in content
    assert b"/FontFile2" in content
    assert b"/Type3" not in content


def test_table_has_units_intervals_and_escaped_names(study, paper):
    table = (paper / "table.tex").read_text("utf-8")
    assert "{RMSE (m)}" in table
    assert r"\input" not in table
    assert escape_latex(NAMES[0]) == r"[a] \textbackslash{}input\{x\} 5\% \& \$y\_1\$"
    value, interval = table.splitlines()[4].split(" & ")[1:3]
    low, high = interval.partition("[")[2].partition("]")[0].split(r",\ ")
    expected = study.summary.loc[0, ["rmse", "rmse_low", "rmse_high"]].tolist()
    assert [float(value.strip("$")), float(low), float(high)] == pytest.approx(expected, abs=0.06)


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler"
)
def test_paper_compiles_and_prints_names_literally(paper, tmp_path):
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", f"-output-directory={tmp_path}", "paper.tex"]
    subprocess.run(command, cwd=paper, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    text = subprocess.run(
        ["pdftotext", "-layout", tmp_path / "paper.pdf", "-"], check=True, capture_output=True
    )
    table = text.stdout.decode().partition("Figure 1")[0]
    assert all(f"{name} 2" in table for name in NAMES)


def test_step_intervals_of_positive_metrics_are_positive(study):
    for name in ("reduction_ise", "components_before", "rmse", "nees"):
        rows = study.steps[study.steps[name] > 0]
        assert (rows[f"{name}_low"] > 0).all()


def test_sixteen_methods_have_distinct_styles():
    methods = {f"m{index}": {"order": 1} for index in range(16)}
    scenario = gt.load_scenario("glint").with_values({"simulation.steps": 2})
    study = gt.compare(scenario, methods=methods, runs=2, costly=(), workers=1)
    lines = figures.plot_over_time(study, ax=Figure().subplots()).get_lines()
    assert len({(line.get_color(), line.get_marker()) for line in lines}) == 16
    assert np.ptp([line.get_ydata() for line in lines], axis=0).max() == 0


def test_unknown_metric_error_suggests_a_name(study):
    with pytest.raises(ValueError, match="did you mean 'velocity_rmse'"):
        gt.studies.latex_table(study, ["velocity"])


def test_symlog_axis_over_one_decade_has_several_ticks():
    scores = pd.Series([-3.4, -3.5, -4.0, -60.0])
    ax = Figure().subplots()
    ax.plot(scores)
    set_y_scale(ax, "log_score", scores)
    low, high = ax.get_ylim()
    assert ax.get_yscale() == "symlog"
    assert sum(low <= tick <= high for tick in ax.get_yticks()) >= 3


@pytest.mark.parametrize(("runs", "heading"), [(1, "glint: 1 run"), (2, "glint: 2 runs")])
def test_figure_heading_pluralizes_run_count(runs, heading):
    study = SimpleNamespace(about={"name": "glint"}, summary={"runs": np.array([runs])})
    assert _format_heading(study, "") == heading
