"""Primitives that only move elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import hal
from hal import Value
from spu_kernels.compiler.rules import rule


@rule("broadcast_in_dim", takes_public=True)
def broadcast_in_dim(
    x: Value, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any
) -> Value:
    x = hal.transpose(x, np.argsort(broadcast_dimensions).tolist())
    if tuple(shape) == x.shape:
        return x
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return hal.spread_or_reordered(x, lambda array: np.broadcast_to(np.expand_dims(array, added), shape))


@rule("reshape", takes_public=True)
def reshape(x: Value, *, new_sizes: Sequence[int], dimensions: Sequence[int] | None, **_: Any) -> Value:
    return hal.reshape(x if dimensions is None else hal.transpose(x, dimensions), new_sizes)


@rule("squeeze", takes_public=True)
def squeeze(x: Value, *, dimensions: Sequence[int], **_: Any) -> Value:
    return hal.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dimensions])


@rule("transpose", takes_public=True)
def transpose(x: Value, *, permutation: Sequence[int], **_: Any) -> Value:
    return hal.transpose(x, permutation)


@rule("rev", takes_public=True)
def reverse(x: Value, *, dimensions: Sequence[int], **_: Any) -> Value:
    return hal.rearrange(lambda array: np.flip(array, tuple(dimensions)), x)


@rule("slice", takes_public=True)
def slice_(x: Value, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Value:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


@rule("pad", takes_public=True)
def pad(x: Value, fill: Value, *, padding_config: Sequence[tuple[int, int, int]], **_: Any) -> Value:
    return hal.pad(x, fill, padding_config)


@rule("concatenate", takes_public=True)
def concatenate(*operands: Value, dimension: int, **_: Any) -> Value:
    return hal.concatenate(operands, dimension)


@rule("stack", takes_public=True)
def stack(*operands: Value, axis: int, **_: Any) -> Value:
    return hal.stack(operands, axis)


@rule("split", takes_public=True)
def split(x: Value, *, sizes: Sequence[int], axis: int, **_: Any) -> list[Value]:
    ends = np.cumsum(sizes).tolist()
    return [x[(*[slice(None)] * axis, slice(end - size, end))] for size, end in zip(sizes, ends)]


@rule("unstack", takes_public=True)
def unstack(x: Value, *, axis: int, **_: Any) -> list[Value]:
    return [x[(*[slice(None)] * axis, index)] for index in range(x.shape[axis])]


@rule("tile", takes_public=True)
def tile(x: Value, *, reps: Sequence[int], **_: Any) -> Value:
    return hal.rearrange(lambda array: np.tile(array, reps), x)
