"""Building models, priors and filters from a scenario's tables."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gmtrack import reducers
from gmtrack._settings.errors import add_error_context
from gmtrack._settings.noise import build_mixture
from gmtrack._utils.naming import normalize_name, resolve_choice, resolve_keys
from gmtrack.data.dataset import Dataset, Rows, select_rows
from gmtrack.filtering import GaussianSumFilter
from gmtrack.fusion import FusionFilter, NetworkFilter
from gmtrack.mixture import GaussianMixture
from gmtrack.models.functions import get_signature
from gmtrack.models.state import get_position_indices
from gmtrack.models.unknown import Unknown
from gmtrack.motion import Motion
from gmtrack.priors import from_reading
from gmtrack.reducers import Reducer
from gmtrack.scenario import schema
from gmtrack.scenario.registry import MOTIONS, SENSORS, Factory
from gmtrack.sensors import Cluttered, Measurement, Sensor
from gmtrack.simulation import Route

EXACT = "exact"
BAYES = "bayes"
FIXED = "fixed"
_SENSOR_ERRORS = ("bias", "scale", "latency")


class Start[Prior = GaussianMixture](NamedTuple):
    """A prior, the time at which it holds, and the rows that remain to be filtered."""

    prior: Prior
    time: float
    rows: Rows


def build_motion(settings: schema.MotionSettings) -> Motion:
    """Return the motion model of the [motion] table `settings`, with its bounds and any modes' models."""
    factory = MOTIONS[resolve_choice("kind", settings.kind, MOTIONS)]
    keywords, extras = _split_keys(factory, settings.model_extra or {}, ["bounds"])
    if settings.models is not None:
        keywords["models"] = []
        for index, model in enumerate(settings.models):
            with add_error_context(f"models.{index}"):
                keywords["models"].append(build_motion(model))
    if settings.noise is not None:
        with add_error_context("noise"):
            keywords["noise"] = build_mixture(settings.noise, _count_rows(keywords.get("F")))
    motion: Motion = factory(**keywords)
    return _add_bounds(motion, extras["bounds"]) if extras else motion


def build_sensor(settings: schema.SensorSettings, motion: Motion) -> Sensor:
    """Return the sensor of the table `settings`, with its errors and clutter, for the state of `motion`."""
    kind = resolve_choice("kind", settings.kind, SENSORS)
    keywords, errors = _split_keys(SENSORS[kind], settings.model_extra or {}, _SENSOR_ERRORS)
    if settings.route is not None:
        if keywords.get("position") is not None:
            raise ValueError(f"give either position or route; got a route and {keywords['position']}")
        keywords["position"] = route = Route(settings.route)
        if kind == "radar":
            keywords["velocity"] = route.velocity
    if settings.noise is not None:
        with add_error_context("noise"):
            keywords["noise"] = build_mixture(settings.noise, _count_noise_axes(kind, keywords, motion))
    sensor: Sensor = SENSORS[kind](**keywords)
    if errors:
        sensor = sensor.with_errors(**{key: _parse_error(key, value) for key, value in errors.items()})
    if clutter := settings.clutter:
        return Cluttered(sensor, clutter.detection_probability, clutter.density, gate=clutter.gate)
    return sensor


def _resolve_keywords(factory: Factory, table: Mapping[str, Any]) -> dict[str, Any]:
    """Return `table` with its keys spelled as the parameters of `factory`. Other keys are an error."""
    parameters = get_signature(factory).parameters
    keywords = resolve_keys(table, parameters)
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in keywords:
            resolve_choice("key", key, parameters)
    if (position := parameters.get("position")) and position.default is position.empty:
        keywords.setdefault("position", None)  # TOML has no null, and a log may supply the position.
    return keywords


def _split_keys(
    factory: Factory, table: Mapping[str, Any], extra_keys: Iterable[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `table` into the keywords of `factory`, and those of `extra_keys` that it does not accept."""
    parameters = get_signature(factory).parameters
    accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    reserved = set() if accepts_any else set(extra_keys) - set(map(normalize_name, parameters))
    extras = {normalize_name(key): value for key, value in table.items() if normalize_name(key) in reserved}
    remaining = {key: value for key, value in table.items() if normalize_name(key) not in reserved}
    keywords = _resolve_keywords(factory, remaining)
    for key, value in keywords.items():
        if key in parameters and Unknown.__name__ in str(parameters[key].annotation):
            keywords[key] = _parse_error(key, value)
    return keywords, extras


def _parse_error(key: str, value: Any) -> Any:
    """Return the `value` of a known error unchanged, and a table such as { sd = 0.1 } as an `Unknown`."""
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        return [_parse_error(f"{key}.{index}", item) for index, item in enumerate(value)]
    with add_error_context(key):
        numbers = value.values() if isinstance(value, Mapping) else [value]
        if any(isinstance(number, bool) for number in numbers):
            raise ValueError(f"should be a number, or a table such as {{ sd = 0.1 }}, not {value}")
        if not isinstance(value, Mapping):
            return value
        keywords = _resolve_keywords(Unknown, value)
        if "sd" not in keywords:
            raise ValueError(f"an error that is to be estimated needs an sd, got {value}")
        return Unknown(**keywords)


def _add_bounds(motion: Motion, tables: Any) -> Motion:
    """Return `motion` with the bounds in `tables`: one table of lower, upper and A, or a list of them."""
    with add_error_context("bounds"):
        for table in tables if isinstance(tables, list) else [tables]:
            if not isinstance(table, Mapping):
                raise ValueError(f"should be a table, such as {{ lower = {{ x = 0.0 }} }}, not {table!r}")
            motion = motion.with_bounds(**_resolve_keywords(motion.with_bounds, table))
    return motion


def _count_noise_axes(kind: str, keywords: Mapping[str, Any], motion: Motion) -> int:
    """Return the number of axes to which a scalar sd is broadcast: never to both a range and a bearing."""
    counts = {
        "position": len(get_position_indices(motion)),
        "linear": _count_rows(keywords.get("H")),
        "time-difference": _count_rows(keywords.get("position")) - 1,
    }
    return max(counts.get(kind, 1), 1)


def _count_rows(matrix: Any) -> int:
    return len(matrix) if isinstance(matrix, list) and matrix and isinstance(matrix[0], list) else 1


def start_from_measurement(
    settings: schema.PriorSettings, motion: Motion, sensors: Mapping[str, Sensor], dataset: Dataset
) -> Start:
    """Build the prior from the first complete measurement, which is then not used again.

    Args:
        settings: The [prior] table, which may name the sensor to start from.
        motion: Its state is the prior's.
        sensors: By name. Those in clutter cannot start a track.
        dataset: The rows to search.

    Returns:
        The prior at that measurement's time. Earlier rows are skipped; other rows of the same time remain.
    """
    names = [name for name, sensor in sensors.items() if sensor.association is None]
    if isinstance(settings.from_measurement, str):
        names = [resolve_choice("sensor without clutter", settings.from_measurement, names)]
    unmeasured_dim = motion.without_unknowns().dim - len(get_position_indices(motion))
    rest = build_mixture(settings.rest, unmeasured_dim) if settings.rest else None
    is_retained = np.ones(len(dataset), np.bool_)
    epoch_time = None
    for index, (time, name, z) in enumerate(dataset):
        if time != epoch_time:
            epoch_start, epoch_time = index, time
        measurement = to_measurement(z)
        if name in names and np.isfinite(measurement.z).all():
            row = (time, name, measurement)
            prior = from_reading(motion, sensors, row, rest=rest, ranges=settings.ranges)
            is_retained[:epoch_start] = False
            is_retained[index] = False
            return Start(prior, time, select_rows(dataset.rows, is_retained, time))
    raise ValueError(f"there is no complete measurement to start from in {names}")


def to_measurement(z: Any) -> Measurement:
    """Return a row's z as a `Measurement`."""
    return z if isinstance(z, Measurement) else Measurement(z)


def build_reducer(name: str, order: int, options: Mapping[str, Any]) -> Reducer | None:
    """Return the registered reducer `name` with this `order` and `options`, or None if `name` is "exact"."""
    name = resolve_choice("reducer", name, [*reducers.names(), EXACT])
    if name == EXACT:
        return None
    return reducers.create(name, order, **{normalize_name(key): value for key, value in options.items()})


def build_estimator(
    settings: schema.FilterSettings,
    start: Start,
    motion: Motion,
    sensors: Mapping[str, Sensor],
    reducer: Reducer | None,
    seed: int = 0,
) -> Any:
    """Return the single-target filter that `settings` describe.

    Args:
        settings: The [filter] table. Its reducer and order are not read.
        start: The prior and its time.
        motion: The motion model.
        sensors: By name.
        reducer: None for the exact filter.
        seed: Of a network's message losses.

    Returns:
        A `GaussianSumFilter` for the Bayes product. For any other rule, a `NetworkFilter` if `settings` has
        links, and otherwise a `FusionFilter`.
    """
    options: dict[str, Any] = {"reducer": reducer, "time": start.time, "split": settings.split}
    options["linearization"] = settings.build_linearization()
    if settings.is_bayes:
        return GaussianSumFilter(start.prior, motion, sensors, **options)
    options |= settings.get_values(schema.RULE_OPTIONS if settings.is_network else schema.FUSION_OPTIONS)
    rule: Any = settings.fusion
    if settings.is_network:
        return NetworkFilter(start.prior, motion, sensors, weights=rule, seed=seed, **options)
    if normalize_name(str(rule)) == FIXED:
        rule = resolve_keys(settings.weights or {}, sensors)
    return FusionFilter(start.prior, motion, sensors, weights=rule, **options)
