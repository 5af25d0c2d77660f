"""Randomness that a group of parties shares: AES-CTR under a key that only they hold.

This is pseudorandom secret sharing (Cramer, Damgård and Ishai, TCC 2005).
"""

import hashlib
import hmac
import itertools
from collections.abc import Callable, Mapping

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from protocols.ring.threads import in_parts

Group = frozenset[int]
KEY_BYTES = 32

# Small enough to stay in the processor's cache while a long draw is made.
_ZEROS = memoryview(bytes(1 << 18))
_SHORT = 1 << 12  # bytes: copying so few is quicker than lending the library a buffer
_BLOCK_BYTES = 16
_COUNTERS = 1 << 8 * _BLOCK_BYTES
_REPLAY_BITS, _INDEX_BITS, _BLOCK_BITS = 48, 32, 48  # of a counter, before its offset is added


def key_groups(party_count: int) -> list[Group]:
    """The groups that hold a key: each party alone, every pair, all but any one, and all."""
    sizes = sorted({1, 2, party_count - 1, party_count})
    return [frozenset(group) for size in sizes for group in itertools.combinations(range(party_count), size)]


class Streams:
    """One party's randomness for one operation.

    `context` must never repeat under the same keys. It starts `transcript`, a hash of all that the parties
    must have in common. Parties whose hashes differ draw unrelated values, so what they exchange is noise.
    """

    def __init__(self, keys: Mapping[Group, bytes], context: bytes) -> None:
        self._keys = keys
        self.transcript = context
        self._ciphers: dict[Group, tuple[bytes, tuple[bytes, int, CipherContext]]] = {}
        self._replays = itertools.count()
        self._programs: set[bytes] = set()

    def bind(self, public: np.ndarray | bytes) -> None:
        """Makes every later draw depend on something that each party has worked out for itself."""
        transcript = hashlib.sha256(self.transcript)
        transcript.update(public if isinstance(public, bytes) else np.ascontiguousarray(public).data)
        self.transcript = transcript.digest()

    def next_replay(self, program: bytes) -> int:
        """Numbers each replay of a program with this digest, so that every step of a loop draws afresh."""
        if program not in self._programs:
            self._programs.add(program)
            self.bind(program)
        return next(self._replays)

    def draw(self, group: Group, transcript: bytes, replay: int, index: int, size: int) -> np.ndarray:
        """`size` random bytes, the same at every member of `group` that gives the same `transcript`."""
        key, offset, cipher = self._cipher(group, transcript)
        if replay >> _REPLAY_BITS or index >> _INDEX_BITS:
            raise OverflowError("a stream has no such position")
        first = offset + ((replay << _INDEX_BITS | index) << _BLOCK_BITS)
        if 0 < size <= _SHORT:
            cipher.reset_nonce((first % _COUNTERS).to_bytes(_BLOCK_BYTES, "big"))
            return np.frombuffer(bytearray(cipher.update(_ZEROS[:size])), np.uint8)
        random = np.empty(size + _BLOCK_BYTES, np.uint8)

        def fill(part: slice) -> None:
            own = _counting(key) if part.start else cipher
            own.reset_nonce(((first + part.start // _BLOCK_BYTES) % _COUNTERS).to_bytes(_BLOCK_BYTES, "big"))
            for start in range(part.start, part.stop, len(_ZEROS)):
                own.update_into(_ZEROS[: part.stop - start], random.data[start:])

        in_parts(fill, size, size // 8, _BLOCK_BYTES)
        return random[:size]

    def _cipher(self, group: Group, transcript: bytes) -> tuple[bytes, int, CipherContext]:
        """The counter's offset is secret, or one guess at a key could be tried on every operation at once."""
        known = self._ciphers.get(group)
        if known is None or known[0] != transcript:
            digest = hmac.digest(self._keys[group], transcript, "sha256")
            key, offset = digest[:_BLOCK_BYTES], int.from_bytes(digest[_BLOCK_BYTES:], "big")
            known = self._ciphers[group] = transcript, (key, offset, _counting(key))
        return known[1]


def keystream(seed: bytes) -> Callable[[int], bytes]:
    """Gives so many more random bytes at each call, from a drawn seed of 16 or 32."""
    cipher = _counting(seed)
    return lambda size: cipher.update(bytes(size))


def _counting(key: bytes) -> CipherContext:
    return Cipher(algorithms.AES(key), modes.CTR(bytes(_BLOCK_BYTES))).encryptor()
