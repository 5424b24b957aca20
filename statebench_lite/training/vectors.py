"""A short row of float32 numbers that compiled code keeps in vector registers.

Left to itself, the compiler does not vectorise loops as short as one head's keys. A row's size is
part of its type, and is given as `lanes`: any tuple of that length.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FAST = ("fast",)  # lets a product and a sum become one instruction


class Row(types.Type):
    """It is kept as `count` pieces that each fit a register. LLVM handles odd sizes slowly."""

    def __init__(self, size: int) -> None:
        self.piece = ir.VectorType(ir.FloatType(), math.gcd(size, 8))
        self.count = size // self.piece.count
        self.pieces = ir.ArrayType(self.piece, self.count)
        super().__init__(f"Row({size})")


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, row.pieces)


def _addresses(context: Any, builder: Any, kinds: Any, values: Any, row: Row) -> list[Any]:
    """Where each piece of `array[index]` lies. Those two are the first arguments."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = [*cgutils.unpack_tuple(builder, values[1]), context.get_constant(types.intp, 0)]
    number = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    first = builder.bitcast(number, row.piece.as_pointer())
    return [cgutils.gep(builder, first, place) for place in range(row.count)]


def _pieces(context: Any, builder: Any, value: Any, kind: Any, row: Row) -> list[Any]:
    """Of a row, or of a number that stands in every lane."""
    if kind == row:
        return cgutils.unpack_tuple(builder, value)
    number, lane = context.cast(builder, value, kind, types.float32), ir.IntType(32)
    first = builder.insert_element(row.piece(None), number, lane(0))
    everywhere = ir.VectorType(lane, row.piece.count)(None)
    return [builder.shuffle_vector(first, first, everywhere)] * row.count


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    """A row of zeros."""
    row = Row(len(lanes))
    return row(lanes), lambda *_: row.pieces(None)


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array[index]`, where a tuple of indices picks one row of a contiguous array."""
    row = Row(len(lanes))

    def write_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, signature.args, values, row)
        return cgutils.pack_array(builder, [builder.load(at, align=4) for at in addresses])

    return row(array, types.UniTuple(types.intp, len(index)), lanes), write_code


@intrinsic
def save(_: Any, array: Any, index: Any, row: Any) -> Any:
    """`array[index] = row`."""

    def write_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = _addresses(context, builder, signature.args, values, row)
        for piece, at in zip(cgutils.unpack_tuple(builder, values[2]), addresses, strict=True):
            builder.store(piece, at, align=4)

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
