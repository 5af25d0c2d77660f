"""The tests of `hlo.forest` on secrets. A fixed-point number is its own order key, and is never missing."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import hal
from hal import Value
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


LIBRARY_KERNELS["forest_tests"], LIBRARY_KERNELS["forest_thresholds"] = _tests, _thresholds
