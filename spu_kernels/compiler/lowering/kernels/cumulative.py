"""Running sums, products, maxima and minima."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

import hal
from hal import Value
from hal.ordering.running_maxima import running_maximum
from spu_kernels.compiler.lowering.interpreter import apply, apply_to_factors
from spu_kernels.compiler.rules import rule
from spu_kernels.hlo.scan import scan_associative


def _cumulative(name: str) -> Callable[[Callable[[Value], Value]], Callable[[Value], Value]]:
    """Registers a scan that runs forwards along the first axis."""

    def register(forwards: Callable[[Value], Value]) -> Callable[[Value], Value]:
        @rule(name)
        def kernel(x: Value, *, axis: int, reverse: bool, **_: Any) -> Value:
            x = hal.moveaxis(x, axis, 0)
            return hal.moveaxis(forwards(x[::-1])[::-1] if reverse else forwards(x), 0, axis)

        return forwards

    return register


@_cumulative("cumsum")
def cumsum(x: Value) -> Value:
    return hal.cumsum(x, 0)


@_cumulative("cumprod")
def cumprod(x: Value) -> Value:
    return apply_to_factors(lambda x: scan_associative(lax.mul, x), x)


@_cumulative("cummax")
def cummax(x: Value) -> Value:
    return running_maximum(x, axis=0)


@_cumulative("cummin")
def cummin(x: Value) -> Value:
    return _reversed_order(cummax(_reversed_order(x)))


@_cumulative("cumlogsumexp")
def cumlogsumexp(x: Value) -> Value:
    """Sums relative to the running maximum. With that known first, all exponentials run at once."""
    may_be_infinite = x.format or any(map(math.isinf, x.sentinels))

    def ratio(low: Any, high: Any) -> Any:
        return jnp.exp(jnp.where(jnp.isinf(high), 0, low - high) if may_be_infinite else low - high)

    def combine(left: Any, right: Any) -> Any:
        return right[0], left[1] * ratio(left[0], right[0]) + right[1]

    def relative(x: Any, peak: Any) -> Any:
        return peak + jnp.log(scan_associative(combine, (peak, ratio(x, peak)))[1])

    return apply(relative, x, cummax(x))


def _reversed_order(x: Value) -> Value:
    """Larger where x is smaller. For integers that is ~x, which cannot overflow."""
    if x.dtype == hal.BOOL:
        return ~x
    return hal.subtract(sum(hal.full_bounds(x.context.settings, x.dtype, 0)), x) if x.is_integer else -x
