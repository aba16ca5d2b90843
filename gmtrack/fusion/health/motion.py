"""The motion over a gap as one linear model, averaged over the filter's mixture.

The fault hypotheses and the correlations work with this, and so never call a user's model themselves.
"""

import numpy as np

from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats
from gmtrack.inference import Linearized
from gmtrack.inference.encoding import EncodingCache
from gmtrack.mixture import MixtureBatch
from gmtrack.motion import Transition


class Move:
    """x′ = f + F x + N(0, Q) over one gap, made up step by step, about a `point` (d,) that moves along.

    Attributes:
        table: [f F Q], shaped (d, 1 + 2d); None if there was no step.
    """

    __slots__ = ("_records", "point", "table")

    def __init__(self, point: Floats, records: EncodingCache) -> None:
        self.point = point
        self.table: Floats | None = None
        self._records = records

    def add(self, parts: list[tuple[Linearized, Transition]]) -> None:
        """Take one step, which has a part for each motion mode."""
        linearized, transition = parts[0]
        is_linear = len(parts) == 1 and linearized.is_linear
        step, shift, matrix = (
            self._records.get_or_create(_linear, transition) if is_linear else self._averaged(parts)
        )
        self.point = shift + matrix.dot(self.point)
        if self.table is not None:
            earlier = matrix @ self.table
            d = len(matrix)
            step = np.column_stack(
                [
                    shift + earlier[:, 0],
                    earlier[:, 1 : 1 + d],
                    step[:, 1 + d :] + earlier[:, 1 + d :] @ matrix.T,
                ]
            )
        self.table = step

    def _averaged(self, parts: list[tuple[Linearized, Transition]]) -> tuple[Floats, Floats, Floats]:
        d = len(self.point)
        stacks = []
        for linearized, transition in parts:
            mean, covariance = transition.noise.moments()
            stack = linearized.to_stack()
            stack[:, 0] += mean[:, None]
            stack[:, 1 + d :] += covariance[:, :, None]
            stacks.append(stack)
        bank = MixtureBatch.concatenate([linearized.batch for linearized, _ in parts])
        step = Linearized(bank, np.concatenate(stacks, axis=2)).average_over_components(
            bank.angles, self.point
        )[:, :, 0]
        for index in bank.angles:  # the point never wraps, so that all stays linear
            step[index, :1] = angle_math.unwrap_near(step[index, :1], self.point[index])
        step[:, 0] -= step[:, 1 : 1 + d] @ self.point
        return step, step[:, 0], step[:, 1 : 1 + d]


def _linear(transition: Transition, d: int) -> tuple[Floats, Floats, Floats]:
    """[f F Q], f and F."""
    matrix = transition.matrix(d)
    assert matrix is not None
    mean, covariance = transition.noise.moments()
    return np.concatenate([mean[:, None], matrix, covariance], axis=1), mean, matrix
