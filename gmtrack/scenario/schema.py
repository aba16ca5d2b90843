"""The tables of a scenario file."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from gmtrack._settings import Settings
from gmtrack._settings.noise import Component, Noise, OneOrMore
from gmtrack._utils.naming import normalize_name
from gmtrack.inference import Unscented
from gmtrack.logs import LogSpec
from gmtrack.simulation.settings import Clutter, RouteSettings, SimulatedSensor, SimulationSettings

FUSION_OPTIONS = ("pool", "feedback", "alpha", "tail", "memory")
NETWORK_OPTIONS = ("rounds", "loss", "delay")
RULE_OPTIONS = (*FUSION_OPTIONS, "links", *NETWORK_OPTIONS)
_CENTRALIZED_OPTIONS = ("feedback", "tail", "memory", "weights")


class ModelSettings(Settings, extra="allow"):
    """A registered `kind`. Keys that are not fields go to its constructor, which rejects unknown ones."""

    kind: str
    noise: Noise | None = None


class MotionSettings(ModelSettings):
    """The [motion] table. `models` are the modes of a switching motion."""

    models: list[MotionSettings] | None = None


class SensorSettings(ModelSettings):
    """A table under [sensors]."""

    route: RouteSettings | None = None
    clutter: Clutter | None = None
    simulate: SimulatedSensor = Field(default_factory=SimulatedSensor)


class PriorSettings(Settings):
    """The [prior] table: one Gaussian, a mixture, or a belief made from the first measurement."""

    mean: OneOrMore[float] | None = None
    sd: OneOrMore[NonNegativeFloat] | None = None
    covariance: OneOrMore[OneOrMore[float]] | None = None
    components: Noise | None = None
    time: float | None = None
    from_measurement: bool | str = False
    rest: Noise | None = None
    ranges: tuple[PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="after")
    def _validate_form(self) -> Self:
        if [bool(self._gaussian_keys), bool(self.components), bool(self.from_measurement)].count(True) != 1:
            raise ValueError("give one of: mean with sd or covariance; components; from_measurement")
        if self.from_measurement and self.time is not None:
            raise ValueError(
                f"a prior from_measurement takes its time from that measurement, not {self.time}"
            )
        if not self.from_measurement and (self.rest or self.ranges):
            raise ValueError("rest and ranges need from_measurement")
        return self

    @property
    def _gaussian_keys(self) -> dict[str, Any]:
        return self.model_dump(include={"mean", "sd", "covariance"}, exclude_none=True)

    def get_components(self) -> list[Component]:
        """Return the components of a prior that does not come from a measurement."""
        return self.components or [Component(**self._gaussian_keys)]


class UnscentedSettings(Settings):
    """The arguments of `gmtrack.Unscented`."""

    alpha: PositiveFloat | None = None
    beta: float | None = None
    kappa: float | None = None


class CommonFilterSettings(Settings):
    """The keys of the [filter] table that are the same for one target and for many."""

    reducer: str = "ctd"
    options: dict[str, Any] = Field(default={})
    linearization: Literal["extended", "unscented", "cubature"] = "extended"
    split: bool = True


class FilterSettings(CommonFilterSettings):
    """The [filter] table of one target."""

    order: PositiveInt = 8
    unscented: UnscentedSettings | None = None
    smooth: bool = False
    fusion: str = "bayes"
    pool: str | None = None
    feedback: bool | None = None
    alpha: float | None = None
    tail: float | None = None
    memory: NonNegativeFloat | None = None
    weights: dict[str, float] | None = None
    links: Literal[False] | str | list[tuple[str, str]] | None = None
    rounds: NonNegativeInt | None = None
    loss: float | None = Field(default=None, ge=0, le=1)
    delay: NonNegativeInt | None = None

    @property
    def is_bayes(self) -> bool:
        """Whether the filter is the Bayes product, which ignores the keys of fusion and of a network."""
        return normalize_name(str(self.fusion)) == "bayes"

    @property
    def is_network(self) -> bool:
        """Whether each sensor has a separate network node."""
        return self.links is not None and self.links is not False and not self.is_bayes

    def get_values(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the value of each of `keys` that is not None."""
        return {key: getattr(self, key) for key in keys if getattr(self, key) is not None}

    def build_linearization(self) -> str | Unscented:
        """Return what a filter takes as its `linearization`."""
        if self.unscented is None:
            return self.linearization
        return Unscented(**self.unscented.model_dump(exclude_none=True))

    @model_validator(mode="after")
    def _validate_unscented(self) -> Self:
        if self.unscented is not None and self.linearization != "unscented":
            raise ValueError(f'unscented needs linearization = "unscented", not "{self.linearization}"')
        return self

    @model_validator(mode="after")
    def _validate_network_options(self) -> Self:
        if self.links is None and (keys := self.get_values(NETWORK_OPTIONS)):
            raise ValueError(f'{", ".join(keys)} needs links, such as links = "ring"')
        keys = self.get_values(_CENTRALIZED_OPTIONS) | ({"smooth": True} if self.smooth else {})
        if self.is_network and keys:
            raise ValueError(f"a network takes no {', '.join(keys)}; links = false fuses centrally")
        return self

    @model_validator(mode="after")
    def _validate_fusion_options(self) -> Self:
        keys = self.model_fields_set & {*FUSION_OPTIONS, "weights", "links"}
        if keys and "fusion" not in self.model_fields_set:
            raise ValueError(f'{", ".join(sorted(keys))} needs a rule, such as fusion = "symmetric-kl"')
        return self


class SimulationTable(SimulationSettings):
    """The [simulation] table. `motion` moves the truth, where that differs from the filter's model."""

    motion: MotionSettings | None = None

    @model_validator(mode="after")
    def _validate_route(self) -> Self:
        if self.route and (self.start or self.motion):
            raise ValueError("a route determines the truth, so it takes no start or motion")
        return self


class CommonScoreSettings(Settings):
    """The keys of every [score] table: the states in which distances are measured, and the times scored."""

    states: OneOrMore[str] | None = None
    window: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _validate_window(self) -> Self:
        if self.window and self.window[1] < self.window[0]:
            raise ValueError(f"the window ends before it starts: {list(self.window)}")
        return self


class ScoreSettings(CommonScoreSettings):
    """The [score] table of one target. A track is lost once its error exceeds `lost`."""

    lost: PositiveFloat | None = None


class CommonSettings(Settings):
    """What every scenario file has. Each kind of scenario gives the last three tables specific types."""

    name: str | None = None
    description: str = ""
    seed: NonNegativeInt = 0
    states: list[str] | None = None
    units: dict[str, str] = Field(default={})
    motion: MotionSettings
    log: LogSpec | None = None
    sensors: Any
    simulation: Any
    score: Any

    @model_validator(mode="after")
    def _validate_tables(self) -> Self:
        if (self.simulation is None) == (self.log is None):
            raise ValueError("give either a [simulation] or a [log] table")
        if self.log and self.score.window:
            raise ValueError("a log's scoring window is log.window, not score.window")
        for kind, names in (("sensors", list(self.sensors)), ("states", self.states or [])):
            if len({normalize_name(name) for name in names}) < len(names):
                raise ValueError(f"two {kind} have the same name, ignoring case: {', '.join(names)}")
        return self


class ScenarioSettings(CommonSettings):
    """A scenario file with one target."""

    sensors: dict[str, SensorSettings] = Field(min_length=1)
    prior: PriorSettings
    filter: FilterSettings = Field(default_factory=FilterSettings)
    simulation: SimulationTable | None = None
    score: ScoreSettings = Field(default_factory=ScoreSettings)
