"""Pearson's correlation of each pair of columns, over the rows that have both, from exact sums."""

from collections import OrderedDict
from typing import Any

import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.kinds import NUMBERS, Kind
from spu_kernels.tables.numbers import arithmetic, doubles, wide
from spu_kernels.tables.numbers.arithmetic import Exact
from spu_kernels.tables.numbers.wide import Wide
from spu_kernels.tables.statistics.sums import ROW_BITS, Runs, aligned, lowered

# The level of each column, by its name and kind; and a matrix for each of `_POWERS`.
CrossSums = tuple[OrderedDict[tuple[str, Kind], Any], list[Column]]
_POWERS = [(0, 0), (1, 0), (2, 0), (1, 1)]  # of a matrix's row's column, and of its column's


def cross_sums(rows: Rows) -> CrossSums:
    """Of the columns that hold numbers or booleans. As in pandas, an infinity counts as missing."""
    levels, values, marks = OrderedDict(), [], []
    for name, column in rows.columns.items():
        if column.kind.name in (*NUMBERS, "bool", "empty"):
            x, level, is_known = _in_one_unit(column)
            levels[name, column.kind] = level
            values.append(x)
            marks.append(is_known)
    if not values:
        raise UnsupportedError("`corr` needs columns of numbers")
    x, known = wide.rearranged(lambda *own: jnp.stack(own, 1), *values), Wide.of(jnp.stack(marks, 1))
    pairs = [(known, known), (x, known), (x * x, known), (x, x)]
    return levels, [_stored(a.inner(b), a.bits + b.bits + ROW_BITS) for a, b in pairs]


def _in_one_unit(column: Column) -> tuple[Wide, Any, Any]:
    if not column.kind.is_real:
        return column.units(), jnp.zeros(1, np.int32), ~column.missing
    values = arithmetic.double(column.number())
    x, level = aligned(values, Runs(None, 1))
    return x, level.astype(np.int32), ~column.missing & values.parts.is_finite


def _stored(x: Wide, bits: int) -> Column:
    return Column.of_units(Kind.of_decimal(0, bits), x, jnp.zeros(x.shape, bool))


def merged(first: CrossSums, second: CrossSums) -> CrossSums:
    """Those of two partitions."""
    if list(first[0]) != list(second[0]):
        raise UnsupportedError("`corr` needs partitions whose columns have the same types")
    levels = OrderedDict((key, jnp.maximum(level, second[0][key])) for key, level in first[0].items())

    def moved(part: CrossSums, index: int) -> Wide:
        x, (down, across) = part[1][index].units(), _POWERS[index]
        distances = jnp.concatenate([levels[key] - own for key, own in part[0].items()]).astype(np.int64)
        for distance in [distances[:, None]] * down + [distances[None]] * across:
            x = lowered(x, distance) if any(kind.is_real for _, kind in levels) else x
        return x

    return levels, [_stored(moved(first, i) + moved(second, i), x.kind.bits) for i, x in enumerate(first[1])]


def correlations(sums: CrossSums) -> Rows:
    """A row and a column for each column. Their units cancel."""
    n, totals, squares, products = (x.units() for x in sums[1])
    covariance = arithmetic.double(Exact(n * products - totals * totals.mapped(jnp.transpose)))
    spread = arithmetic.double(Exact(n * squares - totals * totals))
    # By its square, so that it is never beyond 1.
    size = (covariance * covariance / (spread * doubles.transposed(spread))).sqrt().parts
    is_negative = covariance.parts.is_negative
    signed = size._replace(mantissa=jnp.where(is_negative, -size.mantissa, size.mantissa))
    matrix = Column.of(
        doubles.with_flags(signed, is_negative, size.is_infinite, size.is_nan), jnp.zeros(n.shape, bool)
    )
    columns = [
        (name, Column(matrix.kind, matrix.words[:, i], matrix.missing[:, i]))
        for i, (name, _) in enumerate(sums[0])
    ]
    return Rows(OrderedDict(columns), jnp.ones(len(columns), bool))
