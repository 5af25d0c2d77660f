"""JAX's arrays as the HAL's, which are only booleans, integers and real numbers.

A complex number is a last axis of two real ones. A random key is its array of integers. An integer
of fewer than 8 bits is a byte that is kept within its range.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import hal
from protocols.errors import UnsupportedError
from protocols.runtime import Shape, compact


class ArrayType(NamedTuple):
    shape: Shape
    dtype: Any
    weak: bool = False  # like a Python number, it takes the dtype of what it meets
    rows: tuple[int, ...] | None = None  # if it has a filtered table's rows in their places: along these axes
    role: str = ""  # "gaps" if it may lack entries that a table did, or "present" if it is a table's mask

    def example(self) -> Any:
        """Something that JAX traces as this type."""
        return jax.core.ShapedArray(self.shape, self.dtype, weak_type=self.weak)

    def marks(self) -> "ArrayType":
        """Of a boolean for each of its entries."""
        return ArrayType(self.shape, hal.BOOL, rows=self.rows)

    def input_layout(self, settings: hal.Settings, floating: bool | None = None) -> hal.Layout:
        form = format_of(self.dtype) if (settings.floating if floating is None else floating) else None
        return hal.Layout.of_input(settings, hal_shape(self.shape, self.dtype), hal_dtype(self.dtype), form)

    def is_kept(self, settings: hal.Settings) -> bool:
        """Whether the owner of such an input keeps a copy, to align it for matrix products."""
        return settings.floating and self.dtype == np.float32 and not settings.may_cheat


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def is_complex(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, np.complexfloating)


def is_narrow(dtype: Any) -> bool:
    """Whether it is int4 or one of its kin."""
    return jax.dtypes.issubdtype(dtype, np.integer) and dtype.kind not in "iu"


@functools.cache
def format_of(dtype: Any, with_subnormals: bool = True) -> hal.Format | None:
    """Of a real or complex dtype. That of a one-byte dtype takes in its many subnormal numbers."""
    if not jax.dtypes.issubdtype(dtype, np.inexact):
        return None
    info = jnp.finfo(dtype)
    lowest = int(info.minexp) - int(info.nmant) * (with_subnormals and info.bits <= 8)
    return hal.Format(int(info.nmant), lowest, int(info.maxexp) - 1)


def hal_dtype(dtype: Any) -> np.dtype:
    if is_key(dtype):
        return np.dtype(np.uint32)
    if jax.dtypes.issubdtype(dtype, np.inexact):
        return hal.REAL
    if dtype == jax.dtypes.float0:  # the derivative with respect to an integer
        return hal.BOOL
    if is_narrow(dtype):
        return np.dtype(np.int8 if jnp.iinfo(dtype).min else np.uint8)
    if getattr(dtype, "kind", "") not in ("b", "i", "u"):
        raise UnsupportedError(f"a secure run takes booleans, numbers and random keys, not {dtype}")
    return dtype


def hal_shape(shape: Shape, dtype: Any) -> Shape:
    if is_key(dtype):
        return (*shape, *dtype._impl.key_shape)
    return (*shape, 2) if is_complex(dtype) else tuple(shape)


def to_hal(array: Any, dtype: Any) -> np.ndarray:
    if is_key(dtype):
        return np.asarray(jax.random.key_data(array))
    if dtype == jax.dtypes.float0:
        return np.zeros(np.shape(array), bool)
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
        return np.zeros(array.shape, dtype) if dtype == jax.dtypes.float0 else np.array(array, dtype)


def within_dtype(x: hal.Value, dtype: Any, known: bool) -> hal.Value:
    """A byte wrapped around to a narrow integer type, or `known` to need no wrapping."""
    info = jnp.iinfo(dtype)
    if known:
        return hal.assume(x, info.min, info.max)
    if x.is_secret and info.min <= x.bounds[0] and x.bounds[1] <= info.max:
        return x
    return hal.field(x - info.min, 0, info.bits) + info.min
