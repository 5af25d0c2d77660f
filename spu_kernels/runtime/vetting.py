"""Tests the input of a party that may cheat. Each verdict depends on that input alone, and so is public.

The numbers themselves are made legal as they are shared: see `hal.ops.boundary`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

import hal
from hal.core.context import TOO_WIDE
from protocols.errors import DEPARTED, CheatingError, ConfigError, UnsupportedError
from spu_kernels.compiler.arrays import ArrayType, is_narrow
from spu_kernels.runtime import structure
from spu_kernels.tables import validity
from spu_kernels.tables.files.request import Request
from spu_kernels.tables.running import run
from spu_kernels.tables.table import Table


def _vet_description(owner: str, value: Any, types: Sequence[ArrayType], is_table: bool) -> None:
    if is_table:
        is_sound = type(value) is Table and not (value._is_sorted or value._is_square)
        is_sound = is_sound and validity.has_its_types(value._rows)
    else:
        is_sound = Table not in map(type, jax.tree.leaves(value, lambda node: type(node) is Table))
    if not is_sound or any(x.rows is not None or x.role for x in types):
        raise CheatingError(f"{DEPARTED}: {owner} has described an input that no reader or loader gives")


def vetted_types(
    settings: hal.Settings, owner: str, tree: Any, types: Sequence[ArrayType], like: Any, is_table: bool
) -> list[ArrayType]:
    """Whether a leaf is weak is `like`'s to say: a weak one could narrow what it meets, and so wrap it."""
    value = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types])
    _vet_description(owner, value, types, is_table)
    names = structure.leaf_names(value, f"{owner}'s input")
    for name, each in zip(names, types):
        _require_supported(settings, name, each)
    if like is None:
        return list(types)
    wanted = [structure.type_of(leaf, "`like`") for leaf in jax.tree.leaves(like)]
    for name, each, own in zip(names, types, wanted):
        if _outline(each) != _outline(own):
            raise ConfigError(
                f"{name} is {each.dtype}{list(each.shape)}, but `like` has {own.dtype}{list(own.shape)}"
                '. With protocol="four_party" they may differ only in the length of the first axis'
            )
    return [each._replace(weak=own.weak) for each, own in zip(types, wanted)]


def _require_supported(settings: hal.Settings, name: str, array: ArrayType) -> None:
    """An honest owner has checked most of this for itself."""
    dtype, layout = array.dtype, array.input_layout(settings)
    if is_narrow(dtype) or (jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 2):
        raise UnsupportedError(
            f'{name} is {dtype}, which protocol="four_party" cannot confirm: share a wider type, '
            "and cast it in the function"
        )
    if dtype != jax.dtypes.canonicalize_dtype(dtype):
        raise ConfigError(f"{name} is {dtype}, but jax_enable_x64 is off here. All parties must set it alike")
    if layout.format and not settings.holds(layout.format):
        raise UnsupportedError(f"{name}: {TOO_WIDE}")
    settings.require_room(layout.share_bytes(settings), name)


def _outline(array: ArrayType) -> tuple[Any, ...]:
    return array.dtype, len(array.shape), array.shape[1:]


def vet_table(owner: str, table: Table, request: Request) -> None:
    if not request.admits(table._rows.kinds):
        raise CheatingError(f"{DEPARTED}: {owner} has shared a table without the declared columns and types")
    fault = f"{owner} has shared a table with a cell that no reader gives"
    is_malformed = run("vet", validity.is_malformed, table._rows)
    if is_malformed._session._reveal({fault: is_malformed}, None, are_faults=True)[fault]:
        raise CheatingError(f"{DEPARTED}: {fault}")
