"""How secrets enter and leave the masked protocol.

As in ASTRA (Chaudhari and others, CCSW 2019), with the zero sharings of Araki and others (CCS 2016).
"""

from collections.abc import Sequence

from protocols.masked.dealt import Dealt
from protocols.masked.form import Form
from protocols.masked.parties import Parties
from protocols.ring import IntegerRing, Ring
from protocols.runtime import Tensor


def share(parties: Parties, ring: Ring, data: Tensor, owner: int) -> Form:
    """The owner draws a mask with the helper, and sends the masked value to the computing parties."""
    graph, shape = parties.graph, data.shape
    if owner == parties.helper:
        mask, shares = parties.pads(ring, shape)
    else:
        mask = parties.with_helper(ring, shape, owner)
        shares = graph.each(shape, dict.fromkeys(parties.computing, ring.zeros(shape)) | {owner: mask})
    masked = graph.local(ring.add, shape, graph.at(owner, data), mask)
    copies = {
        party: masked if party == owner else graph.send(ring, masked, owner, party, ring.bits, "input")
        for party in parties.computing
    }
    dealt = Dealt(parties, ring, graph.at(parties.helper, mask), shares)
    return Form(parties, ring, shape, graph.each(shape, copies), dealt)


def raw_shares(x: Form) -> Tensor:
    """One array at each party, with sum -x. They tell more than their sum, so they must not be sent."""
    parties, flat = x.parties, x.without_terms()
    hidden = x.ring.zeros(x.shape) if flat.shares is None else flat.shares
    shares = dict.fromkeys(parties.computing, hidden)
    if x.known is not None:
        leader = parties.computing[0]
        shares[leader] = x.local(x.ring.subtract, parties.graph.at(leader, hidden), x.known)
    return parties.graph.each(x.shape, {**shares, parties.helper: x.mask_or_zero.value})


def from_raw_shares(parties: Parties, ring: Ring, shares: Tensor) -> Form:
    mask = Dealt(parties, ring, parties.graph.at(parties.helper, shares))
    own = parties.graph.each(shares.shape, dict.fromkeys(parties.computing, shares))
    return Form(parties, ring, shares.shape, mask=mask, shares=own)


def fresh_shares(x: Form) -> Tensor:
    """Shares of x that are uniform but for their sum: every two parties add a sharing of zero."""
    graph, ring = x.parties.graph, x.ring
    hidden = raw_shares(x)
    shares = dict.fromkeys(graph.parties, x.local(ring.negate, hidden))
    for first in graph.parties:
        for second in graph.parties[first + 1 :]:
            # Drawn in the run itself, so that parties whose transcripts have parted reveal only noise.
            pad = graph.draw(ring, x.shape, frozenset({first, second}), ahead=False)
            shares[first] = x.local(ring.add, graph.at(first, shares[first]), pad)
            shares[second] = x.local(ring.subtract, graph.at(second, shares[second]), pad)
    return graph.each(x.shape, shares)


def reveal(x: Form, receivers: Sequence[int], width: int) -> Tensor:
    graph, ring = x.parties.graph, x.ring
    shares, values = fresh_shares(x), {}
    for receiver in receivers:
        senders = [party for party in graph.parties if party != receiver]
        received = [graph.send(ring, shares, sender, receiver, width, "reveal") for sender in senders]
        values[receiver] = x.local(ring.add_all, shares, *received)
    value = graph.each(x.shape, values)
    return (
        x.local(ring.low_bits, value, width) if isinstance(ring, IntegerRing) and width < ring.bits else value
    )
