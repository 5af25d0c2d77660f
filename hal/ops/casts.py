"""Changes of dtype, and the bits of integers."""

from typing import Any

import numpy as np

from hal.core import BOOL, REAL, Value, apply_elementwise, check, full_bounds, modelled, overloadable, secret
from hal.ops.arithmetic import rescale
from hal.ops.comparison import equal, select
from hal.ops.promotion import as_number


def cast(x: Value, dtype: Any) -> Value:
    """As in JAX: integers wrap, and real numbers lose their fraction and saturate."""
    dtype = np.dtype(dtype)
    if dtype == BOOL and x.dtype != BOOL:
        return ~equal(x, 0) if x.notes.truth is None else x.notes.truth
    if x.dtype != REAL or dtype == REAL:
        return as_number(x, dtype)

    def reference(array: np.ndarray) -> np.ndarray:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.where(array >= high, dtype.type(high), np.maximum(np.nan_to_num(array), low).astype(dtype))

    return apply_elementwise(lambda x: real_to_integer(x, dtype), reference, [x])


@overloadable
def real_to_integer(x: Value, dtype: np.dtype) -> Value:
    context, whole = x.context, x
    if x.scale:
        has_fraction = ~secret(context, context.protocol.is_zero(x.data, x.scale), BOOL)
        finite = secret(context, x.data, REAL, x.scale, x.bounds)
        whole = rescale(finite, scale=0, exact=True) + cast(x < 0, REAL) * cast(has_fraction, REAL)
    low, high = full_bounds(context.settings, dtype, 0)
    result = secret(context, whole.data, dtype, bounds=whole.bounds)
    result = select(x < float(low), dtype.type(low), select(x < high + 1.0, result, dtype.type(high)))
    if not result.is_secret:
        return result
    bounds = max(low, min(whole.bounds[0], high)), min(high, max(whole.bounds[1], low))
    return secret(context, result.data, dtype, bounds=(low, high) if x.sentinels else bounds)


def _bits_reference(x: np.ndarray, width: int) -> np.ndarray:
    bits = np.stack([(x.astype(np.int64) >> min(position, 63)) & 1 for position in range(width)])
    return np.where(np.isnan(x), x, bits) if x.dtype == REAL else bits.astype(BOOL)


@modelled(_bits_reference)
def bits(x: Value, *, width: int) -> Value:
    """Booleans [position, ...]: the low bits of an integer, least significant first."""
    return secret(x.context, x.context.protocol.bits(x.data, width), BOOL)


def sign_bit(x: Value, width: int) -> Value:
    """Bit `width - 1` of the encoding. The observer does not follow."""
    return secret(x.context, x.context.protocol.signs(x.data, [x.context.ring.zeros(())], width), BOOL)[0]


def field(x: Value, low: int, high: int) -> Value:
    """The integer that bits low to high - 1 of an integer spell, in its dtype."""

    def operation(x: Value) -> Value:
        data = x.context.protocol.field(x.data, low, high)
        return secret(x.context, data, x.dtype, bounds=(0, (1 << (high - low)) - 1))

    def reference(array: np.ndarray) -> np.ndarray:
        cut = array.astype(np.uint64) >> np.uint64(low) & np.uint64((1 << (high - low)) - 1)
        return cut.astype(array.dtype)

    return apply_elementwise(operation, reference, [x])


def encoded(x: Value, dtype: Any = REAL, scale: int = 0) -> Value:
    """The same ring elements read with another dtype or scale. The observer does not follow."""
    return secret(x.context, check.unobserved(x).data, np.dtype(dtype), scale, x.bounds)
