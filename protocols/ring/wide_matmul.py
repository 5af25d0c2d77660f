"""Large matrix products in the 128-bit ring, on vector units that multiply only words and floats.

Write an element as 2^64 high + low, and low as 2^32 top + bottom. A sum of products of lows is then
2^64 (tops times tops) + rest. The low word of `rest` is known exactly. Over 256 terms a float64 sum is
within 2^62 of it, which leaves one possibility for its high word.
"""

from typing import Any

import numpy as np

from protocols.ring.compiler import inlined, strided_kernel, subroutine
from protocols.ring.scalars import add, add_real_product, high, low, prefer_wide_vectors, shift_left, widen

_ROWS, _DEPTH, _COLUMNS = 32, 256, 128  # of a block, whose pieces stay in the cache
_LINE = 8  # words in a line of the cache
_PITCH = _DEPTH + _LINE  # so that the rows of a piece fall into different sets of the cache
_HALF = np.uint64(32)


@subroutine
def _pieces(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for [low, high] and [top, bottom] of so many vectors. Loads that cross lines are far slower."""
    size = 4 * count * _PITCH
    buffer = np.zeros(size + _LINE, np.uint64)
    start = (-np.int64(buffer.ctypes.data) >> 3) % _LINE
    both = buffer[start : start + size].reshape(2, count, 2, _PITCH)
    return both[0], both[1].view(np.float64)


@subroutine
def _cut(pieces: tuple[np.ndarray, np.ndarray], vectors: np.ndarray) -> None:
    prefer_wide_vectors()
    (words, reals), (count, depth) = pieces, vectors.shape
    step = depth if abs(vectors.strides[1]) <= abs(vectors.strides[0]) else _LINE
    for start in range(0, depth, step):
        for i in range(count):
            for k in range(start, min(start + step, depth)):
                words[i, 0, k], words[i, 1, k] = low(vectors[i, k]), high(vectors[i, k])
    for i in range(count):
        lows, tops, bottoms = words[i, 0], reals[i, 0], reals[i, 1]
        for k in range(depth):
            tops[k], bottoms[k] = np.uint32(lows[k] >> _HALF), np.uint32(lows[k])


@inlined
def _element(pieces: tuple[np.ndarray, np.ndarray], i: int, k: int) -> Any:
    (words, reals), at = pieces, np.uint64(i)  # a signed index would be tested
    return words[at, 0, k], words[at, 1, k], reals[at, 0, k], reals[at, 1, k]


@inlined
def _with_product(sums: Any, x: Any, y: Any) -> Any:
    """The sums are the low word, the high word without its carry, and `rest` over 2^32."""
    upper = x[0] * y[1] + x[1] * y[0] + (x[0] >> _HALF) * (y[0] >> _HALF)
    rest = add_real_product(add_real_product(sums[2], x[2], y[3]), x[3], y[2] + y[3] * 2.0**-32)
    return sums[0] + x[0] * y[0], sums[1] + upper, rest


@inlined
def _total(sums: Any) -> Any:
    carry = np.uint64(np.int64(sums[2] * 2.0**-32 - np.float64(sums[0]) * 2.0**-64 + 0.5))
    return add(widen(sums[0]), shift_left(widen(sums[1] + carry), 64))


@subroutine
def _tile(out: np.ndarray, left: Any, right: Any, i: int, j: int, depth: int) -> None:
    """Two rows by two columns, whose sums fit in the registers."""
    prefer_wide_vectors()
    a = b = c = d = np.uint64(0), np.uint64(0), 0.0
    for k in range(depth):
        x0, x1 = _element(left, i, k), _element(left, i + 1, k)
        y0, y1 = _element(right, j, k), _element(right, j + 1, k)
        a, b = _with_product(a, x0, y0), _with_product(b, x0, y1)
        c, d = _with_product(c, x1, y0), _with_product(d, x1, y1)
    out[i, j], out[i, j + 1], out[i + 1, j], out[i + 1, j + 1] = _total(a), _total(b), _total(c), _total(d)


@strided_kernel
def blocked(out: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """out += x @ y."""
    batch, rows, columns = out.shape
    left, right, sums = _pieces(_ROWS), _pieces(_COLUMNS), np.empty((_ROWS, _COLUMNS), out.dtype)
    for b in range(batch):
        for k in range(0, x.shape[2], _DEPTH):
            depth = min(_DEPTH, x.shape[2] - k)
            for j in range(0, columns, _COLUMNS):
                _cut(right, y[b, k : k + depth, j : j + _COLUMNS].T)
                for i in range(0, rows, _ROWS):
                    _cut(left, x[b, i : i + _ROWS, k : k + depth])
                    block = out[b, i : i + _ROWS, j : j + _COLUMNS]
                    for column in range(0, block.shape[1], 2):
                        for row in range(0, block.shape[0], 2):
                            _tile(sums, left, right, row, column, depth)
                    for row in range(block.shape[0]):
                        for column in range(block.shape[1]):
                            block[row, column] = add(block[row, column], sums[row, column])
