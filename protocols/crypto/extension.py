"""Many correlated transfers from 128 base ones: IKNP (CRYPTO 2003), as SoftSpokenOT widens it (Roy, 2022).

A *correlated transfer* gives the sender a block q, and the receiver t = q ⊕ cΔ. One Δ serves a direction for
a whole connection. Its lowest bit is 1 and that of q is 0, so the lowest bit of t is the random choice c.

For each k bits of Δ the receiver has 2^k seeds, and the sender all but the one that those bits name. The
receiver then sends one bit a transfer for each such group but the first. With k = 1 that is IKNP.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from protocols.crypto.parameters import HASHES_PER_KEY, KEY_BITS
from protocols.crypto.symmetric import Permutations, hashed
from protocols.ring.compiler import kernel
from protocols.ring.planes import limbs_to_planes

_STRIP_WORDS = HASHES_PER_KEY // 64


class SenderKeys(NamedTuple):
    delta: np.ndarray
    seeds: np.ndarray  # [group, number XOR the group's bits of Δ, 2]. The first of each group is unknown


def delta_bits(random: np.ndarray) -> np.ndarray:
    """Δ, as booleans."""
    bits = np.unpackbits(random[:2].view(np.uint8), bitorder="little").view(bool)
    bits[0] = True
    return bits


def _children(nodes: np.ndarray, nonce: np.ndarray) -> np.ndarray:
    """[group, n, 2] to [group, side, n, 2]. With a salt for each node, a guess can be tried on one only."""
    salt = nonce.tobytes() + nodes.shape[1].to_bytes(4, "big")
    digests = b"".join(
        hashlib.sha256(salt + place.to_bytes(4, "big") + node.tobytes()).digest()
        for place, node in enumerate(nodes.reshape(-1, 2))
    )
    return np.frombuffer(digests, np.uint64).reshape(len(nodes), -1, 2, 2).transpose(0, 2, 1, 3).copy()


def plant(keys: np.ndarray, k: int, nonce: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The receiver's seeds, as GGM trees, and its message: each level's two sums, under base keys."""
    keys = keys.reshape(-1, k, 2, 2)
    nodes, sums = keys[:, 0], np.empty((len(keys), k - 1, 2, 2), np.uint64)
    for level in range(1, k):
        sides = _children(nodes, nonce)
        sums[:, level - 1] = np.bitwise_xor.reduce(sides, 2) ^ keys[:, level]
        nodes = sides.reshape(len(keys), -1, 2)
    return np.ascontiguousarray(nodes), sums


def puncture(bits: np.ndarray, keys: np.ndarray, sums: np.ndarray, nonce: np.ndarray) -> SenderKeys:
    """From the base keys of the choices opposite to the bits of Δ."""
    groups, k = np.arange(len(sums)), sums.shape[1] + 1
    path, keys = bits.reshape(-1, k).astype(np.intp), keys.reshape(-1, k, 2)
    nodes, hole = np.stack([keys[:, 0]] * 2, 1), path[:, 0]
    for level in range(1, k):
        sides, other = _children(nodes, nonce), 1 - path[:, level]
        known = np.bitwise_xor.reduce(sides[groups, other], 1)
        sides[groups, other, hole] ^= known ^ sums[groups, level - 1, other] ^ keys[:, level]
        nodes, hole = sides.reshape(len(groups), -1, 2), hole + (path[:, level] << level)
    delta = np.packbits(bits, bitorder="little").view(np.uint64)
    return SenderKeys(delta, nodes[groups[:, None], np.arange(1 << k) ^ hole[:, None]])


def _strips(
    seeds: np.ndarray, nonce: np.ndarray, words: int
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """For each strip of transfers, the sum of each group's streams, and those sums by bit of the number."""
    ciphers = Permutations(nonce, "extension")
    for start in range(0, words, _STRIP_WORDS):
        used = min(_STRIP_WORDS, words - start)
        counters = _count(np.empty((*seeds.shape[:2], used + used % 2), np.uint64), seeds)
        sums = np.zeros((len(seeds) + KEY_BITS, used), np.uint64)
        _add_streams(sums, hashed(next(ciphers), counters))
        yield slice(start, start + used), sums[: len(seeds)], sums[len(seeds) :]


@kernel
def _count(out: np.ndarray, seeds: np.ndarray) -> None:
    for group in range(len(seeds)):
        for number in range(seeds.shape[1]):
            for block in range(out.shape[2] // 2):
                out[group, number, 2 * block] = seeds[group, number, 0] ^ np.uint64(block)
                out[group, number, 2 * block + 1] = seeds[group, number, 1]


@kernel
def _add_streams(out: np.ndarray, streams: np.ndarray) -> None:
    groups, k = len(streams), KEY_BITS // len(streams)
    for group in range(groups):
        for number in range(streams.shape[1]):
            for bit in range(-1, k):
                if bit < 0 or number >> bit & 1:
                    total, stream = (
                        out[group if bit < 0 else groups + group * k + bit],
                        streams[group, number],
                    )
                    for word in range(len(total)):
                        total[word] ^= stream[word]


def _blocks(planes: np.ndarray) -> np.ndarray:
    return limbs_to_planes(planes, 64 * planes.shape[1])


def message_shape(k: int, words: int) -> tuple[int, int]:
    return KEY_BITS // k - 1, words


def receive(seeds: np.ndarray, nonce: np.ndarray, words: int) -> tuple[np.ndarray, np.ndarray]:
    """The message, and the blocks t of 64 transfers for each word. The nonce is public, and never repeats."""
    message, blocks = np.empty((len(seeds) - 1, words), np.uint64), []
    for strip, totals, planes in _strips(seeds, nonce, words):
        message[:, strip], planes[0] = totals[1:] ^ totals[0], totals[0]
        blocks.append(_blocks(planes))
    return message, np.concatenate(blocks)


def send(keys: SenderKeys, nonce: np.ndarray, message: np.ndarray) -> np.ndarray:
    """The blocks q."""
    k, blocks = KEY_BITS // len(keys.seeds), []
    bits = np.unpackbits(keys.delta.view(np.uint8), bitorder="little")[k:, None]
    for strip, _, planes in _strips(keys.seeds, nonce, message.shape[1]):
        planes[k:] ^= np.repeat(message[:, strip], k, 0) * bits
        planes[0] = 0
        blocks.append(_blocks(planes))
    return np.concatenate(blocks)
