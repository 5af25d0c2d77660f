"""A group as a jaxpr for one tile."""

import math
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp

from spu_kernels.compiler.ir import Program
from spu_kernels.compiler.passes.tiling.cuts import Cut, cuts, lengths, resized, resized_variable
from spu_kernels.compiler.passes.tiling.groups import FusionGroup, TilePlan
from spu_kernels.versions import Literal


class Body:
    """The equations for a part of a group, and the values from outside that they read."""

    def __init__(self, plan: TilePlan, group: FusionGroup, size: int) -> None:
        self._plan, self.units, self._part = plan, group.units, Fraction(size, group.units)
        self._twins: dict[tuple[Any, int | None], Any] = {}  # by variable and axis
        self.equations: list[Any] = []
        self.invariants: list[Any] = []
        self.operands: list[tuple[Any, int]] = []
        self.results: list[tuple[Any, Cut]] = []
        self.extremes: dict[Any, tuple[Any, Any]] = {}  # for each position: its operand, and the value there
        needed = set(plan.needed_beyond([step.equation for step in group.steps]))
        for step in group.steps:
            assert step.cut
            self._add(step.equation, step.cut)
            self.results += [(x, step.cut) for x in step.equation.outvars if x in needed]
            if step.cut.combine in ("argmax", "argmin"):
                self._add_extreme(step.equation)

    def program(self) -> Program:
        arguments = [*((x, None) for x in self.invariants), *self.operands]
        results = []
        for x, cut in self.results:
            results += [self._twins[x, cut.result], *self.extremes.get(x, ())[1:]]
        twins = [self._twins[each] for each in arguments]
        return Program(twins, {}, self.equations, results, self._plan.program.debug_info, is_tile=True)

    def _add(self, equation: Any, cut: Cut) -> None:
        operands = list(map(self._twin, equation.invars, cut.operands))
        self.equations.append(resized(equation, cut, self._part, operands))
        self._twins.update(zip(((x, cut.result) for x in equation.outvars), self.equations[-1].outvars))

    def _add_extreme(self, equation: Any) -> None:
        """It shares the comparisons of the position that was just added."""
        last, reduce = self.equations[-1], jnp.max if equation.primitive.name == "argmax" else jnp.min
        example = jax.ShapeDtypeStruct(last.invars[0].aval.shape, last.invars[0].aval.dtype)
        [extreme] = jax.make_jaxpr(lambda x: reduce(x, last.params["axes"]))(example).eqns
        self.equations.append(extreme.replace(invars=last.invars, source_info=last.source_info))
        self.extremes[equation.outvars[0]] = equation.invars[0], extreme.outvars[0]

    def _twin(self, atom: Any, axis: int | None) -> Any:
        if isinstance(atom, Literal):
            return atom
        if (atom, axis) not in self._twins:
            move = self._plan.moves.get(atom)
            possible = [cut for cut in cuts(move) if cut.result == axis] if move else []
            if fitting := [cut for cut in possible if not math.gcd(*lengths(move, cut)) % self.units]:
                self._add(move, fitting[0])
            elif move and axis is None:  # so that what is masked, once, is the value before it is broadcast
                self._add(move, Cut([None] * len(move.invars), None))
            else:
                self._twins[atom, axis] = resized_variable(atom, axis, self._part)
                self.invariants += [atom] * (axis is None)
                self.operands += [] if axis is None else [(atom, axis)]
        return self._twins[atom, axis]
