import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import gmtrack as gt
from gmtrack.cli import main
from gmtrack.scenario import registry

PLUGIN = """
import gmtrack as gt

def create_doubling_sensor(noise, gain=2.0):
    return gt.sensors.Nonlinear(lambda x: gain * x[:, :1], noise, vectorized=True)

gt.scenario.register_sensor("doubled", create_doubling_sensor)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    kinds = set(registry.SENSORS)

    def run_command(line, *arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([*line.split(), *arguments])
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output.err if status else output.out

    yield run_command
    for kind in registry.SENSORS.keys() - kinds:
        del registry.SENSORS[kind]


def test_help_imports_neither_numba_nor_matplotlib():
    line = [sys.executable, "-X", "importtime", "-c", "from gmtrack.cli import main; main()", "--help"]
    process = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "compare" in process.stdout
    assert not {"numba", "matplotlib", "pandas"} & set(process.stderr.split())


def test_version_and_list(command):
    assert command("--version").split() == ["gmtrack", gt.__version__]
    names = set(command("list").replace(",", " ").split())
    assert {"ensemble", "growth", "runnalls", "radar", "pmbm"} <= names


def test_run_writes_the_printed_results(command):
    output = command("run ensemble --seed 3 --set simulation.steps=10")
    directory = Path("results/ensemble")
    names = ["overview", "track", "errors", "innovations", "components", "weights", "faults", "correlations"]
    figures = {f"{name}.png" for name in names}
    assert {path.name for path in directory.glob("[!.]*")} == {"estimates.csv", "summary.json", *figures}
    assert f"{json.loads((directory / 'summary.json').read_text('utf-8'))['rmse']:.4g}" in output
    assert len(pd.read_csv(directory / "estimates.csv")) == 10


@pytest.mark.parametrize("line", ["run glint", "compare glint --runs 2 --workers 1 --costly none"])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_shows_only_in_a_terminal(line, is_terminal, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with pytest.raises(SystemExit, match="0"):
        main([*line.split(), "--set", "simulation.steps=3", "--format", "none", "--out", str(tmp_path)])
    assert ("glint: 100%" in capsys.readouterr().err) == is_terminal


@pytest.mark.parametrize("name", ["growth", "air-traffic"])
def test_animate_writes_a_frame_per_step(command, name):
    command(f"run {name} --animate --format none --set simulation.steps=3 --out .")
    with Image.open("belief.gif") as animation:
        assert animation.n_frames == len(pd.read_csv("estimates.csv"))


def test_init_writes_a_runnable_scenario_and_never_overwrites(command):
    command("init mine")
    assert "RMSE" in command("run mine.toml --format none")
    Path("mine.toml").write_text("edited")
    assert "exists already" in command("init mine", status=1)
    assert Path("mine.toml").read_text() == "edited"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run glnt", "did you mean 'glint'"),
        ("run missing.toml", "no scenario file missing.toml"),
        ("run glint --set filter.order=0", "filter.order"),
        ("run glint --set order", "KEY=VALUE"),
        ("run glint --format jpg", "unknown format"),
        ("run glint --plugin no_such_module", "neither a file nor an installed module"),
        ("run glint --data .", "reads no data"),
        ("compare glint --orders 4,x", "order"),
        ("compare glint --baselines imm", "imm: .*switching"),
        ("compare glint --sweep motion.qq=1,2", "unknown key 'qq'"),
        ("compare glint --runs 100000000", "at most"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_nothing(command, line, message):
    error = command(line, status=1)
    assert pd.Series(error.splitlines()[-1]).str.match(f"error: .*{message}").item()
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_scenario_name_is_not_interpreted_as_markup_or_path(command):
    assert "../[bold]x:smile:" in command("run glint --format none --set", 'name="../[bold]x:smile:"')
    assert [path.parent.parent for path in Path().rglob("*.csv")] == [Path("results")]


def test_plugin_file_reaches_workers_that_cannot_import_it(command):
    Path("mine.py").write_text(PLUGIN)
    sensor = 'sensors.extra={kind="doubled", Gain=3, noise={sd=1}}'
    line = "compare glint --plugin mine --orders 2 --runs 4 --workers 2 --costly none --format none --out s"
    command(line, "--set", sensor, "--sweep", "sensors.extra.gain=0,3")
    summary = pd.read_csv("s/summary.csv")
    assert list(summary["sensors.extra.gain"]) == [0, 3]
    assert summary["rmse"][1] < summary["rmse"][0]


def test_entry_point_registers_a_plugin(command, monkeypatch):
    Path("extra_sensors.py").write_text(PLUGIN)
    Path("extra-1.dist-info").mkdir()
    Path("extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    Path("extra-1.dist-info/entry_points.txt").write_text("[gmtrack.plugins]\nextra = extra_sensors\n")
    monkeypatch.syspath_prepend(Path.cwd())
    registry.load_installed_plugins.cache_clear()
    assert "doubled" in command("list")


def read_files(directory="."):
    return {path.as_posix(): path.read_bytes() for path in Path(directory).rglob("[!.]*") if path.is_file()}


RUN = "run glint --set simulation.steps=3 --out out --format"
COMPARE = "compare glint --set simulation.steps=2 --runs 2 --workers 1 --costly none --out out --format"
REDUCE = "reduce mixture.json --order 1 --out out/less.json --format"


@pytest.mark.parametrize("line", [RUN, COMPARE, REDUCE])
def test_stale_figures_are_removed_and_other_files_remain(command, line):
    gt.save_mixture(gt.GaussianMixture([1, 1], [0, 4], [1, 1]), "mixture.json")
    command(line, "svg")
    assert list(Path("out").glob("*.svg"))
    Path("out/notes.txt").write_text("mine")
    command(line, "none")
    assert not list(Path("out").glob("*.svg"))
    assert Path("out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "name"), [(RUN, "summary.json"), (COMPARE, "runs.csv"), (REDUCE, "less.json")]
)
@pytest.mark.parametrize("edited", [False, True])
def test_user_written_or_edited_file_aborts_the_command(command, line, name, edited):
    gt.save_mixture(gt.GaussianMixture([1, 1], [0, 4], [1, 1]), "mixture.json")
    Path("out").mkdir()
    if edited:
        command(line, "none")
    Path("out", name).write_text("mine")
    before = read_files()
    assert "out holds" in command(line, "none", status=1)
    assert read_files() == before


def test_stale_results_in_subdirectories_are_removed(command):
    document = 'motion = { kind = "random-walk", ndim = 1, q = 1 }\nprior.sd = 1\n'
    document += 'sensors.a = { kind = "position", noise.sd = 1 }\n'
    Path("logs.toml").write_text(
        document + 'log = { file = "z.csv", sensors.a = "z", runs = { b = {}, c = {} } }'
    )
    for name in "bc":
        Path(name).mkdir()
        Path(name, "z.csv").write_text("time,z\n1,2\n2,3\n")
    command("run logs.toml --out out --format none")
    assert len(read_files("out/b")) == len(read_files("out/c")) == 2
    command(RUN, "none")
    assert read_files("out").keys() == {"out/estimates.csv", "out/summary.json"}


def test_saved_result_keeps_its_figures_and_replaces_other_results(tmp_path):
    glint = gt.load_scenario("glint").with_values({"simulation.steps": 3})
    first = glint.run()
    gt.plotting.save_run_figures(first, tmp_path, ["svg"])
    first.save(tmp_path)
    assert (tmp_path / "track.svg").exists()
    glint.run(seed=1).save(tmp_path)
    assert {Path(name).name for name in read_files(tmp_path)} == {"estimates.csv", "summary.json"}


def test_console_with_limited_encoding_prints_table_and_writes_results(tmp_path):
    line = [sys.executable, "-c", "from gmtrack.cli import main; main()", *COMPARE.split(), "none"]
    environment = os.environ | {"PYTHONIOENCODING": "cp936"}
    process = subprocess.run([*line, "--set", "name=µ"], cwd=tmp_path, env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr
    assert all(text in process.stdout for text in (b"\\xb5", b"runnalls", b"us/step"))
    assert len(pd.read_csv(tmp_path / "out/summary.csv")) == 3


def test_compare_accepts_methods_joint_sweeps_and_paper(command):
    sweep = "--sweep motion.noise.covariance,prior.covariance=[10,5],[5,2]"
    options = "--set filter.split=false --set simulation.steps=3 --runs 2 --workers 1 --format none"
    output = command(f"compare growth --methods ekf:order=1 {sweep} {options} --paper rmse --out growth")
    assert "The reference has not converged" in output
    assert list(pd.read_csv("growth/summary.csv")["prior.covariance"]) == [5, 2]
    assert {path.name for path in Path("growth/paper").iterdir()} == {
        "table.tex",
        "paper.tex",
        "rmse-sweep.pdf",
    }


def test_note_reports_excluded_sensor(command):
    output = command("run ensemble --format none")
    assert "note: fusion left out camera at " in output
    assert output.count("fusion left out") == 1
