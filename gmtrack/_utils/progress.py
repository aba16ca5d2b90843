"""The `progress` argument of long calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

type ProgressCallback = Callable[[int, int], None]
"""Takes the amount of work that is done, and the total, which is 0 if it is unknown."""

type Progress = bool | ProgressCallback | None
"""True for a progress bar on standard error, or a callback."""


@contextmanager
def open_progress(progress: Progress, label: str, unit: str) -> Iterator[ProgressCallback]:
    """Yield the callback that `progress` selects. A progress bar shows `label`, and counts in `unit`."""
    if callable(progress):
        yield progress
    elif progress is True:
        with tqdm(desc=label, unit=unit) as bar:

            def update_bar(done_count: int, total_count: int) -> None:
                if bar.total != (total_count or None):
                    bar.total = total_count or None
                    bar.refresh()
                bar.update(done_count - bar.n)

            yield update_bar
    elif progress is False or progress is None:
        yield ignore_progress
    else:
        raise ValueError(f"progress must be True, False or a function of (done, total), got {progress!r}")


def ignore_progress(done_count: int, total_count: int) -> None:
    """Do nothing. This is the callback for `progress=False`."""
