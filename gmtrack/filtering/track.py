"""A filter's estimates over a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, overload

import numpy as np
lazy import pandas as pd

from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.filtering.innovations import DeferredInnovations, InnovationSeries, select_innovations
from gmtrack.mixture import GaussianMixture, MixtureBatch


class TrackPoint(NamedTuple):
    """A track's estimate at one time. `belief` is None if the beliefs were not kept."""

    time: float
    mean: Floats
    covariance: Floats
    belief: GaussianMixture | None


@dataclass(frozen=True, repr=False, eq=False)
class Track:
    """Estimates at T distinct times, of a state with d coordinates.

    `track[k]` is the `TrackPoint` at the k-th time. A slice, a mask or an array of indices gives a track.
    """

    times: Floats
    """(T,)."""
    means: Floats
    """(T, d)."""
    covariances: Floats
    """(T, d, d)."""
    beliefs: Sequence[GaussianMixture]
    """One for each time; empty if they were not kept."""
    log_likelihoods: Floats
    """(T,), cumulative."""
    components_before: Ints
    """(T,) before reduction."""
    components_after: Ints
    """(T,)."""
    nis: Floats
    """(T,) normalized innovations squared, near 1 for a consistent filter; NaN where there is none."""
    state_names: tuple[str, ...]
    mode_probabilities: Floats | None = None
    """(T, K) under switching motion."""
    reduction_loss: Floats = field(kw_only=True)
    """(T,) a bound on the KL divergence that each time's reductions caused, in nats: CTD's objective."""
    position_block: tuple[int, ...] = field(default=(), kw_only=True)
    """The coordinates of the position, if the motion names them."""
    _innovations: DeferredInnovations | None = field(default=None, kw_only=True)

    @cached_property
    def innovations(self) -> Mapping[str, InnovationSeries]:
        """Each sensor's innovations at the track's times. A smoothed track has those of its forward pass.

        They are computed on first use, by filtering the log again. To keep them in a pickle, use them first.
        """
        if self._innovations is None:
            raise ValueError(
                "this track has no log to compute innovations from, since it was collected from a stream or "
                "unpickled; use run(rows), or a single-target filter's compute_innovations(rows)"
            )
        return self._innovations.compute(self.times, self.log_likelihoods)

    def with_innovations(self, innovations: DeferredInnovations) -> Self:
        """Return the same track, with the source of its `innovations`."""
        track = object.__new__(type(self))  # `replace` would add 3% to a short run
        vars(track).update(vars(self), _innovations=innovations)
        return track

    def __len__(self) -> int:
        return len(self.times)

    @overload
    def __getitem__(self, index: int) -> TrackPoint: ...

    @overload
    def __getitem__(self, index: slice | Ints | Bools | list[int]) -> Self: ...

    def __getitem__(self, index: int | slice | Ints | Bools | list[int]) -> TrackPoint | Self:
        if isinstance(index, str):
            raise TypeError(f"a track is indexed by step, got {index!r}; for columns, use to_frame()")
        if isinstance(index, int | np.integer):
            step = range(len(self))[index]
            belief = self.beliefs[step] if len(self.beliefs) else None
            return TrackPoint(float(self.times[step]), self.means[step], self.covariances[step], belief)
        steps = np.arange(len(self))[index]
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        selected: dict[str, Any] = {
            name: value[steps] for name, value in values.items() if isinstance(value, np.ndarray)
        }
        if isinstance(self.beliefs, MixtureBatch):
            selected["beliefs"] = self.beliefs.take(steps)
        elif self.beliefs:
            selected["beliefs"] = [self.beliefs[step] for step in steps]
        track = replace(self, **selected)
        if "innovations" in vars(self):  # an unpickled track cannot compute them again
            vars(track)["innovations"] = select_innovations(self.innovations, track.times)
        return track

    def __iter__(self) -> Iterator[TrackPoint]:
        return (self[step] for step in range(len(self)))

    def __repr__(self) -> str:
        span = f" from {self.times[0]:g} to {self.times[-1]:g}" if len(self) else ""
        return f"<{type(self).__name__} of ({', '.join(self.state_names)}): {len(self)} times{span}>"

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each time: the mean, standard deviations, covariances and other records."""
        return pd.DataFrame(self._create_columns())

    def _create_columns(self) -> dict[str, Any]:
        if "time" in self.state_names:
            raise ValueError('a state is called "time", as is the first column; rename the state')
        columns: dict[str, Any] = {"time": self.times}
        columns |= create_moment_columns(self.state_names, self.means, self.covariances)
        columns["components_before"] = self.components_before
        columns["components_after"] = self.components_after
        columns["log_likelihood"] = self.log_likelihoods
        if not np.isnan(self.nis).all():
            columns["nis"] = self.nis
        columns["reduction_loss"] = self.reduction_loss
        if self.mode_probabilities is not None:
            columns |= {f"mode_{k}": column for k, column in enumerate(self.mode_probabilities.T)}
        return columns


def create_moment_columns(state_names: Sequence[str], means: Floats, covariances: Floats) -> dict[str, Any]:
    """Return the table columns for `means` (n, d), standard deviations and `covariances` (n, d, d)."""
    names = list(enumerate(state_names))
    columns = {name: means[:, i] for i, name in names}
    columns |= {f"sd_{name}": np.sqrt(covariances[:, i, i]) for i, name in names}
    return columns | {f"cov_{a}_{b}": covariances[:, i, j] for i, a in names for j, b in names[i + 1 :]}
