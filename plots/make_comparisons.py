"""Run the studies of docs/comparisons.md, draw their figures, and print their tables. It takes minutes."""

import sys
from pathlib import Path

import gmtrack as gt
from gmtrack.plotting.style import apply_style, save_figure
from gmtrack.studies import figures
from gmtrack.studies.report.text import format_table

REDUCERS = ["ctd", "runnalls", "prune"]
STUDIES = {
    "glint": {
        "reducers": REDUCERS,
        "orders": [4, 8, 16, 32],
        "baselines": ["kf", "particle"],
        "runs": 300,
        "costly": ["reference"],
    },
    "clutter": {"reducers": REDUCERS, "orders": [1, 4, 16, 32], "runs": 500, "costly": []},
    "relay": {
        "fusion": ["symmetric-kl", "symmetric-kl:memory=0", "uniform", "chernoff", "bayes"],
        "baselines": ["oracle"],
        "runs": 200,
        "costly": [],
    },
}
FIGURES = {
    "glint": ("comparison", figures.plot_against_time, ["rmse", "log_score", "divergence"]),
    "clutter": ("comparison-clutter", figures.plot_against_order, ["lost", "log_score"]),
    "relay": ("comparison-relay", figures.plot_over_time, ["rmse", "log_score", "nees"]),
}
COLUMNS = ["rmse", "verdict", "log_score", "nees", "lost", "divergence", "second_divergence", "reference_gap"]

for name in sys.argv[1:] or STUDIES:
    study = gt.compare(name, workers=1, **STUDIES[name])
    file_name, plot, metrics = FIGURES[name]
    with apply_style():
        figure = figures.panels(study, plot, metrics, f"{name}: {STUDIES[name]['runs']} runs")
        save_figure(figure, Path(__file__).parent, file_name, ["png"])
    for table in (study.summary, study.reference):
        header, rows = format_table(table, COLUMNS)
        if rows:
            print(*(f"| {' | '.join(row)} |" for row in [header, *rows]), "", sep="\n")
