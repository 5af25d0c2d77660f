"""The steps that choose or reorder a table's rows."""

from collections import OrderedDict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.tables.columns import Column, Rows, first_rows
from spu_kernels.tables.primitives import lasts, partitioned, shuffled, sorted_by


def kept(rows: Rows, marks: Any) -> Rows:
    return rows.having(rows.columns, rows.present & marks)


def complete(rows: Rows, names: Sequence[str]) -> Rows:
    return kept(rows, ~jnp.stack([rows.columns[name].missing for name in names]).any(0))


def distinct(rows: Rows, names: Sequence[str], keeps_last: bool) -> Rows:
    """Missing cells are alike, as in pandas. Only the keys are sorted, and the rows stay in their places."""
    columns, order = [rows.columns[name] for name in names], slice(None, None, 1 if keeps_last else -1)
    keys = [rows.present, *(key for each in columns for key in (each.missing, *each.tag()))]
    return kept(rows, lasts([key[order] for key in keys])[order])


def ordered(rows: Rows, names: Sequence[str], downs: Sequence[bool]) -> Rows:
    keys = [~rows.present]  # among the missing values, absent rows would show where they were
    for column, down in zip(map(rows.columns.__getitem__, names), downs):
        keys += [column.missing, *(~key if down else key for key in column.order())]
    return sorted_by(keys, rows)


def head(rows: Rows, n: int) -> Rows:
    first = first_rows(partitioned(rows.present, rows), max(n, 1))
    return first if n else kept(first, False)


def split(rows: Rows, fraction: Fraction) -> tuple[Rows, Rows]:
    """The present rows come first, in a secret order, and are dealt out by a public pattern.

    Any beginning of the pattern gives the second table its fraction, rounded up, however many rows that is.
    """
    mixed = shuffled(rows)
    mixed = partitioned(mixed.present, mixed)
    is_second = np.diff(-(-np.arange(rows.count + 1) * fraction.numerator // fraction.denominator)) > 0

    def dealt(places: np.ndarray) -> Rows:
        return jax.tree.map(lambda x: x[places], mixed) if len(places) else kept(first_rows(mixed, 1), False)

    return dealt(np.flatnonzero(~is_second)), dealt(np.flatnonzero(is_second))


def for_revealing(rows: Rows, is_sorted: bool) -> Rows:
    """With no trace of where its absent rows were, of an order that was not asked for, or of local times."""

    def instants(column: Column) -> Column:
        return Column(column.kind, jnp.pad(column.words[:, :2], [(0, 0), (0, 1)]), column.missing)

    columns = OrderedDict((name, instants(x) if x.kind.zone else x) for name, x in rows.columns.items())
    rows = Rows(columns, rows.present, rows.real)
    return partitioned(rows.present, rows) if is_sorted else shuffled(rows)
