"""Simulated scans of many targets by one sensor."""

import numpy as np
from pydantic import PositiveInt

from gmtrack._settings import Settings
from gmtrack._settings.noise import Noise, build_mixture
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.data.series import Series, Stream
from gmtrack.multitarget.fields_of_view import is_inside_view, validate_field_of_view
from gmtrack.sensors import Cluttered
from gmtrack.simulation.streams import RandomStreams
from gmtrack.simulation.trajectories import Trajectories, check_row_count, group_indices


class SimulatedScans(Settings):
    """A sensor's true behavior: it scans once in `every` steps, with `noise` if that is not the model's.

    False alarms are uniform in `clutter_region`, a pair (low, high) for each coordinate of z; by default the
    field of view.
    """

    every: PositiveInt = 1
    noise: Noise | None = None
    clutter_region: list[tuple[float, float]] | None = None


class ScanSimulator:
    """Simulates the scans of one sensor.

    Args:
        name: The sensor's name, which keys its random streams.
        sensor: The filter's model of it.
        settings: Its true behavior.
        view: The field of view (m, 2), outside which detections are dropped; None for no limit.
        times: The time of each step. Step 0 has no scan.
    """

    def __init__(
        self, name: str, sensor: Cluttered, settings: SimulatedScans, view: Floats | None, times: Floats
    ) -> None:
        self._name = name
        self._sensor = sensor
        if settings.noise is not None:
            self._sensor = sensor.with_noise(build_mixture(settings.noise, sensor.dim))
        self._view = region = view
        self._times = times
        self._scan_steps = np.arange(settings.every, len(times), settings.every)
        if settings.clutter_region is not None:
            region = validate_field_of_view(settings.clutter_region, sensor, "clutter_region")
        if region is None or not np.isfinite(region).all():
            raise ValueError("false alarms need a clutter_region, or a field_of_view that is finite")
        self._clutter_region = region
        self._false_alarm_rate = sensor.clutter_density * float(np.diff(region).prod())
        check_row_count(self._false_alarm_rate * len(self._scan_steps), "detections")

    def simulate_scans(self, trajectories: Trajectories, streams: RandomStreams) -> Stream:
        """Return one run's scans of `trajectories`. A detection's index does not reveal its origin."""
        sensor, region = self._sensor, self._clutter_region
        uniforms = streams("detection", self._name).random(len(trajectories.steps))
        is_detected = uniforms < sensor.detection_probability
        is_detected &= np.isin(trajectories.steps, self._scan_steps)
        steps = trajectories.steps[is_detected]
        states = trajectories.states[is_detected]
        rng = streams("noise", self._name)
        z = np.empty((len(steps), sensor.dim))
        # A moving sensor is resolved for each step, and a fixed one only once.
        for rows in group_indices(steps if sensor.moves else np.zeros_like(steps), steps):
            z[rows] = sensor.at(float(self._times[steps[rows[0]]])).sample(states[rows], rng)

        rng = streams("clutter", self._name)
        clutter_steps = self._scan_steps.repeat(rng.poisson(self._false_alarm_rate, len(self._scan_steps)))
        clutter = rng.uniform(region[:, 0], region[:, 1], (len(clutter_steps), sensor.dim))
        steps = np.concatenate([steps, clutter_steps])
        z = np.concatenate([z, angle_math.wrap_angles(clutter, sensor.angles)])

        order = np.lexsort((z[:, 0], steps))
        if self._view is not None:
            order = order[is_inside_view(z[order], self._view, sensor.angles)]
        bounds = np.append(steps[order].searchsorted(self._scan_steps), len(order))
        return Stream(self._name, Series(self._times[self._scan_steps], z[order]), bounds)
