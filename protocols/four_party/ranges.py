"""The range test: one half's steps and the other's choices are shared, and meet in a fingerprint."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from protocols.differences import Words
from protocols.four_party.shares import Quartet, Shares
from protocols.interface import ArrayFunction
from protocols.ranges import Batch, RangeTest
from protocols.ring import BIT, PLANES, IntegerRing, fingerprints
from protocols.runtime import Data, Tensor


def excess(
    quartet: Quartet, ring: IntegerRing, tests: Sequence[RangeTest], words: Sequence[Words], key: Tensor
) -> Shares:
    graph, batch = quartet.graph, Batch(ring, tests)
    ms, rs = ([*each, *batch.exponents] for each in zip(*words))
    factors = [
        (quartet.of_half(PLANES, 0, steps, width), quartet.of_half(BIT, 1, choices))
        for width, steps, choices in batch.factors(graph, ms, rs)
    ]

    def hastened(function: ArrayFunction, *operands: Any) -> Tensor:
        found = graph.local(function, batch.shape, *operands)
        graph.hasten(found, found.time)
        return found

    def cross(g: int, h: int) -> Data:
        products = [graph.local(np.multiply, x.shape, x.shares[g], c.shares[h]) for x, c in factors]
        return hastened(batch.of_products, key, *products, *batch.exponents)

    roles = fingerprints.OF_LEADER, fingerprints.OF_MASK
    own = [hastened(batch.fingerprints, role, key, None, *each) for role, each in zip(roles, (ms, rs))]
    return quartet.shared(BIT, batch.shape, own, cross)
