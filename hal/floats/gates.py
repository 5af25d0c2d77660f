"""Functions of floats that level off: logistic, tanh, erf, and x times a gate such as GELU's.

One product takes the argument to fixed point. Where that is out of reach the curves give noise, and a limit
is chosen instead. Comparisons find those places meanwhile, and so add no round before the curves.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special as special

from hal import ops
from hal.core import INDEX, REAL, Context, Value, assume, full, secret
from hal.core.formats import FLOAT32
from hal.core.value import Float
from hal.fixed.activations import Gate, extent
from hal.fixed.curves import error_of, evaluate, tails, with_tails
from hal.fixed.fitting import Curve
from hal.fixed.limbs import digits, half_ring, rounded_to
from hal.fixed.mantissas import LN2
from hal.floats import fields
from hal.floats.elementary import Function, over_x
from hal.floats.fields import is_ordinary, normal, normalised, nowhere, number_of, shifted, whole_bits
from hal.floats.rounding import size_of

_SPARE_BITS = 3  # of precision, beyond the places of the format
_MANY_ROWS = 512
_GAP = 17 / 16  # on each side of zero, between two curves that share a table
_SLACK = 1 / 16  # of the edges of a gate


def serves(context: Context) -> bool:
    """For float64, curves this long would lose bits."""
    return context.format.places <= FLOAT32.places


def _bits(context: Context) -> int:
    return context.format.places + _SPARE_BITS


class Argument(NamedTuple):
    fixed: Value  # noise, unless it is `inside`
    inside: Value
    tiny: Value  # or zero
    large: Value  # or infinite


def _argument(
    x: Float, significand: Value, reach: float, line: Callable[[np.ndarray], list[np.ndarray]]
) -> Argument:
    """`line(2^exponent)` is a factor for the significand, and maybe a term. What is large is out of reach."""
    context, ring, wholes = significand.context, significand.context.ring, whole_bits(significand)
    top = math.ceil(math.log2(reach))
    lowest = min(top - 3, 0) - _bits(context) - wholes  # a short curve may be steep
    columns = line(np.exp2(np.arange(lowest, top)))
    largest = sum(np.abs(column).max() * size for column, size in zip(columns, (2**wholes, 1)))
    scale = ring.bits - 2 - math.frexp(largest)[1]
    table = np.zeros((64, len(columns)))
    table[np.arange(lowest, top)] = np.ldexp(np.stack(columns, 1), [-significand.scale, 0][: len(columns)])
    factor, *terms = context.protocol.look_up(
        x.exponent.data, ring.encode(table, scale), [ring.bits] * len(columns)
    )
    data = functools.reduce(context.protocol.add, terms, context.protocol.multiply(significand.data, factor))
    ordinary = is_ordinary(x)
    tiny, large = (ordinary & each for each in tails(x.exponent, lowest, top, 1))
    fixed = assume(secret(context, data, REAL, scale), -largest, largest)
    return Argument(fixed, ordinary ^ tiny ^ large, tiny ^ x.zero, large ^ x.infinite)


@functools.lru_cache(64)
def _centred(curve: Curve) -> tuple[Curve, float]:
    """Smaller values leave more of the ring for their places."""
    points = np.linspace(curve.low, curve.high, 257)
    values = curve.function(points[np.abs(points) >= curve.mantissa])
    centre = round(8 * (values.min() + values.max())) / 16
    return curve._replace(function=lambda x: curve.function(x) - centre), centre


def _error(context: Context, curve: Curve) -> float:
    return error_of(context, _centred(curve)[0], _bits(context))


def _lengthened(context: Context, curve: Curve) -> Curve:
    """With a longer table, if the usual one limits its precision."""
    return curve if _error(context, curve) <= 2.0 ** -_bits(context) else curve._replace(rows=_MANY_ROWS)


def _at(x: Value, curve: Curve, scale: int) -> Value:
    curve, centre = _centred(curve)
    return rounded_to(evaluate(x, curve, _bits(x.context)), scale) + centre


def _half_power(x: np.ndarray) -> np.ndarray:
    return np.exp2(-x)


def _upper_half(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp2(-x))


def logistic(value: Value) -> Value:
    x = normal(number_of(value))
    size, reach = size_of(x.significand, x.negative), _lost(value.context) * LN2
    return logistic_of(_argument(x, size, reach, lambda power: [power / LN2]), x.negative, x.nan)


def _lost(context: Context) -> float:
    """2^-this is zero."""
    return max(1 - context.format.lowest, _bits(context) + 0.5)


def logistic_of(doublings: Argument, negative: Value, nan: Value) -> Value:
    """With e^|x| = 2^a, it is 1 / (1 + 2^-a), and 2^-a times that if x is negative."""
    (a, inside, tiny, large), context = doublings, doublings.fixed.context
    level, scale, lost = _bits(context) + 0.5, half_ring(context) - 1, _lost(context)
    is_rising, is_lost = tails(a, level, lost, 1 / 2)
    upper = _at(a, _lengthened(context, Curve(_upper_half, 0, level)), scale)
    upper = with_tails(upper, tiny, large ^ (inside & ~is_rising), 0.5, 1.0)
    rest, whole = digits(a, (0, a.scale, context.ring.bits))
    falls = negative & inside
    power = ops.select(falls, _at(rest, Curve(_half_power, -1, 1), scale), 1.0)
    exponent = assume(-2 - ops.select(falls, ops.encoded(whole, INDEX), 0), -3 - lost, -2)
    zero, none = (negative & large) ^ (falls & is_lost), nowhere(a)
    significand = assume(shifted(ops.product(power, upper), 2), 1, 8)
    return fields.cut(significand, exponent, [none, zero & ~nan, none, nan]).value


@functools.cache
def _in_two_parts(function: Function, slope: float, doublings: int, level: float) -> Curve:
    """To the right twice the function, from 1 on. To the left its ratio to x, up to 2."""
    ratio = over_x(function, slope)
    return Curve(
        lambda t: np.where(t < 0, np.ldexp(ratio(t + _GAP), doublings), 2 * function(t + 1 - _GAP)),
        -2 * _GAP - 1,
        level + _GAP - 1,
        mantissa=True,
    )


def _into_its_part(power: np.ndarray) -> list[np.ndarray]:
    return [np.where(power < 1, -power, power), np.where(power < 1, -_GAP, _GAP - 1)]


def _levelling_off(value: Value, function: Function, slope: float, level: float) -> Value:
    """An odd function that is 1 past `level`. Where its exponent is negative, x is a factor of the result."""
    x, context = normal(number_of(value)), value.context
    doublings = int(function(np.array(0.5)) < 0.5)  # so that the significand is at least 1
    curve = _in_two_parts(function, slope, doublings, level + 1 / 4)
    t, inside, tiny, large = _argument(x, size_of(x.significand, x.negative), level, _into_its_part)
    is_level = large ^ (inside & tails(t, curve.high, curve.high, 1 / 4)[1])
    factor = with_tails(_at(t, curve, half_ring(context) - 1), tiny, is_level, slope * 2**doublings, 2.0)
    is_near = (x.exponent < 0) & ~x.infinite
    lead = ops.select(is_near, x.significand, ops.select(x.negative, -1.0, 1.0))
    exponent = ops.select(is_near, x.exponent + (1 - doublings), 0) - 1
    largest = 2 << whole_bits(x.significand)
    return fields.cut(
        assume(ops.product(lead, factor), -largest, largest),
        assume(exponent, min(x.exponent.bounds[0] - doublings, -1), -1),
        [x.negative, x.zero, nowhere(t), x.nan],
    ).value


def tanh(x: Value) -> Value:
    return _levelling_off(x, np.tanh, 1.0, math.ceil((_bits(x.context) + 1) * LN2) / 2)


def erf(x: Value) -> Value:
    level = math.ceil(4 * special.erfcinv(2.0 ** -_bits(x.context))) / 4
    return _levelling_off(x, special.erf, 2 / math.sqrt(math.pi), level)


class Opening(NamedTuple):
    """A gate is `sign` * 2^doublings times this curve, which opens from 0 to `level`."""

    curve: Curve
    level: float
    doublings: int
    sign: float

    def at(self, argument: Argument, negative: Value) -> tuple[Value, Value]:
        """The curve, and where it is shut. `negative` matters only where the argument is large."""
        (t, inside, tiny, large), curve = argument, self.curve
        scale = fields.places(t) + 1
        below, above = tails(t, curve.low + _SLACK, curve.high, _SLACK)
        is_open, is_between = (inside & above) ^ (large & ~negative), inside & ~(below ^ above)
        # Half a place keeps it from zero, which in a block would pass for an entry that has been lost.
        nudge = fields.secret_of(full(t.context, t.shape, 2.0 ** -(scale + 1), REAL), scale + 1)
        total = ops.select(is_between, _at(t, curve, scale) + nudge, 0.0)
        for where, limit in ((tiny, curve.function(np.zeros(()))), (is_open, self.level)):
            total += ops.select(where, fields.secret_of(full(t.context, t.shape, limit, REAL), scale), 0.0)
        # Where it is nearly shut, the curve's error could make it negative.
        return assume(total, -1, 1.5), ~(is_open ^ is_between ^ tiny)


def opening_of(context: Context, gate: Gate) -> Opening | None:
    """A curve has only absolute precision. So has 1 + tanh or 1 + erf in JAX, but not logistic or erfc."""
    opened = gate.opened()
    if opened is None or gate.step not in (np.tanh, special.erf) or not serves(context):
        return None
    if any(gate.polynomial[2::2]) or min(gate.polynomial[1:]) < 0 < max(gate.polynomial[1:]):
        return None  # in JAX, a huge x could make opposite infinities of its terms
    ends = extent(lambda x: np.minimum(gate(x) / opened, 1 - gate(x) / opened), _bits(context))
    if not ends:
        return None
    doublings, sign = math.ceil(math.log2(abs(opened))), math.copysign(1, opened)
    curve = Curve(gate.times(math.ldexp(sign, -doublings)), ends[0] - 2 * _SLACK, ends[1] + 2 * _SLACK)
    opening = Opening(_lengthened(context, curve), math.ldexp(abs(opened), -doublings), doublings, sign)
    return opening if _error(context, opening.curve) <= 2.0 ** (1 - _bits(context)) else None


def is_one_curve(context: Context, gate: Gate) -> bool:
    return opening_of(context, gate) is not None


def gated(value: Value, gate: Gate) -> Value:
    """x * gate(x), for a gate that `is_one_curve`."""
    x, opening = number_of(value), opening_of(value.context, gate)
    assert opening
    argument = _argument(x, x.significand, max(-opening.curve.low, opening.curve.high), lambda power: [power])
    result = value * normalised(opening.at(argument, x.negative)[0], opening.doublings).value
    return result if opening.sign > 0 else -result
