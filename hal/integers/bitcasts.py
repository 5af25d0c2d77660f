"""The bits of a number, read as another type. A real number has those of the nearest IEEE float."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hal import ops
from hal.core import REAL, Notes, Value, apply_elementwise, assume, infinities, modelled, secret
from hal.integers.binary import bit_length_marks, from_bits, to_bits, weighted_sum, width_of
from hal.integers.shifts import barrel_shift

_WIDE = np.dtype(np.int64)


class FloatFormat(NamedTuple):
    dtype: np.dtype
    mantissa_bits: int

    @property
    def unsigned(self) -> np.dtype:
        return np.dtype(f"u{self.dtype.itemsize}")

    @property
    def bias(self) -> int:
        return (1 << (width_of(self.dtype) - self.mantissa_bits - 2)) - 1

    def pattern(self, number: np.ndarray | float) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(number).astype(self.dtype).view(self.unsigned)


def regroup(x: Value, dtype: np.dtype) -> Value:
    """Integers cut into a last axis of narrower ones, or joined along it; least significant first."""
    shape = (*x.shape, -1) if dtype.itemsize < x.dtype.itemsize else x.shape[:-1]

    def reference(component: np.ndarray) -> np.ndarray:
        return (
            component.astype(np.int64)
            .astype(x.dtype, order="C")[..., None]
            .reshape(-1)
            .view(dtype)
            .reshape(shape)
        )

    @modelled(reference)
    def operation(x: Value) -> Value:
        bits = ops.moveaxis(to_bits(x, width_of(x.dtype)), 0, -1)
        return from_bits(
            ops.moveaxis(ops.reshape(bits, (*shape, width_of(dtype))), -1, 0), dtype, dtype.kind == "i"
        )

    return operation(x)


def real_to_pattern(x: Value, form: FloatFormat) -> Value:
    """An unsigned integer. Fixed point has no negative zero."""

    def operation(x: Value) -> Value:
        pattern = _magnitude_pattern(ops.absolute(infinities.finite(x)), form)
        for sentinel, mark in infinities.marks(x).items():
            pattern = ops.select(mark, form.pattern(abs(sentinel)), pattern)
        top = form.unsigned.type(1 << (width_of(form.dtype) - 1))
        return replace(pattern + ops.cast(x < 0, form.unsigned) * top, notes=Notes(top_bit=x < 0))

    return apply_elementwise(operation, lambda array: form.pattern(array + 0.0), [x])


def _magnitude_pattern(x: Value, form: FloatFormat) -> Value:
    width, places = max(x.bounds[1].bit_length(), form.mantissa_bits + 1), form.mantissa_bits
    whole = ops.encoded(x, _WIDE)
    marks = bit_length_marks(ops.bits(whole, width=width))
    shortest = x.scale + 2 - form.bias  # shorter numbers are subnormal
    lengths = [max(length, shortest) for length in range(width + 1)]
    mantissa = whole * weighted_sum(marks, [1 << max(width - length, 0) for length in lengths], _WIDE)
    dropped = width - places - 1
    if dropped:
        half = weighted_sum(marks, [1 << (dropped - 1)] * len(lengths), _WIDE)
        mantissa = ops.field(mantissa + half, dropped, width + 1)
    # The mantissa's leading one, and any carry from rounding it, add to the exponent.
    exponents = [0, *((length - shortest) << places for length in lengths[1:])]
    pattern = mantissa + weighted_sum(marks, exponents, _WIDE)
    pattern = assume(pattern, 0, max(exponents) + (2 << places))
    return ops.cast(ops.minimum(pattern, int(form.pattern(np.inf))), form.unsigned)


def pattern_to_real(pattern: Value, form: FloatFormat) -> Value:
    def operation(pattern: Value) -> Value:
        context, places = pattern.context, form.mantissa_bits
        scale, width = context.fraction_bits, context.ring.bits - 2
        bits = to_bits(pattern, width_of(form.dtype))
        is_normal = ops.any(bits[places:-1], [0])
        exponent = from_bits(bits[places:-1], _WIDE, signed=False) + ~is_normal
        # The mantissa starts at the top of the range, and moves down to where its exponent puts it.
        mantissa = ops.concatenate([bits[:places], is_normal[None]])
        mantissa = ops.pad(mantissa, False, [(width - places - 1, 0, 0), *[(0, 0, 0)] * pattern.ndim])
        drop, steps = width - 1 - scale + form.bias - exponent, width.bit_length()
        shifted = barrel_shift(mantissa, to_bits(drop, steps), 1) & (drop < 1 << steps)
        magnitude = weighted_sum(shifted, [1 << position for position in range(width)], _WIDE)
        return secret(context, ops.select(bits[-1], -magnitude, magnitude).data, REAL, scale)

    return apply_elementwise(operation, lambda array: array.view(form.dtype).astype(REAL), [pattern])
