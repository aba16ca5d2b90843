"""The decorators that compile kernels, and cache them on disk."""

from collections.abc import Callable
from contextlib import suppress
from types import LazyImportType
from typing import Any, cast, get_origin

import numba
from numba.core import event

from gmtrack._jit.announcer import CompileAnnouncer
from gmtrack._jit.cache import ChecksummedCache, compute_fingerprint
from gmtrack._jit.interrupts import InterruptibleDispatcher
from gmtrack._jit.pipeline import InnerCompiler

# Only fused multiply-add: the other fast-math flags break infinities or undo guards against cancellation.
OPTIONS: Any = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": True}
INNER_OPTIONS: Any = OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": InnerCompiler}

event.register("numba:compile", CompileAnnouncer())


def resolve_lazy_imports(function: Any) -> None:
    """Import the lazy globals that `function` names, since numba cannot type their proxies."""
    for name in function.__code__.co_names:
        if isinstance(proxy := function.__globals__.get(name), LazyImportType):
            function.__globals__[name] = proxy.resolve()


def create_dispatcher[Function: Callable[..., Any]](function: Function, options: Any) -> Function:
    """Return a numba dispatcher that compiles `function` with `options` on first use, and caches it."""
    resolve_lazy_imports(function)
    # numba names the cache file after the function, so this makes the fingerprint part of the cache key.
    function.__qualname__ += "_" + compute_fingerprint(function.__module__)
    dispatcher: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no writable cache directory
        dispatcher._cache = ChecksummedCache(function)
    # By default, numba compiles a callee again for each literal that a caller passes to it.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(numba.types.unliteral, args)), kws)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from Python, from other kernels and through a function pointer."""
    dispatcher = create_dispatcher(function, OPTIONS)
    return_type = function.__annotations__.get("return")
    if get_origin(getattr(return_type, "__value__", return_type)) is tuple:  # a `type` alias has a value
        dispatcher.__class__ = InterruptibleDispatcher  # type: ignore[assignment]
    return dispatcher


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from other kernels only, which saves compiling a Python wrapper."""
    return create_dispatcher(function, INNER_OPTIONS)


def leaf[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as `inner` does, without reference counts. It must not allocate or return arrays."""
    return create_dispatcher(function, INNER_OPTIONS | {"_nrt": False})


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline the source of `function`, a short kernel that mostly calls others, into its callers.

    numba optimizes every callee again for each kernel above it, so each call level removed saves seconds.
    """
    return create_dispatcher(function, OPTIONS | {"inline": "always"})
