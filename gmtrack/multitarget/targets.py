"""What a multi-target filter reports, at one time and over a run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
lazy import pandas as pd

from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.filtering.track import create_moment_columns
from gmtrack.mixture import GaussianMixture


@dataclass(frozen=True, repr=False, eq=False, slots=True)
class Targets:
    """The n targets that are reported at one time, in the order of their labels."""

    time: float
    labels: Ints
    """(n,) counted from 1 in the order of first report. A label is never reused for another track."""
    means: Floats
    """(n, d)."""
    covariances: Floats
    """(n, d, d)."""
    existence: Floats
    """(n,) the probability that each exists. In a PHD filter it is the target's mass, capped at one."""
    beliefs: Sequence[GaussianMixture] = ()
    """Each target's mixture, given that it exists; empty if they were not kept."""

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<{len(self)} target{'s' * (len(self) != 1)} at time {self.time:g}>"


@dataclass(frozen=True, repr=False, eq=False)
class TargetTracks:
    """The targets at T times, as N rows.

    `tracks[k]` is the `Targets` at the k-th time. A slice, a mask or an array of indices selects times, and
    gives a `TargetTracks`.
    """

    times: Floats
    """(T,)."""
    counts: Ints
    """(T,) the number of rows of each time."""
    labels: Ints
    """(N,)."""
    means: Floats
    """(N, d)."""
    covariances: Floats
    """(N, d, d)."""
    existence: Floats
    """(N,)."""
    log_likelihoods: Floats
    """(T,) cumulative, as a ratio against clutter alone."""
    state_names: tuple[str, ...]
    beliefs: Sequence[Sequence[GaussianMixture]] = ()
    """For each time, its targets' mixtures; empty if they were not kept."""

    @classmethod
    def collect(
        cls, steps: Iterable[tuple[Targets, float]], state_names: tuple[str, ...], keep_beliefs: bool
    ) -> TargetTracks:
        """Return the tracks of a run.

        Args:
            steps: The targets and the cumulative log-likelihood at each time.
            state_names: Of the d coordinates.
            keep_beliefs: Whether to keep each target's mixture, or only its moments.
        """
        d = len(state_names)
        times, log_likelihoods, beliefs = [], [], []
        # The first block gives the shapes, in case there are no steps.
        blocks: list[Any] = [(np.empty(0, np.int64), np.empty((0, d)), np.empty((0, d, d)), np.empty(0))]
        for targets, log_likelihood in steps:
            times.append(targets.time)
            log_likelihoods.append(log_likelihood)
            blocks.append((targets.labels, targets.means, targets.covariances, targets.existence))
            if keep_beliefs:
                beliefs.append(targets.beliefs)
        counts = np.array([len(block[0]) for block in blocks[1:]], np.int64)
        labels, means, covariances, existence = map(np.concatenate, zip(*blocks, strict=True))
        columns = labels, means, covariances, existence
        return cls(np.array(times), counts, *columns, np.array(log_likelihoods), state_names, beliefs)

    @cached_property
    def _row_stops(self) -> Ints:
        """(T,) the index after the last row of each time."""
        return self.counts.cumsum()

    def _get_rows(self, rows: slice | Ints) -> tuple[Ints, Floats, Floats, Floats]:
        return self.labels[rows], self.means[rows], self.covariances[rows], self.existence[rows]

    def __len__(self) -> int:
        return len(self.times)

    @overload
    def __getitem__(self, index: int) -> Targets: ...

    @overload
    def __getitem__(self, index: slice | Ints | Bools | list[int]) -> Self: ...

    def __getitem__(self, index: int | slice | Ints | Bools | list[int]) -> Targets | Self:
        if isinstance(index, str):
            raise TypeError(f"tracks are indexed by step, got {index!r}; for columns, use to_frame()")
        if isinstance(index, int | np.integer):
            step = range(len(self))[index]
            columns = self._get_rows(slice(self._row_stops[step] - self.counts[step], self._row_stops[step]))
            return Targets(float(self.times[step]), *columns, self.beliefs[step] if self.beliefs else ())
        steps = np.arange(len(self))[index]
        counts = self.counts[steps]
        row_offsets = self._row_stops[steps] - counts.cumsum()  # from each time's new rows to its old ones
        columns = self._get_rows(np.arange(counts.sum()) + row_offsets.repeat(counts))
        beliefs = [self.beliefs[step] for step in steps if self.beliefs]
        log_likelihoods = self.log_likelihoods[steps]
        return type(self)(self.times[steps], counts, *columns, log_likelihoods, self.state_names, beliefs)

    def __iter__(self) -> Iterator[Targets]:
        return (self[step] for step in range(len(self)))

    def __repr__(self) -> str:
        return f"<TargetTracks: {len(np.unique(self.labels))} labels over {len(self)} times>"

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each target at each time: label, existence, mean, deviations and covariances."""
        columns = {"time": self.times.repeat(self.counts), "label": self.labels, "existence": self.existence}
        for name in columns.keys() & set(self.state_names):
            raise ValueError(f'a state is called "{name}", as is another column; rename the state')
        return pd.DataFrame(columns | create_moment_columns(self.state_names, self.means, self.covariances))
