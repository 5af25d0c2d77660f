"""All that the hardware abstraction layer asks of a protocol, with a default for each gadget.

A default is the textbook circuit, written on the core. A protocol overrides those that it can do better.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from protocols.circuits import Circuits
from protocols.costs import Cost, Costs
from protocols.interface import Reservations, S
from protocols.noise import Noise, draw_part
from protocols.ranges import RangeTest, draw_key
from protocols.ring import BIT, Ring, fingerprints
from protocols.runtime import Data, Group, Shape, Tensor, group_of
from protocols.runtime.permutations import draw_permutations, sorting_network, switches


class Fraction(NamedTuple):
    """The public factor numerator / 2^bits, which is in [0, 1)."""

    numerator: Data  # broadcasts to the secret's shape
    trailing_zeros: int  # that every numerator has: 2 or more
    nudge: int = 0  # nudge / 2^bits is added before an exact floor


class Shuffle(NamedTuple):
    """A secret random permutation of the second axis: another one for each index of the first."""

    apply: Callable[[Any], Any]
    undo: Callable[[Any], Any]


class Polynomials(NamedTuple):
    """One polynomial for each segment, in an offset from -1 to 1."""

    coefficients: np.ndarray  # ring elements [segment, power]
    bits: int  # the places that powers of the offset have, and the constant term has more: 62 at most
    mask_bits: int  # how many of them go to the powers of a mask


class Protocol(Circuits[S]):
    reservations: Reservations[S] | None = None  # if a ready secret has a part that depends on no input
    stored_shape: ClassVar[Shape] = ()  # of what a party stores for each element

    @property
    def costs(self) -> Costs:
        """What the planners go by. These are the defaults' own, measured on examples/beaver.py."""
        comparison, selection, shuffle = Cost(16, 11_000), Cost(4, 1_700), Cost(240, 330_000)
        return Costs(self.network, comparison, selection, shuffle, 1_200, 1_300, 190, 2, 1_300)

    # A second ring

    @property
    def wide(self) -> "Protocol[S] | None":
        """The same protocol in the 128-bit ring, if it can mix the two. Shared bits serve in both."""
        return self if self.ring.bits == 128 else None

    def set_up_wide(self) -> Mapping[str, Tensor]:
        """What the wide ring needs beside the results of `set_up`."""
        return {}

    def widened(self, x: S) -> S:
        """The same integer in the wide ring, for |x| < 2^62. Only for a protocol that mixes them."""
        raise NotImplementedError

    def upper_word(self, x: S) -> S:
        """Of an element of the wide ring, in this one: x / 2^64, rounded either way."""
        raise NotImplementedError

    # Products

    def contract(self, x: S, y: S) -> S:
        """Matrices [batch, m, k] by [batch, k, n]. A batch of one is broadcast."""
        ring, shape = self.ring, self.ring.matmul_shape(x.shape, y.shape)
        if y.public is not None:
            return self.linear(ring.matmul, shape, [x], [y.public])
        if x.public is not None:
            return self.linear(lambda y, x: ring.matmul(x, y), shape, [y], [x.public])
        return self._contract(x, y)

    def _contract(self, x: S, y: S) -> S:
        """Of two that are both secret."""
        shape = np.broadcast_shapes((*x.shape, 1), (y.shape[0], 1, *y.shape[1:]))
        left = self.move(lambda a: np.broadcast_to(a[..., None], shape), shape, [x])
        terms = self.multiply(left, self.move(lambda a: np.broadcast_to(a[:, None], shape), shape, [y]))
        return self.linear(lambda a: x.ring.sum(a, (2,)), (*shape[:2], shape[3]), [terms])

    def truncate(self, x: S, fraction: Fraction, exact: bool) -> S:
        """x times a fraction, for |x| < 2^(bits - 2): the floor if exact, else the floor or the ceiling."""
        ring, half, numerator = self.ring, self.ring.bits // 2, fraction.numerator

        def halves(word: S) -> tuple[S, S]:
            upper = self.field(word, half, ring.bits)
            return self.subtract(word, self._times(upper, ring.constant(1 << half))), upper

        # The upper word of a long multiplication, with x made positive first.
        nudge = fraction.nudge if exact else 1 << (ring.bits - 1)
        f0 = self.graph.local(ring.low_bits, numerator.shape, numerator, half)
        f1 = self.graph.local(ring.shift_right, numerator.shape, numerator, half)
        x0, x1 = halves(self._plus(x, ring.constant(1 << (ring.bits - 2))))
        _, carry = halves(self._plus(self._times(x0, f0), ring.constant(nudge % (1 << half))))
        middle, high = halves(self._plus(self.add(self._times(x1, f0), carry), ring.constant(nudge >> half)))
        _, carry = halves(self.add(self._times(x0, f1), middle))
        offset = self.graph.local(lambda f: ring.negate(ring.shift_right(f, 2)), numerator.shape, numerator)
        return self._plus(reduce(self.add, [self._times(x1, f1), high, carry]), offset)

    # Comparisons

    def signs(self, x: S, thresholds: Sequence[Data], width: int, ignored: int = 0) -> S:
        """Bits [threshold, ...]: bit `width - 1` of x - threshold.

        With low bits `ignored`, the answer may be the one for a difference up to 2^ignored larger.
        """
        each = [self._plus(x, self.graph.local(self.ring.negate, limit.shape, limit)) for limit in thresholds]
        return self._at(self.bits(self._stacked(each), width), -1)

    def is_zero(self, x: S, width: int) -> S:
        """Whether the low `width` bits are all zero."""
        return self.all(self._plus(self.bits(x, width), BIT.constant(1)))

    def less_unsigned(self, x: S, y: S) -> S:
        """x < y over the whole ring. If their top bits differ y's decides, and otherwise that of x - y."""
        a, b, d = (self._at(self.bits(word, self.ring.bits), -1) for word in (x, y, self.subtract(x, y)))
        return self.add(d, self.multiply(self.add(a, b), self.add(d, b)))

    def first_sign(self, words: Sequence[S], widths: Sequence[int], usual_size: int) -> S:
        """Whether the first word that is not zero is negative. Each is below 2^(width - 1) in magnitude.

        The method is the one that suits `usual_size` elements.
        """
        sign = self._at(self.signs(words[0], [self.ring.zeros(())], widths[0]), 0)
        if len(words) == 1:
            return sign
        later = self.first_sign(words[1:], widths[1:], usual_size)
        return self.add(sign, self.multiply(self.is_zero(words[0], widths[0]), later))

    def leading_bit(self, x: S, width: int, signed: bool, exact: bool, ignored: int = 0) -> S:
        """Bits [position, ...] of a code, for |x| < 2^width: 0 for zero, else 1 <= |x| / 2^(code - 1) < 4.

        If `exact`, the choice between two such codes depends on x alone. With low bits `ignored`, the code is
        that of x / 2^ignored, and 0 or 1 says only that this is below 4.
        """
        bits = self._at(self.bits(x, width + 1), np.s_[ignored:])
        width -= ignored
        places = np.arange(width)
        below, above, one = self._at(bits, places), self._at(bits, places + 1), BIT.constant(1)
        both = self._times(self.multiply(below, above), (places == 0).reshape(-1, *[1] * len(x.shape)))
        quiet = self._plus(self.add(self.add(below, above), both), one)  # no change here, and at 0 no bit
        for step in range((width - 1).bit_length()):
            quiet = self.multiply(quiet, self._at(quiet, np.minimum(places + (1 << step), width - 1)))
        return self._counted(self._plus(quiet, one))

    def _counted(self, run: S) -> S:
        """The bits of the number of ones along the first axis, which come first. Each flips some of them."""
        shape = run.shape[0].bit_length(), *run.shape[1:]

        def count(ones: np.ndarray) -> np.ndarray:
            bits = np.empty(shape, np.bool_)
            for i in range(shape[0]):  # bit i flips at each multiple of 2^i
                bits[i] = np.bitwise_xor.reduce(ones[(1 << i) - 1 :: 1 << i])
            return bits

        return self.linear(count, shape, [run])

    # Ranges

    def fingerprint_key(self, rows: int) -> Tensor:
        return draw_key(self.graph, rows)

    def fingerprint(self, bits: S) -> S:
        """[row, fingerprints.BITS]: zero if that row of the bits is, and otherwise almost surely not."""
        shape, first = (bits.shape[0], fingerprints.BITS), len(self.graph.tensors)
        result = self.linear(fingerprints.of_bits, shape, [bits], [self.fingerprint_key(shape[0])])
        parts = [x for x in self.graph.tensors[first:] if x.shape == shape]
        for part in parts:
            self.graph.hasten(part, max(x.time for x in parts))
        return result

    def excess(self, tests: Sequence[RangeTest]) -> S:
        """A fingerprint for each threshold and bucket of each test, in order.

        It is zero if all of the bucket is below 2^exponent in size, and not if any is `SLACK` times that.
        """
        rows = [self.fingerprint(self._high_bits(test)) for test in tests]
        return self.move(
            lambda *a: np.concatenate(a), (sum(x.shape[0] for x in rows), fingerprints.BITS), rows
        )

    def excess_time(self, x: S, width: int) -> int:
        """The round by which a test of x would be over, at the latest, if that is known."""
        return 0

    def _high_bits(self, test: RangeTest) -> S:
        """[row, ...]: of x + 2^exponent, above that bit."""
        shape, width, local = test.spread, test.width, self.graph.local
        x = self.move(lambda a: np.broadcast_to(test.by_bucket(a), shape), shape, [test.x])
        offsets = local(lambda k: self.ring.encode(np.exp2(k[..., None]), 0), (*shape[:2], 1), test.exponents)
        above = local(
            lambda k: np.arange(width)[:, None, None, None] > k[..., None],
            (width, *shape[:2], 1),
            test.exponents,
        )
        bits = self._times(self.bits(self._plus(x, offsets), width), above)
        return self.move(
            lambda a: np.moveaxis(a, 0, -1).reshape(test.rows, -1),
            (test.rows, bits.size // test.rows),
            [bits],
        )

    # Indexing and tables, whose rows number a power of two, 64 or more

    def one_hot(self, x: S, width: int, count: int, ring: Ring) -> S:
        """[..., j] in `ring`, for j below `count`: whether the low `width` bits spell j."""
        marks = self._marks(self.bits(x, width), count)
        return marks if ring is BIT else self.convert(marks)

    def look_up(self, index: S, table: np.ndarray, widths: Sequence[int]) -> list[S]:
        """Each column of a public table, right modulo 2^width, at bits [position, ...] or an integer.

        In a protocol that mixes rings, the integer may be in either.
        """
        bits = index if index.ring is BIT else self.bits(index, len(table).bit_length() - 1)
        marks = self.convert(self._marks(bits, min(len(table), 1 << bits.shape[0])))
        rows = self.move(lambda a: np.moveaxis(a, -1, 0), (marks.shape[-1], *marks.shape[:-1]), [marks])
        return [self._weighted(rows, column[: rows.shape[0]]) for column in table.T]

    def times_entry(self, x: S, index: S, table: np.ndarray, widths: Sequence[int]) -> list[S]:
        """As `look_up`, but the first column comes multiplied by x."""
        first, *others = self.look_up(index, table, widths)
        return [self.multiply(x, first), *others]

    def split(self, x: S, edges: Sequence[int]) -> list[S]:
        """The digits of x between successive bit positions, from 0. Each may be negative, or borrow.

        They add up to x modulo 2^edges[-1]; or to x itself, if that is 2^bits and |x| < 2^(bits - 2).
        """
        bits, constant = self.ring.bits, self.ring.constant
        return [
            self.truncate(x, Fraction(constant(1 << (bits - low)), bits - low), exact=True)
            if high == bits
            else self.field(x, low, high)
            for low, high in itertools.pairwise(edges)
        ]

    def piecewise(self, x: S, low: int, polynomials: Polynomials) -> S:
        """Polynomial i at x / 2^low - i, where i is the floor or ceiling of x / 2^low. Rows wrap around."""
        ring, (table, bits, _) = self.ring, polynomials
        places = min(bits, ring.bits // 2 - 1)  # of a power, so that the product of two fits
        cut = max(low - places, 0)
        offset = self._times(self.field(x, cut, low), ring.constant(1 << (places - low + cut)))
        row = self._at(self.bits(x, low + len(table).bit_length() - 1), np.s_[low:])
        total, *coefficients = self.look_up(row, table, [ring.bits] * table.shape[1])
        powers = itertools.accumulate(
            [offset] * len(coefficients), lambda a, b: self.field(self.multiply(a, b), places, 2 * places)
        )
        for term in map(self.multiply, coefficients, powers):
            total = self.add(total, self._times(term, ring.constant(1 << (bits - places))))
        return total

    def shuffle(self, rows: int, count: int) -> Shuffle:
        """Each party in turn sets the switches of Batcher's network (1968) to a permutation of its own."""
        graph, partners = self.graph, sorting_network(count)
        layers = []
        for party in graph.parties:
            orders = draw_permutations(graph, rows, count, frozenset({party}))
            own = graph.local(switches, (len(partners), rows, count), orders, partners)
            swaps = self.share(BIT, own, party)
            layers += [(self._at(swaps, layer), partner) for layer, partner in enumerate(partners)]

        def switched(x: S, layer: tuple[S, np.ndarray]) -> S:
            swap = layer[0] if x.ring is BIT else self.convert(layer[0])
            swap = self.move(lambda a: np.broadcast_to(a.T, x.shape[::-1]).T, x.shape, [swap])
            partner = self.move(lambda a: a[:, layer[1]], x.shape, [x])
            return self.add(x, self.multiply(swap, self.subtract(partner, x)))

        return Shuffle(lambda x: reduce(switched, layers, x), lambda x: reduce(switched, layers[::-1], x))

    def _stacked(self, secrets: Sequence[S]) -> S:
        return self.move(lambda *arrays: np.stack(arrays), (len(secrets), *secrets[0].shape), secrets)

    def _marks(self, bits: S, count: int) -> S:
        """[..., j]: whether the bits spell j."""
        shape = (*bits.shape, count)
        places = np.arange(shape[0]).reshape(-1, *[1] * len(bits.shape))
        spread = self.move(lambda a: np.broadcast_to(a[..., None], shape), shape, [bits])
        return self.all(self._plus(spread, np.arange(count) >> places & 1 == 0))

    # Randomness that no party knows. A protocol that tolerates a cheater must draw its noise jointly

    def uniform(self, shape: Shape) -> S:
        """Uniform ring elements."""
        own = {party: self.graph.draw(self.ring, shape, group_of(party)) for party in self.graph.parties}
        return self.from_additive_shares(self.ring, self.graph.each(shape, own))

    def noise(self, noise: Noise, shape: Shape) -> S:
        """To any coalition, a sample of that noise plus something independent. In all, at most two samples.

        Each party's part is its share, once every two parties have added a sharing of zero.
        """
        graph, ring = self.graph, self.ring
        own: dict[int, Data] = dict.fromkeys(graph.parties, ring.zeros(shape))
        for party, share in noise.shares(graph.parties, self.helper).items():
            own[party] = draw_part(graph, ring, noise, shape, party, share)
        for pair in itertools.combinations(graph.parties, 2):
            pad = graph.draw(ring, shape, group_of(*pair))
            for party, step in zip(pair, (ring.add, ring.subtract)):
                own[party] = graph.local(step, shape, graph.at(party, own[party]), pad)
        return self.from_additive_shares(ring, graph.each(shape, own))

    # From one program to the next

    def is_ready(self, x: S) -> bool:
        """Whether x is ready for products and comparisons, in a way that can leave the program for free."""
        return True

    def parts(self, x: S, ready: bool) -> list[Tensor]:
        """What the parties keep of x. Preparing x may take a round."""
        return [self.additive_shares(x)]

    def part_holders(self, ready: bool) -> list[Group]:
        return [frozenset(self.graph.parties)]

    def from_parts(self, ring: Ring, parts: Sequence[Tensor]) -> S:
        return self.from_additive_shares(ring, parts[0])

    def stored_shares(self, x: S) -> Tensor:
        """What each party may write to a file. One party's array is uniform."""
        return self.additive_shares(x)

    def from_stored_shares(self, ring: Ring, stored: Tensor) -> S:
        return self.from_additive_shares(ring, stored)

    def reconstruct(self, ring: Ring, parts: Sequence[Sequence[Any]]) -> np.ndarray:
        """The array behind every party's parts, by rank. Only a simulation's observer has them all."""
        return ring.add_all(*(own[0] for own in parts))
