"""Run the commands of docs/worked-studies.md in results/worked, and draw its figures. It takes minutes."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from PIL import Image

import gmtrack as gt

PLOT_DIRECTORY = Path(__file__).resolve().parent
WORK_DIRECTORY = PLOT_DIRECTORY.parent / "results/worked"
PAGE = (PLOT_DIRECTORY.parent / "docs/worked-studies.md").read_text("utf-8")
FIGURES = {
    "reducer": ("order", ["lost", "track_life"], None),
    "correlation": ("sweep", ["rmse", "nees"], None),
    "pooling": ("sweep", ["rmse", "nees"], "share of messages lost"),
}

WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
for name, source in re.findall(r'```python title="(.+?)"\n(.*?)```', PAGE, re.DOTALL):
    (WORK_DIRECTORY / name).write_text(source, "utf-8")
for command in re.findall(r"^\$ gmtrack (.*)", PAGE.replace("\\\n", " "), re.MULTILINE):
    *_, name = arguments = shlex.split(command)
    if name not in (sys.argv[1:] or FIGURES):
        continue
    subprocess.run(
        [sys.executable, "-c", "from gmtrack.cli import main; main()", *arguments],
        cwd=WORK_DIRECTORY,
        check=True,
    )
    study = gt.studies.load_study(WORK_DIRECTORY / name)
    against, metrics, xlabel = FIGURES[name]
    images = []
    for metric in metrics:
        gt.studies.save_for_print(study, metric, against, WORK_DIRECTORY / "figure.png", xlabel=xlabel)
        images.append(Image.open(WORK_DIRECTORY / "figure.png").convert("RGB").reduce(3))
    combined = Image.new(
        "RGB", (sum(image.width for image in images), max(image.height for image in images)), "white"
    )
    for index, image in enumerate(images):
        combined.paste(image, (index * image.width, 0))
    combined.save(PLOT_DIRECTORY / f"worked-{name}.png", optimize=True)
