"""Roots and powers."""

import functools
from collections.abc import Callable

import numpy as np

from hal import ops
from hal.core import REAL, Value, apply_elementwise, assume, check, evaluate_public, full, to_secret
from hal.core.check import ZERO_DIVISOR
from hal.fixed.curves import inner_scale
from hal.fixed.exponential import exponential
from hal.fixed.limbs import half_ring, rounded_to, sole_constant, wide_product
from hal.fixed.mantissas import finite, logarithm, mark_large_powers, normalise, root
from hal.ops import infinity, ranges

_NEGATIVE = "a negative number has no real root or fractional power"
_LOG_GUARD = 5  # bits, for exponents up to 64
_MAX_PRODUCTS = 8  # a whole exponent of `power` up to this is worked out by multiplying


def _root(x: Value, exponent: float, parity: int, reference: Callable[..., np.ndarray]) -> Value:
    def operation(x: Value) -> Value:
        return infinity.through(lambda rest: root(rest, exponent, parity), reference, x)

    reasons = [ZERO_DIVISOR] * (exponent < 0) + [_NEGATIVE] * (not parity)
    return apply_elementwise(
        operation, reference, [x], undefined="; or else ".join(reasons) or check.UNDEFINED
    )


def sqrt(x: Value) -> Value:
    return _root(x, 0.5, 0, np.sqrt)


def rsqrt(x: Value) -> Value:
    return _root(x, -0.5, 0, lambda x: 1 / np.sqrt(x))


def cbrt(x: Value) -> Value:
    return _root(x, 1 / 3, -1, np.cbrt)


def by_squaring(x: Value, n: int, multiply: Callable[[Value, Value, int], Value]) -> Value:
    """x^n in the fewest levels of products. `multiply` is also told which power it makes."""

    @functools.cache
    def raised(k: int) -> Value:
        return x if k == 1 else multiply(raised(k - k // 2), raised(k // 2), k)

    return raised(n)


def integer_power(x: Value, n: int) -> Value:
    """A positive power of a real number is a product, and has a product's range."""
    if n == 0:
        return full(x.context, x.shape, 1, x.dtype)
    if x.dtype != REAL or n == 1 or (n > 0 and x.scale == 0 and not x.sentinels):
        return by_squaring(x, n, lambda a, b, _: a * b)
    if n < 0 or x.sentinels:
        return _constant_power(x, n)
    bits = x.context.fraction_bits
    spare = 2 * (half_ring(x.context) - bits)

    def multiply(a: Value, b: Value, k: int) -> Value:
        """A low power is far from the limit, and so can keep more places."""
        exact, extra = ops.product(a, b), max(0, spare * (n - 2 * k) // (2 * n))
        if n <= _MAX_PRODUCTS:
            ranges.factors(a, b, 1, exact)
        elif k == n:  # the low powers fill their words, and there are rounds enough to compare x itself
            mark_large_powers(check.unobserved(x), n, extra=bits)
        return exact if k == n else rounded_to(exact, min(exact.scale, bits + extra))

    unrounded = apply_elementwise(
        lambda x: by_squaring(x, n, multiply), lambda x: by_squaring(x, n, lambda a, b, _: a * b), [x]
    )
    return ops.rounded(unrounded)


def _constant_power(x: Value, exponent: float) -> Value:
    parity = 0 if exponent % 1 else -1 if exponent % 2 else 1
    bits = x.context.fraction_bits

    def reference(x: np.ndarray) -> np.ndarray:
        return x ** float(exponent)

    def of_finite(x: Value) -> Value:
        if parity and 0 < exponent <= _MAX_PRODUCTS:
            mark_large_powers(x, exponent)
            return by_squaring(x, int(exponent), lambda a, b, _: wide_product(a, b, bits))
        return _general_power(x, full(x.context, x.shape, exponent, REAL))

    if -3 <= exponent < 2 and exponent != 1:
        return _root(x, exponent, parity, reference)
    undefined = ZERO_DIVISOR if exponent < 0 else _NEGATIVE
    return apply_elementwise(
        lambda x: infinity.through(of_finite, reference, x), reference, [x], undefined=undefined
    )


def _is_odd(y: Value) -> Value:
    """Of a whole real number."""
    if not y.is_secret:
        return evaluate_public(y.context, lambda y: y % 2 == 1, [y])
    return ops.sign_bit(y, y.scale + 1)


def _general_power(x: Value, y: Value) -> Value:
    """exp(y log |x|), with the sign and the zeros put right."""
    context = x.context
    if x.is_secret:
        number = normalise(finite(x), signed=True)
        log = rounded_to(logarithm(number, _LOG_GUARD), inner_scale(context, _LOG_GUARD + 3))
        # Any larger exponent could overflow the product, and would give 0 or overflow the result anyway.
        largest = float(context.settings.limit(log.scale) >> (log.scale + 7))
        below, above = y < -largest, y > largest
        kept = assume(ops.select(below ^ above, ops.select(below, -largest, largest), y), -largest, largest)
        is_zero = number.is_zero
        exponent = wide_product(log, kept, context.fraction_bits) if y.is_secret else log * kept
    else:
        is_zero = ops.equal(x, 0)
        exponent = y * evaluate_public(context, lambda x: np.log2(np.where(x == 0, 1, np.abs(x))), [x])
    size = exponential(to_secret(exponent), base=None if x.is_secret else 2)  # so that 2^n is exact
    vanishes = is_zero & ~ops.equal(y, 0)
    flips = (x < 0) & _is_odd(y)
    return ops.select(vanishes, 0.0, size) * (1 - 2 * ops.cast(flips, REAL))


@ops.elementwise(np.power, undefined=f"{_NEGATIVE}, and zero has no negative power")
def _power(x: Value, y: Value) -> Value:
    return _general_power(x, y)


def power(x: Value, y: Value) -> Value:
    """Of real numbers, wherever the result is in range."""
    x, y = ops.broadcast(ops.cast(x, REAL), ops.cast(y, REAL))
    exponent = sole_constant(y)
    if exponent is None:
        return _power(x, y)
    return _constant_power(x, exponent) if exponent else integer_power(x, 0)
