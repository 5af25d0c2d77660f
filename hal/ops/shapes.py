"""Operations that only move elements. None sends a message."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hal.core import Value, aligned, either, evaluate_public, example_of, overloadable
from hal.core.infinities import marked_like
from hal.ops.promotion import promote
from protocols.ring import BIT
from protocols.runtime import Shape


@overloadable
def rearrange(function: Callable[..., Any], *values: Value, publics: Sequence[Value] = ()) -> Value:
    """`function(*values, *publics)`: NumPy code that copies elements of the values, whatever their type.

    The values have one dtype. `publics`, such as indices, may steer the copying.
    """
    context = values[0].context
    if not any(value.is_secret for value in values):
        return evaluate_public(context, function, [*values, *publics])

    def move(*arrays: np.ndarray) -> np.ndarray:
        return np.asarray(function(*arrays))

    move.is_view = getattr(function, "is_view", False)  # type: ignore[attr-defined]
    blanks = [BIT.zeros(value.shape) for value in values]
    shape = move(*blanks, *map(example_of, publics)).shape
    secrets, steering = aligned(values), [each.data for each in publics]
    result = either(context.protocol.move(move, shape, [each.data for each in secrets], steering), secrets)
    result = marked_like(result, values, functools.partial(rearrange, function, publics=publics))
    if any(each.shadow is None for each in secrets):
        return result
    return replace(
        result, shadow=context.graph.local(move, shape, *(each.shadow for each in secrets), *steering)
    )


def _view(function: Any) -> Any:
    """Marks a move that copies nothing, and so takes no memory."""
    function.is_view = True
    return function


def spread_or_reordered(x: Value, function: Any) -> Value:
    """For one that keeps every element, so that the guard may test x in place of the result."""
    result = rearrange(function, x)
    if x.is_secret and result.size:
        result.notes.source = x, function
    return result


def index(x: Value, place: Any) -> Value:
    is_basic = all(isinstance(each, slice | int) for each in (place if isinstance(place, tuple) else [place]))
    return rearrange(_view(lambda array: array[place]) if is_basic else lambda array: array[place], x)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    def reshaped(array: np.ndarray) -> np.ndarray:
        return array.reshape(shape)

    is_view = [n for n in shape if n != 1] == [n for n in x.shape if n != 1]
    return x if tuple(shape) == x.shape else spread_or_reordered(x, _view(reshaped) if is_view else reshaped)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    is_same = tuple(axes) == tuple(range(x.ndim))
    return x if is_same else spread_or_reordered(x, _view(lambda array: array.transpose(axes)))


def moveaxis(x: Value, source: int, destination: int) -> Value:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return transpose(x, axes)


def flatten_to_front(x: Value, axes: Sequence[int]) -> Value:
    """x with the given axes merged, in order, into a first one."""
    merged = sorted(axis % x.ndim for axis in axes)
    kept = [axis for axis in range(x.ndim) if axis not in merged]
    shape = math.prod(x.shape[axis] for axis in merged), *(x.shape[axis] for axis in kept)
    return reshape(transpose(x, [*merged, *kept]), shape)


def broadcast_to(x: Value, shape: Shape) -> Value:
    return (
        x if shape == x.shape else spread_or_reordered(x, _view(lambda array: np.broadcast_to(array, shape)))
    )


def broadcast(*values: Value) -> list[Value]:
    shapes = {value.shape for value in values}
    if len(shapes) == 1:
        return list(values)
    shape = np.broadcast_shapes(*shapes)
    return [broadcast_to(value, shape) for value in values]


def concatenate(values: Sequence[Value], axis: int = 0) -> Value:
    filled = [value for value in promote(values) if value.shape[axis]] or values[:1]
    if len(filled) == 1:
        return filled[0]
    joined = rearrange(lambda *arrays: np.concatenate(arrays, axis), *filled)
    joined.notes.pieces = axis % joined.ndim, filled  # some may be public
    return joined


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    return rearrange(lambda *arrays: np.stack(arrays, axis), *promote(values))


def take(x: Value, indices: Any, axis: int = 0) -> Value:
    """At public indices, which are in range: a value or a NumPy array."""
    if isinstance(indices, Value):
        return rearrange(lambda array, at: np.take(array, at, axis), x, publics=[indices])
    return rearrange(lambda array: np.take(array, indices, axis), x)


def pad(x: Value, fill: Any, widths: Sequence[tuple[int, int, int]]) -> Value:
    """Each axis gets (before, after, between) elements of `fill`; negative numbers crop."""
    if not any(map(any, widths)):
        return x
    grown, inside, kept = [], [], []
    for size, (before, after, between) in zip(x.shape, widths):
        start, extent = max(before, 0), max(size + (size - 1) * between, 0)
        grown.append(start + extent + max(after, 0))
        inside.append(slice(start, start + extent, between + 1))
        kept.append(slice(max(-before, 0), max(grown[-1] + min(after, 0), 0)))

    def padded(array: np.ndarray, filler: np.ndarray) -> np.ndarray:
        result = np.empty(grown, array.dtype)
        result[...] = filler
        result[tuple(inside)] = array
        return result[tuple(kept)]

    x, fill = promote([x, fill])
    result = rearrange(padded, x, fill)
    if fill.is_constant and not fill.data.any():
        result.notes.support = list(map(_support, grown, inside, kept))
    return result


def _support(size: int, inside: slice, kept: slice) -> np.ndarray:
    """Along one axis, where a padded array may be other than zero."""
    support = np.zeros(size, bool)
    support[inside] = True
    return support[kept]
