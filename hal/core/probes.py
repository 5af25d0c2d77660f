"""How an operation tells the guard what it relies on. Nothing is recorded until a result needs it."""

from typing import NamedTuple

import numpy as np

from hal.core.hazards import Cause, Clause, Mark, Probe
from hal.core.value import Value, uniform
from protocols.ranges import MOST_APART, RangeTest
from protocols.runtime import Data

MOST_BUCKETS = 32  # an axis up to so long has each of its places tested apart, as a table's columns need


class Buckets(NamedTuple):
    """The elements of a value, in the array that they were copied from. See `RangeTest`."""

    source: Value
    stride: int = 1
    count: int = 1  # type: ignore[assignment]


def is_tested(x: Value) -> bool:
    """Inside an operation, steps wrap around and work on stray numbers by design."""
    return x.context.settings.guard and x.context.recording.guard.depth <= 1


def buckets(x: Value, axis: int | None = None) -> Buckets:
    """One for each place along a short axis. A broadcast or transposed array is tested once, as it was."""
    source, moves = x, []
    while source.notes.source:
        source, move = source.notes.source
        moves.append(move)
    if axis is None or not 1 < x.shape[axis] <= MOST_BUCKETS or None in moves:
        return Buckets(source)
    view = array = np.empty(source.shape, np.bool_)  # never touched, unless a move has to copy
    for move in reversed(moves):
        view = move(view)
    stride = view.strides[axis] if np.may_share_memory(view, array) else 0
    return Buckets(source, stride, x.shape[axis]) if stride else Buckets(source)


def probe(of: Buckets, exponents: Data, x: Value) -> Probe:
    """Rows [threshold, bucket], for x as it is now: whether it passes 2^exponents."""
    context, data = x.context, of.source.data
    width = min(max(map(abs, x.bounds)).bit_length() + 1, context.ring.bits)
    if context.ring.bits > 64:  # rungs between the last threshold and the top
        shape = exponents.shape[0] + 2, of.count
        exponents = context.graph.local(
            lambda k: np.concatenate([k, k[-1:] + MOST_APART, k[-1:] + 2 * MOST_APART]), shape, exponents
        )
    thresholds = exponents.astype(int).tobytes() if isinstance(exponents, np.ndarray) else exponents
    key = data, of.stride, of.count, thresholds, width, context.predicate
    test = RangeTest(data, of.stride, exponents, width)
    guard = context.recording.guard
    own: Probe = guard.known.setdefault(key, Probe(test.rows, test, context.predicate))
    before = guard.views.get(own, x)
    guard.views[own] = x if before is not None and before.data is x.data else None  # as for x times x.T
    return own


def require_below(x: Value, exponents: Data | int, of: Buckets | None = None) -> None:
    """An overflow, unless x is within `SLACK` times 2^exponents [1, bucket]."""
    of = of or buckets(x)
    own = probe(of, np.full((1, 1), exponents) if isinstance(exponents, int) else exponents, x)
    x.context.recording.guard.add(Cause.OVERFLOW, [Clause.any_of(own, np.arange(of.count))], (own,))


def mark(where: Value, cause: Cause, size: Value | None = None) -> None:
    """Those entries of the operation's result are spoilt."""
    if where.size and uniform(where) is not False:
        where.context.recording.guard.marks.append(Mark(where, cause, size))
