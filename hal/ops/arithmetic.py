"""Sums and products, in fixed point and in integers."""

import functools
import itertools
import math
from dataclasses import replace
from fractions import Fraction as Rational
from typing import Any

import numpy as np

from hal.core import REAL, Bounds, Unrounded, Value, check, infinities, overloadable, public, secret
from hal.core.encoding import (
    MAX_SENTINELS,
    aligned,
    is_whole,
    map_public,
    natural_scale,
    ring_constant,
    to_secret,
)
from hal.ops import infinity, ranges
from hal.ops.comparison import equal, select
from hal.ops.elementwise import elementwise
from hal.ops.promotion import as_number, promote
from protocols.defaults import Fraction
from protocols.runtime import Data, Tensor, compact

_SIGNIFICANT_BITS_OF_A_ROUNDED_FACTOR = 40  # between a float32's 24 and a float64's 53


def _is_constant(x: Value, number: float) -> bool:
    return x.is_constant and bool(np.all(compact(x.data) == number))


@elementwise(np.add)
def add(x: Value, y: Value) -> Value:
    if _is_constant(x, 0) or _is_constant(y, 0):
        return x if x.is_secret else y
    # JAX interleaves arrays by padding with zeros and adding. As a mere copy, that keeps shares simple.
    for axis, (in_x, in_y) in enumerate(zip(x.notes.support, y.notes.support)):
        if not (in_x & in_y).any():
            return select(in_x.reshape(-1, *[1] * (x.ndim - 1 - axis)), x, y)
    return add_numbers(x, y)


@overloadable
def add_numbers(x: Value, y: Value) -> Value:
    if infinities.of(x) or infinities.of(y):  # a sentinel absorbs a finite number
        ranges.addends_with_sentinels(x, y)
        cases = itertools.chain(*infinity.meetings(x, y, np.add))
        total = add(check.unobserved(infinities.finite(x)), check.unobserved(infinities.finite(y)))
        return infinity.join(total, cases, infinities.of(x) + infinities.of(y))
    unrounded = _unrounded_sum(x, y) or _unrounded_sum(y, x)
    x, y = ranges.addends(*aligned([x, y]))
    bounds = x.bounds[0] + y.bounds[0], x.bounds[1] + y.bounds[1]
    total = secret(x.context, x.context.protocol.add(x.data, y.data), x.dtype, x.scale, bounds)
    return replace(total, unrounded=unrounded) if unrounded else total


def _unrounded_sum(x: Value, y: Value) -> Unrounded | None:
    """For a mean plus a constant, as under the root of a normalisation: the constant can join the sum."""
    if not (x.unrounded and y.is_constant and compact(y.data).size == 1 and x.scale == natural_scale(y)):
        return None
    total, factor = x.unrounded
    if (
        isinstance(factor, Tensor)
        or factor.size != 1
        or not 2.0**-24 < factor.item() < 1
        or not abs(compact(y.data).item()) < 1
    ):
        return None
    step = round(math.ldexp(compact(y.data).item(), x.scale) / factor.item())
    bounds = total.bounds[0] + step, total.bounds[1] + step
    if max(map(abs, bounds)) > x.context.settings.limit(total.scale):
        return None
    data = x.context.protocol.add(total.data, ring_constant(x.context, step, x.shape))
    return Unrounded(secret(x.context, data, REAL, total.scale, bounds), factor)


@elementwise(np.subtract)
@overloadable
def subtract(x: Value, y: Value) -> Value:
    if infinities.of(x) or infinities.of(y):
        ranges.addends_with_sentinels(x, y)
        return add(x, negate(y if y.is_constant else to_secret(y)))
    x, y = ranges.addends(*aligned([x, y]))
    bounds = x.bounds[0] - y.bounds[1], x.bounds[1] - y.bounds[0]
    return secret(x.context, x.context.protocol.subtract(x.data, y.data), x.dtype, x.scale, bounds)


@elementwise(np.negative)
@overloadable
def negate(x: Value) -> Value:
    data = x.context.protocol.subtract(ring_constant(x.context, 0, x.shape), x.data)
    bounds = -x.bounds[1], -x.bounds[0]
    result = secret(x.context, data, x.dtype, x.scale, bounds, [-sentinel for sentinel in x.sentinels])
    if x.notes.marks is not None:
        result.notes.marks = {-sentinel: mark for sentinel, mark in x.notes.marks.items()}
    return result


def product_bounds(x: Bounds, y: Bounds) -> Bounds:
    corners = [a * b for a, b in itertools.product(x, y)]
    return min(corners), max(corners)


@elementwise(np.multiply)
@overloadable
def product(x: Value, y: Value) -> Value:
    """x * y with nothing rounded: the scales add, and the range shrinks to match."""
    x, y = to_secret(x), to_secret(y)
    low, high = product_bounds(x.bounds, y.bounds)
    sentinels: tuple[float, ...] = ()
    for value, other in ((x, y), (y, x)):
        if other.scale == 0 and 0 <= other.bounds[0] <= other.bounds[1] <= 1 and value.sentinels:
            sentinels = value.sentinels
    data = x.context.protocol.multiply(x.data, y.data)
    bounds = (max(low, 0) if x.data is y.data else low), high
    result = secret(x.context, data, x.dtype, x.scale + y.scale, bounds, sentinels)
    if not sentinels:
        ranges.factors(x, y, 1, result, (-1, -1) if x.ndim else (None, None))
    return result


@overloadable
def multiply(x: Any, y: Any) -> Value:
    x, y = promote([x, y], numeric=True)
    if x.dtype == REAL and x.is_secret != y.is_secret:
        return _times_public(*((x, y) if x.is_secret else (y, x)))
    return rounded(product(x, y))


def rounded(x: Value) -> Value:
    """x with no more than the usual fraction bits."""
    return rescale(x, scale=x.context.fraction_bits) if x.scale > x.context.fraction_bits else x


@elementwise(lambda x, scale, exact=False: np.floor(x * 2.0**scale) / 2.0**scale if exact else x)
def rescale(x: Value, *, scale: int, exact: bool = False) -> Value:
    """A real number with `scale` fraction bits: rounded down if `exact`, else either way."""
    if scale >= x.scale:
        return to_secret(x, scale)
    return _times_factor(x, np.asarray(2.0 ** (scale - x.scale)), scale, exact)


@elementwise(np.multiply)
def _times_public(x: Value, factor: Value) -> Value:
    """The factor is never encoded, so it keeps its precision however large or small it is."""
    context = x.context
    if _is_constant(factor, 1) or _is_constant(factor, -1):
        return x if _is_constant(factor, 1) else -x
    if not factor.fact(lambda real: bool(np.all(np.abs(real) <= 1)), False):
        ranges.by_public(
            x,
            factor,
            functools.partial(_gain, _too_large(factor)),
            -1 if x.ndim else None,
            context.settings.limit(x.scale),
        )
    if x.sentinels or _too_large(factor).any():
        return _times_sentinels(x, factor)
    unrounded = None if context.settings.exact_truncation else x.unrounded
    if is_whole(factor) and not (unrounded and _has_a_factor(x, unrounded)):
        return product(x, factor)

    scale = max(x.scale, context.fraction_bits)
    if x.scale == 0 and max(map(abs, x.bounds)) <= 1:  # rounding the factor is as good, and needs no opening
        return product(x, factor)
    steps = [factor.data, np.asarray(2.0 ** (scale - x.scale))]
    if unrounded:
        x = unrounded.secret.within(context)
        steps.append(unrounded.factor)
    combined = map_public(context, lambda *each: math.prod(each[1:]) * each[0], x.shape, *steps)
    return _times_factor(x, compact(combined) if isinstance(combined, np.ndarray) else combined, scale)


def _gain(is_mask: np.ndarray, factor: np.ndarray, columns: int) -> np.ndarray:
    sizes = np.where(is_mask, 0, np.nan_to_num(np.abs(compact(factor))))
    return np.broadcast_to(sizes.reshape(-1, sizes.shape[-1]).max(0) if columns > 1 else sizes.max(), columns)


def _has_a_factor(x: Value, unrounded: Unrounded) -> bool:
    """Whether it was scaled by a public number, and not merely cut to fewer fraction bits."""
    cut = 2.0 ** (x.scale - unrounded.secret.scale)
    return isinstance(unrounded.factor, Tensor) or bool(np.any(unrounded.factor != cut))


def _too_large(factor: Value) -> np.ndarray:
    """Where a constant takes even the smallest number past the limit."""
    return np.abs(compact(factor.data) if factor.is_constant else 0) >= 2.0 ** (factor.context.ring.bits - 2)


def _times_sentinels(x: Value, factor: Value) -> Value:
    """A factor that is too large counts x by its sign. So does a sentinel, unless the factors are few."""
    too_large, cases = public(x.context, _too_large(factor)), []
    numbers = np.unique(compact(factor.data)).tolist() if factor.is_constant else []
    if 0 < len(numbers) <= MAX_SENTINELS:
        groups = [(equal(factor, number), number) for number in numbers]
    else:
        groups = [(factor > 0, 1.0), (factor < 0, -1.0), (equal(factor, 0), 0.0)]
    for sentinel, mark in infinities.marks(x).items():
        cases += [(mark & ~too_large & at, infinity.outcome(np.multiply, sentinel, by)) for at, by in groups]
    if too_large.data.any():
        for sentinel, mark in infinities.marks(select(too_large, factor, 0.0)).items():
            cases += [(mark & (x > 0), sentinel), (mark & (x < 0), -sentinel)]
    return infinity.join(infinities.finite(x) * select(too_large, 0.0, factor), cases, x.sentinels)


def _times_factor(x: Value, factor: Data, scale: int, exact: bool = False) -> Value:
    """The encoded integer times a real factor, labelled with `scale`."""
    context, ring, protocol = x.context, x.context.ring, x.context.protocol
    places = ring.bits - 2

    def whole(real: np.ndarray) -> np.ndarray:
        return ring.encode(np.floor(np.ldexp(np.rint(np.ldexp(real, places)), -places)), 0)

    def numerator(real: np.ndarray) -> np.ndarray:
        return ring.shift_left(ring.encode(real, places), 2)

    def times_whole() -> Any:
        return protocol.multiply(x.data, protocol.constant(ring, map_public(context, whole, x.shape, factor)))

    exact = exact or context.settings.exact_truncation
    fraction = Fraction(map_public(context, numerator, factor.shape, factor), trailing_zeros=2)
    if not isinstance(factor, np.ndarray):
        is_small = public(context, factor, REAL).fact(lambda real: bool(np.all(np.abs(real) <= 1)), False)
        largest = max(map(abs, x.bounds))
        data = protocol.add(protocol.truncate(x.data, fraction, exact), times_whole())
        result = secret(context, data, REAL, scale, (-largest, largest) if is_small else None)
        return replace(result, unrounded=Unrounded(x, factor)) if is_small and not exact else result

    factor = np.nan_to_num(factor)
    ends = factor.min(initial=np.inf if factor.size else 0), factor.max(initial=-np.inf if factor.size else 0)
    corners = [Rational(end) * bound for end in ends for bound in x.bounds]
    bounds = math.floor(min(corners)), math.ceil(max(corners))
    used = _fraction_places(factor, places)
    if not used:
        return secret(context, times_whole(), REAL, scale, bounds)
    # 6 * (1 / 3) must not fall a whole step short of 2 because 1 / 3 is itself rounded.
    is_rounded = _fraction_places(np.frexp(factor)[0], places) > _SIGNIFICANT_BITS_OF_A_ROUNDED_FACTOR
    fraction = fraction._replace(trailing_zeros=ring.bits - used, nudge=is_rounded << (ring.bits - 12))
    data = protocol.truncate(x.data, fraction, exact)
    if ends[0] < 0 or ends[1] >= 1:
        data = protocol.add(data, times_whole())
    result = secret(context, data, REAL, scale, bounds)
    return result if exact else replace(result, unrounded=Unrounded(x, factor))


def _fraction_places(factor: np.ndarray, most: int) -> int:
    """The binary places that the factors need, up to `most`."""
    fewest = 0
    while fewest < most:
        middle = (fewest + most) // 2
        shifted = np.ldexp(factor, middle)
        fewest, most = (fewest, middle) if np.all(shifted == np.floor(shifted)) else (middle + 1, most)
    return most


def divide_by_public(x: Value, divisor: Value) -> Value:
    """A real quotient. The reciprocal is taken in float64."""
    inverse = map_public(x.context, lambda array: 1 / array.astype(REAL), divisor.shape, divisor.data)
    return multiply(as_number(x, REAL), public(x.context, inverse, REAL))
