"""`hlo.forest` on secrets. A fixed-point number is its own order key, is never missing, and adds exactly."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

import hal
from hal import Value
from hal.floats.fields import number_of, secret_of
from hal.floats.rounding import rounded
from spu_kernels.compiler.lowering.in_jax import is_call_of
from spu_kernels.compiler.lowering.interpreter import apply
from spu_kernels.compiler.rules import LIBRARY_KERNELS
from spu_kernels.hlo import forest

_WIDE = np.dtype(np.int64)
_BEYOND = 1 << 32  # any key


def _read(x: Value, signs: Value) -> Value:
    """[row, tree, node]: one feature for each, or its negative, by a product that rounds nothing."""
    matrix = hal.assume(hal.cast(hal.reshape(signs, [1, signs.shape[0], -1]), x.dtype), -1, 1)
    return hal.reshape(hal.matmul(x[None], matrix), [x.shape[0], *signs.shape[1:]])


def _tests(
    equation: Any, x: Value, rough: Value, keys: Value, signs: Value, if_missing: Value
) -> list[Value] | None:
    if (x.ndim, keys.ndim, signs.ndim) != (2, 2, 3) or not is_call_of(forest.forest_tests, equation):
        return None
    if x.is_secret and not (x.format or x.sentinels or rough.format):
        return [_read(x, signs) <= rough]
    own, is_missing = apply(
        lambda x: (jnp.where(jnp.isnan(x), 0, forest.order_key(x.astype(np.float32))), jnp.isnan(x)), x
    )
    both = hal.concatenate([hal.cast(own, _WIDE), hal.cast(is_missing, _WIDE) * _BEYOND], 1)
    values = hal.assume(_read(both, hal.concatenate([signs, if_missing])), -_BEYOND, _BEYOND)
    return [values <= hal.cast(keys, _WIDE)]


def _thresholds(equation: Any, rough: Value, keys: Value) -> list[Value] | None:
    is_fixed = rough.is_secret and not rough.format
    return [rough] if is_fixed and is_call_of(forest.forest_thresholds, equation) else None


@hal.modelled(lambda whole, exponents: whole * np.exp2(exponents.astype(np.float64)))
def _scaled(whole: Value, exponents: Value) -> Value:
    """A float that is rounded exactly, so that equal sums stay equal."""
    number = number_of(whole)
    exponent = number.exponent + hal.assume(exponents, *forest.EXPONENTS).within(number.exponent.context)
    return rounded(replace(number, exponent=secret_of(exponent), results={})).value


def _sum(
    equation: Any, is_reached: Value, leaves: Value, limbs: Value, exponents: Value
) -> list[Value] | None:
    if not (is_reached.is_secret or limbs.is_secret) or not is_call_of(forest.forest_sum, equation):
        return None
    if (is_reached.ndim, limbs.ndim) != (2, 3):
        return None
    if not is_reached.context.floating:
        return [apply(lambda marks, leaves: marks.astype(leaves.dtype) @ leaves, is_reached, leaves)]
    shifts = 1 << forest.LIMB_BITS * np.arange(limbs.shape[1], dtype=_WIDE)[:, None]
    whole = hal.sum(hal.cast(limbs, _WIDE) * shifts, [1])
    total = hal.matmul(hal.cast(is_reached, _WIDE)[None], whole[None])[0]
    return [_scaled(hal.assume(total, -(1 << forest.SUM_BITS), 1 << forest.SUM_BITS), exponents)]


LIBRARY_KERNELS["forest_sum"] = _sum
LIBRARY_KERNELS["forest_tests"], LIBRARY_KERNELS["forest_thresholds"] = _tests, _thresholds
