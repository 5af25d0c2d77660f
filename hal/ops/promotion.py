"""Brings operands to one dtype. Casts that lose something are in `hal.ops.casts`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hal.core import apply_elementwise, overloadable, probes, ring_constant
from hal.core.hazards import Cause
from hal.core.value import BOOL, INDEX, REAL, Value, full_bounds, public, secret, within


def wrap(x: Value) -> Value:
    """An integer brought into the range of its dtype, as everything but + - * needs it."""
    if not (x.is_secret and x.is_integer) or within(x.bounds, full_bounds(x.context.settings, x.dtype, 0)):
        return x
    return replace(x.once(_wrapped), shadow=x.shadow)


def _wrapped(x: Value) -> Value:
    context, protocol, data, width = x.context, x.context.protocol, x.data, 8 * x.dtype.itemsize
    if width < context.ring.bits:
        origin = ring_constant(context, np.iinfo(x.dtype).min, x.shape)
        data = protocol.add(protocol.field(protocol.subtract(data, origin), 0, width), origin)
    return secret(context, data, x.dtype)


def _require_encodable(x: Value) -> None:
    context, limit = x.context, x.context.settings.limit(0)
    if x.size and not within(x.bounds, (-limit, limit)):
        probes.require_below(x, limit.bit_length() - 2)
    if x.bounds[1] >> (
        context.ring.bits - 1
    ):  # the largest unsigned words would pass for small negative ones
        top = context.protocol.signs(x.data, [context.ring.zeros(())], context.ring.bits)
        probes.mark(
            secret(context, context.protocol.move(lambda a: a[0, ...], x.shape, [top]), BOOL), Cause.OVERFLOW
        )


@overloadable
def as_number(x: Value, dtype: np.dtype) -> Value:
    """A boolean or an integer, as an integer or a real number."""

    def operation(x: Value) -> Value:
        if x.dtype == BOOL:
            return secret(x.context, x.context.protocol.convert(x.data), dtype, bounds=(0, 1))
        x = wrap(x) if dtype == REAL or dtype.itemsize > x.dtype.itemsize else x
        if dtype == REAL and probes.is_tested(x):
            _require_encodable(x)
        return secret(x.context, x.data, dtype, bounds=x.bounds)

    if dtype == x.dtype:
        return x
    result = apply_elementwise(operation, lambda array: array.astype(dtype), [x])
    if x.dtype == BOOL:  # `cond` makes an integer of its predicate
        result.notes.truth = x
    return result


def promote(arguments: Sequence[Any], numeric: bool = False) -> list[Value]:
    """Values, arrays and Python numbers as values of one dtype."""
    values = [argument for argument in arguments if isinstance(argument, Value)]
    context = values[0].context
    dtypes = {value.dtype for value in values} - {BOOL}
    kinds = {np.asarray(argument).dtype.kind for argument in arguments if not isinstance(argument, Value)}
    if REAL in dtypes or "f" in kinds:
        dtype: np.dtype = REAL
    else:
        dtype = np.result_type(*dtypes) if dtypes else INDEX if numeric or kinds - {"b"} else BOOL
    return [
        as_number(each, dtype) if isinstance(each, Value) else public(context, np.asarray(each).astype(dtype))
        for each in arguments
    ]
