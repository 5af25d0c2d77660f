"""What is public about a pytree of arrays: its structure, keys, shapes and dtypes, as JSON."""

import json
import math
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import ConfigError, Error, RangeError, UnsupportedError
from spu_kernels.compiler.arrays import ArrayType
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.kinds import Kind
from spu_kernels.tables.table import Table

_Result = TypeVar("_Result")

MAX_ELEMENTS = 1 << 30  # in one input
# The classes that a description may name. Each flattens to its children and a text.
NAMED_NODES: dict[str, Any] = {}
_MAX_AXES = 31
_MAX_DESCRIPTION_BYTES = 1 << 24
_DTYPES = {name for name in dir(jnp) if re.fullmatch(r"(u?int|b?float|complex)\d\w*", name)} | {"bool"}


def type_of(leaf: Any, what: str) -> ArrayType:
    """As JAX would take it: without x64, 64-bit types narrow."""
    weak = type(leaf) in (int, float, complex) or getattr(leaf, "weak_type", False)
    leaf = leaf if hasattr(leaf, "shape") and hasattr(leaf, "dtype") else np.asarray(leaf)
    if getattr(leaf.dtype, "name", "").startswith("key<"):
        raise UnsupportedError(
            f"{what} holds a typed random key: make it public, or share jax.random.key_data(key) instead"
        )
    if getattr(leaf.dtype, "name", None) not in _DTYPES:
        raise UnsupportedError(f"{what} holds {leaf.dtype} data; only booleans and numbers can be shared")
    return ArrayType(tuple(leaf.shape), jax.dtypes.canonicalize_dtype(leaf.dtype.name), weak)


def leaf_names(tree: Any, name: str) -> list[str]:
    return [name + jax.tree_util.keystr(path) for path, _ in jax.tree_util.tree_flatten_with_path(tree)[0]]


def by_column(accept: Callable[[Any, str], _Result], leaf: Any, name: str) -> _Result:
    """`accept(leaf, name)`. If that refuses a data frame or a matrix, the error names the column."""
    try:
        return accept(leaf, name)
    except Error:
        is_matrix = isinstance(leaf, np.ndarray) and leaf.ndim == 2 and leaf.dtype.kind in "iuf"
        for column in range(leaf.shape[1]) if is_matrix else getattr(leaf, "columns", ()):
            try:
                accept(
                    np.asarray(leaf[:, column] if is_matrix else leaf[column]), f"column {column!r} of {name}"
                )
            except Error as closer:
                raise closer from None
        raise


def as_array(leaf: Any, array_type: ArrayType, what: str) -> np.ndarray:
    if np.ma.is_masked(leaf):
        raise RangeError(f"{what} has masked entries: fill or drop them")
    array, dtype = np.asarray(leaf), array_type.dtype
    if array.dtype != dtype and dtype.kind in "iu" and not np.array_equal(array, array.astype(dtype)):
        raise RangeError(f"{what} holds an integer beyond {dtype}: turn on jax_enable_x64 to keep it")
    return array


def describe(tree: Any, types: list[ArrayType], rebuildable: bool) -> bytes:
    """`types` has one for each leaf. Unless it must be `rebuildable`, the tree may have any nodes."""
    _check_size(types)
    arrays = [
        {"shape": shape, "dtype": dtype.name, "weak": weak}
        | ({} if rows is None else {"rows": rows})
        | ({"role": role} if role else {})
        for shape, dtype, weak, rows, role in types
    ]
    paths = leaf_names(tree, "")
    try:
        nodes = _nodes(tree)
    except UnsupportedError:
        if rebuildable:
            raise
        nodes = {"opaque": []}
    text = json.dumps({"tree": nodes, "paths": paths, "arrays": arrays}, separators=(",", ":")).encode()
    if len(text) > _MAX_DESCRIPTION_BYTES:
        raise UnsupportedError(
            f"a value's structure takes {len(text):,} bytes to describe; the limit is "
            f"{_MAX_DESCRIPTION_BYTES:,}. Share arrays, not long lists"
        )
    return text


def _nodes(tree: Any) -> Any:
    if tree is None:
        return None
    if type(tree) in (list, tuple):
        return {type(tree).__name__: list(map(_nodes, tree))}
    if type(tree) is dict and all(type(key) in (str, int, bool, float) for key in tree):
        return {"dict": [[key, _nodes(tree[key])] for key in sorted(tree)]}
    if NAMED_NODES.get(type(tree).__name__) is type(tree):
        children, text = tree.tree_flatten()
        return {"named": [type(tree).__name__, text, _nodes(children)]}
    if isinstance(tree, Table):
        columns = [[name, *each.kind] for name, each in tree._rows.columns.items()]
        return {"table": {"columns": columns, "sorted": tree._is_sorted, "square": tree._is_square}}
    if jax.tree_util.all_leaves([tree]):
        return "array"
    raise UnsupportedError(
        f"the other parties cannot rebuild this {type(tree).__name__} from its description: "
        "pass `like=`, a pytree of the same structure"
    )


def rebuild(description: bytes, like: Any = None) -> tuple[Any, list[ArrayType]]:
    """The tree definition and leaf types, from a description that came from a peer or a file."""
    try:
        fields = json.loads(description)
        types = [_array_type(**array) for array in fields["arrays"]]
        paths, tree = jax.tree_util.tree_flatten_with_path(
            _skeleton(fields["tree"]) if like is None else like
        )
        matches = [jax.tree_util.keystr(path) for path, _ in paths] == fields["paths"] and len(paths) == len(
            types
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ConfigError("the description of a value's structure is malformed") from error
    if not matches:
        raise ConfigError(f"`like` has the structure {tree}, but the value has the leaves {fields['paths']}")
    _check_size(types)
    return tree, types


def _array_type(
    shape: list[int], dtype: str, weak: bool, rows: list[int] | None = None, role: str = ""
) -> ArrayType:
    if dtype not in _DTYPES or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("no such array")
    axes = None if rows is None else tuple(map(range(len(shape)).index, rows))
    return ArrayType(tuple(shape), jnp.dtype(dtype), bool(weak), axes, str(role))


def _skeleton(nodes: Any) -> Any:
    if nodes is None or nodes == "array":
        return nodes
    [(kind, children)] = nodes.items()
    if kind == "opaque":
        raise UnsupportedError(
            "this value is not made of dicts, lists and tuples: pass `like=`, a pytree like it"
        )
    if kind == "table":
        columns = [
            (str(name), Column(Kind.parse(*own), "array", "array")) for name, *own in children["columns"]
        ]
        return Table(
            Rows(OrderedDict(columns), "array"), bool(children["sorted"]), None, bool(children.get("square"))
        )
    if kind == "named":
        name, text, own = children
        return NAMED_NODES[name].tree_unflatten(text, _skeleton(own))
    if kind == "dict":
        return {key: _skeleton(child) for key, child in children}
    return {"list": list, "tuple": tuple}[kind](map(_skeleton, children))


def _check_size(types: list[ArrayType]) -> None:
    if any(len(each.shape) > _MAX_AXES for each in types):
        raise UnsupportedError(f"an array has more than {_MAX_AXES} axes")
    elements = sum(math.prod(size or 1 for size in each.shape) for each in types)
    if elements > MAX_ELEMENTS:
        raise UnsupportedError(
            f"a value of {elements:,} elements is beyond the limit of {MAX_ELEMENTS:,}: split it"
        )
