"""From an owner's keys to one distinct block for each row."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protocols.crypto.intersection import blocks
from protocols.crypto.symmetric import SEED_SHAPE, Permutations, Stream, permuted
from protocols.ring.compiler import kernel

_BLOCK_BYTES = 16


class Cells(NamedTuple):
    """A column of byte strings, end to end."""

    data: np.ndarray
    lengths: np.ndarray
    missing: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, missing: np.ndarray) -> "Cells":
        data = np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        return cls(data, np.full(len(rows), rows[:1].nbytes, np.int64), missing)

    @classmethod
    def of_text(cls, cells: Sequence[str | None]) -> "Cells":
        encoded = [(cell or "").encode(errors="surrogatepass") for cell in cells]
        lengths = np.fromiter(map(len, encoded), np.int64, len(cells))
        missing = np.array([cell is None for cell in cells], bool)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), lengths, missing)


Keys = Sequence[Cells]  # a row has no key if one of its cells is missing


def digests(keys: Keys, seed: np.ndarray) -> np.ndarray:
    """CBC-MAC of all rows at once. Each cell follows its length, so no key is the start of another."""
    cipher = next(Permutations(seed, "keys"))
    states = np.zeros((len(keys[0].lengths), 2), np.uint64)
    for data, lengths, _ in keys:
        states[:, 0] ^= lengths.astype(np.uint64)
        states, ends = permuted(cipher, states), np.cumsum(lengths)
        rows, starts = np.arange(len(states)), ends - lengths
        for done in range(0, lengths.max(initial=0), _BLOCK_BYTES):
            rows = rows[lengths[rows] > done]
            own = states.take(rows, 0)
            _absorb(own.view(np.uint8), data, starts[rows] + done, ends[rows])
            states[rows] = permuted(cipher, own)
    return states


@kernel
def _absorb(states: np.ndarray, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
    for row in range(len(states)):
        for byte in range(min(_BLOCK_BYTES, ends[row] - starts[row])):
            states[row, byte] ^= data[starts[row] + byte]


def first_repeat(keys: Keys) -> int | None:
    """The first row whose key an earlier one has."""
    rows, seed = len(keys[0].missing), np.frombuffer(os.urandom(8 * SEED_SHAPE[0]), np.uint64)
    repeats = np.flatnonzero(distinct(keys, rows, seed, seed)[1] != np.arange(rows))
    return int(repeats[0]) if len(repeats) else None


def distinct(keys: Keys, rows: int, common: np.ndarray, private: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """So many blocks, and for each row of the keys, the first row with its key.

    A repeated or missing key gives way to a random block, which matches nothing, so that neither shows.
    """
    own, fillers = digests(keys, common), Stream(private, "fillers").words(rows, 2)
    missing = np.flatnonzero(np.any([cells.missing for cells in keys], 0))
    own[missing] = fillers[missing]
    firsts = blocks.find(own, own)
    np.copyto(fillers[: len(own)], own, where=(firsts == np.arange(len(own)))[:, None])
    return fillers, firsts
