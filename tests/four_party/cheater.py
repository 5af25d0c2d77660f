"""A simulation in which one party alters what it sends, and the others go on for as long as they can."""

import hashlib
from collections import defaultdict

import numpy as np

from protocols.errors import CheatingError
from protocols.runtime import PartyContext, Streams, key_groups
from protocols.transports.simulator import Simulator

PARTIES = range(4)


def unchanged(number, piece):
    return piece


class Rigged(Simulator):
    """Its keys follow from a seed, so that a run with a cheater can be laid beside an honest one.

    `alter` is given each of the cheater's messages, with its number.
    """

    def __init__(self, cheater=None, alter=unchanged, seed=0):
        super().__init__(4, False, True)
        self.cheater, self._alter, self._seed, self._operations = cheater, alter, seed, 0
        self.sent = defaultdict(list)  # by sender: each message, with its receiver
        self.stopped = {}  # by party: its error, or None if it waits for one that has stopped

    def _contexts(self):
        self._operations += 1
        keys = {group: self.key(group) for group in key_groups(4)}
        return [PartyContext(rank, Streams({x: keys[x] for x in keys if rank in x}, b"")) for rank in PARTIES]

    def key(self, group):
        return hashlib.sha256(repr((self._seed, self._operations, sorted(group))).encode()).digest()

    def execute(self, header, converse):
        running = {party.rank: converse(party) for party in self._contexts()}
        inboxes, self.results = dict.fromkeys(running), {}
        while inboxes:
            exchanges = {}
            for rank, inbox in inboxes.items():
                try:
                    exchanges[rank] = running[rank].send(inbox)
                except StopIteration as end:
                    self.results[rank] = end.value
                except CheatingError as error:
                    self.stopped[rank] = error
            frames = {
                (sender, receiver): np.concatenate([self._send(sender, receiver, x) for x in pieces])
                for sender, exchange in exchanges.items()
                for receiver, pieces in exchange.outgoing.items()
            }
            inboxes = {}
            for rank, exchange in exchanges.items():
                due = [link for link in exchange.sizes if link[1] == rank]
                if all(link in frames for link in due):
                    inboxes[rank] = {link[0]: frames[link] for link in due}
                else:
                    self.stopped[rank] = None
        if self.stopped:
            raise next(filter(None, self.stopped.values()))
        return self.results

    def _send(self, sender, receiver, piece):
        piece = self._alter(len(self.sent[sender]), piece.copy()) if sender == self.cheater else piece
        self.sent[sender].append((receiver, piece))
        return piece


def _adding(*changes):
    """Of (message, word, amount), where the message counts from the one that is attacked."""

    def attack(first):
        def alter(number, piece):
            for later, word, amount in changes:
                if number == first + later:
                    piece.view(np.uint64)[[word]] += np.uint64(amount % 2**64)
            return piece

        return alter

    return attack


ATTACKS = {
    "the lowest bit": _adding((0, 0, 1)),
    "the top bit": _adding((0, -1, 1 << 63)),
    "two words that cancel": _adding((0, 0, 1 << 40), (0, -1, -1 << 40)),
    "two top bits, which cancel": _adding((0, 0, 1 << 63), (1, 0, 1 << 63)),
    "two messages that cancel": _adding((0, 0, 1), (1, 0, -1)),
}
