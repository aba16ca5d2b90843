"""Compare all reducers on random planar mixtures: the figure and tables of docs/reducers.md."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator

import gmtrack as gt
from gmtrack.plotting.style import BLUE, GRAY, GREEN, VERMILION, apply_style, create_figure, save_figure

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
sys.path.append(str(OUTPUT_DIRECTORY.with_name("benchmarks")))
from timing import create_random_mixture, format_duration, print_header, print_row, time_interleaved  # noqa: E402

COMPONENT_COUNT = 25
ORDER = 5
TRIAL_COUNT = 200
SOFT_REGS = {"kl": 0.3, "ise": 1e-3, "cs": 0.1, "w2": 1.0, "mkl": 1.0}
FAMILY_COLORS = {"CTD": BLUE, "greedy merging": VERMILION, "optimising": GREEN, "pruning": GRAY}


def get_family(name):
    families = {"ctd": "CTD", "gmrc": "optimising", "min": "optimising", "prune": "pruning"}
    return families.get(name.partition("-")[0], "greedy merging")


def measure_reducer(reducer, inputs):
    """Return the ISE and the KL divergence of `reducer` on each of `inputs`, and its seconds per call."""
    results = [(p, reducer(p)) for p in inputs]
    ises = np.array([gt.divergences.ise(*pair) for pair in results])
    kls = np.array([gt.divergences.kl(*pair, method="monte-carlo", samples=10_000) for pair in results])
    return ises, kls, time_interleaved((reducer, inputs), rounds=7)[0]


def print_table(results, baseline):
    print_header("reducer", "ISE ÷ Runnalls'", "KL, nats", "time")
    for name, (ises, kls, seconds) in results.items():
        ratio = ises.mean() / baseline.mean()
        error = (ises - ratio * baseline).std(ddof=1) / baseline.mean() / np.sqrt(len(ises))
        print_row(name, f"{ratio:.2f} ± {error:.2f}", f"{kls.mean():.3f}", format_duration(seconds))


def plot_results(results):
    names = sorted(results, key=lambda name: -results[name][0].mean())
    figure = create_figure(9.5, 4.3)
    axes = figure.subplots(1, 3, sharey=True)
    titles = ["mean ISE", "mean KL divergence, nats", "time, µs"]
    for column, (ax, title) in enumerate(zip(axes, titles, strict=True)):
        for family, color in FAMILY_COLORS.items():
            indices = [index for index, name in enumerate(names) if get_family(name) == family]
            unit = 1e6 if column == 2 else 1
            values = [unit * np.mean(results[names[index]][column]) for index in indices]
            ax.plot(values, indices, "o", color=color, label=family)
        ax.set(xscale="log", xlabel=title, yticks=range(len(names)), yticklabels=names)
        ax.xaxis.set(
            major_locator=LogLocator(subs=[1] if column == 2 else [1, 2, 5]), major_formatter="{x:g}"
        )
        ax.xaxis.set_minor_formatter("")
        ax.grid(color="#E4E4E4")
    figure.suptitle(
        f"{TRIAL_COUNT} random planar mixtures, {COMPONENT_COUNT} to {ORDER} components; lower is better"
    )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(FAMILY_COLORS))
    return figure


def main():
    rng = np.random.default_rng(25)
    inputs = [create_random_mixture(COMPONENT_COUNT, 2, rng) for _ in range(TRIAL_COUNT)]
    hard = {name: measure_reducer(gt.reducers.create(name, ORDER), inputs) for name in gt.reducers.names()}
    soft = {
        f"{cost}, λ = {reg:g}": measure_reducer(gt.reducers.CTD(ORDER, cost, reg), inputs)
        for cost, reg in SOFT_REGS.items()
    }
    print_table(hard | soft, hard["runnalls"][0])
    with apply_style():
        save_figure(plot_results(hard), OUTPUT_DIRECTORY, "reducers", ["png"])


main()
