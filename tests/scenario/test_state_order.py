"""A state whose positions do not come first gives the numbers of the same state in the default order."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack.plotting.scene import plot_scene
from gmtrack.studies.single_target.reference import compute_bound

NAMES = np.array(["x", "y", "vx", "vy"])
F = np.eye(4) + np.eye(4, k=2)
DEFAULT_ORDER = [0, 1, 2, 3]
ORDERS = [[0, 2, 1, 3], [3, 2, 1, 0]]
GPS = {"kind": "position", "noise": {"sd": 2.0}}
RADAR = {"kind": "range-bearing", "position": [-50.0, 10.0], "noise": {"sd": [1.0, 0.01]}}


def create_scenario(order, sensor):
    indices = np.argsort(order)
    return gt.Scenario(
        {
            "states": NAMES[order],
            "motion": {
                "kind": "linear",
                "F": F[np.ix_(order, order)],
                "noise": {"sd": 0.1},
                "blocks": {"position": indices[:2], "velocity": indices[2:]},
            },
            "sensors": {"only": sensor},
            "prior": {"from_measurement": True, "rest": {"sd": 5.0}},
            "simulation": {"steps": 10, "route": {"position": [100.0, 200.0], "velocity": [1.0, -2.0]}},
        }
    )


@pytest.mark.parametrize("order", ORDERS)
def test_rmse_uses_position_block(order):
    values = {"prior": {"mean": np.array([100.0, 200.0, 1.0, -2.0])[order], "sd": 5.0}}
    result = create_scenario(order, GPS).with_values(values).run()
    assert result.summary["rmse"] == pytest.approx(
        np.hypot(result.summary["rmse_x"], result.summary["rmse_y"])
    )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("sensor", [GPS, RADAR, GPS | {"bias": {"sd": 3.0}, "latency": 0.5}])
def test_prior_from_measurement_follows_state_order(order, sensor):
    default, other = (create_scenario(indices, sensor) for indices in (DEFAULT_ORDER, order))
    expected = default.start(default.simulate()).prior
    actual = other.start(other.simulate()).prior.marginal(
        [other.states.index(name) for name in default.states]
    )
    assert_allclose(actual.mean(), expected.mean(), atol=1e-9)
    assert_allclose(actual.cov(), expected.cov(), atol=1e-9)


@pytest.mark.parametrize("order", ORDERS)
def test_scene_is_plotted_in_position_states(order):
    result = create_scenario(order, GPS).run()
    ax = Figure().subplots()
    plot_scene(result, ax)
    (line,) = (line for line in ax.lines if line.get_label() == "estimate")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")
    assert_allclose(line.get_xydata(), result.to_frame()[["x", "y"]])


def test_true_motion_without_blocks_inherits_them():
    scenario = create_scenario(ORDERS[1], GPS).with_values({"prior": {"sd": 5.0}, "simulation.route": None})
    with_blocks = scenario.with_values({"simulation.motion": scenario.value("motion")})
    without_blocks = with_blocks.with_values({"simulation.motion.blocks": None})
    assert_allclose(compute_bound(without_blocks, 0), compute_bound(scenario, 0))


def test_true_motion_with_other_blocks_raises():
    default = {"kind": "constant-velocity", "ndim": 2, "q": 0.1}
    changes = {"prior": {"sd": 5.0}, "simulation": {"steps": 10, "motion": default}}
    with pytest.raises(ValueError, match=r"simulation.motion: its state holds .* but the filter's holds"):
        create_scenario(ORDERS[0], GPS).with_values(changes)
