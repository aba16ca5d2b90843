"""The measurements of one simulated sensor: noise, relayed copies, faults and false alarms."""

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gmtrack._settings.noise import Noise, broadcast_to_axes, build_mixture
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Bools, Floats
from gmtrack._utils.naming import normalize_name, resolve_choice
from gmtrack.data.dataset import Truth
from gmtrack.data.measurement import compute_symmetric_roots
from gmtrack.data.series import Series, Stream
from gmtrack.sensors import Sensor
from gmtrack.sensors.base import unwrap_sensor
from gmtrack.simulation.settings import Clutter, Fault, SimulatedSensor
from gmtrack.simulation.streams import RandomStreams

# phase / dt is rounded to a fraction, so that mathematically equal times are equal as floats.
_MAX_PHASE_DENOMINATOR = 10**9


class TimeGrid(NamedTuple):
    """`step_count` steps of `dt` seconds from step 0 at `start_time`. Sensors report from `first_step` on."""

    start_time: float
    dt: float
    step_count: int
    first_step: int

    def compute_times(self, phase: float = 0.0) -> Floats:
        """Return the times (step_count + 1,) that are `phase` seconds after each step."""
        offset, fraction = divmod(Fraction(phase / self.dt).limit_denominator(_MAX_PHASE_DENOMINATOR), 1)
        steps = np.arange(self.step_count + 1) + offset
        return self.start_time + self.dt * steps + self.dt * float(fraction)


class SensorSetup(NamedTuple):
    """A sensor to simulate: the filter's `model` of it, its true `behavior`, and any `clutter`."""

    model: Sensor
    behavior: SimulatedSensor
    clutter: Clutter | None = None


def _build_true_model(model: Sensor, true_noise: Noise | None) -> Sensor:
    """Return `model` with `true_noise`, or unchanged if that is None."""
    if true_noise is None:
        if any(function.label == "noise" for function in unwrap_sensor(model)._functions):
            raise ValueError("the sensor's noise is a function, so state the noise that is to be simulated")
        return model
    noise = build_mixture(true_noise, model.dim)
    if noise.dim != model.dim:
        raise ValueError(f"noise has {noise.dim} axes, but the sensor has {model.dim}")
    return model.with_noise(noise)


class Source:
    """Simulates the sensor `name` of `setup`, with at most one measurement at each of the T steps of `grid`.

    In its methods, `z` is an array (T, m), or a list of T scans if the sensor has clutter.

    Attributes:
        model: The filter's model of the sensor.
        true_model: `model` with the true noise.
        original: The sensor that this one copies, if any. `link_original` sets it.
        false_alarm_rate: The expected number of false alarms in a scan.
    """

    def __init__(self, name: str, setup: SensorSetup, grid: TimeGrid) -> None:
        self.name = name
        self.model, self.behavior, self.clutter = setup
        self.original: Source | None = None
        self._grid = grid
        self.true_model = _build_true_model(self.model, self.behavior.noise)
        # The symmetric root is unique, so shared noise maps to the same axes in every sensor.
        self._roots = compute_symmetric_roots(self.true_model.noise.covariances)
        self._faults = self.behavior.faults
        self._biases = [broadcast_to_axes("bias", fault.bias, self.model.dim) for fault in self._faults]
        self._drifts = [broadcast_to_axes("drift", fault.drift, self.model.dim) for fault in self._faults]
        self._clutter_span = self._validate_clutter_span(self.behavior.clutter_span)
        self.false_alarm_rate = self.clutter.density * float(self._clutter_span.prod()) if self.clutter else 0

    def _validate_clutter_span(self, span: list[float] | None) -> Floats:
        is_required = self.clutter is not None and self.behavior.copy_of is None
        if (span is not None) != is_required:
            raise ValueError(f"clutter_span is for exactly those sensors that generate clutter, got {span}")
        widths = broadcast_to_axes("clutter_span", span or [0.0], self.model.dim)
        if (widths[list(self.model.angles)] > 2 * np.pi).any():
            raise ValueError(f"clutter_span of an angle must be at most 2π radians, got {span}")
        return widths

    def link_original(self, sources: Mapping[str, Source]) -> None:
        """Set `original` to the one of `sources` that `copy_of` names, if it names any."""
        if self.behavior.copy_of is None:
            return
        original = self.original = sources[resolve_choice("sensor", self.behavior.copy_of, sources)]
        if original.model.dim != self.model.dim or bool(original.clutter) != bool(self.clutter):
            raise ValueError(f"a copy must have the axes of {original.name!r}, and clutter only if that has")
        ancestor: Source | None = original
        while ancestor is not None:
            if ancestor is self:
                raise ValueError(f"copy_of={original.name!r} forms a cycle back to {self.name!r}")
            ancestor = ancestor.original

    @property
    def phase(self) -> float:
        """The delay in seconds from a step to its timestamp. A copy's default is that of its original."""
        if self.behavior.phase is not None:
            return self.behavior.phase
        return self.original.phase if self.original else 0.0

    def check_phase(self) -> None:
        """Raise a ValueError if `phase` is out of range. Call it after `link_original` on all sources."""
        duration = self._grid.step_count * self._grid.dt
        if self.phase >= duration:
            raise ValueError(f"phase is in seconds and must be less than {duration:g}, got {self.phase:g}")
        if self.original and self.phase < self.original.phase:
            raise ValueError(
                f"a copy cannot report before {self.original.name!r}, whose phase is {self.original.phase:g}"
            )

    def check_correlation_sign(self, sources: Mapping[str, Source]) -> None:
        """Raise a ValueError if all `sources` that share this one's noise have a negative `correlation`.

        Two negative loadings give a positive correlation, which the user cannot have intended.
        """
        shared = self.behavior.shared_noise
        if shared is None or shared.correlation >= 0:
            return
        tables = filter(None, (source.behavior.shared_noise for source in sources.values()))
        positive_names = {normalize_name(table.source) for table in tables if table.correlation > 0}
        if normalize_name(shared.source) not in positive_names:
            raise ValueError(
                f"a negative correlation is relative to the sensors with a positive one, but no sensor of "
                f"source {shared.source!r} has that; give one of them {-shared.correlation:g}"
            )

    @cached_property
    def times(self) -> Floats:
        """The timestamp of each step's measurement, (T,)."""
        return self._grid.compute_times(self.phase)

    @cached_property
    def is_scheduled(self) -> Bools:
        """The mask (T,) of the steps at which the sensor reports, before any dropout."""
        steps = np.arange(self._grid.step_count + 1)
        mask: Bools = (steps % self.behavior.every == 0) & (steps >= self._grid.first_step)
        return mask & self.original.is_scheduled if self.original else mask

    def simulate_stream(self, truth: Truth, streams: RandomStreams) -> Stream:
        """Return one run's measurements of `truth`, which must have a row at every scheduled time.

        A missing z is NaN, so that all runs have the same times. A missing scan is omitted.
        """
        first = self._grid.first_step
        z, is_reported = (array[first:] for array in self._simulate_with_faults(truth, streams))
        if isinstance(z, list):
            bounds = np.cumsum([0, *map(len, z)])
            stream = Stream(self.name, Series(self.times[first:], np.concatenate(z)), bounds)
            return stream.select_rows(is_reported)
        stream = Stream(self.name, Series(self.times[first:], np.where(is_reported[:, None], z, np.nan)))
        # Between the steps, there is a truth and an estimate only where a measurement is scheduled.
        return stream.select_rows(self.is_scheduled[first:]) if self.phase else stream

    def _simulate_with_faults(self, truth: Truth, streams: RandomStreams) -> tuple[Any, Any]:
        """Return `z`, and the mask (T,) of the steps at which it is reported."""
        if self.original:
            z, is_reported = self.original._simulate_with_faults(truth, streams)
            is_reported = is_reported & self.is_scheduled
        else:
            z, is_reported = self._measure_truth(truth, streams), self.is_scheduled.copy()
        for index, fault in enumerate(self._faults):
            is_active = self._compute_fault_mask(fault)
            if fault.dropout:
                is_dropped = streams("dropout", self.name, str(index)).random(len(z)) < fault.dropout
                is_reported &= ~(is_active & is_dropped)
            elapsed = self.times - (fault.start if math.isfinite(fault.start) else 0.0)
            offsets = self._biases[index] + elapsed[:, None] * self._drifts[index]
            z = self._add_offsets(z, is_active[:, None] * offsets)
        return self._hold_frozen_values(z, is_reported), is_reported

    def _hold_frozen_values(self, z: Any, is_reported: Bools) -> Any:
        """Return `z` with each frozen step set to the last earlier report, or to the first if none."""
        frozen_masks = [self._compute_fault_mask(fault) for fault in self._faults if fault.frozen]
        if not frozen_masks:
            return z
        is_updated = is_reported & ~np.any(frozen_masks, axis=0)
        is_updated[is_reported.argmax()] = True
        latest_steps = np.maximum.accumulate(np.where(is_updated, np.arange(len(z)), 0))
        return [z[step] for step in latest_steps] if isinstance(z, list) else z[latest_steps]

    def _measure_truth(self, truth: Truth, streams: RandomStreams) -> Any:
        """Return `z` with noise and clutter, but without the faults' offsets."""
        # An unscheduled step takes a neighboring state. Its measurement is never reported.
        states = truth.values.take(truth.times.searchsorted(self.times), axis=0, mode="clip")
        if self.model.at(self.times[0]) is self.model:
            noiseless = self.model.measure(states)
        else:
            steps = zip(self.times.tolist(), states[:, None], strict=True)
            noiseless = np.concatenate([self.model.at(time).measure(state) for time, state in steps])
        z = self._add_offsets(noiseless, self._sample_noise(streams))
        return self._sample_scans(z, self.clutter, streams) if self.clutter else z

    def _sample_noise(self, streams: RandomStreams) -> Floats:
        """Return the noise (T, m). `shared_noise` adds correlation, and keeps the marginal distribution."""
        step_count = len(self.times)
        normals = streams("noise", self.name).standard_normal((step_count, self.model.dim))
        if shared := self.behavior.shared_noise:
            axis_rngs = [streams("shared", shared.source, str(axis)) for axis in range(self.model.dim)]
            common = np.column_stack([rng.standard_normal(step_count) for rng in axis_rngs])
            normals = shared.loading * common + np.sqrt(1 - abs(shared.correlation)) * normals
        for fault in self._faults:
            normals[self._compute_fault_mask(fault)] *= fault.noise_scale
        noise = self.true_model.noise
        uniforms = streams("component", self.name).random(step_count)
        components = np.cumsum(noise.weights)[:-1].searchsorted(uniforms, "right")
        samples: Floats = noise.means[components] + np.einsum("tij,tj->ti", self._roots[components], normals)
        return samples

    def _sample_scans(self, z: Floats, clutter: Clutter, streams: RandomStreams) -> list[Floats]:
        """Return a scan for each row of `z`: that row if detected, and Poisson false alarms around it."""
        is_detected = streams("detection", self.name).random(len(z)) < clutter.detection_probability
        rng = streams("clutter", self.name)
        counts = rng.poisson(self.false_alarm_rate, len(z)) + is_detected
        ends = np.cumsum(counts)
        offsets = (rng.random((ends[-1], self.model.dim)) - 0.5) * self._clutter_span
        offsets[ends[is_detected] - 1 - rng.integers(counts[is_detected])] = 0  # the target's random index
        return np.split(self._add_offsets(z.repeat(counts, axis=0), offsets), ends[:-1])

    def _add_offsets(self, z: Any, offsets: Floats) -> Any:
        """Return `z` plus `offsets` (T, m), with its angles wrapped."""
        if isinstance(z, list):
            return [self._add_offsets(scan, offset) for scan, offset in zip(z, offsets, strict=True)]
        return angle_math.wrap_angles(z + offsets, self.model.angles)

    def get_fault_intervals(self) -> list[tuple[float, float]]:
        """Return the (start, end) times of the faults that change z, which a dropout does not."""
        return [self._get_padded_interval(fault) for fault in self._faults if fault.has_error or fault.frozen]

    def _get_padded_interval(self, fault: Fault) -> tuple[float, float]:
        tolerance = 1e-6 * self._grid.dt  # so that 3 steps of 0.1 s end at 0.3 s
        return fault.start - tolerance, fault.end + tolerance

    def _compute_fault_mask(self, fault: Fault) -> Bools:
        start, end = self._get_padded_interval(fault)
        return (self.times >= start) & (self.times <= end)
