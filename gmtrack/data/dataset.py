"""Measurements and truth, whether they come from a log or from the simulator."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._utils import validation
from gmtrack._utils.arrays import Bools, Floats
from gmtrack.data.series import ArrayRows, Row, Series, Stream
from gmtrack.models.controls import Controls
from gmtrack.models.representation import ParameterRepr


class Rows(Protocol):
    """Rows of (time in seconds, sensor name, z), sorted by time, that can be iterated more than once."""

    def __iter__(self) -> Iterator[Row]: ...
    def __len__(self) -> int: ...


def select_rows(rows: Rows, mask: Bools, time: float | None = None) -> Rows:
    """Return the `rows` where `mask` is true, preceded by a prediction-only row at `time` if that is set."""
    if isinstance(rows, ArrayRows):
        return rows.select_rows(mask, time)
    return [*([] if time is None else [(time, None, None)]), *itertools.compress(rows, mask)]


@dataclass(frozen=True, repr=False)
class Truth(ParameterRepr):
    """The true values of some states.

    Attributes:
        times: (T,), increasing.
        values: (T, k), with NaN where a value is unknown.
        names: Of the k states.
    """

    times: Floats
    values: Floats
    names: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Dataset(ParameterRepr):
    """The input of one run. Iterating over it yields its rows.

    Attributes:
        rows: The measurements, as (time, sensor name, z), sorted by time.
        truth: What estimates are scored against. Its times need not be those of the rows.
        window: Only estimates in this closed interval of time are scored.
        name: Distinguishes the runs of one scenario; empty if there is only one.
        sources: The files that were read, which no output may overwrite.
        annotate: Adds columns in the log's terms, such as timestamps or latitude, to a table of estimates.
        published: Published position RMSEs on this run, by the name of the method.
        notes: Messages for the user from reading the log, such as about rows that were dropped.
        origin: The integer number of seconds that was subtracted from the log's timestamps.
        seed: Of a simulated run.
        targets: Replaces `truth` where there are many targets: the truth of each, by its name.
        run: The index of a simulated run.
    """

    rows: Rows
    truth: Truth | None = None
    window: tuple[float, float] | None = None
    name: str = ""
    sources: tuple[Path, ...] = ()
    annotate: Callable[[Any], Any] | None = None
    published: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    origin: int = 0
    seed: int | None = None
    targets: Mapping[str, Truth] | None = None
    run: int = 0

    @classmethod
    def from_arrays(cls, times: ArrayLike, measurements: Mapping[str, ArrayLike]) -> Dataset:
        """Return a dataset that holds arrays, which is the fastest form for a filter to `run`.

        Args:
            times: (T,), in any order. A filter gives an estimate at each.
            measurements: By sensor name, z at each time: (T, m), or (T,) if m is 1. A row of NaN is a missing
                measurement. Scans of a sensor in clutter are (T, detections, m), padded with NaN.

        Examples:
            >>> Dataset.from_arrays([1, 2, 3], {"gps": [[0.9, 0.1], [np.nan, np.nan], [3.2, 0.0]]})
            Dataset(rows=<3 rows of sensors ['gps']>)
        """
        times = validation.validate_finite_array(times, "times")
        if times.ndim != 1:
            raise ValueError(f"times must have shape (T,), not {times.shape}")
        if not isinstance(measurements, Mapping) or None in measurements:
            actual = "the name None" if isinstance(measurements, Mapping) else type(measurements).__name__
            raise ValueError(f"measurements must be a dict from sensor names to arrays, got {actual}")
        order = slice(None) if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")
        streams = []
        for name, values in measurements.items():
            label = f"measurements[{name!r}]"
            z = validation.validate_real_array(values, label)
            if not 1 <= z.ndim <= 3 or len(z) != len(times):
                raise ValueError(f"{label} must have a row for each of the {len(times)} times, got {z.shape}")
            streams.append(Stream(name, Series(times[order], (z[:, None] if z.ndim == 1 else z)[order])))
        return cls(ArrayRows(streams or [Stream.from_times(times[order])]))

    @property
    def control(self) -> Controls | None:
        """The log's control input, which a filter uses unless it is passed another."""
        return getattr(self.rows, "control", None)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)
