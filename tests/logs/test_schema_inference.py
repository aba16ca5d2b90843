"""`gmtrack init --from` writes a scenario that tracks the log, with a question for each uncertain setting."""

import numpy as np
import pandas as pd
import pytest

from gmtrack.cli import main
from gmtrack.scenario import load_scenario, parse_scenario
from gmtrack.scenario.schema_inference import draft_scenario
from tests.logs.drafts import parse_accepted_draft

SECONDS = np.arange(80.0)
X = 300 - 3 * SECONDS
Y = 400 + 2 * SECONDS
NOISE = np.random.default_rng(0).normal(size=(4, 80))
RANGE = np.hypot(X, Y) + NOISE[2]
AZIMUTH = np.degrees(np.arctan2(X, Y)) + 0.1 * NOISE[3]
GPS = {"x": X + NOISE[0], "y": Y + NOISE[1]}
ANCHORS = np.array([[0, 0], [600, 0], [0, 900], [600, 900]])[np.arange(80) % 4]

LOGS = {
    "minimal": pd.DataFrame({"t": SECONDS} | GPS),
    "wide": pd.DataFrame(
        {
            "Timestamp": 1732085150000 + 1000 * np.arange(80),
            "gps_x": GPS["x"],
            "gps_y": GPS["y"],
            "gps_sd": 1.0,
        }
        | {"Radar Range (km)": RANGE / 1000, "Radar Azimuth (deg)": AZIMUTH, "true_x": X, "true_y": Y}
    ),
    "long": pd.concat(
        [
            pd.DataFrame({"time_ms": 1000 * SECONDS, "sensor": 'g.p"s'} | GPS),
            pd.DataFrame({"time_ms": 1000 * SECONDS, "sensor": "radar", "range": RANGE, "azimuth": AZIMUTH}),
            pd.DataFrame({"time_ms": [0.0], "sensor": "start"}),
        ]
    ),
    "anchors": pd.DataFrame(
        {
            "when": pd.to_datetime(SECONDS, unit="s", utc=True),
            "anchor_x": ANCHORS[:, 0],
            "anchor_y": ANCHORS[:, 1],
        }
        | {"distance": np.hypot(X - ANCHORS[:, 0], Y - ANCHORS[:, 1]) + 0.1 * NOISE[0]}
    ),
}


def run_draft(path):
    return parse_accepted_draft(draft_scenario([path], path.parent), path.parent).run()


@pytest.mark.parametrize("name", LOGS)
def test_draft_tracks_the_target(tmp_path, name):
    LOGS[name].to_csv(tmp_path / "log.csv", index=False)
    np.testing.assert_allclose(run_draft(tmp_path / "log.csv").track.means[-1, :2], [X[-1], Y[-1]], atol=3)


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
        lambda frame, path: frame.to_csv(path, sep=" ", header=False, index=False),
        lambda frame, path: path.write_text("Trial 3\n\n" + frame.to_csv()),
        lambda frame, path: frame.to_parquet(path),
    ],
)
def test_draft_track_is_independent_of_file_format(tmp_path, save):
    LOGS["minimal"].to_csv(tmp_path / "clean.csv", index=False)
    save(LOGS["minimal"], tmp_path / "other")
    tracks = [run_draft(tmp_path / name).track for name in ("clean.csv", "other")]
    np.testing.assert_array_equal(tracks[0].means, tracks[1].means)


def test_directory_of_geodetic_fixes_and_truth_is_scored_in_meters(tmp_path, capsys):
    (tmp_path / "trip").mkdir()
    for name, (x, y) in {"gps": GPS.values(), "truth": (X, Y)}.items():
        frame = pd.DataFrame({"time": SECONDS, "lat": y / 110574, "lon": 30 + x / 111319})
        frame.to_csv(tmp_path / "trip" / f"{name}.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["init", "--from", str(tmp_path / "trip"), "--out", str(tmp_path / "new/trip.toml")])
    assert "Decide each" not in capsys.readouterr().out
    assert 0.3 < load_scenario(tmp_path / "new/trip.toml").run().summary["rmse"] < np.sqrt(2)


def test_file_without_data_is_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing\nto see\n")
    with pytest.raises(ValueError, match="none of the first 2 lines contains a time and a number"):
        draft_scenario([tmp_path / "notes.txt"])


@pytest.mark.parametrize("separate_files", [False, True])
def test_all_anchors_are_merged_into_one_sensor(tmp_path, separate_files):
    log = LOGS["anchors"].assign(id=np.arange(80) % 4 + 7)
    for name, rows in log.groupby("id") if separate_files else [("all", log)]:
        rows.to_csv(tmp_path / f"anchor_{name}.csv", index=False)
    scenario = parse_scenario(draft_scenario([tmp_path], tmp_path / "new"), tmp_path / "new/draft.toml")
    (tmp_path / "new").mkdir()
    assert [name for _, name, _ in scenario.datasets()[0]] == ["range"] * 80


def test_estimates_written_in_chunks_equal_the_dataframe(tmp_path, monkeypatch):
    monkeypatch.setattr("gmtrack.scenario.result.ROWS_PER_CHUNK", 1)
    LOGS["wide"][:5].to_csv(tmp_path / "log.csv", index=False)
    result = run_draft(tmp_path / "log.csv")
    result.save(tmp_path)
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "estimates.csv"), result.to_frame(), check_dtype=False
    )
