"""Values as bounded integers. Sums of those are exact, so no rounding adds to what one row can change."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp

from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import MAX_PLACES, Kind
from spu_kernels.tables.numbers import arithmetic
from spu_kernels.tables.numbers.arithmetic import Exact, Number
from spu_kernels.tables.numbers.doubles import Double

_MOST_STEPS = 1 << 30  # so that the sum of all the rows of a table fits in 63 bits, with its noise


class Grid(NamedTuple):
    """The multiples of `step`, from `low` to `high` times."""

    step: Fraction  # a power of 2 for floats, and of 10 for exact numbers
    low: int
    high: int

    @classmethod
    def of(cls, kind: Kind, bounds: tuple[Fraction, Fraction], span: Fraction) -> "Grid":
        """Fine enough for the column and the bounds, as far as `span` then has no more than 2^30 steps."""
        base = Fraction(2 if kind.is_real else 10)
        needed = [arithmetic.places_of(x) for x in bounds]
        places = max(kind.places, *(MAX_PLACES if x is None else x for x in needed))
        step = base ** -(70 if kind.is_real else min(places, MAX_PLACES))
        while step * _MOST_STEPS < max(span, max(map(abs, bounds)) / _MOST_STEPS):
            step *= base
        low = math.ceil(bounds[0] / step)
        return cls(step, low, max(math.floor(bounds[1] / step), low))

    def steps(self, column: Column) -> Any:
        """Each value, rounded down and clipped. A missing one counts as 0 would."""
        x, per_unit = column.number(), 1 / (self.step * 10**column.kind.places)
        if isinstance(x, Double):
            scaled: Number = x.scaled(-self._exponent)
        else:
            scaled = Exact(x.units * per_unit.numerator // per_unit.denominator)
        steps, fits = arithmetic.whole(scaled)
        far = jnp.where(arithmetic.is_below_zero(x), self.low, self.high)
        return jnp.where(fits, jnp.clip(steps, self.low, self.high), far)

    def value(self, steps: Exact, kind: Kind) -> Number:
        """Of so many steps."""
        if kind.is_real:
            return arithmetic.double(steps).scaled(self._exponent)
        return Exact(steps.units * self.step.numerator, round(math.log10(self.step.denominator)))

    @property
    def _exponent(self) -> int:
        return self.step.numerator.bit_length() - self.step.denominator.bit_length()
