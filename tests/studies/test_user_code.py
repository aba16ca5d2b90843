"""A study detects an edit to the user's code, even on a branch that its stored runs never took."""

import os
import subprocess
import sys

import pytest

import gmtrack as gt
from gmtrack.reducers import registry
from gmtrack.scenario import load_plugin
from gmtrack.scenario.registry import SENSORS
from gmtrack.studies.user_code import compute_code_checksum

HELPER_MODULES = ("top_helper", "late_helper", "lazy_helper", "lazy_member")
HELPER = """
def is_far(mixture):
    return mixture.mean()[0] > 1e6
"""

PLUGIN = """
import dataclasses, functools, logging
import numpy as np
import gmtrack as gt
import top_helper
lazy import lazy_helper
lazy from lazy_member import is_far as lazy_is_far

LIMITS = {"east": 1e7}
WEIGHTS = np.array([1.0, 2.0])
NAMES = {"a", "b", "c"}
log = logging.getLogger("mine")

@functools.cache
def get_cached():
    return 11

@dataclasses.dataclass
class Rule:
    size: int = 12

    @property
    def doubled(self):
        return 2 * self.size

def create_factory(scale):
    def factory(order, extra=13):
        rule = Rule(14)

        def reduce(mixture):
            if top_helper.is_far(mixture) or mixture.mean()[0] > LIMITS["east"]:
                from late_helper import is_far
                log.info("%s", [is_far, get_cached(), rule.doubled, scale, extra, WEIGHTS, "a" in NAMES])
                log.info("%s", [lazy_helper.is_far, lazy_is_far])
                return gt.reducers.Prune(order)(mixture)
            return gt.reducers.CTD(order)(mixture)

        return reduce

    return factory

factory = create_factory(15)
gt.reducers.register("mine", factory)

def create_meter(noise):
    return gt.sensors.Nonlinear(lambda x: np.minimum(x[:, :1], 1e8), noise, vectorized=True)

gt.scenario.register_sensor("meter", create_meter)
"""

EDITS = {
    "a rare branch": ("mine", "Prune", "Runnalls"),
    "a global table": ("mine", "1e7", "2e7"),
    "a global array": ("mine", "2.0]", "3.0]"),
    "a decorated function": ("mine", "11", "21"),
    "a class's default": ("mine", "12", "22"),
    "a property": ("mine", "2 * self", "3 * self"),
    "a default argument": ("mine", "13", "23"),
    "a closure": ("mine", "15", "25"),
    "a sensor": ("mine", "1e8", "2e8"),
    "a lazily imported module": ("lazy_helper", "1e6", "2e16"),
    "a lazily imported function": ("lazy_member", "1e6", "2e16"),
    "an imported module": ("top_helper", "1e6", "2e16"),
    "a module imported on the rare branch": ("late_helper", "1e6", "2e16"),
}


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Load the user's files afresh, as a new process would, and run their study."""
    for name, text in ({"mine": PLUGIN} | dict.fromkeys(HELPER_MODULES, HELPER)).items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_helpers():
        for name in HELPER_MODULES:
            sys.modules.pop(name, None)

    def run_study(runs):
        unload_helpers()
        load_plugin(str(tmp_path / "mine.py"))
        meter = {"kind": "meter", "noise": {"sd": 1}}
        scenario = gt.load_scenario("glint").with_values({"simulation.steps": 2, "sensors.meter": meter})
        options = {"costly": (), "workers": 1, "formats": (), "out": tmp_path / "out"}
        return gt.compare(scenario, reducers="mine", runs=runs, **options)

    yield run_study
    unload_helpers()
    del registry._FACTORIES["mine"]
    del SENSORS["meter"]


@pytest.mark.parametrize("edit", EDITS)
def test_code_edit_is_detected_and_comment_is_ignored(edit, study, tmp_path):
    name, before, after = EDITS[edit]
    path = tmp_path / f"{name}.py"
    study(2)
    path.write_text(f"# A remark\n{path.read_text()}\ndef unused():\n    pass\n")
    assert study(3).summary.runs.item() == 3
    path.write_text(path.read_text().replace(before, after))
    with pytest.raises(ValueError, match="differs in: your own code"):
        study(4)


def test_checksum_is_equal_in_every_process(study, tmp_path):
    study(2)
    code = "import mine; from gmtrack.studies.user_code import compute_code_checksum\n"
    code += "print(compute_code_checksum([mine.factory]))"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert [len(output.strip()) for output in outputs] == [64]


def test_reducer_with_lazy_import_reaches_worker_processes():
    namespace = {"__name__": "__main__"}  # as in a notebook, whose functions are pickled by value
    exec("lazy from gmtrack.reducers import Prune\ndef create(order): return Prune(order)", namespace)
    scenario = gt.load_scenario("glint").with_values({"simulation.steps": 2})
    study = gt.compare(scenario, reducers=[namespace["create"], "prune"], runs=2, costly=(), workers=2)
    assert study.summary.rmse[0] == study.summary.rmse[1]


def test_builtin_methods_have_no_checksum():
    registered = [registry._FACTORIES["ctd-ise"], SENSORS["radar"], SENSORS["growth"]]
    assert compute_code_checksum([*registered, gt.reducers.Runnalls, gt.reducers.CTD(4)]) is None


@pytest.mark.parametrize(
    "create_value",
    [
        lambda x: gt.GaussianMixture.gaussian(0, x),
        lambda x: gt.Intensity([x], [0], [1]),
        lambda x: gt.sensors.Position(x),
        lambda x: gt.sensors.Range([0, x], 1).with_errors(bias=gt.Unknown(1)),
        lambda x: gt.sensors.Position(1).with_errors(bias=gt.Unknown(x)),
        lambda x: gt.sensors.Cluttered(gt.sensors.Position(1), 0.9, x),
        lambda x: gt.sensors.Nonlinear(lambda state: x * state, 1),
        lambda x: gt.motion.ConstantVelocity(2, x),
        lambda x: gt.motion.Linear([[x]], 1),
        lambda x: gt.motion.Unicycle(1, x),
        lambda x: gt.motion.RandomWalk(1, 1).with_bounds(lower=[x]),
        lambda x: gt.Controls([1, 2], [[0.0], [x]]),
    ],
)
def test_checksum_covers_the_parameters_of_a_model_that_user_code_reads(create_value):
    def compute_checksum(value):
        return compute_code_checksum([lambda: value])

    first, same, edited = create_value(1.0), create_value(1.0), create_value(2.0)
    assert compute_checksum(first) == compute_checksum(same) != compute_checksum(edited)


def test_checksum_of_a_model_is_unchanged_by_use():
    motion, sensor = gt.motion.ConstantVelocity(1, 0.5), gt.sensors.Nonlinear(lambda x: x[:1] ** 2, 1)
    roots = [lambda: (motion, sensor)]
    before = compute_code_checksum(roots)
    gt.GaussianSumFilter(gt.GaussianMixture.gaussian([1, 0], 1), motion, {"a": sensor}).step(1, {"a": 1.0})
    assert compute_code_checksum(roots) == before
