"""Kernels that are specialized at compile time, for one dimension or for one argument type."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.extending import intrinsic, overload

from gmtrack._jit.decorators import INNER_OPTIONS, create_dispatcher, resolve_lazy_imports


def shared_leaf[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as `leaf` does, but cache it only as part of its callers. See `specialize`."""
    resolve_lazy_imports(function)
    return cast(Function, numba.njit(**INNER_OPTIONS | {"_nrt": False})(function))


@intrinsic
def _disable_unrolling(typing_context: Any) -> Any:
    """Stop LLVM from unrolling the calling function's loops."""

    def codegen(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return numba.types.none(), codegen


def unrolled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, whose first argument is d, as `inner` does, with an unrolled copy for d = 4.

    That is the planar constant-velocity state, where the loop overhead costs as much as the arithmetic. A
    copy for any further dimension would add a second to the first run, and gain less.
    """
    body = create_dispatcher(function, INNER_OPTIONS | {"forceinline": True})

    @shared_leaf
    def call_unrolled(*arguments: Any) -> Any:
        return body(4, *arguments)

    @shared_leaf
    def dispatch_on_dimension(d: int, *arguments: Any) -> Any:
        _disable_unrolling()  # type: ignore[call-arg, unused-ignore]
        return call_unrolled(*arguments) if d == 4 else body(d, *arguments)

    # numba's function ids differ between processes, so the names must be unique in the cache.
    for wrapper in (call_unrolled, dispatch_on_dimension):
        cast(Any, wrapper).py_func.__qualname__ += f"_{function.__qualname__}"
    return cast(Function, dispatch_on_dimension)


def specialize[Function: Callable[..., Any]](
    generic: Callable[..., Any], tag: type, allocates: bool = True
) -> Callable[[Function], Function]:
    """Return a decorator that registers a function as the overload of `generic` for one argument type.

    This lets one loop serve several methods. Passing functions to a kernel would disable the cache, and a
    run-time switch would compile every method when only one is used. The loop must be `inlined` or a
    `shared_leaf`, because a cache entry for the loop itself would miss edits to the overloads.

    Args:
        generic: The function that kernels call.
        tag: A NamedTuple class. The overload runs when the first argument is an instance of it.
        allocates: False compiles the overload as a `leaf`.
    """

    def register_overload(function: Function) -> Function:
        def select_overload(first_type: Any, *_: Any) -> Function | None:
            return function if getattr(first_type, "instance_class", None) is tag else None

        resolve_lazy_imports(function)
        overload(generic, jit_options=INNER_OPTIONS | {"_nrt": allocates}, strict=False)(select_overload)
        return function

    return register_overload
