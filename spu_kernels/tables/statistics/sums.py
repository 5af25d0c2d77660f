"""Sums of a column's values and of their squares, from which its total, mean and variance follow.

Those of parts add up to those of the whole, so they also serve for a table in partitions.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from spu_kernels.tables.columns import Column
from spu_kernels.tables.numbers import arithmetic, doubles
from spu_kernels.tables.numbers.arithmetic import Exact, Number
from spu_kernels.tables.numbers.doubles import REACH, Double
from spu_kernels.tables.numbers.wide import Wide
from spu_kernels.tables.primitives import run_totals, spread

ROW_BITS = 32  # that a sum has beyond its terms: room for all the partitions of a table
_LEVELS, _LOWEST = 1 << 11, -1075  # a float64's exponent, counted from that of zero, is its level


class Runs(NamedTuple):
    """The first `length` runs. With no `ends`, all rows are one."""

    ends: Any
    length: int

    def total(self, x: Any) -> Any:
        x = x.astype(np.int32) if x.dtype == np.bool_ else x
        return (
            x.sum(0, x.dtype, keepdims=True) if self.ends is None else run_totals(self.ends, x, self.length)
        )

    def wide_total(self, x: Wide, growth: int) -> Wide:
        """The caller knows that it has at most `growth` more bits."""
        return x.mapped(self.total, x.shape[0].bit_length()).within(x.bits + growth)

    def spread(self, x: Any) -> Any:
        return x if self.ends is None else spread(self.ends, x)

    def highest(self, levels: Any) -> Any:
        if self.ends is None:
            return levels.max(0, keepdims=True)
        floors = (jnp.cumsum(self.ends, dtype=np.int32) - self.ends).astype(np.int64) * _LEVELS
        return self.total(
            jnp.where(self.ends, lax.cummax(floors + levels) - floors, 0).astype(np.int16)
        ).astype(np.int64)


def aligned(x: Double, runs: Runs) -> tuple[Wide, Any]:
    """Finite numbers as integers in one unit for each run, and the level that decides it.

    They are exact, but for those less than 2^-62 of the run's largest, which become 0.
    """
    own = x.parts
    counts = own.is_finite & ~own.is_zero
    levels = jnp.where(counts, own.exponent - _LOWEST, 0).astype(np.int16).astype(np.int64)
    top = runs.highest(levels)
    return Wide.of(jnp.where(counts, own.mantissa, 0), doubles.MANTISSA_BITS) * _kept(
        runs.spread(top) - levels
    ), top


def lowered(x: Wide, distance: Any) -> Wide:
    """In a unit that is higher by that many levels."""
    return (x * _kept(distance) * (1 << 64 - REACH)).without_words(2).within(x.bits)


def _kept(distance: Any) -> Wide:
    return doubles.power_of_two(jnp.maximum(REACH - distance, -1))


def _column(values: Any) -> Column:
    return Column.of(values, jnp.zeros(values.shape, bool))


class ExactSums(NamedTuple):
    """Of booleans, integers or decimals."""

    total: Exact
    squares: Exact

    @classmethod
    def of(cls, column: Column, runs: Runs, _: Any) -> "ExactSums":
        x, places = column.units(), column.kind.places
        return cls(
            Exact(runs.wide_total(x, ROW_BITS), places), Exact(runs.wide_total(x * x, ROW_BITS), 2 * places)
        )

    @classmethod
    def load(cls, field: Callable[[str], Column]) -> "ExactSums":
        return cls(*(Exact(x.units(), x.kind.places) for x in map(field, cls._fields)))

    def stored(self) -> dict[str, Column]:
        return dict(zip(self._fields, map(_column, self)))

    def merged(self, runs: Runs, _: Any) -> "ExactSums":
        return ExactSums(*(Exact(runs.wide_total(x.units, 0), x.places) for x in self))

    def sum(self) -> Number:
        return arithmetic.bounded(self.total)

    def mean(self, counts: Any) -> Double:
        return arithmetic.quotient(self.total, Exact(Wide.of(counts, ROW_BITS + 1)))

    def variance(self, counts: Any) -> Double:
        """Nothing cancels, since nothing has been rounded."""
        n, places = Wide.of(counts, ROW_BITS + 1), 2 * self.total.places
        spread = self.squares.at(places) * n - self.total.units * self.total.units
        return arithmetic.quotient(Exact(spread, places), Exact(n * n - n))


class DoubleSums(NamedTuple):
    """Of float64: the exact sums of the `aligned` numbers."""

    units: Wide
    unit_squares: Wide
    level: Any
    highs: Any  # how many are infinite and positive
    lows: Any

    @classmethod
    def of(cls, column: Column, runs: Runs, _: Any) -> "DoubleSums":
        values = arithmetic.double(column.number())
        (x, level), own = aligned(values, runs), values.parts
        infinite = (runs.total(own.is_infinite & sign) for sign in (~own.is_negative, own.is_negative))
        return cls(runs.wide_total(x, ROW_BITS), runs.wide_total(x * x, ROW_BITS), level, *infinite)

    @classmethod
    def load(cls, field: Callable[[str], Column]) -> "DoubleSums":
        units, squares, *others = (field(name).units() for name in cls._fields)
        return cls(units, squares, *(x.int64 for x in others))

    def stored(self) -> dict[str, Column]:
        return dict(zip(self._fields, map(_column, [*map(Exact, self[:2]), *self[2:]])))

    def merged(self, runs: Runs, _: Any) -> "DoubleSums":
        level = runs.highest(self.level)
        distance = runs.spread(level) - self.level
        moved = lowered(self.units, distance), lowered(lowered(self.unit_squares, distance), distance)
        return DoubleSums(
            runs.wide_total(moved[0], 0), runs.wide_total(moved[1], 0), level, *map(runs.total, self[3:])
        )

    def sum(self) -> Double:
        return self._restored(arithmetic.double(self._exact.total), 1)

    def mean(self, counts: Any) -> Double:
        return self._restored(self._exact.mean(counts), 1)

    def variance(self, counts: Any) -> Double:
        return self._restored(self._exact.variance(counts), 2)

    @property
    def _exact(self) -> ExactSums:
        return ExactSums(Exact(self.units), Exact(self.unit_squares))

    def _restored(self, x: Double, power: int) -> Double:
        own, has_high, has_low = (
            x.scaled(power * (self.level + _LOWEST - REACH)).parts,
            self.highs > 0,
            self.lows > 0,
        )
        is_infinite = has_high | has_low
        is_nan = own.is_nan | (has_high & has_low if power == 1 else is_infinite)
        return doubles.with_flags(own, jnp.where(is_infinite, has_low, own.is_negative), is_infinite, is_nan)


class SingleSums(NamedTuple):
    """Of float32, in secret floats.

    Parts merge as in Chan, Golub and LeVeque, "Algorithms for Computing the Sample Variance" (1983).
    """

    mass: Any
    centre: Any  # near the mean
    drift: Any  # the sum of the deviations from it
    scatter: Any  # the sum of their squares

    @classmethod
    def of(cls, column: Column, runs: Runs, counts: Any) -> "SingleSums":
        values = column.floats(np.float32)
        mass = runs.total(values)
        centre = mass / counts.astype(np.float32)
        deviations = jnp.where(column.missing, 0, values - runs.spread(centre))
        return cls(mass, centre, runs.total(deviations), runs.total(deviations * deviations))

    @classmethod
    def load(cls, field: Callable[[str], Column]) -> "SingleSums":
        """A column takes NaN for missing, but a NaN in one part must reach the whole."""
        has_values = field("count").units().int64 > 0
        return cls(
            *(
                jnp.where(x.missing & has_values, np.nan, x.floats(np.float32))
                for x in map(field, cls._fields)
            )
        )

    def stored(self) -> dict[str, Column]:
        return dict(zip(self._fields, map(_column, self)))

    def merged(self, runs: Runs, counts: Any) -> "SingleSums":
        """`counts` are those of the parts, whose deviations move to one centre."""
        weights = counts.astype(np.float32)
        centre = runs.total(weights * self.centre) / runs.total(counts).astype(np.float32)
        shifts = jnp.where(counts > 0, self.centre - runs.spread(centre), 0)
        moved = self.drift + weights * shifts
        scatter = self.scatter + shifts * (self.drift + moved)
        return SingleSums(runs.total(self.mass), centre, runs.total(moved), runs.total(scatter))

    def sum(self) -> Any:
        return self.mass

    def mean(self, counts: Any) -> Any:
        return self.mass / counts.astype(np.float32)

    def variance(self, counts: Any) -> Any:
        """By the corrected two-pass formula."""
        counts = counts.astype(np.float32)
        return jnp.maximum(self.scatter - self.drift * (self.drift / counts), 0) / (counts - 1)


Sums = ExactSums | DoubleSums | SingleSums
STATISTICS = ("sum", "mean", "var", "std")
FOR_VARIANCES = ("squares", "unit_squares", "centre", "drift", "scatter")
_BY_KIND: Mapping[str, type[Sums]] = {"float32": SingleSums, "float64": DoubleSums}


def sums_of(column: Column, runs: Runs, counts: Any) -> Sums:
    return _BY_KIND.get(column.kind.name, ExactSums).of(column, runs, counts)


def statistic(name: str, sums: Sums, counts: Any) -> Column:
    """`counts` are those of the values."""
    if name == "sum":
        return Column.of(sums.sum(), jnp.zeros(counts.shape, bool))
    if name == "mean":
        return Column.of(sums.mean(counts), counts == 0)
    variance = sums.variance(counts)
    if name == "std":
        variance = variance.sqrt() if isinstance(variance, Double) else jnp.sqrt(variance)
    return Column.of(variance, counts <= 1)
