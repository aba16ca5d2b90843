"""Measurements as arrays: one sensor's in order of time, and all sensors' as the rows that a filter takes."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.data.measurement import Measurement, generate_accuracies
from gmtrack.models.controls import Controls
from gmtrack.models.representation import format_value

type Row = tuple[float, str | None, Any]
"""(time, sensor name, z). A row (time, None, None) only requests a prediction."""


@dataclass(frozen=True)
class Series:
    """Values `z` (n, m) at `times` (n,). `extras` has each row's "noise", "position", "velocity" and data."""

    times: Floats
    z: Floats
    extras: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def join(cls, parts: Sequence[Series]) -> Series:
        """Concatenate `parts` and sort by time, then by value, so that a log's row order has no effect."""
        extras = {key: np.concatenate([part.extras[key] for part in parts]) for key in parts[0].extras}
        times = np.concatenate([part.times for part in parts])
        joined = cls(times, np.concatenate([part.z for part in parts]), extras)
        if (np.diff(times) > 0).all():
            return joined
        order = np.argsort(times, kind="stable")
        if (np.diff(times[order]) == 0).any():
            order = np.lexsort([*joined._stack_columns().T, times])
        return joined[order]

    def __getitem__(self, rows: Any) -> Series:
        return Series(self.times[rows], self.z[rows], self._select_extras(rows))

    def _select_extras(self, rows: Any) -> dict[str, Floats]:
        return {key: values[rows] for key, values in self.extras.items()}

    def _stack_columns(self) -> Floats:
        """Return z and the flattened extras side by side, as one matrix of n rows."""
        extras = (values.reshape(-1, math.prod(values.shape[1:])) for values in self.extras.values())
        return np.column_stack([self.z, *extras])

    def find_repeated_rows(self) -> Any:
        """Return a mask (n,) of the rows whose z and extras all equal those of the previous row."""
        values = self._stack_columns()
        is_equal = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
        return np.concatenate([[False], is_equal.all(axis=1)])[: len(values)]


@dataclass(frozen=True)
class Stream:
    """One sensor's measurements.

    Attributes:
        name: The sensor's name; or None for a stream of times at which only an estimate is requested.
        series: The n measurements. One that is all NaN is missing.
        bounds: If set, (n + 1,), and measurement k is the scan `z[bounds[k]:bounds[k + 1]]`.
    """

    name: str | None
    series: Series
    bounds: Ints | None = None

    @classmethod
    def from_times(cls, times: Floats) -> Stream:
        """Return the unnamed stream that requests an estimate at each of `times`."""
        return cls(None, Series(times, np.empty((len(times), 0))))

    def select_rows(self, mask: Bools) -> Stream:
        """Return the measurements where `mask` (n,) is true."""
        if mask.all():
            return self
        if self.bounds is None:
            return Stream(self.name, self.series[mask])
        sizes = np.diff(self.bounds)
        z = self.series.z[mask.repeat(sizes)]
        series = Series(self.series.times[mask], z, self.series._select_extras(mask))
        return Stream(self.name, series, np.concatenate([[0], sizes[mask].cumsum()]))

    def drop_missing(self) -> Stream:
        """Return the stream without its missing measurements."""
        if self.bounds is not None or self.series.z.ndim != 2:
            return self
        return self.select_rows(np.asarray(~np.isnan(self.series.z).all(axis=1)))

    def generate_measurements(self) -> Iterator[Any]:
        """Yield each z, as a `Measurement` if the series has extras. An unnamed stream repeats None."""
        if self.name is None:
            return repeat(None)
        z, extras = self.series.z, self.series.extras
        values = iter(z) if self.bounds is None else (z[a:b] for a, b in pairwise(self.bounds.data))
        if not extras:
            return values
        columns = [generate_accuracies(array) if key == "noise" else array for key, array in extras.items()]
        contexts = (dict(zip(extras, row, strict=True)) for row in zip(*columns, strict=True))
        return map(Measurement.from_context, values, contexts, strict=True)


class ArrayRows:
    """The measurements of several `streams` in order of time; at equal times, in the order of the streams.

    Where it can, a filter reads the arrays of `streams` directly, which is much faster than iterating. It
    uses the log's `control`, unless it is passed another.
    """

    def __init__(self, streams: Sequence[Stream], control: Controls | None = None) -> None:
        self.control = control
        self.streams = streams

    def __repr__(self) -> str:
        names = [stream.name for stream in self.streams if stream.name is not None]
        return f"<{len(self)} rows of sensors {format_value(names)}>"

    @cached_property
    def shape(self) -> Hashable:
        """A key that is equal for logs with the same sensors, times and control, which can run as a batch."""
        if any(stream.series.extras for stream in self.streams):
            return object()
        return self.control, tuple(
            (stream.name, stream.series.times.tobytes(), stream.series.z.shape[1:], stream.bounds is None)
            for stream in self.streams
        )

    @cached_property
    def _row_streams(self) -> list[Stream]:
        """The named streams without their missing measurements, and a stream of the times that have none."""
        named = [stream.drop_missing() for stream in self.streams if stream.name is not None]
        measured_times = np.concatenate([np.empty(0), *(stream.series.times for stream in named)])
        all_times = np.concatenate([np.empty(0), *(stream.series.times for stream in self.streams)])
        return [*named, Stream.from_times(np.setdiff1d(all_times, measured_times))]

    @cached_property
    def _times_and_stream_indices(self) -> tuple[Floats, Ints]:
        """Each row's time, and the index of its stream in `_row_streams`."""
        stream_times = [stream.series.times for stream in self._row_streams]
        times = np.concatenate(stream_times)
        order = np.argsort(times, kind="stable")
        return times[order], np.arange(len(stream_times)).repeat(list(map(len, stream_times)))[order]

    @property
    def times(self) -> Floats:
        """The time of each row."""
        return self._times_and_stream_indices[0]

    def select_rows(self, mask: Bools, time: float | None = None) -> ArrayRows:
        """Return the rows where `mask` is true. If `time` is set, they also request an estimate then."""
        _, indices = self._times_and_stream_indices
        streams = [stream.select_rows(mask[indices == k]) for k, stream in enumerate(self._row_streams)]
        if time is not None:
            streams.append(Stream.from_times(np.array([time])))
        return ArrayRows(streams, self.control)

    def __len__(self) -> int:
        return len(self.times)

    def __iter__(self) -> Iterator[Row]:
        names = [stream.name for stream in self._row_streams]
        iterators = [stream.generate_measurements() for stream in self._row_streams]
        indices = self._times_and_stream_indices[1].data  # a memoryview yields Python numbers without a list
        values = map(next, map(iterators.__getitem__, indices))
        return zip(self.times.data, map(names.__getitem__, indices), values, strict=True)
