"""Sorting, which is always stable, and the largest few."""

import math
from typing import Any

import hal
from hal import Value
from spu_kernels.frontend.rules import rule


def _as_rows(x: Value, axis: int) -> Value:
    x = hal.moveaxis(x, axis, -1)
    return hal.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])


def _from_rows(rows: Value, like: Value, axis: int) -> Value:
    others = [size for position, size in enumerate(like.shape) if position != axis % like.ndim]
    return hal.moveaxis(hal.reshape(rows, [*others, rows.shape[1]]), -1, axis)


@rule("sort")
def sort(*operands: Value, dimension: int, num_keys: int, **_: Any) -> list[Value]:
    rows = [_as_rows(x, dimension) for x in operands]
    ordering = hal.Ordering(rows[:num_keys])
    return [_from_rows(ordering.apply(x), operands[0], dimension) for x in rows]


@rule("top_k")
def top_k(x: Value, *, k: int, axis: int = -1, smallest: bool = False, **_: Any) -> list[Value]:
    return [_from_rows(result, x, axis) for result in hal.top_k(_as_rows(x, axis), k, smallest)]


@rule("approx_top_k")
def approx_top_k(
    x: Value, *, reduction_dimension: int, is_max_k: bool, equation: Any, **_: Any
) -> list[Value]:
    """Exact, as it is in JAX on a CPU."""
    k = equation.outvars[0].aval.shape[reduction_dimension]
    return top_k(x, k=k, axis=reduction_dimension, smallest=not is_max_k)
