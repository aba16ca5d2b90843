"""Logs of detections, with truth by identity."""

import numpy as np
import pandas as pd
import pytest

import gmtrack as gt
from gmtrack.metrics.targets import interpolate_true_frames
from tests.multitarget.problems import create_radar

SCANS = pd.DataFrame({"time": [0.1, 0.1, 0.2, 0.5], "x": [1, 9, 2, 5], "y": 0.0})


def read_scans(truth=None, **sensor_settings):
    tables = {"radar": SCANS} | ({} if truth is None else {"truth": truth})
    settings = {} if truth is None else {"truth": {"identity": "id", "state": {"x": "x"}}}
    return gt.read_log(
        tables,
        models={"radar": create_radar()},
        sensors={"radar": {"z": ["x", "y"], **sensor_settings}},
        **settings,
    )


def test_period_inserts_missing_scans_as_empty():
    assert [len(z) for _, _, z in read_scans()] == [2, 1, 1]
    log = read_scans(period=0.1)
    assert [len(z) for _, _, z in log] == [2, 1, 0, 0, 1]
    assert [time for time, _, _ in log] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])
    with pytest.raises(ValueError, match=r"period is 0.2 s, but two scans are 0.1 s apart"):
        read_scans(period=0.2)


def test_target_exists_from_its_first_row_to_its_last():
    truth = pd.DataFrame(
        {"time": [0.3, 0.1, 0.3, 0.5], "id": ["7", "7.0", "Ship", "ship "], "x": [3, 1, 20, 40]}
    )
    log = read_scans(truth, period=0.1)
    assert log.truth is None
    frames = interpolate_true_frames(log.targets, log.rows.times, ["x"])
    assert [names for names, _ in frames] == [["7"], ["7"], ["7", "Ship"], ["Ship"], ["Ship"]]
    assert np.concatenate([points for _, points in frames]).ravel() == pytest.approx([1, 2, 3, 20, 30, 40])


@pytest.mark.parametrize(("names", "message"), [(["a", None], "which target"), (["a", "a"], "another state")])
def test_truth_rejects_missing_or_duplicate_identity(names, message):
    with pytest.raises(ValueError, match=message):
        read_scans(pd.DataFrame({"time": [0.1, 0.1], "id": names, "x": [1, 2]}))


def test_truth_rejects_incomplete_state():
    truth = pd.DataFrame({"time": [0.1, 0.2], "id": "a", "x": [1, None], "y": 0.0})
    settings = {"sensors": {"radar": ["x", "y"]}, "truth": {"identity": "id", "state": {"x": "x", "y": "y"}}}
    with pytest.raises(ValueError, match="part of this true state is missing"):
        gt.read_log({"radar": SCANS, "truth": truth}, **settings)


def test_single_target_score_error_suggests_score_targets():
    tracks = gt.MultiTargetFilter(gt.motion.ConstantVelocity(2, 0.1), {"radar": create_radar()}).run(
        read_scans()
    )
    with pytest.raises(ValueError, match="score_targets"):
        gt.metrics.score(tracks, read_scans())
