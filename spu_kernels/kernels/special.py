"""Special functions that are short sums of commoner ones."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from spu_kernels.frontend.lowering import lowered
from spu_kernels.frontend.rules import rule

_ANGLES = (np.arange(12) + 0.5) * np.pi / 12
_ASYMPTOTIC_FROM = 16.0


def _scaled_bessel(x: Array, order: int) -> Array:
    """exp(-x) I(x) for x >= 0: its integral by the midpoint rule, or far out its asymptotic series."""
    weights = np.cos(order * _ANGLES) / len(_ANGLES) * 16  # large enough to encode well
    near = jnp.exp(jnp.minimum(x, _ASYMPTOTIC_FROM)[..., None] * (np.cos(_ANGLES) - 1)) @ weights / 16
    root = lax.rsqrt(jnp.maximum(x, _ASYMPTOTIC_FROM))
    series = 1.0
    for k in (3, 2, 1):
        series = 1 + series * (root * root) * (((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    return jnp.where(x < _ASYMPTOTIC_FROM, near, series * root / np.sqrt(2 * np.pi)).astype(x.dtype)


@rule("bessel_i0e")
@lowered
def bessel_i0e(x: Array, **_: Any) -> Array:
    return _scaled_bessel(abs(x), 0)


@rule("bessel_i1e")
@lowered
def bessel_i1e(x: Array, **_: Any) -> Array:
    return jnp.sign(x) * _scaled_bessel(abs(x), 1)
