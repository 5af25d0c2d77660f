"""A protocol of your own: additive shares and Beaver's triples, written against the core alone.

The computing parties hold shares that add up to the secret. To multiply, they use a random triple
(a, b, ab), as in Beaver, "Efficient Multiparty Protocols Using Circuit Randomization" (CRYPTO 1991). The
helper deals the triples and receives nothing but results. Everything else, from comparison to sorting,
comes from `protocols.defaults`. It is slow, since those are textbook circuits.

The module `protocols` is internal, and may change between releases.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from protocols.defaults import Protocol
from protocols.interface import ArrayFunction, Roles, Secret
from protocols.ring import IntegerRing, Ring
from protocols.runtime.graph import Data, Purpose, Shape, Tensor


class Shares(Secret):
    """`shares` names another array at each computing party. A constant also keeps its `public` value."""

    def __init__(self, ring: Ring, shares: Tensor, public: Data | None = None) -> None:
        super().__init__(ring, shares.shape)
        self.shares, self.public = shares, public


class Beaver(Protocol[Shares]):
    roles = Roles(fewest=3, has_helper=True)

    @functools.cached_property
    def computing(self) -> list[int]:
        return [party for party in self.graph.parties if party != self.helper]

    def constant(self, ring: Ring, public: Data) -> Shares:
        """The first party's share is the value, and the others' are zero."""
        first, *others = self.computing
        shares = {first: public} | dict.fromkeys(others, ring.zeros(public.shape))
        return Shares(ring, self.graph.each(public.shape, shares), public)

    def linear(
        self, function: ArrayFunction, shape: Shape, secrets: Sequence[Shares], publics: Sequence[Any] = ()
    ) -> Shares:
        """Each party applies the function to its own shares."""
        shares = self.graph.local(function, shape, *(x.shares for x in secrets), *publics)
        return Shares(secrets[0].ring, shares)

    def multiply(self, x: Shares, y: Shares) -> Shares:
        ring, shape = x.ring, x.shape
        for secret, other in ((x, y), (y, x)):
            if other.public is not None:
                return self.linear(ring.multiply, shape, [secret], [other.public])
        assert self.helper is not None
        # 1. The helper draws a and b from its private stream, and deals them and c = ab.
        a, b = (self.graph.draw(ring, shape, frozenset({self.helper})) for _ in range(2))
        triple = a, b, self.graph.local(ring.multiply, shape, a, b)
        a_, b_, c_ = (self._deal(ring, value, self.helper, "preprocessing") for value in triple)
        # 2. The parties open d = x - a and e = y - b, which are uniform.
        d, e = self._open(self.subtract(x, a_)), self._open(self.subtract(y, b_))
        # 3. What is left is linear: xy = (d + a) y = dy + a (e + b) = dy + ea + c.
        dy, ea = self.linear(ring.multiply, shape, [y], [d]), self.linear(ring.multiply, shape, [a_], [e])
        return self.add(self.add(dy, ea), c_)

    def share(self, ring: Ring, data: Tensor, owner: int) -> Shares:
        return self._deal(ring, data, owner, "input")

    def reveal(self, x: Shares, receivers: Sequence[int], width: int) -> Tensor:
        total = self._add_up(x.ring, self.additive_shares(x), self.graph.parties, receivers, width, "reveal")
        if isinstance(x.ring, IntegerRing):
            return self.graph.local(x.ring.low_bits, x.shape, total, width)
        return total

    def additive_shares(self, x: Shares) -> Tensor:
        """Every two parties add a sharing of zero, so that the shares tell their sum and no more."""
        graph, ring = self.graph, x.ring
        shares: dict[int, Any] = dict.fromkeys(graph.parties, ring.zeros(x.shape))
        shares |= dict.fromkeys(self.computing, x.shares)
        for pair in itertools.combinations(graph.parties, 2):
            pad = graph.draw(ring, x.shape, frozenset(pair))
            for party, operation in zip(pair, (ring.add, ring.subtract)):
                shares[party] = graph.local(operation, x.shape, graph.at(party, shares[party]), pad)
        return graph.each(x.shape, shares)

    def from_additive_shares(self, ring: Ring, shares: Tensor) -> Shares:
        assert self.helper is not None
        own = Shares(ring, self.graph.each(shares.shape, dict.fromkeys(self.computing, shares)))
        return self.add(own, self.share(ring, self.graph.at(self.helper, shares), self.helper))

    def _deal(self, ring: Ring, value: Tensor, owner: int, purpose: Purpose) -> Shares:
        """All shares but one expand from a key that the owner has in common with their party."""
        graph, shape = self.graph, value.shape
        last = owner if owner in self.computing else self.computing[-1]
        others = [party for party in self.computing if party != last]
        shares = {party: graph.draw(ring, shape, frozenset({owner, party})) for party in others}
        drawn = graph.local(ring.add_all, shape, *shares.values())
        rest = graph.local(ring.subtract, shape, graph.at(owner, value), drawn)
        shares[last] = rest if last == owner else graph.send(ring, rest, owner, last, ring.bits, purpose)
        return Shares(ring, graph.each(shape, shares))

    def _open(self, x: Shares) -> Tensor:
        return self._add_up(x.ring, x.shares, self.computing, self.computing, x.ring.bits, "opening")

    def _add_up(
        self, ring: Ring, shares: Tensor, holders: Any, receivers: Any, width: int, purpose: Purpose
    ) -> Tensor:
        """Each receiver gets the other holders' shares, and adds its own."""
        graph, totals = self.graph, {}
        for receiver in receivers:
            senders = [party for party in holders if party != receiver]
            received = [graph.send(ring, shares, sender, receiver, width, purpose) for sender in senders]
            totals[receiver] = graph.local(ring.add_all, shares.shape, shares, *received)
        return graph.each(shares.shape, totals)


if __name__ == "__main__":
    import jax
    import jax.numpy as jnp

    import spu_kernels as sk
    from protocols.registry import PROTOCOLS

    PROTOCOLS["beaver"] = Beaver
    for function in (jnp.max, jax.nn.softmax, jnp.argsort):
        secure = sk.secure(function, protocol="beaver", numbers="fixed")
        print(function.__name__, secure(jnp.array([1.5, -2.0, 0.25, 3.0])))
