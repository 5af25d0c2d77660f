"""Circular functions, and the inverses of circular and hyperbolic ones.

The inverses have branch points or long tails, which suit no polynomial. In the logarithm of their
argument, they are smooth and level off.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.special

from hal import ops
from hal.core import REAL, Value, assume, ring_constant, secret
from hal.fixed.curves import accuracy, evaluate, inner_scale, saturating
from hal.fixed.division import quotient
from hal.fixed.fitting import Curve
from hal.fixed.limbs import rounded_to
from hal.fixed.mantissas import LN2, LOG_LIMIT, log_of, log_reach
from hal.ops.ranges import magnitude
from protocols.defaults import Fraction

_GUARD = 2  # bits, in a logarithm that is to be the argument of a curve
_NEAR_POLE = 6  # bits of a sine or cosine that are lost in dividing by it, at 2^-6 from its zero
_OUTSIDE = "the argument is outside the function's domain, or at an end where the result is infinite"

SINE = Curve(lambda turns: np.sin(2 * np.pi * turns), 0.0, 1.0, periodic=True)
COSINE = Curve(lambda turns: np.cos(2 * np.pi * turns), 0.0, 1.0, periodic=True)


@functools.cache
def turns_per_radian(places: int) -> int:
    """2^places / 2 pi, by Machin's formula: a float64 has too few digits for a large angle."""
    one = 1 << (places + 16)

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(places // 4 + 4))

    return (one << places) // (32 * arccot(5) - 8 * arccot(239))


def _turns(x: Value) -> Value:
    """The angle in turns. Whole turns overflow the ring, and are not missed."""
    context, protocol, ring = x.context, x.context.protocol, x.context.ring
    scale = ring.bits - 2
    whole, rest = divmod(turns_per_radian(2 * scale - x.scale), 1 << scale)
    data = protocol.multiply(x.data, ring_constant(context, whole, x.shape))
    if magnitude(x) >> (scale - accuracy(context, _NEAR_POLE + 3)):
        fraction = Fraction(ring.constant(rest << 2), trailing_zeros=2)
        data = protocol.add(data, protocol.truncate(x.data, fraction, context.settings.exact_truncation))
    return secret(context, data, REAL, scale)


def wave(turns: Value, curve: Curve) -> Value:
    """A sine or cosine, precise enough to divide by."""
    context = turns.context
    return rounded_to(evaluate(turns, curve, accuracy(context, 4)), inner_scale(context, _NEAR_POLE))


@ops.elementwise(np.sin)
def sin(x: Value) -> Value:
    return rounded_to(evaluate(x.once(_turns), SINE, accuracy(x.context, 2)))


@ops.elementwise(np.cos)
def cos(x: Value) -> Value:
    return rounded_to(evaluate(x.once(_turns), COSINE, accuracy(x.context, 2)))


@ops.elementwise(np.tan)
def tan(x: Value) -> Value:
    return quotient(wave(x.once(_turns), SINE), wave(x.once(_turns), COSINE))


def _atan_exp(x: np.ndarray) -> np.ndarray:
    return np.arctan(np.exp(x))


def _angle(log_slope: Value) -> Value:
    reach = log_reach(log_slope.context)
    return saturating(log_slope, Curve(_atan_exp, -reach, reach), 0.0, math.pi / 2)


def _with_sign(size: Value, x: Value) -> Value:
    return ops.select(x < 0, -size, size)


@ops.elementwise(np.arctan)
def atan(x: Value) -> Value:
    return _with_sign(_angle(log_of(x, _GUARD, signed=True)), x)


@ops.elementwise(np.arctan2)
def atan2(y: Value, x: Value) -> Value:
    # A zero x counts as larger than a zero y, and smaller than any other.
    acute = _angle(log_of(y, _GUARD, signed=True) - log_of(x, _GUARD, signed=True, at_zero=45 - LOG_LIMIT))
    return _with_sign(ops.select(x < 0, math.pi - acute, acute), y)


def _asinh_exp(x: np.ndarray) -> np.ndarray:
    return np.arcsinh(np.exp(x))


def _acosh_one_plus_exp(x: np.ndarray) -> np.ndarray:
    return 2 * np.arcsinh(np.exp((x - LN2) / 2))


def _like_log(log: Value, function: Callable[..., np.ndarray]) -> Value:
    """A curve in log(x) that is 0 at x = 0, and tends to log(2 x)."""
    reach = log_reach(log.context)
    return saturating(log, Curve(function, -reach, reach), 0.0, rounded_to(log + LN2))


@ops.elementwise(np.arcsinh)
def asinh(x: Value) -> Value:
    return _with_sign(_like_log(log_of(x, _GUARD, signed=True), _asinh_exp), x)


@ops.elementwise(np.arccosh, undefined=_OUTSIDE)
def acosh(x: Value) -> Value:
    return _like_log(log_of(x - 1, _GUARD), _acosh_one_plus_exp)


def _atanh(x: Value) -> Value:
    """With guard bits. At 1 and -1 it is far beyond its other values."""
    x = assume(x, -2, 2)
    twice = log_of(1 + x, _GUARD) - log_of(1 - x, _GUARD)
    return ops.encoded(twice, scale=twice.scale + 1)


@ops.elementwise(np.arctanh, undefined=_OUTSIDE)
def atanh(x: Value) -> Value:
    return rounded_to(_atanh(x))


def _of_atanh(x: Value, function: Callable[..., np.ndarray], left: float, right: float) -> Value:
    reach = log_reach(x.context) / 2
    return saturating(_atanh(x), Curve(function, -reach, reach), left, right)


def _asin_tanh(x: np.ndarray) -> np.ndarray:
    return np.arctan(np.sinh(x))


def _acos_tanh(x: np.ndarray) -> np.ndarray:
    return 2 * _atan_exp(-x)


def _erf_inv_tanh(x: np.ndarray) -> np.ndarray:
    return np.sign(x) * scipy.special.erfcinv(2 * scipy.special.expit(-2 * np.abs(x)))


@ops.elementwise(np.arcsin, undefined=_OUTSIDE)
def asin(x: Value) -> Value:
    return _of_atanh(x, _asin_tanh, -math.pi / 2, math.pi / 2)


@ops.elementwise(np.arccos, undefined=_OUTSIDE)
def acos(x: Value) -> Value:
    return _of_atanh(x, _acos_tanh, math.pi, 0.0)


@ops.elementwise(scipy.special.erfinv, undefined=_OUTSIDE)
def erf_inv(x: Value) -> Value:
    end = math.ceil(4 * _erf_inv_tanh(np.array(log_reach(x.context) / 2))) / 4
    return _of_atanh(x, _erf_inv_tanh, -end, end)
