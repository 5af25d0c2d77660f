"""Gadgets for any protocol in which a secret can be had as m - r, where no party knows both words.

Each is a circuit on the bits of the two, or arithmetic that each side does on its own word. They send nothing
of their own. docs/protocol.md has their sources.
"""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from protocols.boolean import comparators, leading
from protocols.boolean.circuit import Circuit
from protocols.boolean.comparators import Tree
from protocols.boolean.planes import bit_planes, integer_planes
from protocols.defaults import Fraction, Protocol
from protocols.interface import ArrayFunction, S
from protocols.ring import BIT, RING128, IntegerRing, Ring
from protocols.runtime import Data, Shape

Words = tuple[Data, Data]  # m and r
_WIDEST_AND = 64  # inputs of one circuit


class Differences(Protocol[S]):
    @abstractmethod
    def _words(self, x: S, width: int | None = None) -> Words:
        """Whose difference is x, modulo 2^width."""

    @abstractmethod
    def _difference(self, ring: Ring, m: Data, r: Data) -> S: ...

    @abstractmethod
    def _unwrapped(self, scaled: Words, words: Words, fraction: Fraction) -> S:
        """The difference of `scaled`, plus the numerator wherever r is in the upper half and m is not."""

    @abstractmethod
    def _evaluate(self, circuit: Circuit, known: Data, mask: Data, shape: Shape) -> S:
        """Bits [output, *shape], from planes of m and of r."""

    @abstractmethod
    def _tree(self, mask: Data, width: int, size: int, words: int = 1) -> Tree:
        """The quickest for comparing `words` known words with the mask, `size` times."""

    @abstractmethod
    def _in_ring(self, ring: IntegerRing) -> "Differences[S]":
        """The same parties, with another ring for their integers."""

    @functools.cached_property
    def wide(self) -> "Differences[S]":
        return self if self.ring is RING128 else self._in_ring(RING128)

    def widened(self, x: S) -> S:
        """Each side extends its own word, and the wrap of their difference is found as in `_scaled`."""
        ring, wide, local, (m, r) = self.ring, RING128, self.graph.local, self._words(x)
        m = local(ring.add, x.shape, m, ring.constant(1 << 62))
        m, r = (local(wide.from_integers, x.shape, word) for word in (m, r))
        raised = local(wide.shift_left, x.shape, m, 64), local(wide.shift_left, x.shape, r, 64)
        lowered = local(wide.subtract, x.shape, m, wide.constant(1 << 62))
        return self.wide._unwrapped((lowered, r), raised, Fraction(wide.constant(1 << 64), 64))

    def upper_word(self, x: S) -> S:
        def upper(word: np.ndarray) -> np.ndarray:
            return RING128.low_word(RING128.shift_right(word, 64))

        return self._difference(
            self.ring, *(self.graph.local(upper, x.shape, y) for y in self.wide._words(x))
        )

    def _complement(self, m: Data, threshold: Data) -> Data:
        """Of m - threshold."""
        lowered = self.graph.local(self.ring.add, threshold.shape, threshold, self.ring.constant(-1))
        return self.graph.local(self.ring.subtract, m.shape, lowered, m)

    def _compare(self, circuit: Circuit, words: Words, span: range, thresholds: Sequence[Data] = ()) -> S:
        """Runs a comparator on some bits of r and of each m - threshold."""
        graph, ring, (m, r) = self.graph, self.ring, words
        complements = [self._complement(m, each) for each in thresholds or [ring.zeros(())]]
        known = integer_planes(graph, ring, complements, [span] * len(complements))
        return self._evaluate(circuit, known, integer_planes(graph, ring, [r], [span]), m.shape)

    def _borrows(self, words: Words, ends: Sequence[int], low: int = 0) -> list[S]:
        """For each end, whether m < r on bits low to end - 1."""
        r = words[1]
        if isinstance(r, np.ndarray):  # a mask that everyone knows is zero
            return [self.constant(BIT, BIT.zeros(r.shape)) for _ in ends]
        tree = self._tree(r, max(ends) - low, r.size)
        circuit = comparators.borrows(tuple(end - low for end in ends), tree)
        borrows = self._compare(circuit, words, range(low, max(ends)))
        return [self._at(borrows, row) for row in range(len(ends))]

    def signs(self, x: S, thresholds: Sequence[Data], width: int, ignored: int = 0) -> S:
        words = self._words(x, width)
        tree = self._tree(words[1], width - ignored - 1, x.size, len(thresholds))
        circuit = comparators.signs(width - ignored, len(thresholds), tree)
        return self._compare(circuit, words, range(ignored, width), thresholds)

    def is_zero(self, x: S, width: int) -> S:
        words = self._words(x, width)
        circuit = comparators.equality(width, self._tree(words[1], width, x.size))
        return self._at(self._compare(circuit, words, range(width)), 0)

    def all(self, bits: S) -> S:
        count, *rest = bits.shape
        if count <= 2:
            return super().all(bits)
        groups = -(-count // _WIDEST_AND)
        width = -(-count // groups)
        # A bit that appears twice changes no AND.
        members = np.minimum(np.arange(width * groups), count - 1).reshape(width, groups)
        grouped = self.move(lambda a: a[members], (width, groups, *rest), [bits])
        known, mask = (bit_planes(self.graph, each) for each in self._words(grouped))
        circuit = comparators.equality(width, self._tree(mask, width, grouped.size // width))
        return self.all(self._at(self._evaluate(circuit, known, mask, (groups, *rest)), 0))

    def bits(self, x: S, width: int) -> S:
        words = self._words(x, width)
        circuit = comparators.subtractor(width, self._tree(words[1], width, x.size, words=2))
        return self._compare(circuit, words, range(width))

    def less_unsigned(self, x: S, y: S) -> S:
        # A value is m - r + 2^bits [m < r]. Writing that for x, y and x - y leaves a relation between five
        # wraps and the answer.
        ring, local, pairs = self.ring, self.graph.local, (self._words(x), self._words(y))
        m, r = (local(ring.subtract, x.shape, *each) for each in zip(*pairs))
        wraps = [self._borrows(words, [ring.bits])[0] for words in (*pairs, (m, r))]
        in_the_clear = self._difference(BIT, *(local(ring.less, x.shape, *each) for each in zip(*pairs)))
        return functools.reduce(self.add, wraps, in_the_clear)

    def first_sign(self, words: Sequence[S], widths: Sequence[int], usual_size: int) -> S:
        graph, ring, spans = self.graph, self.ring, list(map(range, widths[::-1]))
        ms, rs = zip(*map(self._words, words[::-1], widths[::-1]))
        known = integer_planes(graph, ring, [self._complement(m, ring.zeros(())) for m in ms], spans)
        mask = integer_planes(graph, ring, rs, spans)
        circuit = comparators.first_sign(tuple(widths[::-1]), self._tree(mask, sum(widths) - 1, usual_size))
        return self._at(self._evaluate(circuit, known, mask, ms[0].shape), 0)

    def leading_bit(self, x: S, width: int, signed: bool, exact: bool, ignored: int = 0) -> S:
        graph, spans = self.graph, [range(ignored, width + 2)]
        if exact:
            circuit = leading.exact(width - ignored)
            bits = self._at(self.bits(x, width + 2), np.s_[ignored:])
            known, mask = (bit_planes(graph, each) for each in self._words(bits))
        else:
            circuit = leading.anticipated(self.network, width - ignored, signed, x.size)
            known, mask = (
                integer_planes(graph, self.ring, [each], spans) for each in self._words(x, width + 2)
            )
        return self._evaluate(circuit, known, mask, x.shape)

    def _digit(self, words: Words, low: int, high: int) -> S:
        """Bits low to high - 1 of m, less the same bits of r."""

        def cut(word: np.ndarray) -> np.ndarray:
            return self.ring.shift_right(self.ring.low_bits(word, high), low)

        return self._difference(self.ring, *(self.graph.local(cut, each.shape, each) for each in words))

    def field(self, x: S, low: int, high: int) -> S:
        words, ring = self._words(x, high), self.ring
        *borrowed, wrapped = map(self.convert, self._borrows(words, [low, high] if low else [high]))
        modulus = self.constant(ring, np.broadcast_to(ring.constant(1 << (high - low)), x.shape))
        result = self.add(self._digit(words, low, high), self.multiply(wrapped, modulus))
        return functools.reduce(self.subtract, borrowed, result)

    def split(self, x: S, edges: Sequence[int]) -> list[S]:
        words, bits = self._words(x, edges[-1]), self.ring.bits
        return [
            self._scaled(words, Fraction(self.ring.constant(1 << (bits - low)), bits - low))[0]
            if high == bits
            else self._digit(words, low, high)
            for low, high in itertools.pairwise(edges)
        ]

    def truncate(self, x: S, fraction: Fraction, exact: bool) -> S:
        if not exact:
            return self._scaled(self._words(x), fraction._replace(nudge=0))[0]
        rounded, remainders = self._scaled(self._words(x), fraction)
        low = fraction.trailing_zeros  # below it the mask's remainder is zero, and so cannot be the greater
        return self.subtract(rounded, self.convert(self._borrows(remainders, [self.ring.bits], low)[0]))

    def _scaled(self, words: Words, fraction: Fraction) -> tuple[S, Words]:
        """x F / 2^bits, and the remainders whose borrow would take that from its ceiling to its floor.

        With u = x + 2^(bits - 2) in the lower half of the ring and m = u + r, the sum wrapped exactly if r is
        in the upper half and m is not. So u = m - r + 2^bits w for w = msb(r) (1 - msb(m)), and each side
        scales its own part. The wrap is found as in Dalskov, Escudero and Keller (PoPETs 2020).
        """
        ring, numerator, r = self.ring, fraction.numerator, words[1]
        nudge = ring.constant(fraction.nudge)
        m = self.graph.local(ring.add, r.shape, words[0], ring.constant(1 << (ring.bits - 2)))

        def remainder(m: np.ndarray, numerator: np.ndarray) -> np.ndarray:
            return ring.add(ring.multiply(m, numerator), nudge)

        def scaled(m: np.ndarray, numerator: np.ndarray) -> np.ndarray:
            high = ring.subtract(ring.multiply_high(m, numerator), ring.shift_right(numerator, 2))
            if fraction.nudge:
                return ring.add(high, ring.from_integers(ring.less(remainder(m, numerator), nudge)))
            return high

        def each_side(of_m: ArrayFunction, of_r: ArrayFunction) -> Words:
            return self.graph.local(of_m, r.shape, m, numerator), self.graph.local(
                of_r, r.shape, r, numerator
            )

        return self._unwrapped(each_side(scaled, ring.multiply_high), (m, r), fraction), each_side(
            remainder, ring.multiply
        )
