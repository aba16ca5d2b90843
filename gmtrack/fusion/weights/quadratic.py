"""Weight rules that maximize a quadratic form in the divergences between beliefs.

Each takes a set of B beliefs, and returns weights (B,). Equation numbers are those of Uchida (2015).
"""

import itertools

import numpy as np

from gmtrack._kernels.optimize import simplex
from gmtrack._utils.arrays import Floats
from gmtrack.divergences import information
from gmtrack.fusion.beliefs import BeliefSet

_MAX_EXHAUSTIVE_COUNT = 12  # of beliefs; each additional one doubles the number of simplex faces to search
_MAX_START_COUNT = 64
_TOLERANCE = 1e-9


def _maximize_on_simplex(matrix: Floats) -> Floats:
    """Return the β on the simplex that maximizes βᵀ · matrix · β, for a symmetric `matrix` (n, n).

    Of tied maxima it returns their average if that is also a maximum, and otherwise the first.
    """
    n = len(matrix)
    matrix = matrix / (np.abs(matrix).max() or 1.0)
    if n <= _MAX_EXHAUSTIVE_COUNT:
        points = simplex.find_face_maxima(matrix)
    else:
        vertices = np.argsort(-matrix.max(axis=1), kind="stable")[:_MAX_START_COUNT]
        points = np.vstack([np.full(n, 1.0 / n), np.eye(n)[vertices]])
        simplex.ascend_to_kkt_points(matrix, points)
    maxima = points[: simplex.select_best_points(matrix, points)]
    first: Floats = maxima[0]
    if len(maxima) == 1:
        return first
    average: Floats = maxima.mean(axis=0)
    return average if average @ matrix @ average >= first @ matrix @ first - simplex.TIE_TOLERANCE else first


def _compute_symmetric_kl_matrix(beliefs: BeliefSet) -> Floats:
    """Return Dᵢⱼ = ½ (KL(pᵢ‖pⱼ) + KL(pⱼ‖pᵢ)) between the distinct `beliefs`."""
    divergences: Floats = information.compute_pairwise_kl(beliefs.frame)
    return 0.5 * (divergences + divergences.T)


def compute_equal_weights(beliefs: BeliefSet) -> Floats:
    """Give each distinct one of `beliefs` the same weight, which its copies share."""
    return beliefs.split_among_copies(np.full(len(beliefs.distinct), 1.0 / len(beliefs.distinct)))


def compute_symmetric_kl_weights(beliefs: BeliefSet) -> Floats:
    """Maximize βᵀDβ (10), where D holds the symmetric KL divergences between `beliefs`."""
    if len(beliefs.distinct) < 3:
        return compute_equal_weights(beliefs)
    return beliefs.split_among_copies(_maximize_on_simplex(_compute_symmetric_kl_matrix(beliefs)))


def compute_known_error_weights(beliefs: BeliefSet, errors: Floats) -> Floats:
    """Minimize βᵀe − ½ βᵀDβ, the corrected (21), for the `errors` e (B,) of `beliefs`.

    On the simplex that equals −½ βᵀ(D − e1ᵀ − 1eᵀ)β. Copies take the least of their errors.
    """
    distinct_errors = np.full(len(beliefs.distinct), np.inf)
    np.minimum.at(distinct_errors, beliefs.distinct_indices, errors)
    e = distinct_errors - distinct_errors.min()
    matrix = _compute_symmetric_kl_matrix(beliefs) - e - e[:, None]
    return beliefs.split_among_copies(_maximize_on_simplex(matrix))


def compute_alpha_pairwise_weights(beliefs: BeliefSet, alpha: float) -> Floats:
    """Maximize βᵀDβ (17), where D holds the symmetric α-divergences between `beliefs`."""
    if alpha in (0.0, 1.0) or len(beliefs.distinct) < 3:
        return compute_symmetric_kl_weights(beliefs)
    divergences = np.zeros((len(beliefs.distinct),) * 2)
    for (i, p), (j, q) in itertools.permutations(enumerate(beliefs.distinct), 2):
        divergences[i, j] = information.alpha(p, q, alpha)
    return beliefs.split_among_copies(_maximize_on_simplex(divergences + divergences.T))


def compute_closed_form_weights(beliefs: BeliefSet) -> Floats:
    """Return Uchida's β = A⁻¹δ, which sums to one but may be negative.

    For all `beliefs` but the last, n: δᵢ = Dᵢₙ and Aᵢⱼ = δᵢ + δⱼ − Dᵢⱼ.
    """
    if len(beliefs.distinct) < 3:
        return compute_equal_weights(beliefs)
    D = _compute_symmetric_kl_matrix(beliefs)
    delta = D[:-1, -1]
    A = delta + delta[:, None] - D[:-1, :-1]
    if (min_eigenvalue := np.linalg.eigvalsh(A)[0]) <= _TOLERANCE * D.max():
        raise ValueError(
            "the closed form is not a maximum for these beliefs, because its matrix A is not positive "
            f'definite (eigenvalue {min_eigenvalue:.3g}); weights="symmetric-kl" maximizes over the simplex'
        )
    leading_weights = np.linalg.solve(A, delta)
    weights = np.append(leading_weights, 1.0 - leading_weights.sum())
    return beliefs.split_among_copies(weights * (np.abs(weights) > _TOLERANCE))
