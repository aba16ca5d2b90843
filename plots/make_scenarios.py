"""Draw the overview of each simulated single-target scenario, as `gmtrack run NAME` does."""

import sys
from pathlib import Path

from PIL import Image

import gmtrack as gt
from gmtrack.plotting.style import GREEN, VERMILION, apply_style, save_figure

DIRECTORY = Path(__file__).parent
CAPTIONS = {
    "ensemble": [
        (226, 58, "biased camera, left out", VERMILION),
        (135, -37, "radar", GREEN),
    ]
}

for name in sys.argv[1:] or gt.scenario.bundled_scenarios():
    scenario = gt.load_scenario(name)
    if scenario.simulator is not None and isinstance(result := scenario.run(), gt.scenario.Result):
        with apply_style():
            figure = gt.plotting.overview_figure(result)
            for x, y, text, color in CAPTIONS.get(name, ()):
                figure.axes[0].text(x, y, text, color=color, ha="center")
            save_figure(figure, DIRECTORY, name, ["png"])
        path = DIRECTORY / f"{name}.png"
        if path.stat().st_size > 250_000:
            Image.open(path).convert("RGB").quantize().save(path, optimize=True)
