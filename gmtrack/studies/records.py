"""What a study stores of one run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gmtrack._utils.arrays import Floats

type Record = NDArray[np.void]
"""One run. A row for each method: its `error`, empty unless it failed, and a field (T,) for each metric.

A field with a colon in its name is of the entire run: "node:" has an entry for each node, and "check:" and
"run:" have one.
"""

type Metrics = dict[str, Any]
"""Of one method in one run: each metric's values, and any error."""

ERROR_FIELDS = ("error", "reference_error")
TIMING_FIELDS = ("microseconds", "reduction_microseconds")
NODE_FIELDS = ("squared_error", "nees", "log_score", "disagreement", "numbers_sent")
REFERENCE_FIELDS = ("divergence", "second_divergence", "reference_gap")
BLOCK_FIELD_SUFFIX = "_squared_error"
"""Follows the name of a block of the state, such as "velocity"."""


def create_record(
    results: Sequence[Metrics], required_metrics: set[str], times: Floats, include_times: bool
) -> Record:
    """Return the record of one run.

    Args:
        results: The metrics of each method. A metric that a method lacks is NaN.
        required_metrics: The fields that the record has even if no method has them.
        times: (T,) of the steps.
        include_times: Whether to store `times`, which differ between the runs of a log.
    """
    if include_times:
        results = [result | {"time": times} for result in results]
    names = required_metrics.union(*results).difference(ERROR_FIELDS)
    shapes = {name: (1,) if ":" in name else times.shape for name in sorted(names)}
    shapes |= {name: np.shape(values) for result in results for name, values in result.items() if ":" in name}
    width = max(len(result.get(name, " ")) for result in results for name in ERROR_FIELDS)
    fields: list[tuple[Any, ...]] = [(name, f"<U{width}") for name in ERROR_FIELDS]
    record = np.zeros(len(results), fields + [(name, "<f8", shape) for name, shape in shapes.items()])
    for name in shapes:
        record[name] = np.nan
    for index, result in enumerate(results):
        for name, values in result.items():
            if name in ERROR_FIELDS:
                record[name][index] = values
            else:  # A filter that waits for its first measurement lacks the first steps.
                record[name][index, shapes[name][0] - len(values) :] = values
    return record


def is_reproduced(old: Record, new: Record) -> bool:
    """Return whether `new` has the metrics of `old`, apart from timings and another processor's rounding."""
    names = old.dtype.names or ()
    metrics = [name for name in names if old.dtype[name].shape and name not in TIMING_FIELDS]
    return set(names) <= set(new.dtype.names or ()) and all(
        new[name].shape == old[name].shape and np.allclose(new[name], old[name], 1e-6, 1e-9, equal_nan=True)
        for name in metrics
    )


@contextmanager
def capture_failure(results: list[Metrics], field: str) -> Iterator[None]:
    """Suppress an exception in the block, and store its message under `field` in each of `results`."""
    try:
        yield
    except MemoryError, SystemError:  # out of memory, or Ctrl-C inside a kernel: no failure of the method
        raise
    except Exception as error:
        for result in results:
            result[field] = f"{type(error).__name__}: {error}"[:300]
