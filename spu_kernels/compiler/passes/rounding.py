"""Rounds a float where it meets a value that was made from its rounding.

A float carries spare bits, and its minimum or its floor is that of the rounded number. So in `x - x.min()`
the first x is rounded too, and the difference is not negative. That costs nothing, since it has been done.

A float that has just been computed also has digits beyond those, which a selection or a gather leaves behind.
Its copy could then round the other way. So where the two are compared, as in the derivative of `maximum`, it
is the rounded float that is copied.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from spu_kernels.compiler import primitives
from spu_kernels.compiler.ir import COPIES, Kind, Program, Replacement
from spu_kernels.compiler.jaxprs import primitives_of, variables

# These round their first operand. A sort rounds its keys, and a loop or a call any operand.
_ROUNDING = {
    *("reduce_max", "reduce_min", "argmax", "argmin", "cummax", "cummin", "top_k", "sort"),
    *("reduce_window_max", "reduce_window_min", "floor", "ceil", "round", "rem", "reveal"),
}
_POOL_DERIVATIVES = {"select_and_scatter_add", "select_and_gather_add"}  # these round their second
# A sort gives its operand's own elements, and a pool shares its work with its derivative.
_ON_ROUNDED = {"sort", "top_k", "reduce_window_max", "reduce_window_min", *_POOL_DERIVATIVES}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to"}
# The results of these may be entries of their operands: with all their digits, or with the spare bits alone.
_KEEPING = COPIES | {"slice", "split", "unstack", "rev", "tile", "neg", "abs"}
_COPYING = {
    *("select_n", "max", "min", "clamp", "concatenate", "stack", "pad", "cond", "scan", "while"),
    *("gather", "dynamic_slice", "dynamic_update_slice", "scatter", "scatter-max", "scatter-min", "sort"),
}


def round_where_compared(program: Program) -> Program:
    if Kind.FLOAT not in program.kinds.values():
        return program
    numbers: dict[Any, int] = {}  # a bit for each float
    sources: dict[Any, int] = {}  # for each float, those whose entries it may hold
    behind: dict[Any, tuple[int, int]] = {}  # those whose rounding it was made from, and their sources
    places: dict[Any, list[int]] = {}  # of the operands to be rounded, by the equation's first result
    compared = 0  # the floats that meet a copy of their own

    def number(x: Any) -> int:
        return numbers.setdefault(x, 1 << len(numbers))

    def floats_of(equation: Any) -> dict[int, Any]:
        return {i: program.origin(x) for i, x in enumerate(equation.invars) if program.kind(x) == Kind.FLOAT}

    for equation in filter(lambda each: each.outvars, program.equations):
        name, floats = equation.primitive.name, floats_of(equation)
        held = {i: sources.get(x) or number(x) for i, x in floats.items()}
        earlier = [behind.get(x, (0, 0)) for x in variables(equation.invars)]
        before, copied = (_union(each[i] for each in earlier) for i in (0, 1))
        own = [i for i in _rounded_operands(equation) if i in floats]
        compared |= _union(held[i] & copied for i, x in floats.items() if not before & number(x))
        if name in _COMPARISONS and len(set(floats.values())) == 2:
            compared |= held[0] & held[1]
        places[equation.outvars[0]] = [
            i for i in floats if copied & held[i] or (i in own and name in _ON_ROUNDED)
        ]
        before, copied = (
            before | _union(number(floats[i]) for i in own),
            copied | _union(held[i] for i in own),
        )
        behind.update(dict.fromkeys(equation.outvars, (before, copied)))
        if name in _COPYING | _KEEPING:
            sources.update((x, _union(held.values()) | number(x)) for x in equation.outvars)

    replacements: dict[Any, Replacement] = {}
    for equation in filter(lambda each: each.outvars, program.equations):
        own = places[equation.outvars[0]]
        if compared:
            held = {i: compared & (sources.get(x) or number(x)) for i, x in floats_of(equation).items()}
            is_copying = equation.primitive.name in _COPYING
            own += [
                i for i in held if held[i] & (-1 if is_copying else _union(held[j] for j in held if j != i))
            ]
        if own:
            replacements[equation.outvars[0]] = (
                functools.partial(_on_rounded, program, equation, own),
                equation.invars,
            )
    return program.rewritten(replacements)


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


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
