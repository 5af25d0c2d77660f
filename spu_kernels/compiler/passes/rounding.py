"""Rounds a float where it meets a value that was made from its rounding.

A float carries spare bits, and its minimum or its floor is that of the rounded number. So in `x - x.min()`
the first x is rounded too, and the difference is not negative. That costs nothing, since it has been done.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from spu_kernels.compiler import primitives
from spu_kernels.compiler.ir import Kind, Program, Replacement
from spu_kernels.compiler.jaxprs import primitives_of, variables

# These round their first operand. A sort rounds its keys, and a loop or a call any operand.
_ROUNDING = {
    *("reduce_max", "reduce_min", "argmax", "argmin", "cummax", "cummin", "top_k", "sort"),
    *("reduce_window_max", "reduce_window_min", "floor", "ceil", "round", "rem", "reveal"),
}
_POOL_DERIVATIVES = {"select_and_scatter_add", "select_and_gather_add"}  # these round their second
# A sort gives its operand's own elements, and a pool shares its work with its derivative.
_ON_ROUNDED = {"sort", "top_k", "reduce_window_max", "reduce_window_min", *_POOL_DERIVATIVES}


def round_where_compared(program: Program) -> Program:
    if Kind.FLOAT not in program.kinds.values():
        return program
    numbers: dict[Any, int] = {}  # a bit for each float that is rounded somewhere
    behind: dict[Any, int] = {}  # for each variable, those whose rounding it was made from
    replacements: dict[Any, Replacement] = {}
    for equation in program.equations:
        floats = {
            i: program.origin(x) for i, x in enumerate(equation.invars) if program.kind(x) == Kind.FLOAT
        }
        before = functools.reduce(operator.or_, (behind.get(x, 0) for x in variables(equation.invars)), 0)
        own = [i for i in _rounded_operands(equation) if i in floats]
        places = [i for i, x in floats.items() if before & numbers.get(x, 0)]
        places += own if equation.primitive.name in _ON_ROUNDED else ()
        if places and equation.outvars:
            replacements[equation.outvars[0]] = (
                functools.partial(_on_rounded, program, equation, places),
                equation.invars,
            )
        for i in own:
            before |= numbers.setdefault(floats[i], 1 << len(numbers))
        behind.update(dict.fromkeys(equation.outvars, before))
    return program.rewritten(replacements)


def _rounded_operands(equation: Any) -> range:
    name = equation.primitive.name
    if name == "convert_element_type":
        return range(equation.outvars[0].aval.dtype != equation.invars[0].aval.dtype != bool)
    if name in _POOL_DERIVATIVES:
        return range(1, 2)
    if name in _ROUNDING:
        return range(equation.params.get("num_keys", 1))
    return range(len(equation.invars) if _ROUNDING & primitives_of(equation) else 0)


def _on_rounded(program: Program, equation: Any, places: Sequence[int], *operands: Any) -> list[Any]:
    return program.apply(
        equation, [primitives.rounded.bind(x) if i in places else x for i, x in enumerate(operands)]
    )
