"""Puts one equation in the place of each fusion group, which its rule then runs tile by tile."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spu_kernels.compiler.ir import Program
from spu_kernels.compiler.jaxprs import variables
from spu_kernels.compiler.passes.tiling.bodies import Body
from spu_kernels.compiler.passes.tiling.groups import TilePlan
from spu_kernels.versions import Primitive

# tiles(*invariants, *operands, plan=, group=) gives the results of that group, as its `Body` lists them.
_tiles = Primitive("tiles")
_tiles.multiple_results = True


def split_into_tiles(program: Program) -> Program:
    plan, equations, made = TilePlan(program), list[Any](), set[Any]()

    def need(atoms: Sequence[Any]) -> None:
        for x in variables(atoms):
            if x in plan.moves and x not in made:
                add(plan.moves[x])

    def add(equation: Any) -> None:
        need(equation.invars)
        equations.append(equation)
        made.update(equation.outvars)

    for whole, groups in plan.levels:
        for equation in whole:
            add(equation)
        for group in groups:
            body = Body(plan, group, group.units)
            add(
                group.steps[0].equation.replace(
                    primitive=_tiles,
                    invars=[*body.invariants, *(x for x, _ in body.operands)],
                    outvars=[x for x, _ in body.results],
                    params={"plan": plan, "group": group},
                )
            )
    need(program.results)
    return replace(program, equations=equations) if plan.levels else program
