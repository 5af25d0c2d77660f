"""States two facts that make a softmax cheap in fixed point. They hold wherever their patterns occur.

x less its own maximum is never positive, which shortens its exponential. And a sum of those exponentials
includes a 1, so it is a divisor of known size.
"""

import functools
import math
from typing import Any

from spu_kernels.compiler import primitives
from spu_kernels.compiler.ir import IDENTITIES, Kind, Program, Replacement


def bound_softmax(program: Program) -> Program:
    if "reduce_max" not in program.primitives:
        return program
    shifted: dict[Any, tuple[tuple[int, ...], bool]] = {}  # the axes of each maximum, and if it was guarded
    replacements: dict[Any, Replacement] = {}
    for equation in program.equations:
        name, result = equation.primitive.name, next(iter(equation.outvars), None)
        if name not in ("sub", "reduce_sum") or program.kind(result) != Kind.FIXED:
            continue
        if name == "sub" and (found := _maximum_of(program, *equation.invars)):
            shifted[result] = found
            bounds = {"low": -math.inf, "high": 0.0, "if_finite": found[1]}
        elif (
            (power := program.maker(program.origin(equation.invars[0], IDENTITIES), "exp"))
            and (found := shifted.get(program.origin(power.invars[0], IDENTITIES)))
            and name == "reduce_sum"
            and found[0] == tuple(sorted(equation.params["axes"]))
        ):
            bounds = {"low": 0.99, "high": math.inf, "if_finite": found[1]}
        else:
            continue
        replacements[result] = functools.partial(_bounded, program, equation, bounds), equation.invars
    return program.rewritten(replacements)


def _maximum_of(program: Program, x: Any, y: Any) -> tuple[tuple[int, ...], bool] | None:
    """If y is the maximum of x: along which axes, and whether 0 takes the place of an infinite one."""
    if not x.aval.size or program.kind(x) != Kind.FIXED:
        return None
    shape, is_guarded = y.aval.shape or (1,) * x.aval.ndim, False
    while each := program.maker(y := program.origin(y, IDENTITIES)):
        name, operands = each.primitive.name, each.invars
        if name == "reduce_max":
            axes = tuple(sorted(each.params["axes"]))
            kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.aval.shape))
            is_own = (
                program.origin(operands[0], IDENTITIES) is program.origin(x, IDENTITIES) and shape == kept
            )
            return (axes, is_guarded) if is_own else None
        if name in ("broadcast_in_dim", "reshape") and _keeps_order(each):
            y = operands[0]
        elif name == "max" and any(marks := [program.is_constant(side, -math.inf) for side in operands]):
            y = operands[marks[0]]
        elif (
            name == "select_n"
            and (test := program.maker(operands[0], "is_finite"))
            and test.invars[0] is operands[2]
        ):
            y, is_guarded = operands[2], True
        else:
            return None
    return None


def _keeps_order(move: Any) -> bool:
    axes = list(move.params.get("broadcast_dimensions") or move.params.get("dimensions") or ())
    return move.invars[0].aval.size == move.outvars[0].aval.size and axes == sorted(axes)


def _bounded(program: Program, equation: Any, bounds: dict[str, Any], *operands: Any) -> Any:
    return primitives.bounded.bind(*program.apply(equation, operands), **bounds)
