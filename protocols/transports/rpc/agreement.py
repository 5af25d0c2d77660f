"""How parties find out that they are not doing the same thing, and say what differs."""

import hashlib
import json
from collections import deque

from protocols.runtime import DIVERGED, OperationHeader
from protocols.transports.rpc.wire_pb2 import Operation

_SHOWN_CHARACTERS = 200
_TRANSCRIPT = "transcript"


def extend(digest: bytes, header: OperationHeader) -> bytes:
    """The next link of a hash chain, so that no two operations of a session have the same digest."""
    return hashlib.sha256(digest + json.dumps(dict(header), sort_keys=True).encode()).digest()


def summarise(header: OperationHeader, transcript: bytes) -> Operation:
    """With no header, it tells how the current operation has gone on."""
    return Operation(
        terms={name: _abridge(value) for name, value in header.items()} | {_TRANSCRIPT: transcript.hex()}
    )


def _abridge(value: str) -> str:
    if len(value) <= _SHOWN_CHARACTERS:
        return value
    return f"{value[:_SHOWN_CHARACTERS]}... (hash {hashlib.sha256(value.encode()).hexdigest()[:16]})"


class Agreement:
    """Compares two parties' operations in order, whichever of them is ahead."""

    def __init__(self, party: str, peer: str) -> None:
        self.ours: deque[Operation] = deque()
        self.theirs: deque[Operation] = deque()
        self._party, self._peer = party, peer
        self._step = -1  # connecting is step 0

    def next_pair(self) -> tuple[Operation, Operation] | None:
        if not (self.ours and self.theirs):
            return None
        self._step += len(self.ours[0].terms) > 1
        return self.ours.popleft(), self.theirs.popleft()

    def describe(self, ours: Operation, theirs: Operation) -> str:
        here, there = dict(ours.terms), dict(theirs.terms)
        names = sorted(
            name for name in (here | there).keys() - {_TRANSCRIPT} if here.get(name) != there.get(name)
        )
        where = f"step {self._step} of the session" if self._step else "the session"
        if not names or min(len(here), len(there)) == 1:
            return f"{self._party} and {self._peer} disagree about {where}: {DIVERGED}"
        if "operation" in names:
            names = ["operation"]
        elif self._step and "operation" in here:
            where += f" ({here['operation']})"
        differences = "; ".join(
            f"{name}: {self._party} has {here.get(name, 'none')}, {self._peer} has {there.get(name, 'none')}"
            for name in names
        )
        return (
            f"{self._party} and {self._peer} disagree about {where}. {differences}. "
            "Every party must run the same script, from one thread, with the same options and public values"
        )
