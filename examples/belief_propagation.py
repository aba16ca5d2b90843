"""Belief propagation on a graph with loops, with each message reduced to four components.

The graph is that of Zhang, Zhang and Chen (2023). Run: python examples/belief_propagation.py [FIGURE.png]
"""

import sys
import time
from functools import reduce

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gmtrack as gt

PRECISIONS = {(0, 1): 0.2, (0, 2): 0.4, (0, 3): 0.6, (1, 2): 0.01, (2, 3): 0.8}
EDGES = {
    edge: gt.GaussianMixture.gaussian(0, 1 / precision)
    for pair, precision in PRECISIONS.items()
    for edge in (pair, pair[::-1])
}
COSTS = ["kl", "ise", "cs", "w2"]
ORDER = 4
ITERATION_COUNT = 3
GRID, STEP = np.linspace(-12, 12, 241, retstep=True)


def multiply_messages(potentials, messages, node, excluded=None):
    """Return the potential of `node` times its incoming `messages`, except that from the node `excluded`."""
    incoming = [
        message for (sender, receiver), message in messages.items() if receiver == node and sender != excluded
    ]
    return reduce(gt.algebra.product, incoming, potentials[node])


def propagate_beliefs(potentials, reducer):
    """Yield the beliefs and the elapsed seconds of each iteration, with `reducer` on each message."""
    messages = {}
    for _ in range(ITERATION_COUNT):
        start_time = time.perf_counter()
        messages = {
            (sender, receiver): reducer(
                gt.algebra.convolve(multiply_messages(potentials, messages, sender, receiver), edge)
            )
            for (sender, receiver), edge in EDGES.items()
        }
        beliefs = [multiply_messages(potentials, messages, node) for node in range(len(potentials))]
        yield beliefs, time.perf_counter() - start_time


def run_trial(rng):
    """Yield a row of results for each method and iteration, on one set of potentials drawn from `rng`."""
    potentials = [gt.GaussianMixture([w, 1 - w], rng.uniform(-4, 4, 2), [1, 1]) for w in rng.random(4)]
    reducers = {"exact": lambda message: message} | {cost: gt.reducers.CTD(ORDER, cost) for cost in COSTS}
    exact = {}
    for method, reducer in reducers.items():
        for iteration, (beliefs, seconds) in enumerate(propagate_beliefs(potentials, reducer), 1):
            # An exact belief reaches 16,384 components, where a grid is much faster than the closed form.
            densities = np.array([belief.pdf(GRID) for belief in beliefs])
            if method == "exact":
                exact[iteration] = densities
            error = STEP * ((densities - exact[iteration]) ** 2).sum(axis=1).mean()
            yield method, iteration, error, 1e3 * seconds, max(map(len, beliefs))


def run_trials(trial_count=100):
    """Return the mean ISE from the exact beliefs and the median time, by method and iteration."""
    rng = np.random.default_rng(0)
    rows = [row for _ in range(trial_count) for row in run_trial(rng)]
    table = pd.DataFrame(rows, columns=["method", "iteration", "ise", "ms", "components"])
    return table.groupby(["method", "iteration"], sort=False).agg(
        {"ise": "mean", "ms": "median", "components": "max"}
    )


def plot_results(table):
    """Return a figure of the errors and times in `table`, the result of `run_trials`."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    # Messages have two components in the first iteration, so nothing is reduced yet.
    reduced_iterations = table.unstack("method").loc[2:]
    reduced_iterations["ise"][COSTS].plot.bar(ax=left, logy=True, rot=0, legend=False)
    reduced_iterations["ms"][[*COSTS, "exact"]].plot.bar(ax=right, rot=0, legend=False)
    figure.legend(*right.get_legend_handles_labels(), loc="outside right center")
    left.set(title="Error of the beliefs", ylabel="mean ISE from the exact belief")
    right.set(title="Time of an iteration", ylabel="ms")
    return figure


if __name__ == "__main__":
    results = run_trials()
    print(results.to_string(float_format="{:.2g}".format))
    plot_results(results).savefig(sys.argv[1] if sys.argv[1:] else "belief-propagation.png", dpi=130)
