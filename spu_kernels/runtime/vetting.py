"""Tests the input of a party that may cheat. Each verdict depends on that input alone, and so is public.

The numbers themselves are made legal as they are shared: see `hal.ops.boundary`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from protocols.errors import DEPARTED, CheatingError, ConfigError, UnsupportedError
from spu_kernels.compiler.arrays import ArrayType, is_narrow
from spu_kernels.runtime import structure
from spu_kernels.tables import validity
from spu_kernels.tables.running import run
from spu_kernels.tables.table import Table


def vet_description(owner: str, tree: Any, types: Sequence[ArrayType], like: Any, is_table: bool) -> None:
    value = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types])
    if is_table:
        is_sound = type(value) is Table and not (value._is_sorted or value._is_square)
        is_sound = is_sound and validity.has_its_types(value._rows)
    else:
        is_sound = Table not in map(type, jax.tree.leaves(value, lambda node: type(node) is Table))
    if not is_sound or any(x.rows is not None or x.role for x in types):
        raise CheatingError(f"{DEPARTED}: {owner} has described an input that no reader or loader gives")
    names = structure.leaf_names(value, f"{owner}'s input")
    for name, each in zip(names, types):
        if is_narrow(each.dtype) or (jnp.issubdtype(each.dtype, jnp.floating) and each.dtype.itemsize < 2):
            raise UnsupportedError(
                f'{name} is {each.dtype}, which protocol="four_party" cannot confirm: share a wider type, '
                "and cast it in the function"
            )
    for name, each, wanted in zip(names, types, jax.tree.leaves(like)):
        if hasattr(wanted, "shape") and _outline(each) != _outline(structure.type_of(wanted, "`like`")):
            raise ConfigError(
                f"{name} is {each.dtype}{list(each.shape)}, but `like` has {wanted.dtype}{list(wanted.shape)}"
                '. With protocol="four_party" they may differ only in the length of the first axis'
            )


def _outline(array: ArrayType) -> tuple[Any, ...]:
    return array.dtype, len(array.shape), array.shape[1:]


def vet_cells(owner: str, table: Table) -> None:
    is_malformed = run("vet", validity.is_malformed, table._rows)
    if is_malformed._session.reveal(is_malformed):
        raise CheatingError(f"{DEPARTED}: {owner} has shared a table with a cell that no reader gives")
