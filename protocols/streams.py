"""Randomness that a group of parties shares: AES-CTR under a key that only they hold."""

import hmac
import itertools
from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

Group = frozenset[int]
KEY_BYTES = 32

# Small enough to stay in the processor's cache while a long draw is made.
_ZEROS = memoryview(bytes(1 << 16))
_BLOCK_BYTES = 16


def key_groups(party_count: int, helper: int) -> list[Group]:
    """The groups that hold a key: every pair, and the computing parties together."""
    pairs = [frozenset(pair) for pair in itertools.combinations(range(party_count), 2)]
    computing = frozenset(range(party_count)) - {helper}
    return pairs if computing in pairs else [*pairs, computing]


class Streams:
    """One party's randomness for one operation.

    `context` must never repeat under the same keys. Parties whose contexts differ draw unrelated
    values, so what they exchange is noise.
    """

    def __init__(self, keys: Mapping[Group, bytes], context: bytes) -> None:
        self._keys = keys
        self._context = context
        self._ciphers: dict[Group, CipherContext] = {}
        self._replays = itertools.count()

    def next_replay(self) -> int:
        """Numbers each replay of a program, so that every iteration of a loop draws afresh."""
        return next(self._replays)

    def draw(self, group: Group, replay: int, index: int, size: int) -> np.ndarray:
        """`size` random bytes, the same at every member of `group`."""
        cipher = self._cipher(group)
        cipher.reset_nonce(replay.to_bytes(6, "big") + index.to_bytes(4, "big") + bytes(6))
        random = np.empty(size + _BLOCK_BYTES, np.uint8)
        output = random.data
        for start in range(0, size, len(_ZEROS)):
            cipher.update_into(_ZEROS[: size - start], output[start:])
        return random[:size]

    def _cipher(self, group: Group) -> CipherContext:
        if group not in self._ciphers:
            key = hmac.digest(self._keys[group], self._context, "sha256")[:_BLOCK_BYTES]
            self._ciphers[group] = Cipher(algorithms.AES(key), modes.CTR(bytes(_BLOCK_BYTES))).encryptor()
        return self._ciphers[group]
