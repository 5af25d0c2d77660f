"""QR, eigenvalues and singular values. In fixed point, a matrix is scaled to where it has most places."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hal
from hal import Value
from hal.fixed import angles, scaling
from hal.floats.conversion import as_fixed
from hal.ops import ranges
from spu_kernels.compiler.arrays import is_complex
from spu_kernels.compiler.ir import flatten
from spu_kernels.compiler.jaxprs import primitives_of
from spu_kernels.compiler.lowering.interpreter import apply, apply_typed, lower, unsupported
from spu_kernels.compiler.lowering.kernels.linalg import reflections, rotations
from spu_kernels.compiler.rules import LIBRARY_KERNELS, rule
from spu_kernels.hlo.primitives import floating

_NORM_BITS = 3  # reflections and rotations take norms of up to 8


def _scaled(
    function: Callable[..., Any], a: Value, aval: Any, rank: int, proportional: Sequence[bool]
) -> list[Value]:
    """`function(a)` at a fine precision, once the norm over its last `rank` axes has been brought below 8.

    The results that are `proportional` to the matrix are scaled back.
    """
    if a.format:
        return apply_typed(a.context, function, [aval], [a])
    axes = range(len(aval.shape) - rank, a.ndim)
    largest = hal.tournament(hal.absolute(a), axes).value()
    ranges.terms(largest, a.size // largest.size)  # no less than the norm
    scale = scaling.Scale(largest, math.ceil(math.log2(a.size // largest.size) / 2) - _NORM_BITS)
    small = scale.divide(a)
    results = [x.within(a.context) for x in apply_typed(scaling.finer(a.context), function, [aval], [small])]
    return [scale.multiply(x) if flag else hal.rounded(x) for x, flag in zip(results, proportional)]


def _least(a: Value) -> float:
    """The least positive number while a matrix is factorised."""
    return 2.0 ** (a.format.lowest if a.format else -scaling.fine_bits(a.context))


def _angle(a: Value, aval: Any, count: int) -> rotations.Angle:
    """The quicker way to so many angles at a time."""
    context = a.context
    is_plain = not (a.format or context.settings.exact_truncation or is_complex(aval.dtype))
    if is_plain and angles.table_pays(context.costs, count, scaling.fine_bits(context)):
        return rotations.by_table
    return functools.partial(rotations.by_division, step=_least(a))


def _any_basis(vectors: Value) -> Value:
    """Rounding may choose other signs, or another basis. The observer is not to warn of that."""
    return hal.check.observe(vectors, hal.check.without_ideal, [vectors])


def _unless_empty(kernel: Callable[..., list[Value]]) -> Callable[..., list[Value]]:
    """A matrix with no elements has nothing secret about it."""

    def complete(a: Value, *, equation: Any, **parameters: Any) -> list[Value]:
        aval = equation.invars[0].aval
        if a.size:
            return kernel(a, aval=aval, **parameters)
        blank = np.zeros(aval.shape, aval.dtype)
        return apply_typed(a.context, lambda _: equation.primitive.bind(blank, **parameters), [aval], [a])

    return complete


def _transposed(a: Value, aval: Any) -> Value:
    rank = len(aval.shape)
    return hal.moveaxis(a, rank - 1, rank - 2)


def _flipped(aval: Any) -> Any:
    return jax.ShapeDtypeStruct((*aval.shape[:-2], *aval.shape[:-3:-1]), aval.dtype)


def _by_columns(function: Callable[..., Any], a: Value, aval: Any, count: int) -> list[Value]:
    """A triangular factor and `count` other results. Each column gets a scale of its own."""

    def of_rows(rows: jax.Array) -> Any:
        triangle, *others = function(rows.mT)
        return triangle.mT, others

    triangle, *others = _scaled(of_rows, _transposed(a, aval), _flipped(aval), 1, [True, *[False] * count])
    return [_transposed(triangle, aval), *others]


@rule("geqrf", complex_too=True)
@_unless_empty
def packed_qr(a: Value, *, aval: Any, **_: Any) -> list[Value]:
    r, reflectors, taus = _by_columns(reflections.factorise, a, aval, 2)
    return [r + reflectors, taus]


@rule("qr", complex_too=True)
@_unless_empty
def qr(a: Value, *, aval: Any, full_matrices: bool, pivoting: bool = False, **_: Any) -> list[Value]:
    if pivoting:
        raise unsupported(a.context, "QR of a secret matrix has no column pivoting: use svd to find its rank")
    return _by_columns(lambda a: reflections.qr(a, full_matrices)[::-1], a, aval, 1)[::-1]


@rule("eigh", complex_too=True)
@_unless_empty
def eigh(a: Value, *, aval: Any, lower: bool, subset_by_index: Any = None, **_: Any) -> list[Value]:
    angle, subset = _angle(a, aval, math.prod(aval.shape[:-1]) // 2), slice(*subset_by_index or (None,))

    def of_triangle(a: jax.Array) -> Any:
        is_given = np.tri(a.shape[-1], dtype=bool) if lower else np.tri(a.shape[-1], dtype=bool).T
        vectors, values = rotations.eigh(jnp.where(is_given, a, a.conj().mT), angle)
        return vectors[..., subset], values[..., subset]

    vectors, values = _scaled(of_triangle, a, aval, 2, [False, True])
    return [_any_basis(vectors), values]


@rule("svd")
@_unless_empty
def svd(
    a: Value,
    *,
    aval: Any,
    full_matrices: bool,
    compute_uv: bool,
    subset_by_index: Any = None,
    is_inverted: bool = False,
    **_: Any,
) -> list[Value]:
    """Singular values that rounding alone could have made are zero, so that ranks come out right."""
    context, (rows, columns) = a.context, a.shape[-2:]
    if subset_by_index not in (None, (0, min(rows, columns))):
        raise unsupported(context, "take every singular value of a secret matrix, and slice the results")
    if rows < columns:
        values, *vectors = _svd_of(_transposed(a, aval), _flipped(aval), full_matrices)
        vectors = [_transposed(x, aval) for x in vectors[::-1]]
    else:
        values, *vectors = _svd_of(a, aval, full_matrices)
    vectors = vectors if a.format or is_inverted else list(map(_any_basis, vectors))
    return [values, *vectors[: 2 * compute_uv]]


def _svd_of(a: Value, aval: Any, full_matrices: bool) -> list[Value]:
    """Of a matrix that is not wide. A tall one goes through QR, which scales each column on its own."""
    context, (rows, columns), step = a.context, a.shape[-2:], _least(a)
    spread, q = math.sqrt(rows) + math.sqrt(columns), None
    if rows > columns:
        a, q = _by_columns(lambda a: reflections.qr(a, full_matrices)[::-1], a, aval, 1)
        a, aval = a[..., :columns, :], jax.ShapeDtypeStruct((*aval.shape[:-2], columns, columns), aval.dtype)

    angle = _angle(a, aval, math.prod(aval.shape[:-1]))

    def decompose(a: jax.Array) -> Any:
        values, *vectors = rotations.svd(a, angle)
        return jnp.where(values < (32 * math.sqrt(columns) + 2 * spread) * step, 0, values), vectors

    values, u, vt = _scaled(decompose, a, aval, 2, [True, False, False])
    if q is not None:
        u = apply(lambda q, u: jnp.concatenate([q[..., :columns] @ u, q[..., columns:]], -1), q, u)
    if a.format:
        return [values, u, vt]
    values = hal.select(values < (1 + spread / 2) * 2.0**-context.fraction_bits, 0.0, values)
    return [values, u, vt]


def _by_inverting_singular_values(equation: Any, *operands: Value) -> list[Value] | None:
    """What follows `svd` is in floats: in fixed point, a large singular value has no reciprocal."""
    context = operands[0].context
    if context.floating or not operands[0].is_secret or "svd" not in primitives_of(equation):
        return None
    if context.ring.bits == 64 and any(atom.aval.dtype == np.float64 for atom in equation.outvars):
        return None
    program = flatten(equation.params["jaxpr"])

    def in_floats(svd: Any, matrix: Any) -> Any:
        return floating(program.apply(svd, [matrix]))

    svds = [each for each in program.equations if each.primitive.name == "svd"]
    program = program.rewritten({x.outvars[0]: (functools.partial(in_floats, x), x.invars) for x in svds})
    # Whichever basis it picks, the inverse is the same, so the observer may judge that.
    equations = [
        x.replace(params={**x.params, "is_inverted": True}) if x.primitive.name == "svd" else x
        for x in program.equations
    ]
    return list(map(as_fixed, lower(context, replace(program, equations=equations, kinds={}), operands)))


LIBRARY_KERNELS["_lstsq"] = LIBRARY_KERNELS["_pinv"] = LIBRARY_KERNELS["pinv"] = _by_inverting_singular_values
