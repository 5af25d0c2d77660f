"""Runs a plan: each stretch whole if that fits, and otherwise in the largest tiles that do."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import lax

from hal import Context, Value
from hal.ops.tiles import Axes, Tiles
from protocols.runtime import Source
from spu_kernels.frontend.disclosure import inner_jaxprs
from spu_kernels.frontend.interpreter import apply_typed, constant, interpret
from spu_kernels.frontend.repeats.equations import variables
from spu_kernels.frontend.sources import user_line
from spu_kernels.frontend.tiling.bodies import Body
from spu_kernels.frontend.tiling.cuts import Cut, lengths
from spu_kernels.frontend.tiling.stretches import LARGE, Plan, Step, Stretch, largest_size
from spu_kernels.versions import Literal, part_of

LEAST_BYTES = 1 << 22  # for a stretch: smaller tiles would take rounds without end
_MOST_BYTES = 1 << 30  # for tiles: larger ones save no time, since their rounds already fill any link
_SLACK = 0.95  # so that the second guess at a size fits
_ELEMENT_BYTES = {False: 128, True: 512}  # a first guess at what an element takes, by whether it is a float
_GROWTH, _ENOUGH = 16, 0.6  # a guess grows by at most that, until it fills this much of the budget
_NESTED_PARTS = 4, 8, 16  # of the first guess, for a tile that is cut again
_CONTESTANT_BYTES = 1024  # a tournament's public positions take memory, and time to work out
_COMBINERS = {
    "reduce_sum": lambda x: jnp.sum(x, 0, x.dtype),
    "reduce_prod": lambda x: jnp.prod(x, 0, x.dtype),
    "reduce_max": lambda x: x.max(0),
    "reduce_min": lambda x: x.min(0),
    "reduce_and": lambda x: functools.reduce(lax.bitwise_and, x) if x.dtype != bool else x.all(0),
    "reduce_or": lambda x: functools.reduce(lax.bitwise_or, x) if x.dtype != bool else x.any(0),
    "reduce_xor": lambda x: functools.reduce(lax.bitwise_xor, x),
}


def is_small(jaxpr: Any, memory: int, floating: bool) -> bool:
    """Whether it is safe to record it whole. Some kernels make public arrays as large as their operands."""
    return all(
        largest_size(each) * _ELEMENT_BYTES[floating] <= memory
        and all(is_small(x, memory, floating) for x in inner_jaxprs(each))
        for each in jaxpr.eqns
    )


@dataclass(frozen=True)
class Tiler:
    budget: int  # bytes, for each stretch
    is_nested: bool = False

    def __call__(self, context: Context, jaxpr: Any, values: dict[Any, Value]) -> list[Value] | None:
        """The results, from the `values` of the arguments and constants; None if nothing can be cut."""
        plan = Plan(jaxpr, [x for x, value in values.items() if value.is_secret])
        if not plan.levels:
            return None
        values = values | {x: constant(context, array, x.aval) for x, array in plan.constants.items()}
        run = _Run(context, jaxpr, plan, values)
        for equations, stretches in plan.levels:
            run.whole(equations, plan.needed_beyond(equations))
            for stretch in stretches:
                run.in_tiles(stretch, self)
        return run.whole([], plan.results)


@contextlib.contextmanager
def _tiling(context: Context, tiler: Tiler | None) -> Iterator[None]:
    before, context.tiler = context.tiler, tiler
    try:
        yield
    finally:
        context.tiler = before


@dataclass
class _Run:
    context: Context
    jaxpr: Any
    plan: Plan
    values: dict[Any, Value]

    def whole(self, equations: Sequence[Any], wanted: Sequence[Any]) -> list[Value]:
        """With the moves that they need."""
        ordered, made = [], set[Any]()

        def need(atoms: Sequence[Any]) -> None:
            for x in variables(atoms):
                if x not in self.values and x not in made:
                    add(self.plan.moves[x])

        def add(equation: Any) -> None:
            need(equation.invars)
            ordered.append(equation)
            made.update(equation.outvars)

        for equation in equations:
            add(equation)
        need(wanted)
        atoms = [*wanted, *(x for equation in ordered for x in equation.invars)]
        given = list(dict.fromkeys(x for x in variables(atoms) if x not in made))
        jaxpr = part_of(self.jaxpr, given, ordered, wanted)
        results = interpret(self.context, jaxpr, [self.values[x] for x in given], planned=True)
        self.values.update(each for each in zip(wanted, results) if not isinstance(each[0], Literal))
        return results

    def in_tiles(self, stretch: Stretch, tiler: Tiler) -> None:
        equations, body = [step.equation for step in stretch.steps], Body(self.plan, stretch, stretch.units)
        graph, caller = self.context.graph, self.context.graph.source
        graph.source = Source(*(user_line(equations[0]) or caller[:2]), caller.operation)
        tiles = self._fit(stretch, body, tiler) if body.operands and body.results else None
        results = iter(tiles.run() if tiles else ())
        for x, cut in body.results if tiles else ():
            parts = [next(results) for _ in range(1 + (x in body.extremes))]
            self.values[x] = self._combined(x, cut, parts, body, tiles) if cut.combine else parts[0]
        graph.source = caller
        if not tiles:
            with _tiling(self.context, None):
                self.whole(equations, [x for x, _ in body.results])

    def _combined(self, x: Any, cut: Cut, parts: list[Value], body: Body, tiles: Any) -> Value:
        avals, combine = [x.aval], _COMBINERS.get(cut.combine)
        if x in body.extremes:
            operand, extreme = body.extremes[x]
            stride = tiles.size * operand.aval.shape[cut.operands[0]] // body.units
            avals, combine = [x.aval, extreme.aval], functools.partial(_position, cut.combine, stride)
        stacked = [aval.update(shape=(parts[0].shape[0], *aval.shape)) for aval in avals]
        with _tiling(self.context, None):
            return apply_typed(self.context, combine, stacked, parts)[0]

    def _fit(self, stretch: Stretch, body: Body, tiler: Tiler) -> Tiles | None:
        """None if the whole fits."""
        units, largest = stretch.units, max(largest_size(step.equation) for step in stretch.steps)
        invariants, operands = self.whole([], body.invariants), self.whole([], [x for x, _ in body.operands])
        results = [cut.result for x, cut in body.results for _ in range(1 + (x in body.extremes))]
        axes = Axes(units, [axis for _, axis in body.operands], results)
        budget = min(max(tiler.budget, LEAST_BYTES), _MOST_BYTES)
        least = min(units, max(1, units * LARGE // largest))
        element_bytes = _ELEMENT_BYTES[self.context.floating]
        contestants = max(_contestants(step, self.context.floating) for step in stretch.steps)
        most = min(units, units * budget // (_CONTESTANT_BYTES * contestants))

        def tiles(size: float, inner: Tiler | None = None) -> Tiles:
            count = -(-units // max(least, min(int(size), most)))  # of about equal sizes
            return recorded(max(least, -(-units // count)), inner)

        @functools.cache
        def recorded(size: int, inner: Tiler | None) -> Tiles:
            def record(context: Context, size: int, invariants: list[Value], cut: list[Value]) -> list[Value]:
                context.tiler = inner
                jaxpr = Body(self.plan, stretch, size).jaxpr(self.jaxpr)
                return interpret(context, jaxpr, [*invariants, *cut])

            return Tiles(record, invariants, operands, axes, size)

        found = tiles(guess := units * budget / (element_bytes * largest))
        while found.size < most and found.memory() < _ENOUGH * budget:
            larger = tiles(found.size * min(_GROWTH, _SLACK * budget / max(found.memory(), 1)))
            if larger.size <= found.size:
                break
            found = larger
        while found.memory() > budget and found.size > least:
            found = tiles(min(found.size - 1, found.size * _SLACK * budget / found.memory()))
        is_cramped = found.memory() > budget or found.size * _GROWTH < min(guess, most)
        if is_cramped and not tiler.is_nested and any(x.size * element_bytes > budget for x in invariants):
            # What every tile needs whole is itself too large, so each tile is cut again, along another axis.
            for part in _NESTED_PARTS:
                if (nested := tiles(guess / part, Tiler(budget * 2 // 5, True))).memory() <= budget:
                    return nested
            found = min(found, nested, key=Tiles.memory)
        whole = found.memory() * units // (2 * found.size)  # two tiles are under way at a time
        fits_whole = found.size >= units or (tiler.budget > budget and whole <= tiler.budget)
        return None if fits_whole else found


def _contestants(step: Step, floating: bool) -> int:
    """In a tournament along the axis that is cut. A sum of floats holds one, for its largest exponent."""
    assert step.cut
    equation, combine = step.equation, step.cut.combine
    if not (combine.endswith(("max", "min")) or (floating and combine == "reduce_sum")):
        return 1
    if "axes" in equation.params:
        return math.prod(equation.invars[0].aval.shape[axis] for axis in equation.params["axes"])
    return lengths(equation, step.cut)[0]


def _position(name: str, stride: int, positions: Any, extremes: Any) -> Any:
    """Of the first extreme of all, from each tile's own."""
    tiles = lax.broadcasted_iota(positions.dtype, positions.shape, 0)
    is_best = tiles == getattr(jnp, name)(extremes, 0).astype(tiles.dtype)
    return jnp.where(is_best, positions + stride * tiles, 0).sum(0, positions.dtype)
