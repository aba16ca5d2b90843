"""Markov switching between motion models."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.mixture import as_noise
from gmtrack.motion.augmented import Padded
from gmtrack.motion.base import ControlInput, Motion, Step, Transition, count_steps


class Switching(Motion):
    """The target follows one of several models, and jumps between them as a Markov chain.

    A change of the control causes no switch.

    Args:
        models: The K modes. The state is the longest of theirs, and each other must be a prefix of it, as
            (x, y, vx, vy) is of (x, y, vx, vy, omega).
        transition: (K, K); entry (i, j) is the probability that mode j follows mode i.
        probabilities: (K,) at the prior's time; equal by default.
        dt: The time between switches, of which every interval must be a multiple. By default there is one
            switch in each interval, as in an IMM filter.
        entry: The variance of each coordinate that the shortest mode lacks. While a mode lacks one, it has
            this variance about zero, and so a longer mode begins with it. By default it is exactly zero.
    """

    def __init__(
        self,
        models: Sequence[Motion],
        transition: ArrayLike,
        probabilities: ArrayLike | None = None,
        dt: float | None = None,
        *,
        entry: ArrayLike | None = None,
    ) -> None:
        self.models = tuple(models)
        count = len(self.models)
        if count < 2 or not all(isinstance(m, Motion) and not isinstance(m, Switching) for m in self.models):
            raise ValueError(f"models must be two or more non-switching motion models, not {self.models}")
        self._set_layout()
        self._entry = None if entry is None else validation.validate_nonnegative_vector(entry, "entry")
        self._padded_models = self._pad_models()
        self.transition = matrix = validation.validate_matrix(transition, "transition")
        if matrix.shape != (count, count) or matrix.min() < 0.0:
            raise ValueError(f"transition must be {count} by {count} probabilities, not {matrix.tolist()}")
        totals = matrix.sum(axis=1, keepdims=True)
        if np.abs(totals - 1.0).max() > 1e-6:
            raise ValueError(f"each row of transition must sum to one, but they sum to {totals.ravel()}")
        self.transition /= totals
        weights = np.ones(count) if probabilities is None else probabilities
        self.mode_probabilities = validation.validate_probabilities(weights, "probabilities")
        if len(self.mode_probabilities) != count:
            raise ValueError(f"probabilities must have one entry for each of {count} models, not {weights!r}")
        self._probabilities = None if probabilities is None else self.mode_probabilities  # for the repr
        self.dt = None if dt is None else validation.validate_positive(dt, "dt")
        self.stationary = all(model.stationary for model in self.models)
        self._identity_step = Step([Transition(np.eye(self.dim), as_noise(0.0, self.dim))])

    def _set_layout(self) -> None:
        """Take the state's layout from the longest model, and check the other models against it."""
        longest = max(self.models, key=lambda model: (model.dim, model.state_names is not None))
        self.dim = longest.dim
        self.angles = longest.angles
        self.state_names = longest.state_names
        self.unknowns = dict(longest.unknowns)
        self.blocks = {name: indices for model in self.models for name, indices in model.blocks.items()}
        self.ndim = next((model.ndim for model in self.models if model.ndim), None)
        for model in self.models:
            if model._bounds:
                raise ValueError("bounds hold in every mode, so set them on the Switching motion itself")
            if not self._has_prefix(model):
                layouts = [m.state_names or dict(m.blocks) or m.dim for m in self.models]
                raise ValueError(f"models must share one state, or a prefix of one, but have {layouts}")

    def _has_prefix(self, model: Motion) -> bool:
        """Return whether `model` has this state, or a prefix of it. A shorter one needs names or blocks."""
        has_names = bool(model.state_names and self.state_names)
        return (
            (model.dim == self.dim or ((has_names or bool(model.blocks)) and not self.unknowns))
            and (not has_names or model.state_names == (self.state_names or ())[: model.dim])
            and all(self.blocks[name] == indices for name, indices in model.blocks.items())
            and set(model.angles) == {index for index in self.angles if index < model.dim}
            and dict(model.unknowns) == self.unknowns
        )

    def _pad_models(self) -> list[Motion]:
        """Return the models, each extended to the full state."""
        count = self.dim - min(model.dim for model in self.models)
        if self._entry is not None and (not count or len(self._entry) not in (1, count)):
            raise ValueError(f"entry needs a variance for each of {count} missing states, got {self._entry}")
        variances = np.resize(0.0 if self._entry is None else self._entry, count)
        return [m if m.dim == self.dim else Padded(m, variances[m.dim - self.dim :]) for m in self.models]

    def _has_default_order(self, name: str, size: int) -> bool:
        return all(model._has_default_order(name, size) for model in self.models)

    def _is_interleaved(self, size: int) -> bool:
        return any(model._is_interleaved(size) for model in self.models)

    def step_noises(self) -> list[tuple[float, Floats]]:
        return [noise for model in self.models for noise in model.step_noises()]

    def steps(self, start: float, end: float, control: Floats | None) -> Iterable[Step]:
        return self.steps_with_control(start, end, control)

    def steps_with_control(self, start: float, end: float, control: ControlInput) -> Iterable[Step]:
        if end <= start:
            return ()
        if self.dt is None:
            steps = self._generate_steps(start, end, control)
            first = list(itertools.islice(steps, 2))  # a list of one step can be taken in one compiled call
            return first if len(first) < 2 else itertools.chain(first, steps)
        times = np.linspace(start, end, count_steps(start, end, self.dt) + 1).tolist()
        return (step for a, b in itertools.pairwise(times) for step in self._generate_steps(a, b, control))

    def _generate_steps(self, start: float, end: float, control: ControlInput) -> Iterator[Step]:
        """Yield the steps of all modes from `start` to `end`, with one switch at the beginning."""
        steps_by_mode = (model.steps_with_control(start, end, control) for model in self._padded_models)
        for index, steps in enumerate(itertools.zip_longest(*steps_by_mode, fillvalue=self._identity_step)):
            switch = np.eye(len(steps)) if index else self.transition
            yield Step([step.transitions[0] for step in steps], switch)
