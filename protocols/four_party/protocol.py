"""The four-party protocol's gadgets behind the common interface. None lets one party alone supply a value."""

import fractions
import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from protocols.boolean.circuit import Circuit
from protocols.boolean.comparators import Tree
from protocols.costs import Cost, Costs, Network, price
from protocols.crypto.symmetric import SEED_SHAPE, Stream
from protocols.defaults import Fraction, Shuffle
from protocols.differences import Differences, Words
from protocols.errors import UnsupportedError
from protocols.four_party import checked, evaluation, lookup, ranges
from protocols.four_party.shares import HALVES, HOLDERS, PARTIES, Opened, Quartet, Shares, Term, Terms
from protocols.interface import ArrayFunction, Roles
from protocols.noise import Noise, expand_part
from protocols.ranges import RangeTest
from protocols.ring import BIT, PLANES, IntegerRing, Ring
from protocols.runtime import Data, Graph, Group, Purpose, Shape, Tensor, group_of, time_of
from protocols.runtime.permutations import draw_permutations, permute, unpermute

_MATRIX_SECONDS = 5e-11  # for one product of two words
_DEEPEST = 8  # linear steps through which a bit keeps its terms
_WIDEST_VECTOR = 8  # bits of an index. A convolution takes time in the square of its length
_ALONE = 'with protocol="four_party", no party may hold a share alone'


def _time(terms: Sequence[Term]) -> int:
    return max(map(time_of, terms))


class FourParty(Differences[Shares]):
    roles = Roles(fewest=4, has_helper=False, most=4, may_cheat=True)
    stored_shape = (3,)

    def __init__(self, graph: Graph, ring: IntegerRing, network: Network, helper: None) -> None:
        super().__init__(graph, ring, network, helper)
        self._quartet = Quartet(graph)

    @property
    def costs(self) -> Costs:
        return Costs(self.network, Cost(6, 900), Cost(2, 780), Cost(4, 640), 384, 390, 64, 3, 4)

    def _in_ring(self, ring: IntegerRing) -> "FourParty":
        return FourParty(self.graph, ring, self.network, None)

    # The core

    def constant(self, ring: Ring, public: Data) -> Shares:
        first = self._quartet.held(ring, public.shape, public, HOLDERS[0])
        return Shares(ring, public.shape, [first, None, None, None], public=public)

    def linear(self, function: ArrayFunction, shape: Shape, secrets: Any, publics: Any = ()) -> Shares:
        ring, local = secrets[0].ring, self.graph.local
        if all(each.public is not None for each in secrets):
            return self.constant(ring, local(function, shape, *(each.public for each in secrets), *publics))

        def applied(*terms: Term) -> Term:
            present = [term for term in terms if term is not None]
            if len(present) == 1 < len(terms) and function == ring.add:
                return present[0]
            operands = [ring.zeros(x.shape) if term is None else term for x, term in zip(secrets, terms)]
            return local(function, shape, *operands, *publics) if present else None

        has_halves = any(each.halves for each in secrets)
        halves = list(map(applied, *map(self._quartet.halves, secrets))) if has_halves else None
        result = Shares(ring, shape, list(map(applied, *(each.shares for each in secrets))), halves)

        def terms() -> Terms:
            each = list(map(self._quartet.terms, secrets))
            return {pair: applied(*(own.get(pair) for own in each)) for pair in sorted(set().union(*each))}

        if any(x.terms for x in secrets) and (depth := max(x.depth for x in secrets)) < _DEEPEST:
            result.terms, result.depth = functools.cache(terms), depth + 1
        return result

    def move(self, function: ArrayFunction, shape: Shape, secrets: Any, publics: Any = ()) -> Shares:
        moved = self.linear(function, shape, secrets, publics)
        if all(each.opened for each in secrets):
            masked, masks = zip(*(each.opened for each in secrets))
            moved.opened = Opened(
                self.graph.local(function, shape, *masked, *publics),
                self.linear(function, shape, masks, publics),
            )
        return moved

    def multiply(self, x: Shares, y: Shares) -> Shares:
        for secret, other in ((x, y), (y, x)):
            if other.public is not None:
                return self._times(secret, other.public)
        for secret, other in ((x, y), (y, x)):
            # The product with a bit's mask need not wait for the bit.
            if other.opened and other.ring is not BIT and _time(secret.shares) < other.opened.masked.time:
                by_mask = self._quartet.product(x.ring.multiply, x.shape, secret, other.opened.mask)
                return self._unmasked(other.opened.masked, secret, by_mask)
        return self._quartet.product(x.ring.multiply, x.shape, x, y)

    def _unmasked(self, masked: Tensor, x: Shares, by_mask: Shares) -> Shares:
        """x times a bit, from x times its mask."""
        ring = self.ring

        def chosen(x: np.ndarray, by_mask: np.ndarray, masked: np.ndarray) -> np.ndarray:
            return np.where(masked, ring.subtract(x, by_mask), by_mask)

        return self.linear(chosen, x.shape, [x, by_mask], [masked])

    def share(self, ring: Ring, data: Tensor, owner: int) -> Shares:
        """The owner needs no share of its own number. It draws two others with their holders."""
        graph, (a, b, last) = self.graph, [(owner + step) % 4 for step in (1, 2, 3)]
        shares: dict[int, Term] = {j: graph.draw(ring, data.shape, HOLDERS[j]) for j in (a, b)}
        rest = functools.reduce(
            functools.partial(graph.local, ring.subtract, data.shape), shares.values(), data
        )
        shares[last] = checked.broadcast(graph, ring, rest, owner, (a, b))
        return Shares(ring, data.shape, list(map(shares.get, PARTIES)))

    def reveal(self, x: Shares, receivers: Sequence[int], width: int) -> Tensor:
        value = self._opened(x, receivers, width, "reveal")
        return (
            self.graph.local(x.ring.low_bits, x.shape, value, width)
            if isinstance(x.ring, IntegerRing)
            else value
        )

    def _opened(self, x: Shares, receivers: Sequence[int], width: int, purpose: Purpose) -> Tensor:
        """The value and the half that a receiver knows determine the other, so that needs no pad."""
        halves = [self._quartet.half(x, side) for side in (0, 1)]

        def value_at(party: int) -> Tensor:
            route, side = (party ^ 2, party ^ 3, party), party // 2
            sent = checked.joint_send(self.graph, x.ring, halves[side], route, width, purpose)
            return self.graph.local(x.ring.add, x.shape, sent, halves[1 - side])

        return self.graph.each(x.shape, {party: value_at(party) for party in receivers})

    def additive_shares(self, x: Shares) -> NoReturn:
        raise UnsupportedError(_ALONE)

    def from_additive_shares(self, ring: Ring, shares: Tensor) -> NoReturn:
        raise UnsupportedError(_ALONE)

    # The first half is m, and the second is -r

    def _words(self, x: Shares, width: int | None = None) -> Words:
        m, other = (self._quartet.half(x, side) for side in (0, 1))
        return m, other if x.ring is BIT else self.graph.local(x.ring.negate, x.shape, other)

    def _difference(self, ring: Ring, m: Data, r: Data) -> Shares:
        return self._quartet.shared(ring, m.shape, (m, self.graph.local(ring.negate, r.shape, r)))

    def _sides(self, values: Sequence[Data], **options: Any) -> list[Shares]:
        return [self._quartet.of_half(self.ring, side, value, **options) for side, value in enumerate(values)]

    def _unwrapped(self, scaled: Words, words: Words, fraction: Fraction) -> Shares:
        ring, local, (m, r), top = self.ring, self.graph.local, words, self.ring.bits - 1
        width = max(ring.bits - fraction.trailing_zeros, 1)
        bits = (
            local(lambda m: ring.from_integers(~ring.bit(m, top)), m.shape, m),
            local(ring.shift_right, r.shape, r, top),
        )
        low, high = self._sides(bits, width=width)
        wrap = self._quartet.product(ring.multiply, m.shape, low, high, width)
        return self.add(self._difference(ring, *scaled), self._times(wrap, fraction.numerator))

    def _evaluate(self, circuit: Circuit, known: Data, mask: Data, shape: Shape) -> Shares:
        return evaluation.evaluate(self._quartet, circuit, known, mask, shape)

    def _tree(self, mask: Data, width: int, size: int, words: int = 1) -> Tree:
        return evaluation.choose_tree(self.network, width, max(size, 64), words)

    # Gadgets

    def convert(self, bit: Shares) -> Shares:
        """The bit is opened under a mask, which has become an integer meanwhile: a daBit."""
        ring = self.ring
        if bit.public is not None:
            return self.constant(ring, self.graph.local(ring.from_integers, bit.shape, bit.public))
        if ring not in bit.as_integer:
            masked, mask = bit.opened = bit.opened or self._quartet.opened(bit)
            one, mask = (
                self.constant(ring, np.broadcast_to(ring.constant(1), bit.shape)),
                self._as_integer(mask),
            )
            bit.as_integer[ring] = self._unmasked(masked, one, mask)
            bit.as_integer[ring].opened = Opened(masked, mask)
        return bit.as_integer[ring]

    def _as_integer(self, mask: Shares) -> Shares:
        """The XOR of its halves a and c is a + c - 2ac."""
        ring, shape = self.ring, mask.shape
        halves = [self.graph.local(ring.from_integers, shape, half) for half in self._words(mask)]
        a, c = self._sides(halves, purpose="preprocessing")
        both = self._quartet.product(ring.multiply, shape, a, c, purpose="preprocessing")
        total = self.subtract(self.add(a, c), self.add(both, both))
        return Shares(ring, shape, total.shares)  # its halves would save nothing

    def _contract(self, x: Shares, y: Shares) -> Shares:
        ring, shape = self.ring, self.ring.matmul_shape(x.shape, y.shape)
        seconds = _MATRIX_SECONDS * (ring.bits // 64) ** 2 * np.prod(shape, dtype=float) * x.shape[2]
        return self._quartet.product(ring.matmul, shape, x, y, seconds=float(seconds))

    def _index(self, x: Shares, rows: int) -> lookup.Index:
        """From an integer, or from bits [position, ...]."""
        ring, shape = x.ring, x.shape[x.ring is BIT :]
        size = int(np.prod(shape))

        def number(word: np.ndarray) -> np.ndarray:
            if isinstance(ring, IntegerRing):
                return ring.low_word(word).reshape(size)
            return (1 << np.arange(len(word))).astype(np.uint64) @ word.reshape(len(word), size)

        return lookup.Index(
            [self.graph.local(number, (size,), word) for word in self._words(x)], rows, ring is BIT, shape
        )

    def _marks(self, bits: Shares, count: int) -> Shares:
        """A long vector is the outer product of two short ones."""
        width, shape = bits.shape[0], (*bits.shape[1:], count)
        if width <= _WIDEST_VECTOR:
            return lookup.one_hot(self._quartet, self._index(bits, 1 << width), count)

        def spread(positions: slice, places: np.ndarray) -> Shares:
            marks = self._marks(self._at(bits, positions), int(places.max(initial=0)) + 1)
            return self.move(lambda a: a[..., places], shape, [marks])

        high, low = divmod(np.arange(count), 1 << width // 2)
        return self.multiply(spread(np.s_[: width // 2], low), spread(np.s_[width // 2 :], high))

    def one_hot(self, x: Shares, width: int, count: int, ring: Ring) -> Shares:
        if width > _WIDEST_VECTOR:
            return super().one_hot(x, width, count, ring)
        marks = lookup.one_hot(self._quartet, self._index(x, 1 << width), count)
        return marks if ring is BIT else self.convert(marks)

    def _signed_entries(self, index: Shares, table: np.ndarray) -> tuple[list[Shares], Shares]:
        rows = 1 << index.shape[0] if index.ring is BIT else len(table)
        table = np.concatenate([table, self.ring.zeros((max(rows - len(table), 0), table.shape[1]))])[:rows]
        entries, is_negated = lookup.signed_entries(self._quartet, self.ring, self._index(index, rows), table)
        return [self._at(entries, column) for column in range(table.shape[1])], is_negated

    def _negated(self, x: Shares, where: Shares) -> Shares:
        wrong = self.multiply(x, self.convert(where))
        return self.subtract(x, self.add(wrong, wrong))

    def look_up(self, index: Shares, table: np.ndarray, widths: Sequence[int]) -> list[Shares]:
        entries, is_negated = self._signed_entries(index, table)
        return [self._negated(entry, is_negated) for entry in entries]

    def times_entry(self, x: Shares, index: Shares, table: np.ndarray, widths: Sequence[int]) -> list[Shares]:
        """x takes the first column's sign while the table is read."""
        (first, *others), is_negated = self._signed_entries(index, table)
        return [
            self.multiply(self._negated(x, is_negated), first),
            *(self._negated(y, is_negated) for y in others),
        ]

    def shuffle(self, rows: int, count: int) -> Shuffle:
        """Four permutations, of which each party lacks one."""
        orders = [draw_permutations(self.graph, rows, count, HOLDERS[party]) for party in PARTIES]

        def through(move: ArrayFunction, outsiders: Sequence[int], x: Shares) -> Shares:
            for outsider in outsiders:
                x = self._quartet.moved(move, x, orders[outsider], outsider)
            return x

        return Shuffle(
            functools.partial(through, permute, PARTIES), functools.partial(through, unpermute, PARTIES[::-1])
        )

    # Randomness that a cheater cannot foresee

    @functools.cached_property
    def _coin(self) -> Tensor:
        """A seed that all learn, but only once every input of this run is fixed."""
        halves = [self.graph.draw(PLANES, SEED_SHAPE, group_of(*knowers)) for knowers in HALVES[::-1]]
        return self._opened(Shares(PLANES, SEED_SHAPE, (), halves), PARTIES, PLANES.bits, "coin")

    def uniform(self, shape: Shape) -> Shares:
        return Shares(self.ring, shape, [self.graph.draw(self.ring, shape, group) for group in HOLDERS])

    def noise(self, noise: Noise, shape: Shape) -> Shares:
        """Each half is a whole sample. The coin keeps a party from trying keys until it likes its half."""
        graph = self.graph

        def sample(knowers: Sequence[int]) -> Tensor:
            own = graph.draw(PLANES, SEED_SHAPE, group_of(*knowers))
            seed = graph.local(PLANES.add, SEED_SHAPE, own, self._coin)
            return expand_part(graph, self.ring, noise, shape, seed, fractions.Fraction(1))

        return self._quartet.shared(self.ring, shape, list(map(sample, HALVES[::-1])))

    def fingerprint_key(self, rows: int) -> Tensor:
        label = str(len(self.graph.tensors))
        return self.graph.local(lambda seed: Stream(seed, label).words(1 + rows), (1 + rows,), self._coin)

    def excess(self, tests: Sequence[RangeTest]) -> Shares:
        key = self.fingerprint_key(sum(test.rows for test in tests))
        return ranges.excess(self._quartet, self.ring, tests, [self._words(test.x) for test in tests], key)

    def excess_time(self, x: Shares, width: int) -> int:
        return _time(x.halves or x.shares) + 2

    # From one program to the next

    def is_ready(self, x: Shares) -> bool:
        """A large secret stays in halves, since sharing them takes longer than the round that it may save."""
        return not x.halves or price(self.network, -1, 2 * x.size * x.ring.bits) < 0

    def parts(self, x: Shares, ready: bool) -> list[Tensor]:
        if ready:
            return [self._quartet.held(x.ring, x.shape, *each) for each in zip(x.shares, HOLDERS)]
        halves = [self._quartet.half(x, side) for side in (0, 1)]
        return [self.graph.each(x.shape, {party: halves[1 - party // 2] for party in PARTIES})]

    def part_holders(self, ready: bool) -> list[Group]:
        return HOLDERS.copy() if ready else [group_of(*PARTIES)]

    def from_parts(self, ring: Ring, parts: Sequence[Tensor]) -> Shares:
        if len(parts) > 1:
            return Shares(ring, parts[0].shape, parts)
        halves = [self._quartet.held(ring, parts[0].shape, parts[0], knowers) for knowers in HALVES[::-1]]
        return self._quartet.shared(ring, parts[0].shape, halves)

    def reconstruct(self, ring: Ring, parts: Sequence[Sequence[Any]]) -> np.ndarray:
        if len(parts[0]) > 1:
            return ring.add_all(*(parts[(j + 1) % 4][j] for j in PARTIES))
        return ring.add(parts[0][0], parts[2][0])

    def stored_shares(self, x: Shares) -> Tensor:
        """Its three, in order. A sharing of zero that all draw makes them uniform to anyone else."""
        graph, ring = self.graph, x.ring
        pads = [graph.draw(ring, x.shape, group_of(*PARTIES)) for _ in PARTIES[1:]]
        pads.append(graph.local(ring.negate, x.shape, graph.local(ring.add_all, x.shape, *pads)))
        shares = [graph.local(ring.add, x.shape, *each) for each in zip(self.parts(x, True), pads)]
        shape = (*self.stored_shape, *x.shape)
        own = {party: [shares[j] for j in PARTIES if j != party] for party in PARTIES}
        return graph.each(
            shape, {party: graph.local(lambda *a: np.stack(a), shape, *own[party]) for party in own}
        )

    def from_stored_shares(self, ring: Ring, stored: Tensor) -> Shares:
        graph, shape = self.graph, stored.shape[1:]
        rows = [graph.local(lambda a, row=row: a[row, ...], shape, stored) for row in range(3)]
        copies = [graph.each(shape, {party: rows[j - (j > party)] for party in HOLDERS[j]}) for j in PARTIES]
        return Shares(ring, shape, [checked.agreed(graph, ring, each) for each in copies])
