"""The motion models and sensors that scenario files can name, and the plugins that register more."""

import functools
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gmtrack import motion, sensors
from gmtrack.scenario.example_models import growth_motion, growth_sensor, pendulum_motion, pendulum_sensor

type Factory = Callable[..., Any]

ENTRY_POINT_GROUP = "gmtrack.plugins"

MOTIONS: dict[str, Factory] = {
    "linear": motion.Linear,
    "random-walk": motion.RandomWalk,
    "constant-velocity": motion.ConstantVelocity,
    "constant-acceleration": motion.ConstantAcceleration,
    "singer": motion.Singer,
    "coordinated-turn": motion.CoordinatedTurn,
    "unicycle": motion.Unicycle,
    "switching": motion.Switching,
    "growth": growth_motion,
    "pendulum": pendulum_motion,
}

SENSORS: dict[str, Factory] = {
    "linear": sensors.Linear,
    "position": sensors.Position,
    "range": sensors.Range,
    "bearing": sensors.Bearing,
    "range-bearing": sensors.RangeBearing,
    "landmark": sensors.Landmark,
    "radar": sensors.Radar,
    "range-azimuth-elevation": sensors.RangeAzimuthElevation,
    "time-difference": sensors.TimeDifference,
    "growth": growth_sensor,
    "pendulum": pendulum_sensor,
}


def register_motion(kind: str, factory: Factory) -> None:
    """Let scenario files name a motion model.

    Args:
        kind: The name, for the table's `kind`.
        factory: Returns the model. It gets the table's other keys as keyword arguments, `noise` as a
            `GaussianMixture`.
    """
    MOTIONS[kind] = factory


def register_sensor(kind: str, factory: Factory) -> None:
    """Let scenario files name a sensor.

    Args:
        kind: The name, for the table's `kind`.
        factory: Returns the sensor, and is called as for `register_motion`.
    """
    SENSORS[kind] = factory


def load_plugin(name: str) -> None:
    """Run the code that registers a user's models or reducers.

    Args:
        name: A Python file, a module in the working directory, or an installed module.
    """
    path = Path(name if name.endswith(".py") else f"{name}.py")
    if path.is_file():
        _execute_file(path)
    elif name.endswith(".py") or importlib.util.find_spec(name.partition(".")[0]) is None:
        raise ValueError(f"the plugin {name!r} is neither a file nor an installed module")
    else:
        importlib.import_module(name)


def _execute_file(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(f"gmtrack_plugin_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ValueError(f"the plugin {path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    finally:
        # Code from a module that cannot be imported is pickled by value, so workers need no copy of the file.
        del sys.modules[spec.name]


@functools.cache
def load_installed_plugins() -> None:
    """Import each entry point in `ENTRY_POINT_GROUP`, and call it if it is a function."""
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        if callable(plugin := entry_point.load()):
            plugin()
