"""Loops on residues below 2^50, which a float64 holds whole, so that LLVM can run them on any vector unit.

A product is exact as the sum of two floats, which a fused multiply-add finds, and a rounded quotient takes it
back below the prime (van der Hoeven, Lecerf and Quintin, TOMS 2016). Every layer of a transform has the same
geometry, which is Pease's (1968), so even the last has long runs.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from protocols.ring.compiler import inlined, kernel, subroutine
from protocols.ring.scalars import prefer_wide_vectors

BITS = 50
RUN = 256  # the fewest factors of a layer that are stored, repeats included
MOST_TERMS = 1 << 9  # of a dot product, whose first quotient must fit a word
_HALF, _TILE = BITS // 2, 1024


@intrinsic
def _fused(_: Any, x: Any, y: Any, z: Any) -> Any:
    """xy + z, rounded once."""
    return types.float64(x, y, z), lambda context, builder, signature, arguments: builder.fma(*arguments)


@inlined
def _reduced(x: float, p: float, inverse: float) -> float:
    """To within about p / 2 of zero."""
    return _fused(-np.rint(x * inverse), p, x)


@inlined
def _times(x: float, w: float, p: float, inverse: float) -> float:
    """Within p of zero, for |x| < 2p and |w| < p / 2."""
    high = x * w
    return _reduced(high, p, inverse) + _fused(x, w, -high)


@inlined
def _residue(x: float, p: float, inverse: float) -> np.int64:
    signed = np.int64(_reduced(x, p, inverse))
    return signed + (signed >> 63 & np.int64(p))


@inlined
def _factors(roots: np.ndarray, blocks: int) -> np.ndarray:
    """A layer's, which repeat after `blocks`."""
    level = 0
    while 1 << level < blocks:
        level += 1
    return roots[level, : max(blocks, RUN)]


@subroutine
def _spread(pairs: np.ndarray, values: np.ndarray, factors: np.ndarray, p: float) -> None:
    """One layer, from the two halves to neighbours."""
    prefer_wide_vectors()
    inverse, half = 1 / p, len(values) // 2
    for start in range(0, half, len(factors)):
        lower, upper, own = values[start:], values[half + start :], pairs[2 * start :]
        for i in range(len(factors)):
            a, b = _reduced(lower[i], p, inverse), _times(upper[i], factors[i], p, inverse)
            own[2 * i], own[2 * i + 1] = a + b, a - b


@subroutine
def _gather(values: np.ndarray, pairs: np.ndarray, factors: np.ndarray, p: float) -> None:
    """One layer back, but for a factor of 2."""
    prefer_wide_vectors()
    inverse, half = 1 / p, len(values) // 2
    for start in range(0, half, len(factors)):
        lower, upper, own = values[start:], values[half + start :], pairs[2 * start :]
        for i in range(len(factors)):
            a, b = own[2 * i], own[2 * i + 1]
            lower[i], upper[i] = _reduced(a + b, p, inverse), _times(a - b, factors[i], p, inverse)


@kernel
def transform(out: np.ndarray, x: np.ndarray, roots: np.ndarray, primes: np.ndarray) -> None:
    prefer_wide_vectors()
    degree, given = out.shape[2], x.shape[2]
    values, spare = np.empty(degree), np.empty(degree)
    for index in range(len(primes)):
        p = float(primes[index])
        inverse = 1 / p
        for row in range(len(out)):
            blocks, source, result = degree // given, x[row, index], out[row, index]
            if blocks == 1:
                for i in range(degree):
                    values[i] = np.int64(source[i])
            else:  # the layers that meet only zeros are copies
                for i in range(given):
                    values[i * blocks : (i + 1) * blocks] = np.int64(source[i])
            while blocks < degree:
                _spread(spare, values, _factors(roots[index], blocks), p)
                values, spare, blocks = spare, values, 2 * blocks
            for i in range(degree):
                result[i] = _residue(values[i], p, inverse)


@kernel
def interpolate(out: np.ndarray, x: np.ndarray, roots: np.ndarray, primes: np.ndarray) -> None:
    prefer_wide_vectors()
    degree = out.shape[2]
    values, spare = np.empty(degree), np.empty(degree)
    for index in range(len(primes)):
        p = float(primes[index])
        inverse, shrink = 1 / p, (1 - p) / degree
        for row in range(len(out)):
            blocks, source, result = degree // 2, x[row, index], out[row, index]
            for i in range(degree):
                values[i] = np.int64(source[i])
            while blocks:
                _gather(spare, values, _factors(roots[index], blocks), p)
                values, spare, blocks = spare, values, blocks // 2
            for i in range(degree):
                result[i] = _residue(_times(values[i], shrink, p, inverse), p, inverse)


@inlined
def _less_multiple(high: int, middle: int, low: int, quotient: np.int64, p: np.int64) -> np.int64:
    """The terms wrap, which LLVM allows of unsigned words alone."""
    total = (np.uint64(high) << np.uint64(BITS)) + (np.uint64(middle) << np.uint64(_HALF)) + np.uint64(low)
    return np.int64(total - np.uint64(quotient) * np.uint64(p))


@kernel
def dot(out: np.ndarray, x: np.ndarray, y: np.ndarray, primes: np.ndarray) -> None:
    """Sums the products of halves, which take no reduction until the end."""
    prefer_wide_vectors()
    lows, middles, highs = np.empty(_TILE, np.int64), np.empty(_TILE, np.int64), np.empty(_TILE, np.int64)
    mask = (1 << _HALF) - 1
    for index in range(len(primes)):
        p = np.int64(primes[index])
        inverse = 1 / p
        for start in range(0, out.shape[2], _TILE):
            for part in range(len(out)):
                result = out[part, index, start : start + _TILE]
                lows[:], middles[:], highs[:] = 0, 0, 0
                for k in range(len(x)):
                    left, right = x[k, part, index, start:], y[k, index, start:]
                    for i in range(len(result)):
                        a, b = np.int64(left[i]), np.int64(right[i])
                        a0, a1, b0, b1 = a & mask, a >> _HALF & mask, b & mask, b >> _HALF & mask
                        lows[i] += a0 * b0
                        middles[i] += a0 * b1 + a1 * b0
                        highs[i] += a1 * b1
                for i in range(len(result)):
                    rough = (highs[i] * 2.0**_HALF + middles[i]) * 2.0**_HALF
                    rest = _less_multiple(highs[i], middles[i], lows[i], np.int64(rough * inverse), p)
                    rest -= np.int64(np.rint(rest * inverse)) * p
                    result[i] = rest + (rest >> 63 & p)


@kernel
def pack(out: np.ndarray, x: np.ndarray) -> None:
    out[:] = 0
    for i in range(len(x)):
        word, shift = divmod(BITS * i, 64)
        out[word] |= x[i] << np.uint64(shift)
        if shift > 64 - BITS:
            out[word + 1] = x[i] >> np.uint64(64 - shift)


@kernel
def unpack(out: np.ndarray, words: np.ndarray) -> None:
    for i in range(len(out)):
        word, shift = divmod(BITS * i, 64)
        above = words[min(word + 1, len(words) - 1)] << np.uint64(1) << np.uint64(63 - shift)
        out[i] = (words[word] >> np.uint64(shift) | above) & np.uint64((1 << BITS) - 1)
