"""What infinite terms come to, in a product whose operands were floats and so have known signs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from hal import ops
from hal.core import BOOL, REAL, Format, Value, secret
from hal.floats.blocks.form import Block, kept
from hal.floats.fields import secret_of

_DIGIT_BITS = 30

_Numbers = TypeVar("_Numbers", Value, np.ndarray)


def is_infinite(array: np.ndarray, form: Format) -> np.ndarray:
    """A public array has a wider dtype than its format."""
    return np.isinf(array) if array.dtype != REAL else np.abs(array) >= 2.0 ** (form.highest + 1)


def along(x: Block, axis: int) -> tuple[Value, Value]:
    """Whether each line has a NaN, and whether an infinity. It keeps the axis."""
    shape = kept(x.shape, [axis])

    def anywhere(flag: Value, test: Callable[[np.ndarray], np.ndarray]) -> Value:
        if not x.numbers:
            return ops.reshape(ops.any(flag, [axis]), shape)
        lines = x.numbers.mapped(x.wide, lambda array: test(array).any(axis, keepdims=True), shape)
        return lines.flag(x.wide, np.asarray)

    form = x.format
    return anywhere(x.flags.nan, np.isnan), anywhere(x.flags.infinite, lambda array: is_infinite(array, form))


def _count(x: Block, axis: int) -> Value:
    """The infinities in each line. It keeps the axis."""
    context, form = x.narrow, x.format
    shape = kept(x.shape, [axis])
    if not x.numbers:
        ones = secret_of(ops.cast(x.flags.infinite.within(context), REAL), 0)
        return ops.reshape(ops.sum(ones, [axis]), shape)
    counts = x.numbers.mapped(context, lambda array: is_infinite(array, form).sum(axis, keepdims=True), shape)
    data = counts.shared(context, context.ring, context.ring.from_integers)
    return Value(context, data, REAL, 0, (0, x.shape[axis]))


def sign_words(signs: _Numbers, of_infinities: _Numbers) -> _Numbers:
    """In a product of two such words, the second digit is the sign of an infinite term."""
    return signs + of_infinities * 2.0**_DIGIT_BITS


def of_product(a: Block, b: Block, contract: Callable[[Value, Value], Value]) -> Sequence[Value]:
    """Where some infinite term is not negative, and where one is not positive. Nothing, if unknown."""
    inner, context = a.shape[2], a.narrow
    if not (a.signs and b.signs) or inner >> _DIGIT_BITS - 3:
        return ()
    protocol, words = context.protocol, contract(a.signs(), b.signs())
    count = secret_of((a.once(_count, 2) + b.once(_count, 1)) * 2.0**_DIGIT_BITS, 0)
    count, edge = ops.broadcast_to(count, words.shape), [context.ring.constant(1 << _DIGIT_BITS - 1)]
    width = _DIGIT_BITS + inner.bit_length() + 4
    return [
        ~secret(context, protocol.signs(step(count.data, words.data), edge, width, _DIGIT_BITS - 2), BOOL)[0]
        for step in (protocol.add, protocol.subtract)
    ]
