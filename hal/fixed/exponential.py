"""Exponentials, logarithms and the curves that level off."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.special

from hal import ops
from hal.core import REAL, Value, assume, infinities, probes, secret, to_secret
from hal.core.hazards import Cause
from hal.fixed.curves import accuracy, error_of, evaluate, inner_scale, saturating, tails, with_tails
from hal.fixed.fitting import Curve
from hal.fixed.limbs import digits, rounded_to, times_entries
from hal.fixed.mantissas import LN2, log_reach, logarithm, normalise, powers_of
from hal.ops import infinity
from hal.ops.ranges import magnitude

_NOT_POSITIVE = "the logarithm is taken of a number that is zero or negative"


def exponential(x: Value, base: int | None = None, factor: float = 1.0, extra: int = 0) -> Value:
    """factor * e^x, or 2^x: a table for the whole part of x, times a curve for the rest.

    It is 0 where it would round to nothing, and stays at the largest finite number past that.
    """
    context, bits = x.context, x.context.fraction_bits + extra
    x = to_secret(x, max(x.scale, context.fraction_bits))
    function, rate = (np.exp2, LN2) if base else (np.exp, 1.0)
    largest = context.settings.limit(bits) / 2**bits
    ends = -(bits + 1.5), context.ring.bits - 2 - bits
    lowest, highest = (math.ceil(64 * (end - math.log2(factor)) * LN2 / rate) / 64 for end in ends)
    slack = 1 / 4
    if context.settings.guard:  # the upper tail then begins before the result can pass the limit
        highest -= slack + 1 / 32
    top = min(x.bounds[1] / 2**x.scale, highest + slack)
    first, last = math.floor(lowest - slack), math.ceil(max(top, lowest))
    rows = max(64, 1 << (last - first).bit_length())
    wholes = np.arange(first, last + 1)
    factors = np.zeros(rows)
    factors[wholes % rows] = factor * powers_of(base, wholes)

    rest, whole = digits(x, (0, x.scale, x.scale + rows.bit_length() - 1))
    of_rest = evaluate(rest, Curve(function, -1.0, 1.0, relative=True), accuracy(context, 1))
    [inside] = times_entries(rounded_to(of_rest, inner_scale(context, 5, 2)), whole.data, factors, [bits])
    below, above = tails(x, lowest, highest + slack, slack)
    if context.settings.guard:
        probes.mark(above, Cause.SATURATED if factor == 1 and not extra else Cause.OVERFLOW)
    result = with_tails(inside, below, above, 0.0, largest)
    return assume(result, 0, 1.01 * factor * float(function(top)) + 2.0**-bits)


def _decay(x: Value) -> Value | None:
    """e^x for x up to 0, by one curve; or None, if its error could make a result negative."""
    context, slack = x.context, 1 / 4
    lowest = math.ceil(-64 * (context.fraction_bits + 1.5) * LN2) / 64
    curve, bits = Curve(np.exp, lowest - slack, 0.0), accuracy(context, 2)
    if error_of(context, curve, bits) >= math.exp(curve.low):
        return None
    x = to_secret(x, max(x.scale, context.fraction_bits))
    below, _ = tails(x, lowest, 1.0, slack)
    return assume(ops.select(below, 0.0, rounded_to(evaluate(x, curve, bits))), 0, 1.01)


@ops.elementwise(np.exp)
def exp(x: Value) -> Value:
    result = _decay(x) if x.bounds[1] <= 0 else None
    return replace(
        exponential(x) if result is None else result, zero_is_exact=min(x.sentinels, default=0) < 0
    )


@ops.elementwise(np.exp2)
def exp2(x: Value) -> Value:
    return exponential(x, base=2)


@ops.elementwise(np.expm1)
def expm1(x: Value) -> Value:
    return exponential(x) - 1


@ops.elementwise(np.sinh)
def sinh(x: Value) -> Value:
    return exponential(x, factor=0.5) - exponential(-x, factor=0.5)


@ops.elementwise(np.cosh)
def cosh(x: Value) -> Value:
    return exponential(x, factor=0.5) + exponential(-x, factor=0.5)


def _log(x: Value, zero_is_exact: bool = False) -> Value:
    """A zero is usually a probability that has underflowed. Minus infinity would overflow the next
    product, so its logarithm is just low enough for exp to give 0 back."""
    context = x.context
    if 1 << x.scale <= x.bounds[0] and x.bounds[1] <= 4 << x.scale:  # a mantissa already
        return rounded_to(evaluate(x, Curve(np.log, 1.0, 4.0), accuracy(context, 1)))
    number = normalise(infinities.finite(x), signed=False)
    at_zero = -(context.fraction_bits + 3) * LN2
    # Left to itself, a negative x would give a result that shows its size.
    result = ops.select(x < 0, at_zero, rounded_to(logarithm(number, 1, at_zero)))
    cases = [(mark, infinity.outcome(np.log, sentinel)) for sentinel, mark in infinities.marks(x).items()]
    if zero_is_exact and x.bounds[0] <= 0:
        cases.append((number.is_zero & ~infinity.anywhere(x), -math.inf))
    return infinity.join(result, cases, x.sentinels) if cases else result


@ops.elementwise(np.log, undefined=_NOT_POSITIVE)
def log(x: Value) -> Value:
    return _log(x, x.zero_is_exact)


@ops.elementwise(np.log1p, undefined=_NOT_POSITIVE)
def log1p(x: Value) -> Value:
    return _log(x + 1)


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, 0)


@ops.elementwise(np.logaddexp)
def logaddexp(x: Value, y: Value) -> Value:
    """y + log(1 + exp(x - y)), which is x or y in the tails."""
    context, difference = x.context, to_secret(x - y)
    if not difference.sentinels:  # it may be up to twice the limit
        widest = sum(magnitude(to_secret(each, difference.scale)) for each in (x, y))
        difference = replace(difference, bounds=(-widest, widest))
    reach = math.ceil(log_reach(context))
    inside = rounded_to(evaluate(difference, Curve(_softplus, -reach - 1, reach + 1), accuracy(context)))
    below, above = tails(difference, -reach, reach + 1, 1)
    total = ops.select(above, x, y) + ops.select(below ^ above, 0.0, inside)
    if all(min(infinities.of(each), default=0) < 0 for each in (x, y)):  # only both make minus infinity
        return total
    return secret(
        context, total.data, REAL, total.scale, total.bounds, [up for up in total.sentinels if up > 0]
    )


@functools.lru_cache(64)
def _step(function: Callable[..., np.ndarray], bits: int) -> tuple[Curve, float, float]:
    """A monotonic function, as far as it differs from its two limits by 2^-bits; and those limits."""
    left, right = function(np.array([-np.inf, np.inf]))
    reach = np.arange(0, 64, 1 / 16)
    end = float(reach[np.argmax(np.abs(function(reach) - right) < 2.0**-bits)])
    return Curve(function, -end, end), left, right


def _levelling_off(function: Callable[..., np.ndarray]) -> Callable[[Value], Value]:
    @ops.elementwise(function)
    def operation(x: Value) -> Value:
        curve, left, right = _step(function, accuracy(x.context, 2))
        return saturating(x, curve, left, right)

    return operation


tanh = _levelling_off(np.tanh)
logistic = _levelling_off(scipy.special.expit)
erf = _levelling_off(scipy.special.erf)
erfc = _levelling_off(scipy.special.erfc)
