"""Sorts a program's equations into fusion groups, each of which can run on one tile after another.

A group ends where a value is needed whole, or cut along another axis. Groups that do not wait for one another
have the same level.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from spu_kernels.compiler.ir import Program
from spu_kernels.compiler.jaxprs import keeps_its_place, variables
from spu_kernels.compiler.passes.tiling.cuts import MOVES, Cut, cuts, lengths
from spu_kernels.versions import Literal

LARGE = 1 << 12  # elements: an equation with fewer is never cut
_SHORTER = 16  # an axis that a later equation is cut along is followed, if it is at most so much shorter


@dataclass(eq=False)
class CutEquation:
    equation: Any
    cut: Cut | None = None
    level: int = 0


@dataclass(eq=False)
class FusionGroup:
    steps: list[CutEquation] = field(default_factory=list)
    units: int = 0  # the greatest common divisor of the lengths that are cut


class TilePlan:
    """`levels` has the equations to run whole and then the groups, for each level in turn."""

    def __init__(self, program: Program) -> None:
        self.program, self._steps = program, list(map(CutEquation, program.equations))
        self._makers = {x: step for step in self._steps for x in step.equation.outvars}
        # What only moves whole values about belongs to no one group: each cuts it as it needs.
        self.moves: dict[Any, Any] = {}
        self._choose_cuts()
        self._assign_levels()
        self.levels = self._group()

    def needed_beyond(self, equations: Sequence[Any]) -> list[Any]:
        """Those of their results that something else reads."""
        own = Counter(x for equation in equations for x in variables(equation.invars))
        return [x for equation in equations for x in equation.outvars if self.program.uses[x] > own[x]]

    def _choose_cuts(self) -> None:
        wanted: dict[Any, int] = {}
        for step in reversed(self._steps):
            equation = step.equation
            if any(map(self.program.kind, equation.outvars)) and largest_size(equation) >= LARGE:
                step.cut = self._best_cut(equation, wanted.get(equation.outvars[0], -1))
            for atom, axis in zip(equation.invars, step.cut.operands if step.cut else ()):
                if axis is not None and not isinstance(atom, Literal):
                    wanted.setdefault(atom, axis)
        for step in self._steps:
            operands = variables(step.equation.invars)
            if step.equation.primitive.name in MOVES and all(self._axis(x) is None for x in operands):
                step.cut = None
                self.moves.update(dict.fromkeys(step.equation.outvars, step.equation))

    def _best_cut(self, equation: Any, wanted: int) -> Cut | None:
        if keeps_its_place(equation):  # or each tile would reveal or check again
            return None
        if equation.primitive.name == "scatter-add" and not self.program.is_constant(equation.invars[0], 0):
            return None

        def merit(cut: Cut) -> float:
            units = math.gcd(*lengths(equation, cut))
            return (units - 1) * (_SHORTER if cut.result == wanted else 1)

        best = max(cuts(equation), key=merit, default=None)
        is_empty = any(0 in x.aval.shape for x in (*equation.invars, *equation.outvars)) if best else True
        return best if best and merit(best) and not is_empty else None

    def _axis(self, variable: Any) -> int | None:
        """Along which a group makes it."""
        maker = self._makers.get(variable)
        return maker.cut.result if maker and maker.cut else None

    def _sources(self, step: CutEquation) -> list[tuple[CutEquation, bool]]:
        """The maker of each operand, and whether it can hand that over tile by tile."""
        axes = step.cut.operands if step.cut else [None] * len(step.equation.invars)
        return [
            (self._makers[x], axis is not None and axis == self._axis(x))
            for x, axis in zip(step.equation.invars, axes)
            if not isinstance(x, Literal) and x in self._makers
        ]

    def _assign_levels(self) -> None:
        """Each as early as it can be. Then what makes a large value moves to where that is first used."""
        latest_in_place = 0
        for step in self._steps:
            waits = (maker.level + bool(maker.cut and not by_tile) for maker, by_tile in self._sources(step))
            step.level = max(waits, default=0)
            if keeps_its_place(step.equation):
                step.level = latest_in_place = max(step.level, latest_in_place)
        deadlines: dict[CutEquation, int] = {}
        for step in reversed(self._steps):
            if step.cut and step.cut.result is not None:
                step.level = deadlines.get(step, step.level)
            for maker, by_tile in self._sources(step):
                due = step.level - (not by_tile)
                deadlines[maker] = min(due, deadlines.get(maker, due))

    def _units_through_moves(self, atom: Any, axis: int | None, units: int) -> int:
        """Coarser ones, if they let a reshape be cut too."""
        move: Any = None if isinstance(atom, Literal) or axis is None else self.moves.get(atom)
        for cut in cuts(move) if move else ():
            if cut.result == axis and (own := math.gcd(units, *lengths(move, cut))) >= min(units, LARGE):
                return (
                    self._units_through_moves(move.invars[0], cut.operands[0], own) if cut.operands else own
                )
        return units

    def _group(self) -> list[tuple[list[Any], list[FusionGroup]]]:
        from scipy.cluster.hierarchy import DisjointSet  # slow to load, and most programs need no tiles

        cut = [step for step in self._steps if step.cut]
        linked = DisjointSet(cut)
        for step in cut:
            for maker, by_tile in self._sources(step):
                if by_tile and maker.level == step.level:
                    linked.merge(maker, step)
        units: dict[CutEquation, int] = defaultdict(int)
        for step in cut:
            assert step.cut
            units[linked[step]] = math.gcd(units[linked[step]], *lengths(step.equation, step.cut))
        for step in cut:
            assert step.cut
            for atom, axis in zip(step.equation.invars, step.cut.operands):
                units[linked[step]] = self._units_through_moves(atom, axis, units[linked[step]])
        whole: dict[int, list[Any]] = defaultdict(list)
        groups: dict[int, dict[int, FusionGroup]] = defaultdict(dict)  # those of one length share their tiles
        for step in self._steps:
            if step.cut:
                own = units[linked[step]]
                groups[step.level].setdefault(own, FusionGroup([], own)).steps.append(step)
            elif not (step.equation.outvars and step.equation.outvars[0] in self.moves):
                whole[step.level].append(step.equation)
        count = 1 + max(step.level for step in self._steps) if cut else 0
        return [(whole[level], list(groups[level].values())) for level in range(count)]


def largest_size(equation: Any) -> int:
    atoms = *equation.invars, *equation.outvars
    return max((math.prod(getattr(x.aval, "shape", ())) for x in atoms), default=0)
