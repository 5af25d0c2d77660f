"""Statistics by group: the rows are sorted by key, and each group is then a run."""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.tables.columns import Column, Rows, first_rows, run_ends
from spu_kernels.tables.kinds import NUMBERS, TIMES
from spu_kernels.tables.numbers import arithmetic
from spu_kernels.tables.numbers.arithmetic import Exact
from spu_kernels.tables.numbers.doubles import Double
from spu_kernels.tables.numbers.wide import Wide
from spu_kernels.tables.primitives import partitioned, sorted_by, step
from spu_kernels.tables.rows import kept
from spu_kernels.tables.statistics import sums
from spu_kernels.tables.statistics.sums import Runs, Sums

MIN_SIZE = "min_size="
_OF_ANY_COLUMN = ("size", "count", "nunique", "min", "max")
_STATISTICS = (*_OF_ANY_COLUMN, *sums.STATISTICS, "median", "quantile")
_LEVELS = {"nunique": 0, "min": 0, "median": 0.5, "max": 1}
_LEVEL_DENOMINATOR = 10**9  # so that 0.1 is a tenth


class Statistic(NamedTuple):
    column: str
    name: str
    level: Fraction | None  # of the statistics that need the values in order

    @classmethod
    def parse(cls, label: str, given: Any) -> "Statistic":
        column, name, *rest = given if isinstance(given, tuple | list) and len(given) > 1 else (None, None)
        is_sentinel = len(rest) == 1 and isinstance(rest[0], Real) and 0 <= float(rest[0]) <= 1
        if name not in _STATISTICS or not (is_sentinel if name == "quantile" else not rest):
            raise UnsupportedError(
                f"{label!r} is {given!r}, and must be (column, statistic), with one of "
                f"{', '.join(_STATISTICS[:-1])}; "
                'or (column, "quantile", q), with q from 0 to 1'
            )
        level = float(rest[0]) if rest else _LEVELS.get(name)
        return cls(
            column, name, None if level is None else Fraction(level).limit_denominator(_LEVEL_DENOMINATOR)
        )


def aggregate(
    rows: Rows,
    by: Sequence[str],
    statistics: Mapping[str, Statistic],
    presorted: Sequence[Rows] = (),
    min_size: int = 1,
) -> Rows:
    """A row for each group, in the order of their keys. A row whose key is missing is in no group."""
    grouped = Grouped(rows, by, statistics.values(), presorted=presorted, min_size=min_size)
    columns = {label: grouped.of(each) for label, each in statistics.items()}
    return rows.having(grouped.keys | columns, grouped.present)


def orders(
    by: Sequence[str], statistics: Collection[Statistic]
) -> dict[str | None, Callable[[Rows], list[Any]]]:
    """The keys of each sort: one for each column that must be in order, or else one for the groups."""
    ranked: list[str | None] = [each.column for each in statistics if each.level is not None]
    return {name: functools.partial(_keys, by=by, ranked=name) for name in ranked or [None] * bool(by)}


def _keys(rows: Rows, by: Sequence[str], ranked: str | None = None) -> list[Any]:
    columns = [rows.columns[name] for name in by]
    keyless = [jnp.any(jnp.stack([each.missing for each in columns]), 0)] if by else []
    values = [] if ranked is None else [rows.columns[ranked].missing, *rows.columns[ranked].order()]
    return [*keyless, *(key for each in columns for key in each.order()), *values]


def _in_large_groups(sorts: Sequence[Rows], by: Sequence[str], min_size: int) -> list[Rows]:
    """Sorted rows, as they would be if a filter had dropped the smaller groups before the sort.

    So no statistic is computed of those, and they move no other group from its place. The step's name tells a
    review the size, and binds a plan to it.
    """
    keyless, *_ = keys = _keys(sorts[0], by)
    count = len(keyless)
    runs = Runs(run_ends(keys), int(min(distinct_keys(sorts[0], by) + 1, count)))
    least = min(min_size, count + 1)
    is_large = step(f"{MIN_SIZE}{min_size}", lambda sizes: sizes >= least, runs.total(~keyless))
    stays = runs.spread(is_large.astype(np.int32)) > 0
    return [partitioned(stays, kept(rows, stays)) for rows in sorts]


class Grouped:
    """Rows in the orders that some statistics need. Only the first `most` groups are kept.

    `presorted` has the rows in each of their `orders`, if their owner has sorted them. After the first,
    each needs only the column that it is for.
    """

    def __init__(
        self,
        rows: Rows,
        by: Sequence[str],
        statistics: Collection[Statistic],
        most: int | None = None,
        presorted: Sequence[Rows] = (),
        min_size: int = 1,
    ) -> None:
        for each in statistics:
            kind = rows.columns[each.column].kind
            if each.name not in _OF_ANY_COLUMN and kind.name not in (*NUMBERS, "bool", "empty"):
                advice = f"If it should hold numbers, declare that with types={{{each.column!r}: 'decimal'}}"
                if kind.name in TIMES:
                    advice = "`assign` its `.days`, or a duration's `.total_seconds()`, to a column first"
                raise UnsupportedError(
                    f"column {each.column!r} is {kind}, which has no {each.name}. {advice}"
                )
        # Sorts that differ only within groups have the same runs, and go side by side.
        needed = orders(by, statistics)
        sorts = presorted or [sorted_by(keys(rows), rows) for keys in needed.values()]
        self._orders = dict(zip(needed, _in_large_groups(sorts, by, min_size) if min_size > 1 else sorts))
        self.rows = next(iter(self._orders.values()), rows)
        self.runs, self.keys, self.present = Runs(None, 1), {}, jnp.ones(1, bool)
        self.count = jnp.ones((), np.int32)  # of all groups
        if by:
            keyless, *_ = grouped_keys = _keys(self.rows, by)
            bound, room = distinct_keys(rows, by), max(rows.count // min_size, 1)
            self.runs = runs = Runs(run_ends(grouped_keys), int(min(bound, most or bound, room)))
            labels = [self.rows.columns[name] for name in by], runs.ends & ~keyless
            own, self.present = first_rows(partitioned(runs.ends, labels), runs.length)
            self.keys, self.count = dict(zip(by, own)), labels[1].sum(dtype=np.int32)
        self._sizes = self.runs.total(jnp.ones(rows.count, bool))
        self.summary = functools.cache(self._summary)

    def of(self, statistic: Statistic) -> Column:
        if statistic.name == "size":
            return Column.of(self.runs.total(self.rows.present), ~self.present)
        return self.summary(statistic.column).of(statistic)

    def _summary(self, name: str) -> "_Summary":
        column = self._orders.get(name, self.rows).columns[name]
        return _Summary(column, self.runs, self._sizes)


def distinct_keys(rows: Rows, by: Sequence[str]) -> float:
    """The most that their types allow."""
    kinds = [rows.columns[name].kind for name in by]
    return math.prod(
        {"bool": 2, "empty": 1, "category": max(len(x.categories), 1)}.get(x.name, math.inf) for x in kinds
    )


class _Summary:
    """The statistics of one column, which leave out its missing cells as pandas does."""

    def __init__(self, column: Column, runs: Runs, sizes: Any) -> None:
        self._column, self._runs, self._sizes = column, runs, sizes
        self._counts = runs.total(~column.missing)

    def of(self, statistic: Statistic) -> Column:
        name, counts, column = statistic.name, self._counts, self._column
        if name == "nunique":
            ends = run_ends([column.missing, *column.tag()])
            counts = self._runs.total(
                (ends if self._runs.ends is None else ends | self._runs.ends) & ~column.missing
            )
        if name in ("count", "nunique"):
            return Column.of(counts, jnp.zeros(counts.shape, bool))
        if statistic.level is None:
            return sums.statistic(name, self.sums, counts)
        if name in ("min", "max"):
            return self._at(jnp.zeros_like(counts) if name == "min" else counts - 1)
        return Column.of(self._quantile(statistic.level), counts == 0)

    @functools.cached_property
    def sums(self) -> Sums:
        return sums.sums_of(self._column, self._runs, self._counts)

    def _at(self, ranks: Any) -> Column:
        """The value of each run that has so many before it."""
        runs, column = self._runs, self._column
        places = jnp.cumsum(self._sizes, dtype=np.int32) - self._sizes + ranks.astype(np.int32)
        marks = jnp.arange(len(column.missing), dtype=np.int32) == runs.spread(places)
        # In a run with no value, this finds a missing cell or none.
        return Column(column.kind, runs.total(jnp.where(marks[:, None], column.words, 0)), self._counts == 0)

    def _quantile(self, level: Fraction) -> Any:
        """Interpolated linearly."""
        whole = level.denominator
        scaled = jnp.maximum(self._counts - 1, 0).astype(np.int64) * level.numerator
        rank = jax.lax.div(scaled, np.int64(whole))
        rest = (scaled - rank * whole).astype(np.int32)
        lower, upper = (self._at(each) for each in (rank, rank + (rest > 0)))
        if self._column.kind.name == "float32":
            a, b = lower.floats(np.float32), upper.floats(np.float32)
            below, above = (x.astype(np.float32) / whole for x in (whole - rest, rest))
            return jnp.where(a == b, a, a * below + b * above)
        a, b = lower.number(), upper.number()
        if isinstance(a, Double) and isinstance(b, Double) and whole == 2:
            return (a + b).scaled(-1)
        weights = (Exact(Wide.of(x, whole.bit_length() + 1)) for x in (whole - rest, rest))
        total = arithmetic.add(*map(arithmetic.multiply, (a, b), weights))
        between = arithmetic.divide(total, arithmetic.constant(whole), Fraction(whole))
        if isinstance(between, Exact):
            return Exact(between.at(between.places or 1), between.places or 1)
        chosen = arithmetic.where(arithmetic.compare(a, b)[1], a, between)
        return arithmetic.double(chosen).scaled(0)  # which finds any NaN between two infinities
