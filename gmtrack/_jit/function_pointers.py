"""Calling a kernel or a Python function from a kernel, through a function pointer.

numba links a copy of each callee into its caller and optimizes it again. A kernel that is called through a
pointer is compiled once, however many callers it has, so one compiled loop can serve any reducer or model.
A pointer is valid only in the process that created it, so it must never be stored on an object.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The types from which other packages build signatures, such as `FLOAT(ARRAY_2D, INT)`.
INT = types.int64
FLOAT = types.float64
BOOL_VECTOR = types.boolean[::1]
UINT8_2D = types.uint8[:, ::1]
INT_VECTOR = types.int64[::1]
VECTOR = types.float64[::1]
ARRAY_2D = types.float64[:, ::1]
ARRAY_3D = types.float64[:, :, ::1]
TUPLE = types.Tuple

_POINTERS: dict[Callable[..., Any], int] = {}


def create_caller(signature: Any) -> Any:
    """Return an intrinsic `call(pointer, arguments)` that calls a kernel of this `signature`.

    `pointer` comes from `get_function_pointer`, and `arguments` is a tuple. Exceptions propagate.
    """
    return_type, parameter_types = signature.return_type, signature.args

    def call(typing_context: Any, pointer: Any, arguments: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
            convention = context.call_conv
            function_type = convention.get_function_type(return_type, parameter_types)
            operands = [
                context.cast(builder, builder.extract_value(values[1], index), actual, expected)
                for index, (actual, expected) in enumerate(zip(arguments, parameter_types, strict=True))
            ]
            callee = builder.inttoptr(values[0], function_type.as_pointer())
            status, result = convention.call_function(builder, callee, return_type, parameter_types, operands)
            with builder.if_then(status.is_error, likely=False):
                convention.return_status_propagate(builder, status)
            return result

        return return_type(pointer, arguments), codegen

    return intrinsic(call)


def get_function_pointer(kernel: Any, signature: Any) -> int:
    """Return the pointer to `kernel`, compiled for the `signature` that was passed to `create_caller`."""
    if kernel not in _POINTERS:
        kernel.compile(signature.args)
        compiled = kernel.overloads[signature.args]
        if (return_type := compiled.signature.return_type) != signature.return_type:
            raise TypeError(f"{kernel.__name__} must return {signature.return_type}, got {return_type}")
        if kernel.targetoptions.get("no_cpython_wrapper"):
            raise TypeError(f"{kernel.__name__} has no standalone machine code; decorate it with `kernel`")
        _POINTERS[kernel] = int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
    return _POINTERS[kernel]


def create_python_caller(ndim: int) -> Any:
    """Return an intrinsic `call(function_id, number, array)` that calls a Python function from a kernel.

    `function_id` is the `id` of a function, which the caller must keep alive. The function receives `number`
    and `array`, and must return a float64 array with `ndim` axes. Its exceptions propagate. numba's
    `objmode` could make the same call, but takes three times as long.
    """
    return_type = types.Array(types.float64, ndim, "A", readonly=True)

    def call(typing_context: Any, function_id: Any, number: Any, array: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
            python = context.get_python_api(builder)
            context.nrt.incref(builder, array, values[2])  # boxing steals this reference
            boxed = python.from_native_value(array, values[2], context.get_env_manager(builder))
            arguments = [python.float_from_double(values[1]), boxed]
            result = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), arguments)
            for argument in arguments:
                python.decref(argument)
            with builder.if_then(cgutils.is_null(builder, result), likely=False):
                context.call_conv.return_exc(builder)
            unboxed = python.to_native_value(return_type, result)
            python.decref(result)
            with builder.if_then(unboxed.is_error, likely=False):
                context.call_conv.return_exc(builder)
            return unboxed.value

        return return_type(types.int64, types.float64, array), codegen

    return intrinsic(call)
