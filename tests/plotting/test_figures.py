from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path

import gmtrack as gt
from gmtrack.plotting.scene import plot_scene


@pytest.fixture
def ax():
    return Figure().subplots()


def test_outermost_contour_encloses_99_percent_of_ill_conditioned_gaussian(ax):
    covariance = np.array([[1.0, 0.999], [0.999, 1.0]])
    gt.plotting.plot_density(gt.GaussianMixture.gaussian([6e6, 0], covariance), ax=ax)
    boundary = Path.make_compound_path(*ax.collections[0].get_paths()).vertices - [6e6, 0]
    distances = np.einsum("ni,ij,nj->n", boundary, np.linalg.inv(covariance), boundary)
    assert distances.max() == pytest.approx(-2 * np.log(0.01), rel=0.03)


@pytest.mark.parametrize("covariance", [np.zeros((2, 2)), np.diag([1.0, 0.0]), np.ones((2, 2))])
def test_plot_density_accepts_singular_covariance(ax, covariance):
    gt.plotting.plot_density(gt.GaussianMixture.gaussian([1, 2], covariance), ax=ax)
    np.testing.assert_allclose(ax.patches[0].center, [1, 2])


def test_downsampling_preserves_largest_error(ax):
    track = gt.load_scenario("glint").with_values({"simulation.steps": 5001, "filter.order": 1}).run().track
    errors = np.zeros(5001)
    errors[1234] = -99
    plotted_errors = gt.plotting.plot_errors(track, errors, ax=ax).lines[0].get_ydata()
    assert len(plotted_errors) <= 2000
    assert plotted_errors.min() == -99


def test_user_names_are_escaped(tmp_path):
    relay = gt.load_scenario("relay")
    sensors = dict.fromkeys([r"<b>$\x$</b>", "_hidden"], relay.value("sensors.a"))
    changes = {"sensors": sensors, "states": ["$x^$", "y", "vx", "vy"], "simulation.steps": 3}
    gt.plotting.save_run_figures(relay.with_values(changes).run(), tmp_path, ["svg"])
    svg = (tmp_path / "track.svg").read_text("utf-8")
    assert all(text in svg for text in (r"&lt;b&gt;$\x$&lt;/b&gt;", "_hidden", "$x^$"))


def test_overview_without_truth_shows_innovations():
    scenario = gt.load_scenario("ensemble").with_values({"simulation.steps": 1})
    figure = gt.plotting.overview_figure(scenario.run(replace(scenario.simulate(), truth=None)))
    titles = [ax.get_title("left") for ax in figure.axes]
    assert titles[:4] == ["Track", "Innovations", "Components", "Fusion weights"]


@pytest.mark.parametrize(("bias", "caption"), [(0.0, "+ is the truth"), (30.0, "truth out of view")])
def test_inset_caption_says_whether_truth_is_in_view(bias, caption):
    changes = {
        "sensors": {
            "a": {"kind": "position", "noise": {"sd": 1.0}, "simulate": {"faults": [{"bias": [bias, 0]}]}}
        },
        "prior.mean": [0, 0, 20, 0],
        "filter.fusion": "bayes",
    }
    figure = gt.plotting.overview_figure(gt.load_scenario("faulty-sensor").with_values(changes).run())
    (inset,) = figure.axes[0].child_axes
    assert inset.get_xlabel().endswith(caption)


def test_nis_axis_has_ticks_below_ten(ax):
    track = gt.load_scenario("faulty-sensor").with_values({"simulation.steps": 4}).run().track
    gt.plotting.plot_innovations(replace(track, nis=np.array([0.5, 1.0, 3.0, 7.0])), ax=ax)
    assert {1, 2, 5} <= set(ax.get_yticks())


def test_legend_enlarges_small_markers(ax):
    result = gt.load_scenario("glint").with_values({"simulation.steps": 400, "filter.order": 1}).run()
    plot_scene(result, ax, show_inset=False)
    (dots,) = (line for line in ax.lines if line.get_label() == "radar")
    (handle,) = (item for item in ax.get_legend().legend_handles if item.get_label() == "radar")
    assert dots.get_markersize() < 2 < 4 < handle.get_markersize()
