"""The gamma functions: their growth in closed form, and a curve in log(x) for the rest."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.special

from hal import ops
from hal.core import REAL, Value, apply_elementwise, assume
from hal.fixed.curves import accuracy, inner_scale, saturating
from hal.fixed.division import quotient
from hal.fixed.exponential import exponential
from hal.fixed.fitting import Curve
from hal.fixed.limbs import rounded_to, sole_constant, wide_product
from hal.fixed.mantissas import LN2, log_of, log_reach, precisely, root
from hal.fixed.trigonometric import COSINE, SINE, wave
from hal.ops import ranges

MAX_SHAPE = 32  # of an incomplete gamma function, unless it is one constant
_GUARD = 3  # bits, in the terms of a sum
_LOG_GUARD = 5  # bits, in a logarithm that is multiplied
_ASYMPTOTIC = 40  # from here on, four terms of Stirling's series are as good as a float64
_HALF_LOG_2PI = math.log(2 * math.pi) / 2
_POLE = "the gamma function has poles at zero and the negative integers"
_OUTSIDE = f"igamma(a, x) needs x >= 0 and a > 0; and a <= {MAX_SHAPE}, unless a is one public constant"


def _stirling_remainder(log: np.ndarray) -> np.ndarray:
    x = np.exp(log)
    series = np.polynomial.polynomial.polyval(x**-2, [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]) / x
    return np.where(x > _ASYMPTOTIC, _HALF_LOG_2PI + series, scipy.special.gammaln(x) - (x - 0.5) * log + x)


def _digamma_remainder(log: np.ndarray) -> np.ndarray:
    return scipy.special.digamma(np.exp(log) + 1) - log


def _remainder(log: Value, function: Callable[..., np.ndarray], limit: float) -> Value:
    reach = log_reach(log.context)
    return saturating(log, Curve(function, -reach, reach), 0.0, limit, extra=_GUARD)


def _half(x: Value) -> Value:
    return ops.encoded(x, scale=x.scale + 1)


def _log_gamma(x: Value, extra: int) -> Value:
    """For a negative x, the reflection formula leaves Stirling's main terms as they are."""
    context = x.context
    log = log_of(x, _LOG_GUARD, signed=True)
    rest = _remainder(log, _stirling_remainder, _HALF_LOG_2PI)
    if x.bounds[0] < 0:
        log_sine = log_of(wave(_half(x), SINE), _GUARD, signed=True)
        rest = ops.select(x < 0, math.log(math.pi) - log_sine - rest, rest)
    scale = context.fraction_bits + extra
    return wide_product(x, log - 1, scale) + rounded_to(rest - _half(log), scale)


@ops.elementwise(scipy.special.gammaln, undefined=_POLE)
def lgamma(x: Value) -> Value:
    ranges.terms(x, math.ceil(x.context.ring.bits * LN2))  # it grows as x log(x)
    return _log_gamma(x, 0)


@ops.elementwise(scipy.special.digamma, undefined=_POLE)
def digamma(x: Value) -> Value:
    log = log_of(x, _GUARD, signed=True)
    pole = root(x, -1, extra=_GUARD)
    if x.bounds[0] < 0:
        with x.context.recording.guard.unmarked():
            cotangent = quotient(wave(_half(x), COSINE), wave(_half(x), SINE), extra=_GUARD)
        pole = ops.select(x < 0, cotangent * math.pi, pole)
    return rounded_to(log + _remainder(log, _digamma_remainder, 0.0) - pole)


@functools.lru_cache(64)
def _distribution(a: float, bits: int, lowest_log: float) -> Curve:
    """P(a, x) between its tails: in x if those are close together, else in log(x)."""
    low, high = scipy.special.gammaincinv(a, 2.0**-bits), scipy.special.gammainccinv(a, 2.0**-bits)
    if a > MAX_SHAPE:
        return Curve(lambda x: scipy.special.gammainc(a, np.maximum(x, 0)), math.floor(low), math.ceil(high))
    low, high = (math.log(max(end, math.exp(lowest_log))) for end in (low, high))
    return Curve(
        lambda log: scipy.special.gammainc(a, np.exp(log)), math.floor(low), math.ceil(4 * high + 1) / 4
    )


def _for_constant_shape(a: float, x: Value) -> Value:
    curve = _distribution(a, accuracy(x.context, 2), -log_reach(x.context))
    return saturating(x if a > MAX_SHAPE else log_of(x, _GUARD), curve, 0.0, 1.0)


def _by_series(a: Value, x: Value) -> Value:
    """The sum of x^(a + n) exp(-x) / gamma(a + n + 1), each term by way of its logarithm."""
    context, bits = x.context, accuracy(x.context)
    largest = bits + 2 * MAX_SHAPE  # beyond bits + 2a, the sum is 1
    count = math.ceil(largest - MAX_SHAPE + math.sqrt(1.6 * bits * largest))
    is_one, is_zero = x > a + a + bits, ops.equal(x, 0)
    a, x = assume(a, 0, MAX_SHAPE), assume(x, 0, largest)
    log, scale = log_of(x, _LOG_GUARD), inner_scale(context, _LOG_GUARD)
    if a.is_secret:
        log_gamma = _log_gamma(a + 1, _GUARD)
    else:
        log_gamma = precisely(lambda a: scipy.special.gammaln(a + 1), a, scale)
    first = rounded_to(ops.product(a, log), scale) - x - log_gamma
    steps = np.arange(1.0, count).reshape(-1, *[1] * x.ndim)
    ratios = log - log_of(a + steps, _LOG_GUARD)
    logs = ops.cumsum(ops.concatenate([first[None], ratios]), 0)
    with context.recording.guard.unmarked():
        total = rounded_to(ops.sum(exponential(logs, extra=_LOG_GUARD), [0]))
    return assume(ops.select(is_one | is_zero, ops.cast(is_one, REAL), total), -1 / 64, 1 + 1 / 64)


def igamma(a: Value, x: Value) -> Value:
    """The regularised lower incomplete gamma function."""
    shape = sole_constant(a)
    is_constant = shape is not None and shape > 0

    def operation(a: Value, x: Value) -> Value:
        return _for_constant_shape(shape, x) if shape and is_constant else _by_series(a, x)

    def reference(a: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.where(is_constant | (a <= MAX_SHAPE), scipy.special.gammainc(a, x), np.nan)

    return apply_elementwise(operation, reference, ops.broadcast(a, x), undefined=_OUTSIDE)


def igammac(a: Value, x: Value) -> Value:
    return 1 - igamma(a, x)
