"""Solves the equations of a Newton step, with matrix products alone."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from spu_kernels.learn.primitives import scaled

HESSIAN_BITS, GRADIENT_BITS = 62, 44
_BITS = 30  # of the matrices that are multiplied
_LEVELS = 11  # a diagonal entry may be as small as 4^-(_LEVELS + 1)
_LEAST_EIGENVALUE = 2.0**-21  # below it, rounding to _BITS would show in the standard errors
_WIDEST_RADIUS = 0.8  # keeps each step from bringing a large eigenvalue near 0, where rounding would swamp it
_TOLERANCE = 2.0**-9


class Inverse(NamedTuple):
    """That of a Hessian is `unit * scales[:, None] * matrix * scales`."""

    scales: Any
    matrix: Any
    is_singular: Any

    @property
    def unit(self) -> float:
        return 8 / len(self.scales) * 2 / _LEAST_EIGENVALUE * 2.0**-_BITS

    def balanced(self, gradients: Any, bits: int) -> Any:
        """[..., coefficient], with so many fraction bits, for which the Hessian has a diagonal near 1."""
        return scaled(gradients * self.scales, 2.0 ** (bits - GRADIENT_BITS))

    def descent(self, gradient: Any, bits: int) -> Any:
        """The Newton step is `scales` times this. It has so many fraction bits, and 32 in all."""
        return scaled(self.matrix @ self.balanced(gradient, bits + 16), -self.unit * 2.0**-16)


def inverse_of(hessian: Any) -> Inverse:
    """By the iteration of Schulz, with each step scaled to raise the smallest eigenvalue as fast as it can.

    The matrix has a diagonal of at most 1/4. Powers of two bring that above 1/16, and a constant then brings
    the eigenvalues below 2. Each step multiplies both the matrix and its inverse so far by 2 - matrix.
    """
    size, levels = len(hessian), np.arange(_LEVELS + 1)
    is_below = jnp.diagonal(hessian)[:, None] < 1 << HESSIAN_BITS - 4 - 2 * levels
    scales = 1 + is_below[:, :-1].astype(np.int64) @ (1 << levels[:-1])
    identity = np.eye(size, dtype=np.int64) << _BITS
    # The margin is for rounding, which must not take an eigenvalue past 2.
    shrink = 0.99
    product = scaled(hessian * (scales[:, None] * scales), shrink * 8 / size * 2.0 ** (_BITS - HESSIAN_BITS))

    most = 2 / _LEAST_EIGENVALUE
    inverse, norm, radius = jnp.asarray(identity), shrink, 1 - _LEAST_EIGENVALUE
    while radius > _TOLERANCE / 8:
        gain = 2 / (2 - min(radius, _WIDEST_RADIUS) ** 2)
        radius, before, norm = 1 - gain * (1 - radius**2), norm, min(2 * gain * norm, most)
        factor = 2 * identity - product
        product = scaled(product @ factor, gain * 2.0**-_BITS)
        inverse = scaled(inverse @ factor, gain * before / norm * 2.0**-_BITS)
    is_off = abs(product - identity) > int(_TOLERANCE * 2**_BITS)
    return Inverse(scales, inverse, is_off.any() | is_below[:, -1].any())
