"""Motion models. Kinematic states list positions first: (x, y, vx, vy)."""

from gmtrack.motion.base import Motion, Step, Transition
from gmtrack.motion.general import Linear, Nonlinear
from gmtrack.motion.kinematic import (
    ConstantAcceleration,
    ConstantVelocity,
    CoordinatedTurn,
    RandomWalk,
    Singer,
)
from gmtrack.motion.switching import Switching
from gmtrack.motion.unicycle import Unicycle

__all__ = [
    "ConstantAcceleration",
    "ConstantVelocity",
    "CoordinatedTurn",
    "Linear",
    "Motion",
    "Nonlinear",
    "RandomWalk",
    "Singer",
    "Step",
    "Switching",
    "Transition",
    "Unicycle",
]
