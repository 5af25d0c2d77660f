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
from hal.core.encoding import natural_scale
from hal.ops import infinity, ranges
from hal.ops.arithmetic import product_bounds, rounded
from hal.ops.comparison import equal
from hal.ops.promotion import as_number, promote
from hal.ops.shapes import broadcast_to, pad, reshape, transpose
from protocols.runtime import Shape

_SMALL_MATRIX = -4  # a public matrix whose entries are all below 2 to this power gets more fraction bits


@overloadable
def add_up(
    x: Value, function: Callable[..., np.ndarray], shape: Shape, terms: int, publics: Sequence[Any] = ()
) -> Value:
    """A function of ring arrays that adds at most `terms` elements of x into each element."""
    x = ranges.terms(x, terms)
    if x.sentinels:
        with x.context.recording.guard.nested():
            return infinity.through_sum(
                lambda part: add_up(to_secret(part), function, shape, terms, publics), x
            )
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


def _guard_by_public(x: Value, y: Value) -> None:
    """A public matrix says how far each place of the other's inner axis may go."""
    hidden, matrix, axis, inner = (x, y, 2, 1) if x.is_secret else (y, x, 1, 2)
    scale = matrix_scale(matrix) or natural_scale(matrix)
    largest = x.context.settings.largest_finite(scale)

    def gain(array: np.ndarray, buckets: int) -> np.ndarray:
        sizes = np.moveaxis(np.abs(array), inner, 0).reshape(array.shape[inner], -1)
        sizes = np.ceil(np.ldexp(np.where(sizes <= largest, sizes, 0), scale))
        whole = sizes.sum(0).max(keepdims=True)
        # Half of the range goes by the largest sum, and half in equal parts to the places.
        return whole if buckets == 1 else 2 * np.minimum(whole, buckets * sizes.max(1))

    ranges.by_public(hidden, matrix, gain, axis, x.context.settings.limit(hidden.scale + scale))


def _running_totals(x: Value, y: Value, blocks: int) -> Value:
    """[block, batch, m, n]: the product, as far as the end of each block of the inner axis."""
    context, shape = x.context, x.context.ring.matmul_shape(x.shape, y.shape)
    length = -(-x.shape[2] // blocks)

    def in_blocks(z: Value) -> Value:
        """From [batch, inner, outer]."""
        z = pad(
            broadcast_to(z, (shape[0], *z.shape[1:])),
            0,
            [(0, 0, 0), (0, blocks * length - z.shape[1], 0), (0, 0, 0)],
        )
        return reshape(z, (shape[0] * blocks, length, z.shape[2]))

    parts = context.protocol.contract(
        transpose(in_blocks(transpose(x, [0, 2, 1])), [0, 2, 1]).data, in_blocks(y).data
    )
    totals = context.protocol.linear(
        lambda array: context.ring.cumsum(array.reshape(shape[0], blocks, *shape[1:]).swapaxes(0, 1), 0),
        (blocks, *shape),
        [parts],
    )
    return secret(context, totals, x.dtype, x.scale + y.scale)


@modelled(np.matmul, adds=True)
def _matmul(x: Value, y: Value) -> Value:
    context, are_secret = x.context, x.is_secret and y.is_secret
    if not are_secret:
        _guard_by_public(x, y)
    x, y = to_secret(x, matrix_scale(x)), to_secret(y, matrix_scale(y))
    bounds = product_bounds(product_bounds(x.bounds, y.bounds), (0, x.shape[2]))
    if are_secret and (blocks := ranges.block_count(x, y)) > 1:
        totals = _running_totals(x, y, blocks)
        ranges.factors(x, y, -(-x.shape[2] // blocks), totals, is_partial=True)
        return secret(context, totals[-1].data, x.dtype, totals.scale, bounds)
    result = secret(context, context.protocol.contract(x.data, y.data), x.dtype, x.scale + y.scale, bounds)
    if are_secret:
        ranges.factors(x, y, x.shape[2], result, (2, 1))
    return result


@modelled(np.matmul)
def _matmul_of_sentinels(x: Value, y: Value) -> Value:
    """A sentinel counts by the sign of what it is multiplied by, and absorbs the other terms."""

    def meet(left: Value, right: Value) -> Value:
        return ~equal(_matmul(as_number(left, INDEX), as_number(right, INDEX)), 0)

    if x.is_secret and y.is_secret:
        ranges.factors(ranges.finite(x), ranges.finite(y), x.shape[2], None, (2, 1))
    else:
        _guard_by_public(x, y)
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
def matmul(x: Value, y: Value, *, whole: bool = False) -> Value:
    """[b, m, k] by [b, k, n], rounded once. A batch of one is broadcast.

    Floats drop the digits that lie far below their rows' and columns' largest, unless they are to be `whole`.
    """
    x, y = promote([x, y], numeric=True)
    return _matmul_of_sentinels(x, y) if infinities.of(x) or infinities.of(y) else rounded(_matmul(x, y))
