"""What a transport must do, and how its traffic is counted.

Parties are numbered by rank. A party's side of a computation is a *conversation*: a generator that
yields an `Exchange` for each round and is sent the frames that arrived. It does no input or output
itself, so the simulator and gRPC drive the same code.
"""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from protocols.runtime.streams import Streams

Link = tuple[int, int]  # sender, receiver

# What parties must agree on for an operation, such as {"operation": "reveal", "receiver": "alice"}.
OperationHeader = Mapping[str, str]

# A sender may lead by this many frames of any size, so credit arrives rounds before it is needed.
LEAD_FRAMES = 8

DIVERGED = (
    "values computed in the clear during the run differ, so they might have taken different branches. Their "
    "processors may round differently: compare or round such a value on shares, and reveal the outcome"
)


class Exchange(NamedTuple):
    """One party's part in one round. Every party yields the same number of these."""

    sizes: Mapping[Link, int]  # the frame on each link in use, this party's or not, in bytes
    outgoing: Mapping[int, Sequence[np.ndarray]]  # by receiver: the uint8 pieces that make its frame
    effort: int = 0  # roughly how many words this party will touch before its next exchange
    reveals: bool = False  # whether what this party sends opens a value
    meanwhile: Sequence[Callable[[], None]] = ()  # work that may be done between sending and receiving
    # Answered not with its own frames but with those of the late one before, or with none. The last is empty.
    late: bool = False


Frames = Mapping[int, np.ndarray]  # by sender: a uint8 array, aligned to 8 bytes
Conversation = Generator[Exchange, Frames, Any]


@dataclass
class PartyContext:
    """What a party brings to a conversation."""

    rank: int
    streams: Streams
    # In a checked simulation, the values that each party shows the observer.
    taps: Mapping[int, deque[Any]] = field(default_factory=dict)
    kept: Mapping[str, Any] = field(default_factory=dict)  # from the protocol's set-up step
    parameters: Sequence[Any] = ()  # the values of this run's, by index
    evidence: dict[Any, list[Any]] = field(default_factory=dict)  # what each guarded program has left so far


@dataclass(frozen=True)
class Traffic:
    """The longest chain of messages, and the bytes of all frames on all links."""

    rounds: int = 0
    bytes: int = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.rounds + other.rounds, self.bytes + other.bytes)

    def __sub__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.rounds - other.rounds, self.bytes - other.bytes)


class Meter:
    """Counts the traffic of one operation, with a Lamport clock for each party."""

    def __init__(self) -> None:
        self.clocks: dict[int, int] = defaultdict(int)
        self.bytes = 0
        self._transcript = b""
        self._at_turn: dict[int, int] = {}
        self._on_the_way: list[tuple[int, int]] = []

    def record(self, sizes: Mapping[Link, int], transcript: bytes = b"", late: bool = False) -> None:
        """When the transcript hash changes, a party opens no frame until every other has said so."""
        if transcript != self._transcript:
            self._wait()
            self._transcript, self._at_turn = transcript, dict(self.clocks)
        arrivals = [(receiver, self.clocks[sender] + 1) for sender, receiver in sizes]
        arrivals += [(to, time + 1) for _, to in sizes for peer, time in self._at_turn.items() if peer != to]
        self._wait()
        self._on_the_way = arrivals
        if not late:
            self._wait()
        self.bytes += sum(sizes.values())

    def _wait(self) -> None:
        while self._on_the_way:
            receiver, time = self._on_the_way.pop()
            self.clocks[receiver] = max(self.clocks[receiver], time)

    @property
    def traffic(self) -> Traffic:
        return Traffic(max(self.clocks.values(), default=0), self.bytes)


class Transport(ABC):
    """Carries the conversations of the parties that live in this process."""

    local: tuple[int, ...]  # their ranks
    traffic: Traffic
    timeout: float | None = None  # the seconds after which a silent party counts as dead
    may_cheat = False  # whether a party may, and so tell each peer another note

    @abstractmethod
    def execute(
        self, header: OperationHeader, converse: Callable[[PartyContext], Conversation]
    ) -> dict[int, Any]:
        """Runs one conversation for each local party, on fresh streams; returns their results by rank."""

    @abstractmethod
    def announce(self, header: OperationHeader, notes: Mapping[int, bytes]) -> list[bytes]:
        """Tells every party a short public note from each local one; returns all notes by rank.

        It returns only once every party has agreed to `header` and to everything before them.
        """

    @abstractmethod
    def close(self, failure: str | None = None) -> None:
        """Ends the session. `failure`, which must hold no secret, tells the peers why."""

    def _count_notes(self, notes: Sequence[bytes]) -> None:
        """With the hash of them all that each party echoes, if one may cheat."""
        size = sum(map(len, notes)) + self.may_cheat * len(notes) * hashlib.sha256().digest_size
        self.traffic += Traffic(1 + self.may_cheat, size * (len(notes) - 1))
