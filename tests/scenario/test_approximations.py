"""A scenario sets the unscented transform, and reports what reduction loses."""

import pytest
from numpy.testing import assert_array_equal

import gmtrack as gt

UKF = {"filter.linearization": "unscented", "filter.split": False, "simulation.steps": 5}


def test_scenario_sets_unscented_parameters():
    default = gt.load_scenario("growth").with_values(UKF)
    scenario = default.with_values({"filter.unscented": {"alpha": 0.5, "beta": 1, "kappa": 4}})
    models = scenario.prior, scenario.motion, scenario.sensors
    f = gt.GaussianSumFilter(*models, linearization=gt.Unscented(0.5, 1, 4), split=False)
    assert_array_equal(scenario.run().track.means, f.run(scenario.simulate()).means)
    assert scenario.run().summary["rmse"] != default.run().summary["rmse"]
    with pytest.raises(ValueError, match="needs linearization"):
        scenario.with_values({"filter.linearization": "extended"})


def test_higher_order_has_lower_reduction_loss():
    glint = gt.load_scenario("glint").with_values({"simulation.steps": 20})
    low, high = (glint.with_values({"filter.order": order}).run() for order in (2, 16))
    assert low.summary["reduction_loss"] == pytest.approx(low.to_frame().reduction_loss.mean())
    assert low.summary["reduction_loss"] > high.summary["reduction_loss"] > 0
