"""Memory access for kernels: SIMD loads and stores, scratch arrays and matrices, and views.

`load` and `store` access the eight columns from `start` on, or as many as the array has. As in `simd`,
everything here can be used inside kernels only. Bounds are checked only under NUMBA_BOUNDSCHECK.

`view`, `view_record` and `borrow` hold no reference, and numba frees an array after its last use by name.
They are therefore safe only on:

- an argument of a kernel that is not `inlined`, since the caller holds a reference;
- an array that is used by name after the view's last use;
- a scratch array of fewer than 1,024 elements, which is on the stack until the kernel returns.
"""

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, make_attribute_wrapper, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from gmtrack._jit import simd
from gmtrack._jit.simd import FLOAT64_LANES, INT32, INT64, INT64_LANES, LANE_COUNT, SIMD_VECTOR, intrinsic

type SimdMatrix = Any
"""A matrix of `SimdVector` entries, with attributes `rows` and `columns`. `a[k]` is a row-major index."""

_VECTOR_BYTES = 8 * LANE_COUNT
_MAX_STACK_VECTORS = 128  # more would save larger states an allocation, and cost every kernel stack space


class _MatrixType(types.Type):
    pass


_MATRIX = _MatrixType("SimdMatrix")
_MATRIX_FIELDS = [
    ("meminfo", types.MemInfoPointer(types.voidptr)),
    ("data", types.CPointer(SIMD_VECTOR)),
    ("rows", types.int64),
    ("columns", types.int64),
]
register_model(_MatrixType)(functools.partial(models.StructModel, members=_MATRIX_FIELDS))
make_attribute_wrapper(_MatrixType, "rows", "rows")
make_attribute_wrapper(_MatrixType, "columns", "columns")


def _unpack_integers(context: Any, builder: Any, value_type: Any, value: Any) -> list[Any]:
    """Return an index or a shape `value`, which is an integer or a tuple, as a list of 64-bit integers."""
    if isinstance(value_type, types.BaseTuple):
        elements = cgutils.unpack_tuple(builder, value)
        return simd.cast_values(context, builder, value_type, elements, types.int64)
    return [context.cast(builder, value, value_type, types.int64)]


def _count_axes(index_type: Any) -> int:
    return len(index_type) if isinstance(index_type, types.BaseTuple) else 1


def _emit_pointer(context: Any, builder: Any, data: Any, indices: list[Any], shape: list[Any]) -> Any:
    """Return the pointer to the element at `indices` in the row-major `data` of this `shape`."""
    # Loops over coordinates have few iterations. Unrolling them slows both compilation and execution.
    builder.function.attributes.add("optsize")
    if context.enable_boundscheck:
        for axis, (index, length) in enumerate(zip(indices, shape, strict=True)):
            cgutils.do_boundscheck(context, builder, index, length, axis)
    offset = indices[0]
    for index, length in zip(indices[1:], shape[1:], strict=True):
        offset = builder.add(builder.mul(offset, length), index)
    return builder.gep(data, [offset])


def _check_vector_access(array: Any, index: Any) -> None:
    """Raise a TypeError unless `load` and `store` support the numba types `array` and `index`."""
    if array.layout != "C" or array.dtype not in (types.float64, types.int64):
        raise TypeError(f"array must be C-ordered, and of float64 or int64, got {array}")
    if array.ndim != _count_axes(index):
        raise TypeError(f"index must have an entry for each axis of {array}, got {index}")


def _emit_masked_access(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """Return the LLVM vector type, the pointer and the mask of in-bounds lanes, for `(array, index, ...)`."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    shape = cgutils.unpack_tuple(builder, array.shape)
    indices = _unpack_integers(context, builder, index_type, values[1])
    pointer = _emit_pointer(context, builder, array.data, indices, shape)
    remaining = simd.emit_broadcast(builder, builder.sub(shape[-1], indices[-1]))
    mask = builder.icmp_signed("<", INT64_LANES(list(range(LANE_COUNT))), remaining)
    vector_type = INT64_LANES if array_type.dtype == types.int64 else FLOAT64_LANES
    return vector_type, builder.bitcast(pointer, vector_type.as_pointer()), mask


def _emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the vector of `load` or `load_or`, converted to float64."""
    vector_type, pointer, mask = _emit_masked_access(context, builder, signature, values)
    name = f"llvm.masked.load.v{LANE_COUNT}{vector_type.element.intrinsic_name}.p0"
    vector = simd.emit_llvm_call(builder, name, vector_type, pointer, INT32(8), mask, vector_type(None))
    if vector_type is INT64_LANES:
        vector = builder.sitofp(vector, FLOAT64_LANES)
    if len(values) == 2:
        return vector
    return builder.select(mask, vector, context.cast(builder, values[2], signature.args[2], SIMD_VECTOR))


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """Return the vector of `array` at `index`: `start` or (row, ..., start). Lanes past the end are zero."""
    _check_vector_access(array, index)
    return SIMD_VECTOR(array, index), _emit_load


@intrinsic
def load_or(typing_context: Any, array: Any, index: Any, fill: Any) -> Any:
    """Return `load(array, index)`, with `fill` in the lanes past the end."""
    _check_vector_access(array, index)
    return SIMD_VECTOR(array, index, fill), _emit_load


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array` at `index`, except for the lanes past the end."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type, pointer, mask = _emit_masked_access(context, builder, signature, values)
        value = context.cast(builder, values[2], vector, SIMD_VECTOR)
        if vector_type is INT64_LANES:
            value = builder.fptosi(value, INT64_LANES)
        name = f"llvm.masked.store.v{LANE_COUNT}{vector_type.element.intrinsic_name}.p0"
        simd.emit_llvm_call(builder, name, ir.VoidType(), value, pointer, INT32(8), mask)
        return context.get_dummy_value()

    _check_vector_access(array, index)
    return types.none(array, index, vector), codegen


@intrinsic
def gather(typing_context: Any, array: Any, row: Any, columns: Any) -> Any:
    """Return `array[row, columns]` for an integer-valued vector `columns`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        shape = cgutils.unpack_tuple(builder, source.shape)
        column_indices = builder.fptosi(values[2], INT64_LANES)
        row_index = context.cast(builder, values[1], row, types.int64)
        row_data = _emit_pointer(context, builder, source.data, [row_index, INT64(0)], shape)
        vector = FLOAT64_LANES(ir.Undefined)
        for lane in range(LANE_COUNT):
            column = builder.extract_element(column_indices, INT32(lane))
            pointer = _emit_pointer(context, builder, row_data, [column], shape[1:])
            vector = builder.insert_element(vector, builder.load(pointer), INT32(lane))
        return vector

    return SIMD_VECTOR(array, row, columns), codegen


def _emit_allocation(context: Any, builder: Any, vector_count: Any) -> tuple[Any, Any]:
    """Allocate `vector_count` aligned vectors. Return their meminfo (null on the stack) and a pointer."""
    with builder.goto_entry_block():
        stack_data = builder.alloca(FLOAT64_LANES, _MAX_STACK_VECTORS)
    meminfo_slot = cgutils.alloca_once_value(builder, cgutils.voidptr_t(None))
    data_slot = cgutils.alloca_once_value(builder, stack_data)
    with builder.if_then(builder.icmp_signed(">", vector_count, INT64(_MAX_STACK_VECTORS)), likely=False):
        byte_count = builder.mul(vector_count, INT64(_VECTOR_BYTES))
        meminfo = context.nrt.meminfo_alloc_aligned(builder, byte_count, _VECTOR_BYTES)
        builder.store(meminfo, meminfo_slot)
        builder.store(builder.bitcast(context.nrt.meminfo_data(builder, meminfo), stack_data.type), data_slot)
    return builder.load(meminfo_slot), builder.load(data_slot)


def _emit_array(context: Any, builder: Any, array_type: Any, shape: Any, data: Any, meminfo: Any) -> Any:
    """Return a C-ordered array of 8-byte elements over the pointer `data`, which `meminfo` owns."""
    strides = [INT64(8)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(array_type)(context, builder)
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, INT64(8), meminfo)
    return array._getvalue()


def _emit_scratch_array(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the array of `allocate_floats` or `allocate_ints`, whose size is padded to entire vectors."""
    shape = _unpack_integers(context, builder, signature.args[0], values[0])
    padded_size = builder.add(functools.reduce(builder.mul, shape), INT64(LANE_COUNT))
    meminfo, data = _emit_allocation(context, builder, builder.udiv(padded_size, INT64(LANE_COUNT)))
    return _emit_array(context, builder, signature.return_type, shape, data, meminfo)


@intrinsic
def allocate_floats(typing_context: Any, shape: Any) -> Any:
    """Return an uninitialized float64 array of `shape`. It may be on the stack, so never return it."""
    return types.Array(types.float64, _count_axes(shape), "C")(shape), _emit_scratch_array


@intrinsic
def allocate_ints(typing_context: Any, shape: Any) -> Any:
    """Return an uninitialized int64 array of `shape`. It may be on the stack, so never return it."""
    return types.Array(types.int64, _count_axes(shape), "C")(shape), _emit_scratch_array


@intrinsic
def allocate_matrix(typing_context: Any, rows: Any, columns: Any) -> Any:
    """Return an uninitialized `SimdMatrix` (rows, columns). It may be on the stack, so never return it."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        matrix = cgutils.create_struct_proxy(_MATRIX)(context, builder)
        matrix.rows, matrix.columns = simd.cast_values(context, builder, signature.args, values, types.int64)
        size = builder.mul(matrix.rows, matrix.columns)
        matrix.meminfo, matrix.data = _emit_allocation(context, builder, size)
        return matrix._getvalue()

    return _MATRIX(rows, columns), codegen


@intrinsic
def view(typing_context: Any, array: Any, offset: Any, shape: Any) -> Any:
    """Return a view of `array.ravel()[offset:]` with this `shape`.

    The view holds no reference, and must not outlive `array`.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.gep(data, _unpack_integers(context, builder, offset, values[1]))
        lengths = _unpack_integers(context, builder, shape, values[2])
        return _emit_array(context, builder, signature.return_type, lengths, pointer, None)

    return types.Array(array.dtype, _count_axes(shape), "C")(array, offset, shape), codegen


@intrinsic
def view_record(typing_context: Any, array: Any, offset: Any, dtype: Any) -> Any:
    """Return the record of the structured `dtype` that starts at `array.ravel()[offset]`.

    The record shares the memory of `array`, and must not outlive it. `records.pack_record` writes one.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.gep(data, _unpack_integers(context, builder, offset, values[1]))
        return builder.bitcast(pointer, context.get_value_type(dtype.dtype))

    return dtype.dtype(array, offset, dtype), codegen


@intrinsic
def borrow(typing_context: Any, array: Any) -> Any:
    """Return a view of `array` that holds no reference, and must not outlive it.

    Passing the view to another kernel saves the atomic operations of reference counting.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        borrowed = context.make_array(array)(context, builder, values[0])
        borrowed.meminfo = borrowed.meminfo.type(None)
        return borrowed._getvalue()

    return array(array), codegen


def _is_matrix_access(matrix: Any, index: Any) -> bool:
    """Return whether the numba types `matrix` and `index` are a `SimdMatrix` and one or two integers."""
    axes = index.types if isinstance(index, (types.Tuple, types.UniTuple)) else [index]
    return matrix == _MATRIX and len(axes) <= 2 and all(isinstance(axis, types.Integer) for axis in axes)


@type_callable(operator.getitem)
def _infer_getitem_type(context: Any) -> Any:
    return lambda matrix, index: SIMD_VECTOR if _is_matrix_access(matrix, index) else None


@type_callable(operator.setitem)
def _infer_setitem_type(context: Any) -> Any:
    return lambda matrix, index, value: types.none if _is_matrix_access(matrix, index) else None


def _emit_entry_pointer(context: Any, builder: Any, matrix_value: Any, indices: list[Any]) -> Any:
    """Return the pointer to a matrix's entry. `indices` are a row and a column, or one row-major index."""
    matrix = cgutils.create_struct_proxy(_MATRIX)(context, builder, matrix_value)
    shape = [matrix.rows, matrix.columns] if len(indices) == 2 else [builder.mul(matrix.rows, matrix.columns)]
    return _emit_pointer(context, builder, matrix.data, indices, shape)


@lower_builtin(operator.getitem, _MATRIX, types.Any)
def _get_entry(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    indices = _unpack_integers(context, builder, signature.args[1], values[1])
    return builder.load(_emit_entry_pointer(context, builder, values[0], indices))


@lower_builtin(operator.setitem, _MATRIX, types.Any, types.Any)
def _set_entry(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = context.cast(builder, values[2], signature.args[2], SIMD_VECTOR)
    indices = _unpack_integers(context, builder, signature.args[1], values[1])
    builder.store(vector, _emit_entry_pointer(context, builder, values[0], indices))
    return context.get_dummy_value()


@intrinsic
def transpose(typing_context: Any, matrix: Any, row: Any) -> Any:
    """Swap lanes and columns in a `row` of eight vectors: `matrix[row, k][j]` becomes `matrix[row, j][k]`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        i = context.cast(builder, values[1], row, types.int64)
        indices = [[i, INT64(k)] for k in range(LANE_COUNT)]
        pointers = [_emit_entry_pointer(context, builder, values[0], index) for index in indices]
        vectors = [builder.load(pointer) for pointer in pointers]
        half = LANE_COUNT // 2
        shuffles = [[first + k // 2 + k % 2 * LANE_COUNT for k in range(LANE_COUNT)] for first in (0, half)]
        for _ in range(half.bit_length()):  # each perfect shuffle moves one bit between the two indices
            vectors = [
                builder.shuffle_vector(vectors[k], vectors[k + half], simd.INT32_LANES(shuffle))
                for k in range(half)
                for shuffle in shuffles
            ]
        for pointer, vector in zip(pointers, vectors, strict=True):
            builder.store(vector, pointer)
        return context.get_dummy_value()

    return types.none(matrix, row), codegen
