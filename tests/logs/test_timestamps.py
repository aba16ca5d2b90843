import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.csv
import pytest

from gmtrack.logs import read_log
from gmtrack.scenario.output import write_csv


@pytest.fixture
def read_timestamps(read_content):
    def read_timestamps(*timestamps, **settings):
        return read_content(
            "time;x;y\n" + "".join(f"{timestamp};{i};0\n" for i, timestamp in enumerate(timestamps)),
            **settings,
        )

    return read_timestamps


def get_times(log):
    return [time for time, _, _ in log]


@pytest.mark.parametrize(
    ("timestamps", "settings", "dt"),
    [
        (["1732085150571546316", "1732085150571546416"], {"time_unit": "ns"}, 1e-7),
        (["1732085150.571546316", "1732085150.571546416"], {}, 1e-7),
        (["1732085150,571546316", "1732085150,571546416"], {}, 1e-7),
        (["1.732085150571546316e+18", "1.732085150571546416e+18"], {"time_unit": "ns"}, 1e-7),
        (["1732085150571546.3", "1732085150571546.4"], {"time_unit": "µs"}, 1e-7),
        (["1500", "2750"], {"time_unit": "ms"}, 1.25),
        (["-0.5", "0.25"], {}, 0.75),
        (["12:00:00+02:00", "10:00:01Z"], {}, 1),
        (["120059.5", "120100.0"], {"time_format": "%H%M%S.%f"}, 0.5),
        (["120059", "120100.5"], {"time_format": "%H%M%S.%f"}, 1.5),
        (["5959.5", "10000"], {"time_format": "%H%M%S.%f"}, 0.5),
        (["13/05/2026 12:59:58 pm", "13/05/2026 1:00:01 pm"], {}, 3),
        (["5/13/2026 11:59:59 PM", "5/14/2026 12:00:01 AM"], {}, 2),
        (["2026-05-13 11:59:59.5 a.m.", "2026-05-13 12:00:01\u202fp.m."], {}, 1.5),
        (["12:59:58 PM", "1:00:01 PM"], {}, 3),
        (["12:59:58 pm", "1:00:01 pm"], {"time_format": "%I:%M:%S %p"}, 3),
        (["1.5", "2"], {"time_unit": "min"}, 30),
        (["45352.5", "45352.75"], {"time_unit": "Day"}, 21600),
        (["9:59:59.5", "10:00:01"], {}, 1.5),
        (["2024-03-01T12:00:00+02:00", "2024-03-01T10:00:01Z"], {}, 1),
        (["2024-03-01 12:00:00 +0530", "2024-03-01t06:30:01,5z"], {}, 1.5),
        (["2024-03-01T12:00:00.571546316", "2024-03-01 12:00:00.571546416"], {}, 1e-7),
        (["2024-03-31 01:59:59", "2024-03-31 03:00:00"], {"timezone": "Europe/Berlin"}, 1),
        (["2024/03/01 23:59:59", "2024/03/02 00:00:01"], {}, 2),
        (["12/03/2024 23:59:59", "13/03/2024 00:00:01"], {}, 2),
        (["01.02.2024 23:59:59", "02.02.2024 00:00:01"], {}, 2),
        (["01/02/2024 23:59", "01/03/2024 00:01"], {"time_format": "%m/%d/%Y %H:%M"}, 120),
    ],
)
def test_dt_between_timestamps_is_exact(read_timestamps, timestamps, settings, dt):
    assert np.diff(get_times(read_timestamps(*timestamps, **settings))) == pytest.approx(
        [dt], rel=0, abs=1e-15
    )


@pytest.mark.parametrize(
    ("timestamps", "settings", "message"),
    [
        (["1732085150571"], {}, "row 2, column 'time': .* set time_unit"),
        (["45352.5", "45352.500011574"], {}, "a spreadsheet's count of days"),
        ([*map(str, range(120050, 120060)), "120100"], {}, "hours, minutes and seconds"),
        (["235959", "000001"], {"time_format": "%H%M%S"}, "row 3, .* midnight"),
        (["1.73209E+12", "1.73209E+12"], {"time_unit": "ms"}, "a spreadsheet has rounded"),
        (["2024-03-01T12:00:00Z", "2024-03-01T12:00:01"], {}, "row 3, .* with an offset"),
        (["2024-03-01T12:00:00", "2024-03-01T12:00:01Z"], {}, "row 3, .* without an offset"),
        (["01/02/2024 23:59:59", "02/02/2024 00:00:01"], {}, "day or the month first; set time_format"),
        (["23:59:59", "00:00:01"], {}, "row 3, .* midnight"),
        (["12:59:58 pm"], {"time_format": "%H:%M:%S %p"}, "needs %I and %p"),
        (["12:59:58 pm", "1:00:01"], {}, "row 3, .* lacks am or pm"),
        (["12:30.5", "12:31.0"], {}, "set time_format"),
        (["2024-10-27 02:30:00"], {"timezone": "Europe/Berlin"}, "clocks of Europe/Berlin change"),
        (["2024-10-27 02:30:00"], {"timezone": "Nowhere"}, "timezone"),
    ],
)
def test_ambiguous_timestamps_are_rejected(read_timestamps, timestamps, settings, message):
    with pytest.raises(ValueError, match=message):
        read_timestamps(*timestamps, **settings)


def test_unit_in_column_name_requires_time_unit(read_content):
    with pytest.raises(ValueError, match='set time_unit = "ms"'):
        read_content("time_ms,x,y\n100,1,2\n", time="time_ms")


def test_date_and_time_columns_are_joined(read_content):
    log = read_content("day,at,x,y\n2024-02-28,23:59:59,1,2\n2024-02-29,00:00:01,1,2\n", time=["day", "at"])
    assert get_times(log) == [0, 2]


def test_small_times_have_zero_origin(read_timestamps):
    log = read_timestamps("0.127943992614746", "933.1")
    assert (log.origin, get_times(log)) == (0, [0.127943992614746, 933.1])


@pytest.mark.parametrize(
    ("timestamps", "unit"),
    [
        (["1732085150571546316", "1732095150571546417"], "ns"),
        (["1732085150.571546316", "1732085160.000000000"], "s"),
        (["1500", "2750"], "ms"),
        (["2024-03-01 12:00:00.571546316+00:00", "2024-03-02 00:00:00+00:00"], None),
        (["23:00:00.571546316"], None),
    ],
)
def test_annotate_round_trips_timestamps(read_timestamps, timestamps, unit):
    log = read_timestamps(*timestamps, time_unit=unit)
    assert list(map(str, log.annotate(pd.DataFrame({"time": get_times(log)}))["stamp"])) == timestamps


def test_different_time_notations_share_one_origin():
    a = pd.DataFrame({"time": [1709294400100, 1709294401100], "x": [1, 2]})
    b = pd.DataFrame({"time": ["2024-03-01T13:00:01.1+01:00"], "x": [3]})
    sensors = {"a": {"z": "x", "time_unit": "ms"}, "b": "x"}
    assert get_times(read_log({"a": a, "b": b}, sensors=sensors)) == [0.1, 1.1, 1.1]
    with pytest.raises(ValueError, match="set timezone"):
        read_log({"a": a, "b": b.assign(time="2024-03-01T13:00:01")}, sensors=sensors)
    with pytest.raises(ValueError, match="check time and time_unit"):
        read_log({"a": a.assign(time=[1, 2]), "b": b}, sensors=sensors)


@pytest.mark.parametrize(
    "index",
    [
        pd.to_datetime([1732085150571546316, 1732085150571546416], utc=True).tz_convert("Asia/Seoul"),
        pd.to_timedelta([100, 200]),
        pd.Index([0.0, 1e-7]),
    ],
)
def test_time_is_read_from_dataframe_index(index):
    log = read_log(pd.DataFrame({"x": [1, 2]}, index=index.rename("time")), sensors={"a": "x"})
    assert np.diff(get_times(log)) == pytest.approx([1e-7], rel=0, abs=1e-15)


def test_disjoint_time_spans_add_note():
    a, b = (pd.DataFrame({"time": [start, start + 60], "x": [1, 2]}) for start in (0, 7200))
    (note,) = read_log({"a": a, "b": b}, sensors={"a": "x", "b": "x"}).notes
    assert note.startswith("b: starts 7140 s after")


def test_leading_zeros_are_restored(read_timestamps, read_content):
    assert get_times(read_timestamps("12950.5", time_format="%H%M%S.%f")) == [3600 + 29 * 60 + 50.5]
    frame = pd.DataFrame({"day": [10426], "at": [12950.5], "x": [1]})
    log = read_log(frame, time=["day", "at"], time_format="%d%m%y %H%M%S.%f", sensors={"a": "x"})
    assert log.origin + get_times(log)[0] == pd.Timestamp("2026-04-01 01:29:50.5").timestamp()


@pytest.mark.parametrize(
    ("rows", "units", "dt"),
    [
        (["1775548800,999999999", "1775548801,99"], ["s", "ns"], 1e-7),
        (["2413,604799750", "2414,250"], ["week", "ms"], 0.5),
        (["2026-04-07 08:00:00,900", "2026-04-07 08:00:01,150"], ["s", "ms"], 0.25),
        (["2026-04-07,86399.5", "2026-04-08,1"], ["s", "s"], 1.5),
    ],
)
def test_time_columns_with_units_are_summed(read_content, rows, units, dt):
    log = read_content(
        "a,b,x,y\n" + "".join(f"{row},1,2\n" for row in rows), time=["a", "b"], time_unit=units
    )
    assert np.diff(get_times(log)) == pytest.approx([dt], rel=0, abs=1e-15)


@pytest.mark.parametrize(("units", "message"), [("s", "list their units"), (["s"] * 3, "one unit for each")])
def test_summed_time_columns_require_one_unit_per_column(read_content, units, message):
    with pytest.raises(ValueError, match=message):
        read_content("a,b,x,y\n1,2,3,4\n", time=["a", "b"], time_unit=units)


def test_time_zones_do_not_need_arrow_database(read_timestamps, monkeypatch, tmp_path):
    """Arrow may have no time zone database on Windows, and needs one to localize or format a zoned time."""
    write = pyarrow.csv.write_csv

    def write_without_zones(table, *arguments):
        assert not any(getattr(arrow_type, "tz", None) for arrow_type in table.schema.types)
        write(table, *arguments)

    monkeypatch.delattr(pc, "assume_timezone")
    monkeypatch.setattr(pyarrow.csv, "write_csv", write_without_zones)
    log = read_timestamps("2024-07-01 12:00:00.25", timezone="Europe/Berlin")
    write_csv(tmp_path / "out.csv", log.annotate(pd.DataFrame({"time": get_times(log)})))
    assert pd.read_csv(tmp_path / "out.csv").stamp[0] == "2024-07-01 10:00:00.250000000Z"
