"""Noise for a mechanism of the user's own."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import jax
import numpy as np

from protocols.errors import UnsupportedError
from protocols.noise import MAX_SCALE, Distribution, Noise
from spu_kernels.dp.arguments import positive
from spu_kernels.hlo import draws

# A sample is beyond 2^7 times its scale with a chance below 10^-50.
_MAX_SCALES = {np.dtype(np.int32): 1 << 24, np.dtype(np.int64): MAX_SCALE}


def laplace(shape: int | Sequence[int], scale: float) -> jax.Array:
    """Draws discrete Laplace noise that no party knows, inside a secure function.

    Args:
        shape: The shape of the result, which has JAX's default integer type.
        scale: A public number. The chance of k is proportional to exp(-|k| / scale) in the part of the noise
            that is hidden from a party. The whole has up to twice that variance.
    """
    return _drawn("laplace", shape, positive("scale", scale))


def gaussian(shape: int | Sequence[int], sigma: float) -> jax.Array:
    """Draws discrete Gaussian noise that no party knows, inside a secure function.

    Args:
        shape: The shape of the result, which has JAX's default integer type.
        sigma: A public number. The chance of k is proportional to exp(-k² / 2σ²) in the part of the noise
            that is hidden from a party. The whole has up to twice that variance.
    """
    return _drawn("gaussian", shape, positive("sigma", sigma))


def _drawn(distribution: Distribution, shape: Any, scale: float) -> jax.Array:
    lengths = shape if isinstance(shape, tuple | list) else [shape]
    if not all(isinstance(x, Integral) and int(x) >= 0 for x in lengths):
        raise UnsupportedError(f"`shape` takes public whole numbers from 0 up, not {shape!r}")
    dtype = jax.dtypes.canonicalize_dtype(np.int64)
    if scale > _MAX_SCALES[dtype]:
        raise UnsupportedError(
            f"noise of scale {scale:g} would overflow {dtype}, which allows {_MAX_SCALES[dtype]:,}. "
            "Count in larger units" + ", or turn on jax_enable_x64" * (dtype == np.int32)
        )
    draws.require_independent_draws()
    return draws.noise(Noise(distribution, scale), lengths, dtype)
