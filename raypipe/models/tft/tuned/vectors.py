"""A numba type for 16 float32 lanes, and the decorators that compile kernels with it.

Kernels work on `Rows`: [row, channel, lane] arrays in which a lane is a window. So they read as if for one window,
and no loop depends on the compiler's vectoriser. LLVM splits the type into whatever registers the processor has.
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

from raypipe.models.compiled import compiled

LANES = 16
Vector = Any
Rows = Annotated[np.ndarray, types.float32[:, :, :]]  # only the stride of the rows may vary
Codes = Annotated[np.ndarray, types.int64[:, :]]
Matrix = Annotated[np.ndarray, types.float32[:, :]]
Floats = Annotated[np.ndarray, types.float32[::1]]

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_SCALARS = {int: types.int64, float: types.float32, bool: types.boolean}
_SOURCES = zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles it for its annotations. numba fails on `:=`."""
    hints = [each.annotation for each in inspect.signature(function).parameters.values()]
    function.__qualname__ += f"_{_SOURCES}"  # names the cache entry; numba would notice a change in one file only
    signature = types.void(*(_SCALARS.get(hint) or get_args(hint)[1] for hint in hints))
    return compiled(function, signature, **_OPTIONS)


helper = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


class _VectorType(types.Type):
    pass


_vector = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _everywhere(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, ir.IntType(32)(0)), empty, _INTEGERS(None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == _vector else _everywhere(builder, context.cast(builder, value, kind, types.float32))


def _on_vectors(build: Callable[..., Any], result: Any = _vector) -> Callable[..., Any]:
    """Types an operation whose arguments are vectors, or numbers that stand for one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(
            builder, *(_as_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        )

    return lambda *kinds: (result(*kinds), generate)


def _define_operator(instruction: str, *operators: Callable[..., Any]) -> None:
    typed = _on_vectors(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    operation = intrinsic(lambda _, a, b: typed(a, b))
    for each in operators:
        overload(each, jit_options={"forceinline": True})(
            lambda a, b: (lambda a, b: operation(a, b)) if _vector in (a, b) else None
        )


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


@intrinsic
def spread(_: Any, number: Any) -> Any:
    return _on_vectors(lambda _, vector: vector)(number)


@intrinsic
def if_below(_: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    typed = _on_vectors(lambda builder, a, b, *choices: builder.select(builder.fcmp_ordered("<", a, b), *choices))
    return typed(value, limit, then, otherwise)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), [vector])

    return _on_vectors(build)(value)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """Of the lanes."""

    def build(builder: Any, vector: Any) -> Any:
        for distance in (8, 4, 2, 1):
            partners = _INTEGERS([lane ^ distance for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _on_vectors(build, types.float32)(value)


@intrinsic
def _low_bits_as_exponent(_: Any, value: Any) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        biased = builder.add(builder.bitcast(vector, _INTEGERS), _INTEGERS([127] * LANES))
        return builder.bitcast(builder.shl(biased, _INTEGERS([23] * LANES)), _FLOATS)

    return _on_vectors(build)(value)


@intrinsic
def uniform(_: Any, seed: Any, position: Any) -> Any:
    """Numbers in [0, 1) that follow from the seed and position, so that a backward pass can draw them again."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def scrambled(bits: Any, constant: Any, *rounds: tuple[int, int]) -> Any:
            for shift, factor in rounds:
                bits = builder.mul(builder.xor(bits, builder.lshr(bits, constant(shift))), constant(factor))
            return bits

        def each_lane(number: int) -> Any:
            return _INTEGERS([number] * LANES)

        wide = ir.IntType(64)
        counter = builder.add(values[0], builder.mul(values[1], wide(0x9E3779B97F4A7C15)))
        key = scrambled(counter, wide, (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
        keys = _everywhere(builder, builder.trunc(builder.lshr(key, wide(32)), ir.IntType(32)))
        keys = builder.add(keys, _INTEGERS([lane * 0x9E3779B9 % 2**32 for lane in range(LANES)]))
        bits = builder.lshr(scrambled(keys, each_lane, (16, 0x7FEB352D), (15, 0x846CA68B)), each_lane(8))
        return builder.fmul(builder.sitofp(bits, _FLOATS), _FLOATS([2.0**-24] * LANES))

    return _vector(types.int64, types.int64), generate


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Of the element of a matrix, or the vector of some rows, at two indices. Nothing checks them."""
    kind, (given, row, column, *_) = signature.args[0], values
    array = context.make_array(kind)(context, builder, given)
    strides = cgutils.unpack_tuple(builder, array.strides)
    step = strides[1] if kind.ndim == 2 else column.type(4 * LANES)
    offset = builder.add(builder.mul(row, strides[0]), builder.mul(column, step))
    address = builder.gep(builder.bitcast(array.data, ir.IntType(8).as_pointer()), [offset])
    return builder.bitcast(address, (ir.FloatType() if kind.ndim == 2 else _FLOATS).as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """A matrix's element is spread over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_address(context, builder, signature, values), align=4)
        return _everywhere(builder, value) if array.ndim == 2 else value

    return _vector(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, rows: Any, row: Any, channel: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return types.void(rows, types.intp, types.intp, _vector), generate


@intrinsic
def add_to(_: Any, rows: Any, row: Any, channel: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        builder.store(builder.fadd(builder.load(address, align=4), values[3], flags=["contract"]), address, align=4)

    return types.void(rows, types.intp, types.intp, _vector), generate


@helper
def exp(x: Vector) -> Vector:
    """Held within e^±60, which keeps slow subnormal numbers out of what follows. NaN stays NaN."""
    x = if_below(x, -60, -60, if_below(60, x, 60, x))
    shifted = x * 1.4426950408889634 + 12582912  # adding 1.5 · 2^23 rounds to a whole number, left in the low bits
    twos = shifted - 12582912
    rest = x - twos * 0.693359375 + twos * 2.12194440e-4  # ln 2, in two parts
    series = 1 / 6 + rest * (1 / 24 + rest * (1 / 120 + rest * (1 / 720)))
    return (1 + rest * (1 + rest * (0.5 + rest * series))) * _low_bits_as_exponent(shifted)


@helper
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@helper
def tanh(x: Vector) -> Vector:
    return 2 / (1 + exp(-2 * x)) - 1
