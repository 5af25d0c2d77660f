"""Comparisons with no opening: the helper deals the keys of a point function at the mask.

Each computing party walks its key to the masked value, and so has a share of whether that is the less. This
is the comparison of Boyle, Gilboa and Ishai (TCC 2019). A key has 16 bytes for each bit, and there are two,
so it serves two computing parties, and arrays that are small or prepared ahead.
"""

import math

import numpy as np

from protocols.boolean.planes import integer_planes, word_count
from protocols.crypto import dpf
from protocols.crypto.symmetric import SEED_SHAPE
from protocols.masked.dealt import Dealt
from protocols.masked.form import Form
from protocols.masked.parties import Parties
from protocols.ring import BIT, PLANES, IntegerRing
from protocols.runtime import Data, Shape, Tensor

_LEVEL_SECONDS, _CALL_SECONDS = 13e-9, 1e-5  # for a level of one walk, and of any number


def seconds(parties: Parties, mask: Data, width: int, count: int, places: int = 1) -> float:
    """What it takes to compare `count` masks, each with so many known words."""
    if len(parties.computing) > 2 or width <= dpf.LEAF_BITS or not count or isinstance(mask, np.ndarray):
        return math.inf
    levels = dpf.key_shape(width, count)[0] * count
    return parties.prices(mask).thrifty.seconds(0, dealt=256 * levels, work=_LEVEL_SECONDS * levels * places)


def compare(parties: Parties, known: Data, mask: Data, shape: Shape, equal: bool = False) -> Form:
    """Bits [place, *shape]: whether m < r, or m = r.

    From planes [position, place, word] and [position, word].
    """
    graph, helper, count = parties.graph, parties.helper, math.prod(shape)
    roots = [parties.with_helper(PLANES, (count, 2), party) for party in parties.computing]
    nonce = graph.draw(PLANES, SEED_SHAPE, frozenset({helper}))
    keys = graph.local(dpf.make_keys, dpf.key_shape(mask.shape[0], count), mask, *roots, nonce)
    whole = (known.shape[1], *shape)

    def share(rank: int, party: int) -> Tensor:
        heard = [
            graph.send(PLANES, each, helper, party, PLANES.bits, "preprocessing") for each in (keys, nonce)
        ]
        walk = graph.local(
            lambda *own: dpf.evaluate(rank, *own, equal=equal).reshape(whole),
            whole,
            roots[rank],
            *heard,
            known,
        )
        walk.extra_seconds = mask.shape[0] * (_LEVEL_SECONDS * walk.size + _CALL_SECONDS)
        return walk

    shares = graph.each(whole, {party: share(rank, party) for rank, party in enumerate(parties.computing)})
    return Form(parties, BIT, whole, shares=shares)


def compare_words(
    parties: Parties, ring: IntegerRing, ms: Data, r: Data, span: range, equal: bool = False
) -> Form:
    """The same for some bits of the words `ms` [place, ...] and r."""
    graph, places, count, words = parties.graph, ms.shape[0], math.prod(r.shape), word_count(r.shape)

    def planes(ms: np.ndarray) -> np.ndarray:
        padded = np.zeros((places, 64 * words), ms.dtype)
        padded[:, :count] = ms.reshape(places, count)
        return ring.to_planes(padded, span.stop)[span.start :].reshape(len(span), places, words)

    known = graph.local(planes, (len(span), places, words), ms)
    return compare(parties, known, integer_planes(graph, ring, [r], [span]), r.shape, equal)


def signs(parties: Parties, ring: IntegerRing, ms: Data, r: Data, span: range) -> Form:
    """The top bit in the span of each m - r: those of the two words, and the borrow from below."""
    graph, top, shape = parties.graph, span[-1], ms.shape
    borrow = compare_words(parties, ring, ms, r, span[:-1])
    mask = graph.local(lambda r: np.broadcast_to(ring.bit(r, top), shape), shape, r)
    known = graph.local(ring.bit, shape, ms, top)
    return Form(parties, BIT, shape, known, Dealt(parties, BIT, mask), shares=borrow.shares)
