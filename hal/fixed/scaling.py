"""Room to work in, for algorithms whose intermediate results need more precision than their answers.

Dividing by a secret power of two brings any data near 1, and there most of a word can be fraction bits.
"""

from collections.abc import Sequence

import numpy as np

from hal import ops
from hal.core import REAL, Context, Value, secret, to_secret
from hal.integers.binary import bit_length_marks, weighted_sum

_WIDE = np.dtype(np.int64)
_FINE_BITS = {64: 28, 128: 40}  # products may still reach 64


def fine_bits(context: Context) -> int:
    return max(_FINE_BITS[context.ring.bits], context.fraction_bits)


def finer(context: Context) -> Context:
    return context.with_fraction_bits(fine_bits(context))


def _trailing(x: Value, ndim: int) -> Value:
    return ops.reshape(x, (*x.shape, *[1] * (ndim - x.ndim)))


class Scale:
    """The least power of two above each of some magnitudes, times 2^`extra`.

    It applies to arrays whose leading axes are those of the magnitudes.
    """

    def __init__(self, largest: Value, extra: int) -> None:
        self._largest, self._extra = to_secret(largest), extra
        self._width = min(max(self._largest.bounds[1].bit_length(), 1), largest.context.ring.bits - 2)
        self._marks = bit_length_marks(ops.bits(ops.encoded(self._largest, _WIDE), width=self._width))

    def _times_power(self, x: Value, exponents: Sequence[int | None], scale: int) -> Value:
        """The encoding of x times 2^exponents[n], or zero, where n is the bit length of the magnitude."""
        power = weighted_sum(self._marks, [0 if each is None else 1 << each for each in exponents], _WIDE)
        return secret(x.context, (ops.encoded(x, _WIDE) * _trailing(power, x.ndim)).data, REAL, scale)

    def divide(self, x: Value) -> Value:
        """x, from which the magnitudes were taken, with `fine_bits` fraction bits."""

        @ops.elementwise(lambda x, largest: np.ldexp(x, -np.frexp(largest)[1] - self._extra))
        def operation(x: Value, largest: Value) -> Value:
            exponents = range(self._width, -1, -1)
            top = self._times_power(to_secret(x, largest.scale), exponents, self._width + self._extra)
            return ops.rescale(top, scale=fine_bits(x.context))

        return operation(x, _trailing(self._largest, x.ndim))

    def multiply(self, x: Value) -> Value:
        """The reverse, for x below 64."""

        @ops.elementwise(lambda x, largest: np.ldexp(x, np.frexp(largest)[1] + self._extra))
        def operation(x: Value, largest: Value) -> Value:
            fine, scale = fine_bits(x.context), x.context.fraction_bits
            x = to_secret(x, fine)
            shifts = [n - largest.scale + self._extra + scale - fine for n in range(self._width + 1)]
            up = self._times_power(x, [shift if shift >= 0 else None for shift in shifts], scale)
            down = [shift + fine if -fine <= shift < 0 else None for shift in shifts]
            return up + ops.rescale(self._times_power(x, down, scale + fine), scale=scale)

        return operation(x, _trailing(self._largest, x.ndim))
