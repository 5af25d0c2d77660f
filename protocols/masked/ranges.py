"""The range test with a helper, who deals the bits that choose. Nothing else is sent for a clean secret."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from protocols.masked.dealt import Dealt
from protocols.masked.form import Form
from protocols.masked.parties import Parties
from protocols.ranges import Batch, RangeTest, draw_key
from protocols.ring import BIT, IntegerRing
from protocols.ring.fingerprints import OF_LEADER, OF_MASK, OF_OTHER
from protocols.runtime import Tensor

_SECONDS = 8e-10  # for each element and threshold
_SPARE_BITS = 4  # below a threshold, that an opening keeps: see SLACK


def _clean_enough(parties: Parties, test: RangeTest) -> Form:
    """If x must be opened for the test alone, the bits far below its thresholds stay at home."""
    x, width, exponents = test.x, test.width, test.exponents
    spare = _SPARE_BITS + len(parties.computing).bit_length()
    low = int(exponents.min()) - spare if isinstance(exponents, np.ndarray) else 0
    if low <= x.form.clean_bits or x.cost(width) <= x.size * (width - low):
        return x.clean(width)
    return replace(x.form.without_terms(width), shares_trailing_zeros=low).opened(width)


def excess(parties: Parties, ring: IntegerRing, tests: Sequence[RangeTest]) -> Form:
    graph, batch, forms = parties.graph, Batch(ring, tests), [_clean_enough(parties, test) for test in tests]
    key = draw_key(graph, batch.shape[0])
    masks = [*(graph.at(parties.helper, x.mask_or_zero.value) for x in forms), *batch.exponents]
    choices = graph.local(batch.choices, (batch.size,), *masks)
    choices.element_bytes = 1
    chosen = parties.deal(BIT, choices, 1)
    roles = graph.each((), dict.fromkeys(parties.computing, OF_OTHER) | {parties.computing[0]: OF_LEADER})
    known = [x.known_or_zero for x in forms]
    shares: Tensor = graph.local(
        batch.fingerprints, batch.shape, roles, key, chosen, *known, *batch.exponents
    )
    mask: Tensor = graph.local(batch.fingerprints, batch.shape, OF_MASK, key, None, *masks)
    for each in (shares, mask):
        each.extra_seconds, each.element_bytes = _SECONDS * batch.size, 1
        graph.hasten(each, shares.time)
    return Form(parties, BIT, batch.shape, mask=Dealt(parties, BIT, mask), shares=shares)
