"""Random samples and sigma points of mixtures."""

import math

import numpy as np

from gmtrack._jit.decorators import kernel
from gmtrack._jit.memory import allocate_floats, load, store, view
from gmtrack._jit.simd import LANE_COUNT
from gmtrack._kernels.batches import compute_square_roots
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension
from gmtrack._utils.arrays import Floats, Ints


@kernel
def draw_samples(factors: Floats, uniforms: Floats, normals: Floats) -> Ints:
    """Convert the standard `normals` (n, d) to samples μ + L √D u in place, and return their components (n,).

    `factors` is a mixture in batch form, whose components the `uniforms` (n,) select by weight.
    """
    count = factors.shape[1]
    cumulative = allocate_floats(count)
    total = 0.0
    for k in range(count):
        total += math.exp(factors[LOG_WEIGHT, k])
        cumulative[k] = total
    roots = compute_square_roots(factors)
    indices = np.empty(len(uniforms), np.int64)
    for n in range(len(indices)):
        first = 0
        remaining = count
        while remaining > 1:  # a branchless binary search
            half = remaining // 2
            first += half * (cumulative[np.uint64(first + half - 1)] <= uniforms[n] * total)
            remaining -= half
        indices[n] = first
    for n in range(len(indices)):
        component = np.uint64(indices[n])
        for i in range(len(roots) - 1, -1, -1):  # backward, since row i reads the normals up to i
            offset = 0.0
            for j in range(i + 1):
                offset += roots[np.uint64(i), j, component] * normals[n, j]
            normals[n, np.uint64(i)] = factors[np.uint64(MEAN + i), component] + offset
    return indices


@kernel
def create_sigma_points(packed: Floats, roots: Floats, nodes: Floats) -> Floats:
    """Return the points μ + root · node (d, S·N), for the `nodes` (S, k) and the components of `packed`.

    `roots` (d, d, N) are lower triangular. Column s·N + n is for node s and component n.
    """
    d = get_dimension(packed)
    count = packed.shape[1]
    out = np.empty((d, len(nodes) * count))
    points = view(out, 0, (d, len(nodes), count))
    for start in range(0, count, LANE_COUNT):
        for i in range(d):
            for s in range(len(nodes)):
                point = load(packed, (MEAN + i, start))
                for j in range(min(i + 1, nodes.shape[1])):
                    if nodes[s, j] != 0.0:
                        point += nodes[s, j] * load(roots, (i, j, start))
                store(points, (i, s, start), point)
    return out
