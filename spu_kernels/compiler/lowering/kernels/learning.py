"""The kernels of `spu_kernels.learn.primitives`. They send no message of their own kind."""

from typing import Any

import numpy as np

import hal
from hal import Value
from hal.core import assume, secret, to_secret
from hal.core.hazards import Cause, Mark
from hal.fixed.mantissas import log_of
from hal.floats.fields import ready
from hal.ops import evidence
from spu_kernels.compiler.lowering.interpreter import interpret
from spu_kernels.compiler.rules import rule


def _unknown(x: Value, source: Value) -> Value:
    """The range check cannot follow a fit. It is given a number in range, and told to warn of nothing."""
    return hal.check.observe(x, lambda _: hal.check.without_ideal(np.ones(x.shape, complex)), [source])


@rule("learn_fixed_point", takes_public=True)
def learn_fixed_point(*operands: Value, jaxpr: Any, bits: int, **_: Any) -> Value:
    """The caller answers for the ranges, so neither the guard nor the range check follows."""
    outer = operands[0].context
    inner = outer.with_fraction_bits(bits)
    limit = inner.settings.limit(bits)

    def real(x: Value) -> Value:
        x = to_secret(hal.wrap(x))
        return secret(inner, x.data, hal.REAL, bits, (max(x.bounds[0], -limit), min(x.bounds[1], limit)))

    [result] = interpret(inner, jaxpr, list(map(real, operands)))
    result = hal.rescale(result, scale=bits)
    low, high = np.clip(np.array(result.bounds, object), -(1 << 62), 1 << 62)
    return _unknown(
        secret(outer, result.data, np.dtype(np.int64), bounds=(low, high)), to_secret(operands[0])
    )


@rule("learn_log_size", takes_public=True)
def learn_log_size(x: Value, **_: Any) -> Value:
    return log_of(x, 0, signed=True)


@rule("learn_bounded", takes_public=True)
def learn_bounded(x: Value, *, bits: int, **_: Any) -> Value:
    x = hal.wrap(x)
    return assume(x, max(x.bounds[0], 1 - (1 << bits)), min(x.bounds[1], (1 << bits) - 1))


@rule("learn_reused", takes_public=True)
def learn_reused(x: Value, **_: Any) -> Value:
    return ready(to_secret(x))


@rule("learn_withheld", takes_public=True)
def learn_withheld(x: Value, is_faulty: Value, *, cause: Cause, **_: Any) -> Value:
    if x.context.settings.guard:
        evidence.collapse(Mark(hal.check.unobserved(is_faulty), cause), x.context)
    return _unknown(x, x) if x.dtype == hal.REAL else x
