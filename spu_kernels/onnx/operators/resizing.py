"""Resize. Its sizes are public, so along each axis it is a public selection or a public matrix.

Sizes and positions are rounded as in onnxruntime.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from spu_kernels.onnx import limits
from spu_kernels.onnx.table import integers, operator

_TIE = np.float32(1e-6)  # onnxruntime takes a position so near the middle to be the middle
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.floor(at) + (at - np.floor(at) - 0.5 > _TIE),
    "round_prefer_ceil": lambda at: np.floor(at) + (at - np.floor(at) - 0.5 >= -_TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_GRIDS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
)


def _sources(grid: str, size: int, count: int, scale: np.float32, crop: np.ndarray) -> np.ndarray:
    """Where in the input each output lies. The rounding of each step to float32 can decide the pixel."""
    at, last, steps = np.arange(count, dtype=np.float32), np.float32(size - 1), np.float32(max(count - 1, 1))
    if grid == "align_corners":
        return at * last / steps
    if grid == "tf_crop_and_resize":
        start, end = crop
        return (
            start * last + at * (end - start) * last / steps if count > 1 else (at + start + end) / 2 * last
        )
    if grid == "asymmetric" or (grid == "pytorch_half_pixel" and count == 1):
        return at / scale
    if grid == "half_pixel_symmetric":
        offset = np.float32(size / 2) * (np.float32(1) - np.float32(count) / (scale * np.float32(size)))
        return (offset + (np.arange(count) + 0.5) / scale - 0.5).astype(np.float32)
    return (at + 0.5) / scale - (0 if grid == "tf_half_pixel_for_nn" else 0.5)


def _scaled(before: np.ndarray, scales: Any, sizes: Any, policy: str) -> tuple[np.ndarray, list[int]]:
    """The scale and the new length of each axis."""
    lengths = before.astype(np.float32)
    if sizes is None or not len(sizes):
        scales = np.asarray(scales, np.float32)
        sizes = np.floor(lengths * scales)
    else:
        scales = np.where(before > 0, sizes.astype(np.float32) / np.maximum(lengths, 1), np.float32(1))
        if policy != "stretch":
            scales = np.full_like(scales, scales.min() if policy == "not_larger" else scales.max())
            sizes = np.floor(np.float64(lengths * scales) + 0.5)
    if scales.shape != before.shape or not (scales > 0).all():
        raise ValueError("each axis needs a positive scale or size")
    limits.CONSTANTS.require(max(sizes), "the model's Resize")
    return scales, integers(sizes)


def _cubic(distances: np.ndarray, a: float) -> np.ndarray:
    """Keys's kernel."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), a * np.polyval([1, -5, 8, -4], distances)
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))


def _matrix(sources: np.ndarray, size: int, kernel: Any, width: float, inside_only: bool) -> np.ndarray:
    """[input, output]. A tap beyond the edge reads the edge."""
    reach = int(np.ceil(2 * width)) + 1
    taps = np.floor(sources).astype(int) + np.arange(-reach, reach + 1)[:, None]
    weights = kernel(np.abs(taps - sources) / width) * ((taps >= 0) & (taps < size) | (not inside_only))
    matrix = np.zeros((size, len(sources)))
    np.add.at(matrix, (np.clip(taps, 0, size - 1), np.arange(len(sources))), weights / weights.sum(0))
    return matrix


@operator(
    "Resize",
    static=(1, 2, 3),
    mode=("nearest", "linear", "cubic"),
    nearest_mode=_ROUNDINGS,
    coordinate_transformation_mode=_GRIDS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def resize(
    x: Array,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    *,
    opset: int,
) -> Array:
    grid, axes = coordinate_transformation_mode, integers(range(x.ndim) if axes is None else axes)
    if opset < 11:
        scales, grid = roi, "asymmetric"
    before = np.array(x.shape)[axes]
    scales, sizes = _scaled(before, scales, sizes, keep_aspect_ratio_policy)
    if sizes == before.tolist():  # as in onnxruntime, whatever the scales
        return x
    kernel = functools.partial(_cubic, a=cubic_coeff_a) if mode == "cubic" else lambda d: np.maximum(1 - d, 0)
    is_cropped, outsides, dtype = grid == "tf_crop_and_resize", [], x.dtype
    crops = np.reshape(roi if is_cropped and np.size(roi) > 1 else np.repeat([0, 1], len(axes)), (2, -1))
    for axis, size, count, scale, crop in zip(axes, before, sizes, scales, crops.T.astype(np.float32)):
        sources = _sources(grid, size, count, scale, crop)
        if (scale == 1 and mode == "nearest") or np.array_equal(sources, np.arange(size)):
            continue
        is_outside = (sources < 0) | (sources > size - 1)
        outsides.append(np.moveaxis(is_outside.reshape(-1, *[1] * (x.ndim - 1)), 0, axis))
        if mode == "nearest":
            rounding = _ROUNDINGS[nearest_mode if opset >= 11 else "ceil" if scale < 1 else "floor"]
            x = jnp.take(x, np.clip(rounding(sources), 0, size - 1).astype(int), axis)
        else:
            width = max(1 / float(scale), 1) if antialias else 1
            limits.CONSTANTS.require(count * (float(size) + 4 * width), "the model's Resize")
            matrix = _matrix(sources.astype(np.float64), size, kernel, width, bool(exclude_outside))
            x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ matrix.astype(jnp.result_type(x, float)), -1, axis)
    for is_outside in outsides if is_cropped else ():
        x = jnp.where(is_outside, extrapolation_value, x)
    return x.astype(dtype)
