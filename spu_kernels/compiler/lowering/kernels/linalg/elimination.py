"""Triangular systems, and the factorisations that lead to them. Leading axes are a batch throughout."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from spu_kernels.hlo.primitives import first_maximum
from spu_kernels.hlo.reduction import tree_reduce


def _substitute(lower: Array, b: Array) -> Array:
    """For a unit diagonal. Halving the system makes each update one matrix product, rounded once."""
    half = lower.shape[-1] // 2
    if not half:
        return b
    top = _substitute(lower[..., :half, :half], b[..., :half, :])
    bottom = _substitute(lower[..., half:, half:], b[..., half:, :] - lower[..., half:, :half] @ top)
    return jnp.concatenate([top, bottom], -2)


def triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Array:
    a = a.conj() if conjugate_a else a
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    b = b if left_side else b.mT
    if not lower:
        a, b = a[..., ::-1, ::-1], b[..., ::-1, :]
    if not unit_diagonal:
        diagonal = jnp.diagonal(a, axis1=-2, axis2=-1)[..., None]
        a, b = jnp.tril(a, -1) / diagonal, b / diagonal
    x = _substitute(a, b)
    x = x if lower else x[..., ::-1, :]
    return x if left_side else x.mT


def cholesky(a: Array, **_: Any) -> Array:
    """Column by column, from the lower triangle."""
    factor = a[..., :0]
    for j in range(a.shape[-1]):
        column = a[..., j:, j : j + 1] - factor[..., j:, :] @ factor[..., j : j + 1, :].conj().mT
        column = column / jnp.sqrt(column[..., :1, :].real)
        above = np.zeros((*a.shape[:-2], j, 1), a.dtype)
        factor = jnp.concatenate([factor, jnp.concatenate([above, column], -2)], -1)
    return factor


def _swap_into(rows: Array, position: int, chosen: Array, by_differences: bool) -> Array:
    """`chosen` is [..., row, 1] from that position on, and true in one row. Differences round floats."""
    top, rest = rows[..., position : position + 1, :], rows[..., position + 1 :, :]
    if by_differences:
        gap = jnp.where(chosen[..., 1:, :], rest - top, 0)
        return jnp.concatenate([rows[..., :position, :], top + gap.sum(-2, keepdims=True), rest - gap], -2)
    _, best = tree_reduce(
        lambda a, b: (a[0] | b[0], jnp.where(b[0], b[1], a[1])),
        (chosen, rows[..., position:, :]),
        rows.ndim - 2,
    )
    others = jnp.where(chosen[..., 1:, :], top, rest)
    return jnp.concatenate([rows[..., :position, :], best[..., None, :], others], -2)


def _positions(batch: tuple[int, ...], count: int) -> np.ndarray:
    return np.broadcast_to(np.arange(count, dtype=np.int32)[:, None], (*batch, count, 1))


def lu(a: Array, *, floating: bool, **_: Any) -> tuple[Array, Array, Array]:
    """With partial pivoting, as LAPACK. Rows are swapped by selection, so the pivots stay secret."""
    *batch, rows, columns = a.shape
    positions = _positions(tuple(batch), rows)
    permutation, pivots = jnp.asarray(positions), [jnp.asarray(positions[..., :0, 0])]
    for j in range(min(rows, columns)):
        candidates = a[..., j:, j : j + 1]
        sizes = abs(candidates.real) + abs(candidates.imag) if jnp.iscomplexobj(a) else abs(candidates)
        chosen = jnp.moveaxis(first_maximum(jnp.moveaxis(sizes, -2, 0)), 0, -2)
        pivots.append(jnp.where(chosen, positions[..., j:, :], 0).sum(-2, dtype=np.int32))
        a = _swap_into(a, j, chosen, not floating)
        permutation = _swap_into(permutation, j, chosen, True).astype(np.int32)

        pivot, below = a[..., j : j + 1, j : j + 1], a[..., j + 1 :, :]
        is_singular = (sizes == 0).all(-2, keepdims=True)
        multipliers = below[..., j : j + 1] / (pivot + is_singular)
        reduced = below[..., j + 1 :] - multipliers * a[..., j : j + 1, j + 1 :]
        below = jnp.concatenate([below[..., :j], multipliers, reduced], -1)
        a = jnp.concatenate([a[..., : j + 1, :], below], -2)
    return a, jnp.concatenate(pivots, -1), permutation[..., 0]


def pivots_to_permutation(pivots: Array, *, permutation_size: int, **_: Any) -> Array:
    positions = _positions(pivots.shape[:-1], permutation_size)
    permutation, marks = jnp.asarray(positions[..., 0]), pivots[..., None] == positions.swapaxes(-1, -2)
    for j in range(pivots.shape[-1]):
        gap = jnp.where(marks[..., j, :], permutation - permutation[..., j : j + 1], 0)
        permutation += (np.arange(permutation_size) == j) * gap.sum(-1, np.int32, keepdims=True) - gap
    return permutation


def tridiagonal_solve(below: Array, diagonal: Array, above: Array, b: Array, **_: Any) -> Array:
    """As a dense system: that has the pivoting, and as many steps."""
    size = diagonal.shape[-1]
    bands = zip((-1, 0, 1), (below, diagonal, above))
    a = sum(jnp.where(np.eye(size, k=offset, dtype=bool), band[..., None], 0) for offset, band in bands)
    return jnp.linalg.solve(a, b)


def cholesky_update(upper: Array, w: Array, **_: Any) -> Array:
    upper = jnp.triu(upper)
    return cholesky(upper.mT @ upper + w[..., :, None] * w[..., None, :]).mT


def symmetric_product(a: Array, c: Array, *, alpha: float, beta: float, **_: Any) -> Array:
    return alpha * (a @ a.mT) + beta * c
