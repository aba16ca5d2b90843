"""Candidates for the maximum of βᵀQβ on the simplex, for a symmetric Q with entries of at most one.

The form is not concave, so there can be several local maxima. Gradients here are Qβ, half the true ones.
"""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.memory import allocate_floats, allocate_ints
from gmtrack._utils.arrays import Floats, Ints

TIE_TOLERANCE = 1e-9
"""Values that differ by at most this count as equal."""
_ZERO_TOLERANCE = 1e-10  # a curvature or a weight up to this counts as zero
_KKT_TOLERANCE = 1e-12
_MAX_STEPS_PER_WEIGHT = 200


@kernel
def find_face_maxima(form: Floats) -> Floats:
    """Return as rows (C, n) every vertex, and any interior maximum of each strictly concave face.

    `form` (n, n) is Q. A global maximum is among the rows, since a flat or convex direction leads to a
    smaller face. A face is a bit mask, whose bit i is set if βᵢ may be positive on it.
    """
    n = len(form)
    out = np.empty((1 << n, n))
    is_concave = allocate_ints(1 << n)
    vertices = allocate_ints(n)
    system = allocate_floats((n, n + 1))
    is_concave[0] = 1
    point_count = 0
    for face in range(1, 1 << n):
        is_concave[face] = 1
        k = -1
        for i in range(n):
            out[point_count, i] = 0.0
            if face >> i & 1:
                k += 1
                vertices[k] = i
                is_concave[face] &= is_concave[face ^ (1 << i)]
        if not (is_concave[face] and _solve_face(form, vertices, k, system)):
            is_concave[face] = 0
            continue
        last_weight = 1.0
        is_interior = True
        for a in range(k):
            weight = system[a, k] / system[a, a]
            out[point_count, vertices[a]] = weight
            last_weight -= weight
            is_interior &= weight > _ZERO_TOLERANCE
        out[point_count, vertices[k]] = last_weight
        point_count += is_interior and last_weight > _ZERO_TOLERANCE
    return out[:point_count]


@leaf
def _solve_face(form: Floats, vertices: Ints, k: int, system: Floats) -> bool:
    """Diagonalize A β = δ (Uchida, 2015) in `system`, δ in column k. Return whether A is positive definite.

    With Q = `form`, and l the last of the face's `k` + 1 `vertices`, δₐ = Qₐₗ − Qₗₗ and Aₐᵦ = δₐ + Qᵦₗ − Qₐᵦ.
    """
    last = vertices[k]
    for a in range(k):
        system[a, k] = form[vertices[a], last] - form[last, last]
        for b in range(k):
            system[a, b] = system[a, k] + form[vertices[b], last] - form[vertices[a], vertices[b]]
    for a in range(k):
        if not system[a, a] > _ZERO_TOLERANCE:
            return False
        for b in range(k):
            ratio = system[b, a] / system[a, a] if b != a else 0.0
            for c in range(a, k + 1):
                system[b, c] -= ratio * system[a, c]
    return True


@leaf
def _set_gradient(form: Floats, points: Floats, s: int, out: Floats) -> None:
    """Set `out` to `form @ points[s]`."""
    for i in range(len(form)):
        total = 0.0
        for j in range(len(form)):
            total += form[i, j] * points[s, j]
        out[i] = total


@kernel
def ascend_to_kkt_points(form: Floats, points: Floats) -> None:
    """Move each row of `points` (C, n) to a KKT point of `form`, in place, by pairwise coordinate ascent."""
    n = len(form)
    gradient = allocate_floats(n)
    for s in range(len(points)):
        _set_gradient(form, points, s, gradient)
        for _ in range(_MAX_STEPS_PER_WEIGHT * n):
            i_max = 0
            i_min = -1
            for i in range(n):
                if gradient[i] > gradient[i_max]:
                    i_max = i
                if points[s, i] > 0.0 and (i_min < 0 or gradient[i] < gradient[i_min]):
                    i_min = i
            slope = gradient[i_max] - gradient[i_min]
            if slope <= _KKT_TOLERANCE:
                break
            curvature = 2.0 * form[i_max, i_min] - form[i_max, i_max] - form[i_min, i_min]
            step = slope / curvature if slope < curvature * points[s, i_min] else points[s, i_min]
            points[s, i_max] += step
            points[s, i_min] -= step
            for i in range(n):
                gradient[i] += step * (form[i_max, i] - form[i_min, i])


@kernel
def select_best_points(form: Floats, points: Floats) -> int:
    """Move the best-scoring rows of `points` (C, n) to the front, in order, and return their number.

    A row scores βᵀQβ minus its KKT violation, max Qβ − βᵀQβ, so that a point near a maximum does not tie with
    it. Q is `form`.
    """
    n = len(form)
    gradient = allocate_floats(n)
    scores = allocate_floats(len(points))
    best_score = -math.inf
    for s in range(len(points)):
        _set_gradient(form, points, s, gradient)
        value = 0.0
        max_derivative = -math.inf
        for i in range(n):
            value += gradient[i] * points[s, i]
            max_derivative = max(max_derivative, gradient[i])
        scores[s] = 2.0 * value - max_derivative
        best_score = max(best_score, scores[s])
    best_count = 0
    for s in range(len(points)):
        for i in range(n):
            points[best_count, i] = points[s, i]
        best_count += scores[s] >= best_score - TIE_TOLERANCE
    return best_count
