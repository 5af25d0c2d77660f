"""Passes over the rows, written once for a table of a session, a table within a run, and partitions.

Partitioned arguments come first. A `body` is a `step`, so it has secret floats and 64-bit integers.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.dask.partitioned import Partitioned
from spu_kernels.tables.primitives import step
from spu_kernels.tables.running import session_of
from spu_kernels.tables.table import Table

Body = Callable[..., Any]


def together(function: Body, *arguments: Any) -> Any:
    """Makes one run of the passes in a function, so that they share rounds. Partitions have to take turns."""
    return function(*arguments) if isinstance(arguments[0], Partitioned) else compute(function, *arguments)


def compute(body: Body, *arguments: Any) -> Any:
    """The body's result. That of partitions is partitioned, and kept."""
    result = each(partial(_as_step, body), *arguments)
    return result.persist() if isinstance(result, Partitioned) else result


def each(function: Body, *arguments: Any) -> Any:
    """A function that is no step, as one run; or lazily, of each partition."""
    if isinstance(arguments[0], Partitioned):
        return arguments[0].map_partitions(function, *arguments[1:])
    session = session_of(arguments)
    return session.run(function, *arguments) if session else function(*arguments)


def part(value: Any, place: int) -> Any:
    """Of a tuple, or of the tuple in each partition."""
    return value.map_partitions(itemgetter(place)) if isinstance(value, Partitioned) else value[place]


def add(first: Any, second: Any) -> Any:
    """Leaf by leaf. Booleans add as `or`."""
    return jax.tree.map(jnp.add, first, second)


def total(body: Body, *arguments: Any, combine: Body = add) -> Any:
    """The body's result for all the rows, from those for each partition."""
    result = each(partial(_as_step, body), *arguments)
    return result.fold(partial(_as_step, combine)) if isinstance(result, Partitioned) else result


def _as_step(body: Body, *arguments: Any) -> Any:
    """Outside a step, integers travel as uint64, since a run would take int64 for a column and narrow it."""
    outer = np.int64 if jax.dtypes.canonicalize_dtype(np.int64) == np.int64 else np.uint64
    return step("agg", lambda *own: _recast(body(*_recast(own, np.int64)), outer), *arguments)


def _recast(values: Any, dtype: Any) -> Any:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.result_type(x) in (np.int64, np.uint64) else x, values
    )


def first_table(table: Any) -> Table:
    """A table that has the same columns and types."""
    first = table.get_partition(0) if isinstance(table, Partitioned) else table
    if not isinstance(first, Table):
        raise UnsupportedError(f"this takes a table from `mpc.table`, not a {type(first).__name__}")
    return first


def require_whole(table: Any, what: str) -> None:
    if isinstance(table, Partitioned):
        raise UnsupportedError(f"{what} needs all rows in one table. Take one with `get_partition`")


def is_done(has_converged: Any) -> bool:
    """Opens the flag to every party."""
    if not (session := session_of(has_converged)):
        raise UnsupportedError("early_stopping=True needs `fit` to be called outside `run`")
    return bool(session.reveal(has_converged))
