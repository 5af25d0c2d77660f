"""An owner's data as a list of partitions, none of which has been read yet."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import jax

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.tables.files import partitions
from spu_kernels.tables.files.request import Request
from spu_kernels.tables.kinds import Kind


def of_arrays(arrays: Any) -> list[Callable[[], Any]]:
    """A partition is a chunk of rows, with all of every other axis."""
    leaves, tree = jax.tree.flatten(arrays)
    if not leaves or not all(dask.is_dask_collection(x) and getattr(x, "chunks", None) for x in leaves):
        raise UnsupportedError(
            "the loader must return a Dask array with at least one axis, or a pytree of them. "
            "Share a small value with `mpc.input`, and a dataframe with `table`"
        )
    if len({repr(x.chunks[0]) for x in leaves}) > 1:
        raise UnsupportedError("the arrays must have the same chunks of rows: `rechunk` them")
    wide = [x.rechunk(dict.fromkeys(range(1, x.ndim), -1)) for x in leaves]
    blocks = [[x.blocks[index] for x in wide] for index in range(wide[0].numblocks[0])]
    return [functools.partial(_computed, tree, own) for own in blocks]


def of_table(source: Any) -> list[Any]:
    if dask.is_dask_collection(source) and hasattr(source, "columns"):
        tree = jax.tree.structure(0)
        return [functools.partial(_computed, tree, [source.partitions[i]]) for i in range(source.npartitions)]
    if not isinstance(source, list | tuple) or not all(isinstance(x, str | os.PathLike) for x in source):
        raise UnsupportedError(
            f"`table` takes a Dask dataframe or a list of files, not a {type(source).__name__}. "
            "For a folder, use dask.dataframe.read_parquet"
        )
    if not source:
        raise ConfigError("the list of files is empty")
    return [Path(path).expanduser().absolute() for path in source]


def common_types(parts: list[Any], request: Request, client: Any) -> dict[str, Kind]:
    """Of the columns whose partitions differ. The owner's workers read those, if it has any."""
    survey = functools.partial(partitions.survey, request=request)
    return partitions.kinds(
        client.gather(client.map(survey, parts, pure=False)) if client else list(map(survey, parts))
    )


def _computed(tree: Any, collections: list[Any]) -> Any:
    return jax.tree.unflatten(tree, dask.compute(*collections))
