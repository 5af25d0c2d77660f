"""Puts a session's values into the words and the terms of a plan."""

import re
from collections.abc import Sequence
from typing import Any

import jax

from spu_kernels.audit import disclosures, flows
from spu_kernels.audit.disclosures import Disclosure
from spu_kernels.audit.events import Event
from spu_kernels.compiler.arrays import ArrayType
from spu_kernels.runtime.calls import Call
from spu_kernels.runtime.shared import Shared
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import EXACT
from spu_kernels.tables.table import Table

_UNNAMED = re.compile(r"<flat index (\d+)>")  # as JAX spells a field of a class that names none


def _nodes(tree: Any) -> list[tuple[str, Any]]:
    """Its tables, bare columns and arrays, each with its path."""
    nodes, _ = jax.tree_util.tree_flatten_with_path(tree, lambda node: isinstance(node, Table | Column))
    return [(_UNNAMED.sub(r"\1", jax.tree_util.keystr(path)), node) for path, node in nodes]


def structure_of(tree: Any, types: Sequence[ArrayType]) -> tuple[dict[str, Any], str]:
    """What an input makes public. The terms lack what follows the data: its length and widths."""
    value = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types])
    tables = [(path, x) for path, x in _nodes(value) if isinstance(x, Table)]
    arrays = [(path, x) for path, x in _nodes(value) if isinstance(x, jax.ShapeDtypeStruct)]
    terms = {
        "columns": [
            [
                path + name,
                "exact number" if x.name in EXACT else x.name,
                *x.categories,
                *filter(None, [x.zone]),
            ]
            for path, table in tables
            for name, x in table._rows.kinds.items()
        ],
        "arrays": [[path, x.dtype.name, [None, *x.shape[1:]][: x.ndim]] for path, x in arrays],
    }
    words = [
        f"its number of rows ({x._rows.count:,} here) and its columns: {disclosures.columns(x._rows.kinds)}"
        for _, x in tables
    ]
    words += [f"its shapes and types: {disclosures.listed(arrays)}"] * bool(arrays or not tables)
    return terms, "; ".join(words)


def disclosures_of(value: Any, where: str, way: str, receivers: Sequence[str]) -> list[Disclosure]:
    """Of a pytree of shared values."""
    found, arrays = [], list[tuple[str, Any, flows.Flow]]()
    for path, node in _nodes(value):
        if isinstance(node, Table):
            parts = {repr(name): _flow(column) for name, column in node._rows.columns.items()}
            parts["which rows it has"] = _flow(node._rows.present)
            what = f"a table with the columns {', '.join(map(repr, node.columns))}"
            found.append(disclosures.disclosure(where, way, receivers, what, parts))
        elif isinstance(node, Column):
            arrays.append((path, ArrayType(node.missing.shape, node.kind), _flow(node)))
        elif isinstance(node, Shared):
            arrays.append((path, node, _flow(node)))
    return found + disclosures.of_arrays(where, way, receivers, arrays)


def _flow(tree: Any) -> flows.Flow:
    return flows.union(x._lineage.flow for x in jax.tree.leaves(tree) if isinstance(x, Shared))


def name_of(call: Call) -> str:
    """A table's step goes by its own name."""
    name = getattr(call.function, "__name__", "a function")
    return name if getattr(call.function, "__module__", "").endswith("tables.running") else f"run of {name}"


def program_of(event: Event) -> dict[str, str]:
    """The digest that the parties compare."""
    return {"program": event.computation.identity.hex()} if event.computation else {}
