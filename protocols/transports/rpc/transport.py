"""The `Transport` of one real party."""

import atexit
import contextlib
import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from protocols.errors import DEPARTED, CheatingError, PartyError, UnsupportedError
from protocols.runtime import KEY_BYTES, Group, Streams, key_groups
from protocols.runtime.transport import (
    Conversation,
    Frames,
    Meter,
    OperationHeader,
    PartyContext,
    Traffic,
    Transport,
)
from protocols.transports.rpc import agreement
from protocols.transports.rpc.identity import Member
from protocols.transports.rpc.link import Expected
from protocols.transports.rpc.mesh import Mesh
from protocols.transports.rpc.wire_pb2 import Frame, Header

MAX_NOTE_BYTES = 1 << 24


class GrpcTransport(Transport):
    """Connects to every other member, and returns once all have agreed to `header`.

    `key` is the PEM private key of `members[rank]`. An operation that fails ends the session.
    """

    def __init__(
        self,
        members: Sequence[Member],
        rank: int,
        key: bytes,
        header: OperationHeader,
        *,
        listen: str | None = None,
        timeout: float = 30.0,
        may_cheat: bool = False,
    ) -> None:
        self.local, self.may_cheat = (rank,), may_cheat
        self.traffic, self.timeout = Traffic(), timeout
        self._rank, self._name = rank, members[rank].name
        self._process = os.getpid()
        self._busy = threading.Lock()
        self._closed = False
        self._digest = self._told_digest = b""
        self._rounds = itertools.count()
        self._untold: OperationHeader = {}
        self._mesh = Mesh(members, rank, key, listen or members[rank].address, timeout)
        atexit.register(self._hang_up, None)
        roster = {"parties": ", ".join(member.name for member in members)}
        with self._ending_on_error():
            self._mesh.wait_for_peers()  # before any disagreement, so that all of them can be told of it
        with self._operation({**header, **roster, "operation": "connect"}):
            self._swap_notes(b"")  # keys go only to parties that have agreed
            self._keys = self._share_keys(key_groups(len(members)))

    def execute(
        self, header: OperationHeader, converse: Callable[[PartyContext], Conversation]
    ) -> dict[int, Any]:
        meter = Meter()
        with self._operation(header):
            streams = Streams(self._keys, self._digest)
            conversation = converse(PartyContext(self._rank, streams))
            inbox: list[Any] = [None]  # popped, so that the conversation alone keeps its frames alive
            awaited: tuple[dict[int, range], int] = {}, 0  # the frames of a late exchange, and its number
            while True:
                try:
                    sizes, outgoing, _, reveals, meanwhile, late = conversation.send(inbox.pop())
                except StopIteration as end:
                    self._digest = streams.transcript
                    self._send({}, 0)
                    self.traffic += meter.traffic
                    return {self._rank: end.value}
                if late and streams.transcript != self._digest:  # those were sent under the old transcript
                    inbox.append(self._receive(*awaited))
                self._digest = streams.transcript
                meter.record(sizes, self._digest, late)
                number = next(self._rounds)
                if reveals and (self.may_cheat or len(self._mesh.links) == 1):
                    # With a helper, pads spoil a reveal that one party did not agree to. These have no pads.
                    self._send({}, number)
                    self._await_agreement()
                self._send(outgoing, number)
                del outgoing
                for work in meanwhile:
                    work()
                due = {sender: _exactly(size) for (sender, to), size in sizes.items() if to == self._rank}
                if not inbox:
                    inbox.append(self._receive(*awaited) if late else self._receive(due, number))
                awaited = due if late else {}, number

    def announce(self, header: OperationHeader, notes: Mapping[int, bytes]) -> list[bytes]:
        with self._operation(header):
            heard = self._swap_notes(notes[self._rank])
            if self.may_cheat:
                own = _hash(heard)
                self._compare(dict.fromkeys(self._mesh.links, own), "what a party has announced")
            self._count_notes(heard)
        return heard

    def close(self, failure: str | None = None) -> None:
        """Without a failure, waits for every party to close, so that all succeed or none does."""
        if failure is None and not self._closed and os.getpid() == self._process:
            with self._operation({"operation": "close"}):
                self._swap_notes(b"")
        self._hang_up(failure)

    def _hang_up(self, failure: str | None) -> None:
        if not self._closed and os.getpid() == self._process:
            self._closed = True
            atexit.unregister(self._hang_up)
            self._mesh.close(failure)

    @contextlib.contextmanager
    def _operation(self, header: OperationHeader) -> Iterator[None]:
        if os.getpid() != self._process:
            raise UnsupportedError("a forked process cannot use its parent's session: it would repeat masks")
        with self._busy, self._ending_on_error():
            if self._closed:
                raise PartyError("the session has ended; connect again")
            self._digest = agreement.extend(self._digest, header)
            self._rounds = itertools.count()
            self._untold = header
            yield

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Any other message might quote a secret.
            self._hang_up(str(error) if isinstance(error, PartyError) else type(error).__name__)
            raise

    def _send(self, outgoing: Mapping[int, Sequence[np.ndarray]], number: int) -> None:
        """An operation's header and each new transcript hash go to every peer, with a frame if any."""
        links, operation = self._mesh.links, None
        if self._untold or self._digest != self._told_digest:
            operation = agreement.summarise(self._untold, self._digest)
            self._untold, self._told_digest = {}, self._digest
        receivers = links if operation is not None else outgoing
        with self._mesh.changed:
            if operation is not None:
                for link in links.values():
                    link.begin(operation)
            self._mesh.wait(lambda: [links[to] for to in receivers if not links[to].outbox.has_credit()])
            for to in receivers:
                pieces = outgoing.get(to, ())
                frame = Frame(digest=self._digest, round=number, size=sum(piece.nbytes for piece in pieces))
                links[to].outbox.post(
                    Header(operation=operation, frame=frame if to in outgoing else None), pieces
                )

    def _await_agreement(self) -> None:
        with self._mesh.changed:
            self._mesh.wait(lambda: [link for link in self._mesh.links.values() if not link.agrees])

    def _receive(self, sizes: Mapping[int, range], number: int) -> Frames:
        """No frame is opened until every peer has agreed. Their headers left with their first frames."""
        links = self._mesh.links
        due = [(links[sender], Expected(self._digest, number, size)) for sender, size in sizes.items()]
        if due:
            self._await_agreement()
        with self._mesh.changed:
            self._mesh.wait(lambda: [link for link, expected in due if not link.has(expected)])
            return {sender: links[sender].take() for sender in sizes}

    def _swap_notes(self, note: bytes) -> list[bytes]:
        if len(note) > MAX_NOTE_BYTES:
            raise UnsupportedError(
                f"a value's structure takes {len(note):,} bytes to describe; the limit is {MAX_NOTE_BYTES:,}"
            )
        peers, number = self._mesh.links, next(self._rounds)
        self._send(dict.fromkeys(peers, (np.frombuffer(note, np.uint8),)), number)
        heard = self._receive(dict.fromkeys(peers, range(MAX_NOTE_BYTES + 1)), number)
        return [note if rank == self._rank else heard[rank].tobytes() for rank in range(len(peers) + 1)]

    def _swap(self, outgoing: Mapping[int, bytes]) -> dict[int, bytes]:
        """Each peer answers with as many bytes as it is sent."""
        number = next(self._rounds)
        self._send({peer: [np.frombuffer(own, np.uint8)] for peer, own in outgoing.items()}, number)
        heard = self._receive({peer: _exactly(len(own)) for peer, own in outgoing.items()}, number)
        return {peer: frame.tobytes() for peer, frame in heard.items()}

    def _compare(self, hashes: Mapping[int, bytes], what: str) -> None:
        for peer, theirs in self._swap(hashes).items():
            if theirs != hashes[peer]:
                raise CheatingError(
                    f"{DEPARTED}: {self._name} and {self._mesh.links[peer].peer} disagree about {what}"
                )

    def _share_keys(self, groups: Sequence[Group]) -> dict[Group, bytes]:
        """A key is the hash of a part from each member, so none chooses it. Every two then compare theirs."""
        parts = {group: {self._rank: os.urandom(KEY_BYTES)} for group in groups if self._rank in group}
        common = {peer: [group for group in parts if peer in group] for peer in self._mesh.links}
        heard = self._swap(
            {peer: b"".join(parts[x][self._rank] for x in own) for peer, own in common.items()}
        )
        for peer, own in common.items():
            for place, group in enumerate(own):
                parts[group][peer] = heard[peer][place * KEY_BYTES :][:KEY_BYTES]
        keys = {group: _hash([own[member] for member in sorted(group)]) for group, own in parts.items()}
        self._compare({peer: _hash([keys[x] for x in own]) for peer, own in common.items()}, "a key")
        return keys


def _hash(pieces: Sequence[bytes]) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in pieces)).digest()


def _exactly(size: int) -> range:
    return range(size, size + 1)
