"""Floating-point formats, and a float's fields in the clear. Subnormal numbers are flushed to zero."""

from typing import NamedTuple

import numpy as np

# The places of a significand, by ring. With four whole bits, the product of two still fits.
PLACES = {64: 26, 128: 56}
WHOLE_BITS = 4


class Format(NamedTuple):
    """Normal numbers are ±1.f times 2^e, for `places` bits of f and an e from `lowest` to `highest`."""

    places: int
    lowest: int
    highest: int

    @property
    def unbounded(self) -> "Format":
        """With room for a product of millions of numbers."""
        return Format(self.places, -(1 << 28), 1 << 28)

    @property
    def exponent_bits(self) -> int:
        return (self.highest - self.lowest + 2).bit_length()

    @property
    def width(self) -> int:
        return 1 + self.exponent_bits + self.places

    @property
    def exponents(self) -> tuple[int, int]:
        """Of rounded numbers, with those that stand for zero, infinity and NaN."""
        return self.lowest - 1, self.highest + 2

    def working_exponents(self, places: int) -> tuple[int, int]:
        """A sum of significands with so many places may leave the normal range, until it is multiplied."""
        return self.lowest - places - 16, self.highest + 32

    def fields(self, array: np.ndarray) -> list[np.ndarray]:
        """Those of `hal.core.value.Float`, for numbers that are not rounded to this format any further."""
        half, exponent = np.frexp(array)
        nan = np.isnan(array)
        infinite = np.isinf(array) | (exponent - 1 > self.highest) & ~nan
        zero = (array == 0) | (exponent - 1 < self.lowest)
        special = [self.lowest - 1, self.highest + 1, self.highest + 2]
        significand = np.select([zero, infinite, nan], [0, np.copysign(1, array), 1], 2 * half)
        exponent = np.select([zero, infinite, nan], special, exponent - 1).astype(np.int32)
        return [np.asarray(x) for x in (significand, exponent, np.signbit(array) & ~nan, zero, infinite, nan)]

    def pattern(self, array: np.ndarray) -> np.ndarray:
        """The sign, the biased exponent and the fraction, laid out as in IEEE 754."""
        significand, exponent, negative, zero, _, nan = self.fields(array)
        fraction = np.ldexp(np.abs(significand) - ~zero + nan / 2, self.places).astype(np.uint64)
        biased = (exponent - nan - self.lowest + 1).astype(np.uint64)
        sign = negative.astype(np.uint64) << np.uint64(self.width - 1)
        return np.asarray(sign | biased << np.uint64(self.places) | fraction)

    def from_pattern(self, pattern: np.ndarray) -> np.ndarray:
        word = np.asarray(pattern).astype(np.uint64)
        fraction = (word & np.uint64((1 << self.places) - 1)).astype(np.float64)
        biased = (word >> np.uint64(self.places)).astype(np.int64) % (1 << self.exponent_bits)
        exponent, is_special = biased + self.lowest - 1, biased > self.highest - self.lowest + 1
        negative = word >> np.uint64(self.width - 1) & np.uint64(1) > 0
        significand = 1 + np.ldexp(fraction, -self.places)
        return number(significand, exponent, negative, biased == 0, is_special, is_special & (fraction > 0))


def number(significand: np.ndarray, exponent: np.ndarray, *flags: np.ndarray) -> np.ndarray:
    """The float64 that fields stand for."""
    negative, zero, infinite, nan = flags
    with np.errstate(all="ignore"):
        size = np.select([nan, zero, infinite], [np.nan, 0, np.inf], np.ldexp(np.abs(significand), exponent))
    return np.where(negative, -size, size)


FLOAT32 = Format(23, -126, 127)
