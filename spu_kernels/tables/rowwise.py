"""Evaluates the function of a `filter` or an `assign`, and finds the rows for which its result is missing.

What is computed from a missing cell is missing, unless `&`, `|` or `where` does not need it.
Integers have 64 bits, as in pandas, but the real numbers made from them stay as narrow as the table's.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.compiler.jaxprs import CALLS, opened
from spu_kernels.compiler.rules import LIBRARY_KERNELS
from spu_kernels.tables.columns import Rows
from spu_kernels.versions import ClosedJaxpr, Jaxpr, Literal

_ACROSS_ROWS = (
    "the function of `filter` or `assign` must work on each row alone. For a statistic of a column, work "
    "within `mpc.run`: compute it first, as in jnp.mean(t['x'], where=~t.missing('x')), and then use it"
)


class _Tracked(NamedTuple):
    value: Any
    missing: Any = None  # [rows], if it derives from a column
    exact: Any = None  # the integers or the scalar constant that a real value was rounded from


def evaluate(function: Callable[[Rows], Any], rows: Rows) -> tuple[Any, Any]:
    """The function's pytree, and where its first leaf is missing."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(rows)
    columns = [
        _Tracked(*each) for x in rows.columns.values() for each in [(x.words, x.missing), (x.missing,)]
    ]
    results = _Evaluator(rows).call(closed, [*columns, _Tracked(rows.present)])
    values = jax.tree.unflatten(jax.tree.structure(shapes), [each.value for each in results])
    is_known = not results or results[0].missing is None
    return values, jnp.zeros(rows.count, bool) if is_known else results[0].missing


def _whole_comparison(name: str, operands: Sequence[_Tracked]) -> list[Any] | None:
    """Integers that are compared with a constant such as 1e9 are not rounded first."""
    exact = [each.exact for each in operands]
    constants = [x for x in exact if isinstance(x, float)]
    if (
        name not in ("lt", "le", "gt", "ge", "eq", "ne")
        or len(constants) != 1
        or any(x is None for x in exact)
    ):
        return None
    is_whole = constants[0].is_integer() and abs(constants[0]) < 2**63
    return [np.int64(x) if isinstance(x, float) else x for x in exact] if is_whole else None


class _Evaluator:
    def __init__(self, rows: Rows) -> None:
        self._count, self._real = rows.count, rows.real

    def call(self, closed: Any, arguments: Sequence[_Tracked]) -> list[_Tracked]:
        jaxpr, constants = opened(closed)
        values = dict(zip(jaxpr.invars, arguments, strict=True))

        def constant(value: Any, atom: Any) -> _Tracked:
            is_real = not atom.aval.shape and jnp.issubdtype(atom.aval.dtype, jnp.floating)
            exact = float(value) if is_real and not isinstance(value, jax.core.Tracer) else None
            return _Tracked(jnp.asarray(value, self._narrow(atom.aval.dtype)), exact=exact)

        def read(atom: Any) -> _Tracked:
            return constant(atom.val, atom) if isinstance(atom, Literal) else values[atom]

        values.update(zip(jaxpr.constvars, map(constant, constants, jaxpr.constvars)))
        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, self._equation(equation, list(map(read, equation.invars)))))
        return list(map(read, jaxpr.outvars))

    def _narrow(self, dtype: Any) -> Any:
        return self._real if isinstance(dtype, np.dtype) and dtype == np.float64 else dtype

    def _equation(self, equation: Any, operands: list[_Tracked]) -> list[_Tracked]:
        name, parameters = equation.primitive.name, equation.params
        if name in CALLS and parameters.get("name") not in LIBRARY_KERNELS:
            return self.call(parameters[CALLS[name]], operands)
        if name == "ne" and operands[0].value is operands[1].value and operands[0].missing is not None:
            return [self._is_nan(operands[0])]
        arrays = _whole_comparison(name, operands) or [each.value for each in operands]
        # A jaxpr within has its own types.
        if any(isinstance(each, Jaxpr | ClosedJaxpr) for each in jax.tree.leaves(list(parameters.values()))):
            arrays = [jnp.asarray(x, atom.aval.dtype) for x, atom in zip(arrays, equation.invars)]
        results = equation.primitive.bind(*arrays, **{key: self._narrow(x) for key, x in parameters.items()})
        results = results if equation.primitive.multiple_results else [results]
        missing = self._missing(equation, operands)
        exact = None
        if name == "convert_element_type" and jnp.issubdtype(results[0].dtype, jnp.floating):
            exact = arrays[0] if arrays[0].dtype == np.int64 else operands[0].exact
        return [_Tracked(jnp.asarray(x, self._narrow(x.dtype)), missing, exact) for x in results]

    def _is_nan(self, x: _Tracked) -> _Tracked:
        is_nan = x.value != x.value
        return _Tracked(
            is_nan | x.missing if is_nan.shape == (self._count,) else is_nan, jnp.zeros(self._count, bool)
        )

    def _missing(self, equation: Any, operands: list[_Tracked]) -> Any:
        name, count, shape = equation.primitive.name, self._count, equation.outvars[0].aval.shape
        if not (derived := [each for each in operands if each.missing is not None]):
            return None
        is_scan = (name.startswith("cum") or name in ("sort", "rev")) and shape == (count,)
        if count > 1 and any(count in x.value.shape for x in derived) and (is_scan or count not in shape):
            raise UnsupportedError(_ACROSS_ROWS)
        masks = [jnp.zeros(count, bool) if x.missing is None else x.missing for x in operands]
        missing = functools.reduce(jnp.logical_or, (each.missing for each in derived))
        if shape != (count,):
            return missing
        if name == "select_n":
            return masks[0] | jax.lax.select_n(operands[0].value, *masks[1:])
        if name in ("and", "or") and operands[0].value.dtype == np.bool_:
            decides = [(x.value if name == "or" else ~x.value) & ~mask for x, mask in zip(operands, masks)]
            return missing & ~(decides[0] | decides[1])
        return missing
