"""An oblivious key-value store of random bands (Bienstock, Patel, Seo and Yeo, USENIX Security 2023).

A value is one or more blocks. It is the XOR of those entries of a table that its key's band picks, so
decoding is linear in the table. docs/protocol.md has the chance that no table exists.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from protocols.crypto.symmetric import SEED_SHAPE, Permutations, Stream, hashed
from protocols.ring.compiler import inlined, kernel, subroutine
from protocols.ring.threads import in_parts

BAND_BITS = 256
_KEYS_PER_SPARE = 10
_ZERO, _ONE, _WORD_BITS = np.uint64(0), np.uint64(1), np.uint64(64)


class Bands(NamedTuple):
    """Of some keys, from left to right. Values go in and come out in this order."""

    order: np.ndarray  # the index of each one's key
    places: np.ndarray  # where each starts, from 0 to 1
    bits: np.ndarray  # [key, 4]

    def starts(self, columns: int) -> np.ndarray:
        return (self.places * (columns - BAND_BITS)).astype(np.uint64)


def columns_for(keys: int) -> int:
    return keys + -(-keys // _KEYS_PER_SPARE) + BAND_BITS


def bands_of(keys: np.ndarray, seed: np.ndarray) -> Bands:
    """The keys are distinct blocks, and the seed is drawn after them."""
    ciphers = Permutations(seed, "bands")
    places = (hashed(next(ciphers), keys)[:, 0] >> np.uint64(11)) * 2.0**-53
    order = np.argsort(places)
    keys = keys.take(order, 0)
    return Bands(order, places[order], np.hstack([hashed(next(ciphers), keys) for _ in range(2)]))


def encode(bands: Bands, values: np.ndarray, free: np.ndarray) -> np.ndarray | None:
    """None if some bands add up to zero. The table is made in `free`, whose entries stay wherever they may.

    So if those and the values are uniform, the table is too, whatever the keys are.
    """
    pivots = np.zeros((len(free), BAND_BITS // 64), np.uint64)
    if not _eliminate(free, pivots, bands.starts(len(free)), bands.bits, values):
        return None
    return _substitute(free, pivots)


def solved(
    keys: np.ndarray, values: Callable[[Bands, np.ndarray], np.ndarray], private: np.ndarray
) -> tuple[np.ndarray, Bands, np.ndarray]:
    """A seed that works, its bands, and a table of `values(bands, seed)`. No other seed leaves a trace."""
    random = Stream(private, "tables")
    while True:
        seed = random.words(*SEED_SHAPE)
        own = values(bands := bands_of(keys, seed), seed)
        if (table := encode(bands, own, random.words(columns_for(len(own)), own.shape[1]))) is not None:
            return seed, bands, table


def decode(table: np.ndarray, bands: Bands) -> np.ndarray:
    starts, values = bands.starts(len(table)), np.empty((len(bands.bits), table.shape[1]), np.uint64)
    in_parts(lambda own: _decode(values[own], table, starts[own], bands.bits[own]), len(values), values.size)
    return values


@subroutine
def _eliminate(
    table: np.ndarray, pivots: np.ndarray, starts: np.ndarray, bits: np.ndarray, values: np.ndarray
) -> bool:
    """Gaussian elimination. A row ends up at the column of its first bit, shifted to start there."""
    width = table.shape[1]
    value = np.empty(width, np.uint64)
    for row in range(len(starts)):
        column = starts[row]
        for word in range(width):
            value[word] = values[row, word]
        a, b, c, d = bits[row, 0], bits[row, 1], bits[row, 2], bits[row, 3]
        while True:
            if not a | b | c | d:
                return False
            while not a:
                a, b, c, d, column = b, c, d, _ZERO, column + _WORD_BITS
            down = np.uint64(trailing_zeros(a))
            if down:
                up = _WORD_BITS - down
                a, b, c, d = a >> down | b << up, b >> down | c << up, c >> down | d << up, d >> down
                column += down
            if not pivots[column, 0]:
                break
            a, b = a ^ pivots[column, 0], b ^ pivots[column, 1]
            c, d = c ^ pivots[column, 2], d ^ pivots[column, 3]
            for word in range(width):
                value[word] ^= table[column, word]
        pivots[column, 0], pivots[column, 1], pivots[column, 2], pivots[column, 3] = a, b, c, d
        for word in range(width):
            table[column, word] = value[word]
    return True


@inlined
def _pick(values: np.ndarray, table: np.ndarray, start: np.uint64, bits: np.ndarray, row: int) -> None:
    """The sum of the entries that one band picks. Unsigned indices spare Numba's test for negative ones."""
    words, width = table.reshape(-1), np.uint64(table.shape[1])
    for block in range(0, table.shape[1], 2):
        low, high = _ZERO, _ZERO
        for word in range(BAND_BITS // 64):
            left, first = bits[row, word], start + np.uint64(64 * word)
            while left:
                at = (first + np.uint64(trailing_zeros(left))) * width + np.uint64(block)
                low, high, left = low ^ words[at], high ^ words[at + _ONE], left & (left - _ONE)
        values[row, block], values[row, block + 1] = low, high


@kernel
def _substitute(table: np.ndarray, pivots: np.ndarray) -> None:
    """A pivot's band picks its own column too, which holds its value until now."""
    for column in range(len(table) - 1, -1, -1):
        if pivots[column, 0]:
            _pick(table, table, np.uint64(column), pivots, column)


@kernel
def _decode(values: np.ndarray, table: np.ndarray, starts: np.ndarray, bits: np.ndarray) -> None:
    for row in range(len(values)):
        _pick(values, table, starts[row], bits, row)
