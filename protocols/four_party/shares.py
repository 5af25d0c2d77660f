"""Replicated shares, and the one way in which a value that two parties know becomes shared.

A secret is the sum of four shares, and party j holds all but share j. So any two shares are known to two
parties. The first two add up to one *half* of the secret, and the last two to the other half. The sharing
and its product are those of Dalskov, Escudero and Keller (USENIX Security 2021).
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from protocols.four_party.checked import joint_send
from protocols.interface import ArrayFunction, Secret
from protocols.ring import BIT, IntegerRing, Ring
from protocols.runtime import Data, Graph, Purpose, Shape, Tensor, group_of

PARTIES = range(4)
HOLDERS = [group_of(*(party for party in PARTIES if party != share)) for share in PARTIES]
HALVES = (0, 1), (2, 3)  # the shares of each. The parties with the other two numbers know it

Term = Data | None  # None is zero
# Given a share of each half, a term that the two parties who hold both can work out.
Cross = Callable[[int, int], Term]
Terms = Mapping[tuple[int, ...], Term]  # by two shares, likewise


class Shares(Secret):
    """It may be at hand in two more forms, which took fewer messages. Only those that are used are sent.

    They are its two `halves` and, for a bit, the `terms` of the round that made it.
    """

    def __init__(
        self,
        ring: Ring,
        shape: Shape,
        shares: Sequence[Term],
        halves: Sequence[Term] | None = None,
        public: Data | None = None,
    ) -> None:
        super().__init__(ring, shape)
        self.shares, self.halves = shares, halves
        self.public = public  # the value, if it is no secret after all
        self.terms: Callable[[], Terms] | None = None
        self.depth = 0  # the linear steps that its terms have still to take
        self.opened: Opened | None = None  # of a bit; or of an integer that is one
        self.as_integer: dict[Ring, Shares] = {}


class Opened(NamedTuple):
    """A bit is the XOR of these."""

    masked: Tensor  # at every party
    mask: Shares  # it depends on no input


class Quartet:
    """The four parties of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._turns = itertools.count()

    def total(self, ring: Ring, shape: Shape, terms: Iterable[Term]) -> Any:
        present = [term for term in terms if term is not None]
        if len(present) < 2:
            return present[0] if present else None
        return self.graph.local(ring.add if len(present) == 2 else ring.add_all, shape, *present)

    def held(self, ring: Ring, shape: Shape, term: Term, holders: Iterable[int]) -> Tensor:
        """As a tensor that just these parties have."""
        group = group_of(*sorted(holders))
        if isinstance(term, Tensor) and term.holders == group:
            return term
        return self.graph.each(
            shape, dict.fromkeys(sorted(group), ring.zeros(shape) if term is None else term)
        )

    def halves(self, x: Shares) -> Sequence[Term]:
        if x.halves is not None:
            return x.halves
        return [self.total(x.ring, x.shape, (x.shares[j] for j in half)) for half in HALVES]

    def half(self, x: Shares, side: int) -> Tensor:
        return self.held(x.ring, x.shape, self.halves(x)[side], HALVES[1 - side])

    def terms(self, x: Shares) -> Terms:
        return x.terms() if x.terms else dict(zip(HALVES, self.halves(x)))

    def _route(self, pair: Sequence[int]) -> tuple[int, int, int]:
        """From the two other parties to one of these. The roles rotate, so as to load all links."""
        turn = next(self._turns)
        sender, witness = sorted(set(PARTIES) - set(pair), reverse=turn % 4 > 1)
        return sender, witness, pair[turn % 2]

    def _split(
        self, ring: Ring, value: Data, pair: Sequence[int], width: int, purpose: Purpose = "opening"
    ) -> dict[int, Tensor]:
        """Those two shares of a value that the two other parties know. One is a draw, and one is sent."""
        graph, route = self.graph, self._route(pair)
        receiver = route[-1]
        pad = graph.draw(ring, value.shape, HOLDERS[receiver])
        rest = joint_send(
            graph, ring, graph.local(ring.subtract, value.shape, value, pad), route, width, purpose
        )
        return {j: pad if j == receiver else rest for j in pair}

    def shared(
        self,
        ring: Ring,
        shape: Shape,
        own: Sequence[Term] = (None, None),
        cross: Cross | None = None,
        width: int | None = None,
        purpose: Purpose = "opening",
    ) -> Shares:
        """The sum of a term for each half, which those who know that half know, and of the cross terms.

        It takes one round, and is right modulo 2^width.
        """
        crossed: Terms = {pair: cross(*pair) for pair in itertools.product(*HALVES)} if cross else {}
        result = self._assembled(ring, shape, own, crossed, width or ring.bits, purpose)
        if crossed and not isinstance(ring, IntegerRing):
            result.terms = lambda: {**crossed, **dict(zip(HALVES, own))}
        return result

    def _assembled(
        self, ring: Ring, shape: Shape, own: Sequence[Term], crossed: Terms, width: int, purpose: Purpose
    ) -> Shares:
        def split(terms: Terms) -> list[dict[int, Tensor]]:
            return [self._split(ring, x, pair, width, purpose) for pair, x in terms.items() if x is not None]

        first, second = split(crossed), split(dict(zip(HALVES, own)))
        early = [self.total(ring, shape, (each.get(j) for each in first)) for j in PARTIES]
        halves = [self.total(ring, shape, [x, *(early[j] for j in js)]) for x, js in zip(own, HALVES)]
        shares = [self.total(ring, shape, [early[j], *(each.get(j) for each in second)]) for j in PARTIES]
        return Shares(ring, shape, shares, halves if second else None)

    def of_half(
        self, ring: Ring, side: int, value: Data, width: int | None = None, purpose: Purpose = "opening"
    ) -> Shares:
        """A value that is known to those who know that half."""
        own = (None, value) if side else (value, None)
        return self.shared(ring, value.shape, own, width=width, purpose=purpose)

    def opened(self, bit: Shares) -> Opened:
        """Each term goes to both parties that lack it, under a pad for each. The mask is the sum of the pads.

        So a bit is opened in the round that would have shared it.
        """
        graph, shape, heard = self.graph, bit.shape, []
        pads: list[list[Tensor]] = [[] for _ in PARTIES]
        terms: dict[tuple[int, ...], Any] = {pair: x for pair, x in self.terms(bit).items() if x is not None}
        for pair, term in terms.items():
            for party in pair:
                pads[party].append(graph.draw(BIT, shape, HOLDERS[party]))
                term = graph.local(BIT.subtract, shape, term, pads[party][-1])
            sender, witness, _ = self._route(pair)
            routes = (sender, witness, pair[0]), (witness, sender, pair[1])
            sent = {route[-1]: joint_send(graph, BIT, term, route, 1, "opening") for route in routes}
            heard.append(graph.each(shape, {sender: term, witness: term, **sent}))
        mask = Shares(BIT, shape, [self.total(BIT, shape, own) for own in pads])
        return Opened(self.held(BIT, shape, self.total(BIT, shape, heard), PARTIES), mask)

    def product(
        self,
        function: ArrayFunction,
        shape: Shape,
        x: Shares,
        y: Shares,
        width: int | None = None,
        purpose: Purpose = "opening",
        seconds: float = 0.0,
    ) -> Shares:
        """By any bilinear function. One call of it takes so many `seconds`."""

        def term(a: Term, b: Term) -> Term:
            if a is None or b is None:
                return None
            result = self.graph.local(function, shape, a, b)
            result.extra_seconds = seconds
            return result

        def cross(g: int, h: int) -> Term:
            return self.total(x.ring, shape, [term(x.shares[g], y.shares[h]), term(x.shares[h], y.shares[g])])

        return self.shared(
            x.ring, shape, list(map(term, self.halves(x), self.halves(y))), cross, width, purpose
        )

    def moved(self, move: ArrayFunction, x: Shares, order: Tensor, outsider: int) -> Shares:
        """x in an order that all but one party know. That one gets new shares, and so cannot follow it."""

        def ordered(term: Term) -> Term:
            return None if term is None else self.graph.local(move, x.shape, term, order)

        side = outsider // 2
        own = [ordered(half) if i == side else None for i, half in enumerate(self.halves(x))]
        crossed: Terms = {(outsider, j): ordered(x.shares[j]) for j in HALVES[1 - side]}
        return self._assembled(x.ring, x.shape, own, crossed, x.ring.bits, "opening")
