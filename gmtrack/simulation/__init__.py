"""Seeded simulation of a target's truth and of its sensors' measurements."""

from gmtrack.simulation.route import Route
from gmtrack.simulation.settings import RouteSettings, SimulatedSensor, SimulationSettings
from gmtrack.simulation.signals import SensorSetup
from gmtrack.simulation.simulator import Simulator
from gmtrack.simulation.streams import RandomStreams

__all__ = [
    "RandomStreams",
    "Route",
    "RouteSettings",
    "SensorSetup",
    "SimulatedSensor",
    "SimulationSettings",
    "Simulator",
]
