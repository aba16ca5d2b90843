"""The log message that tells the user why a first run is slow."""

import gc
import logging

from numba.core import event

from gmtrack._jit import precompile


class CompileAnnouncer(event.Listener):
    """A listener for "numba:compile" events, which logs a warning when the first kernel is compiled.

    It also disables garbage collection during compilation, where it would take a fifth of the time.
    """

    _depth = 0  # compiling a kernel compiles its callees, so the events nest
    _was_gc_enabled = False

    def on_start(self, compile_event: event.Event) -> None:
        if not _is_kernel_event(compile_event):
            return
        if self._depth == 0:
            self._was_gc_enabled = gc.isenabled()
            gc.disable()
        self._depth += 1
        if not precompile.has_compiled:
            precompile.has_compiled = True
            logging.getLogger("gmtrack").warning("gmtrack: compiling kernels; later runs reuse them.")

    def on_end(self, compile_event: event.Event) -> None:
        if _is_kernel_event(compile_event):
            self._depth -= 1
            if self._depth == 0 and self._was_gc_enabled:
                gc.enable()


def _is_kernel_event(compile_event: event.Event) -> bool:
    """Return whether `compile_event` is for a function of gmtrack, and not for one of the user's."""
    return str(compile_event.data["dispatcher"].py_func.__module__).startswith("gmtrack.")
