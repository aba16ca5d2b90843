"""The divergence of the filter and the smoother from the exact posterior of a grid filter.

python benchmarks/convergence.py [--runs N] [growth] [wells] [orbit] [pendulum] [nees]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from timing import print_header, print_row

import gmtrack as gt

sys.path.append(str(Path(__file__).parents[1]))
from tests.filtering import nonlinear

ORDERS = (4, 16, 64, 256)
FIRST_SEED = 100  # the filter's constants were tuned on lower seeds


def print_divergences(name, models, logs, stride=1):
    for smooth in (False, True):
        results = [nonlinear.compute_grid_distances(models, rows, ORDERS, smooth, stride) for rows in logs]
        label = f"{name}, {len(logs)} runs, {'smoothed' if smooth else 'filtered'}"
        print_row(label, *(f"{kl:.2g} ({error:.2g})" for kl, error in np.mean(results, axis=0)))


def measure_model(name, models, run_count):
    print_divergences(
        name, models, [nonlinear.simulate_log(models, FIRST_SEED + run, 50) for run in range(run_count)]
    )


def measure_pendulum(run_count):
    scenario = gt.load_scenario("pendulum")
    logs = [list(scenario.start(scenario.simulate(FIRST_SEED, run)).rows) for run in range(run_count)]
    print_divergences("`pendulum`", nonlinear.load_bundled_models("pendulum"), logs, stride=5)


def measure_nees(run_count):
    scenario = gt.load_scenario("growth")
    scores = [
        scenario.run(scenario.simulate(FIRST_SEED, run)).summary["nees"] for run in range(100 * run_count)
    ]
    error = np.std(scores) / np.sqrt(len(scores))
    print(f"\nNEES on `growth` at order 16, {len(scores)} runs: {np.mean(scores):.3f} ± {error:.3f}")


if __name__ == "__main__":
    parts = {
        "growth": lambda count: measure_model("`growth`", nonlinear.load_bundled_models("growth"), count),
        "wells": lambda count: measure_model("two wells", nonlinear.create_two_wells_models(), count),
        "orbit": lambda count: measure_model("a range to an orbit", nonlinear.create_orbit_models(), count),
        "pendulum": measure_pendulum,
        "nees": measure_nees,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    print_header("summed KL (mean error of the means, in sd)", *(f"order {order}" for order in ORDERS))
    for part in arguments.parts:
        parts[part](arguments.runs)
