"""The tables of a scenario file with many targets."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from gmtrack._settings import Settings
from gmtrack._settings.noise import Noise, OneOrMore
from gmtrack.scenario import schema
from gmtrack.simulation.scans import SimulatedScans
from gmtrack.simulation.settings import MAX_STEPS, Clutter
from gmtrack.simulation.trajectories import ScriptedTarget

type Limit = Annotated[float, Field(allow_inf_nan=True)]


class ScanningSensor(schema.SensorSettings):
    """A table under [sensors]. `field_of_view` has a pair (low, high) for each coordinate of z."""

    clutter: Clutter
    field_of_view: list[tuple[Limit, Limit]] | None = None
    simulate: SimulatedScans = Field(default_factory=SimulatedScans)  # type: ignore[assignment]


class DetectionBirth(Settings):
    """The arguments of `FromDetections`."""

    sd: OneOrMore[NonNegativeFloat] | None = None
    share: float | None = None


class TargetsTable(Settings):
    """The [targets] table. Without `birth`, tracks start from detections."""

    survival: float = Field(default=0.99, gt=0, le=1)
    birth: Noise | None = None
    from_detections: DetectionBirth | None = None
    initial: Noise | None = None
    time: float | None = None

    @model_validator(mode="after")
    def _validate_birth(self) -> Self:
        if self.birth and self.from_detections:
            raise ValueError("give either birth or from_detections")
        if any(part.weight is None for part in (*(self.birth or ()), *(self.initial or ()))):
            raise ValueError("every component of birth and initial needs a weight, which counts targets")
        return self


class TargetFilterSettings(schema.CommonFilterSettings):
    """The [filter] table. The defaults are those of `MultiTargetFilter` and `PMBM`."""

    method: Literal["pmb", "pmbm", "phd", "jpda", "gnn"] = "pmb"
    order: PositiveInt | None = None
    threshold: float | None = None
    prune: float | None = None
    hypotheses: PositiveInt | None = None
    depth: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _validate_pmbm_options(self) -> Self:
        if self.method != "pmbm" and (self.hypotheses, self.depth) != (None, None):
            raise ValueError(f'hypotheses and depth are for method = "pmbm", not "{self.method}"')
        return self


class TargetSimulation(Settings):
    """The [simulation] table: scans at dt, 2 dt, ... of the `targets`, or else of those that [targets] gives.

    `truth` names a file of true states that replaces them.
    """

    steps: int = Field(gt=0, le=MAX_STEPS)
    dt: PositiveFloat = 1.0
    motion: schema.MotionSettings | None = None
    targets: list[ScriptedTarget] | None = Field(default=None, min_length=1)
    truth: str | None = None


class TargetScoreSettings(schema.CommonScoreSettings):
    """The [score] table: the arguments of `metrics.score_targets`."""

    cutoff: PositiveFloat | None = None
    overlap: float | None = Field(default=None, gt=0, le=1)


class TargetScenarioSettings(schema.CommonSettings):
    """A scenario file with many targets."""

    sensors: dict[str, ScanningSensor] = Field(min_length=1)
    targets: TargetsTable
    filter: TargetFilterSettings = Field(default_factory=TargetFilterSettings)
    simulation: TargetSimulation | None = None
    score: TargetScoreSettings = Field(default_factory=TargetScoreSettings)

    @model_validator(mode="after")
    def _validate_scoring(self) -> Self:
        truths = self.log.truth if self.log else ()
        if any(truth.identity is None for truth in truths):
            raise ValueError("log.truth.identity: name the column that identifies the targets")
        if (self.simulation or truths) and self.score.cutoff is None:
            raise ValueError("score.cutoff: give the distance at which an estimate counts as false")
        if not (self.simulation or truths) and self.score.model_fields_set:
            raise ValueError("score: there is no truth to score against")
        if self.log and any(run.published for run in self.log.runs.values()):
            raise ValueError("log.runs: published holds errors in position, and is for one target")
        if self.simulation and (self.targets.time or 0.0) > self.simulation.dt:
            raise ValueError(f"targets.time is after the first scan, at simulation.dt={self.simulation.dt}")
        return self
