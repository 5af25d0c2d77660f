"""A budget of privacy, and the statistics that spend it."""

import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.dp import accounting, statistics
from spu_kernels.dp.arguments import at_least_one, chance, positive, public_number
from spu_kernels.tables.running import run, session_of
from spu_kernels.tables.table import NoisyStatistic, Table

_LARGEST_BOUND, _LEAST_WIDTH = 1e18, 1e-12


class Budget:
    """A limit on what the statistics that it makes may show, all together, about any one person.

    `agg` spends it, and raises `ConfigError` before it sends anything if too little is left.

    Args:
        epsilon: The limit on the privacy loss.
        delta: The chance with which that limit may fail. If it is not 0, many small statistics cost less.
        person: The column that says whose row each is. By default, each input row is one person.
        rows_per_person: With `person`, each person's rows beyond so many are dropped, by default all but the
            first. Without it, this is your promise that one person changes no more rows of the table.
    """

    def __init__(
        self,
        epsilon: float,
        delta: float = 0,
        *,
        person: str | None = None,
        rows_per_person: int | None = None,
    ) -> None:
        self._epsilon, self._delta = _as_written(epsilon), chance("delta", delta)
        self._person, self._is_declared = person, not (person is None and rows_per_person is None)
        self._rows = 1 if rows_per_person is None else at_least_one("rows_per_person", rows_per_person)
        self._charges: list[Fraction] = []
        self._lock = threading.Lock()

    @property
    def spent(self) -> float:
        """The epsilon of all its statistics so far, at its delta."""
        return float(accounting.composed(self._charges, self._delta))

    def __repr__(self) -> str:
        return f"Budget(epsilon={float(self._epsilon):g}, delta={self._delta:g}; {self.spent:g} spent)"

    def count(self, *, epsilon: float) -> NoisyStatistic:
        """Makes a statistic for `agg`: the number of rows, with noise. It may be negative.

        Args:
            epsilon: What it spends each time that it is used, for all groups together.
        """
        return _Charged(self, statistics.Count(_as_written(epsilon)))

    def sum(self, column: str, *, bounds: tuple[float, float], epsilon: float) -> NoisyStatistic:
        """Makes a statistic for `agg`: the sum of a column, with noise.

        Args:
            column: A column of numbers or booleans. Its missing cells are left out.
            bounds: Values are clipped to these. Choose them without looking at the data.
            epsilon: What it spends each time that it is used, for all groups together.
        """
        return _Charged(self, statistics.Sum(_as_written(epsilon), column, _bounds(bounds)))

    def mean(self, column: str, *, bounds: tuple[float, float], epsilon: float) -> NoisyStatistic:
        """Makes a statistic for `agg`: the mean of a column, with noise. That of a tiny group may be missing.

        Args:
            column: A column of numbers or booleans. Its missing cells are left out.
            bounds: Values are clipped to these. Choose them without looking at the data.
            epsilon: What it spends each time that it is used, for all groups together.
        """
        return _Charged(self, statistics.Mean(_as_written(epsilon), column, _bounds(bounds)))

    def _release(self, table: Table, by: Sequence[str], asked: Mapping[str, statistics.Statistic]) -> Table:
        if not session_of(table):
            raise UnsupportedError(
                "a budget is spent outside `mpc.run`, since a traced function may run any number of times. "
                "Return the table, and call `agg` on that"
            )
        if not (table._sources or self._is_declared):
            raise UnsupportedError(
                "one person may affect many rows of this table, as after a join or a run, and the noise must "
                "cover them all. Name the column that says whose row each is: Budget(..., person='id')"
            )
        columns = [x.column for x in asked.values() if isinstance(x, statistics.Bounded)]
        names = list(dict.fromkeys([*by, *columns, *([] if self._person is None else [self._person])]))
        rows = table[names or table.columns[:1]]._rows
        plan = statistics.Plan.of(rows, by, asked, self._person, self._rows)
        self._spend([x.epsilon for x in asked.values()])
        body = functools.partial(statistics.noisy, plan=plan)
        return Table(run("group_by" if by else "agg", body, rows), is_sorted=True)

    def _spend(self, epsilons: Sequence[Fraction]) -> None:
        with self._lock:
            total = accounting.composed([*self._charges, *epsilons], self._delta)
            if total > self._epsilon:
                raise ConfigError(
                    f"{self!r} would be overspent: these statistics would bring it to {float(total):.12g}"
                )
            self._charges += epsilons


@dataclass(frozen=True)
class _Charged(NoisyStatistic):
    budget: Budget
    statistic: statistics.Statistic

    def release(self, table: Table, by: Sequence[str], given: Mapping[str, Any]) -> Table:
        for label, each in given.items():
            if not (isinstance(each, _Charged) and each.budget is self.budget):
                raise UnsupportedError(
                    f"{label!r} would escape the budget: the statistics of one `agg` must all come from it"
                )
        return self.budget._release(table, by, {label: each.statistic for label, each in given.items()})


def _as_written(epsilon: Any) -> Fraction:
    """So that ten tenths are one."""
    return Fraction(repr(positive("epsilon", epsilon)))


def _bounds(given: Any) -> tuple[Fraction, Fraction]:
    low, high = map(
        public_number, given if isinstance(given, tuple | list) and len(given) == 2 else [None] * 2
    )
    if not (low >= -_LARGEST_BOUND and high <= _LARGEST_BOUND and high - low >= _LEAST_WIDTH):
        raise UnsupportedError(
            f"`bounds` takes two public numbers (low, high), within ±{_LARGEST_BOUND:g} and at least "
            f"{_LEAST_WIDTH:g} apart, not {given!r}"
        )
    return Fraction(repr(low)), Fraction(repr(high))
