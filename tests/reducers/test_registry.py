"""Reducers by name, in Python and on the command line."""

import json

import pytest

import gmtrack as gt
from gmtrack.cli import main
from gmtrack.mixture.files import load_mixture, save_mixture
from gmtrack.reducers import registry
from tests.reducers.textbook import CROUSE_MIXTURE, assert_same_components
from tests.support import create_random_mixture


@pytest.fixture
def run_reduce(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_FACTORIES", dict(registry._FACTORIES))
    save_mixture(CROUSE_MIXTURE, "static.json")

    def run_command(arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["reduce", *arguments.split()])
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


def test_name_lookup_ignores_case_and_separator():
    assert type(gt.reducers.create("Min_ISE", 3)) is gt.reducers.MinISE
    assert gt.reducers.create("CTD_W2", 3, reg=0.5).cost == "w2"
    assert type(gt.reducers.create("ctd-ise", 3, start="west").start) is gt.reducers.West


def test_registered_factory_keeps_options_in_with_order(monkeypatch):
    def create_pruner(order, margin=0):
        return lambda mixture: gt.reducers.Prune(order - margin)(mixture)

    monkeypatch.setattr(registry, "_FACTORIES", dict(registry._FACTORIES))
    gt.reducers.register("Few_Heavy", create_pruner)
    reducer = gt.reducers.create("few-heavy", 6, margin=1)
    assert len(reducer(CROUSE_MIXTURE)) == 5
    assert len(reducer.with_order(3)(CROUSE_MIXTURE)) == 2
    assert repr(reducer.with_order(3)) == "create_pruner(order=3, margin=1)"


def test_unknown_name_or_option_error_lists_valid_ones():
    with pytest.raises(ValueError, match=r"unknown reducer 'kmeans'.*runnalls"):
        gt.reducers.create("kmeans", 3)
    with pytest.raises(ValueError, match="did you mean 'min-ise'"):
        gt.reducers.create("minise", 3)
    with pytest.raises(ValueError, match=r"'lambda'.*reg, start"):
        gt.reducers.create("ctd", 3, **{"lambda": 1})


def test_reduce_prints_loss_and_writes_mixture_and_figure(run_reduce, tmp_path):
    status, output = run_reduce("static.json --order 3 --reducer runnalls")
    assert status == 0
    assert "0.04785" in output
    assert_same_components(load_mixture("results/static-3.json"), gt.reducers.Runnalls(3)(CROUSE_MIXTURE))
    assert (tmp_path / "results/static-3.png").read_bytes().startswith(b"\x89PNG")


def test_reduce_accepts_options_and_plots_3d_mixture(run_reduce, tmp_path, rng):
    save_mixture(p := create_random_mixture(12, 3, rng), "p.json")
    assert run_reduce("p.json --order 4 --set reg=0.5 --set Cost=cs --out a/q.json --format svg")[0] == 0
    assert_same_components(load_mixture("a/q.json"), gt.reducers.CTD(4, "cs", 0.5)(p))
    assert (tmp_path / "a/q.svg").exists()


def test_reduce_prints_registered_name_without_parsing_markup(run_reduce):
    gt.reducers.register("[b]$x^$", lambda order: gt.reducers.Prune(order))
    status, output = run_reduce("static.json --order 2 --reducer [b]$x^$")
    assert status == 0
    assert "[b]$x^$, 10 to 2" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("static.json --order 3 --out ./static.json", "is an input"),
        ("static.json --order 3 --out q.png", "JSON file"),
        ("static.json --order 0", "order"),
        ("static.json --order 3 --set order=4", "--order"),
        ("absent.json --order 3", "absent.json"),
    ],
)
def test_reduce_rejects_invalid_input_and_writes_nothing(run_reduce, tmp_path, arguments, message):
    status, output = run_reduce(arguments)
    assert status == 1
    assert message in output
    assert [path.name for path in tmp_path.iterdir()] == ["static.json"]
    assert len(json.loads((tmp_path / "static.json").read_text())["weights"]) == 10
