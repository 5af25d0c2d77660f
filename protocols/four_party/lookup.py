"""One-hot vectors and public tables, at an index that is the difference or the XOR of two halves.

Each pair of parties shares, as bits, the vector that marks its own half. The two vectors' convolution marks
the index. Read as integers, a vector's two shares differ by that vector or by its negative, as in Pika
(Wagh, PoPETs 2022). So the same bits give a table's entry, but for a sign. The convolution is ours.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protocols.four_party.shares import HALVES, Quartet, Shares
from protocols.ring import BIT, PLANES, IntegerRing
from protocols.ring.compiler import inlined, kernel, subroutine
from protocols.runtime import Data, Shape

_ONE = np.uint64(1)
_LIMB = 32  # bits, so that a sum of counts times limbs fits in a word
_SWAPS = np.array([(2**64 - 1) // (2 ** (1 << step) + 1) for step in range(6)], np.uint64)
_WORD_SECONDS = 1e-9


class Index(NamedTuple):
    halves: Sequence[Data]  # uint64, in one dimension
    rows: int  # a power of two
    is_xor: bool
    shape: Shape


@inlined
def _ones(x: np.uint64) -> np.uint64:
    x -= (x >> _ONE) & np.uint64(0x5555555555555555)
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (x * np.uint64(0x0101010101010101)) >> np.uint64(56)


@subroutine
def _convolve(counts: np.ndarray, u: np.ndarray, v: np.ndarray, is_xor: bool, moved: np.ndarray) -> None:
    """counts[k] is the number of places j where v has bit j, and u has bit j + k or j XOR k."""
    rows, last = len(counts), len(u) - 1
    kept = ~np.uint64(0) >> np.uint64(max(64 - rows, 0))
    repeat = ~np.uint64(0) // kept  # so that a short vector turns as a word does
    for shift in range(min(rows, 64)):
        for w in range(last + 1):
            word = (u[w] & kept) * repeat
            if is_xor:
                for step in range(6):
                    if shift >> step & 1:
                        distance = np.uint64(1 << step)
                        word = (word & _SWAPS[step]) << distance | (word >> distance) & _SWAPS[step]
            elif shift:
                word = word >> np.uint64(shift) | (u[(w + 1) & last] & kept) * repeat << np.uint64(64 - shift)
            moved[w] = word & kept
        for whole in range(last + 1):
            count = np.uint64(0)
            for w in range(last + 1):
                count += _ones(moved[w ^ whole if is_xor else (w + whole) & last] & v[w])
            counts[64 * whole + shift] = count


@kernel
def _parities(out: np.ndarray, u: np.ndarray, v: np.ndarray, rows: int, is_xor: bool) -> None:
    counts, moved = np.empty(rows, np.uint64), np.empty(u.shape[1], np.uint64)
    for i in range(len(out)):
        _convolve(counts, u[i], v[i], is_xor, moved)
        for k in range(min(rows, out.shape[1])):
            out[i, k] = counts[k] & _ONE


@kernel
def _weighted(out: np.ndarray, u: np.ndarray, v: np.ndarray, limbs: np.ndarray, is_xor: bool) -> None:
    counts, moved = np.empty(limbs.shape[1], np.uint64), np.empty(u.shape[1], np.uint64)
    for i in range(len(u)):
        _convolve(counts, u[i], v[i], is_xor, moved)
        for limb in range(len(limbs)):
            total = np.uint64(0)
            for k in range(len(counts)):
                total += counts[k] * limbs[limb, k]
            out[limb, i] = total


def _place(half: np.ndarray, rows: int) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Of each element's mark: its word, and its bit there."""
    place = half & np.uint64(rows - 1)
    return (np.arange(len(half)), (place // np.uint64(64)).astype(np.intp)), _ONE << place % np.uint64(64)


def _vector(half: np.ndarray, rows: int) -> np.ndarray:
    vector, (word, bit) = np.zeros((len(half), -(-rows // 64)), np.uint64), _place(half, rows)
    vector[word] = bit
    return vector


def _is_marked(vector: np.ndarray, half: np.ndarray, rows: int, shape: Shape) -> np.ndarray:
    word, bit = _place(half, rows)
    return (vector[word] & bit > 0).reshape(shape)


def _vectors(quartet: Quartet, index: Index) -> list[Shares]:
    shape, local = (math.prod(index.shape), -(-index.rows // 64)), quartet.graph.local
    return [
        quartet.of_half(PLANES, side, local(_vector, shape, half, index.rows), min(index.rows, 64))
        for side, half in enumerate(index.halves)
    ]


def one_hot(quartet: Quartet, index: Index, count: int) -> Shares:
    """Bits [..., j], for j below `count`: whether the index is j."""
    shape = (*index.shape, count)

    def marks(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        out = np.zeros((len(u), count), np.bool_)
        return _parities(out, *map(np.ascontiguousarray, (u, v)), index.rows, index.is_xor).reshape(shape)

    u, v = _vectors(quartet, index)
    return quartet.shared(
        BIT, shape, cross=lambda g, h: quartet.graph.local(marks, shape, u.shares[g], v.shares[h])
    )


def signed_entries(
    quartet: Quartet, ring: IntegerRing, index: Index, table: np.ndarray
) -> tuple[Shares, Shares]:
    """[column, ...]: the table's entries, or their negatives; and a bit that says which."""
    local, shape, per_entry = quartet.graph.local, (table.shape[1], *index.shape), ring.bits // _LIMB
    limbs = np.ascontiguousarray(np.ascontiguousarray(table).view(np.uint32).T, np.uint64)

    def entries(is_negated: bool, limbs: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        out = np.empty((len(limbs), len(u)), np.uint64)
        sums = ring.from_integers(_weighted(out, *map(np.ascontiguousarray, (u, v)), limbs, index.is_xor))
        total = ring.add_all(*(ring.shift_left(sums[i::per_entry], _LIMB * i) for i in range(per_entry)))
        return (ring.negate(total) if is_negated else total).reshape(shape)

    def cross(g: int, h: int) -> Data:
        term = local(functools.partial(entries, (g + h) % 2 == 1), shape, limbs, u.shares[g], v.shares[h])
        term.extra_seconds = _WORD_SECONDS * u.size * index.rows
        return term

    u, v = vectors = _vectors(quartet, index)
    signs = [
        local(_is_marked, index.shape, vector.shares[shares[0]], half, index.rows, index.shape)
        for vector, shares, half in zip(vectors, HALVES, index.halves)
    ]
    return quartet.shared(ring, shape, cross=cross), quartet.shared(BIT, index.shape, signs)
