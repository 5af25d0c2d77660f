"""Working files that are useless without a key in memory.

Each file has its own AES-256-GCM key, an HMAC of a random salt, and its chunks' numbers are the nonces.
The salt and the sizes stay in memory, so a file that is cut short, or put in another's place, does not open.
"""

import hmac
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from protocols.errors import ConfigError

_KEY_BYTES, _SALT_BYTES, _NONCE_BYTES, _TAG_BYTES = 32, 32, 12, 16
_CHUNK_BYTES = 1 << 20


class Seal(NamedTuple):
    """What opens one file, beside the key. It is no secret."""

    salt: bytes
    sizes: tuple[int, ...]


class Key:
    """No task may hold or return it: Dask logs a task that it cannot unpickle, and results can spill."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._secret = secret or os.urandom(_KEY_BYTES)

    def seal(self, buffers: Sequence[memoryview], write: Callable[[bytes], object]) -> Seal:
        """Of buffers of bytes."""
        seal = Seal(os.urandom(_SALT_BYTES), tuple(map(len, buffers)))
        cipher = self._cipher(seal)
        for nonce, chunk in _chunks(buffers):
            write(cipher.encrypt(nonce, chunk, None))
        return seal

    def open(self, seal: Seal, read: Callable[[int], bytes], name: str) -> list[bytearray]:
        cipher, buffers = self._cipher(seal), list(map(bytearray, seal.sizes))
        try:
            for nonce, chunk in _chunks([memoryview(x) for x in buffers]):
                chunk[:] = cipher.decrypt(nonce, read(len(chunk) + _TAG_BYTES), None)
        except InvalidTag:
            raise ConfigError(f"{name} has been changed or damaged since it was written") from None
        return buffers

    def _cipher(self, seal: Seal) -> AESGCM:
        return AESGCM(hmac.digest(self._secret, seal.salt, "sha256"))


def _chunks(buffers: Sequence[memoryview]) -> Iterator[tuple[bytes, memoryview]]:
    nonces = (number.to_bytes(_NONCE_BYTES, "big") for number in itertools.count())
    return zip(nonces, (x[i : i + _CHUNK_BYTES] for x in buffers for i in range(0, len(x), _CHUNK_BYTES)))
