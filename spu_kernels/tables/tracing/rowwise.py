"""Evaluates the function of a `filter` or an `assign` exactly, and finds where its result is missing.

JAX traces it in 64 bits. Its equations are then done again on decimals and float64 that are made of integers.
One that has no rule in `exact` gets the session's secret floats instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from protocols.errors import UnsupportedError
from spu_kernels.compiler.ir import flatten
from spu_kernels.compiler.passes.tiling.cuts import cuts, has_rule
from spu_kernels.compiler.rules import library_kernel
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.numbers import arithmetic
from spu_kernels.tables.numbers.arithmetic import Exact, Number
from spu_kernels.tables.numbers.doubles import Double
from spu_kernels.tables.primitives import required
from spu_kernels.tables.tracing import exact, gaps
from spu_kernels.tables.tracing.exact import Term
from spu_kernels.tables.tracing.markers import Mask, Read, about
from spu_kernels.versions import ClosedJaxpr, Literal

_ACROSS_ROWS = (
    "the function of `filter` or `assign` must work on each row alone. For a statistic of a column, work "
    "within `mpc.run`: compute it first, as in jnp.nanmean(t['x']), and then use it"
)
_TOO_WIDE = "a sum has more bits than the integer that JAX needs it as. Take `.astype(float)` of it first"


def evaluate(function: Callable[[Rows], Any], rows: Rows, if_unused: str = "") -> tuple[Any, Any]:
    """The function's column, `Number` or array, and the rows in which that is missing.

    `if_unused` is the error, if any, for a column that it reads in vain. So does an `==` that JAX declines.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(rows)
    program = flatten(closed, lambda x: library_kernel(x) or x.params.get("name") in exact.CALLS)
    reads = [sum(isinstance(about(x), Read) for x in own) for own in (closed.jaxpr.eqns, program.equations)]
    if if_unused and reads[0] > reads[1]:
        raise UnsupportedError(if_unused)
    known = dict(zip(program.arguments, map(Term, jax.tree.leaves(rows)), strict=True))
    known.update((x, exact.constant(value, x.aval.dtype)) for x, value in program.constants.items())
    axes: dict[Any, int | None] = {}  # of the rows, in what derives from a column

    def read(atom: Any) -> Term:
        return exact.constant(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else known[atom]

    for equation in program.equations:
        own = [None if isinstance(x, Literal) else axes.get(x) for x in equation.invars]
        after = [0] if isinstance(about(equation), Read) else _row_axes(equation, own, rows.count)
        axes.update(zip(equation.outvars, after))
        results = _equation(equation, list(map(read, equation.invars)), own, after, rows.real)
        known.update(zip(equation.outvars, results))
    results = list(map(read, program.results))
    values = jax.tree.unflatten(jax.tree.structure(shapes), [x.value for x in results])
    if isinstance(values, Exact) and jnp.issubdtype(shapes.dtype, jnp.floating) and not values.places:
        values = Exact(values.at(1), 1)  # or it would be revealed as integers
    missing = results[-1].missing if results else None
    return values, False if missing is None else missing


def _row_axes(equation: Any, axes: Sequence[int | None], count: int) -> list[int | None]:
    name, shapes = equation.primitive.name, [x.aval.shape for x in equation.outvars]
    if all(x is None for x in axes) or (count == 1 and not shapes[0]):
        return [None] * len(shapes)
    for cut in cuts(equation):
        if cut.result is not None and all(x in (None, axis) for x, axis in zip(axes, cut.operands)):
            return [cut.result] * len(shapes)
    found = [shape.index(count) if count in shape else None for shape in shapes]
    if name == "scan":
        mixes = (
            equation.params["num_carry"]
            and 0 in axes[equation.params["num_consts"] + equation.params["num_carry"] :]
        )
    elif name in gaps.INDICES or name == "fft":
        mixes = equation.invars[0].aval.ndim == 1
    else:
        mixes = has_rule(name)
    if count > 1 and (mixes or all(x is None for x in found)):
        raise UnsupportedError(_ACROSS_ROWS)
    return found


def _equation(
    equation: Any, operands: list[Term], before: Sequence[Any], after: Sequence[Any], real: np.dtype
) -> list[Term]:
    marker, masks = about(equation), [x.missing for x in operands]
    if isinstance(marker, Mask):
        return operands
    if isinstance(marker, Read):
        column = Column(marker.kind, operands[0].value, operands[1].value)
        return [
            exact.cells(column, equation.outvars[0].aval.dtype)._replace(
                missing=gaps.union([column.missing, *masks[1:2]])
            )
        ]
    if gaps.is_nan_test(equation):
        [x, _] = operands
        is_nan = (
            jnp.zeros(equation.outvars[0].aval.shape, bool)
            if isinstance(x.value, Number)
            else x.value != x.value
        )
        return [Term(gaps.union([is_nan, x.missing]))]
    results = exact.rule(equation, operands, before) or list(map(Term, _in_floats(equation, operands, real)))
    found = gaps.missing_after(equation, [x.value for x in operands], masks)
    if found is None:
        found = [_by_row(masks, before, x.aval.shape, axis) for x, axis in zip(equation.outvars, after)]
    own = [x.value.new_nans if isinstance(x.value, Double) else None for x in results]
    return [
        x._replace(missing=gaps.union(each))
        for x, *each in zip(results, found, own, [x.missing for x in results])
    ]


def _by_row(masks: Sequence[Any], axes: Sequence[Any], shape: tuple[int, ...], axis: int | None) -> Any:
    """All of a row is missing if any of it was."""
    rows = [
        x.any([i for i in range(x.ndim) if i != own or axis is None])
        for x, own in zip(masks, axes)
        if x is not None
    ]
    missing = gaps.union(rows)
    return lax.broadcast_in_dim(missing, shape, [axis or 0] * missing.ndim)


def _in_floats(equation: Any, operands: Sequence[Term], real: np.dtype) -> list[Any]:
    def native(x: Any, dtype: Any) -> Any:
        if not isinstance(x, Number):
            return x
        if jnp.issubdtype(dtype, jnp.floating):
            return arithmetic.array(x, real)
        whole, fits = arithmetic.whole(x)
        return required(~(fits & (whole == whole.astype(dtype))).all(), _TOO_WIDE, whole)

    arrays = [
        native(x.value, atom.aval.dtype) if x.public is None else x.public
        for x, atom in zip(operands, equation.invars)
    ]
    return _narrowed(real, equation, arrays)


def _narrowed(real: np.dtype, equation: Any, operands: Sequence[Any]) -> list[Any]:
    """The equation with `real` in place of float64, at any depth."""

    def dtype(own: Any) -> Any:
        return real if isinstance(own, np.dtype) and own == np.float64 else own

    def parameter(own: Any) -> Any:
        if not isinstance(own, ClosedJaxpr):
            return tuple(map(parameter, own)) if type(own) is tuple else dtype(own)
        avals = [x.update(dtype=dtype(x.dtype)) for x in own.in_avals]
        return jax.make_jaxpr(functools.partial(call, own))(*avals)

    def call(closed: Any, *arguments: Any) -> list[Any]:
        program = flatten(closed, lambda x: x.params.get("name") == "searchsorted")
        known = {**dict(zip(program.arguments, arguments)), **program.constants}

        def read(atom: Any) -> Any:
            return jnp.asarray(atom.val if isinstance(atom, Literal) else known[atom], dtype(atom.aval.dtype))

        for inner in program.equations:
            known.update(zip(inner.outvars, _narrowed(real, inner, list(map(read, inner.invars)))))
        return list(map(read, program.results))

    arrays = [jnp.asarray(x, dtype(atom.aval.dtype)) for x, atom in zip(operands, equation.invars)]
    if "call_jaxpr" in equation.params:
        return call(equation.params["call_jaxpr"], *arrays)
    results = equation.primitive.bind(*arrays, **{key: parameter(x) for key, x in equation.params.items()})
    return [
        jnp.asarray(x, dtype(x.dtype))
        for x in (results if equation.primitive.multiple_results else [results])
    ]
