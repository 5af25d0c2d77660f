"""The kernels of `spu_kernels.tables.primitives`. One that opens a value is in ../control.py."""

from typing import Any

import numpy as np

import hal
from hal import Value
from hal.core import ring_constant, secret, to_secret
from hal.ordering import runs
from spu_kernels.compiler.lowering.interpreter import interpret
from spu_kernels.compiler.rules import rule
from spu_kernels.versions import enable_x64


@rule("table_step", takes_public=True)
def table_step(*operands: Value, jaxpr: Any, **_: Any) -> list[Value]:
    """The range check cannot judge the words of a table: it neither follows a shuffle nor has 64 bits."""
    context = operands[0].context
    with enable_x64(True):
        results = interpret(context.having(floating=True), jaxpr, operands)
    return [
        x if x.dtype == hal.REAL else hal.check.observe(hal.wrap(x), hal.check.without_ideal, [x])
        for x in results
    ]


@rule("table_order", takes_public=True)
def table_order(*operands: Value, keys: int, split: int | None, **_: Any) -> list[Value]:
    if not keys:
        return runs.shuffled(operands)
    ordering = hal.Ordering([key[None] for key in operands[:keys]], split=split)
    return [ordering.apply(x[None])[0] for x in operands[keys:]]


@rule("table_choose", takes_public=True)
def table_choose(marks: Value, *values: Value, count: int, **_: Any) -> list[Value]:
    return runs.chosen(marks, values, count)


@rule("table_halves", takes_public=True)
def table_halves(x: Value, **_: Any) -> list[Value]:
    """The low word follows from the high one for free, which JAX has no way to say."""
    context, protocol, data = x.context, x.context.protocol, to_secret(hal.wrap(x)).data
    high = protocol.field(data, 32, 64)
    low = protocol.subtract(data, protocol.multiply(high, ring_constant(context, 1 << 32, x.shape)))
    return [
        hal.check.observe(secret(context, word, np.dtype(np.uint32)), np.zeros_like, [x])
        for word in (high, low)
    ]


@rule("table_lasts", takes_public=True)
def table_lasts(*keys: Value, **_: Any) -> list[Value]:
    return [runs.lasts(keys)]


@rule("table_partition", takes_public=True)
def table_partition(marks: Value, *values: Value, **_: Any) -> list[Value]:
    return [runs.partitioned(marks, x) for x in values]


@rule("table_spread", takes_public=True)
def table_spread(ends: Value, *values: Value, is_padded: bool, **_: Any) -> list[Value]:
    return [runs.spread(ends, x, is_padded=is_padded) for x in values]


@rule("table_totals", takes_public=True)
def table_totals(ends: Value, *values: Value, count: int, **_: Any) -> list[Value]:
    return [runs.run_totals(ends, x, count=count) for x in values]
