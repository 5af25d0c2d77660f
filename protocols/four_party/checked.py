"""Every message of the protocol. None has a value until another party has vouched for it.

So an honest party holds only right values, and never sends anything that depends on a false one. To compare
the hashes later would let a cheater learn from what is sent meanwhile (Brüggemann and Schneider).
"""

import hashlib
from collections.abc import Mapping

import numpy as np

from protocols.errors import Mismatch
from protocols.ring import Ring
from protocols.runtime import Data, Graph, Purpose, Shape, Tensor

_HASH_BYTES = 32


def voucher(packed: np.ndarray) -> np.ndarray:
    """A short message vouches for itself."""
    if len(packed) <= _HASH_BYTES:
        return packed
    return np.frombuffer(hashlib.sha256(packed.data).digest(), np.uint8)


def checked(
    ring: Ring, shape: Shape, width: int, parties: tuple[int, ...], packed: np.ndarray, *vouchers: np.ndarray
) -> np.ndarray:
    """`parties` are the one that checks, and then those of whom one has lied if this fails."""
    own = voucher(packed).tobytes()
    if any(each.tobytes() != own for each in vouchers):
        raise Mismatch(parties[0], parties[1:])
    return ring.unpack(packed, shape, width)


def joint_send(
    graph: Graph, ring: Ring, value: Tensor, route: tuple[int, int, int], width: int, purpose: Purpose
) -> Tensor:
    """The low `width` bits of what a sender and a witness both hold, at those two and at a receiver."""
    (sender, witness, receiver), shape = route, value.shape
    if not value.size:
        return graph.each(shape, dict.fromkeys(route, ring.zeros(shape)))
    packed = graph.packed(ring, value, width)
    message = graph.post(packed, sender, receiver, purpose)
    vouched = graph.post(_voucher(graph, packed), witness, receiver, purpose)
    heard = graph.local(checked, shape, ring, shape, width, (receiver, sender, witness), message, vouched)
    own = value if width == ring.bits else graph.local(ring.unpack, shape, packed, shape, width)
    return graph.each(shape, {sender: own, witness: own, receiver: heard})


def broadcast(graph: Graph, ring: Ring, value: Tensor, owner: int, receivers: tuple[int, int]) -> Tensor:
    """What one party alone holds, at two more. They compare what they were sent."""
    if not value.size:
        return graph.each(value.shape, dict.fromkeys((owner, *receivers), ring.zeros(value.shape)))
    packed = graph.packed(ring, value, ring.bits)
    heard = {party: graph.post(packed, owner, party, "input") for party in receivers}
    return graph.each(value.shape, {owner: value, **_compared(graph, ring, value.shape, heard, {owner})})


def agreed(graph: Graph, ring: Ring, copies: Tensor) -> Tensor:
    """An array that its holders did not compute, once they have found their copies equal."""
    if not copies.size:
        return copies
    packed = dict.fromkeys(sorted(copies.holders), graph.packed(ring, copies, ring.bits))
    return graph.each(copies.shape, _compared(graph, ring, copies.shape, packed, set()))


def _compared(
    graph: Graph, ring: Ring, shape: Shape, packed: Mapping[int, Tensor], senders: set[int]
) -> dict[int, Data]:
    vouchers = {party: _voucher(graph, own) for party, own in packed.items()}

    def copy_at(party: int) -> Tensor:
        others = [other for other in packed if other != party]
        heard = [graph.post(vouchers[other], other, party, "input") for other in others]
        suspects = sorted({*senders, *others} if senders else packed)
        return graph.local(checked, shape, ring, shape, ring.bits, (party, *suspects), packed[party], *heard)

    return {party: copy_at(party) for party in packed}


def _voucher(graph: Graph, packed: Tensor) -> Tensor:
    if packed.size <= _HASH_BYTES:
        return packed
    hashed = graph.local(voucher, (_HASH_BYTES,), packed)
    hashed.element_bytes = 1
    return hashed
