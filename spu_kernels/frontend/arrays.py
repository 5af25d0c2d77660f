"""JAX's arrays as the HAL's, which are only booleans, integers and real numbers.

A complex number is a last axis of two real ones. A random key is its array of integers.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hal
from protocols.graph import Shape, compact


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def is_complex(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, np.complexfloating)


def hal_dtype(dtype: Any) -> np.dtype:
    if is_key(dtype):
        return np.dtype(np.uint32)
    return hal.REAL if jax.dtypes.issubdtype(dtype, np.inexact) else np.dtype(dtype)


def hal_shape(shape: Shape, dtype: Any) -> Shape:
    if is_key(dtype):
        return (*shape, *dtype._impl.key_shape)
    return (*shape, 2) if is_complex(dtype) else tuple(shape)


def to_hal(array: Any, dtype: Any) -> np.ndarray:
    if is_key(dtype):
        return np.asarray(jax.random.key_data(array))
    array = np.asarray(array)
    with np.errstate(all="ignore"):
        small = compact(array).astype(dtype, copy=False)
    if is_complex(dtype):
        small = np.stack([small.real, small.imag], -1)
    return np.broadcast_to(small.astype(hal_dtype(dtype)), hal_shape(array.shape, dtype))


def from_hal(array: np.ndarray, dtype: Any) -> Any:
    if is_key(dtype):
        return jax.random.wrap_key_data(jnp.asarray(array), impl=dtype._impl)
    with np.errstate(all="ignore"):
        if is_complex(dtype):
            return np.ascontiguousarray(array).view(np.complex128)[..., 0].astype(dtype)
        return np.array(array, dtype)
