"""Counts, sums and means by the Laplace mechanism, for each combination of the keys' categories.

Each statistic gives every row some integer terms. Their totals get noise in proportion to how much one
person's rows can change them, and the result is computed from the noisy totals alone.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from protocols.noise import MAX_SCALE, Noise
from spu_kernels.dp.grid import Grid
from spu_kernels.hlo import draws
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.kinds import NUMBERS, WORD, Kind
from spu_kernels.tables.numbers import arithmetic
from spu_kernels.tables.numbers.arithmetic import Exact, Number
from spu_kernels.tables.numbers.wide import Wide
from spu_kernels.tables.primitives import sorted_by
from spu_kernels.tables.rows import complete, kept

MAX_GROUPS = 1 << 20


@dataclass(frozen=True)
class Statistic(ABC):
    epsilon: Fraction

    @abstractmethod
    def terms(self, rows: Rows) -> list[Any]:
        """They are zero in an absent row."""

    @abstractmethod
    def sensitivity(self, rows: Rows, is_grouped: bool) -> int:
        """The most that replacing one row changes all totals together. It may move to another group."""

    @abstractmethod
    def result(self, rows: Rows, *totals: Any) -> Number: ...


class Count(Statistic):
    def terms(self, rows: Rows) -> list[Any]:
        return [rows.present.astype(np.int64)]

    def sensitivity(self, rows: Rows, is_grouped: bool) -> int:
        return 2 if is_grouped else 1

    def result(self, rows: Rows, *totals: Any) -> Number:
        return arithmetic.of_array(*totals)


@dataclass(frozen=True)
class Bounded(Statistic):
    column: str
    bounds: tuple[Fraction, Fraction]

    def _grid(self, rows: Rows) -> Grid:
        kind = rows.columns[self.column].kind
        if kind.name not in (*NUMBERS, "bool", "empty"):
            raise UnsupportedError(f"column {self.column!r} is {kind}, and a sum or a mean needs numbers")
        return Grid.of(kind, self.bounds, self._span)

    @property
    @abstractmethod
    def _span(self) -> Fraction:
        """The size of its largest term."""


class Sum(Bounded):
    @property
    def _span(self) -> Fraction:
        return max(map(abs, self.bounds))

    def terms(self, rows: Rows) -> list[Any]:
        column = rows.columns[self.column]
        return [jnp.where(column.missing, 0, self._grid(rows).steps(column))]

    def sensitivity(self, rows: Rows, is_grouped: bool) -> int:
        _, low, high = self._grid(rows)
        return 2 * max(abs(low), abs(high)) if is_grouped else max(high, 0) - min(low, 0)

    def result(self, rows: Rows, *totals: Any) -> Number:
        return self._grid(rows).value(Exact(Wide.of(*totals)), rows.columns[self.column].kind)


class Mean(Bounded):
    """From the values' total distances to each bound, which also add up to their count times the width.

    See Kulesza, Suresh and Wang, "Mean Estimation in the Add-Remove Model of Differential Privacy" (2023).
    """

    @property
    def _span(self) -> Fraction:
        return self.bounds[1] - self.bounds[0]

    def terms(self, rows: Rows) -> list[Any]:
        column, grid = rows.columns[self.column], self._grid(rows)
        steps = grid.steps(column)
        return [jnp.where(column.missing, 0, x) for x in (steps - grid.low, grid.high - steps)]

    def sensitivity(self, rows: Rows, is_grouped: bool) -> int:
        _, low, high = self._grid(rows)
        return 2 * (high - low)

    def result(self, rows: Rows, *totals: Any) -> Number:
        step, low, high = self._grid(rows)
        above, below = (Wide.of(jnp.maximum(x, 0)) for x in totals)
        weighted = (above * high + below * low) * step.numerator
        return arithmetic.quotient(Exact(weighted), Exact((above + below) * step.denominator))


class Plan(NamedTuple):
    """All that is public about a release. Making one checks it, so that a mistake spends nothing."""

    keys: Mapping[str, Sequence[int]]  # the words that stand for each key's values
    statistics: Mapping[str, tuple[Statistic, Noise]]
    person: str | None
    rows_per_person: int

    @classmethod
    def of(
        cls, rows: Rows, by: Sequence[str], asked: Mapping[str, Statistic], person: str | None, most: int
    ) -> "Plan":
        keys = {name: _words(name, rows.columns[name].kind) for name in by}
        if not 0 < (groups := math.prod(map(len, keys.values()))) <= MAX_GROUPS:
            raise UnsupportedError(
                f"these keys make {groups:,} groups, and a budget takes 1 to {MAX_GROUPS:,}"
            )
        statistics = {}
        for label, each in asked.items():
            scale = most * max(each.sensitivity(rows, bool(by)), 1) / each.epsilon
            if scale > MAX_SCALE:
                raise UnsupportedError(f"the noise of {label!r} would overflow: give it a larger `epsilon`")
            is_exact = float(scale) >= scale
            statistics[label] = (
                each,
                Noise("laplace", float(scale) if is_exact else math.nextafter(scale, math.inf)),
            )
        return cls(keys, statistics, person, most)


def _words(name: str, kind: Kind) -> range:
    if kind.name not in ("bool", "category"):
        raise UnsupportedError(
            f"column {name!r} is {kind}, and a group that only one person is in would give that person away. "
            f"Declare the groups, as in types={{{name!r}: ['north', 'south']}}, or label them with `sk.where`"
        )
    return range(2) if kind.name == "bool" else range(1, len(kind.categories) + 1)


def noisy(rows: Rows, plan: Plan) -> Rows:
    """A row for every group, even an empty one, in the order of the keys."""
    if needed := [*plan.keys, *([] if plan.person is None else [plan.person])]:
        rows = complete(rows, needed)
    if plan.person is not None:
        rows = _first_of_each(rows, plan.person, plan.rows_per_person)
    words = [x.ravel() for x in np.meshgrid(*plan.keys.values(), indexing="ij")]
    count = len(words[0]) if words else 1
    none = jnp.zeros(count, bool)
    columns = {
        name: Column(rows.columns[name].kind, jnp.asarray(own[:, None], WORD), none)
        for name, own in zip(plan.keys, words)
    }
    terms = [each.terms(rows) for each, _ in plan.statistics.values()]
    totals = iter(_totals(rows, plan, count, jnp.stack([x for own in terms for x in own], 1)).T)
    for (label, (each, law)), own in zip(plan.statistics.items(), terms):
        noised = [next(totals) + draws.noise(law, [count], np.int64) for _ in own]
        columns[label] = Column.of(each.result(rows, *noised), none)
    return rows.having(columns, ~none)


def _first_of_each(rows: Rows, person: str, most: int) -> Rows:
    """The sort is stable, so which rows a person keeps does not depend on anyone else's."""

    def keys(rows: Rows) -> list[Any]:
        return [rows.columns[person].missing, *rows.columns[person].tag()]

    if most >= rows.count:
        return rows
    rows = sorted_by(keys(rows), rows)
    is_early = jnp.stack([key[most:] != key[:-most] for key in keys(rows)]).any(0)
    return kept(rows, jnp.concatenate([jnp.ones(most, bool), is_early]))


def _totals(rows: Rows, plan: Plan, count: int, terms: Any) -> Any:
    """For each group. An absent row's place does not matter, since its terms are zero."""
    if not plan.keys:
        return terms.sum(0, keepdims=True)
    places: Any = 0
    for name, own in plan.keys.items():
        places = places * len(own) + rows.columns[name].words[:, 0].astype(np.int32) - own[0]
    return jnp.zeros((count, terms.shape[1]), np.int64).at[places].add(terms, mode="drop")
