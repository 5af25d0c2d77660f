"""NOT, AND, OR and XOR of booleans and integers, and counts of bits."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from hal import ops
from hal.core import BOOL, Value, full_bounds, modelled
from hal.integers.binary import (
    from_bits,
    significant_bits,
    to_bits,
    value_bounds,
    width_of,
    with_recipe,
    zero_from,
)
from hal.ops import logic


@ops.elementwise(np.invert, numeric=False)
def bitwise_not(x: Value) -> Value:
    if x.dtype == BOOL:
        return ~x
    return with_recipe(ops.subtract(~x.dtype.type(0), x), lambda count: ~to_bits(x, count))


def _bit_by_bit(operation: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    if x.dtype == BOOL:
        return operation(x, y)
    ranges = [value_bounds(x), value_bounds(y)]
    natural = [bounds for bounds in ranges if bounds[0] >= 0]
    if operation is operator.and_ and natural:
        count, signed = min(map(significant_bits, natural)), False
    else:
        low, high = min(ranges[0][0], ranges[1][0]), max(ranges[0][1], ranges[1][1])
        count, signed = significant_bits((low, high)), low < 0
    return from_bits(operation(to_bits(x, count), to_bits(y, count)), x.dtype, signed)


@ops.elementwise(np.bitwise_and, numeric=False)
def bitwise_and(x: Value, y: Value) -> Value:
    return _bit_by_bit(operator.and_, x, y)


@ops.elementwise(np.bitwise_or, numeric=False)
def bitwise_or(x: Value, y: Value) -> Value:
    return _bit_by_bit(operator.or_, x, y)


@ops.elementwise(np.bitwise_xor, numeric=False)
def bitwise_xor(x: Value, y: Value) -> Value:
    return _bit_by_bit(operator.xor, x, y)


_REDUCTIONS = {np.bitwise_and: logic.all, np.bitwise_or: logic.any, np.bitwise_xor: logic.parity}


def reduce_bits(operation: np.ufunc, x: Value, axes: Sequence[int]) -> Value:
    """Along axes, by NumPy's AND, OR or XOR."""
    of_booleans = _REDUCTIONS[operation]  # type: ignore[index]
    if x.dtype == BOOL:
        return of_booleans(x, axes)

    def reference(component: np.ndarray) -> np.ndarray:
        faults = 0 * component.sum(tuple(axes), component.dtype)  # zero, unless the observer has a NaN
        return operation.reduce(component.astype(np.int64).astype(x.dtype), tuple(axes)) + faults

    @modelled(reference)
    def reduce(x: Value) -> Value:
        bounds = value_bounds(x) if x.size else full_bounds(x.context.settings, x.dtype, 0)
        bits = of_booleans(to_bits(x, significant_bits(bounds)), [axis + 1 for axis in axes])
        return from_bits(bits, x.dtype, bounds[0] < 0)

    return reduce(x)


def _unpacked(x: np.ndarray) -> np.ndarray:
    """[..., position], most significant first."""
    return np.unpackbits(x[..., None].astype(x.dtype.newbyteorder(">"), order="C").view(np.uint8), axis=-1)


def _pattern(x: Value) -> Value:
    """The bits of x, but for those on top that are known to be zero."""
    bounds = value_bounds(x)
    return to_bits(x, width_of(x.dtype) if bounds[0] < 0 else significant_bits(bounds))


@ops.elementwise(lambda x: _unpacked(x).sum(-1, dtype=x.dtype))
def population_count(x: Value) -> Value:
    return ops.sum(ops.cast(_pattern(x), x.dtype), [0])


@ops.elementwise(lambda x: (_unpacked(x).cumsum(-1) == 0).sum(-1, dtype=x.dtype))
def count_leading_zeros(x: Value) -> Value:
    return width_of(x.dtype) - ops.sum(ops.cast(~zero_from(_pattern(x)), x.dtype), [0])
