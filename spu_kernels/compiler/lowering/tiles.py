"""The rule for a fusion group: it runs whole if that fits, and otherwise in the largest tiles that do."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from hal import Context, Value
from hal.ops.tiles import Axes, Tiles
from spu_kernels.compiler.jaxprs import inner_jaxprs
from spu_kernels.compiler.lowering.interpreter import apply_typed, lower
from spu_kernels.compiler.passes.tiling.bodies import Body
from spu_kernels.compiler.passes.tiling.cuts import Cut, lengths
from spu_kernels.compiler.passes.tiling.groups import LARGE, CutEquation, FusionGroup, TilePlan, largest_size
from spu_kernels.compiler.rules import rule

LEAST_BYTES = 1 << 22  # for a group: smaller tiles would take rounds without end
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


def is_small(equations: Sequence[Any], memory: int, floating: bool) -> bool:
    """Whether it is safe to record them whole. Some kernels make public arrays as large as their operands."""
    return all(
        _guess(each, floating) <= memory
        and all(is_small(x.eqns, memory, floating) for x in inner_jaxprs(each))
        for each in equations
    )


def _guess(equation: Any, floating: bool) -> int:
    """A matrix product or a gather takes little for each element that it reads."""
    if equation.primitive.name not in ("dot_general", "gather"):
        return largest_size(equation) * _ELEMENT_BYTES[floating]
    return max(
        largest_size(equation) * _ELEMENT_BYTES[False],
        equation.outvars[0].aval.size * _ELEMENT_BYTES[floating],
    )


@rule("tiles")
def tiles(context: Context, *values: Value, plan: TilePlan, group: FusionGroup) -> list[Value]:
    body, whole = Body(plan, group, group.units), context.having(tile_bytes=None)
    found = _fitting(plan, group, body, list(values)) if body.operands and body.results else None
    results = iter(found.run() if found else lower(whole, body.program(), values))
    combined = []
    for x, cut in body.results:
        parts = [next(results) for _ in range(1 + (x in body.extremes))]
        combined.append(_combined(whole, x, cut, parts, body, found) if found and cut.combine else parts[0])
    return combined


def _combined(context: Context, x: Any, cut: Cut, parts: list[Value], body: Body, tiles: Tiles) -> Value:
    avals, combine = [x.aval], _COMBINERS.get(cut.combine)
    if x in body.extremes:
        operand, extreme = body.extremes[x]
        stride = tiles.size * operand.aval.shape[cut.operands[0]] // body.units
        avals, combine = [x.aval, extreme.aval], functools.partial(_position, cut.combine, stride)
    stacked = [aval.update(shape=(parts[0].shape[0], *aval.shape)) for aval in avals]
    return apply_typed(context, combine, stacked, parts)[0]


def _fitting(plan: TilePlan, group: FusionGroup, body: Body, values: list[Value]) -> Tiles | None:
    """None if the whole fits."""
    context, count = values[0].context, len(body.invariants)
    invariants, operands, allowed = values[:count], values[count:], context.tile_bytes or 0
    units, largest = group.units, max(largest_size(step.equation) for step in group.steps)
    results = [cut.result for x, cut in body.results for _ in range(1 + (x in body.extremes))]
    axes = Axes(units, [axis for _, axis in body.operands], results)
    budget, element_bytes = min(max(allowed, LEAST_BYTES), _MOST_BYTES), _ELEMENT_BYTES[context.floating]
    least = min(units, max(1, units * LARGE // largest))
    contestants = max(_contestants(step, context.floating) for step in group.steps)
    most = min(units, units * budget // (_CONTESTANT_BYTES * contestants))

    def of_size(size: float, inner: int | None = None) -> Tiles:
        count = -(-units // max(least, min(int(size), most)))  # of about equal sizes
        return recorded(max(least, -(-units // count)), inner)

    @functools.cache
    def recorded(size: int, inner: int | None) -> Tiles:
        def record(context: Context, size: int, invariants: list[Value], cut: list[Value]) -> list[Value]:
            program = Body(plan, group, size).program()
            return lower(context.having(tile_bytes=inner), program, [*invariants, *cut])

        return Tiles(record, invariants, operands, axes, size)

    found = of_size(guess := units * budget / (element_bytes * largest))
    while found.size < most and found.memory() < _ENOUGH * budget:
        larger = of_size(found.size * min(_GROWTH, _SLACK * budget / max(found.memory(), 1)))
        if larger.size <= found.size:
            break
        found = larger
    while found.memory() > budget and found.size > least:
        found = of_size(min(found.size - 1, found.size * _SLACK * budget / found.memory()))
    is_cramped = found.memory() > budget or found.size * _GROWTH < min(guess, most)
    if is_cramped and not plan.program.is_tile and any(x.size * element_bytes > budget for x in invariants):
        # What every tile needs whole is itself too large, so each tile is cut again, along another axis.
        for part in _NESTED_PARTS:
            if (nested := of_size(guess / part, budget * 2 // 5)).memory() <= budget:
                return nested
        found = min(found, nested, key=Tiles.memory)
    whole = found.memory() * units // (2 * found.size)  # two tiles are under way at a time
    return None if found.size >= units or (allowed > budget and whole <= allowed) else found


def _contestants(step: CutEquation, floating: bool) -> int:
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
