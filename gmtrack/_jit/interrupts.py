"""Making Ctrl-C during a kernel call raise a KeyboardInterrupt.

numba calls the Python function `_numba_unpickle` for each array that a kernel returns. A pending Ctrl-C is
raised inside that call. It then reaches the caller as a SystemError if the kernel returns a tuple, or one of
its arguments.
"""

from functools import cache
from typing import Any

from numba.core import serialize
from numba.core.registry import CPUDispatcher


def preserve_keyboard_interrupts() -> None:
    """Wrap `_numba_unpickle`, which is pure, in a cache written in C, so that no Python code runs.

    numba looks the function up only once, so this has no effect if a user's compiled function ran first.
    `InterruptibleDispatcher` then still covers the kernels that return tuples.
    """
    serialize._numba_unpickle = cache(serialize._numba_unpickle)


class InterruptibleDispatcher(CPUDispatcher):
    """A dispatcher that replaces such a SystemError with its cause, the KeyboardInterrupt."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return CPUDispatcher.__call__(self, *arguments, **keywords)
        except SystemError as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            raise cause or error from None
