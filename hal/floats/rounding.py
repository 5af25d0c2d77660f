"""Rounds a float to its format as IEEE 754 does, and reads and writes the bits of the result.

Whatever is discrete starts here: comparisons, whole numbers, and all that is revealed or saved.
"""

import functools
from collections.abc import Callable

import numpy as np

from hal import ops
from hal.core import BOOL, INDEX, REAL, Format, Notes, Value, assume, overload, secret
from hal.core.value import Float
from hal.fixed.limbs import rounded_to
from hal.fixed.rounding import round_half_to_even
from hal.floats.fields import is_ordinary, number_of, places, remembered, secret_of, shifted, whole_bits
from hal.ops.routine import packed, unpacked

_WORD = np.dtype(np.uint64)


def size_of(significand: Value, negative: Value) -> Value:
    size = significand if significand.bounds[0] >= 0 else ops.select(negative, -significand, significand)
    return assume(size, 0, 2 ** whole_bits(significand))


def _binades(x: Float) -> tuple[Value, list[Value]]:
    """The size of the significand; and for 2, 4 and so on, whether that rounds to as much or more."""
    form, fine = x.format, x.significand if x.exact is None else x.exact
    context, count = fine.context, whole_bits(fine)
    size = secret_of(size_of(fine, x.negative), max(fine.scale, form.places + 2))
    if not count:
        return size, []
    edges = [(1 << size.scale + j) - (1 << size.scale + j - form.places - 2) for j in range(1, count + 1)]
    width, limits = size.scale + count + 1, list(map(context.ring.constant, edges))
    signs = secret(context, context.protocol.signs(size.data, limits, width), BOOL)
    return size, [~signs[j] for j in range(count)]


def _zero_and_infinite(x: Float, reaches: Callable[[int], Value]) -> tuple[Value, Value]:
    """Once it is rounded, given whether its exponent then reaches an edge."""
    ordinary, form = is_ordinary(x), x.format
    return x.zero ^ (ordinary & ~reaches(form.lowest)), x.infinite ^ (ordinary & reaches(form.highest + 1))


@remembered
def rounded(x: Float) -> Float:
    """Each binade that the significand may lie in is tried at once, and comparisons choose among them."""
    if x.is_rounded:
        return x
    form, (size, reached) = x.format, _binades(x)
    tries = [round_half_to_even(shifted(size, form.places - j)) for j in range(len(reached))]
    tries = [shifted(secret_of(each, 0), -form.places) for each in tries]
    tries.append(number_of(1.0, size).significand)
    significand, exponent = tries[0], x.exponent
    for j, at_least in enumerate(reached):
        significand = significand + ops.select(at_least, tries[j + 1] - tries[j], 0.0)
        exponent = exponent + ops.cast(at_least, INDEX)

    def reaches(edge: int) -> Value:
        """This does not wait for the new exponent."""
        marks = [(x.exponent >= edge - j - 1) ^ (x.exponent >= edge - j) for j in range(len(reached))]
        return functools.reduce(ops.logical_xor, map(ops.logical_and, marks, reached), x.exponent >= edge)

    zero, infinite = _zero_and_infinite(x, reaches)
    return _with_specials(significand, exponent, x.negative & ~x.nan, zero, infinite, x.nan, form)


def _with_specials(
    size: Value, exponent: Value, negative: Value, zero: Value, infinite: Value, nan: Value, form: Format
) -> Float:
    special, low, high = zero ^ infinite ^ nan, form.lowest - 1, form.highest + 1
    size = ops.select(special, 0.0, ops.select(negative, -size, size))
    ones = ops.cast(infinite ^ nan, REAL) - ops.cast(infinite & negative, REAL) * 2
    exponent = ops.select(special, low, exponent) + ops.cast(infinite ^ nan, INDEX) * (high - low)
    exponent = assume(secret_of(exponent + ops.cast(nan, INDEX)), low, high + 1)
    significand = assume(secret_of(size + ones, places(size)), -2, 2)
    return Float(significand, exponent, negative, zero, infinite, nan, form, True)


@overload(packed)
def pattern_of(value: Value) -> Value:
    """Every NaN becomes the same one."""
    x = number_of(value)
    form, negative = x.format, x.negative if x.is_rounded else x.negative & ~x.nan
    size = _size_as_it_is(rounded(x)) if x.is_rounded or x.origin else _size_rounded(x)
    pattern = size + ops.cast(negative, _WORD) * np.uint64(1 << form.width - 1)
    return Value(
        value.context, pattern.data, _WORD, 0, (0, (1 << form.width) - 1), notes=Notes(top_bit=negative)
    )


def _size_bits(whole: Value, exponent: Value, form: Format) -> Value:
    """The leading one of a significand, as a whole number, adds to the exponent."""
    biased = ops.encoded(ops.cast(exponent - form.lowest, np.int64), _WORD)
    return ops.encoded(whole, _WORD) + biased * np.uint64(1 << form.places)


def _size_as_it_is(x: Float) -> Value:
    form = x.format
    whole = rounded_to(size_of(x.significand, x.negative), form.places)  # the places that go are zero
    bits = _size_bits(whole, x.exponent + ops.cast(x.zero, INDEX), form)
    return bits - ops.cast(x.nan, _WORD) * np.uint64(1 << form.places - 1)


def _size_rounded(x: Float) -> Value:
    """A significand that rounds up to 2 carries into the exponent, so one rounding serves every binade."""
    form, (size, reached) = x.format, _binades(x)
    steps = [ops.cast(each, INDEX) for each in reached]
    context, data, halvings, exponent = size.context, size.data, steps[:-1], sum(steps, x.exponent)
    if count := len(halvings):
        factor = (1 << count) - functools.reduce(lambda total, each: total * 2 + each, halvings)
        data = context.protocol.multiply(data, secret_of(factor).data)
    whole = round_half_to_even(Value(context, data, REAL, size.scale + count - form.places, size.bounds))
    bits = _size_bits(secret_of(whole, 0), sum(halvings, x.exponent), form)
    zero, infinite = _zero_and_infinite(x, lambda edge: exponent >= edge)
    top = (form.highest - form.lowest + 2) << form.places
    return (
        ops.select(zero ^ infinite ^ x.nan, np.uint64(0), bits)
        + ops.cast(infinite ^ x.nan, _WORD) * np.uint64(top)
        + ops.cast(x.nan, _WORD) * np.uint64(1 << form.places - 1)
    )


@overload(unpacked)
def from_pattern(pattern: Value, form: Format) -> Value:
    context, protocol = pattern.context, pattern.context.protocol
    fraction = Value(
        context, protocol.field(pattern.data, 0, form.places), REAL, form.places, (0, 1 << form.places)
    )
    biased = protocol.field(pattern.data, form.places, form.width - 1)
    exponent = secret(context, biased, INDEX, bounds=(0, (1 << form.exponent_bits) - 1)) + (form.lowest - 1)
    special, bare = (
        exponent > form.highest,
        secret(context, protocol.is_zero(pattern.data, form.places), BOOL),
    )
    negative = ops.sign_bit(pattern, form.width) & ~(special & ~bare)
    zero = ops.equal(exponent, form.lowest - 1)
    return _with_specials(fraction + 1, exponent, negative, zero, special & bare, special & ~bare, form).value
