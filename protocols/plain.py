"""The protocol with no secrecy: the first party holds every value and does the same arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from protocols.graph import Data, Shape, Tensor
from protocols.interface import ArrayFunction, Fraction, Protocol, Secret
from protocols.ring import BIT, Ring
from protocols.streams import Group

_KEEPER = 0


class Clear(Secret):
    def __init__(self, ring: Ring, data: Tensor) -> None:
        super().__init__(ring, data.shape)
        self.data = data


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
