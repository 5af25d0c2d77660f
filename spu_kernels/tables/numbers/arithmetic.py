"""Arithmetic on the numbers of a table. Decimals stay exact while they can, and then become float64."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from spu_kernels.tables.kinds import MAX_BITS, MAX_PLACES
from spu_kernels.tables.numbers import doubles, wide
from spu_kernels.tables.numbers.doubles import REACH, Double
from spu_kernels.tables.numbers.wide import Wide

_QUOTIENT_BITS = 114
_SAFE_DIGITS = 15  # a float64 holds any decimal that has so many


class Exact(NamedTuple):
    """The number `units / 10**places`."""

    units: Wide
    places: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.units.shape

    def at(self, places: int) -> Wide:
        """Its units with no fewer places."""
        return self.units * 10 ** (places - self.places)


Number = Exact | Double


def as_written(value: float) -> Fraction | None:
    """The short decimal that a float64 stands for, such as a tenth for 0.1, if it stands for one."""
    if not (abs(value) < 2.0**64 and (value.is_integer() or float(f"{value:.{_SAFE_DIGITS}g}") == value)):
        return None
    fraction = Fraction(value if value.is_integer() else repr(value))
    return None if places_of(fraction) is None else fraction


def places_of(fraction: Fraction) -> int | None:
    return next((n for n in range(MAX_PLACES + 1) if 10**n % fraction.denominator == 0), None)


def constant(values: Any) -> Number:
    """From public numbers."""
    values = np.asarray(values)
    fractions = [x if isinstance(x, int | Fraction) else as_written(x) for x in values.ravel().tolist()]
    if None in fractions:
        return Double.of_array(jnp.asarray(values, np.float64))
    places = places_of(Fraction(1, math.lcm(*(x.denominator for x in fractions if x)))) or 0
    units = np.array([int((x or 0) * 10**places) for x in fractions], object).reshape(values.shape)
    return Exact(Wide.constant(units), places)


def of_array(x: Any) -> Number:
    return Double.of_array(x) if jnp.issubdtype(x.dtype, jnp.floating) else Exact(Wide.of(x))


def nearest(x: Number) -> tuple[Double, Any]:
    """The nearest float64 and, for a whole number, the sign of what that lacks."""
    if isinstance(x, Double):
        return x, 0
    # So many bits of the reciprocal that its own error never decides a rounding, short of a tie.
    divisor = 5**x.places
    shift = max(55 + divisor.bit_length(), x.units.bits) + divisor.bit_length() if x.places else 0
    parts, lack = doubles.rounded(x.units * round(Fraction(1 << shift, divisor)), -shift - x.places)
    return Double.of_parts(parts), 0 if x.places else lack


def double(x: Number) -> Double:
    return nearest(x)[0]


def is_beyond_double(x: Exact) -> Any:
    """Whether its float64 may stand for another number too."""
    if not x.places:
        return nearest(x)[1] != 0
    return ~absolute(x).units.compare(Wide.constant(1 << 52))[0]


def array(x: Number, dtype: Any) -> Any:
    """The nearest secret float."""
    if isinstance(x, Double) or x.units.bits > 64 or dtype == np.float64:
        return double(x).array(dtype)
    units = jnp.asarray(x.units.int64)
    return (doubles.single(units, 10**x.places) if x.places else units).astype(dtype)


def bounded(x: Exact) -> Number:
    return x if x.units.bits <= MAX_BITS and x.places <= MAX_PLACES else double(x)


def rearranged(function: Callable[..., Any], *operands: Number) -> Number:
    """By a function that only moves or chooses entries."""
    exact = [x for x in operands if isinstance(x, Exact)]
    if len(exact) < len(operands):
        return doubles.rearranged(function, *map(double, operands))
    places = max(x.places for x in exact)
    return bounded(Exact(wide.rearranged(function, *(x.at(places) for x in exact)), places))


def where(condition: Any, a: Number, b: Number) -> Number:
    return rearranged(functools.partial(jnp.where, condition), a, b)


def negative(x: Number) -> Number:
    return Exact(-x.units, x.places) if isinstance(x, Exact) else -x


def is_below_zero(x: Number) -> Any:
    return compare(x, constant(0))[0]


def absolute(x: Any) -> Any:
    return where(is_below_zero(x), negative(x), x)


def add(a: Number, b: Number) -> Number:
    if isinstance(a, Double) or isinstance(b, Double):
        return double(a) + double(b)
    places = max(a.places, b.places)
    return bounded(Exact(a.at(places) + b.at(places), places))


def subtract(a: Number, b: Number) -> Number:
    return add(a, negative(b))


def multiply(a: Number, b: Number) -> Number:
    if isinstance(a, Double) or isinstance(b, Double):
        return double(a) * double(b)
    return bounded(Exact(a.units * b.units, a.places + b.places))


def divide(a: Number, b: Number, known: Fraction | None = None) -> Number:
    """`known` is the divisor, if it is public. A decimal stays one if the divisor's reciprocal is one."""
    if isinstance(a, Double) or isinstance(b, Double):
        return double(a) / double(b)
    if known and places_of(1 / known) is not None:
        return multiply(a, constant(1 / known))
    return quotient(a, b)


def quotient(a: Exact, b: Exact) -> Double:
    places = max(a.places, b.places)
    return double(Exact(a.at(places))) / double(Exact(b.at(places)))


def compare(a: Number, b: Number) -> tuple[Any, Any]:
    """Whether a is less, and whether it is equal. A decimal fraction equals the float64 that is nearest."""
    if isinstance(a, Exact) and isinstance(b, Exact):
        places = max(a.places, b.places)
        return a.at(places).compare(b.at(places))
    (x, x_lacks), (y, y_lacks) = nearest(a), nearest(b)
    is_level = x.order == y.order
    return (x.order < y.order) | (is_level & (x_lacks < y_lacks)), is_level & (x_lacks == y_lacks)


def floor(x: Number) -> Number:
    if isinstance(x, Exact):
        return Exact(x.units // 10**x.places)
    own = x.parts
    return where((own.exponent >= 0) | ~own.is_finite, x, Exact(_shifted_down(x)))


def _shifted_down(x: Double) -> Wide:
    """Its whole part, where the exponent is not positive."""
    power = doubles.power_of_two(jnp.clip(REACH + x.parts.exponent, 0, REACH))
    return (x.parts.wide * power * (1 << 64 - REACH)).without_words(2).within(doubles.MANTISSA_BITS)


def ceiling(x: Number) -> Number:
    return negative(floor(negative(x)))


def truncated(x: Number) -> Number:
    return where(is_below_zero(x), ceiling(x), floor(x))


def whole(x: Number) -> tuple[Any, Any]:
    """A whole number as int64, and whether it fits."""
    if isinstance(x, Exact):
        return x.units.int64, x.units.is_int64
    return _units(x).int64, x.parts.is_finite & compare(absolute(x), constant(2.0**63))[0]


def _units(x: Double) -> Wide:
    """Its floor, if that has at most `_QUOTIENT_BITS`."""
    own = x.parts
    raised = own.wide * doubles.power_of_two(jnp.clip(own.exponent, 0, REACH))
    return wide.rearranged(functools.partial(jnp.where, own.exponent < 0), _shifted_down(x), raised)


def rounded(x: Number, ties_to_even: bool) -> Number:
    """To a whole number. Otherwise a tie goes away from zero."""
    down = floor(x)
    is_below, is_tie = compare(x, add(down, constant(0.5)))
    goes_up = (whole(down)[0] & 1) == 1 if ties_to_even else ~is_below_zero(x)
    stays = is_below | (is_tie & ~goes_up) | compare(x, down)[1]
    return where(stays, down, add(down, constant(1)))


def divmod_of(a: Number, b: Number, known: Fraction | None = None) -> tuple[Number, Number]:
    """As Python's. `known` is the divisor, if it is public."""
    if isinstance(a, Double) or isinstance(b, Double):
        return _divmod_of_doubles(double(a), double(b))
    places = max(a.places, b.places)
    dividend, divisor = a.at(places), b.at(places)
    if known:
        ratio = 1 / (known * 10**a.places)
        count = a.units * ratio.numerator // ratio.denominator
    elif dividend.bits > _QUOTIENT_BITS:
        return _divmod_of_doubles(double(a), double(b))
    else:
        count = _long_division(dividend, divisor)
    return Exact(count), Exact((dividend - count * divisor).within(divisor.bits + 1), places)


def _long_division(dividend: Wide, divisor: Wide) -> Wide:
    """Each float64 quotient gives 50 more bits. Rounding may have taken the last across a whole number."""
    count, rest, bits = Wide.constant(0), dividend, dividend.bits + 1
    for _ in range(-(-dividend.bits // 50)):
        guess = _units(quotient(Exact(rest), Exact(divisor))).within(bits)
        count, rest = count + guess, (rest - guess * divisor).within(max(bits, divisor.bits + 1))
    zero = Wide.constant(0)
    is_negative, (is_below, is_zero), (is_short, is_whole) = (
        divisor.compare(zero)[0],
        rest.compare(zero),
        rest.compare(divisor),
    )
    step = (is_whole | (is_short == is_negative)).astype(np.int64) - (~is_zero & (is_below != is_negative))
    return (count + Wide.of(step, 2)).within(bits)


def _divmod_of_doubles(x: Double, y: Double) -> tuple[Number, Number]:
    """The remainder is exact. It is NaN if the quotient is beyond 2^60."""
    a, b, guess = x.parts, y.parts, double(floor(x / y))
    gap, count = a.exponent - b.exponent, whole(guess)[0]
    # What is left of the guess is small, so it does no harm that its terms wrap.
    left = a.mantissa * doubles.power_of_two(jnp.clip(gap, 0, REACH)).int64 - count * b.mantissa
    more, rest = jnp.divmod(left, jnp.where(b.is_zero, 1, b.mantissa))
    crosses = (a.is_negative != b.is_negative) & ~a.is_zero
    is_small, is_large, parts = gap < 0, gap > 60, doubles.rounded(Wide.of(rest), b.exponent)[0]
    exact = doubles.with_flags(parts, parts.is_negative, jnp.zeros_like(is_large), is_large | ~a.is_finite)
    counts = where(is_large, guess, of_array(jnp.where(is_small, -crosses.astype(np.int64), count + more)))
    rests = where(is_small & a.is_finite, where(crosses, x + y, x), exact)
    return double(counts).scaled(0), double(rests).scaled(0)  # which finds the NaN among those chosen
