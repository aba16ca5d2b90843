"""The files that 1a667f0 stored open whole, and their filters and studies continue."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack.fusion.pools import pooling
from tests.released import models

STORED = Path(__file__).parent / "1a667f0"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["filters"])
def test_saved_filter_restores_every_field(name):
    path = STORED / f"filters/{name}.json"
    saved = json.loads(path.read_text())
    f = models.create_version_1_filters()[name]
    f.restore(path)
    assert (f.time, f.log_likelihood) == (saved["time"], saved["log_likelihood"])
    beliefs = [f.belief, *getattr(f.estimate, "local_beliefs", ())]
    for belief, stored in zip(beliefs, [saved["belief"], *saved["local_beliefs"]], strict=True):
        for field, values in stored.items():
            assert_allclose(getattr(belief, field), values, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", EXPECTED["filters"])
def test_saved_filter_continues_as_in_the_release(name, monkeypatch):
    monkeypatch.setattr(pooling, "_RELAXATION", 1.0)  # the release refined its pools by plain EM
    f = models.create_version_1_filters(memory=0)[name]
    f.restore(STORED / f"filters/{name}.json")
    track = f.run(models.create_position_rows(models.SAVE_TIME + 1))
    assert_allclose(track.means[-1], EXPECTED["filters"][name]["mean"], atol=1e-8)
    assert f.log_likelihood == pytest.approx(EXPECTED["filters"][name]["log_likelihood"], abs=1e-7)


def test_over_relaxation_changes_the_released_pool_by_under_a_thousandth_sd():
    name = "fusion-without-feedback"
    f = models.create_version_1_filters(memory=0)[name]
    f.restore(STORED / f"filters/{name}.json")
    track = f.run(models.create_position_rows(models.SAVE_TIME + 1))
    deviations = np.sqrt(track.covariances[-1].diagonal())
    assert (np.abs(track.means[-1] - EXPECTED["filters"][name]["mean"]) < 1e-3 * deviations).all()


def test_saved_fusion_filter_continues_with_the_default_memory():
    f = models.create_version_1_filters()["fusion"]
    f.restore(STORED / "filters/fusion.json")
    track = f.run(models.create_position_rows(models.SAVE_TIME + 1))
    assert_allclose(track.means[-1], EXPECTED["filters"]["fusion"]["mean"], atol=0.2)
    assert track.effective_sensors.min() > 2


def test_mixture_file_loads_every_field():
    mixture = gt.load_mixture(STORED / "mixture.json")
    assert_allclose(mixture.weights, [0.25, 0.75])
    assert_allclose(mixture.means, [[0.5, 3.0 - 2 * np.pi], [2.0, -3.0]])
    assert_allclose(mixture.covariances, [[[2, 1], [1, 1]], [[1, 0], [0, 0]]])
    assert (mixture.angles, mixture.modes.tolist()) == ((1,), [0, 1])


@pytest.mark.parametrize("path", sorted(STORED.glob("scenarios/*.toml")), ids=lambda path: path.stem)
def test_scenario_opens_simulates_the_same_data_and_tracks_no_worse(path, request):
    scenario = gt.load_scenario(path)
    if path.stem not in EXPECTED["scenarios"]:
        dataset = scenario.datasets(request.getfixturevalue("data_dir"))[0]
        assert scenario.run(dataset).summary["rmse"] < 0.83
        return
    expected = EXPECTED["scenarios"][path.stem]
    dataset = scenario.simulate()
    assert_allclose(dataset.truth.values[-1], expected["truth"], rtol=1e-9)
    assert_allclose([z for _, _, z in dataset][-1], expected["z"], rtol=1e-9)
    assert scenario.run().summary["rmse"] < 1.05 * expected["rmse"]


def test_study_loads_every_column():
    summary = gt.studies.load_study(STORED / "study").summary
    for column, values in EXPECTED["study"]["summary"].items():
        assert_allclose(summary[column].fillna(-1), values, rtol=1e-9, err_msg=column)


def test_study_extends_to_the_runs_of_the_release(tmp_path):
    for directory in ("study", "scenarios"):
        shutil.copytree(STORED / directory, tmp_path / directory)
    study = models.run_study(tmp_path / "study", run_count=4)
    assert_allclose(study.runs.rmse, EXPECTED["study"]["longer"], rtol=1e-8)
    assert not {"velocity_rmse", "reduction_loss"} & set(study.summary)  # only the new runs have them
    for path in STORED.glob("study/runs/*"):
        assert (tmp_path / path.relative_to(STORED)).read_bytes() == path.read_bytes()
