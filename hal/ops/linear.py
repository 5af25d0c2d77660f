"""Sums along axes, and matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hal.core import (
    INDEX,
    REAL,
    Value,
    infinities,
    is_whole,
    modelled,
    overloadable,
    public,
    secret,
    to_secret,
)
from hal.ops import infinity
from hal.ops.arithmetic import product_bounds, rounded
from hal.ops.comparison import equal
from hal.ops.promotion import as_number, promote
from protocols.runtime import Shape

_SMALL_MATRIX = -4  # a public matrix whose entries are all below 2 to this power gets more fraction bits


@overloadable
def add_up(
    x: Value, function: Callable[..., np.ndarray], shape: Shape, terms: int, publics: Sequence[Any] = ()
) -> Value:
    """A function of ring arrays that adds at most `terms` elements of x into each element."""
    if x.sentinels:
        return infinity.through_sum(lambda part: add_up(to_secret(part), function, shape, terms, publics), x)
    data = x.context.protocol.linear(function, shape, [x.data], publics)
    return secret(x.context, data, x.dtype, x.scale, product_bounds(x.bounds, (0, terms)))


@modelled(lambda x, axes: np.sum(x, tuple(axes), dtype=x.dtype), adds=True)
@overloadable
def sum_along(x: Value, *, axes: Sequence[int]) -> Value:
    ring, summed = x.context.ring, tuple(axis % x.ndim for axis in axes)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in summed)
    return add_up(
        x, lambda array: ring.sum(array, summed), shape, math.prod(x.shape[axis] for axis in summed)
    )


def sum(x: Value, axes: Sequence[int]) -> Value:
    """Booleans are counted."""
    [x] = promote([x], numeric=True)
    return sum_along(x, axes=axes) if axes else x


@modelled(lambda x, axis: np.cumsum(x, axis, dtype=x.dtype), adds=True)
def _cumsum(x: Value, *, axis: int) -> Value:
    ring = x.context.ring
    return add_up(x, lambda array: ring.cumsum(array, axis), x.shape, x.shape[axis])


def cumsum(x: Value, axis: int) -> Value:
    return _cumsum(*promote([x], numeric=True), axis=axis)


def _add_rows(x: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    totals = np.zeros((count, *x.shape[1:]), x.dtype)
    inside = (segments >= 0) & (segments < count)
    np.add.at(totals, segments[inside], x[inside])
    return totals


@modelled(_add_rows, adds=True)
@overloadable
def add_segments(x: Value, segments: Value, *, count: int) -> Value:
    ring, terms = x.context.ring, x.shape[0]
    if segments.is_constant and terms:
        terms = int(np.unique(segments.data, return_counts=True)[1].max())
    shape = (count, *x.shape[1:])
    return add_up(x, lambda array, at: ring.segment_sum(array, at, count), shape, terms, [segments.data])


def segment_sum(x: Value, segments: Any, count: int) -> Value:
    """Adds row i into row segments[i] of `count` rows, if there is one. The segments are public."""
    segments = segments if isinstance(segments, Value) else public(x.context, segments)
    return add_segments(*promote([x], numeric=True), segments, count=count)


def matrix_scale(x: Value) -> int | None:
    if x.dtype != REAL or x.is_secret or is_whole(x):
        return None
    bits, most = x.context.fraction_bits, x.context.ring.bits
    return x.fact(lambda a: bits + min(max(0, _SMALL_MATRIX - math.frexp(np.abs(a).max())[1]), most), None)


@modelled(np.matmul, adds=True)
def _matmul(x: Value, y: Value) -> Value:
    context = x.context
    x, y = to_secret(x, matrix_scale(x)), to_secret(y, matrix_scale(y))
    data = context.protocol.contract(x.data, y.data)
    bounds = product_bounds(product_bounds(x.bounds, y.bounds), (0, x.shape[2]))
    return secret(context, data, x.dtype, x.scale + y.scale, bounds)


@modelled(np.matmul)
def _matmul_of_sentinels(x: Value, y: Value) -> Value:
    """A sentinel counts by the sign of what it is multiplied by, and absorbs the other terms."""

    def meet(left: Value, right: Value) -> Value:
        return ~equal(_matmul(as_number(left, INDEX), as_number(right, INDEX)), 0)

    cases = []
    for sign in (1, -1):
        cases += [
            (meet(mark, y * sign > 0), sign * sentinel) for sentinel, mark in infinities.marks(x).items()
        ]
        cases += [
            (meet(x * sign > 0, mark), sign * sentinel) for sentinel, mark in infinities.marks(y).items()
        ]
    return infinity.dominant(rounded(_matmul(infinities.finite(x), infinities.finite(y))), cases, ())


@overloadable
def matmul(x: Value, y: Value) -> Value:
    """[b, m, k] by [b, k, n], rounded once. A batch of one is broadcast."""
    x, y = promote([x, y], numeric=True)
    return _matmul_of_sentinels(x, y) if infinities.of(x) or infinities.of(y) else rounded(_matmul(x, y))
