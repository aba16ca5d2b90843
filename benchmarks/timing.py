"""Helpers of the benchmarks: random inputs, interleaved timing on one core, and Markdown tables."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

import gmtrack as gt

threadpool_limits(1)


def create_random_mixture(count, dim, rng):
    """Return `count` components: Dirichlet weights, means N(0, 9 I), covariances A Aᵀ / `dim` + 0.3 I."""
    roots = rng.standard_normal((count, dim, dim))
    covariances = roots @ roots.transpose(0, 2, 1) / dim + 0.3 * np.eye(dim)
    return gt.GaussianMixture(
        rng.dirichlet(np.ones(count)), 3 * rng.standard_normal((count, dim)), covariances
    )


def time_interleaved(*cases, rounds=5):
    """Return the mean seconds per call of each (function, inputs) in `cases`, in the best of `rounds`.

    Each is warmed up first. The cases are interleaved, so that a change in CPU speed affects all of them.
    """
    best = [np.inf] * len(cases)
    for function, inputs in cases:
        function(inputs[0])
    for _ in range(rounds):
        for index, (function, inputs) in enumerate(cases):
            start_time = time.perf_counter()
            for argument in inputs:
                function(argument)
            best[index] = min(best[index], (time.perf_counter() - start_time) / len(inputs))
    return best


def format_duration(seconds):
    """Return `seconds` as text in s, ms or µs, to three significant digits."""
    unit, scale = next((u, s) for u, s in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)] if seconds >= s or u == "µs")
    return f"{seconds / scale:.3g} {unit}" if seconds / scale < 999.5 else f"{seconds / scale:.0f} {unit}"


def print_header(*columns):
    """Print the header of a Markdown table with these `columns`."""
    print()
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells):
    """Print `cells` as a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
