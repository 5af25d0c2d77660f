"""Bit operations, remainders and rounding: everything whose answer is exact."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import hal
from hal import Value, integers
from hal.fixed import rounding
from hal.integers import bitcasts
from hal.integers.bitcasts import FloatFormat
from spu_kernels.compiler.arrays import hal_dtype
from spu_kernels.compiler.lowering.in_jax import is_call_of, lowered
from spu_kernels.compiler.lowering.interpreter import unsupported
from spu_kernels.compiler.lowering.kernels.elementwise import without_parameters
from spu_kernels.compiler.rules import LIBRARY_KERNELS, rule

_OPERATIONS: dict[str, Callable[..., Value]] = {
    "not": integers.bitwise_not,
    "and": integers.bitwise_and,
    "or": integers.bitwise_or,
    "xor": integers.bitwise_xor,
    "shift_left": integers.shift_left,
    "shift_right_logical": integers.shift_right_logical,
    "shift_right_arithmetic": integers.shift_right_arithmetic,
    "population_count": integers.population_count,
    "clz": integers.count_leading_zeros,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
}
for _name, _operation in _OPERATIONS.items():
    rule(_name, takes_public=True)(without_parameters(_operation))


@rule("rem")
def remainder(x: Value, y: Value, **_: Any) -> Value:
    return integers.remainder(x, y) if x.is_integer else rounding.remainder(x, y)


def _by_positive_constant(function: Any, operation: Callable[..., Value]) -> Callable[..., Any]:
    """For `x // 7` and `x % 7`, which JAX rounds towards zero first and then corrects."""

    def shortcut(equation: Any, *operands: Value) -> list[Value] | None:
        if len(operands) != 2 or not all(each.is_integer for each in operands):
            return None
        x, y = operands
        if not (x.is_secret and x.dtype.itemsize < 8 and y.is_constant and not y.ndim):
            return None
        is_in_range = equation.outvars[0].aval.dtype == x.dtype and 0 < y.data <= np.iinfo(x.dtype).max
        if is_in_range and is_call_of(function, equation):
            return [operation(x, hal.cast(y, x.dtype))]
        return None

    return shortcut


LIBRARY_KERNELS["floor_divide"] = _by_positive_constant(jnp.floor_divide, integers.floor_divide)
LIBRARY_KERNELS["remainder"] = _by_positive_constant(jnp.remainder, integers.modulo)


@rule("round")
def round_(x: Value, *, rounding_method: lax.RoundingMethod, **_: Any) -> Value:
    to_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return rounding.round_half_to_even(x) if to_even else rounding.round_half_away(x)


def _float_format(dtype: Any) -> FloatFormat:
    return FloatFormat(np.dtype(dtype), jnp.finfo(dtype).nmant)


@rule("bitcast_convert_type")
def bitcast(x: Value, *, new_dtype: Any, equation: Any, **_: Any) -> Value:
    old_dtype = equation.invars[0].aval.dtype
    return bitcast_by(bitcasts.real_to_pattern, bitcasts.pattern_to_real, x, old_dtype, new_dtype)


def bitcast_by(to_pattern: Any, from_pattern: Any, x: Value, old_dtype: Any, new_dtype: Any) -> Value:
    if any(dtype.itemsize < 2 and dtype.kind not in "iu" for dtype in (old_dtype, new_dtype)):
        raise unsupported(x.context, "the bits of secret types narrower than int8 or float16 cannot be read")
    if x.dtype == hal.REAL:
        x = to_pattern(x, _float_format(old_dtype))
    is_real = hal_dtype(new_dtype) == hal.REAL
    dtype = _float_format(new_dtype).unsigned if is_real else new_dtype
    x = integers.reinterpreted(x, dtype) if dtype.itemsize == x.dtype.itemsize else bitcasts.regroup(x, dtype)
    return from_pattern(x, _float_format(new_dtype)) if is_real else x


@rule("mulhi")
def multiply_high(x: Value, y: Value, **_: Any) -> Value:
    if x.dtype.itemsize == 8:
        raise unsupported(x.context, "`mulhi` takes secret integers of up to 32 bits")
    wide = np.dtype(f"{x.dtype.kind}8")
    product = hal.cast(x, wide) * hal.cast(y, wide)
    return hal.cast(hal.field(product, 8 * x.dtype.itemsize, 16 * x.dtype.itemsize), x.dtype)


@rule("reduce_precision")
def reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int, equation: Any, **_: Any) -> Value:
    info = jnp.finfo(equation.invars[0].aval.dtype)
    if exponent_bits >= info.nexp and mantissa_bits >= info.nmant:
        return x
    unsigned, dropped = _float_format(info.dtype).unsigned.type, max(info.nmant - mantissa_bits, 0)
    largest = 2 ** (min(exponent_bits, info.nexp) - 1)

    def rounded(x: jax.Array) -> jax.Array:
        if dropped:  # to the nearest, or to the even one
            bits = x.view(unsigned)
            bits += unsigned((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)
            x = (bits >> dropped << dropped).view(x.dtype)
        if exponent_bits >= info.nexp:
            return x
        x = jnp.where(abs(x) < 2.0 ** (2 - largest), x * 0, x)
        return jnp.where(abs(x) >= 2.0**largest, jnp.where(x < 0, -np.inf, np.inf), x)

    return lowered(rounded)(x, equation=equation)
