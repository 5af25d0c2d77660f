"""Comparing and selecting. A comparison looks at no more bits than its operands' bounds need."""

import functools
from typing import Any

import numpy as np

from hal.core import BOOL, REAL, Value, check, overloadable, public, secret, uniform
from hal.core.encoding import (
    aligned,
    either,
    full,
    is_whole,
    map_public,
    natural_scale,
    ring_constant,
    to_secret,
)
from hal.core.infinities import marked_like
from hal.ops.elementwise import elementwise
from hal.ops.promotion import as_number, promote, wrap
from hal.ops.shapes import broadcast, rearrange
from protocols.interface import Secret
from protocols.runtime import compact


@check.by_component
def selection_model(where: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return check.with_faults(np.where(where, a, b), where)


def signed_width(low: int, high: int) -> int:
    """The bits that hold every integer from low to high in two's complement."""
    return max(~low if low < 0 else low, high, 0).bit_length() + 1


def _threshold(x: Value, constant: Value, side: int) -> Value:
    """A constant to the left (-1) or right (1) of <, encoded so that the strict order survives.

    One too small to encode becomes the next number up or down. Against NaN, nothing is less. Beside a finite
    x, the edge of the range serves for all beyond it, and keeps the difference narrow.
    """
    context, settings = x.context, x.context.settings
    scale = max(x.scale, context.fraction_bits)
    if is_whole(constant) or not constant.is_constant:
        return constant
    edge = (
        7 << (settings.ring_bits - 4)
        if x.sentinels
        else settings.limit(scale) + 2 ** (settings.ring_bits - 50)
    ) / 2**scale
    values = side * compact(constant.data)
    values = settings.saturated(np.where(values > 0, np.maximum(values, 2.0**-scale), values), scale)
    values = side * np.where(np.isnan(values), -edge, np.clip(values, -edge, edge))
    low, high = (round(end * 2**scale) for end in (values.min(), values.max()))
    data = context.protocol.constant(
        context.ring, np.broadcast_to(context.ring.encode(values, scale), x.shape)
    )
    return Value(context, data, REAL, scale, (low, high))


@elementwise(np.less, numeric=False)
@overloadable
def less(x: Value, y: Value) -> Value:
    if x.dtype == BOOL:
        return ~x & y
    if not x.size:
        return full(x.context, x.shape, False, BOOL)
    if x.is_constant and compact(x.data).size == 1:  # a ReLU and its derivative ask the same
        return y.once(_exceeds, compact(x.data).item(), y.dtype, y.scale, y.bounds)
    return _less(x, y)


def _exceeds(y: Value, number: Any, *_kind: Any) -> Value:
    return _less(full(y.context, y.shape, number, y.dtype), y)


def _less(x: Value, y: Value) -> Value:
    context, protocol = x.context, x.context.protocol
    if x.is_secret != y.is_secret:
        x, y = (x, _threshold(x, y, 1)) if x.is_secret else (_threshold(y, x, -1), y)
    x, y = aligned([wrap(x), wrap(y)])
    low, high = x.bounds[0] - y.bounds[1], x.bounds[1] - y.bounds[0]
    if high < 0 or low >= 0:
        return full(context, x.shape, high < 0, BOOL)
    if signed_width(low, high) > context.ring.bits:
        origin = ring_constant(context, min(x.bounds[0], y.bounds[0]), x.shape)
        bit = protocol.less_unsigned(protocol.subtract(x.data, origin), protocol.subtract(y.data, origin))
        return secret(context, bit, BOOL)
    difference, width = protocol.subtract(x.data, y.data), signed_width(low, high)
    return secret(context, protocol.signs(difference, [context.ring.zeros(())], width), BOOL)[0]


@elementwise(np.equal, numeric=False)
@overloadable
def equal(x: Value, y: Value) -> Value:
    context = x.context
    if x.dtype == BOOL:
        return ~(x ^ y)
    if not x.size:
        return full(context, x.shape, False, BOOL)
    for value, constant in ((x, y), (y, x)):
        if constant.is_constant and constant.dtype == REAL and not _is_ordinary(constant):
            return (value <= constant) & (value >= constant) & ~np.isnan(constant.data)
    x, y = aligned([x, y])
    low, high = x.bounds[0] - y.bounds[1], x.bounds[1] - y.bounds[0]
    modulus_bits = 8 * x.dtype.itemsize if x.is_integer else context.ring.bits
    width = max(-low, high).bit_length()
    if width <= modulus_bits and (low == high == 0 or not low <= 0 <= high):
        return full(context, x.shape, low == 0, BOOL)
    difference = context.protocol.subtract(x.data, y.data)
    return secret(context, context.protocol.is_zero(difference, min(width, modulus_bits)), BOOL)


def _is_ordinary(constant: Value) -> bool:
    """Whether every element is zero, or encodes as a number that is not."""
    magnitudes = np.abs(compact(constant.data))
    return bool(np.all((magnitudes == 0) | (magnitudes >= 2.0**-constant.context.fraction_bits)))


@overloadable
def select(predicate: Any, on_true: Any, on_false: Any) -> Value:
    """Nothing of the branch not taken reaches the result, not even an overflow."""
    context = next(each.context for each in (predicate, on_true, on_false) if isinstance(each, Value))
    predicate = predicate if isinstance(predicate, Value) else public(context, predicate)
    _, on_true, on_false = promote([public(context, False), on_true, on_false])
    if on_true.identity == on_false.identity:
        return broadcast(predicate, on_true)[1]
    predicate, on_true, on_false = broadcast(predicate, on_true, on_false)
    if uniform(predicate) is not None:
        return on_true if uniform(predicate) else on_false
    if not predicate.is_secret:
        if on_true.is_secret or on_false.is_secret:
            return rearrange(
                lambda a, b, where: np.where(where, a, b), on_true, on_false, publics=[predicate]
            )
        chosen = map_public(context, np.where, predicate.shape, predicate.data, on_true.data, on_false.data)
        return public(context, chosen, on_true.dtype)

    branches = aligned([on_true, on_false])
    protocol, (a, b) = context.protocol, (branch.data for branch in branches)
    bit: Secret = predicate.data if on_true.dtype == BOOL else protocol.convert(predicate.data)
    result = either(protocol.add(b, protocol.multiply(bit, protocol.subtract(a, b))), branches)
    choose = functools.partial(select, check.unobserved(predicate))
    result = marked_like(result, [on_true, on_false], choose)

    return check.observe(result, selection_model, [predicate, *branches], "a secret condition selects NaN")


def _extreme(x: Value, y: Value, choose: Any) -> Value:
    """`choose` is max or min. It narrows the bounds too, and so can rule out an infinity."""
    if x.dtype == BOOL:
        return x | y if choose is max else x & y
    for value, other in ((x, y), (y, x)):
        if other.is_constant and np.all(compact(other.data) == -choose(-np.inf, np.inf)):
            return value
    x, y = wrap(x), wrap(y)
    if y.is_constant and not np.isnan(compact(y.data)).any():
        x, y = y, x
    result = select(x < y, *((y, x) if choose is max else (x, y)))
    if not result.is_secret:
        return result
    result = to_secret(result, max(natural_scale(x), natural_scale(y)))
    x, y = to_secret(x, result.scale), to_secret(y, result.scale)
    low, high = map(choose, x.bounds, y.bounds)
    sentinels = [
        sentinel
        for sentinel in result.sentinels
        if low <= x.context.settings.encoded_sentinel(sentinel, result.scale) <= high
    ]
    return secret(x.context, result.data, x.dtype, result.scale, (low, high), sentinels)


@elementwise(np.maximum, numeric=False)
@overloadable
def maximum(x: Value, y: Value) -> Value:
    return _extreme(x, y, max)


@elementwise(np.minimum, numeric=False)
@overloadable
def minimum(x: Value, y: Value) -> Value:
    return _extreme(x, y, min)


@elementwise(np.abs)
@overloadable
def absolute(x: Value) -> Value:
    x = wrap(x)
    result, largest = select(x < 0, -x, x), max(map(abs, x.bounds))
    return secret(x.context, result.data, x.dtype, x.scale, (0, largest), map(abs, x.sentinels))


@elementwise(np.sign)
@overloadable
def sign(x: Value) -> Value:
    return as_number(x > 0, x.dtype) - as_number(x < 0, x.dtype)
