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
    """`fn` and `weights`, such that `fn(weights, *inputs)` is the list of the model's outputs.

    An outline gives the same `fn`, and `jax.ShapeDtypeStruct`s. Trees are padded to `depth`, or to the
    deepest.
    """
    with needing_extra("onnx"):
        from spu_kernels.onnx import evaluation, outlining, reading

    outline, weights = outlining.split(reading.read(Path(path)), depth)
    evaluation.require_fit(weights)
    function = evaluation.Function(outline)
    return function, function.weight_types | weights
