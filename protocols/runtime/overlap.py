"""Two ways to hold several conversations at once: in the same frames, or in alternate ones."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from protocols.runtime.schedule import Round
from protocols.runtime.transport import Conversation, Exchange, Frames, Link

_NOTHING = Exchange({}, {})


def side_by_side(rank: int, conversations: list[Conversation]) -> Conversation:
    """Runs conversations in the same rounds and frames; returns all their results."""
    if len(conversations) == 1:
        return [(yield from conversations[0])]
    conversations = list(map(_promptly, conversations))
    results: list[Any] = [None] * len(conversations)
    inboxes: dict[int, Any] = dict.fromkeys(range(len(conversations)))
    while True:
        exchanges: dict[int, Exchange] = {}
        for index, inbox in inboxes.items():
            try:
                exchanges[index] = conversations[index].send(inbox)
            except StopIteration as end:
                results[index] = end.value
        if not exchanges:
            return results

        sizes: dict[Link, int] = defaultdict(int)
        outgoing: dict[int, list[np.ndarray]] = defaultdict(list)
        places: dict[int, dict[int, slice]] = {index: {} for index in exchanges}
        for index, exchange in exchanges.items():
            for link, size in exchange.sizes.items():
                if link[1] == rank:
                    places[index][link[0]] = slice(sizes[link], sizes[link] + size)
                sizes[link] += size
            for peer, pieces in exchange.outgoing.items():
                outgoing[peer] += pieces
        _, _, efforts, reveals, chores, _ = zip(*exchanges.values())
        meanwhile = [chore for own in chores for chore in own]
        frames: Frames = yield Exchange(sizes, outgoing, sum(efforts), any(reveals), meanwhile)
        inboxes = {
            index: {sender: frames[sender][place] for sender, place in own.items()}
            for index, own in places.items()
        }


def alternately(first: Conversation, second: Conversation) -> Conversation:
    """Each computes and sends while the other's frames are on their way, so that no link falls idle."""
    slots: list[Conversation | None] = [_promptly(first), _promptly(second)]
    inboxes: list[Any] = [None, None]  # popped, so that a slot alone keeps its frames alive

    def advance(turn: int) -> Exchange:
        try:
            inbox = inboxes.pop(0)
            exchange = slot.send(inbox) if (slot := slots[turn]) else _NOTHING
        except StopIteration:
            slots[turn], exchange = None, _NOTHING
        return exchange._replace(late=True)

    yield advance(0)
    for turn in itertools.cycle((1, 0)):
        if not any(slots):
            return
        inboxes.append((yield advance(turn)))


def alternate_rounds(first: Iterable[Round], second: Iterable[Round]) -> Iterator[Round]:
    """What `alternately` sends."""
    pairs = itertools.zip_longest(filter(None, first), filter(None, second))
    for turn, following in itertools.pairwise(itertools.chain(*pairs, [None])):
        if turn:
            yield Round(turn, turn.seconds, late=following is not None)


def _promptly(conversation: Conversation) -> Conversation:
    """The same with no late exchange, for a place where none can be."""
    inbox: list[Any] = [None]
    held: list[Frames] = [{}]
    while True:
        try:
            exchanges = [conversation.send(inbox.pop())]
        except StopIteration as end:
            return end.value
        if exchanges[0].late:
            held.append((yield exchanges.pop()._replace(late=False)) if exchanges[0].sizes else {})
            inbox.append(held.pop(0))
        else:
            inbox.append((yield exchanges.pop()))
