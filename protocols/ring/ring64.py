"""Z modulo 2^64, on uint64 arrays. NumPy's ufuncs wrap silently, where its scalar operators would warn."""

import functools

import numpy as np

from protocols.ring.base import without_scratch
from protocols.ring.compiler import elementwise
from protocols.ring.integer import IntegerRing, round_scaled
from protocols.ring.scalars import high, multiply, widen
from protocols.ring.threads import spread

_LARGE = 1 << 16


@functools.cache
def _distance(n: int) -> np.ndarray:
    """NumPy takes an array sooner than a scalar."""
    return np.array(n, np.uint64)


@elementwise("uint64(uint64, uint64)")
def _multiply_high(x: np.uint64, y: np.uint64) -> np.uint64:
    return high(multiply(widen(x), y))


@elementwise("uint64(uint64, uint64, uint64)")
def _add_product(total: np.uint64, x: np.uint64, y: np.uint64) -> np.uint64:
    return total + x * y


@elementwise("uint64(uint64, int64)")
def _encode(float_bits: np.uint64, fraction_bits: int) -> np.uint64:
    mantissa, exponent = round_scaled(float_bits, fraction_bits)
    magnitude = mantissa << np.uint64(exponent) if exponent < 64 else np.uint64(0)
    return np.uint64(0) - magnitude if np.int64(float_bits) < 0 else magnitude


class _Ring64(IntegerRing):
    bits = 64
    dtype = _loop_dtype = np.dtype(np.uint64)

    @without_scratch
    def add(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # Such as the zeros of a party with no share of a mask.
        if x.size > _LARGE and y.size > _LARGE and not any(x.strides + y.strides):
            return np.broadcast_to(np.add(x.flat[0], y.flat[0]), np.broadcast_shapes(x.shape, y.shape))
        return spread(np.add, x, y)

    def subtract(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return spread(np.subtract, x, y)

    def negate(self, x: np.ndarray) -> np.ndarray:
        return spread(np.negative, x)

    def multiply(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return spread(np.multiply, x, y)

    def sum_of_products(self, *factors: np.ndarray) -> np.ndarray:
        total = self.multiply(factors[0], factors[1])
        for index in range(2, len(factors), 2):
            x, y = factors[index], factors[index + 1]
            total = spread(
                _add_product, total, x, y, out=total if x.shape == y.shape == total.shape else None
            )
        return total

    def sum(self, x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        return np.asarray(np.add.reduce(x, axis=axes))

    def from_integers(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x).astype(np.uint64, copy=False)

    def low_word(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x)

    def shift_left(self, x: np.ndarray, n: int) -> np.ndarray:
        return spread(np.left_shift, x, _distance(n))

    def shift_right(self, x: np.ndarray, n: int) -> np.ndarray:
        return spread(np.right_shift, x, _distance(n))

    def low_bits(self, x: np.ndarray, n: int) -> np.ndarray:
        return spread(np.bitwise_and, x, self._mask(n))

    def bit(self, x: np.ndarray, n: int) -> np.ndarray:
        return np.asarray(np.bitwise_and(x, self.constant(1 << n))).astype(np.bool_)

    def less(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.asarray(np.less(x, y))

    def multiply_high(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return spread(_multiply_high, x, y)

    def _add_into(self, total: np.ndarray, x: np.ndarray) -> None:
        spread(np.add, total, x, out=total)

    def _encode(self, float_bits: np.ndarray, fraction_bits: int) -> np.ndarray:
        return spread(_encode, float_bits, np.int64(fraction_bits))

    def _signed_float(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x).view(np.int64).astype(np.float64)


RING64: IntegerRing = _Ring64()
