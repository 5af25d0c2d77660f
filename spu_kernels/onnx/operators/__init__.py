"""Importing these fills the table."""

from spu_kernels.onnx.operators import (
    classical,
    elementwise,
    layers,
    machines,
    reductions,
    resizing,
    shapes,
    trees,
    windows,
)

__all__ = [
    "classical",
    "elementwise",
    "layers",
    "machines",
    "reductions",
    "resizing",
    "shapes",
    "trees",
    "windows",
]
