"""One step of the fault hypotheses. `fusion.health.monitor` states the method."""

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._jit.function_pointers import ARRAY_2D, ARRAY_3D, BOOL_VECTOR, FLOAT, INT, INT_VECTOR, VECTOR
from gmtrack._kernels.fusion.colour import allow_for_colour
from gmtrack._kernels.fusion.events import LASTS, OWN_DIM, SCALE, extend
from gmtrack._kernels.fusion.hypotheses import find_residuals, make_children
from gmtrack._kernels.fusion.lines import PLACE
from gmtrack._kernels.fusion.redundancy import checked_rows
from gmtrack._kernels.fusion.reports import GAPS, TIMES
from gmtrack._kernels.fusion.settling import settle
from gmtrack._kernels.fusion.weighing import predict, weigh
from gmtrack._kernels.layout import normalize_span
from gmtrack._utils.arrays import Bools, Floats, Ints

SIGNATURE = (
    ARRAY_2D,
    INT[:, ::1],
    INT,
    ARRAY_3D,
    ARRAY_2D,
    ARRAY_2D,
    FLOAT,
    ARRAY_2D,
    VECTOR,
    ARRAY_2D,
    BOOL_VECTOR,
    INT_VECTOR,
    VECTOR,
    INT,
)
"""Of `advance`, for compiling it `ahead`."""


@kernel
def advance(
    mixture: Floats,
    parents: Ints,
    leader: int,
    latest: Floats,
    colour: Floats,
    move: Floats,
    gap: float,
    lines: Floats,
    powers: Floats,
    clock: Floats,
    standing: Bools,
    sizes: Ints,
    settings: Floats,
    merger: int,
) -> tuple[Floats, Ints]:
    """The hypotheses' Gaussians and plan after a `gap` and the readings. The other arrays are updated.

    `move` is [f F Q] over the gap or, if that is zero, over the last one.
    """
    d = len(move)
    if gap:
        mixture = predict(mixture, move, gap)
    residuals = find_residuals(mixture, parents, lines, sizes, d)
    allow_for_colour(colour, lines, residuals[leader], parents[leader], powers, settings[LASTS], latest)
    own_move = move[: int(settings[OWN_DIM])]
    checked = checked_rows(latest, standing, own_move)
    early = np.empty(len(sizes), np.bool_)
    _find_early(clock, latest, early, checked)
    plan = parents
    children = mixture
    is_first = True
    while True:  # several events at once are found greedily, one more in each round
        longer = extend(
            plan,
            children,
            is_first,
            parents,
            residuals,
            lines,
            latest,
            standing,
            checked,
            early,
            own_move,
            settings,
        )
        if len(longer) == 0:
            return settle(children, plan, latest, sizes, settings, merger)
        plan = longer
        is_first = False
        children = make_children(
            mixture, parents, plan, residuals, lines, checked, sizes, clock[GAPS], d, settings
        )
        for first in range(len(lines)):
            if lines[first, PLACE] == 0:
                weigh(children, plan, residuals, lines, first, sizes, d, settings[SCALE])
        normalize_span(children, 0, len(plan))


@leaf
def _find_early(clock: Floats, latest: Floats, early: Bools, checked: Bools) -> None:
    """A first reading is `early`, and counts as `checked`, while some sensor has yet to report."""
    waiting = False
    for s in range(len(early)):
        waiting |= clock[TIMES, s] == -np.inf
    for s in range(len(early)):
        early[s] = waiting and clock[GAPS, s] == 0.0
        for a in range(latest.shape[1] if early[s] else 0):
            for i in range(1, latest.shape[2]):
                checked[s, a] |= latest[s, a, i] != 0.0
