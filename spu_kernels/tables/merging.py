"""Statistics by group of a table that comes in parts: each is summarised, and summaries are merged.

Variances merge as in Chan, Golub and LeVeque, "Algorithms for Computing the Sample Variance" (1983).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.grouping import Grouped, Moments, Statistic, distinct_keys
from spu_kernels.tables.primitives import step
from spu_kernels.tables.table import Groups, Table

Summary = tuple[Table, Any]  # a row for each group, and whether there were too many

_SPREAD = ("count", "mass", *Moments._fields)
_FIELDS = {"mean": ("count", "mass"), "var": _SPREAD, "std": _SPREAD}  # any other needs only itself


@dataclass(frozen=True)
class Merger:
    """Its methods are steps of a run. A summary has a column for each field, such as "count of age"."""

    by: Sequence[str]
    statistics: Mapping[str, Statistic]
    max_groups: int | None

    @classmethod
    def parse(cls, by: Sequence[str], given: Mapping[str, Any], max_groups: int | None) -> "Merger":
        statistics = {label: Statistic.parse(label, each) for label, each in given.items()}
        if ranked := [label for label, each in statistics.items() if each.name in ("median", "quantile")]:
            raise UnsupportedError(f"{ranked[0]!r} needs all rows in one order, so it does not partition")
        return cls(by, statistics, max_groups)

    def summarise(self, table: Any) -> Summary:
        if not isinstance(table, Table):
            raise UnsupportedError(f"`agg` needs partitions that are tables, not a {type(table).__name__}")
        Groups(table, table.group_by(self.by)._by if self.by else [])._check(self.statistics)

        def body(rows: Rows) -> tuple[Rows, Any]:
            grouped = self._grouped(rows, self.by, list(self.statistics.values()))

            def field(name: str, column: str) -> Column:
                if name == "mass":
                    return _column(grouped.summary(column).real_total)
                if name in Moments._fields:
                    return _column(getattr(grouped.summary(column).moments, name))
                return grouped.of(Statistic.parse(name, (column, name)))

            return self._summary(grouped, {each: field(*each) for each in self._fields})

        rows, overflows = step("group_by", body, table._rows)
        return Table(rows).rename(dict(zip(self.by, self._keys))) if self.by else Table(rows), overflows

    def merge(self, first: Summary, second: Summary) -> Summary:
        extremes = {x: Statistic.parse("", (_name(*x), x[0])) for x in self._fields if x[0] in ("min", "max")}

        def body(rows: Rows) -> tuple[Rows, Any]:
            grouped = self._grouped(rows, self._keys, list(extremes.values()))
            spread = {column: _merged(grouped, column) for name, column in self._fields if name == "centre"}

            def field(name: str, column: str) -> Column:
                if (name, column) in extremes:
                    return grouped.of(extremes[name, column])
                if name in Moments._fields:
                    return _column(getattr(spread[column], name))
                return _column(grouped.runs.total(_read(grouped.rows, name, column)))

            return self._summary(grouped, {each: field(*each) for each in self._fields})

        rows, overflows = step("group_by", body, first[0].stack(second[0])._rows)
        return Table(rows), overflows | first[1] | second[1]

    def finish(self, summary: Table) -> Table:
        def body(rows: Rows) -> Rows:
            def statistic(column: str, name: str, _: Any) -> Column:
                if name not in _FIELDS:
                    return rows.columns[_name(name, column)]
                counts, mass = (_read(rows, each, column) for each in _FIELDS["mean"])
                if name == "mean":
                    return Column.of(mass / counts.astype(mass.dtype), counts == 0)
                variance = Moments(*(_read(rows, each, column) for each in Moments._fields)).variance(counts)
                return Column.of(variance if name == "var" else jnp.sqrt(variance), counts <= 1)

            keys = {name: rows.columns[key] for name, key in zip(self.by, self._keys)}
            return rows.having(
                keys | {label: statistic(*x) for label, x in self.statistics.items()}, rows.present
            )

        return Table(step("group_by", body, summary._rows), is_sorted=True)

    @property
    def _keys(self) -> list[str]:
        return [_name("key", name) for name in self.by]

    @property
    def _fields(self) -> list[tuple[str, str]]:
        own = self.statistics.values()
        return list(dict.fromkeys((name, x.column) for x in own for name in _FIELDS.get(x.name, [x.name])))

    def _grouped(self, rows: Rows, by: Sequence[str], statistics: Sequence[Statistic]) -> Grouped:
        if self.max_groups is None and distinct_keys(rows, by) == math.inf:
            raise UnsupportedError(
                f"the number of groups by {', '.join(map(repr, self.by))} needs a public bound: pass "
                "`max_groups`, or declare the same list of categories for every partition with `types=`"
            )
        return Grouped(rows, by, statistics, self.max_groups)

    def _summary(self, grouped: Grouped, fields: Mapping[tuple[str, str], Column]) -> tuple[Rows, Any]:
        rows = grouped.with_keys({_name(*each): column for each, column in fields.items()})
        return rows, grouped.count > self.max_groups if self.max_groups else jnp.zeros((), bool)


def _name(field: str, column: str) -> str:
    return f"{field} of {column}"


def _column(values: Any) -> Column:
    return Column.of(values, jnp.zeros(len(values), bool))


def _read(rows: Rows, field: str, name: str) -> Any:
    """A column takes NaN for missing, but a NaN in one part must reach the whole."""
    column = rows.columns[_name(field, name)]
    return jnp.where(column.missing, np.nan, column.numbers()) if column.kind.is_real else column.numbers()


def _merged(grouped: Grouped, column: str) -> Moments:
    """The moments of each group's parts, moved to one centre and added up."""
    runs = grouped.runs
    counts, centres, drifts, squares = (_read(grouped.rows, x, column) for x in ("count", *Moments._fields))
    weights, centre, shifts = counts.astype(drifts.dtype), 0, jnp.where(counts > 0, centres, 0)
    for _ in range(1 if jnp.issubdtype(centres.dtype, jnp.floating) else 2):
        mean = runs.total(weights * shifts.astype(weights.dtype)) / runs.total(counts).astype(weights.dtype)
        centre += mean.astype(centres.dtype)
        shifts = jnp.where(counts > 0, shifts - runs.spread(mean.astype(centres.dtype)), 0)
    shifts = shifts.astype(weights.dtype)
    moved = drifts + weights * shifts
    return Moments(centre, runs.total(moved), runs.total(squares + shifts * (drifts + moved)))
