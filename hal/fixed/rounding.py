"""Real numbers to whole ones, and their remainders. These are exact: JAX's answers are discrete."""

import math
from collections.abc import Callable

import numpy as np

from hal import ops
from hal.core import BOOL, REAL, Value, aligned, probes, secret, to_secret
from hal.core.hazards import Cause
from hal.integers.division import divide_magnitudes
from hal.ops import infinity
from hal.ops.arithmetic import _times_factor
from protocols.runtime import Data, compact


def _keeping_infinities(rounding: Callable[[Value], Value], x: Value) -> Value:
    return infinity.through(rounding, np.positive, x) if x.scale else x


def _floor(x: Value) -> Value:
    return ops.rescale(x, scale=0, exact=True)


def _is_multiple(x: Value, exponent: int) -> Value:
    """Of 2^exponent."""
    return secret(x.context, x.context.protocol.is_zero(x.data, x.scale + exponent), BOOL)


@ops.elementwise(np.floor)
def floor(x: Value) -> Value:
    return _keeping_infinities(_floor, x)


@ops.elementwise(np.ceil)
def ceil(x: Value) -> Value:
    return _keeping_infinities(lambda x: -_floor(-x), x)


@ops.elementwise(np.rint)
def round_half_to_even(x: Value) -> Value:
    return _keeping_infinities(lambda x: _floor(x + 0.5) - _is_multiple(x - 0.5, 1), x)


@ops.elementwise(lambda x: np.trunc(x + np.copysign(0.5, x)))
def round_half_away(x: Value) -> Value:
    return _keeping_infinities(lambda x: _floor(x + 0.5) - (_is_multiple(x + 0.5, 0) & (x < 0)), x)


@ops.elementwise(np.fmod, undefined="a remainder is taken of an infinity, or modulo zero")
def remainder(x: Value, y: Value) -> Value:
    """With the sign of x, as C's fmod."""
    if y.context.settings.guard:
        probes.mark(ops.equal(y, 0), Cause.DIVISOR)
    if y.is_secret:
        x, y = aligned([x, y])
        rest = _remainder_by_secret(ops.absolute(x), ops.absolute(y))
    else:
        rest = _remainder_by_public(ops.absolute(x), ops.absolute(y))
    return ops.select(x < 0, -rest, rest)


def _remainder_by_secret(x: Value, y: Value) -> Value:
    """The encodings are divided as integers."""
    quotient = divide_magnitudes(ops.encoded(x, np.uint64), ops.encoded(y, np.uint64))
    rest = x.context.protocol.subtract(x.data, x.context.protocol.multiply(quotient.data, y.data))
    return secret(x.context, rest, REAL, x.scale, (0, min(x.bounds[1], y.bounds[1])))


def _remainder_by_public(x: Value, y: Value) -> Value:
    """The divisor is never encoded, or the quotient would multiply its rounding error."""
    context = x.context
    scale = max(x.scale, context.fraction_bits)
    x, half_range = to_secret(x, scale), 2.0 ** (context.ring.bits - 3 - scale)
    divisor = ops.minimum(ops.maximum(y, 2.0**-scale), half_range)
    step = compact(divisor.data) if y.is_constant else divisor.data

    def factor(function: Callable[[np.ndarray], np.ndarray]) -> Data:
        return context.graph.local(lambda step: np.asarray(function(step * 2.0**scale)), step.shape, step)

    estimate = _times_factor(x, factor(np.reciprocal), 0)
    quotients = ops.stack([estimate + float(offset) for offset in (-2, -1, 0, 1)])
    rests = x + _times_factor(quotients, factor(np.negative), scale, exact=True)
    largest = math.ceil(float(step.max(initial=0) if y.is_constant else half_range) * 2**scale)
    reach = min(3 * largest + 1, (1 << (context.ring.bits - 1)) - 1)
    fits = Value(context, rests[1:].data, REAL, scale, (-reach, reach)) >= 0
    rest = rests[0] + ops.sum(ops.select(fits, rests[1:] - rests[:-1], 0.0), [0])
    rest = secret(context, rest.data, REAL, scale, (0, largest))
    once = ops.select(x < y, x, x - ops.minimum(y, 2 * half_range - 1))
    return ops.select(y > half_range, once, rest)
