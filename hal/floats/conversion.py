"""Between floats, fixed-point numbers and integers; whole numbers and remainders."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hal import ops
from hal.core import BOOL, Format, Value, apply_elementwise, assume, check, full, overload, probes
from hal.core.encoding import shadow_of
from hal.core.hazards import Cause
from hal.core.value import Float
from hal.fixed.curves import tails
from hal.fixed.division import ratio_of
from hal.fixed.limbs import rounded_to, times_entries
from hal.fixed.rounding import floor
from hal.floats import fields
from hal.floats.arithmetic import absolute, with_sign
from hal.floats.fields import chosen, is_ordinary, limited, normalised, number_of, secret_of
from hal.floats.rounding import rounded, size_of
from hal.floats.sums import looked_up
from hal.ops.casts import real_to_integer
from hal.ops.promotion import as_number
from hal.ops.routine import as_float


@overload(as_float)
def _as_float(x: Value, form: Format) -> Value:
    """A float that goes to a narrower format is rounded."""
    if x.format == form:
        return x
    number = number_of(x)
    result = (rounded(number) if x.format and form < x.format else number).value
    if x.is_secret or not x.context.settings.observed:
        return check.observe(result, np.copy, [x])
    return replace(result, shadow=x.context.graph.local(shadow_of, x.shape, x.data, 0))


def in_range_of(x: Value, form: Format) -> Value:
    """A float, as it is, in a format that has the same places."""
    number = number_of(x.within(x.context.inside_floats(form)))
    return check.observe(number.value.within(x.context), np.copy, [x])


@overload(as_number)
def _as_number(x: Value, dtype: np.dtype) -> Value:
    if x.dtype == dtype:
        return x
    result = replace(_as_float(x, x.context.format))
    result.notes.truth = x if x.dtype == BOOL else None
    return result


def fixed_point(x: Float, scale: int, whole_bits: int, factor: float = 1.0) -> tuple[Value, Value]:
    """x times a factor, with `scale` places; and whether it is 0 instead, since x is 2^whole_bits or more."""
    lowest = -scale - fields.whole_bits(x.significand) - 2
    small, large = tails(x.exponent, lowest, whole_bits, 1)
    ordinary, exponents = is_ordinary(x), np.arange(lowest, whole_bits)
    factors = np.zeros(max(64, 1 << (len(exponents) - 1).bit_length()))
    factors[exponents] = np.ldexp(factor, exponents)
    kept = secret_of(ops.select(ordinary & ~(small ^ large), x.significand, 0.0), x.significand.scale)
    [result] = times_entries(kept, x.exponent.data, factors, [scale])
    largest = factor * 2.0 ** (whole_bits - 1 + fields.whole_bits(x.significand))
    return assume(result, -largest, largest), (ordinary & large) ^ x.infinite


def as_fixed(x: Value) -> Value:
    """A float as a fixed-point number. An infinity, or a number beyond the range, is an overflow."""
    context, scale = x.context, x.context.fraction_bits

    def operation(x: Value) -> Value:
        result, is_beyond = fixed_point(x.data, scale, context.ring.bits - 2 - scale)
        if context.settings.guard:
            probes.mark(is_beyond ^ x.data.nan, Cause.OVERFLOW)
        return ops.encoded(result.within(context), scale=scale)

    return apply_elementwise(operation, np.positive, [x]) if x.format else x


def _short(x: Float) -> tuple[Value, Value]:
    """A rounded float in fixed point, exactly, unless it is too long for a fraction. A tiny one is 1/4."""
    tiny = is_ordinary(x) & (x.exponent < -2)
    exponent = assume(ops.select(tiny, -2, x.exponent), min(-2, x.exponent.bounds[0]), x.exponent.bounds[1])
    significand = rounded_to(x.significand, x.format.places)
    number = replace(x, significand=significand, exponent=secret_of(exponent))
    return fixed_point(number, x.format.places + 2, x.format.places)


def to_whole(rounding: Callable[[Value], Value], value: Value) -> Value:
    """`rounding` is the same operation in fixed point."""
    x = rounded(number_of(value))
    short, is_long = _short(x)
    whole = replace(normalised(secret_of(rounding(short)), 0), negative=x.negative)
    return chosen(is_long ^ x.nan, x, whole).value


@overload(real_to_integer)
def _to_integer(value: Value, dtype: np.dtype) -> Value:
    x, info = rounded(number_of(value)), np.iinfo(dtype)
    size = absolute(x.value).data
    short, is_long = _short(size)
    long, is_beyond = fixed_point(size, 0, info.max.bit_length())
    whole = ops.select(is_long, ops.encoded(long, np.uint64), ops.encoded(floor(short), np.uint64))
    whole = ops.select(x.negative, -whole if info.min else np.uint64(0), whole)
    end = ops.select(x.negative, *(full(value.context, x.shape, end, dtype) for end in (info.min, info.max)))
    return assume(secret_of(ops.select(is_beyond, end, ops.encoded(whole, dtype))), info.min, info.max)


def remainder(left: Value, right: Value) -> Value:
    """C's fmod, exactly: long division of the significands, by as many bits at a step as a quotient has."""
    x, y, form = rounded(number_of(left)), rounded(number_of(right)), left.context.format
    rest, divisor = (rounded_to(size_of(each.significand, each.negative), form.places) for each in (x, y))
    step = fields.places(left) - 3
    inverse = ratio_of(None, secret_of(divisor, fields.places(left)), step + 8)
    gap = x.exponent - y.exponent
    for done in range(0, max(gap.bounds[1], 1), step):
        [power] = looked_up(
            ops.minimum(ops.maximum(gap - done, 0), step), [np.exp2(np.minimum(np.arange(64), step))]
        )
        ratio = rounded_to(ops.product(rest, inverse), step + 4)
        quotient = rounded_to(ops.product(ratio, power), 0)
        rest = assume(ops.product(rest, power) - ops.product(quotient, divisor), -4, 4)
    for multiple, applies in ((1, rest < 0), (1, rest < -divisor), (-1, rest >= divisor)):
        rest = rest + ops.select(applies, divisor * multiple, 0.0)
    result = limited(normalised(assume(rest, 0, 2), y.exponent))
    result = chosen((gap < 0) | y.infinite, x, with_sign(result, x.negative, x.negative))
    return chosen((x.nan | y.nan) | (x.infinite | y.zero), number_of(np.nan, left), result).value
