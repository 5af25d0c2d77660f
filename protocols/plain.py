"""The protocol with no secrecy: the first party holds every value and does the same arithmetic."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from protocols.graph import Data, Shape, Tensor
from protocols.interface import ArrayFunction, Fraction, Polynomials, Protocol, Secret, Shuffle
from protocols.permutations import draw_permutations, permute, unpermute
from protocols.ring import BIT, Ring, tables
from protocols.streams import Group

_KEEPER = 0


class Clear(Secret):
    def __init__(self, ring: Ring, data: Tensor) -> None:
        super().__init__(ring, data.shape)
        self.data = data


class _ClearShuffle(Shuffle):
    def __init__(self, protocol: Protocol, rows: int, count: int) -> None:
        self._protocol = protocol
        self._orders = draw_permutations(protocol.graph, rows, count, frozenset({_KEEPER, _KEEPER + 1}))

    def apply(self, x: Clear) -> Secret:
        return self._protocol.move(permute, x.shape, [x], [self._orders])

    def undo(self, x: Clear) -> Secret:
        return self._protocol.move(unpermute, x.shape, [x], [self._orders])


class Plain(Protocol):
    def _apply(self, ring: Ring, function: ArrayFunction, shape: Shape, *operands: Any) -> Clear:
        arrays = [operand.data if isinstance(operand, Clear) else operand for operand in operands]
        return Clear(ring, self.graph.local(function, shape, *arrays))

    def constant(self, ring: Ring, public: Data) -> Clear:
        return Clear(ring, self.graph.at(_KEEPER, public))

    def move(
        self, function: ArrayFunction, shape: Shape, secrets: Sequence[Clear], publics: Sequence[Any] = ()
    ) -> Clear:
        return self._apply(secrets[0].ring, function, shape, *secrets, *publics)

    def linear(self, function: ArrayFunction, shape: Shape, x: Clear, publics: Sequence[Any] = ()) -> Clear:
        return self._apply(x.ring, function, shape, x, *publics)

    def add(self, x: Clear, y: Clear) -> Clear:
        return self._apply(x.ring, x.ring.add, x.shape, x, y)

    def subtract(self, x: Clear, y: Clear) -> Clear:
        return self._apply(x.ring, x.ring.subtract, x.shape, x, y)

    def multiply(self, x: Clear, y: Clear) -> Clear:
        return self._apply(x.ring, x.ring.multiply, x.shape, x, y)

    def contract(self, function: ArrayFunction, shape: Shape, x: Clear, y: Clear) -> Clear:
        return self._apply(x.ring, function, shape, x, y)

    def truncate(self, x: Clear, fraction: Fraction, exact: bool) -> Clear:
        ring = self.ring
        nudge = ring.constant(fraction.nudge if exact else 1 << (ring.bits - 1))

        def scaled(value: np.ndarray, numerator: np.ndarray) -> np.ndarray:
            unsigned = ring.add(value, ring.constant(1 << (ring.bits - 2)))
            carry = ring.less(ring.add(ring.multiply(unsigned, numerator), nudge), nudge)
            high = ring.add(ring.multiply_high(unsigned, numerator), ring.from_integers(carry))
            return ring.subtract(high, ring.shift_right(numerator, 2))

        return self._apply(ring, scaled, x.shape, x, fraction.numerator)

    def signs(self, x: Clear, thresholds: Sequence[Data], width: int, ignored: int = 0) -> Clear:
        ring = self.ring

        def negative(value: np.ndarray, *limits: np.ndarray) -> np.ndarray:
            return np.stack([ring.bit(ring.subtract(value, limit), width - 1) for limit in limits])

        return self._apply(BIT, negative, (len(thresholds), *x.shape), x, *thresholds)

    def is_zero(self, x: Clear, width: int) -> Clear:
        ring = self.ring
        return self._apply(
            BIT, lambda value: ring.less(ring.low_bits(value, width), ring.constant(1)), x.shape, x
        )

    def less_unsigned(self, x: Clear, y: Clear) -> Clear:
        return self._apply(BIT, self.ring.less, x.shape, x, y)

    def field(self, x: Clear, low: int, high: int) -> Clear:
        ring = self.ring
        return self._apply(ring, lambda value: ring.shift_right(ring.low_bits(value, high), low), x.shape, x)

    def bits(self, x: Clear, width: int) -> Clear:
        ring = self.ring
        return self._apply(
            BIT, lambda value: np.stack([ring.bit(value, i) for i in range(width)]), (width, *x.shape), x
        )

    def all(self, bits: Clear) -> Clear:
        return self._apply(BIT, lambda value: np.asarray(value.all(0)), bits.shape[1:], bits)

    def convert(self, bit: Clear) -> Clear:
        return self._apply(self.ring, self.ring.from_integers, bit.shape, bit)

    def one_hot(self, x: Clear, width: int, count: int, ring: Ring) -> Clear:
        def marks(value: np.ndarray) -> np.ndarray:
            index = self.ring.low_word(self.ring.low_bits(value, width))
            bits = index[..., None] == np.arange(count, dtype=np.uint64)
            return bits if ring is BIT else self.ring.from_integers(bits)

        return self._apply(ring, marks, (*x.shape, count), x)

    def first_sign(self, words: Sequence[Clear], widths: Sequence[int], usual_size: int) -> Clear:
        sign = self._apply(BIT, lambda value: self.ring.bit(value, widths[0] - 1), words[0].shape, words[0])
        if len(words) == 1:
            return sign
        tied = self.is_zero(words[0], widths[0] - 1)
        return self.add(sign, self.multiply(tied, self.first_sign(words[1:], widths[1:], usual_size)))

    def shuffle(self, rows: int, count: int) -> Shuffle:
        return _ClearShuffle(self, rows, count)

    def split(self, x: Clear, edges: Sequence[int]) -> list[Secret]:
        ring = self.ring

        def top(value: np.ndarray) -> np.ndarray:
            unsigned = ring.shift_right(ring.add(value, ring.constant(1 << (ring.bits - 2))), edges[-2])
            return ring.subtract(unsigned, ring.constant(1 << (ring.bits - 2 - edges[-2])))

        return [
            self._apply(ring, top, x.shape, x) if high == ring.bits else self.field(x, low, high)
            for low, high in itertools.pairwise(edges)
        ]

    def leading_bit(self, x: Clear, width: int, signed: bool, exact: bool) -> Clear:
        ring, places = self.ring, width.bit_length()

        def code(value: np.ndarray) -> np.ndarray:
            number = (ring.bit(value, 0) | ring.bit(value, 1)).astype(int)
            for i in range(1, width):
                number = np.where(ring.bit(value, i) ^ ring.bit(value, i + 1), i + 1, number)
            return np.stack([number >> place & 1 for place in range(places)]).astype(bool)

        return self._apply(BIT, code, (places, *x.shape), x)

    def look_up(self, index: Clear, table: np.ndarray, widths: Sequence[int]) -> list[Secret]:
        ring, is_binary = self.ring, index.ring is BIT

        def entry(at: np.ndarray, column: np.ndarray) -> np.ndarray:
            row = np.tensordot(1 << np.arange(len(at)), at, 1) if is_binary else ring.low_word(at)
            return np.asarray(column[row.astype(np.intp) % len(column)])

        return [self._apply(ring, entry, index.shape[is_binary:], index, column) for column in table.T]

    def piecewise(self, x: Clear, low: int, polynomials: Polynomials) -> Clear:
        ring, (table, bits, mask_bits) = self.ring, polynomials

        def value(x: np.ndarray) -> np.ndarray:
            rows = table[ring.low_word(ring.shift_right(x, low)).ravel().astype(np.intp) % len(table)]
            offsets = tables.fraction_below(ring, x, low)
            return tables.recentred(rows.T, offsets, bits, mask_bits)[0].reshape(x.shape)

        return self._apply(ring, value, x.shape, x)

    def _pass(self, ring: Ring, data: Tensor, sender: int, receiver: int, width: int) -> Tensor:
        if sender == receiver:
            return self.graph.at(sender, data)
        return self.graph.send(ring, data, sender, receiver, width, "reveal")

    def share(self, ring: Ring, data: Tensor, owner: int) -> Clear:
        return Clear(ring, self._pass(ring, data, owner, _KEEPER, ring.bits))

    def reveal(self, x: Clear, receivers: Sequence[int], width: int) -> Tensor:
        kept = x if x.ring is BIT else self.field(x, 0, width)
        copies = {party: self._pass(x.ring, kept.data, _KEEPER, party, width) for party in receivers}
        return self.graph.each(x.shape, copies)

    def additive_shares(self, x: Clear) -> Tensor:
        return self.graph.each(
            x.shape, dict.fromkeys(self.graph.parties, x.ring.zeros(x.shape)) | {_KEEPER: x.data}
        )

    def from_additive_shares(self, ring: Ring, shares: Tensor) -> Clear:
        gathered = [self._pass(ring, shares, party, _KEEPER, ring.bits) for party in self.graph.parties]
        return self._apply(ring, ring.add_all, shares.shape, *gathered)

    def is_prepared(self, x: Clear) -> bool:
        return True

    def parts(self, x: Clear, prepared: bool) -> list[Tensor]:
        return [x.data]

    def part_holders(self, prepared: bool) -> list[Group]:
        return [frozenset({_KEEPER})]

    def from_parts(self, ring: Ring, parts: Sequence[Tensor]) -> Clear:
        return Clear(ring, parts[0])

    def reconstruct(self, ring: Ring, parts: Sequence[Sequence[Any]]) -> np.ndarray:
        return parts[_KEEPER][0]
