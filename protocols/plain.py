"""The protocol with no secrecy: the first party holds every value and does the same arithmetic."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from protocols import masked
from protocols.costs import Costs
from protocols.defaults import Polynomials, Protocol, Shuffle
from protocols.interface import ArrayFunction, Roles, Secret
from protocols.noise import Noise, draw_part
from protocols.ranges import Batch, RangeTest, draw_key
from protocols.ring import BIT, RING128, Ring, fingerprints, tables
from protocols.runtime import Data, Shape, Tensor
from protocols.runtime.permutations import draw_permutations, permute, unpermute

_KEEPER = 0


class Clear(Secret):
    def __init__(self, ring: Ring, data: Tensor) -> None:
        super().__init__(ring, data.shape)
        self.data = data


class Plain(Protocol[Clear]):
    roles = Roles(fewest=2, has_helper=False)

    @property
    def costs(self) -> Costs:
        """So that a program is planned as it would be in earnest."""
        return masked.costs(self.network, len(self.graph.parties), self.ring.bits)

    def _apply(self, ring: Ring, function: ArrayFunction, shape: Shape, *operands: Any) -> Clear:
        arrays = [operand.data if isinstance(operand, Clear) else operand for operand in operands]
        return Clear(ring, self.graph.local(function, shape, *arrays))

    def _pass(self, ring: Ring, data: Tensor, sender: int, receiver: int, width: int) -> Tensor:
        if sender == receiver:
            return self.graph.at(sender, data)
        return self.graph.send(ring, data, sender, receiver, width, "reveal")

    def constant(self, ring: Ring, public: Data) -> Clear:
        return Clear(ring, self.graph.at(_KEEPER, public))

    def linear(self, function: ArrayFunction, shape: Shape, secrets: Any, publics: Any = ()) -> Clear:
        return self._apply(secrets[0].ring, function, shape, *secrets, *publics)

    def multiply(self, x: Clear, y: Clear) -> Clear:
        return self._apply(x.ring, x.ring.multiply, x.shape, x, y)

    def share(self, ring: Ring, data: Tensor, owner: int) -> Clear:
        return Clear(ring, self._pass(ring, data, owner, _KEEPER, ring.bits))

    def reveal(self, x: Clear, receivers: Sequence[int], width: int) -> Tensor:
        kept = x if x.ring is BIT else self.field(x, 0, width)
        copies = {party: self._pass(x.ring, kept.data, _KEEPER, party, width) for party in receivers}
        return self.graph.each(x.shape, copies)

    def additive_shares(self, x: Clear) -> Tensor:
        zeros = dict.fromkeys(self.graph.parties, x.ring.zeros(x.shape))
        return self.graph.each(x.shape, zeros | {_KEEPER: x.data})

    def from_additive_shares(self, ring: Ring, shares: Tensor) -> Clear:
        gathered = [self._pass(ring, shares, party, _KEEPER, ring.bits) for party in self.graph.parties]
        return self._apply(ring, ring.add_all, shares.shape, *gathered)

    # The keeper needs no circuit for these.

    def from_parts(self, ring: Ring, parts: Sequence[Tensor]) -> Clear:
        return self.constant(ring, parts[0])

    @functools.cached_property
    def wide(self) -> "Plain":
        return self if self.ring is RING128 else Plain(self.graph, RING128, self.network, self.helper)

    def widened(self, x: Clear) -> Clear:
        return self._apply(RING128, lambda x: RING128.from_integers(x.astype(np.int64)), x.shape, x)

    def upper_word(self, x: Clear) -> Clear:
        return self._apply(self.ring, lambda x: RING128.low_word(RING128.shift_right(x, 64)), x.shape, x)

    def contract(self, x: Clear, y: Clear) -> Clear:
        return self._apply(x.ring, self.ring.matmul, self.ring.matmul_shape(x.shape, y.shape), x, y)

    def bits(self, x: Clear, width: int) -> Clear:
        return self._apply(BIT, self._spell, (width, *x.shape), x, (width,))

    def convert(self, bit: Clear) -> Clear:
        return self._apply(self.ring, self.ring.from_integers, bit.shape, bit)

    def field(self, x: Clear, low: int, high: int) -> Clear:
        ring: Any = x.ring
        return self._apply(ring, lambda value: ring.shift_right(ring.low_bits(value, high), low), x.shape, x)

    def excess(self, tests: Sequence[RangeTest]) -> Clear:
        batch = Batch(self.ring, tests)
        operands = [draw_key(self.graph, batch.shape[0]), None, *(test.x for test in tests), *batch.exponents]
        return self._apply(BIT, batch.fingerprints, batch.shape, fingerprints.OF_LEADER, *operands)

    def shuffle(self, rows: int, count: int) -> Shuffle:
        orders = [draw_permutations(self.graph, rows, count, frozenset({_KEEPER}))]
        return Shuffle(*(lambda x, f=f: self.move(f, x.shape, [x], orders) for f in (permute, unpermute)))

    def noise(self, noise: Noise, shape: Shape) -> Clear:
        """As much as so many parties would add in earnest."""
        parties = self.graph.parties
        shares = noise.shares(parties, parties[-1] if len(parties) > 2 else None).values()
        parts = [draw_part(self.graph, self.ring, noise, shape, _KEEPER, share) for share in shares]
        return self._apply(self.ring, self.ring.add_all, shape, *parts)

    def look_up(self, index: Clear, table: np.ndarray, widths: Sequence[int]) -> list[Clear]:
        ring: Any = index.ring
        is_binary = ring is BIT

        def entry(at: np.ndarray, column: np.ndarray) -> np.ndarray:
            row = np.tensordot(1 << np.arange(len(at)), at, 1) if is_binary else ring.low_word(at)
            return np.asarray(column[row.astype(np.intp) % len(column)])

        return [self._apply(self.ring, entry, index.shape[is_binary:], index, column) for column in table.T]

    def piecewise(self, x: Clear, low: int, polynomials: Polynomials) -> Clear:
        ring, (table, bits, mask_bits) = self.ring, polynomials

        def value(x: np.ndarray) -> np.ndarray:
            rows = table[ring.low_word(ring.shift_right(x, low)).ravel().astype(np.intp) % len(table)]
            offsets = tables.fraction_below(ring, x, low)
            return tables.recentred(rows.T, offsets, bits, mask_bits)[0].reshape(x.shape)

        return self._apply(ring, value, x.shape, x)
