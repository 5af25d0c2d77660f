"""Where values belong in sorted rows: how many elements go before each.

A short row is compared whole. A long one is searched a block at a time, or, for many values, sorted
together with them. The network decides.
"""

import functools
import math

import numpy as np

import hal
from hal.sorting import sorting_seconds
from hal.value import INDEX, Value
from protocols.network import Network, price

_COMPARISON_BITS, _LOOK_UP_BITS = 450, 200  # on the wire, roughly


@functools.lru_cache(1024)
def _plan(batch: int, length: int, queries: int, network: Network) -> tuple[float, int]:
    """The seconds that it takes at best, and the length of a block: 1 to compare all, and 0 to sort."""
    merged, searches = length + queries, batch * queries
    options = [
        (price(network, 3, searches * length * _COMPARISON_BITS), 1),
        (sorting_seconds(batch, merged, merged, 64, network) + price(network, 4, 0), 0),
    ]
    for block in (1 << bits for bits in range(1, int(math.log2(max(length, 2))))):
        bits = searches * (length // block * _LOOK_UP_BITS + 1.5 * block * _COMPARISON_BITS)
        options.append(
            (_plan(batch, length // block - 1, queries, network)[0] + price(network, 6, bits), block)
        )
    return min(options)


def _count(candidates: Value, queries: Value, or_equal: bool) -> Value:
    queries = queries[:, :, None]
    return hal.sum(candidates <= queries if or_equal else candidates < queries, [2])


def count_below(rows: Value, queries: Value, or_equal: bool) -> Value:
    """For sorted rows [batch, length] and queries [batch, count], of one dtype."""
    context, (batch, length), count = rows.context, rows.shape, queries.shape[1]
    block = _plan(batch, length, count, context.settings.network)[1] if rows.size * count else 1
    if block == 1:
        return _count(rows[:, None], queries, or_equal)
    if block == 0:  # the sort is stable, so of equals, whichever comes first here stays first
        is_element = np.arange(length + count) < length if or_equal else np.arange(length + count) >= count
        keys = hal.concatenate([rows, queries] if or_equal else [queries, rows], 1)
        marks = hal.public(context, np.broadcast_to(is_element, keys.shape), INDEX)
        return hal.take(hal.Ordering([keys]).running_sums(marks), np.flatnonzero(~is_element), 1)

    spare = length % block
    blocks = hal.reshape(rows[:, spare:], [batch, -1, block])
    passed = count_below(blocks[:, :-1, -1], queries, or_equal)
    nearest = hal.gather_rows(blocks, passed, offsets=np.zeros(1, INDEX))[:, :, 0]
    total = (
        _count(rows[:, None, :spare], queries, or_equal) + passed * block + _count(nearest, queries, or_equal)
    )
    return hal.assume(total, 0, length)
