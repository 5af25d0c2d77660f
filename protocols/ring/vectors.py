"""Vectors of four uint64 lanes, for the few loops that LLVM does not vectorise well unaided.

The operators + * & ^ << >> work lane by lane. All of it is generic LLVM IR, so LLVM picks the
instructions for whichever processor it runs on.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from protocols.ring.scalars import WORD, address

LANES = 4
_WORDS = ir.VectorType(WORD, LANES)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("ring_vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WORDS)


def _define_operator(symbol: Callable[..., Any], instruction: Callable[..., ir.Value]) -> None:
    type_callable(symbol)(lambda context: lambda x, y: _VECTOR if x == y == _VECTOR else None)
    lower_builtin(symbol, _VectorType, _VectorType)(
        lambda context, builder, signature, arguments: instruction(builder, *arguments)
    )


_define_operator(operator.add, ir.IRBuilder.add)
_define_operator(operator.mul, ir.IRBuilder.mul)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.xor, ir.IRBuilder.xor)
_define_operator(operator.lshift, ir.IRBuilder.shl)
_define_operator(operator.rshift, ir.IRBuilder.lshr)


def _shuffle(builder: ir.IRBuilder, vector: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(order))(order))


@intrinsic
def splat(_: Any, word: Any) -> Any:
    """A vector with `word` in every lane."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return _shuffle(builder, builder.insert_element(_WORDS(None), arguments[0], WORD(0)), [0] * LANES)

    return _VECTOR(types.uint64), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The four words in memory from `index` items past the array's first. Bounds are not checked."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.load(address(context, builder, signature, arguments, _WORDS), align=8)

    return _VECTOR(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The inverse of `load`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], address(context, builder, signature, arguments, _WORDS), align=8)

    return types.void(array, types.intp, _VECTOR), generate
