"""The geometry of sliding windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax

from protocols.runtime import Shape


@dataclass(frozen=True)
class Window:
    """A sliding window, described as for `lax.reduce_window`, with one entry for each axis.

    Attributes:
        shape: The size of the window.
        strides: The step from one window to the next. The default is 1.
        padding: "VALID", "SAME", "SAME_LOWER", or pairs (before, after), which may be negative.
        base_dilation: The step between the array's elements. The default is 1.
        window_dilation: The step between the window's positions. The default is 1.
    """

    shape: Sequence[int]
    strides: Sequence[int] | None = None
    padding: str | Sequence[tuple[int, int]] = "VALID"
    base_dilation: Sequence[int] | None = None
    window_dilation: Sequence[int] | None = None

    def __post_init__(self) -> None:
        rank = len(self.shape)
        for name in ("shape", "strides", "base_dilation", "window_dilation"):
            given = getattr(self, name)
            sizes = (1,) * rank if given is None else tuple(map(int, given))
            if len(sizes) != rank or min(sizes, default=1) < 1:
                raise ValueError(f"a window's {name} must be {rank} positive integers, not {given}")
            object.__setattr__(self, name, sizes)
        if not isinstance(self.padding, str):
            if len(self.padding) != rank:
                raise ValueError(f"a window's padding must be {rank} pairs, not {self.padding}")
            object.__setattr__(
                self, "padding", tuple((int(before), int(after)) for before, after in self.padding)
            )


class Placement:
    """Every position of a window on an array of one shape.

    `sources[position, *windows]` numbers the elements of the axes that the window acts on, and is -1 on
    padding and between dilated elements. The other axes are carried along, and cost no index.
    """

    def __init__(self, window: Any, shape: Shape) -> None:
        if len(window.shape) != len(shape):
            raise ValueError(f"a window of shape {window.shape} does not fit an array of shape {shape}")
        padding = window.padding
        if isinstance(padding, str):
            extents = [(size - 1) * step + 1 for size, step in zip(window.shape, window.window_dilation)]
            padding = lax.padtype_to_pads(shape, extents, window.strides, padding)
        geometry = zip(
            shape, window.shape, window.strides, padding, window.base_dilation, window.window_dilation
        )
        along = [_sources_along(*axis) for axis in geometry]
        self.shape, self.output_shape = shape, tuple(each.shape[1] for each in along)
        self.moving = [
            axis for axis, each in enumerate(along) if not np.array_equal(each, [range(shape[axis])])
        ]
        self.order = [*self.moving, *(axis for axis in range(len(shape)) if axis not in self.moving)]

        count = len(self.moving)
        sources = np.zeros((1,) * 2 * count, np.int32)
        for place, axis in enumerate(self.moving):
            step = np.expand_dims(along[axis], [i for i in range(2 * count) if i % count != place])
            sources = np.where((sources < 0) | (step < 0), -1, sources * shape[axis] + step).astype(np.int32)
        self.sources = sources.reshape(math.prod(window.shape), *sources.shape[count:])

    def spread(self, table: np.ndarray) -> np.ndarray:
        """An array shaped like `sources`, with unit axes so that it broadcasts to [position, *output]."""
        return np.expand_dims(table, [1 + axis for axis in self.order[len(self.moving) :]])

    def gather(self, x: Any, sources: np.ndarray) -> Any:
        """[position, *output] from a NumPy or JAX array, which is not empty. Any element stands for -1."""
        x = x.transpose(self.order)
        rows = x.reshape(math.prod(x.shape[: len(self.moving)]), *x.shape[len(self.moving) :])
        return rows.take(sources, axis=0, mode="clip").transpose(0, *(1 + np.argsort(self.order)).tolist())

    def contestants(self) -> tuple[np.ndarray, np.ndarray]:
        """Sources in which padding cannot win, and the row of those that each position went to.

        Real elements come first, in order; then copies of the first, which lose the tie.
        """
        order = np.argsort(self.sources < 0, axis=0, kind="stable")
        sources = np.take_along_axis(self.sources, order, 0)
        return np.where(sources < 0, sources[:1], sources), np.argsort(order, axis=0)


def _sources_along(
    length: int, size: int, stride: int, padding: tuple[int, int], base_dilation: int, window_dilation: int
) -> np.ndarray:
    """[position, window] along one axis."""
    dilated = max((length - 1) * base_dilation + 1, 0)
    windows = max((dilated + sum(padding) - (size - 1) * window_dilation - 1) // stride + 1, 0)
    at = np.arange(size)[:, None] * window_dilation + np.arange(windows) * stride - padding[0]
    return np.where((at >= 0) & (at < dilated) & (at % base_dilation == 0), at // base_dilation, -1)
