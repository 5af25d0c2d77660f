"""Fourier transforms. They are products with public matrices, so only their roundings send messages.

A large radix makes few stages, and so few rounds: one matrix up to 256 points, two up to 65,536.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from spu_kernels.compiler.lowering.in_jax import lowered
from spu_kernels.compiler.lowering.kernels.complex_numbers import complex_rule

_RADIX = 256


def _roots(exponents: np.ndarray, order: int, inverse: bool) -> np.ndarray:
    return np.exp((2j if inverse else -2j) * np.pi * (exponents % order) / order)


def _transform(z: Array, inverse: bool) -> Array:
    """Along the last axis. The inverse divides at each stage, so its sums stay small."""
    size = z.shape[-1]
    if size <= _RADIX:
        result = z @ _roots(np.outer(np.arange(size), np.arange(size)), size, inverse).astype(z.dtype)
        return result * (1 / size) if inverse and size else result
    rows = max(factor for factor in range(1, math.isqrt(size) + 1) if size % factor == 0)
    if rows == 1:
        return _by_convolution(z, inverse)
    # Cooley and Tukey: transform the columns of a table, turn each entry, and transform its rows.
    columns = size // rows
    table = _transform(z.reshape(*z.shape[:-1], rows, columns).mT, inverse)
    table = table * _roots(np.outer(np.arange(columns), np.arange(rows)), size, inverse).astype(z.dtype)
    return _transform(table.mT, inverse).mT.reshape(z.shape)


def _by_convolution(z: Array, inverse: bool) -> Array:
    """Bluestein's algorithm, for a prime size."""
    size = z.shape[-1]
    padded = 1 << (2 * size - 2).bit_length()
    chirp = _roots(np.arange(size) ** 2, 2 * size, inverse)
    taps = np.concatenate([chirp, np.zeros(padded - 2 * size + 1), chirp[:0:-1]]).conj()
    signal = jnp.pad(z * chirp.astype(z.dtype), [*[(0, 0)] * (z.ndim - 1), (0, padded - size)])
    gain = math.sqrt(size)  # of the taps, left out until the sums are over
    spectrum = _transform(signal, False) * (np.fft.fft(taps) / gain).astype(z.dtype)
    return _transform(spectrum, True)[..., :size] * (chirp * (gain / size if inverse else gain)).astype(
        z.dtype
    )


def _along(z: Array, axes: Sequence[int], inverse: bool) -> Array:
    for axis in axes:
        z = jnp.swapaxes(_transform(jnp.swapaxes(z, axis, -1), inverse), axis, -1)
    return z


@complex_rule("fft")
@lowered
def fft(x: Array, *, fft_type: Any, fft_lengths: Sequence[int], **_: Any) -> Array:
    others, size = range(-len(fft_lengths), -1), fft_lengths[-1]
    if fft_type.name == "RFFT":
        return _along(_transform(x + 0j, False)[..., : size // 2 + 1], others, False)
    if fft_type.name == "IRFFT":
        half = _along(x, others, True)
        mirrored = half[..., 1 : (size + 1) // 2][..., ::-1].conj()
        return _transform(jnp.concatenate([half, mirrored], -1), True).real
    return _along(x, [*others, -1], fft_type.name == "IFFT")
