"""Working files that are useless without a key in memory.

Each file has its own AES-256-GCM key, an HMAC of a random salt, and its chunks' numbers are the nonces.
The salt and the sizes stay in memory, so a file that is cut short, or put in another's place, does not open.
"""

import hmac
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from protocols.errors import ConfigError

_KEY_BYTES, _SALT_BYTES, _NONCE_BYTES, _TAG_BYTES = 32, 32, 12, 16
_CHUNK_BYTES = 1 << 20


class Seal(NamedTuple):
    """What opens one file, beside the key. It is no secret."""

    salt: bytes
    sizes: tuple[int, ...]
    chunk: int


class Key:
    """No task may hold or return it: Dask logs a task that it cannot unpickle, and results can spill."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._secret = secret or os.urandom(_KEY_BYTES)

    def seal(
        self, buffers: Sequence[memoryview], write: Callable[[bytes], object], chunk_bytes: int = _CHUNK_BYTES
    ) -> Seal:
        """Of buffers of bytes."""
        seal = Seal(os.urandom(_SALT_BYTES), tuple(map(len, buffers)), chunk_bytes)
        cipher = self._cipher(seal)
        for nonce, chunk in _chunks(buffers, seal.chunk):
            write(cipher.encrypt(nonce, chunk, None))
        return seal

    def open(self, seal: Seal, read: Callable[[int], bytes], name: str) -> list[bytearray]:
        return self._decrypt(seal, read, name, seal.sizes, 0)

    def open_span(self, seal: Seal, file: BinaryIO, number: int, start: int, stop: int) -> bytearray:
        """Some bytes of one buffer. Only their chunks are read."""
        begin, end = start - start % seal.chunk, min(stop + -stop % seal.chunk, seal.sizes[number])
        skipped = [*seal.sizes[:number], begin]
        first = sum(-(-size // seal.chunk) for size in skipped)
        file.seek(sum(skipped) + first * _TAG_BYTES)
        [data] = self._decrypt(seal, file.read, file.name, [end - begin], first)
        return data[start - begin : stop - begin]

    def _decrypt(
        self, seal: Seal, read: Callable[[int], bytes], name: str, sizes: Sequence[int], first: int
    ) -> list[bytearray]:
        cipher, buffers = self._cipher(seal), list(map(bytearray, sizes))
        try:
            for nonce, chunk in _chunks([memoryview(x) for x in buffers], seal.chunk, first):
                chunk[:] = cipher.decrypt(nonce, read(len(chunk) + _TAG_BYTES), None)
        except InvalidTag:
            raise ConfigError(f"{name} has been changed or damaged since it was written") from None
        return buffers

    def _cipher(self, seal: Seal) -> AESGCM:
        return AESGCM(hmac.digest(self._secret, seal.salt, "sha256"))


def _chunks(buffers: Sequence[memoryview], size: int, first: int = 0) -> Iterator[tuple[bytes, memoryview]]:
    nonces = (number.to_bytes(_NONCE_BYTES, "big") for number in itertools.count(first))
    return zip(nonces, (x[i : i + size] for x in buffers for i in range(0, len(x), size)))
