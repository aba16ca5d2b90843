"""`SimdVector`: eight float64 *lanes*, one per mixture component, that a kernel treats as a single number.

A kernel is written for one component, and the processor's vector instructions run it for eight. One
compilation then serves every dimension, and no component's result depends on the other lanes.

Vectors support + − * /, `abs` and comparisons, with each other and with scalars. A comparison returns a
`SimdMask`, which supports & | ~. `vector[k]` is lane k. Everything here can be used inside kernels only.

The `_emit_*` functions write LLVM IR. They take llvmlite's `builder` and LLVM values, and return a value.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

LANE_COUNT = 8

type SimdVector = Any
type SimdMask = Any
type _Emitter = Callable[..., Any]

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT64_LANES = ir.VectorType(ir.DoubleType(), LANE_COUNT)
INT64_LANES = ir.VectorType(INT64, LANE_COUNT)
INT32_LANES = ir.VectorType(INT32, LANE_COUNT)
_BIT_LANES = ir.VectorType(ir.IntType(1), LANE_COUNT)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_WIDTH = INT64_LANES(52)

intrinsic: Any = extending.intrinsic
"""numba's decorator, without the annotations that would make mypy expect the argument `typing_context`.

The decorated function receives the types of its arguments, and returns a signature and a code generator.
"""


class _VectorType(types.Type):
    def unify(self, context: Any, other: Any) -> Any:
        """Let a variable hold both scalars and vectors, so that a sum of vectors can start from 0.0."""
        return self if isinstance(other, types.Number) else None


class _MaskType(types.Type):
    pass


SIMD_VECTOR = _VectorType("SimdVector")
SIMD_MASK = _MaskType("SimdMask")
register_model(_VectorType)(partial(models.PrimitiveModel, be_type=FLOAT64_LANES))
register_model(_MaskType)(partial(models.PrimitiveModel, be_type=_BIT_LANES))


def emit_broadcast(builder: Any, value: Any) -> Any:
    """Return the LLVM vector that has the scalar `value` in every lane."""
    undefined = ir.Constant(ir.VectorType(value.type, LANE_COUNT), ir.Undefined)
    first_lane = builder.insert_element(undefined, value, INT32(0))
    return builder.shuffle_vector(first_lane, undefined, INT32_LANES(None))


def emit_llvm_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Return the result of the LLVM intrinsic `name` for `arguments`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def cast_values(context: Any, builder: Any, source_types: Any, values: Any, target_type: Any) -> list[Any]:
    """Return the LLVM `values`, which have numba's `source_types`, each cast to `target_type`."""
    return [context.cast(builder, *pair, target_type) for pair in zip(values, source_types, strict=True)]


@lower_cast(types.Number, _VectorType)
def _cast_number_to_vector(context: Any, builder: Any, source_type: Any, _: Any, value: Any) -> Any:
    return emit_broadcast(builder, context.cast(builder, value, source_type, types.float64))


def _create_codegen(emit: _Emitter, operand_type: Any = SIMD_VECTOR) -> Callable[..., Any]:
    """Return a code generator that casts every argument to `operand_type`, and then calls `emit`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *cast_values(context, builder, signature.args, values, operand_type))

    return codegen


def _overload_binary(function: Any, simd_type: Any, return_type: Any, emit: _Emitter) -> None:
    """Overload `function` for two operands of `simd_type`, of which a vector may be a scalar instead."""

    def infer_type(a: Any, b: Any) -> Any:
        is_supported = all(operand == simd_type or isinstance(operand, types.Number) for operand in (a, b))
        return return_type if is_supported and simd_type in (a, b) else None

    type_callable(function)(lambda context: infer_type)
    for pair in [(simd_type, simd_type), (simd_type, types.Number), (types.Number, simd_type)]:
        lower_builtin(function, *pair)(_create_codegen(emit, simd_type))


def _overload_unary(function: Any, simd_type: Any, emit: _Emitter) -> None:
    """Overload `function` to take and return a value of `simd_type`."""
    type_callable(function)(lambda context: lambda a: simd_type if a == simd_type else None)
    lower_builtin(function, simd_type)(_create_codegen(emit, simd_type))


def _emit_comparison(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered(symbol, a, b)


def _emit_extremum(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    """Return `b` where `b symbol a` holds. As in Python's `max`, ties and NaN return `a`."""
    return builder.select(builder.fcmp_ordered(symbol, b, a), b, a)


def _emit_math_call(name: str, builder: Any, x: Any) -> Any:
    return emit_llvm_call(builder, f"llvm.{name}.v{LANE_COUNT}f64", FLOAT64_LANES, x)


def _emit_reduction(emit: _Emitter, builder: Any, vector: Any) -> Any:
    """Combine the halves of `vector` by `emit` until a scalar is left, in the same order on every CPU."""
    half = LANE_COUNT // 2
    while half:
        permutation = INT32_LANES([lane ^ half for lane in range(LANE_COUNT)])
        vector = emit(builder, vector, builder.shuffle_vector(vector, vector, permutation))
        half //= 2
    return builder.extract_element(vector, INT32(0))


def _emit_exponent(builder: Any, x: Any) -> Any:
    """Return the result of `get_exponent` as 64-bit integers."""
    difference = builder.sub(builder.bitcast(x, INT64_LANES), INT64_LANES(_SQRT_HALF_BITS))
    return builder.ashr(difference, _MANTISSA_WIDTH)


for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _overload_binary(_function, SIMD_VECTOR, SIMD_VECTOR, getattr(ir.IRBuilder, _opcode))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _overload_binary(getattr(operator, _name), SIMD_VECTOR, SIMD_MASK, partial(_emit_comparison, _symbol))
for _name, _opcode in {"and_": "and_", "iand": "and_", "or_": "or_", "ior": "or_"}.items():
    _overload_binary(getattr(operator, _name), SIMD_MASK, SIMD_MASK, getattr(ir.IRBuilder, _opcode))
_overload_unary(operator.neg, SIMD_VECTOR, ir.IRBuilder.fneg)
_overload_unary(abs, SIMD_VECTOR, partial(_emit_math_call, "fabs"))
_overload_unary(operator.invert, SIMD_MASK, lambda builder, mask: builder.xor(mask, _BIT_LANES(1)))


@type_callable(operator.getitem)
def _infer_lane_type(context: Any) -> Any:
    return lambda x, lane: types.float64 if x == SIMD_VECTOR and isinstance(lane, types.Integer) else None


@lower_builtin(operator.getitem, SIMD_VECTOR, types.Integer)
def _get_lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_element(*values)


def _create_unary(emit: _Emitter, return_type: Any = SIMD_VECTOR) -> Any:
    """Return an intrinsic that applies `emit` to one vector, or to one scalar after broadcasting it."""
    return intrinsic(lambda typing_context, x: (return_type(x), _create_codegen(emit)))


def _create_binary(emit: _Emitter) -> Any:
    """Return an intrinsic that applies `emit` to two vectors. It broadcasts scalars."""
    return intrinsic(lambda typing_context, a, b: (SIMD_VECTOR(a, b), _create_codegen(emit)))


broadcast = _create_unary(lambda builder, x: x)
"""`broadcast(x)` returns the vector that has the scalar `x` in every lane."""
arange_lanes = _create_unary(lambda builder, x: builder.fadd(x, FLOAT64_LANES(list(range(LANE_COUNT)))))
"""`arange_lanes(x)` returns the vector x, x + 1, ..., x + 7."""

# These work lane by lane, like numpy's functions of the same names, except that NaN does not propagate from
# the second argument of `maximum` or `minimum`.
sqrt = _create_unary(partial(_emit_math_call, "sqrt"))
rint = _create_unary(partial(_emit_math_call, "rint"))
maximum = _create_binary(partial(_emit_extremum, ">"))
minimum = _create_binary(partial(_emit_extremum, "<"))

# These reduce a vector to a scalar.
sum_lanes = _create_unary(partial(_emit_reduction, ir.IRBuilder.fadd), types.float64)
max_lanes = _create_unary(partial(_emit_reduction, partial(_emit_extremum, ">")), types.float64)
min_lanes = _create_unary(partial(_emit_reduction, partial(_emit_extremum, "<")), types.float64)


@intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `mask` is true, and `if_false` in the others."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = cast_values(context, builder, signature.args[1:], values[1:], SIMD_VECTOR)
        return builder.select(values[0], *vectors)

    return SIMD_VECTOR(mask, if_true, if_false), codegen


@intrinsic
def count_lanes(typing_context: Any, mask: Any) -> Any:
    """Return the number of lanes in which `mask` is true."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(builder.zext(builder.bitcast(values[0], ir.IntType(LANE_COUNT)), INT64))

    return types.int64(mask), codegen


# The decorator supplies `builder`, so kernels call these three with one argument.
@_create_unary
def get_exponent(builder: Any, x: Any) -> Any:
    """Return k in x = f · 2ᵏ with √½ ≤ f < √2, for a positive normal `x`."""
    exponent = builder.trunc(_emit_exponent(builder, x), INT32_LANES)  # only AVX-512 converts 64-bit integers
    return builder.sitofp(exponent, FLOAT64_LANES)


@_create_unary
def get_mantissa(builder: Any, x: Any) -> Any:
    """Return f in x = f · 2ᵏ with √½ ≤ f < √2, for a positive normal `x`."""
    exponent_bits = builder.shl(_emit_exponent(builder, x), _MANTISSA_WIDTH)
    return builder.bitcast(builder.sub(builder.bitcast(x, INT64_LANES), exponent_bits), FLOAT64_LANES)


@_create_unary
def power_of_two(builder: Any, k: Any) -> Any:
    """Return 2ᵏ for an integer-valued `k` from −1022 to 1023."""
    biased = builder.fadd(k, FLOAT64_LANES(2.0**52 + 1023))  # the low bits of the sum hold k + 1023
    return builder.bitcast(builder.shl(builder.bitcast(biased, INT64_LANES), _MANTISSA_WIDTH), FLOAT64_LANES)
