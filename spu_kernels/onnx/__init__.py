"""ONNX models as plain JAX functions. See docs/onnx.md."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from protocols.errors import needing_extra

__all__ = ["load"]


def load(
    path: str | os.PathLike[str], *, depth: int | None = None
) -> tuple[Callable[..., list[Any]], dict[str, Any]]:
    """Turns an ONNX model into a plain JAX function and its weights.

    Args:
        path: The model's file, or an outline that `spu-kernels outline` made from it.
        depth: A depth to which every tree is padded, which hides their sizes. By default, trees of more than
            six levels are not padded, and cost in proportion to their nodes.

    Returns:
        A pair `fn, weights`, such that `fn(weights, *inputs)` is the list of the model's outputs. An outline
            gives the same function, and a `jax.ShapeDtypeStruct` for each weight.
    """
    with needing_extra("onnx"):
        from spu_kernels.onnx import evaluation, outlining, reading

    outline, weights = outlining.split(reading.read(Path(path)), depth)
    evaluation.require_fit(weights)
    function = evaluation.Function(outline)
    return function, function.weight_types | weights
