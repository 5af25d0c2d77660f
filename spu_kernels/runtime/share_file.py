"""One party's shares of a saved value, as bytes. docs/formats.md describes the format."""

import hashlib
import itertools
import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from protocols.errors import ConfigError

_MAGIC = b"SPUKSHRS"
ADDITIVE, REPLICATED = 3, 4  # the latest format for one share of each leaf, and for three of its four
_PREAMBLE = struct.Struct("<8sII")  # magic, version, length of the header
_CHECKSUM_BYTES = 32
_ALIGNMENT = 8


@dataclass(frozen=True)
class ShareFile:
    party: str
    save: str  # the same in every party's file of one save, and in no other
    setting: dict[str, Any]  # the options under which the shares mean something
    value: dict[str, Any]  # what is public about the value
    shares: Sequence[np.ndarray]  # uint8, one for each leaf, and one for their error bits if they have any
    version: int = ADDITIVE

    def pieces(self) -> list[bytes | memoryview]:
        header = {name: getattr(self, name) for name in ("party", "save", "setting", "value")}
        text = json.dumps(header | {"sizes": [share.nbytes for share in self.shares]}).encode()
        text += b" " * (-len(text) % _ALIGNMENT)
        pieces: list[bytes | memoryview] = [_PREAMBLE.pack(_MAGIC, self.version, len(text)), text]
        pieces += [share.data for share in self.shares]
        checksum = hashlib.sha256()
        for piece in pieces:
            checksum.update(piece)
        return [*pieces, checksum.digest()]

    @classmethod
    def parse(cls, data: bytes, name: str) -> "ShareFile":
        """`name` is what errors call the file."""
        if len(data) < _PREAMBLE.size or not data.startswith(_MAGIC):
            raise ConfigError(f"{name} is damaged, or is not a share file")
        _, version, header_bytes = _PREAMBLE.unpack_from(data)
        if not 1 <= version <= REPLICATED:
            raise ConfigError(f"{name} is in format {version}, and this release reads up to {REPLICATED}")
        body = memoryview(data)[:-_CHECKSUM_BYTES]
        if hashlib.sha256(body).digest() != data[-_CHECKSUM_BYTES:]:
            raise ConfigError(f"{name} is damaged: its checksum is wrong")
        start = _PREAMBLE.size + header_bytes
        try:
            header = json.loads(data[_PREAMBLE.size : start])
            sizes = header.pop("sizes")
            offsets = itertools.accumulate(sizes, initial=start)
            shares = [np.frombuffer(body, np.uint8, size, offset) for size, offset in zip(sizes, offsets)]
            file = cls(**header, shares=shares, version=version)
            if not (bytes.fromhex(file.save) and type(file.setting) is type(file.value) is dict):
                raise ValueError("a field has the wrong type")
            if start + sum(sizes) != len(body) or min(sizes, default=0) < 0:
                raise ValueError("the sizes do not fill the file")
            return file
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            raise ConfigError(f"{name} is damaged: its header does not describe its contents") from None
