"""Timing that excludes compilation."""

import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

from numba.core import event


class Timer:
    """Accumulates the duration of calls, minus the time that numba takes to compile or load kernels.

    Attributes:
        seconds: The total so far.
        was_cold: Whether a call compiled, loaded or imported code. `seconds` then includes some of that time.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.was_cold = False

    def time[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, and add the time that it took to `seconds`."""
        with event.install_timer("numba:compiler_lock", self._subtract_compile_time):
            module_count = len(sys.modules)
            start = perf_counter()
            result = function(*arguments)
            self.seconds += perf_counter() - start
        self.was_cold |= len(sys.modules) > module_count
        return result

    def _subtract_compile_time(self, seconds: float) -> None:
        self.seconds -= seconds
        self.was_cold = True
