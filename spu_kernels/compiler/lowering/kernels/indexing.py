"""Gather and dynamic slices. Public indices cost no message."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

import hal
from hal import Value
from spu_kernels.compiler.arrays import is_key, to_hal
from spu_kernels.compiler.lowering.kernels.addressing import Windows, starts_of
from spu_kernels.compiler.rules import rule


@rule("gather", takes_public=True, complex_too=True)
def gather(
    x: Value,
    indices: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    mode: lax.GatherScatterMode,
    fill_value: Any,
    equation: Any,
    **_: Any,
) -> Value:
    numbers, aval, places = dimension_numbers, equation.outvars[0].aval, indices.shape[:-1]
    shape = (*aval.shape, *x.shape[len(slice_sizes) :])
    starts = starts_of(indices, numbers.start_index_map, numbers, "start")
    windows = Windows(x, slice_sizes, starts, places, clips=mode != lax.GatherScatterMode.FILL_OR_DROP)
    result = windows.read()
    if not windows.clips:
        fill = to_hal(fill_value or 0, x.dtype if is_key(aval.dtype) else aval.dtype)
        result = hal.select(windows.inside[(..., *[None] * x.ndim)], result, fill)

    offsets = list(numbers.offset_dims)
    others = [axis for axis in range(aval.ndim) if axis not in offsets]
    axes = [*others, *offsets, *range(aval.ndim, len(shape))]
    return hal.transpose(hal.reshape(result, [shape[axis] for axis in axes]), np.argsort(axes).tolist())


@rule("dynamic_slice", takes_public=True, complex_too=True)
def dynamic_slice(x: Value, *starts: Value, slice_sizes: Sequence[int], **_: Any) -> Value:
    return Windows(x, slice_sizes, dict(enumerate(starts)), (), clips=True).read()
