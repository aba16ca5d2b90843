"""Formatting of inferred sources as a commented scenario in TOML."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit

from gmtrack._utils.naming import normalize_name
from gmtrack.scenario.loader import UNDECIDED
from gmtrack.scenario.schema_inference.columns import DraftSource
from gmtrack.scenario.schema_inference.sources import find_sources
from gmtrack.scenario.schema_inference.timestamps import Questions

_LOG_SUFFIXES = (".csv", ".tsv", ".parquet")
_INHERITABLE_KEYS = ("file", "decimal", "sensor_column", "time", "time_unit", "select")
_NOISE_TERMS = ((0.95, 1), (0.05, 10))  # the weight and sd factor of inliers, and of outliers
_ORIGIN_HINT = "# origin = [latitude, longitude]  # of x = y = 0; needed if a sensor has a position in metres"


def draft_scenario(logs: Sequence[Path], output_directory: Path = Path()) -> str:
    """Draft a scenario for a log.

    Args:
        logs: Files, or directories of them.
        output_directory: Where the scenario will be saved. Its file paths are relative to this.

    Returns:
        TOML text. Each uncertain setting has a line `undecided.KEY = "question"`, and the scenario cannot be
        loaded while it has such a line.
    """
    files = [file for log in logs for file in _list_files(log)]
    sources, ignored_labels = find_sources(files, output_directory)
    sensors = [source for source in sources if source.kind != "truth"]
    if not sensors:
        raise ValueError(f"{', '.join(map(str, logs))}: found no columns that look like measurements")
    _make_names_unique(sensors)
    ndim = _infer_ndim(sensors)
    for source in sources:
        _truncate_positions(source, ndim)
    blocks = [
        "# A draft. Resolve and delete any `undecided` line, then fit the noise with `gmtrack tune`.\n"
        "# Noise and positions are in metres, seconds and radians, whatever the log's units.\n",
        f'[motion]\nkind = "constant-velocity"\nndim = {ndim}\nq = 1.0  # acceleration noise, m²/s³\n',
        *(_format_sensor(sensor, ndim) for sensor in sensors),
        _format_prior(sensors),
        '[filter]\nreducer = "ctd"\norder = 8  # components kept after each step\n',
        *_format_log_tables(sources, ignored_labels),
    ]
    return "\n".join(blocks)


def _list_files(log: Path) -> list[Path]:
    if not log.exists():
        raise ValueError(f"{log}: there is no such file")
    if not log.is_dir():
        return [log]
    return sorted(path for path in log.iterdir() if normalize_name(path.suffix) in _LOG_SUFFIXES)


def _make_names_unique(sensors: Sequence[DraftSource]) -> None:
    used_names: set[str] = set()
    for sensor in sensors:
        sensor.name = sensor.name.replace(".", "_")  # dots separate the parts of keys in `tune` and --set
        while normalize_name(sensor.name) in used_names:
            sensor.name += "_"
        used_names.add(normalize_name(sensor.name))


def _infer_ndim(sensors: Sequence[DraftSource]) -> int:
    """Return the number of position coordinates that `sensors` can observe."""
    if any(sensor.kind == "range-azimuth-elevation" for sensor in sensors):
        return 3
    return min((len(sensor.sd) for sensor in sensors if sensor.target_columns), default=2)


def _truncate_positions(source: DraftSource, ndim: int) -> None:
    """Remove the position columns of `source` after the first `ndim`, except a range sensor's height."""
    settings = source.settings
    original_columns = source.get_columns()
    if source.kind == "truth":
        axes = "xyz"[:ndim]
        settings["state"] = {name: column for name, column in settings["state"].items() if name[-1] in axes}
    elif source.kind == "position":
        source.sd = source.sd[:ndim]
        settings |= {key: settings.get(key, [])[:ndim] for key in ("z", "sd")}
    elif source.kind != "range":
        settings["position"] = settings["position"][:ndim]
    columns = source.get_columns()
    source.unread_columns += [column for column in original_columns if column not in columns]
    settings["units"] = {column: unit for column, unit in source.units.items() if column in columns}


def _format_sensor(sensor: DraftSource, ndim: int) -> str:
    """Return the [sensors.NAME] table of `sensor`, for positions of dimension `ndim`."""
    z, position = sensor.settings["z"], sensor.settings.get("position", [])
    values: dict[str, Any] = {"kind": sensor.kind}
    questions = []
    if any(key in ("units", "scale") for key, _ in sensor.questions):
        question = f"This is the jitter of columns {z} as drafted. With other units, change it too."
        questions.append(("noise", question))
    if sensor.kind != "position" and not position:
        values["position"] = [0.0] * ndim
        questions.append(("position", f"What is the position of the sensor of columns {z}?"))
    if sensor.kind == "range" and len(position) > ndim:
        values["height"] = 0.0
        questions.append(("height", f"At what height is the target, on the axis of column {position[-1]!r}?"))
    values["noise"] = [{"weight": weight, "sd": _scale_sd(sensor, factor)} for weight, factor in _NOISE_TERMS]
    comment = "scaled to each row's own sd" if sensor.settings.get("sd") else "the log's jitter; outliers"
    return _format_table(f"[sensors.{_format_key(sensor.name)}]", values, {"noise": comment}, questions)


def _scale_sd(sensor: DraftSource, factor: float) -> float | list[float]:
    """Return `factor` times `sensor.sd`, rounded. It is a scalar if all axes have one unit."""
    # A scalar leaves `tune` fewer parameters to fit.
    sd = [float(f"{axis_sd * factor:.2g}") for axis_sd in sensor.sd]
    return max(sd) if sensor.kind == "position" or len(sd) == 1 else sd


def _format_prior(sensors: Sequence[DraftSource]) -> str:
    """Return a [prior] table that starts from the one of `sensors` that best determines the position."""
    best = min(sensors, key=lambda sensor: (sensor.kind == "bearing", sensor.kind == "range"))
    values: dict[str, Any] = {"from_measurement": best.name, "rest": {"sd": 30.0}}
    comments = {"from_measurement": "start at this sensor's first value", "rest": "of each velocity, m/s"}
    questions = []
    if best.kind == "bearing":
        values["ranges"] = [100.0, 10000.0]
        questions = [("ranges", f"How near and how far may the target of columns {best.settings['z']} be?")]
    return _format_table("[prior]", values, comments, questions)


def _format_log_tables(sources: Sequence[DraftSource], ignored_labels: list[str]) -> list[str]:
    """Return the [log] table, with the settings that all `sources` have in common, and a table for each."""
    common = {key: sources[0].settings.get(key) for key in _INHERITABLE_KEYS}
    for source in sources:
        common = {key: value for key, value in common.items() if source.settings.get(key) == value}
    questions = [(key, text) for source in sources for key, text in source.questions if key in common]
    comments = {"ignore": "these rows hold no numbers"}
    tables = [_format_table("[log]", common | {"ignore": ignored_labels}, comments, questions)]
    if any(source.is_geodetic for source in sources):
        tables[0] += _ORIGIN_HINT + "\n"
    truth_header = "[[log.truth]]" if sum(source.kind == "truth" for source in sources) > 1 else "[log.truth]"
    for source in sources:
        values = {key: value for key, value in source.settings.items() if key not in common}
        if values["label"] == source.name and source.kind != "truth":
            del values["label"]
        header = truth_header if source.kind == "truth" else f"[log.sensors.{_format_key(source.name)}]"
        questions = [(key, text) for key, text in source.questions if key not in common]
        tables.append(_format_table(header, values, {}, questions))
        if source.unread_columns:
            tables[-1] += f"# Columns of numbers that are not read: {source.unread_columns}\n"
    return tables


def _format_table(header: str, values: dict[str, Any], comments: dict[str, str], questions: Questions) -> str:
    """Return the non-empty `values` under `header`, each with its comment and an `undecided` line if any."""
    lines = [header]
    for key in dict.fromkeys([*values, *dict(questions)]):
        if values.get(key) not in (None, [], {}):
            comment = f"  # {comments[key]}" if key in comments else ""
            lines.append(f"{key} = {_format_value(values[key])}{comment}")
        if texts := dict.fromkeys(text for question_key, text in questions if question_key == key):
            lines.append(f"{UNDECIDED}.{key} = {_format_value(' '.join(texts))}")
    return "\n".join(lines) + "\n"


def _format_key(name: object) -> str:
    return tomlkit.key(str(name)).as_string()


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        entries = (f"{_format_key(key)} = {_format_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(entries)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return str(tomlkit.item(value).as_string())
