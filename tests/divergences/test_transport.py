"""The transport solvers behind `ctd`: POT if it is installed, and otherwise SciPy."""

import pytest

import gmtrack as gt
from gmtrack.divergences import ctd, transport
from tests.peers.record import load_cases


def test_scipy_plan_pairs_equal_quantiles_in_one_dimension(monkeypatch):
    monkeypatch.setattr(transport, "_has_pot", lambda: False)
    p = gt.GaussianMixture([0.5, 0.5 - 1e-9, 1e-9], [0, 4, 1e4], [1, 1, 1])
    q = gt.GaussianMixture([0.25, 0.75], [0, 5], [1, 1])
    assert ctd(p, q, "w2") == pytest.approx(0.25 * 25 + (0.5 - 1e-9) + 1e-9 * 9995**2, rel=1e-7)


@pytest.mark.parametrize("case", load_cases("pot"))
@pytest.mark.parametrize("uses_pot", [False, True])
def test_value_equals_the_recorded_output_of_pot(case, uses_pot, monkeypatch):
    if uses_pot:
        pytest.importorskip("ot")
    monkeypatch.setattr(transport, "_has_pot", lambda: uses_pot)
    for reg, expected in case["values"]:
        assert ctd(case["p"], case["q"], reg=reg) == pytest.approx(expected, abs=1e-8 if reg else 1e-11)
