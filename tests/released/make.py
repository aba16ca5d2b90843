"""Write the stored files of a release, with the results that the release computed from them.

    PYTHONPATH=CHECKOUT:. python -P tests/released/make.py CHECKOUT OUTPUT_DIRECTORY

CHECKOUT is a checkout of the release, and OUTPUT_DIRECTORY must not exist: a later version never rewrites
these files. `76ff7bd` was written by this script, and `1a667f0` by its version in the commit 76ff7bd.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import gmtrack as gt
from tests.released import models

BLOCK = re.compile(r"^```.*?^```\n", re.MULTILINE | re.DOTALL)
# The commands on these pages are repository scripts or full-size measurements.
RESULT_PAGES = ("comparisons.md", "real-data.md", "fusion-accuracy.md")


def describe_filter(tracker):
    """Return the public state of `tracker` as JSON values."""
    state = {"time": tracker.time, "log_likelihood": tracker.log_likelihood}
    if isinstance(tracker, gt.MultiTargetFilter):
        source, names = tracker.targets, ("labels", "existence", "means", "covariances")
        state["intensity_weights"] = tracker.intensity.weights.tolist()
    else:
        source, names = tracker.belief, ("weights", "modes", "means", "covariances")
    if isinstance(tracker, gt.FusionFilter):
        state["correlations"] = tracker.correlations.tolist()
    return state | {name: getattr(source, name).tolist() for name in names}


def write_filters(directory):
    directory.mkdir()
    expected = {}
    for name, (tracker, rows) in models.create_version_2_cases().items():
        tracker.run([row for row in rows if row[0] <= models.SAVE_TIME])
        tracker.save(directory / f"{name}.json")
        expected[name] = {"saved": describe_filter(tracker)}
        track = tracker.run([row for row in rows if row[0] > models.SAVE_TIME])
        expected[name]["final"] = describe_filter(tracker)
        if isinstance(tracker, gt.FusionFilter):
            expected[name]["next_fault_probabilities"] = track.fault_probabilities[0].tolist()
            expected[name]["next_conflict"] = bool(track.conflict[0])
    return expected


def write_scenarios(checkout, directory):
    directory.mkdir()
    expected = {}
    for path in sorted((checkout / "scenarios").glob("*.toml")):
        scenario = gt.load_scenario(shutil.copy(path, directory))
        dataset = scenario.simulate() if scenario.simulator else scenario.datasets()[0]
        summary = scenario.run(dataset).summary
        metric = "gospa" if "gospa" in summary else "rmse"
        expected[path.stem] = {metric: summary[metric]}
        if scenario.simulator:
            expected[path.stem]["z"] = [z for _, _, z in dataset][-1].tolist()
            if dataset.truth is not None:
                expected[path.stem]["truth"] = dataset.truth.values[-1].tolist()
    return expected


def write_studies(directory):
    expected = {}
    for name in models.STUDIES:
        extended = models.run_study(directory / name, run_count=4)
        expected[name] = extended.runs[extended.headline].tolist()
        shutil.rmtree(directory / name)
        models.run_study(directory / name, run_count=2)
    return expected


def write_pages(checkout, directory):
    directory.mkdir()
    for page in [checkout / "README.md", *(checkout / "docs").glob("*.md")]:
        blocks = [block for block in BLOCK.findall(page.read_text("utf-8")) if "benchmarks/" not in block]
        if blocks and page.name not in RESULT_PAGES:
            (directory / page.name).write_text("\n".join(blocks), "utf-8")


if __name__ == "__main__":
    checkout, output_directory = map(Path, sys.argv[1:])
    if not Path(gt.__file__).is_relative_to(checkout.resolve()):
        sys.exit(f"gmtrack was imported from {gt.__file__}, not from {checkout}")
    output_directory.mkdir()
    write_pages(checkout, output_directory / "pages")
    results = {
        "filters": write_filters(output_directory / "filters"),
        "scenarios": write_scenarios(checkout, output_directory / "scenarios"),
        "extended_studies": write_studies(output_directory),
    }
    (output_directory / "expected.json").write_text(json.dumps(results) + "\n")
