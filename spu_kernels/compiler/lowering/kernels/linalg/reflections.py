"""QR by Householder's reflections, with LAPACK's signs. Columns must have norms of at most 8."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def _reflector(x: Array) -> tuple[Array, Array]:
    """v and tau such that 1 - tau v v* takes a multiple of the first axis to x, which is [..., row, 1]."""
    largest = abs(x).max(-2, keepdims=True)
    is_aligned = (x[..., 1:, :] == 0).all(-2, keepdims=True) & (x[..., :1, :].imag == 0)
    # What is left of a column may be tiny, and its square would be lost.
    x = (x / (largest + (largest == 0)) + (largest == 0)) * min(1, 4 / math.sqrt(x.shape[-2]))
    head, norm = x[..., :1, :], jnp.sqrt((x.conj().mT @ x).real)
    image = jnp.where(head.real < 0, norm, -norm)
    tail = jnp.where(is_aligned, 0, x[..., 1:, :] / (head - image))
    return jnp.concatenate([jnp.ones_like(head), tail], -2), jnp.where(is_aligned, 0, 1 - head / image)


def _reflect(v: Array, tau: Array, a: Array) -> Array:
    return a - (tau * v) * (v.conj().mT @ a)


def factorise(a: Array) -> tuple[Array, Array, Array]:
    """R, the reflectors below its diagonal, and their factors tau."""
    *batch, rows, columns = a.shape
    reflectors, taus = [], []
    for j in range(min(rows, columns)):
        v, tau = _reflector(a[..., j:, j : j + 1])
        reflected = jnp.concatenate([a[..., j:, :j], _reflect(v, tau.conj(), a[..., j:, j:])], -1)
        a = jnp.concatenate([a[..., :j, :], reflected], -2)
        reflectors.append(jnp.concatenate([np.zeros((*batch, j + 1, 1), a.dtype), v[..., 1:, :]], -2))
        taus.append(tau[..., 0])
    reflectors.append(np.zeros((*batch, rows, columns - len(taus)), a.dtype))  # type: ignore[arg-type]
    return jnp.triu(a), jnp.concatenate(reflectors, -1), jnp.concatenate(taus, -1)


def orthogonal_factor(reflectors: Array, taus: Array, columns: int) -> Array:
    """The first columns of the product of the reflections."""
    *batch, rows, _ = reflectors.shape
    q = jnp.asarray(np.broadcast_to(np.eye(rows, columns, dtype=taus.dtype), (*batch, rows, columns)))
    for j in reversed(range(taus.shape[-1])):
        v = jnp.concatenate([np.ones((*batch, 1, 1), taus.dtype), reflectors[..., j + 1 :, j : j + 1]], -2)
        q = jnp.concatenate([q[..., :j, :], _reflect(v, taus[..., j, None, None], q[..., j:, :])], -2)
    return q


def qr(a: Array, full_matrices: bool) -> tuple[Array, Array]:
    kept = a.shape[-2] if full_matrices else min(a.shape[-2:])
    r, reflectors, taus = factorise(a)
    return orthogonal_factor(reflectors, taus, kept), r[..., :kept, :]


def householder_product(reflectors: Array, taus: Array, **_: Any) -> Array:
    return orthogonal_factor(reflectors, taus, reflectors.shape[-1])
