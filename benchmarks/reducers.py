"""Time each reducer and closed-form divergence against its fastest peer, on random mixtures.

Inputs are converted to each peer's types before timing. Each row's accuracy is a mean over the same mixtures.
"""

import copy
from functools import partial

import numpy as np
import pyest.gm
import pyest.metrics
from pytcl.clustering import gaussian_mixture as tcl
from stonesoup.mixturereducer.gaussianmixture import GaussianMixtureReducer
from stonesoup.types.state import WeightedGaussianState
from timing import create_random_mixture, format_duration, print_header, print_row, time_interleaved

import gmtrack as gt
from gmtrack.divergences import cauchy_schwarz, ise

ROUND_COUNT = 3


def create_mixtures(component_count, dim, mixture_count=8):
    rng = np.random.default_rng([7, component_count, dim])
    return [create_random_mixture(component_count, dim, rng) for _ in range(mixture_count)]


def copy_components(p):
    return zip(p.weights.tolist(), p.means.copy(), p.covariances.copy(), strict=True)


def to_pyest(p):
    return pyest.gm.GaussianMixture(p.weights.copy(), p.means.copy(), p.covariances.copy())


def to_tcl(p):
    return [tcl.GaussianComponent(*component) for component in copy_components(p)]


def to_stone_soup(p):
    return [WeightedGaussianState(mean, covariance, weight=w) for w, mean, covariance in copy_components(p)]


def create_stone_soup_workload(inputs, **settings):
    """Return (function, arguments) for timing Stone Soup's reducer with `settings` on `inputs`.

    That reducer mutates its input, so each call gets a copy made beforehand.
    """
    reducer = GaussianMixtureReducer(**settings)
    copies = [
        [[copy.copy(s) for s in states] for _ in range(ROUND_COUNT + 1)]
        for states in map(to_stone_soup, inputs)
    ]
    return (lambda remaining: reducer.reduce(remaining.pop())), copies


def print_comparison(label, workload, peers, accuracy=""):
    """Print the times of `workload` and of the fastest of `peers`, each a (function, arguments) pair."""
    gmtrack_seconds, *peer_seconds = time_interleaved(workload, *peers.values(), rounds=ROUND_COUNT)
    seconds, peer = min(zip(peer_seconds, peers, strict=True))
    print_row(
        label,
        format_duration(gmtrack_seconds),
        peer,
        format_duration(seconds),
        f"{seconds / gmtrack_seconds:.1f}",
        accuracy,
    )


def compare_with_runnalls(component_count, order, dim, names):
    inputs = create_mixtures(component_count, dim, 20)
    peer = partial(pyest.gm.merge_runnalls, K=order), [to_pyest(p) for p in inputs[:4]]
    results = (peer[0](to_pyest(p)) for p in inputs)
    peer_ise = sum(ise(p, gt.GaussianMixture(q.w, q.m, q.P)) for p, q in zip(inputs, results, strict=True))
    for name in names:
        reducer = gt.reducers.create(name, order)
        accuracy = f"ISE {sum(ise(p, reducer(p)) for p in inputs) / peer_ise:.2f} of the peer's"
        print_comparison(
            f"{name}, {component_count}→{order}, d = {dim}",
            (reducer, inputs),
            {"pyest Runnalls": peer},
            accuracy,
        )


def compare_with_same_method(component_count, order, dim):
    inputs, size_label = create_mixtures(component_count, dim), f"{component_count}→{order}, d = {dim}"
    tcl_inputs, pyest_inputs = [to_tcl(p) for p in inputs], [to_pyest(p) for p in inputs]
    peers = {"pytcl": (partial(tcl.reduce_mixture_west, max_components=order), tcl_inputs[:2])}
    print_comparison(f"west, {size_label}", (gt.reducers.West(order), inputs), peers)
    peers = {
        "Stone Soup": create_stone_soup_workload(inputs, max_number_components=order),
        "pyest merge": (partial(pyest.gm.merge, md=16.0), pyest_inputs),
    }
    print_comparison(f"prune-merge, {size_label}", (gt.reducers.PruneMerge(order), inputs), peers)
    # pytcl prunes by a threshold, which is computed outside the timed call.
    thresholds = [np.sort(p.weights)[-order] for p in inputs]
    peers = {
        "Stone Soup": create_stone_soup_workload(
            inputs, max_number_components=order, merging=False, pruning=False
        ),
        "pytcl": (lambda pair: tcl.prune_mixture(*pair), list(zip(tcl_inputs, thresholds, strict=True))),
    }
    print_comparison(f"prune, {size_label}", (gt.reducers.Prune(order), inputs), peers)
    pairs = [(p, gt.reducers.CTD(order)(p)) for p in inputs]
    pyest_pair = [to_pyest(p) for p in pairs[0]]
    peers = {"pyest l2_dist": (lambda pair: pyest.metrics.l2_dist(*pair), [pyest_pair])}
    relative_error = abs(ise(*pairs[0]) / pyest.metrics.l2_dist(*pyest_pair) - 1)
    print_comparison(
        f"ise, {size_label}", (lambda pair: ise(*pair), pairs), peers, f"differs by {relative_error:.0e}"
    )


def time_without_peers():
    print_header("work", "time")
    inputs = create_mixtures(64, 4)
    pairs = [(p, gt.reducers.CTD(8)(p)) for p in inputs]
    for cost, reg in [("kl", 0.5), ("mkl", 1.0), ("ise", 1e-4), ("cs", 0.2), ("w2", 1.0)]:
        print_row(
            f"CTD {cost}, λ = {reg:g}, 64→8, d = 4",
            format_duration(*time_interleaved((gt.reducers.CTD(8, cost, reg), inputs))),
        )
    measures = {"cauchy_schwarz": cauchy_schwarz, "ctd": gt.divergences.ctd}
    methods = "sigma-points", "variational", "monte-carlo"
    measures |= {f"kl, {method}": partial(gt.divergences.kl, method=method) for method in methods}
    measures |= {
        "symmetric_kl": gt.divergences.symmetric_kl,
        "alpha": partial(gt.divergences.alpha, alpha=0.5),
    }
    for name, measure in (measures | {"ctd, λ = 0.5": partial(gt.divergences.ctd, reg=0.5)}).items():
        print_row(
            f"{name}, 64 and 8, d = 4",
            format_duration(*time_interleaved((lambda pair, f=measure: f(*pair), pairs))),
        )


def main():
    print_header("work", "gmtrack", "fastest peer", "its time", "ratio", "accuracy")
    iterative = ["ctd-ise", "ctd-cs", "ctd-w2", "min-ise", "ctd-mkl"]
    greedy = ["salmond", "wasserstein", "wasserstein-weighted", "williams"]
    compare_with_runnalls(64, 8, 4, [*iterative, *greedy, "gmrc"])
    compare_with_runnalls(64, 8, 2, ["min-ise"])
    for size in [(16, 2, 1), (64, 8, 4), (200, 16, 9)]:
        compare_with_same_method(*size)
    time_without_peers()


if __name__ == "__main__":
    main()
