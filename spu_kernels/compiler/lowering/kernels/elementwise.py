"""Arithmetic, comparison, selection and casts."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

import hal
from hal import Value
from spu_kernels.compiler.arrays import hal_dtype, is_narrow
from spu_kernels.compiler.rules import rule


def _equal(x: Value, y: Value) -> Value:
    # A secret is never NaN, so JAX's guards against that cost nothing.
    if x.is_secret and x.identity == y.identity:
        return hal.full(x.context, x.shape, True, bool)
    return hal.equal(x, y)


def _at_most(x: Value, y: Value) -> Value:
    """Not "greater", unless a public operand is NaN."""
    return x <= y if x.dtype != hal.REAL else (x <= y) & _equal(x, x) & _equal(y, y)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": hal.add,
    "add_any": lambda x, y: x | y if x.dtype == hal.BOOL else x + y,
    "sub": hal.subtract,
    "neg": hal.negate,
    "abs": hal.absolute,
    "sign": hal.sign,
    "max": hal.maximum,
    "min": hal.minimum,
    "clamp": lambda low, x, high: hal.minimum(hal.maximum(x, low), high),
    "eq": _equal,
    "ne": lambda x, y: ~_equal(x, y),
    "lt": hal.less,
    "gt": lambda x, y: y < x,
    "le": _at_most,
    "ge": lambda x, y: _at_most(y, x),
}
# The same on secrets, but JAX orders public NaNs and zeros in its own way.
_TOTAL_ORDER = {"eq_to": "eq", "lt_to": "lt", "le_to": "le"}


def without_parameters(operation: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *operands, **_: operation(*operands)


for _name, _operation in _OPERATIONS.items():
    rule(_name, takes_public=True)(without_parameters(_operation))
for _name, _plain in _TOTAL_ORDER.items():
    rule(_name)(without_parameters(_OPERATIONS[_plain]))
rule("is_finite")(without_parameters(hal.infinity.is_finite))


@rule("mul", takes_public=True)
def multiply(x: Value, y: Value, *, equation: Any, **_: Any) -> Value:
    dtype = hal_dtype(equation.outvars[0].aval.dtype)
    return x & y if dtype == hal.BOOL else hal.cast(x, dtype) * hal.cast(y, dtype)


@rule("select_n", takes_public=True)
def select_n(which: Value, *cases: Value, **_: Any) -> Value:
    """A balanced tree of selections, whose comparisons all run at once."""
    if which.dtype == hal.BOOL and len(cases) == 2:
        return hal.select(which, cases[1], cases[0])

    def among(start: int, stop: int) -> Value:
        middle = (start + stop) // 2
        if middle == start:
            return cases[start]
        return hal.select(which < middle, among(start, middle), among(middle, stop))

    return among(0, len(cases))


@rule("convert_element_type", takes_public=True)
def convert_element_type(x: Value, *, new_dtype: Any, **_: Any) -> Value:
    if x.dtype == hal.REAL and is_narrow(new_dtype):  # a real number saturates
        x = hal.minimum(hal.maximum(x, jnp.iinfo(new_dtype).min), jnp.iinfo(new_dtype).max)
    return hal.cast(x, hal_dtype(new_dtype))


@rule("copy", "copy_p", "stop_gradient", "name", "sharding_constraint", "reshard", takes_public=True)
@rule("stage", "layout_constraint")
def identity(x: Value, **_: Any) -> Value:
    return x


@rule("dce_sink")
def sink(*_operands: Value, **_: Any) -> list[Value]:
    return []


@rule("optimization_barrier", "device_put", takes_public=True)
def identities(*operands: Value, equation: Any, **_: Any) -> Any:
    return list(operands) if equation.primitive.multiple_results else operands[0]
