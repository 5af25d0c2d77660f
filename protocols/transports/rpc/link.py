"""Everything that one party knows of one peer. Nothing that the peer sends is taken on trust."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError

from protocols.errors import DEPARTED, CheatingError, PartyError
from protocols.transports.rpc import wire
from protocols.transports.rpc.agreement import Agreement
from protocols.transports.rpc.outbox import LEAD_BYTES, Outbox
from protocols.transports.rpc.wire_pb2 import Frame, Header, Operation

# Past this much that nobody has asked for, reading stops. So a larger frame gets no memory until the
# schedule has vouched for its size.
BACKLOG_BYTES = 1 << 28

# A party whose peer has gone may still finish a step that no longer needs that peer. Then an error that
# every party finds for itself is reported as what it is, not as the first one's departure.
_GRACE_SECONDS = 0.5
# A broken connection may still hold a goodbye that explains it.
_DRAIN_SECONDS = 0.1


@dataclass
class Expected:
    digest: bytes
    round: int
    sizes: range


@dataclass
class _Arrival:
    frame: Frame
    vouched: bool = False
    data: np.ndarray | None = None  # once it is whole


class Link:
    """`read` runs in a thread of gRPC's. Call the other methods with `changed` held."""

    def __init__(self, party: str, peer: str, changed: threading.Condition) -> None:
        self.peer = peer
        self.outbox = Outbox()
        self.ended: str | None = None  # why nothing more will arrive
        self.alarm: tuple[float, str] | None = None  # when the session must stop, and why
        self._changed = changed
        self._agreement = Agreement(party, peer)
        self._arrivals: deque[_Arrival] = deque()
        self._backlog = self._consumed = self._acknowledged = 0
        self._discarding = self._disagrees = False
        # The frame that `read` is in the middle of.
        self._filling: tuple[_Arrival, np.ndarray] | None = None
        self._filled = 0

    def begin(self, operation: Operation) -> None:
        self._agreement.ours.append(operation)
        self._compare()

    @property
    def agrees(self) -> bool:
        """Whether the peer has begun every operation that we have, with the same header."""
        return not (self._agreement.ours or self._disagrees)

    def has(self, expected: Expected) -> bool:
        """Whether the next frame is here. It is judged by its header, before the rest of it is read."""
        if not self._arrivals:
            return False
        arrival = self._arrivals[0]
        if not arrival.vouched:
            frame = arrival.frame
            if (frame.digest, frame.round) != (expected.digest, expected.round):
                raise self._fault("a frame that belongs to another round or program")
            if frame.size not in expected.sizes:
                raise self._fault(
                    f"a frame of {frame.size:,} bytes where "
                    f"{'at most ' * (len(expected.sizes) > 1)}{expected.sizes[-1]:,} were due"
                )
            arrival.vouched = True
            self._changed.notify_all()
        return arrival.data is not None

    def take(self) -> np.ndarray:
        data = self._arrivals.popleft().data
        assert data is not None
        self._consume(data.nbytes)
        return data

    def lose(self) -> None:
        if self.ended is None:
            self._sound(self._lost, _DRAIN_SECONDS)

    def discard(self) -> None:
        """From now on only the peer's goodbye matters."""
        self._discarding = True
        self._arrivals.clear()
        self._changed.notify_all()

    def read(self, messages: Iterable[bytes]) -> None:
        ending, delay = self._lost, 0.0
        failed = True
        try:
            for sequence, message in enumerate(messages):
                header, chunk = wire.decode(message)
                if header.sequence != sequence:
                    raise self._fault("a message that is replayed or out of order")
                if header.HasField("goodbye"):
                    failed, delay = bool(header.goodbye.failure), _GRACE_SECONDS
                    ending = (
                        f"{self.peer} stopped: {header.goodbye.failure}"
                        if failed
                        else f"{self.peer} left the session before the script's end"
                    )
                    return
                if not self._discarding:
                    self._accept(header, chunk)
        except DecodeError:
            ending, delay = str(self._fault("a message that cannot be decoded")), 0
        except PartyError as refusal:
            ending, delay = str(refusal), 0
        finally:
            with self._changed:
                self.ended, self._filling = ending, None
                if self.alarm and self.alarm[1] == self._lost:
                    self.alarm = None  # now we know better
                if failed:
                    self._sound(ending, delay)
                self._changed.notify_all()

    def _fault(self, what: str) -> CheatingError:
        return CheatingError(f"{DEPARTED}: {self.peer} sent {what}")

    @property
    def _lost(self) -> str:
        return f"lost the connection to {self.peer}, which was killed, is frozen or is cut off"

    def _accept(self, header: Header, chunk: memoryview) -> None:
        if self._filling is None:
            if chunk and not header.HasField("frame"):
                raise self._fault("an oversized frame")
            arrival = self._note(header)
            if arrival is None or self._discarding:
                return
            self._filling, self._filled = (arrival, np.empty(arrival.frame.size, np.uint8)), 0
        arrival, data = self._filling
        due = min(wire.CHUNK_BYTES, data.nbytes - self._filled)
        if len(chunk) != due:
            raise self._fault(f"{'a truncated' if len(chunk) < due else 'an oversized'} frame")
        data.data[self._filled : self._filled + due] = chunk
        self._filled += due
        if self._filled == data.nbytes:
            with self._changed:
                arrival.data, self._filling = data, None
                self._changed.notify_all()

    def _note(self, header: Header) -> _Arrival | None:
        """Acts on a header, and waits until there is room for the frame that it opens."""
        arrival = None
        with self._changed:
            if header.consumed:
                if not self.outbox.has_credit():
                    self._changed.notify_all()
                self.outbox.acknowledged = header.consumed
            if header.HasField("operation"):
                self._backlog += wire.weight(header.operation.ByteSize())
                self._agreement.theirs.append(header.operation)
                self._compare()
                self._changed.notify_all()
            if header.HasField("frame"):
                arrival = _Arrival(header.frame)
                self._backlog += wire.weight(header.frame.size)
                self._arrivals.append(arrival)
                if header.frame.size > wire.CHUNK_BYTES or self._backlog > BACKLOG_BYTES:
                    self._changed.notify_all()
            while self._backlog > BACKLOG_BYTES and not (self._discarding or (arrival and arrival.vouched)):
                self._changed.wait()
        return arrival

    def _compare(self) -> None:
        if pair := self._agreement.next_pair():
            ours, theirs = pair
            if ours != theirs and not self._disagrees:
                self._disagrees = True
                self._sound(self._agreement.describe(ours, theirs), 0)
            self._consume(theirs.ByteSize())

    def _consume(self, size: int) -> None:
        if self._backlog > BACKLOG_BYTES:
            self._changed.notify_all()
        self._backlog -= wire.weight(size)
        self._consumed += wire.weight(size)
        if self._consumed - self._acknowledged >= LEAD_BYTES // 2:
            self._acknowledged = self._consumed
            self.outbox.post(Header(consumed=self._consumed))

    def _sound(self, reason: str, delay: float) -> None:
        alarm = (time.monotonic() + delay, reason)
        self.alarm = min(self.alarm or alarm, alarm)
        self._changed.notify_all()
