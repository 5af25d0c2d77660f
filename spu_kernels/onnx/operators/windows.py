"""Convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from spu_kernels import hlo
from spu_kernels.hlo.window_reduction import lowest
from spu_kernels.onnx import limits
from spu_kernels.onnx.operators.layers import by_channel
from spu_kernels.onnx.table import operator

_PADDINGS = "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"
Sizes = Sequence[int] | None


class _Geometry:
    """Along the axes after the batch and the channels."""

    def __init__(self, x: Array, kernel: Sequence[int], strides: Sizes, dilations: Sizes) -> None:
        self.sizes, self.kernel = np.array(x.shape[2:]), list(kernel)
        self.strides, self.dilations = (list(each or [1] * len(kernel)) for each in (strides, dilations))
        self.spans = (np.array(kernel) - 1) * self.dilations + 1

    def padding(self, auto_pad: str, pads: Sizes) -> np.ndarray:
        """[axis, side]"""
        if auto_pad.startswith("SAME"):
            total = np.maximum(
                (-(-self.sizes // self.strides) - 1) * self.strides + self.spans - self.sizes, 0
            )
            return halves(total, auto_pad == "SAME_UPPER")
        return np.reshape(pads if pads and auto_pad == "NOTSET" else [0] * 2 * len(self.kernel), (2, -1)).T

    def rounded_up(self, padding: np.ndarray) -> np.ndarray:
        """With room for a last window that overhangs, unless it would start past the array."""
        counts = -(-(self.sizes + padding.sum(1) - self.spans) // self.strides) + 1
        counts -= (counts - 1) * self.strides >= self.sizes + padding[:, 0]
        return np.stack(
            [padding[:, 0], (counts - 1) * self.strides + self.spans - self.sizes - padding[:, 0]], 1
        )

    def require_room(self, padding: np.ndarray, spread: Any = 1, strides: Any = 1) -> None:
        """For windows at those strides, on elements that are so far apart. No real number wraps."""
        lengths = np.maximum(self.sizes * np.float64(spread) + np.abs(np.float64(padding)).sum(1), 1)
        counts = np.maximum((lengths - np.float64(self.spans)) // strides + 1, 1)
        limits.WINDOWS.require(max(lengths.prod(), (counts * self.kernel).prod()), "a window of the model")

    def window(self, padding: np.ndarray) -> tuple[Any, ...]:
        """As `lax.reduce_window` takes it."""
        self.require_room(padding, 1, self.strides)
        widths = [(0, 0), (0, 0), *map(tuple, padding.tolist())]
        return (1, 1, *self.kernel), (1, 1, *self.strides), widths, None, (1, 1, *self.dilations)


def halves(total: np.ndarray, more_after: bool) -> np.ndarray:
    return np.stack([total // 2, total - total // 2][:: 1 if more_after else -1], 1)


@operator("Conv", auto_pad=_PADDINGS)
def convolve(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Array:
    at = _Geometry(x, kernel.shape[2:], strides, dilations)
    at.require_room(padding := at.padding(auto_pad, pads), 1, at.strides)
    result = lax.conv_general_dilated(
        x, kernel, at.strides, padding.tolist(), None, at.dilations, None, group
    )
    return result if bias is None else result + by_channel(bias, result)


@operator("ConvTranspose", auto_pad=_PADDINGS)
def convolve_transposed(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Array:
    taps = kernel.shape[2:]
    at, extra = _Geometry(x, taps, strides, dilations), np.array(output_padding or [0] * len(taps))
    whole, cropped = (at.sizes - 1) * at.strides + at.spans + extra, at.padding("NOTSET", pads)
    if output_shape or auto_pad.startswith("SAME"):
        surplus = whole - (output_shape[-len(taps) :] if output_shape else at.sizes * at.strides)
        cropped = halves(np.maximum(surplus, 0), auto_pad == "SAME_UPPER")
        extra = extra - np.minimum(surplus, 0)
    padding = at.spans[:, None] - 1 - cropped + np.outer(extra, [0, 1])
    at.require_room(padding, at.strides)
    grouped = kernel.reshape(group, -1, *kernel.shape[1:]).swapaxes(1, 2)
    flipped = jnp.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, x.ndim)))
    result = lax.conv_general_dilated(
        x, flipped, [1] * len(taps), padding.tolist(), at.strides, at.dilations, None, group
    )
    return result if bias is None else result + by_channel(bias, result)


@operator("MaxPool", auto_pad=_PADDINGS)
def max_pool(
    x: Array,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    storage_order: int = 0,
    strides: Sizes = None,
    *,
    output_count: int,
) -> list[Array]:
    at = _Geometry(x, kernel_shape, strides, dilations)
    padding = at.padding(auto_pad, pads)
    window = at.window(at.rounded_up(padding) if ceil_mode else padding)
    if output_count == 1:
        return [lax.reduce_window(x, np.array(lowest(x.dtype), x.dtype), lax.max, *window)]
    limits.CONSTANTS.require(x.size, "the model's MaxPool with indices")
    places = np.arange(math.prod(at.sizes)).reshape(at.sizes, order="F" if storage_order else "C")
    places = np.arange(0, x.size, places.size).reshape(*x.shape[:2], *[1] * places.ndim) + places

    def first_largest(a: Any, b: Any) -> Any:
        return tuple(jnp.where(b[0] > a[0], theirs, ours) for ours, theirs in zip(a, b))

    return list(hlo.reduce_window(first_largest, (x, jnp.asarray(places)), None, hlo.Window(*window)))


@operator("AveragePool", auto_pad=_PADDINGS)
def average_pool(
    x: Array,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Array:
    at = _Geometry(x, kernel_shape, strides, dilations)
    padding = at.padding(auto_pad, pads)
    reach = at.rounded_up(padding) if ceil_mode else padding
    totals = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, *at.window(reach))
    counts = np.ones((), x.dtype)
    listed = max(math.prod(totals.shape[2:]), *(np.array(totals.shape[2:]) * at.kernel))
    limits.CONSTANTS.require(listed, "the model's AveragePool")
    for axis, (before, after) in enumerate(padding):
        # As in PyTorch, an overhang past the padding is not counted; with dilation, as in ONNX, it is.
        after = reach[axis, 1] if at.dilations[axis] > 1 else after
        taps = np.arange(totals.shape[2 + axis])[:, None] * at.strides[axis] - before
        taps = taps + np.arange(at.kernel[axis]) * at.dilations[axis]
        is_counted = (taps >= -before * count_include_pad) & (
            taps < at.sizes[axis] + after * count_include_pad
        )
        counts = np.multiply.outer(counts, is_counted.sum(1).astype(x.dtype))
    return totals / counts


@operator("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return jnp.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return jnp.max(x, tuple(range(2, x.ndim)), keepdims=True)
