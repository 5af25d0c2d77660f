"""In floats, a product with a boolean mask is a selection, as it is once XLA has compiled it.

As a product it would keep the sign of each number that is masked out, and whether that was NaN.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.compiler.arrays import format_of
from spu_kernels.compiler.ir import COPIES, Kind, Program, Replacement
from spu_kernels.compiler.jaxprs import variables

_MOVES = {*COPIES, "convert_element_type", "rev", "slice", "split", "unstack", "tile", "dynamic_slice"}
_OF_MASKS = {"mul", "min", "max", "concatenate", "stack", "pad"}


def select_by_masks(program: Program) -> Program:
    masks = {x for x in (*program.arguments, *program.constants) if x.aval.dtype == np.bool_}
    replacements: dict[Any, Replacement] = {}
    for equation in program.equations:
        marks = [bool(masks.intersection(variables([x]))) for x in equation.invars]
        if any(marks) and (function := _selection(program, equation, marks)):
            replacements[equation.outvars[0]] = function, equation.invars
        if any(marks) and _makes_masks(program, equation, marks):
            masks.update(equation.outvars)
        masks.update(x for x in equation.outvars if x.aval.dtype == np.bool_)
    return program.rewritten(replacements)


def _makes_masks(program: Program, equation: Any, marks: Sequence[bool]) -> bool:
    name, operands = equation.primitive.name, equation.invars
    if name in _MOVES:
        return marks[0]
    if name == "gather":
        return marks[0] and (
            equation.params["mode"].name != "FILL_OR_DROP" or equation.params["fill_value"] in (0, 1)
        )
    if name == "sub":
        return marks[1] and program.is_constant(operands[0], 1)
    is_closed = name in _OF_MASKS or name == "select_n"
    return is_closed and all(mark or program.is_constant(x, 0, 1) for mark, x in zip(marks, operands))


def _selection(program: Program, equation: Any, marks: Sequence[bool]) -> Any:
    name, side = equation.primitive.name, int(marks[-1])
    if name in ("scan", "while", "cond") and Kind.FLOAT in map(program.kind, equation.outvars):
        return _with_masks_inside(equation, marks)
    if name not in ("mul", "dot_general") or program.kind(equation.outvars[0]) != Kind.FLOAT:
        return None
    result = equation.outvars[0].aval
    if name == "mul":
        return lambda *pair: jnp.where(pair[side] != 0, pair[1 - side].astype(result.dtype), 0)
    # A mask with axes of its own beside a sum makes a matrix product, whose zeros are sums like any other.
    (summed, batches), rank = equation.params["dimension_numbers"], equation.invars[side].aval.ndim
    if summed[0] and rank > len(summed[0]) + len(batches[0]):
        return None
    return functools.partial(_masked_product, side, summed, batches, result)


def _masked_product(side: int, summed: Any, batches: Any, result: Any, *pair: Any) -> Any:
    def as_blocks(x: Any, batch: Sequence[int], gone: Sequence[int]) -> Any:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *gone)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, gone)]
        return x.transpose(*batch, *free, *gone).reshape(sizes)

    left, right = map(as_blocks, pair, batches, summed)
    pair = left[:, :, None], right[:, None]
    terms = jnp.where(pair[side] != 0, pair[1 - side].astype(result.dtype), 0)
    return (terms.sum(-1) if summed[0] else terms).astype(result.dtype).reshape(result.shape)


def _with_masks_inside(equation: Any, marks: Sequence[bool]) -> Any:
    """A loop or a branch, whose body makes each mask that it is given from booleans again."""
    name, parameters = equation.primitive.name, dict(equation.params)
    inner = [mark and bool(format_of(x.aval.dtype)) for mark, x in zip(marks, equation.invars)]
    if name == "scan":
        first = parameters["num_consts"]
        inner[first : first + parameters["num_carry"]] = [False] * parameters["num_carry"]
    elif name == "while":
        inner = inner[parameters["cond_nconsts"] :][: parameters["body_nconsts"]]
    else:
        inner = inner[1:]
    if not any(inner):
        return None

    def remade(body: Any) -> Any:
        def call(*arguments: Any) -> Any:
            own = [(x != 0).astype(x.dtype) if mark else x for x, mark in zip(arguments, inner)]
            return jax.core.eval_jaxpr(body.jaxpr, body.consts, *own, *arguments[len(own) :])

        return jax.make_jaxpr(call)(*body.in_avals)

    key = {"scan": "jaxpr", "while": "body_jaxpr", "cond": "branches"}[name]
    parameters[key] = jax.tree.map(remade, parameters[key])
    return functools.partial(equation.primitive.bind, **parameters)
