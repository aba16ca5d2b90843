"""Draw the figures of the pages on many targets."""

import os
from pathlib import Path

from PIL import Image

import gmtrack as gt
from gmtrack.plotting.style import apply_style, save_figure
from gmtrack.studies import figures

OUTPUT_DIRECTORY = Path(__file__).parent

with apply_style():
    study = gt.compare("midpoint", methods=["pmb", "pmbm", "jpda", "gnn"], runs=200, workers=1)
    figures_by_name = {
        "twelve": gt.plotting.targets_figure(gt.load_scenario("twelve").run()),
        "midpoint": figures.panels(study, figures.plot_over_time, ["gospa", "false"], "midpoint: 200 runs"),
    }
    if os.environ.get("GMTRACK_DATA"):
        figures_by_name["pedestrians"] = gt.plotting.targets_figure(gt.load_scenario("pedestrians").run())
    for name, figure in figures_by_name.items():
        save_figure(figure, OUTPUT_DIRECTORY, name, ["png"])
        path = OUTPUT_DIRECTORY / f"{name}.png"
        if path.stat().st_size > 250_000:
            Image.open(path).convert("RGB").quantize().save(path, optimize=True)
