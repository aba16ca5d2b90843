"""Record the outputs of the peers that have no wheels, with their seeded inputs, in `outputs.json`.

Run `make record-peers`, which installs pyest, pytcl and POT first.
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
lazy import ot
lazy from pyest import gm
lazy from pytcl.clustering import gaussian_mixture as tcl

import gmtrack as gt
from tests.reducers.textbook import create_mixture, get_components
from tests.support import create_random_mixture

OUTPUT_PATH = Path(__file__).with_name("outputs.json")
SEED = 20270102


def load_cases(peer):
    """Return the recorded cases of `peer`, with each mixture as a `GaussianMixture`."""

    def decode(table):
        return gt.GaussianMixture(**table) if "covariances" in table else table

    return json.loads(OUTPUT_PATH.read_text(), object_hook=decode)[peer]


def encode_mixture(mixture):
    return {name: getattr(mixture, name).tolist() for name in ("weights", "means", "covariances")}


def record_pyest(rng):
    for count, order, dim in [(32, 8, 2), (40, 5, 4)]:
        p = create_random_mixture(count, dim, rng)
        q = gm.merge_runnalls(gm.GaussianMixture(*map(np.array, zip(*get_components(p), strict=True))), order)
        yield {"input": p, "order": order, "output": gt.GaussianMixture(q.w, q.m, q.P)}


def record_pytcl(rng):
    p = create_random_mixture(30, 3, rng)
    q = tcl.reduce_mixture_west([tcl.GaussianComponent(*part) for part in get_components(p)], 6, 0.0)
    yield {"input": p, "order": 6, "output": create_mixture(q.components)}


def compute_kl_matrix(p, q):
    """Return KL(pₙ ‖ qₘ) for all components, (N, M), by the closed form."""
    precisions = np.linalg.inv(q.covariances)
    offsets = p.means[:, None] - q.means
    traces = np.einsum("mij,nji->nm", precisions, p.covariances)
    distances = np.einsum("nmi,mij,nmj->nm", offsets, precisions, offsets)
    log_ratios = np.linalg.slogdet(q.covariances)[1] - np.linalg.slogdet(p.covariances)[1][:, None]
    return (traces + distances + log_ratios - p.dim) / 2


def record_pot(rng):
    """A higher `power` makes the weights of q more unequal. Its first weight is zero."""
    for power in (1, 5, 60):
        p, q = create_random_mixture(40, 2, rng), create_random_mixture(15, 2, rng)
        q = gt.GaussianMixture(q.weights**power * (np.arange(15) > 0), q.means, q.covariances)
        rows, columns, costs = (
            np.array(p.weights),
            np.array(q.weights[1:]),
            compute_kl_matrix(p, q)[:, 1:].copy(),
        )
        plan = ot.sinkhorn(rows, columns, costs, 0.1, "sinkhorn_log", numItermax=10**6, stopThr=1e-12)
        plan = np.maximum(plan, 1e-300)
        entropic = np.sum(plan * (costs + 0.1 * (np.log(plan) - 1)))
        yield {"p": p, "q": q, "values": [[0.0, float(ot.emd2(rows, columns, costs))], [0.1, entropic]]}


if __name__ == "__main__":
    recorders = {"pyest": record_pyest, "nrl-tracker": record_pytcl, "pot": record_pot}
    outputs = {peer: list(record(np.random.default_rng(SEED))) for peer, record in recorders.items()}
    outputs["versions"] = {peer: version(peer) for peer in recorders}
    OUTPUT_PATH.write_text(json.dumps(outputs, default=encode_mixture) + "\n")
