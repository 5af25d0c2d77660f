"""Compile loops with Numba: on first use, and only once for each element type."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

ArrayFunction = Callable[..., np.ndarray]

subroutine = numba.njit(cache=True, nogil=True, error_model="numpy")
inlined = numba.njit(inline="always", error_model="numpy")


def kernel(loop: Callable[..., None], layout: str = "C") -> ArrayFunction:
    """Compile `loop(out, *inputs)`, which fills the C-contiguous array `out`; a call returns `out`.

    Left alone, Numba compiles again for every mix of read-only, writable, contiguous and strided
    inputs. Declaring them all read-only, in one layout, makes one compilation serve.
    """
    compiled: dict[tuple[np.dtype, np.dtype], Callable[..., None]] = {}

    def input_type(value: Any) -> numba.types.Type:
        if isinstance(value, np.ndarray):
            return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, layout, readonly=True)
        return numba.typeof(value)

    def call(out: np.ndarray, *inputs: Any) -> np.ndarray:
        key = out.dtype, inputs[0].dtype
        if key not in compiled:
            signature = (numba.typeof(out), *map(input_type, inputs))
            compiled[key] = numba.njit(signature, cache=True, nogil=True, error_model="numpy")(loop)
        compiled[key](out, *inputs)
        return out

    return call


def strided_kernel(loop: Callable[..., None]) -> ArrayFunction:
    """Like `kernel`, for inputs with any strides."""
    return kernel(loop, layout="A")


def elementwise(signature: str) -> Callable[[Callable[..., Any]], ArrayFunction]:
    """Compile a function of scalars into a NumPy ufunc, which brings broadcasting with it."""

    def decorate(function: Callable[..., Any]) -> ArrayFunction:
        @functools.cache
        def ufunc() -> np.ufunc:
            return numba.vectorize([signature], cache=True)(function).ufunc

        return lambda *operands: np.asarray(ufunc()(*operands))

    return decorate
