"""Draw a real UWB run under Gaussian and under mixture noise, and the Plaza run. It needs $GMTRACK_DATA."""

import os
import sys
from pathlib import Path

import gmtrack as gt
from gmtrack.plotting.style import BLACK, BLUE, GREEN, VERMILION, apply_style, create_figure, save_figure

if "GMTRACK_DATA" not in os.environ:
    print("uwb.png and plaza-lost.png are left as they are; docs/real-data.md says how to set $GMTRACK_DATA")
    sys.exit()

mixture = gt.load_scenario("uwb").with_values({"sensors.range.latency": 0, "sensors.range.bias": 0})
gaussian = mixture.with_values({"sensors.range.noise": {"sd": 0.1}})
log = mixture.datasets()[0]
anchors = {tuple(z.position[:2]) for _, _, z in log}

with apply_style():
    figure = create_figure(9, 3.9)
    panels = {"Gaussian noise": (gaussian, VERMILION), "Mixture noise": (mixture, BLUE)}
    for ax, (title, (scenario, color)) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        result = scenario.run(log)
        ax.plot(*result.track.means[:, :2].T, color=color, lw=0.9, label="estimate")
        ax.plot(*log.truth.values.T, color=BLACK, lw=0.9, ls=(0, (4, 2)), label="truth")
        ax.plot(*zip(*anchors, strict=True), "*", color=GREEN, label="anchors")
        ax.set(title=f"{title}: RMSE {result.summary['rmse']:.2f} m", xlabel="x (m)", aspect="equal")
        ax.set(xlim=(-6, 54), ylim=(-22, 22))
    figure.axes[0].set_ylabel("y (m)")
    ax.legend(loc="upper left")
    save_figure(figure, Path(__file__).parent, "uwb", ["png"])

with apply_style():
    overview = gt.plotting.overview_figure(gt.load_scenario("plaza-lost").run())
    save_figure(overview, Path(__file__).parent, "plaza-lost", ["png"])
