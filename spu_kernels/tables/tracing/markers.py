"""The steps through which a function gets at a table. What each is `about` tells it from any other."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import Kind
from spu_kernels.tables.primitives import required, step

NARROWING, NEW_COLUMN = "narrowing to int32", "new column"
_TOO_WIDE = (
    "an integer from a table is beyond 32 bits, where JAX needs it as int32. Take `.astype(float)` of it "
    "first, work on it in a function for `assign`, or turn on jax_enable_x64"
)
INT32 = np.iinfo(np.int32)


class Read(NamedTuple):
    """Its operands are a column's words and missing marks, and the rows that are present."""

    name: str
    kind: Kind
    is_comparison: bool = False  # which is false of a missing cell


class Earlier(NamedTuple):
    """Its operands are an earlier run's result that may have gaps, and the rows that are present."""

    name: str = ""


class Mask(NamedTuple):
    """Its operand is the missing marks of the column so named, or else the rows that are present."""

    name: str | None


def about(equation: Any) -> Any:
    return equation.params["about"] if equation.primitive.name == "table_step" else None


def read(marker: Read, column: Column, present: Any, real: np.dtype, seen_as: Any = None) -> Any:
    """Whole numbers or booleans; or else secret floats of type `real`, with NaN where a cell is missing."""

    def body(column: Column, _: Any) -> Any:
        values = _values(column, real, seen_as)
        return (
            jnp.where(column.missing, np.nan, values)
            if jnp.issubdtype(values.dtype, jnp.floating)
            else values
        )

    return as_traced(step("column", body, column, present, about=marker))


def filled(name: str, column: Column, real: np.dtype, seen_as: Any) -> Any:
    """As `read`, for a caller that will fill every gap."""
    if seen_as or column.kind.bits_at(column.kind.places) > 64:
        return read(Read(name, column.kind), column, ~column.missing, real, seen_as)
    return as_traced(step("column", lambda column: _values(column, real, None), column))


def _values(column: Column, real: np.dtype, seen_as: Any) -> Any:
    kind = column.kind
    if kind.name == "bool":
        return column.truths()
    if kind.is_whole:
        return column.units().int64.astype(np.uint64 if seen_as and kind.name == "uint64" else np.int64)
    return (
        column.floats(np.float32) if kind.name == "float32" else column.floats(real).astype(seen_as or real)
    )


def mask(name: str | None, marks: Any) -> Any:
    return step("column", lambda marks: marks, marks, about=Mask(name))


def earlier(x: Any, present: Any) -> Any:
    return as_traced(step("column", lambda x, _: x, x, present, about=Earlier()))


def new_column(x: Any) -> Column:
    """From an array of the run, with its gaps and all its bits."""
    return step("column", lambda x: as_column(x, jnp.zeros(x.shape, bool)), x, about=NEW_COLUMN)


def as_column(x: Any, missing: Any) -> Column:
    is_signed = jnp.issubdtype(x.dtype, jnp.signedinteger)
    return Column.of(x.astype(np.int64) if is_signed else x, missing)


def as_traced(x: Any) -> Any:
    """An array in a dtype that JAX takes."""
    return step(NARROWING, _narrowed, x, about=NARROWING) if is_wide(x) else x


def is_wide(x: Any) -> bool:
    is_traced = isinstance(x, jax.core.Tracer)
    return is_traced and x.dtype == np.int64 and jax.dtypes.canonicalize_dtype(np.int64) != np.int64


def _narrowed(x: Any) -> Any:
    return required(jnp.any((x < INT32.min) | (x > INT32.max)), _TOO_WIDE, x.astype(np.int32))
