"""Numbers as ring elements and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hal.core.context import Context, Settings
from hal.core.value import BOOL, REAL, Bounds, Sentinels, Value, public, secret
from protocols.errors import RangeError
from protocols.ring import BIT, Ring
from protocols.runtime import Data, Local, Parameter, Shape, Tensor, compact

FLOATS = 'numbers="float"'
# Two masks, their sum and an infinity. A sum of two values costs the product of their counts.
MAX_SENTINELS = 4


def ring_of(settings: Settings, dtype: np.dtype) -> Ring:
    return BIT if dtype == BOOL else settings.ring


def encode(settings: Settings, array: np.ndarray, what: str) -> np.ndarray:
    """An array of a HAL dtype as ring elements. The error names no element: it may be a secret."""
    if array.dtype != REAL:
        return array if array.dtype == BOOL else settings.ring.from_integers(array)
    scale = settings.fraction_bits
    if not np.abs(array).max(initial=0) <= settings.limit(scale) / 2**scale:
        if np.isnan(array).any():
            raise RangeError(
                f"{what} holds NaN, which fixed point cannot encode: fill it in, or use {FLOATS}"
            )
        exponent = settings.ring_bits - 2 - scale
        wider = " or ring=128" * (settings.ring_bits == 64 and bool(np.abs(array).max() < 2.0**99))
        raise RangeError(f"{what} holds a number beyond 2^{exponent}: to encode it, use {FLOATS}{wider}")
    return settings.ring.encode(array, scale)


def decode(
    settings: Settings, elements: np.ndarray, dtype: np.dtype, scale: int, sentinels: Sentinels
) -> np.ndarray:
    if dtype != REAL:
        return np.asarray(elements if dtype == BOOL else settings.ring.low_word(elements).astype(dtype))
    values = settings.ring.decode(elements, scale)
    for sentinel in sentinels:
        values = np.where(values == settings.saturated(np.array(sentinel), scale), sentinel, values)
    return values


def map_public(context: Context, function: Callable[..., Any], shape: Shape, *arrays: Any) -> Data:
    """An elementwise function of public arrays, which does not repeat itself over a broadcast."""

    def apply(*operands: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.broadcast_to(function(*(compact(np.asarray(each)) for each in operands)), shape)

    return context.graph.local(apply, shape, *arrays)


def is_whole(x: Value) -> bool:
    """Whether a public value is known to need no fraction bits."""
    if x.dtype != REAL:
        return True
    largest = x.context.settings.largest_finite(0)
    return x.fact(
        lambda values: bool(np.all((np.floor(values) == values) & (np.abs(values) <= largest))), False
    )


def natural_scale(x: Value) -> int:
    return x.scale if x.is_secret else 0 if is_whole(x) else x.context.fraction_bits


def to_secret(x: Value, scale: int | None = None) -> Value:
    """x as a secret with at least its own scale, for no message. Constants past the limit saturate."""
    context, settings, ring = x.context, x.context.settings, x.context.ring
    scale = natural_scale(x) if scale is None else scale
    if x.is_secret:
        if scale == x.scale:
            return x
        factor = 1 << (scale - x.scale)
        data = context.protocol.multiply(x.data, ring_constant(context, factor, x.shape))
        bounds = x.bounds[0] * factor, x.bounds[1] * factor
        return replace(secret(context, data, x.dtype, scale, bounds), shadow=x.shadow)

    known: Bounds | None = None
    sentinels: Sentinels = ()
    if x.dtype != REAL:
        elements = map_public(context, lambda array: encode(settings, array, ""), x.shape, x.data)
        if x.is_constant and x.size:
            known = int(compact(x.data).min()), int(compact(x.data).max())
    elif x.is_constant:
        values = np.where(np.isnan(compact(x.data)), 0, compact(x.data))
        sentinels = _sentinels_in(settings, values, scale)
        values = (
            settings.saturated(nearest_sentinel(settings, sentinels, values, scale), scale)
            if sentinels
            else values
        )
        elements = np.broadcast_to(ring.encode(values, scale), x.shape)
        ends = (values.min(), values.max()) if values.size else (0, 0)
        known = round(math.ldexp(ends[0], scale)), round(math.ldexp(ends[1], scale))
    else:
        what = f"{context.graph.source}: a public value"
        sentinels = public_sentinels(x)
        elements = map_public(
            context, lambda array: _saturating(settings, array, scale, sentinels, what), x.shape, x.data
        )
    data = context.protocol.constant(BIT if x.dtype == BOOL else ring, elements)
    shadow = None
    if settings.observed:
        shadow = map_public(context, lambda array: shadow_of(array, scale), x.shape, x.data)
    return replace(secret(context, data, x.dtype, scale, known, sentinels), shadow=shadow)


def public_sentinels(x: Value) -> Sentinels:
    """The infinities that a public value is expected to hold: those of the constants that it derives from.

    So a mask that a loop makes from its counter works as a constant one does.
    """
    if x.dtype != REAL:
        return ()
    settings, known = x.context.settings, x.context.recording.public_sentinels
    found: list[float] = []
    seen, pending = set(), [x.data]
    while pending:
        data = pending.pop()
        if isinstance(data, Tensor) and data in known:
            found += known[data]
        elif isinstance(data, Parameter):
            found += x.context.graph.local(_masks_in, (), settings, data).assume()
        elif isinstance(data, Local) and data not in seen:
            seen.add(data)
            pending += data.operands
        elif isinstance(data, np.ndarray) and data.dtype == REAL:
            found += _sentinels_in(settings, compact(data), settings.fraction_bits)
    sentinels = _sentinels_in(settings, np.array(found), settings.fraction_bits)
    if not x.is_constant:
        known[x.data] = sentinels
    return sentinels


def _masks_in(settings: Settings, parameter: Any) -> Sentinels:
    """As a constant's would be found. A NaN is never encoded at run time, so it needs a constant."""
    if getattr(parameter, "dtype", None) != REAL:
        return ()
    if np.isnan(compact(parameter)).any():
        raise RangeError("a public value holds NaN")
    return _sentinels_in(settings, compact(parameter), settings.fraction_bits)


def _sentinels_in(settings: Settings, values: np.ndarray, scale: int) -> Sentinels:
    """Of too many, the two ends of each sign."""
    sentinels = values[np.abs(values) > settings.largest_finite(scale)]
    sentinels = sentinels[np.unique(settings.saturated(sentinels, scale), return_index=True)[1]]
    if len(sentinels) > MAX_SENTINELS:
        sentinels = np.unique(
            [side[[0, -1]] for side in (sentinels[sentinels < 0], sentinels[sentinels > 0]) if side.size]
        )
    return tuple(sentinels.tolist())


def nearest_sentinel(
    settings: Settings, sentinels: Sentinels, values: np.ndarray, scale: int | None = None
) -> np.ndarray:
    """With the nearest sentinel of the same sign, if there is one, for each number that is not finite."""
    scale = settings.fraction_bits if scale is None else scale
    gaps = np.abs(
        settings.saturated(values, scale)[..., None] - settings.saturated(np.array(sentinels), scale)
    )
    nearest = np.array(sentinels)[gaps.argmin(-1)]
    is_sentinel = (np.abs(values) > settings.largest_finite(scale)) & ((nearest < 0) == (values < 0))
    return np.where(is_sentinel, nearest, values)


def _saturating(
    settings: Settings, array: np.ndarray, scale: int, sentinels: Sentinels, what: str
) -> np.ndarray:
    """Encodes a public array at run time. It may be past the limit only on a side that has a sentinel."""
    extra = scale - settings.fraction_bits
    if not sentinels:
        return encode(settings, np.ldexp(array, extra), what)
    array = nearest_sentinel(settings, sentinels, array)
    encode(settings, np.ldexp(np.where(np.isin(array, sentinels), 0, array), extra), what)
    return settings.ring.encode(settings.saturated(array, scale), scale)


def shadow_of(array: np.ndarray, scale: int) -> np.ndarray:
    """What the observer keeps for an array: as it is encoded, and as it really is."""
    shadow = np.empty(array.shape, np.complex128)
    shadow.imag = array
    with np.errstate(all="ignore"):
        shadow.real = np.rint(shadow.imag * 2.0**scale) / 2.0**scale if scale else shadow.imag
    return shadow


def ring_constant(context: Context, integer: int, shape: Shape) -> Any:
    """A protocol's secret for one ring element, broadcast."""
    return context.protocol.constant(context.ring, np.broadcast_to(context.ring.constant(integer), shape))


def aligned(values: Sequence[Value]) -> list[Value]:
    """Values of one dtype, as secrets of one scale."""
    scale = max(map(natural_scale, values))
    return [to_secret(value, scale) for value in values]


def either(data: Any, values: Sequence[Value]) -> Value:
    """A secret each of whose elements comes from one of these aligned values."""
    first = values[0]
    bounds = min(value.bounds[0] for value in values), max(value.bounds[1] for value in values)
    sentinels = [sentinel for value in values for sentinel in value.sentinels]
    return secret(first.context, data, first.dtype, first.scale, bounds, sentinels)


def full(context: Context, shape: Shape, fill: Any, dtype: Any) -> Value:
    return public(context, np.broadcast_to(np.asarray(fill, dtype), shape))
