"""Compiling kernels in a subprocess before they are needed. The main process loads them from the disk cache.

Only the command line allows this, since a library must not start processes unless it is asked to.
"""

import atexit
import gc
import importlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from typing import Any

allowed = False
"""Whether `start_precompilation` may start a subprocess."""
has_compiled = False
"""Whether this process has compiled a kernel, in which case the cache probably lacks others too."""


def start_precompilation(kernels: Iterable[Callable[..., Any]]) -> None:
    """Start a subprocess that compiles `kernels` in order, each for the `SIGNATURE` in its module.

    This happens at most once, and only if it is `allowed`, the cache is cold and there is a second CPU.
    """
    global allowed
    if not allowed or not has_compiled or (os.cpu_count() or 1) < 2:
        return
    allowed = False
    names = [f"{kernel.__module__}:{kernel.__name__}" for kernel in kernels]
    # If the subprocess fails, this process compiles the kernels itself and reports the error.
    command = [sys.executable, "-P", "-m", __name__, *names]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    atexit.register(process.terminate)


if __name__ == "__main__":
    gc.disable()  # the process is short-lived, and compilation creates little garbage
    for argument in sys.argv[1:]:
        module_name, _, kernel_name = argument.partition(":")
        module = importlib.import_module(module_name)
        getattr(module, kernel_name).compile(module.SIGNATURE)
