"""The range test for two parties: one transfer for each element and threshold, of a byte or a few."""

from collections.abc import Sequence

from protocols.differences import Words
from protocols.ranges import Batch, RangeTest, draw_key
from protocols.ring import BIT, PLANES, fingerprints
from protocols.runtime import Tensor
from protocols.two_party.selection import Selection


def excess(selection: Selection, tests: Sequence[RangeTest], words: Sequence[Words]) -> Tensor:
    pair = selection.pair
    graph, batch = pair.graph, Batch(pair.ring, tests)
    ms, rs = ([*each, *batch.exponents] for each in zip(*words))

    products = [
        selection.times_bit(PLANES, steps, choices, 0, width)
        for width, steps, choices in batch.factors(graph, ms, rs)
    ]
    key = draw_key(graph, batch.shape[0])
    straight = pair.both(
        0,
        graph.local(batch.fingerprints, batch.shape, fingerprints.OF_LEADER, key, None, *ms),
        graph.local(batch.fingerprints, batch.shape, fingerprints.OF_MASK, key, None, *rs),
    )
    crossed = graph.local(batch.of_products, batch.shape, key, *products, *batch.exponents)
    shares = graph.local(BIT.add, batch.shape, straight, crossed)
    graph.hasten(shares, shares.time)
    return shares
