"""A numba type for 16 float32 lanes, its operations, and the decorators that compile kernels with it.

Kernels work on `Rows`: [row, channel, lane] arrays in which each lane is a window. A tile is 16 windows, and a row
is one time step of one tile: row = step · tiles + tile. So a kernel reads as if it were written for one window, and
no loop depends on the compiler's vectoriser. LLVM splits the type into whatever registers the processor has.

Kernels call an `@intrinsic` without its first parameter, which is numba's typing context.
"""

import inspect
import operator
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from raypipe.models.compiled import Function, compile_cached

LANES = 16

# The types of a kernel's arguments. Each carries the numba type that `kernel` compiles for.
Rows = Annotated[np.ndarray, types.float32[:, :, :]]  # [row, channel, lane]; only the stride of the rows may vary
Indices = Annotated[np.ndarray, types.int64[:, :]]
Matrix = Annotated[np.ndarray, types.float32[:, :]]
Floats = Annotated[np.ndarray, types.float32[::1]]

Vector = Any  # one float32 for each lane; it exists only inside compiled code

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGER_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_SCALAR_TYPES = {int: types.int64, float: types.float32, bool: types.boolean}
_SOURCE_CHECKSUM = zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function at once, for the types in its annotations. It must not use `:=`, on which numba fails."""
    hints = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    # This names the cache entry, so that a change in any file here makes a new one. numba checks only the kernel's own.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM}"
    signature = tuple(_SCALAR_TYPES.get(hint) or get_args(hint)[1] for hint in hints)
    return compile_cached(function, signature, **_OPTIONS)


# The decorator for a function that only kernels call.
inlined = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


class _VectorType(types.Type):
    """numba's type for a `Vector`."""


_vector = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells numba to hold a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    """Emit the LLVM code that copies a scalar to all lanes."""
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    in_first_lane = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(in_first_lane, empty, _INTEGER_VECTOR(None))  # a mask of zeros picks the first lane


def _emit_as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """Emit the LLVM code that turns a number into a vector. A vector stays as it is."""
    if numba_type == _vector:
        return value
    return _emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32))


def _vector_operation(build: Callable[..., Any], result: Any = _vector) -> Callable[..., Any]:
    """Make the body of an intrinsic whose arguments are vectors, or numbers that stand for one.

    `build` gets LLVM's builder and the arguments as vectors, and emits the operation.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        typed_values = zip(values, signature.args, strict=True)
        vectors = [_emit_as_vector(context, builder, value, numba_type) for value, numba_type in typed_values]
        return build(builder, *vectors)

    return lambda *numba_types: (result(*numba_types), generate)


def _define_operator(instruction: str, *operators: Callable[..., Any]) -> None:
    """Make Python's operators run this LLVM instruction if either operand is a vector."""
    typed = _vector_operation(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    operation = intrinsic(lambda _, a, b: typed(a, b))
    for python_operator in operators:
        # The outer function gets the operands' types, and returns the implementation for them, or None.
        overload(python_operator, jit_options={"forceinline": True})(
            lambda a, b: (lambda a, b: operation(a, b)) if _vector in (a, b) else None
        )


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """Make a vector with this number in every lane."""
    return _vector_operation(lambda _, vector: vector)(number)


@intrinsic
def if_below(_: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """Choose in each lane: `then` where value < limit, and `otherwise` elsewhere, also where either is NaN."""
    typed = _vector_operation(lambda builder, a, b, *choices: builder.select(builder.fcmp_ordered("<", a, b), *choices))
    return typed(value, limit, then, otherwise)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Take the square root in each lane."""

    def build(builder: Any, vector: Any) -> Any:
        function_type = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{LANES}f32")
        return builder.call(function, [vector])

    return _vector_operation(build)(value)


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Add the lanes of a vector up to one number."""

    def build(builder: Any, vector: Any) -> Any:
        for distance in (8, 4, 2, 1):
            partners = _INTEGER_VECTOR([lane ^ distance for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _vector_operation(build, types.float32)(value)


@intrinsic
def _low_bits_as_exponent(_: Any, value: Any) -> Any:
    """Compute 2^n in each lane, where n is the whole number in the low bits of the float."""

    def build(builder: Any, vector: Any) -> Any:
        # A float32 holds its exponent plus 127, above the 23 bits of its mantissa.
        biased = builder.add(builder.bitcast(vector, _INTEGER_VECTOR), _INTEGER_VECTOR([127] * LANES))
        return builder.bitcast(builder.shl(biased, _INTEGER_VECTOR([23] * LANES)), _FLOAT_VECTOR)

    return _vector_operation(build)(value)


@intrinsic
def uniform(_: Any, seed: Any, position: Any) -> Any:
    """Draw a random number in [0, 1) for each lane.

    The numbers follow from the seed and the position alone, so that a backward pass can draw them again.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def mix_bits(bits: Any, constant: Any, *rounds: tuple[int, int]) -> Any:
            for shift, factor in rounds:
                bits = builder.mul(builder.xor(bits, builder.lshr(bits, constant(shift))), constant(factor))
            return bits

        def in_all_lanes(number: int) -> Any:
            return _INTEGER_VECTOR([number] * LANES)

        # Hash the seed and position to one key, with SplitMix64's constants. Then hash that with each lane's number.
        int64 = ir.IntType(64)
        counter = builder.add(values[0], builder.mul(values[1], int64(0x9E3779B97F4A7C15)))
        key = mix_bits(counter, int64, (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
        keys = _emit_broadcast(builder, builder.trunc(builder.lshr(key, int64(32)), ir.IntType(32)))
        keys = builder.add(keys, _INTEGER_VECTOR([lane * 0x9E3779B9 % 2**32 for lane in range(LANES)]))
        bits = builder.lshr(mix_bits(keys, in_all_lanes, (16, 0x7FEB352D), (15, 0x846CA68B)), in_all_lanes(8))
        return builder.fmul(builder.sitofp(bits, _FLOAT_VECTOR), _FLOAT_VECTOR([2.0**-24] * LANES))

    return _vector(types.int64, types.int64), generate


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the address of an element of a `Matrix`, or of a vector in `Rows`. The two indices are not checked."""
    numba_type = signature.args[0]
    array_value, row, column, *_ = values
    array = context.make_array(numba_type)(context, builder, array_value)
    strides = cgutils.unpack_tuple(builder, array.strides)
    column_stride = strides[1] if numba_type.ndim == 2 else column.type(4 * LANES)
    offset = builder.add(builder.mul(row, strides[0]), builder.mul(column, column_stride))
    address = builder.gep(builder.bitcast(array.data, ir.IntType(8).as_pointer()), [offset])
    return builder.bitcast(address, (ir.FloatType() if numba_type.ndim == 2 else _FLOAT_VECTOR).as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Read the vector at a row and channel of `Rows`, or copy an element of a `Matrix` to all lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_emit_address(context, builder, signature, values), align=4)
        return _emit_broadcast(builder, value) if array.ndim == 2 else value

    return _vector(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, rows: Any, row: Any, channel: Any, value: Any) -> Any:
    """Write a vector to this row and channel."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _emit_address(context, builder, signature, values), align=4)

    return types.void(rows, types.intp, types.intp, _vector), generate


@intrinsic
def add_to(_: Any, rows: Any, row: Any, channel: Any, value: Any) -> Any:
    """Add a vector to the one at this row and channel."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _emit_address(context, builder, signature, values)
        builder.store(builder.fadd(builder.load(address, align=4), values[3], flags=["contract"]), address, align=4)

    return types.void(rows, types.intp, types.intp, _vector), generate


@intrinsic
def zero_sums(_: Any) -> Any:
    """Make `Rows` of 4 by 4 zero vectors on the stack. If loops of a constant length index them, they are registers."""
    rows_type, side = get_args(Rows)[1], 4

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.ArrayType(_FLOAT_VECTOR, side * side), zfill=True)
        rows = context.make_array(rows_type)(context, builder)
        shape, strides = (
            [context.get_constant(types.intp, number) for number in numbers]
            for numbers in ((side, side, LANES), (side * 4 * LANES, 4 * LANES, 4))
        )
        data = builder.bitcast(memory, rows.data.type)
        context.populate_array(rows, data=data, shape=shape, strides=strides, itemsize=4, meminfo=None)
        return rows._getvalue()

    return rows_type(), generate


@inlined
def exp(x: Vector) -> Vector:
    """Compute e^x in each lane, as 2^exponent · e^remainder. NaN stays NaN.

    The result is held within e^±60, which keeps slow subnormal numbers out of later operations.
    """
    x = if_below(x, -60, -60, if_below(60, x, 60, x))
    shifted = x * 1.4426950408889634 + 12582912  # x / ln 2; adding 1.5 · 2^23 rounds it into the low bits
    exponent = shifted - 12582912
    remainder = x - exponent * 0.693359375 + exponent * 2.12194440e-4  # ln 2, in two parts
    # The Taylor series of e^remainder, up to the sixth power.
    series = 1 / 6 + remainder * (1 / 24 + remainder * (1 / 120 + remainder * (1 / 720)))
    return (1 + remainder * (1 + remainder * (0.5 + remainder * series))) * _low_bits_as_exponent(shifted)


@inlined
def sigmoid(x: Vector) -> Vector:
    """Compute the logistic function in each lane."""
    return 1 / (1 + exp(0 - x))


@inlined
def tanh(x: Vector) -> Vector:
    """Compute the hyperbolic tangent in each lane."""
    return 2 / (1 + exp(-2 * x)) - 1
