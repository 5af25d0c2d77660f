"""Operators that move elements, or make arrays from shapes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from spu_kernels.onnx import limits
from spu_kernels.onnx.table import integers, operator


@operator("Shape")
def shape(x: Array, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size(x: Array) -> np.ndarray:
    return np.array(x.size, np.int64)


@operator("Range", static=(0, 1, 2))
def arange(start: np.ndarray, limit: np.ndarray, delta: np.ndarray, stash_type: int = 1) -> np.ndarray:
    first, last, step = start.item(), limit.item(), delta.item()
    count = max(-((first - last) // step) if isinstance(step, int) else np.ceil((last - first) / step), 0)
    limits.CONSTANTS.require(count, "the model's Range")
    return (first + step * np.arange(int(count))).astype(start.dtype)


@operator("Reshape", static=[1])
def reshape(x: Array, shape: np.ndarray, allowzero: int = 0) -> Array:
    return jnp.reshape(x, [n if n or allowzero else x.shape[axis] for axis, n in enumerate(integers(shape))])


@operator("Flatten")
def flatten(x: Array, axis: int = 1) -> Array:
    return jnp.reshape(x, [int(np.prod(x.shape[:axis])), int(np.prod(x.shape[axis:]))])


@operator("Squeeze", static=[1])
def squeeze(x: Array, axes: Any = None) -> Array:
    return jnp.squeeze(x, None if axes is None else tuple(integers(axes)))


@operator("Unsqueeze", static=[1])
def unsqueeze(x: Array, axes: Any) -> Array:
    return jnp.expand_dims(x, integers(axes))


@operator("Transpose")
def transpose(x: Array, perm: list[int] | None = None) -> Array:
    return jnp.transpose(x, perm)


@operator("Expand", static=[1])
def expand(x: Array, shape: np.ndarray) -> Array:
    return jnp.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape))))


@operator("Tile", static=[1])
def tile(x: Array, repeats: np.ndarray) -> Array:
    return jnp.tile(x, integers(repeats))


@operator("Concat")
def concatenate(*xs: Array, axis: int) -> Array:
    return jnp.concatenate(xs, axis)


@operator("Split", static=[1])
def split(
    x: Array, split: Any = None, axis: int = 0, num_outputs: int = 0, *, output_count: int
) -> list[Array]:
    sizes = [-(-x.shape[axis] // output_count)] * output_count if split is None else integers(split)
    return jnp.split(x, np.minimum(np.cumsum(sizes[:-1], dtype=int), x.shape[axis]).tolist(), axis)


@operator("Slice", static=(1, 2, 3, 4))
def cut(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    count, index = len(starts), [slice(None)] * x.ndim
    axes, steps = range(count) if axes is None else axes, [1] * count if steps is None else steps
    for axis, start, end, step in zip(*map(integers, (axes, starts, ends, steps))):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@operator("Pad", static=(1, 3), mode=("constant", "reflect", "edge", "wrap"))
def pad(x: Array, pads: Any, value: Any = None, axes: Any = None, mode: Any = "constant") -> Array:
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else integers(axes)] = np.reshape(integers(pads), (2, -1)).T
    if mode == "constant":
        fill = jnp.reshape(0 if value is None else value, ()).astype(x.dtype)
        return lax.pad(jnp.asarray(x), fill, [(low, high, 0) for low, high in widths.tolist()])
    x = x[tuple(slice(max(-low, 0), n + min(high, 0)) for n, (low, high) in zip(x.shape, widths))]
    for axis, (low, high) in enumerate(np.maximum(widths, 0).tolist()):
        limits.CONSTANTS.require(low + high, "the model's Pad")
        if low or high:
            x = jnp.take(x, np.pad(np.arange(x.shape[axis]), (low, high), mode), axis, mode="clip")
    return x


@operator("Trilu", static=[1])
def triangle(x: Array, k: Any = 0, upper: int = 1) -> Array:
    return (jnp.triu if upper else jnp.tril)(
        x, int(np.clip(0 if k is None else k, -x.shape[-2], x.shape[-1]))
    )


def _from_the_front(indices: Array, length: int) -> Array:
    return (np if isinstance(indices, np.ndarray) else jnp).where(indices < 0, indices + length, indices)


@operator("Gather")
def gather(x: Array, indices: Array, axis: int = 0) -> Array:
    return jnp.take(x, _from_the_front(indices, x.shape[axis]), axis, mode="clip")


def _along(indices: Array, axis: int) -> tuple[Any, ...]:
    index: list[Any] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@operator("GatherElements")
def gather_elements(x: Array, indices: Array, axis: int = 0) -> Array:
    return jnp.asarray(x)[_along(indices, axis)]


@operator("GatherND")
def gather_nd(x: Array, indices: Array, batch_dims: int = 0) -> Array:
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return jnp.asarray(x)[(*batch, *jnp.moveaxis(indices, -1, 0))]


_UPDATES = {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min"}


def _scattered(x: Array, index: tuple[Any, ...], updates: Array, reduction: str) -> Array:
    if reduction == "mean":
        total = _scattered(x, index, updates, "add")
        count = _scattered(jnp.ones_like(x), index, jnp.ones_like(updates), "add")
        return total // count if jnp.issubdtype(x.dtype, jnp.integer) else total / count
    return getattr(jnp.asarray(x).at[index], _UPDATES[reduction])(updates)


@operator("ScatterElements", reduction=[*_UPDATES, "mean"])
def scatter_elements(
    x: Array, indices: Array, updates: Array, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scattered(x, _along(indices, axis), updates, reduction)


@operator("ScatterND", reduction=[*_UPDATES, "mean"])
def scatter_nd(x: Array, indices: Array, updates: Array, reduction: str = "none") -> Array:
    return _scattered(x, tuple(jnp.moveaxis(indices, -1, 0)), updates, reduction)


@operator("OneHot", static=[1])
def one_hot(indices: Array, depth: np.ndarray, values: Array, axis: int = -1) -> Array:
    [count] = integers(depth)
    marks = _from_the_front(jnp.asarray(indices).astype(int), count)[..., None] == jnp.arange(count)
    return jnp.moveaxis(jnp.where(marks, values[1], values[0]), -1, axis)


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(x: Array, blocksize: int, mode: str = "DCR") -> Array:
    batch, _, height, width = x.shape
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, -1, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, -1, height * blocksize, width * blocksize)
