"""One party's bits times the other's numbers, in one round: each side hides its own under a transfer."""

import math
from collections.abc import Sequence

import numpy as np

from protocols.crypto.pads import Elements
from protocols.ring import BIT, Ring, planes_to_bits
from protocols.runtime import Data, Tensor
from protocols.two_party.pair import PARTIES, Pair
from protocols.two_party.transfers import Transfers

_GILBOA_STEP = 16  # bits whose products travel at one width
_FEW = 64  # elements, for which narrower messages save less than the steps cost


class Selection:
    def __init__(self, pair: Pair) -> None:
        self.pair, self.transfers = pair, [Transfers(pair, party) for party in PARTIES]

    def times_bit(
        self, ring: Ring, values: Data, bits: Data, sender: int, width: int | None = None
    ) -> Tensor:
        """Shares modulo 2^width of the sender's values [*shape, ...] times the other's bits [*shape]."""
        pair, shape, tail = self.pair, values.shape, values.shape[len(bits.shape) :]
        if not math.prod(shape):
            return pair.both(0, ring.zeros(shape), ring.zeros(shape))
        transfer = self.transfers[sender].request(Elements(ring, bits.shape, tail))
        _, padded = pair.hidden(ring, values, transfer.difference, sender, width)
        flipped, heard = pair.hidden(BIT, bits, transfer.choice, 1 - sender)

        def times(x: np.ndarray, bit: np.ndarray) -> np.ndarray:
            bit = bit.reshape(bits.shape + (1,) * len(tail))
            return np.where(bit, x, ring.zeros(())) if ring is not BIT else x & bit

        # The bit is flip + (1 - 2 flip) choice, and the transfer shares the choice times the value.
        def of_sender(values: np.ndarray, base: np.ndarray, flip: np.ndarray) -> np.ndarray:
            return ring.subtract(times(ring.add_all(values, base, base), flip), base)

        def of_receiver(
            chosen: np.ndarray, padded: np.ndarray, choice: np.ndarray, flip: np.ndarray
        ) -> np.ndarray:
            share = ring.add(chosen, times(padded, choice))
            return ring.subtract(share, times(ring.add(share, share), flip))

        own = pair.graph.local(of_sender, shape, values, transfer.base, heard)
        return pair.both(
            sender,
            own,
            pair.graph.local(of_receiver, shape, transfer.chosen, padded, transfer.choice, flipped),
        )

    def times_number(self, values: Data, numbers: Data, sender: int, length: int) -> Tensor:
        """The same for numbers of `length` bits, bit by bit (Gilboa, CRYPTO 1999)."""
        ring, local, shape = self.pair.ring, self.pair.graph.local, values.shape
        count, step = math.prod(numbers.shape), length if math.prod(shape) < _FEW else _GILBOA_STEP
        spans = [range(start, min(start + step, length)) for start in range(0, length, step)]

        def product(span: range) -> Tensor:
            def spell(numbers: np.ndarray) -> np.ndarray:
                planes = ring.to_planes(numbers, span.stop)[span.start :]
                return planes_to_bits(planes, count).reshape(len(span), *numbers.shape)

            bits = local(spell, (len(span), *numbers.shape), numbers)
            copies = local(np.broadcast_to, (len(span), *shape), values, (len(span), *shape))
            return self.times_bit(ring, copies, bits, sender, ring.bits - span.start)

        def total(*parts: Sequence[np.ndarray]) -> np.ndarray:
            weights = ring.constant([1 << place for place in range(length)]).reshape(-1, *[1] * len(shape))
            return ring.sum(ring.multiply(np.concatenate(parts), weights), (0,))

        return local(total, shape, *map(product, spans))
