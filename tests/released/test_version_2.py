"""The files that 76ff7bd stored open whole and continue, and the programs in its manual run."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt
from tests.pages import run_page
from tests.released import models
from tests.released.make import describe_filter

STORED = Path(__file__).parent / "76ff7bd"
EXPECTED = json.loads((STORED / "expected.json").read_text())
TABLES = ("summary", "steps", "runs", "differences", "reference", "convergence", "nodes")


def restore_filter(name):
    """Return the restored filter `name`, and its rows after the time at which it was saved."""
    tracker, rows = models.create_version_2_cases()[name]
    tracker.restore(STORED / f"filters/{name}.json")
    return tracker, [row for row in rows if row[0] > models.SAVE_TIME]


def assert_state_equals(tracker, expected, tolerance):
    actual = describe_filter(tracker)
    for key, values in expected.items():
        assert_allclose(actual[key], values, rtol=tolerance, atol=tolerance, err_msg=key)


@pytest.mark.parametrize("name", EXPECTED["filters"])
def test_saved_filter_restores_every_field(name):
    tracker, _ = restore_filter(name)
    assert_state_equals(tracker, EXPECTED["filters"][name]["saved"], 1e-12)


@pytest.mark.parametrize("name", EXPECTED["filters"])
def test_saved_filter_continues_as_in_the_release(name):
    tracker, rows = restore_filter(name)
    tracker.run(rows)
    assert_state_equals(tracker, EXPECTED["filters"][name]["final"], 1e-7)


@pytest.mark.parametrize("name", ["fusion-in-fault", "fusion-in-conflict"])
def test_saved_fusion_filter_keeps_its_fault_probabilities(name):
    tracker, rows = restore_filter(name)
    track, expected = tracker.run(rows), EXPECTED["filters"][name]
    assert max(expected["next_fault_probabilities"]) > 0.4
    assert_allclose(track.fault_probabilities[0], expected["next_fault_probabilities"], atol=1e-7)
    assert track.conflict[0] == expected["next_conflict"]


@pytest.mark.parametrize("name", EXPECTED["scenarios"])
def test_scenario_opens_simulates_the_same_data_and_tracks_no_worse(name, request):
    scenario, expected = gt.load_scenario(STORED / f"scenarios/{name}.toml"), EXPECTED["scenarios"][name]
    if scenario.simulator is None:
        dataset = scenario.datasets(request.getfixturevalue("data_dir"))[0]
    else:
        dataset = scenario.simulate()
        assert_allclose([z for _, _, z in dataset][-1], expected["z"], rtol=1e-9)
    if "truth" in expected:
        assert_allclose(dataset.truth.values[-1], expected["truth"], rtol=1e-9)
    metric = "gospa" if "gospa" in expected else "rmse"
    assert scenario.run(dataset).summary[metric] < 1.05 * expected[metric]


@pytest.mark.parametrize("name", models.STUDIES)
def test_study_opens_with_every_column_of_every_table(name):
    study = gt.studies.load_study(STORED / name)
    for table in TABLES:
        expected, actual = pd.read_csv(STORED / name / f"{table}.csv"), getattr(study, table)
        assert len(actual) == len(expected), table
        for column, values in expected.dropna(axis="columns", how="all").items():
            if values.dtype.kind in "iuf":
                assert_allclose(actual[column].astype(float), values, rtol=1e-8, atol=1e-12, err_msg=column)
            else:
                assert actual[column].fillna("").tolist() == values.fillna("").tolist(), column


@pytest.mark.parametrize("name", models.STUDIES)
def test_study_extends_to_the_runs_of_the_release(name, tmp_path):
    for directory in (name, "scenarios"):
        shutil.copytree(STORED / directory, tmp_path / directory)
    study = models.run_study(tmp_path / name, run_count=4)
    assert_allclose(study.runs[study.headline], EXPECTED["extended_studies"][name], rtol=1e-7)
    for path in (STORED / name).glob("runs/*"):
        assert (tmp_path / path.relative_to(STORED)).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("page", sorted(STORED.glob("pages/*.md")), ids=lambda page: page.name)
def test_programs_of_the_released_manual_run(page, tmp_path, monkeypatch):
    if page.name == "architecture.md":  # the changelog has the upgrade step for its filter's private hooks
        text = page.read_text("utf-8")
        page = tmp_path / page.name
        imports = "```python\nimport numpy as np\nimport gmtrack as gt\n```\n"
        page.write_text(imports + text.partition("\n```\n")[2], "utf-8")
    assert run_page(page, tmp_path, monkeypatch) > 0
