"""Exponentials, logarithms, powers and waves of floats. Each reduces its argument for a curve."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hal import ops
from hal.core import INDEX, REAL, Value, assume, full, ring_constant
from hal.core.formats import FLOAT32
from hal.core.value import Float
from hal.fixed.curves import evaluate, tails
from hal.fixed.fitting import Curve
from hal.fixed.limbs import digits, half_ring, rounded_to
from hal.fixed.mantissas import LN2
from hal.fixed.rounding import floor
from hal.fixed.trigonometric import turns_per_radian
from hal.floats import fields
from hal.floats.arithmetic import absolute, with_sign
from hal.floats.conversion import fixed_point, to_whole
from hal.floats.fields import normal, normalised, nowhere, number_of, places, secret_of, shifted
from hal.floats.rounding import rounded, size_of

_PI_PLACES = 1408  # past the largest float64, the ring and a table
_LOG2E = 1 / LN2, 2.0355273740931033e-17  # as the sum of two float64s

Function = Callable[[np.ndarray], np.ndarray]


def fit_at(x: Value, function: Function, low: float, high: float) -> Value:
    """A smooth function of a fixed-point number, to the format's precision or as near as a curve gets."""
    bits = min(x.context.format.places + 1, 50)
    return rounded_to(evaluate(x, Curve(function, low, high, relative=True), bits), half_ring(x.context) - 3)


def curve(value: Value, function: Function, low: float, high: float) -> Value:
    """A smooth, positive function of a float. Outside its interval the result is arbitrary."""
    return curve_and_beyond(value, function, low, high)[0]


def curve_and_beyond(value: Value, function: Function, low: float, high: float) -> tuple[Value, Value]:
    """The same, and for a float that is not negative, whether it is above the interval."""
    whole_bits = math.ceil(math.log2(max(-low, high))) + 1
    x, is_large = fixed_point(number_of(value), places(value) + 2, whole_bits)
    samples = function(np.linspace(low, high, 257))
    result = fields.from_range(fit_at(x, function, low, high), samples.min(), samples.max())
    return result.value, is_large ^ (x > high)


def exponential(x: Float, doublings: int = 0, base_two: bool = False) -> Value:
    """e^x or 2^x, times a power of two. A whole exponent of 2 gives an exact power."""
    context, scale = x.significand.context, places(x.significand) + 4
    if x.exact is not None:
        x = replace(x, significand=rounded_to(x.exact, half_ring(context) + 1 - fields.whole_bits(x.exact)))
    power, is_large = fixed_point(x, scale, x.format.exponent_bits, 1.0 if base_two else _LOG2E[0])
    if not base_two and x.format > FLOAT32:
        power += fixed_point(x, scale, x.format.exponent_bits, _LOG2E[1])[0]
    rest, whole = digits(power, (0, scale, context.ring.bits))
    # Around 0 a tangent takes over, since a curve's error could carry the result to the wrong side of 1.
    reach = 2.0 ** -(x.format.places // 2 + 4)
    is_far = ops.logical_xor(*tails(power, -reach, reach, reach / 2))
    fitted = fit_at(rest, np.exp2, -1.0, 1.0)
    slope = secret_of(full(context, power.shape, LN2, REAL), x.format.places // 2 + 4)
    tangent = 1 + rounded_to(ops.product(assume(power, -1, 1), slope), fitted.scale)
    significand = assume(shifted(ops.select(is_far, fitted, tangent), 1), 1, 4)
    whole = ops.select(is_far, whole, 0.0)
    flags = [nowhere(power), is_large & x.negative, is_large & ~x.negative, x.nan]
    return fields.fitted(significand, ops.encoded(whole, INDEX) + (doublings - 1), flags).value


def exp(x: Value, doublings: int = 0) -> Value:
    return exponential(number_of(x), doublings)


def over_x(function: Function, at_zero: float = 1.0) -> Function:
    """f(x) / x, for an f that vanishes at zero."""
    return lambda x: np.where(x == 0, at_zero, function(x) / np.where(x == 0, 1, x))


def _curvature(u: np.ndarray) -> np.ndarray:
    """(u - log(1 + u)) / u^2, by a series that cancels nothing."""
    return np.polynomial.polynomial.polyval(-u, 1 / np.arange(2, 70))


def log(value: Value) -> Value:
    """e log(2) + log(1 + u), with u near 0. As u times a curve, that is precise however small."""
    x, context = normal(number_of(value)), value.context
    size, room = size_of(x.significand, x.negative), context.ring.bits - 3 - x.format.exponent_bits
    slack = 2.0 ** -(size.scale if context.settings.exact_truncation else 6)
    first, second = tails(size, math.sqrt(2), math.sqrt(8), slack)
    u = size - 1 - ops.select(~first, shifted(size, -1), 0.0) - ops.select(second, shifted(size, -2), 0.0)
    u = assume(u, -0.32, 0.42)
    exponent = x.exponent + ops.cast(~first, INDEX) + ops.cast(second, INDEX)
    ratio = 1 - rounded_to(ops.product(u, fit_at(u, _curvature, -0.33, 0.43)), half_ring(context) + 1)
    wholes = ops.product(ops.cast(exponent, REAL), secret_of(full(context, u.shape, LN2, REAL), room))
    total = normalised(wholes + rounded_to(ops.product(u, assume(ratio, 0, 1.25)), room), 0)
    nan, infinite = x.nan | (x.negative & ~x.zero), x.zero ^ (x.infinite & ~x.negative)
    negative = ops.select(infinite, x.zero, total.negative)
    return replace(
        total, negative=negative, zero=total.zero & ~(nan ^ infinite), infinite=infinite, nan=nan
    ).value


def times_exactly(x: Value, y: Value) -> Float:
    """A product that is to be an exponent, where every place counts: all the room goes to those of x."""
    a, b = number_of(x), number_of(y)
    short = rounded_to(b.significand, b.format.places) if b.is_rounded else b.significand
    fine = a.significand if a.exact is None else a.exact
    room = x.context.ring.bits - 3 - short.scale - fields.whole_bits(short) - fields.whole_bits(fine)
    exact = ops.product(rounded_to(fine, min(room, fine.scale)), short)
    return fields.fitted(exact, a.exponent + b.exponent, number_of(x * y).fields[2:])


def power(x: Value, y: Value) -> Value:
    """With the special cases of C's pow."""
    size = exponential(times_exactly(log(absolute(x)), y)).data
    is_whole = ops.equal(y, whole_part(y))
    half = y * 0.5
    flips = number_of(x).negative & is_whole & ~ops.equal(half, whole_part(half))
    result = with_sign(size, flips, flips).value
    is_undefined = (x < 0) & ~is_whole & ~number_of(x).infinite
    is_one = ops.equal(y, 0) | ops.equal(x, 1) | (ops.equal(x, -1) & number_of(y).infinite)
    return ops.select(is_one, 1.0, ops.select(is_undefined, np.nan, result))


def whole_part(x: Value) -> Value:
    return to_whole(floor, x) if x.is_secret else floor(x)


@functools.cache
def _half_turns(first: int, in_radians: bool) -> list[int]:
    """How many there are in 2^e, for 256 exponents from the first, as whole numbers."""
    unit = 2 * turns_per_radian(_PI_PLACES) if in_radians else 1 << _PI_PLACES
    return [((unit >> _PI_PLACES - e - 1) + 1) >> 1 for e in range(first, first + 256)]


def wave(value: Value, phase: float, in_half_turns: bool = False) -> Value:
    """sin(x + pi phase), or sin(pi (x + phase)). Whole turns overflow the ring, and are not missed."""
    x, context, ring = rounded(number_of(value)), value.context, value.context.ring
    protocol, scale, digit = context.protocol, ring.bits - 2, x.format.places
    half, whole = 1 << scale - 1, rounded_to(x.significand, digit)
    data = ring_constant(context, round((2 * phase + 1) * half), value.shape)
    for first in range(-digit - 8, x.format.highest + 1, 256):
        table = np.roll(ring.constant(_half_turns(first + scale - digit, not in_half_turns)), first)
        [entry] = protocol.look_up(x.exponent.data, table[:, None], [ring.bits])
        kept = ops.select(ops.logical_xor(*tails(x.exponent, first, first + 256, 1)), 0.0, whole)
        data = protocol.add(data, protocol.multiply(secret_of(kept, digit).data, entry))
    turns = Value(context, data, REAL, scale)
    rest = Value(context, context.protocol.field(turns.data, 0, scale), REAL, scale, (0, 2 * half - 1)) - 0.5
    flips = ops.sign_bit(turns, scale + 1)
    angle = normalised(replace(rest, bounds=(-half, half)), 0).value
    if not phase:  # a small argument has more places than its turns
        angle = ops.select(x.exponent < -2, x.value * (1 if in_half_turns else 1 / math.pi), angle)
    slope = fields.from_range(fit_at(rest, _sine_over_turns, -0.5, 0.5), 2, math.pi).value
    result = number_of(ops.select(*_near_peak(rest), angle * slope))
    return ops.select(x.infinite ^ x.nan, np.nan, with_sign(result, flips, result.negative ^ flips).value)


def _near_peak(rest: Value) -> tuple[Value, Value]:
    """Where sin(pi rest) is nearly 1 or -1, and a parabola that is right there and never beyond them."""
    context, reach = rest.context, 2.0 ** -(rest.context.format.places // 4 + 3)
    low, high = tails(rest, reach - 0.5, 0.5 - reach, reach / 2)
    gap = rounded_to(assume(ops.select(low, -rest, rest) - 0.5, -1, 1), half_ring(context) - 2)
    drop = ops.product(gap, gap)
    curvature = secret_of(full(context, rest.shape, math.pi**2 / 2, REAL), half_ring(context) - 4)
    size = shifted(1 - ops.product(rounded_to(drop, half_ring(context)), curvature), 1)
    none = nowhere(rest)
    return low ^ high, fields.cut(
        assume(ops.select(low, -size, size), -2, 2), -1, [low, none, none, none]
    ).value


def _sine_over_turns(turns: np.ndarray) -> np.ndarray:
    return np.pi * np.sinc(turns)
