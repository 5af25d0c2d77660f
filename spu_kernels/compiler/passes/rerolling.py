"""Makes a `scan` of a long loop that Python has unrolled, if its steps are all the same."""

import itertools
import math
import weakref
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax

from spu_kernels.compiler.ir import Program
from spu_kernels.compiler.jaxprs import inner_jaxprs, variables
from spu_kernels.compiler.passes.kinds import assign_kinds
from spu_kernels.compiler.passes.likeness import likeness, may_be_reordered

SCOPE = "rolled_again"  # such a loop runs in the order that Python gave it
HEAVY = 60_000  # tensors of a graph. Fewer compile in a moment, and unrolled they may take fewer rounds
_LEAST_STEPS = 6
_TRIES = 16  # at the length of a step, from each equation

# Roughly the tensors that each records. The others only move data.
_WEIGHTS = {
    **dict.fromkeys(("add", "sub", "neg", "reduce_sum"), 10),
    **dict.fromkeys(("mul", "dot_general", "conv_general_dilated", "integer_pow", "square", "select_n"), 50),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne", "max", "min", "abs", "sign"), 100),
    **dict.fromkeys(("exp", "log", "log1p", "tanh", "logistic", "erf", "sqrt", "rsqrt", "sin", "cos"), 300),
    **dict.fromkeys(("div", "pow", "atan2", "reduce_max", "reduce_min", "argmax", "argmin", "sort"), 600),
    **dict.fromkeys(("cholesky", "lu", "qr", "triangular_solve", "eigh", "svd"), 10_000),
}
_WEIGHED: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def _total_weight(jaxpr: Any) -> int:
    if jaxpr not in _WEIGHED:
        _WEIGHED[jaxpr] = sum(map(_weight, jaxpr.eqns))
    return _WEIGHED[jaxpr]


def _weight(equation: Any) -> int:
    inside = min(equation.params.get("length", 1), _LEAST_STEPS) * sum(
        map(_total_weight, inner_jaxprs(equation))
    )
    return _WEIGHTS.get(equation.primitive.name) or 4 + inside


class _Loop(NamedTuple):
    start: int
    period: int
    steps: int


def reroll_loops(program: Program) -> Program:
    if sum(map(_weight, program.equations)) < HEAVY or not may_be_reordered(program):
        return program
    return _with_scans(_with_scans(program, HEAVY), math.inf)  # inner loops go first


def _with_scans(program: Program, heaviest_step: float) -> Program:
    program = assign_kinds(program)
    finder = _Finder(program)
    loops, equations = finder.loops(heaviest_step), program.equations
    if not loops:
        return program
    last_uses = {x: at for at, each in enumerate(equations) for x in variables(each.invars)}
    last_uses |= dict.fromkeys(variables(program.results), len(equations))

    def run(*arguments: Any) -> list[Any]:
        values, done = {**program.constants, **dict(zip(program.arguments, arguments))}, 0

        def unrolled(stop: int) -> None:
            wanted = [x for each in equations[done:stop] for x in each.outvars if last_uses.get(x, 0) >= stop]
            values.update(zip(wanted, program.evaluate(equations[done:stop], values, wanted)))

        for loop in loops:
            unrolled(loop.start)
            values |= _scan(program, loop, finder.carry(loop.start, loop.period), values, last_uses)
            done = loop.start + loop.period * loop.steps
        unrolled(len(equations))
        return program.evaluate([], values, program.results)

    return program.retraced(run, [(x.aval, program.kind(x)) for x in program.arguments])


def _scan(
    program: Program, loop: _Loop, carry: dict[Any, Any], values: dict[Any, Any], last_uses: dict[Any, int]
) -> dict[Any, Any]:
    """What later equations need of the loop's steps."""
    start, period, steps = loop
    end = start + period * steps
    made = [
        [x for each in program.equations[at : at + period] for x in each.outvars]
        for at in range(start, end, period)
    ]
    carried = [made[0].index(x) for x in carry.values()]
    late = [
        (step, place)
        for step, own in enumerate(made)
        for place, x in enumerate(own)
        if last_uses.get(x, 0) >= end and not (step == steps - 1 and place in carried)
    ]
    kept = list(dict.fromkeys(place for _, place in late))

    def step(state: Sequence[Any], _: None) -> tuple[list[Any], list[Any]]:
        wanted = [made[0][place] for place in (*carried, *kept)]
        results = program.evaluate(
            program.equations[start : start + period], values | dict(zip(carry, state)), wanted
        )
        return results[: len(carry)], results[len(carry) :]

    with jax.named_scope(SCOPE):
        state, rows = jax.lax.scan(step, [values[x] for x in carry], None, steps)
    picked = {
        made[at][place]: jax.lax.index_in_dim(rows[kept.index(place)], at, keepdims=False)
        for at, place in late
    }
    return picked | {made[-1][place]: x for place, x in zip(carried, state)}


class _Finder:
    def __init__(self, program: Program) -> None:
        self._kind, self._equations = program.kind, program.equations
        numbers: dict[Hashable, int] = {}
        self._classes = [numbers.setdefault(likeness(each), len(numbers)) for each in program.equations]
        self._makers = {
            x: (at, place)
            for at, each in enumerate(program.equations)
            for place, x in enumerate(each.outvars)
        }

    def loops(self, heaviest_step: float) -> list[_Loop]:
        places, ranks = defaultdict[int, list[int]](list), []
        for at, number in enumerate(self._classes):
            ranks.append(len(places[number]))
            places[number].append(at)
        found, start, weights = [], 0, [0, *itertools.accumulate(map(_weight, self._equations))]
        while weights[-1] - weights[start] >= HEAVY:
            alike, after = places[self._classes[start]], ranks[start] + 1
            twins = alike[after : after + _TRIES] if len(alike) >= _LEAST_STEPS else []
            reach, period, is_loop = 0, 1, False
            for twin in (each for each in twins if weights[each] - weights[start] <= heaviest_step):
                reach, period = max((reach, period), (self._reach(start, twin - start), twin - start))
                if (
                    is_loop := reach >= _LEAST_STEPS * period
                    and weights[start + reach] - weights[start] >= HEAVY
                ):
                    break
            steps = reach // period  # the last stays unrolled, since what follows may need any of its values
            carry = self.carry(start, period) if is_loop else {}
            if not (carry and all(map(self._kind, carry.values()))):
                start += max(1, reach - period)
            elif all(map(self._kind, carry)):
                found.append(_Loop(start, period, steps))
                start += period * steps
            else:  # it starts from a constant, which a loop would make a run-time value
                start += period
        return found

    def _pairs(self, at: int, period: int) -> Any:
        return zip(*(variables(self._equations[each].invars) for each in (at, at + period)))

    def _reach(self, start: int, period: int) -> int:
        """How many equations recur a period later, on the same invariants or on what is a period newer."""
        is_fixed: dict[Any, bool] = {}  # of what was made before: no variable may be carried as well
        for at in range(start, len(self._classes) - period):
            if self._classes[at] != self._classes[at + period]:
                return at - start
            earliest = max(at - (at - start) % period - period, 0)
            for old, new in self._pairs(at, period):
                made, place = self._makers.get(old, (-1, 0))
                is_newer = made >= earliest and self._makers.get(new) == (made + period, place)
                if made < start and is_fixed.setdefault(old, old is new) != (old is new):
                    return at - start
                if not (is_newer or (old is new and made < start)):
                    return at - start
        return len(self._classes) - period - start

    def carry(self, start: int, period: int) -> dict[Any, Any]:
        """Each variable that the first step takes from the one before, and the first step's own."""
        pairs = (pair for at in range(start, start + period) for pair in self._pairs(at, period))
        return {old: new for old, new in pairs if old is not new and self._makers[old][0] < start}
