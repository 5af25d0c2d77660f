"""Set intersection by Diffie-Hellman (Meadows, 1986; Huberman, Franklin and Hogg, 1999).

docs/protocol.md has the messages and the argument.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from protocols.crypto import curves
from protocols.crypto.curves import POINT_BYTES
from protocols.errors import PartyError
from protocols.runtime import Conversation, Exchange, Link, PartyContext

MAX_ROWS = 1 << 27  # a side, so that two 96-bit tags collide with a chance of 2^-42 at most
_TAG_BYTES = 12
_COUNT = np.dtype("<u4")
_BATCH = 512

Progress = Callable[[float], None]  # is told the part of a party's work that is done


class Intersection(NamedTuple):
    receiver: int
    sender: int
    rows: dict[int, int]  # by rank
    is_mutual: bool = False  # the sender learns the matches too, and each how often the other has them


def intersect(
    party: PartyContext, plan: Intersection, keys: Sequence[bytes | None], progress: Progress
) -> Conversation:
    """For each of this party's keys, how many of the other's equal it: at most 1, unless it `is_mutual`.

    None is no key. A party that is to learn nothing gets None.
    """
    receiver, sender, rows, _ = plan
    rank, peer = party.rank, receiver + sender - party.rank
    to_sender, to_receiver = (receiver, sender), (sender, receiver)
    rounds = [
        {to_sender: rows[receiver] * POINT_BYTES, to_receiver: rows[sender] * POINT_BYTES},
        {to_receiver: rows[receiver] * _TAG_BYTES},
        *[{link: rows[sender] * _COUNT.itemsize} for link in (to_sender, to_receiver) if plan.is_mutual],
    ]

    def exchange(number: int, payload: bytes = b"") -> Conversation:
        sizes: dict[Link, int] = rounds[number]
        outgoing = {peer: [np.frombuffer(payload, np.uint8)]} if (rank, peer) in sizes else {}
        frames = yield Exchange(sizes, outgoing)
        return frames[peer].tobytes() if (peer, rank) in sizes else b""

    if rank not in rows:
        for sizes in rounds:
            yield Exchange(sizes, {})
        return None

    scalar, filler = _secrets(party)
    counts, work = Counter(key for key in keys if key is not None), _Work(rows[rank] + rows[peer], progress)
    messages = _padded(list(counts), rows[rank], filler)
    blinded = work.map(lambda batch: curves.multiplied(scalar, curves.hashed(batch)), messages)
    order = _sending_order(blinded)
    own = [messages[position][1:] for position in order]
    theirs = _cut((yield from exchange(0, b"".join(blinded[position] for position in order))), POINT_BYTES)
    tags = work.map(lambda batch: list(map(_tag, _multiplied(scalar, batch))), theirs)
    replies = _cut((yield from exchange(1, b"".join(tags) if rank == sender else b"")), _TAG_BYTES)

    if rank == sender:
        if not plan.is_mutual:
            return None
        found = dict(zip(own, np.frombuffer((yield from exchange(2)), _COUNT)))
        yield from exchange(3, np.array([counts[key] * (found[key] > 0) for key in own], _COUNT).tobytes())
    else:
        by_tag = dict(zip(replies, own))
        matches: list[Any] = [by_tag.get(tag) for tag in tags]  # for each of the sender's points
        found = dict.fromkeys(matches, 1)
        if plan.is_mutual:
            yield from exchange(2, np.array([counts[key] for key in matches], _COUNT).tobytes())
            found = dict(zip(matches, np.frombuffer((yield from exchange(3)), _COUNT)))
    return np.array([0 if key is None else found.get(key, 0) for key in keys], np.int64)


def _secrets(party: PartyContext) -> tuple[bytes, bytes]:
    """From the party's private stream, which is new for each operation."""
    random = party.streams.draw(frozenset({party.rank}), party.streams.transcript, 0, 0, 64)
    return random[:32].tobytes(), random[32:].tobytes()


def _padded(distinct: Sequence[bytes], rows: int, filler: bytes) -> list[bytes]:
    """A repeated or missing key gives way to one that matches nothing, so that neither shows."""
    spare = range(len(distinct), rows)
    return [*(b"k" + key for key in distinct), *(b"f" + filler + i.to_bytes(4, "big") for i in spare)]


def _sending_order(points: Sequence[bytes]) -> list[int]:
    """That of the blinded points themselves, which says nothing of the rows."""
    return sorted(range(len(points)), key=points.__getitem__)


def _multiplied(scalar: bytes, points: Sequence[bytes]) -> list[bytes]:
    try:
        return curves.multiplied(scalar, points)
    except RuntimeError:
        raise PartyError("the other owner sent a point of small order") from None


def _tag(point: bytes) -> bytes:
    return hashlib.sha256(point).digest()[:_TAG_BYTES]


def _cut(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


class _Work:
    """Batches on every core: libsodium runs without the interpreter's lock."""

    def __init__(self, total: int, progress: Progress) -> None:
        self._done, self._total, self._progress = 0, total, progress

    def map(self, function: Callable[[Sequence[bytes]], list[bytes]], items: Sequence[bytes]) -> list[bytes]:
        results: list[bytes] = []
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with ThreadPoolExecutor(cores) as threads:
            for batch in threads.map(function, (items[i : i + _BATCH] for i in range(0, len(items), _BATCH))):
                results += batch
                self._done += len(batch)
                self._progress(self._done / self._total)
        return results
