"""Every party in one process, in lockstep, exchanging serialised frames."""

import functools
import os
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from protocols.errors import PartyError
from protocols.ring.threads import together
from protocols.runtime import KEY_BYTES, Streams, key_groups
from protocols.runtime.transport import (
    DIVERGED,
    Conversation,
    Exchange,
    Frames,
    Meter,
    OperationHeader,
    PartyContext,
    Traffic,
    Transport,
)

# Below this many words a step, threads lose more to the interpreter lock than they gain.
_EFFORT_FOR_THREADS = 1 << 20


class Simulator(Transport):
    """With `observed`, one more rank follows the parties: the observer that checks their numbers."""

    def __init__(self, party_count: int, observed: bool, may_cheat: bool = False) -> None:
        self.may_cheat = may_cheat
        self._parties = range(party_count)
        self._groups = key_groups(party_count)
        self.local = tuple(range(party_count + observed))
        self.traffic = Traffic()

    def execute(
        self, header: OperationHeader, converse: Callable[[PartyContext], Conversation]
    ) -> dict[int, Any]:
        parties = self._contexts()
        conversations = list(map(converse, parties))
        results: dict[int, Any] = {}
        inboxes: list[Any] = [None] * len(conversations)
        on_the_way: list[Any] = [{} for _ in conversations]
        meter, effort = Meter(), 0

        def advance(rank: int) -> Any:
            frames, inboxes[rank] = inboxes[rank], None
            try:
                return conversations[rank].send(frames)
            except StopIteration as end:
                results[rank] = end.value

        turns = [functools.partial(advance, rank) for rank in self._parties]
        while True:
            exchanges = together(turns) if effort >= _EFFORT_FOR_THREADS else [turn() for turn in turns]
            if len({parties[rank].streams.transcript for rank in self._parties}) > 1:
                raise PartyError(f"the parties disagree: {DIVERGED}")
            for observer in self.local[len(self._parties) :]:
                advance(observer)
            if results:
                break
            effort = sum(exchange.effort for exchange in exchanges)
            inboxes[:] = self._deliver(exchanges, meter)
            if exchanges[0].late:
                inboxes[:], on_the_way = on_the_way, inboxes.copy()
            del exchanges
        self.traffic += meter.traffic
        return results

    def announce(self, header: OperationHeader, notes: Mapping[int, bytes]) -> list[bytes]:
        heard = [notes[rank] for rank in self._parties]
        self._count_notes(heard)
        return heard

    def close(self, failure: str | None = None) -> None:
        """Nobody else needs to be told."""

    def _contexts(self) -> list[PartyContext]:
        # New keys for every operation, so that even a forked process never repeats a mask.
        keys = {group: os.urandom(KEY_BYTES) for group in self._groups}
        taps: dict[int, deque[Any]] = {rank: deque() for rank in self._parties}
        return [
            PartyContext(
                rank, Streams({group: key for group, key in keys.items() if rank in group}, b""), taps
            )
            for rank in self.local
        ]

    def _deliver(self, exchanges: list[Exchange], meter: Meter) -> list[Frames]:
        frames = {
            (sender, receiver): np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
            for sender, exchange in enumerate(exchanges)
            for receiver, pieces in exchange.outgoing.items()
        }
        meter.record({link: frame.nbytes for link, frame in frames.items()}, late=exchanges[0].late)
        return [
            {sender: frame for (sender, receiver), frame in frames.items() if receiver == rank}
            for rank in self.local
        ]
