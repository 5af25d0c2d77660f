"""Statistics by group: the rows are sorted by key, and each group is then a run."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.tables.columns import Column, Rows, first_rows, run_ends
from spu_kernels.tables.kinds import NUMBERS
from spu_kernels.tables.primitives import partitioned, run_totals, sorted_by, spread

_OF_ANY_COLUMN = ("size", "count", "min", "max")
_STATISTICS = (*_OF_ANY_COLUMN, "sum", "mean", "var", "std", "median", "quantile")
_LEVELS = {"min": 0, "median": 0.5, "max": 1}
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


class _Runs:
    """The first `count` runs. With no `ends`, all rows are one."""

    def __init__(self, ends: Any, count: int) -> None:
        self.ends, self.count = ends, count

    def total(self, x: Any) -> Any:
        x = x.astype(np.int32) if x.dtype == np.bool_ else x
        return x.sum(0, x.dtype, keepdims=True) if self.ends is None else run_totals(self.ends, x, self.count)

    def spread(self, x: Any) -> Any:
        return x if self.ends is None else spread(self.ends, x)


def aggregate(rows: Rows, by: Sequence[str], statistics: Mapping[str, Statistic]) -> Rows:
    """A row for each group, in the order of their keys. A row whose key is missing is in no group."""
    grouped = Grouped(rows, by, statistics.values())
    return grouped.with_keys({label: grouped.of(each) for label, each in statistics.items()})


class Grouped:
    """Rows in the orders that some statistics need. Only the first `most` groups are kept."""

    def __init__(
        self, rows: Rows, by: Sequence[str], statistics: Collection[Statistic], most: int | None = None
    ) -> None:
        for each in statistics:
            kind = rows.columns[each.column].kind
            if each.name not in _OF_ANY_COLUMN and kind.name not in (*NUMBERS, "bool", "empty"):
                raise UnsupportedError(
                    f"column {each.column!r} is {kind}, which has no {each.name}. If it should hold numbers, "
                    f"its owner can declare that with types={{{each.column!r}: 'real'}}"
                )
        ranked = dict.fromkeys(each.column for each in statistics if each.level is not None)

        def keys(rows: Rows) -> list[Any]:
            columns = [rows.columns[name] for name in by]
            keyless = [jnp.any(jnp.stack([each.missing for each in columns]), 0)] if by else []
            return [*keyless, *(key for each in columns for key in each.order())]

        def by_value(name: str) -> list[Any]:
            return [rows.columns[name].missing, *rows.columns[name].order()]

        # Sorts that differ only within groups have the same runs, and go side by side.
        self._orders = {name: sorted_by(keys(rows) + by_value(name), rows) for name in ranked}
        self.rows = next(iter(self._orders.values()), None) or (sorted_by(keys(rows), rows) if by else rows)
        self.runs, self._keys, self._present = _Runs(None, 1), {}, jnp.ones(1, bool)
        self.count = jnp.ones((), np.int32)  # of all groups
        if by:
            keyless, *_ = grouped_keys = keys(self.rows)
            bound = distinct_keys(rows, by)
            self.runs = runs = _Runs(run_ends(grouped_keys), int(min(bound, most or bound, rows.count)))
            labels = [self.rows.columns[name] for name in by], runs.ends & ~keyless
            own, self._present = first_rows(partitioned(runs.ends, labels), runs.count)
            self._keys, self.count = dict(zip(by, own)), labels[1].sum(dtype=np.int32)
        self._sizes = self.runs.total(jnp.ones(rows.count, bool))
        self.summary = functools.cache(self._summary)

    def of(self, statistic: Statistic) -> Column:
        if statistic.name == "size":
            return Column.of(self.runs.total(self.rows.present), ~self._present)
        return self.summary(statistic.column).of(statistic)

    def with_keys(self, columns: Mapping[str, Column]) -> Rows:
        return self.rows.having({**self._keys, **columns}, self._present)

    def _summary(self, name: str) -> "_Summary":
        column = self._orders.get(name, self.rows).columns[name]
        return _Summary(column, self.runs, self._sizes, self.rows.real)


def distinct_keys(rows: Rows, by: Sequence[str]) -> float:
    """The most that their types allow."""
    kinds = [rows.columns[name].kind for name in by]
    return math.prod(
        {"bool": 2, "empty": 1, "category": max(len(x.categories), 1)}.get(x.name, math.inf) for x in kinds
    )


class Moments(NamedTuple):
    """Of each group's deviations from a centre that is near its mean."""

    centre: Any
    drift: Any  # their sum
    squares: Any  # the sum of their squares

    def variance(self, counts: Any) -> Any:
        """By the corrected two-pass formula."""
        counts = counts.astype(self.drift.dtype)
        return jnp.maximum(self.squares - self.drift * (self.drift / counts), 0) / (counts - 1)


class _Summary:
    """The statistics of one column, which leave out its missing cells as pandas does."""

    def __init__(self, column: Column, runs: _Runs, sizes: Any, real: np.dtype) -> None:
        self._column, self._runs, self._sizes = column, runs, sizes
        self._real = np.dtype(column.kind.name) if column.kind.is_real else real
        self._counts = runs.total(~column.missing)

    def of(self, statistic: Statistic) -> Column:
        name, counts, never = statistic.name, self._counts, jnp.zeros(self._runs.count, bool)
        if name in ("count", "sum"):
            return Column.of(counts if name == "count" else self._total, never)
        if name == "mean":
            return Column.of(self._mean, counts == 0)
        if statistic.level is None:
            variance = self.moments.variance(counts)
            return Column.of(variance if name == "var" else jnp.sqrt(variance), counts <= 1)
        if name in ("min", "max"):
            return self._at(jnp.zeros_like(counts) if name == "min" else counts - 1)
        return self._quantile(statistic.level)

    @functools.cached_property
    def _values(self) -> Any:
        return self._column.numbers()

    @functools.cached_property
    def _total(self) -> Any:
        return self._runs.total(self._values)

    @functools.cached_property
    def real_total(self) -> Any:
        may_wrap = self._column.kind.name == "int64"
        total = self._runs.total(self._values.astype(self._real)) if may_wrap else self._total
        return total.astype(self._real)

    @functools.cached_property
    def _mean(self) -> Any:
        return self.real_total / self._counts.astype(self._real)

    @functools.cached_property
    def moments(self) -> Moments:
        """Integers are centred twice before they lose digits."""
        runs, dtype = self._runs, self._values.dtype

        def centred(values: Any, centre: Any) -> Any:
            return jnp.where(self._column.missing, 0, values - runs.spread(centre))

        centre = self._mean.astype(dtype)
        deviations = centred(self._values, centre)
        if not self._column.kind.is_real:
            rest = (runs.total(deviations).astype(self._real) / self._counts.astype(self._real)).astype(dtype)
            centre, deviations = centre + rest, centred(deviations, rest).astype(self._real)
        return Moments(centre, runs.total(deviations), runs.total(deviations * deviations))

    def _at(self, ranks: Any) -> Column:
        """The value of each run that has so many before it."""
        runs, column = self._runs, self._column
        places = jnp.cumsum(self._sizes, dtype=np.int32) - self._sizes + ranks.astype(np.int32)
        marks = jnp.arange(len(column.missing), dtype=np.int32) == runs.spread(places)
        # In a run with no value, this finds a missing cell or none.
        return Column(column.kind, runs.total(jnp.where(marks[:, None], column.words, 0)), self._counts == 0)

    def _quantile(self, level: Fraction) -> Column:
        """Interpolated linearly."""
        scaled = jnp.maximum(self._counts - 1, 0).astype(np.int64) * level.numerator
        rank = jax.lax.div(scaled, np.int64(level.denominator))
        rest = (scaled - rank * level.denominator).astype(np.int32)
        lower, upper = (self._at(each).numbers().astype(self._real) for each in (rank, rank + (rest > 0)))
        below, above = (x.astype(self._real) / level.denominator for x in (level.denominator - rest, rest))
        return Column.of(jnp.where(lower == upper, lower, lower * below + upper * above), self._counts == 0)
