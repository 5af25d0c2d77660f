"""Integers of 64 bits, whether or not JAX has x64 on.

Without x64 they travel in 32 bits, as JAX would have them, until a node may make one that needs more. Only
such a node is traced, and compiled, with x64 on.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from onnx import TensorProto

from protocols.errors import UnsupportedError
from spu_kernels.onnx.operators.elementwise import DTYPES
from spu_kernels.onnx.table import Node
from spu_kernels.onnx.x64 import with_x64

_CLASSIFIERS = "Classify", "ForestClassify", "DeepForestClassify", "MachineClassify"
_KEEP_TYPES = "Impute", "ArrayFeatureExtractor", "Binarize", "Forest", "DeepForest", "Recode"
# No integer that these make is beyond their operands, or beyond a position.
_BOUNDED = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Concat"),
    *("Split", "Slice", "Pad", "Trilu", "DepthToSpace", "Gather", "GatherElements", "GatherND", "OneHot"),
    *("Where", "Min", "Max", "Clip", "Sign", "ArgMax", "ArgMin", "TopK", "MaxPool"),
    *("ArrayFeatureExtractor", "Impute", "Recode", *_CLASSIFIERS),
}
# By input 1.
_INDEXED = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "ArrayFeatureExtractor"}
_TYPED_BY = {"CastLike": 1, "Where": 1, "OneHot": 2, "Recode": 2}  # which input, if not the first
_POSITIONS = {"ArgMax": 0, "ArgMin": 0, "TopK": 1, "MaxPool": 1} | dict.fromkeys(_CLASSIFIERS, 0)


def fits(array: np.ndarray) -> bool:
    """Whether JAX would take it with no integer wrapped, and no number made infinite."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return True
    with np.errstate(over="ignore"):
        taken = array.astype(dtype)
    return np.array_equal(*((taken, array) if dtype.kind in "iu" else (np.isinf(taken), np.isinf(array))))


def is_wide(x: Any) -> bool:
    """Whether it holds integers that JAX would wrap."""
    if x is None or not _is_long(x.dtype):
        return False
    return isinstance(x, jax.Array) or not fits(x)


def _is_long(dtype: Any) -> bool:
    return dtype.kind in "iu" and jax.dtypes.canonicalize_dtype(dtype) != dtype


def as_jax(x: Any) -> jax.Array:
    if isinstance(x, jax.Array):
        return x
    return with_x64(lambda _: [jnp.asarray(x)], False)[0] if is_wide(x) else jnp.asarray(x)


def result_types(node: Node, types: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """What ONNX would have, given the same of the node's inputs."""
    source = _source_type(node, types)
    return [
        np.dtype(np.int64)
        if _POSITIONS.get(node.kind) == position
        else (source if source.kind == x.dtype.kind else x.dtype)
        for position, x in enumerate(results)
    ]


def _source_type(node: Node, types: Sequence[Any]) -> Any:
    if node.kind == "Cast" and node.attributes["to"] != TensorProto.STRING:
        return DTYPES[node.attributes["to"]]
    if node.domain and node.kind not in _KEEP_TYPES:
        return np.dtype(np.float32)
    return types[_TYPED_BY.get(node.kind, 0)]


def evaluated(
    node: Node, function: Callable[..., list[Any]], operands: Sequence[Any], types: Sequence[Any]
) -> list[Any]:
    """`function(*operands)`, in as many bits as it needs. `types` are ONNX's, and None for a shape."""
    operands, types, source = list(operands), list(types), _source_type(node, types)
    if node.kind in _INDEXED and isinstance(operands[1], jax.Array) and is_wide(operands[1]):
        operands[1], types[1] = operands[1].astype(np.int32), None  # no array is longer
    may_grow = _is_long(source) and node.kind not in _BOUNDED
    is_cast = node.kind in ("Cast", "CastLike")
    if may_grow and is_cast:
        may_grow = not np.can_cast(operands[0].dtype, jax.dtypes.canonicalize_dtype(source))
        if types[0] == np.float64 != operands[0].dtype:
            raise UnsupportedError(
                "the model makes 64-bit integers of doubles, which JAX has rounded to float32: turn on "
                "jax_enable_x64, or export the model for float32"
            )
    if is_cast and source == np.float64:  # which x64 would make in earnest
        function = functools.partial(_converted, jax.dtypes.canonicalize_dtype(source))
    if may_grow or any(is_wide(x) for x, dtype in zip(operands, types) if dtype is not None):
        return _widely(function, operands, types)
    return function(*operands)


def _converted(dtype: Any, x: Any, *_: Any) -> list[Any]:
    return [jnp.asarray(x).astype(dtype)]


def _widely(function: Callable[..., list[Any]], operands: Sequence[Any], types: Sequence[Any]) -> list[Any]:
    wanted = [
        dtype if dtype is None or dtype.kind in "iu" else jax.dtypes.canonicalize_dtype(dtype)
        for dtype in types
    ]
    traced = {place: x for place, x in enumerate(operands) if isinstance(x, jax.Array)}

    def body(*arrays: Any) -> list[Any]:
        given = dict(enumerate(operands)) | dict(zip(traced, arrays))
        return function(*(x if to is None else x.astype(to) for x, to in zip(given.values(), wanted)))

    return with_x64(body, *traced.values())
