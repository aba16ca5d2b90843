"""The scenario tables of a single-target simulation: steps, routes and true sensor behavior."""

import math
from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from gmtrack._settings import Settings
from gmtrack._settings.noise import Noise, OneOrMore

MAX_STEPS = 10_000_000


class Leg(Settings):
    """`duration` seconds at constant speed and turn rate, through `turn_degrees` counterclockwise."""

    duration: PositiveFloat
    turn_degrees: float = 0.0


class RouteSettings(Settings):
    """The `position` and `velocity` at time 0, and the `legs` that follow. After them it runs straight."""

    position: list[float] = Field(min_length=2, max_length=3)
    velocity: list[float]
    legs: list[Leg] = Field(default=[])

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        if len(self.velocity) != len(self.position):
            raise ValueError(f"position {self.position} and velocity {self.velocity} differ in length")
        return self


class Fault(Settings):
    """A fault of a simulated sensor from `start` to `end` seconds, inclusive.

    The offset at time t is bias + drift · (t − start), where a fault without a start counts from time 0.
    `noise_scale` multiplies the noise's standard deviation, `dropout` is the probability that a measurement
    is lost, and a `frozen` sensor repeats its last measurement.
    """

    start: float = -math.inf
    end: float = math.inf
    bias: OneOrMore[float] = Field(default=[0.0])
    drift: OneOrMore[float] = Field(default=[0.0])
    noise_scale: NonNegativeFloat = 1.0
    dropout: float = Field(default=0.0, ge=0, le=1)
    frozen: bool = False

    @model_validator(mode="after")
    def _validate_fault(self) -> Self:
        if self.end < self.start:
            raise ValueError(f"end={self.end:g} is before start={self.start:g}")
        if self.frozen and self.has_error:
            raise ValueError("a frozen sensor repeats one z, so it takes no bias, drift or noise_scale")
        return self

    @property
    def has_error(self) -> bool:
        """Whether the fault adds an offset or scales the noise."""
        return any(self.bias) or any(self.drift) or self.noise_scale != 1


class SharedNoise(Settings):
    """A common noise `source`. The correlation of two sensors that name it is their loadings' product."""

    source: str
    correlation: float = Field(ge=-1, le=1)

    @property
    def loading(self) -> float:
        """The factor ±√|correlation| on the common source."""
        return math.copysign(math.sqrt(abs(self.correlation)), self.correlation)


class SimulatedSensor(Settings):
    """A sensor's true behavior, which is hidden from the filter.

    Attributes:
        every: The sensor reports once in this many steps.
        phase: The delay in seconds from a step to the timestamp of its measurement.
        noise: The true noise, if it differs from the model's.
        copy_of: The name of a sensor whose measurements this one relays.
        shared_noise: Correlates the noise with that of other sensors.
        faults: Applied in order.
        clutter_span: The widths of the box, centered on the target's z, in which false alarms are uniform.
    """

    every: PositiveInt = 1
    phase: NonNegativeFloat | None = None
    noise: Noise | None = None
    copy_of: str | None = None
    shared_noise: SharedNoise | None = None
    faults: list[Fault] = Field(default=[])
    clutter_span: OneOrMore[PositiveFloat] | None = None

    @model_validator(mode="after")
    def _validate_copy(self) -> Self:
        has_noise_scale = any(fault.noise_scale != 1 for fault in self.faults)
        if self.copy_of is not None and (self.noise or self.shared_noise or has_noise_scale):
            raise ValueError(f"a copy of {self.copy_of!r} takes no noise, shared_noise or noise_scale")
        return self


class Clutter(Settings):
    """A sensor's detection probability, false alarms per unit volume of z, and gate probability."""

    detection_probability: float = Field(gt=0, le=1)
    density: PositiveFloat
    gate: float = Field(default=0.9999, gt=0, le=1)


class ControlSettings(Settings):
    """A control input that the filter knows. Each of the `values` holds up to its entry in `times`."""

    times: OneOrMore[float]
    values: OneOrMore[OneOrMore[float]]


class SimulationSettings(Settings):
    """`steps` steps of `dt` seconds. The truth follows `route`, or is sampled from `start` on."""

    steps: int = Field(gt=0, le=MAX_STEPS)
    dt: PositiveFloat = 1.0
    start: OneOrMore[float] | None = None
    route: RouteSettings | None = None
    control: ControlSettings | None = None
