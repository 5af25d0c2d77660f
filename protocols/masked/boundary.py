"""How secrets enter and leave the masked protocol."""

from collections.abc import Sequence

from protocols.graph import Tensor
from protocols.masked.dealt import Dealt
from protocols.masked.form import Form
from protocols.masked.roles import Roles
from protocols.ring import IntegerRing, Ring


def share(roles: Roles, ring: Ring, data: Tensor, owner: int) -> Form:
    """The owner draws a mask with the helper, and sends the masked value to the computing parties."""
    graph, shape = roles.graph, data.shape
    if owner == roles.helper:
        mask, shares = roles.pads(ring, shape)
    else:
        mask = roles.with_helper(ring, shape, owner)
        shares = graph.each(shape, dict.fromkeys(roles.computing, ring.zeros(shape)) | {owner: mask})
    masked = graph.local(ring.add, shape, graph.at(owner, data), mask)
    copies = {
        party: masked if party == owner else graph.send(ring, masked, owner, party, ring.bits, "input")
        for party in roles.computing
    }
    return Form(
        roles,
        ring,
        shape,
        graph.each(shape, copies),
        Dealt(roles, ring, graph.at(roles.helper, mask), shares),
    )


def raw_shares(x: Form) -> Tensor:
    """One array at each party, with sum -x. They tell more than their sum, so they must not be sent."""
    roles, flat = x.roles, x.without_terms()
    hidden = x.ring.zeros(x.shape) if flat.shares is None else flat.shares
    shares = dict.fromkeys(roles.computing, hidden)
    if x.known is not None:
        leader = roles.computing[0]
        shares[leader] = x.local(x.ring.subtract, roles.graph.at(leader, hidden), x.known)
    return roles.graph.each(x.shape, {**shares, roles.helper: x.mask_or_zero.value})


def from_raw_shares(roles: Roles, ring: Ring, shares: Tensor) -> Form:
    graph = roles.graph
    mask = Dealt(roles, ring, graph.at(roles.helper, shares))
    return Form(
        roles,
        ring,
        shares.shape,
        mask=mask,
        shares=graph.each(shares.shape, dict.fromkeys(roles.computing, shares)),
    )


def fresh_shares(x: Form) -> Tensor:
    """Shares of x that are uniform but for their sum: every two parties add a sharing of zero."""
    graph, ring = x.roles.graph, x.ring
    hidden = raw_shares(x)
    shares = dict.fromkeys(graph.parties, x.local(ring.negate, hidden))
    for first in graph.parties:
        for second in graph.parties[first + 1 :]:
            pad = graph.draw(ring, x.shape, frozenset({first, second}))
            shares[first] = x.local(ring.add, graph.at(first, shares[first]), pad)
            shares[second] = x.local(ring.subtract, graph.at(second, shares[second]), pad)
    return graph.each(x.shape, shares)


def reveal(x: Form, receivers: Sequence[int], width: int) -> Tensor:
    graph, ring = x.roles.graph, x.ring
    shares, values = fresh_shares(x), {}
    for receiver in receivers:
        senders = [party for party in graph.parties if party != receiver]
        received = [graph.send(ring, shares, sender, receiver, width, "reveal") for sender in senders]
        values[receiver] = x.local(ring.add_all, shares, *received)
    value = graph.each(x.shape, values)
    return (
        x.local(ring.low_bits, value, width) if isinstance(ring, IntegerRing) and width < ring.bits else value
    )
