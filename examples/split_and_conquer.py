"""Fit a mixture to each shard of a data set, pool the fits, and reduce the pool by CTD.

The method is Zhang and Chen's (2022); the data is simulated. It needs scikit-learn.
Run: python examples/split_and_conquer.py [FIGURE.png]
"""

import sys
import time

import numpy as np
import pandas as pd
import sklearn.mixture
from matplotlib.figure import Figure

import gmtrack as gt

ORDER = 5
SHARD_COUNT = 8


def sample_true_mixture(rng):
    """Return five overlapping components on a circle, with weights and covariances drawn from `rng`."""
    angles = np.arange(ORDER) * 2 * np.pi / ORDER
    roots = rng.standard_normal((ORDER, 2, 2))
    covariances = roots @ roots.transpose(0, 2, 1) / 2 + 0.3 * np.eye(2)
    return gt.GaussianMixture(
        rng.dirichlet([10] * ORDER), 4 * np.c_[np.cos(angles), np.sin(angles)], covariances
    )


def time_call(function, argument):
    """Return `function(argument)` and the elapsed seconds."""
    start_time = time.perf_counter()
    return function(argument), time.perf_counter() - start_time


def fit_mixture(points):
    """Return the mixture that EM fits to `points` (n, 2)."""
    model = sklearn.mixture.GaussianMixture(ORDER, tol=1e-6, max_iter=1000, random_state=0)
    return gt.from_sklearn(model.fit(points))


def compute_estimates(points):
    """Return by method the mixture fitted to `points`, and its time in seconds with one machine per shard."""
    fits, seconds = zip(
        *(time_call(fit_mixture, shard) for shard in np.array_split(points, SHARD_COUNT)), strict=True
    )
    pool = gt.fusion.linear_mixture(
        fits, np.full(SHARD_COUNT, 1 / SHARD_COUNT), reducer=lambda mixture: mixture
    )
    reduced, reduction_seconds = time_call(gt.reducers.CTD(ORDER), pool)
    return {
        "all the data": time_call(fit_mixture, points),
        "one shard": (fits[0], seconds[0]),
        "pooled shards": (pool, max(seconds)),
        "pooled and reduced": (reduced, max(seconds) + reduction_seconds),
    }


def run_trials(trial_count=20, sample_count=40_000):
    """Return a table with a row for each trial and method, and the last trial's estimates."""
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(trial_count):
        truth = sample_true_mixture(rng)
        estimates = compute_estimates(truth.sample(sample_count, rng))
        rows += [
            (name, len(q), gt.divergences.ise(truth, q), seconds) for name, (q, seconds) in estimates.items()
        ]
    return pd.DataFrame(rows, columns=["method", "components", "ise", "seconds"]), estimates


def plot_results(table, estimates):
    """Return a figure of the pool in one trial's `estimates`, and of every trial's error in `table`."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    gt.plotting.plot_density(estimates["pooled shards"][0], ax=left)
    left.set(title=f"One trial's pool: {SHARD_COUNT} fits of {ORDER} components", xlim=(-9, 9), ylim=(-8, 8))
    for index, (_, errors) in enumerate(table.groupby("method", sort=False)["ise"]):
        right.semilogx(errors, np.full(len(errors), -index), "o", color="C0", alpha=0.4)
        right.plot(errors.median(), -index, "|", color="black", markersize=22)
    right.set_yticks(-np.arange(len(estimates)), list(estimates))
    right.set(
        title="Each trial, and the median",
        xlabel="ISE from the true density",
        ylim=(0.5 - len(estimates), 0.5),
    )
    return figure


if __name__ == "__main__":
    results, last_estimates = run_trials()
    print(results.groupby("method", sort=False).median().to_string(float_format="{:.3g}".format))
    plot_results(results, last_estimates).savefig(
        sys.argv[1] if sys.argv[1:] else "split-and-conquer.png", dpi=130
    )
