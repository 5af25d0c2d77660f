"""Drops each equation that repeats an earlier one, so that later passes see which values are the same."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from spu_kernels.compiler.ir import Program, renamed, substituted
from spu_kernels.compiler.jaxprs import inner_jaxprs, variables
from spu_kernels.compiler.passes.likeness import likeness


def drop_repeats(program: Program) -> Program:
    known: dict[Hashable, Any] = {}
    names: dict[Any, Any] = {}
    equations = []
    for equation in (renamed(each, names) for each in program.equations):
        first = equation
        if not (equation.effects or any(inner_jaxprs(equation))):
            first = known.setdefault((likeness(equation), *variables(equation.invars)), equation)
        if first is equation:
            equations.append(equation)
        else:
            names.update(zip(equation.outvars, first.outvars))
    return replace(program, equations=equations, results=substituted(program.results, names))
