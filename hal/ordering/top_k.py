"""The largest few of each row, in order, with nothing revealed.

Cut a row into groups. Its k largest elements lie in the k groups with the largest maxima, so only those
groups need sorting, and finding them is the same problem on a shorter row. Those maxima are the
delegates of "Dr. Top-k" (Gaihre and others, SC 2021).
"""

import functools
from collections.abc import Sequence

import numpy as np

from hal import ops
from hal.core import INDEX, Value, public
from hal.ordering.maxima import tournament
from hal.ordering.sorting import Ordering, sorting_seconds
from protocols.costs import Costs

_HEAT = 4  # a group's maximum is found among so many at a time, which keeps that step's traffic low
_GROUP_SIZES = [last * _HEAT**heats for heats in range(4) for last in range(2, _HEAT + 1)]
_KEY_BITS = 64
_THRIFT = 4  # traffic counts this many times: by time alone, large all-pairs sorts win and send far more


@functools.lru_cache(1024)
def _plan(rows: int, count: int, k: int, costs: Costs) -> tuple[float, int]:
    """The seconds that it takes at best, and the size of the groups: 1, to sort the row as it is."""
    options = [(sorting_seconds(rows, count, k, _KEY_BITS, costs), 1)]
    for size in _GROUP_SIZES:
        if 2 * k * size <= count:
            groups = -(-count // size)
            bits = rows * (count * (_HEAT - 1) * costs.comparison.bits + k * groups * costs.indexing_bits)
            rounds = 2 + (costs.comparison.rounds + costs.selection.rounds + 1) * np.log2(size) / 2
            seconds = costs.seconds(rounds, bits) + _plan(rows, groups, k, costs)[0]
            options.append((seconds + sorting_seconds(rows, k * size, k, _KEY_BITS, costs), size))
    return min(options)


def _best_of_each(groups: Value, smallest: bool) -> Value:
    while groups.shape[2] > 1:
        heats = ops.reshape(groups, [*groups.shape[:2], -1, min(groups.shape[2], _HEAT)])
        groups = tournament(heats, [3], smallest).value()
    return groups[:, :, 0]


def top_k(x: Value, k: int, smallest: bool = False) -> tuple[Value, Value]:
    """The values and the positions, [rows, k], of x [rows, count]. A tie goes to the earlier element."""
    if x.is_secret and x.shape[0] and k == 1:
        winner = tournament(x, [1], smallest)
        return winner.value()[:, None], winner.index()[:, None]
    with x.context.recording.thrifty(_THRIFT):
        [values], positions = _by_groups(x, [x], k, smallest)
        return values, positions


def _by_groups(x: Value, loads: Sequence[Value], k: int, smallest: bool) -> tuple[list[Value], Value]:
    """Each load [rows, count, ...] where x is best, and those positions."""
    context, (rows, count) = x.context, x.shape
    positions = public(context, np.broadcast_to(np.arange(count, dtype=INDEX), x.shape))
    size = _plan(rows, count, k, context.costs)[1] if x.is_secret and rows * k else 1
    if size == 1:
        ordering = Ordering([x], k, largest=not smallest)
        return list(map(ordering.apply, loads)), ordering.apply(positions)

    # Elements left over from whole groups go straight to the final.
    whole, moved = count - count % size, list({id(each): ops.wrap(each) for each in (x, *loads)}.values())
    groups = [ops.reshape(each[:, :whole], [rows, whole // size, size, *each.shape[2:]]) for each in moved]
    members, best = _by_groups(_best_of_each(groups[0], smallest), groups, k, smallest)
    finalists = [
        ops.concatenate([ops.reshape(own, [rows, k * size, *each.shape[2:]]), each[:, whole:]], 1)
        for own, each in zip(members, moved)
    ]
    places = ops.reshape(best[:, :, None] * size + np.arange(size), [rows, k * size])
    places = ops.concatenate([places, positions[:, whole:]], 1)
    ordering = Ordering([finalists[0], places], k, largest=not smallest)
    return list(map(ordering.apply, finalists[-len(loads) :])), ordering.apply(places)
