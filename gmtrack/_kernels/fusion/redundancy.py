"""Which of a sensor's coordinates other sensors can check (analytical redundancy: Chow and Willsky, 1984).

A row h of one sensor is *checked* if it lies in the span of the others' rows H, H (F − I) and H (F − I)², for
the motion's matrix F, from a `move` [f F Q]. So a position sensor checks another, and also a speedometer and
an accelerometer. `latest` (S, M, 1 + d) holds the core noise's variance and the row of H, from each sensor's
latest reading.

Only as many coordinates count as `move` has rows. Callers leave out the error states: no other sensor sees
those, but their priors bound them.
"""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._utils.arrays import Bools, Floats

_DERIVATIVES = 2
_ROUNDING = 1e-14  # of a squared length: a smaller part of it is taken for an error in a numerical Jacobian


@leaf
def remove_span(vector: Floats, basis: Floats, rank: int) -> float:
    """Project `vector` off the first `rank` orthonormal rows of `basis`. Return its squared length."""
    for k in range(rank):
        part = 0.0
        for i in range(len(vector)):
            part += vector[i] * basis[k, i]
        for i in range(len(vector)):
            vector[i] -= part * basis[k, i]
    length = 0.0
    for i in range(len(vector)):
        length += vector[i] * vector[i]
    return length


@kernel
def checked_rows(latest: Floats, usable: Bools, move: Floats) -> Bools:
    """(S, M): the rows of each sensor that the other `usable` (S,) sensors check. Rows of zeros are not."""
    d = len(move)
    checked = np.empty(latest.shape[:2], np.bool_)
    _check(latest, usable, move, np.empty((d + 1, d)), np.empty((2, d)), checked)
    return checked


@leaf
def _check(latest: Floats, usable: Bools, move: Floats, basis: Floats, work: Floats, checked: Bools) -> None:
    d = len(move)
    for s in range(len(latest)):
        rank = 0
        for other in range(len(latest)):
            for a in range(latest.shape[1] if usable[other] and other != s and rank < d else 0):
                for i in range(d):
                    work[0, i] = latest[other, a, 1 + i]
                rank = _add_with_derivatives(move, basis, rank, work)
        for a in range(latest.shape[1]):
            for i in range(d):
                work[0, i] = latest[s, a, 1 + i]
            whole = remove_span(work[0], basis, 0)
            checked[s, a] = whole > 0.0 and (
                rank == d or remove_span(work[0], basis, rank) <= _ROUNDING * whole
            )


@leaf
def _add_with_derivatives(move: Floats, basis: Floats, rank: int, work: Floats) -> int:
    """Extend the basis by the row in `work[0]` and its derivatives, and return the new rank."""
    d = len(move)
    floor = 0.0
    for order in range(_DERIVATIVES + 1):
        row = work[order & 1]
        whole = remove_span(row, basis, 0)
        if whole <= floor or rank == d:
            break
        floor = _ROUNDING * _ROUNDING * 1e8 * whole
        for i in range(d):
            basis[rank, i] = row[i]
        rest = remove_span(basis[rank], basis, rank)
        if rest > _ROUNDING * whole:
            for i in range(d):
                basis[rank, i] /= math.sqrt(rest)
            rank += 1
        for j in range(d):
            change = 0.0
            for i in range(d):
                change += row[i] * (move[i, 1 + j] - (i == j))
            work[1 - (order & 1), j] = change
    return rank
