"""What is public about a column, and how text becomes words."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from protocols.errors import UnsupportedError

WORD = np.dtype(np.uint32)
BIAS = 1 << 31  # added to a signed word, so that words are in the order of their values
DAY = 86_400_000_000  # in microseconds, the unit of timestamps and durations
MAX_TEXT_BYTES = 1024
SHORT_TEXT_BYTES = 8  # up to this, text is its own tag
TAG_WORDS = 3
MAX_BITS, MAX_PLACES = 192, 18  # of a decimal that is computed. Beyond them, it becomes a float64
WIDE_BITS = 127  # of a decimal that is read, if 64 are too few
OWN_OFFSETS = "offset"  # the zone of timestamps that each have their own
_INTEGER_BITS = {"int32": 32, "int64": 64, "uint64": 65}  # with a sign
EXACT = (*_INTEGER_BITS, "decimal")
NUMBERS = (*EXACT, "float32", "float64")
TIMES = ("date", "timestamp", "duration")
_NAMES = (*NUMBERS, *TIMES, "bool", "text", "category", "empty")
_MAX_STORED_BITS = 1024
_RAISED, _LOWERED = (bytes((byte + step) % 256 for byte in range(256)) for step in (1, -1))


class Kind(NamedTuple):
    name: str  # "empty" has no value to tell its type by, and goes with any other
    width: int = 0  # of text, in bytes
    categories: tuple[str, ...] = ()
    places: int = 0  # of a decimal
    bits: int = 0  # that a decimal needs without its point, and with its sign
    zone: str = ""  # of a timestamp that has one
    is_bare: bool = False  # of wide text that has no tag

    @classmethod
    def of_text(cls, longest: int) -> "Kind":
        return cls("text", max(SHORT_TEXT_BYTES, 1 << max(longest - 1, 0).bit_length()))

    @classmethod
    def of_decimal(cls, places: int, bits: int = 64) -> "Kind":
        return cls("decimal", places=places, bits=max(bits, 64))

    @classmethod
    def parse(
        cls,
        name: Any,
        width: Any,
        categories: Any,
        places: Any = 0,
        bits: Any = 0,
        zone: Any = "",
        is_bare: Any = False,
    ) -> "Kind":
        """From a description that came from a peer or a file."""
        kind = cls(name, width, tuple(map(str, categories)), places, bits, str(zone), bool(is_bare))
        is_sound = (
            name in _NAMES
            and all(type(each) is int for each in (width, places, bits))
            and width == (min(cls.of_text(width).width, MAX_TEXT_BYTES) if name == "text" else 0)
            and (64 <= bits <= _MAX_STORED_BITS if name == "decimal" else not bits)
            and 0 <= places <= 2 * MAX_PLACES * (name == "decimal")
            and (not zone or (name == "timestamp" and kind.zone.isprintable()))
            and (not is_bare or width > SHORT_TEXT_BYTES)
        )
        if not is_sound:
            raise ValueError("no such kind of column")
        return kind

    @property
    def is_real(self) -> bool:
        return self.name.startswith("float")

    @property
    def is_whole(self) -> bool:
        return self.name in EXACT and not self.places

    @property
    def has_tag(self) -> bool:
        return self.width > SHORT_TEXT_BYTES and not self.is_bare

    @property
    def words(self) -> int:
        """For each cell."""
        if self.name == "text":
            return self.width // 4 + TAG_WORDS * self.has_tag
        if self.name == "decimal":
            return -(-self.bits // 32)
        return 1 + self.name.endswith(("64", "timestamp", "duration")) + bool(self.zone)

    @property
    def value_words(self) -> int:
        """All but the offset of a local time."""
        return self.words - bool(self.zone)

    def bits_at(self, places: int) -> int:
        """What its exact numbers need with no fewer places."""
        return _INTEGER_BITS.get(self.name, self.bits) + (10 ** (places - self.places) - 1).bit_length()

    @property
    def as_text(self) -> "Kind":
        """Of text or categories."""
        return Kind.of_text(max([self.width, *(len(each.encode()) for each in self.categories)]))

    def __str__(self) -> str:
        detail = {"text": str(self.width), "decimal": str(self.places), "timestamp": self.zone}.get(self.name)
        return f"{self.name}[{detail}]" if detail else self.name


def common(a: Kind, b: Kind) -> Kind | None:
    """The kind for the values of both. It holds them all, unless it is float64: see `Column.is_beyond`."""
    names = {a.name, b.name}
    if a == b or "empty" in names:
        return b if a.name == "empty" else a
    if names == {"int32", "int64"}:
        return Kind("int64")
    if names <= set(EXACT):
        places = max(a.places, b.places)
        return Kind.of_decimal(places, max(a.bits_at(places), b.bits_at(places)))
    if names <= set(NUMBERS):
        return Kind("float64")
    if names <= {"date", "timestamp"} and bool(a.zone) == bool(b.zone):
        return Kind("timestamp", zone=a.zone and OWN_OFFSETS)
    if names <= {"text", "category"}:
        return max(a.as_text, b.as_text)._replace(is_bare=a.is_bare or b.is_bare)
    return None


def required_common(
    a: Kind, b: Kind, name: str, places: tuple[str, str] = ("one table", "the other")
) -> Kind:
    """Of the column of that name in two places."""
    if kind := common(a, b):
        return kind
    found = f"column {name!r} is {a} in {places[0]} and {b} in {places[1]}"
    if {a.name, b.name} <= {"date", "timestamp"}:
        raise UnsupportedError(f"{found}. {zone_advice(name)}")
    raise UnsupportedError(f"{found}. Declare one type for both, such as types={{{name!r}: 'text'}}")


def zone_advice(name: str) -> str:
    return (
        "One has a time zone and the other has none, so they have no instant in common. Declare the zone of "
        f"the one that lacks it, as in types={{{name!r}: 'timestamp[Europe/Paris]'}}"
    )


def text_words(cells: Sequence[bytes], kind: Kind) -> np.ndarray:
    """Each byte plus one, so that padding is unmistakable and sorts first. Wide text ends in its tag."""

    def words(cell: bytes) -> bytes:
        padded = cell.translate(_RAISED).ljust(kind.width, b"\0")
        if not kind.has_tag:
            return padded
        if len(cell) <= SHORT_TEXT_BYTES:
            return padded + padded[: 4 * TAG_WORDS]
        digest = hashlib.sha256(cell).digest()
        return padded + digest[: 4 * TAG_WORDS - 1] + bytes([digest[-1] | 1])  # no short text ends so

    return np.frombuffer(b"".join(map(words, cells)), ">u4").astype(WORD).reshape(len(cells), kind.words)


def texts(words: np.ndarray, kind: Kind) -> list[str]:
    """Bytes that are not UTF-8 can come only from a cheater, who must not be able to stop the receiver."""
    cells = np.ascontiguousarray(words[:, : kind.width // 4], ">u4").view(f"S{kind.width}").ravel()
    return [cell.translate(_LOWERED).decode(errors="backslashreplace") for cell in cells.tolist()]
