"""Follows missing entries through the equations that work entry by entry, or only move entries."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from spu_kernels.compiler.passes.tiling.cuts import ELEMENTWISE

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_MOVES = "broadcast_in_dim reshape squeeze transpose rev slice split unstack tile concatenate stack pad"
# The operands that are indices.
INDICES = {
    "dynamic_slice": range(1, 64),
    "dynamic_update_slice": range(2, 64),
    **dict.fromkeys(
        ("gather", "scatter", "scatter-add", "scatter-mul", "scatter-min", "scatter-max"), range(1, 2)
    ),
}


def mover(equation: Any, operands: Sequence[Any]) -> tuple[Callable[..., list[Any]], list[int]] | None:
    """If it only moves entries: a function that does the same to others, and which operands those replace."""
    name, parameters = equation.primitive.name, dict(equation.params)
    if name not in (*_MOVES.split(), "gather", "scatter", "dynamic_slice", "dynamic_update_slice"):
        return None
    places = [i for i in range(len(operands)) if i not in INDICES.get(name, ())]

    def move(*arrays: Any) -> list[Any]:
        given, own = dict(zip(places, arrays)), parameters
        if name == "gather":
            own = parameters | {"fill_value": arrays[0].dtype.type(0)}
        results = equation.primitive.bind(*(given.get(i, x) for i, x in enumerate(operands)), **own)
        return results if equation.primitive.multiple_results else [results]

    return move, places


def union(masks: Sequence[Any]) -> Any:
    """None stands for a mask that is all false."""
    distinct = list({id(x): x for x in masks if x is not None}.values())
    return functools.reduce(jnp.logical_or, distinct) if distinct else None


def is_nan_test(equation: Any) -> bool:
    return equation.primitive.name == "ne" and equation.invars[0] is equation.invars[1]


def missing_after(equation: Any, operands: Sequence[Any], masks: Sequence[Any]) -> list[Any] | None:
    """A mask for each result, from one for each operand; or None, for an equation of another kind.

    What is computed from a missing entry is missing, unless `&`, `|` or `where` does not need it.
    """
    name, shape = equation.primitive.name, equation.outvars[0].aval.shape

    def whole(i: int) -> Any:
        return jnp.zeros(equation.invars[i].aval.shape, bool) if masks[i] is None else masks[i]

    if all(x is None for x in masks):
        return [None] * len(equation.outvars)
    if name == "select_n":
        branches = masks[1:]
        is_plain = all(x is branches[0] for x in branches)
        chosen = branches[0] if is_plain else lax.select_n(operands[0], *map(whole, range(1, len(masks))))
        return [jnp.broadcast_to(union([masks[0], chosen]), shape)]
    if name in ELEMENTWISE:
        missing = union(masks)
        if name in ("and", "or") and equation.outvars[0].aval.dtype == np.bool_:
            decides = [(x if name == "or" else ~jnp.asarray(x)) & ~whole(i) for i, x in enumerate(operands)]
            missing &= ~(decides[0] | decides[1])
        return [jnp.broadcast_to(missing, shape)]
    if not (found := mover(equation, operands)):
        return None
    move, places = found
    indices = [x for i, x in enumerate(masks) if i not in places and x is not None]
    if indices and name.startswith(("scatter", "dynamic_update")):
        return None
    moved = move(*map(whole, places)) if any(masks[i] is not None for i in places) else [None]
    if not indices:
        return moved
    picks = [
        i
        for i in range(len(shape))
        if name == "gather" and i not in equation.params["dimension_numbers"].offset_dims
    ]
    lost = indices[0].any(-1) if name == "gather" else union(indices)
    return [union([moved[0], lax.broadcast_in_dim(lost, shape, picks)])]
