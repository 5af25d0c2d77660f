"""Infinities, and constants too large to encode, such as the masks of attention and pooling.

They are stored as one number beyond the range of finite values. A value that may hold one says so in
`huge`, and only such a value pays for the care taken here.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

import hal
from hal import check
from hal.encoding import largest_huge, ring_constant, to_secret
from hal.value import INDEX, REAL, Huge, Value, public, secret
from protocols.graph import compact


def beyond_range(x: Value) -> tuple[Value, Value]:
    """Whether each element is minus infinity, and whether it is plus infinity."""
    if "beyond_range" not in x.notes:
        x.notes["beyond_range"] = (
            ~hal.less(-np.inf, check.unobserved(x)),
            ~hal.less(check.unobserved(x), np.inf),
        )
    return x.notes["beyond_range"]


def is_finite(x: Value) -> Value:
    below, above = beyond_range(x)
    finite = ~(below ^ above)
    return check.observe(finite, check.by_lane(check.typed(np.isfinite, [REAL]), True), [x])


def split(x: Value) -> tuple[Value, Value]:
    """x with zero for each infinity, and an integer that is -1 or 1 there and 0 elsewhere."""
    x = check.unobserved(to_secret(x))
    below, above = beyond_range(x)
    finite = to_secret(hal.select(below ^ above, 0.0, x))
    return secret(x.context, finite.data, REAL, finite.scale, finite.bounds), hal.subtract(above, below)


def join(finite: Value, direction: Value, huge: Huge) -> Value:
    """The inverse of `split`, but for a finite part that an infinity then absorbs."""
    context, protocol = finite.context, finite.context.protocol
    finite, direction = to_secret(finite, context.fraction_bits), to_secret(direction)
    jump = protocol.multiply(direction.data, ring_constant(context, context.settings.infinity, finite.shape))
    return secret(context, protocol.add(finite.data, jump), REAL, finite.scale, finite.bounds, huge)


def settled(x: Value) -> Value:
    """x with each infinity exact. Otherwise one that is revealed would show what had been added to it."""
    return replace(join(*split(x), x.huge), shadow=x.shadow) if any(x.huge) else x


def through_linear(function: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """A sum of values that may be infinite. Opposite infinities cancel."""
    finite, directions = zip(*map(split, operands))
    count = function(*directions)
    return join(function(*finite), hal.subtract(count > 0, count < 0), largest_huge(operands))


def _too_large(factor: Value) -> np.ndarray:
    """Where a constant takes even the smallest number past the limit."""
    return np.abs(compact(factor.data)) >= 2.0 ** (factor.context.ring.bits - 2)


def saturates(factor: Value) -> bool:
    return factor.is_constant and bool(_too_large(factor).any())


def times_public(x: Value, factor: Value) -> Value:
    context = x.context
    finite, direction = split(x)
    largest = max(x.huge)
    if saturates(factor):
        too_large = public(context, _too_large(factor))
        largest = max(largest, float(np.abs(compact(factor.data)).max()))
        direction = hal.select(too_large, hal.subtract(x > 0, x < 0), direction)
        finite = finite * hal.select(too_large, 0.0, factor)
    else:
        finite = finite * factor
    direction = to_secret(hal.cast(direction * hal.subtract(factor > 0, factor < 0), INDEX))
    keeps_sides = factor.is_constant and compact(factor.data).min(initial=0) >= 0 and not saturates(factor)
    return join(finite, direction, x.huge if keeps_sides else (largest, largest))
