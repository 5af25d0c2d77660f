"""Rounds a float to its format as IEEE 754 does, and reads and writes the bits of the result.

Whatever is discrete starts here: comparisons, whole numbers, and all that is revealed or saved.
"""

import functools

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


@remembered
def rounded(x: Float) -> Float:
    """Each binade that the significand may lie in is tried at once, and comparisons choose among them."""
    if x.is_rounded:
        return x
    form, fine = x.format, x.significand if x.exact is None else x.exact
    context, count = fine.context, whole_bits(fine)
    size = secret_of(size_of(fine, x.negative), max(fine.scale, form.places + 2))
    # A size just short of a power of two rounds up to it, and so counts in the binade above.
    edges = [(1 << size.scale + j) - (1 << size.scale + j - form.places - 2) for j in range(1, count + 1)]
    width, limits = size.scale + count + 1, list(map(context.ring.constant, edges))
    signs = secret(context, context.protocol.signs(size.data, limits, width), BOOL) if count else None
    reached = [] if signs is None else [~signs[j] for j in range(count)]
    tries = [round_half_to_even(shifted(size, form.places - j)) for j in range(count)]
    tries = [shifted(secret_of(each, 0), -form.places) for each in tries]
    tries.append(number_of(1.0, size).significand)
    significand, exponent = tries[0], x.exponent
    for j, at_least in enumerate(reached):
        significand = significand + ops.select(at_least, tries[j + 1] - tries[j], 0.0)
        exponent = exponent + ops.cast(at_least, INDEX)

    def beyond(edge: int) -> Value:
        """Whether the exponent reaches the edge, without waiting for it."""
        marks = [(x.exponent >= edge - j - 1) ^ (x.exponent >= edge - j) for j in range(count)]
        return functools.reduce(ops.logical_xor, map(ops.logical_and, marks, reached), x.exponent >= edge)

    ordinary = is_ordinary(x)
    zero, infinite = (
        x.zero ^ (ordinary & ~beyond(form.lowest)),
        x.infinite ^ (ordinary & beyond(form.highest + 1)),
    )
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
    x = rounded(number_of(value))
    form, size = x.format, size_of(x.significand, x.negative)
    # The leading one of the significand adds to the exponent. The places that are dropped are zero.
    fraction = ops.encoded(rounded_to(size, form.places), _WORD)
    biased = ops.cast(x.exponent - form.lowest + ops.cast(x.zero, INDEX), np.int64)
    pattern = fraction + ops.encoded(biased, _WORD) * np.uint64(1 << form.places)
    pattern -= ops.cast(x.nan, _WORD) * np.uint64(1 << form.places - 1)
    pattern += ops.cast(x.negative, _WORD) * np.uint64(1 << form.width - 1)
    return Value(
        value.context, pattern.data, _WORD, 0, (0, (1 << form.width) - 1), notes=Notes(top_bit=x.negative)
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
