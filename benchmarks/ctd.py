"""Time default CTD and Runnalls against pyest's Runnalls, and CTD's scaling.

Run: python benchmarks/ctd.py [SEED]
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
from pyest import gm
from timing import create_random_mixture, format_duration, print_header, print_row, time_interleaved

import gmtrack as gt
from gmtrack.reducers import CTD, Runnalls

SIZES = [
    (16, 2, 1), (16, 4, 12), (32, 8, 2), (32, 8, 4), (32, 8, 6), (32, 8, 12), (64, 8, 4), (64, 16, 9),
    (100, 10, 3), (256, 16, 2), (256, 16, 4), (256, 16, 9), (300, 20, 12), (400, 12, 4), (512, 128, 4),
    (1024, 32, 6), (3000, 64, 3), (10_000, 128, 2),
]  # fmt: skip
MAX_PYEST_COMPONENTS = 1024
COMPONENTS_PER_ROUND = 32_000  # too many for the branch predictor to memorize


def compute_kl_objective(p, q):
    """Return Σₙ wₙ minₘ KL(pₙ ‖ qₘ) for the mixtures `p` and `q`, in plain numpy."""
    precisions, deltas = np.linalg.inv(q.covariances), p.means[:, None] - q.means
    costs = np.einsum("mij,nji->nm", precisions, p.covariances) - p.dim
    costs += np.einsum("nmi,mij,nmj->nm", deltas, precisions, deltas)
    costs += np.linalg.slogdet(q.covariances)[1] - np.linalg.slogdet(p.covariances)[1][:, None]
    return 0.5 * p.weights @ costs.min(axis=1)


def record_reducer_inputs(name, order, seed):
    """Return the mixtures that the filter of scenario `name` passes to a reducer of `order`, for `seed`."""
    scenario, beliefs = gt.load_scenario(name), []
    start = scenario.start(scenario.simulate(seed))

    def record_and_reduce(belief):
        beliefs.append(belief)
        return CTD(order)(belief)

    record_and_reduce.order = order
    gt.GaussianSumFilter(start.prior, scenario.motion, scenario.sensors, record_and_reduce, start.time).run(
        start.rows
    )
    return [belief for belief in beliefs[5:] if len(belief) > order]


def compare_reducers(label, mixtures, order):
    mean_size = np.mean([len(p) for p in mixtures])
    pyest_mixtures = mixtures[: max(1, int(40_000 / mean_size**2))]
    workloads = [(CTD(order), mixtures), (Runnalls(order), mixtures)]
    if mean_size <= MAX_PYEST_COMPONENTS:
        inputs = [
            gm.GaussianMixture(p.weights.copy(), p.means.copy(), p.covariances.copy()) for p in pyest_mixtures
        ]
        workloads.append((partial(gm.merge_runnalls, K=order), inputs))
    # pyest evicts the mixtures from the CPU caches, so the measurement after it is discarded.
    _, ctd, runnalls, *pyest = time_interleaved(workloads[0], *workloads, rounds=7 if mean_size < 500 else 2)
    objectives = np.array(
        [[compute_kl_objective(p, reducer(p)) for reducer, _ in workloads[:2]] for p in mixtures]
    )
    pyest_cells = (
        [format_duration(pyest[0]), f"{pyest[0] / ctd:,.0f}", f"{pyest[0] / runnalls:,.0f}"]
        if pyest
        else "---"
    )
    objective_ratio = objectives[:, 0].sum() / objectives[:, 1].sum()
    print_row(
        label,
        format_duration(ctd),
        format_duration(runnalls),
        *pyest_cells,
        f"{runnalls / ctd:.1f}",
        f"{objective_ratio:.3f}",
    )


def measure_scaling(rng):
    print_header("CTD, d = 4", "time", "× the row above", "peak memory", "× the row above")
    previous = None
    for component_count in (1000, 10_000, 100_000):
        mixtures = [
            create_random_mixture(component_count, 4, rng) for _ in range(max(3, 20_000 // component_count))
        ]
        (seconds,) = time_interleaved((CTD(100), mixtures), rounds=3)
        tracemalloc.start()  # numba allocates through Python's allocator, so this sees its arrays
        CTD(100)(mixtures[0])
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        growth = (
            [f"{new / old:.1f}" for new, old in zip((seconds, peak), previous, strict=True)]
            if previous
            else "--"
        )
        print_row(
            f"{component_count:,}→100", format_duration(seconds), growth[0], f"{peak:.1f} MB", growth[1]
        )
        previous = seconds, peak


def main(seed):
    rng = np.random.default_rng(seed)
    print_header(
        "N→M, d", "CTD", "Runnalls", "pyest", "pyest / CTD", "pyest / Runnalls", "Runnalls / CTD", "objective"
    )
    for component_count, order, dim in SIZES:
        mixtures = [
            create_random_mixture(component_count, dim, rng)
            for _ in range(COMPONENTS_PER_ROUND // component_count)
        ]
        compare_reducers(f"{component_count:,}→{order}, {dim}", mixtures, order)
    for name, order, run_count in [("glint", 8, 10), ("glint", 64, 1), ("clutter", 16, 3), ("growth", 16, 2)]:
        mixtures = [
            mixture for run in range(run_count) for mixture in record_reducer_inputs(name, order, seed + run)
        ]
        compare_reducers(f"`{name}`, {np.mean([len(p) for p in mixtures]):.0f}→{order}", mixtures, order)
    measure_scaling(rng)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2027)
