"""Plain numpy references for the costs and greedy reducers. A component is (weight, mean, covariance)."""

from itertools import combinations

import numpy as np
from numpy.linalg import det, inv

import gmtrack as gt

# Crouse, Willett, Pattipati and Svensson (2011)
CROUSE_MIXTURE = gt.GaussianMixture(
    [0.03, 0.18, 0.12, 0.19, 0.02, 0.16, 0.06, 0.10, 0.08, 0.06],
    [1.45, 2.20, 0.67, 0.48, 1.49, 0.91, 1.01, 1.42, 2.77, 0.89],
    [0.0487, 0.0305, 0.1171, 0.0174, 0.0295, 0.0102, 0.0323, 0.0380, 0.0115, 0.0679],
)


def get_components(p):
    """Return the components of the mixture `p` as a list."""
    return list(zip(p.weights, p.means, p.covariances, strict=True))


def create_mixture(components):
    """Return the mixture of `components`, normalized."""
    return gt.GaussianMixture(*zip(*components, strict=True))


def assert_same_components(p, q, tolerance=1e-9):
    """Assert that the mixtures `p` and `q` have the same components within `tolerance`, in any order."""
    assert len(p) == len(q)
    a, b = (np.c_[m.weights, m.means, m.covariances.reshape(len(m), -1)] for m in (p, q))
    errors = (np.abs(a[:, None] - b) / (1 + np.abs(b))).max(axis=2)
    assert max(errors.min(axis=0).max(), errors.min(axis=1).max()) < tolerance


def compute_sqrtm(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values) @ vectors.T


def compute_overlap(a, b):
    delta = a[1] - b[1]
    covariance = a[2] + b[2]
    return np.exp(-0.5 * delta @ inv(covariance) @ delta) / np.sqrt(det(2 * np.pi * covariance))


def compute_kl(a, b):
    delta = a[1] - b[1]
    return 0.5 * (
        np.trace(inv(b[2]) @ (a[2] + np.outer(delta, delta))) - len(delta) + np.log(det(b[2]) / det(a[2]))
    )


def compute_w2(a, b):
    return np.sum((a[1] - b[1]) ** 2) + np.trace(
        a[2] + b[2] - 2 * compute_sqrtm(compute_sqrtm(a[2]) @ b[2] @ compute_sqrtm(a[2]))
    )


COSTS = {
    "kl": compute_kl,
    "ise": lambda a, b: compute_overlap(a, a) + compute_overlap(b, b) - 2 * compute_overlap(a, b),
    "cs": lambda a, b: (
        -np.log(compute_overlap(a, b) / np.sqrt(compute_overlap(a, a) * compute_overlap(b, b)))
    ),
    "w2": compute_w2,
    "mkl": lambda a, b: -np.log(b[0]) + 10 * (compute_kl(a, b) + 0.5 * np.log(det(2 * np.pi * np.e * a[2]))),
}


def compute_cost_matrix(cost, p, q):
    """Return the costs (N, M) between the components of `p` and `q`, under the cost named `cost`."""
    return np.array([[COSTS[cost](a, b) for b in get_components(q)] for a in get_components(p)])


def compute_inner_product(first, second):
    """Return ∫pq for the lists of components `first` and `second`."""
    w, m, c = map(np.array, zip(*first, strict=True))
    v, n, r = map(np.array, zip(*second, strict=True))
    deltas = m[:, None] - n
    covariances = c[:, None] + r
    distances = np.einsum("abi,abij,abj->ab", deltas, inv(covariances), deltas)
    return w @ (np.exp(-0.5 * distances) / np.sqrt(det(2 * np.pi * covariances))) @ v


def compute_ise(p, q, normalized=False):
    first = get_components(p)
    second = get_components(q)
    squares = compute_inner_product(first, first) + compute_inner_product(second, second)
    error = squares - 2 * compute_inner_product(first, second)
    return error / squares if normalized else error


def merge_by_moments(*cluster):
    total = sum(w for w, _, _ in cluster)
    mean = sum(w * m for w, m, _ in cluster) / total
    return total, mean, sum(w * (c + np.outer(m - mean, m - mean)) for w, m, c in cluster) / total


def merge_by_wasserstein(a, b):
    """Return the barycenter of the components `a` and `b`, a point on their 2-Wasserstein geodesic."""
    t = b[0] / (a[0] + b[0])
    root = compute_sqrtm(a[2])
    transform = (1 - t) * np.eye(len(root)) + t * inv(root) @ compute_sqrtm(root @ b[2] @ root) @ inv(root)
    return a[0] + b[0], (1 - t) * a[1] + t * b[1], transform @ a[2] @ transform


def _replace_pair(components, pair, merge=merge_by_moments):
    return [merge(*(components[n] for n in pair))] + [
        component for n, component in enumerate(components) if n not in pair
    ]


def _reduce_greedily(p, order, cost, merge=merge_by_moments):
    components = get_components(p)
    while len(components) > order:
        costs = {
            (i, j): cost(components[i], components[j]) for i, j in combinations(range(len(components)), 2)
        }
        components = _replace_pair(components, min(costs, key=costs.get), merge)
    return create_mixture(components)


def reduce_by_runnalls(p, order):
    def compute_cost(a, b):
        return a[0] * compute_kl(a, merge_by_moments(a, b)) + b[0] * compute_kl(b, merge_by_moments(a, b))

    return _reduce_greedily(p, order, compute_cost)


def reduce_by_salmond(p, order):
    precision = inv(p.cov())
    return _reduce_greedily(
        p, order, lambda a, b: a[0] * b[0] / (a[0] + b[0]) * (a[1] - b[1]) @ precision @ (a[1] - b[1])
    )


def reduce_by_wasserstein(p, order):
    return _reduce_greedily(p, order, compute_w2, merge_by_wasserstein)


def reduce_by_wasserstein_weighted(p, order):
    def compute_cost(a, b):
        barycenter = merge_by_wasserstein(a, b)
        return a[0] * compute_w2(a, barycenter) + b[0] * compute_w2(b, barycenter)

    return _reduce_greedily(p, order, compute_cost, merge_by_wasserstein)


def reduce_by_west(p, order):
    components = get_components(p)
    while len(components) > order:
        components.sort(key=lambda component: component[0])
        components = _replace_pair(
            components,
            (0, 1 + np.argmin([compute_kl(components[0], component) for component in components[1:]])),
        )
    return create_mixture(components)


def reduce_by_williams(p, order):
    q = p
    while len(q) > order:
        components = get_components(q)
        merges = [_replace_pair(components, pair) for pair in combinations(range(len(q)), 2)]
        deletions = [components[:n] + components[n + 1 :] for n in range(len(q))]
        q = min(map(create_mixture, merges + deletions), key=lambda candidate: compute_ise(p, candidate))
    return q


def cluster_by_gmrc(p, order):
    """Return GMRC's `order` clusters of `p`, before refinement."""
    components = sorted(get_components(p), key=lambda component: -component[0])
    labels = compute_cost_matrix("kl", create_mixture(components), reduce_by_runnalls(p, order)).argmin(
        axis=1
    )

    def merge_clusters(labels):
        return create_mixture(
            [merge_by_moments(*(components[n] for n in np.flatnonzero(labels == m))) for m in range(order)]
        )

    for n in range(len(components)):
        if (labels == labels[n]).sum() > 1:
            trials = [np.where(np.arange(len(components)) == n, m, labels) for m in range(order)]
            labels = min(trials, key=lambda trial: compute_ise(p, merge_clusters(trial), normalized=True))
    return merge_clusters(labels)
