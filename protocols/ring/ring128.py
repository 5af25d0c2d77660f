"""Z modulo 2^128, on arrays of opaque 16-byte elements: two little-endian limbs each."""

import numpy as np

from protocols.ring.base import without_scratch
from protocols.ring.compiler import elementwise
from protocols.ring.integer import IntegerRing, round_scaled
from protocols.ring.scalars import (
    add,
    bitwise_and,
    high,
    low,
    multiply,
    shift_left,
    shift_right,
    subtract,
    widen,
)

_Wide = np.complex128  # only a carrier for the bits: see scalars.py
_binary = elementwise("complex128(complex128, complex128)")
_shift = elementwise("complex128(complex128, int64)")


@_binary
def _add(x: _Wide, y: _Wide) -> _Wide:
    return add(x, y)


@_binary
def _subtract(x: _Wide, y: _Wide) -> _Wide:
    return subtract(x, y)


@_binary
def _multiply(x: _Wide, y: _Wide) -> _Wide:
    return multiply(x, y)


@_binary
def _bitwise_and(x: _Wide, y: _Wide) -> _Wide:
    return bitwise_and(x, y)


@_binary
def _multiply_high(x: _Wide, y: _Wide) -> _Wide:
    # Long multiplication in base 2^64. A product of limbs plus two more limbs cannot overflow.
    bottom = multiply(widen(low(x)), low(y))
    first = add(multiply(widen(high(x)), low(y)), high(bottom))
    second = add(multiply(widen(low(x)), high(y)), low(first))
    return add(add(multiply(widen(high(x)), high(y)), high(first)), high(second))


@elementwise("complex128(complex128, complex128, complex128)")
def _add_product(total: _Wide, x: _Wide, y: _Wide) -> _Wide:
    return add(total, multiply(x, y))


@_shift
def _shift_left(x: _Wide, n: int) -> _Wide:
    return shift_left(x, n) if n < 128 else widen(0)


@_shift
def _shift_right(x: _Wide, n: int) -> _Wide:
    return shift_right(x, n) if n < 128 else widen(0)


@elementwise("boolean(complex128, int64)")
def _bit(x: _Wide, n: int) -> bool:
    return n < 128 and (low(shift_right(x, n)) & np.uint64(1)) != 0


@elementwise("boolean(complex128, complex128)")
def _less(x: _Wide, y: _Wide) -> bool:
    return (high(x) < high(y)) | ((high(x) == high(y)) & (low(x) < low(y)))


@elementwise("complex128(uint64, boolean)")
def _extend(word: np.uint64, signed: bool) -> _Wide:
    negative = (word >> np.uint64(63)) & np.uint64(signed)
    return subtract(widen(word), shift_left(widen(negative), 64))


@elementwise("complex128(uint64, int64)")
def _encode(float_bits: np.uint64, fraction_bits: int) -> _Wide:
    mantissa, exponent = round_scaled(float_bits, fraction_bits)
    magnitude = shift_left(widen(mantissa), exponent) if exponent < 128 else widen(0)
    return subtract(widen(0), magnitude) if np.int64(float_bits) < 0 else magnitude


@elementwise("float64(complex128)")
def _signed_float(x: _Wide) -> float:
    # With both limbs signed, a small negative number has a high limb of zero, and nothing cancels.
    borrowed = low(x) >> np.uint64(63)
    return (np.float64(np.int64(high(x))) + np.float64(borrowed)) * 2.0**64 + np.float64(np.int64(low(x)))


class _Ring128(IntegerRing):
    bits = 128
    dtype = np.dtype("V16")
    _loop_dtype = np.dtype(_Wide)

    @without_scratch
    def add(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _add(self._view(x), self._view(y)).view(self.dtype)

    def subtract(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _subtract(self._view(x), self._view(y)).view(self.dtype)

    def negate(self, x: np.ndarray) -> np.ndarray:
        return _subtract(self._mask(0), self._view(x)).view(self.dtype)

    def multiply(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _multiply(self._view(x), self._view(y)).view(self.dtype)

    def sum_of_products(self, *factors: np.ndarray) -> np.ndarray:
        views = [self._view(factor) for factor in factors]
        total = _multiply(views[0], views[1])
        for x, y in zip(views[2::2], views[3::2], strict=True):
            in_place = x.shape == y.shape == total.shape
            total = _add_product(total, x, y, total if in_place else None)
        return total.view(self.dtype)

    def from_integers(self, x: np.ndarray) -> np.ndarray:
        x = np.asarray(x)
        words = x.view(np.uint64) if x.dtype == np.int64 else x.astype(np.uint64, copy=False)
        return _extend(words, x.dtype.kind == "i").view(self.dtype)

    def low_word(self, x: np.ndarray) -> np.ndarray:
        return self._view(x).real.view(np.uint64)

    def shift_left(self, x: np.ndarray, n: int) -> np.ndarray:
        return _shift_left(self._view(x), n).view(self.dtype)

    def shift_right(self, x: np.ndarray, n: int) -> np.ndarray:
        return _shift_right(self._view(x), n).view(self.dtype)

    def low_bits(self, x: np.ndarray, n: int) -> np.ndarray:
        return _bitwise_and(self._view(x), self._mask(n)).view(self.dtype)

    def bit(self, x: np.ndarray, n: int) -> np.ndarray:
        return _bit(self._view(x), n)

    def less(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _less(self._view(x), self._view(y))

    def multiply_high(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _multiply_high(self._view(x), self._view(y)).view(self.dtype)

    def _add_into(self, total: np.ndarray, x: np.ndarray) -> None:
        view = self._view(total)
        _add(view, self._view(x), view)

    def _encode(self, float_bits: np.ndarray, fraction_bits: int) -> np.ndarray:
        return _encode(float_bits, fraction_bits).view(self.dtype)

    def _signed_float(self, x: np.ndarray) -> np.ndarray:
        return _signed_float(self._view(x))


RING128: IntegerRing = _Ring128()
