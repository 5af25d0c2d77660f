"""Statistics by group of a table that comes in parts: each is summarised, and summaries are merged."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp

from protocols.errors import UnsupportedError
from spu_kernels.tables.columns import Column, Rows, stacked
from spu_kernels.tables.kinds import Kind
from spu_kernels.tables.primitives import step
from spu_kernels.tables.running import checked
from spu_kernels.tables.statistics import sums
from spu_kernels.tables.statistics.grouping import Grouped, Statistic, distinct_keys
from spu_kernels.tables.statistics.sums import DoubleSums, ExactSums, SingleSums, Sums

Summary = tuple[Rows, Any]  # a row for each group, and whether there were too many


@dataclass(frozen=True)
class Merger:
    """Its methods are steps of a run. A summary has a column for each field, such as "count of age"."""

    by: Sequence[str]
    statistics: Mapping[str, Statistic]
    max_groups: int | None

    @classmethod
    def parse(cls, by: Sequence[str], given: Mapping[str, Any], max_groups: int | None) -> "Merger":
        statistics = {label: Statistic.parse(label, each) for label, each in given.items()}
        for label, each in statistics.items():
            if each.name in ("median", "quantile", "nunique"):
                advice = f". Group by {each.column!r} too, and take its nunique in the result"
                cause = f"{label!r} needs all rows in one order, so it does not partition"
                raise UnsupportedError(cause + advice * (each.name == "nunique"))
        return cls(by, statistics, max_groups)

    def summarise(self, rows: Rows) -> Summary:
        def body(rows: Rows) -> Summary:
            grouped, fields = self._grouped(rows, self.by, list(self.statistics.values())), {}
            for name, column in self._plain_fields:
                own = grouped.of(Statistic.parse(name, (column, name)))
                fields[_name(name, column)] = own if name in ("min", "max") else own.to(Kind("int64"))
            for column in self._summed:
                if rows.columns[column].kind.name != "empty":
                    fields |= self._stored(grouped.summary(column).sums, column)
            return self._summary(grouped, fields)

        return step("group_by", body, rows)

    def merge(self, first: Summary, second: Summary) -> Summary:
        extremes = {
            x: Statistic.parse("", (_name(*x), x[0])) for x in self._plain_fields if x[0] in ("min", "max")
        }

        def body(*parts: Rows) -> Summary:
            names = list(dict.fromkeys(name for part in parts for name in part.columns))
            whole = stacked(
                [replace(x, columns=OrderedDict((name, _field(x, name)) for name in names)) for x in parts]
            )
            grouped, fields = self._grouped(checked(*whole), self._keys, list(extremes.values())), {}
            for each in self._plain_fields:
                counts = None if each in extremes else grouped.runs.total(_counts(grouped.rows, *each))
                fields[_name(*each)] = (
                    grouped.of(extremes[each])
                    if counts is None
                    else Column.of(counts, jnp.zeros(len(counts), bool))
                )
            for column in self._summed:
                if own := _loaded(grouped.rows, column):
                    fields |= self._stored(
                        own.merged(grouped.runs, _counts(grouped.rows, "count", column)), column
                    )
            return self._summary(grouped, fields)

        rows, overflows = step("group_by", body, first[0], second[0])
        return rows, overflows | first[1] | second[1]

    def finish(self, summary: Rows) -> Rows:
        def body(rows: Rows) -> Rows:
            def statistic(column: str, name: str, _: Any) -> Column:
                if name not in sums.STATISTICS:
                    return rows.columns[_name(name, column)]
                own = _loaded(rows, column) or ExactSums.load(lambda _: _field(rows, ""))
                return sums.statistic(name, own, _counts(rows, "count", column))

            keys = {name: rows.columns[key] for name, key in zip(self.by, self._keys)}
            return rows.having(
                keys | {label: statistic(*x) for label, x in self.statistics.items()}, rows.present
            )

        return step("group_by", body, summary)

    @property
    def _keys(self) -> list[str]:
        return [_name("key", name) for name in self.by]

    @property
    def _summed(self) -> list[str]:
        return list(dict.fromkeys(x.column for x in self.statistics.values() if x.name in sums.STATISTICS))

    @property
    def _plain_fields(self) -> list[tuple[str, str]]:
        """Those that are statistics themselves."""
        own = self.statistics.values()
        return list(dict.fromkeys(("count" if x.name in sums.STATISTICS else x.name, x.column) for x in own))

    def _stored(self, own: Sums, column: str) -> dict[str, Column]:
        has_variance = any(x.column == column and x.name in ("var", "std") for x in self.statistics.values())
        return {
            _name(name, column): x
            for name, x in own.stored().items()
            if has_variance or name not in sums.FOR_VARIANCES
        }

    def _grouped(self, rows: Rows, by: Sequence[str], statistics: Sequence[Statistic]) -> Grouped:
        if self.max_groups is None and distinct_keys(rows, by) == math.inf:
            raise UnsupportedError(
                f"the number of groups by {', '.join(map(repr, self.by))} needs a public bound: pass "
                "`max_groups`, or declare the keys' categories with `types=`"
            )
        return Grouped(rows, by, statistics, self.max_groups)

    def _summary(self, grouped: Grouped, fields: Mapping[str, Column]) -> Summary:
        rows = grouped.rows.having(
            dict(zip(self._keys, grouped.keys.values())) | dict(fields), grouped.present
        )
        return rows, grouped.count > self.max_groups if self.max_groups else jnp.zeros((), bool)


def _name(field: str, column: str) -> str:
    return f"{field} of {column}"


def _field(rows: Rows, name: str) -> Column:
    """One that a summary lacks is zero."""
    return rows.columns.get(name) or Column.blank(Kind("empty"), rows.count)


def _counts(rows: Rows, field: str, column: str) -> Any:
    return rows.columns[_name(field, column)].units().int64


def _loaded(rows: Rows, column: str) -> Sums | None:
    """None if the column has no type."""
    found = [x for x in (ExactSums, DoubleSums, SingleSums) if _name(x._fields[0], column) in rows.columns]
    if len(found) > 1:
        raise UnsupportedError(
            f"column {column!r} is float32, float64 or exact in different partitions. Give it one type with "
            f"`map_partitions`, as in t.assign(x=lambda t: t[{column!r}].astype('float32'))"
        )
    return found[0].load(lambda field: _field(rows, _name(field, column))) if found else None
