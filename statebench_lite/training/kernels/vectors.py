"""A short row of float32 numbers that compiled code keeps in vector registers.

Left to itself, the compiler does not vectorise loops as short as one head's keys. A row's size is
part of its type, and is given as `lanes`: any tuple of that length. An array of int16 is taken to
hold bfloat16, which NumPy lacks.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FAST = ("fast",)  # lets a product and a sum become one instruction
_WIDEST = 16  # LLVM splits a piece on a processor whose registers are narrower
_WORD = ir.IntType(32)

compiled: Any = njit(cache=True, fastmath=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
# Compiled apart, a helper rounds in one way when it is new, and in another from the cache.
inlined: Any = njit(inline="always")
Lanes = tuple[int, ...]


class Row(types.Type):
    """It is kept as `count` pieces that each fit a register. LLVM handles odd sizes slowly."""

    def __init__(self, size: int) -> None:
        self.piece = ir.VectorType(ir.FloatType(), math.gcd(size, _WIDEST))
        self.words = ir.VectorType(_WORD, self.piece.count)
        self.count = size // self.piece.count
        self.pieces = ir.ArrayType(self.piece, self.count)
        super().__init__(f"Row({size})")


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, row.pieces)


def _addresses(context: Any, builder: Any, kinds: Any, values: Any, row: Row) -> list[Any]:
    """Where each piece lies, from `array[index]` on. Those two are the first arguments."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = cgutils.unpack_tuple(builder, values[1])
    number = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    piece = ir.VectorType(context.get_data_type(kinds[0].dtype), row.piece.count)
    first = builder.bitcast(number, piece.as_pointer())
    return [cgutils.gep(builder, first, place) for place in range(row.count)]


def _all(kind: Any, number: float) -> Any:
    return kind([kind.element(number)] * kind.count)


def _pieces(context: Any, builder: Any, value: Any, kind: Any, row: Row) -> list[Any]:
    """Of a row, or of a number that stands in every lane."""
    if kind == row:
        return cgutils.unpack_tuple(builder, value)
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(row.piece(None), number, _WORD(0))
    return [builder.shuffle_vector(first, first, row.words(None))] * row.count


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    """A row of zeros."""
    row = Row(len(lanes))
    return row(lanes), lambda *_: row.pieces(None)


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The row that starts at `array[index]`, in a contiguous array."""
    row = Row(len(lanes))

    def write_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, signature.args, values, row)
        pieces = [builder.load(at, align=2) for at in addresses]
        if array.dtype == types.int16:
            words = (builder.shl(builder.zext(x, row.words), _all(row.words, 16)) for x in pieces)
            pieces = [builder.bitcast(x, row.piece) for x in words]
        return cgutils.pack_array(builder, pieces)

    return row(array, types.UniTuple(types.intp, len(index)), lanes), write_code


@intrinsic
def save(_: Any, array: Any, index: Any, row: Any) -> Any:
    """Writes the row from `array[index]` on."""

    def write_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = _addresses(context, builder, signature.args, values, row)
        for piece, at in zip(cgutils.unpack_tuple(builder, values[2]), addresses, strict=True):
            if array.dtype == types.int16:
                rounded = builder.add(builder.bitcast(piece, row.words), _all(row.words, 0x7FFF))
                upper = builder.lshr(rounded, _all(row.words, 16))
                piece = builder.trunc(upper, ir.VectorType(ir.IntType(16), row.piece.count))
            builder.store(piece, at, align=2)

    return types.void(array, types.UniTuple(types.intp, len(index)), row), write_code


@intrinsic
def total(_: Any, row: Any) -> Any:
    """The sum of a row."""

    def write_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        folded = reduce(partial(builder.fadd, flags=_FAST), cgutils.unpack_tuple(builder, *values))
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), row.piece])
        name = f"llvm.vector.reduce.fadd.v{row.piece.count}f32"
        add_lanes = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(add_lanes, [ir.FloatType()(0), folded], fastmath=_FAST)

    return types.float32(row), write_code


@intrinsic
def sigmoid(_: Any, row: Any) -> Any:
    """1 / (1 + exp(-x)) in each lane, with exp(-x) as a power of two times a short series."""

    def of_piece(builder: Any, x: Any) -> Any:
        number, add = partial(_all, row.piece), partial(builder.fadd, flags=("contract",))
        times = partial(builder.fmul, flags=("contract",))
        power = times(x, number(-1 / math.log(2)))
        for sign, bound in ("<", number(-60)), (">", number(60)):
            power = builder.select(builder.fcmp_ordered(sign, power, bound), bound, power)
        biased = builder.fptosi(add(power, number(127.5)), row.words)  # as a float's exponent is
        rest = builder.fsub(power, add(builder.sitofp(biased, row.piece), number(-127)))
        series = number(math.log(2) ** 6 / math.factorial(6))
        for degree in range(5, -1, -1):
            term = number(math.log(2) ** degree / math.factorial(degree))
            series = add(times(series, rest), term)
        whole = builder.bitcast(builder.shl(biased, _all(row.words, 23)), row.piece)
        return builder.fdiv(number(1), add(times(series, whole), number(1)))

    def write_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pieces = cgutils.unpack_tuple(builder, *values)
        return cgutils.pack_array(builder, [of_piece(builder, piece) for piece in pieces])

    return row(row), write_code


def _define(operations: list[Callable[..., Any]], instruction: str) -> None:
    """Gives operators their meaning between two rows, or a number and a row."""

    @intrinsic
    def apply(_: Any, left: Any, row: Any) -> Any:
        def write_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lefts = _pieces(context, builder, values[0], left, row)
            rights = cgutils.unpack_tuple(builder, values[1])
            combine = partial(getattr(builder, instruction), flags=_FAST)
            return cgutils.pack_array(builder, list(map(combine, lefts, rights)))

        return row(left, row), write_code

    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        # numba wants this signature to equal the lambda's, annotations included.
        return (lambda left, right: apply(left, right)) if isinstance(right, Row) else None

    for operation in operations:
        overload(operation)(choose)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub], "fsub")
_define([operator.mul], "fmul")
