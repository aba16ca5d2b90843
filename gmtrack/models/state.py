"""The layout of a state: its dimension, angles, named blocks and error states."""

import copy
from collections.abc import Iterable, Mapping

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.naming import normalize_name
from gmtrack.models.unknown import Unknowns

POSITION, VELOCITY, ACCELERATION, HEADING = "position", "velocity", "acceleration", "heading"

type BlocksLike = Mapping[str, int | Iterable[int]] | None


class StateSpace:
    """A state's dimension, its angles and its named blocks. Every motion model is one."""

    dim: int
    """The number of coordinates."""
    angles: tuple[int, ...] = ()
    """The coordinates that are angles in radians."""
    blocks: Mapping[str, tuple[int, ...]] = frozendict()
    """The indices of each named part, such as "position" and "velocity". Sensors look them up by name."""
    ndim: int | None = None
    """The number of position coordinates, if that is known."""
    state_names: tuple[str, ...] | None = None
    """A name for each coordinate, for tables and figures."""
    unknowns: Unknowns = frozendict()
    """The error states, which are the last coordinates."""

    def without_unknowns(self) -> StateSpace:
        """Return the base state, which has no error states. It is the state that sensors measure."""
        if not self.unknowns:
            return self
        clone = copy.copy(self)
        dim = self.dim - len(self.unknowns)
        vars(clone).update(dim=dim, state_names=self.state_names and self.state_names[:dim], unknowns={})
        return clone

    def rates(self) -> Floats:
        """Return A (d, d) in ẋ = A x, with which a sensor with latency propagates the state backward."""
        if self.blocks and VELOCITY not in self.blocks:
            raise ValueError(
                f"latency needs a velocity in the state, which has only: {', '.join(self.blocks)}; "
                "correct the measurements' timestamps instead"
            )
        axis_count = len(self.blocks[VELOCITY]) if self.blocks else (self.ndim or (self.dim + 1) // 2)
        velocity = self.block(VELOCITY, axis_count)
        A = np.zeros((self.dim, self.dim))
        A[self.block(POSITION, axis_count), velocity] = 1.0
        if ACCELERATION in self.blocks:
            A[velocity, self.block(ACCELERATION, axis_count)] = 1.0
        return A

    def step_noises(self) -> list[tuple[float, Floats]]:
        """Return a step's dt and noise covariance for each mode, where they are known without a log."""
        return []

    def block(self, name: str, size: int) -> tuple[int, ...]:
        """Return the first `size` indices of the block `name`, or raise a ValueError if there are too few.

        A state without `blocks` is taken to hold positions and then velocities, where that is unambiguous.
        """
        if name in self.blocks:
            indices = self.blocks[name]
            if size > len(indices):
                raise ValueError(f"it needs {size} axes of {name}, but the state has {len(indices)}")
            return indices[:size]
        if self.blocks:
            raise ValueError(f"it needs the state's {name}, but the state has only: {', '.join(self.blocks)}")
        first = size if name == VELOCITY else 0
        indices = tuple(range(first, first + size))
        is_valid = first + size <= self.dim and set(indices).isdisjoint(self.angles)
        if name in (POSITION, VELOCITY) and is_valid and self._has_default_order(name, size):
            return indices
        raise ValueError(
            f"it needs {size} axes of {name}, and the motion does not declare their indices; pass the motion "
            'its blocks, as in blocks={"position": [0, 2], "velocity": [1, 3]}'
        )

    def _has_default_order(self, name: str, size: int) -> bool:
        """Return whether `size` axes of the block `name` can be assumed to be at their default indices."""
        if self.ndim is not None:
            return size == self.ndim if name == VELOCITY else size <= self.ndim
        return name == POSITION and size <= 2  # after x and y there may come a height, a heading or a speed

    def _is_interleaved(self, size: int) -> bool:
        """Return whether the state is evidently grouped by its `size` axes, as (x, vx, y, vy) is."""
        return False

    def _set_blocks(self, blocks: BlocksLike) -> None:
        """Validate a user's `blocks`, and set `blocks` and `ndim` from them."""
        if blocks is None:
            return
        if not isinstance(blocks, Mapping) or not all(isinstance(name, str) for name in blocks):
            raise ValueError(f"blocks must be a dict from names to indices, not {blocks!r}")
        self.blocks = {
            normalize_name(name): validation.validate_indices(indices, f"blocks[{name!r}]", self.dim)
            for name, indices in blocks.items()
        }
        validation.validate_indices(sum(self.blocks.values(), ()), "blocks", self.dim)
        self.ndim = len(self.blocks[POSITION]) if POSITION in self.blocks else None


def get_position_indices(state: StateSpace) -> tuple[int, ...]:
    """Return the indices of the position in `state`, which need not come first; () if they are not known."""
    return state.blocks.get(POSITION, tuple(range(state.ndim or 0)))


def get_state_names(state: StateSpace) -> tuple[str, ...]:
    """Return a name for each coordinate of `state`: its `state_names`, or else x0, x1 and so on."""
    return state.state_names or tuple(f"x{index}" for index in range(state.dim))
