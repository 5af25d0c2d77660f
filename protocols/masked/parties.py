"""The parties of the masked protocol, and the only messages that they send while computing.

Both kinds are uniform to their receivers: a correction is covered by the other parties' shares, and an
opening by its sender's pad. The helper's role is as in ASTRA and, for more parties, Asterisk (Karmakar and
others, S&P 2024).
"""

import math
from typing import NamedTuple

import numpy as np

from protocols.costs import Network, price
from protocols.ring import Ring
from protocols.runtime import Data, Graph, Shape, Tensor, group_of

_AHEAD = 0.01  # of their time, for which bits sent ahead count: they also wait in memory
_WORK = 2  # computing counts double, since a fast link gains nothing by it
_THRIFT = 8  # times over, a gadget must pay for dealing widely in the run: others may share its round


class Prices(NamedTuple):
    """What the gadgets' planners go by."""

    network: Network
    online_links: int
    dealing: float  # what a dealt bit counts for

    def seconds(self, rounds: float, opened: float = 0, dealt: float = 0, work: float = 0) -> float:
        return price(self.network, rounds, opened * self.online_links + dealt * self.dealing) + _WORK * work

    @property
    def is_ahead(self) -> bool:
        return self.dealing < 1

    @property
    def thrifty(self) -> "Prices":
        return self if self.is_ahead else self._replace(dealing=_THRIFT)


class Parties:
    def __init__(self, graph: Graph, network: Network, helper: int) -> None:
        self.graph, self.network, self.helper = graph, network, helper
        self.computing = tuple(party for party in graph.parties if party != helper)
        self.online_links = len(self.computing) * (len(self.computing) - 1)
        # A constant joins a sharing through one party's share.
        self.is_leader = graph.each((), {party: party == self.computing[0] for party in self.computing})
        self._bits_dealt = dict.fromkeys(self.computing, 0)

    def prices(self, *masks: Data) -> Prices:
        """For a gadget whose dealing depends on these."""
        return Prices(self.network, self.online_links, _AHEAD if self.graph.is_ahead(*masks) else 1)

    def with_helper(self, ring: Ring, shape: Shape, party: int) -> Tensor:
        """Fresh randomness that only `party` and the helper have."""
        return self.graph.draw(ring, shape, group_of(party, self.helper))

    def _sum(self, ring: Ring, first: Tensor, *others: Tensor) -> Tensor:
        if not others:
            return first
        return self.graph.local(ring.add if len(others) == 1 else ring.add_all, first.shape, first, *others)

    def pads(self, ring: Ring, shape: Shape) -> tuple[Tensor, Tensor]:
        """A fresh random array, for no message: the helper's copy, and the computing parties' shares."""
        draws = {party: self.with_helper(ring, shape, party) for party in self.computing}
        return self._sum(ring, *draws.values()), self.graph.each(shape, draws)

    def deal(self, ring: Ring, value: Data, width: int, drawer: int | None = None) -> Tensor:
        """Shares, modulo 2^width, of what the helper knows. One is sent, but never to the `drawer`."""
        graph, shape = self.graph, value.shape
        receiver = min((x for x in self.computing if x != drawer), key=self._bits_dealt.__getitem__)
        self._bits_dealt[receiver] += math.prod(shape) * width
        draws = {party: self.with_helper(ring, shape, party) for party in self.computing if party != receiver}
        others = self._sum(ring, *draws.values())
        correction = graph.local(ring.subtract, shape, graph.at(self.helper, value), others)
        received = graph.send(ring, correction, self.helper, receiver, width, "preprocessing")
        return graph.each(shape, {**draws, receiver: received})

    def open(self, ring: Ring, shares: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
        """Opens r - s modulo 2^width, for a shared s and a fresh r. Returns that, r, and shares of r."""
        graph, shape = self.graph, shares.shape
        mask, pads = self.pads(ring, shape)
        padded = graph.local(ring.subtract, shape, pads, shares)
        opened = {}
        for receiver in self.computing:
            senders = [party for party in self.computing if party != receiver]
            received = [graph.send(ring, padded, sender, receiver, width, "opening") for sender in senders]
            opened[receiver] = self._sum(ring, padded, *received)
        return graph.each(shape, opened), mask, pads

    def at_leader(self, ring: Ring, known: Data) -> Tensor:
        """Shares of what all computing parties know."""
        zeros: np.ndarray = ring.zeros(known.shape)
        return self.graph.each(known.shape, dict.fromkeys(self.computing, zeros) | {self.computing[0]: known})
