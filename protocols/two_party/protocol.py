"""The two-party protocol's gadgets behind the common interface."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from protocols.boolean import comparators
from protocols.boolean.circuit import Circuit
from protocols.boolean.planes import as_bits
from protocols.costs import Cost, Costs, Network, price
from protocols.defaults import Fraction, Polynomials, Shuffle
from protocols.differences import Differences, Words
from protocols.interface import ArrayFunction, Roles, Secret
from protocols.ranges import RangeTest
from protocols.ring import BIT, IntegerRing, Ring
from protocols.runtime import Data, Graph, Shape, Tensor, time_of
from protocols.two_party import garbling, lookup, ranges, set_up, shuffle
from protocols.two_party.pair import PARTIES, Pair
from protocols.two_party.products import Products
from protocols.two_party.selection import Selection

_TRANSFER_ROUNDS = 2  # before the first silent transfer is ready
_PRODUCT_WORDS, _SELECTION_WORDS = 64, 3  # what one of each sends, where there are few


class Shares(Secret):
    """`data` is each party's additive share."""

    def __init__(
        self, ring: Ring, data: Data, public: Data | None = None, bit: "Shares | None" = None
    ) -> None:
        super().__init__(ring, data.shape)
        self.data: Any = data
        self.public = public
        self.bit = bit  # the same value as a bit, by which a product is far cheaper
        self.as_integer: dict[Ring, Shares] = {}


class TwoParty(Differences[Shares]):
    roles = Roles(fewest=2, has_helper=False, most=2)

    def __init__(self, graph: Graph, ring: IntegerRing, network: Network, helper: None) -> None:
        super().__init__(graph, ring, network, helper)
        graph.lead = 2  # the parties mostly speak in turns
        self._pair = Pair(graph, ring, network)
        self._selection = Selection(self._pair)
        self._products = Products(self._selection)

    @property
    def costs(self) -> Costs:
        """Rounded from the table in docs/two-party.md. A row of a table is cheap beside a product."""
        return Costs(self.network, Cost(4, 900), Cost(1, 130), Cost(2, 2000), 70, 80, 500, 8, 0.5)

    def set_up(self) -> dict[str, Tensor]:
        return set_up.set_up(self._pair)

    def set_up_wide(self) -> dict[str, Tensor]:
        pair = Pair(self.graph, self.wide.ring, self.network)
        return {} if self.wide is self else set_up.set_up(pair, with_transfers=False)

    def _in_ring(self, ring: IntegerRing) -> "TwoParty":
        twin = TwoParty(self.graph, ring, self.network, None)
        twin._selection.transfers = self._selection.transfers
        return twin

    # The core

    def constant(self, ring: Ring, public: Data) -> Shares:
        return Shares(ring, self._pair.both(0, public, ring.zeros(public.shape)), public)

    def linear(self, function: ArrayFunction, shape: Shape, secrets: Any, publics: Any = ()) -> Shares:
        ring, local = secrets[0].ring, self.graph.local
        if all(each.public is not None for each in secrets):
            return self.constant(ring, local(function, shape, *(each.public for each in secrets), *publics))
        return Shares(ring, local(function, shape, *(each.data for each in secrets), *publics))

    def move(self, function: ArrayFunction, shape: Shape, secrets: Any, publics: Any = ()) -> Shares:
        moved = self.linear(function, shape, secrets, publics)
        if all(each.bit for each in secrets):
            moved.bit = self.move(function, shape, [each.bit for each in secrets], publics)
        return moved

    def multiply(self, x: Shares, y: Shares) -> Shares:
        for secret, other in ((x, y), (y, x)):
            if other.public is not None:
                return self._times(secret, other.public)
        if x.ring is BIT:
            cross = [self._selection.times_bit(BIT, x.data, y.data, party) for party in PARTIES]
            straight = self.graph.local(BIT.multiply, x.shape, x.data, y.data)
            return Shares(BIT, self.graph.local(BIT.add_all, x.shape, straight, *cross))
        for secret, other in ((x, y), (y, x)):
            if other.bit:
                return self._select(other.bit, secret, self.ring.bits)
        return Shares(self.ring, self._products.multiply(x.data, y.data))

    def _select(self, bit: Shares, x: Shares, width: int) -> Shares:
        """(b ⊕ b')x is bx + b'(1 - 2b)x, for each party's share x. The bit may lack x's last axes."""
        ring, local, spare = self.ring, self.graph.local, (1,) * (len(x.shape) - len(bit.shape))
        own = local(
            lambda x, b: ring.multiply(x, ring.from_integers(b.reshape(b.shape + spare))),
            x.shape,
            x.data,
            bit.data,
        )
        signed = local(lambda x, own: ring.subtract(x, ring.add(own, own)), x.shape, x.data, own)
        cross = [self._selection.times_bit(ring, signed, bit.data, party, width) for party in PARTIES]
        return Shares(ring, local(ring.add_all, x.shape, own, *cross))

    def share(self, ring: Ring, data: Tensor, owner: int) -> Shares:
        """The other party's share says nothing of the input, so the owner may know it too."""
        theirs = self.graph.draw(ring, data.shape, frozenset(PARTIES))
        return Shares(
            ring, self._pair.both(owner, self.graph.local(ring.subtract, data.shape, data, theirs), theirs)
        )

    def reveal(self, x: Shares, receivers: Sequence[int], width: int) -> Tensor:
        ring, local = x.ring, self.graph.local
        heard = {party: self._pair.send(ring, x.data, 1 - party, "reveal", width) for party in receivers}
        value = local(ring.add, x.shape, x.data, self.graph.each(x.shape, heard))
        return local(ring.low_bits, x.shape, value, width) if isinstance(ring, IntegerRing) else value

    def additive_shares(self, x: Shares) -> Tensor:
        pad = self.graph.draw(x.ring, x.shape, frozenset(PARTIES))
        return self._pair.both(
            0, *(self.graph.local(step, x.shape, x.data, pad) for step in (x.ring.add, x.ring.subtract))
        )

    def from_additive_shares(self, ring: Ring, shares: Tensor) -> Shares:
        return Shares(ring, shares)

    def parts(self, x: Shares, ready: bool) -> list[Tensor]:
        return [x.data]

    # The first party's share is m, and the second's is -r

    def _words(self, x: Shares, width: int | None = None) -> Words:
        return self.graph.at(0, x.data), self.graph.local(x.ring.negate, x.shape, self.graph.at(1, x.data))

    def _difference(self, ring: Ring, m: Data, r: Data) -> Shares:
        return Shares(ring, self._pair.both(0, m, self.graph.local(ring.negate, r.shape, r)))

    def _and_of(self, bits: Data, width: int) -> Tensor:
        """Shares modulo 2^width of one party's bit times the other's."""
        numbers = self.graph.local(self.ring.from_integers, bits.shape, bits)
        return self._selection.times_bit(self.ring, numbers, bits, self._pair.quieter, width)

    def _unwrapped(self, scaled: Words, words: Words, fraction: Fraction) -> Shares:
        ring, local, (m, r), top = self.ring, self.graph.local, words, self.ring.bits - 1
        bits = self._pair.both(
            0, local(lambda m: ~ring.bit(m, top), m.shape, m), local(ring.bit, r.shape, r, top)
        )
        wrap = Shares(ring, self._and_of(bits, max(ring.bits - fraction.trailing_zeros, 1)))
        return self.add(self._difference(ring, *scaled), self._times(wrap, fraction.numerator))

    def _evaluate(self, circuit: Circuit, known: Data, mask: Data, shape: Shape) -> Shares:
        return Shares(
            BIT, as_bits(self.graph, garbling.evaluate(self._selection, circuit, known, mask), shape)
        )

    def _tree(self, mask: Data, width: int, size: int, words: int = 1) -> comparators.Tree:
        return garbling.choose_tree(self.network, width, max(size, 64), words)

    # Gadgets

    def convert(self, bit: Shares) -> Shares:
        """b ⊕ b' is b + b' - 2bb'."""
        ring, local = self.ring, self.graph.local
        if bit.public is not None:
            return self.constant(ring, local(ring.from_integers, bit.shape, bit.public))
        if ring not in bit.as_integer:
            both, own = self._and_of(bit.data, ring.bits), local(ring.from_integers, bit.shape, bit.data)
            bit.as_integer[ring] = Shares(
                ring, local(lambda b, c: ring.subtract(b, ring.add(c, c)), bit.shape, own, both), bit=bit
            )
        return bit.as_integer[ring]

    def excess(self, tests: Sequence[RangeTest]) -> Shares:
        return Shares(BIT, ranges.excess(self._selection, tests, [self._words(test.x) for test in tests]))

    def excess_time(self, x: Shares, width: int) -> int:
        return max(time_of(x.data), 0 if self.graph.is_ahead() else _TRANSFER_ROUNDS) + 1

    def _contract(self, x: Shares, y: Shares) -> Shares:
        ring, shape = self.ring, self.ring.matmul_shape(x.shape, y.shape)
        (batch, m, n), k = shape, x.shape[2]
        if not batch * m * k * n:
            return self.constant(ring, ring.zeros(shape))
        if y.shape[0] < batch:
            return self._reshaped(self.contract(self._reshaped(x, (1, batch * m, k)), y), shape)
        direct, swapped = self._products.seconds(batch, m, k, n), self._products.seconds(batch, n, k, m)
        words = _SELECTION_WORDS if x.bit or y.bit else _PRODUCT_WORDS * ring.bits // 64
        if price(self.network, 0, batch * m * k * n * words * ring.bits) < min(direct, swapped):
            return super()._contract(x, y)
        if x.shape[0] < batch or swapped < direct:
            return self._transposed(self.contract(self._transposed(y), self._transposed(x)))
        return Shares(ring, self._products.contract(x.data, y.data))

    def _reshaped(self, x: Shares, shape: Shape) -> Shares:
        return self.move(lambda a: a.reshape(shape), shape, [x])

    def _transposed(self, x: Shares) -> Shares:
        return self.move(lambda a: a.swapaxes(1, 2), (x.shape[0], x.shape[2], x.shape[1]), [x])

    def one_hot(self, x: Shares, width: int, count: int, ring: Ring) -> Shares:
        if not x.size * width:
            return self.constant(ring, np.broadcast_to(ring.constant(1), (*x.shape, count)))
        index = lookup.flat_index(self._selection, x.ring, x.data)
        marks = Shares(BIT, lookup.one_hot(self._selection, index, width, count, x.shape))
        return marks if ring is BIT else self.convert(marks)

    def _signed_entries(self, index: Shares, table: np.ndarray) -> tuple[list[Shares], Shares]:
        flat = lookup.flat_index(self._selection, index.ring, index.data)
        entries, is_negated = lookup.signed_entries(self._selection, flat, index.ring is BIT, table)
        return [self._at(Shares(self.ring, entries), i) for i in range(table.shape[1])], Shares(
            BIT, is_negated
        )

    def _unsigned(self, x: Shares, is_negated: Shares, width: int, shape: Shape) -> Shares:
        wrong = self._select(is_negated, x, width)
        return self._reshaped(self.subtract(x, self.add(wrong, wrong)), shape)

    def look_up(self, index: Shares, table: np.ndarray, widths: Sequence[int]) -> list[Shares]:
        shape = index.shape[index.ring is BIT :]
        if not math.prod(shape):
            return [self.constant(self.ring, self.ring.zeros(shape)) for _ in widths]
        entries, is_negated = self._signed_entries(index, table)
        return [self._unsigned(entry, is_negated, width, shape) for entry, width in zip(entries, widths)]

    def piecewise(self, x: Shares, low: int, polynomials: Polynomials) -> Shares:
        if not x.size:
            return x
        words, table = self._words(x), polynomials.coefficients
        (constant, *slopes), is_negated = self._signed_entries(self._digit(words, low, self.ring.bits), table)
        powers = (
            Shares(self.ring, each) for each in lookup.offset_powers(self._selection, words, low, polynomials)
        )
        total = functools.reduce(self.add, map(self.multiply, slopes, powers), constant)
        return self._unsigned(total, is_negated, self.ring.bits, x.shape)

    def shuffle(self, rows: int, count: int) -> Shuffle:
        first = self._pair.quieter
        networks = [shuffle.Network(self._selection, rows, count, owner) for owner in (first, 1 - first)]

        def move(x: Shares, backwards: bool) -> Shares:
            data = x.data
            for network in networks[:: -1 if backwards else 1]:
                data = network.move(x.ring, data, backwards)
            return Shares(x.ring, data)

        return Shuffle(functools.partial(move, backwards=False), functools.partial(move, backwards=True))
