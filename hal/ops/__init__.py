"""Arithmetic, comparison, shapes and control, and the operators of `Value` that stand for them."""

from hal.core.value import Value
from hal.ops.arithmetic import add, divide_by_public, multiply, negate, product, rescale, rounded, subtract
from hal.ops.blocks import block
from hal.ops.casts import bits, cast, encoded, field, sign_bit
from hal.ops.comparison import absolute, equal, less, maximum, minimum, select, sign
from hal.ops.elementwise import elementwise
from hal.ops.linear import cumsum, matmul, segment_sum, sum
from hal.ops.logic import all, any, logical_and, logical_not, logical_or, logical_xor, parity
from hal.ops.promotion import promote, wrap
from hal.ops.routine import Compiled, LocalShares, Layout, Routine, as_float, reveal
from hal.ops.shapes import index as _index
from hal.ops.shapes import (
    broadcast, broadcast_to, concatenate, flatten_to_front, moveaxis, pad, rearrange, reshape,
    spread_or_reordered, stack, take, transpose,
)  # fmt: skip

Value.__add__ = Value.__radd__ = add
Value.__sub__, Value.__rsub__, Value.__neg__ = subtract, lambda x, y: subtract(y, x), negate
Value.__mul__ = Value.__rmul__ = multiply
Value.__lt__, Value.__gt__ = less, lambda x, y: less(y, x)
Value.__le__, Value.__ge__ = lambda x, y: ~less(y, x), lambda x, y: ~less(x, y)
Value.__and__ = Value.__rand__ = logical_and
Value.__or__ = Value.__ror__ = logical_or  # type: ignore[method-assign, assignment]
Value.__xor__ = Value.__rxor__ = logical_xor
Value.__invert__ = logical_not
Value.__getitem__ = _index
