"""Keeps the 64 bits of an integer column in a program that JAX traces without x64.

The program sees `int32`. Its equations are then done again on the whole integers, where they mean the same
at any width. Whatever else takes one gets 32 bits, and the run fails if those do not hold it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util

from spu_kernels.compiler.jaxprs import CALLS, inner_jaxprs, live, opened, primitives_of
from spu_kernels.tables.primitives import required, step
from spu_kernels.versions import ClosedJaxpr, Literal, jaxpr_of

_NARROWING = "narrowing to int32"
_TOO_WIDE = (
    "an integer from a table is beyond 32 bits, where JAX needs it as int32. Take `.astype(float)` of it "
    "first, work on it in a function for `assign`, or turn on jax_enable_x64"
)
_OF_ANY_WIDTH = {
    *(
        "add",
        "sub",
        "mul",
        "div",
        "rem",
        "neg",
        "abs",
        "sign",
        "max",
        "min",
        "clamp",
        "integer_pow",
        "square",
    ),
    *("and", "or", "xor", "not", "shift_right_arithmetic", "eq", "ne", "lt", "le", "gt", "ge", "select_n"),
    *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "argmax", "argmin", "dot_general", "sort"),
    *("cumsum", "cummax", "cummin", "top_k", "convert_element_type", "copy", "stop_gradient", "reveal"),
    *(
        "broadcast_in_dim",
        "reshape",
        "squeeze",
        "transpose",
        "rev",
        "slice",
        "concatenate",
        "stack",
        "unstack",
    ),
    *("split", "pad", "tile", "gather", "dynamic_slice", "dynamic_update_slice", "scatter", "scatter-add"),
}
# The operands that are indices. One beyond 32 bits is as far out of range as the nearest within them.
_INDICES = {
    "select_n": range(1),
    "dynamic_slice": range(1, 64),
    "dynamic_update_slice": range(2, 64),
    **dict.fromkeys(
        ("gather", "scatter", "scatter-add", "scatter-mul", "scatter-min", "scatter-max"), range(1, 2)
    ),
}
_INT32 = np.iinfo(np.int32)


def as_traced(x: Any) -> Any:
    """An array in a dtype that JAX takes."""
    return step(_NARROWING, _checked, x) if _is_wide(x) else x


def widened(closed: Any, is_whole_program: bool = True) -> Any:
    """The jaxpr without the narrowings that it does not need. Only a whole program's results may be wide."""
    if not any(map(_narrows, closed.jaxpr.eqns)):
        return closed

    def program(*arguments: Any) -> list[Any]:
        results = _call(closed, arguments)
        return results if is_whole_program else list(map(as_traced, results))

    return jax.make_jaxpr(program)(*closed.in_avals)


def _is_wide(x: Any) -> bool:
    is_traced = isinstance(x, jax.core.Tracer)
    return is_traced and x.dtype == np.int64 and jax.dtypes.canonicalize_dtype(np.int64) != np.int64


def _checked(x: Any) -> Any:
    return required(jnp.any((x < _INT32.min) | (x > _INT32.max)), _TOO_WIDE, x.astype(np.int32))


def _saturated(x: Any) -> Any:
    return jnp.clip(x, _INT32.min, _INT32.max).astype(np.int32)


def _narrows(equation: Any) -> bool:
    if equation.primitive.name == "table_step":
        return equation.params["name"] == _NARROWING
    return "table_step" in primitives_of(equation) and any(
        _narrows(each) for jaxpr in inner_jaxprs(equation) for each in jaxpr.eqns
    )


def _call(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr, constants = opened(closed)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in live(jaxpr.eqns, jaxpr.outvars):
        values.update(zip(equation.outvars, _equation(jaxpr, equation, list(map(read, equation.invars)))))
    return list(map(read, jaxpr.outvars))


def _equation(jaxpr: Any, equation: Any, operands: list[Any]) -> list[Any]:
    name, source = equation.primitive.name, equation.source_info
    if name == "table_step" and _narrows(equation):
        return operands
    scopes = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=scopes):
        if name in CALLS and (any(map(_is_wide, operands)) or _narrows(equation)):
            return _call(equation.params[CALLS[name]], operands)
        indices = _INDICES.get(name, ())
        operands = [
            step(name, _saturated, x) if i in indices and _is_wide(x) else x for i, x in enumerate(operands)
        ]
        if name in _OF_ANY_WIDTH and any(map(_is_wide, operands)):
            return step(f"{name} in 64 bits", functools.partial(_in_64_bits, equation, operands))
        given = {
            atom: as_traced(x) for atom, x in zip(equation.invars, operands) if not isinstance(atom, Literal)
        }
    if _narrows(equation):
        parameters = {
            key: jax.tree.map(lambda x: widened(x, False) if isinstance(x, ClosedJaxpr) else x, each)
            for key, each in equation.params.items()
        }
        equation = equation.replace(params=parameters)
    return jax.core.eval_jaxpr(
        jaxpr_of(jaxpr.debug_info, [*given], [equation], equation.outvars), (), *given.values()
    )


def _in_64_bits(equation: Any, operands: Sequence[Any]) -> list[Any]:
    indices, parameters = _INDICES.get(equation.primitive.name, ()), dict(equation.params)
    arrays = [
        jnp.asarray(x, np.int64 if atom.aval.dtype == np.int32 and i not in indices else atom.aval.dtype)
        for i, (x, atom) in enumerate(zip(operands, equation.invars))
    ]
    for key in ("new_dtype", "preferred_element_type", "out_dtype"):
        if parameters.get(key) == np.int32:
            parameters[key] = np.dtype(np.int64)
    results = equation.primitive.bind(*arrays, **parameters)
    return results if equation.primitive.multiple_results else [results]
