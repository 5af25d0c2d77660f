"""Eigenvalues and singular values by Jacobi's rotations, in Brent and Luk's parallel order (1985).

Each step rotates half as many disjoint pairs of axes as the matrix has rows. The number of steps depends
on that side alone, since testing for convergence would reveal something. Norms must be at most 8.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hal import Value
from hal.fixed import angles
from spu_kernels.compiler.rules import rule
from spu_kernels.versions import Primitive

Rotation = tuple[Array, Array]  # cosine and sine
Angle = Callable[[Array, Array], Rotation]  # from a gap and a coupling
_SPARE_SWEEPS = 5  # beyond log2(side); graded and clustered spectra then converge to 2^-20


_from_table = Primitive("rotation")
_from_table.multiple_results = True
_from_table.def_abstract_eval(lambda gap, _: [gap, gap])


@rule("rotation", takes_public=True)
def _look_up(gap: Value, coupling: Value, **_: Any) -> list[Value]:
    return list(angles.rotation(gap, coupling))


def by_table(gap: Array, coupling: Array) -> Rotation:
    """For real numbers in fixed point."""
    cosine, sine = _from_table.bind(gap, coupling)
    return cosine, sine


def by_division(gap: Array, coupling: Array, step: float) -> Rotation:
    """By nearly half of atan(2 coupling / gap). `step` is the least positive number.

    The angle may be rough, but not the length.
    """
    tangent = jnp.where(gap < 0, -coupling, coupling) / (abs(gap) + abs(coupling) + step)
    square = (tangent * tangent.conj()).real
    cosine = 0.997 + square * (0.143 * square - 0.431)
    for _ in range(2 if step > 2.0**-130 else 3):  # Newton's iteration for 1 / sqrt(1 + square)
        cosine = 1.5 * cosine - ((0.5 + 0.5 * square) * cosine) * (cosine * cosine)
    return cosine, tangent * cosine


def _rotate_rows(a: Array, rotation: Rotation) -> Array:
    """Row i with row i + side / 2. All rows but the first then move one place around a circle."""
    cosine, sine = (each[..., None] for each in rotation)
    top, bottom = jnp.split(a, 2, -2)
    top, bottom = cosine * top + sine * bottom, cosine * bottom - sine.conj() * top
    if top.shape[-2] == 1:
        return jnp.concatenate([top, bottom], -2)
    circle = top[..., :1, :], bottom[..., :1, :], top[..., 1:-1, :], bottom[..., 1:, :], top[..., -1:, :]
    return jnp.concatenate(circle, -2)


def _adjoint(a: Array) -> Array:
    return a.conj().mT


def _diagonal(a: Array) -> Array:
    return jnp.diagonal(a, axis1=-2, axis2=-1)


def _diagonalise(a: Array, choose: Callable[..., tuple[Rotation, Rotation]]) -> tuple[Array, Array, Array]:
    """U*, d and V* such that a = U diag(d) V*. `choose` sees the corners of each 2 by 2 block."""
    side = a.shape[-1]
    even = side + side % 2
    a = jnp.pad(a, [*[(0, 0)] * (a.ndim - 2), *[(0, even - side)] * 2])

    def step(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, a, right = state
        blocks = [block for rows in jnp.split(a, 2, -2) for block in jnp.split(rows, 2, -1)]
        of_rows, of_columns = choose(*map(_diagonal, blocks))
        a = _adjoint(_rotate_rows(_adjoint(_rotate_rows(a, of_rows)), of_columns))
        return _rotate_rows(left, of_rows), a, _rotate_rows(right, of_columns)

    identity = np.broadcast_to(np.eye(even, dtype=a.dtype), a.shape)
    sweeps = (even - 1).bit_length() + _SPARE_SWEEPS if side > 1 else 0
    left, a, right = lax.fori_loop(0, sweeps * (even - 1), step, (identity, a, identity))
    return left[..., :side, :side], _diagonal(a)[..., :side].real, right[..., :side, :side]


def _in_order(keys: Array, *tables: Array) -> list[Array]:
    """The rows of each table by ascending key. Comparing all pairs is little beside the rotations."""
    positions = np.arange(keys.shape[-1])
    own, other = keys[..., :, None], keys[..., None, :]
    ranks = jnp.where(positions[:, None] > positions, other <= own, other < own).sum(-1)
    moves = ranks[..., None, :] == positions[:, None]
    return [moves.astype(table.dtype) @ table for table in tables]


def eigh(a: Array, angle: Angle) -> tuple[Array, Array]:
    """Eigenvectors and ascending eigenvalues."""

    def choose(top: Array, coupling: Array, _: Array, bottom: Array) -> tuple[Rotation, Rotation]:
        rotation = angle((top - bottom).real, coupling)
        return rotation, rotation

    vectors, values, _ = _diagonalise(a, choose)
    vectors, values = _in_order(values, vectors, values[..., None])
    return _adjoint(vectors), values[..., 0]


def svd(a: Array, angle: Angle) -> tuple[Array, Array, Array]:
    """Descending singular values, U and V* of a real, square matrix, by Kogbetliantz's method."""

    def choose(a: Array, b: Array, c: Array, d: Array) -> tuple[Rotation, Rotation]:
        # A block is a scaled reflection plus a scaled rotation, and each has its own angle to undo.
        cosines, sines = angle(jnp.stack([a - d, a + d]), jnp.stack([c + b, c - b]) / 2)
        (cc, cs), (sc, ss) = ([p[0] * q[1] for q in (cosines, sines)] for p in (cosines, sines))
        return (cc - ss, sc + cs), (cc + ss, sc - cs)

    ut, values, vt = _diagonalise(a, choose)
    ut = jnp.where(values[..., None] < 0, -ut, ut)
    values, ut, vt = _in_order(-abs(values), abs(values)[..., None], ut, vt)
    return values[..., 0], ut.mT, vt
