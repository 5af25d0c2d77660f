"""Wrapping arithmetic on single 64-bit and 128-bit elements, for use inside compiled loops.

Neither NumPy nor Numba has a 128-bit integer, so such an element travels as the 16 bytes of a
complex128: low limb in the real part, high limb in the imaginary part. No floating-point instruction
ever touches it. The intrinsics here hand its bits to LLVM as an i128, and take a uint64 just as well,
so that one loop serves both rings.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WORD = ir.IntType(64)
WIDE = ir.IntType(128)


def _to_integer(builder: ir.IRBuilder, element: ir.Value) -> ir.Value:
    if element.type == WORD:
        return element
    low, high = (builder.zext(builder.bitcast(builder.extract_value(element, i), WORD), WIDE) for i in (0, 1))
    return builder.or_(low, builder.shl(high, WIDE(64)))


def _to_element(builder: ir.IRBuilder, integer: ir.Value) -> ir.Value:
    if integer.type == WORD:
        return integer
    element = ir.LiteralStructType([ir.DoubleType()] * 2)(ir.Undefined)
    for index, limb in enumerate((integer, builder.lshr(integer, WIDE(64)))):
        bits = builder.bitcast(builder.trunc(limb, WORD), ir.DoubleType())
        element = builder.insert_value(element, bits, index)
    return element


def _operation(instruction: Callable[..., ir.Value]) -> Any:
    """An LLVM instruction on an element and a second operand, which is zero-extended to match."""

    @intrinsic
    def operation(_: Any, x: Any, y: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            left, right = (_to_integer(builder, argument) for argument in arguments)
            return _to_element(builder, instruction(builder, left, builder.zext(right, left.type)))

        return x(x, y), generate

    return operation


add = _operation(ir.IRBuilder.add)
subtract = _operation(ir.IRBuilder.sub)
multiply = _operation(ir.IRBuilder.mul)
bitwise_and = _operation(ir.IRBuilder.and_)
# The distance of a shift must be less than the element's width.
shift_left = _operation(ir.IRBuilder.shl)
shift_right = _operation(ir.IRBuilder.lshr)


@intrinsic
def widen(_: Any, word: Any) -> Any:
    """A 64-bit word as a 128-bit element."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return _to_element(builder, builder.zext(arguments[0], WIDE))

    return types.complex128(types.uint64), generate


def _limb(position: int) -> Any:
    @intrinsic
    def limb(_: Any, x: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            return builder.trunc(builder.lshr(_to_integer(builder, arguments[0]), WIDE(position)), WORD)

        return types.uint64(types.complex128), generate

    return limb


low = _limb(0)
high = _limb(64)


@intrinsic
def word(_: Any, x: Any) -> Any:
    """The low 64 bits of an element of either ring."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.trunc(_to_integer(builder, arguments[0]), WORD)

    return types.uint64(x), generate


@intrinsic
def add_real_product(_: Any, total: Any, x: Any, y: Any) -> Any:
    """total + x * y in float64. A loop may take such steps in any order, and so in vectors."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        flags = ["reassoc", "contract"]
        return builder.fadd(arguments[0], builder.fmul(*arguments[1:], flags=flags), flags=flags)

    return types.float64(types.float64, types.float64, types.float64), generate


@intrinsic
def zero_of(_: Any, array: Any) -> Any:
    """The zero of an array's element type."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return context.get_constant_null(array.dtype)

    return array.dtype(array), generate


def address(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any, target: ir.Type) -> ir.Value:
    """For an intrinsic that starts with (array, index): where that item is, as a pointer to `target`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), target.as_pointer())


@intrinsic
def read_bytes(_: Any, buffer: Any, offset: Any, like: Any) -> Any:
    """The element, of the same type as `like`, that starts at any byte of a buffer."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.load(address(context, builder, signature, arguments, arguments[2].type), align=1)

    return like(buffer, types.intp, like), generate


@intrinsic
def write_bytes(_: Any, buffer: Any, offset: Any, element: Any) -> Any:
    """Store an element starting at any byte of a buffer."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], address(context, builder, signature, arguments, arguments[2].type), 1)

    return types.void(buffer, types.intp, element), generate


@intrinsic
def prefer_wide_vectors(_: Any) -> Any:
    """Lets LLVM use 512 bits in the calling function, if the processor has them. It stops at 256 unasked."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite knows no such name

    return types.void(), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Hints that the item so far past the array's first will soon be read."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer, flag = address(context, builder, signature, arguments, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(hint, [pointer, flag(0), flag(3), flag(1)])  # a read of data, into the nearest cache

    return types.void(array, types.intp), generate
